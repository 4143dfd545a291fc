"""One fit as the bytes of one netCDF file."""

import dataclasses
import io
import json
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from typing import Any, NamedTuple

import h5py
import xarray as xr

from bambi_sas.bridge import idata
from bambi_sas.bridge.fitting import Sampled
from bambi_sas.design.design import Design
from bambi_sas.design.training import Training
from bambi_sas.engine.diagnostics import Diagnostics
from bambi_sas.storage import codec, files, fingerprints, format_1, netcdf, privacy, rows

FORMAT = "bambi-sas fit"
VERSION = 2
_ROWS = "training_data"
_WRITER = f"bambi-sas {version('bambi-sas')}"


class Contents(NamedTuple):
    """A fit: its draws, any training rows, and any further groups of ArviZ's."""

    sampled: Sampled
    training: Training | None
    others: Mapping[str, xr.Dataset]


def for_sharing(contents: Contents, groups: str | Iterable[str] | None) -> Contents:
    """Return a fit with no one's data."""
    sampled, training, _ = contents
    posterior = privacy.anonymous(sampled.posterior, groups)
    if posterior.design.holds_values and training is not None:
        posterior = dataclasses.replace(
            posterior, design=format_1.blurred(posterior.design, training)
        )
    return Contents(
        dataclasses.replace(sampled, posterior=posterior, health=sampled.diagnostics), None, {}
    )


def own_code(design: Design) -> dict[str, Any]:
    """Return the user's own objects, which `decode` will need again."""
    own = {name: value for name, value in design.names.items() if not _is_plain(value)}
    codec.encode(design, own)
    return own


def _is_plain(value: Any) -> bool:
    found: dict[str, Any] = {}
    codec.encode(value, found)
    return not found


def encode(contents: Contents) -> bytes:
    """Return a fit's file."""
    sampled, training, others = contents
    design, groups = sampled.posterior.design, idata.datasets(sampled) | dict(others)
    if training is not None:
        groups[_ROWS] = rows.encode_frame(training.frame)
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", track_order=True) as file:
        file.attrs.update({"format": FORMAT, "format_version": VERSION, "written_by": _WRITER})
        about = {
            "design": codec.encode(design, dict(design.names)),
            "fingerprints": codec.encode(fingerprints.of(design), {}),
            "diagnostics": dataclasses.asdict(sampled.diagnostics),
            "groups": {
                n: netcdf.write(file.create_group(n, track_order=True), x)
                for n, x in groups.items()
            },
        }
        file.attrs["description"] = json.dumps(
            about, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x)
        )
    return files.sealed(buffer.getvalue())


def decode(content: bytes, name: Any, own: Mapping[str, Any]) -> Contents:
    """Undo `encode`, or migrate an older file. ``own`` holds the user's functions."""
    try:
        with h5py.File(io.BytesIO(content)) as file:
            attrs = {
                key: x.decode() if isinstance(x, bytes) else x for key, x in file.attrs.items()
            }
            found = attrs.get("format_version") if attrs.get("format") == FORMAT else None
            if found == VERSION and files.is_sealed(io.BytesIO(content)):
                about = json.loads(attrs["description"])
                groups = {
                    key: netcdf.read(file[key], manifest)
                    for key, manifest in about["groups"].items()
                }
            elif found == VERSION:
                raise OSError("wrong checksum")
        if found == 1:
            tree = xr.load_datatree(io.BytesIO(content), engine="h5netcdf", decode_times=False)
    except (OSError, ValueError, KeyError, RuntimeError, TypeError) as error:
        raise files.damaged(name) from error
    if found is None:
        raise ValueError(
            f"{str(name)!r} is not a bambi-sas fit. load() opens only what save() wrote."
        )
    if found not in (1, VERSION):
        raise ValueError(
            f"{str(name)!r} has format version {found}, from a newer bambi-sas; this one reads "
            f"up to version {VERSION}. Upgrade bambi-sas."
        )
    training: Training | None
    try:
        if found == 1:
            (design, training, groups, changed), health = format_1.migrate(tree, own), None
        else:
            design, health = codec.decode(about["design"], own), Diagnostics(**about["diagnostics"])
            training = _training(design, groups.pop(_ROWS)) if _ROWS in groups else None
            changed = fingerprints.changed(design, codec.decode(about["fingerprints"], {}))
        sampled = dataclasses.replace(Sampled.of_groups(design, groups), health=health)
    except codec.MissingCode:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
        raise ValueError(f"Can't rebuild the fit in {str(name)!r}: {error}") from error
    if changed:
        raise ValueError(
            f"In {str(name)!r}, {changed[0]} no longer has the values that it was fitted with. "
            "Pass load() the same functions that the fit used."
        )
    return Contents(sampled, training, {key: x for key, x in groups.items() if key != "posterior"})


def _training(design: Design, dataset: xr.Dataset) -> Training:
    frame = rows.decode_frame(dataset)
    # The user's own stateful transforms learn from the first rows that they see.
    for term in design.terms if design.names else ():
        term.columns(design.scope(frame))
    return Training(frame, design.response.observe(frame), frame)
