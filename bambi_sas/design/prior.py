"""`Prior`: a distribution's name and arguments, as ``bambi.Prior`` has them, with no Bambi."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Prior:
    """One prior.

    Attributes
    ----------
    name : str
        Of a PyMC distribution.
    args : dict
        Its arguments: arrays, or priors of their own.
    dist : callable, optional
        The user's own distribution, which then stands in for PyMC's.
    noncentered : bool, optional
        For group effects, the user's choice of how they are sampled.
    """

    name: str
    args: dict[str, Any]
    dist: Callable[..., Any] | None = None
    noncentered: bool | None = None

    @classmethod
    def of(cls, name: str, /, **arguments: Any) -> "Prior":
        """Make a stock prior. As in Bambi, numbers become arrays with no axis of length 1."""
        for key, value in arguments.items():
            if isinstance(value, numbers.Real | np.ndarray):
                arguments[key] = np.asarray(value, dtype=float).squeeze()
        return cls(name, arguments)

    @property
    def hyperpriors(self) -> dict[str, "Prior"]:
        """The arguments that are priors."""
        return {key: value for key, value in self.args.items() if isinstance(value, Prior)}

    @property
    def is_pooled(self) -> bool:
        """Whether it is a normal whose SD has a hyperprior."""
        return self.name == "Normal" and self.dist is None and "sigma" in self.hyperpriors
