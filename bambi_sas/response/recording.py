"""How a response was recorded: on a grid, between a floor and a ceiling, or exactly."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Recording:
    """What happens to a true value on its way into the column.

    Attributes
    ----------
    step, origin : float
        It is rounded to ``origin`` plus a multiple of ``step``, unless that is 0.
    fine_step : float
        That of a grid so fine that its values are taken as exact. Limits still lie between steps.
    floor, ceiling : float
        Beyond these it is recorded as the bound.
    margins : tuple of float
        On a grid, how far a left and a right limit of censoring lie from the values given for them.
    inferred : tuple of str
        Which of ``step``, ``floor`` and ``ceiling`` were read from the column, not the formula.
    """

    step: float = 0.0
    origin: float = 0.0
    floor: float = -math.inf
    ceiling: float = math.inf
    margins: tuple[float, float] = (0.0, 0.0)
    inferred: tuple[str, ...] = ()
    fine_step: float = 0.0

    def rounded(self, step: float) -> "Recording":
        """Return it with the grid of ``rounded()``."""
        if not 0 < step < math.inf:
            raise ValueError(f"The step of rounded() must be above 0, such as 0.5, not {step:g}.")
        return replace(self, step=step)

    def bounded(self, floor: Any, ceiling: Any) -> "Recording":
        """Return it with the bounds of ``bounded()``."""
        if isinstance(floor, str) or isinstance(ceiling, str) or not floor < ceiling:
            raise ValueError(
                f"bounded() takes numbers, with lb below ub, not {floor!r} and {ceiling!r}. For "
                "limits that differ by row, use censored(y, status)."
            )
        return replace(self, floor=floor, ceiling=ceiling)

    def within(self, other: "Recording") -> "Recording":
        """Return it with another's grid, unless it has its own, and within that one's bounds."""
        bounds = max(self.floor, other.floor), min(self.ceiling, other.ceiling)
        return replace(self, step=self.step or other.step).bounded(*bounds)

    @property
    def is_exact(self) -> bool:
        """Whether values are recorded as they are."""
        return not self.step and math.isinf(self.floor) and math.isinf(self.ceiling)

    @property
    def half_step(self) -> float:
        """How far a true value may lie from the point of any grid, coarse or fine, that it gets."""
        return (self.step or self.fine_step) / 2

    @property
    def cuts(self) -> tuple[float, float]:
        """The true values below which the floor is recorded, and above which the ceiling is."""
        return self.floor + self.half_step, self.ceiling - self.half_step

    def snap(self, values: Any, lean: float = 0.5) -> Any:
        """Round to any grid, coarse or fine: to the nearest, or with ``lean`` 0 down and 1 up."""
        if not (step := 2 * self.half_step):
            return values
        # Values that are on the grid stay there, whatever their last bits.
        steps = np.floor((values - self.origin) / step + np.clip(lean, 1e-9, 1 - 1e-9))
        return self.origin + steps / (1 / step)

    def record(self, values: np.ndarray) -> np.ndarray:
        """Return true values as they would be recorded."""
        if self.is_exact:
            return values
        if self.step:
            return np.clip(self.snap(values), self.floor, self.ceiling)
        low, high = self.cuts
        return np.where(values < low, self.floor, np.where(values > high, self.ceiling, values))

    def limits(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the range of true values that each recorded one stands for."""
        at_bound = [values <= self.floor, values >= self.ceiling]
        return (
            np.select(at_bound, [-math.inf, self.cuts[1]], values - self.step / 2),
            np.select(at_bound, [self.cuts[0], math.inf], values + self.step / 2),
        )

    def edge_above(self, value: float) -> float:
        """Return the true value beyond which more than ``value`` is recorded."""
        if not self.floor <= value < self.ceiling:
            return -math.inf if value < self.floor else math.inf
        edge = self.snap(value, lean=0) + self.step / 2 if self.step else value
        return float(np.clip(edge, *self.cuts))

    def describe(self) -> str:
        """Say it in words."""
        parts = [
            f"rounded to {self.step:g}" * bool(self.step),
            f"a floor at {self.floor:g}" * math.isfinite(self.floor),
            f"a ceiling at {self.ceiling:g}" * math.isfinite(self.ceiling),
        ]
        return ", ".join(filter(None, parts)) or "exact"
