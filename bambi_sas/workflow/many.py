"""`fit_many`: one formula for many outcomes."""

import functools
import hashlib
import json
import re
import zlib
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd

from bambi_sas import _messages, _threads
from bambi_sas.bridge import formulas
from bambi_sas.bridge import model as models
from bambi_sas.bridge.model import KEYWORDS, Model
from bambi_sas.design.design import Design
from bambi_sas.design.training import Training
from bambi_sas.engine import fitting
from bambi_sas.formula import frames, namespace, text
from bambi_sas.response import left_side
from bambi_sas.response.links import Link
from bambi_sas.response.response import Response
from bambi_sas.storage import codec, files, fingerprints
from bambi_sas.storage import fits as storage
from bambi_sas.workflow import jobs, searching
from bambi_sas.workflow.fit import Fit, contents_of, fitted, read_fit
from bambi_sas.workflow.fits import Fits
from bambi_sas.workflow.jobs import Failure, Job
from bambi_sas.workflow.shelves import Fetch, Shelf


def fit_many(
    formula: formulas.FormulaLike,
    data: Any,
    outcomes: Iterable[str],
    executor: Executor | None = None,
    directory: files.PathLike | None = None,
    search: bool = False,
    **options: Any,
) -> Fits:
    """Fit one formula to each of many outcome columns.

    Parameters
    ----------
    formula : str or bambi.Formula
        Its response variable, such as the ``y`` of ``"log(y) ~ s(age)"``, stands for each outcome,
        and a name on the left that starts with it, such as ``y_status``, for that outcome's own.
    data : pandas.DataFrame or polars.DataFrame, or a list of imputed ones
    outcomes : iterable of str
    executor : concurrent.futures.Executor, optional
        Or a Dask client. Each fit then takes one core. By default, the
        fits share this machine's cores, or ``cores`` of them.
    directory : str or path, optional
        Save each fit here, with its rows, as it finishes. A fit that is already there, of the same
        data and settings, is not done again.
    search : bool, default False
        Let `search` choose each outcome's model. Its ``max_candidates`` is then an option.
    **options
        As for `brm`. With a ``random_seed``, an outcome's draws depend on neither the executor
        nor the other outcomes.

    Returns
    -------
    Fits
    """
    copies, (main, *others) = frames.copies_of(data), formulas.texts_of(formula)
    outcomes = list(dict.fromkeys([outcomes] if isinstance(outcomes, str) else outcomes))
    if not outcomes or not all(isinstance(outcome, str) for outcome in outcomes):
        raise ValueError("outcomes must name at least one column, by strings.")
    building = models.take_keywords(options)
    effort = {name: options.pop(name) for name in ("max_candidates",) * search if name in options}
    if options.get("inference_method", "nutpie") == "nutpie":
        fitting.nutpie_settings(options, KEYWORDS)
    show = options.pop("progressbar", True)
    cores = options.pop("cores", None) or _threads.all_cores()
    seed = options.pop("random_seed", None)
    seed = None if seed is None else int(np.random.default_rng(seed).integers(2**63))
    scope = {**namespace.callers_scope(), **(building.get("extra_namespace") or {})}
    left, right = text.split(main)
    stand_in = left_side.parse(left, lambda name: namespace.find(name, scope))
    _require_own_censoring(stand_in, outcomes)
    columns = copies[0].columns
    spare = columns[~columns.isin(outcomes)][:_MOST_SPARE_COLUMNS]
    workers = min(cores, len(outcomes))
    store = _Store(directory)
    # A search's model only names its file and its functions, but must be one that can be built.
    implied = searching.implied_family(stand_in, [main, *others]) if search else None
    modelling = {"family": implied} | building if implied else building

    def prepare(outcome: str) -> Any:
        own = [f"{left_side.rename(left, _own_names(stand_in, outcome))} ~ {right}", *others]
        # Other outcomes' columns stay behind, unless the formulas name them.
        named = text.names_in(own)
        rows = [x.loc[:, x.columns.isin(named) | x.columns.isin(spare)] for x in copies]
        model = Model(formulas.unchecked(*own), rows if outcome in columns else copies, **modelling)
        settings = options | {
            "random_seed": None if seed is None else seed ^ zlib.crc32(outcome.encode())
        }
        design, training = models.parts_of(model)
        assert training is not None
        each = {"progressbar": False, "cores": 1 if executor else cores // workers}
        job = Job(fitted, (model, settings | each), 200 * design.rows * len(copies))
        if search:
            keywords = building | {"extra_namespace": design.names} | settings | each | effort
            job = replace(job, function=_searched, arguments=(own, rows, keywords))
            settings |= {"search": effort, "family": "family" in building}
        return store.find(outcome, design, training, settings) or job

    fetches, failures, complaints = {}, {}, {}
    for outcome, result in jobs.run("Fitting outcomes", outcomes, prepare, executor, workers, show):
        if isinstance(result, Failure):
            failures[outcome] = result
        else:
            fetches[outcome], complaints[outcome] = store.keep(outcome, result[0]), result[1]
    store.tidy()
    failures = {outcome: failures[outcome] for outcome in outcomes if outcome in failures}
    warned = {outcome: said for outcome in outcomes if (said := complaints.get(outcome))}
    _report(failures, warned, len(outcomes))
    return Fits(
        {name: fetches[name] for name in outcomes if name in fetches},
        {name: x.cause for name, x in failures.items()},
    )


# Columns that the formulas don't use stay with each fit, for by= and x=, up to this many.
_MOST_SPARE_COLUMNS = 50


def _searched(texts: list[str], data: Any, keywords: dict[str, Any]) -> tuple[Fit, None]:
    return searching.search(formulas.unchecked(*texts), data, **keywords), None


def _own_names(stand_in: Response, outcome: str) -> dict[str, str]:
    """Return the columns that stand in for an outcome's: the response, and those named after it."""
    prefix = f"{stand_in.column}_"
    named = (
        name for name in (*stand_in.annotations, *stand_in.covariates) if name.startswith(prefix)
    )
    return {stand_in.column: outcome} | {
        name: f"{outcome}_{name.removeprefix(prefix)}" for name in named
    }


def _require_own_censoring(stand_in: Response, outcomes: list[str]) -> None:
    for name in (stand_in.status, stand_in.high):
        if isinstance(name, str) and len(outcomes) > 1 and name not in _own_names(stand_in, ""):
            raise ValueError(
                f"Every outcome would share the column {name!r}, but each is censored in its own "
                f"rows. Write {stand_in.column}_{name} in the formula, which stands for "
                f"{_messages.listing(f'{outcome}_{name}' for outcome in outcomes[:2])} and so on."
            )


@dataclass
class _Store:
    """Where finished fits go: a directory, which also has those of earlier runs, or a shelf."""

    directory: files.PathLike | None
    shelf: Shelf = field(default_factory=Shelf)
    places: dict[str, tuple[Path, dict[str, Any], bool]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.folder = (
            None if self.directory is None else Path(self.directory).expanduser().resolve()
        )
        if self.folder:
            self.folder.mkdir(parents=True, exist_ok=True)
        # Any that outlasts this run was left by one that was killed.
        self.leftovers = list(self.folder.glob(files.PARTIAL)) if self.folder else []

    def find(
        self, outcome: str, design: Design, training: Training, settings: dict[str, Any]
    ) -> tuple[Fit, str | None] | None:
        """Return an outcome's fit, and what is wrong with it, if an earlier run left it whole."""
        if self.folder is None:
            return None
        own = storage.own_code(design)
        path = self.folder / _file_name(outcome, design, training, settings, own)
        try:
            fit = read_fit(path, own)
        except (FileNotFoundError, ValueError):
            fit = None
        self.places[outcome] = path, own, fit is not None
        if fit is None:
            return None
        problems = ", ".join(fit.diagnostics.problems)
        return fit, problems and f"The fit may not be reliable: {problems}."

    def keep(self, outcome: str, fit: Fit) -> Fetch:
        """Put a fit away."""
        if self.folder is None:
            return self.shelf.keep(fit)
        path, own, is_there = self.places.pop(outcome)
        if not is_there:
            content = storage.encode(contents_of(fit))
            with files.replacing(path) as file:
                file.write(content)
        return functools.partial(read_fit, path, own)

    def tidy(self) -> None:
        """Delete the half-written files of killed runs."""
        for path in self.leftovers:
            path.unlink(missing_ok=True)


def _file_name(
    outcome: str, design: Design, training: Training, settings: dict[str, Any], own: dict[str, Any]
) -> str:
    """Name a file by all that decides its fit, so that no other run reuses or replaces it."""
    rows = np.array([pd.util.hash_pandas_object(x.frame) for x in training.copies]).tobytes()
    # What is learnt follows from the rest, and its last digits may differ between processors.
    asked = [storage.VERSION, design.formulas, design.response, design.links, design.names]
    asked += [design.options, design.correlations, design.serial and design.serial.given]
    asked += [
        [term.given for term in design.terms],
        [column.levels for column in design.columns.values()],
    ]
    # Functions in formulas count by the values that they give; other code by its pickle.
    unused = {name: code for name, code in own.items() if name not in design.names}
    hidden = cloudpickle.dumps({n: x for n, x in unused.items() if not isinstance(x, Link)})
    chosen = sorted(({"draws": 1000, "chains": 4} | settings).items())
    description = json.dumps(codec.encode([asked, fingerprints.of(design)], dict(own))) + repr(
        chosen
    )
    digest = hashlib.sha256(description.encode() + rows + hidden).hexdigest()
    readable = re.sub(r"[^A-Za-z0-9_-]+", "_", outcome).strip("_-")[:60]
    return f"{readable or 'outcome'}-{digest[:20]}.nc"


def _report(failures: dict[str, Failure], complaints: dict[str, str], total: int) -> None:
    parts = [jobs.report(failures, total, "See .errors. ")]
    if complaints:
        parts.append(
            f"{len(complaints)} of {total} fits need a look: {_messages.listing(complaints)}. See "
            f".diagnostics(); the first says: {next(iter(complaints.values()))}"
        )
    if any(parts):
        _messages.warn("\n".join(filter(None, parts)))
