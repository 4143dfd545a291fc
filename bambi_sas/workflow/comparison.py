"""`compare`."""

import re
from collections.abc import Mapping
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
from scipy import special

from bambi_sas.workflow.crossval import standard_error
from bambi_sas.workflow.fit import Fit


def compare(fits: Mapping[str, Fit | az.ELPDData], method: str = "stacking") -> pd.DataFrame:
    """Rank fits of one column by how well they predict it, whatever their transforms and families.

    Parameters
    ----------
    fits : mapping
        From a name to a `Fit`, or to the result of its ``loo()`` or ``kfold()``.
    method : str, default "stacking"
        How ``arviz.compare`` weights the models.

    Returns
    -------
    pandas.DataFrame
        ArviZ's table, best first and unrounded.
    """
    if not isinstance(fits, Mapping) or not fits:
        raise ValueError("compare takes a dict of fits, as in compare({'a': fit_a, 'b': fit_b}).")
    scores = {name: fit.loo() if isinstance(fit, Fit) else fit for name, fit in fits.items()}
    for name, score in scores.items():
        if "digest" not in getattr(getattr(score, "elpd_i", None), "attrs", ()):
            raise ValueError(f"{name!r} must be a Fit, or the result of its loo() or kfold().")
    ways = {score.elpd_i.attrs.get("scored"): name for name, score in scores.items()}
    if {"jointly", "row by row"} <= set(ways):
        raise ValueError(
            f"{ways['jointly']!r} scores each person who was left out jointly, and "
            f"{ways['row by row']!r} scores its groups' rows one by one. Compare them by loo(), "
            "or by kfold() with no group_by."
        )
    (first, reference), *others = ((name, score.elpd_i) for name, score in scores.items())
    for name, rows in others:
        if rows.attrs["digest"] == reference.attrs["digest"]:
            if rows.attrs["limits"] == reference.attrs["limits"]:
                continue
            raise ValueError(
                f"{first!r} and {name!r} record {rows.attrs['response']!r} differently "
                f"({reference.attrs['recording']}; and {rows.attrs['recording']}), so one gives "
                "densities where the other gives probabilities, or probabilities of other ranges. "
                f"{_remedy(reference.attrs, rows.attrs)}"
            )
        columns = reference.attrs["response"], rows.attrs["response"]
        if columns[0] != columns[1]:
            raise ValueError(
                f"{first!r} and {name!r} have different responses, {columns[0]!r} and "
                f"{columns[1]!r}. Fit one column, and transform it in the formula: log(y) ~ x."
            )
        raise ValueError(
            f"{first!r} and {name!r} were fitted to different rows of {columns[0]!r} "
            f"({len(reference):,} and {len(rows):,}). Use the same rows, in the same order and "
            "with the same censoring and weights; drop missing values before fitting either."
        )
    with np.errstate(all="ignore"):
        table = az.compare(scores, method=method, round_to="none")
    pointwise = np.column_stack([scores[name].elpd_i for name in table.index])
    if surveys := [x.elpd_i.attrs for x in scores.values() if "clusters" in x.elpd_i.attrs]:
        # If the fits name different clusters, the largest are the cautious choice.
        coarsest = min(surveys, key=lambda about: len(about["strata"]))
        table["se"] = [standard_error(x, coarsest) for x in pointwise.T]
        table["dse"] = [standard_error(x - pointwise[:, 0], coarsest) for x in pointwise.T]
        table["p_worse"] = special.ndtr(table["elpd_diff"].abs() / table["dse"])
    if method.lower() == "stacking" and (
        "weights" in reference.attrs or np.abs(pointwise).max() > 300
    ):
        table["weight"] = _stacking_weights(
            pointwise, reference.attrs.get("weights", np.ones(len(pointwise)))
        )
    return table


def _remedy(*both: Mapping[str, Any]) -> str:
    """Give the spelling under which two recordings compare."""
    fine, coarse = sorted(both, key=lambda about: about["step"])
    if coarse["step"] and not fine["step"]:
        left = re.sub(r"^exact\((.*)\)$", r"\1", fine["left"])
        return f"Write rounded({left}, {coarse['step']:g}) in place of {fine['left']}."
    return "Write the same rounded(), bounded() or exact() in both."


def _stacking_weights(pointwise: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Stack rows that count several times, by EM; ArviZ's densities of them would underflow."""
    each = np.fmax(pointwise[counts > 0] / counts[counts > 0, None], -1e300)
    densities = np.exp(each - each.max(axis=1, keepdims=True))
    shares = counts[counts > 0] / counts.sum()
    weights = np.full(pointwise.shape[1], 1 / pointwise.shape[1])
    for _ in range(10_000):
        last, weights = weights, weights * (shares / (densities @ weights) @ densities)
        if np.abs(weights - last).max() < 1e-9:
            break
    return weights
