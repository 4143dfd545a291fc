"""Training rows as arrays."""

import contextlib
import datetime
import json
import re
from typing import Any

import numpy as np
import pandas as pd

from bambi_sas.posterior.arrays import Arrays, Variable


def encode_frame(frame: pd.DataFrame) -> Arrays:
    """Return a frame as numbered variables, since netCDF can't take every name or type."""
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    variables = {f"column_{i}": _encode_values(frame[name]) for i, name in enumerate(frame)}
    variables |= {f"index_{i}": _encode_values(level) for i, level in enumerate(levels)}
    return Arrays(variables, {}, {})


def _encode_values(values: pd.Series | pd.Index) -> Variable:
    about: dict[str, Any] = {"name": values.name}
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
        array = values.to_numpy()
    elif values.dtype.kind == "M":
        times = pd.DatetimeIndex(values)
        array = times.to_numpy(f"datetime64[{times.unit}]").view("int64")
        about |= {"unit": times.unit, "zone": times.tz and _zone_name(times.tz)}
    else:
        array, levels = pd.factorize(values, use_na_sentinel=False)
        about["levels"] = levels.tolist()
    return Variable(("row",), array, {"about": json.dumps(about, default=str)})


def decode_frame(arrays: Arrays) -> pd.DataFrame:
    """Undo `encode_frame`."""

    def numbered(prefix: str) -> list[pd.Index]:
        count = sum(name.startswith(prefix) for name in arrays.variables)
        return [_decode_values(arrays.variables[f"{prefix}{i}"]) for i in range(count)]

    levels = numbered("index_")
    index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
    return pd.DataFrame({column.name: column.array for column in numbered("column_")}, index)


def _decode_values(variable: Variable) -> pd.Index:
    about, array = json.loads(variable.attrs["about"]), variable.values
    name = tuple(about["name"]) if isinstance(about["name"], list) else about["name"]
    if "levels" in about:
        levels = [tuple(level) if isinstance(level, list) else level for level in about["levels"]]
        return pd.Index(levels, name=name, tupleize_cols=False)[array]
    if "unit" in about:
        times = pd.DatetimeIndex(array.view(f"datetime64[{about['unit']}]"), name=name)
        return _in_zone(times, about["zone"]) if about["zone"] else times
    return pd.Index(array, name=name)


def _zone_name(zone: Any) -> str:
    """Name a time zone as pandas reads it. dateutil's print as the file that they came from."""
    if file := re.fullmatch(r"tzfile\('(?:.*zoneinfo[/\\]+)?(.*)'\)", str(zone)):
        return f"dateutil/{file[1]}"
    if offset := re.fullmatch(r"tzoffset\(.*, (-?\d+)\)", str(zone)):
        return str(datetime.timezone(datetime.timedelta(seconds=int(offset[1]))))
    return str(zone)


def _in_zone(times: pd.DatetimeIndex, zone: str) -> pd.DatetimeIndex:
    times = times.tz_localize("UTC")
    # The instants are right even if this machine doesn't know their zone.
    with contextlib.suppress(KeyError, ValueError):
        times = times.tz_convert(_zone_name(zone))
    return times if times.tz else times.tz_localize("UTC")
