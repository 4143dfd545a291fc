"""Sample a target with settings that need no tuning."""

import contextlib
import time
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bambi_sas import _messages, _threads
from bambi_sas.design.blocks import Coords
from bambi_sas.engine import modes, nuts, surrogate
from bambi_sas.engine.density import Density
from bambi_sas.engine.nuts import Run
from bambi_sas.engine.retries import Attempt
from bambi_sas.engine.rows import TrainingRows
from bambi_sas.engine.settings import Settings
from bambi_sas.engine.surrogate import Surrogate
from bambi_sas.engine.target import Target
from bambi_sas.engine.whitening import refine
from bambi_sas.posterior.diagnostics import diagnose
from bambi_sas.posterior.posterior import Posterior
from bambi_sas.posterior.sampled import Sampled

# Up to this many rows, small steps are both cheap and often needed.
_FEW_ROWS = 500
# A healthy fit takes 15 steps a draw, so one stuck at the first limit takes 4 times as long.
_FIRST_DEPTH, _RETRY_DEPTH = 6, 9
_MOST_ROUGH_VALUES = 500_000
# With more coefficients, nutpie's low-rank update costs more than the gradients that it saves.
_MOST_LOW_RANK = 64
_PILOT = {"chains": 2, "tune": 100, "draws": 40, "maxdepth": 6, "progress_bar": False}


@dataclass
class Sampler:
    """One fit.

    Attributes
    ----------
    settings : Settings
    training : TrainingRows
    extras : dict
        The dimensions of any variables that only PyMC knows.
    """

    settings: Settings
    training: TrainingRows
    extras: dict[str, Coords]
    rivals: list[np.ndarray] = field(init=False)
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

    def sample(self, target: Target) -> Sampled:
        """Return the posterior, by way of a stand-in for the likelihood if that is good enough."""
        self.rng = np.random.default_rng(self.settings.random_seed)
        self.cores = int(self.settings.cores or _threads.all_cores())
        started, result = time.perf_counter(), None
        with _threads.serial_blas(), np.errstate(all="ignore"):
            density, self.rivals = modes.best_of(Density(target), self.cores)
            may_pay = target.transforms and surrogate.may_pay(self.rows, target.inputs)
            if may_pay and self.settings.surrogate:
                # A posterior that has collapsed has no curvature to match.
                with contextlib.suppress(np.linalg.LinAlgError):
                    result = self._by_surrogate(density)
            result = result or self._exactly(density)
        assert result is not None
        return replace(
            result, facts={**result.facts, "sampling_time": time.perf_counter() - started}
        )

    def _is_near_normal(self, density: Density) -> bool:
        return not self.is_pooled and self.rows >= 100 * density.size

    def _pilot(self, density: Density) -> Run:
        return nuts.run(density, self.rng, cores=min(self.cores, 2), **_PILOT)

    def _exactly(self, density: Density) -> Sampled | None:
        options = self._options(density)
        if not self._is_near_normal(density):
            density = refine(density, self._pilot(density).sample(200), self.cores)
            options["adaptation"] = "diag" if density.size > _MOST_LOW_RANK else "low_rank"
        return self._with_retries(density, options, None, 1)

    def _by_surrogate(self, exact: Density) -> Sampled | None:
        stand_in, length = Surrogate.at_mode(exact, self.cores), 1
        density = exact.with_likelihood(stand_in.function)
        if not self._is_near_normal(density):
            draws = self._pilot(density).sample(200)
            stand_in, share = stand_in.refitted(density.inputs(draws))
            if not share >= surrogate.LEAST_SHARE:
                return None
            density = refine(exact.with_likelihood(stand_in.function), draws, self.cores)
            # Longer chains make up for uneven weights, and cost little beside very many rows.
            length = 1 + (share < 0.6 or (self.is_pooled and self.rows >= 2 * density.size**2))
        return self._with_retries(density, self._options(density), stand_in, length)

    def _with_retries(
        self, density: Density, options: dict[str, Any], stand_in: Surrogate | None, length: int
    ) -> Sampled | None:
        """Sample until a run is clean or nothing more would help; None if the stand-in is poor."""
        own, rows = self.settings.nuts, 0 if stand_in else self.rows
        attempt = Attempt(
            density, options | own, length, rows, own.get("maxdepth", _RETRY_DEPTH), density.target
        )
        while True:
            result, rough = self._run(attempt, stand_in)
            retry = result and attempt.after(result.diagnostics, result.stats, rough, self.training)
            if not retry:
                return result
            del result
            attempt = replace(retry[0], density=refine(retry[0].density, retry[1], self.cores))
            said = ", ".join(attempt.earlier[-1].problems), " and ".join(attempt.remedies)
            _messages.log.warning("The sampler had %s. Retrying with %s.", *said)

    def _run(
        self, attempt: Attempt, stand_in: Surrogate | None
    ) -> tuple[Sampled | None, np.ndarray]:
        """Return a run's result, and some of its draws' coordinates."""
        density, options, length = attempt.density, attempt.options, attempt.length
        draws = options["draws"]
        whole = nuts.run(density, self.rng, **options | {"draws": draws * length})
        rough = whole.sample(int(np.clip(_MOST_ROUGH_VALUES // density.size, 200, 4000)))
        facts = {"tuning_steps": options["tune"], "target_accept": options["target_accept"]}
        run: Run | None = whole.thinned(length)
        if stand_in is not None:
            run, facts["surrogate_share"] = stand_in.corrected(whole, density, draws, self.rng)
        del whole
        if run is None:
            return None, rough
        values = np.empty((density.size, len(run.draws) * draws))
        for first in range(0, values.shape[1], draws):
            # Each chain is let go once it has been read.
            chain = run.draws.pop(0)
            for start in range(0, draws, 128):
                part = density.values(chain[start : start + 128])
                values[:, first + start : first + start + len(part)] = part.T
        facts["modes"] = 1 + modes.unvisited(self.rivals, values[: density.target.inputs].T)
        variables = density.target.variables(values)
        posterior = Posterior.of_sampled(
            self.training.design, variables, options["chains"], self.extras
        )
        health = diagnose(posterior, run.stats, facts["modes"])
        return Sampled(posterior, run.stats, facts | {"inference_library": "nutpie"}, health), rough

    def _options(self, density: Density) -> dict[str, Any]:
        settings, is_near_normal = self.settings, self._is_near_normal(density)
        # Whitening does most of a warm-up's work.
        return {
            "adaptation": "diag",
            "maxdepth": _FIRST_DEPTH,
            "target_accept": 0.8 if is_near_normal else 0.9 if self.rows > _FEW_ROWS else 0.95,
            "tune": int(settings.tune or (150 if is_near_normal else 250)),
            "draws": int(settings.draws),
            "chains": int(settings.chains),
            "cores": min(self.cores, int(settings.chains)),
            "progress_bar": bool(settings.progressbar),
        }
