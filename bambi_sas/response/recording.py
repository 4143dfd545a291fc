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

    @property
    def is_exact(self) -> bool:
        """Whether values are recorded as they are."""
        return not self.step and math.isinf(self.floor) and math.isinf(self.ceiling)

    def snap(self, values: Any, lean: float = 0.5) -> Any:
        """Round to the grid: to the nearest, or with ``lean`` 0 down and with 1 up."""
        if not self.step:
            return values
        # Values that are on the grid stay there, whatever their last bits.
        steps = np.floor((values - self.origin) / self.step + np.clip(lean, 1e-9, 1 - 1e-9))
        return self.origin + steps / (1 / self.step)

    def record(self, values: np.ndarray) -> np.ndarray:
        """Return true values as they would be recorded."""
        return values if self.is_exact else np.clip(self.snap(values), self.floor, self.ceiling)

    def limits(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the range of true values that each recorded one stands for."""
        held = np.clip(values, self.floor, self.ceiling)
        low = np.where(held <= self.floor, -math.inf, held - self.step / 2)
        return low, np.where(held >= self.ceiling, math.inf, held + self.step / 2)

    def describe(self) -> str:
        """Say it in words."""
        parts = {
            "step": f"rounded to {self.step:g}" * bool(self.step),
            "floor": f"a floor at {self.floor:g}" * math.isfinite(self.floor),
            "ceiling": f"a ceiling at {self.ceiling:g}" * math.isfinite(self.ceiling),
        }
        return ", ".join(filter(None, parts.values())) or "exact"
