"""Run the examples of a page of the manual."""

import doctest
import re
import shutil
from pathlib import Path

import fastnwb

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|pycon)\n(.*?)^```", re.DOTALL | re.MULTILINE)
HEAVY = re.compile(r"\b(awkward|dask|matplotlib|hdmf_zarr|pyarrow|remfile|spikeinterface)\b")


def pages(heavy):
    """The pages with examples, by whether one needs the dependency group "ecosystem"."""
    examples = {page: BLOCK.findall(page.read_text("utf-8")) for page in PAGES}
    code = {page: "".join(text for _, text in found) for page, found in examples.items()}
    return [page for page in PAGES if code[page] and bool(HEAVY.search(code[page])) == heavy]


def run_page(page, demo, serve):
    """In the current folder, with the demo as session.nwb and a server of ours for every host."""
    for name in ("session.nwb", "session2.nwb"):
        shutil.copy(demo, name)
    text = re.sub(
        r"https://(example|api\.dandiarchive)\.org", serve(demo).root, page.read_text("utf-8")
    )
    names = {"__name__": "__main__"}
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for kind, code in BLOCK.findall(text):
        if kind == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            example = doctest.DocTestParser().get_doctest(code, names, page.name, None, 0)
            assert runner.run(example, clear_globs=False).failed == 0
            names.update(example.globs)
    return names


def run_docstring(call, demo):
    """In the current folder, with the public names, and the demo's ``units`` and ``lfp``."""
    with fastnwb.FastNWBHDF5IO(shutil.copy(demo, "session.nwb")) as io:
        nwb = io.read()
        names = {**vars(fastnwb), "units": nwb.units, "lfp": nwb.acquisition["lfp"]}
        example = doctest.DocTestParser().get_doctest(call.__doc__, names, call.__name__, None, 0)
        result = doctest.DocTestRunner().run(example)
    assert result.attempted > result.failed == 0
