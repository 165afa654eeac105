"""Parts of files that link to others: stock finds in them what it finds through the links."""

import ast
import shutil
import warnings
from itertools import compress

import h5py
import numpy as np
import pytest
from hdmf.common import DynamicTable
from pynwb import NWBHDF5IO, TimeSeries, get_manager
from pynwb.ecephys import ElectricalSeries
from pynwb.image import ImageSeries

from fastnwb import save_part
from tests.saving.conftest import series
from tests.support import tables
from tests.support.saved import complaints

pytestmark = pytest.mark.filterwarnings("ignore:these", "ignore:Path to Group")
AREAS = ["CA1", "CA3", "DG"]


def write(nwb, path, libver=None, manager=None):
    with (
        h5py.File(path, "w", libver=libver) as file,
        NWBHDF5IO(path, "w", file=file, manager=manager) as io,
    ):
        io.write(nwb)
    return path


def recording(path, libver=None, areas=AREAS):
    """Ten seconds. Each series has a mark of its own among its attributes."""
    nwb, rng = tables.new_file(), np.random.default_rng(0)
    device = nwb.create_device(name="rig", description=areas[0])
    shank = nwb.create_electrode_group("shank", "", "brain", device)
    for area in areas:
        nwb.add_electrode(group=shank, location=area)
    sites = nwb.create_electrode_table_region([0, 1, 2], "")
    lfp = {"data": rng.random((100, 3)), "electrodes": sites, "rate": 10.0, "comments": "<lfp>"}
    nwb.add_acquisition(ElectricalSeries(name="lfp", **lfp))
    frames = {"data": rng.random((10, 2, 2)), "timestamps": np.arange(10.0), "comments": "<camera>"}
    nwb.add_acquisition(camera := ImageSeries(name="camera", unit="", device=device, **frames))
    nwb.add_acquisition(series("speed", rng.random(10), timestamps=camera, comments="<speed>"))
    module = nwb.create_processing_module("behavior", "")
    stimuli = DynamicTable(name="stimuli", description="", columns=[tables.column("x", [0, 90])])
    module.add(stimuli)
    for name in ("private", "lever0", "lever1"):
        module.add(series(name, rng.random(10), rate=1.0, comments=f"<{name}>"))
    nwb.add_trial_column("stimulus", "", table=stimuli)
    nwb.add_trial_column("correct", "")
    for row in range(4):
        cells = {
            "stimulus": row % 2,
            "correct": row > 1,
            "timeseries": [module[f"lever{row // 2}"]],
        }
        nwb.add_trial(start_time=2.0 * row, stop_time=2.0 * row + 2, **cells)
    for _ in range(2):
        nwb.add_unit(spike_times=np.sort(rng.uniform(0, 10, 40)))
    return write(nwb, path, libver)


def linking(raw, path, libver=None):
    """A file that links to the acquisition, the trials and the units of another."""
    manager = get_manager()
    with NWBHDF5IO(raw, manager=manager) as io:
        nwb, other = tables.new_file(), io.read()
        for found in other.acquisition.values():
            nwb.add_acquisition(found)
        nwb.trials, nwb.units = other.trials, other.units
        return write(nwb, path, libver, manager)


@pytest.fixture(scope="module", params=[None, "latest"])
def linked(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("linked")
    raw = recording(folder / "raw.nwb", request.param)
    return linking(raw, folder / "source.nwb", request.param)


def marks_in(path):
    names = ("lfp", "camera", "speed", "private", "lever0", "lever1")
    return {name for name in names if f"<{name}>".encode() in path.read_bytes()}


def areas_of(lfp):
    return [lfp.electrodes.table["location"][int(row)] for row in lfp.electrodes.data[:]]


def in_range(found, start, stop):
    times = np.asarray(found.get_timestamps()[:])
    return found.data[:][(times >= start) & (times <= stop)]


@pytest.mark.parametrize("seed", range(1 if tables.SLOW_PYNWB else 6))
def test_random_parts(linked, path, seed):
    rng = np.random.default_rng(seed)
    names = ["acquisition/lfp", "acquisition/camera", "acquisition/speed", "trials", "units"]
    only = list(compress(names, rng.random(5) < 0.7))
    skip = list(compress(["acquisition/camera", "*lever1", "*/correct"], rng.random(3) < 0.3))
    skip = [entry for entry in skip if entry != "*lever1" or "trials" in only]
    kept = rng.permutation(4)[: rng.integers(1, 4)].tolist()
    between = rng.uniform(0, 3), rng.uniform(6, 10)
    rows = {"trials": kept} if "trials" in only else None
    save_part(linked, path, only=only, skip=skip, rows=rows, between=between)

    wanted = {name[12:] for name in only if name.startswith("acquisition/") and name not in skip}
    levers = {f"lever{row // 2}" for row in kept} if rows and "*lever1" not in skip else set()
    assert marks_in(path) == wanted | levers
    assert b"raw.nwb" not in path.read_bytes()
    assert not complaints(path)
    with NWBHDF5IO(linked) as old, NWBHDF5IO(path) as new:
        whole, part = old.read(), new.read()
        assert (part.identifier, part.object_id) != (whole.identifier, whole.object_id)
        assert set(part.acquisition) == wanted
        for name, saved in part.acquisition.items():
            np.testing.assert_array_equal(saved.data, in_range(whole.acquisition[name], *between))
        assert "lfp" not in wanted or areas_of(part.acquisition["lfp"]) == AREAS
        assert "camera" not in wanted or part.acquisition["camera"].device is part.devices["rig"]
        if rows:
            assert ("correct" in part.trials.colnames) == ("*/correct" not in skip)
            assert part.trials["stimulus"][:]["x"].tolist() == [90 * (row % 2) for row in kept]
        for unit in range(2 if "units" in only else 0):
            spikes = whole.units["spike_times"][unit]
            inside = spikes[(spikes >= between[0]) & (spikes <= between[1])]
            np.testing.assert_array_equal(part.units["spike_times"][unit], inside)


def test_the_advice_leaves_out_series_of_a_linked_file(linked, path):
    with pytest.warns(UserWarning, match="behavior/lever0") as caught:
        save_part(linked, path, only="trials")
    assert marks_in(path) == {"lever0", "lever1"}
    for skip in (ast.literal_eval(str(caught[0].message).partition("skip=")[2]), TimeSeries):
        save_part(linked, path, only="trials", skip=skip, overwrite=True)
        with NWBHDF5IO(path) as io:
            assert (marks_in(path), len(io.read().trials)) == (set(), 4)


def test_a_column_of_a_linked_file_can_be_skipped(linked, path):
    save_part(linked, path, only="acquisition/lfp", skip="*group_name")
    with NWBHDF5IO(path) as io, h5py.File(path) as file:
        assert areas_of(io.read().acquisition["lfp"]) == AREAS
        assert set(file["general/extracellular_ephys/electrodes"]) == {"id", "group", "location"}


def test_a_broken_link_behind_a_link_that_stock_overlooks(tmp_path, path):
    source = tables.save(tables.new_file(), tmp_path / "source.nwb")
    with h5py.File(source, "a") as file:
        for name in ("left", "right"):
            recording(tmp_path / f"{name}.nwb")
            file[f"acquisition/{name}"] = h5py.ExternalLink(f"{name}.nwb", "/acquisition/lfp")
    with h5py.File(tmp_path / "left.nwb", "a") as file:
        del file["acquisition/lfp/data"]
        file["acquisition/lfp/data"] = h5py.ExternalLink("absent.nwb", "/data")
    with pytest.raises(OSError, match=r"absent\.nwb.*skip='acquisition/left'"):
        save_part(source, path)
    save_part(source, path, skip="acquisition/left")
    assert not complaints(path)


def test_a_skipped_link_does_not_come_back_by_a_reference(linked, tmp_path, path):
    shutil.copy(linked.with_name("raw.nwb"), tmp_path)
    with h5py.File(source := shutil.copy(linked, tmp_path), "a", libver="latest") as file:
        file["acquisition/arm"] = h5py.ExternalLink("raw.nwb", "/processing/behavior/lever0")
    with pytest.warns(UserWarning, match="trials/timeseries: it needs"):
        save_part(source, path, skip="acquisition/arm")
    assert marks_in(path) == {"lfp", "camera", "speed"}


@pytest.mark.parametrize("is_edited", [False, True])
def test_objects_with_one_id_are_one_only_if_they_are_equal(tmp_path, path, is_edited):
    raw = recording(tmp_path / "raw.nwb")
    with h5py.File(source := shutil.copy(raw, tmp_path / "source.nwb"), "a") as file:
        file["analysis/other"] = h5py.ExternalLink("raw.nwb", "/acquisition/lfp")
        if is_edited:
            file["general/extracellular_ephys/electrodes/location"][0] = "V1"
    save_part(source, path, only=["acquisition/lfp", "analysis"])
    with NWBHDF5IO(path) as io:
        own, other = io.read().acquisition["lfp"], io.read().analysis["other"]
        assert (areas_of(own)[0], areas_of(other)) == ("V1" if is_edited else "CA1", AREAS)
        assert (own.electrodes.table is other.electrodes.table) != is_edited


@pytest.mark.parametrize("only", [None, "acquisition/left", "acquisition/right"])
def test_links_to_objects_of_one_name(tmp_path, path, only):
    source = tables.save(tables.new_file(), tmp_path / "source.nwb")
    areas = {"left": AREAS, "right": AREAS[::-1]}
    with h5py.File(source, "a") as file:
        for name in areas:
            recording(tmp_path / f"{name}.nwb", areas=areas[name])
            file[f"acquisition/{name}"] = h5py.ExternalLink(f"{name}.nwb", "/acquisition/lfp")
    save_part(source, path, only=only, between=(1, 2))
    with NWBHDF5IO(path) as io:
        saved = io.read().acquisition
        assert list(saved) == [name for name in areas if only in (None, f"acquisition/{name}")]
        for name, lfp in saved.items():
            assert (areas_of(lfp), len(lfp.data)) == (areas[name], 11)
            assert lfp.electrodes.table["group"][0].device.description == areas[name][0]


def test_soft_links_to_objects_of_one_name(tmp_path, path):
    nwb = tables.new_file()
    for name in "ab":
        nwb.create_processing_module(name, "").add(series("raw", [ord(name)], rate=1.0))
    with h5py.File(source := tables.save(nwb, tmp_path / "source.nwb"), "a") as file:
        for name in "ab":
            file[f"acquisition/{name}"] = h5py.SoftLink(f"/processing/{name}/raw")
    save_part(source, path, only="acquisition")
    with h5py.File(path) as file:
        assert [chr(file[f"acquisition/{name}/data"][0]) for name in "ab"] == ["a", "b"]


@pytest.mark.parametrize("link", ["acquisition/speed/data", "acquisition/speed", "units"])
def test_data_that_cannot_be_reached(tmp_path, path, link):
    with h5py.File(source := recording(tmp_path / "source.nwb"), "a") as file:
        del file[link]
        file[link] = h5py.ExternalLink("absent.nwb", f"/{link}")
    with pytest.raises(OSError, match=r"(?s)absent\.nwb.*errors='skip'"):
        save_part(source, path)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        save_part(source, path, only="acquisition/lfp")
    with pytest.warns(UserWarning, match="left out"):
        save_part(source, path, errors="skip", overwrite=True)
    assert (complaints(path), "speed" in marks_in(path)) == (set(), link == "units")
