"""Where many fits are kept until they are asked for. Each gives a function that fetches one."""

import contextlib
import functools
import io
import json
import tempfile
import threading
import weakref
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import IO, Any

import cloudpickle

from bambi_sas.posterior.joint import JointReference
from bambi_sas.storage import codec, files, fits
from bambi_sas.storage.fits import Contents
from bambi_sas.workflow.fit import Fit, contents_of, fit_of

type Fetch = Callable[[], Fit]
type FetchJoint = Callable[[], list[JointReference]]

_MOST_BYTES_IN_MEMORY = 150_000_000
_INDEX = "index.json"


def size_of(contents: Contents) -> float:
    """Return roughly how many bytes a fit takes."""
    posterior, training = contents.sampled.posterior, contents.training
    per_draw = 2 * sum(map(len, posterior.draws.values())) + len(contents.sampled.stats)
    draws = 8.0 * posterior.size * per_draw
    copies = training.copies if training else ()
    return draws + sum(8 * len(x.frame) * (len(x.frame.columns) + 10) for x in copies)


class Shelf:
    """Keeps fits in memory and, once those are many, in a temporary file that has no name."""

    def __init__(self) -> None:
        self._used, self._lock = 0.0, threading.Lock()
        self._file: IO[bytes] | None = None

    def keep(self, fit: Fit) -> Fetch:
        """Put a fit away."""
        self._used += size_of(contents_of(fit))
        if self._used <= _MOST_BYTES_IN_MEMORY:
            return lambda: fit
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        with self._lock:
            place = self._file.seek(0, io.SEEK_END), self._file.write(cloudpickle.dumps(fit))
        return lambda: self._fetch(*place)

    def _fetch(self, start: int, size: int) -> Fit:
        assert self._file is not None
        with self._lock:
            self._file.seek(start)
            return cloudpickle.loads(self._file.read(size))


def write_archive(
    path: files.PathLike,
    members: Iterable[tuple[str, bytes]],
    errors: Mapping[str, str],
    joint: FetchJoint,
) -> None:
    """Write many fits' files, and then any ``errors`` and ``joint`` references, as one zip."""
    with files.replacing(path) as file:
        with zipfile.ZipFile(file, "w") as archive:
            outcomes = []
            for index, (outcome, content) in enumerate(members):
                archive.writestr(f"{index}.nc", content)
                outcomes.append(outcome)
            about = {"format": "bambi-sas fits", "outcomes": outcomes, "errors": dict(errors)}
            about["joint"] = codec.encode(joint(), {})
            archive.writestr(_INDEX, json.dumps(about))
        files.seal(file)


class Archive:
    """A copy of what `write_archive` wrote, so that the file itself can be replaced or deleted."""

    def __init__(self, path: Path, own: Mapping[str, Any]) -> None:
        self._path, self._own = path, own
        is_small = path.stat().st_size <= _MOST_BYTES_IN_MEMORY
        file = io.BytesIO() if is_small else tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        about = {}
        with (
            path.open("rb") as source,
            contextlib.suppress(zipfile.BadZipFile, KeyError, ValueError),
        ):
            if files.is_sealed(source, copy=file):
                self._archive = zipfile.ZipFile(file)
                # We compress nothing, so a member that would unpack to more is not ours.
                if all(x.compress_type == zipfile.ZIP_STORED for x in self._archive.infolist()):
                    about = json.loads(self._archive.read(_INDEX))
        if not about:
            raise files.damaged(path)
        self.errors: dict[str, str] = about["errors"]
        # Format 2 has none.
        self.joint: list[JointReference] = codec.decode(about.get("joint", []), {})
        self.fetches = {
            outcome: functools.partial(self._fetch, i)
            for i, outcome in enumerate(about["outcomes"])
        }

    def _fetch(self, index: int) -> Fit:
        content = self._archive.read(f"{index}.nc")
        return fit_of(fits.decode(content, self._path, self._own, is_whole=True), is_loaded=True)
