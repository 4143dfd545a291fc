"""The tails of the standard normal and of Student's t, a block of rows at a time.

Each takes a ``DEPTH >= 0`` and gives the ``LOG_TAIL`` beyond it, the ``RATE`` at which that falls,
and its slope ``D_NU`` in the log of the degrees of freedom ``NU``. The rough forms give only the
``TAIL``.

The normal's is a Chebyshev fit to Mills' ratio (Shepherd and Laframboise 1981). Student's is the
continued fraction of the incomplete beta function, in the form of DiDonato and Morris (1992).
"""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

from bambi_sas.native import lanes, simd

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
_PIVOT = 5.0
# Beyond this many degrees of freedom it is the normal, to 8 digits.
_MOST_DEGREES = 1e8
NUDGE = 1e-6
# Near the mean, the fraction needs about 5 times the cube root of the smaller shape.
_MOST_TERMS = 5000
_ROUGH = 1e-11
DEPTH, NU, LOG_TAIL, RATE, D_NU, PEAK, D_PEAK, TAIL = lanes.RESERVED[:8]
FRACTION, _DENSITY, _A, _B, _X, _GAP, _BOTTOM, _LAST_TOP, _LAST_BOTTOM = lanes.RESERVED[8:]


def _scaled_mills(t: np.ndarray) -> np.ndarray:
    z = _PIVOT * (1 + t) / (1 - t)
    return 0.5 * special.erfcx(z / math.sqrt(2)) * (z + _PIVOT)


_MILLS = Chebyshev.interpolate(_scaled_mills, 21).convert(kind=Polynomial).coef


@simd.inlined
def mills(z: float) -> float:
    """Return the normal probability above a finite ``z >= 0``, over ``exp(-z**2 / 2)``."""
    reciprocal = 1.0 / (z + _PIVOT)
    t = (z - _PIVOT) * reciprocal
    square, even, odd = t * t, 0.0, 0.0
    for power in range(20, -1, -2):
        even, odd = even * square + _MILLS[power], odd * square + _MILLS[power + 1]
    return (even + t * odd) * reciprocal


@simd.strict
def normal(work: np.ndarray, rows: int, gradients: bool) -> None:
    """Fill ``LOG_TAIL`` and ``RATE`` from ``DEPTH``."""
    for i in range(rows):
        work[RATE + i] = mills(min(work[DEPTH + i], 1e160))
    for i in range(rows):
        ratio, z = work[RATE + i], work[DEPTH + i]
        work[LOG_TAIL + i] = simd.log(ratio, ratio - 1.0) - 0.5 * z * z
        work[RATE + i], work[D_NU + i] = math.exp(-HALF_LOG_2PI) / ratio, 0.0


@simd.strict
def normal_rough(work: np.ndarray, rows: int) -> None:
    """Fill ``TAIL`` to within a small absolute error, from ``DEPTH``."""
    near = 0
    for i in range(rows):
        near += not work[DEPTH + i] > 9.0
        work[TAIL + i] = 0.0
    for i in range(rows if near else 0):
        z = min(work[DEPTH + i], 9.0)
        work[TAIL + i] = mills(z) * simd.exp(-0.5 * z * z)


@simd.inlined
def student_peak(nu: float) -> tuple[float, float]:
    """Return the log density of Student's t at zero, and its slope in ``log(nu)``."""
    half, ratio, slope, below = 0.5 * min(nu, 1e16), 1.0, 0.0, 1.0
    # The series for the ratio of two gamma functions needs a large argument, so recur upward.
    for step in range(8):
        both = (half + step) * (half + step + 0.5)
        ratio *= (half + step) * (half + step)
        slope, below = slope * both + 0.5 * below, below * both
    r, ratio, slope = 1.0 / (half + 8.0), ratio / below, slope / below
    s = r * r
    series = r * (-1 / 8 + s * (1 / 192 + s * (-1 / 640 + s * (17 / 14336 - s * 31 / 18432))))
    slope += s * (1 / 8 + s * (-1 / 64 + s * (1 / 128 + s * (-17 / 2048 + s * 31 / 2048))))
    square = ratio * ratio / (r * half)
    return 0.5 * simd.log(square, square - 1.0) + series - HALF_LOG_2PI, half * slope - 4.0 * r


@simd.strict
def degrees(work: np.ndarray, rows: int, log_nu: int) -> None:
    """Fill ``NU`` from a lane of its logs, and ``PEAK`` and ``D_PEAK`` with its `student_peak`."""
    first, differing = work[log_nu], 0
    for i in range(rows):
        work[NU + i] = value = work[np.uint64(log_nu + i)]
        differing += value != first
    # The degrees of freedom are often a constant.
    for i in range(rows if differing else 1):
        work[NU + i] = simd.exp(min(work[NU + i], 300.0))
    for i in range(rows if differing else 1):
        work[PEAK + i], work[D_PEAK + i] = student_peak(work[NU + i])
    nu, peak, slope = work[NU], work[PEAK], work[D_PEAK]
    for i in range(0 if differing else rows):
        work[NU + i], work[PEAK + i], work[D_PEAK + i] = nu, peak, slope


@simd.strict
def student(work: np.ndarray, rows: int, gradients: bool) -> None:
    """Fill ``LOG_TAIL``, ``RATE`` and, if ``gradients``, ``D_NU`` from ``DEPTH`` and `degrees`."""
    for turn in range(1 - gradients, 2):
        _student_part(work, rows, 0.0 if turn else NUDGE)
        for i in range(rows):
            part, is_far = work[FRACTION + i], _is_far(work, i)
            log_tail = simd.log(part, part - 1.0) + (work[RATE + i] if is_far else 0.0)
            work[D_NU + i] = (work[LOG_TAIL + i] - log_tail) * (1 / NUDGE) if gradients else 0.0
            work[LOG_TAIL + i] = log_tail if work[DEPTH + i] < math.inf else -work[DEPTH + i]
            work[RATE + i] = (1.0 if is_far else work[_DENSITY + i]) / part


@simd.strict
def student_rough(work: np.ndarray, rows: int) -> None:
    """Fill ``TAIL`` to within a small absolute error, from ``DEPTH`` and `degrees`."""
    for i in range(rows):
        t, nu = min(work[DEPTH + i], 1e140), min(work[NU + i], _MOST_DEGREES)
        excess = t * t / nu
        work[TAIL + i] = work[PEAK + i] - 0.5 * (nu - 1.0) * simd.log(1.0 + excess, excess)
    for i in range(rows):
        work[TAIL + i] = simd.exp(max(work[TAIL + i], -200.0))
    unsettled = 0
    for i in range(rows):
        # The terms of this series alternate, so the first that is left out bounds its error.
        t, nu = min(work[DEPTH + i], 1e140), min(work[NU + i], _MOST_DEGREES)
        a, b = nu + 10.0, (nu + 8.0) * (nu + 10.0)
        c, d = (nu + 6.0) * b, (nu + 4.0) * (nu + 6.0) * b
        whole = (nu + 2.0) * d
        reciprocal = 1.0 / (t * whole)
        u, unit = max(nu * (whole * reciprocal) ** 2, 1e-20), work[TAIL + i] * reciprocal
        work[TAIL + i] = unit * (whole - u * (d - 3.0 * u * (c - 5.0 * u * (b - 7.0 * u * a))))
        unsettled += not 945.0 * unit * u**5 < _ROUGH
    if unsettled:
        _student_part(work, rows, 0.0)
        for i in range(rows):
            work[TAIL + i] = work[FRACTION + i] * (work[_DENSITY + i] if _is_far(work, i) else 1.0)


@simd.inlined
def _is_far(work: np.ndarray, i: int) -> bool:
    """Say whether the continued fraction for the tail converges faster than that for the centre."""
    return work[DEPTH + i] ** 2 * (work[NU + i] + 8.0) > 9.0 * work[NU + i]


@simd.strict
def _student_part(work: np.ndarray, rows: int, nudge: float) -> None:
    """Leave the log density in ``RATE``, and in ``FRACTION`` the tail; over the density if far.

    ``log(NU)`` is moved by ``nudge``.
    """
    for i in range(rows):
        t, nu = min(work[DEPTH + i], 1e140), min(work[NU + i], _MOST_DEGREES) * (1.0 + nudge)
        excess, is_far = t * t / nu, _is_far(work, i)
        x = excess / (1.0 + excess)
        peak = work[PEAK + i] + nudge * work[D_PEAK + i]
        work[RATE + i] = peak - 0.5 * (nu + 1.0) * simd.log(1.0 + excess, excess)
        pose(work, i, 0.5, 0.5 * nu, x, 0.5 - 0.5 * (nu + 1.0) * x, is_far)
    for i in range(rows):
        work[_DENSITY + i] = simd.exp(work[RATE + i])
    continue_fraction(work, rows)
    for i in range(rows):
        fraction = 0.5 * min(work[DEPTH + i], 1e140) * work[FRACTION + i]
        work[FRACTION + i] = fraction if _is_far(work, i) else 0.5 - work[_DENSITY + i] * fraction


@simd.inlined
def pose(work: np.ndarray, i: int, a: float, b: float, x: float, gap: float, upper: bool) -> None:
    """Ask for a beta's lower or upper tail at ``x``, given ``gap = a - (a + b) * x`` precisely."""
    work[_A + i], work[_B + i] = (b, a) if upper else (a, b)
    work[_X + i], work[_GAP + i] = (1.0 - x, -gap) if upper else (x, gap)


@simd.strict
def continue_fraction(work: np.ndarray, rows: int) -> None:
    """Leave in ``FRACTION`` each tail that was `pose`d, over ``x**a * (1 - x)**b / B(a, b)``."""
    for i in range(rows):
        work[FRACTION + i], work[_LAST_TOP + i], work[_LAST_BOTTOM + i] = 1.0, 0.0, 1.0
        work[_BOTTOM + i] = work[_A + i] / (work[_A + i] + 1.0) * (work[_GAP + i] + 1.0)
    for n in range(1, _MOST_TERMS):
        unsettled = 0
        for i in range(rows):
            a, b, x = work[_A + i], work[_B + i], work[_X + i]
            top, bottom = work[FRACTION + i], work[_BOTTOM + i]
            before, after = a + (2 * n - 1), a + (2 * n + 1)
            shared = 1.0 / (before * after)
            unit = x * after * shared
            rise = n * (b - n) * unit
            above = (a + (n - 1)) * (a + b + (n - 1)) * unit * rise
            below = n + rise + (a + n) * before * shared * (work[_GAP + i] + 1.0 + n * (2.0 - x))
            # Each convergent's top and bottom, scaled so that neither overflows.
            scale = 1.0 / (abs(top) + abs(bottom))
            new_top = (below * top + above * work[_LAST_TOP + i]) * scale
            new_bottom = (below * bottom + above * work[_LAST_BOTTOM + i]) * scale
            unsettled += abs(new_top * bottom - top * new_bottom) > 1e-13 * abs(top * new_bottom)
            work[_LAST_TOP + i], work[_LAST_BOTTOM + i] = top * scale, bottom * scale
            work[FRACTION + i], work[_BOTTOM + i] = new_top, new_bottom
        if not unsettled:
            break
    for i in range(rows):
        work[FRACTION + i] /= work[_BOTTOM + i]
