"""The contents of ArviZ's groups."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bambi_sas import _messages
from bambi_sas.design import naming
from bambi_sas.design.design import Design
from bambi_sas.design.training import Training
from bambi_sas.native import order
from bambi_sas.posterior import conditioning, predictors, quantities
from bambi_sas.posterior.arrays import Arrays
from bambi_sas.posterior.conditioning import Given
from bambi_sas.posterior.lazy import on_demand
from bambi_sas.posterior.posterior import ROW, Posterior
from bambi_sas.posterior.quantities import Compute
from bambi_sas.posterior.sampled import ATTRS, Sampled


def put(idata: xr.DataTree, group: str, values: xr.DataArray) -> None:
    """Make ``values`` the only variable of a group."""
    idata[group] = xr.DataTree(values.to_dataset().assign_attrs(ATTRS))


def groups_of(idata: xr.DataTree, *names: str) -> dict[str, Arrays]:
    """Return those of some groups that there are, without their variables by row."""
    present = (name for name in names if name in idata.children)
    return {name: Arrays.of_dataset(idata[name].to_dataset(), without=ROW) for name in present}


def sampled_of(design: Design, idata: xr.DataTree) -> Sampled:
    """Read what `Model.fit` returned."""
    if "posterior" not in getattr(idata, "children", ()):
        raise ValueError("idata must be the DataTree, with a posterior, that fit() returned.")
    return Sampled.of_groups(design, groups_of(idata, "posterior", "sample_stats"))


def assembled(
    sampled: Sampled, training: Training | None, others: Mapping[str, xr.Dataset]
) -> xr.DataTree:
    """Return all the groups. With rows, they include the responses and the log-likelihood."""
    posterior = sampled.posterior
    groups = {name: x.as_dataset() for name, x in sampled.as_groups().items()} | dict(others)
    if training is not None:
        groups["observed_data"] = observed(posterior, training).to_dataset().assign_attrs(ATTRS)
        # Imputations have no one set of rows to score.
        if np.isfinite(training.observed.log_jacobian).all() and not training.imputations:
            groups["log_likelihood"] = (
                log_likelihood(sampled.of_training, training.frame).to_dataset().assign_attrs(ATTRS)
            )
    return xr.DataTree.from_dict(groups)


def other_groups(idata: xr.DataTree) -> dict[str, xr.Dataset]:
    """Return the groups that `assembled` can't make."""
    ours = ("posterior", "observed_data", "log_likelihood")
    return {name: node.to_dataset() for name, node in idata.children.items() if name not in ours}


def observed(posterior: Posterior, training: Training) -> xr.DataArray:
    """Return the responses as the user gave them."""
    values = training.observed.values.copy()
    return xr.DataArray(values, {ROW: np.arange(len(values))}, name=posterior.design.labels[""])


def parameters(posterior: Posterior, frame: pd.DataFrame, *groups: Any) -> dict[str, xr.DataArray]:
    """Return each parameter that has a formula. ``groups`` is as for `predictors.by_row`."""
    design = posterior.design

    def natural(batch: Any) -> Any:
        return np.stack([design.link(p).inverse(batch.predictors[p]) for p in design.varying], 1)

    values = predictors.by_row(posterior, frame, natural, *groups)
    return {
        design.labels[p]: posterior.labelled(values[:, i], range(len(frame)))
        for i, p in enumerate(design.varying)
    }


def centres(
    posterior: Posterior, frame: pd.DataFrame, is_for_interpret: bool, *groups: Any
) -> dict[str, xr.DataArray]:
    """Return the expected response and, for Bambi's tools, the median and the better of the two."""
    found = {naming.MEAN: _lazily(posterior, frame, lambda _: quantities.MEAN.draws, *groups)}
    if is_for_interpret:
        found[naming.MEDIAN] = _lazily(posterior, frame, lambda _: _median, *groups)
        found[naming.CENTRE] = on_demand(
            lambda rows: usable_centre(posterior, frame, *groups)[..., rows],
            found[naming.MEAN].coords,
        )
    return found


def _median(block: Any) -> np.ndarray:
    return block.predictive.quantile(0.0)


def usable_centre(posterior: Posterior, frame: pd.DataFrame, *groups: Any) -> np.ndarray:
    """Return draws of the mean or, with a warning, of the median if the mean's are unusable."""
    values = predictors.by_row(posterior, frame, quantities.MEAN.draws, *groups)
    low, middle, high = order.quantiles(values, np.array([0.025, 0.5, 0.975])).T
    with np.errstate(all="ignore"):
        # Bambi's tools average the draws, which a few can outweigh.
        is_usable = np.abs(values.mean(axis=1) - middle) <= 0.25 * (high - low) + 1e-9 * np.abs(
            middle
        )
    if not (is_usable & np.isfinite(values).all(axis=1)).all():
        _messages.warn(
            f"The mean of {posterior.design.response.column!r} is infinite or enormous in some "
            "draws, because the fitted tails are heavy, so this shows its median instead. In "
            "bmb.interpret, target='median' asks for that; fit.mean() summarises the mean by its "
            "own median."
        )
        values = predictors.by_row(posterior, frame, _median, *groups)
    return posterior.labelled(values, range(len(frame))).to_numpy()


def responses(
    posterior: Posterior, frame: pd.DataFrame, random_seed: Any, *groups: Any
) -> xr.DataArray:
    """Return draws of the response."""
    values = conditioning.responses(posterior, frame, random_seed, *groups)
    return posterior.labelled(values, range(len(frame))).rename(posterior.design.labels[""])


def log_likelihood(posterior: Posterior, frame: pd.DataFrame) -> xr.DataArray:
    """Return the pointwise log-likelihood, which takes no memory until it is read.

    Under a copula it is each row's given its person's others (Bürkner et al. 2021), as LOO needs.
    """
    design = posterior.design

    def of_rows(rows: pd.DataFrame) -> Compute:
        compute = quantities.log_likelihood(design, design.response.observe(rows))

        def varying(block: Any) -> np.ndarray:
            # ArviZ refuses a row that is the same in every draw, as one with no weight is.
            log_p = compute(block)
            is_flat = np.ptp(log_p, axis=1, keepdims=True) < 1e-12
            jitter = np.linspace(-1e-10, 1e-10, log_p.shape[1])
            return log_p + is_flat * jitter if is_flat.any() else log_p

        return varying

    # Rows that have none are refused now, not on reading.
    of_rows(frame)
    return _lazily(posterior, frame, of_rows, sees_others=True).rename(design.labels[""])


def _lazily(
    posterior: Posterior,
    frame: pd.DataFrame,
    compute_for: Callable[[pd.DataFrame], Compute],
    *groups: Any,
    sees_others: bool = False,
) -> xr.DataArray:
    def compute(where: slice) -> np.ndarray:
        rows = frame.iloc[where]
        if not len(rows):
            return np.empty((*posterior.shape, 0))
        given = Given.others(posterior.design, frame, where) if sees_others else None
        values = conditioning.by_row(posterior, rows, compute_for(rows), *groups, given=given)
        return posterior.labelled(values, range(len(rows))).to_numpy()

    return on_demand(compute, posterior.samples | {ROW: np.arange(len(frame))})
