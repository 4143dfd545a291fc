"""The Gaussian copula of one person's normal scores, by the Kalman (1960) filter.

A score is the sum of a constant, a Matérn 3/2 process, an exponential one and noise, whose
variances add up to 1. So the state has four elements: the constant, the Matérn and its scaled
slope, and the exponential (Hartikainen and Särkkä 2010). The process is stationary, so it is enough
to carry the covariance that earlier visits have *explained*, which starts at zero.

A score that is known only to lie in an interval updates the state by the moments of a truncated
normal, after which the state is taken as normal again (Mendell and Elston 1974).

Several series run side by side, in the *lanes* of a *tape*, which has a first row of zeros and then
one for each visit. Vectors are tuples, and matrices tuples of rows, so that they stay in registers.
"""

import math
from typing import Any

import numpy as np

from bambi_sas.native import compiler, lanes, simd, tails

# LLVM would unroll a loop over fewer, and then not vectorise it.
LANES = 16
# A *form* has each lane's three shares of the variance, and the inverses of its two time scales.
LASTING, SMOOTH, ROUGH, SMOOTH_RATE, ROUGH_RATE, FORM = range(0, 6 * LANES, LANES)
# The caller's: the time since the last visit, and the score's limits. With no limits a visit is
# unseen. If ``LOW`` is NaN, the score is drawn, and ``HIGH`` is a standard normal for that.
GAP, LOW, HIGH = range(0, 3 * LANES, LANES)
# The score's distribution given earlier visits. ``LOG_P`` is the log probability of an interval, or
# the log of a point's density over the standard normal's; then come its slopes in the limits.
MEAN, VARIANCE, LOG_P, D_LOW, D_HIGH = range(3 * LANES, 8 * LANES, LANES)
# That log probability's slope and curvature in the mean; the gap in each drift's units, and their
# decays; and an interval's standardised limits, with the density at each over its probability.
_SLOPE, _BEND, _X, _Y, _EXP_X, _EXP_Y, _A, _B, _AT_A, _AT_B = range(8 * LANES, 18 * LANES, LANES)
# Before the visit: the state's mean, its covariance with the score, and its explained covariance.
_STATE, _LINK, _EXPLAINED = range(18 * LANES, 30 * LANES, 4 * LANES)
WIDTH = 42 * LANES
# What `condition` gives each visit: its moments given the earlier ones, or all the others; a draw.
EARLIER, OTHERS, DRAWN = range(3)
# How the state makes up the score.
_H = (1.0, 1.0, 0.0, 1.0)
# So many time scales on, nothing is left; further decay would underflow, which is slow.
_FURTHEST = 40.0
_LEAST_VARIANCE = 1e-13

type Vector = tuple[float, float, float, float]
type Matrix = tuple[Vector, Vector, Vector, Vector]


@simd.inlined
def _vector(row: np.ndarray, at: int) -> Vector:
    return row[at], row[at + LANES], row[at + 2 * LANES], row[at + 3 * LANES]


@simd.inlined
def _matrix(row: np.ndarray, at: int) -> Matrix:
    first, second = _vector(row, at), _vector(row, at + 4 * LANES)
    return first, second, _vector(row, at + 8 * LANES), _vector(row, at + 12 * LANES)


@simd.inlined
def _keep(row: np.ndarray, at: int, v: Vector) -> None:
    row[at], row[at + LANES], row[at + 2 * LANES], row[at + 3 * LANES] = v


@simd.inlined
def _keep_matrix(row: np.ndarray, at: int, m: Matrix) -> None:
    _keep(row, at, m[0])
    _keep(row, at + 4 * LANES, m[1])
    _keep(row, at + 8 * LANES, m[2])
    _keep(row, at + 12 * LANES, m[3])


@simd.inlined
def _plus(v: Vector, k: float, w: Vector) -> Vector:
    return v[0] + k * w[0], v[1] + k * w[1], v[2] + k * w[2], v[3] + k * w[3]


@simd.inlined
def _dot(v: Vector, w: Vector) -> float:
    return v[0] * w[0] + v[1] * w[1] + v[2] * w[2] + v[3] * w[3]


@simd.inlined
def _times(m: Matrix, v: Vector) -> Vector:
    return _dot(m[0], v), _dot(m[1], v), _dot(m[2], v), _dot(m[3], v)


@simd.inlined
def _plus_outer(m: Matrix, k: float, v: Vector, w: Vector) -> Matrix:
    first, second = _plus(m[0], k * v[0], w), _plus(m[1], k * v[1], w)
    return first, second, _plus(m[2], k * v[2], w), _plus(m[3], k * v[3], w)


@simd.inlined
def _transition(row: np.ndarray, i: int, sign: float) -> Vector:
    """Return the entries of the matrix that leads to a visit; with ``sign`` -1, its transpose's."""
    x, decay = row[_X + i], row[_EXP_X + i]
    return decay * (1.0 + x), sign * decay * x, decay * (1.0 - x), row[_EXP_Y + i]


@simd.inlined
def _moved(a: Vector, v: Vector) -> Vector:
    return v[0], a[0] * v[1] + a[1] * v[2], a[2] * v[2] - a[1] * v[1], a[3] * v[3]


@simd.inlined
def _moved_matrix(a: Vector, m: Matrix) -> Matrix:
    """Return ``A M A'`` for a symmetric ``M``."""
    p, q, r, s = _moved(a, m[0]), _moved(a, m[1]), _moved(a, m[2]), _moved(a, m[3])
    first, second = _moved(a, (p[0], q[0], r[0], s[0])), _moved(a, (p[1], q[1], r[1], s[1]))
    return first, second, _moved(a, (p[2], q[2], r[2], s[2])), _moved(a, (p[3], q[3], r[3], s[3]))


@simd.strict
def _forecast(last: np.ndarray, row: np.ndarray, form: np.ndarray) -> None:
    """Take in the last visit, and move the state on to this one."""
    for i in range(LANES):
        row[_X + i] = x = min(math.sqrt(3.0) * row[GAP + i] * form[SMOOTH_RATE + i], _FURTHEST)
        row[_Y + i] = y = min(row[GAP + i] * form[ROUGH_RATE + i], _FURTHEST)
        row[_EXP_X + i], row[_EXP_Y + i] = simd.exp(-x), simd.exp(-y)
    for i in range(LANES):
        a, link = _transition(row, i, 1.0), _vector(last, _LINK + i)
        state = _moved(a, _plus(_vector(last, _STATE + i), last[_SLOPE + i], link))
        explained = _plus_outer(_matrix(last, _EXPLAINED + i), last[_BEND + i], link, link)
        explained = _moved_matrix(a, explained)
        known = _times(explained, _H)
        shares = form[LASTING + i], form[SMOOTH + i], 0.0, form[ROUGH + i]
        _keep(row, _STATE + i, state)
        _keep(row, _LINK + i, _plus(shares, -1.0, known))
        _keep_matrix(row, _EXPLAINED + i, explained)
        row[MEAN + i] = _dot(state, _H)
        row[VARIANCE + i] = max(1.0 - _dot(known, _H), _LEAST_VARIANCE)


@simd.inlined
def _is_interval(row: np.ndarray, i: int) -> Any:
    return (row[LOW + i] < row[HIGH + i]) & (
        (row[LOW + i] > -math.inf) | (row[HIGH + i] < math.inf)
    )


@simd.strict
def _observe(row: np.ndarray) -> None:
    """Find how likely each score is, with that log probability's slope and curvature."""
    intervals = 0
    for i in range(LANES):
        mean, variance, z = row[MEAN + i], row[VARIANCE + i], row[LOW + i]
        drawn = mean + math.sqrt(variance) * row[HIGH + i]
        z, high = (drawn, drawn) if z != z else (z, row[HIGH + i])
        row[LOW + i], row[HIGH + i], precision = z, high, 1.0 / variance
        slope = (z - mean) * precision
        log_p = 0.5 * (z * z - slope * (z - mean) - simd.log(variance, variance - 1.0))
        is_point = z >= high
        row[LOG_P + i] = log_p if is_point else 0.0
        row[_SLOPE + i], row[_BEND + i] = slope if is_point else 0.0, precision * is_point
        intervals += _is_interval(row, i)
    for i in range(LANES if intervals else 0):
        if _is_interval(row, i):
            _observe_interval(row, i)


@simd.strict
def _observe_interval(row: np.ndarray, i: int) -> None:
    sd = math.sqrt(row[VARIANCE + i])
    a, b = (row[LOW + i] - row[MEAN + i]) / sd, (row[HIGH + i] - row[MEAN + i]) / sd
    is_above = a + b > 0.0
    near, far = (a, b) if is_above else (-b, -a)
    # All is in units of the density at the point nearest the mean, which may underflow.
    peak, far = max(near, 0.0) ** 2 / 2, min(far, 1e100)
    at_near, at_far = simd.whole_exp(peak - near**2 / 2), simd.whole_exp(peak - far**2 / 2)
    tail = tails.mills(abs(near)) * at_near
    mass = (tail if near > 0.0 else 1.0 - tail) - tails.mills(far) * at_far
    at_a, at_b = (at_near, at_far) if is_above else (at_far, at_near)
    unit = 1.0 / (mass * math.sqrt(2.0 * math.pi))
    row[_AT_A + i], row[_AT_B + i] = at_a, at_b = at_a * unit, at_b * unit
    row[_A + i], row[_B + i] = a, b = a if at_a else 0.0, b if at_b else 0.0
    row[LOG_P + i], row[_SLOPE + i] = simd.whole_log(mass) - peak, (at_a - at_b) / sd
    row[_BEND + i] = ((at_a - at_b) ** 2 + b * at_b - a * at_a) / sd**2


@simd.strict
def run_filter(tape: np.ndarray, form: np.ndarray) -> None:
    """Fill in each visit's ``MEAN``, ``VARIANCE`` and ``LOG_P``."""
    for j in range(WIDTH):
        tape[0, j] = 0.0
    for visit in range(1, len(tape)):
        _forecast(tape[visit - 1], tape[visit], form)
        _observe(tape[visit])


@simd.inlined
def _step_back(row: np.ndarray, i: int, later: np.ndarray, vector: Vector, matrix: Matrix) -> None:
    """Carry what later visits say of the state back to the last visit."""
    a = _transition(row, i, -1.0)
    _keep(later, _STATE + i, _moved(a, vector))
    _keep_matrix(later, _EXPLAINED + i, _moved_matrix(a, matrix))


@simd.inlined
def _less_seen(m: Matrix, v: Vector, k: float) -> Matrix:
    """Return ``M - (v h' + h v') / 2 - k h h'``."""
    half = _plus(v, k, _H)
    return _plus_outer(_plus_outer(m, -0.5, half, _H), -0.5, _H, half)


@simd.strict
def _interval_gradient(row: np.ndarray, i: int, d_slope: float, d_bend: float) -> float:
    """Fill in an interval's slopes in its limits, and return that in its variance."""
    a, b, at_a, at_b = row[_A + i], row[_B + i], row[_AT_A + i], row[_AT_B + i]
    variance, first, second = row[VARIANCE + i], at_a - at_b, b * at_b - a * at_a
    sd, d_second = math.sqrt(variance), d_bend / variance
    d_first = d_slope / sd + 2.0 * first * d_second
    d_a = at_a * (d_first * (first - a) + d_second * (a * a - 1.0 + second) - 1.0)
    d_b = -at_b * (d_first * (first - b) + d_second * (b * b - 1.0 + second) - 1.0)
    row[D_LOW + i], row[D_HIGH + i] = d_a / sd, d_b / sd
    by_sd = d_a * a + d_b * b + d_slope * row[_SLOPE + i] + 2.0 * d_bend * row[_BEND + i]
    return -0.5 * by_sd / variance


@simd.strict
def differentiate(tape: np.ndarray, d_form: np.ndarray) -> None:
    """After `run_filter`, fill in the total's slopes in the limits, and add those in the form.

    Those in the form's rates are in their logarithms. This is the filter's chain rule, run back.
    """
    # The first row is free, and holds the slopes in what each visit hands on to the next.
    later = tape[0]
    for visit in range(len(tape) - 1, 0, -1):
        _through_observation(tape[visit], later)
        _pass_back(tape[visit], later, d_form)


@simd.strict
def _through_observation(row: np.ndarray, later: np.ndarray) -> None:
    """Find the slopes in a visit's limits and in its variance."""
    intervals = 0
    for i in range(LANES):
        link, slope, bend = _vector(row, _LINK + i), row[_SLOPE + i], row[_BEND + i]
        pulled = _times(_matrix(later, _EXPLAINED + i), link)
        _keep(later, _LINK + i, pulled)
        later[_SLOPE + i] = d_slope = _dot(link, _vector(later, _STATE + i))
        later[_BEND + i] = d_bend = _dot(link, pulled)
        row[D_LOW + i], row[D_HIGH + i] = d_slope * bend - slope, 0.0
        own = 0.5 * (slope * slope - bend)
        later[VARIANCE + i] = own - bend * (d_slope * slope + d_bend * bend)
        intervals += _is_interval(row, i)
    for i in range(LANES if intervals else 0):
        if _is_interval(row, i):
            later[VARIANCE + i] = _interval_gradient(row, i, later[_SLOPE + i], later[_BEND + i])


@simd.strict
def _pass_back(row: np.ndarray, later: np.ndarray, d_form: np.ndarray) -> None:
    """Carry the slopes back through `_forecast`."""
    for i in range(LANES):
        d_state, zeros = _vector(later, _STATE + i), (0.0, 0.0, 0.0, 0.0)
        d_link = _plus(zeros, 2.0 * row[_BEND + i], _vector(later, _LINK + i))
        d_link = _plus(d_link, row[_SLOPE + i], d_state)
        d_state = _plus(d_state, -row[D_LOW + i] - row[D_HIGH + i], _H)
        d_explained = _less_seen(_matrix(later, _EXPLAINED + i), d_link, later[VARIANCE + i])
        row[D_LOW + i] += row[LOW + i] if row[LOW + i] >= row[HIGH + i] else 0.0
        # A transition is exp(G), so its slope in the log of a rate is G times itself.
        state, explained = _vector(row, _STATE + i), _matrix(row, _EXPLAINED + i)
        turn = _plus(explained[1], 2.0, explained[2])
        by_x = d_state[1] * state[2] - d_state[2] * (state[1] + 2.0 * state[2])
        by_x += 2.0 * (_dot(d_explained[1], explained[2]) - _dot(d_explained[2], turn))
        by_y = d_state[3] * state[3] + 2.0 * _dot(d_explained[3], explained[3])
        d_form[SMOOTH_RATE + i] += row[_X + i] * by_x
        d_form[ROUGH_RATE + i] -= row[_Y + i] * by_y
        d_form[LASTING + i] += d_link[0]
        d_form[SMOOTH + i] += d_link[1]
        d_form[ROUGH + i] += d_link[3]
        _step_back(row, i, later, d_state, d_explained)


@simd.strict
def _smooth(row: np.ndarray, later: np.ndarray) -> None:
    """Make a visit's ``MEAN`` and ``VARIANCE`` those given all the others (de Jong 1989)."""
    for i in range(LANES):
        link, slope, bend = _vector(row, _LINK + i), row[_SLOPE + i], row[_BEND + i]
        vector, matrix = _vector(later, _STATE + i), _matrix(later, _EXPLAINED + i)
        pulled = _times(matrix, link)
        shift, told = _dot(link, vector), _dot(link, pulled)
        rest = 1.0 + bend * told
        row[MEAN + i] += (shift + slope * told) / rest
        row[VARIANCE + i] = max(row[VARIANCE + i] - told / rest, _LEAST_VARIANCE)
        matrix = _less_seen(matrix, _plus(pulled, 2.0 * bend - 1.0, pulled), -bend * rest)
        _step_back(row, i, later, _plus(vector, slope - bend * shift, _H), matrix)


@compiler.callable_from_python("void(f8[:, :, ::1], f8[::1], int64[::1], f8[:, ::1], int64)")
@simd.strict
def condition(
    limits: np.ndarray, gaps: np.ndarray, edges: np.ndarray, forms: np.ndarray, wanted: int
) -> None:
    """Turn each visit's two limits into its mean and variance; if ``DRAWN``, into its score twice.

    Parameters
    ----------
    limits : ndarray, shape (2, visits, draws)
        By person, and then in order of time.
    gaps : ndarray, shape (visits,)
    edges : ndarray, shape (people + 1,)
    forms : ndarray, shape (5, draws)
    wanted : int
    """
    draws, form = limits.shape[2], np.zeros(FORM)
    first, second = (LOW, HIGH) if wanted == DRAWN else (MEAN, VARIANCE)
    for person in range(len(edges) - 1):
        before = edges[person] - 1
        tape = np.zeros((edges[person + 1] - before, WIDTH))
        for start in range(0, draws, LANES):
            count = min(LANES, draws - start)
            for j in range(len(forms)):
                lanes.copy(form, j * LANES, forms[j], start, count)
            for visit in range(1, len(tape)):
                tape[visit, GAP : GAP + LANES] = gaps[before + visit]
                lanes.copy(tape[visit], LOW, limits[0, before + visit], start, count)
                lanes.copy(tape[visit], HIGH, limits[1, before + visit], start, count)
            run_filter(tape, form)
            for visit in range(len(tape) - 1, 0, -1):
                if wanted == OTHERS:
                    _smooth(tape[visit], tape[0])
                lanes.copy(limits[0, before + visit], start, tape[visit], first, count)
                lanes.copy(limits[1, before + visit], start, tape[visit], second, count)
