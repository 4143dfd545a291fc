"""Make draws of the response look as the rows do, for predictive checks (Gelman et al. 1996)."""

import numpy as np
import scipy

from bambi_sas.response.observations import Observations


def repeated(rows: np.ndarray, weights: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return rows and their weights. Whole weights become up to ``most`` rows, each drawn anew."""
    if np.any(weights % 1):
        return rows, weights
    copies = np.ceil(weights * min(1, most / weights.sum())).astype(int)
    return np.repeat(rows, copies), np.repeat(weights / copies, copies)


def censored_alike(
    drawn: np.ndarray,
    observed: Observations,
    rows: np.ndarray,
    rng: np.random.Generator,
    knows_zeros: bool,
) -> np.ndarray:
    """Return draws for some of the rows, with each that would have been censored at its limit."""
    is_zero = knows_zeros & (drawn == 0)
    if (is_bracket := observed.status == 2).any():
        edges = np.unique([*observed.values[is_bracket], *observed.high[is_bracket]])
        starts = edges[np.maximum(np.searchsorted(edges, drawn, "right") - 1, 0)]
        # Brackets that every row shares, such as those of income, are recorded by their starts.
        drawn = np.where((observed.status[rows] != 0)[:, None] & (drawn >= edges[0]), starts, drawn)
    for side in (1, -1):
        if (is_censored := observed.status == side).any():
            limits = _limits(side * observed.values, is_censored, rows, drawn.shape, rng)
            drawn = side * np.minimum(side * drawn, limits)
    return np.where(is_zero, 0.0, drawn)


def _limits(
    values: np.ndarray,
    is_censored: np.ndarray,
    rows: np.ndarray,
    shape: tuple[int, ...],
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw where each row would have been censored on the right, had it got so far.

    That is known for a censored row. For the others it follows the Kaplan-Meier estimate of the
    limits, given that theirs lay beyond their value.
    """
    # A row that has the limit's own value was not stopped by it, so it leaves just before.
    others = np.nextafter(values[~is_censored], -np.inf)
    survival = scipy.stats.ecdf(scipy.stats.CensoredData(values[is_censored], right=others)).sf
    reached = survival.evaluate(np.nextafter(values[rows], -np.inf))[:, None]
    places = np.searchsorted(-survival.probabilities, -reached * rng.uniform(size=shape))
    drawn = np.append(survival.quantiles, np.inf)[places]
    return np.where(is_censored[rows, None], values[rows, None], drawn)
