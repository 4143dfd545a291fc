"""What was observed of each row's response."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

# The codes of a column of censoring.
STATUS_CODES = {"left": -1, "none": 0, "right": 1, "interval": 2}
# Those that brms's cens() takes as well.
BRMS_CODES = STATUS_CODES | {"-1": -1, "0": 0, "1": 1, "2": 2, "false": 0, "true": 1}


@dataclass(frozen=True)
class Observations:
    """Observed responses, a row each. Unless it says otherwise, an array is on the model's scale.

    Attributes
    ----------
    values : ndarray
        As recorded, on the user's scale.
    low, high : ndarray
        The limits of the true value, on the user's scale. Equal if it is exact.
    lower, upper : ndarray
        Those of its continuous part. Without ``is_exact``, equal limits hold no probability.
    is_exact : ndarray
        Whether the row has a density, not a probability.
    zero_side : ndarray
        Where zero lies for a hurdle: below the limits (-1), within them (0) or above (1).
    floor, ceiling : ndarray
        Of truncation.
    log_jacobian : ndarray
        What turns a log density into one of ``values``. Zero unless the row is exact.
    status : ndarray
        One of ``STATUS_CODES``.
    weights : ndarray
    is_point : ndarray
        Whether the row is one of its family's own masses, such as a count.
    trials : ndarray
        Infinite, unless a count is out of so many.
    """

    values: np.ndarray
    low: np.ndarray
    high: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    is_exact: np.ndarray
    zero_side: np.ndarray
    floor: np.ndarray
    ceiling: np.ndarray
    log_jacobian: np.ndarray
    status: np.ndarray
    weights: np.ndarray
    is_point: np.ndarray
    trials: np.ndarray

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> "Observations":
        return Observations(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def is_continuous(self) -> np.ndarray:
        """Whether the row may come from the family, not only from a hurdle."""
        return self.is_exact | (self.lower < self.upper)

    @property
    def is_truncated(self) -> np.ndarray:
        """Whether it may come from the family, and that has a bound of truncation."""
        return self.is_continuous & (np.isfinite(self.floor) | np.isfinite(self.ceiling))

    @property
    def has_density(self) -> np.ndarray:
        """Whether the family's density at its lower limit, or mass there, is all that it needs."""
        return self.is_exact | self.is_point

    @property
    def modelled(self) -> np.ndarray:
        """One value to stand for each row: the middle of its limits, or the finite one."""
        lower = np.where(np.isfinite(self.lower), self.lower, self.upper)
        return 0.5 * lower + 0.5 * np.where(np.isfinite(self.upper), self.upper, lower)
