"""The vectorised special functions, order statistics and Pareto smoothing."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import special as scipy_special
from scipy import stats

from bambi_sas.distribution.composed import Average, MixtureLaw, TruncatedLaw
from bambi_sas.distribution.laws import NormalLaw, SinhArcsinhLaw, StudentLaw
from bambi_sas.distribution.scipy_laws import BetaLaw, GammaLaw
from bambi_sas.native import order, pareto, pooling, special

Z = np.r_[8 * np.random.default_rng(0).normal(size=3000), 0, -1e3, -1e100, np.inf, -np.inf]


def test_normal_tails_match_scipy():
    np.testing.assert_allclose(special.both_tails(Z), scipy_special.ndtr([Z, -Z]), 1e-12, 1e-300)
    np.testing.assert_allclose(special.log_cdf(Z), scipy_special.log_ndtr(Z), 1e-12, 1e-300)
    logs = scipy_special.log_ndtr(Z)
    np.testing.assert_allclose(
        special.score_of_log(logs), scipy_special.ndtri_exp(logs), 1e-11, 1e-13
    )
    np.testing.assert_allclose(special.exp(20 * Z[:-4]), np.exp(20 * Z[:-4]), 1e-14, 1e-300)


def test_exp_and_log_are_right_to_the_last_few_bits():
    x = np.random.default_rng(0).uniform(-1, 3, 20_000)
    np.testing.assert_array_max_ulp(special.exp(x), np.exp(x), 3)
    np.testing.assert_array_max_ulp(special.log1p_product(x, 1.0), np.log1p(x), 4)


@pytest.mark.parametrize("nu", [0.3, 1, 3, 20, 1e4])
def test_student_scores_match_scipy(nu):
    t, law = np.r_[np.linspace(-8, 0, 200), -30], StudentLaw(0.0, 0.0, np.log(nu))
    z = scipy_special.ndtri_exp(stats.t.logcdf(t, nu))
    np.testing.assert_allclose(law.score(t), z, atol=1e-7)
    np.testing.assert_allclose(law.quantile(-z), -t, rtol=1e-6, atol=1e-6)


def test_student_scores_are_normal_however_many_the_degrees_of_freedom():
    law = StudentLaw(0.0, 0.0, np.array([20.0, 300, 400, 800]))
    np.testing.assert_allclose(law.score(np.array(2.0)), 2, atol=1e-7)


@pytest.mark.parametrize("bounds", [(0.2, 0.7), (-np.inf, 0.4), (0.9, np.inf), (0, np.inf)])
@pytest.mark.parametrize(
    ("law", "frozen"),
    [
        (NormalLaw(1.0, np.log(0.5)), stats.norm(1, 0.5)),
        (StudentLaw(1.0, np.log(0.5), np.log(4.5)), stats.t(4.5, 1, 0.5)),
        (GammaLaw(np.log(1.4), np.log(0.7)), stats.gamma(0.7, scale=2)),
        (BetaLaw(np.log(0.8 / 3), np.log(3.8)), stats.beta(0.8, 3)),
    ],
)
def test_moments_between_bounds_match_scipy(law, frozen, bounds):
    low, high = np.clip(bounds, *frozen.support())
    with np.errstate(all="ignore"):
        part = TruncatedLaw(law, *np.array(bounds)[:, None])
        found = np.ravel([part.moment(k) for k in (1, 2)])
    expected = [
        frozen.expect(lambda x, k=k: x**k, lb=low, ub=high, conditional=True) for k in (1, 2)
    ]
    np.testing.assert_allclose(found, expected, rtol=1e-7)


@given(
    arrays(float, st.integers(1, 300), elements=st.floats(-1e200, 1e200) | st.integers(0, 3)),
    st.floats(0, 1),
)
def test_quantiles_match_numpy(values, prob):
    found = order.quantiles(values[None], np.array([prob]))[0, 0]
    assert found == pytest.approx(np.quantile(values, prob), abs=1e-12 * np.abs(values).max())


@pytest.mark.parametrize("draws", [64, 1000, 4001])
def test_quantiles_of_draws_of_any_shape_match_numpy(draws):
    z = np.random.default_rng(draws).normal(size=(20, draws))
    rows = np.vstack([z, 1e9 + z, np.exp(3 * z), -np.exp(z), z.round(1), np.sign(z) + z / 99])
    rows[::7, 5] = np.nan
    probs = np.array([0, 0.001, 0.025, 0.5, 0.9, 1])
    expected = np.quantile(rows, probs, axis=1).T
    np.testing.assert_allclose(order.quantiles(rows, probs), expected, 1e-12, 1e-14)


@pytest.mark.parametrize("draws", [100, 1000, 4000])
@pytest.mark.parametrize("efficiency", [0.2, 1.0, 1.7])
def test_pareto_smoothing_is_arvizs(draws, efficiency):
    rng = np.random.default_rng(draws)
    log_p = -0.5 * (rng.normal(size=(30, draws)) * np.geomspace(0.01, 3, 30)[:, None] + 1) ** 2
    # Resampling repeats some draws.
    log_p[::3] = log_p[::3, np.sort(rng.integers(draws, size=draws))]
    weights, k = array_stats.psislw(log_p, r_eff=efficiency)
    elpd, found = pareto.smooth(log_p, efficiency)
    np.testing.assert_allclose(found, k, atol=1e-8)
    np.testing.assert_allclose(elpd, scipy_special.logsumexp(weights + log_p, axis=1), atol=1e-8)


@pytest.mark.parametrize("spread", [0, 1e-3, 0.05, 0.12, 0.3, 2])
def test_pooled_tails_match_scipy(spread):
    centres = np.r_[-30, np.linspace(-6, 6, 41), 0.01, 12][:, None]
    z = centres + spread * (np.random.default_rng(0).gamma(4, 0.5, (len(centres), 500)) - 2)
    log_tail, side = pooling.log_tails(z)
    expected = scipy_special.logsumexp(scipy_special.log_ndtr(-side * z), axis=1) - np.log(500)
    np.testing.assert_allclose(log_tail[:, 0], expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("spread", [0, 1e-12, 1e-3, 0.02, 0.04, 0.1, 1, 3])
@pytest.mark.parametrize("z", [-6, -1.88, 0, 0.5, 3])
def test_a_pooled_quantile_has_the_pooled_score(spread, z):
    mu, log_sigma, eps, log_delta = spread * np.random.default_rng(0).normal(size=(4, 20, 300))
    sigma, eps, delta = np.exp(log_sigma / 3), eps / 3 - 0.4, np.exp(log_delta / 30 - 0.2)
    law = SinhArcsinhLaw(mu, np.log(sigma), eps, np.log(delta))
    with np.errstate(all="ignore"):
        x = MixtureLaw(law, Average(mu.shape, -1)).quantile(z)
    scores = np.sinh(eps + delta * np.arcsinh((x - mu) / (sigma * delta)))
    np.testing.assert_allclose(stats.norm.ppf(stats.norm.cdf(scores).mean(axis=1)), z, atol=3e-6)
