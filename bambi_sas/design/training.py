"""A model's training rows, which are kept apart from its `Design`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bambi_sas.design.design import Design
from bambi_sas.design.sparse import Sparse
from bambi_sas.design.terms import Term
from bambi_sas.formula import frames
from bambi_sas.response.observations import Observations


@dataclass(frozen=True, eq=False)
class Training:
    """The columns that the model uses, in plain form; its responses; and all the user's columns.

    With several ``imputations``, those three are the first one's.
    """

    frame: pd.DataFrame
    observed: Observations
    source: pd.DataFrame
    imputations: tuple["Training", ...] = ()

    def __reduce__(self) -> Any:
        return Training, (self.frame, self.observed, self.frame, self.imputations)

    @property
    def copies(self) -> tuple["Training", ...]:
        """Each imputation's rows; or, with none, its own."""
        return self.imputations or (self,)

    def column(self, name: str) -> pd.Series:
        """Return any column, used or not."""
        frame = self.frame if name in self.frame else self.source
        frames.require_columns(frame, [name])
        return frame[name]


def require_rows(training: Training | None, what: str) -> Training:
    """Return the training rows, if the fit has them."""
    if training is None:
        raise ValueError(
            f"{what} needs the training rows, and this fit was saved without them. Save it with "
            "fit.save(path, data=True); or, to a method that takes data=, pass rows of your own."
        )
    return training


def kept_rows(design: Design, data: pd.DataFrame, used: Iterable[str]) -> pd.DataFrame:
    """Return all the columns of the rows that ``dropna`` leaves, given those that were ``used``."""
    names = [name for name in used if name != design.response.high]
    return data[~frames.incomplete(data, names)] if design.options.dropna and names else data


def columns_of(design: Design, frame: pd.DataFrame) -> dict[Term, Sparse]:
    """Return every term's columns for the training rows, with one for each coefficient."""
    scope = design.scope(frame)
    return {term: term.spread_out(term.columns(scope), scope) for term in design.terms}
