"""Bring the columns that a model uses into one plain form, or say what is wrong with them."""

import numbers
import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd

from bambi_sas import _messages

# Such as 1,5 or <0.1 or 12 kg, but not a band such as 15-19.
_NUMBER = r"\s*[<>≤≥~$€£(]?=?\s*[-+\u2212]?[$€£]?[.,]?\d[\d.,'\u2019\s]*(e[-+]?\d+)?\)?"
# '2 kg' is a number with a unit, but '2. Married' is a numbered label.
_NUMBER_AS_TEXT = re.compile(rf"{_NUMBER}([%€$£*]|(?<!\.)\s[^\d\s]\S{{0,7}})?\s*", re.IGNORECASE)
_NUMBER_WITH_SUFFIX = re.compile(rf"{_NUMBER}([^\W\d]|[°/])[^\s]{{0,7}}\s*", re.IGNORECASE)
# More levels than this, all like numbers, are measurements rather than codes such as '1st'.
_MOST_CODES = 12
_MOST_IMPUTATIONS = 1000


def as_pandas(data: Any) -> pd.DataFrame:
    """Return a pandas frame for a pandas, Polars or Arrow one."""
    if hasattr(data, "to_pandas"):
        data = data.to_pandas()
        # Their unordered categories come in whatever order the rows first had them.
        for name, dtype in data.dtypes.items() if isinstance(data, pd.DataFrame) else ():
            if isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered:
                data[name] = data[name].cat.reorder_categories(dtype.categories.sort_values())
    if not isinstance(data, pd.DataFrame):
        raise ValueError(
            f"data must be a pandas or Polars DataFrame, not {type(data).__name__}. "
            "For a single row, use data.iloc[[i]]."
        )
    return data


def copies_of(data: Any) -> list[pd.DataFrame]:
    """Return a frame, or each of a list of them, which must have the same columns and length."""
    if not isinstance(data, list | tuple):
        return [as_pandas(data)]
    if not 0 < len(data) <= _MOST_IMPUTATIONS:
        raise ValueError(
            f"A list of imputed data sets must have 1 to {_MOST_IMPUTATIONS:,}, not {len(data):,}."
        )
    first, *others = copies = [as_pandas(each) for each in data]
    for index, other in enumerate(others, 1):
        if len(apart := first.columns.symmetric_difference(other.columns, sort=False)):
            fault = f"only one of them has the column {_messages.listing(apart)}"
        elif len(other) != len(first):
            fault = f"they have {len(first):,} and {_messages.rows(len(other))}"
        else:
            continue
        raise ValueError(
            f"data[0] and data[{index}] are not imputations of one data set: {fault}. Give every "
            "frame the same columns, and the same rows in the same order."
        )
    return copies


def require_columns(data: pd.DataFrame, names: Iterable[str]) -> None:
    """Refuse a frame that lacks one of ``names``, or has it twice."""
    for name in names:
        if name not in data.columns:
            raise _messages.unknown("column", name, data.columns, _reading_hint(data, name))
        if not data.columns.is_unique and np.sum(data.columns == name) > 1:
            raise ValueError(f"The data have more than one column {name!r}. Rename or drop one.")


def _reading_hint(data: pd.DataFrame, name: str) -> str:
    headers = [str(column) for column in data.columns]
    if name in data.index.names:
        return "It is in the index: call data.reset_index()."
    if any(name in header and re.search(r"[;\t|]", header) for header in headers):
        return "The header was not split: pass the file's separator to read_csv, as in sep=';'."
    if len(headers) == 1 or any(header.startswith("Unnamed: ") for header in headers[1:]):
        return "If the file has a title above its header, pass skiprows= to read_csv."
    return ""


def tidy(
    data: pd.DataFrame,
    names: Collection[str],
    *,
    factors: Collection[str],
    numeric: Collection[str],
    unbounded: Collection[str],
    optional: Collection[str],
    dropna: bool,
) -> pd.DataFrame:
    """Copy the named columns as ``int64``, ``float64``, ``bool`` or ``str``, with no gaps.

    Parameters
    ----------
    data : DataFrame
    names : collection of str
    factors : collection of str
        Columns known to be factors, whose text may look like numbers.
    numeric : collection of str
        Columns that must hold numbers.
    unbounded : collection of str
        Columns that may be infinite.
    optional : collection of str
        Columns that may have gaps.
    dropna : bool
        Drop incomplete rows, with a warning, rather than refuse them.
    """
    require_columns(data, names)
    if len(data) == 0:
        raise ValueError("The data have no rows. Check any filter that you applied to them.")
    given = {name: data[name] for name in names}
    is_complete = _complete_rows(given, optional, dropna)
    columns = {}
    for name, column in given.items():
        values = _plain(column[is_complete] if np.ndim(is_complete) else column, name in factors)
        if is_text(values) and name in numeric:
            raise _text_error(values, "")
        if (
            values.dtype == float
            and name not in unbounded
            and (bad := np.isinf(values.array).sum())
        ):
            raise ValueError(
                f"Column {name!r} is infinite in {_messages.rows(bad)}. Correct or remove them."
            )
        columns[name] = values.array if is_text(values) else values.to_numpy()
    return pd.DataFrame(columns, index=data.index[is_complete].copy(), copy=True)


def is_text(values: Any) -> bool:
    """Say whether a plain column holds text."""
    return not pd.api.types.is_numeric_dtype(values)


def spelling(value: Any) -> str:
    """Return a level as text. Codes that became floats, as they do beside a gap, are the same."""
    is_whole = (
        isinstance(value, float | np.floating) and value % 1 == 0 and -(2**53) < value < 2**53
    )
    return str(int(value) if is_whole else value)


def _complete_rows(columns: dict[str, pd.Series], optional: Collection[str], dropna: bool) -> Any:
    """Return a mask of the rows to keep; or a slice, if that is all of them."""
    needed = [name for name in columns if name not in optional]
    gaps = {name: gap for name in needed if (gap := _gaps(columns[name])).any()}
    if not gaps:
        return slice(None)
    lacking, index = np.logical_or.reduce([*gaps.values()]), columns[needed[0]].index
    where = ", ".join(f"{name!r} ({_messages.rows(gap.sum())})" for name, gap in gaps.items())
    if lacking.all():
        raise ValueError(f"No row is complete: values are missing in {where}. Fill them in.")
    if not dropna:
        raise ValueError(
            f"Values are missing in {where}, first at index "
            f"{_messages.listing(index[lacking][:1])}. Remove those rows, or give the model "
            "dropna=True; or impute them several times, and fit the list of completed frames."
        )
    _messages.warn(
        f"Dropped {lacking.sum():,} of {len(index):,} rows with missing values in {where}."
    )
    return ~lacking


def incomplete(frame: pd.DataFrame, names: Iterable[str]) -> np.ndarray:
    """Say which rows have a missing value or a blank in any of some columns."""
    return np.logical_or.reduce([_gaps(frame[name]) for name in names])


def _gaps(column: pd.Series) -> np.ndarray:
    if pd.api.types.is_float_dtype(column):
        return np.isnan(column.to_numpy(float, na_value=np.nan))
    if pd.api.types.is_numeric_dtype(column):
        return column.isna().to_numpy()
    codes, distinct = pd.factorize(column.array)
    # A missing value has the code -1.
    return np.array([*(not str(value).strip() for value in distinct.tolist()), True])[codes]


def _plain(column: pd.Series, is_factor: bool) -> pd.Series:
    if column.dtype in (np.int64, bool) or (column.dtype == np.float64 and not is_factor):
        return column
    if is_factor and column.dtype == "str":
        return column
    was_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if was_categorical:
        column = column.astype(column.cat.categories.dtype)
    kind = pd.api.types.infer_dtype(column)
    if kind == "boolean":
        return column.astype(bool)
    if kind == "integer" and not column.hasnans:
        return column.astype("int64")
    if kind in ("integer", "floating", "mixed-integer-float", "decimal", "empty"):
        column = pd.Series(column.to_numpy(float, na_value=np.nan), column.index, name=column.name)
        whole = is_factor and bool(((column % 1 == 0) & (column.abs() < 2**53)).all())
        return column.astype("int64") if whole else column
    if not is_factor and kind.startswith(("date", "time", "period", "complex")):
        raise ValueError(
            f"Column {column.name!r} holds {kind} values. Convert it to numbers, such as years "
            "since a start."
        )
    is_number = [isinstance(value, numbers.Real) for value in column.unique()[:1000]]
    column = (column.map(spelling) if kind.startswith("mixed") else column).astype("str")
    if not is_factor and (any(is_number) or _looks_numeric(column, was_categorical)):
        raise _text_error(column, f" If it is a factor, write C({column.name}).")
    return column


def _looks_numeric(column: pd.Series, was_categorical: bool) -> bool:
    distinct = column.unique()[:1000]
    many = len(distinct) > _MOST_CODES
    if was_categorical and not many:
        return False
    like_numbers = sum(
        bool(_NUMBER_AS_TEXT.fullmatch(text) or (many and _NUMBER_WITH_SUFFIX.fullmatch(text)))
        for text in distinct
    )
    return like_numbers > len(distinct) / 2


def _text_error(column: pd.Series, alternative: str) -> ValueError:
    distinct = pd.Series(column.unique())
    unreadable = distinct[pd.to_numeric(distinct, errors="coerce").isna()]
    examples = _messages.listing((unreadable if len(unreadable) else distinct)[:3])
    return ValueError(
        f"Column {column.name!r} holds text, such as {examples}, where numbers are expected. "
        "Convert it with pandas.to_numeric, after removing units and marks such as '<', or read "
        f"the file with decimal=',', thousands= or na_values=.{alternative}"
    )


def require_distinct_spellings(name: str, levels: Iterable[Any]) -> None:
    """Refuse levels that differ only by case, spaces, a full stop or their Unicode form."""
    seen: dict[str, Any] = {}
    for level in levels:
        words = unicodedata.normalize("NFKC", str(level)).casefold().split()
        twin = seen.setdefault("".join(filter(str.isprintable, " ".join(words))).rstrip("."), level)
        if twin != level:
            raise ValueError(
                f"Column {name!r} has levels {twin!r} and {level!r}, which differ only by case, "
                "spaces, a full stop or Unicode form. If they are one level, recode one, or use "
                ".str.strip().str.lower(); if they are two, rename one."
            )
