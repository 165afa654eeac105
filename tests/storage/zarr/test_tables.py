"""Under enable(), the tables of a store give stock's results from few reads."""

import copy
import pickle
from unittest.mock import patch

import numpy as np
import pynwb
import pytest
import zarr
from hdmf.common import AlignedDynamicTable, DynamicTable
from hdmf_zarr import NWBZarrIO, ZarrIO
from pynwb import TimeSeries
from pynwb.ophys import OpticalChannel, PlaneSegmentation

import fastnwb
from tests import fuzz
from tests.support import stores, tables
from tests.support.checks import assert_same
from tests.support.process import run_python
from tests.support.stores import chunk_cache

pytestmark = pytest.mark.filterwarnings("ignore")


# hdmf exports no compound that a schema does not ask for.
KINDS = [kind for kind in tables.KINDS if kind not in tables.COMPOUNDS]


@pytest.mark.parametrize("seed", range(20))
def test_random_tables(seed, tmp_path):
    rng = np.random.default_rng(seed)
    fuzz.write_random_table(rng, path := tmp_path / "table.nwb", KINDS)
    store = stores.export(path, tmp_path / "table.zarr")
    with stores.both(store, fuzz.pick(rng, ("r", "r", "r-", "r+"))) as files:
        with fastnwb.count_reads() as reads:
            fuzz.check_rows(rng, *(nwb.acquisition["table"] for nwb in files), f"seed {seed}")
    assert "/acquisition/table/id" in reads


def test_each_ragged_level_is_one_read_of_only_the_rows_asked_for(store):
    with stores.both(store) as (fast, stock):
        with fastnwb.count_reads() as reads, stores.loaded_chunks() as loaded:
            got = fast.units["waveforms"][[11, 0]]
        assert_same(got, [stock.units["waveforms"][i] for i in (11, 0)])
    levels = ("waveforms", "waveforms_index", "waveforms_index_index")
    assert {name: count.calls for name, count in reads.items()} == {
        f"/units/{name}": 1 for name in levels
    }
    assert set(loaded.values()) == {1}
    assert sum(key.startswith("units/waveforms/") for key in loaded) <= 4


def test_a_loop_over_rows_decodes_each_chunk_once(store):
    with stores.both(store) as (fast, stock):
        with stores.loaded_chunks() as loaded:
            got = [fast.units.get(i, index=False) for i in range(len(fast.units))]
        assert_same(got, [stock.units.get(i, index=False) for i in range(len(got))])
    assert set(loaded.values()) == {1}


def test_each_target_of_references_is_looked_up_once(store):
    with stores.both(store) as (fast, stock):
        want = stock.electrodes["group"][:]
        resolve = ZarrIO.resolve_ref
        with patch.object(ZarrIO, "resolve_ref", autospec=True, side_effect=resolve) as spy:
            groups = fast.electrodes["group"]
            for got in (groups[:], list(groups.data), [groups[i] for i in range(8)]):
                assert_same(got, want)
        assert groups[0] is fast.electrode_groups["a"]
    assert spy.call_count == 2


def test_the_keys_that_stock_lacks(store):
    with stores.both(store) as (fast, stock):
        frame = stock.units.to_dataframe(index=True)
        good = (frame.quality == "good").to_numpy()
        assert fast.units[good, ["snr"]].equals(frame.loc[good, ["snr"]])
        assert fast.units[::-1].index.tolist() == frame.index[::-1].tolist()
        assert_same(np.asarray(fast.units["snr"]), frame.snr.to_numpy())
        areas = stock.electrodes["location"][:][frame.electrodes.iloc[3]]
        assert_same(fast.units[3, "electrodes.location"], areas)
        for unit, interval in ((3, None), (3, (2, 4)), ([5, 1], (2, 4))):
            times = (n.units.get_unit_spike_times(unit, interval) for n in (fast, stock))
            assert_same(*times)


def test_data_stays_the_array_that_stock_gives(store):
    with stores.both(store) as (fast, stock):
        data, stocks = fast.acquisition["lfp"].data, stock.acquisition["lfp"].data
        assert type(data) is type(stocks)
        fastnwb.read_windows(fast.acquisition["lfp"], [1.0], 0, 0.01)
        assert b"fastnwb." not in pickle.dumps(data)
        for same in (pickle.loads(pickle.dumps(data)), copy.deepcopy(data)):
            assert_same(same[5:9], stocks[5:9])


def test_pynwbs_own_read_nwb(store):
    with fastnwb.enable(), fastnwb.count_reads() as reads:
        nwb = pynwb.read_nwb(store)
        assert nwb.units[[7, 2], "id"].tolist() == [107, 102]
    nwb.read_io.close()
    assert "/units/id" in reads


def test_without_enable_a_store_is_read_by_stock(store):
    with stores.both(store) as (_, stock):
        fastnwb.read_ragged(stock.units["spike_times"])
        with fastnwb.count_reads() as reads:
            stock.units.to_dataframe()
    assert not reads


def test_export_gives_the_same_store(store, tmp_path):
    def exported(name):
        with NWBZarrIO(str(store), "r") as source, stores.writer(tmp_path / name) as target:
            target.export(src_io=source, write_args={"link_data": False})
        with NWBZarrIO(str(tmp_path / name), "r") as io:
            nwb = io.read()
            return nwb.units.to_dataframe(), nwb.acquisition["lfp"].data.chunks

    want = exported("stock")
    with fastnwb.enable():
        got = exported("fast")
    assert_same(got, want)


def test_a_missing_chunk_gives_the_fill_value(own_store):
    stores.chunk_files(own_store, "units/spike_times")[0].unlink()
    with stores.both(own_store) as (fast, stock):
        got = fast.units["spike_times"][[1, 0]]
        assert_same(got, stock.units["spike_times"][[1, 0]])
    assert not got[1][:20].any()


@pytest.mark.parametrize("mode", ["r", "r+"])
@pytest.mark.parametrize("key", [0, slice(None), [11, 0]], ids=str)
def test_a_damaged_chunk_gives_an_error_that_names_the_array(own_store, mode, key):
    stores.chunk_files(own_store, "units/spike_times")[0].write_bytes(b"no chunk at all")
    with stores.both(own_store, mode) as (fast, stock):
        with pytest.raises(OSError, match=r"chunk at \(0,\) of /units/spike_times in .*own\.nwb"):
            fast.units["spike_times"][key]
        assert_same(fast.units["spike_times"][11], stock.units["spike_times"][11])


def test_compounds(tmp_path):
    nwb, rng = tables.new_file(), np.random.default_rng(0)
    series = [TimeSeries(name=name, data=np.arange(99), unit="V", rate=9.0) for name in "ab"]
    for one in series:
        nwb.add_acquisition(one)
    for i in range(6):
        nwb.add_epoch(float(i), i + 0.5, tags=["x"] * i, timeseries=series[: i % 2 + 1])
    plane = nwb.create_imaging_plane(
        name="plane",
        optical_channel=OpticalChannel("channel", "", 1.0),
        description="",
        device=nwb.create_device(name="scope"),
        excitation_lambda=1.0,
        indicator="",
        location="",
    )
    rois = PlaneSegmentation(name="rois", description="", imaging_plane=plane)
    for i in range(6):
        rois.add_roi(pixel_mask=[(i, j, j / 2) for j in range(i + 1)])
    nwb.add_acquisition(rois)
    store = stores.save(nwb, tmp_path / "compounds.zarr", codec=stores.Records)
    with stores.both(store) as (fast, stock):
        with fastnwb.count_reads() as reads:
            fuzz.check_rows(rng, fast.acquisition["rois"], stock.acquisition["rois"], "rois")
            fuzz.check_rows(rng, fast.epochs, stock.epochs, "epochs")
        for key in (1, slice(2, 7), [4, 0]):
            assert_same(fast.epochs.timeseries.data[key], stock.epochs.timeseries.data[key])
        if stores.ZARR_2:  # zarr 3 fails on the name of a field
            assert_same(*(nwb.acquisition["rois"].pixel_mask["weight"] for nwb in (fast, stock)))
    assert {"/acquisition/rois/pixel_mask", "/intervals/epochs/timeseries"} <= set(reads)


def test_a_writable_store_is_never_cached(own_store):
    with stores.writer(own_store, "r+") as io:
        nwb = stores.read_fast(io)
        with stores.loaded_chunks() as loaded:
            first, _ = nwb.units["snr"][[1, 0]], nwb.units["snr"][[1, 0]]
        assert list(loaded.values()) == [2]
        nwb.units["snr"].data[0] = 7
        assert nwb.units["snr"][[1, 0]].tolist() == [first[0], 7]
        nwb.add_trial(start_time=8.0, stop_time=9.0)
        assert nwb.trials[[5, 0]].start_time.tolist() == [8, 0]


def test_a_chunk_that_is_rewritten_under_a_reader_is_read_again(own_store):
    with stores.both(own_store) as (fast, stock):
        other = zarr.open(str(own_store), mode="r+")
        for value in (1, 0, 2):
            other["units/waveforms"][:50] = value
            assert_same(fast.units["waveforms"][0], stock.units["waveforms"][0])
            assert fast.units["waveforms"][0][0].tolist() == [[value] * 4]


def test_closing_frees_the_chunks_and_the_arrays_stay_readable(store):
    with stores.both(store) as (fast, stock):
        fast.units["spike_times"][3]
        held = chunk_cache.nbytes
    assert chunk_cache.nbytes < held
    assert_same(fast.units["spike_times"][3], stock.units["spike_times"][3])


def test_hdmf_zarr_is_imported_by_the_user_alone(store, demo):
    code = """
        import pynwb
        fastnwb.enable()
        pynwb.read_nwb(demo).units[:2]
        fastnwb.read_sessions(demo)
        assert "hdmf_zarr" not in sys.modules
        with fastnwb.count_reads() as reads:
            pynwb.read_nwb(store).units[:2]
        assert "/units/waveforms" in reads
    """
    run_python(code, store=store, demo=demo)


def test_an_aligned_table(tmp_path):
    nwb, own = tables.new_file(), [tables.column("a", [1, 2, 3])]
    part = DynamicTable(name="part", description="", columns=[tables.column("b", list("xyz"))])
    nwb.add_acquisition(
        AlignedDynamicTable(name="t", description="", columns=own, category_tables=[part])
    )
    store = stores.save(nwb, tmp_path / "aligned.zarr")
    with stores.both(store) as (fast, stock):
        assert_same(fast.acquisition["t"][[0, 2]], stock.acquisition["t"][[0, 2]])
    frame = fastnwb.read_table(store, "acquisition/t", where="part.b != 'y'")
    assert frame.to_dict("list") == {"a": [1, 3], "part.b": ["x", "z"]}


def test_what_stock_reads_wrongly(tmp_path):
    builder = tables.Builder(np.random.default_rng(0))
    columns = [tables.column("name", list("abcd"))]
    columns += builder.columns("bad", "float", [1] * 4, rows=4)
    enum = builder.columns("enum", "enum", [2, 0, 1, 3], rows=4)
    want = [row.tolist() for row in enum[1][:]]
    builder.nwb.add_acquisition(DynamicTable(name="table", description="", columns=columns + enum))
    columns[2].data[2] = 9
    with stores.both(stores.save(builder.nwb, tmp_path / "table.zarr")) as (fast, _):
        table = fast.acquisition["table"]
        frame = table.to_dataframe(exclude={"bad"})
        assert frame["name"].tolist() == list("abcd")
        assert [row.tolist() for row in frame["enum"]] == want
        assert "(damaged index)" in table._repr_html_()
        with pytest.raises(ValueError, match="is damaged"):
            table["bad"][0]
        with pytest.raises(TypeError, match="a 0 or a 1 for each"):
            table[[0, 1, 1, 0], "name"]
