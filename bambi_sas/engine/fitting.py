"""Sample a design's posterior, by our own engine or by one of PyMC's methods."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from bambi_sas import _messages, _threads
from bambi_sas._progress import progress
from bambi_sas.design.blocks import Coords
from bambi_sas.design.design import Design
from bambi_sas.design.packed import Unpackable
from bambi_sas.design.training import Training, columns_of
from bambi_sas.design.weighting import Weighting
from bambi_sas.engine import advice, target
from bambi_sas.engine.marginal import Factor
from bambi_sas.engine.rows import TrainingRows
from bambi_sas.engine.sampler import Sampler
from bambi_sas.engine.settings import Settings, settings_from
from bambi_sas.native import cache
from bambi_sas.posterior import imputations, sandwich
from bambi_sas.posterior.sampled import Sampled

# Keywords of `Model.fit` that say what to do with the draws.
_AFTERWARDS = ("inference_method", "omit_offsets", "include_response_params", "include_mean")
# If clustering leaves pooled terms so many times less information than a survey's weights gave
# them, it is fitted again with smaller weights. Below that, the estimate is mostly noise.
_MOST_EXCESS, _MOST_SURVEY_FITS = 1.5, 3


class Outcome(NamedTuple):
    """The draws, any further groups of ArviZ's, the warning that they deserve, and PyMC's own."""

    sampled: Sampled
    others: Mapping[str, Any]
    complaint: str | None
    approximation: Any = None


def sample(
    design: Design,
    training: Training,
    options: Mapping[str, Any],
    graph: Callable[[], Any] | None = None,
    other_keywords: Sequence[str] = (),
) -> Outcome:
    """Sample, given the keywords of `Model.fit`. ``graph`` gives any PyMC model that exists."""
    run = _Run(design, options.get("inference_method", "nutpie").lower(), _given(options))
    if run.method == "nutpie":
        nutpie_settings(options, other_keywords)
    if run.method == "vi" and (design.response.survey or training.imputations):
        raise ValueError(
            "Surveys and imputations adjust the draws, and inference_method='vi' returns none. "
            "Use the default."
        )
    if training.imputations:
        return run.pooled(training.imputations)
    return run.adjusted(training) if design.response.survey else run.plain(training, graph)


@dataclass(frozen=True)
class _Run:
    """A design, the method that samples it, and that method's options."""

    design: Design
    method: str
    options: dict[str, Any]

    def _with(self, **options: Any) -> "_Run":
        return replace(self, options=self.options | options)

    def plain(
        self, training: Training, graph: Callable[[], Any] | None = None, groups: Any = None
    ) -> Outcome:
        """Sample the posterior of some rows, given any weights of a survey's whole ``groups``."""
        others: Mapping[str, Any] = {}
        if self.method == "nutpie":
            sampled = _with_nutpie(self.design, training, nutpie_settings(self.options, ()), groups)
        else:
            from bambi_sas.graphs import model, sampling

            built = graph() if graph else model.build(self.design, training)
            given = {key: x for key, x in self.options.items() if key != "surrogate"}
            sampled, others, approximation = sampling.sample(self.design, built, self.method, given)
            if self.method == "vi":
                return Outcome(sampled, others, None, approximation)
        complaint = advice.complaint(sampled.diagnostics, sampled.posterior, training)
        return Outcome(sampled, others, complaint)

    def adjusted(self, training: Training) -> Outcome:
        """Sample a survey's pseudo-posterior, and give the draws its design's variance."""
        rng, design_effect = np.random.default_rng(self.options.get("random_seed")), 1.0
        weighting, obstacle = Weighting.of(self.design, training), self._obstacle(training)
        if weighting.weighs_groups and obstacle:
            raise ValueError(obstacle)
        for _ in range(_MOST_SURVEY_FITS):
            groups = weighting.groups if weighting.weighs_groups else None
            outcome = self._with(random_seed=rng).plain(weighting.applied(training), None, groups)
            sampled = outcome.sampled
            posterior, excess = sandwich.adjusted(sampled.posterior, training, weighting, rng)
            if not excess > _MOST_EXCESS or obstacle:
                break
            design_effect *= excess
            weighting = Weighting.of(self.design, training, design_effect)
        sampled = replace(sampled, posterior=posterior, health=sampled.diagnostics)
        return outcome._replace(sampled=sampled)

    def _obstacle(self, training: Training) -> str | None:
        """Say why the groups within a survey's clusters can't have weights, if they can't."""
        design, survey = self.design, self.design.response.survey
        if survey is None or not survey.factors:
            return None
        finest, *coarser = survey.factors
        start = f"The weights in {design.response.weights!r} belong to whole groups of {finest!r}"
        if coarser:
            return (
                f"{start} and of {coarser[0]!r}, and one column can't weight both. Take out the "
                f"effects of {coarser[0]!r}; cluster= allows for those groups."
            )
        rows = TrainingRows(design, columns_of(design, training.frame), training.observed)
        with contextlib.suppress(Unpackable):
            if self.method == "nutpie" and (factor := Factor.of(rows, design.groupings[finest])):
                target.of_rows(rows, factor)
                return None
        return (
            f"{start}, whose effects must then be integrated out. That takes at most three for "
            "each group, the default inference_method, and priors such as the defaults. Simplify "
            "them, or take them out; cluster= allows for those groups."
        )

    def pooled(self, copies: Sequence[Training]) -> Outcome:
        """Sample each imputation, and pool their draws."""
        streams = np.random.default_rng(self.options.get("random_seed")).spawn(len(copies))
        # PyMC's methods start processes of their own.
        workers = self.options.get("cores", _threads.all_cores()) if self.method == "nutpie" else 1
        each = self._with(progressbar=False)
        each = each._with(cores=max(workers // len(copies), 1)) if workers > 1 else each

        def one(index: int) -> tuple[Sampled, str | None]:
            run = each._with(random_seed=streams[index])
            outcome = (run.adjusted if self.design.response.survey else run.plain)(copies[index])
            advance(1)
            return imputations.share_of(outcome.sampled), outcome.complaint

        show = self.options.get("progressbar", True)
        with progress("Fitting imputations", len(copies), show) as advance:
            shares, said = zip(*_threads.each(one, range(len(copies)), workers), strict=True)
        complaint = None
        if troubled := [index for index, text in enumerate(said) if text]:
            complaint = (
                f"{len(troubled)} of {len(copies)} imputations had trouble, first "
                f"data[{troubled[0]}]. {said[troubled[0]]}"
            )
        return Outcome(imputations.pooled(list(shares)), {}, complaint)


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: x for key, x in options.items() if key not in _AFTERWARDS and x is not None}


def nutpie_settings(options: Mapping[str, Any], other_keywords: Sequence[str]) -> Settings:
    """Check the keywords of `Model.fit`, and return those that are for nutpie."""
    return settings_from(_given(options), [*other_keywords, *_AFTERWARDS])


def target_of(rows: TrainingRows, training: Training) -> tuple[target.Target, dict[str, Coords]]:
    """Return the density to sample, and the dimensions of any variables that only PyMC knows."""
    serial = rows.design.serial
    try:
        visits = serial.visits(training.frame, rows.design.names) if serial else None
        return target.of_rows(rows, visits=visits), {}
    except Unpackable as reason:
        if serial is not None:
            raise ValueError(
                f"{serial.name} needs our own sampler, which can't take this model because "
                f"{reason}. Use priors such as Normal, StudentT, HalfNormal and LogNormal."
            ) from None
        _messages.log.warning(
            "Compiling this model's own PyMC graph, which is slower, because %s.", reason
        )
    from bambi_sas.graphs import flat, model, sampling

    graph, groups = model.build(rows.design, training), [term.label for term in rows.design.groups]
    return target.of_graph(flat.FlatModel(graph), groups), sampling.extras_of(rows.design, graph)


def _with_nutpie(
    design: Design, training: Training, settings: Settings, groups: np.ndarray | None
) -> Sampled:
    show = settings.progressbar and not cache.folder().exists()
    with _threads.serial_blas(), progress("Compiling", None, show):
        rows = TrainingRows(design, columns_of(design, training.frame), training.observed)
        found, extras = target_of(rows, training)
    factor = None
    if design.response.survey and groups is not None:
        factor = Factor.of(rows, design.groupings[design.response.survey.factors[0]])
        factor = factor and replace(factor, weights=groups)
    return Sampler(settings, rows, extras, factor).sample(found)
