"""A posterior density of one vector, the *position*: transforms, then a likelihood.

The transforms turn the position into *values*, which are the model's variables end to end, with the
coefficients first. SDs and positive constants stay as their logarithms, and correlations as the
inverse hyperbolic tangents of partial ones.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from bambi_sas.design import information, packed
from bambi_sas.design.packed import Elements, Unpackable
from bambi_sas.design.terms import Constant
from bambi_sas.engine import correlated
from bambi_sas.engine.likelihood import Likelihood
from bambi_sas.engine.priors import Pools, Singles
from bambi_sas.engine.rows import TrainingRows
from bambi_sas.engine.transforms import Transform

if TYPE_CHECKING:
    from bambi_sas.graphs.flat import FlatModel


@dataclass(frozen=True)
class Target:
    """What is sampled.

    Attributes
    ----------
    transforms : tuple of Transform
        In order. Between them they hold all the priors.
    likelihood : Likelihood
    inputs : int
        How many of the values it takes.
    start, scale : ndarray, shape (size,)
        A plausible position, and the distance over which each element is uncertain.
    variables : callable
        From values, as elements by draws, to the model's variables. It may overwrite them.
    groups : list of slice
        Where the group effects lie.
    levels : dict of int to str
        Where each intercept and constant parameter lies, and its `Role.meaning`.
    pools : Pools, optional
        If every coefficient is linear in the position, given the SDs.
    """

    transforms: tuple[Transform, ...]
    likelihood: Likelihood
    inputs: int
    start: np.ndarray
    scale: np.ndarray
    variables: Callable[[np.ndarray], dict[str, np.ndarray]]
    groups: list[slice] = field(default_factory=list)
    levels: dict[int, str] = field(default_factory=dict)
    pools: Pools | None = None


def of_rows(rows: TrainingRows) -> Target:
    """Return a design's fast density, or raise `Unpackable`."""
    design = rows.design
    if design.options.potentials:
        raise Unpackable("it has potentials")
    known = information.of_terms(design, rows.columns, rows.observed)
    known |= information.of_joints(design, rows.columns, rows.observed)
    blocks = [block.pack(known) for block in design.blocks]
    by_name = {each.name: each for block in blocks for each in block.elements}
    terms = {term.variable: term for term in rows.slices}
    elements = [by_name[name] for name in dict.fromkeys([*terms, *by_name])]
    edges = np.cumsum([0, *(math.prod(each.shape) for each in elements)]).tolist()
    slices = {each.name: slice(*edges[i : i + 2]) for i, each in enumerate(elements)}
    constants = [n for n, term in terms.items() if isinstance(term, Constant) and term.is_positive]
    for name in (name for name in constants if not by_name[name].logged):
        raise Unpackable(f"the prior of {name!r} allows negative values")
    as_logs = constants + [each.name for each in elements if each.logged and each.name not in terms]

    def joined(value: Callable[[Elements], Any], kind: type = float) -> np.ndarray:
        parts = [np.broadcast_to(value(each), each.shape).ravel() for each in elements]
        return np.concatenate(parts).astype(kind)

    forms, a, c = joined(lambda e: e.form, np.int64), joined(lambda e: e.a), joined(lambda e: e.c)
    singles = np.flatnonzero((forms != packed.POOLED) & (forms != packed.JOINT))
    positive = np.flatnonzero(joined(lambda e: e.logged and e.name not in as_logs))
    b = joined(lambda e: e.b)[singles]
    transforms = [Singles(singles, forms[singles], a[singles], b, c[singles], positive).transform]
    log_sds = joined(lambda e: slices[e.pool[0]].start + e.pool[1] if e.pool else 0, np.int64)
    pools = Pools(_runs(np.where(forms == packed.POOLED, log_sds, -1)), a, c)
    if len(pools.runs):
        transforms.append(pools.transform)
    followed = np.r_[0:0, *(rows.slices[term] for term in information.followed(design))]
    joints = [joint for block in blocks for joint in block.joints]
    transforms += [correlated.transform(joint, slices, a, followed) for joint in joints]

    def variables(values: np.ndarray) -> dict[str, np.ndarray]:
        draws = {name: values[where] for name, where in slices.items()}
        draws |= {name: np.exp(draws[name]) for name in as_logs}
        for block in design.blocks:
            block.finish(draws)
        return draws

    return Target(
        tuple(transforms),
        rows.likelihood(),
        rows.size,
        joined(lambda e: e.start),
        joined(lambda e: e.width),
        variables,
        groups=[slices[term.label] for term in design.groups],
        levels={
            slices[name].start: design.roles[term.parameter].meaning
            for name, term in terms.items()
            if not term.plan.parts + term.plan.grouping
        },
        pools=None if joints else pools,
    )


def _runs(log_sds: np.ndarray) -> np.ndarray:
    """Return `Pools.runs`, given where each element's log SD lies; -1 if it has none."""
    runs = []
    for log_sd in np.unique(log_sds[log_sds >= 0]):
        # A pool is a stretch of a smooth's coefficients, or one column of some groups' effects.
        own = np.flatnonzero(log_sds == log_sd)
        runs.append((log_sd, own[0], own[-1] + 1, own[1] - own[0] if len(own) > 1 else 1))
    return np.array(runs, np.int64).reshape(-1, 4)


def of_graph(model: "FlatModel", groups: list[str]) -> Target:
    """Return a PyMC model's whole density as a likelihood. ``groups`` name its group effects."""
    from bambi_sas.graphs import kernels

    size, slices = len(model.start), model.slices
    where = [slices[n] for name in groups for n in (name, f"{name}_raw") if n in slices]
    likelihood = Likelihood((kernels.whole_density(model),))
    return Target((), likelihood, size, model.start, np.ones(size), model.variables, where)
