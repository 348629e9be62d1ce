"""The package's imports run one way."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import hetreg as hr

PACKAGE = Path(hr.__file__).parent
LAYERS = ["errors", "_util", "serving", "data", "io", "report", "genetics", "models", "resampling", "simulate", "cli"]
MODULES = {
    ".".join(("hetreg", *path.relative_to(PACKAGE).with_suffix("").parts)).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
    if path.relative_to(PACKAGE).parts[0].removesuffix(".py") not in ("__init__", "__main__")
}


def imported_by(module):
    """The modules that one imports anywhere: at its top, in a function or only for types."""
    found = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            found |= {name if name in MODULES else node.module for name in names}
        elif isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
    return found & MODULES.keys()


def test_each_folder_imports_only_from_those_below_it():
    def layer(module):
        return LAYERS.index(module.split(".")[1])

    assert not [(module, other) for module in MODULES for other in imported_by(module) if layer(other) > layer(module)]


def test_no_import_runs_in_a_circle():
    """`prepare` raises an error that lists the modules of a circle."""
    TopologicalSorter({module: imported_by(module) for module in MODULES}).prepare()
