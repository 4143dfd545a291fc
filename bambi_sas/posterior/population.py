"""Integrate over the effects of groups that are not known. See docs/groups.md.

However many terms there are, they move each row's predictors by one normal vector, with an element
for each parameter. Nodes along those few directions turn the population into a mixture.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from bambi_sas.posterior.block import Block

# Summaries of a mixture use about this many draws, since each costs as much as its nodes.
DRAWS = 500
_BLOCK_SIZE = 2**18
# The location's nodes must be no further apart than the distribution of one group is wide.
_COUNTS = np.array([9, 15, 21, 31, 45, 67, 101, 151, 227, 341])
_REACH = 5.0


def varying(block: Block) -> list[str]:
    """Return the parameters that differ between groups."""
    return [name for name in block.predictors if (name, name) in (block.covariance or {})]


def roots(block: Block) -> dict[tuple[str, str], np.ndarray]:
    """Return the Cholesky factor of the covariance, which may be singular."""
    names, covariance = varying(block), block.covariance or {}
    found: dict[tuple[str, str], np.ndarray] = {}
    for i, row in enumerate(names):
        for j, column in enumerate(names[: i + 1]):
            rest = covariance.get((column, row), 0.0)
            rest = rest - sum(found[row, name] * found[column, name] for name in names[:j])
            found[row, column] = (
                rest / (found[column, column] + 1e-300) if j < i else np.sqrt(np.maximum(rest, 0))
            )
    return found


def shifts(block: Block, normals: Any) -> dict[str, Any]:
    """Return each predictor's group effect, given a standard normal for each that has one."""
    names, root = varying(block), roots(block)
    return {
        row: sum(root[row, name] * z for name, z in zip(names[: i + 1], normals, strict=False))
        for i, row in enumerate(names)
    }


def is_normal(block: Block) -> bool:
    """Say whether the population is itself normal."""
    design = block.source.design
    is_plain = design.response.family == "gaussian" and design.link("mu").name == "identity"
    is_whole = bool(np.isinf(block.source.bounds[:, block.rows]).all())
    return is_plain and is_whole and design.link("sigma").name == "log" and varying(block) == ["mu"]


def widened(block: Block) -> Block:
    """Return a normal population."""
    assert block.covariance is not None
    return block.moved(
        {
            "sigma": 0.5
            * np.log1p(block.covariance["mu", "mu"] * np.exp(-2 * block.predictors["sigma"]))
        }
    )


@functools.cache
def rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return nodes and weights for a standard normal: Gauss-Hermite if few, else evenly spaced."""
    if count <= _COUNTS[0]:
        nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    else:
        nodes = np.linspace(-_REACH, _REACH, count)
        weights = np.exp(-0.5 * nodes**2)
    return nodes, weights / weights.sum()


def _location_counts(block: Block) -> np.ndarray:
    """Return how many nodes each row's location needs."""
    few = block.part(draws=slice(None, None, max(block.shape[1] // 16, 1)))
    assert few.covariance is not None
    names, law = varying(block), few.moved({}).predictive.law
    nudged = few.moved({"mu": 1e-3 * np.sqrt(few.covariance["mu", "mu"])}).predictive.law
    ratio = 1e3 * np.abs(nudged.score(law.quantile(0.0)))
    if names[1:]:
        # Some groups are narrower than the typical one.
        ratio = ratio * np.exp(np.sqrt(few.covariance[names[1], names[1]]))
    ratio = np.nan_to_num(np.broadcast_to(ratio, few.shape)).mean(axis=1)
    needed = np.where(ratio < 0.6, 0, 2 * _REACH * np.hypot(1, ratio))
    return _COUNTS[np.minimum(np.searchsorted(_COUNTS, needed), len(_COUNTS) - 1)]


def mixtures(block: Block) -> Iterator[tuple[np.ndarray, Block]]:
    """Yield positions among a block's rows, and those rows with nodes in place of a covariance."""
    names = varying(block)
    counts = _location_counts(block) if names[0] == "mu" else np.full(block.shape[0], 9)
    others = [7 if i == 0 or name == "hu" else 3 for i, name in enumerate(names[1:])]
    for count in np.unique(counts):
        rules = [rule(int(each)) for each in (count, *others)]
        nodes = np.array(list(itertools.product(*(nodes for nodes, _ in rules))))
        weights = functools.reduce(np.multiply.outer, (weights for _, weights in rules)).ravel()
        # The corners of the grid hold next to nothing.
        is_kept = (weights > 1e-7 * weights.max()) | (len(names) == 1)
        nodes, weights = nodes[is_kept], weights[is_kept] / weights[is_kept].sum()
        rows = np.flatnonzero(counts == count)
        step = max(_BLOCK_SIZE // (len(nodes) * block.shape[1]), 1)
        for own in np.split(rows, range(step, len(rows), step)):
            part = block.part(own)
            yield (
                own,
                part.moved(shifts(part, nodes.T[..., None, None]), nodes=nodes, weights=weights),
            )


def integrated(block: Block, most_draws: int | None) -> Iterator[tuple[np.ndarray, Block]]:
    """Yield positions among a block's rows, and those rows with the groups integrated out."""
    everyone = np.arange(block.shape[0])
    if not block.covariance:
        yield everyone, block
    elif is_normal(block):
        yield everyone, widened(block)
    else:
        step = max(block.shape[1] // most_draws, 1) if most_draws else 1
        yield from mixtures(block.part(draws=slice(None, None, step)))
