"""A cubic term for the surrogate, in the few directions where the quadratic errs most.

It follows the skew of a variance, and the curved ridge along which skew and tails trade off.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from bambi_sas.engine.likelihood import Likelihood, part
from bambi_sas.native import simd

# A pilot's 240 gradients can fit the 66 terms that each of so many directions has.
_DIRECTIONS = 10
# The term levels off at so many nats either way, since a cubic would outgrow the quadratic.
_LIMIT = 6.0


class Cubic(NamedTuple):
    """``tensor[y, y, y]``, where ``y`` is 1 and then ``projection @ (inputs - centre)``."""

    centre: np.ndarray
    projection: np.ndarray
    tensor: np.ndarray


@simd.summing
def _cubic(inputs: np.ndarray, results: np.ndarray, form: Cubic) -> None:
    size, y, slopes = len(form.tensor), np.ones(len(form.tensor)), np.empty(len(form.tensor))
    for draw in range(len(inputs)):
        for i in range(1, size):
            y[i] = 0.0
            for j in range(len(form.centre)):
                y[i] += form.projection[i - 1, j] * (inputs[draw, j] - form.centre[j])
        for i in range(size):
            slopes[i] = 0.0
            for j in range(size):
                slopes[i] += y[j] * simd.dot(form.tensor[i, j], y)
        level = math.tanh(simd.dot(slopes, y) / _LIMIT)
        results[draw, 0] += _LIMIT * level
        for i in range(1, size):
            slope = 3.0 * slopes[i] * (1.0 - level * level)
            for j in range(results.shape[1] - 1):
                results[draw, 1 + j] += slope * form.projection[i - 1, j]


def fitted(points: np.ndarray, gradients: np.ndarray, steps: np.ndarray) -> Likelihood:
    """Return the term whose gradient best matches some, given ``steps`` of one posterior SD.

    The directions are the gradients' principal components (Constantine's 2015 active subspace).
    """
    centre, whitened = points.mean(axis=0), gradients @ steps.T
    directions = np.linalg.eigh(whitened.T @ whitened)[1][:, -_DIRECTIONS:]
    projection = np.linalg.solve(steps, directions).T
    y = np.column_stack([np.ones(len(points)), (points - centre) @ projection.T])
    j, k = np.triu_indices(y.shape[1])
    coefficients = np.linalg.lstsq(y[:, j] * y[:, k], whitened @ directions)[0].T
    # The integral of that gradient along a straight line from the centre.
    tensor = np.zeros((y.shape[1],) * 3)
    tensor[1:, j, k] = coefficients / (1 + (j > 0) + (k > 0))
    tensor = np.mean([tensor.transpose(axes) for axes in itertools.permutations(range(3))], axis=0)
    return Likelihood((part(_cubic, Cubic(centre, projection, tensor)),))
