"""Each smooth by itself."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bambi_sas.design.smooths import Smooth
from bambi_sas.design.terms import Fixed
from bambi_sas.formula import expressions
from bambi_sas.formula.plans import uncoded
from bambi_sas.native import order
from bambi_sas.plots import canvas, grid
from bambi_sas.plots.subject import Subject
from bambi_sas.posterior import quantities
from bambi_sas.workflow.fit import Fit

_POINTS = 60
_MOST_MARKS = 2000


def plot_smooths(fit: Fit, *, ci_prob: float = 0.95, ax: Axes | None = None) -> Figure:
    """Draw each smooth, on the scale of its parameter's link: a curve with its band, or contours.

    A smooth averages zero over the training rows. With a numeric ``by=``, the curve is the whole
    coefficient of that column.

    Parameters
    ----------
    fit : Fit
    ci_prob : float, default 0.95
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    subject, probs = Subject.of(fit), np.r_[0.5, quantities.interval(ci_prob)]
    shown = []
    for term in (term for term in subject.design.terms if isinstance(term, Smooth)):
        curves = list(range(len(term.levels) or 1))
        is_one_panel = len(term.nodes) == 1 and len(curves) <= len(canvas.COLOURS)
        shown += [(term, curves)] if is_one_panel else [(term, [curve]) for curve in curves]
    if not shown:
        raise ValueError("This fit has no smooth, such as s(x) or t2(x, z). Use plot_params().")
    figure, panels = canvas.panels(len(shown), ax, height=2.9)
    for panel, (term, curves) in zip(panels, shown, strict=True):
        margins = [_Margin(subject, term, index) for index in range(len(term.nodes))]
        tables = _tables(subject, term)[curves]
        title = f"{term.parameter} ~ {term.name}"
        title += f", {term.levels[curves[0]]}" if term.levels and len(curves) == 1 else ""
        if margins[1:]:
            _surface(panel, term, margins, tables[0])
            canvas.label(panel, margins[0].name, margins[1].name, title)
        else:
            _curves(panel, term, margins[0], tables, probs)
            link = subject.design.link(term.parameter).name
            scale = term.parameter if link == "identity" else f"{link}({term.parameter})"
            is_slope = term.by is not None and not term.levels
            meaning = f"{'slope of' if is_slope else 'change in'} {scale}"
            canvas.label(panel, margins[0].name, meaning, title)
    return figure


def _tables(subject: Subject, term: Smooth) -> np.ndarray:
    """Return the splines' coefficients, as curves by splines by draws."""
    tables = subject.posterior.tables
    found = tables[term].reshape(len(term.levels) or 1, -1, subject.posterior.size)
    if term.by is None or term.levels:
        return found
    by = (term.by, *(term.by.args if isinstance(term.by, expressions.Call) else ()))
    own = (t for t in subject.design.terms_of(term.parameter) if isinstance(t, Fixed))
    # The splines sum to 1, so adding the column's own slope to each adds it to the curve.
    return found + sum(
        tables[t] for t in own if len(t.atoms) == 1 and uncoded(t.atoms[0].node) in by
    )


@dataclass(frozen=True)
class _Margin:
    """One of a smooth's arguments, as an axis: of its one column, or else of its own values."""

    subject: Subject
    term: Smooth
    index: int

    @property
    def _columns(self) -> list[str]:
        names = expressions.variables(self.term.nodes[self.index])
        return [name for name in names if name in self.subject.design.columns]

    @property
    def _is_column(self) -> bool:
        columns = self.subject.design.columns
        return len(self._columns) == 1 and columns[self._columns[0]].is_continuous

    @property
    def name(self) -> str:
        return self._columns[0] if self._is_column else f"argument of {self.term.name}"

    @property
    def marks(self) -> np.ndarray:
        if self._is_column:
            return self.subject.design.columns[self._columns[0]].marks
        return self.term.splines[self.index].breaks

    @property
    def spaced(self) -> np.ndarray:
        return np.linspace(self.marks[0], self.marks[-1], _POINTS)

    def argument(self, x: np.ndarray) -> np.ndarray:
        if not self._is_column:
            return x
        scope = self.subject.design.scope(pd.DataFrame({self.name: x}))
        return scope.numbers(self.term.nodes[self.index])

    def observed(self) -> np.ndarray:
        if (training := self.subject.training) is None:
            return np.empty(0)
        rows = training.frame.iloc[canvas.thinned(len(training.frame), _MOST_MARKS)]
        if self._is_column:
            return rows[self.name].to_numpy(float)
        return self.subject.design.scope(rows).numbers(self.term.nodes[self.index])


def _curves(ax: Axes, term: Smooth, margin: _Margin, tables: np.ndarray, probs: np.ndarray) -> None:
    def basis(x: np.ndarray) -> np.ndarray:
        return term.basis([margin.argument(x)]).dense()

    start = np.union1d(margin.spaced, margin.marks)
    x, entries = grid.refined(start, lambda x: basis(x) @ tables[..., 0].T), {}
    ax.axhline(0, color=canvas.GREY, linewidth=0.6)
    for index, (table, colour) in enumerate(zip(tables, canvas.COLOURS, strict=False)):
        summary = order.quantiles(basis(x) @ table, probs)
        entries[index] = canvas.ribbon(ax, x, summary, True, color=colour, linewidth=1.6)
    rug, place = margin.observed(), ax.get_xaxis_transform()
    ax.vlines(rug, 0, 0.03, canvas.GREY, alpha=0.3, lw=0.5, transform=place, rasterized=True)
    if len(tables) > 1:
        canvas.legend(ax, {str(term.levels[index]): line for index, line in entries.items()})


def _surface(ax: Axes, term: Smooth, margins: list[_Margin], table: np.ndarray) -> None:
    axes = [margin.spaced for margin in margins]
    mesh = np.meshgrid(*(margin.argument(x) for margin, x in zip(margins, axes, strict=True)))
    basis = term.basis([values.ravel() for values in mesh]).dense()
    height = (basis @ table.mean(axis=1)).reshape(mesh[0].shape)
    spread = np.sqrt(np.sum(basis @ np.cov(table) * basis, axis=1)).reshape(height.shape)
    # Far from every row the surface is little but its prior, and would set the colours.
    height = np.ma.masked_where(spread > 4 * np.quantile(spread, 0.25), height)
    reach = np.abs(height).max()
    filled = ax.contourf(*axes, height, 12, cmap="RdBu_r", vmin=-reach, vmax=reach)
    ax.contour(filled, colors="black", linewidths=0.3, linestyles="solid")
    ax.figure.colorbar(filled, ax=ax)
    ax.scatter(margins[0].observed(), margins[1].observed(), s=2, color="black", alpha=0.4, lw=0)
