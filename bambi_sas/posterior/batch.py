"""A few rows under every draw."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bambi_sas.design.design import Design
from bambi_sas.distribution.laws import Law
from bambi_sas.native import special
from bambi_sas.response.links import LINKS
from bambi_sas.response.predictive import Predictive

# Among the predictors: the mean and the log SD of a normal score, given a person's other rows.
SCORE_MEAN, SCORE_LOG_SD = "score mean", "score log SD"


@dataclass(frozen=True)
class Rows:
    """A frame in plain form, and what the response needs of it."""

    design: Design
    frame: pd.DataFrame

    @functools.cached_property
    def arguments(self) -> list[np.ndarray]:
        """The transform's."""
        return self.design.response.arguments(self.frame)

    @functools.cached_property
    def bounds(self) -> np.ndarray:
        """The lower and upper bounds of truncation on the model's scale, then on the user's."""
        response = self.design.response
        return np.array(
            [*response.modelled_bounds(self.frame), *response.recorded_bounds(self.frame)]
        )


@dataclass(frozen=True)
class RowBatch:
    """Linear predictors that broadcast to ``shape``: rows by draws, behind any leading axes.

    Attributes
    ----------
    source : Rows
    rows : ndarray
        Their positions in it.
    shape : tuple of int
    predictors : dict of str to ndarray
    covariance : dict of (str, str) to ndarray
        Of the predictors over groups that are not known, by each pair in sorted order.
    nodes, weights : ndarray, optional
        The standard normal nodes along the leading axis, which have replaced ``covariance``.
    blur : tuple of ndarray, optional
        The normal score of the family's error at each node, and the log SD of the location there.
    """

    source: Rows
    rows: np.ndarray
    shape: tuple[int, ...]
    predictors: dict[str, np.ndarray]
    covariance: dict[tuple[str, str], np.ndarray] | None = None
    nodes: np.ndarray | None = None
    weights: np.ndarray | None = None
    blur: tuple[np.ndarray, np.ndarray] | None = None

    def part(self, rows: Any = slice(None), draws: Any = slice(None)) -> "RowBatch":
        """Return some of its rows and draws."""

        def taken(values: np.ndarray) -> np.ndarray:
            return np.ascontiguousarray((values if len(values) == 1 else values[rows])[:, draws])

        predictors = {name: taken(values) for name, values in self.predictors.items()}
        covariance = self.covariance and {pair: taken(x) for pair, x in self.covariance.items()}
        shape = (len(self.rows[rows]), predictors["mu"].shape[1])
        return RowBatch(self.source, self.rows[rows], shape, predictors, covariance)

    @classmethod
    def joined(cls, blocks: list["RowBatch"]) -> "RowBatch":
        """Return the rows of several blocks that have no covariance."""
        first, rows = blocks[0], np.concatenate([block.rows for block in blocks])
        predictors = first.predictors | {
            name: np.vstack([block.predictors[name] for block in blocks])
            for name in first.source.design.varying
        }
        return cls(first.source, rows, (len(rows), first.shape[1]), predictors)

    def moved(self, shifts: dict[str, Any], **changes: Any) -> "RowBatch":
        """Return it with something added to some predictors, and any covariance gone."""
        predictors = self.predictors | {
            p: self.predictors[p] + shift for p, shift in shifts.items()
        }
        shape = np.broadcast_shapes(self.shape, *map(np.shape, shifts.values()))
        return replace(self, predictors=predictors, shape=shape, covariance=None, **changes)

    @property
    def law(self) -> Law:
        """The family's distribution, on the model's scale."""
        design, values = self.source.design, []
        for name, role in design.family.roles.items():
            link, usual, eta = design.link(name), LINKS[role.link], self.predictors[name]
            values.append(eta if link is usual else usual.forward(link.inverse(eta)))
        if design.response.adds_sigma:
            values[1] = 0.5 * special.log_add(2 * values[1], 2 * self.predictors["se"])
        law = design.family.law(*values)
        if self.blur is None or design.family.blurred is None:
            return law
        return design.family.blurred(law.quantile(self.blur[0]), self.blur[1])

    @property
    def arguments(self) -> list[np.ndarray]:
        """The transform's, as columns."""
        return [argument[self.rows, None] for argument in self.source.arguments]

    @functools.cached_property
    def predictive(self) -> Predictive:
        """The distribution of the response."""
        design = self.source.design
        name = design.response.zeros
        hu = design.link(name).inverse(self.predictors[name]) if name in self.predictors else None
        bounds = self.source.bounds[:, self.rows, None]
        found = Predictive.of(design.response, self.law, hu, self.arguments, bounds, self.shape)
        if SCORE_LOG_SD in self.predictors:
            found = found.given(self.predictors[SCORE_MEAN], self.predictors[SCORE_LOG_SD])
        return found if self.weights is None else found.mixed(0, self.weights[:, None, None])
