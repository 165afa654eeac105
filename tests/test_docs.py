"""The examples of the manual and of the docstrings run, and every public name is documented."""

import ast
import dataclasses
import inspect
import re
from operator import attrgetter
from pathlib import Path

import pytest
from hdmf.backends.hdf5 import HDF5IO
from hdmf.utils import get_docval
from pynwb import NWBHDF5IO

import fastnwb
from tests.support import docs

REFERENCE = (docs.ROOT / "docs/reference.md").read_text("utf-8")
RESULTS = ("Explanation", "Ragged", "ReadCount", "ReadCounts")
METHODS = (
    "FastNWBHDF5IO.read",
    "FastNWBHDF5IO.read_nwb",
    "FastNWBHDF5IO.can_read",
    "FastHDF5IO.can_read",
)
CALLS = [*(name for name in fastnwb.__all__ if name not in RESULTS), *METHODS]
# The example of to_dask runs in tests/ecosystem, since it needs Dask.
WITH_EXAMPLES = sorted(
    {*CALLS, *RESULTS, "FastHDF5IO.read", "FastHDF5IO.read_builder"} - {"to_dask"}
)

# These also take the arguments of stock's, which pynwb and hdmf document.
EXTENDED = {
    "FastHDF5IO": HDF5IO.__init__,
    "FastNWBHDF5IO": NWBHDF5IO.__init__,
    "FastNWBHDF5IO.read": NWBHDF5IO.read,
}
WITHOUT_RETURNS = {"FastHDF5IO", "FastNWBHDF5IO", "disable", "save_part"}
WITHOUT_RAISES = {
    "FastHDF5IO.can_read",
    "FastNWBHDF5IO.can_read",
    "count_reads",
    "disable",
    "enable",
    "is_enabled",
}


def public(name):
    return attrgetter(name)(fastnwb)


def sections_of(name):
    """The text under each heading of a NumPy-style docstring."""
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}$", inspect.getdoc(public(name)), flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def names_in(section):
    """The names that a section describes, on lines such as ``before, after : float``."""
    entries = re.findall(r"^(\S.*?)(?: :.*)?$", section, re.MULTILINE)
    return {name.strip("\\*") for entry in entries for name in entry.split(", ")}


def arguments_of(name):
    call = public(name)
    if name in EXTENDED:
        ours = get_docval(call.__init__ if inspect.isclass(call) else call)
        return {arg["name"] for arg in ours} - {arg["name"] for arg in get_docval(EXTENDED[name])}
    parameters = inspect.signature(call).parameters.values()
    return {p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def signature_of(name):
    """As the reference shows it. Of the arguments that a class shares with stock's, it has two."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(public(name)).parameters.values()
        if parameter.name != "self"
    ]
    if inspect.isclass(public(name)):
        ours = [parameter for parameter in parameters if parameter.name in arguments_of(name)]
        return f"({', '.join(map(str, [*parameters[:2], '...', *ours]))})"
    return str(inspect.Signature(parameters))


def anchors_of(page):
    """The anchors that GitHub and MyST make of a page's headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", docs.pages(heavy=False), ids=lambda page: page.name)
@pytest.mark.slow
def test_examples(page, demo, serve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with fastnwb.count_reads() as reads:
        docs.run_page(page, demo, serve)
    assert reads


@pytest.mark.parametrize("page", docs.PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors_of(target), f"{file}#{anchor}"


@pytest.mark.parametrize("name", WITH_EXAMPLES)
@pytest.mark.slow
def test_the_example_in_a_docstring(name, demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    docs.run_docstring(public(name), demo)


def test_the_example_of_the_package(demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    docs.run_docstring(fastnwb, demo)


@pytest.mark.parametrize("name", CALLS)
def test_the_docstring_of_a_call_is_complete(name):
    sections = sections_of(name)
    assert arguments_of(name) <= names_in(sections.get("Parameters", ""))
    assert name in WITHOUT_RETURNS or "Returns" in sections or "Yields" in sections
    assert name in WITHOUT_RAISES or "Raises" in sections
    assert ">>> import fastnwb" in sections["Examples"]


@pytest.mark.parametrize("name", RESULTS)
def test_the_docstring_of_a_result_lists_its_attributes(name):
    result = public(name)
    attributes = {key for key, value in vars(result).items() if isinstance(value, property)}
    if dataclasses.is_dataclass(result):
        attributes |= {field.name for field in dataclasses.fields(result)}
    documented = names_in(sections_of(name)["Attributes"])
    assert {key for key in attributes if not key.startswith("_")} == documented


def test_the_site_has_the_docstring_of_every_public_name():
    reference = (docs.ROOT / "docs/docstrings.rst").read_text("utf-8")
    directive = r"\.\. auto(?:class|function):: fastnwb\.(\w+).*(?:\n +:members: (.*))?"
    listed = []
    for name, members in re.findall(directive, reference):
        listed += [name, *(f"{name}.{member}" for member in re.findall(r"\w+", members))]
    assert sorted(listed) == sorted([*fastnwb.__all__, *METHODS])


@pytest.mark.parametrize("name", [*fastnwb.__all__, *METHODS])
def test_the_reference_links_to_the_source(name):
    [link] = re.findall(rf"\[`{name}`\]\(\.\./src/(.*?)\)", REFERENCE)
    assert Path(link) == Path(*public(name).__module__.split(".")).with_suffix(".py")


@pytest.mark.parametrize("name", [name for name in CALLS if name != "configure"])
def test_the_reference_has_the_signature(name):
    assert re.findall(rf"\[`{name}`\]\(.*?\)`(.*?)`", REFERENCE) == [signature_of(name)]


def test_the_reference_has_every_setting_with_its_default():
    shown = re.findall(r"^\| `(\w+)=(.*?)` \|", REFERENCE, re.MULTILINE)
    defaults = {name: ast.literal_eval(value) for name, value in shown}
    assert set(defaults) == arguments_of("configure")
    initial = repr(fastnwb.configure())
    with fastnwb.configure(**defaults):
        assert repr(fastnwb.configure()) == initial
