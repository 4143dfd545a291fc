"""From quantities by row to the tables and arrays that `Fit` returns."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bambi_sas.design.design import Design
from bambi_sas.posterior import conditioning, predictors, quantities
from bambi_sas.posterior.conditioning import Given
from bambi_sas.posterior.posterior import Posterior
from bambi_sas.posterior.quantities import Compute, Quantity

if TYPE_CHECKING:
    import xarray as xr

SUMMARY = ("estimate", "lower", "upper")
_BOUNDS = np.array(["", "at least", "between", "at most"])


def row_labels(frame: pd.DataFrame) -> np.ndarray:
    """Return the index as a coordinate."""
    return frame.index.to_flat_index().to_numpy()


def draws_of(
    posterior: Posterior,
    frame: pd.DataFrame,
    compute: Compute,
    new_groups: str,
    given: Given | None = None,
    **inner: Any,
) -> "xr.DataArray":
    """Return every draw of a quantity; ``inner`` labels its own dimension, if it has one."""
    values = conditioning.by_row(posterior, frame, compute, new_groups, given=given)
    return posterior.labelled(values, row_labels(frame), **inner)


def summary_of(
    posterior: Posterior,
    frame: pd.DataFrame,
    quantity: Quantity,
    new_groups: str,
    ci_prob: float,
    given: Given | None = None,
) -> np.ndarray:
    """Summarise a quantity. If it depends only on the covariates, equal rows are done once."""
    compute, copies = quantity.summary(quantities.interval(ci_prob)), np.arange(len(frame))
    if given is not None:
        return conditioning.by_row(posterior, frame, compute, new_groups, given=given)
    if not quantity.is_observed:
        first, copies = quantities.distinct_rows(posterior.design, frame)
        frame = frame.iloc[first]
    found = predictors.by_row(posterior, frame, compute, new_groups)
    if new_groups == "sample" and quantity.is_predictive:
        found[..., 0] = predictors.by_row(posterior, frame, compute, "population")[..., 0]
    return found[copies]


def estimates(
    posterior: Posterior, frame: pd.DataFrame, quantity: Quantity, new_groups: str
) -> np.ndarray:
    """Return only the estimates of `summary_of`."""
    return summary_of(posterior, frame, quantity, new_groups, 0.5)[..., 0]


def log_score(
    posterior: Posterior,
    frame: pd.DataFrame,
    new_groups: str,
    weighted: bool,
    given: Given | None = None,
) -> np.ndarray:
    """Return the log of each row's likelihood, averaged over the draws."""
    design = posterior.design
    compute = quantities.log_score(design, design.response.observe(frame), weighted)
    choice = new_groups if given else predictors.predictive_choice(new_groups)
    return conditioning.by_row(posterior, frame, compute, choice, given=given)


def table(design: Design, frame: pd.DataFrame, summary: np.ndarray, **inner: Any) -> pd.DataFrame:
    """Put summaries beside their rows' covariates, with ``inner`` labels of each row's entries."""
    summary = summary.reshape(-1, 3)
    added = {name: np.resize(labels, len(summary)) for name, labels in inner.items()}
    added |= dict(zip(SUMMARY, summary.T, strict=True))
    names = dict.fromkeys([*design.columns, *design.serial_columns])
    carried = frame[[name for name in names if name in frame]]
    carried = carried.iloc[np.repeat(np.arange(len(frame)), len(summary) // len(frame))]
    return carried.rename(columns={name: f"{name}_input" for name in added}).assign(**added)


def sd_line(z: float) -> str:
    """Name the line of a z-score."""
    return f"{z:+g} SD" if z else "0 SD"


def bound_column(design: Design, status: np.ndarray) -> dict[str, np.ndarray]:
    """Return the column that marks which scores are only bounds, if the response is censored."""
    return {"bound": _BOUNDS[status]} if design.response.status else {}
