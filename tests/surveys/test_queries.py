"""``where`` selects the rows that the same query selects on the joined frame."""

import numpy as np
import pandas as pd
import pytest

import fastnwb
from fastnwb import read_table
from tests import fuzz_queries
from tests.support.by_hand import TableWriter, empty_file, mark, texts
from tests.support.long_run import failures_of


@pytest.fixture
def write(tmp_path):
    """Writes a further file with the given columns in the table "acquisition/t"."""

    def write(born=None, **columns):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.nwb"
        with empty_file(path) as file:
            table = TableWriter(file, "acquisition/t", np.arange(3, dtype="u1"))
            for name, values in {"row": np.arange(3), **columns}.items():
                table.add(name, values)
            table.write_names()
            if born:
                mark(file.create_group("general/subject"), "Subject", "core")["date_of_birth"] = (
                    born
                )
        return path

    return write


def rows(frame):
    return frame.index.get_level_values("id").tolist()


@pytest.mark.slow
def test_fuzz():
    failures, answered = failures_of(fuzz_queries.check, range(3))
    assert not failures
    assert sum(answered) > 50


@pytest.mark.parametrize(
    ("where", "want"),
    [
        ("row > 0  # late ones, and @all of `them", [1, 2]),
        ("`it's # 1` == 'a # b' # or not", [0]),
        ("`a``b` > 1 and `it's # 1`.str.len() == 1", [2]),
        ("(row > 0  # not the first\n and row < 2e0)", [1]),
        ("id - 1 < 0", [0]),
        ("row > 1.e-1 and row.isin([1_0, 0x2])", [2]),
    ],
)
def test_the_query_is_read_as_python_reads_it(write, where, want):
    path = write(**{"it's # 1": texts(["a # b", "c", "d"], "utf-8"), "a`b": np.arange(3)})
    assert rows(read_table(path, "acquisition/t", where=where)) == want


@pytest.mark.parametrize("encoding", ["ascii", "fixed ascii"])
def test_bytes_match_bytes_and_text(write, encoding):
    path = write(quality=texts(["good", "noise", "good"], encoding))
    best = read_table(path, "acquisition/t")["quality"].iloc[0]
    labels, names = [best], {"good"}  # noqa: F841 (the queries use them)
    for where in ("in @labels", "== @best", "in [b'good']", "== 'good'", "in @names"):
        assert rows(read_table(path, "acquisition/t", where=f"quality {where}")) == [0, 2], where
    assert rows(read_table(path, "acquisition/t", where="quality not in @labels")) == [1]
    assert rows(read_table(path, "acquisition/t", where="quality.str.endswith('e')")) == [1]


def test_numbers_compare_in_the_dtype_of_the_joined_frame(write):
    narrow, wide = (write(snr=np.array([0, 0.1, 1], dtype)) for dtype in ("f4", "f8"))
    with fastnwb.count_reads() as reads:
        assert rows(read_table([narrow, narrow], "acquisition/t", where="snr > 0.1")) == [2, 2]
    assert reads["/acquisition/t/row"].calls == 2
    assert rows(read_table([narrow, wide], "acquisition/t", where="snr > 0.1")) == [1, 2, 2]


def test_a_missing_boolean_matches_neither_way(write):
    files = [write(flag=np.array([True, False, True])), write()]
    assert rows(read_table(files, "acquisition/t", where="flag")) == [0, 2]
    assert rows(read_table(files, "acquisition/t", where="~flag")) == [1]


@pytest.mark.skipif(pd.__version__ < "2", reason="pandas 1 has no dates before 1677")
def test_a_date_in_the_year_1(write):
    files = [write(born=f"{year}-01-02T00:00:00+00:00") for year in ("0001", "2019")]
    got = read_table(files, "acquisition/t", where="subject.date_of_birth > '2000-01-01T00:00Z'")
    assert got.index.unique("file").tolist() == [str(files[1])]


def test_a_mask_of_other_rows_is_refused(write):
    mask = read_table(path := write(), "acquisition/t")["row"] > 0  # noqa: F841
    with pytest.raises(ValueError, match="other rows"):
        read_table(path, "acquisition/t", where="@mask")
