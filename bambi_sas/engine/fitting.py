"""Sample a design's posterior, by our own engine or by one of PyMC's methods."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from bambi_sas import _messages, _threads
from bambi_sas._progress import progress
from bambi_sas.design.blocks import Coords
from bambi_sas.design.design import Design
from bambi_sas.design.packed import Unpackable
from bambi_sas.design.training import Training, columns_of
from bambi_sas.engine import advice, target
from bambi_sas.engine.rows import TrainingRows
from bambi_sas.engine.sampler import Sampler
from bambi_sas.engine.settings import Settings, settings_from
from bambi_sas.native import cache
from bambi_sas.posterior.sampled import Sampled

# Keywords of `Model.fit` that say what to do with the draws.
_AFTERWARDS = ("inference_method", "omit_offsets", "include_response_params", "include_mean")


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
    method, approximation = options.get("inference_method", "nutpie").lower(), None
    others: Mapping[str, Any] = {}
    if method == "nutpie":
        sampled = _with_nutpie(design, training, nutpie_settings(options, other_keywords))
    else:
        from bambi_sas.graphs import model, sampling

        built = graph() if graph else model.build(design, training)
        given = {key: x for key, x in _given(options).items() if key != "surrogate"}
        sampled, others, approximation = sampling.sample(design, built, method, given)
    if method == "vi":
        return Outcome(sampled, others, None, approximation)
    return Outcome(
        sampled, others, advice.complaint(sampled.diagnostics, sampled.posterior, training)
    )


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


def _with_nutpie(design: Design, training: Training, settings: Settings) -> Sampled:
    show = settings.progressbar and not cache.folder().exists()
    with _threads.serial_blas(), progress("Compiling", None, show):
        rows = TrainingRows(design, columns_of(design, training.frame), training.observed)
        found, extras = target_of(rows, training)
    return Sampler(settings, rows, extras).sample(found)
