"""Rows along one covariate, with the others held, and the cells that a plot is split into."""

import itertools
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.interpolate import PchipInterpolator

from bambi_sas import _messages
from bambi_sas.design.columns import Column
from bambi_sas.design.design import Design
from bambi_sas.formula import bands, expressions, frames
from bambi_sas.plots.subject import Subject

_MOST_AUTOMATIC_LEVELS = 4
_MOST_LEVELS, _MOST_CODES, _BANDS = 100, 8, 4
# A line's chords stray by at most this share of its height: under a pixel.
_TOLERANCE = 5e-4
_MOST_POINTS = 400


def default_x(design: Design) -> str:
    """Choose the covariate to plot against: a smoothed one, or else the first numeric one."""
    smoothed = expressions.variables(*(n for t in design.terms for n in getattr(t, "nodes", ())))
    numeric = [name for name, column in design.columns.items() if column.is_continuous]
    ordinary = [name for name, column in design.columns.items() if not column.is_only_group]
    for name in (*smoothed, *numeric, *ordinary, *design.columns):
        if name in design.columns:
            return name
    raise ValueError("The model has no covariate to plot against. Use plot_predictive().")


def default_by(design: Design, taken: Collection[str]) -> str | None:
    """Choose the factor to split by: that of ``s(by=)``, or else the first with few levels."""
    preferred = expressions.variables(*(getattr(term, "by", None) for term in design.terms))
    for name in (*preferred, *design.predictors):
        column = design.columns.get(name, Column(name))
        if name not in taken and 0 < len(column.levels or column.marks) <= _MOST_AUTOMATIC_LEVELS:
            return name
    return None


@dataclass(frozen=True)
class Cell:
    """The values that one panel or colour stands for.

    Attributes
    ----------
    values : dict
    bands : dict of str to tuple
        For a number that is cut into bands: the limits of this one.
    titles : dict of str to str
    """

    values: dict[str, Any] = field(default_factory=dict)
    bands: dict[str, tuple[float, float]] = field(default_factory=dict)
    titles: dict[str, str] = field(default_factory=dict)

    def __or__(self, other: "Cell") -> "Cell":
        return Cell(
            self.values | other.values, self.bands | other.bands, self.titles | other.titles
        )

    @property
    def title(self) -> str:
        """Such as 'sex = Male, height = 172'."""
        return caption(self.titles)

    def holds(self, subject: Subject, rows: pd.DataFrame) -> np.ndarray:
        """Say which rows have its levels and lie in its bands."""
        found = np.ones(len(rows), bool)
        for name in (name for name in self.values if name in rows):
            if name in self.bands:
                found &= rows[name].between(*self.bands[name], "right").to_numpy(bool)
            elif not subject.design.columns.get(name, Column(name)).is_continuous:
                codes, levels = pd.factorize(rows[name], use_na_sentinel=False)
                wanted = self.values[name]
                same = [
                    x == wanted or frames.spelling(x) == frames.spelling(wanted) for x in levels
                ]
                found &= np.array(same, bool)[codes]
        return found


def split_by(subject: Subject, by: str | None) -> list[Cell]:
    """Return a cell for each level of a column, or for each band of a number."""
    if by is None:
        return [Cell()]
    column = subject.column(by)
    levels = column.levels or column.marks.tolist()
    if column.is_continuous:
        values = subject.training.column(by).dropna() if subject.training else column.marks
        if len(codes := np.unique(values)) > _MOST_CODES:
            return _bands(by, np.asarray(values, float))
        return [Cell({by: x}, {by: (np.nextafter(x, -np.inf), x)}, {by: text(x)}) for x in codes]
    if len(levels) > _MOST_LEVELS:
        raise ValueError(f"Column {by!r} has {len(levels):,} levels. Pick some with at=.")
    return [Cell({by: level}, {}, {by: text(level)}) for level in levels]


def _bands(name: str, values: np.ndarray) -> list[Cell]:
    """Return bands with about as many of some values each, held at their medians."""
    cells = []
    for band in itertools.pairwise(bands.edges(values, _BANDS)):
        own = values[(values > band[0]) & (values <= band[1])]
        low, middle, high = np.quantile(own, [0, 0.5, 1], method="lower").tolist()
        title = text(middle) + f" ({text(low)} to {text(high)})" * (low < high)
        cells.append(Cell({name: middle}, {name: band}, {name: title}))
    return cells


def _typical(column: Column) -> Any:
    """Return the commonest level, or a round number near the median."""
    if not column.is_continuous:
        return column.typical
    marks = column.marks
    digits = -math.floor(math.log10(min(marks[12] - marks[10], marks[10] - marks[8])))
    near = round(column.typical, digits)
    return near if marks[0] <= near <= marks[-1] else column.typical


def split_at(subject: Subject, at: Mapping[str, Any]) -> list[Cell]:
    """Return a cell for each combination of the values in ``at``."""
    for name in set(at) - set(subject.design.columns):
        raise _messages.unknown("covariate in at=", name, subject.design.columns)
    choices = {name: list(x) if np.ndim(x) else [x] for name, x in at.items()}
    listed = [name for name, values in choices.items() if len(values) > 1]
    cells = (dict(zip(at, cell, strict=True)) for cell in itertools.product(*choices.values()))
    return [Cell(cell, {}, {name: text(cell[name]) for name in listed}) for cell in cells]


class Line:
    """Rows that run along ``x``.

    A covariate in step with it, as scaled age is with age, follows it. Groups are left out unless
    a cell names one.
    """

    def __init__(self, subject: Subject, x: str) -> None:
        self.subject, self.x = subject, subject.column(x)
        pairs = subject.followers(self.x) if self.x.is_continuous else {}
        self.followers = {name: PchipInterpolator(*pair) for name, pair in pairs.items()}
        if x not in subject.design.columns and not self.followers:
            raise _messages.unknown("covariate", x, subject.design.columns)

    def held(self, cell: Cell) -> dict[str, Any]:
        """Return the values of the covariates that stay as they are."""
        columns = self.subject.design.columns
        held = [n for n in columns if not columns[n].is_only_group and n not in self.followers]
        typical = {name: _typical(columns[name]) for name in held}
        if (trials := self.subject.design.response.trials) in typical:
            typical[str(trials)] = round(typical[str(trials)])
        return {
            n: x for n, x in (typical | cell.values).items() if n != self.x.name and n in columns
        }

    def caption(self, cell: Cell) -> str:
        """Name what is held alike in every cell."""
        return caption({n: text(x) for n, x in self.held(cell).items() if n not in cell.titles})

    def rows(self, values: np.ndarray, cell: Cell) -> pd.DataFrame:
        """Return the rows at some values of ``x``."""
        moving = {name: follow(values) for name, follow in self.followers.items()}
        return pd.DataFrame({self.x.name: values} | moving | self.held(cell))

    def values(
        self,
        cell: Cell,
        probe: Callable[[pd.DataFrame], np.ndarray],
        limits: tuple[float, float] | None = None,
        is_log: bool = False,
    ) -> np.ndarray:
        """Return values of ``x``, closer together where the columns that ``probe`` gives bend."""
        if not self.x.is_continuous:
            return np.array(self.x.levels or self.x.marks)
        low, high = self._range(cell)
        if limits is not None:
            low, high = np.fmax(low, np.float64(limits[0])), np.fmin(high, np.float64(limits[1]))
        marks = self.x.marks[(self.x.marks > low) & (self.x.marks < high)]
        if not low < high or (is_log and high <= 0):
            raise ValueError(f"The plot would show none of the training range of {self.x.name!r}.")
        if is_log and low <= 0:
            low = np.append(marks[marks > 0], high)[0] / 10
        start = (np.geomspace if is_log else np.linspace)(low, high, 17)
        return refined(np.union1d(start, marks[marks > low]), lambda x: probe(self.rows(x, cell)))

    def _range(self, cell: Cell) -> np.ndarray:
        """Return that of all the rows; or of the cell's own, if they cover much less."""
        whole, training = self.x.marks[[0, -1]], self.subject.training
        if training is None or not cell.titles:
            return whole
        own = training.column(self.x.name)[cell.holds(self.subject, training.source)]
        ends = np.clip([own.min(), own.max()], *whole)
        return ends if 0 < np.ptp(ends) < 0.8 * np.ptp(whole) else whole


def refined(x: np.ndarray, curves: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Halve the steps of ``x`` until straight lines between them follow every curve."""
    for _ in range(8):
        middles = (x[1:] + x[:-1]) / 2
        y, between = np.split(curves(np.append(x, middles)).reshape(2 * len(x) - 1, -1), [len(x)])
        with np.errstate(all="ignore"):
            miss = np.abs((y[1:] + y[:-1]) / 2 - between) - 1e-9 * np.abs(between)
            is_bent = np.any(miss > _TOLERANCE * np.ptp(y, axis=0), axis=1)
        if not is_bent.any() or len(x) + is_bent.sum() > _MOST_POINTS:
            break
        x = np.union1d(x, middles[is_bent])
    return x


def text(value: Any) -> str:
    """Write a level as it is, and a number to four digits."""
    if not isinstance(value, float):
        return str(value)
    return f"{value:.4g}" if abs(value) < 1e4 else f"{value:.0f}"


def caption(texts: Mapping[str, str]) -> str:
    """Write 'sex = Male, height = 172'."""
    return ", ".join(f"{name} = {value}" for name, value in texts.items())
