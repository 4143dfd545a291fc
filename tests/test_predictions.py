import numpy as np
import pandas as pd
import pymc as pm
import pytest
from helpers import estimate, fit_at, linear_rows
from scipy import integrate, special, stats

import bambi_sas as sas

ROWS = linear_rows(40)
ONE = ROWS.iloc[[0]]
SHAPED = {"Intercept": 0.4, "sigma": 0.5, "eps": 0.4, "delta": 0.8}
asinh = sas.Transform(np.arcsinh, np.sinh, lambda y: -0.5 * np.log1p(y**2))


def shaped_quantile(z, mu=0.4, sigma=0.5, eps=0.4, delta=0.8):
    return mu + sigma * delta * np.sinh((np.arcsinh(z) - eps) / delta)


def test_gaussian_on_log_is_lognormal():
    fit = fit_at("log(y) ~ x", ROWS, "gaussian", Intercept=1, x=0.3, sigma=0.6)
    mu = 1 + 0.3 * ROWS.x
    exact = stats.lognorm(0.6, scale=np.exp(mu))
    np.testing.assert_allclose(fit.log_score(ROWS), exact.logpdf(ROWS.y))
    np.testing.assert_allclose(estimate(fit.mean()), np.exp(mu + 0.18))
    np.testing.assert_allclose(estimate(fit.cdf()), exact.cdf(ROWS.y))
    np.testing.assert_allclose(estimate(fit.centiles(probs=0.9)), exact.ppf(0.9))


@pytest.mark.parametrize(
    ("left", "inverse"),
    [
        ("y", lambda x: x),
        ("log(y)", np.exp),
        ("log10(y)", lambda x: 10**x),
        ("exact(log1p(y))", np.expm1),
        ("sqrt(y)", np.square),
        ("logit(share)", special.expit),
        ("log_ratio(y, base)", lambda x: ROWS.base[0] * np.exp(x)),
        ("difference(y, base)", lambda x: ROWS.base[0] + x),
    ],
)
def test_centiles_means_and_scores_describe_the_draws(left, inverse):
    fit, probs = fit_at(f"{left} ~ 1", ROWS, draws=40_000, **SHAPED), [0.001, 0.03, 0.5, 0.97]
    mean = integrate.quad(lambda z: inverse(shaped_quantile(z)) * stats.norm.pdf(z), -15, 15)[0]
    assert estimate(fit.mean(ONE))[0] == pytest.approx(mean, rel=1e-7)
    drawn = fit.predict(ONE, random_seed=0).values.ravel()
    centiles = estimate(fit.centiles(ONE, probs))
    assert drawn.mean() == pytest.approx(mean, abs=4 * drawn.std() / 200)
    np.testing.assert_allclose([(drawn < c).mean() for c in centiles], probs, atol=0.007)
    at_centiles = ROWS.iloc[[0] * 4].assign(y=centiles, share=centiles)
    np.testing.assert_allclose(estimate(fit.zscores(at_centiles)), stats.norm.ppf(probs), atol=1e-7)


@pytest.mark.parametrize("mu", [-1.0, 0.0, 0.5, 20.0])
def test_a_square_is_a_noncentral_chi_square(mu):
    fit = fit_at("sqrt(y) ~ 1", ROWS, "gaussian", Intercept=mu, sigma=1)
    probs = np.array([1e-6, 0.03, 0.5, 0.97, 1 - 1e-9])
    np.testing.assert_allclose(
        estimate(fit.centiles(ONE, probs)), stats.ncx2.ppf(probs, 1, mu**2), 1e-6
    )
    np.testing.assert_allclose(estimate(fit.cdf()), stats.ncx2.cdf(ROWS.y, 1, mu**2), 1e-6, 1e-30)
    np.testing.assert_allclose(fit.log_score(), stats.ncx2.logpdf(ROWS.y, 1, mu**2))


@pytest.mark.parametrize(
    ("family", "values", "exact"),
    [
        ("t", {"sigma": 0.3, "nu": 4}, stats.t(4, 0.2, 0.3)),
        ("gamma", {"alpha": 3}, stats.gamma(3, scale=np.exp(0.2) / 3)),
        ("beta", {"kappa": 9}, stats.beta(9 * special.expit(0.2), 9 * special.expit(-0.2))),
        ("lognormal", {"sigma": 0.5}, stats.lognorm(0.5, scale=np.exp(0.2))),
        ("exponential", {}, stats.expon(scale=np.exp(0.2))),
        ("weibull", {"alpha": 2}, stats.rayleigh(scale=np.exp(0.2) / np.sqrt(np.pi / 2))),
        ("wald", {"lam": 2}, stats.invgauss(np.exp(0.2) / 2, scale=2)),
        ("laplace", {"b": 2}, stats.laplace(0.2, 2)),
        ("asymmetriclaplace", {"b": 2, "kappa": 1.5}, stats.laplace_asymmetric(1.5, 0.2, 0.5)),
        ("exgaussian", {"sigma": 0.2, "nu": 0.4}, stats.exponnorm(2, 0.2, 0.2)),
    ],
)
def test_each_family_agrees_with_scipy_and_with_its_pymc_model(family, values, exact):
    fit = fit_at("share ~ 1", ROWS, family, Intercept=0.2, **values)
    np.testing.assert_allclose(fit.log_score(), exact.logpdf(ROWS.share))
    np.testing.assert_allclose(estimate(fit.cdf()), exact.cdf(ROWS.share))
    np.testing.assert_allclose(estimate(fit.centiles(ONE, [0.1, 0.9])), exact.ppf([0.1, 0.9]))
    assert estimate(fit.mean(ONE))[0] == pytest.approx(exact.mean())
    fit.model.build()
    graph = fit.model.backend.model
    fixed = {graph[name]: np.float64(value) for name, value in {"Intercept": 0.2, **values}.items()}
    log_p = pm.logp(graph["share"], ROWS.share.to_numpy()).eval(fixed, mode="FAST_COMPILE")
    np.testing.assert_allclose(fit.log_score(), log_p, rtol=1e-6)


def test_z_scores_stay_accurate_far_out():
    far = pd.DataFrame({"y": shaped_quantile(np.array([-500.0, -40, 40, 500]))})
    found = estimate(fit_at("y ~ 1", ROWS, **SHAPED).zscores(far))
    np.testing.assert_allclose(found, [-500, -40, 40, 500])
    # A gamma with alpha = 1 is the exponential, whose log survival is -y.
    y = np.array([20.0, 700, 5000])
    gamma = fit_at("y ~ 1", ROWS, "gamma", Intercept=0, alpha=1).zscores(pd.DataFrame({"y": y}))
    np.testing.assert_allclose(estimate(gamma), -special.ndtri_exp(-y), rtol=1e-5)


@pytest.mark.parametrize(
    ("left", "family", "values"),
    [
        ("log(y)", "sinhasinh", {"eps": 0, "delta": 0.499}),
        ("log1p(y)", "t", {"nu": 100}),
        ("sqrt(y)", "t", {"nu": 1.9}),
    ],
)
def test_an_infinite_mean_is_reported(left, family, values):
    fit = fit_at(f"{left} ~ 1", ROWS, family, Intercept=0, sigma=0.01, **values)
    with pytest.warns(UserWarning, match="infinite"):
        assert fit.mean(ONE).iloc[0].tolist() == [np.inf] * 3


def test_a_mean_that_comes_from_far_in_the_tail():
    fit = fit_at("log(y) ~ 1", ROWS, "gaussian", Intercept=0, sigma=9)
    assert estimate(fit.mean(ONE))[0] == pytest.approx(np.exp(40.5))


def test_a_transform_of_ones_own():
    fit = sas.brm("asinh(y) ~ 1", ROWS, family="gaussian", priors={"sigma": 0.5}, random_seed=0)
    mu = fit.idata.posterior["Intercept"].values.ravel()
    exact = stats.johnsonsu(-mu / 0.5, 1 / 0.5)
    assert fit.log_score(ONE)[0] == pytest.approx(np.log(exact.pdf(ROWS.y[0]).mean()))
    assert estimate(fit.mean(ONE))[0] == pytest.approx(np.median(exact.mean()))


def test_exact_log1p_centiles_can_go_down_to_minus_one():
    data = pd.DataFrame({"y": [0.0, 0, 1, 2, 5, 9, 3, 4]})
    fit = fit_at("exact(log1p(y)) ~ 1", data, "gaussian", Intercept=0.5, sigma=3)
    assert -1 < estimate(fit.centiles(data[:1], 1e-6))[0] < -0.999
    np.testing.assert_allclose(estimate(fit.zscores())[:2], -0.5 / 3)


def test_truncated_predictions():
    fit = fit_at("truncated(y, lb=0.5, ub=20) ~ 1", ROWS, "gaussian", 4000, Intercept=1, sigma=2)
    exact = stats.truncnorm(-0.25, 9.5, 1, 2)
    np.testing.assert_allclose(fit.log_score(), exact.logpdf(ROWS.y))
    np.testing.assert_allclose(estimate(fit.cdf()), exact.cdf(ROWS.y))
    np.testing.assert_allclose(estimate(fit.centiles(ONE, [0.01, 0.9])), exact.ppf([0.01, 0.9]))
    assert estimate(fit.mean(ONE))[0] == pytest.approx(exact.mean())
    assert stats.kstest(fit.predict(ONE, 0).values.ravel(), exact.cdf).pvalue > 0.01


def test_a_row_gets_one_answer(growth, growth_fit):
    for method in (growth_fit.zscores, growth_fit.mean, growth_fit.params, growth_fit.centiles):
        training = method().loc[[7]]
        pd.testing.assert_frame_equal(method(growth.iloc[[7]]), training, rtol=1e-10)
        pd.testing.assert_frame_equal(method(growth.iloc[30::-1]).loc[[7]], training, rtol=1e-10)


def test_tables_and_draws_have_the_documented_shape(growth, growth_fit):
    rows = growth[:3].set_axis(["b", "a", "b"])
    table = growth_fit.centiles(rows, [0.9, 0.1], ci_prob=0.5)
    assert list(table) == ["age", "sex", "site", "prob", "estimate", "lower", "upper"]
    assert list(table.index) == list("bbaabb")
    draws = growth_fit.centiles(rows, [0.9, 0.1], summary=False)
    assert draws.dims == ("chain", "draw", "__obs__", "prob")
    expected = draws.quantile([0.25, 0.75], ("chain", "draw")).values.reshape(2, -1)
    np.testing.assert_allclose(table[["lower", "upper"]].T, expected)
    assert list(growth_fit.params(rows, summary=False)) == ["mu", "sigma", "eps", "delta"]
    assert growth_fit.predict(rows, 1).equals(growth_fit.predict(rows, 1))
    assert growth_fit.predict(rows).dims == ("chain", "draw", "__obs__")
    assert growth_fit.cdf(rows, summary=False).max() < 1


def test_a_result_too_large_for_memory_is_refused(growth, growth_fit):
    with pytest.raises(ValueError, match=r"1,000,000 rows would take 32 GB.*fewer rows"):
        growth_fit.predict(growth.sample(10**6, replace=True, random_state=0))


def test_a_local_function_outlives_its_scope_and_the_frame():
    def make(data):
        def s2(x):
            return x**2

        return sas.brm("y ~ s2(x)", data, random_seed=0)

    data = linear_rows()
    fit = make(data)
    before = fit.zscores()
    data.loc[:, ["x", "y"]] = 0.0
    pd.testing.assert_frame_equal(fit.zscores(), before)
    pd.testing.assert_frame_equal(fit.zscores(linear_rows()), before)
