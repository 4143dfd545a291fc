"""Bambi's and ArviZ's own tools, on our model and on our family."""

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from helpers import brm, estimate, linear_rows

import bambi_sas as sas

ROWS = linear_rows()
pytestmark = pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")


@pytest.fixture(scope="module")
def fit():
    return brm(sas.bf("log_ratio(y, base) ~ x", "sigma ~ f"), ROWS, priors={"delta": 1})


def test_predict_and_log_likelihood_are_on_the_users_scale(fit):
    new = ROWS[:5]
    idata = fit.model.predict(fit.idata, "response", new, inplace=False, random_seed=3)
    np.testing.assert_array_equal(idata.posterior_predictive["y"], fit.predict(new, 3))
    np.testing.assert_allclose(idata.posterior["mu"], fit.params(new, summary=False)["mu"])
    np.testing.assert_allclose(idata.posterior["response_mean"], fit.mean(new, summary=False))
    assert "mu" not in fit.idata.posterior
    log_p = fit.model.compute_log_likelihood(fit.idata, new, inplace=False).log_likelihood["y"]
    np.testing.assert_allclose(np.log(np.exp(log_p).mean(("chain", "draw"))), fit.log_score(new))


def test_interpret_gives_the_mean_response(fit):
    table = bmb.interpret.predictions(fit.model, fit.idata, {"x": [0.0, 1.0]}).summary
    expected = fit.mean(table, summary=False).mean(("chain", "draw")).to_numpy()
    np.testing.assert_allclose(table["estimate"], expected)
    change = bmb.interpret.comparisons(fit.model, fit.idata, {"x": [0.0, 1.0]}, "f").summary
    np.testing.assert_allclose(change["estimate"].abs(), np.diff(expected)[0], rtol=0.1)
    location = bmb.interpret.predictions(fit.model, fit.idata, {"x": [0.0]}, target="mu").summary
    assert location["estimate"][0] == pytest.approx(fit.summary().loc["Intercept", "mean"])


def test_r2_and_arviz_plots(fit):
    residual = ROWS.y - estimate(fit.mean())
    r2 = np.var(ROWS.y - residual) / (np.var(ROWS.y - residual) + np.var(residual))
    assert fit.model.r2_score(fit.idata, summary=False).mean() == pytest.approx(r2, abs=0.05)
    idata = fit.model.predict(fit.idata, "response", inplace=False)
    assert "y" in az.plot_ppc_dist(idata).data
    assert "sigma_f" in fit.model.plot_priors(draws=200).data


def test_summary_uses_arvizs_labels_and_numbers(growth_fit):
    ours = growth_fit.summary()
    theirs = az.summary(growth_fit.idata, ci_prob=0.95, ci_kind="eti", round_to="none")
    assert list(ours.index) == list(theirs.index)
    np.testing.assert_allclose(
        ours[["mean", "sd", "lower", "upper"]], theirs.iloc[:, :4], rtol=1e-3
    )
    np.testing.assert_allclose(ours[["ess_bulk", "r_hat"]], theirs[["ess_bulk", "r_hat"]])


def test_priors_win_in_every_spelling_and_are_printed():
    tight = bmb.Prior("Normal", mu=0.7, sigma=0.001)
    formula = sas.bf("y ~ x + s(base) + (1|g)", "sigma ~ x")
    for priors in ({"sigma_x": tight}, {"sigma": {"x": tight}}):
        model = sas.Model(formula, ROWS, priors=priors | {"eps": 0})
        model.set_priors({"s(base)_sigma": bmb.Prior("Exponential", lam=7)})
        for line in ("sigma_x ~ Normal(mu: 0.7, sigma: 0.001)", "eps = 0", "Exponential(lam: 7)"):
            assert line in str(model)
    assert all(f"{name} ~ " in str(model) for name in ("Intercept", "1|g", "delta"))
    found = sas.Fit(model, model.fit(random_seed=0, progressbar=False)).summary()
    assert found.loc["sigma_x", "mean"] == pytest.approx(0.7, abs=0.002)
    assert "eps" not in found.index


def test_aliases_and_other_links():
    model = sas.Model(sas.bf("y ~ x", "sigma ~ 1"), ROWS, link={"mu": "log", "sigma": "identity"})
    model.set_alias({"mu": {"x": "slope"}})
    fit = sas.Fit(model, model.fit(random_seed=0, progressbar=False))
    assert fit.summary().loc["slope", "mean"] == pytest.approx(0.3, abs=0.1)
    sigma = estimate(fit.params(ROWS[:1]))[1]
    assert sigma == pytest.approx(float(fit.idata.posterior["sigma_Intercept"].median()))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("pymc", {"chains": 2, "cores": 1, "draws": 300, "tune": 300}),
        ("laplace", {}),
        ("vi", {"n": 20_000}),
    ],
)
def test_other_inference_methods(method, options):
    # Second derivatives of the sinh-arcsinh compile slowly, and have a test of their own.
    family = "sinhasinh" if method == "pymc" else "gaussian"
    expected = brm("log(y) ~ x", ROWS, family=family)
    fit = brm("log(y) ~ x", ROWS, family=family, inference_method=method, **options)
    assert np.abs(estimate(fit.zscores()) - estimate(expected.zscores())).mean() < 0.15
    np.testing.assert_array_equal(fit.idata.observed_data["y"], ROWS.y)


@pytest.mark.parametrize("others", [(), ("sigma ~ age", "eps ~ age", "delta ~ age")])
def test_the_family_in_plain_bambi_with_a_large_response(others):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=500), "age": rng.uniform(15, 65, 500)})
    data["y"] = rng.normal(5000 + 300 * data.x, 800)
    model = bmb.Model(bmb.Formula("y ~ x", *others), data, family=sas.sinhasinh())
    idata = model.fit(inference_method="nutpie", chains=4, random_seed=0, progressbar=False)
    assert az.rhat(idata).to_dataset().to_dataarray().max() < 1.01
    assert "x" in model.compute_log_prior(idata, inplace=False).log_prior
    model.predict(idata, kind="response")
    drawn = idata.posterior_predictive["y"]
    assert float(drawn.mean()) == pytest.approx(data.y.mean(), abs=25)
    assert float(drawn.std()) == pytest.approx(data.y.std(), rel=0.03)
    model.compute_log_likelihood(idata)
    assert az.loo(idata).elpd / 500 == pytest.approx(-np.log(800) - 1.42, abs=0.06)


def test_a_partial_link_merges_with_the_defaults():
    family = sas.sinhasinh({"mu": "log"})
    plain = bmb.Model("y ~ x", ROWS, family=sas.sinhasinh(), link={"mu": "log"}).family
    for links in (family.link, plain.link):
        assert [link.name for link in links.values()] == ["log", "log", "identity", "log"]
    sas.Model("y ~ x", ROWS, family, link="identity")
    assert family.link["mu"].name == "log"
