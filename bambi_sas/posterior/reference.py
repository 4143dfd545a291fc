"""A table that gives z-scores by interpolation alone. See docs/export.md.

The workbook's formulas, the page's script and the manual's R each repeat `Reference.zscores`.
"""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

# Scores are given to 4 SD, with room for the table's own error.
STATED_REACH, REACH = 4, 4.05
# A measurement is on the recording's grid if it is within this share of a step.
STEP_TOLERANCE = 1e-6
# Chances are kept this far from 0 and 1, where a spreadsheet's normal quantile is an error.
LEAST_CHANCE = 1e-12


class Axis(NamedTuple):
    """A numeric covariate, with the increasing ``nodes`` at which the table has rows."""

    name: str
    nodes: np.ndarray
    is_whole: bool = False


class Points(NamedTuple):
    """Places in a table: each one's cell, as (points,), and its ``numbers``, as (points, axes)."""

    cells: np.ndarray
    numbers: np.ndarray

    def taken(self, rows: np.ndarray | slice) -> "Points":
        """Return some of them."""
        return Points(self.cells[rows], self.numbers[rows])


@dataclass(frozen=True)
class Layout:
    """A table's rows and columns. Rows run over the cells, then the axes, the last one fastest.

    Attributes
    ----------
    cells : DataFrame
        A row for each combination of the factors' levels; with no factors, one empty row.
    axes : tuple of Axis
    scores : ndarray
        The grid of z, increasing.
    """

    cells: pd.DataFrame
    axes: tuple[Axis, ...]
    scores: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of cells, and of each axis's nodes."""
        return len(self.cells), *(len(axis.nodes) for axis in self.axes)

    @property
    def strides(self) -> list[int]:
        """How many rows apart the cells are, and each axis's nodes."""
        return [math.prod(self.shape[i + 1 :]) for i in range(len(self.shape))]

    @property
    def points(self) -> Points:
        """The place of every row."""
        cells, *positions = np.indices(self.shape).reshape(len(self.shape), -1)
        numbers = [axis.nodes[at] for axis, at in zip(self.axes, positions, strict=True)]
        return Points(cells, np.reshape(numbers, (len(self.axes), len(cells))).T)

    def frame(self, points: Points) -> pd.DataFrame:
        """Return the covariates at some points."""
        frame = self.cells.iloc[points.cells].reset_index(drop=True)
        for axis, numbers in zip(self.axes, points.numbers.T, strict=True):
            frame[axis.name] = numbers
        return frame


@dataclass(frozen=True)
class Reference:
    """A response's distribution at each row of a layout: a few point masses, and all the rest.

    A floor, a ceiling or a hurdle's zero would put a corner in the rest's curves, where
    interpolation is poor. So each has a column of its own.

    Attributes
    ----------
    layout : Layout
    values : ndarray
        As (rows, scores): the measurement that has each normal score among the rest.
    masses : dict of float to ndarray
        By the value at which it lies, the normal quantile of each row's mass.
    ends : dict of str to ndarray
        Each row's "above" and "below", where they are finite: the rest lies strictly between them.
    step, origin : float
        Unless ``step`` is 0, only ``origin`` plus its multiples have z-scores.
    """

    layout: Layout
    values: np.ndarray
    masses: dict[float, np.ndarray]
    ends: dict[str, np.ndarray]
    step: float = 0.0
    origin: float = 0.0

    def at(self, points: Points) -> "Reference":
        """Return it with a row for each point, interpolated linearly along every axis."""
        cell_stride, *strides = self.layout.strides
        sides = []
        for axis, x, stride in zip(self.layout.axes, points.numbers.T, strides, strict=True):
            lower = np.searchsorted(axis.nodes[:-1], x, side="right") - 1
            share = (x - axis.nodes[lower]) / np.diff(axis.nodes)[lower]
            sides.append([(lower * stride, 1 - share), ((lower + 1) * stride, share)])
        corners = [
            (
                points.cells * cell_stride + sum(offset for offset, _ in corner),
                math.prod(weight for _, weight in corner),
            )
            for corner in itertools.product(*sides)
        ]

        def blend(column: np.ndarray) -> np.ndarray:
            # By differences, so that a floor or a ceiling stays exactly where it is.
            first = column[corners[0][0]].T
            return sum((weight * (column[rows].T - first) for rows, weight in corners[1:]), first).T

        masses = {value: blend(column) for value, column in self.masses.items()}
        ends = {name: blend(column) for name, column in self.ends.items()}
        return Reference(self.layout, blend(self.values), masses, ends, self.step, self.origin)

    @property
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The two ends, each as (rows, 1), and infinite where there is none."""
        endless = np.full(len(self.values), np.inf)
        return self.ends.get("above", -endless)[:, None], self.ends.get("below", endless)[:, None]

    def intervals(self, measured: np.ndarray) -> np.ndarray:
        """Return which interval of the scores holds each of (rows, measurements)."""
        return np.sum(self.values[:, 1:-1, None] <= measured[:, None], axis=1)

    def zscores(self, measured: np.ndarray) -> np.ndarray:
        """Return the z-scores of some possible values, as (rows, measurements)."""
        scores, lower = self.layout.scores, self.intervals(measured)
        low, high = (np.take_along_axis(self.values, lower + i, axis=1) for i in (0, 1))
        with np.errstate(all="ignore"):
            share = np.select(
                [measured >= high, measured > low], [1, (measured - low) / (high - low)]
            )
        above, below = self.limits
        rest = special.ndtr(scores[lower] + share * np.diff(scores)[lower])
        chance = rest = np.select([measured <= above, measured >= below], [0, 1], rest)
        for value, quantile in self.masses.items():
            # Half of a mass counts as below its own value.
            passed = (1 + np.sign(measured - value)) / 2
            chance = chance + special.ndtr(quantile)[:, None] * (passed - rest)
        return special.ndtri(np.clip(chance, LEAST_CHANCE, 1 - LEAST_CHANCE))
