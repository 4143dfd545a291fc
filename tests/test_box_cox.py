from pathlib import Path

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from helpers import brm, estimate
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import bambi_sas as sas
from bambi_sas.distribution.box_cox_kernel import box_cox_t
from bambi_sas.distribution.box_cox_law import BoxCoxLaw
from bambi_sas.native import lanes

GAMLSS = pd.read_csv(Path(__file__).parent / "data" / "gamlss_box_cox.csv")
FAMILIES = {
    "bccg": (sas.BCCG, ["mu", "sigma", "nu"]),
    "bct": (sas.BCT, ["mu", "sigma", "nu", "tau"]),
}


def law_of(mu, sigma, nu, *tau):
    return BoxCoxLaw(np.log(mu), np.log(sigma), nu, *np.log(tau))


def box_cox_rows(n=1500, tau=1e6):
    rng = np.random.default_rng(0)
    x, z = rng.uniform(-1, 1, n), stats.t.rvs(tau, size=n, random_state=rng).clip(-9, 9)
    return pd.DataFrame({"x": x, "y": 5000 * np.exp(0.2 * x) * (1 - 0.8 * 0.12 * z) ** (-1 / 0.8)})


@pytest.mark.parametrize("family", FAMILIES)
def test_the_distribution_and_the_law_match_gamlss(family):
    kind, names = FAMILIES[family]
    rows = GAMLSS[GAMLSS.family == family]
    y, p, *values = rows[["quantile", "prob", *names]].to_numpy().T
    dist, law = kind.dist(*values), law_of(*values)
    found = [
        f(dist, x).eval(mode="FAST_COMPILE")
        for f, x in ((pm.logp, y), (pm.logcdf, y), (pm.logccdf, y), (pm.icdf, p))
    ]
    np.testing.assert_allclose(found, [rows.log_density, np.log(p), np.log1p(-p), y], 1e-7, 1e-9)
    np.testing.assert_allclose(law.log_density(y), rows.log_density, atol=1e-6)
    np.testing.assert_allclose(law.score(y), stats.norm.ppf(p), atol=1e-6)
    np.testing.assert_allclose(law.quantile(stats.norm.ppf(p)), y, 1e-6)


@pytest.mark.parametrize("values", [(2, 0.8, 1.5), (2, 0.6, -2), (2, 0.5, 0), (2, 0.5, 1, 3)])
def test_the_truncated_density_integrates_to_one_and_describes_the_draws(values):
    law, dist = law_of(*values), (sas.BCT if values[3:] else sas.BCCG).dist(*values, size=3000)
    mass = integrate.quad(lambda u: np.exp(law.log_density(np.exp(u)) + u), -40, 40, points=[0, 1])
    assert mass[0] == pytest.approx(1, abs=1e-7)
    drawn = pm.draw(dist, random_seed=0, mode="FAST_COMPILE")
    assert stats.kstest(law.score(drawn), "norm").pvalue > 0.01


@given(st.floats(0.01, 1), st.floats(-3, 3).filter(lambda nu: abs(nu) > 1e-3), st.floats(0.2, 500))
def test_the_kernel_allows_for_a_cut_at_any_depth(sigma, nu, tau):
    y = np.linspace(0.5, 2, 40)
    z, kept = (y**nu - 1) / (nu * sigma), stats.t.logcdf(1 / (sigma * abs(nu)), tau)
    expected = stats.t.logpdf(z, tau) + (nu - 1) * np.log(y) - np.log(sigma) - kept
    found = lanes.apply(box_cox_t, [y, 0.0, np.log(sigma), nu, np.log(tau)])
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-10)


def test_it_is_smooth_through_the_lognormal():
    nu, powers = pt.dvector(), np.array([-1e-3, -1e-9, 0, 1e-9, 1e-3])
    log_p = pm.logp(sas.BCCG.dist(2, 0.3, nu), 3.0)
    found, slopes = pm.compile([nu], [log_p, pt.grad(log_p.sum(), nu)], mode="FAST_COMPILE")(powers)
    assert found[2] == pytest.approx(stats.lognorm.logpdf(3, 0.3, scale=2))
    np.testing.assert_allclose(slopes, (found[-1] - found[0]) / 2e-3, atol=1e-3)
    np.testing.assert_allclose(law_of(2, 0.3, powers).log_density(3.0), found, atol=1e-12)


@pytest.mark.parametrize(("family", "tau"), [("bccg", 1e6), ("bct", 5)])
def test_parameters_are_recovered_whatever_the_units(family, tau):
    data = box_cox_rows(tau=tau)
    fit = brm("y ~ x", data, family=family)
    found = fit.summary()
    truth = [np.log(5000), 0.2, 0.12, -0.8, tau][: len(found)]
    assert ((found["mean"] - truth).abs() / found["sd"]).max() < 3
    small = brm("y ~ x", data.assign(y=data.y / 1e6), family=family)
    np.testing.assert_allclose(estimate(small.zscores()), estimate(fit.zscores()), atol=0.03)


@pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")
@pytest.mark.parametrize("family", [sas.bccg, sas.bct])
def test_the_families_work_in_plain_bambi(family):
    data = box_cox_rows(300)
    model = bmb.Model("y ~ x", data, family=family())
    idata = model.fit(
        300, 300, chains=2, inference_method="nutpie", random_seed=0, progressbar=False
    )
    assert float(idata.posterior["x"].mean()) == pytest.approx(0.2, abs=0.04)
    model.predict(idata, kind="response")
    assert float(idata.posterior_predictive["y"].median()) == pytest.approx(data.y.median(), 0.03)


def test_a_charts_columns_are_l_m_and_s():
    fit = brm("y ~ x", box_cox_rows(), family="bccg")
    chart = fit.chart(pd.DataFrame({"x": [-0.5, 0.5]}), z=[-2, 0, 2])
    assert list(chart) == ["x", "mu", "sigma", "nu", "-2 SD", "0 SD", "+2 SD", "z_error"]
    z = ((chart["+2 SD"] / chart.mu) ** chart.nu - 1) / (chart.nu * chart.sigma)
    np.testing.assert_allclose(z, 2, atol=0.02)
