"""A design as JSON. Code never enters it: the user's own objects leave only their names.

Each record is stored by the names of its class and fields, so renaming one is a change of format.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import bambi as bmb
import numpy as np

from bambi_sas.bridge import families
from bambi_sas.design import (
    atoms,
    blocks,
    columns,
    design,
    groups,
    hsgp,
    smooths,
    sparse,
    splines,
    stateful,
    terms,
)
from bambi_sas.formula import expressions, plans
from bambi_sas.response import recording, response
from bambi_sas.response.links import LINKS, Link

_MODULES = (atoms, columns, design, groups, hsgp, smooths, sparse, splines, stateful, terms)
_RECORDS: dict[str, Any] = {
    name: kind
    for module in (*_MODULES, expressions, plans, recording, response)
    for name, kind in vars(module).items()
    if dataclasses.is_dataclass(kind) and kind.__module__ == module.__name__
}


class MissingCode(ValueError):
    """A saved fit needs one of the user's own objects."""


def encode(value: Any, own: dict[str, Any], name: str = "") -> Any:
    """Return JSON data for a value. Code goes into ``own``, under any name that it has there."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray):
        return {"array": value.tolist(), "dtype": value.dtype.str, "shape": value.shape}
    if isinstance(value, Link):
        if value is not LINKS.get(value.name):
            own[value.name] = bmb.Link(*vars(value).values())
        return {"link": value.name}
    if isinstance(value, bmb.Prior):
        dist = encode(value.dist, own, value.name)
        return {
            "prior": value.name,
            "args": encode(value.args, own),
            "noncentered": value.noncentered,
            "dist": dist,
        }
    if _RECORDS.get(type(value).__name__) is type(value):
        found = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"record": type(value).__name__, "fields": encode(found, own)}
    if isinstance(value, Mapping):
        return {"dict": {key: encode(item, own, key) for key, item in value.items()}}
    if isinstance(value, list | tuple) and name != "potentials":
        items = [encode(item, own, name) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    name = next((key for key in own if own[key] is value), name)
    own[name] = value
    return {"own": name}


def decode(data: Any, own: Mapping[str, Any]) -> Any:
    """Undo `encode`, taking code from ``own`` and never from the data."""
    match data:
        case list():
            return [decode(item, own) for item in data]
        case {"tuple": items}:
            return tuple(decode(items, own))
        case {"array": values, "dtype": dtype, "shape": shape}:
            return np.array(values, dtype).reshape(shape)
        case {"array": values}:
            return np.array(values)
        case {"dict": items}:
            return {key: decode(item, own) for key, item in items.items()}
        case {"record": name, "fields": fields}:
            return _RECORDS[name](**decode(fields, own))
        case {"link": name}:
            return LINKS.get(name) or families.as_ours(decode({"own": name}, own))
        case {"own": name} if name in own:
            return own[name]
        case {"own": name}:
            raise MissingCode(
                f"This fit uses {name!r}, which is code of your own, and a file holds no code. "
                f"Pass it again: load(path, extra_namespace={{{name!r}: ...}})."
            )
        case {"prior": name, "args": arguments, "noncentered": noncentered, "dist": dist}:
            prior = bmb.Prior(name, dist=decode(dist, own), noncentered=noncentered)
            prior.update(**decode(arguments, own))
            if name != "LKJ":
                blocks.distribution_of(prior)
            return prior
    return data
