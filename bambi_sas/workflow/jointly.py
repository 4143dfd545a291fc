"""What `Fits.joint` reads of each fit, and how it lines the outcomes up by person."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bambi_sas import _messages
from bambi_sas.design.blocks import Correlated, Pooled
from bambi_sas.design.design import Design
from bambi_sas.distribution.composed import Average
from bambi_sas.posterior import imputations, joint, predictors, quantities
from bambi_sas.posterior.batch import RowBatch
from bambi_sas.posterior.joint import JointReference
from bambi_sas.response.observations import Observations
from bambi_sas.response.predictive import middle_score
from bambi_sas.storage import privacy
from bambi_sas.workflow import visits
from bambi_sas.workflow.fit import AsNew, Fit, contents_of

type Names = tuple[str, ...]

# So many rows give a false-alarm rate of 5% to within about half a point.
_MOST_ROWS = 2000
# Rows times draws. The more rows there are, the less a score varies between draws.
_WORK = 100_000
# A factor with so many groups may name people, whose rows must be held out together.
_MANY_GROUPS = 30
# A value that the model rules out has an infinite score.
_MOST_Z = 37.0
# The labels of columns that stand beside factors' names, which are text.
_Z, _WEIGHT, _CLUSTER = range(3)


@dataclass(frozen=True)
class TrainingScores:
    """One outcome's leave-one-out z-scores.

    Attributes
    ----------
    z : DataFrame
        Indexed by the rows' keys, with a column for each of ``new_factors``.
    new_factors : list of tuple of str
        Each set of factors whose groups a new person's may not be among.
    """

    z: pd.DataFrame
    new_factors: list[Names]

    def under(self, new: Names) -> pd.Series:
        """Return the scores with the groups of some factors unseen, as far as it has them."""
        return self.z[self.new_factors.index(tuple(x for x in new if x in self.new_factors[-1]))]


def _middle_scores(observed: Observations) -> quantities.Compute:
    """Return what gives mid-probability scores. A censored row's limit would overstate its own."""

    def compute(batch: RowBatch) -> np.ndarray:
        limits = batch.predictive.limit_scores(observed[batch.rows])
        return np.broadcast_to(middle_score(*limits, np.zeros(len(batch.rows))), batch.shape[-2:])

    return compute


def _keys(design: Design, frame: pd.DataFrame) -> pd.Index:
    """Return a hash of each row that is the same in every outcome's fit, saved or not.

    Labels may repeat, so it is of the covariates too, and of the place among equal rows. If two
    outcomes kept different numbers of those, none can be matched, so their hashes differ.
    """
    parts = frame[sorted(design.predictors)].reset_index(drop=True)
    parts.insert(0, None, [str(label) for label in frame.index])
    hashes = pd.util.hash_pandas_object(parts, index=False)
    equal = hashes.groupby(hashes)
    parts = pd.concat([hashes, equal.cumcount(), equal.transform("size")], axis=1)
    return pd.Index(pd.util.hash_pandas_object(parts, index=False))


def training_scores(fit: Fit, _: None) -> TrainingScores | None:
    """Score a sample of the training rows as if each were new, if the fit has them.

    In-sample scores are too small, which adds up over many outcomes. So the draws are reweighted to
    leave each row out, by truncated importance sampling (Ionides 2008).
    """
    sampled, training, _others = contents_of(fit)
    if training is None:
        return None
    design = sampled.of_training.design
    keys = _keys(design, training.frame)
    # The least hashes are a random sample that all the outcomes agree on.
    rows = np.argsort(keys)
    rows = rows[training.observed.weights[rows] > 0][:_MOST_ROWS]
    frame, observed = training.frame.iloc[rows], training.observed[rows]
    posterior = imputations.split(sampled.of_training)[0].thinned(_WORK // len(rows))
    log_p = predictors.by_row(posterior, frame, lambda b: b.predictive.log_prob(observed[b.rows]))
    log_p = np.nan_to_num(log_p)
    weights = np.exp(log_p.min(axis=1, keepdims=True) - log_p)
    weights = np.minimum(weights, np.sqrt(posterior.size) * weights.mean(axis=1, keepdims=True))
    average = Average(weights.shape, -1, weights / weights.sum(axis=1, keepdims=True))
    factors = sorted(name for name in design.groupings if _has_population(design, name))
    sets = [x for n in range(len(factors) + 1) for x in itertools.combinations(factors, n)]
    compute = predictors.over_groups(_middle_scores(observed), False)
    draws = (
        predictors.by_row(posterior.without_levels(x), frame, compute, "population") for x in sets
    )
    z = np.hstack([average.of_scores(each.clip(-_MOST_Z, _MOST_Z)) for each in draws])
    return TrainingScores(pd.DataFrame(z, keys[rows]), sets)


def _has_population(design: Design, factor: str) -> bool:
    """Say whether a factor's prior says what a new group of it is like."""
    own = (block for block, (term, *_) in design.blocks.items() if term.plan.factor == factor)
    return all(isinstance(block, Pooled | Correlated) for block in own)


def learn(fits: Mapping[str, Fit], scores: Mapping[str, TrainingScores]) -> list[JointReference]:
    """Return a reference for each set of new factors; or none, from too few rows."""
    # The order of the outcomes must not change the answer.
    outcomes = tuple(sorted(scores))
    keys = pd.Index([], np.uint64)
    for own in scores.values():
        keys = keys.union(own.z.index, sort=True)[:_MOST_ROWS]
    if len(keys) < joint.LEAST_ROWS:
        return []
    about, references = _about(fits, {name: scores[name] for name in outcomes}, keys), []
    for new in max((scores[name].new_factors for name in outcomes), key=len):
        z = {name: scores[name].under(new).reindex(keys) for name in outcomes}
        z = {name: own for name, own in z.items() if own.notna().any()}
        stacked, share = np.column_stack([*z.values()]), 1 / privacy.LEAST_LEVEL_ROWS
        references.append(joint.learn(stacked, _people(about, new), share, tuple(z), new))
    return references


def _about(
    fits: Mapping[str, Fit], scores: Mapping[str, TrainingScores], keys: pd.Index
) -> pd.DataFrame:
    """Return some rows' weights, clusters and groups, from as few fits as have them all."""
    parts, wanted = [], keys
    for outcome in (name for name, own in scores.items() if own.z.index.isin(wanted).any()):
        sampled, training, _ = contents_of(fits[outcome])
        assert training is not None
        design, frame = sampled.of_training.design, training.frame
        columns: dict[Any, Any] = {_WEIGHT: training.observed.weights}
        for name, grouping in design.groupings.items():
            codes, levels = grouping.groups(design.scope(frame))
            columns[name] = np.array(levels, object)[codes]
        survey, serial = design.response.survey, design.serial
        if survey and survey.cluster:
            columns[_CLUSTER] = list(frame[survey.columns].itertuples(index=False, name=None))
        elif serial and serial.group:
            columns[_CLUSTER] = frame[serial.group].to_numpy()
        own = pd.DataFrame(columns, _keys(design, frame))
        parts.append(own[own.index.isin(wanted) & (own[_WEIGHT] > 0)])
        wanted = wanted.difference(parts[-1].index)
    return pd.concat(parts).loc[keys]


def _people(about: pd.DataFrame, new_factors: Names) -> joint.People:
    """Choose what to hold out: whole new groups, or else whole people."""
    codes = {
        name: pd.factorize(about[name], use_na_sentinel=False)[0] for name in about.columns[1:]
    }
    new = [codes[name] for name in new_factors if codes[name].any()]
    people = [x for name, x in codes.items() if x.max() >= _MANY_GROUPS or name == _CLUSTER]
    rows = np.arange(len(about))
    clusters = min(new, key=max) if new else max(filter(np.any, people), key=max, default=rows)
    return joint.People(about[_WEIGHT].to_numpy(float), clusters, list(codes.values()))


def new_scores(new_groups: str, as_new: AsNew, fit: Fit, rows: pd.DataFrame) -> pd.DataFrame | None:
    """Return some rows' z-scores, as ``_Z``; and for each factor, whose groups are unseen."""
    if not len(rows):
        return None
    own = contents_of(fit).sampled.posterior
    posterior, frame, choice, _ = visits.asked(
        own, None, rows, new_groups, "observed", None, as_new
    )
    design, choice = posterior.design, predictors.predictive_choice(choice)
    middle, scope = _middle_scores(design.response.observe(frame)), design.scope(frame)
    compute = predictors.over_groups(lambda batch: quantities.pooled_score(middle(batch)), True)
    z = predictors.by_row(posterior, frame, compute, choice)[:, 0]
    found: dict[Any, np.ndarray] = {_Z: z.clip(-_MOST_Z, _MOST_Z)}
    for name, grouping in design.groupings.items() if choice == "population" else ():
        effects = predictors.Effects.of(posterior, grouping, scope)
        found[name] = effects.positions[effects.codes] < 0
    return pd.DataFrame(found, frame.index)


def table(
    references: list[JointReference], scores: Mapping[str, pd.DataFrame], index: pd.Index
) -> pd.DataFrame:
    """Return `Fits.joint` for the rows of an ``index``, from each outcome's `new_scores`."""
    z = pd.DataFrame({name: own[_Z] for name, own in scores.items()}, index, dtype=float)
    counts, votes = z.notna().sum(axis=1), pd.DataFrame(0.0, index, references[-1].new_factors)
    for own in scores.values():
        votes += own.astype(float).reindex(index, columns=votes.columns, fill_value=0.0)
    # A group may be known for some outcomes only. Then the majority decides.
    is_new = votes.gt(counts / 2, axis=0).to_numpy(bool)
    found = np.full(len(index), np.nan)
    for reference in references:
        rows = np.all(is_new == votes.columns.isin(reference.new_factors), axis=1) & (counts > 0)
        if rows.any():
            found[rows] = reference.scores(z[rows].reindex(columns=reference.outcomes).to_numpy())
            _warn_of_extrapolation(counts[rows].max(), reference.counts[-1])
    worst = z[counts > 0].abs().idxmax(axis=1) if counts.any() else pd.Series(dtype=str)
    return pd.DataFrame({"z": found, "outcomes": counts.astype(int), "most_unusual": worst}, index)


def _warn_of_extrapolation(count: int, learnt: float) -> None:
    if count > 2 * learnt:
        _messages.warn(
            f"Some rows have {count} outcomes, but few training rows had more than {learnt:.0f} "
            "together, so their joint z may not be calibrated. Choose fewer, with outcomes=; "
            "or, if the training rows' labels repeat, reset their index and fit again."
        )
