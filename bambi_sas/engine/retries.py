"""What to try next after a poor run, if anything is worth its cost."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bambi_sas import _messages
from bambi_sas.engine import funnels, nuts
from bambi_sas.engine.density import Density
from bambi_sas.engine.rows import TrainingRows
from bambi_sas.engine.target import Target
from bambi_sas.posterior.diagnostics import SHORT_RUN, Diagnostics

MESSAGE = "The sampler had %s. Retrying with %s."
_MOST_RETRIES = 3
_TUNE = 500
_STRAIGHTENED = "its funnels straightened"
# How much shorter a retry's steps are, and how much longer its chains.
_SHORTER, _LONGER = 2.5, 3
# An acceptance rate of 0.99 may need steps so much shorter.
_MUCH_SHORTER = 7
# So few divergences are mended by running only their chains again, with steps so much shorter that
# a path has twice as many.
_FEW_DIVERGENCES, _A_LITTLE_SHORTER = 2, 1.6
# The steps a draw that a retry may aim at, times the rows that each step costs as much as.
_MOST_WORK = 650_000


@dataclass(frozen=True)
class Attempt:
    """One run.

    Attributes
    ----------
    density : Density
    options : dict
        nutpie's.
    rows : int
        Those that each step reads.
    deepest : int
        The limit of depth for a retry.
    plain : Target
        With no funnels.
    length, weighed : int
        How many times as many draws as were asked for it makes, and keeps for importance weights.
    earlier : tuple of Diagnostics
        Of the runs before it.
    remedies : tuple of str
        What it does that the last run did not.
    """

    density: Density
    options: dict[str, Any]
    rows: int
    deepest: int
    plain: Target
    length: int = 1
    weighed: int = 1
    earlier: tuple[Diagnostics, ...] = ()
    remedies: tuple[str, ...] = ()

    @property
    def is_long(self) -> bool:
        """Whether it has enough draws for a poor R-hat to mean anything."""
        return self.options["draws"] * self.options["chains"] >= SHORT_RUN

    @property
    def _is_bent(self) -> bool:
        return self.density.target.transforms != self.plain.transforms

    def run(self, rng: np.random.Generator, may_repeat: bool = True) -> nuts.Run:
        """Sample, and then repeat any chains that had one of a few divergences."""
        options = self.options | {"draws": self.options["draws"] * self.length}
        run = nuts.run(self.density, rng, **options)
        counts = run.stats["diverging"].sum(axis=1)
        chains = np.flatnonzero(counts)
        # With no rows to read, a second run is cheaper than the weights that would follow.
        most = 5 * _FEW_DIVERGENCES if not self.rows else 0 if self.earlier else _FEW_DIVERGENCES
        if not (may_repeat and 0 < counts.sum() <= most):
            return run
        said = f"{counts.sum()} divergence{'s' * int(counts.sum() > 1)}"
        _messages.log.warning(MESSAGE, said, "smaller steps where it diverged")
        options |= {"chains": len(chains), "maxdepth": min(options["maxdepth"] + 1, self.deepest)}
        options["max_step_size"] = np.median(run.stats["step_size"]) / _A_LITTLE_SHORTER
        return run.with_chains(chains, nuts.run(self.density, rng, **options))

    def positions(self, draws: np.ndarray) -> np.ndarray:
        """Return some draws as positions of the plain target."""
        funnel = self.density.target.transforms[:1] if self._is_bent else ()
        return Density(replace(self.plain, transforms=funnel), self.density.axes).values(draws)

    def _is_futile(self, health: Diagnostics) -> bool:
        last = self.earlier[-1].divergences if self.earlier else 0
        has_worsened = last and health.divergences > 2 * last + 20 and health.r_hat > 1.1
        is_stuck = health.is_hopeless and (health.is_stalled or bool(self.earlier))
        return bool(len(self.earlier) == _MOST_RETRIES or has_worsened or is_stuck)

    def after(
        self,
        health: Diagnostics,
        stats: Mapping[str, np.ndarray],
        draws: np.ndarray,
        rows: TrainingRows,
    ) -> tuple["Attempt", np.ndarray] | None:
        """Return the next run, and this one's ``draws`` in its coordinates; or None to stop."""
        if not health.problems or self._is_futile(health):
            return None
        density, length, remedies = self.density, self.length, []
        is_linear = not self.plain.to_inputs and not self.plain.is_monotone
        if health.divergences and self.rows and is_linear:
            plain, positions = Density(self.plain, density.axes), self.positions(draws)
            if straight := funnels.straightened(plain, positions, rows):
                density, draws = straight
                remedies.append(_STRAIGHTENED)
        if health.is_hopeless and self.is_long and not remedies:
            return None

        options = self.options | {
            "tune": max(self.options["tune"], _TUNE),
            "maxdepth": self.deepest,
        }
        most_steps = np.clip(_MOST_WORK / (self.rows + 10 * density.size), 80, 800)
        room = most_steps / (stats["n_steps"].mean() * length)
        if health.divergences and room >= _SHORTER:
            options["max_step_size"] = np.median(stats["step_size"]) / _SHORTER
            if room >= _MUCH_SHORTER:
                options["target_accept"] = max(options["target_accept"], 0.99)
            remedies.append("smaller steps")
        elif health.mixes_slowly and health.is_stalled and self.options["maxdepth"] < self.deepest:
            remedies.append("longer paths")
        elif health.mixes_slowly and self.is_long and 1.5 * room >= _LONGER:
            length *= _LONGER
            remedies.append(f"chains {length} times as long, thinned")
        if not remedies or (self._is_bent and remedies == [_STRAIGHTENED]):
            return None
        earlier = (*self.earlier, health)
        retry = replace(self, density=density, options=options, length=length, earlier=earlier)
        return replace(retry, remedies=(*remedies,)), draws
