"""Priors as plain numbers, which the fast density takes as inputs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bambi_sas.design.prior import Prior

# The log density of a position p, up to a constant, in terms of numbers a, b and c:
NORMAL = 0  # mean a and SD b
STUDENT = 1  # Student's t, with c degrees of freedom
HALF_STUDENT = 2  # the same of exp(p), with its Jacobian
GAMMA = 3  # a * p - b * exp(c * p)
LAPLACE = 4  # centre a and scale b
PARTIAL = 5  # tanh(p) is a partial correlation, whose beta distribution has both shapes a
POOLED = 6  # mean a, and an SD that is another element; c is its information
JOINT = 7  # one of a `Joint`


class Unpackable(Exception):
    """The fast density doesn't cover a part of the model. The message says which."""


@dataclass(frozen=True)
class Elements:
    """One variable's elements. Each array broadcasts to ``shape``.

    Attributes
    ----------
    name : str
    shape : tuple of int
    form, a, b, c : array_like
    logged : bool
        Whether the position is the variable's logarithm.
    start, width : array_like
        A plausible position, and the distance over which it is uncertain.
    pool : tuple, optional
        The name of the variable that holds the SDs of ``POOLED`` elements, and each one's index.
    """

    name: str
    shape: tuple[int, ...]
    form: Any
    a: Any = 0.0
    b: Any = 1.0
    c: Any = 0.0
    logged: bool = False
    start: Any = 0.0
    width: Any = 1.0
    pool: tuple[str, Any] | None = None


@dataclass(frozen=True)
class Joint:
    """Correlated effects: the names of their variables, and what the rows tell of each group."""

    effects: list[str]
    sds: list[str]
    partials: str
    information: Any


@dataclass(frozen=True)
class Packed:
    """The packed form of a block of priors."""

    elements: list[Elements]
    joints: list[Joint] = field(default_factory=list)


def _gamma(alpha: Any = None, beta: Any = None, mu: Any = None, sigma: Any = None) -> Any:
    return (GAMMA, alpha, beta, 1) if mu is None else (GAMMA, (mu / sigma) ** 2, mu / sigma**2, 1)


def _positive_normal(lower: Any, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    if np.any(lower != 0):
        raise TypeError
    return HALF_STUDENT, mu, sigma, 1e14


_ON_THE_LINE: dict[str, Callable[..., Any]] = {
    "Normal": lambda mu=0.0, sigma=1.0: (NORMAL, mu, sigma, 0),
    "StudentT": lambda nu, mu=0.0, sigma=1.0: (STUDENT, mu, sigma, nu),
    "Cauchy": lambda alpha, beta: (STUDENT, alpha, beta, 1),
    "Laplace": lambda mu, b: (LAPLACE, mu, b, 0),
    "Flat": lambda: (NORMAL, 0, math.inf, 0),
}
_POSITIVE: dict[str, Callable[..., Any]] = {
    "LogNormal": _ON_THE_LINE["Normal"],
    "HalfNormal": lambda sigma=1.0: (GAMMA, 1, 0.5 * np.sign(sigma) / sigma**2, 2),
    "HalfStudentT": lambda nu, sigma=1.0: (HALF_STUDENT, 0, sigma, nu),
    "HalfCauchy": lambda beta: (HALF_STUDENT, 0, beta, 1),
    "TruncatedNormal": _positive_normal,
    "Exponential": lambda lam=None, scale=1.0: (GAMMA, 1, 1 / scale if lam is None else lam, 1),
    "Gamma": _gamma,
    "InverseGamma": lambda alpha, beta=1.0: (GAMMA, -alpha, beta, -1),
    "Weibull": lambda alpha, beta: (GAMMA, alpha, beta**-alpha, alpha),
    "HalfFlat": lambda: (GAMMA, 1, 1e-300, 1),
}


def independent(name: str, shape: tuple[int, ...], prior: Prior, hint: tuple[Any, Any]) -> Elements:
    """Pack a prior whose arguments are numbers. ``hint`` is a typical value and a spread."""
    try:
        if prior.dist is not None or prior.hyperpriors:
            raise TypeError
        arguments = {key: np.asarray(value, dtype=float) for key, value in prior.args.items()}
        with np.errstate(all="ignore"):
            form, a, b, c = (_ON_THE_LINE | _POSITIVE)[prior.name](**arguments)
    except (KeyError, TypeError):
        raise Unpackable(f"{name!r} has the prior {prior.name}") from None
    if not np.all(b > 0):
        raise ValueError(f"The scale of the {prior.name} prior of {name!r} must be above 0.")
    start, width = hint
    if prior.name in _POSITIVE:
        start, width = np.log(np.where(start > 0, start, width)), b if form == NORMAL else 1.0
        return Elements(name, shape, form, a, b, c, True, start, np.minimum(width, 2.5))
    # A user's tight prior is a better start than our guess.
    is_tight = width > 10 * b
    start, width = np.where(is_tight, a, start), np.where(is_tight, b, width)
    return Elements(name, shape, form, a, b, c, False, start, width)


def is_positive(prior: Prior) -> bool:
    """Say whether it is a prior for a positive number that can be packed."""
    return prior.name in _POSITIVE and prior.dist is None and not prior.hyperpriors
