"""The Box-Cox normal and t in NumPy."""

import math
from typing import Any

import numpy as np
from scipy.special import exprel

from bambi_sas.distribution import box_cox_kernel
from bambi_sas.distribution.composed import TruncatedLaw
from bambi_sas.distribution.laws import Law, NormalLaw, StudentLaw, TailLaw
from bambi_sas.native import lanes, special

# A moment that only events with a more extreme normal score make infinite is taken as finite.
_NEGLIGIBLE = 7.0


class BoxCoxLaw(TailLaw):
    """Parameters ``log_mu, log_sigma, nu`` and, for the t, ``log_tau``."""

    is_positive = True

    @property
    def _has_tau(self) -> bool:
        return len(self.parameters) == 4

    def _standard(self) -> tuple[Law, np.ndarray]:
        """Return the law of ``z``, and the depth at which it is cut."""
        _, log_sigma, nu, *log_tau = self.parameters
        law = StudentLaw(0.0, 0.0, *log_tau) if log_tau else NormalLaw(0.0, 0.0)
        return law, special.exp(-log_sigma) / np.abs(nu)

    def log_density(self, x: np.ndarray) -> np.ndarray:
        """Return the log density at ``x``."""
        kernel = box_cox_kernel.box_cox_t if self._has_tau else box_cox_kernel.box_cox_normal
        return lanes.apply(kernel, (x, *self.parameters))

    @property
    def tail(self) -> tuple[Any, tuple[Any, ...]]:
        """The kernel of its smaller tail, and that kernel's parameters."""
        if self._has_tau:
            return box_cox_kernel.box_cox_t_tail, self.parameters
        return box_cox_kernel.box_cox_normal_tail, self.parameters

    def printed_score(self, x: np.ndarray) -> np.ndarray:
        """Return the normal score by the LMS formula, which leaves out the cut."""
        log_mu, log_sigma, nu = self.parameters[:3]
        ratio = np.log(x) - log_mu
        return self._standard()[0].score(ratio * exprel(nu * ratio) / np.exp(log_sigma))

    def quantile(self, z: Any) -> np.ndarray:
        """Return the value whose normal score is ``z``."""
        log_mu, log_sigma, nu = self.parameters[:3]
        (law, depth), side = self._standard(), np.where(nu < 0, -1.0, 1.0)
        ratio = (
            side * special.exp(log_sigma) * TruncatedLaw(law, -depth, math.inf).quantile(side * z)
        )
        powered = np.log1p(np.maximum(nu * ratio, -1)) / nu
        return special.exp(log_mu + np.where(nu == 0, ratio, powered))

    def lacks_moment(self, order: float) -> Any:
        """Say where a moment is infinite: where ``y`` has a tail like a low power's."""
        nu, (law, depth) = self.parameters[2], self._standard()
        tau = np.exp(self.parameters[3]) if self._has_tau else math.inf
        is_heavy = np.where(nu < 0, -nu, nu * tau) <= order
        return is_heavy & ((law.score(depth) < _NEGLIGIBLE) | (nu == 0))
