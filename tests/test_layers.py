"""Imports run one way, as the table of packages in docs/design.md says."""

import ast
import re
from pathlib import Path

import pytest

import fastnwb

SOURCE = Path(fastnwb.__file__).parent
DESIGN = (Path(__file__).parents[1] / "docs/design.md").read_text("utf-8")
ROWS = re.findall(r"^\| (`_.*?) \|", DESIGN.split("## Packages")[1], re.MULTILINE)
LAYERS = [name for row in ROWS for name in re.findall(r"`(\w+)`", row)]


def imports_of(layer):
    files = [*(SOURCE / layer).rglob("*.py")] or [SOURCE / f"{layer}.py"]
    for node in (node for file in files for node in ast.walk(ast.parse(file.read_text("utf-8")))):
        if isinstance(node, ast.ImportFrom):
            yield node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_the_table_lists_every_package():
    assert sorted(LAYERS) == sorted(path.stem for path in SOURCE.glob("_[!_]*"))


@pytest.mark.parametrize("layer", LAYERS)
def test_a_package_imports_only_those_above_it(layer):
    used = {name.split(".")[1] for name in imports_of(layer) if name.startswith("fastnwb.")}
    assert used <= set(LAYERS[: LAYERS.index(layer) + 1])


@pytest.mark.parametrize("layer", ["_selection", "_planning", "_arrays", "_tables", "_analysis"])
def test_these_know_nothing_of_hdf5(layer):
    assert not [name for name in imports_of(layer) if re.match(r"h5py|fastnwb\._hdf5", name)]
