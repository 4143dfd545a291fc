from pathlib import Path

import mpmath
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymc.distributions.distribution import support_point
from pymc.logprob.utils import ParameterValueError
from scipy import integrate, stats

from bambi_sas import SinhArcsinh
from bambi_sas.distribution.kernel import density_and_gradients
from bambi_sas.distribution.laws import SinhArcsinhLaw
from bambi_sas.graphs.fused_op import FusedLogDensity

mpmath.mp.dps = 60
GAMLSS = pd.read_csv(Path(__file__).parent / "data" / "gamlss_shasho2.csv")
PARAMETERS = ["mu", "sigma", "eps", "delta"]
BACKENDS = ["NUMBA", "CVM", "JAX"]


def exact_score(y, mu, log_sigma, eps, log_delta):
    u = (mpmath.mpf(y) - mu) / mpmath.exp(mpmath.mpf(log_sigma) + log_delta)
    return mpmath.sinh(eps + mpmath.exp(log_delta) * mpmath.asinh(u)), u


def exact_log_density(y, mu, log_sigma, eps, log_delta):
    z, u = exact_score(y, mu, log_sigma, eps, log_delta)
    return mpmath.log((1 + z**2) / (1 + u**2) / (2 * mpmath.pi)) / 2 - z**2 / 2 - log_sigma


def kernel(*point):
    return [out[0] for out in density_and_gradients(*(np.full(9, float(v)) for v in point))]


@given(st.floats(-50, 50), st.floats(-5, 5), st.floats(-3, 3), st.floats(-3, 3), st.floats(-2, 1))
def test_kernel_matches_mpmath(y, mu, log_sigma, eps, log_delta):
    point = (y, mu, log_sigma, eps, log_delta)
    orders = np.eye(5, dtype=int)[1:].tolist()
    expected = [
        exact_log_density(*point),
        *(mpmath.diff(exact_log_density, point, o) for o in orders),
    ]
    np.testing.assert_allclose(kernel(*point), np.array(expected, float), rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize(
    "point",
    [(1, 0, 0, 0.5, 30), (1e200, 0, 0, 0, -6), (-1e290, 0, 0, 1, -5), (1e-300, 0, -690, 0, 0)],
)
def test_kernel_is_right_at_extremes(point):
    assert kernel(*point)[0] == pytest.approx(float(exact_log_density(*point)), rel=1e-10)


@given(st.tuples(*[st.floats(allow_nan=True) | st.floats(-800, 800)] * 5))
def test_kernel_is_right_or_minus_infinity(point):
    found = kernel(*point)[0]
    assert not np.isnan(found)
    if found != -np.inf:
        assert found == pytest.approx(float(exact_log_density(*point)), rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("y", [np.inf, -np.inf, 1e155, 1e308])
def test_overflow_gives_minus_infinity(y):
    assert kernel(y, 0, 0, 0, 0) == [-np.inf, 0, 0, 0, 0]


@pytest.mark.parametrize("mode", BACKENDS)
def test_every_backend_matches_gamlss(mode):
    inputs = y, p, *parameters = [pt.dvector() for _ in range(6)]
    dist = SinhArcsinh.dist(*parameters)
    outputs = [pm.logp(dist, y), pm.logcdf(dist, y), pm.logccdf(dist, y), pm.icdf(dist, p)]
    found = pm.compile(inputs, outputs, mode=mode)(*GAMLSS[["y", "p", *PARAMETERS]].to_numpy().T)
    expected = [GAMLSS.logpdf, np.log(GAMLSS.p), np.log1p(-GAMLSS.p), GAMLSS.y]
    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("mode", BACKENDS)
def test_first_and_second_derivatives(mode):
    v, point = pt.tensor(shape=(5,)), (0.7, 0.1, -0.3, 0.4, -0.2)
    log_p = pm.logp(SinhArcsinh.dist(v[1], pt.exp(v[2]), v[3], pt.exp(v[4])), v[0])
    gradient = pt.grad(log_p, v)
    hessian = pt.stack([pt.grad(gradient[i], v) for i in range(5)])
    found = pm.compile([v], [gradient, hessian], mode=mode)(np.array(point))
    eye = np.eye(5, dtype=int)
    first = [mpmath.diff(exact_log_density, point, a.tolist()) for a in eye]
    second = [[mpmath.diff(exact_log_density, point, (a + b).tolist()) for a in eye] for b in eye]
    np.testing.assert_allclose(found[0], np.array(first, float), rtol=1e-9)
    np.testing.assert_allclose(found[1], np.array(second, float), rtol=1e-9)


def test_the_kernel_is_used_by_default():
    y = pt.dvector()
    function = pytensor.function([y], pm.logp(SinhArcsinh.dist(0, 1, 0.3, 0.8), y))
    assert any(isinstance(node.op, FusedLogDensity) for node in function.maker.fgraph.apply_nodes)


def test_tails_far_out():
    y = np.array([-1e8, -1e3, -60, -30, -9, 0, 9, 30, 70, 1e3, 1e8])
    dist = SinhArcsinh.dist(0, 1, 0.3, 0.8)
    z = [exact_score(value, 0, 0, 0.3, np.log(0.8))[0] for value in y]
    for function, sign in ((pm.logcdf, 1), (pm.logccdf, -1)):
        expected = [
            mpmath.log(mpmath.ncdf(s)) if s < 0 else mpmath.log1p(-mpmath.ncdf(-s))
            for s in (sign * value for value in z)
        ]
        found = function(dist, y).eval()
        np.testing.assert_allclose(found, np.array(expected, float), rtol=1e-10, atol=1e-190)
    assert pm.logcdf(dist, np.array([-np.inf, np.inf])).eval().tolist() == [-np.inf, 0]


@pytest.mark.parametrize("shape", [(), (1,), (3,), (2, 1, 3)])
def test_broadcasting_in_the_normal_case(shape):
    y, sigma = np.random.default_rng(0).normal(size=shape), np.array([[1.0], [2.0]])
    found = pm.logp(SinhArcsinh.dist(0.5, sigma), y).eval()
    np.testing.assert_allclose(found, stats.norm.logpdf(y, 0.5, sigma))


@pytest.mark.parametrize("function", [pm.logp, pm.logcdf, pm.logccdf, pm.icdf])
@pytest.mark.parametrize("bad", [{"sigma": -1}, {"delta": 0}])
def test_parameters_are_checked(function, bad):
    with pytest.raises(ParameterValueError):
        function(SinhArcsinh.dist(**bad), 0.5).eval()


def test_draws_have_standard_normal_scores():
    dist = SinhArcsinh.dist(2, 3, 1, 0.8, size=5000)
    z = np.sinh(1 + 0.8 * np.arcsinh((pm.draw(dist, random_seed=0) - 2) / 2.4))
    assert stats.kstest(z, "norm").pvalue > 0.01
    np.testing.assert_allclose(support_point(dist).eval(), 2 + 2.4 * np.sinh(-1 / 0.8))


def test_censored_and_truncated_have_finite_gradients_and_the_right_mass():
    law = SinhArcsinhLaw(0.2, 0.0, 0.3, np.log(0.8))
    below, above = stats.norm.cdf(law.score(np.array([-1.0, 2.0])))
    mu, y = pt.dscalar(), np.array([-1.0, 0.5, 2.0])
    base = SinhArcsinh.dist(mu, 1.0, 0.3, 0.8)
    censored = pm.logp(pm.Censored.dist(base, -1, 2), y)
    truncated = pm.logp(pm.Truncated.dist(base, -1, np.array([2, 2, np.inf])), y)
    slope = pt.grad(censored.sum() + truncated.sum(), mu)
    found = pm.compile([mu], [censored, truncated, slope])
    at, nearby = found(0.2), found(0.2 + 1e-7)
    np.testing.assert_allclose(at[0], [np.log(below), law.log_density(0.5), np.log(1 - above)])
    np.testing.assert_allclose(
        at[1], law.log_density(y) - np.log(np.array([above, above, 1]) - below)
    )
    assert at[2] == pytest.approx((np.sum(nearby[:2]) - np.sum(at[:2])) / 1e-7, rel=1e-4)
    drawn = pm.draw(pm.Truncated.dist(SinhArcsinh.dist(), -1, 2), 200, random_seed=0)
    assert -1 < drawn.min() < drawn.max() < 2


@given(st.floats(-6, 6), st.floats(0.01, 100), st.floats(-2, 2), st.floats(0.2, 5))
def test_score_inverts_quantile(z, sigma, eps, delta):
    law = SinhArcsinhLaw(1.0, np.log(sigma), eps, np.log(delta))
    assert law.score(law.quantile(z)) == pytest.approx(z, abs=1e-9)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("copies", [1, 20_000])
def test_moments_match_quadrature(order, copies):
    law = SinhArcsinhLaw(1.0, 0.5, 0.7, -0.5)
    expected = integrate.quad(lambda z: law.quantile(z) ** order * stats.norm.pdf(z), -12, 12)[0]
    log_delta = np.linspace(-0.5, 0.7, copies)
    assert SinhArcsinhLaw(1.0, 0.5, 0.7, log_delta).moment(order)[0] == pytest.approx(
        expected, 1e-8
    )
