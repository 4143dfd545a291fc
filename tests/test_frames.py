import io

import bambi as bmb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import brm, estimate, linear_rows

import bambi_sas as sas
from bambi_sas.bridge.model import parts_of

# Values that every dtype below holds exactly.
CLEAN = linear_rows(150).assign(
    x=lambda d: np.round(d.x * 8) / 8,
    y=lambda d: np.round(d.y * 100),
    b=np.resize([0, 1, 1], 150),
    g=np.resize(np.arange(10), 150),
)[["x", "f", "g", "b", "y"]]
FORMULAS = ("{y} ~ s({x}, k=5) + {f} + (1|{g})", "sigma ~ {b} + {x}")


def scores(data, **names):
    names = {name: f"`{names.get(name, name)}`" for name in CLEAN}
    fit = brm(sas.bf(*(text.format(**names) for text in FORMULAS)), data, draws=500)
    np.testing.assert_allclose(estimate(fit.zscores(data[3:4])), estimate(fit.zscores())[3])
    assert len(repr(fit)) < len(fit._repr_html_())
    return estimate(fit.zscores(data))


@pytest.fixture(scope="module")
def expected():
    return scores(CLEAN)


VARIANTS = {
    "repeated index": CLEAN.set_axis(np.resize(["a", "b"], 150)),
    "multi-index": CLEAN.set_index(["f", "g"], drop=False),
    "nullable": CLEAN.convert_dtypes(),
    "arrow": CLEAN.convert_dtypes(dtype_backend="pyarrow"),
    "narrow": CLEAN.astype({"x": "float32", "y": "int16", "b": bool, "g": "uint8"}),
    "objects": CLEAN.astype(object),
    "float codes": CLEAN.astype({"g": float}),
    "ordered": CLEAN.astype({"f": pd.CategoricalDtype(["a", "z", "b", "c"], ordered=True)}),
    "unordered": CLEAN.astype({"f": pd.CategoricalDtype(["a", "z", "b", "c"])}),
    "polars categories": pl.from_pandas(CLEAN).cast({"f": pl.Categorical}),
    "unused": CLEAN.astype({"g": pd.CategoricalDtype(range(12, -1, -1))}),
    "extra": CLEAN.assign(gaps=np.nan, lists=[[]] * 150),
    "polars": pl.from_pandas(CLEAN),
}


@pytest.mark.parametrize("ordered", [False, True])
def test_a_categoricals_own_order_sets_the_reference(ordered):
    arm = pd.Categorical(
        np.resize(["high", "low", "placebo"], 150), ["placebo", "low", "high"], ordered
    )
    fit = brm("y ~ arm", CLEAN.assign(arm=arm), family="gaussian")
    assert list(fit.summary().index[1:3]) == ["arm[low]", "arm[high]"]
    assert list(fit.effects("arm").contrast) == ["low - placebo", "high - placebo"]


@pytest.mark.parametrize("name", VARIANTS)
def test_frames_as_users_bring_them(name, expected):
    np.testing.assert_array_equal(scores(VARIANTS[name]), expected)


@pytest.mark.parametrize(
    "names",
    [
        {"y": "kg/m² & more", "x": "âge (years)", "f": "a.b", "g": "my-site", "b": "<b>$1$"},
        {"y": "mu", "x": "s", "f": "sigma", "g": "lower", "b": "estimate"},
        {"y": "draw", "x": "a/b", "f": "sigma_b", "g": "c/d"},
        {"x": "samples", "b": "a:", "f": "g_dim"},
        {"y": "yield", "f": "time_offset", "g": "chain", "b": "~"},
        {"g": "site__id", "x": "f_dim", "b": "y_status"},
    ],
)
def test_awkward_names(names, expected):
    np.testing.assert_array_equal(scores(CLEAN.rename(columns=names), **names), expected)


def test_the_users_frame_is_not_changed():
    data = CLEAN.astype({"f": object})
    before = data.copy(deep=True)
    brm("log(y) ~ x + f", data, categorical="g").zscores(data)
    pd.testing.assert_frame_equal(data, before)


def test_dropna_drops_once_across_formulas_and_keeps_labels():
    data = CLEAN.set_axis(np.arange(150) * 10).astype({"b": float})
    data.loc[10, "x"] = data.loc[20, "b"] = np.nan
    with pytest.warns(UserWarning, match="Dropped 2 of 150 rows") as said:
        fit = brm(sas.bf("y ~ x", "sigma ~ b"), data, dropna=True)
    assert len(said) == 1
    pd.testing.assert_frame_equal(fit.zscores(), brm(fit.model.formula, data.dropna()).zscores())
    assert fit.calibration(by="f").n.max() == 148


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        ("y ~ x", {"x": CLEAN.x.mask(CLEAN.index < 2)}, r"missing in 'x' \(2 rows\).*dropna=True"),
        ("y ~ f", {"f": CLEAN.f.replace("a", " ")}, "missing in 'f'"),
        ("y ~ x", {"y": CLEAN.y.mask(CLEAN.index < 1, np.inf)}, "'y' is infinite in 1 row"),
        ("y ~ x", {"x": CLEAN.x.astype(str).str.replace(".", ",")}, "'x' holds text.*decimal"),
        ("y ~ x", {"x": CLEAN.g.astype(str) + " kg"}, "'x' holds text.*'0 kg'"),
        ("y ~ x", {"x": CLEAN.y.astype(str).add("kg").astype("category")}, "'x' holds text"),
        ("y ~ x", {"x": CLEAN.x.astype(object).mask(CLEAN.x < 0, "<0.1")}, "'x' holds.*'<0.1'"),
        ("y ~ x", {"y": CLEAN.f}, "'y' holds text"),
        ("y ~ x", {"x": pd.to_datetime(CLEAN.g)}, "'x' holds datetime"),
        ("y ~ f", {"f": CLEAN.f.replace("a", "B")}, "'f' has levels 'B' and 'b'"),
        ("y ~ (1|f)", {"f": CLEAN.f.replace("a", "b ")}, "'f' has levels 'b' and 'b '"),
        ("y ~ f", {"f": CLEAN.f.replace({"a": "\xe9", "b": "e\u0301"})}, "'f'.*Unicode form"),
        ("y ~ f", {"f": CLEAN.f.replace("a", "b.")}, "'f'.*a full stop"),
        ("y ~ f", {"f": pd.date_range("2020", periods=150).astype(str)}, "'f' has 150 levels"),
        ("log(y) ~ x", {"y": CLEAN.y.mask(CLEAN.index < 90, 250)}, "'y' has the tied value 250 in"),
        ("y ~ x", {"y": 3}, "'y' is constant"),
        ("y ~ s(x)", {"x": 3}, "'x' is constant"),
        ("y ~ x", {"y": (CLEAN.y - 250).mask(CLEAN.index < 90, 0)}, "'y'.*value 0 in 6.%.*hurdle"),
        ("y ~ X", {}, "column 'X'. Did you mean 'x'"),
        ("y ~ log(b)", {}, r"log\(b\) is not finite in 50 rows"),
        ("y ~ x b", {}, "unexpected 'b'"),
        ("y ~ x^2", {}, r"I\(x\*\*2\)"),
        ("y ~ s(x):f", {}, "by=column"),
        ("y ~ s(f)", {}, "'f' is a factor"),
        ("y ~ s(x, b)", {}, "one variable"),
        ("y ~ lg(x)", {}, r"lg\(\).*extra_namespace"),
        ("y ~ I(x - np.mean(x))", {}, "different company"),
        ("y ~ x + y", {}, "both the response and a predictor"),
        ("x", {}, "two sides"),
        ("censored(y, b) ~ x", {}, "'b' must say 'left', 'right' or 'none'"),
        ("weighted(y, x) ~ b", {}, "'x' is negative"),
        ("truncated(y, lb=200) ~ x", {}, "outside its truncation bounds"),
        (sas.bf("y ~ x", "sigam ~ x"), {}, "Did you mean 'sigma'"),
        (sas.bf("y ~ x", "eps ~ x", "eps ~ b"), {}, "two formulas"),
    ],
)
def test_bad_data_is_refused_by_name(formula, change, message):
    with pytest.raises(ValueError, match=message):
        sas.Model(formula, CLEAN.assign(**change))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drawz": 5}, "Did you mean 'draws'"),
        ({"prior": {}}, "Did you mean 'priors'"),
        ({"draws": 0}, "draws must be"),
        ({"family": "gausian"}, "Did you mean 'gaussian'"),
        ({"link": {"sigm": "log"}}, "Did you mean 'sigma'"),
        ({"priors": {"sigma_xx": bmb.Prior("Normal")}}, "Did you mean 'sigma_x'"),
        ({"priors": {"sigma": bmb.Prior("HalfNormal")}}, "'sigma_Intercept'"),
        ({"priors": {"delta": -1}}, "above 0"),
        ({"priors": {"x": 3}}, "must be a bambi.Prior"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        sas.brm(sas.bf("y ~ x", "sigma ~ x"), CLEAN, **options)


def test_no_rows_no_support_and_too_many_levels():
    with pytest.raises(ValueError, match=r"between 0 and 1.*'y'"):
        sas.Model("y ~ x", CLEAN, "beta")
    with pytest.raises(ValueError, match="no rows"):
        sas.Model("y ~ x", CLEAN[:0])
    with pytest.raises(ValueError, match=r"2,000 levels; the limit.*\(1\|f\)"):
        sas.Model("y ~ C(f)", linear_rows(2000).assign(f=[f"id{i}" for i in range(2000)]))


def test_bands_and_declared_codes_are_factors():
    data = CLEAN.assign(
        band=CLEAN.f.map({"a": "15-19", "b": "20-24", "c": "25+"}), g=CLEAN.g.astype(str)
    )
    fit = brm("y ~ band + C(g) + T(f, ref='b'):x", data)
    assert {"band[25+]", "C(g)[9]"} <= set(fit.summary().index)
    np.testing.assert_allclose(estimate(fit.mean(data[:1])), estimate(fit.mean())[:1])


def test_many_age_bands_and_booleans_are_factors():
    age = np.resize(np.arange(0, 75, 5), 150)
    bands = {"text": [f"{a}-{a + 4}" for a in age], "cut": pd.cut(age, np.arange(-1, 75, 5))}
    data = CLEAN.assign(**bands, b=CLEAN.b.astype(bool))
    model = sas.Model("y ~ text + b + (1|cut)", data, categorical="b")
    design = parts_of(model)[0]
    assert [len(design.columns[name].levels) for name in ("text", "b")] == [15, 2]
    assert len(design.groupings["cut"].levels) == 15
    assert len(parts_of(sas.Model("y ~ cut", data))[0].columns["cut"].levels) == 15


def test_a_number_coded_another_way_gets_a_warning():
    with pytest.warns(UserWarning, match="'b' is outside its training range, 0 to 1.*coded"):
        brm("y ~ b", CLEAN).zscores(CLEAN.assign(b=CLEAN.b + 1))


def test_new_rows_in_another_coding_are_refused(growth, growth_fit):
    with pytest.raises(ValueError, match=r"'sex' has 1, 0.*'F', 'M'"):
        growth_fit.zscores(growth[:2].assign(sex=[1, 0]))
    with pytest.raises(ValueError, match="'age' holds text"):
        growth_fit.zscores(growth[:2].assign(age=["30,5", "old"]))
    with pytest.raises(ValueError, match="differ only by case"):
        growth_fit.zscores(growth[:2].assign(site="Site 1"), new_groups="population")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN.to_csv(index=False, sep=";"), {}, "sep=';'"),
        (CLEAN.to_csv(index=False, sep=";", decimal=","), {"sep": ";"}, "decimal=','"),
        (CLEAN.assign(y=(CLEAN.y * 10).map("{:,}".format)).to_csv(index=False), {}, "thousands="),
        ("My study,,,,\n" + CLEAN.to_csv(index=False), {}, "skiprows="),
        (CLEAN.to_csv(index=False) + ",,,,\n", {}, "dropna=True"),
    ],
    ids=["semicolons", "decimal commas", "thousands", "title", "empty row"],
)
def test_spreadsheet_files_read_carelessly_name_their_cause(text, options, message):
    with pytest.raises(ValueError, match=message):
        sas.Model("y ~ x + f", pd.read_csv(io.StringIO(text), **options))


def test_numbered_labels_are_a_factor():
    status = np.resize(["1. Single", "2. Married", "3. Widowed"], 60)
    data = pd.DataFrame({"y": np.random.default_rng(0).normal(size=60), "status": status})
    assert "status[2. Married]" in brm("y ~ status", data, family="gaussian").summary().index
