"""The likelihood with each group's effects integrated out, by adaptive quadrature.

A group's effects are ``L w``, where ``w`` is standard normal. A normal working likelihood, with
information ``H`` and slope ``h`` at zero, places the nodes (Liu and Pierce 1994): they are at
``w = centre + M'^-1 x``, as in `correlated`. The ``x`` are a rank-1 lattice in the unit cube,
shifted at random (Cranley and Patterson 1976) and stretched over all of space. So the estimate is
unbiased wherever the nodes lie, and a node that is picked by its mass is a draw of the effects.

A *bundle* of groups fills the lanes of the kernels, one to a lane. Its first block has each
group's first row, and so on. Small matrices are laid out as in `stacks`.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from bambi_sas.engine import layout, regression, stacks
from bambi_sas.engine.layout import Layout
from bambi_sas.engine.regression import Extension
from bambi_sas.native import lanes, simd
from bambi_sas.native.lanes import BLOCK, FIRST, OUT, SAME_SHAPE, SLOPE, STEP
from bambi_sas.native.routines import call

# Draws whose predictors are found together, while a block's columns are in the cache.
_TOGETHER = 8
# For v in (-1, 1), x = _REACH * v / (1 - v**2) ** 0.25. Of the normal, logistic and algebraic maps,
# this erred least on skewed and peaked groups; and its tails, those of a t with 4 degrees of
# freedom, reach a second mode.
_REACH = 2.6


class Bundles(NamedTuple):
    """One factor's groups, with ``k`` effects each.

    Attributes
    ----------
    edges : ndarray, shape (bundles + 1,)
        Where each one's blocks start.
    sizes : ndarray, shape (bundles,)
        The number of its groups.
    loadings : ndarray, shape (blocks, k, BLOCK)
        What each effect is multiplied by in each row.
    parameters : ndarray, shape (k,)
        The predictor that each effect is in, in rising order.
    entries : ndarray, shape (k, k)
        Where the lower triangle of the effects' covariance lies among the inputs; -1 for a zero.
    weights : ndarray, shape (bundles, BLOCK)
        What multiplies each group's log-likelihood.
    """

    edges: np.ndarray
    sizes: np.ndarray
    loadings: np.ndarray
    parameters: np.ndarray
    entries: np.ndarray
    weights: np.ndarray


class Nodes(NamedTuple):
    """Each bundle's rule.

    Attributes
    ----------
    counts : ndarray, shape (bundles,)
    generators : ndarray, shape (bundles, k)
        The step from one point of the lattice to the next.
    information : ndarray, shape (bundles, k, k, BLOCK)
    slopes, follows : ndarray, shapes (bundles, k, BLOCK) and (bundles, k, k, BLOCK)
        ``h = slopes - follows @ t``, where ``t`` sums the loadings times the rest of the predictor.
        So the nodes make up for any change in the shared coefficients.
    uniforms : ndarray, shape (draws or 1, bundles, k + 1, BLOCK)
        The lattice's shift, and a number that picks a node.
    """

    counts: np.ndarray
    generators: np.ndarray
    information: np.ndarray
    slopes: np.ndarray
    follows: np.ndarray
    uniforms: np.ndarray


class ByGroup(NamedTuple):
    """Where to write what is found of each group.

    Attributes
    ----------
    values : ndarray, shape (any, draws)
    first : int
        The column for the first draw.
    places : ndarray, shape (bundles, findings, BLOCK)
        The row for each finding, or -1. The findings are the first few of: a draw of the effects;
        the log-likelihood; ``t``; and the posterior means of ``w`` and of ``w w'``.
    """

    values: np.ndarray
    first: int
    places: np.ndarray


@functools.cache
def generator(count: int, k: int) -> np.ndarray:
    """Return the step of the Korobov lattice of ``count`` points that are furthest apart."""
    steps = np.arange(1, 2 if k == 1 else count // 2 + 1)[:, None] ** np.arange(k) % count
    points = np.arange(1, count // 2 + 1)[:, None, None] * steps % count
    nearest = np.sum(np.minimum(points, count - points) ** 2, axis=2).min(axis=0)
    return steps[nearest.argmax()] / count


class Sweep(NamedTuple):
    """Working arrays for one bundle. The last axis of each runs over its groups.

    Attributes
    ----------
    t, centre : ndarray, shape (k, BLOCK)
    inverse : ndarray, shape (k, k, BLOCK)
        Of ``M``.
    w, effects, grad_effects : ndarray, shape (nodes, k, BLOCK)
    log_p, masses : ndarray, shape (nodes, BLOCK)
        The log posterior density, up to a constant; and each node's share of the integral.
    """

    t: np.ndarray
    centre: np.ndarray
    inverse: np.ndarray
    w: np.ndarray
    effects: np.ndarray
    grad_effects: np.ndarray
    log_p: np.ndarray
    masses: np.ndarray


@simd.strict
def integrate(
    inputs: np.ndarray,
    results: np.ndarray,
    more: Extension,
    data: Layout,
    groups: Bundles,
    nodes: Nodes,
    by_group: ByGroup,
) -> None:
    """Add the groups' log-likelihood, as `likelihood.part` describes."""
    k, gradients = len(groups.parameters), results.shape[1] > 1
    coefficients, roots = regression.extended(inputs, more), _roots(inputs, groups.entries)
    grad_coefficients = np.zeros((len(inputs), coefficients.shape[1] if gradients else 0))
    grad_white, work = np.zeros((len(inputs), k, k)), lanes.buffer(more.parameters)
    for bundle, count in enumerate(nodes.counts):
        blocks, size = range(groups.edges[bundle], groups.edges[bundle + 1]), groups.sizes[bundle]
        sweep, logs, weights = _room(k, count), np.zeros(BLOCK), groups.weights[bundle]
        stored = np.empty((min(len(inputs), _TOGETHER), len(blocks), more.parameters, BLOCK))
        for draw in range(len(inputs) if count else 0):
            if draw % _TOGETHER == 0:
                _predict(stored, work, coefficients[draw : draw + _TOGETHER], blocks, data)
            root, uniforms = roots[0, draw], nodes.uniforms[draw % len(nodes.uniforms), bundle]
            predictors = stored[draw % _TOGETHER]
            _sum_predictors(sweep.t, predictors, blocks, data, groups)
            _place(sweep, root, uniforms, bundle, nodes)
            for slot, block in enumerate(blocks):
                _read_block(sweep, work, predictors[slot], block, False, data, groups)
            _normalise(sweep, logs)
            for g in range(size):
                logs[g] *= weights[g]
                results[draw, 0] += logs[g]
            if len(by_group.values):
                _describe(sweep, logs, uniforms[k], draw, bundle, by_group)
            if gradients:
                sweep.grad_effects.fill(0.0)
                for node in range(count):
                    for g in range(BLOCK):
                        sweep.masses[node, g] *= weights[g]
                for slot, block in enumerate(blocks):
                    _read_block(sweep, work, predictors[slot], block, True, data, groups)
                follows = nodes.follows[bundle]
                grad_t = _through_nodes(sweep, grad_white[draw], root, follows, weights[:size])
                _add_rows(predictors, work, grad_coefficients[draw], grad_t, blocks, data, groups)
    for draw in range(len(inputs) if gradients else 0):
        regression.add_unextended(grad_coefficients[draw], results[draw, 1:], more)
        _add_covariance(results[draw, 1:], grad_white[draw], roots[1, draw], groups.entries)


@simd.strict
def _roots(inputs: np.ndarray, entries: np.ndarray) -> np.ndarray:
    """Return ``L`` and its inverse, as (2, draws, k, k); NaN unless it is positive definite."""
    k = len(entries)
    stack = np.zeros((2, k, k, len(inputs)))
    for draw in range(len(inputs)):
        for i in range(k):
            for j in range(i + 1):
                stack[0, i, j, draw] = inputs[draw, entries[i, j]] if entries[i, j] >= 0 else 0.0
    stacks.cholesky(stack[0], stack[1])
    return np.ascontiguousarray(stack.transpose(0, 3, 1, 2))


@simd.strict
def _room(k: int, count: int) -> Sweep:
    small, by_effect = np.zeros((2 + k, k, BLOCK)), np.zeros((3, count, k, BLOCK))
    w, effects, slopes, by_node = (
        by_effect[0],
        by_effect[1],
        by_effect[2],
        np.zeros((2, count, BLOCK)),
    )
    return Sweep(small[0], small[1], small[2:], w, effects, slopes, by_node[0], by_node[1])


@simd.strict
def _predict(
    predictors: np.ndarray, work: np.ndarray, coefficients: np.ndarray, blocks: range, data: Layout
) -> None:
    """Fill in the predictors without the effects, as (draws, blocks, parameters, BLOCK)."""
    for slot, block in enumerate(blocks):
        for draw in range(len(coefficients)):
            regression.fill_predictors(work, coefficients[draw], block, predictors.shape[2], data)
            for p in range(predictors.shape[2]):
                for g in range(data.blocks[block, layout.ROWS]):
                    predictors[draw, slot, p, g] = work[np.uint64(FIRST + STEP * p + g)]


@simd.strict
def _sum_predictors(
    t: np.ndarray, predictors: np.ndarray, blocks: range, data: Layout, groups: Bundles
) -> None:
    t.fill(0.0)
    for slot, block in enumerate(blocks):
        rows, weights = data.blocks[block, layout.ROWS], data.blocks[block, layout.FIRST_COLUMN]
        for j, p in enumerate(groups.parameters):
            for g in range(rows):
                loading = data.columns[weights, g] * groups.loadings[block, j, g]
                t[j, g] += loading * predictors[slot, p, g]


@simd.strict
def _place(sweep: Sweep, root: np.ndarray, shifts: np.ndarray, bundle: int, nodes: Nodes) -> None:
    """Fill in the nodes, with their prior densities, and with their volumes as their masses."""
    t, centre, inverse, w, effects, _, log_p, volumes = sweep
    k, vectors = len(root), np.zeros((2, len(root), BLOCK))
    h, x = vectors[0], vectors[1]
    for i in range(k):
        stacks.add_scaled(h[i], nodes.slopes[bundle, i], 1.0)
        for j in range(k):
            stacks.add_product(h[i], nodes.follows[bundle, i, j], t[j], -1.0)
    factor_inverse = stacks.factorised(nodes.information[bundle], root)[2]
    for i in range(k):
        for j in range(k):
            lanes.copy(inverse[i, j], 0, factor_inverse[i, j], 0, BLOCK)
    centre.fill(0.0)
    stacks.add_by_root(x, root, h, True)
    stacks.add_solved(centre, inverse, x)
    effects.fill(0.0)
    log_p.fill(-0.5 * k * math.log(2 * math.pi))
    volumes.fill(1.0 / len(w))
    for node in range(len(w)):
        for j in range(k - 1, -1, -1):
            point = node * nodes.generators[bundle, j] % 1.0
            for g in range(BLOCK):
                u = point + shifts[j, g]
                v = 2.0 * u - (3.0 if u >= 1.0 else 1.0)
                reciprocal = 1.0 / max(1.0 - v * v, 1e-16)
                stretch = _REACH * math.sqrt(math.sqrt(reciprocal))
                volumes[node, g] *= stretch * (2.0 + v * v * reciprocal) * inverse[j, j, g]
                x[j, g] = v * stretch
            for g in range(BLOCK):
                w[node, j, g] = centre[j, g] + inverse[j, j, g] * x[j, g]
            for i in range(j + 1, k):
                for g in range(BLOCK):
                    w[node, j, g] += inverse[i, j, g] * x[i, g]
            for g in range(BLOCK):
                log_p[node, g] -= 0.5 * w[node, j, g] * w[node, j, g]
            for i in range(j, k):
                entry = root[i, j]
                for g in range(BLOCK):
                    effects[node, i, g] += entry * w[node, j, g]


@simd.strict
def _read_block(
    sweep: Sweep,
    work: np.ndarray,
    predictors: np.ndarray,
    block: int,
    gradients: bool,
    data: Layout,
    groups: Bundles,
) -> None:
    """Add a block's rows to each node's density; or, given the masses, find their gradients.

    The rows' mean gradients in their ``predictors`` then take the place of those.
    """
    _, _, _, _, effects, grad_effects, log_p, masses = sweep
    rows, parameters = data.blocks[block, layout.ROWS], len(predictors)
    weights, loadings = (
        data.columns[data.blocks[block, layout.FIRST_COLUMN]],
        groups.loadings[block],
    )
    regression.fill_known(work, block, data)
    for p in range(parameters):
        for g in range(rows):
            work[np.uint64(FIRST + STEP * p + g)] = predictors[p, g]
    means = np.zeros((parameters, BLOCK * gradients))
    for node in range(len(effects)):
        for j, p in enumerate(groups.parameters):
            lane, is_first = FIRST + STEP * p, j == 0 or p != groups.parameters[j - 1]
            for g in range(rows):
                base = predictors[p, g] if is_first else work[np.uint64(lane + g)]
                work[np.uint64(lane + g)] = base + loadings[j, g] * effects[node, j, g]
        call(data.kernels[data.blocks[block, layout.KIND]], work, rows, gradients)
        work[SAME_SHAPE] = groups.parameters[-1] == 0
        if not gradients:
            for g in range(rows):
                own = weights[g] * work[OUT + g]
                log_p[node, g] += own if weights[g] > 0.0 else 0.0
            continue
        # Padding, and nodes with no mass, may have infinite slopes.
        for p in range(parameters):
            for g in range(rows):
                lane = FIRST + STEP * p + SLOPE
                slope = masses[node, g] * work[np.uint64(lane + g)]
                slope = slope if masses[node, g] * weights[g] > 0.0 else 0.0
                work[np.uint64(lane + g)] = slope
                means[p, g] += slope
        for j, p in enumerate(groups.parameters):
            for g in range(rows):
                slope = work[np.uint64(FIRST + STEP * p + SLOPE + g)]
                grad_effects[node, j, g] += weights[g] * loadings[j, g] * slope
    work[SAME_SHAPE] = False
    for p in range(parameters):
        lanes.copy(predictors[p], 0, means[p], 0, means.shape[1])


@simd.strict
def _normalise(sweep: Sweep, logs: np.ndarray) -> None:
    """Give the log of each group's integral, and turn the volumes into shares of it."""
    log_p, masses, totals = sweep.log_p, sweep.masses, np.zeros(BLOCK)
    logs.fill(-1e300)
    # Each comparison is false for NaN too.
    for node in range(len(log_p)):
        for g in range(BLOCK):
            logs[g] = log_p[node, g] if log_p[node, g] > logs[g] else logs[g]
    for node in range(len(log_p)):
        for g in range(BLOCK):
            gap = log_p[node, g] - logs[g]
            masses[node, g] *= simd.exp(gap) if gap > -100.0 else 0.0
            totals[g] += masses[node, g]
    for g in range(BLOCK):
        logs[g], totals[g] = logs[g] + simd.whole_log(totals[g]), 1.0 / totals[g]
    for node in range(len(log_p)):
        for g in range(BLOCK):
            masses[node, g] *= totals[g]


@simd.strict
def _describe(
    sweep: Sweep, logs: np.ndarray, uniforms: np.ndarray, draw: int, bundle: int, by_group: ByGroup
) -> None:
    """Write down one bundle's findings."""
    t, _, _, w, effects, _, _, masses = sweep
    k, places = len(t), by_group.places[bundle]
    out, passed = np.zeros((max(len(places), 1 + k), BLOCK)), np.zeros(BLOCK)
    stacks.add_scaled(out[k], logs, 1.0)
    for node in range(len(w)):
        for j in range(k):
            for g in range(BLOCK):
                is_reached = (passed[g] <= uniforms[g]) & (masses[node, g] > 0.0)
                out[j, g] = effects[node, j, g] if is_reached else out[j, g]
        for g in range(BLOCK):
            passed[g] += masses[node, g]
    for i in range(k if len(out) > 1 + k else 0):
        stacks.add_scaled(out[1 + k + i], t[i], 1.0)
        for node in range(len(w)):
            passed.fill(0.0)
            stacks.add_product(passed, masses[node], w[node, i], 1.0)
            stacks.add_scaled(out[1 + 2 * k + i], passed, 1.0)
            for j in range(k):
                stacks.add_product(out[1 + (3 + j) * k + i], passed, w[node, j], 1.0)
    for i in range(len(places)):
        for g in range(BLOCK):
            if places[i, g] >= 0:
                by_group.values[places[i, g], by_group.first + draw] = out[i, g]


@simd.strict
def _through_nodes(
    sweep: Sweep, grad_white: np.ndarray, root: np.ndarray, follows: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Add the gradient in the covariance of ``w``, and return that in ``t``.

    This is Fisher's identity, plus terms that come from moving the nodes. Those are in ``r``, the
    slope of the log posterior. They are zero but for the rule's error, most of which they cancel.
    """
    _, centre, inverse, w, _, grad_effects, _, masses = sweep
    k, work = len(root), np.zeros((5 + 2 * len(root), len(root), BLOCK))
    # The posterior means of r, of w w', and of (w + centre) r'.
    r, mean_r, squares, products = work[0], work[1], work[5 : 5 + k], work[5 + k :]
    for node in range(len(w)):
        r.fill(0.0)
        stacks.add_by_root(r, root, grad_effects[node], True)
        for i in range(k):
            stacks.add_product(r[i], masses[node], w[node, i], -1.0)
            stacks.add_scaled(mean_r[i], r[i], 1.0)
            for j in range(k):
                for g in range(BLOCK):
                    squares[j, i, g] += masses[node, g] * w[node, i, g] * w[node, j, g]
                    products[j, i, g] += r[i, g] * (w[node, j, g] + centre[j, g])
    for j in range(k):
        for g in range(len(weights)):
            squares[j, j, g] -= weights[g]
            products[j, j, g] += weights[g]
        stacks.add_solved(squares[j], inverse, products[j])
        for i in range(k):
            for g in range(len(weights)):
                grad_white[i, j] += 0.5 * squares[j, i, g]
    solved, grad_h, grad_t = work[2], work[3], work[4]
    stacks.add_solved(solved, inverse, mean_r)
    stacks.add_by_root(grad_h, root, solved, False)
    for i in range(k):
        for j in range(k):
            stacks.add_product(grad_t[j], follows[i, j], grad_h[i], -1.0)
    return grad_t


@simd.strict
def _add_rows(
    slopes: np.ndarray,
    work: np.ndarray,
    gradient: np.ndarray,
    grad_t: np.ndarray,
    blocks: range,
    data: Layout,
    groups: Bundles,
) -> None:
    """Add the gradient in the coefficients, given those in the predictors and in ``t``."""
    for slot, block in enumerate(blocks):
        for j, p in enumerate(groups.parameters):
            stacks.add_product(slopes[slot, p], groups.loadings[block, j], grad_t[j], 1.0)
        for p in range(slopes.shape[1]):
            lanes.copy(work, FIRST + STEP * p + SLOPE, slopes[slot, p], 0, BLOCK)
        regression.add_gradient(work, gradient, block, data)


@simd.strict
def _add_covariance(
    gradient: np.ndarray, grad_white: np.ndarray, inverse_root: np.ndarray, entries: np.ndarray
) -> None:
    """Turn a gradient in the covariance of ``w`` into one in that of the effects, and add it."""
    k = len(entries)
    for i, j, a, b in np.ndindex(k, k, k, k):
        entry = entries[max(i, j), min(i, j)]
        if entry >= 0:
            gradient[entry] += inverse_root[a, i] * grad_white[a, b] * inverse_root[b, j]
