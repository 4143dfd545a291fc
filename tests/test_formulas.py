"""A formula means what it would in R, or in Python inside a call, or it is refused."""

import numpy as np
import pandas as pd
import patsy
import pytest
from helpers import brm, estimate, linear_rows
from hypothesis import given, settings
from hypothesis import strategies as st

import bambi_sas as sas
from bambi_sas.bridge.model import parts_of
from bambi_sas.design import defaults

ROWS = linear_rows(240).assign(
    z=lambda d: d.base - 1,
    w=lambda d: np.cos(7 * d.x),
    h=np.resize(["Crohn's", "well"], 240),
    k=np.resize(["u", "u", "v", "v", "t", "t"], 240),
)
X, Z, W = ROWS.x, ROWS.z, ROWS.w


def columns(right, data=ROWS, **options):
    """Return each term's columns, by name."""
    design, training = parts_of(sas.Model(f"y ~ {right}", data, "gaussian", **options))
    scope = design.scope(training.frame)
    return {t.name: defaults.dense_columns(t, t.columns(scope)) for t in design.terms_of("mu")}


def combined(parts):
    operators = st.sampled_from(["{} + {}", "({}) - ({})", "({}):({})", "({})*({})", "({})/({})"])
    squares = st.builds("({} + {})**2".format, parts, parts)
    return st.builds(str.format, operators, parts, parts) | squares


ATOMS = ["x", "z", "f", "h", "C(k, Sum)", "I(-x**2)", "np.exp(-z**2/2)", "I((x + z)*w)"]
FORMULAS = st.builds(
    str.format,
    st.sampled_from(["{}", "0 + {}", "{} - 1", "1 + {}"]),
    st.recursive(st.sampled_from(ATOMS), combined, max_leaves=5),
)


@settings(max_examples=250)
@given(FORMULAS)
def test_random_formulas_span_what_patsys_do(right):
    theirs = np.asarray(patsy.dmatrix(right, ROWS))
    try:
        ours = np.hstack(list(columns(right).values()))
    except ValueError as error:
        assert (
            not theirs.size or "a power crosses" in str(error) or "can only be added" in str(error)
        )
        return
    ranks = [np.linalg.matrix_rank(x) for x in (ours, theirs, np.hstack([ours, theirs]))]
    assert ranks == [ranks[0]] * 3
    assert ours.shape[1] <= theirs.shape[1]


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("I(-x**2)", -(X**2)),
        ("exp(-x**2/2)", np.exp(-(X**2) / 2)),
        ("I(x^2)", X**2),
        ("I(x*1e-3)", X / 1000),
        ("I(2**-z)", 2**-Z),
        ("I(x - z - w)", X - Z - W),
        ("I((x > 0) + (z > 0.5))", 1 * (X > 0) + (Z > 0.5)),
        ("I((x > 0) & (h == 'well'))", (X > 0) & (ROWS.h == "well")),
        ("{x / (1 + z)}", X / (1 + Z)),
        ("ifelse(x > 0, z, pi)", np.where(X > 0, Z, np.pi)),
        ("offset(-1)", -1 + 0 * X),
        (
            "scale(log(base))",
            (np.log(ROWS.base) - np.log(ROWS.base).mean()) / np.log(ROWS.base).std(ddof=0),
        ),
    ],
)
def test_inside_a_call_it_is_python(right, expected):
    np.testing.assert_allclose(list(columns(right).values())[1][:, 0], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("I((x+z)*w) + I(x+z*w)", ["I((x + z) * w)", "I(x + z * w)"]),
        ("I((x-1)**2)", ["I((x - 1) ** 2)"]),
        ("(x + z - 1|g)", ["x|g", "z|g"]),
        ("(x + z + 0|g)", ["x|g", "z|g"]),
        ("(x - 1|g)", ["x|g"]),
        ("(x||g)", ["1|g", "x|g"]),
        ("(1|f/g)", ["1|f", "1|f:g"]),
        ("(1|gr(g))", ["1|g"]),
        ("x*z - z:x", ["x", "z"]),
        ("x*z + z:x", ["x", "z", "x:z"]),
        ("(x+z)*(x+z)", ["x", "z", "x:z"]),
        ("(x + z + w)^2 - x:w", ["x", "z", "w", "x:z", "z:w"]),
        ("f/h", ["f", "f:h"]),
        ("factor(f)", ["factor(f)"]),
        ("""T(h, ref="Crohn's")""", ["""T(h, ref="Crohn's")"""]),
        (
            "(x + I(x**2))*(f + h) - f - h",
            ["x", "I(x ** 2)", "x:f", "x:h", "I(x ** 2):f", "I(x ** 2):h"],
        ),
        ("s(log(base)) + s(x)", ["s(log(base))", "s(x)"]),
        ("scale(log(base)) + scale(x)", ["scale(log(base))", "scale(x)"]),
        ("(I(x/2)|g)", ["1|g", "I(x / 2)|g"]),
    ],
)
def test_the_terms_are_rs(right, names):
    assert list(columns(right)) == ["Intercept", *names]


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("x + 1|g", "needs brackets"),
        ("(1|g) + (x|g)", r"1\|g twice.*\(1\|g\) \+ \(0 \+ x\|g\)"),
        *((f"{name}(x)", "not (supported|modelled)") for name in ("me", "mi")),
        ("(1|gr(g, by=f))", "not supported"),
        *((f"{name}(x)", r"write s\(x\)") for name in ("gp", "pb", "cs")),
        ("pbm(x)", "monotone="),
        *((f"{name}(x, z)", r"write t2\(x, z\)") for name in ("te", "ti")),
        ("1|g", "needs brackets"),
        ("x + x**2", r"I\(x\*\*2\)"),
        ("2*x", r"inside I\(\)"),
        ("-x", r"I\(-x\)"),
        ("I(x > 0 & z < 1)", "brackets around each comparison"),
        ("te(x, z)", r"t2\(x, z\)"),
        ("s(x, bs='cc')", "period=365"),
        ("s(g, bs='re')", r"\(1\|group\)"),
        ("ns(x, 3)", r"s\(x\)"),
        ("I(x - mean(x))", r"center\(x\)"),
        ("(1|p|g) + (1|p|f)", "only one factor's effects"),
    ],
)
def test_refusals_have_a_hint_that_fits(right, message):
    with pytest.raises(ValueError, match=message):
        columns(right)


@pytest.mark.parametrize("seed", range(20))
def test_a_term_that_depends_on_other_rows_is_refused_in_any_order(seed):
    data = ROWS.sample(frac=1, random_state=seed)
    for right in ("I(x > np.median(x))", "I(x / np.max(x))", "np.cumsum(x)"):
        with pytest.raises(ValueError, match="different company"):
            columns(right, data)


def test_the_users_own_names_win():
    def scale(x):
        return 10 * x

    p, T = 3, 2.0  # noqa: F841
    terms = sas.Model("y ~ scale(x) + I(z**p / T)", ROWS).parameters["mu"].terms
    np.testing.assert_allclose(terms["scale(x)"].data, scale(X))
    np.testing.assert_allclose(terms["I(z ** p / T)"].data, Z**3 / 2)


def test_an_ordered_categorical_keeps_its_order():
    grade = pd.Categorical(np.resize(["mid", "high", "low"], 240), ["low", "mid", "high"], True)
    fit = brm("y ~ grade", ROWS.assign(grade=grade))
    assert list(fit.summary().index[1:3]) == ["grade[mid]", "grade[high]"]
    assert list(fit.effects("grade").contrast) == ["mid - low", "high - low"]


def test_an_empty_cell_is_named():
    with pytest.raises(ValueError, match="No row has f = 'b' and h = 'well'"):
        columns("f*h", ROWS.query("f != 'b' or h != 'well'"))


@pytest.mark.parametrize(
    ("family", "hint"),
    [("normal", "'gaussian'"), ("student", "family='t'"), ("bernoulli", "bambi.Model")],
)
def test_other_names_of_families_point_to_the_right_place(family, hint):
    with pytest.raises(ValueError, match=hint):
        sas.Model("y ~ x", ROWS, family)


def test_brms_habits_on_the_left():
    data = ROWS.assign(status=np.resize(["none", "right"], 240))
    ours = brm(sas.bf("weighted(censored(y, status), base) ~ x", "sigma ~ z", "eps ~ z"), data)
    theirs = brm(sas.bf("y | cens(status) + weights(base) ~ x", "sigma + eps ~ z"), data)
    np.testing.assert_array_equal(estimate(theirs.zscores()), estimate(ours.zscores()))


def test_cells_with_colons_are_two_groups():
    data = ROWS.assign(a=np.resize(["a:b", "a", "c"], 240), b=np.resize(["c", "b:c", "d"], 240))
    assert len(parts_of(sas.Model("y ~ (1|a:b)", data))[0].groupings["a:b"].levels) == 3


def test_only_the_cells_that_occur_are_groups():
    rows = np.arange(5000)
    data = linear_rows(5000).assign(school=rows % 200, room=rows % 1000)
    design = parts_of(sas.Model("y ~ (1|school) + (1|school:room)", data))[0]
    assert [len(grouping.levels) for grouping in design.groupings.values()] == [200, 1000]


def test_boolean_columns_combine_as_in_python():
    data = linear_rows().eval("b = base > 1.5").eval("y = y / 100 + 5 * (~b & (x > 0))")
    fit = brm("y ~ I(~b & (x > 0))", data, family="gaussian")
    np.testing.assert_allclose(fit.mean().estimate, data.y, atol=0.1)


def test_an_ordered_categorical_is_never_compared_by_its_spelling():
    data = linear_rows()
    data["f"] = pd.Categorical(data.f, ["b", "c", "a"], ordered=True)
    with pytest.raises(ValueError, match=r"'f' is a factor.*by size"):
        sas.Model("y ~ I(f > 'b')", data)
