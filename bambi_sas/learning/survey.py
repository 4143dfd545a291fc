"""Settle what the weights mean, and check a sampling design against its rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bambi_sas import _messages
from bambi_sas.design.design import Design
from bambi_sas.design.groups import Grouping
from bambi_sas.design.training import Training
from bambi_sas.formula import frames
from bambi_sas.response import survey
from bambi_sas.response.response import Response
from bambi_sas.response.survey import Clusters, Survey

# With no cluster=, a factor with so many groups is taken to be a sample of them.
_LEAST_GROUPS = 30
# With fewer, an estimate's t distribution has no variance.
_LEAST_DEGREES = 3


def with_weights_read(response: Response, frame: pd.DataFrame, source: pd.DataFrame) -> Response:
    """Return it with ``weighted()`` as counts or as a survey. ``source`` has all the columns."""
    if not response.reads_weights:
        return response
    weights = pd.Series(response.weights_of(frame), name=response.weights)
    tables = [x.loc[:, ~x.columns.duplicated()].drop(columns=weights.name) for x in (frame, source)]
    is_counted = survey.are_counts(weights, response.column, tables)
    return replace(response, survey=None if is_counted else Survey(), reads_weights=False)


def settled(design: Design, training: Training) -> Design:
    """Return a design whose survey knows its clusters, and which group effects lie within them."""
    if (found := design.response.survey) is None:
        return design
    frame, scope = training.frame, design.scope(training.frame)
    for name in (name for name in found.columns if frames.is_text(frame[name])):
        frames.require_distinct_spellings(name, sorted(frame[name].unique()))

    def is_within(grouping: Grouping, outer: np.ndarray) -> bool:
        codes, levels = grouping.groups(scope)
        terms = (term for term in design.groups if term.grouping.name == grouping.name)
        pairs = np.unique(codes * len(frame) + outer)
        return len(pairs) == len(levels) and all(term.prior.is_pooled for term in terms)

    finest_first = sorted(design.groupings.values(), key=lambda x: -len(x.levels))
    clusters = found.clusters(frame)
    for finest in finest_first[:1] if not found.cluster else ():
        if len(finest.levels) >= _LEAST_GROUPS and is_within(
            finest, clusters.strata[clusters.codes]
        ):
            found = replace(found, cluster=tuple(n for n in finest.variables if n in frame))
            clusters = found.clusters(frame)
    _require_replicates(found, clusters, training)
    factors = tuple(x.name for x in finest_first if is_within(x, clusters.codes))
    counts = len(clusters.strata), int(clusters.strata.max()) + 1
    found = replace(found, factors=factors, counts=counts)
    return replace(design, response=replace(design.response, survey=found))


def _require_replicates(found: Survey, clusters: Clusters, training: Training) -> None:
    unit = f"cluster of {_messages.listing(found.cluster)}" if found.cluster else "row"
    is_lone = (np.bincount(clusters.strata) == 1)[clusters.strata][clusters.codes]
    if found.strata and is_lone.any():
        raise ValueError(
            f"Column {found.strata!r} has only one {unit} in "
            f"{_messages.listing(training.frame[found.strata][is_lone].unique())}, so that "
            "stratum's variance can't be estimated. Merge it with a similar one. To study part of "
            "a survey, keep all its rows and give the others a weight of 0."
        )
    if (degrees := clusters.degrees(training.observed.weights > 0)) < _LEAST_DEGREES:
        raise ValueError(
            f"With a unit for each {unit}, the design has {degrees} degrees of freedom (units "
            f"less strata), and intervals need {_LEAST_DEGREES}. Use so few clusters as an "
            "ordinary factor."
        )
