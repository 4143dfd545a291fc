"""A design as JSON. Code never enters it: the user's own objects leave only their names.

``schema.json`` is the format: it gives each kind of record its tag and its fields. `RECORDS` says
which class holds each one now, and ``tests/test_schema.py`` checks that the two agree.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bambi_sas.design import (
    atoms,
    design,
    groups,
    hsgp,
    monotone,
    serial,
    smooths,
    splines,
    stateful,
    terms,
)
from bambi_sas.design.columns import Column
from bambi_sas.design.prior import Prior
from bambi_sas.design.sparse import Sparse
from bambi_sas.formula import expressions, plans
from bambi_sas.posterior.joint import JointReference
from bambi_sas.response.links import LINKS, Link
from bambi_sas.response.recording import Recording
from bambi_sas.response.response import Response
from bambi_sas.response.survey import Survey

SCHEMA: dict[str, dict[str, str]] = json.loads(Path(__file__).with_name("schema.json").read_bytes())
RECORDS: dict[str, type] = {
    "design": design.Design,
    "options": design.Options,
    "response": Response,
    "recording": Recording,
    "survey": Survey,
    "column": Column,
    "prior": Prior,
    "fixed": terms.Fixed,
    "offset": terms.Offset,
    "constant": terms.Constant,
    "smooth": smooths.Smooth,
    "monotone": monotone.Monotone,
    "ordinal": monotone.Ordinal,
    "group": groups.Group,
    "process": hsgp.Process,
    "serial": serial.Serial,
    "grouping": groups.Grouping,
    "numbers": atoms.Numbers,
    "factor": atoms.Factor,
    "sparse": Sparse,
    "spline": splines.Spline,
    "warp": splines.Warp,
    "plan": plans.Plan,
    "part": plans.Part,
    "name": expressions.Name,
    "value": expressions.Value,
    "call": expressions.Call,
    "standardised": stateful.Standardised,
    "b_splines": stateful.Splines,
    "polynomials": stateful.Polynomials,
    "foreign": stateful.Foreign,
    "joint": JointReference,
}
_TAGS = {kind: tag for tag, kind in RECORDS.items()}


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
            own[value.name] = value
        return {"link": value.name}
    if tag := _TAGS.get(type(value)):
        # The user's own distribution goes by the name of its prior.
        names = {"dist": value.name} if isinstance(value, Prior) else {}
        fields = {key: encode(getattr(value, key), own, names.get(key, key)) for key in SCHEMA[tag]}
        return {"record": tag, "fields": fields}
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
    if isinstance(data, list):
        return [decode(item, own) for item in data]
    if not isinstance(data, dict):
        return data
    match data:
        case {"record": "prior", "fields": {"name": name, "dist": None}} if not name[:1].isupper():
            raise ValueError(f"{name!r} is not the name of a distribution")
        case {"record": tag, "fields": fields}:
            return RECORDS[tag](**{key: decode(fields[key], own) for key in SCHEMA[tag]})
        case {"tuple": items}:
            return tuple(decode(items, own))
        case {"array": values, "dtype": dtype, "shape": shape}:
            return np.array(values, dtype).reshape(shape)
        case {"dict": items}:
            return {key: decode(item, own) for key, item in items.items()}
        case {"link": name}:
            return LINKS.get(name) or decode({"own": name}, own)
        case {"own": name} if name in own:
            return own[name]
        case {"own": name}:
            raise MissingCode(
                f"This fit uses {name!r}, which is code of your own, and a file holds no code. "
                f"Pass it again: load(path, extra_namespace={{{name!r}: ...}})."
            )
    raise ValueError(f"an entry has the unknown keys {list(data)}")
