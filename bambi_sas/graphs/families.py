"""The graph of each family and link, under the names that `response` gives them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pymc as pm
import pytensor.tensor as pt

from bambi_sas.graphs import discrete, tails
from bambi_sas.graphs.box_cox import BCCG, BCT
from bambi_sas.graphs.maths import log_normal_tail
from bambi_sas.graphs.sinh_arcsinh import SinhArcsinh
from bambi_sas.response.families import INFLATED_BETA
from bambi_sas.response.links import Link


@dataclass(frozen=True)
class FamilyGraph:
    """A family as PyMC has it.

    Attributes
    ----------
    distribution : type
    log_beyond : callable, optional
        From a side (1 or -1), a value and the parameters to the graph of that tail's log
        probability, where PyMC's is missing or loses the far tail.
    arguments : callable
        From the parameters, by name, to the keywords of ``distribution``.
    log_density : callable, optional
        From a value and the parameters, where PyMC's is approximate.
    """

    distribution: Any
    log_beyond: Callable[..., Any] | None = None
    arguments: Callable[..., dict[str, Any]] = dict
    log_density: Callable[..., Any] | None = None


def _exgaussian(y: Any, mu: Any, sigma: Any, nu: Any) -> Any:
    # PyMC's jumps to the normal's at `nu = sigma / 20`, where NUTS then diverges.
    z, ratio = (y - mu) / sigma, sigma / nu
    return ratio * (0.5 * ratio - z) + log_normal_tail(ratio - z) - pt.log(nu)


def _of_counts(distribution: Any, log_beyond: Any, arguments: Any) -> FamilyGraph:
    return FamilyGraph(
        distribution, log_beyond, arguments, discrete.log_mass(distribution, arguments)
    )


GRAPHS = {
    "sinhasinh": FamilyGraph(SinhArcsinh),
    "gaussian": FamilyGraph(pm.Normal, tails.normal),
    "t": FamilyGraph(pm.StudentT, tails.student),
    "bccg": FamilyGraph(BCCG),
    "bct": FamilyGraph(BCT),
    "gamma": FamilyGraph(
        pm.Gamma, tails.gamma, lambda mu, alpha: {"alpha": alpha, "beta": alpha / mu}
    ),
    "beta": FamilyGraph(
        pm.Beta, tails.beta, lambda mu, kappa: {"alpha": mu * kappa, "beta": (1 - mu) * kappa}
    ),
    "lognormal": FamilyGraph(
        pm.LogNormal, lambda side, y, mu, sigma: tails.normal(side, pt.log(y), mu, sigma)
    ),
    "exponential": FamilyGraph(
        pm.Exponential,
        lambda side, y, mu: tails.weibull(side, y, mu, 1.0),
        lambda mu: {"lam": 1 / mu},
    ),
    "weibull": FamilyGraph(
        pm.Weibull,
        tails.weibull,
        lambda mu, alpha: {"alpha": alpha, "beta": mu / pt.gamma(1 + 1 / alpha)},
    ),
    "wald": FamilyGraph(pm.Wald, tails.wald),
    "laplace": FamilyGraph(
        pm.Laplace, lambda side, y, mu, b: tails.laplace(side, y, mu, 1 / b, 1.0)
    ),
    "asymmetriclaplace": FamilyGraph(pm.AsymmetricLaplace, tails.laplace),
    "exgaussian": FamilyGraph(pm.ExGaussian, tails.exgaussian, log_density=_exgaussian),
    "poisson": _of_counts(pm.Poisson, discrete.poisson_tail, lambda mu: {"mu": mu}),
    "negativebinomial": _of_counts(
        pm.NegativeBinomial,
        discrete.negative_binomial_tail,
        lambda mu, alpha: {"mu": mu, "alpha": alpha},
    ),
    "beta_binomial": _of_counts(
        pm.BetaBinomial, discrete.beta_binomial_tail, discrete.beta_binomial_arguments
    ),
    INFLATED_BETA: FamilyGraph(
        None, discrete.inflated_beta_tail, log_density=discrete.inflated_beta
    ),
}
_INVERSE_LINKS: dict[str, Callable[[Any], Any]] = {
    "identity": lambda x: x,
    "log": pt.exp,
    "logit": pt.sigmoid,
    "probit": lambda x: 0.5 * pt.erfc(-x / math.sqrt(2)),
    "cloglog": lambda x: -pt.expm1(-pt.exp(x)),
    "inverse": lambda x: 1 / x,
    "inverse_squared": lambda x: x**-0.5,
}


def inverse_link(link: Link) -> Callable[[Any], Any]:
    """Return the function from a linear predictor's graph to its parameter's."""
    return link.own_graph or _INVERSE_LINKS[link.name]
