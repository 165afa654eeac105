"""The manual's recipes give what stock pynwb and NumPy give."""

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


def test_units_by_brain_area():
    paths = ["ecephys.nwb", "ecephys2.nwb"]
    for seed, path in enumerate(paths):
        recipe_files.write_ecephys(path, seed)
    found = run("Units by brain area")

    assert list(found["rates"]) == paths
    for path in paths:
        with NWBHDF5IO(path) as io:
            nwb = io.read()
            areas, onsets = nwb.electrodes["location"][:], nwb.trials["start_time"][:]
            counts = [
                [np.histogram(unit.spike_times, onset + found["edges"])[0] for onset in onsets]
                for unit in nwb.units.to_dataframe(index=True).itertuples()
                if areas[unit.electrodes[0]] in ("CA1", "CA3") and unit.quality == "good"
            ]
        np.testing.assert_allclose(found["rates"][path], np.mean(counts, axis=1) / 0.1)


@pytest.mark.parametrize("as_bytes", [False, True])
def test_units_by_brain_area_without_an_index(as_bytes):
    recipe_files.write_units_in("ecephys.nwb", [["CA1"], ["DG"], ["CA1"]], False, as_bytes)
    found = run("Units by brain area")
    assert found["units"].index.get_level_values("id").tolist() == [0, 2]
    np.testing.assert_allclose(found["rates"]["ecephys.nwb"], np.eye(15)[[5, 7]] * 10)


@pytest.mark.parametrize(
    ("masks", "as_suite2p"),
    [(["pixel_mask"], True), (["voxel_mask"], True), (["image_mask", "pixel_mask"], False)],
)
def test_calcium_imaging(masks, as_suite2p):
    recipe_files.write_ophys("ophys.nwb", masks, as_suite2p)
    found = run("Calcium imaging")

    columns, rows = [0, 2, 3, 5], [7, 2, 1, 4]
    assert sorted(found["masks"].columns) == masks
    with NWBHDF5IO("ophys.nwb") as io:
        series = io.read().processing["ophys"]["Fluorescence"]["plane0"]
        for kind in masks:
            assert_same(found["masks"][kind].tolist(), [series.rois.table[kind][r] for r in rows])
        padded = np.pad(series.data[:, columns], [(0, 60), (0, 0)], constant_values=np.nan)
    centres = np.rint(np.array(found["onsets"]) * 30).astype(int)
    assert np.isnan(found["traces"][-1, -1]).all()
    assert_same(found["traces"], padded[centres[:, None] + np.arange(-15, 61)])


@pytest.mark.parametrize("paired_by", ["table", "number", "name"])
def test_patch_clamp(paired_by):
    recipe_files.write_icephys("icephys.nwb", paired_by)
    found = run("Patch clamp")

    steps, samples = [1, 2, 4, 5], slice(500, 2500) if paired_by == "table" else slice(None)
    with NWBHDF5IO("icephys.nwb") as io:
        nwb = io.read()
        stimuli = sorted(nwb.stimulus)
        amperes = np.array([nwb.stimulus[stimuli[i]].get_data_in_units() for i in steps])
        volts = np.array([nwb.acquisition[f"data_{i:05}_AD0"].get_data_in_units() for i in steps])
    np.testing.assert_allclose(found["amperes"], amperes[:, samples].mean(axis=1), rtol=1e-6)
    np.testing.assert_allclose(found["volts"], volts[:, samples].mean(axis=1), rtol=1e-6)
    # The file's voltage rises by 0.1 mV for each pA.
    assert found["input_resistance"] == pytest.approx(100e6, rel=0.01)


def test_a_data_loader_with_worker_processes():
    onsets = [[1.0, 2.5, 7.25], [0.5, 3.75, 8.0, 9.0]]
    recipe_files.write_lfp("session1.nwb", onsets[0], rate=2000.0)
    recipe_files.write_lfp("session2.nwb", onsets[1], timestamps=np.r_[0:4000, 5000:10_000] / 1000)
    found = run("A data loader with worker processes")

    times = np.concatenate(onsets)[:, None] + np.arange(501) / 1000
    times[4, 250:] = np.nan  # The second session pauses after four seconds.
    assert [len(batch) for batch in found["batches"]] == [3, 2, 2]
    windows = np.stack([times, times], axis=2)[found["shuffled"]]
    np.testing.assert_allclose(np.concatenate(found["batches"]), windows)
