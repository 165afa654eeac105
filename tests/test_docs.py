"""The manual's examples run, and it names what there is."""

import inspect
import re
from operator import attrgetter

import pytest

import fastnwb
from tests.support import docs

METHODS = ("FastNWBHDF5IO.read", "FastNWBHDF5IO.read_nwb", "FastNWBHDF5IO.can_read")
RESULTS = ("Explanation", "Ragged", "ReadCount", "ReadCounts")
CALLS = [*(n for n in fastnwb.__all__ if n not in RESULTS), *METHODS, "FastHDF5IO.can_read"]


@pytest.mark.parametrize("page", docs.pages(heavy=False), ids=lambda page: page.name)
def test_examples(page, demo, serve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with fastnwb.count_reads() as reads:
        docs.run_page(page, demo, serve)
    assert reads


@pytest.mark.parametrize("page", docs.PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("name", [name for name in CALLS if name != "to_dask"])
def test_the_example_in_a_docstring(name, demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    docs.run_docstring(attrgetter(name)(fastnwb), demo)


def test_the_example_of_the_package(demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    docs.run_docstring(fastnwb, demo)


@pytest.mark.parametrize("name", CALLS)
def test_a_docstring_tells_of_each_argument(name):
    call = attrgetter(name)(fastnwb)
    given = inspect.signature(call).parameters.values()
    names = [p.name for p in given if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    assert [n for n in names if f":param {n}:" not in call.__doc__ and n != "self"] == []


def test_the_reference_has_every_public_name():
    reference = (docs.ROOT / "docs/reference.md").read_text("utf-8")
    assert [name for name in CALLS[:-4] if f"`{name}(" not in reference] == []
