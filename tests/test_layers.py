import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import bambi
import pytest

import bambi_sas

PACKAGE = Path(bambi_sas.__file__).parent
LAYERS = "native distribution formula response design posterior learning graphs engine storage "
LAYERS += "bridge workflow plots"
HEAVY = ("pymc", "pytensor", "bambi", "arviz", "arviz_stats", "matplotlib", "nutpie", "xarray")


def imports(source, module):
    """Return every name that some source imports, wherever and however it does."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names):
                found |= {alias.name for alias in names}
            case ast.ImportFrom(parent, names, level):
                above = module.split(".")[:-level] if level else []
                parent = ".".join(above + [parent] * bool(parent))
                found |= {parent, *(f"{parent}.{alias.name}" for alias in names)}
            case ast.Call(
                ast.Name("__import__" | "import_module") | ast.Attribute(attr="import_module")
            ):
                found.add(ast.literal_eval(node.args[0]))
            case ast.Attribute(ast.Name("bmb"), name):
                found.add(f"bambi.{name}")
    return found


MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path.read_text()
    for path in PACKAGE.rglob("*.py")
}
IMPORTS = {module: imports(source, module) for module, source in MODULES.items()}


def layer(module):
    name, layers = module.split(".")[1], LAYERS.split()
    if name.startswith("_") and name != "__init__":
        return -1
    return layers.index(name) if name in layers else len(layers)


def users(is_wanted):
    return {module for module, names in IMPORTS.items() if any(map(is_wanted, names))}


@pytest.mark.parametrize(
    "source",
    [
        "import a.plots.grid",
        "from a.plots import grid",
        "from ..plots import grid as g",
        "def f():\n    from ..plots.grid import text",
        "importlib.import_module('a.plots.grid')",
    ],
)
def test_every_kind_of_import_is_seen(source):
    assert "a.plots.grid" in imports(source, "a.design.terms")


def test_imports_go_one_way():
    ours = {module: names & IMPORTS.keys() for module, names in IMPORTS.items()}
    assert not [(a, b) for a in ours for b in ours[a] if layer(b) > layer(a)]
    assert len(list(graphlib.TopologicalSorter(ours).static_order())) == len(ours)


def test_the_private_names_of_bambi_and_formulae_each_have_one_module():
    public = {"bambi", *(f"bambi.{name}" for name in bambi.__all__)}
    private = users(lambda name: name.partition(".")[0] == "bambi" and name not in public)
    assert private == {"bambi_sas.bridge.bambi_internals"}
    assert users(lambda name: name.partition(".")[0] == "formulae") == {
        "bambi_sas.learning.formulae_internals"
    }


def folders(*libraries):
    return {module.split(".")[1] for module in users(lambda x: x.partition(".")[0] in libraries)}


def test_one_folder_adapts_to_bambi_and_one_builds_graphs():
    assert folders("bambi") == {"bridge"}
    assert (
        users(lambda name: name.partition(".")[0] in ("pymc", "pytensor"))
        - {module for module in MODULES if ".graphs." in module}
        == set()
    )


def test_only_native_code_handles_addresses():
    pattern = re.compile(r"\.ctypes|carray|simd\.(at|address)\b|__array_interface__")
    assert {name.split(".")[1] for name, text in MODULES.items() if pattern.search(text)} == {
        "native"
    }


def loaded_by(script, *arguments):
    """Return the heavy libraries that a script has imported by its end, through any module."""
    script += f"\nprint(*(name for name in {HEAVY} if name in sys.modules))"
    run = subprocess.run(
        [sys.executable, "-c", f"import sys\n{script}", *arguments], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    return run.stdout.split()


def test_loading_scoring_centiles_and_adapting_import_nothing_heavy(growth_fit, growth, tmp_path):
    growth_fit.save(tmp_path / "fit.nc", groups="site")
    growth[:20].assign(site="new").to_csv(tmp_path / "rows.csv")
    script = """
import pandas as pd, bambi_sas as sas
fit, rows = sas.load(sys.argv[1] + "/fit.nc"), pd.read_csv(sys.argv[1] + "/rows.csv")
fit.zscores(rows, new_groups="population")
adapted = fit.adapt(rows)
for method in ("zscores", "cdf", "centiles", "chart", "mean", "log_score", "evaluate", "harmonise"):
    getattr(adapted, method)(rows)
adapted.save(sys.argv[1] + "/again.nc")
for name in ("version_1/smooths.nc", "version_2/recorded.nc"):
    sas.load(f"{sys.argv[2]}/{name}").zscores()
"""
    assert loaded_by(script, tmp_path, Path(__file__).parent / "data") == []


def test_the_engine_needs_no_pymc_but_a_model_does():
    assert not {"pymc", "pytensor", "bambi"} & set(loaded_by("import bambi_sas.engine.fitting"))
    assert {"pymc", "bambi"} <= set(loaded_by("from bambi_sas import Model"))


def test_every_public_name_is_listed_and_can_be_had():
    listed = set(
        re.findall(r"^::: bambi_sas\.(\w+)", (PACKAGE.parent / "docs/api.md").read_text(), re.M)
    )
    assert listed == set(bambi_sas.__all__) <= set(dir(bambi_sas))
    assert all(getattr(bambi_sas, name) for name in listed)
