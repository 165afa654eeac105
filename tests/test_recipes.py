"""The manual's recipes give what stock pynwb and NumPy give."""

import shutil

import numpy as np
import pytest
from pynwb import NWBHDF5IO

import fastnwb
from tests.support import docs, recipe_files
from tests.support.checks import assert_same

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(heading):
    with fastnwb.count_reads() as reads:
        found = docs.run_recipe(heading)
    assert reads
    return found


def good_hippocampal_units(path):
    """The id, the area and the spike times of each, and the onsets of the trials."""
    with NWBHDF5IO(path) as io:
        nwb = io.read()
        units = []
        for unit in nwb.units.to_dataframe(index=True).itertuples():
            area = nwb.electrodes["location"][unit.electrodes[0]]
            if area in ("CA1", "CA3") and unit.quality == "good":
                units.append((unit.Index, area, unit.spike_times))
        return units, nwb.trials["start_time"][:]


def test_units_by_brain_area():
    paths = ["ecephys.nwb", "ecephys2.nwb"]
    for seed, path in enumerate(paths):
        recipe_files.write_ecephys(path, seed)
    found = run("Units by brain area")

    units, onsets = good_hippocampal_units(paths[0])
    assert set(found["rates"]) == {"CA1", "CA3"}
    for area, rates in found["rates"].items():
        trains = [train for _, unit_area, train in units if unit_area == area]
        counts = [np.histogram(train, t + found["edges"])[0] for train in trains for t in onsets]
        np.testing.assert_allclose(rates, np.mean(counts, axis=0) / 0.1)

    trains = {(p, id_): train for p in paths for id_, _, train in good_hippocampal_units(p)[0]}
    assert found["units"].index.tolist() == list(trains)
    assert_same(found["units"].spike_times.tolist(), list(trains.values()))


@pytest.mark.parametrize("as_bytes", [False, True])
def test_units_by_brain_area_without_an_index(as_bytes):
    recipe_files.write_units_in("ecephys.nwb", [["CA1"], ["DG"], ["CA1"]], False, as_bytes)
    found = run("Units by brain area")
    assert found["units"].index.get_level_values("id").tolist() == [0, 2]
    assert list(found["rates"]) == ["CA1"]
    np.testing.assert_allclose(found["rates"]["CA1"], np.bincount([5, 7], minlength=15) * 5.0)


def test_calcium_imaging():
    recipe_files.write_ophys("ophys.nwb")
    found = run("Calcium imaging")

    with NWBHDF5IO("ophys.nwb") as io:
        nwb = io.read()
        series = nwb.processing["ophys"]["DfOverF"]["dff"]
        rois, rows = series.rois.table, series.rois.data[:]
        is_cell = rois["iscell"][:][rows] == 1
        assert_same(found["image_masks"], rois["image_mask"][:][rows[is_cell]])
        assert_same(found["pixel_masks"], [rois["pixel_mask"][row] for row in rows[is_cell]])
        padded = np.pad(series.data[:][:, is_cell], [(0, 60), (0, 0)], constant_values=np.nan)
        centres = np.abs(series.timestamps[:] - nwb.trials["start_time"][:][:, None]).argmin(axis=1)
    traces = padded[centres[:, None] + np.arange(-15, 61)]
    assert np.isnan(traces[-1, -1]).all()
    assert_same(found["traces"], traces)
    responses = np.nanmean(traces - traces[:, :15].mean(axis=1, keepdims=True), axis=0)
    np.testing.assert_allclose(found["responses"], responses, atol=1e-6)


def test_patch_clamp():
    recipe_files.write_icephys("icephys.nwb")
    found = run("Patch clamp")

    steps = [5, 1, 2, 4]
    with NWBHDF5IO("icephys.nwb") as io:
        nwb = io.read()
        assert_same(found["sweep"], nwb.acquisition["response_003"].get_data_in_units())
        amperes = np.array([nwb.stimulus[f"stimulus_{i:03}"].get_data_in_units() for i in steps])
        volts = np.array([nwb.acquisition[f"response_{i:03}"].get_data_in_units() for i in steps])
    np.testing.assert_allclose(found["amperes"], amperes[:, 500:2500].mean(axis=1), rtol=1e-6)
    np.testing.assert_allclose(found["volts"], volts[:, 500:2500].mean(axis=1), rtol=1e-6)
    # The file's voltage rises by 0.1 mV for each pA.
    assert found["input_resistance"] == pytest.approx(100e6, rel=0.01)


def test_a_data_loader_with_worker_processes(demo):
    shutil.copy(demo, "session.nwb")
    found = run("A data loader with worker processes")

    with NWBHDF5IO(demo) as io:
        nwb = io.read()
        lfp, onsets = nwb.acquisition["lfp"].data[:], nwb.trials["start_time"][:]
    windows = np.array([lfp[round(onset * 1000) :][:500] for onset in onsets])
    assert [len(batch) for batch in found["batches"]] == [30] * 6
    assert_same(np.concatenate(found["batches"]), windows[found["shuffled"]])
