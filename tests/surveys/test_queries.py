"""``where`` selects the rows that the same query selects on the joined frame."""

from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest

import fastnwb
from fastnwb import read_table
from tests import fuzz_queries
from tests.support.by_hand import TableWriter, empty_file, mark, texts
from tests.support.long_run import failures_of
from tests.support.recipe_files import write_units_in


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


def test_a_mask_must_be_of_the_joined_rows(write):
    files = [write(), write()]
    mask = read_table(files, "acquisition/t")["row"] > 1  # noqa: F841
    assert rows(read_table(files, "acquisition/t", where="@mask")) == [2, 2]
    with pytest.raises(ValueError, match="other rows"):
        read_table(files[0], "acquisition/t", where="@mask")


@pytest.mark.parametrize(
    "where",
    [
        "snr > snr.mean()",
        "snr == snr.max()",
        "snr.rank(ascending=False) <= 2",
        "snr.shift() == 2",
        "snr.cumsum() > 12",
        "row.duplicated()",
        "row in snr",
        "row.isin(snr.add(1))",
        "snr == snr.values[0]",
        "@centred(snr) > 0",
        "snr > snr.groupby(file).transform('mean')",
    ],
)
def test_what_is_not_row_by_row_is_that_of_the_joined_frame(write, where):
    files = [write(snr=np.arange(3.0) + start) for start in (10, 0)]
    files.append(files[0])

    def centred(column):
        return column - column.mean()

    joined = read_table(files, "acquisition/t")
    want = joined[joined.eval(where, engine="python").to_numpy()]
    assert len(want)
    pd.testing.assert_frame_equal(read_table(files, "acquisition/t", where=where), want)


@pytest.mark.parametrize("where", ["snr > snr.iloc[0]", "index < 2", "snr.size > 3"])
def test_positions_are_refused(write, where):
    with pytest.raises(KeyError, match="no file's table"):
        read_table([write(snr=np.arange(3))] * 2, "acquisition/t", where=where)


def test_an_aggregate_reads_only_the_matching_rows(write):
    files = [write(snr=np.arange(3) + start) for start in (0, 10)]
    with fastnwb.count_reads() as reads:
        read_table(files, "acquisition/t", columns="row", where="snr == snr.max()")
    assert reads["/acquisition/t/row"].bytes == np.arange(1).nbytes


@pytest.mark.slow
def test_an_aggregate_in_other_processes(write):
    files = [write(snr=np.arange(3) + start) for start in (0, 10)]
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        got = read_table(files, "acquisition/t", where="snr > snr.mean() + @np.pi", executor=pool)
    assert got.snr.tolist() == [10, 11, 12]


def test_a_file_that_is_skipped_late_has_no_say_in_an_aggregate(write):
    files = [write(snr=np.arange(3) + start) for start in (0, 10)]

    class LosingAFile(ThreadPoolExecutor):
        calls = 0

        def submit(self, call):
            self.calls += 1
            if self.calls == 3:
                files[1].unlink()
            return super().submit(call)

    with LosingAFile() as pool, pytest.warns(UserWarning, match="skipped 1 of 2"):
        got = read_table(
            files, "acquisition/t", where="snr == snr.max()", errors="skip", executor=pool
        )
    assert got.snr.tolist() == [2]


@pytest.mark.parametrize(
    ("where", "want"),
    [
        ("flag or row == 1", [0, 1, 2, 1]),
        ("not flag and row < 2", [1]),
        ("flag != True", [1, 0, 1, 2]),
        ("not iscell", [2]),
        ("2 in row", [2, 2]),
        ("0 not in row.sub(1).abs()", [0, 2, 0, 2]),
        ("row in [iscell, 2]", [1, 2, 2]),
    ],
)
def test_logic_means_what_it_says(write, where, want):
    files = [write(flag=np.array([True, False, True]), iscell=np.array([1, 1, 0], "u1")), write()]
    assert rows(read_table(files, "acquisition/t", where=where)) == want


def test_a_count_is_no_condition(write):
    with pytest.raises(ValueError, match="not True or False"):
        read_table(write(), "acquisition/t", where="row and id > 0")


def test_bytes_and_text_of_different_files_are_alike(write):
    files = [write(quality=texts(["é", "b", "c"], encoding)) for encoding in ("ascii", "utf-8")]
    frame = read_table(files[0], "acquisition/t").head(1)  # noqa: F841
    for where in (
        "quality == b'\\xc3\\xa9'",
        "quality in @frame.quality",
        "quality in @frame['quality']",
        "quality.str.decode('utf-8') == 'é'",
    ):
        assert rows(read_table(files, "acquisition/t", where=where)) == [0, 0], where


def test_a_date_has_the_hour_of_its_own_zone(write):
    files = [write(born=f"2020-01-02T09:00:00{zone}") for zone in ("+00:00", "-05:00")] + [write()]
    assert len(read_table(files, "acquisition/t", where="subject.date_of_birth.dt.hour == 9")) == 6


def test_a_date_equals_its_text(write):
    files = [write(born=f"2020-01-02T09:00:00{zone}") for zone in ("+00:00", "-05:00")] + [write()]
    for test, want in {"== {}": [1], "!= {}": [0, 2], "in [{}]": [1]}.items():
        where = "subject.date_of_birth " + test.format("'2020-01-02T14:00Z'")
        got = read_table(files, "acquisition/t", where=where)
        assert got.index.unique("file").tolist() == [str(files[number]) for number in want]
    with pytest.raises(ValueError, match="cannot evaluate"):
        read_table(files, "acquisition/t", where="subject.date_of_birth == '2020-01-02'")


def test_a_split_text_has_several_values(write):
    path = write(area=texts(["CA1/so", "DG", "SUB/CA1"], "utf-8"))
    words = "area.str.split('/')"
    assert rows(read_table(path, "acquisition/t", where=f"{words}.str[0] == 'CA1'")) == [0]
    assert rows(read_table(path, "acquisition/t", where=f"'CA1' in {words}")) == [0, 2]
    for where in (f"{words} == 'DG'", f"{words}.str.contains('CA')"):
        with pytest.raises(ValueError, match="several values"):
            read_table(path, "acquisition/t", where=where)


@pytest.fixture(scope="module")
def units(tmp_path_factory):
    """Files in which only unit 0 is in CA1. In the last, it also reaches into DG."""
    folder = tmp_path_factory.mktemp("units")
    return {
        "flat": write_units_in(folder / "a.nwb", [["CA1"], ["DG"]], has_index=False),
        "bytes": write_units_in(folder / "b.nwb", [["CA1", "CA1"], ["DG"], []], as_bytes=True),
        "straddling": write_units_in(folder / "c.nwb", [["CA1", "DG"], ["DG", "SUB"]]),
    }


@pytest.mark.parametrize("kinds", [["flat"], ["bytes"], ["flat", "bytes"]], ids="+".join)
@pytest.mark.parametrize(
    "where",
    [
        "electrodes.location.str[0] in ['CA1', 'CA3']",
        "electrodes.location == 'CA1'",
        "electrodes.location.str.startswith('CA')",
        "electrodes.location.map(@parents) == 'hippocampus'",
        "electrodes.x > 0.25",
        "electrodes.location in [@area]",
    ],
)
def test_one_spelling_finds_units_by_area(units, kinds, where):
    area, parents = "CA1", {"CA1": "hippocampus"}  # noqa: F841
    got = read_table([units[kind] for kind in kinds], "units", columns="id", where=where)
    assert rows(got) == [0] * len(kinds)


def test_electrodes_that_disagree_are_refused_with_advice_that_works(units):
    files = [units["flat"], units["straddling"]]
    with pytest.raises(ValueError, match="id 0 has several values") as caught:
        read_table(files, "units", where="electrodes.location == 'CA1'", errors="skip")

    def function(areas):
        return areas[0] == "CA1"

    for advice, where in {
        "electrodes.location.str[0]": "{} == 'CA1'",
        "value in electrodes.location": "'CA1' in electrodes.location",
        "electrodes.location.map(@function)": "{}",
    }.items():
        assert advice in str(caught.value)
        assert rows(read_table(files, "units", where=where.format(advice))) == [0, 0]
    where = "electrodes.location in ['CA1', 'DG'] and id == 0"
    assert rows(read_table(files, "units", where=where)) == [0, 0]


@pytest.mark.parametrize(
    "where",
    [
        "electrodes.x.mean() > 0",
        "electrodes.location.duplicated()",
        "quality in electrodes.location",
        "electrodes.location.str.lower().str[0] == 'ca1'",
        "spike_times.str.contains('1')",
        "spike_times.str[:1] == 0.55",
        "electrodes == 0",
        "0 in electrodes",
    ],
)
def test_what_has_no_meaning_for_several_values_is_refused(units, where):
    with pytest.raises(ValueError, match="several values"):
        read_table(units["straddling"], "units", where=where)


def test_in_does_not_pass_for_a_search_of_joined_text(units):
    joined = "electrodes.location.str.join(',')"
    with pytest.raises(ValueError, match=r"use \.str\.contains"):
        read_table(units["straddling"], "units", where=f"'CA' in {joined}")
    assert len(read_table(units["straddling"], "units", where=f"{joined}.str.contains('CA')"))


def test_a_column_with_an_index_in_only_some_files(write, tmp_path):
    with empty_file(ragged := tmp_path / "ragged.nwb") as file:
        table = TableWriter(file, "acquisition/t", np.arange(2))
        table.add("tags", texts(["go", "late", "stop"], "ascii"), [[2, 1]])
        table.write_names()
    files = [ragged, write(tags=texts(["stop", "go", "gone"], "utf-8")), write()]
    for where in ("tags.str[0] == 'go'", "'go' in tags", "tags.str.contains('^go$|late')"):
        assert rows(read_table(files, "acquisition/t", where=where)) == [0, 1], where
    got = read_table(files[:2], "acquisition/t")["tags"]
    assert [np.size(cell) for cell in got.dropna()] == [2, 1, 1, 1, 1]
