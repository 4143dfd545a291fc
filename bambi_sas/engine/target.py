"""A posterior density of one vector, the *position*: transforms, then a likelihood.

The transforms turn the position into *values*, which are the model's variables end to end, with the
coefficients first. SDs and positive constants stay as their logarithms, and correlations as the
inverse hyperbolic tangents of partial ones.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bambi_sas.design import information, packed
from bambi_sas.design.monotone import Monotone, Ordinal
from bambi_sas.design.packed import Elements, Unpackable
from bambi_sas.design.serial import SHARES, Visits
from bambi_sas.design.terms import Constant
from bambi_sas.engine import correlated
from bambi_sas.engine.copula import Copula
from bambi_sas.engine.likelihood import Likelihood
from bambi_sas.engine.marginal import Factor, Marginal
from bambi_sas.engine.monotone import Bent, Slopes, Sticks
from bambi_sas.engine.priors import Pools, Singles
from bambi_sas.engine.ridges import Ridges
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
        If every coefficient but the ``positive`` is linear in the position, given the SDs.
    to_inputs : tuple of Transform
        If a factor is integrated out, the steps from its log SDs and partial correlations to
        the covariance that the likelihood takes; and those to any monotone smooth's slopes.
    least_steps : ndarray, shape (inputs,), optional
        If a term is monotone, how far each input may move where the position hardly moves it.
    bent : list of Bent
        The curves of any monotone smooths.
    positive : ndarray
        Where the coefficients lie that are sampled by their logarithms.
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
    to_inputs: tuple[Transform, ...] = ()
    least_steps: np.ndarray | None = None
    bent: list[Bent] = field(default_factory=list)
    positive: np.ndarray = field(default_factory=lambda: np.empty(0, int))

    @property
    def is_monotone(self) -> bool:
        """Whether any term is monotone."""
        return self.least_steps is not None

    def with_pools(self, pools: Pools) -> "Target":
        """Return it with other units for the pooled elements, whose step follows the singles'."""
        singles, _, *others = self.transforms
        return replace(self, transforms=(singles, pools.transform, *others), pools=pools)


def of_rows(
    rows: TrainingRows, factor: Factor | None = None, visits: Visits | None = None
) -> Target:
    """Return a design's fast density, with any ``factor`` integrated out; or raise `Unpackable`.

    ``visits`` are those of the rows, if the design has a copula.
    """
    design, integrated = rows.design, factor.blocks if factor else {}
    if design.options.potentials:
        raise Unpackable("it has potentials")
    sampled = [block for block in design.blocks if block not in integrated]
    known = information.of_terms(design, rows.columns, rows.observed)
    known |= information.of_joints(design, rows.columns, rows.observed, sampled)
    blocks = {block: block.pack(known) for block in design.all_blocks}
    gone, rows = ({t.label for t in factor.terms}, factor.rest) if factor else (set(), rows)
    by_name = {e.name: e for block in blocks.values() for e in block.elements if e.name not in gone}
    terms = {term.variable: term for term in rows.slices}
    # As `Factor.entries` has them: each block's SDs, and then its correlations.
    spreads = {block: [name for name in block.variables if name in by_name] for block in integrated}
    of_copula = (name for block in design.serial_blocks for name in block.variables)
    inputs = [*terms, *itertools.chain(*spreads.values()), *of_copula]
    elements = [by_name[name] for name in dict.fromkeys([*inputs, *by_name])]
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
    for term in (term for term in rows.slices if isinstance(term, Ordinal)):
        firsts = np.r_[rows.slices[term]][:: term.steps].copy()
        transforms.append(
            Sticks(firsts, term.steps, term.block().mean.pack({}).elements[0].logged).transform
        )
    followed = np.r_[0:0, *(rows.slices[term] for term in information.followed(design))]
    joints = [joint for block in sampled for joint in blocks[block].joints]
    transforms += [correlated.transform(joint, slices, a, followed) for joint in joints]

    if SHARES in slices and design.serial:
        transforms.insert(0, Ridges(slices[SHARES].start).transform)

    def variables(values: np.ndarray) -> dict[str, np.ndarray]:
        draws = {name: values[where] for name, where in slices.items()}
        draws |= {name: np.exp(draws[name]) for name in as_logs}
        for block in blocks:
            block.finish(draws)
        return draws

    smooths = [term for term in rows.slices if isinstance(term, Monotone)]
    bent = [
        Bent(slice(own[0], own[-1] + 1), term.knee, c[own])
        for term in smooths
        if term.prior.is_pooled
        for own in np.split(np.r_[rows.slices[term]], len(term.slopes))
    ]
    to_inputs = [
        Slopes(rows.slices[term].start, term.slopes, np.array([term.knee])).transform
        for term in smooths
    ]
    for names in spreads.values():
        own = np.r_[*(slices[name] for name in names if by_name[name].logged)]
        to_inputs.append(correlated.Covariance(own, own[-1] + 1).transform)
    return Target(
        tuple(transforms),
        Marginal.of(factor) if factor else Copula.of(rows, visits) if visits else rows.likelihood(),
        edges[len(inputs)],
        joined(lambda e: e.start),
        joined(lambda e: e.width),
        variables,
        groups=[slices[term.label] for term in design.groups if term.label not in gone],
        levels={
            slices[name].start: design.roles[term.parameter].meaning
            for name, term in terms.items()
            if not term.plan.parts + term.plan.grouping
        },
        pools=None if joints else pools,
        to_inputs=tuple(to_inputs),
        least_steps=_least_steps(rows, edges[len(inputs)]),
        bent=bent,
        positive=positive,
    )


def _least_steps(rows: TrainingRows, inputs: int) -> np.ndarray | None:
    """Return a part of each monotone coefficient's SD, were all the others known."""
    found, by_row = np.zeros(inputs), information.by_row(rows.design, rows.observed)
    for term in (term for term in rows.slices if isinstance(term, Monotone | Ordinal)):
        known = information.of_columns(rows.columns[term], by_row[term.parameter], term.weights)
        found[rows.slices[term]] = 0.3 / np.sqrt(np.maximum(known, 1e-6 * known.max()))
    return found if found.any() else None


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
