"""What a centile chart can show of how one person moves across it."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import special

from bambi_sas.formula import frames
from bambi_sas.plots import canvas, grid
from bambi_sas.plots.grid import Cell, Line
from bambi_sas.posterior import conditioning, predictors, quantities
from bambi_sas.workflow.fit import Fit

# The fan's bands, and the points along it.
_SHARES, _POINTS = (0.95, 0.8, 0.5), 40
# About how many thrive lines cross the chart at any one time and enter it along the way, and the
# points of the grid on which they are drawn.
_LINES, _GRID = 6, 200


def draw_forecast(ax: Axes, fit: Fit, line: Line, cell: Cell, rows: pd.DataFrame) -> np.ndarray:
    """Draw where one person's next measurement may lie, at any later ``x``. Return its heights."""
    design, name = line.subject.design, line.x.name
    serial = design.serial
    if not line.x.is_continuous or (serial and not set(serial.clock) <= {name, *line.followers}):
        raise ValueError("A forecast runs along time. Pass x= the column that holds it.")
    own = [n for n, column in design.columns.items() if column.is_group]
    if serial and serial.group:
        own.append(serial.group)
        rows = rows if serial.group in rows else rows.assign(**{serial.group: 0})
    for column in (n for n in own if n in rows and rows[n].nunique() > 1):
        raise ValueError(f"given= takes one person's rows, but they differ in column {column!r}.")
    last, end = rows.loc[[rows[name].idxmax()]], line.x.marks[-1]
    if (start := float(last[name].iloc[0])) >= end:
        raise ValueError(f"The last visit is at the end of the chart's {name!r}: nothing is ahead.")
    # The fan opens fastest at first.
    x = start + (end - start) * np.linspace(0.03, 1, _POINTS) ** 2
    ahead = line.rows(x, cell).assign(**{n: last[n].iloc[0] for n in own if n in rows})
    probs = [0.5, *(0.5 + side * share / 2 for share in _SHARES for side in (-1, 1))]
    lacks_groups = not set(own) <= set(rows.columns)
    table = fit.centiles(
        ahead, probs, given=rows, new_groups="typical" if lacks_groups else "error"
    )
    middle, *limits = table["estimate"].to_numpy().reshape(len(x), -1).T
    colour = canvas.COLOURS[1]
    for low, high in zip(limits[::2], limits[1::2], strict=True):
        ax.fill_between(x, low, high, color=colour, alpha=0.17, linewidth=0, zorder=2)
    label = "forecast, with its central " + ", ".join(f"{share:.0%}" for share in _SHARES[::-1])
    ax.plot(x, middle, "--", color=colour, linewidth=1.2, label=label)
    return np.concatenate(limits)


def draw_thrive_lines(ax: Axes, line: Line, cell: Cell, share: float, reach: float) -> None:
    """Draw lines that only a ``share`` of people fall below from one visit to the next.

    Each is a chain of conditional centiles of the z-score, within ``reach`` of 0.
    """
    posterior, design = line.subject.posterior, line.subject.design
    serial = design.serial
    if serial is None:
        raise ValueError("Thrive lines need ar() or track() in the formula, or fit.follow().")
    if isinstance(share, bool) or not 0 < share < 1:
        raise ValueError(f"thrive must be a share between 0 and 1, such as 0.05, not {share!r}.")
    rows = line.rows(x := np.linspace(line.x.marks[0], line.x.marks[-1], _GRID), cell)
    frames.require_columns(rows, serial.clock)
    times = serial.times(rows, design.names)
    if not np.all(np.diff(times) > 0):
        raise ValueError("Thrive lines run along time. Pass x= the column that holds it.")
    correlation = float(np.median(conditioning.correlation(posterior, serial.gap)))
    # From one visit to the next, z goes to correlation * z + fall. So it decays to a level.
    level = np.sqrt(1 - correlation**2) * special.ndtri(share) / (1 - correlation)
    visits, entry = (times - times[0]) / serial.gap, -reach if level > 0 else reach
    starts = [(0.0, float(z)) for z in np.linspace(-reach, reach, _LINES)]
    starts += [(at, entry) for at in np.linspace(0, visits[-1], _LINES + 1)[1:-1]]
    label = f"{share:.0%} thrive lines, for visits {grid.text(serial.gap)} apart in {serial.unit}"
    frame = predictors.read(posterior, rows, "typical", "response")
    for start, first in starts:
        z = level + (first - level) * correlation ** np.maximum(visits - start, 0)
        shown = np.flatnonzero((visits >= start) & (np.abs(z) <= reach + 0.5))
        if len(shown) > 1:
            at = quantities.response_at(z[shown])
            y = predictors.by_row(posterior.thinned(400), frame.iloc[shown], at, "typical")
            ax.plot(x[shown], y, color=canvas.COLOURS[2], linewidth=1.0, label=label, gid="thrive")
            label = ""
