"""Sample a target with settings that need no tuning.

It tries the cheapest way first: a surrogate with the largest factor integrated out; a surrogate
for all the coefficients; the exact likelihood. docs/sampling.md has the rules.
"""

import contextlib
import math
import time
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bambi_sas import _messages, _threads
from bambi_sas.design.blocks import Coords
from bambi_sas.engine import importance, lags, modes, nuts, retries, surrogate, target
from bambi_sas.engine.copula import Copula
from bambi_sas.engine.density import Density
from bambi_sas.engine.marginal import Factor, Marginal
from bambi_sas.engine.retries import Attempt
from bambi_sas.engine.rows import TrainingRows
from bambi_sas.engine.settings import Settings
from bambi_sas.engine.surrogate import Surrogate
from bambi_sas.engine.whitening import MOST_DENSE, refine, whiten
from bambi_sas.posterior.diagnostics import diagnose
from bambi_sas.posterior.posterior import Posterior
from bambi_sas.posterior.sampled import Sampled

# Up to this many rows, small steps are both cheap and often needed.
_FEW_ROWS = 500
# With more, the acceptance rate is set by their number, and not by any one awkward coordinate.
_MANY_COORDINATES = 2000
# A healthy fit takes 15 steps a draw, so one stuck at the first limit takes 4 times as long.
_FIRST_DEPTH, _RETRY_DEPTH = 6, 9
# The most coordinates to keep of a run, from which to plan the next.
_MOST_PILOT_VALUES = 500_000
# With more coefficients, nutpie's low-rank update costs more than the gradients that it saves.
_MOST_LOW_RANK = 64
_PILOT = {"chains": 2, "tune": 100, "draws": 40, "maxdepth": 6, "progress_bar": False}
# With more nodes a row than this, the exact sampler is quicker than the quadrature.
_MOST_NODES = 200
# So it is if the groups that a stand-in keeps exact cost so many times as much as all the rows.
_MOST_KEPT = 5
_MOST_WEIGHED = 6
# From a rough mode: how often the stand-in may move, and the slope at which it has arrived.
_MOST_MOVES, _NEAR_MODE = 4, 2.5
# How many effects may wait to be resampled, beyond those of the draws that are wanted: 1.6 GB.
_MOST_SPARE_EFFECTS = 2e8


@dataclass
class Sampler:
    """One fit.

    Attributes
    ----------
    settings : Settings
    training : TrainingRows
    extras : dict
        The dimensions of any variables that only PyMC knows.
    weighted : Factor, optional
        One whose groups have weights of their own, and so must be integrated out.
    rivals : list of ndarray
        The coefficients at any other modes.
    """

    settings: Settings
    training: TrainingRows
    extras: dict[str, Coords]
    weighted: Factor | None = None
    rivals: list[np.ndarray] = field(default_factory=list)
    rng: np.random.Generator = field(init=False)
    cores: int = field(init=False)

    @property
    def rows(self) -> int:
        """Those that count."""
        return int(np.count_nonzero(self.training.observed.weights))

    @property
    def is_pooled(self) -> bool:
        """Whether the model has smooths or group effects."""
        return any(term.is_bulky for term in self.training.design.terms)

    def sample(self, whole: target.Target) -> Sampled:
        """Return the posterior."""
        self.rng = np.random.default_rng(self.settings.random_seed)
        self.cores = int(self.settings.cores or _threads.all_cores())
        started, result = time.perf_counter(), None
        may_stand_in = self.settings.surrogate and bool(whole.transforms)
        with _threads.serial_blas(), np.errstate(all="ignore"):
            if self.weighted:
                result = self._by_weighted_groups(self.weighted)
            elif may_stand_in:
                # A posterior that has collapsed has no curvature to match.
                with contextlib.suppress(np.linalg.LinAlgError):
                    result = self._by_marginal()
            if result is None:
                result = self._with_every_coefficient(whole, may_stand_in)
        seconds = time.perf_counter() - started
        return replace(result, facts={**result.facts, "sampling_time": seconds})

    def _with_every_coefficient(self, whole: target.Target, may_stand_in: bool) -> Sampled:
        exact = rough = whole.likelihood
        may_stand_in = may_stand_in and surrogate.may_pay(self.rows, whole.inputs)
        kind, result, pilot = lags.kind_for(exact) if may_stand_in else None, None, None
        if kind and isinstance(exact, Copula):
            rough = exact.some(whole.inputs)
        density = Density(replace(whole, likelihood=rough))
        density, self.rivals = modes.best_of(
            density, self.cores, density.size if kind else MOST_DENSE
        )
        density = density.with_likelihood(exact)
        if kind:
            with contextlib.suppress(np.linalg.LinAlgError):
                stand_in = kind.at_mode(density, self.cores, rough)
                if rough is not exact:
                    density, stand_in = self._at_true_mode(density, stand_in)
                result, pilot = self._by_surrogate(density, stand_in)
        return result or self._exactly(density, pilot)

    def _is_near_normal(self, density: Density) -> bool:
        serial = self.training.design.serial
        is_simple = not (self.is_pooled or serial or density.target.is_monotone)
        return is_simple and self.rows >= 100 * density.size

    def _pilot(self, density: Density, **options: Any) -> np.ndarray:
        """Return the coordinates of a short run."""
        return nuts.run(density, self.rng, cores=min(self.cores, 2), **_PILOT | options).sample(400)

    def _exactly(self, density: Density, positions: np.ndarray | None) -> Sampled:
        """Sample the exact density, given the ``positions`` of any run under a surrogate."""
        options = self._options(density)
        if not self._is_near_normal(density):
            if positions is not None:
                pilot = density.axes.coordinates(positions)
            elif density.size > _MANY_COORDINATES:
                pilot = self._pilot(density, tune=60, maxdepth=5)
            else:
                pilot = self._pilot(density)
            density = refine(density, pilot, self.cores)
            options["adaptation"] = "diag" if density.size > _MOST_LOW_RANK else "low_rank"
            options["exact_normal_trajectory"] = density.size > _MOST_LOW_RANK
        result = self._with_retries(self._attempt(density, options, self.rows), None)[0]
        assert result is not None
        return result

    def _by_marginal(self) -> Sampled | None:
        """Integrate the largest factor out, if it has groups too many and too small to keep."""
        factor = Factor.largest(self.training)
        if factor is None or not surrogate.may_pay(self.rows, factor.rest.size):
            return None
        if factor.is_near_normal and surrogate.may_pay(self.rows, self.training.size):
            return None
        density, marginal = self._integrated(factor)
        return None if marginal.work > _MOST_NODES * self.rows else self._by_surrogate(density)[0]

    def _integrated(self, factor: Factor) -> tuple[Density, Marginal]:
        """Return the density without a factor's effects, and its likelihood."""
        density = whiten(Density(target.of_rows(self.training, factor)), self.cores, self.rows)
        plausible = np.vstack([np.zeros(density.size), self.rng.normal(size=(3, density.size))])
        marginal = density.target.likelihood
        assert isinstance(marginal, Marginal)
        marginal = marginal.settled(density.inputs(plausible))
        return density.with_likelihood(marginal), marginal

    def _by_weighted_groups(self, factor: Factor) -> Sampled:
        """Sample the marginal likelihood, by a surrogate if that will do."""
        density, result, positions = self._integrated(factor)[0], None, None
        if self.settings.surrogate and surrogate.may_pay(self.rows, factor.rest.size):
            with contextlib.suppress(np.linalg.LinAlgError):
                result, positions = self._by_surrogate(density)
        return result or self._exactly(density, positions)

    def _at_true_mode(self, exact: Density, stand_in: Surrogate) -> tuple[Density, Surrogate]:
        """Move from the mode of a few people to everyone's, by climbing stand-ins."""
        for _ in range(_MOST_MOVES):
            quick = replace(exact.target, likelihood=stand_in.function, start=exact.axes.origin)
            exact = exact.along(whiten(Density(quick), self.cores, exact.size).axes)
            log_p, slopes = exact(np.zeros(exact.size))
            if np.isfinite(log_p) and np.abs(slopes).max() < _NEAR_MODE:
                break
            stand_in = stand_in.at_mode(exact, self.cores)
        return exact, replace(stand_in, steps=stand_in.steps_of(exact))

    def _by_surrogate(
        self, exact: Density, stand_in: Surrogate | None = None
    ) -> tuple[Sampled | None, np.ndarray | None]:
        """Return the posterior or, if no stand-in is close enough, None and a run's positions."""
        stand_in = stand_in or Surrogate.at_mode(exact, self.cores)
        density, options = exact.with_likelihood(stand_in.function), self._options(exact)
        options |= {key: max(options.get(key, 0), x) for key, x in stand_in.options.items()}
        if self._is_near_normal(exact):
            result, positions = self._with_retries(self._attempt(density, options), stand_in)
            if result is not None:
                return result, None
        else:
            positions = exact.axes.position(self._pilot(density, draws=120, **stand_in.options))
        # A run that is refused has seen more of the tails, so it is the pilot of one more.
        first = exact.axes.coordinates(positions)
        for turn in range(2):
            pilot = exact.axes.coordinates(positions)
            stand_in = stand_in.refitted(exact.inputs(pilot[:400]))
            if turn and not stand_in.variance < importance.MOST_VARIANCE:
                # The chains ran away, as they can where a convex quadratic corrects a sample.
                pilot = first
                stand_in = stand_in.refitted(exact.inputs(pilot[:400]), is_cautious=True)
            if not stand_in.variance < importance.MOST_VARIANCE:
                # So poor a stand-in's draws would only mislead the exact sampler.
                return None, None
            if stand_in.kept_rows > _MOST_KEPT * self.rows and not self.weighted:
                return None, None
            density = refine(exact.with_likelihood(stand_in.function), pilot, self.cores)
            own = options | {"exact_normal_trajectory": bool(stand_in.kept_rows)}
            attempt = self._attempt(density, own, stand_in.kept_rows)
            attempt = replace(attempt, **self._lengths(stand_in, turn))
            if exact.target.bent:
                # Its knee bends the posterior, so each draw is worth less.
                attempt = replace(attempt, length=max(attempt.length, 2))
            result, positions = self._with_retries(attempt, stand_in)
            if result is not None:
                return result, None
        return None, positions

    def _lengths(self, stand_in: Surrogate, turn: int) -> dict[str, Any]:
        """Return how much longer the chains are than was asked, and how much of that is weighed."""
        exact, inputs = stand_in.exact, len(stand_in.steps)
        weighed = math.ceil(importance.FAIR_SHARE * math.exp((1 + turn) * stand_in.variance))
        weighed = min(max(weighed, 1 + turn * (not stand_in.kept_rows)), _MOST_WEIGHED)
        if isinstance(exact, Marginal):
            effects = (
                exact.factor.size * exact.factor.k * self.settings.draws * self.settings.chains
            )
            weighed = max(min(weighed, int(_MOST_SPARE_EFFECTS / effects)), 1)
        # Thinning makes the draws nearly independent, and costs little beside very many rows.
        is_cheap = self.is_pooled and exact.work >= 8 * inputs**2 and not stand_in.kept.parts
        return {"length": max(weighed, 2 if is_cheap else 1), "weighed": weighed}

    def _attempt(self, density: Density, options: dict[str, Any], rows: int = 0) -> Attempt:
        own = self.settings.nuts
        options = options | own
        if "mindepth" in options:
            options["mindepth"] = min(options["mindepth"], options["maxdepth"] - 1)
        return Attempt(density, options, rows, own.get("maxdepth", _RETRY_DEPTH), density.target)

    def _with_retries(
        self, attempt: Attempt, stand_in: Surrogate | None
    ) -> tuple[Sampled | None, np.ndarray]:
        """Sample until a run is clean or nothing more would help. Also return its positions.

        There is no result if the stand-in's weights are refused.
        """
        while True:
            result, pilot = self._run(attempt, stand_in)
            retry = result and attempt.after(result.diagnostics, result.stats, pilot, self.training)
            if not (retry and self.settings.retries):
                return result, attempt.positions(pilot)
            del result
            attempt = replace(retry[0], density=refine(retry[0].density, retry[1], self.cores))
            said = ", ".join(attempt.earlier[-1].problems), " and ".join(attempt.remedies)
            _messages.log.warning(retries.MESSAGE, *said)

    def _run(
        self, attempt: Attempt, stand_in: Surrogate | None
    ) -> tuple[Sampled | None, np.ndarray]:
        """Return a run's result, and some of its draws' coordinates."""
        density, options = attempt.density, attempt.options
        effects: dict[str, np.ndarray] = {}
        draws, whole = options["draws"], attempt.run(self.rng, self.settings.retries)
        pilot = whole.sample(int(np.clip(_MOST_PILOT_VALUES // density.size, 200, 4000)))
        facts: dict[str, Any] = {"tuning_steps": options["tune"]}
        facts["target_accept"] = options["target_accept"]
        run = whole.thinned(attempt.length // attempt.weighed)
        del whole
        if stand_in is not None:
            kept, share, effects = importance.resampled(stand_in, run, density, draws, self.rng)
            if kept is None:
                return None, pilot
            run, facts["surrogate_share"] = kept, float(share)
        if isinstance(exact := stand_in.exact if stand_in else density.target.likelihood, Marginal):
            facts["integrated"] = exact.factor.name
            if stand_in is None:
                effects = exact.draw(density.inputs(np.vstack(run.draws)), self.rng, self.cores)[1]
        values = np.empty((density.size, len(run.draws) * draws))
        for first in range(0, values.shape[1], draws):
            # Each chain is let go once it has been read.
            chain = run.draws.pop(0)
            for start in range(0, draws, 128):
                part = density.values(chain[start : start + 128])
                values[:, first + start : first + start + len(part)] = part.T
        facts["modes"] = 1 + modes.unvisited(self.rivals, values[: density.target.inputs].T)
        variables = density.target.variables(values) | effects
        design, facts["inference_library"] = self.training.design, "nutpie"
        posterior = Posterior.of_sampled(design, variables, options["chains"], self.extras)
        health = diagnose(posterior, run.stats, facts["modes"])
        return Sampled(posterior, run.stats, facts, health), pilot

    def _options(self, density: Density) -> dict[str, Any]:
        settings = self.settings
        is_easy = self._is_near_normal(density) or density.size > _MANY_COORDINATES
        # A monotone term has edges, where a slope or a step reaches zero.
        has_edges = density.target.is_monotone
        is_delicate = has_edges or self.rows <= _FEW_ROWS
        # Whitening does most of a warm-up's work.
        return {
            "adaptation": "diag",
            "maxdepth": _FIRST_DEPTH + 2 * has_edges,
            "target_accept": 0.8 if is_easy else 0.95 if is_delicate else 0.9,
            "tune": int(settings.tune or (150 if is_easy else 250)),
            "draws": int(settings.draws),
            "chains": int(settings.chains),
            "cores": min(self.cores, int(settings.chains)),
            "progress_bar": bool(settings.progressbar),
        }
