"""Sample a design's posterior, by our own engine or by another of Bambi's methods."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bambi_sas import _messages, _threads
from bambi_sas._progress import progress
from bambi_sas.bridge import graph
from bambi_sas.design import training
from bambi_sas.design.design import Design
from bambi_sas.design.packed import Unpackable
from bambi_sas.design.training import Training
from bambi_sas.engine import density, target
from bambi_sas.engine.sampler import Sampler
from bambi_sas.engine.settings import Settings
from bambi_sas.engine.suspects import suspects_of
from bambi_sas.native import compiler
from bambi_sas.posterior.diagnostics import Diagnostics, diagnose
from bambi_sas.posterior.posterior import ROW, Posterior


@dataclass(frozen=True)
class Sampled:
    """A posterior, the sampler's statistics by chain and draw, and the run's facts and health.

    Attributes
    ----------
    unadapted : Posterior, optional
        If it has been adapted, the posterior of the training rows alone, which LOO scores.
    absorbed : ndarray
        The `repeats.digests` of the rows that it has been adapted to. They are never saved.
    """

    posterior: Posterior
    stats: Mapping[str, np.ndarray]
    facts: Mapping[str, Any]
    health: Diagnostics | None = None
    unadapted: Posterior | None = None
    absorbed: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.uint64))

    @property
    def of_training(self) -> Posterior:
        """The posterior given the training rows and no others."""
        return self.unadapted or self.posterior

    @classmethod
    def of_idata(cls, design: Design, idata: xr.DataTree) -> "Sampled":
        """Read what `Model.fit` returned."""
        if "posterior" not in getattr(idata, "children", ()):
            raise ValueError("idata must be the DataTree, with a posterior, that fit() returned.")
        return cls.of_groups(
            design,
            {
                name: idata[name].to_dataset()
                for name in ("posterior", "sample_stats")
                if name in idata.children
            },
        )

    @classmethod
    def of_groups(cls, design: Design, groups: Mapping[str, xr.Dataset]) -> "Sampled":
        """Read ArviZ's groups."""
        dataset = groups["posterior"]
        return cls(Posterior.of_dataset(design, dataset), stats_of(groups), dict(dataset.attrs))

    @functools.cached_property
    def diagnostics(self) -> Diagnostics:
        """Its health, worked out now if the sampler has not."""
        return self.health or diagnose(self.posterior, self.stats, self.facts.get("modes", 1))


def stats_of(groups: Mapping[str, xr.Dataset]) -> dict[str, np.ndarray]:
    """Return the sampler's statistics that are one number a draw."""
    stats = groups["sample_stats"].data_vars.variables if "sample_stats" in groups else {}
    return {
        str(n): x.to_numpy()
        for n, x in stats.items()
        if x.dims == ("chain", "draw") and x.dtype.kind in "biuf"
    }


def target_of(design: Design, rows: Training) -> tuple[target.Target, dict[str, Any]]:
    """Return the density to sample, and the dimensions of any variables that only PyMC knows."""
    columns = training.columns_of(design, rows.frame)
    try:
        return target.of_design(design, columns, rows.seen), {}
    except Unpackable as reason:
        _messages.log.warning(
            "Compiling this model's own PyMC graph, which is slower, because %s.", reason
        )
    model = graph.build(design, rows)
    return target.of_graph(model, [term.label for term in design.groups]), _extras(design, model)


def _extras(design: Design, model: pm.Model) -> dict[str, Any]:
    """Return the dimensions of the variables that the user's own priors have added."""
    found = {}
    for variable in target.coefficient_variables(model):
        if variable.name not in design.variables and not variable.name.endswith("_raw"):
            dims = model.named_vars_to_dims.get(variable.name)
            shape = () if dims else variable.shape.eval(mode="FAST_COMPILE")
            found[variable.name] = {dim: np.array(model.coords[dim]) for dim in dims or ()} | {
                f"{variable.name}_dim_{axis}": np.arange(length)
                for axis, length in enumerate(shape)
            }
    return found


def with_nutpie(design: Design, rows: Training, settings: Settings) -> Sampled:
    """Sample with our own engine."""
    with (
        _threads.serial_blas(),
        progress("Compiling", None, settings.progressbar and not compiler.is_loaded(density.KEY)),
    ):
        found, extras = target_of(design, rows)
        start = density.Density(found)
        density.copy_function()

    def finish(variables: dict[str, np.ndarray]) -> Posterior:
        return Posterior.of_sampled(design, variables, settings.chains, extras)

    is_pooled = any(term.is_bulky for term in design.terms)
    suspects = functools.partial(suspects_of, design, rows)
    counted = int(np.count_nonzero(rows.seen.weights))
    result = Sampler(settings, counted, is_pooled, finish, suspects).sample(start)
    return Sampled(result.posterior, result.stats, result.facts, result.health)


def of_graphs_draws(design: Design, model: pm.Model, dataset: xr.Dataset) -> Posterior:
    """Return draws of the PyMC model's variables as a posterior."""
    extras, variables = _extras(design, model), {}
    for name, coords in (design.variables | extras).items():
        values = (
            dataset[name]
            .drop_vars(ROW, errors="ignore")
            .transpose(*coords, "chain", "draw")
            .to_numpy()
        )
        variables[name] = np.ascontiguousarray(values).reshape(-1, math.prod(values.shape[-2:]))
    return Posterior.of_sampled(design, variables, dataset.sizes["chain"], extras)
