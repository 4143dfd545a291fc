"""Integrate over the effects of groups that are not known. See docs/groups.md.

However many terms there are, they move each row's predictors by one normal vector, with an element
for each parameter. Quadrature nodes along those few directions (Gauss-Hermite, or the trapezoid
rule) turn the population into a finite mixture.

Where groups differ far more than their own rows do, the location would need hundreds of nodes. Then
the roles are swapped: the nodes run along the family's errors, and each is blurred by the location.
"""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bambi_sas.posterior import small
from bambi_sas.posterior.batch import RowBatch

# Summaries of a mixture use about this many draws, since each costs as much as its nodes.
DRAWS = 500
# Nodes times rows times draws at a time, which stay in the processor's last cache.
_BLOCK_SIZE = 2**18
# The location's nodes must be no further apart than the distribution of one group is wide.
_COUNTS = np.array([9, 15, 21, 31, 45, 67, 101, 151, 227, 341])
# In SDs. The normal has 3e-7 beyond.
_REACH = 5.0


def varying(block: RowBatch) -> list[str]:
    """Return the parameters that differ between groups."""
    return [name for name in block.predictors if (name, name) in (block.covariance or {})]


def roots(block: RowBatch, names: list[str]) -> np.ndarray:
    """Return the Cholesky factor of some predictors' covariance, as (rows, names, names, draws)."""
    known, matrix = (
        block.covariance or {},
        np.empty((block.shape[0], *[len(names)] * 2, block.shape[1])),
    )
    for (i, first), (j, second) in itertools.product(enumerate(names), repeat=2):
        matrix[:, i, j] = known.get((min(first, second), max(first, second)), 0.0)
    return small.cholesky(matrix)


def shifts(root: np.ndarray, names: list[str], normals: Any) -> dict[str, Any]:
    """Return each predictor's group effect, given a standard normal for each column of a root."""
    return {
        name: sum(root[:, i, j] * normals[j] for j in range(i + 1)) for i, name in enumerate(names)
    }


def is_normal(block: RowBatch) -> bool:
    """Say whether the population is itself normal."""
    design = block.source.design
    is_plain = design.response.family == "gaussian" and design.link("mu").name == "identity"
    is_whole = bool(np.isinf(block.source.bounds[:2, block.rows]).all())
    return is_plain and is_whole and design.link("sigma").name == "log" and varying(block) == ["mu"]


def widened(block: RowBatch) -> RowBatch:
    """Return a normal population."""
    assert block.covariance is not None
    ratio = block.covariance["mu", "mu"] * np.exp(-2 * block.predictors["sigma"])
    return block.moved({"sigma": 0.5 * np.log1p(ratio)})


@functools.cache
def rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return nodes and weights for a standard normal: Gauss-Hermite if few, else evenly spaced."""
    if count <= _COUNTS[0]:
        nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    else:
        nodes = np.linspace(-_REACH, _REACH, count)
        weights = np.exp(-0.5 * nodes**2)
    return nodes, weights / weights.sum()


def _needed(ratio: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Return each row's nodes, given how many of its own SDs a component moves for each unit."""
    ratio = np.nan_to_num(np.broadcast_to(ratio, shape), posinf=1e6).mean(axis=1)
    needed = np.where(ratio < 0.6, 0, 2 * _REACH * np.hypot(1, ratio))
    return _COUNTS[np.minimum(np.searchsorted(_COUNTS, needed), len(_COUNTS) - 1)]


def _counts(few: RowBatch) -> np.ndarray:
    """Return how many nodes each row needs for each parameter."""
    assert few.covariance is not None
    names, law, first = varying(few), few.moved({}).predictive.law, _COUNTS[0]
    if names[0] == "mu":
        nudged = few.moved({"mu": 1e-3 * np.sqrt(few.covariance["mu", "mu"])}).predictive.law
        ratio = 1e3 * np.abs(nudged.score(law.quantile(0.0)))
        # Some groups are narrower than the typical one.
        first = _needed(ratio * _scale_factor(few), few.shape)
    others = [
        7 if i == 0 or name == few.source.design.response.zeros else 3
        for i, name in enumerate(names[1:])
    ]
    return np.column_stack([np.broadcast_to(count, few.shape[0]) for count in (first, *others)])


def _scale_factor(few: RowBatch) -> Any:
    """Return the factor by which one SD of the groups changes the width."""
    assert few.covariance is not None
    return np.exp(sum(np.sqrt(few.covariance[name, name]) for name in varying(few)[1:2]))


def _swapped_counts(few: RowBatch, counts: np.ndarray) -> np.ndarray:
    """Return the nodes for the errors and for each parameter but the location, if that can be."""
    design, (first, *others) = few.source.design, varying(few)
    link = design.link("mu")
    is_usual = link.name == design.family.roles["mu"].link and design.family.blurred is not None
    if first != "mu" or not is_usual or np.isfinite(few.source.bounds[:2, few.rows]).any():
        return counts
    root, law = roots(few, [*others, "mu"]), few.moved({}).law
    errors = np.array([link.forward(law.quantile(z)) for z in (-3.5, -2.5, 2.5, 3.5)])
    slope = np.max(errors[1::2] - errors[::2], axis=0) * _scale_factor(few) ** 2
    found = [_needed(slope / root[:, -1, -1], few.shape)]
    for j, count in enumerate(counts.T[1:]):
        # An effect that is correlated with the location's carries a part of it.
        ratio = np.abs(root[:, -1, j]) / root[:, -1, -1]
        found.append(np.maximum(count, _needed(2 * ratio, few.shape) * ratio.any()))
    return np.column_stack(found)


def grid(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes and weights of a product of rules."""
    rules = [rule(int(count)) for count in counts]
    nodes = np.array(list(itertools.product(*(nodes for nodes, _ in rules))))
    weights = functools.reduce(np.multiply.outer, (weights for _, weights in rules)).ravel()
    # The corners of the grid hold next to nothing.
    is_kept = (weights > 1e-7 * weights.max()) | (len(counts) == 1)
    return nodes[is_kept], weights[is_kept] / weights[is_kept].sum()


def mixtures(block: RowBatch, may_swap: bool) -> Iterator[tuple[np.ndarray, RowBatch]]:
    """Yield positions among a block's rows, and those rows with nodes in place of a covariance."""
    names, few = varying(block), block.part(draws=slice(None, None, max(block.shape[1] // 16, 1)))
    plain = _counts(few)
    swapped = _swapped_counts(few, plain) if may_swap else plain
    swaps = swapped.prod(axis=1) < plain.prod(axis=1)
    plans = np.column_stack([swaps, np.where(swaps[:, None], swapped, plain)])
    for plan in np.unique(plans, axis=0):
        rows, (nodes, weights) = np.flatnonzero((plans == plan).all(axis=1)), grid(plan[1:])
        normals = nodes.T[..., None, None]
        step = max(_BLOCK_SIZE // (len(nodes) * block.shape[1]), 1)
        for own in np.split(rows, range(step, len(rows), step)):
            part = block.part(own)
            if plan[0]:
                root = roots(part, order := [*names[1:], "mu"])
                blur = normals[0], np.log(root[:, -1, -1])
                part = part.moved(shifts(root, order, [*normals[1:], 0 * normals[0]]), blur=blur)
            else:
                part = part.moved(shifts(roots(part, names), names, normals))
            yield own, replace(part, nodes=nodes, weights=weights)


def integrated(
    block: RowBatch, most_draws: int | None, for_moments: bool
) -> Iterator[tuple[np.ndarray, RowBatch]]:
    """Yield positions among a block's rows, and those rows with the groups integrated out."""
    everyone = np.arange(block.shape[0])
    if not block.covariance:
        yield everyone, block
    elif is_normal(block):
        yield everyone, widened(block)
    else:
        step = max(block.shape[1] // most_draws, 1) if most_draws else 1
        # Moments rest on the errors' far tails, which only the family's own law has.
        yield from mixtures(block.part(draws=slice(None, None, step)), may_swap=not for_moments)
