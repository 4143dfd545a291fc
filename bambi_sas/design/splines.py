"""Cubic B-splines of one variable, and their penalty on the second derivative."""

import functools
from dataclasses import dataclass

import numpy as np
import scipy

from bambi_sas.design import landmarks
from bambi_sas.design.sparse import Sparse

DEGREE = 3


def _cox_de_boor(x: np.ndarray, knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the B-splines that are not zero at each ``x``, and which they are; each (rows, 4).

    SciPy has this too, but takes a third of the time of scoring from a saved fit just to import.
    """
    span = np.clip(np.searchsorted(knots, x, "right") - 1, DEGREE, len(knots) - DEGREE - 2)
    values = [np.ones(len(x))]
    for degree in range(1, DEGREE + 1):
        raised = [np.zeros(len(x))]
        for j, value in enumerate(values):
            low, high = knots[span + j + 1 - degree], knots[span + j + 1]
            share = value / (high - low)
            raised[j:] = raised[j] + share * (high - x), share * (x - low)
        values = raised
    return np.column_stack(values), span[:, None] + np.arange(-DEGREE, 1)


@dataclass(frozen=True)
class Warp:
    """``asinh((x - anchor) / scale)``: straight near ``anchor``, and a logarithm far from it."""

    anchor: float
    scale: float

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Return the warped values."""
        return np.arcsinh((x - self.anchor) / self.scale)


@dataclass(frozen=True, eq=False)
class Spline:
    """B-splines on some ``knots``, which are on the scale of any ``warp``.

    They continue as straight lines beyond the knots or, with a ``period``, repeat.
    """

    knots: np.ndarray
    warp: Warp | None = None
    period: float = 0.0

    @classmethod
    def through(cls, distinct: np.ndarray, size: int, warp: Warp | None = None) -> "Spline":
        """Return ``size`` splines for these sorted values, with knots at their quantiles."""
        probs, ends = np.linspace(0, 1, size - DEGREE + 1)[1:-1], landmarks.ends(distinct)
        if warp is None:
            inner = landmarks.quantiles(distinct, probs)
        else:
            # Half way to even spacing, since a warp is chosen for where the curve bends.
            warped = warp(distinct)
            share = np.linspace(0, 0.5, len(warped)) + 0.5 * (warped - warped[0]) / np.ptp(warped)
            inner = landmarks.inside(warped, np.interp(probs, share, warped))
            ends = landmarks.ends(warped)
        return cls(np.sort(np.concatenate([np.repeat(ends, DEGREE + 1), inner])), warp)

    @classmethod
    def around(cls, period: float, size: int) -> "Spline":
        """Return ``size`` evenly spaced splines that wrap round."""
        return cls(np.arange(-DEGREE, size + DEGREE + 1) * period / size, period=period)

    @property
    def size(self) -> int:
        """The number of splines."""
        return len(self.knots) - DEGREE - 1 - DEGREE * bool(self.period)

    @property
    def breaks(self) -> np.ndarray:
        """The distinct knots, as values of x."""
        u = np.unique(self.knots[DEGREE:-DEGREE])
        return self.warp.anchor + self.warp.scale * np.sinh(u) if self.warp else u

    @property
    def line(self) -> np.ndarray:
        """Weights that give a straight line in the warped x. Their mean is 0 and their SD 1."""
        line = np.convolve(self.knots[1:-1], np.ones(DEGREE) / DEGREE, "valid")
        return (line - line.mean()) / line.std()

    @functools.cached_property
    def _each(self) -> "scipy.interpolate.BSpline":
        count = len(self.knots) - DEGREE - 1
        weights = np.eye(self.size)[np.arange(count) % self.size]
        return scipy.interpolate.BSpline(self.knots, weights, DEGREE)

    def columns(self, x: np.ndarray) -> Sparse:
        """Return each spline's values."""
        u = x % self.period if self.period else self.warp(x) if self.warp else x
        inside = np.clip(u, self.knots[DEGREE], self.knots[-DEGREE - 1])
        values, index = _cox_de_boor(inside, self.knots)
        if not self.period and (beyond := u != inside).any():
            edge = inside[beyond]
            distance = x[beyond] - edge
            if self.warp:
                distance = (
                    (x[beyond] - self.warp.anchor) / self.warp.scale - np.sinh(edge)
                ) / np.cosh(edge)
            slopes = np.take_along_axis(self._each(edge, 1), index[beyond], axis=1)
            values[beyond] += distance[:, None] * slopes
        return Sparse(values, index % self.size if self.period else index, self.size)

    def wiggles(self, is_natural: bool = False) -> np.ndarray:
        """Return weights whose integrated products of second derivatives are a multiple of I.

        A natural spline has no second derivative at its ends, and so two wiggles fewer.
        """
        breaks = np.unique(self.knots[DEGREE:-DEGREE])
        nodes, _ = np.polynomial.legendre.leggauss(2)
        half = np.diff(breaks)[:, None] / 2
        points = (breaks[:-1, None] + half * (1 + nodes)).ravel()
        allowed = np.eye(self.size)
        if is_natural:
            allowed = np.linalg.svd(self._each(breaks[[0, -1]], 2))[2][2:].T
        root = self._each(points, 2) @ allowed * np.sqrt(np.repeat(half, 2))[:, None]
        _, strength, directions = np.linalg.svd(root, full_matrices=False)
        count = allowed.shape[1] - (1 if self.period else 2)
        return allowed @ directions[:count].T * (strength[count - 1] / strength[:count])
