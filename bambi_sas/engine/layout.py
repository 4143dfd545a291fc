"""Design columns laid out for the kernels.

Rows are sorted so that neighbours use the same few splines and levels, and are cut into blocks.
Each block keeps only the columns that are not zero in it.
"""

import hashlib
from typing import NamedTuple

import numpy as np

from bambi_sas.design.sparse import Sparse
from bambi_sas.native import lanes
from bambi_sas.native.lanes import BLOCK
from bambi_sas.native.routines import Routine

# The widest unrolled vector loop: a multiple of this leaves no slow scalar remainder.
_STRIDE = 32
# An entry looked up by its index costs about as much as this many dense columns.
_LOOK_UP_COST = 6
_MOST_DENSE_SIZE = 2048
# A block's header: its rows; where its columns start, their number and how many are observations;
# its range of dense products; and its kernel.
ROWS, FIRST_COLUMN, COLUMNS, KNOWN, FIRST_PRODUCT, LAST_PRODUCT, KIND = range(7)


class Layout(NamedTuple):
    """The arrays that the likelihood reads.

    Attributes
    ----------
    blocks : ndarray, shape (blocks, header)
    columns : ndarray, shape (columns, BLOCK)
        For each block: the weights, ``KNOWN`` lanes of observations, then design columns.
    dense : ndarray, shape (products, 9)
        A parameter, four columns and their four coefficients: four at a time saves stores.
    codes : ndarray, shape (blocks, look-ups, BLOCK)
    looked_up : ndarray, shape (products, 3)
        A parameter, a look-up and its first coefficient. Look-ups' values end each block's columns.
    kernels : list of Routine
    order : ndarray, shape (blocks, BLOCK)
        The row at each place; -1 for padding.
    """

    blocks: np.ndarray
    columns: np.ndarray
    dense: np.ndarray
    codes: np.ndarray
    looked_up: np.ndarray
    kernels: list[Routine]
    order: np.ndarray


class Effect(NamedTuple):
    """Columns of one parameter's predictor, and where their coefficients start."""

    parameter: int
    columns: Sparse
    first: int


class Kind(NamedTuple):
    """Rows that one kernel serves: their positions, the lanes that it reads, and itself."""

    rows: np.ndarray
    known: int
    kernel: Routine


def lay_out(
    effects: list[Effect],
    kinds: list[Kind],
    known: list[np.ndarray],
    zero: int,
    chosen: tuple[np.ndarray, np.ndarray] | None = None,
) -> Layout:
    """Lay out all rows. ``known`` are the weights and observations; coefficient ``zero`` is 0.

    ``chosen`` are the `Layout.order` and each block's kind, if the caller must choose them.
    """
    # Parameters often share columns, and one copy is more likely to stay in the cache.
    digests = [_digest(effect.columns) for effect in effects]
    distinct = {digest: effect.columns for digest, effect in zip(digests, effects, strict=True)}
    placed, block_kinds = chosen or _sorted(list(distinct.values()), kinds)
    count, is_real = len(placed), placed >= 0
    headers = np.zeros((count, KIND + 1), np.int64)
    headers[:, KIND], headers[:, KNOWN] = block_kinds, [kinds[i].known for i in block_kinds]
    headers[:, ROWS] = BLOCK - is_real[:, ::-1].argmax(axis=1) // _STRIDE * _STRIDE
    # Padding repeats a row, with no weight, so that the kernel sees nothing invalid.
    order = np.where(is_real, placed, placed.max(axis=1, keepdims=True)).ravel()
    sorted_columns = {digest: columns[order] for digest, columns in distinct.items()}
    present = {
        key: found for key, x in sorted_columns.items() if (found := _present(x)) is not None
    }
    look_ups = [
        (k, j) for k, x in distinct.items() if k not in present for j in range(x.values.shape[1])
    ]
    parts = [np.arange(len(known)) <= headers[:, [KNOWN]], *present.values()]
    table = np.hstack([*parts, np.ones((count, len(look_ups)), bool)])
    places = table.cumsum().reshape(table.shape) - 1
    headers[:, FIRST_COLUMN], headers[:, COLUMNS] = places[:, 0], table.sum(axis=1)
    starts = dict(zip(present, np.cumsum([part.shape[1] for part in parts]), strict=False))

    columns = lanes.aligned((int(table.sum()), BLOCK))
    columns.fill(0.0)
    for j, values in enumerate([known[0][order] * is_real.ravel(), *(x[order] for x in known[1:])]):
        columns[places[table[:, j], j]] = values.reshape(count, BLOCK)[table[:, j]]
    block, row = np.divmod(np.arange(len(order)), BLOCK)
    for key, start in starts.items():
        x = sorted_columns[key]
        for values, index in zip(x.values.T, x.index.T, strict=True):
            at = np.flatnonzero(values)
            columns[places[block[at], start + index[at]], row[at]] = values[at]
    codes = np.empty((count, len(look_ups), BLOCK), np.uint32)
    for position, (key, j) in enumerate(look_ups):
        x = sorted_columns[key]
        columns[places[:, position - len(look_ups)]] = x.values[:, j].reshape(count, BLOCK)
        codes[:, position] = x.index[:, j].reshape(count, BLOCK)

    products, looked_up = [np.empty((4, 0), np.int64)], []
    for (parameter, _, first), key in zip(effects, digests, strict=True):
        looked_up += [(parameter, i, first) for i, pair in enumerate(look_ups) if pair[0] == key]
        if key in present:
            own, index = np.nonzero(present[key])
            products.append(
                np.stack(
                    [own, 0 * own + parameter, places[own, starts[key] + index], first + index]
                )
            )
    dense = _in_fours(np.hstack(products), headers, zero)
    look_up_table = np.array(looked_up, np.int64).reshape(-1, 3)
    kernels = [kind.kernel for kind in kinds]
    return Layout(headers, columns, dense, codes, look_up_table, kernels, placed)


def _digest(x: Sparse) -> tuple[int, bytes]:
    arrays = (np.ascontiguousarray(array).data for array in (x.values, x.index))
    return x.size, b"".join(hashlib.sha1(array).digest() for array in arrays)


def _sorted(matrices: list[Sparse], kinds: list[Kind]) -> tuple[np.ndarray, np.ndarray]:
    """Return the `Layout.order` that gives blocks few columns, and each block's kind."""
    # Splines first, then factors from the smallest, whose runs are longest.
    ranked = sorted(
        matrices, key=lambda x: (-x.values.shape[1], -x.size * (x.values.shape[1] > 1), x.size)
    )
    keys = [x.index[:, 0] for x in ranked if x.size > x.values.shape[1]][:3]
    orders = []
    for rows, _, _ in kinds:
        rows = rows[np.lexsort([key[rows] for key in keys[::-1]])] if keys else rows
        orders.append(np.pad(rows, (0, -len(rows) % BLOCK), constant_values=-1).reshape(-1, BLOCK))
    return np.vstack(orders), np.repeat(np.arange(len(kinds)), list(map(len, orders)))


def _present(x: Sparse) -> np.ndarray | None:
    """Say which columns each block has, unless it is quicker to look each entry up."""
    if x.size > _MOST_DENSE_SIZE:
        return None
    present = np.zeros((len(x) // BLOCK, x.size + 1), bool)
    index = np.where(x.values != 0, x.index, -1).reshape(len(present), -1)
    np.put_along_axis(present, index, True, axis=1)
    present = present[:, :-1]
    return present if present.sum(axis=1).mean() <= _LOOK_UP_COST * x.values.shape[1] else None


def _in_fours(products: np.ndarray, headers: np.ndarray, zero: int) -> np.ndarray:
    """Gather products of a block, parameter, column and coefficient; note each block's range."""
    block, parameter, column, coefficient = products[:, np.lexsort(products[1::-1])]
    is_first = np.diff(block * (parameter.max(initial=0) + 1) + parameter, prepend=-1) != 0
    rank = np.arange(len(block)) - np.flatnonzero(is_first)[is_first.cumsum() - 1]
    opens = rank % 4 == 0
    dense = np.column_stack(
        [parameter[opens], *[column[opens]] * 4, *[0 * block[opens] + zero] * 4]
    )
    four = opens.cumsum() - 1
    dense[four, 1 + rank % 4], dense[four, 5 + rank % 4] = column, coefficient
    edges = np.searchsorted(block[opens], np.arange(len(headers) + 1))
    headers[:, FIRST_PRODUCT], headers[:, LAST_PRODUCT] = edges[:-1], edges[1:]
    return dense
