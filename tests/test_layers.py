"""Imports run one way, as the table of packages in docs/design.md says."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import fastnwb

SOURCE = Path(fastnwb.__file__).parent
DESIGN = (Path(__file__).parents[1] / "docs/design.md").read_text("utf-8")
ROWS = re.findall(r"^\| (`_.*?) \|", DESIGN.split("## Packages")[1], re.MULTILINE)
LAYERS = [name for row in ROWS for name in re.findall(r"`(\w+)`", row)]


def imports_in(file):
    """What a file imports, also in functions. ``from a import b`` counts as "a" and as "a.b"."""
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def imports_of(layer):
    files = [*(SOURCE / layer).rglob("*.py")] or [SOURCE / f"{layer}.py"]
    return {name for file in files for name in imports_in(file)} - {"fastnwb.__version__"}


def module_of(file):
    return ".".join(file.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")


def test_no_modules_import_each_other_in_a_cycle():
    imports = {module_of(file): set(imports_in(file)) for file in SOURCE.rglob("*.py")}
    order = list(TopologicalSorter(imports).static_order())  # which raises for a cycle
    assert order.index("fastnwb._common.settings") < order.index("fastnwb")


def test_the_table_lists_every_package():
    assert sorted(LAYERS) == sorted(path.stem for path in SOURCE.glob("_[!_]*"))


@pytest.mark.parametrize("layer", LAYERS)
def test_a_package_imports_only_those_above_it(layer):
    used = {name.split(".")[1] for name in imports_of(layer) if name.startswith("fastnwb.")}
    assert used <= set(LAYERS[: LAYERS.index(layer) + 1])


@pytest.mark.parametrize("layer", ["_common", "_engine", "_tables", "_analysis"])
def test_these_know_nothing_of_hdf5(layer):
    assert not [
        name for name in imports_of(layer) if re.match(r"h5py|fastnwb\._storage\.hdf5", name)
    ]
