"""The quick ways to answers after the fit, against slow and independent ones."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from helpers import brm
from scipy import integrate, special, stats

import bambi_sas as sas
from bambi_sas.distribution import close_centiles, tail_kernels
from bambi_sas.distribution.composed import TruncatedLaw
from bambi_sas.distribution.laws import NormalLaw, SinhArcsinhLaw
from bambi_sas.distribution.scipy_laws import (
    BetaLaw,
    ExGaussianLaw,
    GammaLaw,
    LaplaceLaw,
    LognormalLaw,
    SciPyLaw,
    WaldLaw,
)
from bambi_sas.native import lanes
from bambi_sas.native import special as quick
from bambi_sas.posterior import emulation, quantities
from bambi_sas.posterior.predictors import by_row

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("shape", [0.05, 0.7, 3.0, 40.0, 2000.0])
def test_gamma_and_beta_tails_match_mpmath(shape):
    z = np.array([-20, -5, -1, -0.1, 0.4, 2, 7.0])[shape < 1 :]
    y = GammaLaw(0.0, np.log(shape)).quantile(z)
    with mpmath.workdps(40):
        exact = [mpmath.gammainc(shape, 0, shape * x, regularized=True) for x in y]
        smaller = [float(min(p, 1 - p)) for p in exact]
        np.testing.assert_allclose(smaller, special.ndtr(-abs(z)), rtol=1e-8)
        law = BetaLaw(np.log(shape / 9), np.log(shape + 9))
        exact = [mpmath.betainc(shape, 9, 0, x, regularized=True) for x in law.quantile(z)]
        smaller = [float(min(p, 1 - p)) for p in exact]
        np.testing.assert_allclose(smaller, special.ndtr(-abs(z)), rtol=1e-8)


@pytest.mark.parametrize(
    "kernel", [tail_kernels.gamma_tail, tail_kernels.beta_tail, tail_kernels.wald_tail]
)
def test_there_is_nothing_beyond_the_support(kernel):
    log_tail, side = lanes.apply(kernel, ([-np.inf, -1, 0, np.inf], 0.3, 1.0), outputs=2)
    assert (log_tail == -np.inf).all()
    assert side.tolist() == [-1, -1, -1, 1]


@pytest.mark.parametrize("log_lam", [-4.0, 0.0, 7.0])
def test_wald_quantiles_reach_far_into_both_tails(log_lam):
    z = np.array([-30, -9, -1, 0, 2, 9, 30.0])
    law = WaldLaw(0.3, log_lam)
    np.testing.assert_allclose(law.score(law.quantile(z)), z, atol=1e-6)


@pytest.mark.parametrize("shape", [0.05, 1.0, 30.0])
def test_wald_and_exgaussian_scores_match_scipy(shape):
    z = np.array([-8, -2, -0.1, 0.3, 2, 6.0])
    for law in (WaldLaw(0.4, np.log(shape)), ExGaussianLaw(3.0, 0.5, shape)):
        np.testing.assert_allclose(SciPyLaw.score(law, law.quantile(z)), z, atol=1e-7)


def test_a_tail_that_scipy_loses_is_still_a_score():
    assert 1e5 < WaldLaw(np.log(3.8e-5), np.log(8.36)).score(np.array([186.44]))[0] < 1e7


def test_a_group_of_only_zeros_leaves_no_nan():
    data = pd.DataFrame({"x": np.linspace(-1, 1, 80)})
    data["y"] = (data.x > 0) * np.random.default_rng(0).lognormal(size=80)
    fit, far = brm(sas.bf("log(y) ~ 1", "hu ~ x"), data), pd.DataFrame({"x": [-90.0], "y": 1.0})
    assert (fit.centiles(far).estimate == 0).all()
    assert fit.mean(far).estimate[0] < 1e-9
    assert np.isfinite([fit.log_score(far)[0], fit.zscores(far).estimate[0]]).all()


def test_rescaled_tails_match_scipy():
    z = np.array([-60, -9, -1, 0, 0.3, 4, 9, 60])
    added = quick.rescaled(z, 0.8, 0.2, 0.0)
    np.testing.assert_allclose(special.log_ndtr(-added), special.log_ndtr(-z) + np.log(0.8))
    cut, x = TruncatedLaw(NormalLaw(0.0, 0.0), -1.0, 2.5), np.array([-1, -0.99, 0, 2.4, 2.5])
    np.testing.assert_allclose(cut.score(x), special.ndtri(stats.truncnorm.cdf(x, -1, 2.5)))


@pytest.mark.parametrize("bounds", [(-1.0, 2.5), (3.0, np.inf)])
def test_truncated_draws_follow_their_law(bounds):
    law = TruncatedLaw(NormalLaw(0.0, 0.0), *bounds)
    values = law.draw(np.random.default_rng(0), (20_000,))
    assert stats.kstest(values, stats.truncnorm(*bounds).cdf).pvalue > 0.01


@pytest.mark.parametrize("bounds", [(-np.inf, 2.0), (0.5, np.inf), (-3.0, 1.0), (-40.0, np.inf)])
@pytest.mark.parametrize(("eps", "delta"), [(0.0, 1.0), (-0.8, 0.3), (0.5, 2.5)])
def test_a_bounded_sinh_arcsinhs_moments_match_quadrature(bounds, eps, delta):
    law = SinhArcsinhLaw(1.0, np.log(0.7), eps, np.log(delta))
    low, high = np.clip(law.score(np.array(bounds)), -12, 12)
    for order in (1, 2):
        exact = stats.norm.expect(
            lambda z, k=order: law.quantile(z) ** k, lb=low, ub=high, conditional=True
        )
        assert TruncatedLaw(law, *bounds).moment(order) == pytest.approx(exact, rel=2e-6)


@pytest.mark.parametrize(("spread", "is_close"), [(0.003, True), (0.02, True), (0.3, False)])
def test_close_centiles_are_those_of_the_mixture(spread, is_close):
    rng = np.random.default_rng(3)
    centres = np.array([5, 0.3, -0.6, -0.2])[:, None, None]
    mu, log_sigma, eps, log_delta = centres + spread * rng.normal(size=(4, 3, 1001))
    law, scores = SinhArcsinhLaw(mu, log_sigma, eps, log_delta[:1]), np.array([-1.9, 0, 1.3])
    found = close_centiles.centiles(law, mu.shape, scores, np.array([25, 975]))
    if not is_close:
        assert np.isnan(found[:, :, 0, 0]).all()
    for j, z in enumerate(scores):
        own = np.sort(law.quantile(z))[:, [[25, 26], [975, 976]]]
        np.testing.assert_allclose(found[:, j, 1:], own)
        pooled = special.ndtri(special.ndtr(law.score(found[:, j, :1, 0])).mean(axis=1))
        assert not is_close or np.abs(pooled - z).max() < 2e-6


@pytest.mark.parametrize(("rows", "step"), [(40, 2.0), (600, 1.0)])
def test_emulated_means_match_a_sum_over_the_grid(rows, step, monkeypatch):
    rng = np.random.default_rng(rows)
    data = pd.DataFrame({"x": rng.normal(size=rows)})
    data["y"] = step * np.round(rng.gamma(4, np.exp(0.2 * data.x)) / step)
    fit = brm(sas.bf(f"rounded(y, {step}) ~ x", "alpha ~ x"), data, family="gamma")
    fitted, evaluate = [], emulation._evaluate
    monkeypatch.setattr(emulation, "_evaluate", lambda *a: fitted.append(evaluate(*a)))
    means = fit.mean(data[:3], summary=False).to_numpy().reshape(-1, 3)
    assert fitted
    params = fit.params(data[:3], summary=False)
    mu, alpha = (params[name].to_numpy().reshape(-1, 3) for name in ("mu", "alpha"))
    edges = step * (np.arange(100) + 0.5)[:, None, None]
    exact = step * stats.gamma.sf(edges, alpha, scale=mu / alpha).sum(axis=0)
    errors = (means - exact) / exact.std(axis=0)
    assert np.abs(errors).max() < 2 * emulation.TOLERANCE
    assert np.sqrt(np.mean(errors**2)) < emulation.TOLERANCE / 4


@pytest.mark.parametrize("family", ["laplace", "asymmetriclaplace"])
def test_a_rounded_laplaces_moments_match_a_sum_over_the_grid(family):
    data = pd.DataFrame({"y": 2 * np.round(np.random.default_rng(4).laplace(9, size=200))})
    fit = brm("rounded(y, 2) ~ 1", data, family=family)
    batch = by_row(
        fit._posterior, data[:1], lambda batch: np.stack(quantities.moments(batch, True), axis=1)
    )
    params = fit.params(data[:1], summary=False)
    mu, b = (params[name].to_numpy().ravel() for name in ("mu", "b"))
    kappa = params["kappa"].to_numpy().ravel() if "kappa" in params else 1.0
    scale = 1 / b if "kappa" in params else b
    grid = 2.0 * np.arange(-100, 101)[:, None]
    mass = np.subtract(*(stats.laplace_asymmetric.cdf(grid + h, kappa, mu, scale) for h in (1, -1)))
    np.testing.assert_allclose(batch[0], [(mass * grid**k).sum(axis=0) for k in (1, 2)], 1e-9)


def test_what_no_polynomial_follows_is_computed_exactly():
    data = pd.DataFrame({"y": np.random.default_rng(0).normal(size=60)})
    posterior = brm("y ~ 1", data, family="gaussian")._posterior

    def waves(batch):
        return np.sin(200 * np.broadcast_to(batch.predictors["mu"], batch.shape))[:, None]

    found = by_row(posterior, data[:2], lambda batch: emulation.emulated(waves, batch))
    np.testing.assert_array_equal(found, by_row(posterior, data[:2], waves))


CUT_LAWS = {
    "exgaussian": (ExGaussianLaw(0.5, 0.4, 0.9), stats.exponnorm(0.9 / 0.4, 0.5, 0.4)),
    "wald": (WaldLaw(np.log(1.5), np.log(2.0)), stats.invgauss(0.75, scale=2.0)),
    "lognormal": (LognormalLaw(0.2, np.log(0.6)), stats.lognorm(0.6, scale=np.exp(0.2))),
    "laplace": (LaplaceLaw(1.0, 0.7, 1.6), stats.laplace_asymmetric(1.6, 1.0, 0.7)),
}


@pytest.mark.parametrize("name", CUT_LAWS)
@pytest.mark.parametrize("bounds", [(-np.inf, 0.8), (0.3, 2.5), (1.4, np.inf), (14.0, np.inf)])
def test_closed_forms_between_bounds_match_quadrature(name, bounds):
    law, reference = CUT_LAWS[name]
    x = np.array([0.2, 0.9, 4.0])
    np.testing.assert_allclose(law.cdf(x), reference.cdf(x), rtol=1e-10)
    ends = np.clip(bounds, max(reference.support()[0], -60), 900)

    def integral(order):
        options = {"epsabs": 0, "limit": 200, "points": np.clip([-3, 1, 5, 20, 60], *ends)}
        return integrate.quad(lambda x: x**order * reference.pdf(x), *ends, **options)[0]

    with np.errstate(all="ignore"):
        found = [TruncatedLaw(law, *np.array(bounds)).moment(order) for order in (1, 2)]
    np.testing.assert_allclose(found, np.array([integral(1), integral(2)]) / integral(0), 1e-7)


@pytest.fixture(scope="module")
def amounts():
    rng = np.random.default_rng(8)
    x = rng.normal(size=6000)
    y = rng.gamma(9, np.exp(0.2 * x))
    return pd.DataFrame({"x": x, "y": y, "spent": y * (rng.uniform(size=len(x)) > 0.1)})


@pytest.mark.parametrize(
    ("formulas", "family"),
    [
        (["truncated(y, lb=0.5, ub=60) ~ x", "sigma ~ x"], "sinhasinh"),
        (["spent ~ x", "hu ~ x"], "sinhasinh"),
        (["log(spent) ~ x", "hu ~ x"], "sinhasinh"),
        (["spent ~ x", "hu ~ x"], "t"),
        (["y ~ x", "alpha ~ x"], "gamma"),
    ],
)
def test_shortcuts_to_centiles_agree_with_every_draws_own(amounts, formulas, family):
    fit = brm(sas.bf(*formulas), amounts, family=family)
    rows, probs = pd.DataFrame({"x": [-2.0, 0.0, 0.5, 3.0]}), [0.03, 0.1, 0.12, 0.5, 0.97]
    found = fit.centiles(rows, probs=probs)
    draws = fit.centiles(rows, probs=probs, summary=False).to_numpy().reshape(-1, len(found))
    limits = np.quantile(draws, [0.025, 0.975], axis=0).T
    np.testing.assert_allclose(found[["lower", "upper"]], limits, atol=2e-4)
    clear = found[found["estimate"] > 0]
    shares = fit.cdf(clear.assign(y=clear["estimate"], spent=clear["estimate"]))["estimate"]
    np.testing.assert_allclose(shares, clear["prob"], atol=1e-6)


@pytest.mark.filterwarnings("ignore:The fit may not be reliable")
@pytest.mark.parametrize("step", [0.25, 1.0, 3.0, 6.0])
def test_a_grid_sum_that_ends_early_matches_the_whole_sum(amounts, step):
    # The tails must be light enough for the sum below to reach all of the variance.
    data = amounts[:300].assign(y=lambda d: step * np.round((20 + d.x * 6) / step))
    fit = brm(f"rounded(y, {step}) ~ x", data, family="t", draws=50)
    mu, sigma, nu = (fit.params(data[:1], summary=False)[p].values for p in ("mu", "sigma", "nu"))
    grid = step * np.arange(-3000, 3000)[:, None, None, None]
    masses = np.diff(stats.t.cdf(grid + step / 2, nu, mu, sigma), axis=0, prepend=0)
    mean = np.sum(grid * masses, axis=0)
    sd = np.sqrt(np.sum((grid - mean) ** 2 * masses, axis=0))
    found = fit.averages(data=data[:1], of=["mean", "sd"], summary=False).to_numpy()
    for own, exact in zip(found.reshape(-1, 2).T, (mean.ravel(), sd.ravel()), strict=True):
        assert np.median(np.abs(own - exact)) < 0.01 * exact.std()
        assert np.quantile(np.abs(own - exact), 0.95) < 0.02 * exact.std()
