"""Bambi's priors as ours, and ours as Bambi's, wherever they lie in nested dicts."""

import copy
from collections.abc import Mapping
from typing import Any

import bambi as bmb

from bambi_sas.design.prior import Prior
from bambi_sas.graphs.priors import distribution_of


def as_ours(value: Any) -> Any:
    """Return a copy with our priors in the place of Bambi's; refuse any that PyMC lacks."""
    if isinstance(value, Mapping):
        return {key: as_ours(item) for key, item in value.items()}
    if not isinstance(value, bmb.Prior):
        return copy.deepcopy(value)
    prior = Prior(value.name, as_ours(value.args), value.dist, value.noncentered)
    if not prior.name.startswith("LKJ"):
        distribution_of(prior)
    return prior


def as_bambis(value: Any) -> Any:
    """Undo `as_ours`."""
    if isinstance(value, Mapping):
        return {key: as_bambis(item) for key, item in value.items()}
    if not isinstance(value, Prior):
        return value
    options = {"dist": value.dist, "noncentered": value.noncentered}
    return bmb.Prior(value.name, **options, **as_bambis(value.args))
