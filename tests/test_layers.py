import ast
import graphlib
from pathlib import Path

import bambi
import pytest

import bambi_sas

PACKAGE = Path(bambi_sas.__file__).parent
LAYERS = (
    "native distribution formula response design engine posterior bridge storage workflow plots"
)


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


def test_sampling_and_predicting_know_nothing_of_bambi():
    layers = {module.split(".")[1] for module in users(lambda name: name == "bambi")}
    assert layers <= {"design", "bridge", "storage", "workflow"}
