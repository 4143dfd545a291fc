"""`schema.json` is the file format. If the code disagrees with it, the format has changed."""

import dataclasses
import json
import re
import typing

import h5py
import numpy as np

from bambi_sas.storage import codec, fits


def described(kind):
    """Return a type in the words of the schema, which name no class."""
    kind = getattr(kind, "__value__", kind)
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (tuple, dict):
        return f"{origin.__name__}[{', '.join(map(described, arguments))}]"
    if arguments and origin is not np.ndarray and "Callable" not in str(origin):
        return " | ".join(map(described, arguments))
    tags = [
        tag
        for tag, record in codec.RECORDS.items()
        if isinstance(kind, type) and issubclass(record, kind)
    ]
    plain = {np.ndarray: "array", type(None): "null", typing.Any: "any", ...: "..."}
    name = getattr(kind, "__name__", "").lower()
    return plain.get(kind) or " | ".join(tags) or re.sub("callable|transform", "own", name)


def schema_of_the_code():
    return {
        tag: {
            field.name: described(typing.get_type_hints(kind)[field.name])
            for field in dataclasses.fields(kind)
        }
        for tag, kind in codec.RECORDS.items()
    }


def test_the_schema_has_every_field_of_every_record_with_its_type():
    assert schema_of_the_code() == codec.SCHEMA


def test_a_file_names_no_class(growth_fit, tmp_path):
    growth_fit.save(tmp_path / "fit.nc")
    with h5py.File(tmp_path / "fit.nc") as file:
        text, version = file.attrs["description"], file.attrs["format_version"]
    assert version == fits.VERSION == 3
    assert set(re.findall(r'"record": "(\w+)"', text)) <= set(codec.SCHEMA)
    assert list(json.loads(text)) == ["design", "fingerprints", "diagnostics", "groups"]
    assert not [kind for kind in codec.RECORDS.values() if f'"{kind.__name__}"' in text]
