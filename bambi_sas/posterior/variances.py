"""Split the response's variance, on the user's scale, by the law of total variance.

Each source's part is what knowing it adds to the variance of the expected response: first the
covariates, then each factor's groups, coarsest first. For a linear mixed model these are Nakagawa
and Schielzeth's (2013) marginal R² and the unadjusted ICCs, with Johnson's (2014) random slopes.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bambi_sas import _messages, _threads
from bambi_sas.native import order
from bambi_sas.posterior import population, quantities, tables
from bambi_sas.posterior.averages import Population
from bambi_sas.posterior.batch import RowBatch, Rows
from bambi_sas.posterior.posterior import Posterior
from bambi_sas.posterior.predictors import Chunk

# Gauss-Hermite nodes for the first parameter that differs between groups, and for each other one.
_FIRST_NODES, _OTHER_NODES = 9, 3
# Rows times draws in one pass, with a single node; and the fewest rows that may stand for all.
_WORK, _LEAST_ROWS = 500_000, 100
_FEW_DRAWS = 4


def table(
    posterior: Posterior, frame: pd.DataFrame, factors: list[str], ci_prob: float
) -> pd.DataFrame:
    """Return the table of `Fit.variance_shares`, given a posterior that knows no group."""
    design, probs = posterior.design, np.r_[0.5, quantities.interval(ci_prob)]
    posterior = posterior.thinned(2 * population.DRAWS)
    rows = Population.of(posterior, frame, design.response.weights_of(frame), "population")
    most = max(_WORK // (posterior.size * 3 ** len(factors)), _LEAST_ROWS)
    with np.errstate(all="ignore"), _threads.serial_blas():
        parts = _parts(posterior, *_some(rows, most), factors)
        if len(rows.frame) > most:
            # All the rows under a few draws show how far a few rows under all the draws are out.
            thin = posterior.thinned(_FEW_DRAWS)
            whole = _parts(thin, *_some(rows, _WORK // thin.size), factors)
            ratios = whole / parts[:, posterior.positions_of(thin)]
            parts *= np.ma.median(np.ma.masked_invalid(ratios), axis=1, keepdims=True).filled(1)
        shares = parts / parts.sum(axis=0)
    is_infinite = ~np.isfinite(shares).all(axis=0)
    shares[:-1, is_infinite], shares[-1, is_infinite] = 0, 1
    if is_infinite.mean() > probs[1]:
        _messages.warn(
            f"The variance of {design.response.column!r} is infinite in {is_infinite.mean():.0%} "
            "of the draws, where it all counts as residual: the fitted tails are too heavy to have "
            "one. Compare centiles instead, by effects()."
        )
    found = pd.DataFrame(order.quantiles(shares, probs), columns=list(tables.SUMMARY))
    found.insert(0, "source", ["covariates", *factors, "residual"])
    return found


def _some(rows: Population, most: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Return at most so many rows and their shares: if there are more, a sample by weight."""
    if len(rows.frame) <= most:
        return rows.frame, rows.shares
    chosen = np.random.default_rng(0).choice(len(rows.frame), most, p=rows.shares)
    return rows.frame.iloc[chosen], np.full(most, 1 / most)


def _parts(
    posterior: Posterior, frame: pd.DataFrame, shares: np.ndarray, factors: list[str]
) -> np.ndarray:
    """Return the variance due to the covariates, each factor and the rest, by draws."""
    source, rows = Rows(posterior.design, frame), np.arange(len(frame))

    def varying(names: list[str]) -> RowBatch:
        choices = dict.fromkeys(factors, "typical") | dict.fromkeys(names, "population")
        return Chunk(posterior, source, rows, choices).block(rows)

    mean = square = within = np.zeros(())
    for weight, shifts in _nodes(everything := varying(factors)):
        first, second = quantities.moments(everything.moved(shifts), has_square=True)
        mean, square = mean + weight * first, square + weight * first**2
        within = within + weight * (second - first**2)
    # The mean square of the expected response, given more and more.
    squares = [(shares @ mean) ** 2, shares @ mean**2]
    for count in range(1, len(factors)):
        known, unknown = varying(factors[:count]), list(_nodes(varying(factors[count:])))
        total: Any = 0.0
        for weight, shifts in _nodes(known):
            group = known.moved(shifts)
            expected = sum(w * quantities.moments(group.moved(more))[0] for w, more in unknown)
            total = total + weight * expected**2
        squares.append(shares @ total)
    squares += [shares @ square] if factors else []
    return np.vstack([np.maximum(np.diff(squares, axis=0), 0), shares @ within])


def _nodes(block: RowBatch) -> Iterator[tuple[float, dict[str, Any]]]:
    """Yield each node's weight, and the group effects there on each predictor."""
    if not (names := population.varying(block)):
        yield 1.0, {}
        return
    root = population.roots(block, names)
    nodes, weights = population.grid(np.array([_FIRST_NODES] + [_OTHER_NODES] * len(names[1:])))
    for node, weight in zip(nodes, weights, strict=True):
        yield weight, population.shifts(root, names, node)
