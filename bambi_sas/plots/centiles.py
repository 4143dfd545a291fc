"""The centile chart."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.optimize import isotonic_regression

from bambi_sas import _messages
from bambi_sas.bridge.model import Model
from bambi_sas.formula import frames
from bambi_sas.plots import canvas, grid, paths
from bambi_sas.plots.grid import Cell, Line
from bambi_sas.plots.subject import Subject, require_unnamed_groups
from bambi_sas.posterior import predictors, quantities, tables
from bambi_sas.posterior.quantities import CENTILES
from bambi_sas.workflow.fit import Fit

_MOST_POINTS = 10_000
_COLOUR = canvas.COLOURS[0]
# By status: a triangle points to where a censored value lies.
_MARKERS = {0: "o", -1: "v", 1: "^", 2: "^"}

type Limits = tuple[float, float] | None


def plot_centiles(
    fit: Fit | Model,
    x: str | None = None,
    by: str | None = None,
    *,
    probs: float | Sequence[float] = CENTILES,
    z: float | Sequence[float] | None = None,
    at: Mapping[str, Any] | None = None,
    data: Any = None,
    path: Any = None,
    given: Any = None,
    thrive: float | None = None,
    ci_prob: float | None = 0.95,
    draws: int = 0,
    new_groups: str = "population",
    xlim: Limits = None,
    ylim: Limits = None,
    xscale: str = "linear",
    yscale: str = "linear",
    ax: Axes | None = None,
) -> Figure:
    """Draw the population's centiles, with their uncertainty, over the training rows.

    Parameters
    ----------
    fit : Fit or Model
        A `Model` is drawn from its prior.
    x : str, optional
        By default, the first smoothed or numeric covariate.
    by : str, optional
        A panel for each level, or for each of four bands of a number. By default, without ``ax``,
        the first factor with few levels.
    probs : float or sequence of float
    z : float or sequence of float, optional
        Draw lines of these z-scores instead, such as ``[-2, 0, 2]``.
    at : dict, optional
        Values of other covariates, or a group. A list gives a panel for each value. The rest are
        held near their median, or at their commonest level.
    data : DataFrame or False, optional
        Show these rows instead of the training rows; or, if False, none.
    path : DataFrame, optional
        One individual's rows, which are joined by a line. Their levels of any factors choose the
        chart.
    given : DataFrame, optional
        One individual's rows so far. They are drawn as a ``path``, with a fan of forecasts.
    thrive : float, optional
        Draw thrive lines, such as 0.05: only that share of people fall faster between two visits.
    ci_prob : float or None, default 0.95
        The probability of the ribbons; None for no ribbons.
    draws : int, default 0
        Also draw each line under this many single draws.
    new_groups : {"population", "typical"}
        As in `Fit`, for the groups that ``at`` and ``by`` don't name.
    xlim, ylim : tuple of float, optional
    xscale, yscale : str, default "linear"
        Such as "log".
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    subject = Subject.of(fit)
    line, response = Line(subject, x or grid.default_x(subject.design)), subject.design.response
    _messages.require_whole("draws", draws, 0)
    fan = _Fan(line, *quantities.shares_and_scores(probs, z), ci_prob, draws, new_groups)
    points = _Points.of_training(line) if data is None else _Points.of(line, data)
    path = given if path is None else path
    visits = _Points.of(line, False if path is None else path)
    if given is not None and not isinstance(fit, Fit):
        raise ValueError("given= needs a Fit, not a Model.")
    at = (visits.shared_levels(line, by) if visits else {}) | dict(at or {})
    by = by or (None if ax else grid.default_by(subject.design, [line.x.name, *at]))
    cells = [a | b for a in grid.split_at(subject, at) for b in grid.split_by(subject, by)]

    figure, panels = canvas.panels(len(cells), ax, sharex=True, sharey=True)
    lines, forecasts = [], []
    for panel, cell in zip(panels, cells, strict=True):
        if not line.x.is_continuous:
            # Levels stand in their own order, not in that of the rows.
            panel.xaxis.update_units(canvas.positions(line.x.levels or line.x.marks))
        if points:
            points.out_of(line, cell).scatter(panel, cell.holds(subject, points.rows))
        lines.append(fan.draw(panel, cell, xlim, xscale == "log"))
        if visits:
            visits.out_of(line, cell).join(panel, cell.holds(subject, visits.rows))
        if thrive is not None:
            paths.draw_thrive_lines(panel, line, cell, thrive, max(np.abs(fan.scores).max(), 1))
        if given is not None and isinstance(fit, Fit):
            earlier = frames.as_pandas(given).reset_index(drop=True)
            if cell.holds(subject, earlier).any():
                forecasts.append(paths.draw_forecast(panel, fit, line, cell, earlier))
        _mark_bounds(panel, subject, yscale == "log")
        is_left = panel.yaxis.get_tick_params().get("labelleft", True)
        title = [cell.title, line.caption(cell) * (len(cells) == 1)]
        canvas.label(panel, line.x.name, response.column * is_left, ", ".join(filter(None, title)))
    canvas.headline(figure, line.caption(cells[0]) * (len(cells) > 1))
    scales = {"xscale": xscale, "yscale": yscale}
    panels[0].set(**{name: scale for name, scale in scales.items() if scale != "linear"})
    # A prior's outer lines may be astronomical, so only its innermost one must be in view.
    kept = [np.abs(fan.scores).argmin()] if isinstance(fit, Model) else slice(None)
    rows = [each.y for each in (points or _Points.of_training(line), visits) if each]
    _keep_in_view(
        panels[0], np.vstack(lines)[:, kept].ravel(), np.concatenate([[], *rows, *forecasts])
    )
    panels[0].set(**{name: ends for name, ends in {"xlim": xlim, "ylim": ylim}.items() if ends})
    labelled = [panel for panel in panels if panel.get_legend_handles_labels()[0]]
    for panel in labelled[:1] if forecasts or thrive else ():
        for text in panel.legend(frameon=False, fontsize="small").get_texts():
            text.set_parse_math(False)
    for panel in panels:
        canvas.plain_numbers(panel)
        if response.recording.step == 1 and yscale == "linear":
            panel.locator_params("y", integer=True)
        _space_names(panel)
    return figure


@dataclass(frozen=True)
class _Fan:
    """A chart's lines. ``kind`` says whether their ``labels`` are probabilities or z-scores."""

    line: Line
    kind: str
    labels: np.ndarray
    scores: np.ndarray
    ci_prob: float | None
    draws: int
    new_groups: str

    def __post_init__(self) -> None:
        require_unnamed_groups(self.new_groups)

    def _quantity(self, scores: np.ndarray) -> quantities.Quantity:
        is_rounded = self.line.subject.design.response.recording.step
        return (quantities.lines if is_rounded else quantities.centiles)(scores)

    def _drawn(self, rows: pd.DataFrame, count: int, scores: np.ndarray, groups: str) -> np.ndarray:
        few = self.line.subject.posterior.thinned(max(count, 4))
        frame = predictors.read(few, rows, groups, "response")
        return predictors.by_row(few, frame, self._quantity(scores).draws, groups)[..., :count]

    def draw(self, ax: Axes, cell: Cell, limits: Limits, is_log: bool) -> np.ndarray:
        """Draw the lines, and return their heights."""
        line, posterior = self.line, self.line.subject.posterior
        outer = np.array([self.scores.min(), self.scores.max()])
        x = line.values(cell, lambda rows: self._drawn(rows, 4, outer, "typical"), limits, is_log)
        frame = predictors.read(posterior, line.rows(x, cell), self.new_groups, "response")
        quantity = self._quantity(self.scores)
        found = tables.summary_of(posterior, frame, quantity, self.new_groups, self.ci_prob or 0.5)
        if self.draws:
            drawn = self._drawn(frame, self.draws, self.scores, self.new_groups)
            faint = max(0.1, min(0.5, 15 / self.draws))
            ax.plot(
                canvas.positions(x), drawn.reshape(len(x), -1), color=_COLOUR, alpha=faint, lw=0.6
            )
        # Ribbons that all overlap, as a prior's do, must not add up to a solid block.
        overlaps = np.median(found[..., 1].max(axis=1) < found[..., 2].min(axis=1))
        shade = 0.2 / (len(self.scores) if overlaps else 1)
        for index in np.argsort(self.scores):
            curve, label = found[:, index, : 3 if self.ci_prob else 1], self.labels[index]
            width = 0.9 if self.scores[index] else 2.0
            canvas.ribbon(ax, x, curve, line.x.is_continuous, shade, color=_COLOUR, linewidth=width)
            ax.annotate(
                f"{100 * label:g}%" if self.kind == "prob" else tables.sd_line(label),
                (canvas.positions(x)[-1], curve[-1, 0]),
                xytext=(4 if line.x.is_continuous else 10, 0),
                textcoords="offset points",
                va="center",
                fontsize="x-small",
                color=_COLOUR,
                gid="centile",
                annotation_clip=None,
            )
        ax.margins(x=0.07 if line.x.is_continuous else 0.3)
        return found[..., 0]


@dataclass(frozen=True)
class _Points:
    """Observed rows: all their columns, where they lie on a chart, and their censoring."""

    rows: pd.DataFrame
    x: np.ndarray
    y: np.ndarray
    status: np.ndarray

    @classmethod
    def of_training(cls, line: Line) -> "_Points | None":
        if (training := line.subject.training) is None:
            return None
        x = canvas.positions(training.column(line.x.name))
        return cls(training.source, x, training.observed.values, training.observed.status)

    @classmethod
    def of(cls, line: Line, data: Any) -> "_Points | None":
        if data is False:
            return None
        rows, design, name = frames.as_pandas(data), line.subject.design, line.x.name
        frames.require_columns(rows, [name, design.response.column])
        rows = rows[~frames.incomplete(rows, [name, design.response.column])]
        frame = design.read(rows, [name, design.response.column], [design.response.status or ""])
        x = canvas.positions((frame if name in frame else rows)[name])
        y = frame[design.response.column].to_numpy(float)
        return cls(rows, x, y, design.response.status_of(frame))

    def out_of(self, line: Line, cell: Cell) -> "_Points":
        """Return them with any successes scaled to the trials that a cell's lines are for."""
        name = str(line.subject.design.response.trials)
        if name not in line.held(cell) or name not in self.rows:
            return self
        trials = self.rows[name].to_numpy(float, na_value=np.nan)
        return replace(
            self, y=self.y * line.held(cell)[name] / np.where(trials > 0, trials, np.nan)
        )

    def shared_levels(self, line: Line, by: str | None) -> dict[str, Any]:
        """Return the levels of ordinary factors that all the rows have."""
        fixed = [
            name
            for name, column in line.subject.design.columns.items()
            if not (column.is_continuous or column.is_only_group or name in (line.x.name, by))
        ]
        return {
            n: self.rows[n].iloc[0] for n in fixed if n in self.rows and self.rows[n].nunique() == 1
        }

    def scatter(self, ax: Axes, chosen: np.ndarray) -> None:
        shown = np.flatnonzero(chosen)[canvas.thinned(chosen.sum(), _MOST_POINTS)]
        faint = float(np.clip(15 / np.sqrt(len(shown) + 1), 0.25, 0.8))
        style: dict[str, Any] = {"color": canvas.GREY, "alpha": faint}
        style |= {"linewidths": 0, "rasterized": True}
        for status in np.unique(self.status[shown]):
            own, size = shown[self.status[shown] == status], 16 if status else 7
            ax.scatter(self.x[own], self.y[own], s=size, marker=_MARKERS[status], **style)

    def join(self, ax: Axes, chosen: np.ndarray) -> None:
        order = np.flatnonzero(chosen)[np.argsort(self.x[chosen], kind="stable")]
        ax.plot(self.x[order], self.y[order], "o-", color=canvas.COLOURS[1], markersize=4, zorder=3)


def _keep_in_view(ax: Axes, lines: np.ndarray, rows: np.ndarray) -> None:
    """Let ribbons and single draws run off the panel if they would dwarf the lines and rows."""
    if ax.get_yscale() == "log":
        rows, lines = rows[rows > 0], lines[lines > 0]
        # A line that dives to zero has no lowest point.
        floor = rows.min() if len(rows) else np.quantile(lines, 0.05) if len(lines) else 0
        lines = lines[lines > floor / 3]
    scale = ax.yaxis.get_transform()
    heights = scale.transform(np.append(lines, rows))
    if len(heights := heights[np.isfinite(heights)]) and (span := np.ptp(heights)):
        ends, wanted = scale.transform(ax.get_ylim()), np.array([heights.min(), heights.max()])
        is_far = ~(np.abs(ends - wanted) < 1.5 * span)
        if is_far.any():
            margin = 0.5 if is_far[1] and ax.get_yscale() == "linear" else 0.05
            ax.set_ylim(*scale.inverted().transform(wanted + span * np.array([-0.05, margin])))


def _mark_bounds(ax: Axes, subject: Subject, is_log: bool) -> None:
    response = subject.design.response
    bounds: dict[str, Any] = {
        "floor": response.recording.floor,
        "ceiling": response.recording.ceiling,
    }
    if natural := subject.design.family.recording:
        bounds = {name: x for name, x in bounds.items() if x != getattr(natural, name)}
    bounds |= zip(("lower bound", "upper bound"), response.truncation or (), strict=False)
    for name, bound in bounds.items():
        if not isinstance(bound, str) and math.isfinite(bound) and (bound > 0 or not is_log):
            ax.axhline(bound, color="black", linewidth=0.7, linestyle=":")
            place: dict[str, Any] = {
                "xycoords": ax.get_yaxis_transform(),
                "textcoords": "offset points",
            }
            ax.annotate(name, (0, bound), (3, 2), fontsize="x-small", **place)


def _space_names(ax: Axes) -> None:
    """Spread the lines' names apart where the curves end close together."""
    names: list[Any] = [text for text in ax.texts if text.get_gid() == "centile"]
    ax.autoscale_view()
    for name in names:
        name.set_visible(min(ax.get_ylim()) <= name.xy[1] <= max(ax.get_ylim()))
    if not (names := [name for name in names if name.get_visible()]):
        return
    heights = ax.transData.transform([(1.0, name.xy[1]) for name in names])[:, 1]
    wanted = np.nan_to_num(heights * 72 / ax.figure.dpi, posinf=0, neginf=0)
    line = 7.5 * np.arange(len(names))
    placed = isotonic_regression(wanted - line).x + line
    for name, shift in zip(names, placed - wanted, strict=True):
        name.xyann = (name.xyann[0], shift)
