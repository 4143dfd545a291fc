"""Moments of a response on the user's scale, as it would be recorded."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bambi_sas.distribution.composed import TruncatedLaw
from bambi_sas.distribution.kernel import ANGLE_WEIGHTS, ANGLES
from bambi_sas.distribution.laws import Law
from bambi_sas.native import special
from bambi_sas.native.tails import HALF_LOG_2PI
from bambi_sas.response import transforms
from bambi_sas.response.response import Response

# Normal scores and weights: a short rule that suits most integrands, and a long one that reaches
# the last score whose probability is a double.
_SHORT_RULE = np.sinh(ANGLES), ANGLE_WEIGHTS
_FAR = np.arange(-148, 149) * 0.25
_LONG_RULE = _FAR, 0.25 * np.exp(-0.5 * _FAR**2 - HALF_LOG_2PI)
# Further than this many steps from the median, rounding errs up as often as down.
_MOST_STEPS = 24


def is_unrecorded(response: Response) -> bool:
    """Say whether recording leaves every value as it is."""
    recording = response.recording
    return recording.is_exact or (response.has_hurdle and recording.describe() == "a floor at 0")


def recorded(
    response: Response, law: Law, arguments: Any, shape: Any, order: int, about: float
) -> np.ndarray:
    """Return a moment about a point, infinite where the tails are too heavy to have one."""
    recording = response.recording
    if is_unrecorded(response):
        return _true(response, law, arguments, shape, order, about)
    step, floor, ceiling = recording.step, recording.floor, recording.ceiling

    def below(y: Any) -> np.ndarray:
        return special.both_tails(law.score(response.modelled(y, arguments)))[0]

    def between(low: Any, high: Any) -> np.ndarray:
        if np.isinf(low).all() and np.isinf(high).all():
            return _true(response, law, arguments, shape, order, about)
        part = TruncatedLaw(law, *(response.modelled(y, arguments) for y in (low, high)))
        mass = np.broadcast_to(special.exp(part.log_mass), shape)
        if mass.max() < 1e-9 and not np.any(part.lacks_moment(math.inf)):
            return mass * (np.nan_to_num(np.where(np.isfinite(low), low, high)) - about) ** order
        return np.where(mass > 0, mass * _true(response, part, arguments, shape, order, about), 0.0)

    low, high = (np.full((1, 1), cut) for cut in recording.cuts)
    total = between(low, high)
    if math.isfinite(floor):
        total = total + (floor - about) ** order * below(low)
    if math.isfinite(ceiling):
        total = total + (ceiling - about) ** order * (1 - below(high))
    if not step:
        return total
    inverse = response.transform.inverse
    first, middle, last = (inverse(law.quantile(z), *arguments) for z in (-6.5, 0.0, 6.5))
    if response.transform is transforms.SQRT:
        first = 0.0 * first
    middle = np.clip(middle, floor, ceiling)
    edge, end = (
        np.clip(recording.snap(y) + side * step / 2, low, high)
        for side, y in (
            (-1, np.clip(first, middle - _MOST_STEPS * step, middle)),
            (1, np.minimum(last, middle + _MOST_STEPS * step)),
        )
    )
    # Inside this window, the true values give way to the grid's.
    total = total - between(edge, end)
    count, passed = round(np.nanmax(end - edge, initial=0) / step), below(edge)
    for offsets in _in_turns(np.arange(count) + 1.0, shape):
        upto = below(np.minimum(edge + step * offsets, end))
        masses = np.diff(upto, axis=0, prepend=np.broadcast_to(passed, upto[:1].shape))
        total += np.sum((edge + step * (offsets - 0.5) - about) ** order * masses, axis=0)
        passed = upto[-1]
    return total


def _in_turns(nodes: np.ndarray, shape: tuple[int, ...]) -> list[np.ndarray]:
    """Split nodes, on an axis before ``shape``, into as many as stay in the processor's cache."""
    step = max(2**16 // math.prod(shape), 1)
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
