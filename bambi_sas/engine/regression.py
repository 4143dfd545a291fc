"""The loop from coefficients to the log-likelihood and its gradient.

A block goes from coefficients to linear predictors, through its kernel, and back to a gradient
while it is still in the processor's cache. One read of the data serves any number of draws.
"""

from typing import NamedTuple

import numba
import numpy as np

from bambi_sas.engine import layout
from bambi_sas.engine.layout import Layout
from bambi_sas.native import lanes, simd
from bambi_sas.native.lanes import BLOCK, FIRST, OUT, SLOPE, STEP, Y


class Extension(NamedTuple):
    """Further coefficients, such as those of splines: each is linear in a run of the real ones.

    Attributes
    ----------
    runs : ndarray, shape (further, 3)
        The first real coefficient, how many, and where their ``weights`` start.
    weights, constants : ndarray
    sizes : ndarray
        The number of real coefficients, and of parameters.
    """

    runs: np.ndarray
    weights: np.ndarray
    constants: np.ndarray
    sizes: np.ndarray


@simd.summing
def log_likelihood(request: int, inputs: int, outputs: int, more: Extension, data: Layout) -> None:
    """Serve a request as `engine.functions.Function` describes."""
    count, gradients, size = request >> 1, request & 1, more.sizes[0]
    given = numba.carray(simd.at(inputs), (count, size), np.float64)
    out = numba.carray(simd.at(outputs), (count, 1 + size * gradients), np.float64)
    extended = size + len(more.runs)
    b, slopes = np.empty((count, extended)), np.empty((count, extended * gradients))
    for s in range(count):
        out[s, 0] = 0.0
        for j in range(size):
            b[s, j] = given[s, j]
        for j in range(extended * gradients):
            slopes[s, j] = 0.0
        for r in range(len(more.runs)):
            first, at, total = more.runs[r, 0], more.runs[r, 2], more.constants[r]
            for j in range(more.runs[r, 1]):
                total += more.weights[np.uint64(at + j)] * given[s, np.uint64(first + j)]
            b[s, size + r] = total

    work, x, dense, codes = lanes.buffer(more.sizes[1]), data.columns, data.dense, data.codes
    for block in range(len(data.blocks)):
        header = data.blocks[block]
        rows, weights = header[layout.ROWS], header[layout.FIRST_COLUMN]
        end = weights + header[layout.COLUMNS]
        for j in range(header[layout.KNOWN]):
            lanes.copy(work, Y + j * BLOCK, x[weights + 1 + j], 0, rows)
        for s in range(count):
            # A bit for each parameter whose lane has been written.
            begun = 0
            for p in range(header[layout.FIRST_PRODUCT], header[layout.LAST_PRODUCT]):
                lane, adds = FIRST + STEP * dense[p, 0], begun >> dense[p, 0] & 1
                begun |= 1 << dense[p, 0]
                j0, j1, j2, j3 = dense[p, 1], dense[p, 2], dense[p, 3], dense[p, 4]
                b0, b1 = b[s, dense[p, 5]], b[s, dense[p, 6]]
                b2, b3 = b[s, dense[p, 7]], b[s, dense[p, 8]]
                for i in range(rows):
                    product = b0 * x[j0, i] + b1 * x[j1, i] + b2 * x[j2, i] + b3 * x[j3, i]
                    own = np.uint64(lane + i)
                    work[own] = work[own] + product if adds else product
            for parameter in range(more.sizes[1]):
                for i in range(0 if begun >> parameter & 1 else rows):
                    work[np.uint64(FIRST + STEP * parameter + i)] = 0.0
            for p in range(len(data.looked_up)):
                lane, which = FIRST + STEP * data.looked_up[p, 0], data.looked_up[p, 1]
                j, first = end - codes.shape[1] + which, np.uint64(data.looked_up[p, 2])
                for i in range(rows):
                    work[np.uint64(lane + i)] += x[j, i] * b[s, first + codes[block, which, i]]
            # Large data come from main memory, which can deliver the next block while we compute.
            for line in range((end - weights) * BLOCK // 8 if s == 0 and len(x) > 1000 else 0):
                simd.prefetch(simd.address(x) + end * BLOCK * 8 + 64 * line)
            simd.call(
                header[layout.KERNEL], simd.address(work), rows, gradients, simd.address(header)
            )
            total = 0.0
            for i in range(rows):
                total += work[OUT + i] * x[weights, i]
            out[s, 0] += total
            if not gradients:
                continue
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
                slopes[s, dense[p, 5]] += g0
                slopes[s, dense[p, 6]] += g1
                slopes[s, dense[p, 7]] += g2
                slopes[s, dense[p, 8]] += g3
            for p in range(len(data.looked_up)):
                lane, which = FIRST + STEP * data.looked_up[p, 0] + SLOPE, data.looked_up[p, 1]
                j, first = end - codes.shape[1] + which, np.uint64(data.looked_up[p, 2])
                for i in range(rows):
                    slope = work[np.uint64(lane + i)] * x[weights, i] * x[j, i]
                    slopes[s, first + codes[block, which, i]] += slope

    for s in range(count * gradients):
        for j in range(size):
            out[s, 1 + j] = slopes[s, j]
        for r in range(len(more.runs)):
            first, at, slope = more.runs[r, 0], more.runs[r, 2], slopes[s, size + r]
            for j in range(more.runs[r, 1]):
                out[s, np.uint64(1 + first + j)] += more.weights[np.uint64(at + j)] * slope
