"""A saved fit holds no one's data, and does everything on new rows."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import brm, found_in, linear_rows

import bambi_sas as sas
from bambi_sas.bridge.model import parts_of


def cohort(seed=0, people=150, first=0):
    rng = np.random.default_rng(seed)
    person, n = np.repeat(np.arange(people), 3), 3 * people
    data = pd.DataFrame(
        {
            "age": rng.uniform(20, 80, n),
            "bmi": rng.lognormal(3.2, 0.2, n),
            "dose": rng.exponential(size=n),
            "sex": np.array(["F", "M"])[person % 2],
            "site": [f"clinic {code}" for code in person % 5],
            "person": [f"NHS-{first + code:06d}" for code in person],
            "record": 7_000_001 + 13 * (first + person),
        },
        index=[f"visit-{first + row:05d}" for row in range(n)],
    )
    mu = 3 + np.sin(data.age / 20) + 0.05 * (person % 5) + 0.2 * rng.normal(size=people)[person]
    return data.assign(y=np.exp(rng.normal(mu, 0.2)))


# An odd number of rows has a median that is one of them.
ROWS, NEW = cohort()[:-1], cohort(1, 30, 900).query("22 < age < 78 and 18 < bmi < 35 and dose < 3")
FORMULA = sas.bf(
    "log(y) ~ s(age, by=sex, k=8) + bs(bmi, df=4) + poly(dose, 2) + (1|site) + (1|person)",
    "sigma ~ scale(bmi) + s(dose, k=6) + (1|record)",
)


@pytest.fixture(scope="module")
def fit():
    fit = brm(FORMULA, ROWS, family="gaussian")
    fit.model.predict(fit.idata, "response")
    return fit


@pytest.fixture(scope="module")
def path(fit, tmp_path_factory):
    fit.save(path := tmp_path_factory.mktemp("shared") / "fit.nc", groups=["site"])
    return path


def private(rows):
    numbers = rows[["age", "bmi", "dose", "y", "record"]].assign(log=np.log(rows.y))
    return [*numbers.to_numpy().ravel(), *rows.person, *rows.index]


def test_a_default_file_has_no_value_label_or_id(fit, path, tmp_path):
    assert not found_in(path, private(ROWS))
    assert found_in(path, ["clinic 3"])
    fit.save(tmp_path / "default.nc")
    assert not found_in(tmp_path / "default.nc", [*private(ROWS), *ROWS.site])
    with pytest.raises(ValueError, match=r"next time with save\(path, groups=\['site'\]\)"):
        sas.load(tmp_path / "default.nc").zscores(
            ROWS.drop(columns=["person", "record"]).assign(person=0, record=0)
        )
    fit.save(tmp_path / "whole.nc", data=True)
    assert len(found_in(tmp_path / "whole.nc", private(ROWS))) >= 7 * len(ROWS)


def test_nor_has_an_adapted_one(path, tmp_path):
    sas.load(path).adapt(NEW).save(tmp_path / "adapted.nc")
    assert not found_in(tmp_path / "adapted.nc", private(ROWS) + private(NEW))


def test_saving_and_printing_say_what_it_holds(fit, path, tmp_path, caplog):
    said = "no training rows; the level names of 'sex', 'site'; no levels or effects of 'person'"
    assert said in repr(sas.load(path))
    assert "1|person_sigma" in sas.load(path).summary().index
    fit.save(tmp_path / "people.nc", groups="person")
    assert "Groups of under 10 rows stay out: 150 of 'person'" in caplog.text
    assert sas.load(tmp_path / "people.nc").group_effects().empty
    with pytest.raises(ValueError, match="Did you mean 'person'"):
        fit.save(tmp_path / "people.nc", groups="persons")


def test_it_gives_the_same_answers_on_new_rows(fit, path, tmp_path):
    sas.load(path).save(tmp_path / "again.nc", groups="site")
    loaded, options = sas.load(tmp_path / "again.nc"), {"new_groups": "population"}
    for method in (
        "zscores",
        "centiles",
        "params",
        "mean",
        "calibration",
        "evaluate",
        "chart",
        "averages",
    ):
        found, expected = (getattr(each, method)(NEW[:12], **options) for each in (loaded, fit))
        pd.testing.assert_frame_equal(found, expected, check_exact=True)
    found, expected = (each.adapt(NEW[:12]).zscores(NEW[:12]) for each in (loaded, fit))
    pd.testing.assert_frame_equal(found, expected, atol=0.15)
    with pytest.raises(ValueError, match="'person' has groups that the fit does not hold"):
        loaded.zscores(ROWS)


def test_it_draws_the_same_plots(fit, path):
    loaded = sas.load(path)
    for plot in (sas.plot_params, sas.plot_smooths, lambda x: sas.plot_centiles(x, probs=0.9)):
        found, expected = (plot(each).axes[0].lines[-1].get_data() for each in (loaded, fit))
        np.testing.assert_array_equal(found, expected)
    for plot in (sas.plot_worm, sas.plot_predictive):
        assert plot(loaded, data=NEW, new_groups="population").axes[0].has_data()
    plt.close("all")


@pytest.mark.parametrize(
    "call",
    [
        sas.Fit.zscores,
        sas.Fit.loo,
        sas.Fit.kfold,
        sas.plot_worm,
        sas.plot_predictive,
        lambda fit: fit.model.fit(),
        lambda fit: fit.model.data,
        lambda fit: fit.save("unused.nc", data=True),
    ],
)
def test_what_needs_the_rows_says_how_to_keep_them(path, call):
    with pytest.raises(ValueError, match="data=True"):
        call(sas.load(path))


def test_individuals_as_an_ordinary_factor_are_refused(tmp_path):
    fit = brm("y ~ who", linear_rows().assign(who=[f"id{row % 40}" for row in range(200)]))
    with pytest.raises(ValueError, match=r"'who' has 40 levels.*\(1\|who\)"):
        fit.save(tmp_path / "fit.nc")
    assert not list(tmp_path.iterdir())


def test_no_count_of_rows_makes_a_person_a_site(tmp_path):
    data = linear_rows(630).assign(who=[f"id-{row % 30:03}" for row in range(630)])
    brm("y ~ x + (1|who)", data, family="gaussian").save(path := tmp_path / "fit.nc")
    assert not found_in(path, data.who)
    assert "1|who" not in {name.partition("[")[0] for name in sas.load(path).summary().index}
    with pytest.raises(ValueError, match=r"'who' has 30 levels.*groups=\['who'\]"):
        brm("y ~ x + who", data, family="gaussian").save(path)


def test_a_small_group_stays_out_of_a_named_factor(tmp_path):
    data = linear_rows().assign(g=lambda d: d.g.mask(d.index == 0, "lonely clinic"))
    fit = brm("y ~ x + (x|g)", data, family="gaussian")
    fit.save(path := tmp_path / "fit.nc", groups="g")
    assert not found_in(path, ["lonely clinic"])
    pd.testing.assert_frame_equal(sas.load(path).zscores(data[1:]), fit.zscores(data[1:]))
    with pytest.raises(ValueError, match=r"'lonely clinic'.*under 10 rows were not saved"):
        sas.load(path).zscores(data)


@pytest.mark.parametrize(
    ("right", "named"),
    [("rare", ["rare"]), ("flag", ["flag"]), ("I(x > top)", ["x"]), ("f*pair", ["f", "pair"])],
)
def test_a_level_of_a_few_rows_is_refused_unless_it_is_named(right, named, tmp_path):
    data = linear_rows().assign(rare=["odd"] + ["usual"] * 199, flag=[1] * 4 + [0] * 196)
    data["pair"] = np.where(
        (data.f != "a") & (data.x > 0) | (data.x == data.x[data.f == "a"].min()), "u", "v"
    )
    fit = brm(f"y ~ {right}", data, family="gaussian", extra_namespace={"top": 1.9})
    with pytest.raises(ValueError, match=rf"only \d rows? like .*groups={re.escape(str(named))}"):
        fit.save(tmp_path / "fit.nc")
    fit.save(tmp_path / "fit.nc", groups=named)


def test_ranges_knots_and_priors_do_not_follow_the_extreme_rows():
    def held(oldest):
        rows = ROWS.assign(age=ROWS.age.mask(ROWS.age == ROWS.age.max(), oldest))
        formula = sas.bf("y ~ s(age) + bs(age, df=5)", "eps ~ I(1.1**age)")
        design = parts_of(sas.Model(formula, rows))[0]
        column, (_, smooth, splines, _, _, slope, _) = design.columns["age"], design.terms
        knots = smooth.splines[0].knots, splines.atoms[0].node.state.knots
        # The prior is per SD of its column, which is no one row's.
        prior = slope.default.args["sigma"] * np.std(1.1**rows.age)
        return np.concatenate([column.marks, column.limits, *knots, np.ravel(prior)])

    # Each changes at some ages, but only where the oldest crosses into another cell.
    found = np.array([held(oldest) for oldest in 80 + np.linspace(0, 0.1, 6)])
    assert len(np.unique(found.round(9), axis=0)) <= 2


def test_a_fit_of_format_2_is_shared_without_its_extreme_rows(tmp_path):
    old = sas.load(Path(__file__).parent / "data" / "release_0_2" / "warped.nc")
    old.save(tmp_path / "fit.nc")
    rows, new = old.model.data, sas.load(tmp_path / "fit.nc")
    for fit, is_undone in ((old, True), (new, False)):
        far = parts_of(fit.model)[0].terms[1].splines[0].warp
        powers = np.log((rows.far.max() - far.anchor) / far.scale) / np.log(5)
        assert np.isclose(powers, round(powers), rtol=0, atol=1e-9) == is_undone
    np.testing.assert_allclose(new.zscores(rows).estimate, old.zscores().estimate, atol=0.01)


def test_a_computed_factor_of_individuals_is_refused(tmp_path):
    data = linear_rows(150).assign(number=7700130 + np.arange(150) // 3)
    fit = brm("y ~ x + C(I(number))", data, family="gaussian")
    with pytest.raises(ValueError, match="'number' has 50 levels"):
        fit.save(tmp_path / "fit.nc")


def test_a_small_study_has_far_fewer_landmarks_than_rows():
    marks = parts_of(sas.Model("y ~ x", linear_rows(20)))[0].columns["x"].marks
    assert np.sum(np.abs(np.diff(marks, 2)) > 1e-12) <= 4
