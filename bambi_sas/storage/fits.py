"""One fit as the bytes of one netCDF file."""

import dataclasses
import io
import json
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from typing import Any, NamedTuple

import h5py
import xarray as xr

from bambi_sas.design.design import Design
from bambi_sas.design.training import Training
from bambi_sas.engine.fitting import Sampled
from bambi_sas.posterior import idata
from bambi_sas.posterior.diagnostics import Diagnostics
from bambi_sas.posterior.posterior import Posterior
from bambi_sas.storage import (
    blurring,
    codec,
    files,
    fingerprints,
    format_1,
    format_2,
    netcdf,
    privacy,
    rows,
    unsealed,
)

FORMAT = "bambi-sas fit"
VERSION = 3
_ROWS, _UNADAPTED = "training_data", "unadapted_posterior"
_HDF5 = b"\x89HDF"
_WRITER = f"bambi-sas {version('bambi-sas')}"


class Contents(NamedTuple):
    """A fit: its draws, any training rows, and any further groups of ArviZ's."""

    sampled: Sampled
    training: Training | None
    others: Mapping[str, xr.Dataset]


def for_sharing(contents: Contents, groups: str | Iterable[str] | None) -> Contents:
    """Return a fit with no one's data."""
    sampled, training, _ = contents
    posterior = privacy.anonymous(sampled.posterior, training, groups)
    if posterior.design.holds_values and training is not None:
        posterior = dataclasses.replace(
            posterior, design=blurring.blurred(posterior.design, training)
        )
    return Contents(Sampled(posterior, sampled.stats, sampled.facts, sampled.diagnostics), None, {})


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
    if sampled.unadapted is not None:
        groups[_UNADAPTED] = sampled.unadapted.as_dataset()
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
    is_sealed = files.is_sealed(io.BytesIO(content))
    if not is_sealed and (files.has_mark(content) or not content.startswith(_HDF5)):
        raise files.damaged(name)
    try:
        if is_sealed:
            with h5py.File(io.BytesIO(content)) as file:
                found = (
                    file.attrs.get("format_version") if file.attrs.get("format") == FORMAT else None
                )
                if found in (2, VERSION):
                    about = json.loads(file.attrs["description"])
                    about = format_2.migrate(about) if found == 2 else about
                    groups = {
                        key: netcdf.read(file[key], manifest, len(content))
                        for key, manifest in about["groups"].items()
                    }
        else:
            tree = unsealed.read(content)
            attrs = tree["attrs"]
            found = attrs.get("format_version") if attrs.get("format") == FORMAT else None
        if found is not None and is_sealed == (found == 1):
            raise OSError("only format 1 has no checksum")
    except (OSError, ValueError, KeyError, RuntimeError, TypeError) as error:
        raise files.damaged(name) from error
    if found is None:
        raise ValueError(
            f"{str(name)!r} is not a bambi-sas fit. load() opens only what save() wrote."
        )
    if found not in (1, 2, VERSION):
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
        before = groups.pop(_UNADAPTED, None)
        unadapted = None if before is None else Posterior.of_dataset(design, before)
        sampled = Sampled.of_groups(design, groups)
        sampled = dataclasses.replace(sampled, health=health, unadapted=unadapted)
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
