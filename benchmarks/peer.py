"""The peer: a hand-written sinh-arcsinh family in plain Bambi, on nutpie's low-rank adaptation."""

from typing import Any

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from formulae.transforms import BSpline

import bambi_sas as sas

PARAMETERS = ["mu", "sigma", "eps", "delta"]


def _log_density(y: Any, mu: Any, sigma: Any, eps: Any, delta: Any) -> Any:
    u = (y - mu) / (sigma * delta)
    z = pt.sinh(eps + delta * pt.arcsinh(u))
    slope = 0.5 * (pt.log1p(z**2) - pt.log1p(u**2)) - pt.log(sigma)
    return slope - 0.5 * z**2 - 0.5 * np.log(2 * np.pi)


class HandWritten:
    """What a Bambi user would write."""

    def __new__(cls, name: str, **kwargs: Any) -> Any:
        """Add the variable to the model."""
        return pm.CustomDist(name, *map(kwargs.pop, PARAMETERS), logp=_log_density, **kwargs)

    @staticmethod
    def dist(**kwargs: Any) -> Any:
        """Make the distribution alone, as ``compute_log_likelihood`` needs."""
        return pm.CustomDist.dist(*map(kwargs.pop, PARAMETERS), logp=_log_density, **kwargs)


def spline(x: pd.Series) -> np.ndarray:
    """Return ``bs(x, df=8)``, whose own name nutpie can't take because of its comma."""
    return BSpline()(x, df=8)


def smooth(x: pd.Series) -> np.ndarray:
    """Return the columns of our ``s(x)``, so that both sides can fit one model."""
    model = sas.Model("y ~ s(x)", pd.DataFrame({"x": x, "y": np.sin(np.arange(len(x)))}))
    return model.parameters["mu"].terms["s(x)"].data


def penalty(tau: float) -> bmb.Prior:
    """Return a smooth's prior in the usual non-centred form, with the first column left free."""

    def build(name: str, dims: list[str]) -> Any:
        raw, scale = pm.Normal(f"{name}_raw", dims=dims), pm.HalfNormal(f"{name}_sigma", tau)
        return pm.Deterministic(name, pt.concatenate([2 * raw[:1], scale * raw[1:]]), dims=dims)

    return bmb.Prior("Penalty", dist=build, auto_scale=False)


def hand_written_family() -> bmb.Family:
    """Return the family."""
    likelihood = bmb.Likelihood("HandWritten", PARAMETERS, "mu", dist=HandWritten)
    links = {"mu": "identity", "sigma": "log", "eps": "identity", "delta": "log"}
    family = bmb.Family("hand_written", likelihood, links)
    family.set_default_priors(
        {
            "sigma": bmb.Prior("HalfNormal", sigma=1),
            "eps": bmb.Prior("Normal", mu=0, sigma=0.5),
            "delta": bmb.Prior("LogNormal", mu=0, sigma=0.5),
        }
    )
    return family


def fit(
    formulas: list[str], data: pd.DataFrame, family: Any, adaptation: str
) -> tuple[bmb.Model, Any]:
    """Sample 4 chains of 1,000 + 1,000."""
    penalties = {"smooth(u)": penalty(1), "sigma": {"smooth(a)": penalty(0.5)}}
    priors = penalties if "smooth(" in formulas[0] else None
    model = bmb.Model(bmb.Formula(*formulas), data, family=family, priors=priors)
    options = {"chains": 4, "random_seed": 1, "progressbar": False}
    if any(formula.startswith("delta ~ a") for formula in formulas):
        # With several continuous covariates on delta, the usual jitter strands whole chains.
        options["compile_kwargs"] = {"jitter_rvs": set()}
    return model, model.fit(inference_method="nutpie", nuts={"adaptation": adaptation}, **options)
