"""Observed histograms against the predictive distribution."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bambi_sas.bridge.model import Model
from bambi_sas.design.training import Training, kept_rows, require_rows
from bambi_sas.formula import frames
from bambi_sas.plots import canvas, grid
from bambi_sas.plots.subject import Subject
from bambi_sas.posterior import conditioning, predictors, replicates
from bambi_sas.workflow import visits
from bambi_sas.workflow.fit import AsNew, Fit

_LEAST_ROWS = 30
_MOST_ROWS = 5000
_DRAWS = 1000


def plot_predictive(
    fit: Fit | Model,
    at: Mapping[str, Any] | None = None,
    by: str | None = None,
    *,
    data: Any = None,
    prior: bool = False,
    random_seed: Any = 0,
    new_groups: str = "error",
    as_new: AsNew = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw the observed responses of some rows against what the model predicts for those rows.

    The replicates are rounded, bounded and censored as the rows were. A strongly skewed response
    gets a logarithmic axis.

    Parameters
    ----------
    fit : Fit or Model
        A `Model` is drawn from its prior.
    at : dict, optional
        Values of covariates, such as ``{"age": [24, 32, 41]}``; a panel for each combination.
        Where few rows have a number exactly, the nearest are used, and the title gives their range.
    by : str, optional
        Also a panel for each level of this factor, or for each of four bands of a number.
    data : DataFrame, optional
        By default, the training rows.
    prior : bool, default False
        Draw from the prior instead of the posterior.
    random_seed : int, default 0
    new_groups, as_new
        As in `Fit`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    rng, prior = np.random.default_rng(random_seed), prior or isinstance(fit, Model)
    subject = Subject.of(fit.model if prior and isinstance(fit, Fit) else fit, rng)
    design, posterior = subject.design, subject.posterior.thinned(_DRAWS)
    unseen, drawing, choice = visits.taken_as_new(posterior, new_groups, as_new)
    if data is None:
        rows = require_rows(subject.training, "A call with no data")
    else:
        frame = predictors.read(posterior, data, new_groups, "observed", unseen)
        source = kept_rows(design, frames.as_pandas(data), frame.columns)
        rows = Training(frame, design.response.observe(frame), source)
    subject, at = Subject(posterior, rows), at or {}
    choices = [np.atleast_1d(values).tolist() for values in at.values()]
    points = [dict(zip(at, values, strict=True)) for values in itertools.product(*choices)]
    cells = [
        _rows_near(subject, rows, cell, x) for cell in grid.split_by(subject, by) for x in points
    ]

    columns = len(choices[-1]) if len(choices) + (by is not None) > 1 else None
    figure, panels = canvas.panels(len(cells), ax, columns, 2.7)
    for panel, (chosen, title) in zip(panels, cells, strict=True):
        title = canvas.counted(title, len(chosen))
        chosen = chosen[canvas.thinned(len(chosen), _MOST_ROWS)]
        chosen, weights = replicates.repeated(chosen, rows.observed.weights[chosen], _MOST_ROWS)
        frame = rows.frame.iloc[chosen]
        drawn = conditioning.responses(drawing, frame, rng, choice)
        drawn = replicates.censored_alike(
            drawn, rows.observed, chosen, rng, design.response.knows_zeros
        )
        bins = _Bins.of(rows.observed.values[chosen], drawn, design.response.recording.step, prior)
        entries = bins.draw(panel, rows.observed.values[chosen], drawn, weights, prior)
        canvas.label(panel, design.response.column, "density", title)
    canvas.legend(panels[0], entries)
    return figure


def _rows_near(
    subject: Subject, source: Training, cell: grid.Cell, wanted: dict[str, Any]
) -> tuple[np.ndarray, str]:
    rows = np.flatnonzero(cell.holds(subject, source.source) & (source.observed.weights > 0))
    shown = {name: grid.text(value) for name, value in wanted.items()}
    # Levels first, so that the nearest numbers are sought within them.
    for name in sorted(wanted, key=lambda name: source.column(name).nunique()):
        column = source.column(name).to_numpy()[rows]
        chosen = column == wanted[name]
        if len(rows) and chosen.sum() < _LEAST_ROWS and subject.column(name).is_continuous:
            distance = np.abs(column - wanted[name])
            count = min(len(rows), max(_LEAST_ROWS, len(rows) // 10))
            chosen = distance <= np.sort(distance)[count - 1]
            shown[name] = f"{column[chosen].min():.4g} to {column[chosen].max():.4g}"
        rows = rows[chosen]
    title = grid.caption(cell.titles | shown)
    if not len(rows):
        raise ValueError(f"No row has {title}. Choose other values.")
    return rows, title


@dataclass(frozen=True)
class _Bins:
    """Edges over the bulk of the values; with a unit, evenly spaced in ``asinh(y / unit)``."""

    edges: np.ndarray
    unit: float = 0.0

    @classmethod
    def of(cls, observed: np.ndarray, drawn: np.ndarray, step: float, prior: bool) -> "_Bins":
        tail = 0.1 if prior else 0.005
        some = drawn[:, :: 1 + drawn.size // 200_000]
        ends = np.quantile(some[np.isfinite(some)], [tail, 1 - tail])
        least, middle, most = np.quantile(observed, [0.002, 0.5, 0.998])
        low, high = min(ends[0], least), max(ends[1], most)
        count = int(np.clip(2 * np.sqrt(len(observed)), 12, 50))
        step = step or float(np.all(observed % 1 == 0))
        unit = 0.0
        if least >= 0 and most - middle > 6 * (middle - least) and most > 30 * step:
            unit = np.quantile(observed[observed > 0], 0.02) / (1 if least == 0 else 10)
            edges = unit * np.sinh(
                np.linspace(np.asinh(least / unit), np.asinh(high / unit), count + 1)
            )
        elif step:
            width = step * max(round((high - low) / count / step), 1)
            edges = low + width * np.arange(np.ceil((high - low) / width) + 2)
        else:
            edges = np.linspace(low, high, count + 1)
        if step:
            # Half way between two values, so that no bin splits one.
            origin = pd.Series(observed).mode()[0] - step / 2
            edges = np.unique(origin + step * np.floor((edges - origin) / step + 1e-6))
            edges = np.append(edges, [edges[-1] + step] * bool(edges[-1] < high))
        return cls(edges, unit)

    def draw(
        self, ax: Axes, observed: np.ndarray, drawn: np.ndarray, weights: np.ndarray, prior: bool
    ) -> dict[str, Any]:
        edges, unit = self.edges, self.unit
        even = np.arcsinh(edges / unit) if unit else edges
        centres = (even[1:] + even[:-1]) / 2
        centres = unit * np.sinh(centres) if unit else centres
        # Equal weights make NumPy sort indirectly, which is slower.
        own = None if np.all(weights == 1) else weights
        counts = [np.histogram(y, edges, weights=own)[0] for y in (observed, *drawn.T)]
        density = np.array(counts) / weights.sum() / np.diff(even)
        low, high = np.quantile(density[1:], [0.05, 0.95], axis=0)
        colour, name = canvas.COLOURS[int(prior)], f"{'prior' if prior else 'posterior'} predictive"
        entries = {
            "observed": ax.stairs(density[0], edges, fill=True, color="#c8c8c8"),
            name: ax.plot(centres, density[1:].mean(axis=0), color=colour)[0],
            "90% of replicates": ax.fill_between(centres, low, high, color=colour, alpha=0.2, lw=0),
        }
        if unit:
            ax.set_xscale("asinh", linear_width=unit)
            ax.set_xlim(edges[0], edges[-1])
            canvas.plain_numbers(ax)
        return entries
