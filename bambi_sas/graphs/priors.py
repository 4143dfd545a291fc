"""The graph of each kind of prior block."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bambi_sas.design.blocks import Coords, Correlated, Independent, Pooled, PriorBlock, shape_of
from bambi_sas.design.hsgp import Spectral
from bambi_sas.design.monotone import Steps
from bambi_sas.design.prior import Prior
from bambi_sas.graphs.shrinkage import Shrinkage

# By label: what the rows tell of each pooled coefficient; and each term's coefficients.
type Information = Mapping[str, np.ndarray]
type Coefficients = dict[str, pt.TensorVariable]


def _horseshoe(name: str, dims: Any, tau_nu: Any = 3, lam_nu: Any = 1) -> pt.TensorVariable:
    overall = pm.HalfStudentT(f"{name}_tau", nu=tau_nu)
    own = pm.HalfStudentT(f"{name}_lam", nu=lam_nu, dims=dims)
    return pm.Deterministic(name, pm.Normal(f"{name}_raw", dims=dims) * overall * own, dims=dims)


def distribution_of(prior: Prior) -> Any:
    """Return what adds a prior to a PyMC model."""
    if prior.dist or prior.name == "Horseshoe":
        return prior.dist or _horseshoe
    found = getattr(pm, prior.name, None)
    if not (isinstance(found, type) and issubclass(found, pm.Distribution)):
        raise ValueError(f"The prior {prior.name!r} is not one of PyMC's distributions.")
    return found


def log_density(prior: Prior, values: np.ndarray) -> np.ndarray | None:
    """Return a prior's log density at some values, unless it is made of several variables."""
    if not hasattr(distribution := distribution_of(prior), "dist"):
        return None
    return pm.logp(distribution.dist(**prior.args), values).eval(mode="FAST_COMPILE")


def _add(name: str, prior: Prior, coords: Coords, **arguments: Any) -> pt.TensorVariable:
    """Add a variable to the PyMC model in context; ``arguments`` replace the prior's."""
    arguments = prior.args | arguments
    # In units of its scale, so that every inference method is free of the data's.
    if prior.name in ("Normal", "StudentT") and prior.dist is None:
        arguments.setdefault("default_transform", Shrinkage())
    return distribution_of(prior)(name, dims=tuple(coords) or None, **arguments)


@functools.singledispatch
def build(block: PriorBlock, information: Information) -> Coefficients:
    """Add a block to the PyMC model in context, and return its terms' coefficients."""
    raise NotImplementedError(f"{type(block).__name__} has no graph")


def _variable(block: Independent) -> pt.TensorVariable:
    above = {key: _variable(hyperprior) for key, hyperprior in block.above.items()}
    return _add(block.label, block.prior, block.coords, **above)


@build.register
def _independent(block: Independent, information: Information) -> Coefficients:
    return {block.label: _variable(block)}


@build.register
def _pooled(block: Pooled, information: Information) -> Coefficients:
    mean = _variable(block.mean) if isinstance(block.mean, Independent) else block.mean
    sd = pt.where(block.pool < 0, block.free_sd, pt.atleast_1d(_variable(block.sd))[block.pool])
    own = information[block.label].reshape(shape_of(block.coords))
    transform = None if block.is_centred else Shrinkage(own)
    dims = tuple(block.coords)
    return {block.label: pm.Normal(block.label, mean, sd, dims=dims, default_transform=transform)}


@build.register
def _correlated(block: Correlated, information: Information) -> Coefficients:
    """Add correlated effects in the non-centred form."""
    sd = pt.concatenate([pt.atleast_1d(_variable(member.sd)) for member in block.members])
    dims = tuple(block.coords)
    shares = pm.Beta(f"{block.label}_raw", block.beta_shapes, block.beta_shapes, dims=dims)
    root = pt.stack([pt.stack(row) for row in block.correlation_root(2 * shares - 1)])
    pm.Deterministic(block.label, (root @ root.T)[block.pairs], dims=dims)
    raw = [pm.Normal(f"{m.label}_raw", dims=tuple(m.coords)) for m in block.members]
    groups = shape_of(block.members[0].coords)[0]
    effects = pt.concatenate([x.reshape((groups, -1)) for x in raw], axis=1) @ root.T * sd
    coefficients, start = {}, 0
    for member in block.members:
        shape = shape_of(member.coords)
        own = effects[:, start : (start := start + math.prod(shape[1:]))].reshape(shape)
        coefficients[member.label] = pm.Deterministic(
            member.label, own + member.mean, dims=tuple(member.coords)
        )
    return coefficients


@build.register
def _steps(block: Steps, information: Information) -> Coefficients:
    mean, dims, shape = _variable(block.mean), tuple(block.coords), shape_of(block.coords)
    shares = pm.Dirichlet(f"{block.label}_raw", np.ones(shape), dims=dims) if shape[-1] > 1 else 1.0
    steps = shape[-1] * mean[..., None] * shares
    return {block.mean.label: pm.Deterministic(block.label, steps, dims=dims)}


@build.register
def _spectral(block: Spectral, information: Information) -> Coefficients:
    term, values = block.term, []
    for key, (name, coords) in block.above.items():
        prior = term.prior[key]
        value = _add(name, prior, coords) if isinstance(prior, Prior) else prior
        values.append(pt.broadcast_to(value, shape_of(coords)))
    sds = []
    for curve, frequencies in enumerate(term.frequencies[1]):
        sigma, ell = (x if term.share_cov or not term.by else x[..., curve] for x in values)
        covariance = getattr(pm.gp.cov, term.cov)(len(term.m), ls=ell)
        # The floor keeps the gradient finite where the density underflows.
        sds.append(sigma * pt.sqrt(covariance.power_spectral_density(frequencies) + 1e-300))
    sd, dims = pt.stack(sds, axis=1) if term.by else sds[0], tuple(term.coords)
    if term.centered:
        return {term.label: pm.Normal(term.variable, sigma=sd, dims=dims)}
    raw = pm.Normal(f"{term.variable}_raw", dims=dims)
    return {term.label: pm.Deterministic(term.variable, raw * sd, dims=dims)}
