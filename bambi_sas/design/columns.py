"""What a model remembers of each column that it uses, and how it reads that column in new rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from bambi_sas import _messages
from bambi_sas.design import landmarks
from bambi_sas.formula import frames

_LANDMARKS = np.linspace(0, 1, 21)


@dataclass(frozen=True, eq=False)
class Column:
    """One covariate.

    Attributes
    ----------
    name : str
    is_group : bool
        Whether it names groups, whose levels the group effects keep. If it has no other use, it
        has neither ``levels`` nor ``marks``.
    is_category : bool
        Whether it is a factor even without ``C()``.
    levels : tuple
        In order, if it is used as a factor.
    marks : ndarray
        For numbers, evenly spaced quantiles from just inside the range; or both of only two values.
    limits : ndarray
        Just outside the range.
    typical : object
        The median, or the commonest level.
    followers : dict of str to ndarray
        The values, at ``marks``, of covariates that rise or fall in step with it.
    """

    name: str
    is_group: bool = False
    is_category: bool = False
    levels: tuple[Any, ...] = ()
    marks: np.ndarray = field(default_factory=lambda: np.empty(0))
    limits: np.ndarray = field(default_factory=lambda: np.empty(0))
    typical: Any = None
    followers: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def is_factor(self) -> bool:
        """Whether its values are labels."""
        return bool(self.levels) or self.is_only_group

    @property
    def is_only_group(self) -> bool:
        """Whether it does nothing but name groups."""
        return not self.levels and not len(self.marks)

    @property
    def is_continuous(self) -> bool:
        """Whether it holds more than two different numbers."""
        return len(self.marks) > 2

    def with_levels(self, values: pd.Series, order: Any = None) -> "Column":
        """Return it as a factor. Levels follow any ``order`` of their spellings, or are sorted."""
        counts = values.value_counts().sort_index()
        if order is not None:
            place = {frames.spelling(level): rank for rank, level in enumerate(order)}
            counts = counts.iloc[np.argsort([place[frames.spelling(v)] for v in counts.index])]
        levels = tuple(counts.index.tolist())
        frames.require_distinct_spellings(self.name, levels)
        typical = levels[counts.to_numpy().argmax()]
        return replace(self, levels=levels, typical=typical)

    def with_numbers(self, values: pd.Series) -> "Column":
        """Return it as a number."""
        x = np.sort(values.to_numpy(float))
        distinct = pd.unique(x)
        if len(finite := distinct[np.isfinite(distinct)]) <= 2:
            marks = finite if len(finite) else distinct
            return replace(
                self, marks=marks, limits=distinct[[0, -1]], typical=x[(len(x) - 1) // 2].item()
            )
        # With few rows, so many quantiles would give every value away.
        places = np.linspace(0, 1, np.clip(len(x) // 5, 2, len(_LANDMARKS)))
        marks = np.interp(_LANDMARKS, places, landmarks.quantiles(finite, places))
        typical = landmarks.inside(finite, np.median(x[np.isfinite(x)])).item()
        return replace(self, marks=marks, limits=landmarks.ends(finite), typical=typical)

    def as_known_levels(self, values: pd.Series) -> pd.Series:
        """Match new values to the levels by their spelling."""
        codes, distinct = pd.factorize(values.array)
        if values.dtype == "str" and set(distinct.tolist()) <= set(self.levels):
            return values
        known = {frames.spelling(level): level for level in self.levels}
        known |= {str(int(level)): level for level in self.levels if isinstance(level, bool)}
        found = [
            v if v in self.levels else known.get(frames.spelling(v)) for v in distinct.tolist()
        ]
        if unseen := [value for value, level in zip(distinct, found, strict=True) if level is None]:
            if self.is_group:
                return values
            raise ValueError(
                f"Column {self.name!r} has {_messages.listing(unseen)}, which the training data "
                f"did not. Recode it to the levels {_messages.listing(self.levels, 10)}."
            )
        levels = pd.Index(self.levels)
        return pd.Series(levels[[self.levels.index(v) for v in found]][codes], values.index)


def with_followers(known: Mapping[str, Column], frame: pd.DataFrame) -> dict[str, Column]:
    """Return the columns, each with those that rise or fall in step with it."""
    numbers = {name: frame[name].to_numpy(float) for name in known if known[name].is_continuous}
    found = dict(known)
    for name, x in numbers.items():
        others = (other for other in numbers if other != name)
        pairs = {other: in_step(x, numbers[other], known[name].marks) for other in others}
        followers = {other: values for other, values in pairs.items() if values is not None}
        found[name] = replace(known[name], followers=followers)
    return found


def in_step(x: np.ndarray, other: np.ndarray, points: np.ndarray) -> np.ndarray | None:
    """Return ``other`` at some points of ``x``, if it is a monotonic function of ``x``."""
    # A few rows are enough to rule out nearly every pair.
    for rows in (slice(40), slice(None)):
        order = np.argsort(x[rows])
        steps, rises = np.diff(x[rows][order]), np.diff(other[rows][order])
        if np.any((steps > 0) != (rises != 0)) or (np.any(rises > 0) and np.any(rises < 0)):
            return None
    return np.interp(points, x[order], other[order])
