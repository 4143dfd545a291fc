"""The transforms that make terms monotone. ``design/monotone.py`` describes them."""

import math
from typing import NamedTuple

import numpy as np

from bambi_sas.engine.transforms import Transform
from bambi_sas.native import simd


class Slopes(NamedTuple):
    """A monotone smooth: where its values start, its `Monotone.slopes` and its ``knee``."""

    first: int
    matrices: np.ndarray
    knee: np.ndarray

    @property
    def transform(self) -> Transform:
        """The step from its variable to its slopes."""
        return Transform.of(_to_slopes, _back_from_slopes, self)


@simd.summing
def _to_slopes(before: np.ndarray, after: np.ndarray, smooth: Slopes) -> None:
    (curves, size, _), knee = smooth.matrices.shape, smooth.knee[0]
    for curve in range(curves):
        first = smooth.first + curve * size
        for j in range(size):
            free = simd.dot(smooth.matrices[curve, j], before[first : first + size])
            after[first + j] = free if free > knee else max(free + knee, 0.0) ** 2 / (4.0 * knee)


@simd.summing
def _back_from_slopes(
    _: np.ndarray, after: np.ndarray, gradient: np.ndarray, smooth: Slopes
) -> None:
    curves, size, _size = smooth.matrices.shape
    grad_free = np.empty(size)
    for curve in range(curves):
        first = smooth.first + curve * size
        for j in range(size):
            grad_free[j] = (
                min(math.sqrt(after[first + j] / smooth.knee[0]), 1.0) * gradient[first + j]
            )
            gradient[first + j] = 0.0
        simd.add_product(gradient[first : first + size], grad_free, smooth.matrices[curve])


class Bent(NamedTuple):
    """A monotone curve: where it lies, its knee, and what the rows would tell of a free one."""

    where: slice
    knee: float
    information: np.ndarray

    def information_at(self, inputs: np.ndarray) -> np.ndarray:
        """Return what they tell of it near some inputs: little, where it is level."""
        return self.information * np.mean(np.clip(inputs[self.where] / self.knee, 1e-4, 1))


class Sticks(NamedTuple):
    """An ordered predictor's curves: where each starts, its steps, and if its mean is logged.

    A uniform Dirichlet keeps ``exp(-e / n)`` of the stick at a cut that has ``n`` steps after it,
    where ``e`` is a standard exponential.
    """

    firsts: np.ndarray
    steps: int
    is_positive: bool

    @property
    def transform(self) -> Transform:
        """The step from each mean and its cuts to the steps."""
        return Transform.of(_to_steps, _back_from_steps, self)


@simd.strict
def _to_steps(before: np.ndarray, after: np.ndarray, sticks: Sticks) -> None:
    for first in sticks.firsts:
        left = sticks.steps * (math.exp(before[first]) if sticks.is_positive else before[first])
        for j in range(1, sticks.steps):
            decay = math.exp(before[first + j]) / (sticks.steps - j)
            after[first + j - 1] = -left * math.expm1(-decay)
            left *= math.exp(-decay)
        after[first + sticks.steps - 1] = left


@simd.strict
def _back_from_steps(
    before: np.ndarray, after: np.ndarray, gradient: np.ndarray, sticks: Sticks
) -> None:
    for first in sticks.firsts:
        last = first + sticks.steps - 1
        left, grad_left = after[last], gradient[last]
        for j in range(sticks.steps - 1, 0, -1):
            decay = math.exp(before[first + j]) / (sticks.steps - j)
            grad_step = gradient[first + j - 1]
            gradient[first + j] = (grad_step - grad_left) * left * decay
            grad_left = grad_step + (grad_left - grad_step) * math.exp(-decay)
            left += after[first + j - 1]
        gradient[first] = grad_left * (left if sticks.is_positive else sticks.steps)
