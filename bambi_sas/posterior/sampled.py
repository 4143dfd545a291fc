"""`Sampled`: a posterior, and how it came about."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bambi_sas.design.design import Design
from bambi_sas.posterior.arrays import Arrays, Variable
from bambi_sas.posterior.diagnostics import Diagnostics, diagnose
from bambi_sas.posterior.posterior import Posterior

ATTRS = {"modeling_interface": "bambi"}
_SAMPLES = ("chain", "draw")


@dataclass(frozen=True)
class Sampled:
    """The result of one run.

    Attributes
    ----------
    posterior : Posterior
    stats : dict of str to ndarray, shape (chains, draws)
        The sampler's statistics.
    facts : dict
        Such as the time that it took.
    health : Diagnostics, optional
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

    @classmethod
    def of_groups(cls, design: Design, groups: Mapping[str, Arrays]) -> "Sampled":
        """Read ArviZ's groups ``posterior`` and, if it is there, ``sample_stats``."""
        draws = groups["posterior"]
        return cls(Posterior.of_arrays(design, draws), stats_of(groups), draws.attrs)

    def as_groups(self) -> dict[str, Arrays]:
        """Undo `of_groups`."""
        groups = {"posterior": self.posterior.as_arrays(dict(self.facts) | ATTRS)}
        if self.stats:
            stats = {name: Variable(_SAMPLES, values) for name, values in self.stats.items()}
            coords = {dim: groups["posterior"].coords[dim] for dim in _SAMPLES}
            groups["sample_stats"] = Arrays(stats, coords, ATTRS)
        return groups

    @property
    def of_training(self) -> Posterior:
        """The posterior given the training rows and no others."""
        return self.unadapted or self.posterior.unfollowed()

    @functools.cached_property
    def diagnostics(self) -> Diagnostics:
        """Its health, worked out now if the sampler has not."""
        return self.health or diagnose(self.posterior, self.stats, self.facts.get("modes", 1))


def stats_of(groups: Mapping[str, Arrays]) -> dict[str, np.ndarray]:
    """Return the sampler's statistics that are one number a draw."""
    stats = groups["sample_stats"].variables if "sample_stats" in groups else {}
    by_draw = {name: values for name, (dims, values, _) in stats.items() if dims == _SAMPLES}
    return {name: values for name, values in by_draw.items() if values.dtype.kind in "biuf"}
