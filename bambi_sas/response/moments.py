"""Moments of a response on the user's scale, as it would be recorded."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bambi_sas.distribution.composed import ConditionalLaw, TruncatedLaw
from bambi_sas.distribution.kernel import ANGLE_WEIGHTS, ANGLES
from bambi_sas.distribution.laws import Law
from bambi_sas.distribution.scipy_laws import LaplaceLaw
from bambi_sas.native import special
from bambi_sas.native.tails import HALF_LOG_2PI
from bambi_sas.response import transforms
from bambi_sas.response.families import FAMILIES
from bambi_sas.response.recording import Recording
from bambi_sas.response.response import Response

# Normal scores and weights: a short rule that suits most integrands, and a long one that reaches
# the last score whose probability is a double.
_SHORT_RULE = np.sinh(ANGLES), ANGLE_WEIGHTS
_FAR = np.arange(-148, 149) * 0.25
_LONG_RULE = _FAR, 0.25 * np.exp(-0.5 * _FAR**2 - HALF_LOG_2PI)
# Further than this many steps from the median, rounding errs up as often as down.
_MOST_STEPS = 24
# A tail that moves the mean by so small a share of a step is left unrounded.
_NEGLIGIBLE = 1e-8
# The error allowed by ending the sum early: in posterior SDs of the median, or else in steps.
_TOLERANCE, _LEAST_TOLERANCE = 2e-3, 1e-5


def _are_recorded(response: Response, law: Law) -> bool:
    """Say whether a law's own moments are those of its masses, and not of their stretches."""
    natural = FAMILIES[response.family].recording
    is_own_grid = natural is not None and natural.step == response.recording.step
    return is_own_grid and not isinstance(law, ConditionalLaw)


def is_unrecorded(response: Response, law: Law) -> bool:
    """Say whether recording leaves the law's moments as they are."""
    recording, natural = response.recording, FAMILIES[response.family].recording
    if natural is not None:
        return _are_recorded(response, law) and recording.cuts == natural.cuts
    return recording.is_exact or (response.has_hurdle and recording.describe() == "a floor at 0")


def is_geometric(response: Response, law: Law) -> bool:
    """Say whether the grid's probabilities fall geometrically on each side of a mode."""
    is_open = np.isinf(response.recording.cuts).all() and response.transform is transforms.IDENTITY
    return bool(response.recording.step and is_open) and isinstance(law, LaplaceLaw)


def recorded(
    response: Response, law: Law, arguments: Any, shape: Any, orders: tuple[int, ...], about: float
) -> np.ndarray:
    """Return moments about a point, stacked; infinite where the tails are too heavy for one."""
    recording = response.recording

    def true(own: Law) -> np.ndarray:
        return np.stack([_true(response, own, arguments, shape, order, about) for order in orders])

    def powers(y: Any) -> np.ndarray:
        y = np.reshape(y, (1,) * (len(shape) - np.ndim(y)) + np.shape(y))
        return np.stack([(y - about) ** order for order in orders])

    def between(low: Any, high: Any) -> tuple[np.ndarray, Any, Any]:
        """Return what true values between two limits add, and each limit's normal score."""
        if np.isinf(low).all() and np.isinf(high).all():
            return true(law), low, high
        part = TruncatedLaw(law, *(response.modelled(y, arguments) for y in (low, high)))
        mass = np.broadcast_to(special.exp(part.log_mass), shape)
        if mass.max() < 1e-9 and not np.any(part.lacks_moment(math.inf)):
            means = powers(np.nan_to_num(np.where(np.isfinite(low), low, high)))
        else:
            means = np.where(mass > 0, true(part), 0.0)
        return mass * means, *part.parameters[1:3]

    if is_unrecorded(response, law):
        return true(law)
    if is_geometric(response, law):
        return np.stack(
            [np.broadcast_to(_geometric(recording, law, k, about), shape) for k in orders]
        )
    total, z_low, z_high = between(*(np.full((1, 1), cut) for cut in recording.cuts))
    for bound, z in ((recording.floor, z_low), (recording.ceiling, -z_high)):
        if math.isfinite(bound):
            total = total + powers(bound) * special.cdf(z)
    if not recording.step or _are_recorded(response, law):
        return total
    # Inside a window, the true values give way to the grid's.
    on_grid, window = _grid_sum(response, law, arguments, shape, powers)
    return total + on_grid - between(*window)[0]


def _geometric(recording: Recording, law: Law, order: int, about: float) -> np.ndarray:
    """Return a moment of a rounded Laplace, whose kink no polynomial or series would follow."""
    mode, scale, kappa = law.parameters
    nearest = recording.snap(mode)
    total = (nearest - about) ** order
    for side in (-1, 1):
        step, rate = side * recording.step, kappa**side / scale
        beyond = special.exp(side * rate * (mode - nearest - step / 2)) / (1 + kappa ** (2 * side))
        # The mean number of steps, given that there is one.
        steps = -1 / np.expm1(-rate * recording.step)
        square = 2 * (nearest - about) + step * (2 * steps - 1) if order == 2 else 1.0
        total = total + beyond * step * steps * square
    return total


def _grid_sum(
    response: Response, law: Law, arguments: Any, shape: Any, powers: Callable[[Any], np.ndarray]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return what the grid's values near each row's median add, and the limits of that window.

    It sums by parts, outward from the median: each step times the probability beyond it.
    """
    recording, middle = response.recording, np.broadcast_to(law.quantile(0.0), shape)
    middle = middle[..., :: 1 + shape[-1] // 64]
    middle = np.maximum(middle, 0) if response.transform is transforms.SQRT else middle
    middle = response.transform.inverse(middle, *arguments)
    middle = np.sort(np.clip(middle, recording.floor, recording.ceiling))
    low, middle, high = (middle[..., [int(p * middle.shape[-1])]] for p in (0.31, 0.5, 0.69))
    allowed = np.fmax(_TOLERANCE * (high - low) / recording.step, _LEAST_TOLERANCE)
    middle = recording.snap(middle)
    total, window = powers(middle) + np.zeros(shape), []
    for side in (-1, 1):
        step, cut = side * recording.step, recording.cuts[side > 0]
        tails: list[np.ndarray] = []
        furthest = np.clip(middle + step * _MOST_STEPS, *recording.cuts)
        may_end = np.any((furthest == cut) | np.isinf(response.modelled(furthest, arguments)))
        for counts in _in_turns(np.arange(_MOST_STEPS + 1.0), shape, 5):
            inner, edges = middle + step * counts, middle + step * (counts + 0.5)
            edges = np.clip(edges, *recording.cuts)
            below = law.cdf(response.modelled(edges, arguments))
            beyond = np.broadcast_to(below if side < 0 else 1 - below, (len(counts), *shape))
            total += np.einsum("kj...,j...->k...", powers(inner + step) - powers(inner), beyond)
            tails = [*tails, *beyond][-5:]
            if np.all((beyond[-1] < _NEGLIGIBLE) | (edges[-1] == cut)):
                break
            if not may_end and len(tails) == 5 and _is_smooth(tails, allowed):
                break
        last, outer = powers(inner[-1]), powers(inner[-1] + step)
        total -= outer * beyond[-1]
        if len(tails) == 5:
            # What rounding adds beyond the window: Euler and Maclaurin's term, and Sheppard's.
            density = np.maximum(2 * tails[-2] - 1.5 * tails[-1] - 0.5 * tails[-3], 0)
            bend = outer - 2 * last + powers(inner[-1] - step)
            total += ((outer - last) * density / 12 + bend * tails[-1] / 24) * (edges[-1] != cut)
        window.append(edges[-1])
    return total, window


def _is_smooth(tails: list[np.ndarray], allowed: np.ndarray) -> bool:
    """Say whether Euler and Maclaurin's term would err by less than is ``allowed``, in steps."""
    # A glance at a few draws usually says no.
    parts = ([tail[..., ::stride] for tail in tails] for stride in (37, 1))
    is_even = (np.all(np.abs(np.diff(part, 3, axis=0)) < 36 * allowed) for part in parts)
    return bool(np.all(tails[-1] < 0.5)) and all(is_even)


def _in_turns(nodes: np.ndarray, shape: tuple[int, ...], most: int = 2**16) -> list[np.ndarray]:
    """Split nodes, on an axis before ``shape``, into as many as stay in the processor's cache."""
    step = min(max(2**16 // math.prod(shape), 1), most)
    return [
        nodes[at : at + step].reshape(-1, *[1] * len(shape)) for at in range(0, len(nodes), step)
    ]


def _true(
    response: Response, law: Law, arguments: Any, shape: Any, order: int, about: float
) -> np.ndarray:
    """Return a moment of the true value."""
    transform = response.transform
    growth = transform.growth(*(argument[0] for argument in arguments))
    infinite = np.broadcast_to(law.lacks_moment(order * growth), shape)
    if infinite.all():
        return np.full(shape, math.inf)
    total = None if about else closed_form(transform, law, arguments, order)

    def power(own: Any) -> Callable[[np.ndarray], np.ndarray]:
        return lambda x: (transform.inverse(x, *own) - about) ** order

    if total is None:
        total = _quadrature(law, power(arguments), *_SHORT_RULE, shape)
    total = np.where(infinite, math.inf, total)
    if (again := ~np.isfinite(total) & ~infinite).any():
        chosen = [np.broadcast_to(values, shape)[again] for values in arguments]
        total[again] = _quadrature(law.select(again), power(chosen), *_LONG_RULE, (again.sum(),))
    return total


def closed_form(transform: Any, law: Law, arguments: Any, order: int) -> np.ndarray | None:
    """Return a moment about zero on the user's scale, if there is a quick way."""
    if transform is transforms.SQRT:
        return law.moment(2) if order == 1 else None
    if transform in (transforms.IDENTITY, transforms.DIFFERENCE):
        mean, base = law.moment(1), sum(arguments)
        if mean is None or order == 1:
            return None if mean is None else mean + base
        square = law.moment(2)
        return None if square is None else square + base * (2 * mean + base)
    if not isinstance(transform, transforms.Logarithm):
        return None
    rate, shift = transform.rate, transform.shift
    if (growth := law.log_growth(rate)) is None:
        return None
    mean = transform.inverse(growth / rate, *arguments)
    if order == 1 or (growth := law.log_growth(2 * rate)) is None:
        return mean if order == 1 else None
    root = transform.inverse(growth / (2 * rate), *arguments) + shift
    return root**2 - shift * (2 * mean + shift)


def _quadrature(
    law: Law, function: Any, nodes: np.ndarray, weights: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """Return the mean of a function, or infinity where the nodes end too soon."""
    total = size = ends = 0.0
    turns = zip(_in_turns(nodes, shape), _in_turns(weights, shape), strict=True)
    for turn, (z, weight) in enumerate(turns):
        terms = function(law.quantile(z if len(z) > 1 else z.item())) * weight
        total, size = total + terms.sum(axis=0), size + np.abs(terms).sum(axis=0)
        ends = ends + (0.0 if turn else np.abs(terms[0]))
    return np.where(ends + np.abs(terms[-1]) <= 1e-8 * size, total, math.inf)
