"""Pool the fits of several imputed data sets, and tell their draws apart again.

Every chain takes the imputations in turn, so that R-hat and thinning treat them all alike.
"""

import math
from dataclasses import replace

import numpy as np

from bambi_sas.posterior.posterior import Posterior
from bambi_sas.posterior.sampled import Sampled

# LOO needs about so many draws of each imputation.
_LEAST_DRAWS = 400
_GOLDEN = (math.sqrt(5) - 1) / 2


def imputation_of(draws: np.ndarray, count: int) -> np.ndarray:
    """Return the imputation that each draw of a chain is from, given its label.

    Each round starts elsewhere, or thinning by some steps would keep only a few of them.
    """
    return (draws + ((draws // count) ** 2 * _GOLDEN % 1 * count).astype(int)) % count


def share_of(sampled: Sampled) -> Sampled:
    """Return the draws that one imputation's run gives to the pool."""
    posterior, (chains, draws) = sampled.posterior, sampled.posterior.shape
    wanted = max(draws / posterior.design.imputations, min(draws, _LEAST_DRAWS / chains))
    kept = np.linspace(0, draws - 1, math.ceil(wanted)).astype(int)
    stats = {name: values[:, kept] for name, values in sampled.stats.items()}
    return replace(
        sampled, posterior=posterior.taking(kept), stats=stats, health=sampled.diagnostics
    )


def pooled(shares: list[Sampled]) -> Sampled:
    """Return one result, whose health is that of the worst."""
    count, first = len(shares), shares[0].posterior
    labels = np.arange(count * first.shape[1])
    sources = imputation_of(labels, count)

    def joined(parts: list[np.ndarray]) -> np.ndarray:
        return np.stack(parts, axis=-1)[..., labels // count, sources]

    draws = {
        name: joined([x.posterior.draws[name].reshape(-1, *first.shape) for x in shares])
        for name in first.draws
    }
    draws = {name: values.reshape(len(values), -1) for name, values in draws.items()}
    names = [name for name in shares[0].stats if all(name in x.stats for x in shares)]
    stats = {name: joined([x.stats[name] for x in shares]) for name in names}
    stats["imputation"] = np.tile(sources, (first.shape[0], 1))
    posterior = replace(first, draws=draws, samples=first.samples | {"draw": labels})
    worst = shares[0].diagnostics.with_others(x.diagnostics for x in shares[1:])
    facts = {"sampling_time": sum(x.facts.get("sampling_time", 0) for x in shares)}
    return Sampled(_by_rubins_rules(posterior, stats["imputation"].ravel()), stats, facts, worst)


def _by_rubins_rules(posterior: Posterior, sources: np.ndarray) -> Posterior:
    """Move the imputations apart, since so few of them vary less than their mean is uncertain.

    A mixture of ``m`` has ``1 - 1/m`` of the variance between them; Rubin (1987) has ``1 + 1/m``.
    """
    count, shifts = posterior.design.imputations, {}
    averaging = np.eye(count)[sources] * count / len(sources)
    for term in (term for term in posterior.design.terms if term.fixed is None):
        means = term.unbounded(posterior.draws[term.variable]) @ averaging
        apart = (means - means.mean(axis=1, keepdims=True))[:, sources]
        shifts[term.variable] = (math.sqrt((count + 1) / (count - 1)) - 1) * apart
    return posterior.moved(shifts)


def split(posterior: Posterior) -> dict[int, Posterior]:
    """Return the draws of each imputation that has any."""
    sources = imputation_of(posterior.samples["draw"], posterior.design.imputations)
    if not sources.any():
        return {0: posterior}
    return {int(m): posterior.taking(np.flatnonzero(sources == m)) for m in np.unique(sources)}
