"""``s(x, monotone=)`` and ``mo(x)``."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from helpers import brm, estimate, flat
from scipy import special

import bambi_sas as sas

UP, DOWN = "s(x, monotone='increasing')", "s(x, monotone='decreasing')"
GRID = pd.DataFrame({"x": np.linspace(-0.5, 1.5, 81)})
pytestmark = pytest.mark.filterwarnings("ignore:Column 'x' is outside")


def rows(curve, n=600, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(size=n)
    data = pd.DataFrame({"x": x, "f": rng.choice(["a", "b"], n), "w": rng.lognormal(0, 0.5, n)})
    return data.assign(y=curve(x) + rng.normal(0, 0.2, n), level=(5 * x).astype(int))


def test_every_draw_is_monotone_for_each_level_and_parameter_and_beyond_the_data(tmp_path):
    data = rows(lambda x: np.sin(4 * x))
    formula = sas.bf("surveyed(y, w) ~ s(x, by=f, monotone='increasing')", f"sigma ~ {DOWN}")
    brm(formula, data, family="gaussian").save(tmp_path / "fit.nc")
    for level in "ab":
        found = sas.load(tmp_path / "fit.nc").params(GRID.assign(f=level), summary=False)
        assert np.diff(found.mu).min() > -1e-12 and np.diff(found.sigma).max() < 1e-12


def test_a_line_stays_straight_and_a_plateau_level():
    line = brm(f"y ~ {UP}", rows(lambda x: x), family="gaussian")
    inside = GRID[GRID.x.between(0, 1)]
    assert np.abs(estimate(line.mean(inside)) - inside.x).max() < 0.04
    assert line.summary().loc[f"{UP}_trend", "mean"] == pytest.approx(1, abs=0.06)
    plateau = brm(f"y ~ {DOWN}", rows(lambda x: -2 * np.minimum(x, 0.5)), family="gaussian")
    fall = plateau.effects({"x": [0.7, 0.98]}, GRID[:1]).iloc[0]
    assert fall["estimate"] > -0.03 and fall["upper"] > -1e-12
    assert not line.diagnostics.problems + plateau.diagnostics.problems


def test_mo_has_the_posterior_of_brmss_prior():
    """By importance sampling from that prior, which is quick with one small table of rows."""
    data, rng = rows(lambda x: 0.2 * (x > 0.5), 60), np.random.default_rng(1)
    priors = {"mo(level)": bmb.Prior("Normal", sigma=0.1), "sigma": 0.2}
    fit = brm("y ~ 0 + mo(level)", data, family="gaussian", priors=priors)
    steps = 4 * rng.normal(0, 0.1, (200_000, 1)) * rng.dirichlet(np.ones(4), 200_000)
    heights = np.pad(steps.cumsum(axis=1), [(0, 0), (1, 0)])[:, data.level]
    shares = special.softmax(-0.5 * np.sum((heights - data.y.to_numpy()) ** 2, axis=1) / 0.04)
    drawn = flat(fit, "mo(level)_steps")
    np.testing.assert_allclose(drawn.mean(axis=0), shares @ steps, atol=0.005)
    np.testing.assert_allclose(flat(fit, "mo(level)"), drawn.mean(axis=1))


def test_mo_follows_a_categoricals_order_for_each_level_of_a_factor(tmp_path):
    data = rows(lambda x: x**3)
    names = ["none", "low", "some", "high", "all"]
    data["dose"] = pd.Categorical.from_codes(data.level, names, ordered=True)
    data["y"] *= np.where(data.f == "a", 1, -1)
    fit = brm(sas.bf("y ~ f + mo(dose):f", "sigma ~ mo(level)"), data)
    fit.save(tmp_path / "fit.nc")
    for level, sign in (("a", 1), ("b", -1)):
        grid = pd.DataFrame({"dose": names, "f": level, "level": range(5)})
        heights = sign * sas.load(tmp_path / "fit.nc").params(grid, summary=False).mu
        assert np.diff(heights).min() > -1e-12
        truth = (np.arange(5) / 5 + 0.1) ** 3
        np.testing.assert_allclose(heights.mean(("chain", "draw")), truth, atol=0.08)
    assert fit.effects("dose").contrast.tolist()[0] == "low - none"


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("s(x, monotone='up')", "'increasing' or 'decreasing'"),
        ("s(x, monotone='increasing', period=1)", "no period"),
        ("t2(x, w, monotone='increasing')", "Can't use"),
        ("mo(f)", "ordered=True"),
        ("mo(x)", "for a measurement"),
        ("mo(level + 1)", "takes one column"),
        ("(mo(level)|f)", "not in a group effect"),
    ],
)
def test_bad_terms_are_refused(right, message):
    with pytest.raises(ValueError, match=message):
        sas.Model(f"y ~ {right}", rows(np.sin))
