"""Panels, colours and labels that the plots share."""

import math
import textwrap
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, StrMethodFormatter

# Okabe and Ito's palette, which people with any common colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#8c8c8c"
MAX_PANELS = 36


def panels(
    count: int, ax: Axes | None, columns: int | None = None, height: float = 3.4, **sharing: Any
) -> tuple[Figure, list[Axes]]:
    """Return a figure with ``count`` panels, or the user's own single panel."""
    if ax is not None:
        if count > 1:
            raise ValueError(f"ax= takes one panel, but this plot has {count}. Leave it out.")
        return ax.get_figure(root=True), [ax]  # type: ignore[return-value]
    if count > MAX_PANELS:
        raise ValueError(f"This plot would have {count} panels; the limit is {MAX_PANELS}.")
    columns = columns or (count if count <= 3 else math.ceil(math.sqrt(count)))
    rows = math.ceil(count / columns)
    size = (6.4, 4.2) if count == 1 else (1 + 3.6 * columns, 0.5 + height * rows)
    figure, grid = plt.subplots(
        rows, columns, figsize=size, squeeze=False, layout="constrained", **sharing
    )
    for spare in grid.flat[count:]:
        spare.remove()
    for panel in grid.flat[:count]:
        panel.spines[["top", "right"]].set_visible(False)
    # A panel above a removed one is at the bottom of its column.
    for panel in grid.flat[max(count - columns, 0) : count]:
        panel.tick_params(labelbottom=True)
    return figure, list(grid.flat[:count])


def label(ax: Axes, x: str = "", y: str = "", title: str = "") -> None:
    """Label a panel. Users' names are text, even with dollar signs."""
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    ax.set_title(wrapped(title, _inches(ax)), parse_math=False, fontsize="medium")


def plain_numbers(ax: Axes) -> None:
    """Write 40 and 0.1 on logarithmic axes, not powers of ten."""
    for axis in (ax.xaxis, ax.yaxis):
        if axis.get_scale() in ("log", "symlog", "asinh"):
            axis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
        if axis.get_scale() == "log":
            axis.set_minor_formatter(_PlainMinor(minor_thresholds=(2, 0.4)))


class _PlainMinor(LogFormatter):
    """Labels some of the minor ticks, as matplotlib chooses them."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and f"{x:,.10g}"


def _inches(ax: Axes) -> float:
    """Return a width that constrained layout will leave a panel."""
    place = ax.get_subplotspec()
    columns = 1 if place is None else place.get_gridspec().ncols
    return 0.85 * ax.figure.bbox.width / ax.figure.dpi / columns


def headline(figure: Figure, title: str) -> None:
    """Say what all the panels share."""
    if title:
        figure.suptitle(wrapped(title, figure.get_figwidth()), parse_math=False, fontsize="medium")


def wrapped(title: str, inches: float) -> str:
    """Break a title into lines that fit, after its commas if that is enough."""
    width, lines = max(int(11 * inches), 12), []
    for paragraph in title.split("\n"):
        lines.append("")
        for piece in paragraph.replace(", ", ",\0").split("\0"):
            if len(joined := f"{lines[-1]} {piece}".strip()) <= width:
                lines[-1] = joined
            else:
                lines += textwrap.wrap(piece, width)
    return "\n".join(filter(None, lines))


def positions(values: Any) -> np.ndarray:
    """Return numbers as they are, and levels as plain text for a categorical axis."""
    values = np.asarray(values)
    if values.dtype.kind in "biuf":
        return values.astype(float)
    return np.array([str(value).replace("$", r"\$") for value in values])


def ribbon(
    ax: Axes, x: np.ndarray, summary: np.ndarray, is_line: bool, shade: float = 0.2, **style: Any
) -> Any:
    """Draw estimates, and any limits in two further columns: as a band, or as bars for levels."""
    x, (estimate, *limits) = positions(x), summary.T
    if limits and is_line:
        ax.fill_between(x, *limits, color=style["color"], alpha=shade, linewidth=0)
    elif limits:
        ax.vlines(x, *limits, color=style["color"], linewidth=style["linewidth"])
    if is_line:
        return ax.plot(x, estimate, **style)[0]
    _turn_crowded(ax, x)
    return ax.plot(x, estimate, "_", markersize=14, markeredgewidth=style["linewidth"], **style)[0]


def points(ax: Axes, levels: np.ndarray, summary: np.ndarray, shift: float, colour: str) -> Any:
    """Draw each level's estimate and limits, ``shift`` of the way towards the next level."""
    places, names = (
        np.arange(len(levels)),
        [f"{x:g}" if type(x) is float else str(x) for x in levels.tolist()],
    )
    ax.set_xticks(places, names, parse_math=False)
    ax.set_xlim(-0.5, len(levels) - 0.5)
    _turn_crowded(ax, names)
    ax.vlines(places + shift, *summary.T[1:], color=colour, linewidth=1.6)
    return ax.plot(places + shift, summary[:, 0], "o", color=colour, markersize=5.5)[0]


def _turn_crowded(ax: Axes, levels: Any) -> None:
    if len(levels) * max(len(str(level)) + 1 for level in levels) > 10 * _inches(ax):
        ax.tick_params("x", labelrotation=90 if len(levels) > 8 else 40)


def colours(name: Any, count: int) -> tuple[str, ...]:
    """Return a colour for each level of a column."""
    if count > len(COLOURS):
        raise ValueError(f"Column {name!r} has {count} levels, too many to tell by colour.")
    return COLOURS[:count]


def counted(title: str, rows: int) -> str:
    """Add a panel's number of rows to its title."""
    return f"{title} (n = {rows:,})" if title else f"n = {rows:,}"


def legend(ax: Axes, entries: dict[str, Any], title: str | None = None, **place: Any) -> None:
    """Add a legend from labels to artists."""
    box = ax.legend(
        entries.values(), entries, title=title, frameon=False, fontsize="small", **place
    )
    for text in (*box.get_texts(), box.get_title()):
        text.set_parse_math(False)


def thinned(count: int, most: int) -> np.ndarray:
    """Return the positions of at most ``most`` rows, chosen at random but repeatably."""
    return np.sort(np.random.default_rng(0).permutation(count)[:most])
