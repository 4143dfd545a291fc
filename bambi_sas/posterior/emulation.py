"""A costly quantity under every draw, from its values at a few dozen points.

One row's draws of its linear predictors lie close together, so a smooth function of them is nearly
a polynomial: a response surface (Box and Wilson 1951). The outermost draws are computed exactly,
and the next check the polynomial. A row that fails tries a higher degree, and then is all exact.
"""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy

from bambi_sas.native import compiler, simd
from bambi_sas.posterior.batch import RowBatch

# The error allowed at the checked draws, in posterior SDs. It is the Monte Carlo error of a 95%
# limit, and inside those draws the error is some 5 times smaller.
TOLERANCE, _CHECKED = 0.05, 24
# Each try's degree, and its share of exact draws.
_TRIES = ((3, 0.002), (5, 0.06), (5, 0.25))
# With fewer draws to each of a polynomial's terms, there is little to gain.
_LEAST_DRAWS = 12
_BLOCK = 256


class Surface(NamedTuple):
    """The terms of a polynomial, and the points in the unit ball that fit it.

    Attributes
    ----------
    terms : ndarray, shape (terms, 2)
        Each one's degree and last variable. It extends the latest term of one degree less.
    points : ndarray, shape (variables, points)
    projection : ndarray, shape (points, terms)
        From the values at the points to the coefficients.
    """

    terms: np.ndarray
    points: np.ndarray
    projection: np.ndarray


@functools.cache
def _surface(variables: int, degree: int) -> Surface:
    products = itertools.combinations_with_replacement
    terms = sorted(each for d in range(degree + 1) for each in products(range(variables), d))
    rng, count = np.random.default_rng(0), 8 * len(terms)
    points = rng.normal(size=(variables, count))
    points *= np.sin(rng.uniform(0, np.pi / 2, count)) / np.linalg.norm(points, axis=0)
    basis = np.array([points[list(term)].prod(axis=0) for term in terms])
    # Pivoting finds near-best points to interpolate at (Sommariva and Vianello 2009). A few others
    # make it a least-squares fit.
    best = scipy.linalg.qr(np.linalg.qr(basis.T)[0].T, mode="r", pivoting=True)[1][: len(terms)]
    chosen = np.union1d(best, np.arange(len(terms) // 3))
    steps = np.array([(len(term), term[-1] if term else 0) for term in terms])
    return Surface(steps, points[:, chosen], np.linalg.pinv(basis[:, chosen]))


@compiler.callable_from_python("void(int64[:, ::1], f8[:, :, ::1], f8[:, :, ::1], f8[:, :, ::1])")
@simd.summing
def _evaluate(terms: np.ndarray, x: np.ndarray, coefficients: np.ndarray, out: np.ndarray) -> None:
    """Add the polynomials to ``out``. Each array has rows first, and draws or terms last."""
    products = np.ones((terms[:, 0].max() + 1, _BLOCK))
    for row in range(len(x)):
        for start in range(0, x.shape[2], _BLOCK):
            for term in range(len(terms)):
                degree, variable = terms[term, 0], x[row, terms[term, 1], start : start + _BLOCK]
                product, parent = products[degree], products[max(degree - 1, 0)]
                for i in range(len(variable) if degree else 0):
                    product[i] = parent[i] * variable[i]
                for j in range(out.shape[1]):
                    total, factor = out[row, j, start : start + _BLOCK], coefficients[row, j, term]
                    for i in range(len(total)):
                        total[i] += factor * product[i]


@compiler.callable_from_python("void(f8[:, :, ::1], f8[:, ::1], f8[:, :, ::1])")
@simd.summing
def _centre(x: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> None:
    for row in range(len(x)):
        for j in range(x.shape[1]):
            own, total = x[row, j], 0.0
            for i in range(len(own)):
                total += own[i]
            means[row, j] = mean = total / len(own)
            for i in range(len(own)):
                own[i] -= mean
            for k in range(j + 1):
                covariances[row, j, k] = simd.dot(own, x[row, k]) / len(own)


def _cloud(batch: RowBatch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the predictors' means, Cholesky factor and deviations, as (rows, predictors, ...)."""
    x = np.stack([np.broadcast_to(eta, batch.shape) for eta in batch.predictors.values()], axis=1)
    rows, size = x.shape[:2]
    means, covariances = np.empty((rows, size)), np.zeros((rows, size, size))
    _centre(x, means, covariances)
    # A predictor may be fixed, or follow from the others.
    covariances = np.nan_to_num(covariances, posinf=0, neginf=0)
    covariances += np.eye(size) * (1e-10 * covariances + 1e-200)
    return means[..., None], np.linalg.cholesky(covariances), x


def _at(batch: RowBatch, points: np.ndarray) -> RowBatch:
    predictors = dict(zip(batch.predictors, points.swapaxes(0, 1).copy(), strict=True))
    return replace(batch, shape=points[:, 0].shape, predictors=predictors)


def emulated(
    compute: Callable[[RowBatch], np.ndarray],
    batch: RowBatch,
    guide: Callable[[RowBatch], Any] = lambda batch: 0.0,
    turn: int = 0,
) -> np.ndarray:
    """Return what ``compute`` gives, as (rows, quantities, draws), to within `TOLERANCE`.

    The polynomial is for its difference from any ``guide``, which must be quick.
    """
    variables, draws = len(batch.predictors), batch.shape[-1]
    if turn == len(_TRIES) or batch.weights is not None:
        return compute(batch)
    degree, outer = _TRIES[turn][0], int(_TRIES[turn][1] * draws) + _CHECKED
    if draws < _LEAST_DRAWS * max(math.comb(variables + degree, degree), _CHECKED):
        return compute(batch)
    terms, unit_points, projection = _surface(variables, degree)
    centre, roots, deviations = _cloud(batch)
    whitened = np.linalg.inv(roots) @ deviations
    squares = np.einsum("rkd,rkd->rd", whitened, whitened)[:, None]
    far = np.argpartition(-squares, outer)[..., :outer]
    far = np.take_along_axis(far, np.take_along_axis(squares, far, 2).argsort(), 2)
    radii = np.sqrt(np.take_along_axis(squares, far[..., _CHECKED - 1 : _CHECKED], 2))

    points = np.dstack([radii * roots @ unit_points, np.take_along_axis(deviations, far, 2)])
    few = _at(batch, centre + points)
    exact = compute(few)
    # The points may reach where no draw is. If both are infinite there, the guide is right.
    guided = guide(few)
    gaps = np.where(exact == guided, 0.0, exact - guided)
    coefficients = gaps[..., :-outer] @ projection / radii ** terms[:, 0]
    values = np.zeros((*exact.shape[:2], draws)) + guide(batch)
    _evaluate(terms, whitened, coefficients, values)

    errors = np.abs(np.take_along_axis(values, far, 2) - exact[..., -outer:])[..., :_CHECKED]
    np.put_along_axis(values, far, values.take([draws // 2], axis=2), 2)
    allowed = TOLERANCE * values.std(axis=2) + 1e-12 * np.abs(values[..., 0])
    # A polynomial knows nothing of the support.
    np.clip(values, exact.min(axis=2, keepdims=True), exact.max(axis=2, keepdims=True), out=values)
    np.put_along_axis(values, far, exact[..., -outer:], 2)
    if len(
        failed := np.flatnonzero(
            ~np.all((errors.max(axis=2) <= allowed) & np.isfinite(allowed), axis=1)
        )
    ):
        # The next try won't mend a very large error, nor any try so many infinite values.
        is_far_out = np.any(errors.max(axis=2) > 30 * allowed, axis=1) & (turn == 0)
        is_infinite = np.isinf(exact[..., -outer:]).any(axis=1).mean(axis=1) > 0.25
        turns = np.where(is_infinite, len(_TRIES), turn + 1 + is_far_out)[failed]
        for later in np.unique(turns):
            rows = failed[turns == later]
            values[rows] = emulated(compute, batch.part(rows), guide, later)
    return values
