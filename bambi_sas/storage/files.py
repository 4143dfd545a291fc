"""Files that are whole or refused: each ends in a checksum of all that comes before."""

import contextlib
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

type PathLike = str | os.PathLike[str]

PARTIAL = ".*.partial"
_MARK = b"\nbambi-sas sha256 "
_TRAILER = len(_MARK) + 64


def sealed(content: bytes) -> bytes:
    """Return some bytes with their checksum."""
    return content + _MARK + hashlib.sha256(content).hexdigest().encode()


def seal(file: IO[bytes]) -> None:
    """Add the checksum to an open file."""
    digest = _digest(file, file.seek(0, os.SEEK_END))
    file.write(_MARK + digest)


def _digest(file: IO[bytes], size: int, copy: IO[bytes] | None = None) -> bytes:
    digest = hashlib.sha256()
    file.seek(0)
    for start in range(0, size, 2**20):
        digest.update(piece := file.read(min(2**20, size - start)))
        if copy is not None:
            copy.write(piece)
    return digest.hexdigest().encode()


def is_sealed(file: IO[bytes], copy: IO[bytes] | None = None) -> bool:
    """Say whether an open file ends in its own checksum. What was checked goes into ``copy``."""
    size = file.seek(0, os.SEEK_END) - _TRAILER
    return size > 0 and _MARK + _digest(file, size, copy) == file.read()


def has_mark(content: bytes) -> bool:
    """Say whether some bytes end in a checksum, right or wrong."""
    return _MARK in content[-2 * _TRAILER :]


def damaged(name: Any) -> ValueError:
    """Make the error for a file that is not whole."""
    return ValueError(
        f"{str(name)!r} is not a bambi-sas fit, or is truncated or damaged. Copy it again."
    )


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """Give a file that, once whole, takes the place and the permissions of any at ``path``."""
    path = Path(path).expanduser().resolve()
    if not path.parent.is_dir() or path.is_dir():
        raise ValueError(f"Can't save to {str(path)!r}. Name a file in a folder that exists.")
    partial = path.with_name(PARTIAL.replace("*", uuid.uuid4().hex))
    mode = 0o600 if path.exists() else 0o666
    try:
        with open(partial, "x+b", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            # Only a member of its group may keep that.
            with contextlib.suppress(OSError, LookupError, AttributeError):
                os.chown(partial, -1, path.stat().st_gid)
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
