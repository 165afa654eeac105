"""Classes and patterns as entries, ``skip=`` and ``errors="skip"``."""

import errno
import io as bytes_io
import json
import shutil
import warnings
from unittest import mock

import h5py
import numpy as np
import pytest
from hdmf.build import ConstructError, ObjectMapper
from hdmf.common import AlignedDynamicTable, DynamicTable
from pynwb import NWBHDF5IO, TimeSeries, validate
from pynwb.base import ImageReferences, Images
from pynwb.ecephys import ElectricalSeries
from pynwb.image import GrayscaleImage, IndexSeries
from pynwb.ophys import TwoPhotonSeries

import fastnwb
from fastnwb import FastNWBHDF5IO
from tests.support import tables
from tests.support.checks import assert_same
from tests.support.opened import containers

SERIES = {f"/s{i}" for i in range(10)} | {"/z_clock", "/follower"}
FILTERED = {"/ecephys/LFP/low", "/ecephys/LFP/high"}


def read(path, **arguments):
    """The file, and what the one warning lists as {path: cause}."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        nwb = FastNWBHDF5IO.read_nwb(path, **arguments)
    ours = [str(w.message) for w in caught if "left out of" in str(w.message)]
    assert len(ours) <= 1
    return nwb, dict(line.strip().split(": ", 1) for m in ours for line in m.splitlines()[1:])


def series_of(nwb):
    return {path for path, found in containers(nwb).items() if "TimeSeries" in found[0]}


@pytest.fixture
def damaged(session, path):
    """A copy of the session, open for writing until the test closes it."""
    with h5py.File(shutil.copy(session, path), "r+") as file:
        yield file


@pytest.mark.parametrize(
    ("only", "series"),
    [
        (TimeSeries, SERIES | FILTERED),
        (ElectricalSeries, FILTERED),
        ([ElectricalSeries, "acquisition/s1"], FILTERED | {"/s1"}),
        ("*/low", {"/ecephys/LFP/low"}),
        ("acquisition/s[12]", {"/s1", "/s2"}),
        ("*clock*", {"/z_clock"}),
        (DynamicTable, {"/s3"}),  # to which an epoch refers
        ("*/spike_times", set()),
    ],
)
def test_classes_and_patterns(session, only, series):
    nwb, lines = read(session, only=only)
    assert (series_of(nwb), lines) == (series, {})
    assert (nwb.units is not None) == (only in (DynamicTable, "*/spike_times"))


def test_an_existing_path_is_no_pattern_or_short_name(damaged, path):
    damaged.move("acquisition/s1", "acquisition/s[12]")
    damaged.copy("intervals/trials", "trials")
    damaged.close()
    assert series_of(read(path, only="acquisition/s[12]")[0]) == {"/s[12]"}
    assert "/s2" in series_of(read(path, skip="acquisition/s[12]")[0])
    assert read(path, skip="trials")[0].trials is not None


@pytest.mark.parametrize("argument", ["only", "skip"])
def test_an_entry_that_matches_nothing(session, argument):
    class Unregistered(TimeSeries):
        pass

    for entry, message in (
        ("low", "come close: processing/ecephys/LFP/low"),
        ("*/folower", "come close: acquisition/follower"),
        (TwoPhotonSeries, "no TwoPhotonSeries; its types are: .*ElectricalSeries"),
    ):
        with pytest.raises(KeyError, match=message):
            read(session, **{argument: entry})
    for entry in (Unregistered, int, [3]):
        with pytest.raises(TypeError, match="classes of the schema's types"):
            read(session, **{argument: entry})


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize(
    ("skip", "also"),
    [
        ("acquisition/s1", set()),
        (["units", ElectricalSeries], set()),
        ("general/subject/subject_id", set()),
        ("acquisition/z_clock", {"acquisition/follower/timestamps", "acquisition/follower"}),
        ("acquisition/s1/data", {"acquisition/s1"}),
        ("*/spike_times", {"units/spike_times_index"}),
        ("units/spike_times_index", {"units/spike_times"}),
        ("units/id", {"units"}),
        ("intervals/trials/start_time", {"intervals/trials"}),
        ("*/s3", {"intervals/epochs/timeseries", "intervals/epochs/timeseries_index"}),
    ],
)
@pytest.mark.slow
def test_what_cannot_do_without_goes_too(session, skip, also):
    nwb, lines = read(session, skip=skip)
    assert set(lines) == also
    with NWBHDF5IO(session) as io:
        stock = io.read()
        whole, part = containers(stock), containers(nwb)
        assert set(part) < set(whole) or nwb.subject.subject_id is None
        for name in ("units", "epochs", "trials"):
            if getattr(nwb, name) is not None:
                table, full = getattr(nwb, name), getattr(stock, name)
                lost = set(full.colnames) - set(table.colnames)
                assert_same(table.to_dataframe(), full.to_dataframe(exclude=lost))
    assert all(part[path] == whole[path] for path in series_of(nwb) - {"/z_clock"})


@pytest.mark.usefixtures("either_reader")
def test_a_table_loses_only_the_column_that_refers(session):
    nwb, lines = read(session, skip="electrodes")
    assert nwb.electrodes is None
    assert nwb.units.colnames == ("spike_times",)
    assert nwb.units["spike_times"][0].tolist() == [0.5, 0.7]
    assert series_of(nwb) == SERIES
    assert lines["units/electrodes"] == "it needs general/extracellular_ephys/electrodes"
    assert "processing/ecephys/LFP/low" in lines
    # Whether the electrodes can do without their groups depends on the release of the schema.
    nwb, lines = read(session, skip="general/devices")
    assert not nwb.electrode_groups
    assert nwb.electrodes is None or "group" not in nwb.electrodes.colnames
    assert len(nwb.units.to_dataframe()) == 1


def test_an_aligned_table_loses_only_a_category(path):
    nwb = tables.new_file()
    categories = [
        DynamicTable(name=name, description="", columns=[tables.column("x", [1])]) for name in "ab"
    ]
    nwb.add_analysis(AlignedDynamicTable(name="t", description="", category_tables=categories))
    tables.save(nwb, path)
    nwb, lines = read(path, skip="analysis/t/a")
    assert (nwb.analysis["t"].categories, lines) == (["b"], {})
    assert not read(path, skip="analysis/t/?")[0].analysis["t"].categories


def test_skip_wins_over_only_and_is_not_read(session):
    nwb, lines = read(session, only=["processing", "acquisition"], skip=["*/low", "*/high", "*/s?"])
    assert (series_of(nwb), lines) == ({"/z_clock", "/follower"}, {})
    assert nwb.electrodes is None


def test_the_file_needs_its_fields(session):
    for entry in ("identifier", "/"):
        with pytest.raises(ValueError, match="the file cannot do without"):
            read(session, skip=entry)


def numeric_age(file):
    file["general/subject/age"] = 90
    return {"general/subject/age"}


def unknown_namespace(file):
    file.create_group("general/rig").attrs.update(namespace="ndx-absent", neurodata_type="Rig")
    return {"general/rig"}


def unknown_type_of_a_column(file):
    file["units/spike_times"].attrs["namespace"] = "ndx-absent"
    return {"units/spike_times", "units/spike_times_index"}


def text_that_is_no_utf8(file):
    file["acquisition/s1"].attrs["namespace"] = np.bytes_(b"\xff")
    return {"acquisition/s1"}


def faulty_field(file):
    file["acquisition/z_clock/timestamps"].attrs["unit"] = np.bytes_(b"\xff")
    clock, follower = "acquisition/z_clock", "acquisition/follower"
    return {clock, follower, f"{clock}/timestamps", f"{follower}/timestamps"}


def faulty_target_of_cells(file):
    file["acquisition/s3/data"].attrs["conversion"] = "much"
    return {"acquisition/s3", "intervals/epochs/timeseries", "intervals/epochs/timeseries_index"}


def columns_of_two_lengths(file):
    attributes = dict(file.pop("intervals/trials/stop_time").attrs)
    file.create_dataset("intervals/trials/stop_time", data=[1.0, 2.0]).attrs.update(attributes)
    return {"intervals/trials"}


def faulty_object_in_another_file(file):
    other = f"{file.filename}.other"
    with h5py.File(other, "w") as target:
        file.copy("acquisition/s1", target, "linked")
        target["linked"].attrs["description"] = 1
    file["acquisition/linked"] = h5py.ExternalLink(other, "/linked")
    return {"acquisition/linked"}


def stale_extension(file):
    about = {"name": "ndx-old", "version": "1", "doc": "d", "author": ["a"], "contact": ["c"]}
    schema = [{"namespace": "core"}, {"source": "types"}]
    kind = {"neurodata_type_def": "Mine", "neurodata_type_inc": "Gone", "doc": "d"}
    group = file.create_group("specifications/ndx-old/1")
    group["namespace"] = json.dumps({"namespaces": [about | {"schema": schema}]})
    group["types"] = json.dumps({"groups": [kind]})
    file.create_group("acquisition/mine").attrs.update(namespace="ndx-old", neurodata_type="Mine")
    return {"specifications/ndx-old", "acquisition/mine"}


FAULTS = [numeric_age, unknown_namespace, unknown_type_of_a_column, text_that_is_no_utf8]
FAULTS += [faulty_field, faulty_target_of_cells, columns_of_two_lengths]
FAULTS += [faulty_object_in_another_file, stale_extension]


@pytest.mark.parametrize("faults", [*([f] for f in FAULTS), FAULTS], ids=lambda f: f[0].__name__)
@pytest.mark.slow
def test_faulty_objects_are_left_out(damaged, path, session, faults):
    expected = set().union(*(fault(damaged) for fault in faults))
    damaged.close()
    with pytest.raises(Exception) as stock, NWBHDF5IO(path) as io:  # noqa: PT011
        io.read()
    for arguments in ({}, {"skip": "acquisition/s9"}):
        with pytest.raises(type(stock.value)):
            read(path, **arguments)
    nwb, lines = read(path, errors="skip")
    assert set(lines) == expected
    assert all(cause and len(cause) <= 300 for cause in lines.values())
    with NWBHDF5IO(session) as io:
        whole = io.read()
        lost = {f"/{name.rpartition('/')[2]}" for name in expected}
        assert series_of(nwb) == series_of(whole) - lost
        assert_same(nwb.units["electrodes"][0].index.tolist(), [1])
    assert "read with errors='skip'" in repr(nwb)
    with NWBHDF5IO(f"{path}.nwb", "w") as target, pytest.raises(ValueError, match="would be lost"):
        target.export(nwb.read_io)
    with pytest.raises(ValueError, match=r"taken for the whole|Gone"):
        validate(io=nwb.read_io)
    with pytest.raises(ValueError, match="already read errors='skip'"):
        nwb.read_io.read()


@pytest.mark.parametrize("fault", [numeric_age, unknown_namespace, stale_extension])
def test_a_survey_needs_only_the_tables_involved(damaged, path, fault):
    fault(damaged)
    damaged["session_start_time"][()] = "no date"
    damaged.close()
    frame = fastnwb.read_table(path, "units", columns=["electrodes.location"])
    assert frame["electrodes.location"].iloc[0].tolist() == ["CA1"]


def test_a_faulty_object_can_be_named_and_an_io_tried_again(damaged, path):
    numeric_age(damaged)
    text_that_is_no_utf8(damaged)
    damaged.close()
    nwb, lines = read(path, skip=["general/subject/age", "acquisition/s1"])
    assert (nwb.subject.subject_id, lines) == ("m1", {})
    with FastNWBHDF5IO(path) as io:
        with pytest.raises(ConstructError):
            io.read(skip="acquisition/s1")
        with pytest.warns(UserWarning, match="general/subject/age: ConstructError: .*'age'"):
            nwb = io.read(skip="acquisition/s1", errors="skip")
        assert io.read(skip="acquisition/s1", errors="skip") is nwb


def test_a_sound_file_is_whole_and_a_fault_of_its_own_fields_is_raised(damaged, path, session):
    nwb, lines = read(session, errors="skip")
    assert not lines
    assert repr(nwb).startswith("root pynwb")
    with pytest.raises(ValueError, match="errors must be"):
        read(session, errors="ignore")
    damaged["session_start_time"][()] = "no date"
    damaged.close()
    with pytest.raises(ValueError, match="session_start_time is 'no date'"):
        read(path, errors="skip")


def test_many_faulty_objects_take_linear_work(damaged, path):
    for i in range(100):
        damaged.copy("acquisition/s1", f"acquisition/copy{i}")
        marks = {"object_id": str(i), "description": 1 if i % 2 else "sound"}
        damaged[f"acquisition/copy{i}"].attrs.update(marks)
    damaged.close()
    construct = ObjectMapper.construct
    with mock.patch.object(ObjectMapper, "construct", autospec=True) as spy:
        spy.side_effect = construct
        nwb, lines = read(path, errors="skip")
    assert len(lines) == 50
    assert spy.call_count < 4 * len(nwb.objects) + 10 * 50


@pytest.mark.parametrize("error", [OSError(errno.EIO, "the disk failed"), RuntimeError("no line")])
def test_a_fault_of_the_medium_is_never_skipped(damaged, path, error):
    numeric_age(damaged)
    field = damaged["general/lab"].id.get_offset()
    header = h5py.h5o.get_info(damaged["acquisition/s5/data"].id).addr
    damaged.close()

    class Failing(bytes_io.BytesIO):
        fails_at = None

        def readinto(self, buffer):
            if self.tell() == self.fails_at:
                raise error
            return super().readinto(buffer)

    for offset in (field, header):
        stream = Failing(path.read_bytes())
        stream.fails_at = offset
        with h5py.File(stream) as file, pytest.raises(Exception, match=error.args[-1]):
            FastNWBHDF5IO.read_nwb(file=file, errors="skip")


def test_by_url(damaged, path, serve):
    expected = stale_extension(damaged) | faulty_target_of_cells(damaged)
    damaged.close()
    nwb, lines = read(serve(path).url, only=[DynamicTable, "*/mine"], skip="units", errors="skip")
    assert set(lines) == expected
    assert (nwb.units, nwb.epochs["tags"][0].tolist()) == (None, ["a"])
    nwb.read_io.close()


def test_an_unknown_type_that_stock_drops_in_silence_is_named(damaged, path):
    damaged["acquisition/s3"].attrs["neurodata_type"] = "Later"
    damaged["acquisition/s4/data"].attrs.update(namespace="core", neurodata_type="Stray")
    damaged.close()
    nwb, lines = read(path, errors="skip")
    assert lines["acquisition/s3"] == "the schema has no type Later in core"
    assert series_of(nwb) == (SERIES | FILTERED) - {"/s3"}
    assert list(nwb.epochs.to_dataframe()) == ["start_time", "stop_time", "tags"]
    assert "A part of" in repr(nwb)


def test_damaged_bytes_cost_only_their_object(damaged, path):
    attributes = dict(damaged.pop("processing/ecephys/LFP/low/electrodes").attrs)
    region = damaged.create_dataset(
        "processing/ecephys/LFP/low/electrodes", data=[0, 2], compression="gzip"
    )
    region.attrs.update(attributes)
    offsets = [region.id.get_chunk_info(0).byte_offset]
    offsets.append(h5py.h5o.get_info(damaged["acquisition/s1"].id).addr)
    damaged.close()
    with open(path, "r+b") as file:
        for offset in offsets:
            file.seek(offset)
            file.write(b"\xff" * 8)
    nwb, lines = read(path, only=[TimeSeries, "epochs", "acquisition"], errors="skip")
    assert "acquisition/s1" in lines
    assert series_of(nwb) >= SERIES - {"/s1"}
    assert "high" in nwb.processing["ecephys"]["LFP"].electrical_series
    with pytest.warns(Warning, match="acquisition/s1"):
        assert (str(path), "acquisition/s2") in fastnwb.read_contents(path).index


@pytest.mark.usefixtures("either_reader")
def test_a_refused_choice_does_not_pass_for_the_whole(session):
    with FastNWBHDF5IO(session) as io:
        for _ in range(2):
            with pytest.raises(ValueError, match="cannot do without"):
                io.read(skip=["acquisition/s1", "identifier"])
        with pytest.raises(ValueError, match="open the file again"):
            io.read()


def test_all_can_be_skipped_and_entries_may_be_an_index(session):
    assert set(containers(read(session, skip="*")[0])) == {""}
    paths = fastnwb.read_contents(session).query("type == 'Units'").index.get_level_values("path")
    assert read(session, skip=paths)[0].units is read(session, skip="*/units")[0].units is None


def test_an_index_series_goes_with_any_of_its_images(path):
    nwb = tables.new_file()
    images = [GrayscaleImage(name=name, data=np.ones((2, 2))) for name in "ab"]
    order = ImageReferences(name="order_of_images", data=images)
    shown = Images(name="shown", images=images, order_of_images=order)
    nwb.add_stimulus_template(shown)
    index = IndexSeries(name="i", data=[0, 1], indexed_images=shown, unit="N/A", rate=1.0)
    nwb.add_stimulus(index)
    nwb, lines = read(tables.save(nwb, path), skip="*/shown/a")
    assert ("stimulus/presentation/i" in lines, dict(nwb.stimulus)) == (True, {})


def test_classes_and_patterns_reach_into_linked_files(damaged, path, session):
    damaged["analysis/far"] = h5py.ExternalLink(str(session), "/processing/ecephys/LFP")
    damaged.close()
    assert "LFP" in read(path, only="*/far/low")[0].analysis
    nwb, lines = read(path, skip=ElectricalSeries)
    assert ("analysis/far" in lines, dict(nwb.analysis)) == (True, {})


def test_a_survey_needs_no_other_columns_targets(damaged, path):
    damaged["general/extracellular_ephys/shank"].attrs["location"] = np.bytes_(b"\xe9")
    damaged.close()
    frame = fastnwb.read_table(path, "units", columns=["electrodes.location"])
    assert frame["electrodes.location"].iloc[0].tolist() == ["CA1"]
    with pytest.raises(OSError, match="utf-8"):
        fastnwb.read_table(path, "units", columns=["electrodes"])
    with pytest.raises(OSError, match="cannot read"):
        fastnwb.read_table(path, "units", columns=["electrodes.group"])


def test_the_warning_is_the_callers_and_has_no_control_codes(damaged, path):
    damaged.create_group("acquisition/\x1b[2J").attrs.update(namespace="x", neurodata_type="X")
    damaged.close()
    with pytest.warns(UserWarning, match=r"acquisition/\\x1b") as caught:
        FastNWBHDF5IO.read_nwb(path, errors="skip")
    assert [w.filename for w in caught if "left out" in str(w.message)] == [__file__]
