"""Refuse to adapt to rows that a fit has already learnt from, which would count twice."""

import numpy as np
import pandas as pd
from scipy import special

from bambi_sas import _messages
from bambi_sas.design.design import Design
from bambi_sas.formula import frames

# Coarse rows also match by chance. They are refused only if chance explains them this rarely.
_LEAST_CHANCE = 1e-3


def digests(design: Design, frame: pd.DataFrame) -> np.ndarray:
    """Return, for each row, a hash of its response, and one of that with its predictors."""
    columns = {}
    for name, x in frame[list(design.predictors)].items():
        is_factor = design.columns[name].is_factor
        columns[name] = x.map(frames.spelling) if is_factor else x.astype(np.float32)
    # Single precision, so that rows still match after a trip through a text file.
    response = frame[design.response.column].astype(np.float32)
    whole = pd.DataFrame(columns).assign(**{design.response.column: response.array})
    return np.column_stack([pd.util.hash_pandas_object(x, index=False) for x in (response, whole)])


def require_new(design: Design, frame: pd.DataFrame, held: np.ndarray) -> None:
    """Refuse rows that match the `digests` that a fit has ``held`` more often than chance would."""
    is_repeat = np.isin(digests(design, frame)[:, 1], held[:, 1])
    # By Good and Turing, the share of rows with a twin is the chance that a new row has one.
    tied, twinned = (pd.Series(column).duplicated(keep=False).sum() for column in held.T)
    chance = (twinned + tied / max(len(held), 1)) / (len(held) + 1)
    if is_repeat.any() and special.bdtrc(is_repeat.sum() - 1, len(frame), chance) < _LEAST_CHANCE:
        raise _counted_twice(frame, is_repeat)
    # A fit with no rows still knows their number, and their mean.
    values = frame[design.response.column].to_numpy(float)
    if len(frame) == design.rows and any(x.levels for x in design.groupings.values()):
        moments = values.mean(), values.std()
        if np.allclose(moments, design.baseline, rtol=1e-9, atol=0):
            raise _counted_twice(frame, np.ones(len(frame), bool))


def _counted_twice(frame: pd.DataFrame, is_repeat: np.ndarray) -> ValueError:
    return ValueError(
        f"The fit has already learnt from {is_repeat.sum():,} of these "
        f"{_messages.rows(len(frame))}, first at index "
        f"{_messages.listing(frame.index[is_repeat][:1])}, and they would count twice. Pass "
        "adapt() only new rows; the fit already has the effects of its own groups."
    )
