"""Functions of a formula that learn from the training rows, and what each of them keeps."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from bambi_sas.design import landmarks


@dataclass(frozen=True)
class Standardised:
    """The state of ``center(x)`` and ``scale(x)``."""

    mean: float
    sd: float

    def __call__(self, x: Any, *_: Any, **__: Any) -> Any:
        """Return the column."""
        return (x - self.mean) / self.sd


@dataclass(frozen=True, eq=False)
class Splines:
    """The state of ``bs(x)``: B-splines, and their ``weights`` in each column."""

    knots: np.ndarray
    degree: int
    weights: np.ndarray

    def __call__(self, x: Any, *_: Any, **__: Any) -> np.ndarray:
        """Return the columns."""
        splines = scipy.interpolate.BSpline(self.knots, self.weights, self.degree)
        return splines(np.asarray(x, dtype=float))


@dataclass(frozen=True, eq=False)
class Polynomials:
    """The state of ``poly(x)``: the coefficients of the three-term recurrence."""

    centres: np.ndarray
    pulls: np.ndarray
    norms: np.ndarray

    def __call__(self, x: Any, *_: Any, **__: Any) -> np.ndarray:
        """Return the columns."""
        x = np.asarray(x, dtype=float)
        columns = [np.zeros(len(x)), np.ones(len(x))]
        for centre, pull in zip(self.centres, self.pulls, strict=True):
            columns.append((x - centre) * columns[-1] - pull * columns[-2])
        return np.column_stack(columns[2:]) / self.norms


@dataclass(frozen=True, eq=False)
class Foreign:
    """One of the user's own stateful transforms, whose state only the training rows can restore."""

    kind: Any

    @functools.cached_property
    def _instance(self) -> Any:
        return self.kind()

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        """Return the columns."""
        return self._instance(*args, **keywords)


def bs(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    *,
    blur: bool = True,
) -> Splines:
    """Learn B-splines, with formulae's arguments. Without ``blur``, knots are training values."""
    x, distinct = np.asarray(x, dtype=float), np.unique(x)
    count = degree + intercept + (0 if knots is None else np.size(knots))
    if df is not None and (df < count or (knots is not None and df != count)):
        raise ValueError(f"df must be {'at least ' * (knots is None)}{count}")
    if knots is None:
        knots = np.quantile(x, np.linspace(0, 1, (df or count) - count + 2)[1:-1])
        knots = landmarks.inside(distinct, knots) if blur else knots
    low, high = landmarks.ends(distinct) if blur else distinct[[0, -1]]
    ends = [
        low if lower_bound is None else lower_bound,
        high if upper_bound is None else upper_bound,
    ]
    if np.any(np.clip(knots, ends[0], ends[1]) != np.asarray(knots)):
        raise ValueError("its knots must lie within the range of its argument")
    knots = np.sort(np.concatenate([np.repeat(ends, degree + 1), np.atleast_1d(knots)]))
    return Splines(knots, degree, np.eye(len(knots) - degree - 1)[:, 1 - intercept :])


def _poly(x: Any, degree: int = 1, raw: bool = False) -> Polynomials:
    x = np.asarray(x, dtype=float)
    if not isinstance(degree, int | np.integer) or not 0 < degree < len(np.unique(x)) + raw * 99:
        raise ValueError("its degree must be a whole number below the number of distinct values")
    centres, pulls, squares = np.zeros(degree), np.zeros(degree), np.ones(degree + 1)
    last, column, squares[0] = 0.0 * x, np.ones(len(x)), len(x)
    for k in range(0 if raw else degree):
        centres[k], pulls[k] = x @ column**2 / squares[k], squares[k] / squares[k - 1] if k else 0
        last, column = column, (x - centres[k]) * column - pulls[k] * last
        squares[k + 1] = column @ column
    return Polynomials(centres, pulls, np.sqrt(squares[1:]))


def _scale(x: Any, center: bool = True, scale: bool = True) -> Standardised:
    mean = float(np.mean(x)) if center else 0.0
    return Standardised(mean, float(np.sqrt(np.mean(np.square(x - mean)))) if scale else 1.0)


LEARNERS = {"center": lambda x: _scale(x, scale=False), "scale": _scale, "bs": bs, "poly": _poly}
