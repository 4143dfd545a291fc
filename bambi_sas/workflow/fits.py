"""`Fits`: many outcomes' fits, and what they do together."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pandas as pd

from bambi_sas import _messages, _threads
from bambi_sas._progress import progress
from bambi_sas.design.design import Design
from bambi_sas.formula import expressions, frames
from bambi_sas.posterior import predictors
from bambi_sas.posterior.joint import LEAST_ROWS, JointReference
from bambi_sas.posterior.quantities import CENTILES
from bambi_sas.storage import files, privacy
from bambi_sas.storage import fits as storage
from bambi_sas.workflow import evaluation, jobs, jointly, shelves
from bambi_sas.workflow.fit import (
    AsNew,
    Fit,
    Names,
    as_list,
    contents_of,
    for_saving,
    headline,
    predictive_scores,
)
from bambi_sas.workflow.jobs import Failure, Job
from bambi_sas.workflow.shelves import Fetch, Shelf

_FEW_ROWS = 50
# `joint` holds so many rows times outcomes at a time: 80 MB a copy.
_MOST_SCORES = 10_000_000


class Fits(Mapping[str, Fit]):
    """A mapping from each outcome to its `Fit`. Memory does not grow with their number.

    Its methods do for every outcome what `Fit`'s do for one. Rows in which an outcome is missing
    are left out for that outcome. One that fails gets a warning, and doesn't stop the others. Each
    method takes ``executor`` and ``progressbar`` as `fit_many` does.

    Attributes
    ----------
    errors : dict of str to str
        Why each outcome that has no fit failed.
    """

    def __init__(
        self,
        fetches: dict[str, Fetch],
        errors: dict[str, str],
        joint: Sequence[JointReference] = (),
    ) -> None:
        self._fetches, self.errors, self._joint = fetches, errors, list(joint)

    def __reduce__(self) -> Any:
        return _held, (dict(self), self.errors, self._joint)

    def __getitem__(self, outcome: str) -> Fit:
        if outcome in self.errors:
            raise KeyError(f"{outcome!r} failed: {self.errors[outcome]}")
        return self._fetches[outcome]()

    def __contains__(self, outcome: object) -> bool:
        return outcome in self._fetches

    def __iter__(self) -> Iterator[str]:
        return iter(self._fetches)

    def __len__(self) -> int:
        return len(self._fetches)

    def __repr__(self) -> str:
        failures = "".join(f"\n  {name}: {cause}" for name, cause in self.errors.items())
        return f"{len(self)} outcomes fitted, {len(self.errors)} failed{failures}"

    def diagnostics(self) -> pd.DataFrame:
        """Return each fit's ``divergences``, worst ``r_hat``, least ``ess_bulk`` and ``ok``.

        The column ``check`` has the worst finding of `Fit.check`, for the fits that have rows.
        """
        found = ((fit.diagnostics, headline(fit)) for fit in self.values())
        return pd.DataFrame(
            [(d.divergences, d.r_hat, d.ess_bulk, not d.problems, line) for d, line in found],
            index=pd.Index(self, name="outcome"),
            columns=["divergences", "r_hat", "ess_bulk", "ok", "check"],
        )

    def _each(
        self,
        call: Callable[[Fit, Any], Any],
        data: Any,
        options: tuple[Executor | None, bool],
        extra: Names = None,
        keep: Any = None,
        is_observed: bool = True,
    ) -> tuple[dict[str, Any], dict[str, Failure]]:
        """Return each outcome's result, and the failures. ``extra`` columns are passed on too."""
        names = as_list(extra)

        def prepare(outcome: str) -> Job:
            fit = self[outcome]
            contents = contents_of(fit)
            design, is_sent = contents.sampled.posterior.design, options[0] is not None
            rows = data if data is None else _own_rows(design, data, names, is_observed, is_sent)
            return Job(call, (fit, rows), shelves.size_of(contents))

        results, failures = {}, {}
        # A few rows are all Python's work, which threads would only fight over.
        workers = _threads.all_cores() if keep or data is None or len(data) > _FEW_ROWS else 0
        for outcome, result in jobs.run(
            "Outcomes", list(self), prepare, options[0], workers, options[1]
        ):
            if isinstance(result, Failure):
                failures[outcome] = result
            elif result is not None:
                results[outcome] = keep(result) if keep else result
        failures = {outcome: failures[outcome] for outcome in self if outcome in failures}
        if len(self) == 1 and failures and not keep:
            raise ValueError(next(iter(failures.values())).cause)
        if said := jobs.report(failures, len(self), "See .errors. " * bool(keep)):
            _messages.warn(said)
        return {outcome: results[outcome] for outcome in self if outcome in results}, failures

    def _wide(
        self,
        method: Callable[..., pd.Series],
        data: Any,
        new_groups: str,
        options: tuple[Executor | None, bool],
        extra: Names = None,
    ) -> pd.DataFrame:
        # Positions, because labels may repeat.
        rows = None if data is None else frames.as_pandas(data).reset_index(drop=True)
        columns = self._each(functools.partial(_column, method, new_groups), rows, options, extra)[
            0
        ]
        if rows is not None:
            found = pd.DataFrame(columns, index=rows.index, columns=list(self), dtype=float)
            return found.set_axis(frames.as_pandas(data).index)
        indexes = [column.index for column in columns.values()]
        if any(index.has_duplicates and not index.equals(indexes[0]) for index in indexes):
            raise ValueError("The fits kept different rows whose labels repeat. Pass the data too.")
        index = functools.reduce(_interleaved, indexes) if indexes else None
        return pd.DataFrame(columns, index, list(self), dtype=float)

    def zscores(
        self,
        data: Any = None,
        *,
        new_groups: str = "error",
        as_new: AsNew = None,
        executor: Executor | None = None,
        progressbar: bool = True,
    ) -> pd.DataFrame:
        """Return each row's z-score, with a column for each outcome; NaN where it has none."""
        method = functools.partial(predictive_scores, as_new=as_new)
        return self._wide(method, data, new_groups, (executor, progressbar))

    def joint(
        self,
        data: Any,
        outcomes: Names = None,
        *,
        new_groups: str = "error",
        as_new: AsNew = None,
        executor: Executor | None = None,
        progressbar: bool = True,
    ) -> pd.DataFrame:
        """Give each row one z-score for how unusual all its outcomes are together.

        It is the Mahalanobis distance of the row's z-scores under their shrunken correlation, set
        against the distances of training rows that were held out. The first call learns both.

        Parameters
        ----------
        data : DataFrame
            New people. Any of their outcomes may be missing.
        outcomes : list of str, optional
            Use only these.
        new_groups, as_new
            As in `Fit`.
        executor, progressbar
            As for `fit_many`.

        Returns
        -------
        pandas.DataFrame
            With the index of ``data``. ``z`` is standard normal in the reference population, and
            only a high one is unusual: 5% are above 1.645. ``outcomes`` counts those that the row
            has, and ``most_unusual`` names the one whose own z-score is furthest from zero.
        """
        predictors.require_choice(new_groups)
        frame, options = frames.as_pandas(data), (executor, progressbar)
        names = list(self if outcomes is None else dict.fromkeys(as_list(outcomes)))
        for name in (name for name in names if name not in self):
            raise _messages.unknown("fitted outcome", name, self, self.errors.get(name, ""))
        if not names:
            raise ValueError(
                "joint() needs at least one fitted outcome. See outcomes=, and .errors."
            )
        if not (references := self._references(options)):
            raise ValueError(
                "joint() needs the outcomes' correlation, which these fits lack: they were saved "
                f"without it or their rows, or had under {LEAST_ROWS} rows. Run fit_many again "
                "with this release, and save that."
            )
        known = set.intersection(*(set(each.outcomes) for each in references))
        if unknown := [name for name in names if name not in known]:
            raise ValueError(
                f"The correlation of {_messages.listing(unknown)} with the other outcomes could "
                "not be learnt from the training rows. Name the others in outcomes=."
            )
        chosen = Fits({name: self._fetches[name] for name in names}, {})
        call = functools.partial(jointly.new_scores, new_groups, as_new)
        # Positions, because labels may repeat.
        rows, step, parts = frame.reset_index(drop=True), _MOST_SCORES // len(known), []
        for part in (rows[start : start + step] for start in range(0, len(rows) or 1, step)):
            parts.append(
                jointly.table(references, chosen._each(call, part, options)[0], part.index)
            )
        return pd.concat(parts).set_axis(frame.index)

    def _references(self, options: tuple[Executor | None, bool]) -> list[JointReference]:
        """Return what `joint` needs: from the file, or learnt once from any training rows."""
        if not self._joint:
            self._joint = jointly.learn(self, self._each(jointly.training_scores, None, options)[0])
        return self._joint

    def zgain(
        self,
        data: Any = None,
        *,
        group: str | None = None,
        time: str | None = None,
        new_groups: str = "error",
        executor: Executor | None = None,
        progressbar: bool = True,
    ) -> pd.DataFrame:
        """Return each row's z-score given its person's earlier rows, with a column an outcome."""
        method, extra = functools.partial(_gains, group=group, time=time), filter(None, [time])
        return self._wide(method, data, new_groups, (executor, progressbar), extra)

    def harmonise(
        self,
        data: Any = None,
        *,
        new_groups: str = "error",
        executor: Executor | None = None,
        progressbar: bool = True,
    ) -> pd.DataFrame:
        """Return each row's response in the typical group, with a column for each outcome."""
        return self._wide(Fit.harmonise, data, new_groups, (executor, progressbar))

    def centiles(
        self,
        data: Any = None,
        probs: float | Sequence[float] = CENTILES,
        *,
        z: float | Sequence[float] | None = None,
        ci_prob: float = 0.95,
        new_groups: str = "error",
        as_new: AsNew = None,
        executor: Executor | None = None,
        progressbar: bool = True,
    ) -> pd.DataFrame:
        """Return the outcomes' tables of centiles, one after another, with a column ``outcome``."""
        call = functools.partial(
            Fit.centiles, probs=probs, z=z, ci_prob=ci_prob, new_groups=new_groups, as_new=as_new
        )
        frame = None if data is None else frames.as_pandas(data)
        found = self._each(call, frame, (executor, progressbar), is_observed=False)[0]
        for outcome, table in found.items():
            table.columns = [
                f"{name}_input" if name == "outcome" else name for name in table.columns
            ]
            table.insert(0, "outcome", outcome)
        return pd.concat(found.values()) if found else pd.DataFrame(columns=["outcome"])

    def evaluate(
        self,
        data: Any = None,
        by: Names = None,
        *,
        new_groups: str = "error",
        as_new: AsNew = None,
        executor: Executor | None = None,
        progressbar: bool = True,
    ) -> pd.DataFrame:
        """Return `Fit.evaluate`'s measures, with a row for each outcome and group of ``by``."""
        call = functools.partial(Fit.evaluate, by=by, new_groups=new_groups, as_new=as_new)
        found = self._each(
            call, None if data is None else frames.as_pandas(data), (executor, progressbar), by
        )[0]
        if not found:
            return pd.DataFrame(columns=evaluation.COLUMNS)
        table = pd.concat(found, names=["outcome"])
        return table.droplevel(1) if by is None else table

    def adapt(
        self,
        data: Any,
        random_seed: Any = 0,
        *,
        executor: Executor | None = None,
        progressbar: bool = True,
    ) -> "Fits":
        """Return new fits that have learnt the groups in ``data``. See `Fit.adapt`."""
        return self._refitted(Fit.adapt, data, random_seed, (executor, progressbar))

    def follow(
        self,
        visits: Any,
        group: str,
        time: str,
        *,
        priors: Mapping[str, Any] | None = None,
        new_groups: str = "error",
        random_seed: Any = 0,
        executor: Executor | None = None,
        progressbar: bool = True,
    ) -> "Fits":
        """Return new fits that have each learnt a ``track`` from ``visits``. See `Fit.follow`."""
        is_column = time in frames.as_pandas(visits).columns
        extra = [
            group,
            *([time] if is_column else expressions.variables(expressions.read(time)[1])),
        ]
        method = functools.partial(
            Fit.follow, group=group, time=time, priors=priors, new_groups=new_groups
        )
        return self._refitted(method, visits, random_seed, (executor, progressbar), extra)

    def _refitted(
        self,
        method: Callable[..., Fit],
        data: Any,
        random_seed: Any,
        options: tuple[Executor | None, bool],
        extra: Names = None,
    ) -> "Fits":
        drawn = int(np.random.default_rng(random_seed).integers(2**63))
        seed = random_seed if isinstance(random_seed, int) else drawn
        call = functools.partial(method, random_seed=seed, progressbar=False)
        fetches, failures = self._each(call, frames.as_pandas(data), options, extra, Shelf().keep)
        causes = {outcome: failure.cause for outcome, failure in failures.items()}
        return Fits(fetches, self.errors | causes, self._joint)

    def save(
        self,
        path: files.PathLike,
        data: bool = False,
        groups: str | Iterable[str] | None = None,
        *,
        progressbar: bool = True,
    ) -> None:
        """Write all the fits to one file, with no one's data unless you ask. See `Fit.save`."""
        groups, named = groups if groups is None or isinstance(groups, str) else list(groups), {}

        def members() -> Iterator[tuple[str, bytes]]:
            with progress("Saving", len(self), progressbar, delay=0.5) as advance:
                for outcome, fit in self.items():
                    contents = for_saving(fit, data, groups)
                    named.update(
                        dict.fromkeys(privacy.named_factors(contents.sampled.posterior.design))
                    )
                    yield outcome, storage.encode(contents)
                    advance(1)

        # An error may quote a row's value or label.
        withheld = dict.fromkeys(self.errors, "It had failed before the fits were saved.")
        errors = self.errors if data else withheld

        def joint() -> list[JointReference]:
            try:
                # With the rows it can be learnt later.
                return self._joint if data else self._references((None, progressbar))
            except ValueError as error:
                _messages.warn(f"The fits are saved without what joint() needs. {error}")
                return []

        shelves.write_archive(path, members(), errors, joint)
        rows = "the training rows" if data else "no training rows"
        levels = f"; the level names of {_messages.listing(named, 20)}" if named else ""
        summary = "; a summary of the outcomes' correlation" if self._joint else ""
        _messages.log.warning("%s holds %s%s%s.", path, rows, levels, summary)


def _held(fits: dict[str, Fit], errors: dict[str, str], joint: list[JointReference]) -> Fits:
    shelf = Shelf()
    return Fits({outcome: shelf.keep(fit) for outcome, fit in fits.items()}, errors, joint)


def _own_rows(
    design: Design, data: pd.DataFrame, extra: list[str], is_observed: bool, is_sent: bool
) -> pd.DataFrame:
    """Return the rows that have an observed outcome; if they are sent away, only its columns."""
    response = design.response
    # The whole frame gives the best hint for a name that is missing.
    if is_sent and all(name in data.columns for name in (*design.columns, *extra)):
        data = data.loc[:, data.columns.isin([*design.used, *extra])]
    if not is_observed:
        return data
    frames.require_columns(data, [response.column])
    gaps = frames.incomplete(
        data, [n for n in (response.column, response.status) if n and n in data]
    )
    return data[~gaps] if gaps.any() else data


def _interleaved(first: pd.Index, second: pd.Index) -> pd.Index:
    """Join two selections of the same rows, in the order of both."""
    if first.equals(second):
        return first
    at = first.get_indexer(second)
    places = np.append(np.arange(len(first)), np.maximum.accumulate(at)[at < 0] + 0.5)
    return first.append(second[at < 0])[np.argsort(places, kind="stable")]


def _column(
    method: Callable[..., pd.Series], new_groups: str, fit: Fit, rows: Any
) -> pd.Series | None:
    if rows is not None and not len(rows):
        return None
    return method(fit, rows, new_groups=new_groups)


def _gains(fit: Fit, rows: Any, **options: Any) -> pd.Series:
    return fit.zgain(rows, **options)["estimate"]
