"""What can be asked of each row: as draws, or as an estimate with an interval.

A z-score is a normalised quantile residual (Dunn and Smyth 1996) of the posterior predictive
distribution; for a row that is not exact, that of its mid-probability (Lancaster 1961).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special as scipy_special

from bambi_sas import _messages
from bambi_sas.design.design import Design
from bambi_sas.distribution import close_centiles
from bambi_sas.distribution.composed import Average, MixtureLaw, TruncatedLaw
from bambi_sas.distribution.laws import NormalLaw, SinhArcsinhLaw
from bambi_sas.native import order, special
from bambi_sas.posterior import population, screening
from bambi_sas.posterior.batch import SCORE_LOG_SD, RowBatch
from bambi_sas.posterior.emulation import emulated
from bambi_sas.posterior.predictors import over_groups
from bambi_sas.response.moments import closed_form, is_geometric, is_unrecorded
from bambi_sas.response.observations import Observations
from bambi_sas.response.predictive import Predictive, middle_score

CENTILES = (0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97)

# With so many training rows, the first polynomial follows a bounded sinh-arcsinh's moments.
_MANY_ROWS = 1000
# Enough for the edges of a ribbon.
_LINE_DRAWS = 500

type Compute = Callable[[RowBatch], np.ndarray]


@dataclass(frozen=True)
class Quantity:
    """A block's ``draws``; and its ``summary``, given the probabilities of an interval.

    A summary ends in an axis of the estimate and the two limits.
    """

    draws: Compute
    summary: Callable[[np.ndarray], Compute]
    # Whether its estimate is for the next observation, and so the same for any one random group.
    is_predictive: bool = True
    # Whether it depends on each row's own response.
    is_observed: bool = False


def interval(ci_prob: float) -> np.ndarray:
    """Return the probabilities of an equal-tailed interval."""
    if ci_prob is None or not 0 < ci_prob < 1:
        raise ValueError(f"ci_prob must be between 0 and 1, such as 0.95, not {ci_prob!r}.")
    return np.array([(1 - ci_prob) / 2, (1 + ci_prob) / 2])


def parameters(design: Design) -> Quantity:
    """Return the parameters, each averaged over any groups that are not known."""

    def draws(block: RowBatch) -> np.ndarray:
        found: list[Any] = []
        for name, eta in block.predictors.items():
            inverse = design.link(name).inverse
            variance = (block.covariance or {}).get((name, name))
            if variance is None or design.link(name).name == "identity":
                found.append(np.broadcast_to(inverse(eta), block.shape))
            else:
                nodes = zip(*population.rule(9), strict=True)
                found.append(
                    sum(weight * inverse(eta + z * np.sqrt(variance)) for z, weight in nodes)
                )
        return np.stack(found, axis=1)

    return Quantity(
        draws, lambda probs: lambda b: order.quantiles(draws(b), np.r_[0.5, probs]), False
    )


def moments(block: RowBatch, has_square: bool = False, about: float = 0.0) -> list[np.ndarray]:
    """Return the mean, and perhaps the mean square, of the distance from a point."""
    orders, response = (1, 2)[: 1 + has_square], block.source.design.response

    def central(own: RowBatch, found: list[Any]) -> np.ndarray:
        # Far from zero, a small error in the square would be a large one in the variance.
        found[1:] = [np.where(np.isfinite(x), x - found[0] ** 2, x) for x in found[1:]]
        return np.stack([np.broadcast_to(x, own.shape[-2:]) for x in found], axis=1)

    def exact(own: RowBatch) -> np.ndarray:
        return central(own, own.predictive.moments(orders, about))

    def guide(own: RowBatch) -> Any:
        """Return the moments with no recording, truncation or hurdle, if they have closed forms."""
        law, arguments = own.law, own.arguments
        found: list[Any] = [
            closed_form(response.transform, law, arguments, order) for order in orders
        ]
        if any(x is None for x in found) or SCORE_LOG_SD in own.predictors:
            return 0.0
        if np.isinf(response.recording.cuts).all() and not is_truncated:
            pairs = zip(orders, found, strict=True)
            found = [np.where(law.lacks_moment(order), np.inf, x) for order, x in pairs]
        return central(own, found)

    first = block.part(slice(1), slice(1)) if block.weights is None else None
    is_truncated = np.isfinite(block.source.bounds[:2, block.rows]).any()
    if not first or _has_quick_moments(first, is_truncated, orders[-1], about):
        mean, *variance = exact(block).swapaxes(0, 1)
    else:
        mean, *variance = emulated(exact, block, guide).swapaxes(0, 1)
    return [mean, *(x + mean**2 for x in variance)]


def _has_quick_moments(batch: RowBatch, is_truncated: Any, order: int, about: float) -> bool:
    """Say whether its moments cost less than emulating them would."""
    response, law = batch.source.design.response, batch.law
    if SCORE_LOG_SD in batch.predictors:
        return False
    if is_truncated or not is_unrecorded(response, law):
        if response.recording.step or response.folds:
            return not is_truncated and is_geometric(response, law)
        if isinstance(law, SinhArcsinhLaw) and batch.source.design.rows >= _MANY_ROWS:
            return False
        law = TruncatedLaw(law, law.quantile(0.0), np.inf)
    # A quadrature over these two laws' quantiles is quick too.
    if isinstance(law, NormalLaw | SinhArcsinhLaw):
        return True
    return not about and closed_form(response.transform, law, batch.arguments, order) is not None


def _mean(block: RowBatch) -> np.ndarray:
    return moments(block)[0]


MEAN = Quantity(
    over_groups(_mean, False, for_moments=True),
    lambda probs: over_groups(
        lambda block: order.quantiles(_mean(block), np.r_[0.5, probs]), True, for_moments=True
    ),
    False,
)


def centiles(scores: np.ndarray) -> Quantity:
    """Return the responses that have some normal scores."""

    def draws(batch: RowBatch) -> np.ndarray:
        return np.stack([batch.predictive.quantile(z) for z in scores], axis=1)

    def in_general(batch: RowBatch, scores: np.ndarray, probs: np.ndarray) -> np.ndarray:
        if screening.may_suit(batch, scores, probs):
            return screening.centiles(batch, scores, probs)
        return _centile_table(batch.predictive, scores, probs)

    def summary(batch: RowBatch, probs: np.ndarray) -> np.ndarray:
        predictive, law = batch.predictive, batch.predictive.law
        if predictive.has_inner_zeros or not close_centiles.may_suit(law):
            return in_general(batch, scores, probs)
        ranks, shares = np.divmod(probs * (batch.shape[-1] - 1), 1)
        found = close_centiles.centiles(
            law, batch.shape, scores, ranks.astype(np.int64), predictive.zero
        )
        values = predictive.record(predictive.to_user(found.reshape(len(found), -1)))
        values = values.reshape(found.shape)
        table = np.dstack([values[:, :, 0, 0], order.between(values[:, :, 1:], shares)])
        if (is_apart := np.isnan(found[:, :, 0, 0])).any():
            rows, columns = (np.flatnonzero(is_apart.any(axis=axis)) for axis in (1, 0))
            apart = batch if len(rows) == len(table) else batch.part(rows)
            general = in_general(apart, scores[columns], probs)
            table[is_apart] = general[is_apart[np.ix_(rows, columns)]]
        return table

    return Quantity(
        over_groups(draws, False), lambda probs: over_groups(lambda b: summary(b, probs), True)
    )


def lines(scores: np.ndarray) -> Quantity:
    """Return `centiles` for drawing: on a grid, they run through its mid-probabilities."""

    def draws(batch: RowBatch) -> np.ndarray:
        return np.stack([batch.predictive.mid_quantile(z) for z in scores], axis=1)

    def summary(batch: RowBatch, probs: np.ndarray) -> np.ndarray:
        few = batch.part(draws=slice(None, None, max(batch.shape[-1] // _LINE_DRAWS, 1)))
        few = batch if batch.weights is not None else few
        pooled = np.stack([few.predictive.mixed(-1).mid_quantile(z) for z in scores], axis=1)
        return np.dstack([pooled, order.quantiles(draws(few), probs)])

    return Quantity(
        over_groups(draws, False), lambda probs: over_groups(lambda b: summary(b, probs), True)
    )


def _centile_table(predictive: Predictive, scores: np.ndarray, probs: np.ndarray) -> np.ndarray:
    """Return each centile's estimate and limits, as (rows, centiles, 3)."""
    pooled, record = predictive.mixed(-1), predictive.record

    def one(z: float) -> np.ndarray:
        if predictive.zero is not None:
            limits = order.quantiles(predictive.true_quantile(z), probs, record)
            return np.hstack([pooled.quantile(z), limits])
        assert isinstance(pooled.law, MixtureLaw)
        own = np.broadcast_to(predictive.law.quantile(z), predictive.shape)
        limits = order.quantiles(own, probs, lambda x: record(predictive.to_user(x)))
        return np.hstack([record(predictive.to_user(pooled.law.quantile(z, own))), limits])

    return np.stack([one(z) for z in scores], axis=1)


def pooled_score(z: np.ndarray) -> np.ndarray:
    """Return the normal score of the mean probability over the draws, as a column."""
    return Average(z.shape, -1).of_scores(z)


def score_summary(
    low: np.ndarray, high: np.ndarray, status: np.ndarray, probs: np.ndarray
) -> np.ndarray:
    """Return the estimate and interval of each row's z-score, from those of its limits."""
    middle = middle_score(low, high, status)
    limits = order.quantiles(middle, probs)
    if status.any():
        # A censored row's true score may lie anywhere between those of its limits.
        lowest = np.where(status == -1, -np.inf, order.quantiles(low, probs)[:, 0])
        highest = np.where(status == 1, np.inf, order.quantiles(high, probs)[:, 1])
        limits[status != 0] = np.column_stack([lowest, highest])[status != 0]
    return np.hstack([pooled_score(middle), limits])


def _apart(observed: Observations, compute: Compute) -> Compute:
    """Spare the exact rows the work of those with two limits."""

    def of_batch(batch: RowBatch) -> np.ndarray:
        is_exact = observed.is_exact[batch.rows]
        if is_exact.all() or not is_exact.any():
            return compute(batch)
        parts = np.flatnonzero(is_exact), np.flatnonzero(~is_exact)
        return np.vstack([compute(batch.part(x)) for x in parts])[np.hstack(parts).argsort()]

    return of_batch


def zscores(observed: Observations) -> Quantity:
    """Return each observed response's normal score."""

    def limits(block: RowBatch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        own = observed[block.rows]
        return *block.predictive.limit_scores(own), own.status

    return Quantity(
        _apart(observed, over_groups(lambda block: middle_score(*limits(block)), False)),
        lambda probs: _apart(
            observed, over_groups(lambda block: score_summary(*limits(block), probs), True)
        ),
        is_observed=True,
    )


def limit_scores(observed: Observations) -> Compute:
    """Return the predictive normal scores of each row's two limits."""

    def compute(block: RowBatch) -> np.ndarray:
        low, high = block.predictive.limit_scores(observed[block.rows])
        pooled = pooled_score(low)
        return np.hstack([pooled, pooled if high is low else pooled_score(high)])

    return _apart(observed, over_groups(compute, True))


def scoring(observed: Observations, probs: np.ndarray | None) -> Compute:
    """Return the summary of `zscores` or, with no ``probs``, the `limit_scores`."""
    return limit_scores(observed) if probs is None else zscores(observed).summary(probs)


def response_at(scores: np.ndarray) -> Compute:
    """Return the response whose predictive normal score is each row's own."""
    return lambda block: block.predictive.mixed(-1).quantile(scores[block.rows, None])[:, 0]


def responses(random_seed: Any) -> Compute:
    """Return draws of the response. Each row of an unknown population has a group of its own."""
    seed = int(np.random.default_rng(random_seed).integers(2**63))

    def compute(block: RowBatch) -> np.ndarray:
        rng = np.random.default_rng([seed, block.rows[0]])
        names = population.varying(block)
        normals = rng.standard_normal((len(names), *block.shape))
        return block.moved(
            population.shifts(population.roots(block, names), names, normals)
        ).predictive.draw(rng)

    return compute


def log_likelihood(design: Design, observed: Observations, weighted: bool = True) -> Compute:
    """Return what gives the log-likelihood on the user's scale, as rows by draws."""
    if undefined := np.sum(~np.isfinite(observed.log_jacobian)):
        value, response = observed.values[~np.isfinite(observed.log_jacobian)][0], design.response
        raise ValueError(
            f"Column {response.column!r} is {'zero' if value == 0 else value} in "
            f"{_messages.rows(undefined)}, where {response.helper}() gives no density, so there "
            "is no log-likelihood, LOO or log score. Give it a floor, as in bounded(sqrt(y), lb=0)."
        )

    def compute(block: RowBatch) -> np.ndarray:
        own = observed[block.rows]
        log_p = block.predictive.log_prob(own)
        if weighted and design.response.weights:
            log_p = np.where(own.weights[:, None] > 0, own.weights[:, None] * log_p, 0.0)
        return log_p

    return compute


def log_score(design: Design, observed: Observations, weighted: bool) -> Compute:
    """Return the log of each row's likelihood, averaged over the draws."""
    draws = log_likelihood(design, observed, weighted)
    return over_groups(lambda block: special.log_mean_exp(draws(block)), True)


def shares_and_scores(probs: Any, z: Any) -> tuple[str, np.ndarray, np.ndarray]:
    """Return the name, the labels and the normal scores of centiles asked for in either way."""
    if z is not None:
        scores = np.asarray(z, dtype=float).ravel()
        if not len(scores) or not np.all(np.abs(scores) < 37):
            raise ValueError(f"z must be numbers of SDs, such as [-2, 0, 2], not {z!r}.")
        return "z", scores, scores
    shares = np.asarray(probs, dtype=float).ravel()
    if not len(shares) or not np.all((shares > 0) & (shares < 1)):
        raise ValueError(f"probs must be between 0 and 1, such as 0.97, not {probs!r}.")
    return "prob", shares, scipy_special.ndtri(shares)


def distinct_rows(design: Design, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row with each pattern of covariates, and every row's pattern."""
    carried = frame[[name for name in design.columns if name in frame]].reset_index(drop=True)
    patterns = (
        carried.groupby(list(carried)).ngroup() if len(carried.columns) else np.zeros(len(frame))
    )
    return np.unique(patterns, return_index=True, return_inverse=True)[1:]
