"""Transforms of the response."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special


@dataclass(frozen=True)
class Transform:
    """An increasing map from the user's column to the scale that is modelled.

    Give it a name, in your own scope or in ``extra_namespace``, and write that name on the left
    of ``~``. Each function takes NumPy arrays: the response first, then any further columns or
    numbers that the formula passes.

    Parameters
    ----------
    forward : callable
        From the user's scale to the model's.
    inverse : callable
        Back again. It must be defined on the whole real line.
    log_jacobian : callable
        The log of the slope of ``forward``, as a function of the response on the user's scale.
    domain : callable, optional
        True for the responses that ``forward`` can take. By default, all.
    advice : str, optional
        What to tell a user whose response lies outside the domain.

    Examples
    --------
    >>> asinh = Transform(np.arcsinh, np.sinh, lambda y: -0.5 * np.log1p(y**2))
    >>> fit = brm("asinh(y) ~ x", data)  # doctest: +SKIP
    """

    forward: Callable[..., Any]
    inverse: Callable[..., Any]
    log_jacobian: Callable[..., Any]
    domain: Callable[..., Any] = lambda y, *_: np.isfinite(y)
    advice: str = "Remove those rows, or choose another transform."

    def growth(self, *arguments: Any) -> float:
        """Return the power at which ``inverse`` grows: 0 if bounded, infinite if exponential.

        The mean of the response exists only if the model's moment of this order does.
        """
        with np.errstate(all="ignore"):
            near, far = np.abs(self.inverse(np.array([[-1e30, 1e30], [-1e40, 1e40]]), *arguments))
            if not np.isfinite(far).all():
                return math.inf
            return round(max(float(np.log10(far.max() / near.max())) / 10, 0.0), 6)


@dataclass(frozen=True)
class Logarithm(Transform):
    """A transform whose inverse is a multiple of ``exp(rate * x)``, less ``shift``."""

    rate: float = 1.0
    shift: float = 0.0


_FOR_ZEROS = (
    "If zeros mean 'none', give them a hurdle: add the formula 'hu ~ 1' or 'hu ~ x' to bf(). "
    "If they are rounded, write rounded(log(y), step); or use log1p() or sqrt(). "
)


@functools.cache
def logarithm(base: float = math.e, shift: float = 0.0) -> Logarithm:
    """Return ``log((y + shift) / reference)`` to ``base``; the reference is an optional column."""
    unit = math.log(base)
    return Logarithm(
        forward=lambda y, reference=1.0: np.log((y + shift) / reference) / unit,
        inverse=lambda x, reference=1.0: reference * np.exp(x * unit) - shift,
        log_jacobian=lambda y, reference=1.0: -np.log((y + shift) * unit),
        domain=lambda y, reference=1.0: (y + shift > 0) & (np.asarray(reference) > 0),
        advice=f"It needs values above {0.0 - shift:g}, and any base of a ratio above 0. "
        + _FOR_ZEROS * (shift == 0)
        + "With negative values, model the column as it is.",
        rate=unit,
        shift=shift,
    )


IDENTITY = Transform(lambda y: y, lambda x: x, np.zeros_like)
DIFFERENCE = Transform(lambda y, base: y - base, lambda x, base: x + base, lambda y, base: 0 * y)
LOG1P = Logarithm(
    np.log1p,
    np.expm1,
    lambda y: -np.log1p(y),
    lambda y: y > -1,
    "It needs values above -1. Model the column as it is instead.",
    shift=1.0,
)
SQRT = Transform(
    np.sqrt,
    np.square,
    lambda y: -0.5 * np.log(4 * y),
    lambda y: y >= 0,
    "It needs values of 0 or more. Model the column as it is instead.",
)
LOGIT = Transform(
    special.logit,
    special.expit,
    lambda y: -np.log(y) - np.log1p(-y),
    lambda y: (y > 0) & (y < 1),
    "It needs values strictly between 0 and 1. Divide percentages by 100; with exact 0s or 1s, "
    "model the column as it is, which gives it a floor and a ceiling.",
)

LOG_BASES = {"log": math.e, "log10": 10.0, "log2": 2.0}
# Each helper, with the number of arguments that follow the response.
HELPERS: dict[str, tuple[Transform, int]] = {
    **{name: (logarithm(base), 0) for name, base in LOG_BASES.items()},
    "log1p": (LOG1P, 0),
    "sqrt": (SQRT, 0),
    "logit": (LOGIT, 0),
    "log_ratio": (logarithm(), 1),
    "difference": (DIFFERENCE, 1),
}
