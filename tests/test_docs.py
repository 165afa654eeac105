"""The manual's examples run, and it names what there is."""

import doctest
import re

import pytest

import fastnwb
from tests.support import docs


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


@pytest.mark.parametrize(
    "name", ["bin_spikes", "read_between", "read_ragged", "read_spikes", "read_windows"]
)
def test_the_example_in_a_docstring(name, demo):
    with fastnwb.FastNWBHDF5IO(demo) as io:
        nwb, call = io.read(), getattr(fastnwb, name)
        names = {name: call, "units": nwb.units, "lfp": nwb.acquisition["lfp"]}
        example = doctest.DocTestParser().get_doctest(call.__doc__, names, name, None, 0)
        result = doctest.DocTestRunner().run(example)
    assert result.attempted > result.failed == 0


def test_the_reference_has_every_public_name():
    reference = (docs.ROOT / "docs/reference.md").read_text("utf-8")
    assert [name for name in fastnwb.__all__ if f"`{name}(" not in reference] == []
