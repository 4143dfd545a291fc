"""Averages over a population, and how they change when one variable is set otherwise."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bambi_sas import _messages
from bambi_sas._progress import progress
from bambi_sas.design.design import Design
from bambi_sas.formula import frames as tidying
from bambi_sas.formula.expressions import Name
from bambi_sas.native import order
from bambi_sas.posterior import averages, imputations, population, predictors, quantities, tables
from bambi_sas.posterior.averages import Population
from bambi_sas.posterior.posterior import Posterior
from bambi_sas.workflow import evaluation
from bambi_sas.workflow.visits import Asked

_MOST_CELLS, _MOST_PAIRS = 2_000, 10_000


@dataclass(frozen=True)
class Request:
    """The rows that make up a population, the columns that split them, and what is wanted.

    The rows may be several imputations, end to end: ``sources`` says which each row is of.
    """

    posterior: Posterior
    frame: pd.DataFrame
    cells: pd.DataFrame
    sources: np.ndarray
    of: Any
    new_groups: str
    summary: bool
    ci_prob: float

    @classmethod
    def of_copies(
        cls, read: list[Asked], cells: list[pd.DataFrame], of: Any, *options: Any
    ) -> "Request":
        """Make it from the rows and the cells of one frame, or of each imputation."""
        sources = np.repeat(np.arange(len(read)), [len(each.frame) for each in read])
        frame, (posterior, _, new_groups, _) = pd.concat([each.frame for each in read]), read[0]
        return cls(posterior, frame, pd.concat(cells), sources, of, new_groups, *options)

    def draws(
        self, frames: list[pd.DataFrame], is_smooth: bool = False
    ) -> tuple[Posterior, pd.DataFrame, np.ndarray]:
        """Return the draws used, the cells, and values by cell, frame, quantity and draw."""
        posterior, wanted = self.posterior, averages.checked(self.of)
        quantities.interval(self.ci_prob)
        labels, members = evaluation.split(self.cells)
        if len(members) * len(frames) > _MOST_CELLS:
            raise ValueError(
                f"That is {len(members) * len(frames):,} populations; the limit is "
                f"{_MOST_CELLS:,}. Split by fewer values, such as bands from pandas.cut."
            )
        if (
            self.summary
            and self.new_groups == "population"
            and predictors.has_mixtures(posterior, frames[0])
        ):
            posterior = posterior.thinned(population.DRAWS)
        weights = posterior.design.response.weights_of(self.frame)
        parts = imputations.split(posterior) if self.sources.any() else {0: posterior}
        found = np.empty((len(members), len(frames), len(wanted), posterior.size))
        jobs = list(itertools.product(parts, range(len(members)), range(len(frames))))
        with progress("Averaging", len(jobs), delay=1.0) as advance:
            for source, cell, setting in jobs:
                rows = members[cell][self.sources[members[cell]] == source]
                if not len(rows):
                    raise ValueError(
                        f"data[{source}] has no row with {labels.iloc[cell].to_dict()}, as other "
                        "imputations do. Split by fewer values."
                    )
                own = parts[source], frames[setting].iloc[rows], weights[rows], self.new_groups
                draws = Population.of(*own).draws(wanted, is_smooth)
                found[cell, setting][:, posterior.positions_of(parts[source])] = draws
                advance(1)
        return posterior, labels, found

    def groups(self, frames: list[pd.DataFrame]) -> dict[str, str]:
        """Return the column that says which groups the answer is for, if the model has any."""
        design, said = self.posterior.design, []
        scope = design.scope(pd.concat([frames[0], *(each[:1] for each in frames[1:])]))
        for name, factor in design.groupings.items():
            kinds = np.unique(np.where(factor.positions_in(scope) >= 0, "known", self.new_groups))
            said.append(f"{name}: {' and '.join(kinds)}")
        return {"groups": "; ".join(said)} if said else {}

    def result(
        self,
        posterior: Posterior,
        cells: pd.DataFrame,
        values: np.ndarray,
        contrasts: list[str] | None,
        groups: dict[str, str],
    ) -> Any:
        """Return the table, or the draws, of values by cell, contrast, quantity and draw."""
        wanted = averages.checked(self.of)
        names = np.array(
            [each if isinstance(each, float) else str(each) for each in wanted], dtype=object
        )
        limits = order.quantiles(values, np.r_[0.5, quantities.interval(self.ci_prob)])
        is_finite = np.isfinite(limits if self.summary else values).all(axis=(0, 1, 3))
        _warn_of_infinities(posterior.design.response.column, names[~is_finite].tolist())
        inner = ({} if contrasts is None else {"contrast": contrasts}) | {"of": names}
        thresholds = np.array([getattr(each, "threshold", np.nan) for each in wanted])
        beside = {"t": thresholds} if np.isfinite(thresholds).any() else {}
        ours = (*inner, *beside, *groups, *tables.SUMMARY)
        cells = cells.rename(columns={name: f"{name}_input" for name in ours})
        if not self.summary:
            array = posterior.labelled(
                values if contrasts else values[:, 0], range(len(values)), **inner
            )
            array = array.rename(__obs__="cell").assign_coords(
                {name: ("cell", np.asarray(cells[name])) for name in cells}
                | {name: ("of", x) for name, x in beside.items()}
                | groups
            )
            if len(cells.columns) == 1:
                return array.swap_dims(cell=cells.columns[0]).drop_vars("cell")
            return array.isel(cell=0, drop=True) if cells.columns.empty else array
        grid = pd.MultiIndex.from_product(
            [range(len(values)), *(range(len(x)) for x in inner.values())]
        ).to_frame(index=False)
        table = cells.iloc[grid[0]].reset_index(drop=True)
        for level, (name, choices) in enumerate(inner.items(), start=1):
            table = table.assign(**{name: np.array(choices, dtype=object)[grid[level]]})
        table = table.assign(**{name: x[grid[len(inner)]] for name, x in beside.items()}, **groups)
        return table.assign(**dict(zip(tables.SUMMARY, limits.reshape(-1, 3).T, strict=True)))


def _warn_of_infinities(column: str, names: list[Any]) -> None:
    if "mean" in names or "sd" in names:
        _messages.warn(
            f"A mean or SD of {column!r} is infinite in some draws: the fitted tails are too heavy "
            "to have one. Use of='median', or centiles."
        )
    elif names:
        _messages.warn(
            f"There is no ratio for {_messages.listing(names)}, which is zero for {column!r} in "
            "some draws. Use a difference."
        )


def copies_of(design: Design, data: Any) -> list[pd.DataFrame]:
    """Return one frame, or one for each imputation, as a list."""
    copies = tidying.copies_of(data)
    if len(copies) not in (1, design.imputations):
        raise ValueError(
            f"data is a list of {len(copies)} frames, but the fit is of {design.imputations}. Pass "
            "one frame, or one for each imputation, in the order that they were fitted in."
        )
    return copies


def averaged(request: Request) -> Any:
    """Return `Fit.averages`."""
    return request.result(*request.draws([request.frame]), None, request.groups([request.frame]))


def settings_of(design: Design, variable: Any) -> tuple[str, list[Any] | None]:
    """Return a variable's name, and the values to compare; None for its slope."""
    is_pair = isinstance(variable, Mapping) and len(variable) == 1
    name, values = next(iter(variable.items())) if is_pair else (variable, None)
    if not isinstance(name, str):
        raise ValueError(
            f"variable must be one name, or a dict such as {{'age': [30, 50]}}, not {variable!r}."
        )
    if name not in design.columns:
        raise _messages.unknown("variable", name, design.columns)
    column = design.columns[name]
    if values is None and column.is_continuous:
        return name, None
    if values is None:
        atoms = (atom for term in design.terms for atom in getattr(term, "atoms", ()))
        coded = (
            atom for atom in atoms if getattr(atom, "levels", None) and atom.node == Name(name)
        )
        # The reference is the level that the coefficients leave out.
        codings = (zip(atom.levels, atom.contrasts.values, strict=True) for atom in coded)
        omitted = [level for coding in codings for level, row in coding if not row.any()]
        values = sorted(
            column.levels or column.marks.tolist(), key=lambda level: level not in omitted[:1]
        )
    if np.ndim(values) != 1 or len(values) < 2:
        raise ValueError(
            f"Give at least two values of {name!r} to compare, as in "
            f"{{{name!r}: [reference, other]}}."
        )
    return name, list(values)


def changed(request: Request, variable: Any, ratio: bool, pairwise: bool) -> Any:
    """Return `Fit.effects`."""
    design, frame = request.posterior.design, request.frame
    name, values = settings_of(design, variable)
    _require_no_copies(design, frame, name)
    before, after = _pairs(name, values, pairwise, request.cells)
    if values is None:
        step = _step(design, frame, name)
        frames = _either_side(frame, name, step)
        _require_slope(request.posterior, frame, name, step)
        contrasts = ["slope"]
    else:
        frames = [frame.assign(**{name: value}) for value in values]
        firsts = pd.concat([each[:1] for each in frames])
        checked = predictors.read(request.posterior, firsts, request.new_groups, "response")
        frames = [
            each.assign(**{name: value}) for each, value in zip(frames, checked[name], strict=True)
        ]
        texts = [f"{value:g}" if isinstance(value, float) else str(value) for value in values]
        sign = "/" if ratio else "-"
        contrasts = [f"{texts[j]} {sign} {texts[i]}" for i, j in zip(before, after, strict=True)]
    for each in frames:
        design.response.check_covariates(each)
    posterior, cells, found = request.draws(frames, is_smooth=values is None)
    old, new = found[:, before], found[:, after]
    with np.errstate(all="ignore"):
        change = new / old if ratio else new - old
        if values is None:
            change = change ** (0.5 / step) if ratio else change / (2 * step)
    # A difference of two moments that don't exist is no number either.
    change = np.where(np.isinf(old) | np.isinf(new), np.inf, change)
    return request.result(posterior, cells, change, contrasts, request.groups(frames))


def _pairs(
    name: str, values: list[Any] | None, pairwise: bool, cells: pd.DataFrame
) -> tuple[Any, Any]:
    """Return the positions of the first and of the second value of each comparison."""
    if not pairwise:
        later = np.arange(1, 2 if values is None else len(values))
        return 0 * later, later
    if values is None:
        raise ValueError(
            f"Column {name!r} is a number, which has a slope and no pairs. Name some values, as "
            f"in effects({{{name!r}: [a, b, c]}}, pairwise=True)."
        )
    if (count := len(evaluation.split(cells)[1]) * math.comb(len(values), 2)) > _MOST_PAIRS:
        raise ValueError(
            f"That is {count:,} comparisons; the limit is {_MOST_PAIRS:,}. Name fewer values, as "
            f"in effects({{{name!r}: [a, b, c]}}, pairwise=True)."
        )
    return np.triu_indices(len(values), 1)


def _require_no_copies(design: Design, frame: pd.DataFrame, name: str) -> None:
    """Refuse to change a variable while a column that was computed from it stays behind."""
    copies, x = list(design.columns[name].followers), frame[name]
    if design.columns[name].is_continuous and x.nunique() > 4:
        powers = np.vander((x - x.mean()) / x.std(), 4)
        for other in (
            n for n in design.predictors if n != name and design.columns[n].is_continuous
        ):
            y = frame[other].to_numpy(float)
            misfit = y - powers @ np.linalg.lstsq(powers, y)[0]
            copies += [other] if misfit.std() < 1e-6 * y.std() else []
    if copies:
        raise ValueError(
            f"Column {copies[0]!r} follows from {name!r}, so one can't change while the other "
            f"stays. Compute it in the formula instead, as in I({name}**2) or scale({name}), and "
            "fit again."
        )


def _step(design: Design, frame: pd.DataFrame, name: str) -> float:
    """Return how far to move a variable each way, to find a slope."""
    step, x = 1e-4 * np.ptp(design.columns[name].marks[[5, -6]]), frame[name].to_numpy(float)
    # Half a row's distance from zero at most, so that a logarithm or a root stays defined.
    return min(step, np.abs(x[x != 0]).min(initial=np.inf) / 2) if x.min() >= 0 else step


def _either_side(frame: pd.DataFrame, name: str, step: float) -> list[pd.DataFrame]:
    x = frame[name].to_numpy(float)
    shifts = (0, 2 * step) if x.min() == 0 else (-step, step)
    return [frame.assign(**{name: x + shift}) for shift in shifts]


def _require_slope(posterior: Posterior, frame: pd.DataFrame, name: str, step: float) -> None:
    """Refuse a slope that depends on the step, as at a jump or at the foot of a square root."""
    few, parameters = posterior.thinned(4), quantities.parameters(posterior.design).draws

    def slopes(size: float) -> np.ndarray:
        sides = _either_side(frame, name, size)
        before, after = (predictors.by_row(few, rows, parameters, "typical") for rows in sides)
        return (after - before) / size

    long, short = slopes(step), slopes(step / 4)
    if np.any(np.abs(long - short).sum(axis=0) > 0.02 * np.abs(long).sum(axis=0)):
        value = frame[name].iloc[np.abs(long - short).sum(axis=(1, 2)).argmax()]
        raise ValueError(
            f"The model has no slope in {name!r} at {value:g}: a term jumps there, or is "
            f"infinitely steep. Compare two values instead, as in effects({{{name!r}: [a, b]}})."
        )
