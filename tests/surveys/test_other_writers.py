"""Surveys give what stock gives for files that are stored in unusual ways."""

import gc
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime
from multiprocessing import get_context

import h5py
import numpy as np
import pytest
from hdmf.common import DynamicTable, VectorData
from pynwb import NWBHDF5IO, get_manager, get_type_map
from pynwb.epoch import TimeIntervals
from pynwb.icephys import CurrentClampSeries
from pynwb.spec import NWBDatasetSpec, NWBGroupSpec, NWBNamespaceBuilder

from fastnwb import read_sessions, read_table
from tests import fuzz_surveys
from tests.support import surveys, tables
from tests.support.by_hand import TableWriter, empty_file, mark, texts
from tests.support.long_run import failures_of
from tests.support.process import run_python
from tests.support.surveys import without_pynwb


def check_session(path):
    with NWBHDF5IO(path) as io:
        surveys.check_session(path, io.read())


@pytest.mark.slow
def test_fuzz():
    rare = [3884, 3941, 4052, 2381, 3957, 1398]  # tables without colnames or ids; linked fields
    failures, compared = failures_of(fuzz_surveys.check, [*range(40), *rare])
    assert not failures
    assert sum(compared) > 10


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", [11, 18])
def test_a_faulty_table_leaves_no_linked_file_open(tmp_path, seed):
    assert not fuzz_surveys.check(seed, tmp_path)
    gc.collect()  # for what stock's failed read has left open
    path, other = tmp_path / f"{seed}.nwb", tmp_path / f"{seed}.nwb.other"
    with h5py.File(other) as users_own:
        root = users_own["/"]
        read_table(path, "acquisition/t", errors="skip")
        assert len(root)
    gc.disable()  # which would close the file by chance
    try:
        read_table(path, "acquisition/t", errors="skip")
        with pytest.raises(OSError, match="cannot read") as caught:
            read_table(path, "acquisition/t")
        assert caught.tb  # whose frames hold handles
        h5py.File(other, "w").close()  # which HDF5 refuses for an open file
    finally:
        gc.enable()


def test_ragged_columns_that_are_linked_from_two_files(path):
    with empty_file(path) as file:
        TableWriter(file, "acquisition/t", np.arange(4))
        fuzz_surveys.link_ragged_columns(file, "acquisition/t", np.random.default_rng(1), 4)
    with NWBHDF5IO(path) as io:
        surveys.check_table(path, io.read().acquisition["t"], io)


def test_scalars_that_are_arrays_of_one_element(path):
    with empty_file(path) as file:
        mark(file.create_group("general/subject"), "Subject", "core")
        del file["identifier"], file["session_start_time"]
        file["identifier"] = file["general/subject/species"] = texts(["mouse"], "utf-8")
        file["session_start_time"] = texts(["2020-01-02T03:04:05-05:00"], "utf-8")
        file["general/subject/weight"] = [0.02]
    with without_pynwb():
        assert read_sessions(path).iloc[0]["subject.species"] == "mouse"
    check_session(path)


@pytest.mark.parametrize(("version", "reference"), [("2.5.0", None), ("2.6.0", "birth")])
def test_an_age_counts_from_birth_since_schema_2_6(path, version, reference):
    with empty_file(path) as file:
        mark(file.create_group("general/subject"), "Subject", "core")["age"] = "P9D"
        file.attrs["nwb_version"] = version
    assert read_sessions(path).iloc[0]["subject.age__reference"] == reference
    check_session(path)


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="needs time.tzset")
@pytest.mark.parametrize("zone", ["America/Sao_Paulo", "Europe/Berlin"])
def test_dates_without_a_zone(path, monkeypatch, zone):
    def write(text):
        with empty_file(path) as file:
            mark(file.create_group("general/subject"), "Subject", "core")["date_of_birth"] = text

    try:
        monkeypatch.setenv("TZ", zone)
        time.tzset()
        for text in ("2018-01-15T10:00:00", "1975-07-01T00:00:00"):
            write(text)
            with pytest.warns(UserWarning, match="Date is missing timezone") as caught:
                check_session(path)
            assert sum("missing timezone" in str(warning.message) for warning in caught) == 2
        write("0001-01-01T00:00:00")
        with pytest.warns(UserWarning, match="Date is missing timezone"):
            assert read_sessions(path).iloc[0]["subject.date_of_birth"].year == 1
    finally:
        monkeypatch.undo()
        time.tzset()


@pytest.mark.slow
@pytest.mark.parametrize("zone", ["EST5EDT", "UTC0"])
def test_dates_before_1970(path, monkeypatch, zone):
    """Windows has no rules of summer time for those, and raises if it is asked."""
    with empty_file(path) as file:
        del file["session_start_time"]
        file["session_start_time"] = "1965-01-02T03:04:05Z"
        subject = mark(file.create_group("general/subject"), "Subject", "core")
        subject["date_of_birth"] = "1960-01-02T03:04:05"
        TableWriter(file, "acquisition/t", np.arange(4))
    monkeypatch.setenv("TZ", zone)
    run_python(
        """
        from datetime import datetime
        from tests.support.surveys import fields_left_to_pynwb

        assert bool(time.daylight) == (zone == "EST5EDT")
        offset = "-05:00" if time.daylight else "+00:00"
        with fastnwb.FastNWBHDF5IO(path) as io:
            born = io.read().subject.date_of_birth
        assert born.replace(tzinfo=None) == datetime(1960, 1, 2, 3, 4, 5)

        def check():
            session = fastnwb.read_sessions(path).iloc[0]
            assert session["session_start_time"].isoformat() == "1965-01-02T03:04:05+00:00"
            assert session["subject.date_of_birth"].isoformat() == "1960-01-02T03:04:05" + offset
            where = "subject.date_of_birth < '1961-01-01T00:00Z'"
            assert len(fastnwb.read_table(path, "acquisition/t", columns=["id"], where=where)) == 4

        check()
        with fields_left_to_pynwb():
            check()
        """,
        path=path,
        zone=zone,
    )


def test_keywords_that_are_not_utf_8_stay_bytes(path):
    with empty_file(path) as file:
        file["general/keywords"] = np.array([b"10 \xb5m", b"mouse"], h5py.string_dtype("ascii"))
    assert read_sessions(path).iloc[0]["keywords"] == (b"10 \xb5m", "mouse")


def test_a_table_without_rows_keeps_its_columns(path):
    nwb = tables.new_file()
    nwb.trials = TimeIntervals(name="trials", description="none were run")
    tables.save(nwb, path)
    names = ["start_time", "stop_time"]
    for options in ({}, {"columns": names}, {"where": "start_time > 1"}):
        assert read_table(path, "trials", **options).columns.tolist() == names


def test_a_table_without_plain_columns_says_what_it_has(path):
    nwb = tables.new_file()
    electrode = nwb.create_icephys_electrode(
        name="e", description="", device=nwb.create_device("a")
    )
    sweep = CurrentClampSeries(name="r", data=np.zeros(9), electrode=electrode, gain=1.0, rate=1e4)
    nwb.add_intracellular_recording(electrode=electrode, response=sweep)
    table = "general/intracellular_ephys/intracellular_recordings"
    with pytest.warns(UserWarning, match=r"none was read.*responses\.response"):
        assert read_table(tables.save(nwb, path), table).shape == (1, 0)
    got = read_table(path, table, columns="responses.response")
    assert got.iloc[0, 0] == (0, 9, "/acquisition/r")


@pytest.fixture
def extension_file(path):
    """A table of an extension whose column "when" holds dates, and "label" text."""
    column = NWBDatasetSpec("", name="when", dtype="isodatetime", neurodata_type_inc="VectorData")
    spec = NWBGroupSpec(
        "", neurodata_type_def="Visits", neurodata_type_inc="DynamicTable", datasets=[column]
    )
    builder = NWBNamespaceBuilder("visits", "ndx-visits", version="0.1.0", author="", contact="")
    builder.include_namespace("core")
    builder.add_spec("visits.yaml", spec)
    builder.export("namespace.yaml", outdir=str(path.parent))
    type_map = get_type_map()
    type_map.load_namespaces(str(path.parent / "namespace.yaml"))
    columns = [
        VectorData(name="when", description="", data=["2020-01-02T03:04:05+00:00"] * 300),
        VectorData(name="label", description="", data=["left", "right"] * 150),
    ]
    nwb = tables.new_file()
    nwb.add_acquisition(DynamicTable(name="t", description="", columns=columns))
    with NWBHDF5IO(path, "w", manager=type(get_manager())(type_map)) as io:
        io.write(nwb)
    with h5py.File(path, "r+") as file:
        mark(file["acquisition/t"], "Visits", "ndx-visits")
    return path


def test_the_schema_of_an_extension_decides_what_its_text_means(extension_file):
    with NWBHDF5IO(extension_file) as io:
        want = io.read().acquisition["t"]["when"][0]
    got = read_table(extension_file, "acquisition/t")["when"].iloc[0]
    assert got == want
    assert isinstance(got, datetime) == isinstance(want, datetime)


def test_text_and_regions_take_no_call_for_each_cell(extension_file, demo):
    with surveys.cells_converted() as calls:
        assert len(read_table(extension_file, "acquisition/t", columns="label")) == 300
        assert calls.call_count <= 1
        assert len(read_table(demo, "units", columns="electrodes")) == 40
        assert calls.call_count < 40


@pytest.mark.parametrize("field", ["session_start_time", "general/subject/date_of_birth"])
@pytest.mark.parametrize("through_pynwb", [False, True])
def test_the_error_for_a_bad_date_names_the_field(path, field, through_pynwb):
    with empty_file(path) as file:
        mark(file.create_group("general/subject"), "Subject", "core")
        file.pop(field, None)
        file[field] = "pending"
        if through_pynwb:
            file["general/lab"] = texts(["one", "two"], "utf-8")
    with pytest.raises(OSError, match=f"{field.rpartition('/')[2]} is 'pending', which is not a"):
        read_sessions(path)


@pytest.mark.slow
def test_the_error_for_a_file_keeps_its_cause_and_traceback(path):
    with empty_file(path) as file:
        file["session_start_time"][()] = "pending"
    with pytest.raises(OSError, match="cannot read") as caught:
        read_sessions(path)
    assert type(caught.value.__cause__) is ValueError
    origin = traceback.extract_tb(caught.value.__cause__.__traceback__)[-1]
    assert origin.line.startswith("raise ValueError")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        with pytest.raises(OSError, match="cannot read") as caught:
            read_sessions(path, executor=pool)
    assert f"line {origin.lineno}, in {origin.name}" in str(caught.value.__cause__)


def test_the_cause_quotes_no_secret(demo, serve):
    url = f"{serve(demo).url}?token=" + "hunter2"
    with surveys.failing_after_opening(ValueError(f"bad {url}")):
        with pytest.raises(OSError, match="cannot read") as caught:
            read_sessions(url)
    text = "".join(traceback.format_exception(caught.value))
    assert "ValueError: bad http" in text
    assert "hunter2" not in text
