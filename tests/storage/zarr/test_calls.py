"""The analysis calls, the surveys and the command, on stores."""

import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from unittest.mock import patch

import numpy as np
import pandas as pd
import pynwb
import pytest
from hdmf_zarr import NWBZarrIO

import fastnwb
from tests.support import stores, surveys, tuning
from tests.support.checks import assert_same
from tests.support.stores import main

pytestmark = pytest.mark.filterwarnings("ignore")
EVENTS = np.random.default_rng(1).uniform(0.1, 9.9, 50)
CENTRES = np.rint(EVENTS * 1000).astype(int)
EDGES = np.linspace(-0.1, 0.1, 5)


def windows_by_stock(nwb):
    return nwb.acquisition["lfp"].data[:][CENTRES[:, None] + np.arange(-5, 6)]


CALLS = {
    "windows": (
        lambda nwb: fastnwb.read_windows(nwb.acquisition["lfp"], EVENTS, 0.005, 0.005),
        windows_by_stock,
    ),
    "windows in a loop": (
        lambda nwb: np.concatenate(
            [fastnwb.read_windows(nwb.acquisition["stamped"], [t], 0.005, 0.005) for t in EVENTS]
        ),
        windows_by_stock,
    ),
    "between": (
        lambda nwb: fastnwb.read_between(nwb.acquisition["stamped"], 2.5, 7)[0],
        lambda nwb: nwb.acquisition["lfp"].data[2500:7001],
    ),
    "spikes": (
        lambda nwb: fastnwb.read_spikes(nwb.units, [1, 5], [3, 6], rows=[4, 2]),
        lambda nwb: [
            [nwb.units.get_unit_spike_times(i, span) for span in ((1, 3), (5, 6))] for i in (4, 2)
        ],
    ),
    "bins": (
        lambda nwb: fastnwb.bin_spikes(nwb.units, EVENTS, EDGES),
        lambda nwb: np.array(
            [np.diff(t.searchsorted(EVENTS[:, None] + EDGES)) for t in nwb.units["spike_times"][:]],
            np.int32,
        ),
    ),
    "ragged": (
        lambda nwb: fastnwb.read_ragged(nwb.units["waveforms"], [7, 2])[:],
        lambda nwb: [nwb.units["waveforms"][i] for i in (7, 2)],
    ),
}


@pytest.mark.parametrize("costs", [None, tuning.SMALL], ids=["usual", "small"])
@pytest.mark.parametrize("enabled", [True, False], ids=["enabled", "opened by stock"])
@pytest.mark.parametrize("call", CALLS)
def test_an_analysis_call_decodes_each_chunk_once(store, call, enabled, costs):
    ours, theirs = CALLS[call]
    with stores.both(store) as (fast, stock):
        with tuning.costs(costs), fastnwb.count_reads() as reads, stores.loaded_chunks() as loaded:
            got = ours(fast if enabled else stock)
        assert_same(got, theirs(stock))
    assert set(loaded.values()) == {1}
    assert reads


def test_explain_and_count_reads_agree_with_zarr(store):
    with stores.both(store) as (fast, _):
        plan = fastnwb.explain(fast.units["spike_times"], [11, 0])
        with fastnwb.count_reads() as reads, stores.loaded_chunks() as loaded:
            fast.units["spike_times"][[11, 0]]
        assert fastnwb.explain(fast.electrodes["group"]).way == "chunks"
    assert (plan.dataset, plan.way) == ("/units/spike_times", "chunks")
    assert plan.reads == reads[plan.dataset].reads == len(loaded)


def test_a_survey_gives_pynwbs_values(store):
    with NWBZarrIO(str(store), "r") as io:
        nwb = io.read()
        surveys.check_session(store, nwb)
        for table in (nwb.units, nwb.electrodes, nwb.trials):
            surveys.check_table(store, table, io)


def test_a_folder_of_stores_and_files(store, demo, tmp_path):
    shutil.copy(demo, tmp_path / "a.nwb")
    for name in ("b.nwb", "deeper/c.nwb.zarr", "derived.zarr"):
        shutil.copytree(store, tmp_path / name)
    (tmp_path / "b.nwb/inside.nwb").touch()
    sessions = fastnwb.read_sessions(tmp_path)
    assert list(sessions.index) == [
        str(tmp_path / n) for n in ("a.nwb", "b.nwb", "deeper/c.nwb.zarr")
    ]
    assert sessions["subject.subject_id"].tolist()[1:] == ["m1", "m1"]
    assert list(fastnwb.read_table(store, "units")) == ["quality", "snr"]
    columns, where = ["spike_times", "electrodes.location"], "quality == 'good' and lab == 'lab'"
    frame = fastnwb.read_table(tmp_path, "units", columns=columns, where=where)
    with NWBZarrIO(str(store), "r") as io:
        want = io.read().units.to_dataframe().query("quality == 'good'")
    assert len(frame) == 2 * len(want)
    assert_same(frame.spike_times.tolist()[: len(want)], want.spike_times.tolist())
    with pytest.warns(UserWarning, match="1 of 1 files have no table 'acquisition/lfp/data'"):
        fastnwb.read_table(store, "acquisition/lfp/data")


def test_a_survey_of_stores_in_another_process(store):
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        got = fastnwb.read_table([store], "electrodes", columns=["group"], executor=executor)
    assert got.group.tolist() == [f"/general/extracellular_ephys/{g}" for g in "aaaabbbb"]


def test_a_store_that_cannot_be_read_is_named(own_store):
    stores.chunk_files(own_store, "units/snr")[0].write_bytes(b"no chunk at all")
    with pytest.raises(OSError, match=r"own\.nwb\.zarr.*/units/snr"):
        fastnwb.read_table(own_store, "units")
    with patch.dict(sys.modules, hdmf_zarr=None), pytest.raises(ImportError, match=r"\[zarr\]"):
        fastnwb.read_sessions(own_store)


def test_a_store_behind_a_url_is_asked_for_many_chunks_at_once(store):
    with stores.FolderServer(store.parent) as server, NWBZarrIO(str(store), "r") as local:
        url, stock = f"{server.root}/{store.name}", local.read()
        pd.testing.assert_frame_equal(
            fastnwb.read_table(url, "units").droplevel(0), stock.units[:][["quality", "snr"]]
        )
        for read in (CALLS["windows"][0], lambda nwb: nwb.units[[9, 1]]):
            server.delay_seconds = 0
            with NWBZarrIO(url, "r") as io:
                nwb = stores.read_fast(io)
                server.paths, server.most_in_flight, server.delay_seconds = [], 0, 0.1
                got = read(nwb)
            assert_same(got, read(stock))
            assert server.most_in_flight >= 4
            chunks = [path for path in server.paths if not path.endswith(stores.METADATA)]
            assert len(chunks) == len(set(chunks))


def test_a_store_named_nwb_is_read_by_url(store, tmp_path):
    shutil.copytree(store, tmp_path / "a.nwb")
    want = fastnwb.read_table(store, "units").droplevel(0)
    with stores.FolderServer(tmp_path) as server:
        for url in (f"{server.root}/a.nwb", f"{server.root}/a.nwb/"):
            pd.testing.assert_frame_equal(fastnwb.read_table(url, "units").droplevel(0), want)
        with fastnwb.enable():
            nwb = pynwb.read_nwb(f"{server.root}/a.nwb")
        assert_same(nwb.units["snr"][:], want["snr"].to_numpy())
        with pytest.raises(OSError, match="looks like a Zarr store"):
            fastnwb.FastNWBHDF5IO(f"{server.root}/a.nwb")
        with pytest.raises(FileNotFoundError, match=r"b\.nwb: HTTP 404"):
            fastnwb.read_sessions(f"{server.root}/b.nwb")


def test_the_command(store, capsys):
    with fastnwb.count_reads() as reads:
        assert main([str(store)]) == 0
    lines = capsys.readouterr().out.splitlines()
    for step in ("opening", "/units", "/acquisition/lfp"):
        assert any(line.split()[:1] == [step] and line.endswith("same") for line in lines)
    assert {"/units/waveforms", "/acquisition/lfp/data"} <= set(reads)


def test_a_survey_without_rows_keeps_the_dtype_of_references(store):
    frame = fastnwb.read_table(store, "electrodes", columns=["group"], where="id > 99")
    assert (len(frame), frame["group"].dtype) == (0, object)


def test_the_io_for_hdf5_says_what_opens_a_store(store):
    with stores.FolderServer(store.parent) as server:
        for place in (store, str(store), f"{server.root}/{store.name}?key=secret"):
            with pytest.raises(OSError, match=r"session\.nwb\.zarr is no HDF5 file.*NWBZarrIO"):
                fastnwb.FastNWBHDF5IO(place)


def test_a_survey_needs_only_the_tables_involved(store):
    with patch.object(
        pynwb.io.file.NWBFileMap, "construct", side_effect=TypeError("a fault elsewhere")
    ):
        assert len(fastnwb.read_table(store, "units", columns=["electrodes.location"]))
