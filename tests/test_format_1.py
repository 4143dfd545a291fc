"""Files that the first release wrote open whole, and mean what they meant."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import found_in
from scipy import stats

import bambi_sas as sas
from bambi_sas.bridge.model import parts_of

FOLDER = Path(__file__).parent / "data" / "version_1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
pytestmark = pytest.mark.filterwarnings("ignore:Column .* is outside its training range")


@pytest.mark.parametrize("name", EXPECTED)
def test_a_file_gives_the_answers_that_it_gave(name):
    fit, expected = sas.load(FOLDER / f"{name}.nc"), EXPECTED[name]
    assert str(fit.model).replace("     Weights: w counts rows\n", "") == expected["printed"]
    means = fit.summary()["mean"]
    np.testing.assert_allclose(means[list(expected["means"])], list(expected["means"].values()))
    centiles = fit.centiles(pd.DataFrame(expected["new"]), [0.1, 0.8], summary=False)
    (log_likelihood,) = fit.idata.log_likelihood.values()
    if name == "truncated":
        # That release gave NaN for a gamma with one open end.
        draw, rows = fit.idata.posterior.isel(chain=1, draw=0), fit.model.data
        mu, alpha = np.exp(draw["sex"].sel(sex_dim=list(rows.sex))), float(draw["alpha"])
        exact = stats.gamma(alpha, scale=mu / alpha)
        expected = {"log_likelihood": exact.logpdf(rows.y) - exact.logsf(0.2)}
    else:
        np.testing.assert_allclose(centiles[0, :2], expected["centiles"], rtol=1e-8)
    np.testing.assert_allclose(log_likelihood[1, 0], expected["log_likelihood"], 1e-8, 1e-9)
    assert fit.zscores().index[-1] == "p71"


def test_the_first_file_of_all():
    fit = sas.load(FOLDER.with_suffix(".nc"))
    expected = pd.read_csv(FOLDER.parent / "version_1_zscores.csv").drop(columns="estimate")
    pd.testing.assert_frame_equal(fit.zscores().drop(columns="estimate"), expected, rtol=1e-9)
    assert "1|site ~ Normal(mu: 0, sigma: Exponential(lam: 5))" in str(fit.model)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_migrated_fit_saves_again_with_the_same_answers(name, tmp_path):
    fit, new = sas.load(FOLDER / f"{name}.nc"), pd.DataFrame(EXPECTED[name]["new"])
    fit.save(tmp_path / "whole.nc", data=True)
    pd.testing.assert_frame_equal(sas.load(tmp_path / "whole.nc").zscores(), fit.zscores())
    if name != "hsgp":
        fit.save(tmp_path / "shared.nc", groups=list(parts_of(fit.model)[0].groupings))
        # One ward has under 10 rows.
        inside = new.assign(x=new.x.clip(-1, 1)).query("ward != 'w5'")
        found = sas.load(tmp_path / "shared.nc").zscores(inside)
        pd.testing.assert_frame_equal(found, fit.zscores(inside), atol=2e-3)


def test_a_migrated_fit_is_shared_without_its_knots(tmp_path):
    for name in ("smooths", "transforms"):
        fit = sas.load(FOLDER / f"{name}.nc")
        fit.save(tmp_path / "shared.nc")
        rows = fit.model.data[["x", "z", "y"]]
        assert not found_in(tmp_path / "shared.nc", [*rows.to_numpy().ravel(), *np.log(rows.y)])


def test_a_migrated_fit_refits_with_its_old_meaning():
    fit = sas.load(FOLDER / "counts.nc")
    assert "Recorded" not in str(fit.model)
    assert fit.kfold(2, draws=1000, chains=4, progressbar=False).elpd < 0
