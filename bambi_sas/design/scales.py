"""The size of things for each parameter, which sets its default priors. See docs/priors.md."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from scipy import special

from bambi_sas.design import landmarks
from bambi_sas.design.sparse import Sparse
from bambi_sas.response.families import Role
from bambi_sas.response.links import LINKS, Link
from bambi_sas.response.observations import Observations

# Summaries of the design need no more rows than this.
MOST_ROWS = 20_000


@dataclass(frozen=True)
class Scales:
    """The size of things for one parameter, on its link's scale. Names are as in `Role`."""

    centre: float
    intercept_sd: float
    slope_sd: float
    tau: float
    information: float
    is_location: bool = False
    is_shape: bool = False
    is_positive: bool = False

    @classmethod
    def of(cls, role: Role, typical: float, link: Link, offset: float) -> "Scales":
        """Return those of any parameter but the location."""
        # How far the chosen link moves when the usual one moves by 1.
        usual = LINKS[role.link]
        nearby = usual.inverse(usual.forward(np.array([typical])) + np.array([0.0, 1e-6]))
        centre, moved = link.forward(nearby)
        ratio = 1.0 if link is usual else abs(moved - centre) / 1e-6
        sizes = (role.intercept_sd * ratio, role.slope_sd * ratio, role.tau * ratio)
        return cls(centre - offset, *sizes, role.information / ratio**2, is_shape=role.is_shape)


def sample(rows: int, most: int = MOST_ROWS) -> Any:
    """Return the positions of at most ``most`` rows, chosen at random but repeatably."""
    if rows <= most:
        return np.arange(rows)
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def median(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the median of rows that are repeated ``weights`` times."""
    order = np.argsort(values)
    running = np.cumsum(weights[order])
    middle = [np.searchsorted(running, running[-1] / 2, side) for side in ("left", "right")]
    return float(values[order[np.minimum(middle, len(values) - 1)]].mean())


def sd(values: np.ndarray, weights: np.ndarray) -> Any:
    """Return the weighted SD along the first axis."""
    deviations = values - np.average(values, axis=0, weights=weights)
    return np.sqrt(np.average(deviations**2, axis=0, weights=weights))


def centre_and_spread(values: np.ndarray, observed: Observations) -> tuple[float, float, float]:
    """Return the median, MAD and SD of the true values, given one to stand for each row."""
    weights = observed.weights
    is_below, is_above = np.isinf(observed.lower), np.isinf(observed.upper)
    centre, deviation = median(values, weights), float(sd(values, weights))
    if deviation and np.average(is_below | is_above, weights=weights) > 0.1:
        # The values given for censored rows say little of where the true ones lie.
        side = 1.0 * is_above - is_below
        mean, size = _censored_normal((values - centre) / deviation, side, weights)
        return centre + deviation * mean, deviation * size, deviation * size
    spread = median(np.abs(values - centre), weights) / special.ndtri(0.75) or deviation
    return landmarks.inside(np.unique(values), np.array(centre)).item(), spread, deviation


def _censored_normal(x: np.ndarray, side: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    rows = sample(len(x))
    x, side, weights = x[rows], side[rows], weights[rows] / weights[rows].sum()

    def loss(point: np.ndarray) -> float:
        z = (x - point[0]) * np.exp(-point[1])
        log_p = np.where(side, special.log_ndtr(-side * z), -0.5 * z * z - point[1])
        return 1e-5 * point[1] ** 2 - weights @ log_p

    bounds = [(-1e3, 1e3), (-5, 6)]
    mean, log_sd = scipy.optimize.minimize(loss, [0.0, 0.0], bounds=bounds, tol=1e-12).x
    return float(mean), float(np.exp(log_sd))


@dataclass(frozen=True)
class Sizing:
    """What one parameter's default priors are made from.

    Attributes
    ----------
    scales : Scales
    columns : dict
        Each term's columns for the training rows; for a group effect, those left of the bar.
    weights : ndarray
    slopes : list
        The terms with a plain coefficient for each column, apart from the intercept.
    intercept : Term, optional
    is_centred : bool
    """

    scales: Scales
    columns: Mapping[Any, Sparse]
    weights: np.ndarray
    slopes: list[Any]
    intercept: Any
    is_centred: bool

    def moments(self, term: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each column's mean, its spread (its SD unless it is constant) and its size."""
        x, share = self.columns[term], self.weights / self.weights.sum()
        mean, size = x.sums(share), np.sqrt(x.sums(share, 2))
        is_dense = x.values.shape[1] == x.size and np.all(x.index == np.arange(x.size))
        spread = sd(x.values, share) if is_dense else np.sqrt(np.abs(size**2 - mean**2))
        size = np.where(size > 0, size, 1.0)
        return mean, np.where(spread > 1e-12 * size, spread, size), size

    def slope_sd(self, leverage: Any) -> Any:
        """Return the prior SD of a change of one SD, in a column whose farthest value is given."""
        if not self.scales.is_shape:
            return self.scales.slope_sd
        # In coarse steps, or the prior would give away the farthest value.
        return self.scales.slope_sd / 2 ** (np.ceil(4 * np.log2(np.maximum(leverage / 3, 1))) / 4)

    @functools.cached_property
    def level(self) -> Any:
        """The intercept or, without one, the first full set of indicators."""
        full = (t for t in self.slopes if np.allclose(self.columns[t].values.sum(axis=1), 1))
        return self.intercept or next(full, None)

    @functools.cached_property
    def slope_sds(self) -> dict[Any, np.ndarray]:
        """The prior SD of each slope; more where the other columns nearly determine its own.

        In ``year * sex`` the product is nearly 2,000 times the indicator of sex, and either needs a
        far larger coefficient than its own SD suggests.
        """
        rows, moments = sample(len(self.weights)), {t: self.moments(t) for t in self.slopes}
        blocks = [(self.columns[t][rows].dense() - m[0]) / m[1] for t, m in moments.items()]
        x = np.column_stack([np.empty((len(rows), 0)), *blocks])
        x *= np.sqrt(self.weights[rows] / self.weights[rows].sum())[:, None]
        inflation = np.diag(np.linalg.pinv(x.T @ x, rcond=1e-13, hermitian=True))
        widening, found = np.sqrt(np.maximum(inflation / 4, 1)), {}
        for (term, (_, spread, size)), block in zip(moments.items(), blocks, strict=True):
            own, widening = np.split(widening, [len(size)])
            found[term] = self.slope_sd(np.abs(block).max(axis=0)) * own / spread
            if self.level is None:
                reach = abs(self.scales.centre) + self.scales.intercept_sd
                found[term] = np.hypot(found[term], reach / size)
        return found

    @property
    def level_sd(self) -> float:
        """The level's prior SD. Unless predictors are centred it is at x = 0, perhaps far away."""
        others = [] if self.is_centred else [t for t in self.slopes if t is not self.level]
        drift = sum(np.sum((self.slope_sds[t] * self.moments(t)[0]) ** 2) for t in others)
        return float(np.sqrt(self.scales.intercept_sd**2 + drift))
