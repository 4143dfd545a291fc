"""The tables of coefficients and of group effects."""

import itertools
from collections.abc import Iterable

import numpy as np
import pandas as pd

from bambi_sas.design.design import readable
from bambi_sas.native import order
from bambi_sas.posterior import quantities, tables
from bambi_sas.posterior.posterior import Posterior


def group_effects(posterior: Posterior, ci_prob: float) -> pd.DataFrame:
    """Return a row for each effect of each group."""
    if not posterior.design.groups:
        raise ValueError("This fit has no group effect, such as (1|site).")
    parts, probs = [], np.r_[0.5, quantities.interval(ci_prob)]
    for term in posterior.design.groups:
        grouping = term.grouping
        cells = itertools.product(
            [grouping.name], grouping.levels, [term.parameter], term.column_names
        )
        part = pd.DataFrame(cells, columns=["group", "level", "param", "term"])
        part[list(tables.SUMMARY)] = order.quantiles(posterior.draws[term.label], probs)
        parts.append(part[np.repeat(grouping.sizes > 0, term.width)])
    return pd.concat(parts, ignore_index=True)


def elements(posterior: Posterior, names: Iterable[str]) -> tuple[list[str], list[np.ndarray]]:
    """Return ArviZ's label for each element of some variables, and its draws by chain."""
    labels, draws = [], []
    for name in names:
        dims, values, _ = posterior.variable(name)
        coords = posterior.coords(name)
        levels = itertools.product(*(coords[dim].astype(str) for dim in dims[2:]))
        labels += [
            f"{readable(name)}[{', '.join(cell)}]" if cell else readable(name) for cell in levels
        ]
        draws += list(np.moveaxis(values, (0, 1), (-2, -1)).reshape(-1, *posterior.shape))
    return labels, draws


def summarise(posterior: Posterior, names: Iterable[str], ci_prob: float) -> pd.DataFrame:
    """Return a row for each element of some variables."""
    from arviz_stats.base import array_stats

    probs, (labels, each) = quantities.interval(ci_prob), elements(posterior, names)
    draws = np.array(each)
    pooled = draws.reshape(len(draws), -1)
    lower, upper = order.quantiles(pooled, probs).T
    columns = {
        "mean": pooled.mean(axis=1),
        "sd": pooled.std(axis=1, ddof=1),
        "lower": lower,
        "upper": upper,
        "ess_bulk": array_stats.ess(draws),
        "ess_tail": array_stats.ess(draws, method="tail", prob=(0.05, 0.95)),
        "r_hat": array_stats.rhat(draws) if draws.shape[1] > 1 else np.nan,
    }
    return pd.DataFrame(columns, index=labels)
