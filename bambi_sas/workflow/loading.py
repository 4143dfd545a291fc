"""`load`, which opens one fit or many."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bambi_sas import _messages
from bambi_sas.storage import codec, files
from bambi_sas.workflow.fit import contents_of, read_fit


def load(path: files.PathLike, extra_namespace: Mapping[str, Any] | None = None) -> Any:
    """Open what `Fit.save` or `Fits.save` wrote, or the ``directory`` of `fit_many`.

    Nothing in a file is run as code.

    Parameters
    ----------
    path : str or path
    extra_namespace : dict, optional
        Your own functions and transforms, by the names that the formulas call them.

    Returns
    -------
    Fit or Fits
    """
    path, own = Path(path).expanduser().resolve(), dict(extra_namespace or {})
    if any(type(value).__module__.startswith("bambi.") for value in own.values()):
        from bambi_sas.bridge import families

        own = families.with_our_links(own)
    if not path.is_dir():
        with path.open("rb") as file:
            if file.read(2) != b"PK":
                return read_fit(path, own)
    from bambi_sas.workflow import shelves
    from bambi_sas.workflow.fits import Fits

    if path.is_dir():
        return Fits(*_in_directory(path, own))
    archive = shelves.Archive(path, own)
    # Any function that is missing is asked for now.
    next(iter(archive.fetches.values()), lambda: None)()
    return Fits(dict(archive.fetches), archive.errors, archive.joint)


def _in_directory(folder: Path, own: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """Return what fetches each outcome's fit, and the error of each file that can't be opened."""
    paths: dict[str, Path] = {}
    errors = {}
    for path in sorted(folder.glob("*.nc")):
        try:
            outcome = contents_of(read_fit(path, own)).sampled.posterior.design.response.column
        except codec.MissingCode:
            raise
        except ValueError as error:
            errors[path.name] = str(error)
            continue
        if paths.setdefault(outcome, path) != path:
            raise ValueError(
                f"{str(folder)!r} has two fits of {outcome!r}, from different runs: "
                f"{paths[outcome].name} and {path.name}. Delete one, or call fit_many again with "
                "the settings that you want."
            )
    if not paths:
        hint = next(iter(errors.values()), "Pass the directory= of fit_many.")
        raise ValueError(f"{str(folder)!r} holds no fits. {hint}")
    if errors:
        _messages.warn(f"{len(errors)} files in {str(folder)!r} could not be opened. See .errors.")
    return {name: functools.partial(read_fit, path, own) for name, path in paths.items()}, errors
