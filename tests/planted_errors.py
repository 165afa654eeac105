"""Check that the annotations let mypy find real mistakes: python -m tests.planted_errors

The mistakes are planted in a copy of the source. Run mypy first, so that its cache can be used.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCE = Path("src/fastnwb")
# For each mistake: the file, the right text, and the wrong text to plant.
MISTAKES = {
    "a misspelt attribute of a column": (
        "_surveys/hdf5_table.py",
        "axis_of_rows(rows, len(self._ids))",
        "axis_of_rows(rows, self._ids.lenght())",
    ),
    "a misspelt key of an IO's state": (
        "_plugin/hdf5_opening.py",
        "state_of(io).schema = schema",
        "state_of(io).shema = schema",
    ),
    "a patch with another signature": (
        "_tables/columns.py",
        "container: Data, args: object) -> Any:",
        "container: Data, args: object, extra: int) -> Any:",
    ),
    "float times as indices": (
        "_analysis/windows.py",
        "return self._read_runs(firsts, len(lags))",
        "return self._read_runs(events, len(lags))",
    ),
    "swapped arguments to hdmf's reader": (
        "_opening/builders.py",
        "return self.state.read_dataset(dataset, name)",
        "return self.state.read_dataset(name, dataset)",
    ),
}
# A patch is checked where it is listed.
REPORTED_ELSEWHERE = {"a patch with another signature": 'of "TablePatch"'}


def main():
    lines = {}
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy("pyproject.toml", folder)
        for tree in filter(Path.exists, (SOURCE, Path(".mypy_cache"))):
            shutil.copytree(tree, folder / tree)
        for mistake, (name, right, wrong) in MISTAKES.items():
            copy = folder / SOURCE / name
            text = copy.read_text("utf-8")
            assert text.count(right) == 1, f"{name} must have {right!r} once"
            copy.write_text(text.replace(right, wrong), "utf-8")
            line = text[: text.index(right)].count("\n") + 1
            lines[mistake] = REPORTED_ELSEWHERE.get(mistake, f"{SOURCE / name}:{line}: error")
        mypy = [sys.executable, "-m", "mypy"]
        report = subprocess.run(mypy, capture_output=True, text=True, cwd=folder).stdout
    missed = [mistake for mistake, line in lines.items() if line not in report]
    print(
        f"mypy found {len(lines) - len(missed)} of {len(lines)} planted errors", *missed, sep="\n"
    )
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
