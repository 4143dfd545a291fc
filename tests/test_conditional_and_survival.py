import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import brm, fit_at, linear_rows
from scipy import optimize, stats

import bambi_sas as sas
from bambi_sas.plots import empirical

ROWS = linear_rows().assign(f=lambda d: d.f.map({"a": "$a^$", "b": "_b", "c": "c"}))


@pytest.fixture(autouse=True)
def closed():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def known():
    """log(y) is normal, with mean 1 + x / 2 + base + (0, 1, 2 by f) and SD 0.5."""
    values = {"Intercept": 1, "x": 0.5, "base": 1, "f": [1, 2], "sigma": 0.5}
    return fit_at("log(y) ~ x + base + f", ROWS, "gaussian", **values)


def texts(figure):
    figure.canvas.draw()
    return [text.get_text() for text in figure.axes[-1].get_legend().get_texts()]


def curves(figure, width):
    lines = figure.axes[0].lines
    return [line.get_data() for line in lines if line.get_linewidth() == width]


def lifetimes(rows, seed=0):
    """log(time) is normal, with mean 1 + x and SD 0.6. Rows drop out at random."""
    rng = np.random.default_rng(seed)
    x, ends = rng.normal(0, 0.7, rows), rng.uniform(1, 12, rows)
    time = np.exp(1 + x + 0.6 * rng.normal(size=rows))
    return pd.DataFrame({"x": x, "time": np.minimum(time, ends), "lost": 1 * (ends < time)}).assign(
        arm=np.where(x > 0, "$hi^$", "_lo"), w=rng.integers(1, 4, rows)
    )


def truth(left, data):
    return fit_at(f"{left} ~ x", data, "gaussian", Intercept=1, x=1, sigma=0.6)


def test_each_quantity_is_the_lognormals(known):
    wanted = ["mean", "sd", 0.9, sas.above(20)]
    figure = sas.plot_conditional(known, "x", "f", wanted, at={"base": 1.25})
    assert figure.get_suptitle() == "at base = 1.25"
    for index, panel in enumerate(figure.axes):
        assert len(panel.lines) == 3
        for level, line in enumerate(panel.lines):
            law = stats.lognorm(0.5, scale=np.exp(2.25 + line.get_xdata() / 2 + level))
            expected = [law.mean(), law.std(), law.ppf(0.9), law.sf(20)][index]
            np.testing.assert_allclose(line.get_ydata(), expected, rtol=1e-3, atol=1e-6)


def test_a_factors_points_are_dodged_and_its_names_stay_text(known):
    figure = sas.plot_conditional(known, "f", "x", "median", at={"x": [-1, 1], "base": 1})
    (left, low), (right, high) = (line.get_data() for line in figure.axes[0].lines)
    np.testing.assert_allclose([low, high], np.exp([[1.5, 2.5, 3.5], [2.5, 3.5, 4.5]]), 1e-6)
    np.testing.assert_allclose([left + 0.08, right - 0.08], [[0, 1, 2]] * 2, atol=1e-9)
    assert texts(figure) == ["-1", "1"]
    assert [x.get_text() for x in figure.axes[0].get_xticklabels()] == ["$a^$", "_b", "c"]
    assert texts(sas.plot_conditional(known, "x", "f")) == ["$a^$", "_b", "c"]


def test_a_loaded_fits_bars_are_the_populations(growth_fit, tmp_path):
    growth_fit.save(tmp_path / "fit.nc")
    panel = sas.plot_conditional(sas.load(tmp_path / "fit.nc"), "sex", at={"age": 30}).axes[0]
    rows = pd.DataFrame({"age": 30, "sex": ["F", "M"]})
    expected = growth_fit.averages(rows, by="sex", new_groups="population")[["lower", "upper"]]
    np.testing.assert_allclose(
        np.array(panel.collections[0].get_segments())[..., 1], expected, 0.01
    )
    assert panel.get_title() == "at age = 30, over the population of site"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": "z"}, "'z'"),
        ({"x": "x", "by": "g"}, "Unknown covariate in by= 'g'"),
        ({"x": "f", "by": "f"}, "'f' runs along the x axis"),
        ({"x": "x", "of": "mode"}, "of= takes"),
    ],
)
def test_a_conditional_plot_refuses_what_it_cannot_draw(known, options, message):
    with pytest.raises(ValueError, match=message):
        sas.plot_conditional(known, **options)


def test_survival_is_standardised_over_weighted_rows_and_drawn_over_scipys():
    data = lifetimes(1500)
    figure = sas.plot_survival(truth("log(time) | cens(lost) + weights(w)", data), "arm")
    assert [text.split(" (")[0] for text in texts(figure)[:2]] == ["arm = $hi^$", "arm = _lo"]
    drawn = zip(data.groupby("arm"), curves(figure, 2), curves(figure, 0.9), strict=True)
    for (_, own), (times, model), (falls, steps) in drawn:
        own = own.loc[own.index.repeat(own.w)]
        expected = stats.lognorm.sf(times[:, None], 0.6, scale=np.exp(1 + own.x)).mean(axis=1)
        np.testing.assert_allclose(model, expected, atol=0.003)
        scipys = stats.ecdf(stats.CensoredData.right_censored(own.time, own.lost)).sf
        np.testing.assert_allclose(steps, scipys.evaluate(falls), atol=1e-9)


def test_with_late_entry_a_true_model_follows_the_steps():
    data = lifetimes(12_000)
    # Entry depends on the covariate, so those at risk are no sample of one population.
    data["entry"] = np.where(np.arange(len(data)) % 3, np.exp(data.x + 0.8), 0.4).clip(0.4)
    data = data[data.time > data.entry]
    fit = truth("log(time) | cens(lost) + trunc(lb=entry)", data)
    figure = sas.plot_survival(fit, until=8)
    ((times, model),), ((falls, steps),) = curves(figure, 2), curves(figure, 0.9)
    np.testing.assert_allclose(model, np.interp(times, falls, steps), atol=0.025)
    deaths = data.time[(data.lost == 0) & (data.time < 1.5)]
    by_hand = np.prod([1 - 1 / np.sum((data.entry <= t) & (data.time >= t)) for t in deaths])
    assert steps[falls < 1.5][-1] == pytest.approx(by_hand)
    with pytest.raises(ValueError, match="give 'entry' one value"):
        sas.plot_survival(fit, data=data[["x", "entry"]])


def test_turnbulls_curve_is_the_isotonic_regression_of_current_status():
    rng = np.random.default_rng(0)
    visit = np.sort(rng.uniform(0.1, 3, 60))
    is_over = rng.exponential(size=60) < visit
    limits = np.where(is_over, -np.inf, visit), np.where(is_over, visit, np.inf)
    falls, shares = empirical.turnbull(*limits, np.ones(60))
    expected = 1 - optimize.isotonic_regression(is_over).x
    np.testing.assert_allclose(shares, expected[np.searchsorted(visit, falls)], atol=0.005)


def test_left_censored_rows_get_turnbulls_curve():
    data = lifetimes(2000).assign(
        status=lambda d: np.select([d.time < 1, d.lost == 1], ["left", "right"], "none")
    )
    figure = sas.plot_survival(
        truth("censored(log(time), status)", data.assign(time=data.time.clip(1)))
    )
    ((falls, steps),) = curves(figure, 0.9)
    assert texts(figure)[-1] == "Turnbull"
    np.testing.assert_allclose(
        steps[1:], stats.lognorm.sf(falls[1:], np.hypot(0.6, 0.7), scale=np.e), atol=0.04
    )


def test_a_fit_with_no_rows_draws_the_rows_that_it_is_given(tmp_path):
    data = lifetimes(200)
    fit = brm("log(time) | cens(lost) ~ x", data, family="gaussian")
    fit.save(tmp_path / "fit.nc")
    loaded = sas.load(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="pass rows of your own"):
        sas.plot_survival(loaded)
    with pytest.raises(ValueError, match="'lost'"):
        sas.plot_survival(loaded, data=data[["x", "time"]])
    figure = sas.plot_survival(loaded, data=data[["x"]], until=5)
    assert not curves(figure, 0.9)
    band = figure.axes[0].collections[0].get_paths()[0].vertices
    expected = fit.averages(of=sas.above(5))[["lower", "upper"]].to_numpy()[0]
    np.testing.assert_allclose(np.unique(band[band[:, 0] == 5, 1]), expected, atol=0.01)
