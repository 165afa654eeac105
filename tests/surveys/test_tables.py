"""read_table gives stock's values."""

import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from hdmf.common import AlignedDynamicTable, DynamicTable
from pynwb import NWBHDF5IO

import fastnwb
from fastnwb import read_table
from tests.support import surveys, tables
from tests.support.checks import assert_same
from tests.support.surveys import AREAS


@pytest.fixture
def three(files):
    return [files[3], files[0], files[1]]


def by_stock(files, read):
    frames = {}
    for file in files:
        with NWBHDF5IO(file) as io:
            frames[file] = read(io.read().units.to_dataframe(index=True))
    return pd.concat(frames, names=["file"])


def test_scalar_columns_of_files_that_differ(three):
    with fastnwb.count_reads() as reads:
        got = read_table(three, "units")
    assert_same(got, by_stock(three, lambda f: f.drop(columns=["spike_times", "electrodes"])))
    assert set(reads) == {f"/units/{name}" for name in ("id", *got)}
    assert got["peak.time"].isna().tolist() == [True] * 6 + [False] * 3


@pytest.mark.slow
def test_every_kind_of_column(path):
    builder, columns = tables.Builder(np.random.default_rng(0)), []
    kinds = [k for k in tables.KINDS if not (tables.OLD_HDMF and k == "enum")]
    for kind in kinds:
        columns += builder.columns(kind, kind, rows=4) if not kind.endswith("compound") else []
        if kind not in ("enum", "big_endian"):
            columns += builder.columns(f"ragged_{kind}", kind, [2, 1, 1, 3], rows=4)
    columns += builder.columns("double", "float", [1, 0, 2, 1], [3, 1, 0, 2], rows=4)
    builder.save(path, columns, [7, 3, 9, 1])
    with NWBHDF5IO(path) as io:
        surveys.check_table(path, io.read().acquisition["table"], io)
    scalars = ["float", "int16", "big_endian", "bool", "text", "ascii", "enum"]
    assert [name for name in read_table(path, "/acquisition/table/") if name in kinds] == [
        name for name in scalars if name in kinds
    ]


@pytest.mark.parametrize(
    "where",
    [
        "quality == 'good' and snr > 1",
        "quality != 'snr' & snr > 0.05 | id == 10",
        "quality.str.startswith('g', na=False) and not snr < @least",
        "abs(snr - 1) < 1e-3 or snr.isin([2.1])",
        "id in [11, 12] and quality in @labels",
    ],
)
@pytest.mark.slow
def test_where(three, where):
    least, labels = 0.2, ["mua"]
    scope = {"least": least, "labels": labels}
    got = read_table(three, "units", columns=["spike_times"], where=where)
    want = by_stock(
        three, lambda f: f.query(where, local_dict=scope, engine="python")[["spike_times"]]
    )
    assert_same(got, want)


def test_other_columns_are_read_for_matching_rows_only(demo):
    with fastnwb.count_reads() as reads:
        got = read_table(demo, "units", columns="waveforms", where="id == 5")
    assert reads["/units/waveforms"].bytes == sum(row.nbytes for row in got.waveforms.iloc[0])


@pytest.mark.parametrize(
    ("where", "count"),
    [
        ("peak.time > 0", 3),
        ("`peak.time`.isna()", 6),
        ("subject.subject_id == 'm3' and snr > 1", 2),
        ("subject.genotype.str.contains('w')", 6),
        ("file.str.endswith('0.nwb')", 3),
        ("snr > 99", 0),
        ("snr > 2 or subject.genotype.str.contains('x')", 2),
        ("~subject.genotype.str.contains('x', na=True)", 6),
        ("subject.date_of_birth.dt.year > 2019 or sqrt(peak.time) > 0.1", 3),
        ("snr > 2 or (lab)", 2),
        ("not lab", 0),
        ("peak.time != 0.5 and lab != 'x'", 6),
        ("electrodes.location.str[0] == 'CA1' and spike_times.str.len() == 2", 3),
    ],
)
def test_where_on_what_some_files_lack(three, where, count):
    got = read_table(three, "units", columns=["quality"], where=where)
    assert (list(got), len(got)) == (["quality"], count)


def test_regions_and_sessions(three):
    columns, session = (
        ["electrodes.location", "electrodes.group"],
        ["session_id", "subject.genotype"],
    )
    got = read_table(three, "units", columns=columns, where="snr > 0.2", session=session)
    assert list(got) == columns + session
    assert [list(row) for row in got.loc[three[1], columns[0]]] == [[a, a] for a in AREAS[1:]]
    assert set(np.concatenate(got[columns[1]].tolist())) == {"/general/extracellular_ephys/shank"}
    assert got.session_id.tolist() == ["s3"] * 3 + ["s0"] * 2 + ["s1"] * 2
    assert got["subject.genotype"].isna().tolist() == [False] * 5 + [True] * 2


@pytest.mark.filterwarnings("ignore:An attribute")
def test_an_aligned_table(path):
    nwb = tables.new_file()
    inner = DynamicTable(name="a", description="", columns=[tables.column("x", [5, 6])])
    own = [tables.column("name", ["p", "q"])]
    nwb.add_acquisition(
        AlignedDynamicTable(name="t", description="", columns=own, category_tables=[inner])
    )
    got = read_table(tables.save(nwb, path), "acquisition/t", where="a.x > 5")
    assert got.to_dict("list") == {"name": ["q"], "a.x": [6]}


def test_files_without_the_table_get_one_warning(files):
    with pytest.warns(UserWarning, match=r"2 of 5 files have no table 'units': .*ses2") as caught:
        got = read_table([*files, files[2]], "units")
    assert (len(caught), len(got)) == (1, 9)
    with pytest.warns(UserWarning, match="1 of 1 files have no table 'general'.*its path"):
        empty = read_table(files[0], "general", columns=["a"])
    assert (empty.shape, empty.index.names) == ((0, 1), ["file", "id"])


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"columns": ["snr", "nsr"]}, KeyError, "has 'nsr'; there are: id, .*snr.*peak.time"),
        ({"columns": ["electrodes.area"]}, KeyError, "has 'electrodes.area'"),
        ({"columns": ["electrodes.locaton"]}, KeyError, "'electrodes'.*columns are: .*location"),
        ({"where": "electrodes.locaton.str[0] == ''"}, KeyError, "columns are: .*location"),
        ({"where": "nsr > 2"}, KeyError, "has 'nsr'"),
        ({"where": "snr >"}, ValueError, "cannot evaluate where='snr >'"),
        ({"where": "~nsr"}, KeyError, "has 'nsr'"),
        ({"where": "spike_times > 1"}, ValueError, r"spike_times\.str\[0\]"),
        ({"where": "file_create_date.isin([1])"}, ValueError, "several values"),
        ({"where": "snr + 1"}, ValueError, "not True or False"),
        ({"where": "snr > @nothing"}, NameError, "@nothing"),
        ({"session": "genotype"}, KeyError, "subject.genotype"),
        ({"columns": [1]}, TypeError, "list of names"),
        ({"session": True}, TypeError, "list of names"),
        ({"where": True}, TypeError, "must be text"),
    ],
)
def test_bad_questions_are_never_skipped(three, arguments, kind, message):
    with pytest.raises(kind, match=message):
        read_table(three, "units", errors="skip", **arguments)


def test_a_column_is_never_taken_for_a_field_and_bytes_are_text(files, path):
    nwb = tables.new_file()
    nwb.add_unit_column("session_id", "")
    nwb.add_unit(session_id=b"s0")
    tables.save(nwb, path)
    assert len(read_table(path, "units", where="session_id == 's0'")) == 1
    for given, more in (([files[0], path], {}), (path, {"session": "session_id"})):
        with pytest.raises(ValueError, match="both a column of 'units' and a field"):
            read_table(given, "units", columns=["id"], where="session_id == 's0'", **more)


def test_a_column_of_another_length_is_an_error(files, path):
    shutil.copy(files[0], path)
    tables.rewrite(path, "units/snr", keep=2)
    with pytest.raises(OSError, match=r"test\.nwb: the columns of table '/units' differ in length"):
        read_table(path, "units")
    with h5py.File(path, "r+") as file:
        del file["units/snr"]
    with pytest.raises(OSError, match="lacks its column 'snr'"):
        read_table(path, "units")
