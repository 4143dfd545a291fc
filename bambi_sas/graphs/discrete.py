"""Graphs of the families that have masses. A count's may be given by its lower end, ``k - 1/2``."""

from collections.abc import Callable
from typing import Any

import pymc as pm
import pytensor.tensor as pt

from bambi_sas.graphs import tails


def beta_binomial_arguments(mu: Any, kappa: Any, trials: Any) -> dict[str, Any]:
    """Return the keywords of PyMC's beta-binomial."""
    return {"alpha": mu * kappa, "beta": (1 - mu) * kappa, "n": pt.round(trials).astype("int64")}


def log_mass(distribution: Any, arguments: Callable[..., dict[str, Any]]) -> Callable[..., Any]:
    """Return the function from a count and a family's parameters to its log mass."""

    def graph(y: Any, *parameters: Any) -> Any:
        counts = pt.maximum(pt.ceil(y), 0).astype("int64")
        return pm.logp(distribution.dist(**arguments(*parameters)), counts)

    return graph


def poisson_tail(side: int, y: Any, mu: Any) -> Any:
    """Return the log probability of the counts above ``y`` (``side`` 1) or below it (-1)."""
    return pt.log((pt.gammainc if side > 0 else pt.gammaincc)(pt.floor(y) + 1, mu))


def negative_binomial_tail(side: int, y: Any, mu: Any, alpha: Any) -> Any:
    """Return the negative binomial's."""
    shapes = (pt.floor(y) + 1, alpha)[::side]
    return pt.log(pt.betainc(*shapes, (mu if side > 0 else alpha) / (mu + alpha)))


def beta_binomial_tail(side: int, y: Any, mu: Any, kappa: Any, trials: Any) -> Any:
    """Return the beta-binomial's, as a sum over every count."""
    arguments = beta_binomial_arguments(mu, kappa, trials)
    counts = pt.arange(arguments["n"].max() + 1)[:, None]
    log_p = pm.logp(pm.BetaBinomial.dist(**arguments), pt.minimum(counts, arguments["n"]))
    is_beyond = (side * counts > side * (pt.floor(y) + 0.5)) & (counts <= arguments["n"])
    return pt.logsumexp(pt.where(is_beyond, log_p, -1e100), axis=0)


def _inside(y: Any) -> tuple[Any, Any]:
    is_inside = (pt.as_tensor(y) > 0) & (pt.as_tensor(y) < 1)
    return is_inside, pt.where(is_inside, y, 0.5)


def inflated_beta(y: Any, mu: Any, kappa: Any, zoi: Any, coi: Any) -> Any:
    """Return the log density or, at or beyond 0 and 1, the log mass."""
    is_inside, inner = _inside(y)
    between = pt.log1p(-zoi) + pm.logp(pm.Beta.dist(mu * kappa, (1 - mu) * kappa), inner)
    return pt.where(is_inside, between, pt.log(zoi * pt.where(y > 0, coi, 1 - coi)))


def inflated_beta_tail(side: int, y: Any, mu: Any, kappa: Any, zoi: Any, coi: Any) -> Any:
    """Return the log probability on one side of a value, with the mass at that end."""
    is_inside, inner = _inside(y)
    between = (1 - zoi) * pt.exp(tails.beta(side, inner, mu, kappa))
    return pt.log(is_inside * between + zoi * (coi if side > 0 else 1 - coi))
