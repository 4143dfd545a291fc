"""The log of the gamma function and its slope, in arithmetic that vectorises."""

from bambi_sas.native import simd


@simd.inlined
def _stirling(x: float) -> tuple[float, float, float, float]:
    """Return the parts of Stirling's series at ``x + 6``, and of the recurrence down to ``x``.

    They are the series' remainder, in ``lgamma`` and in ``digamma``; ``1 / (x + 6)``; and the
    product of the six steps, whose slope is in the second already.
    """
    # The steps pair off, as x (x + 5), (x + 1) (x + 4) and (x + 2) (x + 3).
    pair = x * (x + 5.0)
    product = pair * (pair + 4.0) * (pair + 6.0)
    steps = (2.0 * x + 5.0) * (24.0 + pair * (20.0 + 3.0 * pair)) / product
    r = 1.0 / (x + 6.0)
    s = r * r
    rest = 1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s * (1 / 1188 - s / 575))))
    slope = 1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s * (1 / 132 - s / 53))))
    return r * rest, -0.5 * r - s * slope - steps, r, product


@simd.inlined
def log_rising(a: float, k: float) -> tuple[float, float, float]:
    """Return ``lgamma(a + k) - lgamma(a)``, and its slopes in ``a`` and in ``k``.

    They keep their precision however much larger ``a`` is than ``k``.
    """
    rest, slope, r, product = _stirling(a)
    later_rest, later_slope, _, later_product = _stirling(a + k)
    growth, ratio, end = k * r, product / later_product, a + k + 6.0
    log_growth, log_end = simd.log(1.0 + growth, growth), simd.log(end, end - 1.0)
    value = (a + 5.5) * log_growth + k * (log_end - 1.0) + simd.log(ratio, ratio - 1.0)
    return value + (later_rest - rest), log_growth + (later_slope - slope), log_end + later_slope
