"""Find what a model leaves out, by score tests on its quantile residuals. See docs/checking.md.

A right model's residuals are independent standard normals. Each misfit is measured by the log score
that mending it would gain for each row, which is half the variance that it explains.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bambi_sas import _messages, _threads
from bambi_sas.formula.text import quote
from bambi_sas.response.survey import Clusters
from bambi_sas.workflow import remedies
from bambi_sas.workflow.residuals import Residuals, covariates_of

MOMENTS = ("mean", "spread", "skew", "tails")
# Beyond this a residual is taken for this, so that no few rows make a trend.
_CLIP = 2.75
_DEGREE, _MOST_LEVELS, _MOST_PAIRED_LEVELS = 6, 30, 8
_MOST_COVARIATES, _MOST_PAIRED, _PAIRED_CELLS = 30, 10, 150_000
_LEAST_ROWS, _MOST_OUTLIERS = 20, 10
# No tail explains a row so many SDs out.
_GROSS = 15


class Strictness(NamedTuple):
    """The chance of a false finding of any one kind, and the least gain that counts."""

    chance: float
    gain: float


# A gain of 0.005 moves z-scores by 0.1, as a root mean square.
REPORTING = Strictness(0.008, 0.005)


class Finding(NamedTuple):
    """One misfit. Its ``gain`` is in nats a row."""

    check: str
    where: str
    size: str
    advice: str
    gain: float


def table(findings: list[Finding]) -> pd.DataFrame:
    """Return the table of `Fit.check`."""
    return pd.DataFrame(findings, columns=Finding._fields, dtype="str").drop(columns="gain")


def headline(findings: list[Finding]) -> str:
    """Return the worst finding in one line."""
    if not findings:
        return "nothing found in the residuals"
    worst, more = findings[0], f" ({len(findings) - 1} more in check())" * (len(findings) > 1)
    advice = f"; try {worst.advice}" * bool(worst.advice)
    return f"{worst.check} ({worst.where}): {worst.size}{advice}{more}"


def findings(residuals: Residuals, strictness: Strictness = REPORTING) -> list[Finding]:
    """Return the misfits, worst first."""
    with _threads.serial_blas(), np.errstate(all="ignore"):
        found: list[Finding] = []
        residuals, zeros = residuals.parts()
        is_outlier, depth, outliers = _outliers(residuals, strictness)
        is_used = residuals.is_typical & ~is_outlier
        if is_used.sum() >= _LEAST_ROWS and np.ptp(residuals.z[is_used]):
            tests = _Tests.of(residuals, is_used, strictness)
            dependence, clusters = tests.dependence()
            tests = replace(tests, clusters=tests.clusters or clusters)
            found = [*dependence, *tests.trends()]
            # A trend in skew or tails says where the shape is wrong, which is more use.
            said = {x.advice for x in found if x.advice}
            found += [x for x in tests.shape(depth < _GROSS) if x.advice not in said]
        if zeros and zeros.is_typical.sum() >= _LEAST_ROWS and np.ptp(zeros.z):
            found += _Tests.of(zeros, zeros.is_typical, strictness).zeros()
    # Rows that a wrong spread or shape would explain are not to be dropped.
    if depth >= _GROSS or not any(x.check in (*MOMENTS[1:], "shape") for x in found):
        found += outliers
    return sorted(found, key=lambda finding: -finding.gain)


def _outliers(
    residuals: Residuals, strictness: Strictness
) -> tuple[np.ndarray, float, list[Finding]]:
    """Return which few rows lie far out, the farthest one's distance in SDs, and their finding."""
    z, rows = residuals.z, residuals.design.rows
    if not residuals.is_typical.any():
        return residuals.is_typical, 0, []
    low, middle, high = np.quantile(z[residuals.is_typical], [0.1, 0.5, 0.9])
    # An outlier widens its own model. The other rows' spread shows by how much, but roughly.
    unit = min(1.0, (high - low) / 2.563 * (1 + 2 / np.sqrt(len(z))))
    depth = np.abs(z - middle) / unit
    is_outlier = depth > max(-special.ndtri(strictness.chance / 4 / rows), 4.5)
    labels = residuals.frame.index[is_outlier].unique()
    gain = float(np.sum(z[is_outlier] ** 2) / 2 / rows)
    is_few = 0 < len(labels) <= min(max(rows / 50, 1), _MOST_OUTLIERS)
    if not (is_few and (gain >= strictness.gain or depth.max() > 7)):
        return np.zeros(len(z), bool), 0, []
    shown = [label if isinstance(label, int | str) else str(label) for label in labels.tolist()]
    size = f"{_messages.rows(len(labels))} up to {depth.max():.0f} SD out, which may be in error"
    where = f"index {_messages.listing(shown, _MOST_OUTLIERS)}"
    # A label that other rows share would drop those too.
    advice = f"drop={shown}" * residuals.has_unique_labels
    return is_outlier, depth.max(), [Finding("outliers", where, size, advice, gain)]


def _orthonormal(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return as many columns as are independent, each of them uncorrelated with those before."""
    gram = columns.T * weights @ columns / weights.sum()
    # The small ridge leaves a column that follows from the others with next to no length.
    inverse = np.linalg.inv(np.linalg.cholesky(gram + np.diag(1e-7 * np.diag(gram) + 1e-12)))
    return columns @ inverse[np.sum(inverse @ gram * inverse, axis=1) > 0.9].T


def _centred(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return _orthonormal(columns - weights @ columns / weights.sum(), weights)


def _basis(values: pd.Series, is_number: bool, weights: np.ndarray) -> np.ndarray:
    """Return a factor's contrasts; or a number's line, and then curves that are even in rank."""
    if is_number:
        x = values.to_numpy(float)
        x = x.clip(*np.quantile(x, [0.01, 0.99]))
        ranks = (values.rank().to_numpy() - 0.5) / len(x)
        degree = int(np.clip(np.sqrt(len(x)) / 3, 2, _DEGREE))
        waves = np.cos(np.pi * np.outer(ranks, np.arange(2, degree + 1)))
        return _centred(np.column_stack([(x - x.mean()) / (x.std() or 1), waves]), weights)
    codes = pd.factorize(values)[0]
    sizes = np.bincount(codes)
    # The commonest levels but one. A level of a few rows would only repeat the test of outliers.
    levels = np.argsort(-sizes, kind="stable")[1:_MOST_LEVELS]
    return _centred((codes[:, None] == levels[sizes[levels] >= 5]).astype(float), weights)


class _Trend(NamedTuple):
    """A way in which one moment may vary: its columns, of which so many are straight."""

    moment: int
    names: tuple[str, ...]
    columns: np.ndarray
    straight: int


@dataclass(frozen=True)
class _Tests:
    """Standardised residuals, with a basis for each covariate and Hermite's polynomials of them."""

    residuals: Residuals
    rows: np.ndarray
    z: np.ndarray
    weights: np.ndarray
    clusters: Clusters | None
    bases: dict[str, np.ndarray]
    strictness: Strictness

    @classmethod
    def of(cls, residuals: Residuals, is_used: np.ndarray, strictness: Strictness) -> "_Tests":
        rows, columns = np.flatnonzero(is_used), residuals.design.columns
        weights = residuals.weights[rows] / residuals.weights[rows].mean()
        z = _centred(residuals.z[rows, None].clip(-8, 8), weights)[:, 0]
        bases = {
            name: _basis(residuals.frame[name].iloc[rows], columns[name].is_continuous, weights)
            for name in covariates_of(residuals.design)[:_MOST_COVARIATES]
        }
        clusters = residuals.clusters and residuals.clusters._replace(
            codes=residuals.clusters.codes[rows]
        )
        bases = {name: basis for name, basis in bases.items() if basis.size}
        return cls(residuals, rows, z, weights, clusters, bases, strictness)

    def _noise(self, columns: np.ndarray, scores: np.ndarray) -> float:
        """Return the variance, by chance, of each column's coefficient on scores of variance 1."""
        terms = columns * (self.weights * scores)[:, None] / len(scores)
        plain = np.mean(self.weights**2) / len(scores)
        # The larger of the two allows for uneven variances, without trusting a few rows' own.
        noise = max(plain, np.sum(terms**2) / terms.shape[1])
        if self.clusters is None:
            return noise
        centred = (terms - terms.mean(axis=0)).T
        spare = 1 + 6 / len(self.clusters.strata)
        return max(noise, spare * float(np.mean([self.clusters.variance(x) for x in centred])))

    def _test(self, columns: np.ndarray, scores: np.ndarray) -> tuple[float, float]:
        """Return the chance of so strong a regression on orthonormal columns, and its gain."""
        explained = np.sum((self.weights * scores @ columns / len(scores)) ** 2)
        noise, count = self._noise(columns, scores), columns.shape[1]
        return special.chdtrc(count, explained / noise), (explained - count * noise) / 2

    def _main_effects(self) -> np.ndarray:
        ones = np.ones((len(self.z), 1))
        return _orthonormal(np.hstack([ones, *self.bases.values()]), self.weights)

    def _without(self, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
        return values - columns @ (columns.T * self.weights @ values) / len(values)

    def _interactions(self) -> Iterator[_Trend]:
        columns, main = self.residuals.design.columns, self._main_effects()
        names = list(self.bases)[
            : int(np.clip(np.sqrt(2 * _PAIRED_CELLS / len(self.z)) + 1, 2, _MOST_PAIRED))
        ]
        widths = {name: 3 if columns[name].is_continuous else _MOST_PAIRED_LEVELS for name in names}
        straight = {n: 1 if columns[n].is_continuous else _MOST_PAIRED_LEVELS for n in names}
        for a, b in itertools.combinations(names, 2):
            first, second = (self.bases[name][:, : widths[name]] for name in (a, b))
            pairs = list(itertools.product(range(first.shape[1]), range(second.shape[1])))
            lines = [(i, j) for i, j in pairs if i < straight[a] and j < straight[b]]
            i, j = np.transpose(lines + [pair for pair in pairs if pair not in lines])
            found = _orthonormal(self._without(main, first[:, i] * second[:, j]), self.weights)
            if 0 < found.shape[1] <= len(self.z) / 5:
                yield _Trend(0, (a, b), found, len(lines))

    def trends(self) -> Iterator[Finding]:
        """Yield trends and interactions, each given those before it, so that none is an echo."""
        powers = self.z.clip(-_CLIP, _CLIP)[:, None] ** np.arange(1, 5)
        scores = list(_centred(powers, self.weights).T.copy())
        trends = [self._trend(k, name) for k in range(len(scores)) for name in self.bases]
        limits = {1: self.strictness.chance / max(len(trends), 1)}
        trends += (pairs := list(self._interactions()))
        limits[2] = self.strictness.chance / 2 / max(len(pairs), 1)
        while True:
            results = [
                (*self._judged(t, scores[t.moment], limits[len(t.names)]), t) for t in trends
            ]
            results = [result for result in results if result[0] >= self.strictness.gain]
            if not results:
                return
            gain, is_curved, trend = max(results, key=lambda result: result[0])
            trends = [other for *_, other in results if other is not trend]
            kept = trend.columns if is_curved else trend.columns[:, : trend.straight]
            rest = self._without(kept, scores[trend.moment])
            yield self._finding(trend, scores[trend.moment] - rest, is_curved, gain)
            scores[trend.moment] = rest
            if trend.moment == 0:
                # A miss in the mean would pass for one in the other moments too.
                again = _centred(rest.clip(-_CLIP, _CLIP)[:, None] ** np.arange(1, 5), self.weights)
                scores[1:] = list(again.T.copy())[1:]

    def zeros(self) -> Iterator[Finding]:
        """Yield the strongest trend in Pearson's residuals of being zero."""
        limit = self.strictness.chance / 2 / max(len(self.bases), 1)
        found = [(*self._judged(self._trend(0, name), self.z, limit), name) for name in self.bases]
        gain, is_curved, name = max(found, default=(0.0, False, ""))
        if gain >= self.strictness.gain:
            fitted = self.z - self._without(self.bases[name], self.z)
            chance, values = self.residuals.zero[self.rows], self.residuals.frame[name]
            errors = fitted * np.sqrt(chance * (1 - chance))
            size = f"their share is off by up to {100 * np.quantile(abs(errors), 0.98):.0f} points"
            advice = remedies.for_trend(self.residuals.design, "zeros", values, is_curved)
            yield Finding("zeros", name, size, advice, gain)

    def _trend(self, moment: int, name: str) -> _Trend:
        basis, is_number = self.bases[name], self.residuals.design.columns[name].is_continuous
        return _Trend(moment, (name,), basis, 1 if is_number else basis.shape[1])

    def _judged(self, trend: _Trend, scores: np.ndarray, limit: float) -> tuple[float, bool]:
        """Return a trend's gain, or 0 if chance explains it; and whether it is curved."""
        chance, gain = self._test(trend.columns[:, : trend.straight], scores)
        if trend.columns.shape[1] <= trend.straight:
            return gain * (chance < limit), False
        bend, more = self._test(trend.columns[:, trend.straight :], scores)
        whole = self._test(trend.columns, scores)[0]
        is_curved = bend < 0.01 and more > self.strictness.gain / 2
        return (gain + more * is_curved) * (min(chance, bend, whole) < limit), is_curved

    def _finding(self, trend: _Trend, fitted: np.ndarray, is_curved: bool, gain: float) -> Finding:
        design, moment = self.residuals.design, MOMENTS[trend.moment]
        low, high = np.quantile(fitted, [0.01, 0.99])
        size = f"the median is off by up to {max(-low, high):.1f} SD"
        if moment == "spread":
            least, most = np.sqrt(np.maximum(1 + np.sqrt(2) * np.array([low, high]), 0.1))
            size = f"the SD runs from {least:.2f} to {most:.2f} times the model's"
        elif moment != "mean":
            # By Cornish and Fisher's expansion, at the 1st and 99th centiles.
            shift = max(-low, high) * (1.8 if moment == "skew" else 1.15)
            size = f"outer centiles are off by up to {shift:.1f} SD"
        if trend.names[1:]:
            advice = remedies.for_interaction(design, trend.names[0], trend.names[1], is_curved)
            return Finding("interaction", " and ".join(trend.names), size, advice, gain)
        advice = remedies.for_trend(design, moment, self.residuals.frame[trend.names[0]], is_curved)
        return Finding(moment, trend.names[0], size, advice, gain)

    def shape(self, with_ends: bool) -> Iterator[Finding]:
        """Yield any mass beyond an end of the data; or else any misfit of Neyman's smooth test."""
        design, rows = self.residuals.design, len(self.z)
        u = special.ndtr(self.z)
        waves = np.sqrt(2) * np.cos(np.pi * np.outer(u, np.arange(3, 9)))
        means = self.weights @ waves / rows
        noise = self._noise(waves - means, np.ones(rows))
        # Geary's mean deviation, in its own SDs, sees heavy tails sooner than the waves do.
        geary = (self.weights @ np.abs(self.z) / rows - np.sqrt(2 / np.pi)) ** 2 / (1 - 3 / np.pi)
        counts, sums = np.array([len(means), 1]), np.array([np.sum(means**2), geary])
        chance = special.chdtrc(counts, sums / noise).min()
        gain = np.max(sums - counts * noise) / 2
        column = design.response.column
        value, share = self.residuals.ends[side := self.residuals.ends[:, 1].argmax()]
        # By chance, a right model puts about one row's share beyond each end.
        least = max(2 * self.strictness.gain, -2 * np.log(self.strictness.chance) * noise)
        if with_ends and share >= least:
            size = (
                f"the model puts {share:.0%} {('below', 'above')[side]} {value:g}, where no row is"
            )
            advice = remedies.for_end(design, float(value), not side)
            if not self._has_dip():
                yield Finding("shape", column, size, advice, max(share, gain))
                return
        if chance < self.strictness.chance and gain >= self.strictness.gain:
            order = np.argsort(u)
            error = np.abs((self.weights[order].cumsum() - 0.5) / rows - u[order]).max()
            size = f"centiles are off by up to {100 * error:.0f} points"
            if self._has_dip():
                yield Finding("shape", column, f"two clusters; {size}", self._separator(), gain)
            else:
                yield Finding("shape", column, size, remedies.another_family(design), gain)

    def _has_dip(self) -> bool:
        """Say whether the residuals' density has two clear peaks."""
        counts = np.histogram(self.z, np.linspace(-3, 3, 31), weights=self.weights)[0]
        density = np.convolve(counts, [1, 2, 1], "same") / 4
        flanks = np.minimum(
            np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1]
        )
        is_deep = (density < 0.65 * flanks) & (flanks - density > 2 * np.sqrt(flanks * 3 / 8))
        return bool(np.any(is_deep & (flanks > 0.2 * density.max())))

    def _separator(self) -> str:
        """Return the change that adds any unused column that tells two clusters apart."""
        best, most = "", 0.3
        for name in self.residuals.unused:
            values = self.residuals.source[name].iloc[self.rows]
            is_number = values.dtype.kind in "iuf"
            if is_number or (
                values.dtype.kind in "bO" and values.astype(str).nunique() <= _MOST_PAIRED_LEVELS
            ):
                basis = _basis(values if is_number else values.astype(str), is_number, self.weights)
                share = np.sum((self.weights * self.z @ basis / len(self.z)) ** 2)
                # A column that tells all is the response itself, in another form.
                best, most = (name, share) if most < share < 0.95 else (best, most)
        return best and f". ~ . + {quote(best)}"

    def dependence(self) -> tuple[list[Finding], Clusters | None]:
        """Return the strongest dependence within groups, if any, and those groups."""
        residuals, design = self.residuals, self.residuals.design
        if self.clusters is not None or design.response.weights or design.serial:
            return [], None
        z = self._without(self._main_effects(), self.z.clip(-_CLIP, _CLIP))
        scope, results = design.scope(residuals.frame.iloc[self.rows]), []
        for name, codes in residuals.unused_groups().items():
            correlation, error = _intraclass(z, codes := codes[self.rows])
            size = f"rows of one group have a correlation of {correlation:.2f}"
            gain = -np.log1p(-(min(correlation, 0.99) ** 2)) / 2 + correlation / 20
            results.append(
                (correlation / error, gain, name, size, f". ~ . + (1|{quote(name)})", codes)
            )
        times = [name for name in self.bases if design.columns[name].is_continuous][:_MOST_PAIRED]
        for (name, grouping), time in itertools.product(design.groupings.items(), times):
            codes = grouping.groups(scope)[0] if time == times[0] else codes
            excess, error = _serial(z, codes, scope.frame[time].to_numpy(float))
            size = f"rows that are neighbours in {time} correlate {excess:.2f} more than others"
            advice = remedies.for_visits(design, name, time)
            results.append((excess / error, excess**2 / 2, name, size, advice, codes))
        least = -special.ndtri(self.strictness.chance / 4 / max(len(results), 1))
        results = [x for x in results if x[0] > least and x[1] >= self.strictness.gain]
        if not results:
            return [], None
        _, gain, name, size, advice, codes = max(results, key=lambda result: result[1])
        clusters = Clusters(codes, np.zeros(codes.max() + 1, int))
        return [Finding("dependence", name, size, advice, gain)], clusters


def _intraclass(z: np.ndarray, codes: np.ndarray) -> tuple[float, float]:
    """Return the mean correlation of pairs within groups, and its standard error if it is zero."""
    sizes = np.bincount(codes)
    products = np.bincount(codes, z) ** 2 - np.bincount(codes, z * z)
    pairs = np.sum(sizes * (sizes - 1.0))
    # With few groups, the statistic has a chi-square's long tail.
    error = np.sqrt(2 / pairs) * (1 + 1.5 / np.sqrt(np.sum(sizes > 1)))
    return products.sum() / pairs / z.var(), error


def _serial(z: np.ndarray, codes: np.ndarray, times: np.ndarray) -> tuple[float, float]:
    """Return by how much neighbours in a group correlate more than if shuffled, and its error."""
    order = np.lexsort([np.random.default_rng(0).random(len(z)), times, codes])
    codes, sizes = codes[order], np.bincount(codes)
    z = z[order] - (np.bincount(codes, z[order]) / sizes)[codes]
    squares = np.bincount(codes, z * z) / sizes
    excess = np.sum(z[1:] * z[:-1] * (np.diff(codes) == 0)) + squares.sum()
    total = np.sum(squares * sizes * (sizes > 2) * (sizes - 2) / np.maximum(sizes - 1, 1))
    return excess / total, np.sqrt(np.sum(squares**2 * np.maximum(sizes - 2, 0))) / total
