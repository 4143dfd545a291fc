"""Check convergence, by the rank-normalised R-hat and ESS of Vehtari et al. (2021)."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from bambi_sas.posterior.posterior import Posterior

MAX_R_HAT = 1.01
# Among this many elements, the worst R-hat often passes that by chance.
_VERY_MANY, _MAX_R_HAT_OF_MANY = 2000, 1.015
MIN_ESS = 400
# With fewer draws than this in all, a low ESS says only that the run was short.
SHORT_RUN = 2000
# ArviZ takes milliseconds an element, so among the coefficients of factors, smooths and groups
# it sees only the most suspect. It sees every scalar, SD and correlation.
_MOST_CHECKED = 40


@dataclass(frozen=True)
class Diagnostics:
    """Divergences, the worst R-hat and bulk ESS, how often it hit its limit, and modes found."""

    divergences: int
    r_hat: float
    ess_bulk: float
    stalled: float
    modes: int = 1
    max_r_hat: float = MAX_R_HAT
    # The variable with the least effective sample size.
    worst: str = ""

    @property
    def mixes_slowly(self) -> bool:
        """Whether R-hat or the effective sample size is poor."""
        return self.r_hat > self.max_r_hat or self.ess_bulk < MIN_ESS

    @property
    def is_stalled(self) -> bool:
        """Whether more than a tenth of the draws hit the limit of steps."""
        return self.stalled > 0.1

    @property
    def is_hopeless(self) -> bool:
        """Whether the chains disagree by more than longer ones or smaller steps would mend."""
        return self.r_hat > 1.7

    def with_others(self, others: Iterable["Diagnostics"]) -> "Diagnostics":
        """Return the health of several runs together: the worst of each measure."""
        runs = [self, *others]
        return replace(
            min(runs, key=lambda each: each.ess_bulk),
            divergences=sum(each.divergences for each in runs),
            r_hat=max(each.r_hat for each in runs),
            modes=max(each.modes for each in runs),
            max_r_hat=max(each.max_r_hat for each in runs),
        )

    @property
    def problems(self) -> list[str]:
        """What is wrong, in words."""
        r_hat = f"{np.ceil(self.r_hat * 1000) / 1000:.3f}"
        checks = {
            f"{self.divergences} divergence{'s' * (self.divergences != 1)}": self.divergences,
            f"R-hat {r_hat} (above {self.max_r_hat})": self.r_hat > self.max_r_hat,
            f"effective sample size {self.ess_bulk:.0f} (below {MIN_ESS})": self.ess_bulk < MIN_ESS,
            f"{self.modes} separate modes": self.modes > 1,
        }
        return [problem for problem, found in checks.items() if found]


def diagnose(posterior: Posterior, stats: Mapping[str, Any], modes: int = 1) -> Diagnostics:
    """Summarise the health of a posterior."""
    from arviz_stats.base import array_stats

    chains, many = posterior.shape[0], {term.variable for term in posterior.design.terms}
    divergences = int(np.sum(stats["diverging"])) if "diverging" in stats else 0
    stalled = float(np.mean(stats["maxdepth_reached"])) if "maxdepth_reached" in stats else 0.0
    # In pieces, so that thousands of groups need no second copy.
    always: list[np.ndarray] = []
    screened: list[np.ndarray] = []
    names: dict[bool, list[str]] = {False: [], True: []}
    # A monotone curve's trend and SD may be exactly zero in most draws, which leaves no ranks.
    bent = [term.label for term in posterior.design.terms if not term.is_linear]
    tied = {f"{label}_{suffix}" for label in bent for suffix in ("trend", "sd")}
    for name, x in (pair for pair in posterior.draws.items() if pair[0] not in tied):
        own = [x[i : i + 256].reshape(-1, *posterior.shape) for i in range(0, len(x), 256)]
        is_one_of_many = len(x) > 1 and name.removesuffix("_raw") in many
        (screened if is_one_of_many else always).extend(own)
        names[is_one_of_many] += [name] * len(x)
    pieces = always + screened
    if (length := pieces[0].shape[2]) < 8:
        return Diagnostics(divergences, np.nan, float(chains * length), stalled, modes)
    if not all(np.all(np.ptp(piece, axis=2) > 0) for piece in pieces):
        return Diagnostics(divergences, np.inf, 0.0, stalled, modes)
    elements = [element for piece in screened for element in piece]
    chosen = _most_suspect(screened)
    suspects = np.vstack([*always, *(elements[index][None] for index in chosen)])
    # ArviZ would rank each element three times over, and slowly.
    scores = _normal_scores(suspects)
    folded = _normal_scores(np.abs(suspects - np.median(suspects, axis=(1, 2), keepdims=True)))
    both = np.vstack([scores, folded])
    r_hat = array_stats.rhat(both, method="split").max() if chains > 1 else np.nan
    sizes = array_stats.ess(scores, method="mean")
    limit = _MAX_R_HAT_OF_MANY if sum(map(len, pieces)) > _VERY_MANY else MAX_R_HAT
    slowest = [*names[False], *(names[True][index] for index in chosen)][sizes.argmin()]
    return Diagnostics(
        divergences, float(r_hat), float(sizes.min()), stalled, modes, limit, slowest
    )


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    """Replace each element's draws by the normal scores of their ranks."""
    size = draws[0].size
    scores = np.empty((len(draws), size))
    ordered = special.ndtri((np.arange(size) + 0.625) / (size + 0.25))
    np.put_along_axis(scores, draws.reshape(-1, size).argsort(axis=1), ordered, axis=1)
    return scores.reshape(draws.shape)


def _most_suspect(pieces: list[np.ndarray]) -> np.ndarray:
    """Pick the elements whose batches of draws differ most, in location or in spread."""
    if (size := sum(map(len, pieces))) <= _MOST_CHECKED:
        return np.arange(size)

    def scores(draws: np.ndarray) -> Iterator[np.ndarray]:
        _, chains, length = draws.shape
        values = draws[..., : length // 8 * 8]
        for _ in range(2):
            values = values - values.mean(axis=(1, 2), keepdims=True)
            variance = np.einsum("ecd,ecd->e", values, values) + 1e-300
            for batches in (2, 8):
                yield (
                    values.reshape(len(values), chains * batches, -1).mean(axis=2).var(axis=1)
                    / variance
                )
            values = np.abs(values)

    found = np.hstack([list(scores(piece)) for piece in pieces])
    return np.unique(np.argsort(found)[:, -_MOST_CHECKED // len(found) :])
