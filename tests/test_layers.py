"""Imports point only down the layers that docs/architecture.md lists."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "gpunoise"
ENTRY_POINTS = {"__init__", "__main__"}


def documented_depths():
    """For each top-level module, its row in the page's first table."""
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    cells = re.findall(r"^\| (`.*?) \|", page.split("\n## ")[0], re.MULTILINE)
    return {name: row for row, cell in enumerate(cells) for name in re.findall(r"`(\w+)", cell)}


def imported(source):
    """The top-level modules that `source` imports, inside functions too. "" is the package."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "Imports are absolute."
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        for package, module, *_ in (f"{name}.".split(".") for name in names):
            if package == "gpunoise" and module != "__version__":
                yield module


def upward(layer, source):
    depths = documented_depths()
    # The package's own names stand for everything that users call, which only the top may use.
    return {
        name
        for name in imported(source)
        if name != layer and depths.get(name, 0.5) <= depths[layer]
    }


def test_every_module_has_a_layer():
    modules = {
        path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")
    }
    assert modules - ENTRY_POINTS == set(documented_depths())


def test_imports_point_down():
    found = {}
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if layer not in ENTRY_POINTS and (names := upward(layer, path.read_text(encoding="utf-8"))):
            found[str(path.relative_to(ROOT))] = names
    assert found == {}


@pytest.mark.parametrize(
    "source",
    [
        "import gpunoise",
        "from gpunoise import denoise",
        "def late():\n import gpunoise.noise.model",
    ],
)
def test_an_upward_import_is_seen(source):
    assert upward("ops", source)
