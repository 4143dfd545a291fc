import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from helpers import brm, linear_rows
from scipy import special, stats

import bambi_sas as sas

ROWS = linear_rows(120)
Y = ROWS.y


def exact_loo(t, sigma):
    """Leave-one-out log densities of a line with a flat prior and a known sigma."""
    x = np.column_stack([np.ones(len(t)), ROWS.x])
    hat = x @ np.linalg.pinv(x)
    spare = 1 - np.diag(hat)
    return stats.norm.logpdf((t - hat @ t) / spare, 0, sigma / np.sqrt(spare))


def line(left, sigma, data=ROWS):
    priors = {"sigma": sigma, "common": bmb.Prior("Normal", mu=0, sigma=1000)}
    return brm(f"{left} ~ x", data, family="gaussian", priors=priors)


@pytest.mark.parametrize(
    ("left", "t", "slope"),
    [
        ("log(y)", np.log(Y), 1 / Y),
        ("log10(y)", np.log10(Y), 1 / (Y * np.log(10))),
        ("log1p(y)", np.log1p(Y), 1 / (1 + Y)),
        ("sqrt(y)", np.sqrt(Y), 0.5 / np.sqrt(Y)),
        ("logit(share)", special.logit(ROWS.share), 1 / (ROWS.share * (1 - ROWS.share))),
        ("log_ratio(y, base)", np.log(Y / ROWS.base), 1 / Y),
        ("difference(y, base)", Y - ROWS.base, 1),
    ],
)
def test_loo_matches_the_closed_form(left, t, slope):
    expected = exact_loo(t.to_numpy(), t.std()) + np.log(slope)
    np.testing.assert_allclose(line(left, t.std()).loo().elpd_i, expected, atol=0.03)


def test_kfold_approaches_the_closed_form():
    fit = line("log(y)", 0.3)
    result = fit.kfold(10, progressbar=False)
    assert result.elpd == pytest.approx(np.sum(exact_loo(np.log(Y), 0.3) - np.log(Y)), abs=2)
    assert result.p > 0.5
    with pytest.warns(UserWarning, match="K-fold"):
        table = sas.compare({"kfold": result, "raw": line("y", 1.0)})
    assert table.loc["kfold", "elpd"] == result.elpd


def test_leaving_out_groups_is_harder_than_leaving_out_rows(growth):
    fit = brm("log(y) ~ s(age) + sex + (1|site)", growth[:300], draws=500)
    grouped = fit.kfold(5, group_by="site", progressbar=False)
    assert fit.loo().elpd - 300 < grouped.elpd < fit.loo().elpd - 30
    assert line("y", 1.0).kfold(group_by="f", progressbar=False).n_folds == 3


def test_plain_arviz_agrees_across_scales():
    fits = {
        left: brm(f"{left} ~ x", ROWS, family="gaussian") for left in ("y", "sqrt(y)", "log(y)")
    }
    ours = sas.compare(fits)
    theirs = az.compare({name: fit.idata for name, fit in fits.items()}, round_to="none")
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-4)
    assert list(ours.index) == ["log(y)", "sqrt(y)", "y"]
    for name, fit in fits.items():
        assert ours.loc[name, "elpd"] == pytest.approx(float(fit.loo().elpd_i.sum()))
        np.testing.assert_allclose(fit.loo().pareto_k, az.loo(fit.idata, pointwise=True).pareto_k)
        np.testing.assert_array_equal(fit.idata.observed_data["y"], Y)


def test_other_families_are_sampled_and_compared():
    rng = np.random.default_rng(0)
    data = ROWS.assign(y=rng.gamma(2, np.exp(ROWS.x) / 2))
    fits = {"gamma": brm("y ~ x", data, family="gamma"), "t": brm("y ~ x", data, family="t")}
    assert sas.compare(fits).index[0] == "gamma"
    assert fits["gamma"].summary().loc["alpha", "mean"] == pytest.approx(2, abs=0.5)


def test_fits_of_other_rows_or_columns_are_refused():
    fit = line("y", 1.0)
    with pytest.raises(ValueError, match="different rows"):
        sas.compare({"a": fit, "b": line("y", 1.0, ROWS[::-1])})
    with pytest.raises(ValueError, match="different responses"):
        sas.compare({"a": fit, "b": line("share", 1.0)})


def test_bad_pareto_k_points_to_kfold():
    data = ROWS.assign(y=Y.where(ROWS.index > 0, 300))
    with pytest.warns(UserWarning, match=r"1 row.*kfold"):
        brm("y ~ x", data, family="gaussian").loo()


def test_a_few_zeros_under_sqrt_are_a_floor_and_otherwise_have_no_loo():
    data = ROWS.assign(y=Y.where(ROWS.index > 2, 0))
    assert np.isfinite(brm("sqrt(y) ~ x", data, family="gaussian").loo().elpd)
    with pytest.raises(ValueError, match="'y' is zero in 3 rows"):
        brm("exact(sqrt(y)) ~ x", data, family="gaussian").loo()


def test_rows_whose_weights_leave_no_pareto_k_are_flagged():
    data = ROWS[:30].assign(w=1e7)
    with pytest.warns(UserWarning, match="unreliable for 30 rows"):
        found = brm("counted(y, w) ~ x", data, family="gaussian").loo()
    assert (found.pareto_k > 0.7).all()


def test_r2_follows_weights_and_refuses_censoring():
    data = ROWS.assign(w=1 + 9 * (ROWS.x.abs() > 1), s=np.resize(["none", "right"], len(ROWS)))
    fits = [
        brm(formula, rows, family="gaussian")
        for formula, rows in (
            ("weighted(y, w) ~ x", data),
            ("y ~ x", data.loc[data.index.repeat(data.w)]),
        )
    ]
    weighted, repeated = (fit.model.r2_score(fit.idata, summary=False).mean() for fit in fits)
    assert weighted == pytest.approx(repeated, abs=0.005)
    fit = brm("censored(y, s) ~ x", data, family="gaussian")
    with pytest.raises(ValueError, match="'y' is censored"):
        fit.model.r2_score(fit.idata)


@pytest.mark.filterwarnings("ignore:LOO is unreliable")
def test_macdonalds_decay_example():
    x = np.arange(15)
    data = pd.DataFrame({"x": x, "y": np.exp(np.random.default_rng(1).normal(5.7 - 0.8 * x, 1))})
    fits = {name: brm(f"{name}(y) ~ x", data, family="gaussian") for name in ("sqrt", "log")}
    found = fits["log"].summary().loc[["Intercept", "x"]]
    assert ((found.lower < [5.7, -0.8]) & (found.upper > [5.7, -0.8])).all()
    assert sas.compare(fits).index[0] == "log"

    priors = {
        "common": bmb.Prior("Normal", mu=0, sigma=1),
        "sigma": bmb.Prior("Exponential", lam=1),
    }
    model = sas.Model("sqrt(y) ~ x", data, "gaussian", priors, center_predictors=False)
    drawn = model.prior_predictive(4000, random_seed=0).prior_predictive["y"]
    assert drawn.min() >= 0
    np.testing.assert_allclose(drawn.mean(("chain", "draw")), 1 + x**2 + 2, rtol=0.15)


def test_a_detection_limit():
    data = linear_rows(600)
    data = data.assign(status=np.where(data.y < 2.3, "left", "none"), y=data.y.clip(lower=2.3))
    fit = brm("censored(log(y), status) ~ x", data)
    assert fit.summary().loc["x", "mean"] == pytest.approx(0.3, abs=0.04)
    row = data.index[data.status == "left"][:1]
    below = fit.cdf(data.loc[row], summary=False)
    np.testing.assert_allclose(fit.idata.log_likelihood["y"][..., row], np.log(below))
    assert fit.loo().elpd == pytest.approx(az.loo(fit.idata).elpd)
    assert fit.predict(data.loc[row], 0).min() < 2
    assert fit.calibration()["within"].mean() > 0.8


def test_truncation_is_allowed_for():
    data = linear_rows(1500).query("y > 2.2")
    fit = brm("truncated(log(y), lb=2.2) ~ x", data, priors={"eps": 0, "delta": 1})
    np.testing.assert_allclose(
        fit.summary()["mean"][["Intercept", "x", "sigma"]], [1, 0.3, 0.3], atol=0.04
    )
    assert fit.predict(data[:20], 0).min() >= 2.2


def test_weights_count_as_repeated_rows():
    data = ROWS.assign(w=np.resize([0, 1, 3], len(ROWS)))
    weighted = brm("weighted(log(y), w) ~ x", data)
    repeated = brm("log(y) ~ x", data.loc[data.index.repeat(data.w)]).summary()
    assert ((weighted.summary()["mean"] - repeated["mean"]) / repeated["sd"]).abs().max() < 0.15
    elpd = weighted.loo().elpd_i.to_numpy()
    np.testing.assert_allclose(elpd[data.w == 0], 0, atol=1e-12)
    assert elpd.sum() == pytest.approx(np.sum(data.w * weighted.log_score()), abs=15)
