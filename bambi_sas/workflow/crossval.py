"""Leave-one-out and k-fold cross-validation, in bounded memory."""

import dataclasses
import hashlib
import math
from collections.abc import Callable, Mapping
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats

from bambi_sas import _messages
from bambi_sas._progress import progress
from bambi_sas.design.design import Design
from bambi_sas.design.training import Training
from bambi_sas.distribution import kalman
from bambi_sas.engine import fitting
from bambi_sas.formula import text
from bambi_sas.learning import learning
from bambi_sas.native import pareto, special
from bambi_sas.posterior import conditioning, imputations, quantities, tables
from bambi_sas.posterior.batch import RowBatch
from bambi_sas.posterior.conditioning import Given
from bambi_sas.posterior.posterior import Posterior
from bambi_sas.response.observations import Observations
from bambi_sas.response.survey import Clusters


def loo(posterior: Posterior, training: Training) -> az.ELPDData:
    """Return what ``az.loo`` would, without holding every draw of every row.

    Each imputation's rows are scored by its own draws, and the scores are averaged.
    """
    parts = imputations.split(posterior)
    elpd, p, k = np.mean([_loo(own, training.copies[m]) for m, own in parts.items()], axis=0)
    good_k = min(1 - 1 / math.log10(posterior.size / len(parts)), 0.7)
    if bad := np.sum(k > good_k):
        _messages.warn(
            f"LOO is unreliable for {_messages.rows(bad)}, with Pareto k above {good_k:.2f}. "
            "Use fit.kfold() instead."
        )
    by_row = _labeller(posterior, training)
    return az.ELPDDataLOO(
        elpd=float(elpd.sum()),
        se=standard_error(elpd, by_row(elpd).attrs),
        p=float(p.sum()),
        n_samples=posterior.size,
        n_data_points=len(elpd),
        scale="log",
        warning=bool(bad),
        good_k=good_k,
        elpd_i=by_row(elpd),
        pareto_k=by_row(k),
        p_loo_i=by_row(p),
    )


def standard_error(pointwise: np.ndarray, about: Mapping[Any, Any]) -> float:
    """Return that of a total of scores, given the attributes of a result's ``elpd_i``."""
    if "clusters" not in about:
        return float(np.sqrt(len(pointwise) * pointwise.var(ddof=1)))
    weights = about.get("weights", np.ones(len(pointwise)))
    return Clusters(about["clusters"], about["strata"]).standard_error(pointwise, weights)


def _in_population(design: Design, observed: Observations, scores: np.ndarray) -> np.ndarray:
    """Weight a survey's scores. Counts of rows are in their likelihood already."""
    weights = observed.weights if design.response.survey else np.ones(len(observed))
    return np.where(weights > 0, scores, 0.0) * weights


def _loo(posterior: Posterior, training: Training) -> np.ndarray:
    """Return each row's score, its effective number of parameters and its Pareto k.

    A survey's rows are left out one unweighted row at a time from draws that have the design's
    variance. That makes the penalty Lumley and Scott's (2015), of a new sample of clusters.
    """
    if posterior.size < 100:
        raise ValueError(f"LOO needs at least 100 draws, not {posterior.size}. Sample for longer.")
    design, observed, efficiency = posterior.design, training.observed, 1.0
    log_likelihood = quantities.log_likelihood(design, observed, design.response.survey is None)
    if posterior.shape[0] > 1:
        sizes = [
            array_stats.ess(x.reshape(-1, *posterior.shape), method="mean")
            for x in posterior.draws.values()
        ]
        efficiency = np.concatenate(sizes).mean() / posterior.size

    def pointwise(block: RowBatch) -> np.ndarray:
        log_p = log_likelihood(block)
        least, within = log_p.min(axis=1), special.log_mean_exp(log_p)
        elpd, k = pareto.smooth(log_p, efficiency)
        # A row with no weight, or certain to be censored, has no tail to smooth.
        is_flat, is_impossible = within - least < 1e-12, ~(least > -math.inf)
        elpd = np.select([is_impossible, is_flat], [-math.inf, within], elpd)
        # Ties in the tail leave no k. Either one draw has all the weight, or all have the same.
        k = np.where(np.isnan(k), np.where(within - least < 0.1, 0.0, math.inf), k)
        return np.column_stack(
            [elpd, within - elpd, np.select([is_impossible, is_flat], [math.inf, 0.0], k)]
        )

    given = Given.others(posterior.design, training.frame)
    elpd, p, k = conditioning.by_row(posterior, training.frame, pointwise, given=given).T
    scores = (_in_population(design, observed, x) for x in (elpd, p))
    return np.array([*scores, np.where(observed.weights > 0, k, 0.0)])


def _labeller(posterior: Posterior, training: Training) -> Callable[[np.ndarray], xr.DataArray]:
    """Return what labels pointwise values, and marks them with what they score, for ``compare``."""
    observed, response = training.observed, posterior.design.response
    # Imputations that differ only in their predictors score one column.
    copies = [observed] + [
        x.observed for x in training.imputations if np.any(x.observed.values != observed.values)
    ]

    def digest(*arrays: np.ndarray) -> str:
        return hashlib.sha256((np.array(arrays, dtype=np.float32) + np.float32(0)).data).hexdigest()

    # Limits may differ by half a step and still stand for the same entry in the column.
    widths = np.where(np.isfinite(observed.high - observed.low), observed.high - observed.low, 0.0)
    limits = [observed.is_exact, np.isinf(observed.low), np.isinf(observed.high), widths]
    if step := response.recording.step:
        # On one grid every fit gives probabilities of the recorded values, whatever its bounds.
        limits = [np.array([step])]
    attributes: dict[str, Any] = {
        "response": response.column,
        "digest": hashlib.sha256(
            np.array([[x.values + 0.0, x.status, x.weights] for x in copies]).data
        ).hexdigest(),
        "limits": digest(*limits),
        "left": text.split(posterior.design.formulas[0])[0],
        "step": step,
        "recording": response.recording.describe() + ", with a hurdle" * response.has_hurdle,
    } | ({"weights": observed.weights} if response.weights else {})
    if response.survey:
        attributes["clusters"], attributes["strata"] = response.clusters(training.frame)
    return lambda values: xr.DataArray(
        values, {"__obs__": tables.row_labels(training.frame)}, attrs=attributes
    )


class _Refits(az.SamplingWrapper):
    """Hands ArviZ each fold's scores as a single draw, which is all that it needs of them."""

    def __init__(self, score: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__(model=None)
        self.score = score

    def sel_observations(self, idx: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return idx, idx

    def sample(self, modified_observed_data: np.ndarray) -> np.ndarray:
        return self.score(modified_observed_data)

    def get_inference_data(self, fitted_model: np.ndarray) -> np.ndarray:
        return fitted_model

    def log_likelihood__i(self, excluded_obs: np.ndarray, idata__i: np.ndarray) -> xr.DataArray:
        return _one_draw(idata__i)


def _one_draw(values: np.ndarray) -> xr.DataArray:
    return xr.DataArray(values[None, None], {"chain": [0], "draw": [0], "row": range(len(values))})


def kfold(
    posterior: Posterior, training: Training, k: int, group_by: Any, options: dict[str, Any]
) -> az.ELPDData:
    """Refit without each fold, priors and bases included, and score the rows left out."""
    design, frame = posterior.design, training.frame
    _messages.require_whole("k", k, 2)
    groups = _whole_groups(design, training, group_by)
    are_people = groups is not None and _keeps_people_whole(posterior, frame, groups)
    k = min(k, len(frame) if groups is None else groups.max() + 1)
    rng = np.random.default_rng(options.pop("random_seed", None))
    show, is_counted = options.pop("progressbar", True), design.response.survey is None
    chains, draws = posterior.shape
    options = {"chains": chains, "draws": draws, **options, "progressbar": False}
    complaints: list[str] = []

    def score(held_out: np.ndarray) -> np.ndarray:
        scores = np.mean([refitted(copy.frame, held_out) for copy in training.copies], axis=0)
        return _in_population(design, training.observed[held_out], scores)

    def refitted(frame: pd.DataFrame, held_out: np.ndarray) -> np.ndarray:
        try:
            design, kept = learning.relearn(
                posterior.design, frame.iloc[np.delete(np.arange(len(frame)), held_out)]
            )
            rows = design.read(frame.iloc[held_out], frame.columns)
        except ValueError as error:
            raise ValueError(
                f"A fold can't be left out. {error} For cross-validation, merge rare levels or "
                "make the factor a group effect."
            ) from error
        refit, _, complaint, _ = fitting.sample(design, kept, options | {"random_seed": rng})
        complaints.extend(filter(None, [complaint]))
        advance(1)
        if design.serial is None:
            return tables.log_score(refit.posterior, rows, "population", is_counted)
        # Whole people are scored jointly, visit by visit; otherwise rows are, given those kept.
        whole = Given(rows, kalman.EARLIER, np.arange(len(rows)))
        given = whole if are_people else Given(kept.frame)
        return tables.log_score(refit.posterior, rows, "sample", True, given)

    def fitted(own: Posterior, rows: pd.DataFrame) -> np.ndarray:
        seen = Given.others(design, rows)
        seen = dataclasses.replace(seen, wanted=kalman.EARLIER) if seen and are_people else seen
        return tables.log_score(own, rows, "error", is_counted, seen)

    parts = imputations.split(posterior).items()
    scores = np.mean([fitted(own, training.copies[m].frame) for m, own in parts], axis=0)
    in_sample = _one_draw(_in_population(design, training.observed, scores))
    data = xr.DataTree.from_dict({"log_likelihood": in_sample.to_dataset(name="y")})
    with progress("Refitting", total := k * design.imputations, show) as advance:
        result = az.loo_kfold(data, _Refits(score), pointwise=True, k=k, group_by=groups, seed=rng)
    if complaints:
        _messages.warn(f"{len(complaints)} of {total} refits had trouble. {complaints[0]}")
    by_row = _labeller(posterior, training)
    labelled = {name: by_row(result[name].to_numpy()) for name in ("elpd_i", "p_kfold_i")}
    if are_people or (groups is not None and _leaves_out_groups(posterior, frame, groups)):
        labelled["elpd_i"].attrs["scored"] = "jointly" if are_people else "row by row"
    if design.response.survey:
        elpd = labelled["elpd_i"]
        result = dataclasses.replace(result, se=standard_error(elpd.to_numpy(), elpd.attrs))
    return dataclasses.replace(result, n_samples=posterior.size, **labelled)


def _keeps_people_whole(posterior: Posterior, frame: pd.DataFrame, groups: np.ndarray) -> bool:
    serial = posterior.design.copula
    return bool(serial and serial.group and _are_nested(frame[serial.group].array, groups))


def _leaves_out_groups(posterior: Posterior, frame: pd.DataFrame, groups: np.ndarray) -> bool:
    scope, groupings = posterior.design.scope(frame), posterior.design.groupings.values()
    return any(_are_nested(grouping.groups(scope)[0], groups) for grouping in groupings)


def _are_nested(inner: Any, outer: np.ndarray) -> bool:
    return bool(pd.Series(outer).groupby(inner).nunique().max() == 1)


def _whole_groups(design: Design, training: Training, group_by: Any) -> np.ndarray | None:
    """Return the codes of what folds keep whole: the user's groups, or else any clusters."""
    groups = None if group_by is None else _group_codes(training, group_by)
    if not ((survey := design.response.survey) and survey.cluster):
        return groups
    clusters = survey.clusters(training.frame).codes
    if groups is not None and not _are_nested(clusters, groups):
        raise ValueError(
            f"group_by splits clusters of {_messages.listing(survey.cluster)}, whose rows would "
            "then predict each other. Leave it out, and the folds will be of whole clusters."
        )
    return clusters if groups is None else groups


def _group_codes(training: Training, group_by: Any) -> np.ndarray:
    values = training.column(group_by) if isinstance(group_by, str) else group_by
    codes = pd.factorize(pd.Series(values), sort=True)[0]
    if len(codes) != len(training.frame) or codes.min() < 0 or codes.max() < 1:
        raise ValueError(
            f"group_by must give each of the {_messages.rows(len(training.frame))} a group, and "
            "have at least two groups. Pass a column's name, or its values."
        )
    return codes
