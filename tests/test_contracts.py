"""What we rely on in Bambi, formulae and nutpie beyond their documented behaviour."""

import ast
import dataclasses
import inspect
import pickle
import subprocess
import sys
import warnings

import bambi as bmb
import numpy as np
import nutpie
import pymc as pm
import pytest
import xarray as xr
from bambi.interpret import effects as interpret
from bambi.interpret.utils import get_model_covariates
from helpers import brm, linear_rows, training_rows
from nutpie.compile_pymc import CompiledPyMCModel

import bambi_sas as sas
from bambi_sas.design import naming
from bambi_sas.distribution.scipy_laws import SciPyLaw
from bambi_sas.engine import nuts, target
from bambi_sas.engine.density import Density
from bambi_sas.engine.whitening import whiten
from bambi_sas.graphs.families import GRAPHS, FamilyGraph
from bambi_sas.native import cache, compiler
from bambi_sas.posterior import lazy
from bambi_sas.response.families import FAMILIES, Family

ROWS = linear_rows()


def test_a_model_shows_only_bambis_public_names():
    ours, theirs = sas.Model("y ~ x", ROWS), bmb.Model("y ~ x", ROWS)
    assert {name for name in dir(ours) if not name.startswith("_")} <= set(dir(theirs))
    for name in (name for name in dir(theirs) if not name.startswith("_")):
        assert hasattr(ours, name) or name == "scaler", name


def test_bambis_terms_can_be_read():
    model = sas.Model("y ~ x + f + (1|g) + offset(base)", ROWS)
    location = model.parameters["mu"]
    assert list(location.common_terms) == ["x", "f"]
    assert location.intercept_term.prior.name == "Normal"
    assert location.group_specific_terms["1|g"].groups == sorted(set(ROWS.g))
    np.testing.assert_array_equal(location.offset_terms["offset(base)"].data, ROWS.base)


def test_the_graph_centres_predictors_as_bambis_does():
    for kind in (sas.Model, bmb.Model):
        model = kind("y ~ base", ROWS)
        model.build()
        graph = model.backend.model
        mu = graph["mu"].eval({graph["Intercept"]: 2.0, graph["base"]: 3.0}, mode="FAST_COMPILE")
        np.testing.assert_allclose(mu, 2 + 3 * (ROWS.base - ROWS.base.mean()))


def test_bambi_scales_priors_for_subclasses_of_its_gaussian():
    model = bmb.Model("y ~ 1", ROWS, family=sas.sinhasinh())
    assert model.parameters["mu"].intercept_term.prior.args["mu"] == pytest.approx(ROWS.y.mean())


def test_interpret_reads_the_parent_and_the_designs_terms():
    model = sas.Model("log_ratio(y, base) ~ s(exp(x))", ROWS)
    assert interpret.resolve_target(bmb.Model("y ~ x", ROWS), "mean").var_name == "mu"
    assert interpret.resolve_target(model, "mean").var_name == naming.CENTRE
    assert list(get_model_covariates(model)) == ["base", "x"]


def test_none_of_our_variables_shadow_the_users_names():
    names = {name: np.square for name in ("formula", "model", "frame", "np.frame")}
    model = sas.Model("y ~ formula(x) + model(base) + frame(share)", ROWS, extra_namespace=names)
    np.testing.assert_allclose(model.parameters["mu"].terms["formula(x)"].data, ROWS.x**2)


def test_nutpies_model_takes_our_functions():
    ours = ast.parse(inspect.getsource(nuts.run))
    (call,) = (
        x for x in ast.walk(ours) if getattr(getattr(x, "func", 0), "id", 0) == "CompiledPyMCModel"
    )
    fields = {field.name for field in dataclasses.fields(CompiledPyMCModel)}
    assert {keyword.arg for keyword in call.keywords} == fields - {
        "reparameterized_names",
        "_transform_adapt_args",
    }
    options = inspect.signature(nutpie.sample).parameters
    assert {"seed", "save_warmup", "blocking", "return_raw_trace", "adaptation"} <= set(options)
    stats = brm("y ~ x", ROWS).idata.sample_stats
    assert {"diverging", "maxdepth_reached", "n_steps", "step_size"} <= set(stats)


def test_nutpie_can_follow_a_standard_normal_exactly():
    density = whiten(Density(target.of_rows(training_rows("y ~ x", linear_rows(5000)))), 1, 5000)
    options = {"chains": 1, "tune": 200, "draws": 200, "progress_bar": False}
    runs = (
        nuts.run(density, np.random.default_rng(0), exact_normal_trajectory=flag, **options)
        for flag in (False, True)
    )
    plain, exact = (run.stats["step_size"].mean() for run in runs)
    assert exact > 1.2 * plain


def test_xarray_reads_a_lazy_array_only_where_and_when_it_is_asked():
    asked, values = [], np.arange(24.0).reshape(2, 3, 4)
    coords = {"chain": range(2), "draw": range(3), "__obs__": range(4)}
    array = lazy.on_demand(lambda rows: asked.append(rows) or values[..., rows], coords)
    tree = xr.DataTree.from_dict({"group": array.to_dataset(name="y")}).copy(deep=True)
    assert not asked
    np.testing.assert_array_equal(tree["group"]["y"].isel(__obs__=slice(1, 3)), values[..., 1:3])
    assert [rows.indices(4) for rows in asked] == [(1, 3, 1)]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(array)), values)


def test_numba_loads_code_through_our_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folder", lambda: tmp_path)
    for expected_hits in (0, 1):
        monkeypatch.setattr(compiler, "_loaded", {})
        function = compiler.c_function("f8(f8)", ["def entry(x):", "return 2 * x"], "twice")
        assert (function.ctypes(4), function.cache_hits) == (8, expected_hits)


def test_bambis_graph_of_our_model_needs_only_the_pymc_model():
    model = sas.Model("y ~ x", ROWS)
    model.build()
    assert "Intercept" in model.graph().source


def test_xarray_has_what_bambi_and_arviz_still_read():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        assert list(xr.DataTree(xr.Dataset({"a": 1})).ds) == ["a"]


def test_importing_changes_nothing_global():
    script = """
import copy, warnings
import arviz, bambi, formulae, matplotlib.pyplot, numba, nutpie, pymc, pytensor.link.numba.dispatch
def state():
    return copy.copy((
        list(warnings.filters), dict(matplotlib.rcParams), dict(formulae.transforms.TRANSFORMS),
        dict(bambi.transformations.transformations_namespace), dict(arviz.rcParams),
        str(bambi.config), str(pytensor.config), set(vars(pymc)),
    ))
before = state()
from bambi_sas import *
assert state() == before
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_two_records_make_a_new_family(monkeypatch, tmp_path):
    roles = dict(zip(("mu", "s"), FAMILIES["gaussian"].roles.values(), strict=True))
    family = Family(roles, lambda mu, s: SciPyLaw("logistic", mu, np.exp(s)))
    monkeypatch.setitem(GRAPHS, "logistic", FamilyGraph(pm.Logistic))
    monkeypatch.setitem(FAMILIES, "logistic", family)
    data = linear_rows(400)
    data["y"] = np.random.default_rng(0).logistic(data.x, np.exp(0.5 * data.x))
    brm(sas.bf("y ~ x", "s ~ x"), data, family="logistic").save(tmp_path / "fit.nc")
    fit = sas.load(tmp_path / "fit.nc")
    np.testing.assert_allclose(fit.summary()["mean"][["x", "s_x"]], [1, 0.5], atol=0.15)
    assert fit.zscores(data).estimate.std() == pytest.approx(1, abs=0.05)
