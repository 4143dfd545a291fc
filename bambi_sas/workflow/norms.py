"""`Fit.norms`: the z-score of every raw score at every row of a grid, on the scales of tests."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bambi_sas import _messages
from bambi_sas.design.design import Design
from bambi_sas.design.training import kept_rows
from bambi_sas.formula import frames

_SCALES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "percentile": lambda z: 100 * special.ndtr(z),
    "z": lambda z: z,
    "T": lambda z: 50 + 10 * z,
}
_MOST_ROWS = 1_000_000


def table(
    design: Design,
    zscores: Callable[[pd.DataFrame], pd.DataFrame],
    grid: Any,
    scores: Any,
    interval: str,
) -> pd.DataFrame:
    """Return the norm table, given what finds some rows' z-scores."""
    if interval not in _SCALES:
        raise _messages.unknown("interval", interval, _SCALES)
    response, grid, raw = design.response, frames.as_pandas(grid), np.ravel(scores)
    if not raw.size or raw.dtype.kind not in "iuf" or not np.isfinite(raw).all():
        raise ValueError(f"scores must be raw scores, such as range(61), not {scores!r}.")
    if len(grid) * len(raw) > _MOST_ROWS:
        raise ValueError(
            f"That table would have {_messages.rows(len(grid) * len(raw))}; the limit is "
            f"{_MOST_ROWS:,}. Give the grid only its distinct rows, or fewer scores."
        )
    # The grid may be some people's rows, whose own responses have no bearing on the norms.
    own = [name for name in (response.column, *response.annotations) if name not in design.columns]
    grid = grid.drop(columns=own, errors="ignore")
    grid = kept_rows(design, grid, [name for name in design.columns if name in grid])
    rows = grid.iloc[np.repeat(np.arange(len(grid)), len(raw))].reset_index(drop=True)
    raw = np.tile(raw, len(grid))
    found = zscores(rows.assign(**{response.column: raw}))
    z, lower, upper = found.iloc[:, -3:].to_numpy().T
    added = {"score": raw} | {name: scale(z) for name, scale in _SCALES.items()}
    added |= {"lower": _SCALES[interval](lower), "upper": _SCALES[interval](upper)}
    return rows.rename(columns={name: f"{name}_input" for name in added}).assign(**added)
