"""A log-likelihood as a sum of parts, such as some rows exactly and a quadratic for the rest."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bambi_sas import _threads
from bambi_sas.native.routines import MATRIX, Routine

# Draws that share one read of the data. Fixed, so that results don't depend on the cores.
BATCH = 32
# Starting threads takes as long as reading this many bytes does.
_LEAST_SHARED_BYTES = 3e7


def part(function: Any, *records: Any) -> Routine:
    """Bind a part to its data.

    It takes ``inputs``, as draws by values, and adds to ``results``: a row for each draw, with the
    log-likelihood and then, if there is room, its gradient in each input.
    """
    return Routine(function, (MATRIX, MATRIX), *records)


@dataclass(frozen=True)
class Likelihood:
    """The sum of some parts."""

    parts: tuple[Routine, ...]

    def __add__(self, other: "Likelihood") -> "Likelihood":
        return Likelihood(self.parts + other.parts)

    def __call__(self, inputs: np.ndarray, gradients: bool = False, cores: int = 1) -> np.ndarray:
        """Return the results, as `part` describes them, for inputs as draws by values."""
        inputs = np.ascontiguousarray(inputs)
        results = np.zeros((len(inputs), 1 + inputs.shape[1] if gradients else 1))

        def add_batch(start: int) -> None:
            _threads.check_stop()
            for each in self.parts:
                each(inputs[start : start + BATCH], results[start : start + BATCH])

        is_long = sum(each.nbytes for each in self.parts) * len(inputs) > _LEAST_SHARED_BYTES
        list(_threads.each(add_batch, range(0, len(inputs), BATCH), cores if is_long else 1))
        return results
