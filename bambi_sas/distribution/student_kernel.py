"""Kernels of Student's t, whose parameters are ``mu, log_sigma, log_nu``."""

import numpy as np

from bambi_sas.distribution import kernel
from bambi_sas.distribution.kernel import D_LOG_SIGMA, D_MU, LOG_SIGMA, MU
from bambi_sas.native import lanes, simd, tails
from bambi_sas.native.lanes import OUT, SLOPE, Y
from bambi_sas.native.tails import D_NU, NU

_LOG_NU = lanes.parameters(3)[2]
# What `standard` reads, and the gradient in it that it writes.
Z, D_Z = lanes.SCRATCH[-2:]
_PRECISION = lanes.SCRATCH[0]


@simd.strict
def standard(work: np.ndarray, rows: int, gradients: bool) -> None:
    """Give the standard log density at ``Z``, and perhaps its gradients ``D_Z`` and ``D_NU``."""
    for i in range(rows):
        z, nu = work[Z + i], work[NU + i]
        excess = z * z / nu
        work[D_NU + i] = fall = simd.log(1.0 + excess, excess) if excess < 1e300 else np.inf
        work[OUT + i] = work[tails.PEAK + i] - 0.5 * (nu + 1.0) * fall
    for i in range(rows * gradients):
        z, nu, fall = work[Z + i], work[NU + i], work[D_NU + i]
        work[D_Z + i] = -(nu + 1.0) * z / (nu + z * z)
        work[D_NU + i] = work[tails.D_PEAK + i] - 0.5 * (nu * fall + z * work[D_Z + i])


@simd.strict
def student(work: np.ndarray, rows: int, gradients: bool) -> None:
    """Give the log density."""
    tails.degrees(work, rows, _LOG_NU)
    for i in range(rows):
        work[_PRECISION + i] = simd.exp(-work[LOG_SIGMA + i])
        work[Z + i] = (work[Y + i] - work[MU + i]) * work[_PRECISION + i]
    standard(work, rows, gradients)
    for i in range(rows):
        work[OUT + i] -= work[LOG_SIGMA + i]
    for i in range(rows * gradients):
        work[D_MU + i] = -work[D_Z + i] * work[_PRECISION + i]
        work[D_LOG_SIGMA + i] = -work[D_Z + i] * work[Z + i] - 1.0
        work[_LOG_NU + SLOPE + i] = work[D_NU + i]


@simd.strict
def student_tail(work: np.ndarray, rows: int, gradients: bool) -> None:
    """Give the log of the smaller tail."""
    kernel.standardise(work, rows)
    tails.degrees(work, rows, _LOG_NU)
    tails.student(work, rows, gradients)
    kernel.unstandardise(work, rows)
    lanes.copy(work, _LOG_NU + SLOPE, work, D_NU, rows)
