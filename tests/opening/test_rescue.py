"""``errors="skip"`` loses as little as it can, and never lets a default stand in for a value."""

import json
import shutil
import warnings
from unittest import mock

import h5py
import numpy as np
import pytest
from hdmf.build import BuildManager
from pynwb import NWBHDF5IO, NWBFile, TimeSeries
from pynwb.behavior import Position, SpatialSeries
from pynwb.ecephys import ElectricalSeries
from pynwb.file import Subject
from pynwb.image import ImageSeries
from pynwb.misc import DecompositionSeries

import fastnwb
from fastnwb import FastNWBHDF5IO
from tests.support import tables
from tests.support.command import main

pytestmark = pytest.mark.filterwarnings("ignore")

SHANK, RAW = "general/extracellular_ephys/shank", "acquisition/raw"
POWER, NOSE = "processing/m/power", "processing/m/Position/nose"
SERIES = {"raw", "movie", "power", "nose"}
NO_TEXTS = np.array([], h5py.string_dtype())
EMPTIES = {"texts": NO_TEXTS, "floats": np.zeros((0, 0)), "null": h5py.Empty("S1")}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    nwb = tables.new_file()
    nwb.subject, nwb.lab = Subject(subject_id="m1", age="P9D", sex="F"), "lab"
    shank = nwb.create_electrode_group("shank", "d", "CA1", nwb.create_device("probe", "d"))
    nwb.add_electrode(group=shank, location="CA1", x=1.0)
    sites = nwb.create_electrode_table_region([0], "d")
    data = np.arange(5.0)[:, None]
    scales = {"conversion": 0.5, "offset": 2.0, "channel_conversion": [3.0], "filtering": "none"}
    nwb.add_acquisition(ElectricalSeries("raw", data, sites, rate=1.0, **scales))
    frames = np.ones((2, 2, 2))
    nwb.add_acquisition(ImageSeries("movie", frames, "px", rate=1.0, dimension=[2, 2]))
    module = nwb.create_processing_module("m", "d")
    power = module.add(DecompositionSeries("power", data[:, None], metric="power", rate=1.0))
    power.add_band(band_name="low", band_limits=(1.0, 4.0))
    nose = SpatialSeries(name="nose", data=data, reference_frame="r", unit="px", rate=1.0)
    module.add(Position(nose))
    nwb.add_unit_column("quality", "d")
    for unit in range(2):
        nwb.add_unit(spike_times=[0.5, 0.7], obs_intervals=[[0.0, 1.0]], quality=unit)
    nwb.add_invalid_time_interval(0.0, 0.1)
    return tables.save(nwb, tmp_path_factory.mktemp("rescue") / "sound.nwb")


def damage(sound, path, changes):
    """Copy the file with new values for datasets and for "path@attribute". None removes one."""
    with h5py.File(shutil.copy(sound, path), "r+") as file:
        for place, value in changes.items():
            name, _, attribute = place.partition("@")
            if attribute:
                file[name or "/"].attrs[attribute] = value
                continue
            attributes = dict(file.pop(name).attrs) if name in file else {}
            if value is not None:
                file[name] = value
            if value is not None and not isinstance(value, h5py.SoftLink):
                file[name].attrs.update(attributes)
    return path


def warned(call, *args, **kwargs):
    """The result, and the lines of the warnings about what is left out."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = call(*args, **kwargs)
    ours = (str(w.message) for w in caught if "left out of" in str(w.message))
    return result, [line.strip() for message in ours for line in message.splitlines()[1:]]


def rescue(location, **choice):
    return warned(FastNWBHDF5IO.read_nwb, location, errors="skip", **choice)


def series_of(nwb):
    return {found.name for found in nwb.all_children() if isinstance(found, TimeSeries)}


def saved_by_stock(path):
    fastnwb.save_part(path, f"{path}.part.nwb", errors="skip")
    return NWBHDF5IO(f"{path}.part.nwb").read()


def with_extension(path, groups):
    about = {"name": "ndx-lab", "version": "1", "doc": "d", "author": ["a"], "contact": ["c"]}
    about["schema"] = [{"namespace": "core"}, {"source": "types"}]
    with h5py.File(path, "r+") as file:
        file["specifications/ndx-lab/1/namespace"] = json.dumps({"namespaces": [about]})
        file["specifications/ndx-lab/1/types"] = json.dumps({"groups": groups})


OPTIONAL = {
    "an attribute": {f"{RAW}@filtering": 7},
    "an attribute that is no UTF-8": {f"{RAW}@comments": np.bytes_(b"\xff")},
    "a dataset": {"acquisition/movie/dimension": 1.5},
    "a dataset without a value": {"acquisition/movie/dimension": h5py.Empty("i4")},
    "a link": {"acquisition/movie/device": h5py.SoftLink(f"/{SHANK}")},
    "several": {f"{RAW}@filtering": 7, f"{RAW}@comments": 7, f"{RAW}/data@resolution": "x"},
    "of the root": {"general/lab": 7, "general/institution": [1, 2], "general/notes": 7},
    "of the subject": {"general/subject/sex": 7, "general/subject/date_of_birth": "once"},
    "of a device": {"general/devices/probe@description": [1, 2]},
    "labels of samples": {f"{RAW}/control": 7},
    "an empty second clock": {f"{RAW}/timestamps": h5py.Empty("f8")},
    "no files beside the frames": {"acquisition/movie/external_file": h5py.Empty("S1")},
    "an attribute of a column": {"units/spike_times@resolution": np.zeros(0)},
    "a column": {"units/quality": [1, 2, 3]},
    "a column of the electrodes": {"general/extracellular_ephys/electrodes/x": [1.0, 2.0]},
}


@pytest.mark.slow
@pytest.mark.parametrize("changes", OPTIONAL.values(), ids=OPTIONAL)
def test_an_optional_field_costs_only_itself(sound, path, changes):
    nwb, lines = rescue(damage(sound, path, changes))
    starts = [place.replace("@", ": only its attribute '") for place in sorted(changes)]
    assert len(lines) == len(starts)
    assert all(any(line.startswith(start) for line in lines) for start in starts), lines
    assert "A part of" in repr(nwb)
    for found in (nwb, saved_by_stock(path)):
        assert series_of(found) == SERIES
        assert found.acquisition["raw"].get_data_in_units()[1] == [1 * 0.5 * 3 + 2]
        assert (found.subject.age, found.units["spike_times"][1].tolist()) == ("P9D", [0.5, 0.7])
    with h5py.File(f"{path}.part.nwb") as part:
        for name, _, attribute in (place.partition("@") for place in changes):
            is_carried = attribute in part[name].attrs if attribute else name in part
            assert is_carried == (name == "general/notes")  # which a part has of its own


@pytest.mark.parametrize(
    ("place", "value", "lost"),
    [
        (f"{RAW}/data@conversion", "x", RAW),
        (f"{RAW}/data@offset", [1.0, 2.0], RAW),
        (f"{RAW}/data@offset", np.bytes_(b"\xff"), RAW),
        (f"{RAW}/channel_conversion", "x", RAW),
        (f"{RAW}/channel_conversion", h5py.Empty("f4"), RAW),
        (f"{RAW}/channel_conversion", h5py.SoftLink("/nowhere"), RAW),
        (f"{RAW}/timestamps", "x", RAW),
        (f"{NOSE}/data@unit", 7, NOSE),
        ("units/obs_intervals_index", [1, 2, 2], "units"),
        ("units/obs_intervals@description", 7, "units"),
    ],
)
def test_no_default_stands_in_for_what_gives_meaning(sound, path, place, value, lost):
    nwb, lines = rescue(damage(sound, path, {place: value}))
    assert series_of(nwb) == SERIES - {lost.rpartition("/")[2]}
    assert (nwb.units is None) == (lost == "units")
    assert any(line.startswith(f"{lost}: ") for line in lines)


@pytest.mark.parametrize("empty", [np.zeros(0), h5py.Empty("f8")], ids=["array", "null"])
def test_an_empty_clock_goes_alone_only_beside_a_sound_one(sound, path, empty):
    changes = {f"{RAW}/starting_time": empty, f"{NOSE}/starting_time": empty}
    damage(sound, path, changes | {f"{RAW}/timestamps": np.arange(5.0) + 3})
    for nwb in (rescue(path)[0], saved_by_stock(path)):
        assert series_of(nwb) == SERIES - {"nose"}
        assert nwb.acquisition["raw"].get_timestamps()[:].tolist() == [3, 4, 5, 6, 7]


@pytest.mark.parametrize(
    ("column", "cause"), [("quality", "'quality' is missing"), ("spike_times", "no longer in the")]
)
def test_the_cause_tells_what_is_missing(sound, path, column, cause):
    with h5py.File(shutil.copy(sound, path), "r+") as file:
        # A group that holds itself keeps the column stored, without a path that leads to it.
        file["apart/self"] = file.create_group("apart")
        file.move(f"units/{column}", "apart/column")
        del file["apart"]
    assert any(cause in line for line in rescue(path)[1])


def test_a_version_in_an_array_is_named_with_advice_that_works(sound, path):
    damage(sound, path, {"@nwb_version": np.array([b"2.7.0"])})
    with pytest.raises(ValueError, match=r"nwb_version is an array.*skip_version_check=True"):
        rescue(path)
    with FastNWBHDF5IO(path) as io:
        assert series_of(io.read(skip_version_check=True, errors="skip")) == SERIES


def test_a_survey_makes_no_date_of_a_number(sound, path):
    damage(sound, path, {"general/subject/date_of_birth": 7})
    with pytest.raises(OSError, match=r"date_of_birth is .*7.*, which is not a date"):
        fastnwb.read_sessions(path)
    sessions = fastnwb.read_sessions(path, errors="skip")
    assert sessions["subject.date_of_birth"].isna().tolist() == [True]


def test_what_gives_meaning_can_be_skipped_by_name(sound):
    for name in ("obs_intervals", "obs_intervals_index"):
        nwb = FastNWBHDF5IO.read_nwb(sound, skip=f"units/{name}")
        assert set(nwb.units.colnames) == {"spike_times", "quality"}


@pytest.mark.parametrize("fault", [{"/data@conversion": "x"}, {"@namespace": "ndx-absent"}])
def test_a_series_keeps_the_timestamps_of_a_faulty_one(sound, path, fault):
    changes = {f"{RAW}/starting_time": None, f"{RAW}/timestamps": np.arange(5.0) + 3}
    changes |= {
        f"{NOSE}/starting_time": None,
        f"{NOSE}/timestamps": h5py.SoftLink(f"/{RAW}/timestamps"),
    }
    damage(sound, path, changes | {RAW + place: value for place, value in fault.items()})
    for nwb in (rescue(path)[0], saved_by_stock(path)):
        assert series_of(nwb) == SERIES - {"raw"}
        assert nwb.processing["m"]["Position"]["nose"].timestamps[:].tolist() == [3, 4, 5, 6, 7]


def test_faulty_invalid_times_must_be_skipped_by_name(sound, path):
    damage(sound, path, {"intervals/invalid_times/stop_time": [1.0, 2.0]})
    with pytest.raises(ValueError, match="pass skip='intervals/invalid_times'"):
        rescue(path)
    assert series_of(rescue(path, skip="intervals/invalid_times")[0]) == SERIES


def test_a_ragged_column_goes_with_its_index_of_any_name(sound, path):
    with h5py.File(shutil.copy(sound, path), "r+") as file:
        file["units/ends"] = np.array([0, 2], "u1")
        attributes = {"target": file["units/quality"].ref, "namespace": "ndx-absent"}
        file["units/ends"].attrs.update(dict(file["units/spike_times_index"].attrs) | attributes)
    assert set(rescue(path)[0].units.colnames) == {"spike_times", "obs_intervals"}


@pytest.mark.slow
@pytest.mark.parametrize("empty", EMPTIES.values(), ids=EMPTIES)
def test_an_empty_array_is_empty_text(sound, path, serve, empty):
    places = (f"{SHANK}@location", f"{POWER}/metric", "session_description", "units@description")
    damage(sound, path, dict.fromkeys(places, empty))
    nwb, lines = rescue(serve(path).url)
    assert len(lines) == len(places)
    assert all(line.endswith("is read as empty text") for line in lines)
    for found in (nwb, saved_by_stock(path)):
        assert series_of(found) == SERIES
        assert found.electrode_groups["shank"].location == found.session_description == ""
        assert found.processing["m"]["power"].metric == found.units.description == ""
    assert f"Altered so that pynwb reads them: '{SHANK}'" in found.notes
    nwb.read_io.close()


@pytest.mark.parametrize(
    "changes", [{f"{POWER}/bands": None}, {f"{POWER}/bands/band_name": ["a", "b"]}]
)
def test_a_series_does_without_its_bands(sound, path, changes):
    damage(sound, path, changes)
    for nwb in (rescue(path)[0], saved_by_stock(path)):
        assert nwb.processing["m"]["power"].data[:].ravel().tolist() == [0, 1, 2, 3, 4]


def test_the_file_is_not_blamed_for_skipped_bands(sound):
    nwb, lines = warned(FastNWBHDF5IO.read_nwb, sound, skip=f"{POWER}/bands")
    assert (series_of(nwb), lines) == (SERIES, [])


def test_an_object_of_an_extension_keeps_its_series(sound, path):
    series = {"neurodata_type_inc": "TimeSeries", "doc": "d", "quantity": "+"}
    optional = {"doc": "d", "dtype": "float", "quantity": "?", "dims": ["n"], "shape": [None]}
    body = {"neurodata_type_def": "Body", "neurodata_type_inc": "NWBDataInterface", "doc": "d"}
    body |= {"groups": [series], "datasets": [optional | {"name": name} for name in "abc"]}
    body["attributes"] = [{"name": "gain", "doc": "d", "dtype": "float", "default_value": 1.0}]
    position = NOSE.rpartition("/")[0]
    changes = {f"{position}@neurodata_type": "Body", f"{position}@namespace": "ndx-lab"}
    changes |= {f"{position}/a": np.ones((2, 2)), f"{position}/b": [1.0], f"{position}/c": "x"}
    with_extension(damage(sound, path, changes), [body])
    nwb, lines = rescue(path)
    assert (series_of(nwb), nwb.processing["m"]["Position"].b[0]) == (SERIES, 1)
    assert [line.partition(":")[0] for line in lines] == [f"{position}/a", f"{position}/c"]
    nwb.read_io.close()
    with h5py.File(path, "r+") as file:
        file[position].attrs["gain"] = "x"
    assert series_of(rescue(path)[0]) == SERIES - {"nose"}


def test_a_parent_is_not_blamed_for_members_that_it_refuses(sound, path):
    with h5py.File(shutil.copy(sound, path), "r+") as file:
        for number in range(200):
            file.copy(NOSE, f"acquisition/copy{number}")
            file[f"acquisition/copy{number}"].attrs["object_id"] = str(number)
    original, construct = NWBFile._add_acquisition_internal, BuildManager.construct

    def add_unless_odd(nwb, given):
        if any(found.name[-1] in "13579" for found in np.ravel([given]).tolist()):
            raise ValueError("odd")
        original(nwb, given)

    with (
        mock.patch.object(NWBFile, "_add_acquisition_internal", add_unless_odd),
        mock.patch.object(BuildManager, "construct", autospec=True, side_effect=construct) as spy,
    ):
        nwb, lines = rescue(path)
    assert series_of(nwb) == SERIES | {f"copy{number}" for number in range(0, 200, 2)}
    assert len(lines) == 100
    assert all(line.endswith("odd") for line in lines)
    assert spy.call_count < 40 * 200


@pytest.mark.slow
@pytest.mark.parametrize("is_cached", [False, True])
def test_a_root_of_an_unknown_type_is_an_nwb_file(sound, path, serve, is_cached):
    changes = {"@neurodata_type": "LabFile", "@namespace": "ndx-lab", "general/rig_number": 7}
    changes |= {"general/subject@namespace": "ndx-lab", "general/subject@neurodata_type": "Mouse"}
    changes["general/extracellular_ephys/electrodes@namespace"] = "ndx-lab"
    damage(sound, path, changes)
    if is_cached:
        with_extension(path, [{"neurodata_type_def": "X", "neurodata_type_inc": "No", "doc": "d"}])
    nwb, lines = rescue(path)
    assert lines[0].startswith(
        "/: it is read as a plain NWBFile, which has no place for general/rig"
    )
    for found in (nwb, saved_by_stock(path)):
        assert (type(found), series_of(found), found.subject.sex) == (NWBFile, SERIES, "F")
    assert rescue(path, only=RAW)[0].lab == "lab"
    for location in (path, serve(path).url):
        assert fastnwb.read_sessions(location)["subject.sex"].tolist() == ["F"]
        assert fastnwb.read_table(location, "units", session="lab")["lab"].tolist() == ["lab"] * 2
        assert RAW in fastnwb.read_contents(location).index.get_level_values("path")


def test_surveys_lose_only_the_faulty_field(sound, path):
    changes = {"general/subject/date_of_birth": "once", "general/lab": NO_TEXTS}
    changes |= {"units/quality": [1, 2, 3], "units/depth": [4.0, 5.0]}
    with h5py.File(damage(sound, path, changes), "r+") as file:
        file["units/depth"].attrs.update(dict(file["units/quality"].attrs) | {"object_id": "d"})
        file["units"].attrs["colnames"] = [*file["units"].attrs["colnames"], "depth"]
    sessions, lines = warned(fastnwb.read_sessions, path, errors="skip")
    assert sessions[["lab", "subject.sex"]].to_numpy().tolist() == [["", "F"]]
    assert len(lines) == 2
    units, lines = warned(fastnwb.read_table, [path, sound], "units", errors="skip")
    assert units["depth"].tolist()[:2] == [4, 5]
    assert units["quality"].isna().tolist() == [True, True, False, False]
    assert lines[0].startswith("units/quality: ")
    with pytest.raises(OSError, match="differ in length"):
        fastnwb.read_table(path, "units")
    with pytest.raises(OSError, match="date_of_birth"):
        fastnwb.read_sessions(path)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"timestamps_reference_time": None}, "lacks timestamps_reference_time"),
        ({"session_start_time": 7.5}, "session_start_time"),
        ({"session_start_time": h5py.Empty("S1")}, "session_start_time"),
        ({"file_create_date": "2020-01-01T00:00:00Z"}, "file_create_date"),
        ({"identifier": [1, 2]}, "identifier"),
        ({"@neurodata_type": np.array([b"NWBFile"])}, "version 2.*neurodata_type is an array"),
        ({"@nwb_version": "1.0.6"}, "version is 1.0.6"),
    ],
)
def test_a_refusal_names_the_field_and_what_is_left(sound, path, changes, words):
    with pytest.raises(ValueError, match=f"{words}.*read_contents"):
        rescue(damage(sound, path, changes))
    assert fastnwb.read_contents(path).loc[(str(path), RAW), "shape"] == (5, 1)


def test_a_file_of_nwb_1_or_of_no_nwb(path, tmp_path):
    with h5py.File(path, "w") as file:
        file["acquisition/timeseries/v/data"] = [1, 2]
    with pytest.raises(ValueError, match=r"no nwb_version.*open it with h5py"):
        rescue(path)
    with h5py.File(path, "r+") as file:
        file["nwb_version"] = "NWB-1.0.5"
        file["acquisition/timeseries/v"].attrs["neurodata_type"] = "TimeSeries"
    for call in (rescue, lambda path: fastnwb.save_part(path, tmp_path / "p.nwb", errors="skip")):
        with pytest.raises(ValueError, match=r"NWB-1\.0\.5.*read_contents\(path\) still lists"):
            call(path)
    assert fastnwb.read_contents(path)["shape"].tolist() == [(2,)]


def test_the_command_says_what_can_be_rescued(sound, path, capsys):
    assert main([str(damage(sound, path, {f"{RAW}@filtering": 7}))]) == 2
    assert "errors='skip') reads it, with 4 series" in capsys.readouterr().err
    assert main([str(damage(sound, path, {"timestamps_reference_time": None}))]) == 2
    assert "lacks timestamps_reference_time" in capsys.readouterr().err
