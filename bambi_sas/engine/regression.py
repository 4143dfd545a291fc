"""The loop from coefficients to the log-likelihood and its gradient.

A block of rows goes from coefficients to linear predictors, through its kernel, and back to a
gradient while it is still in the processor's cache. One read of the data serves many draws.
"""

from typing import NamedTuple

import numpy as np

from bambi_sas.engine import layout
from bambi_sas.engine.layout import Layout
from bambi_sas.native import lanes, simd
from bambi_sas.native.lanes import BLOCK, FIRST, OUT, SLOPE, STEP, Y
from bambi_sas.native.routines import call

# With more columns than this, a megabyte, the data come from main memory and are worth prefetching.
_MOST_CACHED_COLUMNS = 1000


class Extension(NamedTuple):
    """Further coefficients, such as those of splines: each is linear in a run of the real ones.

    Attributes
    ----------
    runs : ndarray, shape (further, 3)
        The first real coefficient, how many, and where their ``weights`` start.
    weights : ndarray
    constants : ndarray, shape (further,)
    coefficients, parameters : int
        The numbers of real coefficients, and of linear predictors.
    """

    runs: np.ndarray
    weights: np.ndarray
    constants: np.ndarray
    coefficients: int
    parameters: int


class ByRow(NamedTuple):
    """Room for each row's own log-likelihood, as draws by rows. With no draws, none is kept."""

    values: np.ndarray


@simd.summing
def log_likelihood(
    inputs: np.ndarray, results: np.ndarray, more: Extension, data: Layout, by_row: ByRow
) -> None:
    """Add the rows' log-likelihood, as `likelihood.part` describes."""
    gradients, coefficients = results.shape[1] > 1, extended(inputs, more)
    grad_coefficients = np.zeros((len(inputs), coefficients.shape[1] if gradients else 0))
    work = lanes.buffer(more.parameters)
    for block, header in enumerate(data.blocks):
        rows, first = header[layout.ROWS], header[layout.FIRST_COLUMN]
        weights = data.columns[first]
        fill_known(work, block, data)
        for draw in range(len(inputs)):
            fill_predictors(work, coefficients[draw], block, more.parameters, data)
            if draw == 0 and len(data.columns) > _MOST_CACHED_COLUMNS:
                count = header[layout.COLUMNS]
                simd.prefetch(data.columns[first + count : first + 2 * count])
            call(data.kernels[header[layout.KIND]], work, rows, gradients)
            total = 0.0
            for i in range(rows):
                total += work[OUT + i] * weights[i]
            results[draw, 0] += total
            for i in range(rows if len(by_row.values) else 0):
                if data.order[block, i] >= 0:
                    by_row.values[draw, data.order[block, i]] = work[OUT + i] * weights[i]
            if gradients:
                add_gradient(work, grad_coefficients[draw], block, data)
    for draw in range(len(inputs) if gradients else 0):
        add_unextended(grad_coefficients[draw], results[draw, 1:], more)


@simd.summing
def extended(inputs: np.ndarray, more: Extension) -> np.ndarray:
    """Return the real coefficients and then the further ones, as draws by coefficients."""
    coefficients = np.empty((len(inputs), more.coefficients + len(more.runs)))
    for draw in range(len(inputs)):
        lanes.copy(coefficients[draw], 0, inputs[draw], 0, more.coefficients)
        for r, (first, count, at) in enumerate(more.runs):
            run = simd.dot(more.weights[at : at + count], inputs[draw, first : first + count])
            coefficients[draw, more.coefficients + r] = more.constants[r] + run
    return coefficients


@simd.summing
def add_unextended(grad_extended: np.ndarray, gradient: np.ndarray, more: Extension) -> None:
    """Add a gradient in the `extended` coefficients to one in the real ones."""
    for j in range(more.coefficients):
        gradient[j] += grad_extended[j]
    for r, (first, count, at) in enumerate(more.runs):
        slope = grad_extended[more.coefficients + r]
        for j in range(count):
            gradient[np.uint64(first + j)] += more.weights[np.uint64(at + j)] * slope


@simd.inlined
def fill_known(work: np.ndarray, block: int, data: Layout) -> None:
    """Fill the lanes of a block's observations."""
    rows, first = data.blocks[block, layout.ROWS], data.blocks[block, layout.FIRST_COLUMN]
    for j in range(data.blocks[block, layout.KNOWN]):
        for i in range(rows):
            work[np.uint64(Y + j * BLOCK + i)] = data.columns[first + 1 + j, i]


@simd.summing
def fill_predictors(work: np.ndarray, b: np.ndarray, block: int, count: int, data: Layout) -> None:
    """Fill the lanes of ``count`` parameters with a block's design matrix times coefficients."""
    header, x, dense = data.blocks[block], data.columns, data.dense
    # A bit for each parameter whose lane has been written.
    rows, begun = header[layout.ROWS], 0
    for p in range(header[layout.FIRST_PRODUCT], header[layout.LAST_PRODUCT]):
        lane, adds = FIRST + STEP * dense[p, 0], begun >> dense[p, 0] & 1
        begun |= 1 << dense[p, 0]
        j0, j1, j2, j3 = dense[p, 1], dense[p, 2], dense[p, 3], dense[p, 4]
        b0, b1, b2, b3 = b[dense[p, 5]], b[dense[p, 6]], b[dense[p, 7]], b[dense[p, 8]]
        for i in range(rows):
            product = b0 * x[j0, i] + b1 * x[j1, i] + b2 * x[j2, i] + b3 * x[j3, i]
            own = np.uint64(lane + i)
            work[own] = work[own] + product if adds else product
    for parameter in range(count):
        for i in range(0 if begun >> parameter & 1 else rows):
            work[np.uint64(FIRST + STEP * parameter + i)] = 0.0
    end = header[layout.FIRST_COLUMN] + header[layout.COLUMNS]
    for parameter, which, first in data.looked_up:
        lane, j = FIRST + STEP * parameter, end - data.codes.shape[1] + which
        for i in range(rows):
            work[np.uint64(lane + i)] += x[j, i] * b[np.uint64(first) + data.codes[block, which, i]]


@simd.summing
def add_gradient(work: np.ndarray, grad_b: np.ndarray, block: int, data: Layout) -> None:
    """Add the transposed design matrix times the rows' weighted slopes in their predictors."""
    header, x, dense = data.blocks[block], data.columns, data.dense
    rows, weights = header[layout.ROWS], header[layout.FIRST_COLUMN]
    for p in range(header[layout.FIRST_PRODUCT], header[layout.LAST_PRODUCT]):
        lane = FIRST + STEP * dense[p, 0] + SLOPE
        j0, j1, j2, j3 = dense[p, 1], dense[p, 2], dense[p, 3], dense[p, 4]
        g0 = g1 = g2 = g3 = 0.0
        for i in range(rows):
            slope = work[np.uint64(lane + i)] * x[weights, i]
            g0 += slope * x[j0, i]
            g1 += slope * x[j1, i]
            g2 += slope * x[j2, i]
            g3 += slope * x[j3, i]
        grad_b[dense[p, 5]] += g0
        grad_b[dense[p, 6]] += g1
        grad_b[dense[p, 7]] += g2
        grad_b[dense[p, 8]] += g3
    end = weights + header[layout.COLUMNS]
    for parameter, which, first in data.looked_up:
        lane, j = FIRST + STEP * parameter + SLOPE, end - data.codes.shape[1] + which
        for i in range(rows):
            slope = work[np.uint64(lane + i)] * x[weights, i] * x[j, i]
            grad_b[np.uint64(first) + data.codes[block, which, i]] += slope
