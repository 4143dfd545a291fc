"""Draws from a design's PyMC model: of its priors, or by one of PyMC's own inference methods."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bambi_sas import _messages
from bambi_sas.design.blocks import Coords, shape_of
from bambi_sas.design.design import Design
from bambi_sas.graphs import priors
from bambi_sas.graphs.flat import FlatModel, coefficient_variables
from bambi_sas.posterior import idata
from bambi_sas.posterior.posterior import Posterior, moved_intercepts
from bambi_sas.posterior.sampled import ATTRS, Sampled, stats_of

METHODS = ("nutpie", "pymc", "numpyro", "blackjax", "laplace", "vi")
_ONLY_FOR_CHAINS = ("tune", "chains", "cores", "discard_tuned_samples", "init", "n_init", "nuts")


def sample(
    design: Design, model: pm.Model, method: str, options: dict[str, Any]
) -> tuple[Sampled, dict[str, xr.Dataset], Any]:
    """Return the draws, any further groups of ArviZ's, and any variational approximation."""
    if method not in METHODS:
        raise _messages.unknown("inference_method", method, METHODS)
    options, approximation = {"draws": 1000, "tune": 1000, "chains": 4} | options, None
    if method == "laplace":
        rng = np.random.default_rng(options.get("random_seed"))
        draws = FlatModel(model).laplace_draws(options["draws"], rng)
        posterior = Posterior.of_sampled(design, draws, 1, extras_of(design, model))
        return Sampled(posterior, {}, {}), {}, None
    if method == "vi":
        own = {key: x for key, x in options.items() if key not in (*_ONLY_FOR_CHAINS, "draws")}
        approximation = pm.fit(model=model, **own)
        result = approximation.sample(options["draws"], random_seed=options.get("random_seed"))
    else:
        names = [variable.name for variable in coefficient_variables(model)]
        result = pm.sample(model=model, var_names=names, nuts_sampler=method, **options)
    dataset = result["posterior"].to_dataset()
    stats = stats_of(idata.groups_of(result, "sample_stats"))
    sampled = Sampled(_posterior_of(design, model, dataset), stats, dataset.attrs)
    return sampled, idata.other_groups(result), approximation


def prior_draws(
    design: Design, model: pm.Model, draws: int, random_seed: Any
) -> tuple[xr.Dataset, Posterior]:
    """Draw the coefficients from their priors: as they are, and as a posterior."""
    names = [*design.variables, *extras_of(design, model)]
    # Too little work to be worth compiling.
    options = {"random_seed": random_seed, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    drawn = pm.sample_prior_predictive(draws, model=model, var_names=names, **options)
    prior = drawn["prior"].to_dataset()[names]
    return prior, _posterior_of(design, model, prior)


def log_prior(posterior: Posterior) -> xr.Dataset:
    """Return the log density of each prior that depends on no other variable."""
    design, variables = posterior.design, {}
    draws = moved_intercepts(design, posterior.draws, 1)
    for block in design.all_blocks:
        for name, (prior, values) in block.top_priors(draws).items():
            if (log_p := priors.log_density(prior, values.T)) is not None:
                log_p, coords = log_p.reshape(posterior.size, -1), posterior.coords(name)
                if log_p.shape[1] != len(posterior.draws[name]):
                    log_p, coords = log_p.sum(axis=1), {}
                shaped = log_p.reshape(*posterior.shape, *shape_of(coords))
                variables[name] = xr.DataArray(shaped, posterior.samples | coords)
    return xr.Dataset(variables, attrs=ATTRS)


def extras_of(design: Design, model: pm.Model) -> dict[str, Coords]:
    """Return the dimensions of the variables that the user's own priors have added."""
    extras = {}
    for variable in coefficient_variables(model):
        if variable.name not in design.variables and not variable.name.endswith("_raw"):
            dims = model.named_vars_to_dims.get(variable.name)
            shape = () if dims else variable.shape.eval(mode="FAST_COMPILE")
            extras[variable.name] = {dim: np.array(model.coords[dim]) for dim in dims or ()} | {
                f"{variable.name}_dim_{axis}": np.arange(length)
                for axis, length in enumerate(shape)
            }
    return extras


def _posterior_of(design: Design, model: pm.Model, dataset: xr.Dataset) -> Posterior:
    extras, chains = extras_of(design, model), dataset.sizes["chain"]
    variables, size = {}, chains * dataset.sizes["draw"]
    for name, coords in (design.variables | extras).items():
        draws_last = dataset[name].transpose(*coords, "chain", "draw")
        variables[name] = np.ascontiguousarray(draws_last).reshape(-1, size)
    return Posterior.of_sampled(design, variables, chains, extras)
