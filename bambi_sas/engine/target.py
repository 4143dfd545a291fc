"""A posterior density of one vector, the sampler's *position*."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_fn
from pytensor.graph import graph_replace, rewrite_graph

from bambi_sas.design import information, packed
from bambi_sas.design.design import Design
from bambi_sas.design.packed import Elements, Joint, Unpackable
from bambi_sas.design.sparse import Sparse
from bambi_sas.design.terms import Constant, Term
from bambi_sas.engine import correlated, likelihood
from bambi_sas.engine.functions import Function, LazyGraph
from bambi_sas.engine.priors import Priors
from bambi_sas.native import compiler, lanes
from bambi_sas.response.observations import Observations


@dataclass(frozen=True)
class Target:
    """Priors that turn a position into *values*, and a likelihood of the first few of those.

    Attributes
    ----------
    priors : Priors
    joints : Function, optional
        The priors of correlated effects.
    likelihood : Function
    coefficients : int
        How many values it takes.
    start, scale : ndarray
        A plausible position, and the distance over which each element is uncertain.
    slices : dict of str to slice
        Where each variable lies in the position.
    variables : callable
        From values, as elements by draws, to the model's variables. It may overwrite them.
    is_packed : bool
        If not, the "likelihood" is the whole of a PyMC model.
    groups : list of slice
        Where the group effects lie.
    levels : dict of int to str
        Where each intercept and constant parameter lies, and its `Role.meaning`.
    funnels : Function, optional
        What moves a position before anything else reads it.
    """

    priors: Priors
    joints: Function | None
    likelihood: Function
    coefficients: int
    start: np.ndarray
    scale: np.ndarray
    slices: dict[str, slice]
    variables: Callable[[np.ndarray], dict[str, np.ndarray]]
    is_packed: bool = True
    groups: list[slice] = field(default_factory=list)
    levels: dict[int, str] = field(default_factory=dict)
    funnels: Function | None = None


def of_design(
    design: Design,
    columns: dict[Term, Sparse],
    seen: Observations,
) -> Target:
    """Return a design's fast density, or raise `Unpackable`."""
    if design.options.potentials:
        raise Unpackable("it has potentials")
    known = information.of_terms(design, columns, seen)
    known |= information.of_joints(design, columns, seen)
    blocks = [block.pack(known) for block in design.blocks]
    found = {each.name: each for block in blocks for each in block.elements}
    terms = {term.variable: term for term in likelihood.coefficient_slices(design)}
    elements = [*(found[name] for name in terms), *(found[n] for n in found if n not in terms)]
    edges = np.cumsum([0, *(math.prod(each.shape) for each in elements)]).tolist()
    slices = {each.name: slice(*edges[i : i + 2]) for i, each in enumerate(elements)}
    # The likelihood takes a positive constant by its logarithm, and anything else as it is.
    as_logs = [n for n, term in terms.items() if isinstance(term, Constant) and term.is_positive]
    for name in (name for name in as_logs if not found[name].logged):
        raise Unpackable(f"the prior of {name!r} allows negative values")

    def joined(value: Callable[[Elements], Any], kind: type = float) -> np.ndarray:
        parts = [np.broadcast_to(value(each), each.shape).ravel() for each in elements]
        return np.concatenate(parts).astype(kind)

    priors = Priors(
        joined(lambda e: e.form, np.int64),
        joined(lambda e: e.a),
        joined(lambda e: e.b),
        joined(lambda e: e.c),
        joined(lambda e: slices[e.pool[0]].start + e.pool[1] if e.pool else 0, np.int64),
        np.flatnonzero(joined(lambda e: e.logged and e.name not in as_logs)),
    )

    def variables(values: np.ndarray) -> dict[str, np.ndarray]:
        draws = {name: values[where] for name, where in slices.items()}
        draws |= {name: np.exp(draws[name]) for name in as_logs}
        for block in design.blocks:
            block.finish(draws)
        return draws

    joints = [joint for block in blocks for joint in block.joints]
    return Target(
        priors,
        _joints(joints, slices, priors.a, information.followed(design)) if joints else None,
        likelihood.likelihood_of(design, columns, seen),
        edges[len(terms)],
        joined(lambda e: e.start),
        joined(lambda e: e.width),
        slices,
        variables,
        groups=[slices[term.label] for term in design.groups],
        levels={
            slices[name].start: design.roles[term.parameter].meaning
            for name, term in terms.items()
            if not term.plan.parts + term.plan.grouping
        },
    )


def _joints(
    joints: list[Joint], slices: dict[str, slice], means: np.ndarray, followed: list[Term]
) -> Function:
    blocks, used = [], 0
    columns: list[tuple[int, int, int]] = []
    for joint in joints:
        groups, _, size = joint.information.shape
        blocks.append((size, groups, slices[joint.partials].start, len(columns), used))
        used += joint.information.size
        for effects, sds in zip(joint.effects, joint.sds, strict=True):
            width = slices[sds].stop - slices[sds].start
            columns += [
                (slices[sds].start + j, slices[effects].start + j, width) for j in range(width)
            ]
    sums = np.concatenate([np.moveaxis(j.information, 0, -1).ravel() for j in joints])
    table = np.array(columns)
    shared = np.r_[0:0, *(slices[term.variable] for term in followed)].astype(np.int64)
    record = correlated.Joints(np.array(blocks), table, means[table[:, 1]], sums, shared)
    return Function(correlated.correlated, record)


def of_graph(model: pm.Model, groups: list[str]) -> Target:
    """Return a PyMC model's density, compiled afresh. ``groups`` name its group effects."""
    if model.discrete_value_vars:
        raise ValueError("A discrete prior can't be sampled by NUTS. Use inference_method='pymc'.")
    point = make_initial_point_fn(model=model, return_transformed=True)(0)
    values = [model.rvs_to_values[rv] for rv in model.free_RVs]
    starts = [point[value.name] for value in values]
    edges = np.cumsum([0, *(start.size for start in starts)]).tolist()
    slices = {rv.name: slice(*edges[i : i + 2]) for i, rv in enumerate(model.free_RVs)}
    position, size = pt.dvector(), edges[-1]

    def in_terms_of_position(outputs: list) -> list:
        shaped = {
            value: position[where].reshape(start.shape)
            for value, start, where in zip(values, starts, slices.values(), strict=True)
        }
        return graph_replace(outputs, shaped, strict=False)

    def build() -> tuple[list, list]:
        log_p = rewrite_graph(model.logp(), include=("canonicalize", "stabilize"))
        found = pt.concatenate([x.ravel() for x in (log_p, *pt.grad(log_p, values))])
        return [position], in_terms_of_position([found])

    def variables(positions: np.ndarray) -> dict[str, np.ndarray]:
        kept = coefficient_variables(model)
        outputs = in_terms_of_position(model.replace_rvs_by_values(kept))
        expand = pytensor.function([position], outputs, mode="FAST_COMPILE")
        draws = zip(*map(expand, positions.T), strict=True)
        return {v.name: np.reshape(x, (len(x), -1)).T for v, x in zip(kept, draws, strict=True)}

    lines = [
        "def entry(request, inputs, outputs, table):",
        f"count, width = request >> 1, 1 + {size} * (request & 1)",
        f"given = carray(at(inputs), (count, {size}), np.float64)",
        "out = carray(at(outputs), (count, width), np.float64)",
        "for s in range(count): copy(out[s], 0, graph(given[s])[0], 0, width)",
    ]
    compiled = compiler.c_function(
        lanes.SIGNATURE, lines, None, graph=LazyGraph(build), copy=lanes.copy
    )
    zeros = np.zeros(size)
    flat = Priors(
        np.full(size, packed.NORMAL),
        zeros,
        zeros + np.inf,
        zeros,
        zeros.astype(np.int64),
        np.empty(0, np.int64),
    )
    start = np.concatenate([start.ravel() for start in starts])
    where = [slices[n] for name in groups for n in (name, f"{name}_raw") if n in slices]
    return Target(
        flat,
        None,
        Function(None, compiled=compiled),
        size,
        start,
        zeros + 1,
        slices,
        variables,
        False,
        where,
    )


def coefficient_variables(model: pm.Model) -> list:
    """Return a PyMC model's variables, less those with a value for each row."""
    dims = model.named_vars_to_dims
    return [
        v for v in (*model.free_RVs, *model.deterministics) if "__obs__" not in dims.get(v.name, ())
    ]
