"""The response's mean, SD, centile or tail against one covariate, with the others held."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bambi_sas import _messages
from bambi_sas.plots import canvas, grid
from bambi_sas.plots.grid import Cell, Line
from bambi_sas.plots.subject import Subject, require_fit, require_unnamed_groups
from bambi_sas.posterior import averages, predictors, quantities, tables
from bambi_sas.workflow.fit import Fit

# In shares of the way between two levels: the step between colours, and the most that all take.
_STEP, _DODGE = 0.16, 0.6
# No covariate has this name.
_ROW = "`row`"


def plot_conditional(
    fit: Fit,
    x: str,
    by: str | None = None,
    of: Any = "mean",
    *,
    at: Mapping[str, Any] | None = None,
    ci_prob: float = 0.95,
    new_groups: str = "population",
    ax: Axes | None = None,
) -> Figure:
    """Draw the mean, or another summary of the response, against one covariate.

    This is brms's ``conditional_effects``, on the scale of the user's own column.

    Parameters
    ----------
    fit : Fit
    x : str
        A number gets a line with a ribbon, and a factor gets points with bars.
    by : str, optional
        Another covariate, with a colour for each level, or for four values of a number.
    of : str, float, `above` or a list of them, default "mean"
        As in `Fit.averages`. Each has a panel. A centile is that of `Fit.centiles`.
    at : dict, optional
        Values of other covariates, or a group. A list gives a panel for each value or, for ``by``,
        a colour. The rest are held near their median, or at their commonest level.
    ci_prob : float, default 0.95
    new_groups : {"population", "typical"}
        As in `Fit`, for the groups that are not named.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    require_fit("plot_conditional", fit)
    require_unnamed_groups(new_groups)
    subject, wanted, at = Subject.of(fit), averages.checked(of), dict(at or {})
    line, design = Line(subject, x), subject.design
    if by is not None and by not in design.columns:
        raise _messages.unknown("covariate in by=", by, design.columns)
    for name in (name for name in (by, *at) if name == x or name in line.followers):
        raise ValueError(f"Column {name!r} runs along the x axis. Leave it out of by= and at=.")
    if by in at:
        levels = np.atleast_1d(at.pop(by)).tolist()
    else:
        levels = [cell.values.get(by or "") for cell in grid.split_by(subject, by)]
    series = [Cell() if by is None else Cell({by: v}, {}, {by: grid.text(v)}) for v in levels]
    cells, colours = grid.split_at(subject, at), canvas.colours(by, len(series))
    shifts = (np.arange(len(series)) - (len(series) - 1) / 2) * min(_STEP, _DODGE / len(series))

    # A row of panels for each quantity, if there are several of both.
    columns = len(cells) if min(len(cells), len(wanted)) > 1 else None
    sharing: dict[str, Any] = {"sharex": True, "sharey": "row" if columns else len(wanted) == 1}
    figure, panels = canvas.panels(len(wanted) * len(cells), ax, columns, **sharing)
    shared, entries = _caption(line, cells[0] | series[0], new_groups), {}
    for panel, (quantity, cell) in zip(panels, itertools.product(wanted, cells), strict=True):
        for level, each, colour, shift in zip(levels, series, colours, shifts, strict=True):
            values = _values(line, cell | each)
            found = _summary(fit, line.rows(values, cell | each), quantity, ci_prob, new_groups)
            if line.x.is_continuous:
                artist = canvas.ribbon(panel, values, found, True, color=colour, linewidth=1.8)
            else:
                artist = canvas.points(panel, values, found, shift, colour)
            entries[grid.text(level)] = artist
        is_left = panel.yaxis.get_tick_params().get("labelleft", True)
        meaning = _meaning(quantity, design.response.column) if is_left else ""
        canvas.label(panel, x, meaning, shared if len(panels) == 1 else cell.title)
        if isinstance(quantity, averages.Above):
            panel.yaxis.set_major_formatter(PercentFormatter(1))
    canvas.headline(figure, shared if len(panels) > 1 else "")
    if by is not None:
        # Beside our own figure, since matplotlib would put it over ribbons and bars.
        beside = {} if ax else {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        canvas.legend(max(panels, key=lambda p: p.get_position().x1), entries, by, **beside)
    return figure


def _caption(line: Line, cell: Cell, new_groups: str) -> str:
    """Say what is held, and what is done with the groups that a cell doesn't name."""
    named, held = (line.x.name, *cell.values), line.caption(cell)
    columns = line.subject.design.columns
    groups = " and ".join(n for n in columns if columns[n].is_only_group and n not in named)
    how = "over the population of" if new_groups == "population" else "for a typical"
    return ", ".join(filter(None, [held and f"at {held}", groups and f"{how} {groups}"]))


def _values(line: Line, cell: Cell) -> np.ndarray:
    """Return the values of ``x`` to draw at: closer together where the distribution bends."""
    few, outer = line.subject.posterior.thinned(4), quantities.lines(np.array([-1.0, 1.0])).draws

    def probe(rows: pd.DataFrame) -> np.ndarray:
        frame = predictors.read(few, rows, "typical", "response")
        return predictors.by_row(few, frame, outer, "typical").mean(axis=-1)

    return line.values(cell, probe)


def _summary(
    fit: Fit, rows: pd.DataFrame, quantity: Any, ci_prob: float, new_groups: str
) -> np.ndarray:
    """Return a quantity's estimate and limits, as (rows, 3)."""
    options: dict[str, Any] = {"ci_prob": ci_prob, "new_groups": new_groups}
    if quantity == "mean":
        table = fit.mean(rows, **options)
    elif quantity == "sd" or isinstance(quantity, averages.Above):
        # Each row is a population of its own.
        table = fit.averages(rows.assign(**{_ROW: range(len(rows))}), quantity, _ROW, **options)
    else:
        table = fit.centiles(rows, 0.5 if quantity == "median" else quantity, **options)
    return table[list(tables.SUMMARY)].to_numpy()


def _meaning(quantity: Any, response: str) -> str:
    if isinstance(quantity, averages.Above):
        return f"share with {response} {quantity}"
    if isinstance(quantity, str):
        return f"{'SD' if quantity == 'sd' else quantity} of {response}"
    return f"{100 * quantity:g}% centile of {response}"
