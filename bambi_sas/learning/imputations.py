"""Learn one design from several imputed copies of a data set."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bambi_sas import _messages
from bambi_sas.design.design import Design
from bambi_sas.design.training import Training, kept_rows


def composite(copies: list[pd.DataFrame]) -> pd.DataFrame:
    """Return one frame that takes its rows from each in turn, but has all their extreme values."""
    if len(copies) == 1:
        return copies[0]
    stacked, rows = pd.concat(copies, ignore_index=True), len(copies[0])
    sources = np.arange(rows) % len(copies)
    for _, column in stacked.select_dtypes("number").dropna(axis=1, how="all").items():
        for extreme in (column.idxmin(), column.idxmax()):
            sources[extreme % rows] = extreme // rows
    return stacked.iloc[sources * rows + np.arange(rows)].set_axis(copies[0].index)


def trainings(design: Design, learnt: Training, copies: list[pd.DataFrame]) -> Training:
    """Return the rows of every imputation, as a design that was ``learnt`` from some reads them."""
    if len(copies) == 1:
        return learnt
    found = []
    for index, data in enumerate(copies):
        try:
            found.append(_training(design, learnt, data.set_axis(copies[0].index)))
        except ValueError as error:
            raise ValueError(f"In data[{index}]: {error}") from None
    return replace(found[0], imputations=tuple(found))


def _training(design: Design, learnt: Training, data: pd.DataFrame) -> Training:
    with _messages.collecting():
        frame = design.read(data, learnt.frame.columns)
    if not frame.index.equals(learnt.frame.index):
        raise ValueError("other rows have missing values than elsewhere. Impute them in all.")
    scope = design.scope(frame)
    for name, grouping in design.groupings.items():
        if tuple(grouping.groups(scope)[1]) != grouping.levels:
            raise ValueError(f"{name!r} has other groups than elsewhere. Impute among the same.")
    for term in design.terms:
        term.columns(scope)
    design.response.check_covariates(frame)
    return Training(frame, design.response.observe(frame), kept_rows(design, data, frame.columns))
