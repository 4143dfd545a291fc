"""What the plots read of a fit, or of a model's prior."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bambi_sas import _messages
from bambi_sas.bridge import model as models
from bambi_sas.design import columns
from bambi_sas.design.columns import Column
from bambi_sas.design.design import Design
from bambi_sas.design.training import Training
from bambi_sas.formula import frames
from bambi_sas.posterior.posterior import Posterior
from bambi_sas.workflow.fit import Fit, contents_of

_PRIOR_DRAWS = 1000


def require_fit(plot: str, fit: Any) -> None:
    """Refuse anything but a `Fit`, for a plot that can't draw from a model's prior."""
    if not isinstance(fit, Fit):
        raise ValueError(f"{plot} needs a Fit, as brm() gives, not {type(fit).__name__}.")


def require_unnamed_groups(new_groups: str) -> None:
    """Refuse a ``new_groups`` that gives no one curve for the groups that a plot doesn't name."""
    if new_groups not in (choices := ("population", "typical")):
        raise _messages.unknown("new_groups", new_groups, choices)


@dataclass(frozen=True)
class Subject:
    """Draws, and the training rows if there are any."""

    posterior: Posterior
    training: Training | None

    @classmethod
    def of(cls, fit: Fit | models.Model, random_seed: Any = 0) -> "Subject":
        """Read a fit, or draw from a model's prior."""
        if isinstance(fit, Fit):
            contents = contents_of(fit)
            return cls(contents.sampled.posterior, contents.training)
        if not isinstance(fit, models.Model):
            raise ValueError(f"This plot needs a Fit or a Model, not {type(fit).__name__}.")
        return cls(models.prior_draws(fit, _PRIOR_DRAWS, random_seed)[1], models.parts_of(fit)[1])

    @property
    def design(self) -> Design:
        """The model."""
        return self.posterior.design

    def column(self, name: str) -> Column:
        """Describe a covariate or, from the training rows, any other column."""
        known = self.design.columns.get(name)
        if known is not None and not known.is_only_group:
            return known
        if self.training is not None:
            values = self.training.column(name).dropna()
            if known is None and not frames.is_text(values):
                return Column(name).with_numbers(values)
            return Column(name, levels=tuple(pd.factorize(values, sort=True)[1].tolist()))
        if known is None or name not in self.design.groupings:
            raise _messages.unknown("covariate", name, self.design.columns)
        if not self.design.groupings[name].levels:
            raise ValueError(
                f"This fit was saved without the levels of {name!r}. Leave it out or, if they may "
                f"be shared, save it next time with save(path, groups=[{name!r}])."
            )
        return replace(known, levels=self.design.groupings[name].levels)

    def followers(self, x: Column) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Return pairs of values of ``x`` and of each covariate that moves in step with it."""
        if self.training is None:
            return {name: (x.marks, values) for name, values in x.followers.items()}
        own = self.training.column(x.name).to_numpy(float)
        distinct, found = np.unique(own), {}
        for name, column in self.design.columns.items():
            if column.is_continuous and name != x.name:
                values = columns.in_step(own, self.training.frame[name].to_numpy(float), distinct)
                if values is not None:
                    found[name] = distinct, values
        return found
