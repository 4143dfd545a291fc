"""The weights of a survey's pseudo-likelihood, scaled to the information that its rows hold.

They add up to Kish's (1965) effective number of rows, so that smooths and group SDs take no noise
for signal. Where groups are sampled whole, a row's weight is split in two (Pfeffermann et al.
1998): one within its group, and one of the group's marginal likelihood.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bambi_sas.design.design import Design
from bambi_sas.design.training import Training


class Weighting(NamedTuple):
    """The weights of one fit.

    Attributes
    ----------
    total, within : ndarray, shape (rows,)
        Each row's weight; and that over its group's.
    groups : ndarray, shape (groups,)
        Of the finest factor that lies within clusters. It is empty if there is none.
    """

    total: np.ndarray
    within: np.ndarray
    groups: np.ndarray

    @classmethod
    def of(cls, design: Design, training: Training, design_effect: float = 1.0) -> "Weighting":
        """Return the weights, divided by any further ``design_effect`` of clustering."""
        survey, weights = design.response.survey, training.observed.weights
        assert survey is not None
        total = weights * (weights.sum() / np.sum(weights**2) / design_effect)
        if not survey.factors:
            return cls(total, total, np.empty(0))
        grouping = design.groupings[survey.factors[0]]
        return cls.split(total, grouping.groups(design.scope(training.frame))[0])

    @classmethod
    def split(cls, total: np.ndarray, codes: np.ndarray) -> "Weighting":
        """Return those that add up, within each group, to its effective number of rows."""
        sums, squares = np.bincount(codes, total), np.bincount(codes, total**2)
        groups = np.divide(squares, sums, out=np.ones(len(sums)), where=sums > 0)
        return cls(total, total / groups[codes], groups)

    @property
    def weighs_groups(self) -> bool:
        """Whether any group's weight is not 1."""
        return not np.allclose(self.groups, 1)

    def applied(self, training: Training) -> Training:
        """Return the rows with their weights within groups."""
        return replace(training, observed=replace(training.observed, weights=self.within))
