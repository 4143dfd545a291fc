import numpy as np
import pandas as pd
import pytest
from helpers import fit_at, linear_rows
from hypothesis import given
from hypothesis import strategies as st

import bambi_sas as sas
from bambi_sas.bridge.model import parts_of
from bambi_sas.formula import text
from bambi_sas.response import left_side, transforms

ROWS = linear_rows(20)
Y, BASE = ROWS.y.to_numpy(), ROWS.base.to_numpy()


@pytest.mark.parametrize(
    ("left", "expected"),
    [
        ("y", Y),
        ("np.log(y)", np.log(Y)),
        ("numpy.log10( `y` )", np.log10(Y)),
        ("log2(y)", np.log2(Y)),
        ("log(y + 1)", np.log1p(Y)),
        ("log(1+y)", np.log1p(Y)),
        ("log10(y + 1e-1)", np.log10(Y + 0.1)),
        ("log(y / base)", np.log(Y / BASE)),
        ("log((y + 1) / base)", np.log((Y + 1) / BASE)),
        ("log_ratio(y, base=base)", np.log(Y / BASE)),
        ("difference(y, 2)", Y - 2),
        ("np.sqrt(y)", np.sqrt(Y)),
        ("weighted(difference(y, base), x2)", Y - BASE),
    ],
)
def test_spellings(left, expected):
    np.testing.assert_allclose(left_side.parse(left).observe(ROWS).modelled, expected)


@pytest.mark.parametrize(
    "left",
    [
        *("exp(y)", "y**2", "scale(y)", "I(y * 2)", "y - base", "log(y, 10)", "log(y + base)"),
        *("log(log(y))", "log_ratio(y)", "log(1 / y)", "censored(y)", "y[a]", "my y", "2"),
        *("censored(y, base, f, x)", "truncated(y)", "log(censored(y, f))", "weighted(y, 2)"),
    ],
)
def test_anything_else_is_refused_with_what_works(left):
    with pytest.raises(ValueError, match=r"can be a column y, or log\(y\)"):
        sas.Model(f"{left} ~ x", ROWS)


@given(st.text(min_size=1), st.sampled_from(["{}", "log({})", "censored(sqrt({}), status)"]))
def test_any_name_can_be_the_response(name, form):
    left = left_side.rename(form.format("y"), {"y": name})
    assert left_side.parse(text.split(f"{left} ~ x")[0]).column == name


@given(st.lists(st.sampled_from([*"y()+-/*,=`1 .~", "log", "truncated", "lb"]), max_size=10))
def test_the_parser_gives_a_response_or_a_value_error(tokens):
    try:
        column = left_side.parse("".join(tokens)).column
    except ValueError as error:
        assert "can be a column" in str(error)
    else:
        assert column.replace("`", "``") in "".join(tokens)


@given(st.sampled_from(list(transforms.HELPERS)), st.floats(0.01, 0.99), st.floats(0.1, 10))
def test_each_helper_is_consistent(name, y, base):
    transform, count = transforms.HELPERS[name]
    rest = [base] * count
    assert transform.inverse(transform.forward(y, *rest), *rest) == pytest.approx(y)
    slope = (transform.forward(y + 1e-7, *rest) - transform.forward(y - 1e-7, *rest)) / 2e-7
    assert transform.log_jacobian(y, *rest) == pytest.approx(np.log(slope), abs=1e-6)


def test_a_column_can_share_a_helpers_name():
    data = sas.datasets.partner_ages()[:50]
    model = sas.Model("log_ratio(p_age, age) ~ log_ratio", data)
    np.testing.assert_allclose(parts_of(model)[1].observed.modelled, np.log(data.p_age / data.age))


@pytest.mark.parametrize(
    ("left", "bad", "advice"),
    [("log(y)", 0, "log1p"), ("sqrt(y)", -1, "as it is"), ("logit(y)", 1, "percentages")],
)
def test_values_outside_the_domain(left, bad, advice):
    data = pd.DataFrame({"y": [bad, 0.2, bad, 0.4, 0.5]})
    with pytest.raises(ValueError, match=f"column 'y' in 2 rows.*{advice}"):
        sas.Model(f"{left} ~ 1", data)


def test_a_bad_base_in_new_rows_is_refused():
    fit = fit_at("log_ratio(y, base) ~ 1", ROWS, "gaussian", Intercept=0, sigma=1)
    with pytest.raises(ValueError, match="'base' in 1 row"):
        fit.centiles(pd.DataFrame({"base": [1.0, -1.0]}))


def test_a_wrong_transform_of_ones_own_is_refused():
    for transform, fault in [
        (sas.Transform(np.log, np.exp, np.log), "log_jacobian"),
        (sas.Transform(np.log, np.expm1, np.log), "does not undo"),
        (sas.Transform(np.negative, np.negative, np.zeros_like), "increasing"),
    ]:
        with pytest.raises(ValueError, match=fault):
            sas.Model("mine(y) ~ x", ROWS, extra_namespace={"mine": transform})


def test_a_bound_that_could_be_on_either_scale_is_refused():
    data = ROWS[ROWS.y > 2]
    with pytest.raises(ValueError, match=r"lb=log\(2\)"):
        sas.Model("truncated(log(y), lb=0.69) ~ x", data)
    for left in ("truncated(log(y), lb=log(2))", "truncated(log(y), lb=2)"):
        lower, _ = parts_of(sas.Model(f"{left} ~ x", data))[0].response.modelled_bounds(data)
        np.testing.assert_allclose(lower, np.log(2))
