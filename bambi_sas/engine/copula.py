"""The likelihood of rows whose normal scores are correlated within people.

It is that of the exact rows as if they were independent, and a part for the copula. That part finds
the normal score of each row's limits, runs `kalman` along each person's, and carries its slopes
back to the coefficients.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bambi_sas.design.serial import Visits
from bambi_sas.distribution import kalman
from bambi_sas.distribution.kalman import LANES
from bambi_sas.engine import layout, regression
from bambi_sas.engine.layout import Kind, Layout
from bambi_sas.engine.likelihood import Likelihood, part
from bambi_sas.engine.regression import ByRow, Extension
from bambi_sas.engine.rows import RowLikelihood, TrainingRows, kernel_of
from bambi_sas.native import lanes, simd, special, tails
from bambi_sas.native.lanes import BLOCK, FIRST, OUT, SIDE, SLOPE, STEP, Y
from bambi_sas.native.routines import call

# The first places among the scores: open lower and upper limits, and one that padding may write to.
_BELOW, _ABOVE, _SPARE = range(3)
# A row costs about as much as this many independent ones.
_COST = 4
# What is enough to find the mode roughly: rows, rows for each coefficient, and people.
_ROUGH_ROWS, _ROUGH_ROWS_EACH, _ROUGH_PEOPLE = 5000, 100, 200
_NOWHERE = ByRow(np.empty((0, 0)))


class Series(NamedTuple):
    """Where the rows' limits lie: among the layout's blocks, and along each person's visits.

    Attributes
    ----------
    limits, sides : ndarray, shape (blocks, BLOCK)
        Which limit each of the layout's rows is for; and which of its tails, or 0 for the smaller.
    edges : ndarray, shape (bundles + 1,)
        Where the visits of each bundle of people start.
    gaps : ndarray, shape (visits, LANES)
    places : ndarray, shape (visits, 2, LANES)
        Which limits each visit has.
    size, longest : int
        The numbers of limits, and of visits in the first bundle.
    are_tails : bool
        Whether the layout's kernels give log tails, and not normal scores.
    """

    limits: np.ndarray
    sides: np.ndarray
    edges: np.ndarray
    gaps: np.ndarray
    places: np.ndarray
    size: int
    longest: int
    are_tails: bool


@simd.strict
def _to_scores(work: np.ndarray, rows: int, sides: np.ndarray) -> None:
    """Turn log tails into normal scores, and leave in ``SIDE`` their slopes in those logs.

    That slope is 0 for a tail that is not the smaller one, or is empty.
    """
    for i in range(rows):
        is_larger = (sides[i] != 0.0) & (work[OUT + i] > -math.log(2))
        work[SIDE + i] = 0.0 if is_larger else sides[i] if sides[i] else work[SIDE + i]
        work[Y + i] = work[OUT + i]
    special.score_kernel(work, rows, False)
    for i in range(rows):
        z = work[OUT + i]
        work[OUT + i] = -work[SIDE + i] * z if work[SIDE + i] else math.nan
        work[Y + i] = tails.mills(min(abs(z), 1e100)) * math.sqrt(2.0 * math.pi)
        # Above the median, Mills' ratio is that of the other tail.
        other = math.sqrt(2.0 * math.pi) * simd.exp(0.5 * z * z) - work[Y + i]
        work[SIDE + i] *= 0.0 if z == -math.inf else -other if z > 0.0 else -work[Y + i]


@simd.inlined
def _fill_form(form: np.ndarray, logs: np.ndarray) -> None:
    """Read the logs of any four shares, in proportion, and then of the time scales."""
    total = np.exp(logs[:4]).sum()
    for i in range(LANES):
        for j in range(3):
            form[j * LANES + i] = math.exp(logs[j]) / total if len(logs) > 1 else 1.0 * (j == 2)
        form[kalman.SMOOTH_RATE + i] = math.exp(-logs[max(len(logs) - 2, 0)])
        form[kalman.ROUGH_RATE + i] = math.exp(-logs[-1])


@simd.inlined
def _add_form_gradient(gradient: np.ndarray, form: np.ndarray, d_form: np.ndarray) -> None:
    for i in range(LANES):
        gradient[-1] -= d_form[kalman.ROUGH_RATE + i]
        if len(gradient) > 1:
            gradient[-2] -= d_form[kalman.SMOOTH_RATE + i]
            for j in range(3):
                own = form[j * LANES] * d_form[j * LANES + i]
                gradient[j] += own
                for k in range(3):
                    gradient[k] -= form[k * LANES] * own
                gradient[3] -= (1.0 - form[0] - form[LANES] - form[2 * LANES]) * own


@simd.strict
def _along_people(
    z: np.ndarray, d_z: np.ndarray, form: np.ndarray, d_form: np.ndarray, series: Series
) -> np.ndarray:
    """Return each person's term and, if there is room in ``d_z``, add the slopes of their total."""
    room = np.empty((1 + series.longest, kalman.WIDTH))
    totals = np.zeros((len(series.edges) - 1, LANES))
    for bundle in range(len(totals)):
        before = series.edges[bundle] - 1
        tape = room[: series.edges[bundle + 1] - before]
        for visit in range(1, len(tape)):
            for i in range(LANES):
                tape[visit, kalman.GAP + i] = series.gaps[before + visit, i]
                tape[visit, kalman.LOW + i] = z[series.places[before + visit, 0, i]]
                tape[visit, kalman.HIGH + i] = z[series.places[before + visit, 1, i]]
        kalman.run_filter(tape, form)
        for visit in range(1, len(tape)):
            for i in range(LANES):
                totals[bundle, i] += tape[visit, kalman.LOG_P + i]
        if len(d_z):
            kalman.differentiate(tape, d_form)
            for visit in range(1, len(tape)):
                for i in range(LANES):
                    d_z[series.places[before + visit, 0, i]] += tape[visit, kalman.D_LOW + i]
                    d_z[series.places[before + visit, 1, i]] += tape[visit, kalman.D_HIGH + i]
    return totals.ravel()


@simd.summing
def log_copula(
    inputs: np.ndarray,
    results: np.ndarray,
    more: Extension,
    data: Layout,
    series: Series,
    by_person: ByRow,
    by_limit: ByRow,
) -> None:
    """Add the copula's part. Its own inputs follow the coefficients."""
    gradients, coefficients = results.shape[1] > 1, regression.extended(inputs, more)
    work, form = lanes.buffer(more.parameters), np.empty(kalman.FORM)
    slopes = np.empty((len(data.blocks), more.parameters * gradients, BLOCK))
    for draw in range(len(inputs)):
        z, d_z = np.zeros(series.size), np.zeros(series.size * gradients)
        z[_BELOW], z[_ABOVE] = -math.inf, math.inf
        for block, header in enumerate(data.blocks):
            rows = header[layout.ROWS]
            regression.fill_known(work, block, data)
            regression.fill_predictors(work, coefficients[draw], block, more.parameters, data)
            call(data.kernels[header[layout.KIND]], work, rows, gradients)
            if series.are_tails:
                _to_scores(work, rows, series.sides[block])
            for i in range(0 if series.are_tails else rows):
                work[SIDE + i] = 1.0
            for i in range(rows):
                if work[OUT + i] == work[OUT + i]:
                    z[series.limits[block, i]] = work[OUT + i]
            for j in range(slopes.shape[1]):
                for i in range(rows):
                    slope = work[np.uint64(FIRST + STEP * j + SLOPE + i)]
                    slopes[block, j, i] = work[SIDE + i] * slope if work[SIDE + i] else 0.0
        d_form = np.zeros(kalman.FORM)
        _fill_form(form, inputs[draw, more.coefficients :])
        totals = _along_people(z, d_z, form, d_form, series)
        results[draw, 0] += totals.sum()
        if len(by_person.values):
            lanes.copy(by_person.values[draw], 0, totals, 0, by_person.values.shape[1])
        if len(by_limit.values):
            lanes.copy(by_limit.values[draw], 0, z, 0, len(z))
        if gradients:
            _add_form_gradient(results[draw, 1 + more.coefficients :], form, d_form)
            grad_coefficients = np.zeros(coefficients.shape[1])
            for block, header in enumerate(data.blocks):
                for j in range(more.parameters):
                    for i in range(header[layout.ROWS]):
                        slope = slopes[block, j, i] * d_z[series.limits[block, i]]
                        work[np.uint64(FIRST + STEP * j + SLOPE + i)] = slope
                regression.add_gradient(work, grad_coefficients, block, data)
            regression.add_unextended(grad_coefficients, results[draw, 1:], more)


@dataclass(frozen=True)
class Copula(Likelihood):
    """The sum over people.

    Attributes
    ----------
    rows : TrainingRows
    visits : Visits
    people : ndarray, shape (rows,)
        Each row's person, numbered from the one with most visits.
    places : ndarray, shape (rows, 2)
        Of each row's limits, among the scores.
    exact : RowLikelihood or None
        Of the rows that have a density.
    records : tuple
        Those that `log_copula` reads.
    """

    rows: TrainingRows
    visits: Visits
    people: np.ndarray
    places: np.ndarray
    exact: RowLikelihood | None
    records: tuple[Extension, Layout, Series]

    @classmethod
    def of(cls, rows: TrainingRows, visits: Visits) -> "Copula":
        """Lay out the rows."""
        places, extension, data, limits, sides = _limits(rows)
        order, edges, gaps = visits.in_order()
        counts = np.diff(edges)
        # People with as many visits share a bundle, so that little of it is padding.
        ranks = np.argsort(-counts, kind="stable").argsort().repeat(counts)
        starts = np.append(0, np.sort(counts)[::-1][::LANES].cumsum())
        at = starts[ranks // LANES] + np.arange(len(order)) - edges[:-1].repeat(counts)
        table = np.zeros((starts[-1], LANES))
        pairs = np.tile(np.array([[_BELOW], [_ABOVE]], np.uint32), (starts[-1], 1, LANES))
        table[at, ranks % LANES], pairs[at, :, ranks % LANES] = gaps, places[order]
        series = Series(
            limits,
            sides,
            starts,
            table,
            pairs,
            places.max() + 1,
            starts[1],
            not _has_score_kernel(rows),
        )
        records = extension, data, series
        is_exact = rows.observed.is_exact
        exact = rows[np.flatnonzero(is_exact)].likelihood() if is_exact.any() else None
        parts = (*(exact.parts if exact else ()), part(log_copula, *records, _NOWHERE, _NOWHERE))
        return cls(parts, rows, visits, ranks[order.argsort()], places, exact, records)

    @property
    def is_track(self) -> bool:
        """Whether it is that of ``track()``, and not of ``ar()``."""
        return self.rows.design.serial is not None and self.rows.design.serial.kind == "track"

    @property
    def work(self) -> int:
        """About how many densities it costs as much as."""
        return _COST * len(self.people)

    @property
    def cost(self) -> int:
        """What a step that reads it costs, in independent rows."""
        return self.work

    def by_unit(self, inputs: np.ndarray) -> np.ndarray:
        """Return each person's term, as draws by people."""
        by_person = ByRow(np.zeros((len(inputs), self.people.max() + 1)))
        part(log_copula, *self.records, by_person, _NOWHERE)(inputs, np.zeros((len(inputs), 1)))
        if self.exact:
            people = self.people[self.rows.observed.is_exact]
            np.add.at(by_person.values.T, people, self.exact.by_unit(inputs).T)
        return by_person.values

    def some(self, coefficients: int) -> "Copula":
        """Return the sum over enough people to find the mode roughly; itself, if they are few."""
        people = np.arange(self.people.max() + 1)
        step = len(self.people) // max(_ROUGH_ROWS, _ROUGH_ROWS_EACH * coefficients)
        step = min(step, len(people) // _ROUGH_PEOPLE)
        return self if step < 2 else self.weighted(people % step == 0)

    def scores(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's normal score and its error's variance, as draws by rows.

        An interval becomes the noisy measurement that would leave a score the same two moments.
        """
        by_limit = ByRow(np.empty((len(inputs), self.records[2].size)))
        part(log_copula, *self.records, _NOWHERE, by_limit)(inputs, np.zeros((len(inputs), 1)))
        z, is_interval = by_limit.values[:, self.places[:, 0]], ~self.rows.observed.is_exact
        low, high = (by_limit.values[:, end] for end in self.places[is_interval].T)
        log_mass, errors = special.log_mass(low, high) + tails.HALF_LOG_2PI, np.zeros(z.shape)
        at_low, at_high = (np.exp(-(end**2) / 2 - log_mass) for end in (low, high))
        mean = at_low - at_high
        told = mean**2 + np.nan_to_num(high * at_high) - np.nan_to_num(low * at_low) + 1e-9
        z[:, is_interval], errors[:, is_interval] = mean / told, 1 / told - 1
        return z, errors

    def weighted(self, weights: np.ndarray) -> "Copula":
        """Return the sum over the people whose weight is 1, and not 0."""
        kept = np.flatnonzero(weights[self.people])
        return Copula.of(self.rows[kept], self.visits.taken(kept))


def _has_own_tails(rows: TrainingRows) -> bool:
    """Say whether the rows' law is the family's, with no fold or truncation."""
    bounds = [rows.observed.floor, rows.observed.ceiling]
    return not (rows.design.response.folds or np.isfinite(bounds).any())


def _has_score_kernel(rows: TrainingRows) -> bool:
    return bool(rows.design.family.score) and rows.design.has_usual_links and _has_own_tails(rows)


def _limits(rows: TrainingRows) -> tuple[np.ndarray, Extension, Layout, np.ndarray, np.ndarray]:
    """Lay out a row for each limit that is not open.

    Return each true row's two places among the scores, the records of the regression, and the
    ``limits`` and ``sides`` of `Series`.
    """
    observed, folds = rows.observed, rows.design.response.folds
    floor = np.maximum(observed.floor, 0) if folds else observed.floor
    is_closed = np.column_stack(
        [observed.lower > floor, (observed.upper < observed.ceiling) & ~observed.is_exact]
    )
    places = np.where(is_closed, _SPARE + is_closed.cumsum().reshape(-1, 2), [_BELOW, _ABOVE])
    places[observed.is_exact, 1] = places[observed.is_exact, 0]
    own = np.nonzero(is_closed)[0]
    values, limits = np.column_stack([observed.lower, observed.upper])[is_closed], places[is_closed]
    if not _has_own_tails(rows):
        # No kernel has these tails, so each is the probability of an interval.
        sides, both = np.repeat([-1.0, 1.0], len(own)), rows[np.tile(own, 2)]
        lower, upper = (
            np.append(observed.floor[own], values),
            np.append(values, observed.ceiling[own]),
        )
        ends = replace(both.observed, lower=lower, upper=upper, is_exact=sides == 0)
        each, limits = replace(both, observed=ends), np.tile(limits, 2)
        kinds = each.kinds()
    else:
        sides, each = np.zeros(len(own)), rows[own]
        each = replace(each, observed=replace(each.observed, lower=values))
        if _has_score_kernel(rows):
            kernel = lanes.routine_of(rows.design.family.score)
        else:
            kernel = kernel_of(rows.design, is_tail=True)
        kinds = [Kind(np.arange(len(own)), 1, kernel)]
    extension, effects = each.extension()
    data = layout.lay_out(effects, kinds, each.known, rows.size)
    limits = np.where(data.order >= 0, limits[data.order], _SPARE).astype(np.uint32)
    return places, extension, data, limits, sides[data.order]
