"""The family's parameters against a covariate."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bambi_sas import _messages
from bambi_sas.plots import canvas, grid
from bambi_sas.plots.grid import Cell, Line
from bambi_sas.plots.subject import Subject
from bambi_sas.posterior import predictors, quantities, tables
from bambi_sas.workflow.fit import Fit


def plot_params(
    fit: Fit | Mapping[str, Fit],
    x: str | None = None,
    by: str | None = None,
    *,
    params: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    ci_prob: float = 0.95,
    ax: Axes | None = None,
) -> Figure:
    """Draw the family's parameters, on the model's scale, against a covariate.

    Parameters
    ----------
    fit : Fit, or dict of Fit
        Several fits get a column each.
    x, ci_prob, ax
        As in `plot_centiles`.
    by : str, optional
        A colour for each level, or for each band of a number. By default, the first factor with
        few levels.
    params : str or sequence of str, optional
        By default, all.
    at : dict, optional
        As in `plot_centiles`, but a list gives a colour for each value.

    Returns
    -------
    matplotlib.figure.Figure
    """
    fits, at = dict(fit) if isinstance(fit, Mapping) else {"": fit}, at or {}
    subjects = {title: Subject.of(each) for title, each in fits.items()}
    first = max(subjects.values(), key=lambda subject: len(subject.design.terms))
    x, chosen = x or grid.default_x(first.design), grid.split_at(first, at)
    by = by or (None if chosen[1:] else grid.default_by(first.design, [x, *at]))
    cells = [a | b for a in chosen for b in grid.split_by(first, by)]
    colours = canvas.colours(", ".join(cells[0].titles), len(cells))
    roles = {name: role for each in subjects.values() for name, role in each.design.roles.items()}
    names = (
        [params]
        if isinstance(params, str)
        else list(params or (n for n in roles if not roles[n].is_known))
    )
    for name in set(names) - set(roles):
        raise _messages.unknown("parameter", name, roles)

    columns = len(fits) if len(fits) > 1 else min(len(names), 2)
    sharing: dict[str, Any] = {"sharex": True, "sharey": "row" if len(fits) > 1 else False}
    figure, panels = canvas.panels(len(names) * len(fits), ax, columns, 2.3, **sharing)
    entries = {}
    for column, (title, subject) in enumerate(subjects.items()):
        own, line = dict(zip(names, panels[column :: len(fits)], strict=True)), Line(subject, x)
        for colour, cell in zip(colours, cells, strict=True):
            values, curves = _curves(line, cell, ci_prob)
            for name in own.keys() & curves.keys():
                entries[", ".join(cell.titles.values())] = canvas.ribbon(
                    own[name],
                    values,
                    curves[name],
                    line.x.is_continuous,
                    color=colour,
                    linewidth=1.6,
                )
        heading = "\n".join(filter(None, [title, line.caption(cells[0])]))
        for row, (name, panel) in enumerate(own.items()):
            is_bottom = row * len(fits) + column >= len(panels) - columns
            meaning = f"{name} ({roles[name].meaning})" if roles[name].meaning else name
            canvas.label(panel, x * is_bottom, meaning * (column == 0), heading * (row == 0))
    if cells[0].titles:
        canvas.legend(panels[0], entries, ", ".join(cells[0].titles))
    return figure


def _curves(line: Line, cell: Cell, ci_prob: float) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    posterior = line.subject.posterior
    quantity, few = quantities.parameters(posterior.design), posterior.thinned(4)

    def read(rows: pd.DataFrame) -> pd.DataFrame:
        return predictors.read(posterior, rows, "population", "parameters")

    x = line.values(
        cell, lambda rows: predictors.by_row(few, read(rows), quantity.draws, "typical")
    )
    found = tables.summary_of(posterior, read(line.rows(x, cell)), quantity, "population", ci_prob)
    return x, dict(zip(posterior.design.roles, found.swapaxes(0, 1), strict=True))
