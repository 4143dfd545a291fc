"""One fit as the bytes of one netCDF file."""

import dataclasses
import io
import json
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import h5py

from bambi_sas._version import VERSION as RELEASE
from bambi_sas.design.design import Design
from bambi_sas.design.training import Training
from bambi_sas.posterior.arrays import Arrays
from bambi_sas.posterior.diagnostics import Diagnostics
from bambi_sas.posterior.posterior import Posterior
from bambi_sas.posterior.sampled import Sampled
from bambi_sas.storage import codec, files, fingerprints, format_2, netcdf, rows

if TYPE_CHECKING:
    import xarray as xr

FORMAT = "bambi-sas fit"
VERSION = 3
_ROWS, _UNADAPTED = "training_data", "unadapted_posterior"
_HDF5 = b"\x89HDF"
_DAMAGE = (OSError, ValueError, KeyError, RuntimeError, TypeError, AttributeError, IndexError)


class Contents(NamedTuple):
    """A fit: its draws, any training rows, and any further groups of ArviZ's."""

    sampled: Sampled
    training: Training | None
    others: Mapping[str, "xr.Dataset"]


def for_sharing(contents: Contents, groups: str | Iterable[str] | None) -> Contents:
    """Return a fit with no one's data."""
    from bambi_sas.storage import blurring, privacy

    sampled, training, _ = contents
    posterior = privacy.anonymous(sampled.posterior, training, groups)
    if posterior.design.holds_values and training is not None:
        design = blurring.blurred(posterior.design, training)
        posterior = dataclasses.replace(posterior, design=design)
    return Contents(Sampled(posterior, sampled.stats, sampled.facts, sampled.diagnostics), None, {})


def own_code(design: Design) -> dict[str, Any]:
    """Return the user's own objects, which `decode` will need again."""
    own = {name: value for name, value in design.names.items() if not _is_plain(value)}
    codec.encode(design, own)
    return own


def _is_plain(value: Any) -> bool:
    own: dict[str, Any] = {}
    codec.encode(value, own)
    return not own


def encode(contents: Contents) -> bytes:
    """Return a fit's file."""
    sampled, training, others = contents
    design, groups = sampled.posterior.design, sampled.as_groups()
    groups |= {name: Arrays.of_dataset(dataset) for name, dataset in others.items()}
    for index, copy in enumerate(training.copies if training else ()):
        groups[_rows_of(index)] = rows.encode_frame(copy.frame)
    if sampled.unadapted is not None:
        groups[_UNADAPTED] = sampled.unadapted.as_arrays()
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", track_order=True) as file:
        file.attrs.update(format=FORMAT, format_version=VERSION, written_by=f"bambi-sas {RELEASE}")
        about = {
            "design": codec.encode(design, dict(design.names)),
            "fingerprints": codec.encode(fingerprints.of(design), {}),
            "diagnostics": dataclasses.asdict(sampled.diagnostics),
            "groups": {
                name: netcdf.write(file.create_group(name, track_order=True), arrays)
                for name, arrays in groups.items()
            },
        }
        file.attrs["description"] = json.dumps(
            about, default=lambda x: x.tolist() if hasattr(x, "tolist") else str(x)
        )
    return files.sealed(buffer.getvalue())


def decode(content: bytes, name: Any, own: Mapping[str, Any], is_whole: bool = False) -> Contents:
    """Undo `encode`, or migrate an older file.

    ``own`` holds the user's functions. A file that ``is_whole`` has had its checksum checked.
    """
    try:
        version, about, groups = _parsed(content, is_whole)
    except _DAMAGE as error:
        raise files.damaged(name) from error
    if version is None:
        raise ValueError(
            f"{str(name)!r} is not a bambi-sas fit. load() opens only what save() wrote."
        )
    if version > VERSION:
        raise ValueError(
            f"{str(name)!r} has format version {version}, from a newer bambi-sas; this one reads "
            f"up to version {VERSION}. Upgrade bambi-sas."
        )
    try:
        contents, changed = _rebuilt(version, about, groups, own)
    except codec.MissingCode:
        raise
    except _DAMAGE as error:
        raise ValueError(f"Can't rebuild the fit in {str(name)!r}: {error}") from error
    if changed:
        raise ValueError(
            f"In {str(name)!r}, {changed[0]} no longer has the values that it was fitted with. "
            "Pass load() the same functions that the fit used."
        )
    return contents


def _parsed(content: bytes, is_whole: bool) -> tuple[int | None, dict[str, Any], dict[str, Arrays]]:
    """Return a file's format version, if it is ours; its description; and its groups by path."""
    if is_whole or files.is_sealed(io.BytesIO(content)):
        with h5py.File(io.BytesIO(content)) as file:
            if (version := _version_of(file.attrs)) not in range(2, VERSION + 1):
                return version, {}, {}
            about = json.loads(file.attrs["description"])
            listed = about["groups"].items()
            return version, about, {n: netcdf.read(file, n, x, content) for n, x in listed}
    if files.has_mark(content) or not content.startswith(_HDF5):
        raise OSError("its checksum is wrong")
    from bambi_sas.storage import format_1

    groups = format_1.read(content)
    about = groups.pop("").attrs
    if (version := _version_of(about)) not in (None, 1):
        raise OSError("only format 1 has no checksum")
    return version, about, groups


def _version_of(attrs: Mapping[str, Any]) -> int | None:
    return int(attrs["format_version"]) if attrs.get("format") == FORMAT else None


def _rebuilt(
    version: int, about: dict[str, Any], groups: dict[str, Arrays], own: Mapping[str, Any]
) -> tuple[Contents, list[str]]:
    """Return a fit, and those of the user's functions that have changed since it was saved."""
    frame, training, health = groups.pop(_ROWS, None), None, None
    if version == 1:
        from bambi_sas.storage import format_1

        assert frame is not None
        design, training, changed = format_1.migrate(about, rows.decode_frame(frame), groups, own)
    else:
        encoded = [about["design"], about["fingerprints"]]
        design, saved = codec.decode(format_2.migrate(encoded) if version == 2 else encoded, own)
        training = frame and _training(design, frame)
        if training and design.imputations > 1:
            others = (groups.pop(_rows_of(index)) for index in range(1, design.imputations))
            copies = (training, *(_training(design, each) for each in others))
            training = dataclasses.replace(training, imputations=copies)
        changed, health = fingerprints.changed(design, saved), Diagnostics(**about["diagnostics"])
    before = groups.pop(_UNADAPTED, None)
    unadapted = before and Posterior.of_arrays(
        dataclasses.replace(design, serial=design.copula), before
    )
    sampled = dataclasses.replace(
        Sampled.of_groups(design, groups), health=health, unadapted=unadapted
    )
    del groups["posterior"]
    if "sample_stats" in groups and set(groups["sample_stats"].variables) == set(sampled.stats):
        del groups["sample_stats"]
    added = {name: arrays.as_dataset() for name, arrays in groups.items()}
    return Contents(sampled, training, added), changed


def _rows_of(imputation: int) -> str:
    return f"{_ROWS}_{imputation}" if imputation else _ROWS


def _training(design: Design, arrays: Arrays) -> Training:
    frame = rows.decode_frame(arrays)
    # The user's own stateful transforms learn from the first rows that they see.
    for term in design.terms if design.names else ():
        term.columns(design.scope(frame))
    return Training(frame, design.response.observe(frame), frame)
