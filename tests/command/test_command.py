"""python -m fastnwb."""

import subprocess
import sys
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from fastnwb import FastNWBHDF5IO
from tests.support import hdf5, tables
from tests.support.checks import difference
from tests.support.command import main, reading_wrongly


@pytest.mark.slow
def test_the_demo(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "fastnwb"], capture_output=True, text=True, cwd=tmp_path, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, "")
    header, *rows, whole = done.stdout.strip().splitlines()[1:]
    assert header.split() == ["step", "stock", "fastnwb", "ratio", "results"]
    assert {row.split()[0] for row in rows} >= {"opening", "/units", "/acquisition/lfp"}
    stock, total = (
        [float(row.split(" ms")[0].split()[-1].replace(",", "")) for row in part]
        for part in (rows, [whole])
    )
    assert whole.split()[:2] == ["whole", "job"]
    assert total[0] == pytest.approx(sum(stock), abs=0.01 * len(rows))
    assert {row.index("same") for row in rows} == {header.index("results")}
    assert not list(tmp_path.iterdir())


def test_the_demo_can_be_saved_but_overwrites_nothing(path, capsys):
    assert main(["--save-demo", str(path)]) == 0
    saved = path.read_bytes()
    with pytest.raises(SystemExit, match="2"):
        main(["--save-demo", str(path)])
    assert "a new file" in capsys.readouterr().err
    assert path.read_bytes() == saved
    with pytest.raises(SystemExit, match="2"):
        main(["--save-demo", f"{path}.zarr"])
    assert "writes an HDF5 file" in capsys.readouterr().err


@pytest.fixture
def small(path):
    builder = tables.Builder(np.random.default_rng(0))
    columns = builder.columns("big", "float", [500, 500], rows=2) + builder.columns(
        "a", "text", rows=2
    )
    return str(builder.save(path, columns, range(2)))


@pytest.mark.parametrize("fault", [lambda values: values + 1, lambda values: 1 / 0])
@pytest.mark.slow
def test_a_difference_exits_with_1(small, capsys, fault):
    with reading_wrongly("big", fault):
        assert main([small, "missing.nwb"]) == 1
    out = capsys.readouterr().out
    assert out.count("DIFFERENT") == 1
    assert "difference in /acquisition/table:" in out


@pytest.mark.parametrize("fault", [lambda nwb: nwb.fields.update(lab="x"), lambda nwb: 1 / 0])
@pytest.mark.slow
def test_a_difference_in_opening_exits_with_1(small, capsys, fault):
    read = FastNWBHDF5IO.read

    def faulty(io):
        fault(nwb := read(io))
        return nwb

    with mock.patch.object(FastNWBHDF5IO, "read", faulty):
        assert main([small]) == 1
    assert "difference in opening:" in capsys.readouterr().out


@pytest.mark.parametrize("kind", ["missing", "folder", "text", "not NWB", "truncated", "URL"])
@pytest.mark.slow
def test_a_file_that_cannot_be_opened_exits_with_2_and_one_line(
    small, tmp_path, capsys, serve, kind
):
    bad = tmp_path / "bad.nwb"
    if kind == "folder":
        bad.mkdir()
    elif kind == "text":
        bad.write_text("hello")
    elif kind == "not NWB":
        hdf5.write(bad, [1])
    elif kind == "truncated":
        bad.write_bytes((tmp_path / "test.nwb").read_bytes()[:9000])
    elif kind == "URL":
        bad = f"{serve(small).root}/bad.nwb?token=secret"
    assert main([str(bad), small]) == 2
    out, err = capsys.readouterr()
    (line,) = err.splitlines()
    assert line.startswith("fastnwb: cannot open ")
    assert "bad.nwb: " in line
    assert "same" in out


def test_it_bounds_what_it_loads_and_says_so(small, capsys):
    # Declared large, but never written.
    for name, shape in {"table/big": (2**26,), "s0/data": (1, 2**22)}.items():
        with tables.replacing(small, f"acquisition/{name}") as (file, _, dtype):
            file.create_dataset(f"acquisition/{name}", shape, dtype, chunks=True)
    assert main([small]) == 0
    out = capsys.readouterr().out
    assert "part of /acquisition/table: too large for stock to load in good time: big" in out
    assert "skipped /acquisition/s0: one sample takes" in out


@pytest.mark.slow
def test_progress_shows_only_on_a_terminal(small, capsys):
    main([small])
    assert capsys.readouterr().err == ""
    with mock.patch.object(sys.stderr, "isatty", return_value=True):
        main([small])
    assert "\rtest.nwb: round 1 of 2, 1 of 5" in capsys.readouterr().err


def frame(values, index=(0,), name="t"):
    made = pd.DataFrame({"a": values}, index=list(index))
    made.name = name
    return made


@pytest.mark.parametrize(
    ("got", "want"),
    [
        ([1], (1,)), ([1], [1, 1]), (np.ones(1, "f4"), np.ones(1)), (np.ones((1, 1)), np.ones(1)),
        (np.array([0.0]), np.array([-0.0])), (np.int64(1), 1), ("a", b"a"),
        (np.array(["a"], object), np.array(["b"], object)), (frame([1]), frame([2])),
        (frame([1]), frame([1.0])), (frame([1]), frame([1], [5])),
        (frame([1]), frame([1], name="u")),
        (np.array([(1, 2)], "i4,i4"), np.array([(1, 3)], "i4,i4")),
        (tables.column("a", [1]), tables.column("b", [1])),
    ],
)  # fmt: skip
def test_the_comparison_can_fail(got, want):
    assert difference(got, want)
    assert difference(got, got) is None
