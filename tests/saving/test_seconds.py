"""`between` cuts all that happens in the session's time, and nothing else."""

import re
import tracemalloc
import warnings
from contextlib import contextmanager

import h5py
import numpy as np
import pynwb
import pytest
from hdmf.common import DynamicTable
from pynwb import NWBHDF5IO
from pynwb.ecephys import ElectricalSeries, EventDetection, FeatureExtraction
from pynwb.image import ImageSeries
from pynwb.misc import AbstractFeatureSeries, IntervalSeries, Units
from pynwb.ophys import ImageSegmentation, OpticalChannel

import fastnwb
from fastnwb import save_part
from tests.saving.conftest import add_extension, series, with_electrodes
from tests.support import tables, tuning
from tests.support.checks import assert_same
from tests.support.saved import complaints

pytestmark = pytest.mark.slow


@pytest.fixture
def nwb():
    return tables.new_file()


@pytest.fixture
def store(tmp_path):
    return lambda nwb: tables.save(nwb, tmp_path / "source.nwb")


@pytest.fixture
def part(path):
    @contextmanager
    def saved(source, **arguments):
        save_part(source, path, overwrite=True, **arguments)
        with NWBHDF5IO(path) as io:
            yield io.read()

    return saved


def cells(table, name):
    return [np.asarray(table[name][row]).tolist() for row in range(len(table))]


def test_spikes_are_cut_with_their_values_and_observed_intervals_added(nwb, store, part, path):
    nwb.add_unit_column("amplitudes", "", index=True)
    nwb.add_unit(spike_times=[1.0, 2.0, 3.0, 4.0], amplitudes=[10, 20, 30, 40])
    nwb.add_unit(spike_times=[3.0, 9.0, np.nan, 2.5], amplitudes=[1, 2, 3, 4])
    nwb.add_unit(spike_times=[2.0, 8.0], amplitudes=[])
    source = store(nwb)
    with part(source, between=(2, 3), rows={"units": [2, 1, 0]}) as new:
        assert cells(new.units, "spike_times") == [[2], [3, 2.5], [2, 3]]
        assert cells(new.units, "amplitudes") == [[], [1, 4], [20, 30]]
        assert cells(new.units, "obs_intervals") == [[[2, 3]]] * 3
    assert not complaints(path)
    with part(source, between=(5, np.inf), rows={"units": [0]}) as new:
        assert cells(new.units, "spike_times") == [[]]
        assert cells(new.units, "obs_intervals") == [[[5, 9]]]


def test_observed_intervals_that_are_skipped_are_not_made_up(nwb, store, part):
    nwb.add_unit(spike_times=[1.0, 7.0], obs_intervals=[[0.0, 2.0], [3.0, 4.0], [6.0, 8.0]])
    source = store(nwb)
    with part(source, between=(2, 7)) as new:
        assert cells(new.units, "obs_intervals") == [[[3, 4], [6, 7]]]
    with part(source, between=(2, 7), skip="units/obs_intervals") as new:
        assert new.units.colnames == ("spike_times",)


def test_memory_does_not_grow_with_the_spikes(nwb, store, path):
    spikes = tables.column("spike_times", np.tile(np.arange(1e6), 4))
    nwb.units = Units(name="units", columns=tables.ragged(spikes, [10**6] * 4))
    source = store(nwb)
    save_part(source, path, only=[])
    with tuning.saving_in_steps_of(2**20, rows=2**14):
        tracemalloc.start()
        save_part(source, path, between=(5, 900_000), overwrite=True)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 32e6 / 2


def test_intervals_are_clipped_or_kept_whole(nwb, store, part):
    for start in (0.0, 10.0, 20.0, 30.0):
        for add in (nwb.add_trial, nwb.add_epoch, nwb.add_invalid_time_interval):
            add(start_time=start, stop_time=start + 8)
    source = store(nwb)

    def spans(table):
        return list(zip(table.start_time[:], table.stop_time[:], strict=True))

    with part(source, between=(5, 30)) as new:
        assert spans(new.epochs) == spans(new.invalid_times) == [(5, 8), (10, 18), (20, 28)]
        assert (spans(new.trials), new.trials.id[:].tolist()) == ([(10, 18), (20, 28)], [1, 2])
    with part(source, between=(5, 12), rows={"trials": slice(None), "epochs": [3, 0]}) as new:
        assert (len(new.trials), spans(new.epochs)) == (4, [(30, 38), (0, 8)])


def test_rows_that_kept_rows_point_to_stay(nwb, store, part):
    for start in (0.0, 10.0, 20.0):
        nwb.add_epoch(start, start + 10)
    nwb.add_trial_column("block", "", table=nwb.epochs)
    for start, block in ((1.0, 0), (2.0, 1), (3.0, 2), (11.0, 1), (21.0, 2)):
        nwb.add_trial(start, start + 1, block=block)
    nwb.add_unit_column("best", "", table=nwb.trials, index=True)
    nwb.add_unit(best=[4])
    nwb.add_unit(best=[3, 0])
    with part(store(nwb), between=(10.5, 13), rows={"units": [1]}) as new:
        assert new.trials.id[:].tolist() == [0, 3]
        assert new.units["best"].target.data[:].tolist() == [1, 0]
        assert new.epochs.start_time[:].tolist() == [0, 10.5]


@pytest.mark.skipif(not hasattr(pynwb.NWBFile, "add_events_table"), reason="a later type")
def test_a_table_of_events_keeps_those_inside(nwb, store, part):
    from pynwb.event import EventsTable

    licks = EventsTable(name="licks", description="")
    for time in (5.0, 1.0, 3.0, 2.0):
        licks.add_row(timestamp=time)
    nwb.add_events_table(licks)
    with part(store(nwb), between=(2, 4)) as new:
        assert new.events["licks"]["timestamp"][:].tolist() == [3, 2]


@pytest.mark.filterwarnings("ignore:The 'times' argument")
def test_the_sample_of_a_kept_event_stays(store, part):
    nwb, region = with_electrodes(1)
    raw = ElectricalSeries(name="raw", data=np.arange(10), electrodes=region([0]), rate=1.0)
    nwb.add_acquisition(raw)
    events = {"detection_method": "", "source_idx": [1, 3, 8], "times": [1.25, 3.25, 8.25]}
    nwb.add_analysis(EventDetection(source_electricalseries=raw, **events))
    with part(store(nwb), between=(3.1, 6)) as new:
        raw, found = new.acquisition["raw"], new.analysis["EventDetection"]
        assert (raw.data[:][found.source_idx[:]].tolist(), raw.starting_time) == ([3], 3)


@pytest.mark.filterwarnings("ignore:.*stored order")
@pytest.mark.parametrize(
    ("between", "marks"),
    [((10, 20), [5, 15, 18, 30]), ((11, 14), [5, 15]), ((16, 17), []), ((15, 16), [5, 15])],
)
def test_marks_stay_paired_and_values_in_force_stay(nwb, store, part, between, marks):
    data, times = np.array([1, -1, 1, -1], "i1"), [5.0, 15.0, 18.0, 30.0]
    nwb.add_acquisition(IntervalSeries(name="running", data=data, timestamps=times))
    angle = {"features": ["angle"], "feature_units": ["degrees"], "data": [[0.0], [45.0], [90.0]]}
    nwb.add_acquisition(AbstractFeatureSeries(name="seen", timestamps=[0.0, 1.0, 50.0], **angle))
    stamps = [2.0, 1.0, np.nan, 50.0]
    nwb.add_acquisition(series("dose", [7, 8, 9, 0], timestamps=stamps, continuity="step"))
    with part(store(nwb), between=between) as new:
        found = new.acquisition
        assert found["running"].timestamps[:].tolist() == marks
        assert (found["seen"].data[:].tolist(), found["dose"].data[:].tolist()) == ([[45]], [7])


def test_the_same_range_gives_the_same_samples(nwb, store, part):
    rng = np.random.default_rng(0)
    for i, rate in enumerate([1000.0, 1000.0, 30000.0, 29.97, *rng.uniform(20, 999, 16)]):
        # Each has a sample at the start of the range, or within rounding of it.
        start, continuity = 0.1 - rng.integers(200) / rate, ["continuous", "step"][i % 2]
        clock = {"rate": rate, "starting_time": start * (i > 1), "continuity": continuity}
        nwb.add_acquisition(series(f"s{i}", np.arange(int(5 * rate) + 200), **clock))
    source = store(nwb)
    for between in ((0.1, 2.3), (0.1, 0.7), (0.3, 4.1)):
        with NWBHDF5IO(source) as io, part(source, between=between) as new:
            for name, old in io.read().acquisition.items():
                found = new.acquisition[name]
                got, want = (fastnwb.read_between(s, *between) for s in (found, old))
                assert_same(got[0], want[0])
                np.testing.assert_allclose(got[1], want[1], rtol=1e-14)
                assert found.rate == pytest.approx(old.rate, rel=1e-14)


@pytest.mark.filterwarnings("ignore:.*indexed_timeseries")
def test_what_has_its_own_clock_is_not_cut(nwb, store, part, path):
    frames = {"data": np.ones((3, 2, 2)), "unit": "", "rate": 1.0}
    nwb.add_stimulus_template(series("tone", np.arange(50), rate=100.0))
    nwb.add_stimulus(ImageSeries(name="movie", **frames))
    nwb.add_stimulus(series("shown", np.array([2, 0], "u4"), timestamps=[6.0, 20.0]))
    channel = OpticalChannel(name="green", description="", emission_lambda=500.0)
    device = nwb.create_device(name="scope")
    plane = nwb.create_imaging_plane("plane", channel, "", device, 600.0, "GFP", "V1")
    segmentation = nwb.create_processing_module("ophys", "").add(ImageSegmentation())
    mean = ImageSeries(name="mean", **frames)
    segmentation.create_plane_segmentation("", plane, "rois", mean).add_roi(image_mask=np.eye(2))
    nwb.add_acquisition(series("v", np.arange(100), rate=1.0))
    source = store(nwb)
    with h5py.File(source, "r+") as file:
        shown = file["stimulus/presentation/shown"]  # which pynwb no longer writes in this form
        shown.attrs["neurodata_type"], shown["data"].attrs["unit"] = "IndexSeries", "N/A"
        shown["indexed_timeseries"] = h5py.SoftLink("/stimulus/presentation/movie")
        file["acquisition/v/sync/pulses"] = np.arange(100) * 7.0
    save_part(source, path, between=(5, 9))
    with h5py.File(path) as file:
        lengths = {
            "stimulus/templates/tone/data": 50,
            "stimulus/presentation/movie/data": 3,
            "stimulus/presentation/shown/data": 1,
            "processing/ophys/ImageSegmentation/rois/reference_images/mean/data": 3,
            "acquisition/v/sync/pulses": 100,
            "acquisition/v/data": 5,
        }
        assert {name: len(file[name]) for name in lengths} == lengths


def test_what_cannot_be_cut_safely_stays_whole_and_is_named(nwb, store, path):
    nwb.add_acquisition(series("pose", np.arange(40), rate=4.0))
    nwb.add_analysis(DynamicTable(name="licks", description=""))
    nwb.analysis["licks"].add_column("lick_time", "")
    nwb.analysis["licks"].add_row(lick_time=9.0)
    nwb.add_epoch_column("reward_times", "", index=True)
    nwb.add_epoch(0.0, 9.0, reward_times=[1.5, 8.0])
    nwb.add_unit(spike_times=[1.0, 2.0, 3.0], waveforms=np.ones((2, 1, 3)))
    source = store(nwb)
    with h5py.File(source, "r+") as file:
        add_extension(file["acquisition/pose"], "TimeSeries", "n", np.arange(40.0))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        save_part(source, path, between=(1, 2))
    with h5py.File(path) as file:
        assert len(file["acquisition/pose/data"]) == len(file["acquisition/pose/confidence"]) == 40
        assert (len(file["analysis/licks/id"]), len(file["units/waveforms"])) == (1, 2)
        for text in (" ".join(str(w.message) for w in caught), file["general/notes"].asstr()[()]):
            for name in ("acquisition/pose", "licks", "units/waveforms", "epochs/reward_times"):
                assert name in text


@pytest.mark.filterwarnings("ignore:.*transposed")
def test_a_transposed_series_is_refused_with_advice_that_works(nwb, store, part, path):
    nwb.add_acquisition(series("v", np.ones((4, 100)), timestamps=np.ones(4)))
    nwb.add_acquisition(series("sound", np.arange(100), rate=1.0))
    source = store(nwb)
    with h5py.File(source, "r+") as file:
        attributes = dict(file.pop("acquisition/v/timestamps").attrs)
        file.create_dataset("acquisition/v/timestamps", data=np.arange(100.0))
        file["acquisition/v/timestamps"].attrs.update(attributes)
    with pytest.raises(ValueError, match="transposed") as caught:
        save_part(source, path, between=(0, 2))
    with part(source, between=(0, 2), skip=re.search("skip='(.*?)'", str(caught.value))[1]) as new:
        assert list(new.acquisition) == ["sound"]


def test_a_range_without_any_recording_is_refused(nwb, store, part, path):
    nwb.add_acquisition(series("early", np.arange(11), rate=1.0))
    nwb.add_acquisition(series("late", [1, 2], timestamps=[20.0, 30.0], continuity="step"))
    source = store(nwb)
    for between in ((12, 15), (31, np.inf), (-5, -1)):
        with pytest.raises(ValueError, match=r"session runs from 0\.0 to 30\.0 s"):
            save_part(source, path, between=between)
    with part(source, between=(21, 22)) as new:
        assert [len(new.acquisition[name].data) for name in ("early", "late")] == [0, 1]


def test_a_field_that_links_to_a_column_keeps_its_own_rows(store, part):
    nwb, _ = with_electrodes(1)
    nwb.add_unit(spike_times=[1.0, 2.0])
    nwb.add_unit(spike_times=[3.0, 4.0])
    with NWBHDF5IO(source := store(nwb), "a") as io:
        nwb = io.read()
        events = {"times": nwb.units.spike_times.data, "features": np.arange(4.0).reshape(4, 1, 1)}
        sites = nwb.create_electrode_table_region([0], "")
        nwb.add_acquisition(FeatureExtraction(electrodes=sites, description=["height"], **events))
        io.write(nwb)
    for between, times in ((None, [1, 2, 3, 4]), ((2, 3), [2, 3])):
        with part(source, rows={"units": [1]}, between=between) as new:
            found = new.acquisition["FeatureExtraction"]
            assert list(found.times[:]) == list(np.ravel(found.features[:]) + 1) == times


def test_the_session_is_more_than_what_is_saved(nwb, store, part, path):
    nwb.add_acquisition(series("early", np.arange(11), rate=1.0))
    nwb.add_acquisition(series("late", [1, 2], timestamps=[20.0, 30.0]))
    nwb.add_stimulus_template(series("tone", np.arange(500), rate=1.0))
    nwb.add_unit(spike_times=[45.0, 40.0])
    source = store(nwb)
    with pytest.raises(ValueError, match=r"session runs from 0\.0 to 45\.0 s"):
        save_part(source, path, only="acquisition/early", between=(100, 200))
    for between in ((21, 22), (41, 42)):
        with part(source, only="acquisition/early", between=between) as new:
            assert len(new.acquisition["early"].data) == 0


@pytest.mark.parametrize(
    ("between", "observed"),
    [
        ((1050, 9999), [1050, 1110]),
        ((0, 1010), [1000, 1010]),
        ((-np.inf, 1010), [1000, 1010]),
        ((1050, 1105), [1050, 1105]),
        ((999.9, 1010), [999.9, 1010]),
    ],
)
def test_added_observed_intervals_end_with_the_session(nwb, store, part, between, observed):
    nwb.add_unit(spike_times=np.arange(1000.25, 1100, 0.2))
    nwb.add_acquisition(series("v", np.arange(111), rate=1.0, starting_time=1000.0))
    with part(store(nwb), only="units", between=between) as new:
        assert cells(new.units, "obs_intervals") == [[observed]]
