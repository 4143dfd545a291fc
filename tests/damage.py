"""Damage a saved fit at random, and check that `load` refuses it or gives the right fit."""

import warnings
from pathlib import Path

import numpy as np

import bambi_sas as sas

DATA = Path(__file__).parent / "data"
FILES = ["version_1/groups.nc", "version_1/smooths.nc", "version_2/groups.nc", "version_2/many.zip"]


def damaged(content, seed):
    """Return a file with a bit flipped, a stretch zeroed, changed or removed, or its end lost."""
    rng, content = np.random.default_rng(seed), bytearray(content)
    # HDF5's heaps and headers are small, and are where damage does most harm.
    marks = [i for i in range(len(content)) if content[i : i + 4] in (b"GCOL", b"OHDR", b"FRHP")]
    at = rng.choice(marks) + rng.integers(64) if rng.uniform() < 0.4 else rng.integers(len(content))
    size = min(2 ** rng.integers(13), len(content) - at)
    match rng.integers(6):
        case 0:
            content[at : at + size] = bytes(size)
        case 1:
            content[at : at + size] = rng.bytes(size)
        case 2:
            del content[at : at + size]
        case 3:
            del content[at:]
        case _:
            content[at] ^= 1 << rng.integers(8)
    return bytes(content)


def described(path):
    """Return each fit's printed model, and its draws."""
    fits = sas.load(path)
    fits = list(fits.values()) if isinstance(fits, sas.Fits) else [fits]
    return [(str(fit.model), fit.idata.posterior.to_dataset()) for fit in fits]


def outcome(original, seed, folder):
    """Return "refused", "right" or "wrong". Any other error than a `ValueError` is raised."""
    (path := Path(folder) / "damaged").write_bytes(damaged(original.read_bytes(), seed))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            found = described(path)
        except ValueError:
            return "refused"
    pairs = zip(found, described(original), strict=True)
    return "right" if all(a[0] == b[0] and a[1].equals(b[1]) for a, b in pairs) else "wrong"
