"""Cut a numeric column into bands with about as many rows each."""

import numpy as np


def edges(values: np.ndarray, count: int) -> np.ndarray:
    """Return the edges of at most ``count`` bands, from -inf to inf; each has its upper one."""
    cuts = np.unique(np.quantile(values, np.linspace(0, 1, count + 1)[1:-1], method="lower"))
    return np.array([-np.inf, *cuts[cuts < values.max()], np.inf])
