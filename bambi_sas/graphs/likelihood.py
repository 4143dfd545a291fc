"""The likelihood as a PyTensor graph."""

import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from bambi_sas.graphs.families import GRAPHS
from bambi_sas.response.families import FAMILIES
from bambi_sas.response.observations import Observations
from bambi_sas.response.response import Response

# Inside every family's support: it stands in where a result will go unused.
_HARMLESS = 0.5


def keywords(family: str, parameters: list[Any]) -> dict[str, Any]:
    """Return the arguments of the family's PyMC distribution."""
    return GRAPHS[family].arguments(**dict(zip(FAMILIES[family].roles, parameters, strict=True)))


def log_density(family: str, y: Any, parameters: list[Any]) -> Any:
    """Return the log density."""
    if own := GRAPHS[family].log_density:
        return own(y, *parameters)
    return pm.logp(GRAPHS[family].distribution.dist(**keywords(family, parameters)), y)


def log_tail(family: str, y: Any, parameters: list[Any]) -> tuple[Any, Any]:
    """Return the log probability beyond ``y`` on the side away from the centre, and that side."""
    graph, is_logged = GRAPHS[family], FAMILIES[family].located is np.log
    centre = disconnected_grad(pt.exp(parameters[0]) if is_logged else parameters[0])
    if "trials" in FAMILIES[family].roles:
        centre = centre * parameters[2]
    is_above = y > centre

    def beyond(side: int, value: Any) -> Any:
        if graph.log_beyond:
            return graph.log_beyond(side, value, *parameters)
        distribution = graph.distribution.dist(**keywords(family, parameters))
        return (pm.logccdf if side > 0 else pm.logcdf)(distribution, value)

    # Each branch sees only arguments that it can take: an unused NaN would still spoil gradients.
    above = beyond(1, pt.where(is_above, y, centre))
    below = beyond(-1, pt.where(is_above, centre, y))
    return pt.where(is_above, above, below), pt.where(is_above, 1.0, -1.0)


def _log_mass(family: str, lower: np.ndarray, upper: np.ndarray, parameters: list[Any]) -> Any:
    ends = []
    for limit, outward in ((lower, -1.0), (upper, 1.0)):
        is_finite, tail, side = np.isfinite(limit), 0.0, outward
        if is_finite.any():
            tail, side = log_tail(family, np.where(is_finite, limit, _HARMLESS), parameters)
        ends.append((pt.where(is_finite, tail, -1e300), pt.where(is_finite, side, outward)))
    (low, low_side), (high, high_side) = ends
    is_across = low_side < high_side
    peak = disconnected_grad(pt.where(is_across, 0.0, pt.maximum(low, high)))
    return peak + pt.log(
        is_across + low_side * pt.exp(low - peak) - high_side * pt.exp(high - peak)
    )


def log_prob(response: Response, observed: Observations, parameters: list[Any]) -> Any:
    """Return each row's weighted log-likelihood on the model's scale. A hurdle's chance is last."""
    family = response.family
    own, folds = parameters[: len(FAMILIES[family].roles)], response.folds and response.fits_fold

    def continuous(rows: np.ndarray, lower: np.ndarray, upper: np.ndarray | None = None) -> Any:
        values = [pt.broadcast_to(value, (len(observed),))[rows] for value in own]
        lower = np.maximum(lower[rows], 0) if folds else lower[rows]
        if upper is None:
            sides = [log_density(family, side * lower, values) for side in (1, -1)[: 1 + folds]]
        else:
            limits = ((lower, upper[rows]), (-upper[rows], -lower))[: 1 + folds]
            sides = [_log_mass(family, low, high, values) for low, high in limits]
        return pt.logaddexp(*sides) if folds else sides[0]

    log_p, counts = (
        pt.as_tensor(np.where(observed.is_continuous, 0.0, -math.inf)),
        observed.weights > 0,
    )
    for chosen, sign, limits in (
        (observed.has_density, 1, (observed.lower,)),
        (observed.is_continuous & ~observed.has_density, 1, (observed.lower, observed.upper)),
        (observed.is_truncated, -1, (observed.floor, observed.ceiling)),
    ):
        if len(rows := np.flatnonzero(chosen & counts)):
            log_p = log_p[rows].inc(sign * continuous(rows, *limits))
    if response.has_hurdle:
        zero, has_zero = parameters[-1], observed.zero_side == 0
        cleared = pt.where(observed.is_continuous, log_p, 0.0) + pt.log1p(-zero)
        either = pt.where(observed.is_continuous, pt.logaddexp(cleared, pt.log(zero)), pt.log(zero))
        log_p = pt.where(has_zero, either, cleared)
    return observed.weights * log_p
