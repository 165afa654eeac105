"""Imports run one way, as the table of packages in docs/design.md says.

Tests reach what is private only through tests/support.
"""

import ast
import re
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import fastnwb
from tests.support import tuning

TESTS = Path(__file__).parent
SOURCE = Path(fastnwb.__file__).parent
DESIGN = (Path(__file__).parents[1] / "docs/design.md").read_text("utf-8")
ROWS = re.findall(r"^\| (`_.*?) \|", DESIGN.split("## Packages")[1].split("\n## ")[0], re.MULTILINE)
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


def defined_names():
    """The functions, classes and attributes of the source."""
    for file in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
                yield node.name
            elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                yield node.attr


@cache
def private_pattern():
    """It is for text, so that it also finds what is patched by name or run in a child process."""
    names = set(defined_names()) - {"_filters"}  # which h5py's datasets have too
    members = "|".join(name for name in names if re.fullmatch("_[a-zA-Z].*[^_]", name))
    numbers = "|".join(tuning.names())
    return re.compile(
        rf"""\bfastnwb\._(?!_)\w*|from fastnwb import .*\b_(?!_)\w*|[."']_fastnwb\w*"""
        rf"""|(?:(?<!\bself)\.|, ["'])(?:{members})\b|\b(?:{numbers})=|["'](?:{numbers})["']"""
    )


@pytest.mark.parametrize(
    "line",
    [
        "from fastnwb._common import settings",
        "from fastnwb import enable, _common",
        'mock.patch("fastnwb._common.settings")',
        "dataset._fastnwb_reader",
        f"tuning.costs({min(tuning.SMALL)}=1)",
        f'changes = {{"{max(tuning.SMALL)}": 1}}',
    ],
)
def test_a_private_name_is_recognised(line):
    assert private_pattern().search(line)


def test_only_the_support_of_tests_names_anything_private():
    files = {file.relative_to(TESTS).as_posix(): file for file in TESTS.rglob("*.py")}
    found = {
        name: private_pattern().findall(file.read_text("utf-8"))
        for name, file in files.items()
        if not name.startswith(("support/", "test_layers.py"))
    }
    assert len(found) > 50
    assert {name: private for name, private in found.items() if private} == {}
