import csv
import html
import json
import os
import re
import shutil
import subprocess
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import brm, estimate, fit_at, linear_rows
from scipy import interpolate, special

import bambi_sas as sas
from bambi_sas.bridge.model import parts_of
from bambi_sas.posterior import refinement
from bambi_sas.posterior.reference import Axis, Layout, Points, Reference
from bambi_sas.storage import workbook

LEVELS = ["=1+1", "</script>", "a*", "a?", "ab", "01", "1", "<r>é</r>", "'男\"", "NA"]
FACTOR, AGE = "=f</script>", "âge #*"


def program(*names):
    """Find a program, or skip the test; but CI, which installs it, may not skip."""
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    assert names[0] not in os.environ.get("REQUIRED_PROGRAMS", "").split()
    pytest.skip(f"needs {names[0]}")


def crossed(**columns):
    return pd.MultiIndex.from_product(columns.values(), names=list(columns)).to_frame(index=False)


def table_scores(path, rows, response):
    """Score rows from a CSV file as the manual describes it, with none of our code."""
    table = pd.read_csv(path)
    covariates = [name for name in table if name in rows]
    axes = [name for name in covariates if rows[name].dtype.kind in "if"]
    factors = [name for name in covariates if name not in axes]
    own, found = table.columns.drop(covariates), []
    for _, row in rows.iterrows():
        cell = table[(table[factors] == row[factors].tolist()).all(axis=1)] if factors else table
        nodes = [cell[name].unique() for name in axes]
        values = cell[own].to_numpy().reshape(*map(len, nodes), -1)
        at = interpolate.interpn(nodes, values, row[axes].to_numpy(float))[0] if axes else values
        at, y = pd.Series(at, own), row[response]
        lines, masses = at.filter(like="z="), at.filter(like="mass=")
        rest = special.ndtr(np.interp(y, lines, lines.index.str[2:].astype(float)))
        rest = 0 if y <= at.get("above", -np.inf) + 1e-13 else rest
        rest = 1 if y >= at.get("below", np.inf) - 1e-13 else rest
        passed = (1 + np.sign(y - masses.index.str[5:].astype(float).to_numpy())) / 2
        found.append(special.ndtri(rest + special.ndtr(masses.to_numpy()) @ (passed - rest)))
    return np.array(found)


def people(fit, grid, count=56, new_groups="error"):
    """Rows within a grid, with responses from far in one tail to far in the other."""
    rng = np.random.default_rng(0)
    rows = grid.sample(count, replace=True, random_state=0).reset_index(drop=True)
    for name in grid.select_dtypes("number").columns.difference(["sex"]):
        x = rng.uniform(grid[name].min(), grid[name].max(), count)
        rows[name] = x if grid[name].dtype == float else x.round().astype(int)
    scores = [-3.9, -3.1, -1.7, -0.4, 0.3, 1.2, 2.6, 3.9]
    values = estimate(fit.centiles(rows, z=scores, new_groups=new_groups)).reshape(count, -1)
    rows[fit._design.response.column] = values[np.arange(count), np.arange(count) % len(scores)]
    z = estimate(fit.zscores(rows, new_groups=new_groups))
    return rows[np.abs(z) < 4], z[np.abs(z) < 4]


def varied_rows():
    rng, rows = np.random.default_rng(0), linear_rows()
    n, is_zero = rng.integers(1, 12, len(rows)), rng.uniform(size=len(rows)) < 0.3
    return rows.assign(
        n=n,
        k=rng.binomial(n, 0.4),
        score=rows.y.round().clip(1, 5),
        some=rows.y * ~is_zero,
        signed=(rows.y - 3) * ~is_zero,
        part=np.where(is_zero, rows.x > 0, rows.share),
    )


NORMAL = {"Intercept": 1, "x": 0.4, "sigma": 0.6}
KINDS = {
    "ratio": ("log_ratio(y, base) ~ x", "gaussian", NORMAL),
    "root": ("sqrt(y) ~ x", "gaussian", NORMAL | {"Intercept": 4}),
    "logit": ("logit(share) ~ x", "gaussian", NORMAL),
    "truncated": ("truncated(y, lb=0.5, ub=20) ~ x", "gaussian", NORMAL),
    "scale": ("bounded(rounded(score, 1), lb=1, ub=5) ~ x", "gaussian", NORMAL | {"x": 1}),
    "rounded log": ("rounded(log(score), 1) ~ x", "gaussian", NORMAL),
    "hurdle": (
        sas.bf("log(some) ~ x", "hu ~ x"),
        "gaussian",
        NORMAL | {"hu_Intercept": 0, "hu_x": 1},
    ),
    "inner zero": (sas.bf("signed ~ x", "hu ~ 1"), "gaussian", NORMAL | {"hu_Intercept": -1}),
    "count": ("k ~ x", "poisson", {"Intercept": 0.5, "x": 1.5}),
    "trials": ("k | trials(n) ~ x", "beta_binomial", {"Intercept": 0, "x": 0.3, "kappa": 5}),
    "proportion": (
        sas.bf("part ~ x", "zoi ~ 1"),
        "beta",
        {"Intercept": 0, "x": 0.3, "kappa": 8, "zoi_Intercept": -1, "coi_Intercept": 0.4},
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_table_gives_the_z_scores_of_every_kind_of_response(kind, tmp_path):
    formula, family, values = KINDS[kind]
    fit = fit_at(formula, varied_rows(), family, **values)
    grid = pd.DataFrame({"x": [-2.0, 2.0], "base": [1.0, 2.0], "n": [0, 11]})
    error = fit.export(tmp_path / "table.csv", grid)
    rows, z = people(fit, grid)
    found = table_scores(tmp_path / "table.csv", rows, fit._design.response.column)
    assert np.abs(found - z).max() < min(error + 0.003, 0.02)


def test_a_loaded_fit_exports_the_population_and_no_ones_data(growth_fit, growth, tmp_path):
    growth_fit.save(tmp_path / "fit.nc")
    grid = growth[["age", "sex"]].query("age > 25 and age < 55")
    before, path = grid.copy(), tmp_path / "table.csv"
    error = sas.load(tmp_path / "fit.nc").export(path, grid, new_groups="population")
    rows, z = people(growth_fit, grid, new_groups="population")
    assert error / 3 < np.abs(table_scores(path, rows, "y") - z).max() < error + 0.003 < 0.021
    assert set(pd.read_csv(path).age) & set(grid.age) <= {grid.age.min(), grid.age.max()}
    pd.testing.assert_frame_equal(grid, before)


def test_a_small_study_is_as_accurate_or_far_from_its_rows_is_refused(tmp_path):
    fit = brm(sas.bf("y ~ x", "sigma ~ x"), linear_rows(20), draws=250)
    grid = pd.DataFrame({"x": [-2.0, 2.0]})
    fit.export(tmp_path / "table.csv", grid)
    rows, z = people(fit, grid)
    assert np.abs(table_scores(tmp_path / "table.csv", rows, "y") - z).max() < 0.02
    with pytest.raises(ValueError, match="so uncertain"):
        fit.export(tmp_path / "table.csv", grid * 5)


def test_a_ceiling_is_not_moved_by_interpolation():
    # If it rose by one bit, a measurement at the ceiling would be scored as if it were below it.
    layout = Layout(pd.DataFrame(index=[0]), (Axis("x", np.array([0.0, 0.3])),), np.r_[-5.0, 5])
    table = Reference(layout, np.array([[1.0, 9], [1, 9]]), {}, {"below": np.array([5.0, 5.0])})
    points = Points(np.zeros(1000, int), np.linspace(0, 0.3, 1000)[:, None])
    assert set(table.at(points).ends["below"]) == {5.0}


@pytest.fixture(scope="module")
def awkward():
    """A fit with awkward names, two numbers, two factors and two masses; and rows to score."""
    rng = np.random.default_rng(0)
    rows = linear_rows(300).rename(columns={"x": AGE})
    rows = rows.assign(**{FACTOR: np.resize(LEVELS, 300)}, sex=rng.integers(2, size=300))
    rows["y"] = rows.y.round().clip(1, 9)
    formula = f"bounded(rounded(y, 1), lb=1, ub=9) ~ `{AGE}` + base + C(`{FACTOR}`) + sex"
    names = [term.label for term in parts_of(sas.Model(formula, rows, "gaussian"))[0].terms]
    values = dict(zip(names, [3, 0.7, 0.5, np.arange(1, 10) / 4, 0.5, 0.9], strict=True))
    fit = fit_at(formula, rows, "gaussian", **values)
    grid = crossed(**{FACTOR: LEVELS, "sex": [0, 1], AGE: [-2.0, 2.0], "base": [1.0, 2.0]})
    grid = grid[(grid[FACTOR] != "ab") | (grid.sex == 0)]
    scored, z = people(fit, grid)
    cases = list(zip(scored.to_numpy().tolist(), z, strict=True))
    cases += [
        (["", 0, 0, 1.5, 3], f"{FACTOR} is blank|Choose {FACTOR}"),
        (["AB", 0, 0, 1.5, 3], f"{FACTOR} is not a known level|Choose {FACTOR}"),
        (["*", 0, 0, 1.5, 3], f"{FACTOR} is not a known level|Choose {FACTOR}"),
        (["ab", 0.5, 0, 1.5, 3], "sex is not a known level|Choose sex"),
        (["ab", 1, 0, 1.5, 3], "This combination of levels is not in"),
        (["ab", 0, 2.01, 1.5, 3], f"{AGE} is outside the reference"),
        (["ab", 0, 0, 0.99, 3], "base is outside the reference"),
        (["ab", 0, "two", 1.5, 3], f"{AGE} is not a number"),
        (["ab", 0, 0, 1.5, "3 kg"], "y is not a number"),
        (["ab", 0, 0, 1.5, ""], "y is blank|Enter y"),
        (["ab", 0, 0, 1.5, 0], "y is not a possible value"),
        (["ab", 0, 0, 1.5, 10], "y is not a possible value"),
        (["ab", 0, 0, 1.5, 3.5], "y must be rounded to steps of 1"),
        (["ab", 0, -2, 1, 9], "The z-score is above"),
        (["ab", 0, 2, 2, 1], "The z-score is below"),
    ]
    return fit, grid, cases


@pytest.fixture(scope="module")
def simple():
    """A fit with no covariates, and rows to score."""
    fit = fit_at("log(y) ~ 1", linear_rows(), "gaussian", Intercept=0, sigma=0.5)
    cases = [([np.exp(z / 2)], z) for z in (-3.99, -1.1, 0.0, 2.3, 3.99)]
    return fit, pd.DataFrame(index=[0]), [*cases, ([0], "y is not a possible value")]


def assert_answers(cases, answers, rounding):
    """Compare each answer, a z-score, a centile and a note, with what was expected."""
    for (row, expected), (z, centile, note) in zip(cases, answers, strict=True):
        if isinstance(expected, str):
            assert (z, centile) == ("", "") and note.startswith(tuple(expected.split("|"))), row
        else:
            z = float(z.replace("\N{MINUS SIGN}", "-"))
            assert not note and abs(z - expected) < 0.02 + rounding, row
            assert abs(float(centile) - 100 * special.ndtr(z)) <= 1e-6 + 60 * rounding, row


def test_libreoffice_recalculates_the_workbook(awkward, simple, tmp_path, monkeypatch):
    soffice, first = program("soffice", "libreoffice"), workbook.HEADING_ROW + 1
    monkeypatch.setattr(workbook, "ROWS", 100)
    examples = {tmp_path / "awkward.xlsx": awkward, tmp_path / "simple.xlsx": simple}
    for path, (fit, grid, cases) in examples.items():
        fit.export(path, grid)
        book = openpyxl.load_workbook(path)
        for row, (entries, _) in enumerate(cases, first + 1):
            for column, entry in enumerate(entries, 2):
                cell = book["Scores"].cell(row, column, None if entry == "" else entry)
                cell.data_type = "s" if isinstance(entry, str) else "n"
        book.save(path)
    # Comma-separated UTF-8, with numbers in full.
    kind = "csv:Text - txt - csv (StarCalc):44,34,76,1,,0,false,true,false"
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    command = [soffice, profile, "--headless", "--convert-to", kind, "--outdir", tmp_path]
    subprocess.run([*command, *examples], check=True, capture_output=True, timeout=120)
    for path, (_, grid, cases) in examples.items():
        rows = list(csv.reader(path.with_suffix(".csv").read_text("utf-8").splitlines()))
        assert rows[first - 1][1 : len(grid.columns) + 1] == list(grid)
        answers = [row[len(grid.columns) + 2 :][:3] for row in rows[first:]]
        assert_answers(cases, answers[: len(cases)], rounding=0)
        assert answers[len(cases)] == ["", "", ""]


# Types each row into the form, and leaves what the page shows in its title.
DRIVER = """<script>
const inputs = [...document.querySelector("form").elements];
document.title = JSON.stringify(ROWS.map(row => {
  row.forEach((entry, i) => inputs[i].value = entry);
  inputs.at(-1).dispatchEvent(new Event("input", {bubbles: true}));
  const mark = document.getElementById("mark"), median = document.querySelector(".median");
  const height = mark && median.points[0].y - mark.cy.baseVal.value;
  return [...["z", "centile", "note"].map(id => document.getElementById(id).textContent), height];
}));
</script>"""


@pytest.mark.parametrize("example", ["awkward", "simple"])
def test_chromium_scores_what_is_typed_into_the_page(example, request, tmp_path):
    chromium, path = program("chromium", "chromium-browser", "google-chrome"), tmp_path / "a.html"
    fit, grid, cases = request.getfixturevalue(example)
    fit.export(path, grid)
    text, rows = path.read_text("utf-8"), json.dumps([row for row, _ in cases])
    assert not re.search(r"https?:|src=|href=", text)
    path.write_text(text + DRIVER.replace("ROWS", rows.replace("<", r"\u003c")), "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom "
    flags += "--disable-background-networking --disable-component-update"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [chromium, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", path.as_uri()]
    shown = subprocess.run(command, check=True, capture_output=True, timeout=120).stdout.decode()
    answers = json.loads(html.unescape(re.search("<title>(.*?)</title>", shown)[1]))
    assert_answers(cases, [answer[:3] for answer in answers], rounding=0.005)
    if example == "simple":
        *heights, impossible = (answer[3] for answer in answers)
        assert np.sign(np.round(heights)).tolist() == [-1, -1, 0, 1, 1] and impossible is None


def test_no_name_or_level_becomes_a_formula(awkward, tmp_path, monkeypatch):
    fit, grid, _ = awkward
    monkeypatch.setattr(workbook, "ROWS", 1)
    grid = grid.assign(base=1.5)
    fit.export(tmp_path / "a.csv", grid)
    table = pd.read_csv(tmp_path / "a.csv", dtype=str, keep_default_na=False)
    assert set(table[f"'{FACTOR}"]) ^ set(LEVELS) == {"=1+1", "'=1+1", "'男\"", "''男\""}
    fit.export(tmp_path / "a.xlsx", grid)
    with zipfile.ZipFile(tmp_path / "a.xlsx") as book:
        assert "1+1" not in "".join(book.read(x).decode() for x in book.namelist() if "sheet" in x)


def test_a_table_that_cant_be_accurate_is_refused_and_nothing_is_written(tmp_path, monkeypatch):
    path, grid = tmp_path / "table.csv", pd.DataFrame({"x": [-2.0, 2.0]})
    path.write_text("as it was")
    jumping = fit_at(
        "y ~ I(1.0 * (x > 0.123))",
        linear_rows(),
        "gaussian",
        Intercept=0,
        sigma=1,
        **{"I(1.0 * (x > 0.123))": 1},
    )
    with pytest.raises(ValueError, match=r"jump.* near x = 0\.123\b"):
        jumping.export(path, grid)
    steep = fit_at("log(y) ~ x", linear_rows(), "gaussian", **NORMAL | {"x": 3})
    monkeypatch.setattr(refinement, "MOST_VALUES", 500)
    with pytest.raises(ValueError, match=r"of 'x'.* the limit is 500"):
        steep.export(path, grid)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["as it was"]


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("a.xls", {}, "End its name in one of '.csv'"),
        ("missing/a.csv", {}, "a folder that exists"),
        ("a.csv", {"x": [0, np.nan]}, "missing in 'x'"),
        ("a.csv", {"f": "z"}, "Column 'f' has 'z'"),
        ("a.csv", {"f": "rare"}, "The term f has only 3 rows like f = 'rare'"),
        ("a.csv", {"g": "Ann"}, "Column 'g' has groups of under 10 rows.*'Ann'"),
        ("a.csv", {"g": "new"}, "Pass new_groups="),
    ],
)
def test_bad_input_and_what_would_describe_a_person_are_refused(name, changes, message, tmp_path):
    rows = linear_rows()
    rows.loc[:2, ["f", "g"]] = "rare", "Ann"
    fit = fit_at("y ~ x + f + (1|g)", rows, "gaussian", **NORMAL, f=0, **{"1|g_sigma": 1})
    with pytest.raises(ValueError, match=message):
        fit.export(tmp_path / name, pd.DataFrame({"x": [0, 1], "f": "a", "g": "A"} | changes))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("term", "safe", "telling", "said"),
    [
        (
            "f:h",
            {"f": ["a", "b"], "h": ["v", "u"]},
            {"f": ["a"], "h": ["u"]},
            "f = 'a' and h = 'u'",
        ),
        ("dose", {"dose": [0.0]}, {"dose": [0.0, 0.1]}, "dose = 1"),
    ],
)
def test_a_rare_cell_or_dose_is_refused_only_if_the_grid_shows_it(
    term, safe, telling, said, tmp_path
):
    rows = linear_rows().assign(dose=0.0, h=lambda x: np.where(x.base > 1.5, "u", "v"))
    rows.loc[rows.f == "a", "h"] = "v"
    rows.loc[:2, ["f", "h"]], rows.loc[:2, "dose"] = ("a", "u"), [1.0, 2.0, 3.0]
    fit = fit_at(f"y ~ 0 + {term}", rows, "gaussian", sigma=1, **{term: 1})
    assert fit.export(tmp_path / "safe.csv", pd.DataFrame(safe)) < 0.02
    with pytest.raises(ValueError, match=f"only 3 rows like {said}"):
        fit.export(tmp_path / "telling.csv", pd.DataFrame(telling))
