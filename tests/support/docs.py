"""Run the examples of the manual and of the docstrings."""

import doctest
import re
import runpy
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RECIPES = ROOT / "docs/recipes.md"
DANDI = ROOT / "docs/dandi.md"
BLOCK = re.compile(r"^```(python|pycon)\n(.*?)^```", re.DOTALL | re.MULTILINE)
HEAVY = re.compile(r"\b(awkward|dask|matplotlib|hdmf_zarr|pyarrow|remfile|spikeinterface)\b")
OPTIONS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def pages(heavy):
    """The pages with examples, by whether one needs the dependency group "ecosystem".

    The recipes need files of their own, and the page on DANDI must only run against its mock.
    """
    usual = [page for page in PAGES if page not in (RECIPES, DANDI)]
    examples = {page: BLOCK.findall(page.read_text("utf-8")) for page in usual}
    code = {page: "".join(text for _, text in found) for page, found in examples.items()}
    return [page for page in code if code[page] and bool(HEAVY.search(code[page])) == heavy]


def run_page(page, demo, serve):
    """In the current folder, with the demo as session.nwb and a server of ours for every host."""
    for name in ("session.nwb", "session2.nwb"):
        shutil.copy(demo, name)
    text = re.sub(r"https://example\.org", serve(demo).root, page.read_text("utf-8"))
    names = {"__name__": "__main__"}
    runner = doctest.DocTestRunner(optionflags=OPTIONS)
    for kind, code in BLOCK.findall(text):
        if kind == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            example = doctest.DocTestParser().get_doctest(code, names, page.name, None, 0)
            assert runner.run(example, clear_globs=False).failed == 0
            names.update(example.globs)
    return names


def run_recipe(heading, changes=None):
    """Run the script under a heading as the main module, which spawned workers import again.

    `changes` maps pieces of the script to what a user writes in their place.
    """
    section = RECIPES.read_text("utf-8").split(f"\n## {heading}\n")[1].split("\n## ")[0]
    [(_, code)] = BLOCK.findall(section)
    for old, new in (changes or {}).items():
        assert old in code
        code = code.replace(old, new)
    script = Path("recipe.py").resolve()
    script.write_text(code, "utf-8")
    return runpy.run_path(str(script), run_name="__main__")


def run_docstring(call, demo):
    """In the current folder, with the demo as session.nwb and with no names given."""
    shutil.copy(demo, "session.nwb")
    example = doctest.DocTestParser().get_doctest(call.__doc__, {}, call.__name__, None, 0)
    result = doctest.DocTestRunner(optionflags=OPTIONS).run(example)
    assert result.attempted > result.failed == 0
