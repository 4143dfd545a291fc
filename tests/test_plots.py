import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import brm, estimate, fit_at, growth_curve, linear_rows

import bambi_sas as sas


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_centile_curves_are_the_fits_centiles(growth_fit):
    figure = sas.plot_centiles(growth_fit, probs=[0.1, 0.5])
    assert [ax.get_title() for ax in figure.axes] == ["sex = F", "sex = M"]
    assert (figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()) == ("age", "y")
    age, median = figure.axes[1].lines[1].get_data()
    grid = pd.DataFrame({"age": age, "sex": "M"})
    np.testing.assert_allclose(
        median, estimate(growth_fit.centiles(grid, 0.5, new_groups="population"))
    )


def test_a_covariate_in_step_with_x_follows_it():
    data = sas.datasets.partner_ages()
    fit = fit_at(
        "log_ratio(p_age, age) ~ scaled_age", data, "gaussian", Intercept=0, scaled_age=1, sigma=1
    )
    age, median = sas.plot_centiles(fit, "age", probs=[0.5]).axes[0].lines[0].get_data()
    np.testing.assert_allclose(median, age * np.exp((age - data.age.mean()) / data.age.std()))


def test_covariates_of_eps_and_by_reach_every_plot_and_names_stay_text():
    data = linear_rows().rename(columns={"y": r"$\bad$", "f": "_f $^$"})
    fit = brm(sas.bf(r"`$\bad$` ~ s(x, by=`_f $^$`, k=5)", "eps ~ base"), data)
    figures = [
        sas.plot_centiles(fit),
        sas.plot_centiles(fit, "_f $^$"),
        sas.plot_params(fit, "base"),
        sas.plot_params({"$a^$": fit, "b": fit}),
        sas.plot_predictive(fit, {"x": [-1, 1]}, by="_f $^$"),
        sas.plot_worm(fit, "base"),
    ]
    assert [len(figure.axes) for figure in figures] == [3, 1, 4, 8, 6, 4]
    for figure in figures:
        figure.canvas.draw()
    assert np.ptp(figures[2].axes[2].lines[0].get_ydata()) > 0


def test_html_is_escaped():
    fit = fit_at(
        "y ~ `<b>`",
        linear_rows().rename(columns={"x": "<b>"}),
        "gaussian",
        10,
        Intercept=0,
        sigma=1,
        **{"<b>": 1},
    )
    assert "<b>" not in fit._repr_html_()


@pytest.mark.parametrize(
    ("plot", "options"),
    [
        (sas.plot_centiles, {}),
        (sas.plot_params, {"params": "sigma"}),
        (sas.plot_predictive, {"prior": True}),
        (sas.plot_worm, {}),
    ],
)
def test_one_panel_goes_on_the_users_axes(growth_fit, plot, options):
    figure, ax = plt.subplots()
    assert plot(growth_fit, ax=ax, **options) is figure
    assert ax.has_data()


def test_several_panels_refuse_one_axes(growth_fit):
    with pytest.raises(ValueError, match="one panel"):
        sas.plot_worm(growth_fit, "age", ax=plt.gca())


def test_the_predictive_curve_is_a_density_near_the_histogram(growth_fit):
    ax = sas.plot_predictive(growth_fit).axes[0]
    observed, edges, _ = ax.patches[0].get_data()
    predicted = ax.lines[0].get_ydata()
    assert np.sum(predicted * np.diff(edges)) == pytest.approx(1, abs=0.02)
    assert np.sum(np.abs(predicted - observed) * np.diff(edges)) < 0.25


def test_sd_lines_other_points_and_a_path(growth, growth_fit):
    boys = growth.query("sex == 'M'")
    options = {"z": [-2, 0, 2], "ci_prob": None, "xlim": (30, 50), "yscale": "log"}
    (ax,) = sas.plot_centiles(growth_fit, data=boys[:7], path=boys[7:10], **options).axes
    assert [text.get_text() for text in ax.texts] == ["-2 SD", "0 SD", "+2 SD"]
    assert (ax.get_title(), ax.get_xlim(), ax.get_yscale()) == ("sex = M", (30, 50), "log")
    (points,) = ax.collections
    np.testing.assert_array_equal(points.get_offsets(), boys[:7][["age", "y"]])
    np.testing.assert_array_equal(
        ax.lines[-1].get_xydata(), boys[7:10][["age", "y"]].sort_values("age")
    )


def test_curves_are_accurate_where_they_bend():
    age = np.random.default_rng(0).uniform(0, 1, 500) ** 3 * 21
    data = pd.DataFrame({"age": age, "y": np.random.default_rng(1).normal(50, 5, 500)})
    values = {"Intercept": 45, "log(age + 0.05)": 3, "sigma": 1}
    fit = fit_at("y ~ log(age + 0.05)", data, "gaussian", **values)
    line = sas.plot_centiles(fit, probs=0.5).axes[0].lines[0]
    assert np.abs(np.interp(age, *line.get_data()) - 45 - 3 * np.log(age + 0.05)).max() < 0.02


def test_titles_never_overprint():
    names = [f"a_long_covariate_{index}" for index in range(6)]
    data = linear_rows().assign(
        **dict(zip(names, np.random.default_rng(1).normal(size=(6, 200)), strict=True))
    )
    fit = brm(f"y ~ x + f + {' + '.join(names)}", data)
    for figure in (
        sas.plot_centiles(fit),
        sas.plot_centiles(fit, by=names[0], at={"f": ["a", "b"]}),
        sas.plot_params(fit),
    ):
        figure.canvas.draw()
        boxes = [
            text.get_window_extent()
            for text in (*figure.texts, *(ax.title for ax in figure.axes))
            if text.get_text()
        ]
        assert all(
            box.count_overlaps(boxes) == 1 and 0 <= box.x0 < box.x1 <= figure.bbox.x1
            for box in boxes
        )
    assert len(sas.plot_centiles(fit, by=names[0], at={"f": ["a", "b"]}).axes) == 8


def test_bounds_are_marked_and_a_model_is_drawn_from_its_prior():
    model = sas.Model("bounded(y, ub=4) ~ x", linear_rows().assign(y=lambda d: d.y.clip(upper=4)))
    (ax,) = sas.plot_centiles(model, probs=0.5, draws=20, ci_prob=None).axes
    assert len(ax.lines) == 22
    assert "ceiling" in [text.get_text() for text in ax.texts]
    assert max(np.max(line.get_ydata()) for line in ax.lines) == 4


@pytest.mark.parametrize("side", ["left", "right"])
def test_replicates_are_censored_as_the_rows_were(side):
    y, limit = np.random.default_rng(0).normal(size=(2, 3000))
    y, status = (
        (np.maximum(y, -0.5), y < -0.5) if side == "left" else (np.minimum(y, limit), y > limit)
    )
    data = pd.DataFrame({"y": y, "status": np.where(status, side, "none")})
    fit = fit_at("censored(y, status) ~ 1", data, "gaussian", 200, Intercept=0, sigma=1)
    ax = sas.plot_predictive(fit).axes[0]
    observed, edges, _ = ax.patches[0].get_data()
    assert np.sum(np.abs(ax.lines[0].get_ydata() - observed) * np.diff(edges)) < 0.12


def test_skewed_responses_stay_readable():
    data = pd.DataFrame({"y": np.random.default_rng(0).lognormal(3, 2, 1000)})
    ax = sas.plot_predictive(fit_at("log(y) ~ 1", data, "gaussian", 50, Intercept=3, sigma=2)).axes[
        0
    ]
    observed = ax.patches[0].get_data()[0]
    assert observed.max() < 0.1 * observed.sum()


def test_smooths_and_effects_are_the_fits(growth_fit):
    age, curve = sas.plot_smooths(growth_fit).axes[0].lines[1].get_data()
    assert np.ptp(curve - growth_curve(age)) < 0.08
    ax = sas.plot_effects(growth_fit, "sex", probs=[0.1, 0.9]).axes[0]
    found = [ax.lines[2].get_ydata()[0], *ax.lines[1].get_ydata()]
    np.testing.assert_allclose(found, estimate(growth_fit.effects("sex", of=["mean", 0.1, 0.9])))


def test_a_wide_prior_leaves_the_rows_in_view():
    data = linear_rows()
    low, high = sas.plot_centiles(sas.Model("log(y) ~ x", data)).axes[0].get_ylim()
    assert -data.y.max() < low < data.y.min() < data.y.max() < high < 3 * data.y.max()
