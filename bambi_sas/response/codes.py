"""Find codes for "missing", such as 999 or -9, among a column's numbers. See docs/recording.md."""

import re

import numpy as np

from bambi_sas import _messages

# Surveys use up to six codes side by side, such as -9 to -4.
_MOST_CODES = 6
# With fewer other values, as in the doses of an experiment, a gap says nothing.
_LEAST_VALUES = 10
_LEAST_TIES = 3
# A tail's own spacing is judged by so many of its values.
_TAIL_VALUES = 5
_NINES = re.compile(r"-?(9*9|9+[78]|88+|77+)(\.9+)?")


def codes_in(distinct: np.ndarray, counts: np.ndarray, only_nines: bool = False) -> np.ndarray:
    """Return those of a column's sorted ``distinct`` values that stand apart as codes do.

    A code is a pile far from every other row. One that is spelt as codes are, such as 999, need be
    neither so large nor so far; with ``only_nines``, no other is returned.
    """
    found = [np.empty(0)]
    for side in (1, -1):
        # From this end inward.
        ordered, rows = distinct[::side], counts[::side]
        for size in range(min(_MOST_CODES, len(distinct) - 3), 0, -1):
            if _stand_apart(ordered, rows, size, only_nines):
                found.append(ordered[:size])
                break
    return np.sort(np.concatenate(found))


def _stand_apart(ordered: np.ndarray, rows: np.ndarray, size: int, only_nines: bool) -> bool:
    """Say whether the first ``size`` values are codes, given the rows that each value has."""
    codes, others, ties = ordered[:size], ordered[size:], rows[:size].max()
    gap = abs(others[0] - codes[-1])
    tail = abs(others[:_TAIL_VALUES][-1] - others[0])
    mean = np.average(others, weights=rows[size:])
    sd = np.sqrt(np.average((others - mean) ** 2, weights=rows[size:]))
    has_many = len(others) >= _LEAST_VALUES
    is_negative = np.all(codes < 0) and np.all(others >= 0) and not np.any(codes % 1)
    if is_negative and (np.all(codes > -10) or all(map(_is_nines, codes))):
        # A scale may run from -2 to 2, so these must also break its steps or its counts.
        step = np.abs(np.diff(others)).min()
        is_pile = len(others) >= 3 * _LEAST_VALUES and ties > max(2 * rows[size], 10)
        is_apart = gap > 2 * step or is_pile
        return bool((ties >= _LEAST_TIES and is_apart) or (codes[-1] <= -99 and gap > tail))
    if all(map(_is_nines, codes)) and np.abs(codes).min() > np.abs(others).max():
        if abs(codes[0]) < 10:
            return bool(ties >= 5 and gap >= 3 and not np.any(others % 1) and rows[size] >= 5)
        if ties >= _LEAST_TIES:
            return bool(gap > tail and gap > sd)
        return bool(abs(codes[0]) >= 99 and gap > np.ptp(others) and gap > 2 * tail)
    is_pile = size == 1 and ties >= _LEAST_TIES and has_many and not only_nines
    return bool(is_pile and gap > 2 * tail and gap > (1.25 if ties >= 5 else 3) * sd)


def describe(name: str, codes: np.ndarray, values: np.ndarray) -> str:
    """Say which codes a column has, and how to remove them."""
    is_code, listed = np.isin(values, codes), ", ".join(f"{code:.10g}" for code in codes)
    others = values[~is_code]
    return (
        f"Column {name!r} has {listed} in {_messages.rows(is_code.sum())}, far from all the "
        f"others, which run from {others.min():g} to {others.max():g}. That looks like a code for "
        f"'missing'. If it is, remove those rows, or use .replace([{listed}], np.nan) and "
        "dropna=True."
    )


def _is_nines(value: float) -> bool:
    return bool(_NINES.fullmatch(f"{value:.7g}" if value % 1 else f"{value:.0f}"))
