"""Check that z-scores are standard normal, overall and along a covariate."""

import functools
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy
from scipy import special

from bambi_sas import _messages
from bambi_sas.design.design import Design
from bambi_sas.design.serial import Visits
from bambi_sas.distribution.composed import Average
from bambi_sas.formula.bands import edges
from bambi_sas.response.survey import Clusters, Survey

_MOST_COPIES = 5_000_000
# Counting from 0, the visits from this one on are checked together.
_LAST_BAND = 4
_RANGE = np.array([0.025, 0.975])


def bands_of(column: pd.Series, count: int, is_factor: bool) -> pd.Categorical:
    """Label each row with its level, or with one of ``count`` bands of about equal size."""
    _messages.require_whole("bands", count, 1)
    if column.isna().any():
        raise ValueError(f"Column {column.name!r} has missing values. Band by another column.")
    if is_factor or not pd.api.types.is_numeric_dtype(column) or column.nunique() <= count:
        codes, levels = pd.factorize(column, sort=True)
        names = [f"{column.name} = {level}" for level in levels]
    else:
        codes = np.searchsorted(edges(values := column.to_numpy(float), count), values) - 1
        ranges = column.groupby(codes).agg(["min", "max"]).to_numpy()
        digits = 3 + max(0, int(np.log10(np.abs(ranges).max() / np.diff(ranges).max()) + 0.5))
        names = [f"{column.name} {low:.{digits}g} to {high:.{digits}g}" for low, high in ranges]
    return pd.Categorical(np.array(names)[codes], categories=list(dict.fromkeys(names)))


def clusters_of(design: Design, frame: pd.DataFrame) -> Clusters | None:
    """Return the sets of rows whose z-scores are not independent: a survey's, or each person's."""
    survey, serial = design.response.survey, design.serial
    if survey is None and serial and serial.group and not design.response.weights:
        survey = Survey((serial.group,))
    is_there = survey and survey.cluster and all(name in frame for name in survey.cluster)
    return survey.clusters(frame) if survey and is_there else None


def residuals(limits: np.ndarray) -> np.ndarray:
    """Give each row a random z-score between those of its ``limits``, so that all can be normal."""
    low, high = limits.T
    # Not a seed that someone would simulate their data from.
    share = np.random.default_rng([0x5A5, 0xCA11B]).uniform(size=len(low))
    with np.errstate(all="ignore"):
        mixed = Average((2, len(low)), 0, np.array([share, 1 - share])).of_scores(limits.T)
    return np.where(low == high, low, mixed)


@dataclass(frozen=True)
class Sample:
    """Residuals with weights, the row that each is of, and any clusters of all the rows."""

    z: np.ndarray
    weights: np.ndarray
    rows: np.ndarray
    clusters: Clusters | None = None

    @classmethod
    def of(
        cls, limits: np.ndarray, weights: np.ndarray, clusters: Clusters | None = None
    ) -> "Sample":
        """Make it. A whole weight stands for so many rows, each with its own residual."""
        is_table = not np.any(weights % 1) and weights.sum() <= _MOST_COPIES
        rows = np.repeat(np.arange(len(weights)), weights.astype(int) if is_table else weights > 0)
        own = np.ones(len(rows)) if is_table else weights[rows]
        return cls(residuals(limits[rows]), own, rows, clusters)

    def __getitem__(self, chosen: np.ndarray) -> "Sample":
        return Sample(self.z[chosen], self.weights[chosen], self.rows[chosen], self.clusters)

    def by_band(self, bands: pd.Categorical) -> dict[str, "Sample"]:
        """Split it by a label of each row."""
        parts = {
            name: self[bands.codes[self.rows] == code] for code, name in enumerate(bands.categories)
        }
        return {name: part for name, part in parts.items() if len(part.z)}

    @property
    def size(self) -> int:
        """The number of unweighted rows that would tell as much."""
        return max(round(self.weights.sum() ** 2 / np.sum(self.weights**2)), 1)

    def design_effect(self, values: np.ndarray) -> float:
        """Return by what factor clusters shrink its `size`, for the mean of some values.

        As in Korn and Graubard (1998), it allows for being estimated from few clusters. It is at
        least 1, since a model's residuals have had most of any strata's gain taken out.
        """
        if self.clusters is None:
            return 1.0
        terms, count = np.zeros(len(self.clusters.codes)), len(self.clusters.codes)
        values = np.nan_to_num(values, posinf=0, neginf=0)
        terms[self.rows] = self.weights * (values - np.average(values, weights=self.weights))
        degrees = max(self.clusters.degrees(np.bincount(self.rows, minlength=count) > 0), 1)
        doubt = special.stdtrit(degrees, 0.975) / special.stdtrit(max(len(self.z) - 1, 1), 0.975)
        return max(doubt**2 * self.clusters.variance(terms) / (terms @ terms + 1e-300), 1.0)

    def share_below(self, z: float) -> float:
        """Return the share of residuals of at most ``z``."""
        return float(np.average(self.z <= z, weights=self.weights))

    def moments(self) -> np.ndarray:
        """Return the mean, SD, skew and excess kurtosis."""
        # A zero under sqrt() has a z-score of minus infinity.
        finite = self[np.isfinite(self.z)]
        return _moments(finite.z, finite.weights, finite.size)


def table(sample: Sample, bands: pd.Categorical | None, probs: np.ndarray) -> pd.DataFrame:
    """Return a row for each band and statistic."""
    subsets = {"all": sample} | ({} if bands is None else sample.by_band(bands))
    found = pd.DataFrame(
        [(band, part.size, *row) for band, part in subsets.items() for row in _checks(part, probs)],
        columns=["band", "n", "statistic", "observed", "expected", "lower", "upper"],
    )
    return found.assign(within=found["observed"].between(found["lower"], found["upper"]))


def of_gains(
    limits: np.ndarray, visits: Visits, bands: pd.Categorical | None, probs: np.ndarray
) -> pd.DataFrame:
    """Return the `table` of gains, by default by visit, with their lag-1 correlation."""
    order, edges, _ = visits.in_order()
    ranks = np.arange(len(order)) - edges[:-1].repeat(np.diff(edges))
    if bands is None:
        names = [f"visit {n + 1}" + " on" * (n == _LAST_BAND) for n in range(_LAST_BAND + 1)]
        bands = pd.Categorical.from_codes(ranks[order.argsort()].clip(max=_LAST_BAND), names)
    found = table(Sample.of(limits, np.ones(len(limits))), bands, probs)
    z, later = residuals(limits)[order], np.flatnonzero(ranks)
    if len(later) < 4:
        return found
    correlation = np.corrcoef(z[later - 1], z[later])[0, 1]
    low, high = np.tanh(special.ndtri(_RANGE) / np.sqrt(len(later) - 3))
    row = ["all", len(later), "lag-1 correlation", correlation, 0.0, low, high]
    found.loc[np.sum(found["band"] == "all") - 0.5] = [*row, low <= correlation <= high]
    return found.sort_index(ignore_index=True)


def _checks(sample: Sample, probs: np.ndarray) -> list[tuple[str, float, float, float, float]]:
    rows, n = [], sample.size
    for prob in probs:
        size = max(round(n / sample.design_effect(sample.z <= special.ndtri(prob))), 1)
        low, high = scipy.stats.binom.ppf(_RANGE, size, prob) / size
        rows.append(
            (f"below {100 * prob:g}%", sample.share_below(special.ndtri(prob)), prob, low, high)
        )
    if n >= 4:
        names, expected = ("mean", "sd", "skew", "excess kurtosis"), (0.0, 1.0, 0.0, 0.0)
        # Under a normal, each moment follows the mean of one of Hermite's polynomials.
        influences = np.polynomial.hermite_e.hermevander(np.clip(sample.z, -40, 40), 4).T[1:]
        sizes = [max(round(n / sample.design_effect(x)), 4) for x in influences]
        ranges = np.array([_moment_ranges(size)[:, i] for i, size in enumerate(sizes)]).T
        rows += zip(names, sample.moments(), expected, *ranges, strict=True)
    return rows


def _moments(z: np.ndarray, weights: np.ndarray | None, n: int) -> np.ndarray:
    mean = np.average(z, axis=0, weights=weights)
    with np.errstate(all="ignore"):
        second, third, fourth = (
            np.average((z - mean) ** power, axis=0, weights=weights) for power in (2, 3, 4)
        )
        return np.array(
            [mean, np.sqrt(second * n / (n - 1)), third / second**1.5, fourth / second**2 - 3]
        )


@functools.cache
def _moment_ranges(n: int) -> np.ndarray:
    """Return the lower and upper limits for a normal sample of ``n``."""
    limits = special.ndtri(_RANGE)[:, None] * np.sqrt(np.array([1, 0.5, 6, 24]) / n)
    limits[:, 1] = np.sqrt(scipy.stats.chi2.ppf(_RANGE, n - 1) / (n - 1))
    if n < 1000:
        # Sample skew and kurtosis are far from normal here.
        simulated = _moments(np.random.default_rng(0).standard_normal((n, 2000)), None, n)
        limits[:, 2:] = np.quantile(simulated[2:], _RANGE, axis=1)
    return limits
