"""Sample a target with settings that need no tuning."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bambi_sas import _messages, _threads
from bambi_sas.engine import nuts, surrogate
from bambi_sas.engine.density import Density
from bambi_sas.engine.diagnostics import SHORT_RUN, STALLED, Diagnostics, diagnose
from bambi_sas.engine.nuts import Run
from bambi_sas.engine.settings import Settings
from bambi_sas.engine.surrogate import Surrogate
from bambi_sas.engine.whitening import refine, whiten

# Up to this many rows, small steps are both cheap and often needed.
_FEW_ROWS = 500
_RETRY_TUNE = 600
_RETRY_THIN = 5
# With more coefficients, nutpie's low-rank update costs more than the gradients that it saves.
_MOST_LOW_RANK = 64
_PILOT = {"chains": 2, "tune": 100, "draws": 40, "maxdepth": 6, "progress_bar": False}


@dataclass(frozen=True)
class Result:
    """What ``finish`` made of the draws; the sampler's statistics; and facts about the run."""

    posterior: Any
    stats: dict[str, np.ndarray]
    health: Diagnostics
    facts: dict[str, Any]


@dataclass
class Sampler:
    """One fit.

    Attributes
    ----------
    settings : Settings
    rows : int
    is_pooled : bool
        Whether the model has smooths or group effects.
    finish : callable
        From the target's variables, as elements by draws, to an object with their final ``draws``.
    """

    settings: Settings
    rows: int
    is_pooled: bool
    finish: Callable[[dict[str, np.ndarray]], Any]
    rng: np.random.Generator = field(init=False)
    cores: int = field(init=False)

    def sample(self, density: Density) -> Result:
        """Return the posterior, by way of a stand-in for the likelihood if that is good enough."""
        self.rng = np.random.default_rng(self.settings.random_seed)
        self.cores = int(self.settings.cores or _threads.all_cores())
        started, target, result = time.perf_counter(), density.target, None
        with _threads.serial_blas():
            density = whiten(density)
            may_pay = target.is_packed and surrogate.may_pay(self.rows, target.coefficients)
            if may_pay and self.settings.surrogate:
                result = self._by_surrogate(density)
            result = result or self._exactly(density)
        assert result is not None
        result.facts["sampling_time"] = time.perf_counter() - started
        return result

    def _is_near_normal(self, density: Density) -> bool:
        return not self.is_pooled and self.rows >= 100 * density.size

    def _pilot(self, density: Density) -> Run:
        return nuts.run(density, self.rng, cores=min(self.cores, 2), **_PILOT)

    def _exactly(self, density: Density) -> Result | None:
        options = self._options(density)
        if not self._is_near_normal(density):
            density = refine(density, self._pilot(density).sample(200))
            options["adaptation"] = "diag" if density.size > _MOST_LOW_RANK else "low_rank"
        return self._with_retry(density, options | self.settings.nuts, None)

    def _by_surrogate(self, exact: Density) -> Result | None:
        stand_in, length = Surrogate.at_mode(exact, self.cores), 1
        density = exact.with_likelihood(stand_in.function)
        if not self._is_near_normal(density):
            draws = self._pilot(density).sample(200)
            stand_in, share = stand_in.refitted(density.coefficients(draws))
            if not share >= surrogate.LEAST_SHARE:
                return None
            density = refine(exact.with_likelihood(stand_in.function), draws)
            length = 1 + (share < 0.6)
        return self._with_retry(
            density, self._options(density) | self.settings.nuts, stand_in, length
        )

    def _with_retry(
        self, density: Density, options: dict[str, Any], stand_in: Surrogate | None, length: int = 1
    ) -> Result | None:
        """Sample, and once more if the first run was poor. Return None if the stand-in is."""
        result, rough = self._attempt(density, options, stand_in, length)
        if result is None:
            return None
        health, careful = result.health, 0.998 if self.rows <= _FEW_ROWS else 0.99
        diverged = health.divergences and options["target_accept"] < careful
        is_slow = health.mixes_slowly and options["draws"] * options["chains"] >= SHORT_RUN
        # A run that is already at its limit of steps would only take longer.
        if not (diverged or is_slow) or health.stalled > STALLED:
            return result
        remedies = {
            f"smaller steps (target_accept={careful})": diverged,
            f"chains {_RETRY_THIN} times as long, thinned": is_slow,
        }
        _messages.log.warning(
            "The sampler had %s. Retrying once with %s.",
            ", ".join(health.problems),
            " and ".join(remedy for remedy, chosen in remedies.items() if chosen),
        )
        del result
        options["tune"] = max(options["tune"], _RETRY_TUNE)
        options["target_accept"] = careful if diverged else options["target_accept"]
        return self._attempt(
            refine(density, rough), options, stand_in, _RETRY_THIN if is_slow else length
        )[0]

    def _attempt(
        self, density: Density, options: dict[str, Any], stand_in: Surrogate | None, length: int
    ) -> tuple[Result | None, np.ndarray]:
        """Run chains ``length`` times as long as asked; also return a few draws' coordinates."""
        run: Run | None = nuts.run(
            density, self.rng, **options | {"draws": options["draws"] * length}
        )
        assert run is not None
        rough, draws = run.sample(200), options["draws"]
        facts = {"tuning_steps": options["tune"], "target_accept": options["target_accept"]}
        if stand_in is None:
            run = run.thinned(length)
        else:
            run, facts["surrogate_share"] = stand_in.corrected(run, density, draws, self.rng)
            if run is None:
                return None, rough
        values = np.empty((density.size, len(run.draws) * draws))
        for first in range(0, values.shape[1], draws):
            # Each chain is let go once it has been read.
            chain = run.draws.pop(0)
            for start in range(0, draws, 128):
                part = density.values(chain[start : start + 128])
                values[:, first + start : first + start + len(part)] = part.T
        posterior = self.finish(density.target.variables(values))
        health = diagnose(posterior.draws.values(), options["chains"], run.stats)
        return Result(posterior, run.stats, health, facts | {"inference_library": "nutpie"}), rough

    def _options(self, density: Density) -> dict[str, Any]:
        settings, is_near_normal = self.settings, self._is_near_normal(density)
        # Whitening does most of a warm-up's work.
        return {
            "adaptation": "diag",
            "target_accept": 0.8 if is_near_normal else 0.9 if self.rows > _FEW_ROWS else 0.95,
            "tune": int(settings.tune or (150 if is_near_normal else 250)),
            "draws": int(settings.draws),
            "chains": int(settings.chains),
            "cores": min(self.cores, int(settings.chains)),
            "progress_bar": bool(settings.progressbar),
        }
