"""The model's survival curves, over those of the rows alone."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from bambi_sas import _messages
from bambi_sas.design.training import kept_rows, require_rows
from bambi_sas.formula import frames
from bambi_sas.plots import canvas, empirical
from bambi_sas.plots.cohort import Cohort
from bambi_sas.plots.subject import Subject, require_fit
from bambi_sas.posterior import imputations, predictors, quantities
from bambi_sas.response.observations import STATUS_CODES
from bambi_sas.workflow import calibration, visits
from bambi_sas.workflow.fit import AsNew, Fit

# Enough for the edges of a ribbon.
_DRAWS = 500
_BANDS = 4
# More marks of censoring would hide their curve.
_MOST_MARKS = 150


def plot_survival(
    fit: Fit,
    by: str | None = None,
    *,
    data: Any = None,
    ci_prob: float = 0.95,
    new_groups: str = "error",
    as_new: AsNew = None,
    until: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw the share whose response is above each time, over the Kaplan-Meier curve.

    The model's curve is that of `Fit.averages`: the mean over the rows, with their own covariates
    and weights. If rows enter late, as in ``truncated(y, lb=entry)``, both curves start at the
    earliest entry, and follow the hazard of those at risk. Under left or interval censoring, the
    steps are Turnbull's estimate.

    Parameters
    ----------
    fit : Fit
    by : str, optional
        Any column: a colour for each level, or for each of four bands of a number.
    data : DataFrame, optional
        Use these rows instead of the training rows. Without the response, there are no steps.
    ci_prob : float, default 0.95
    new_groups, as_new
        As in `Fit`.
    until : float, optional
        The last time to draw. By default, the last that was observed.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    require_fit("plot_survival", fit)
    predictors.require_choice(new_groups)
    subject, probs = Subject.of(fit), np.r_[0.5, quantities.interval(ci_prob)]
    response = subject.design.response
    if response.truncation and isinstance(bound := response.truncation[1], str):
        raise ValueError(
            f"Column {bound!r} gives each row an upper bound of its own, which a Kaplan-Meier "
            "curve can't allow for. Use plot_predictive()."
        )
    unseen, posterior, choice = visits.taken_as_new(subject.posterior, new_groups, as_new)
    levels = _levels(subject, data, by, new_groups, unseen)
    colours = canvas.colours(by, len(levels))
    parts = imputations.split(posterior.thinned(_DRAWS))
    cohorts = {
        name: [Cohort(part, copies[m % len(copies)], choice) for m, part in parts.items()]
        for name, copies in levels.items()
    }
    whole = Cohort(posterior, pd.concat(x[0] for x in levels.values()), choice)
    if whole.enters_late and whole.observed is None:
        raise ValueError(
            f"The rows enter at different times, and without the column {response.column!r} it is "
            f"not known who is at risk. Add it, or give {response.bound_columns[0]!r} one value."
        )
    spans = [each[0].span() for each in cohorts.values()]
    first, last = np.min(spans), np.max(spans) if until is None else until
    if not first < last < np.inf:
        raise ValueError(f"There is no time between {first:g} and {last:g}. Pass a later until=.")

    figure, (panel,) = canvas.panels(1, ax)
    entries, methods = {}, {}
    for (name, copies), colour, (start, end) in zip(cohorts.items(), colours, spans, strict=True):
        own = copies[0]
        # After the last exit, no one is at risk.
        times = own.times(start, max(start, min(end, last) if own.enters_late else last))
        summary = np.quantile(np.hstack([each.surviving(times) for each in copies]), probs, axis=1)
        x, y = times, summary.T
        if own.is_stepped(start, times[-1]):
            x, y = x.repeat(2)[1:], y.repeat(2, axis=0)[:-1]
        curve = canvas.ribbon(panel, x, y, True, 0.18, color=colour, linewidth=2)
        entries[canvas.counted(name, len(own.frame))] = curve
        if method := _draw_steps(panel, own, (start, min(end, last)), colour):
            methods[method] = Line2D([], [], color="black", linewidth=0.9)
    title = "from the earliest entry, over those at risk" if whole.enters_late else ""
    canvas.label(panel, response.column, "share surviving", title)
    panel.set(xlim=(first, None), ylim=(0, 1.02))
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    model = Line2D([], [], color="black", linewidth=2)
    canvas.legend(panel, entries | {f"model, with {100 * ci_prob:g}% interval": model} | methods)
    return figure


def _levels(
    subject: Subject, data: Any, by: str | None, new_groups: str, unseen: list[str]
) -> dict[str, list[pd.DataFrame]]:
    """Return the rows of each level that have any weight, in plain form, for each imputation."""
    design = subject.design
    if data is None:
        training = require_rows(subject.training, "plot_survival() with no data=")
        copies = [(each.frame, each.source) for each in training.copies]
    else:
        data = frames.as_pandas(data)
        need = "observed" if design.response.column in data else "weighted"
        frame = predictors.read(subject.posterior, data, new_groups, need, unseen)
        if need == "observed" and design.response.status:
            frames.require_columns(data, [design.response.status])
        copies = [(frame, kept_rows(design, data, frame.columns))]
    labels = pd.Categorical([""] * sum(len(frame) for frame, _ in copies))
    if by is not None:
        frames.require_columns(copies[0][1], [by])
        column = pd.concat(source[by] for _, source in copies)
        is_factor = by in design.columns and design.columns[by].is_factor
        is_few = column.nunique() <= len(canvas.COLOURS)
        labels = calibration.bands_of(column, _BANDS, is_factor or is_few)
    own = labels.codes.reshape(len(copies), -1)
    found = {
        name: [
            frame[(codes == code) & (design.response.weights_of(frame) > 0)]
            for (frame, _), codes in zip(copies, own, strict=True)
        ]
        for code, name in enumerate(labels.categories)
    }
    for name in (name for name, each in found.items() if not all(map(len, each))):
        raise ValueError(
            f"The rows {name and f'with {name} '}have no weight, or some imputation has none. "
            "Leave them out of data=, or split by fewer levels."
        )
    return found


def _draw_steps(ax: Axes, cohort: Cohort, span: tuple[float, float], colour: str) -> str | None:
    """Draw the curve of the rows alone, if there is one, and return the name of its method."""
    if (observed := cohort.observed) is None:
        return None
    response, entries = cohort.response, cohort.entries
    values, status = observed.values, observed.status
    left, exact, right, interval = (status == code for code in STATUS_CODES.values())
    if np.all(exact | right):
        method, curve = (
            "Kaplan-Meier",
            empirical.kaplan_meier(values, exact, observed.weights, entries),
        )
    elif cohort.enters_late:
        _messages.warn(
            f"Only the model's curve is drawn: {response.column!r} has both late entry and left or "
            "interval censoring. To check the fit, use plot_worm()."
        )
        return None
    else:
        lows = np.select([left, exact], [-np.inf, np.nextafter(values, -np.inf)], values)
        highs = np.select([right, interval], [np.inf, observed.high], values)
        method, curve = "Turnbull", empirical.turnbull(lows, highs, observed.weights)
    times, shares = np.append(-np.inf, curve[0]), np.append(1, curve[1])
    start, end = span

    def draw(x: np.ndarray, **style: Any) -> None:
        ax.plot(x, shares[np.searchsorted(times, x, "right") - 1], color=colour, **style)

    draw(np.unique(np.append(times, end).clip(start, end)), drawstyle="steps-post", linewidth=0.9)
    if right.sum() <= _MOST_MARKS:
        draw(values[right & (values <= end)], linestyle="", marker="|", markersize=5, mew=0.8)
    return method
