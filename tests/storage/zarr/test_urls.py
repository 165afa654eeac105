"""Stores by URL: missing chunks, versions, listings and round trips."""

import os
import pickle
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import zarr
from hdmf_zarr import NWBZarrIO

import fastnwb
from tests.support import network, pickles, stores, tables
from tests.support.checks import assert_same
from tests.support.process import run_python

LFP = "acquisition/lfp/data"


@contextmanager
def enabled(url, **options):
    with fastnwb.enable(), NWBZarrIO(url, "r", **options) as io:
        yield io.read()


@contextmanager
def enabled_later(url):
    with NWBZarrIO(url, "r") as io:
        yield stores.read_fast(io)


@contextmanager
def stock(url):
    with NWBZarrIO(url, "r") as io:
        yield io.read()


def rows(nwb, start, stop):
    return fastnwb.read_between(nwb.acquisition["lfp"], start / 1000, (stop - 0.5) / 1000)[0]


def backdate(store):
    for file in store.rglob("*"):
        os.utime(file, (time.time() - 99,) * 2)


def unconsolidated(store):
    nwb = tables.new_file()
    nwb.add_trial(start_time=1.0, stop_time=2.0)
    with stores.writer(store) as io:
        io.write(nwb, consolidate_metadata=False)
    return store


@pytest.mark.parametrize("opening", [enabled, enabled_later, stock])
def test_only_a_404_is_a_chunk_that_was_never_written(own_store, serve, opening):
    stores.chunk_files(own_store, LFP)[0].unlink()
    want, server = zarr.open(str(own_store), mode="r")[LFP], serve(own_store)
    with opening(server.url) as nwb:
        assert not want[:5, :4].any()
        assert_same(rows(nwb, 0, 5), want[:5])
        for server.fault in ("reset", 403, 500):
            with pytest.raises(OSError, match=r"cannot read .*file\.nwb\.zarr"):
                rows(nwb, 5000, 5005)
        server.fault = None
        assert_same(rows(nwb, 5000, 5005), want[5000:5005])


@pytest.mark.parametrize("opening", [enabled, enabled_later, stock])
def test_a_store_that_is_gone_gives_no_fill_values(store, serve, opening):
    server = serve(store)
    with opening(server.url) as nwb:
        server.fault = 404
        with pytest.raises(OSError, match=r"no longer there|has changed"):
            rows(nwb, 0, 5)


def test_an_array_in_no_group_may_have_unwritten_chunks(tmp_path, serve):
    zarr.open_array(str(tmp_path / "a/x"), mode="w", shape=(4,), chunks=(2,), dtype="i2")[:2] = 1
    array = zarr.open_array(serve(tmp_path / "a").url, path="x", mode="r")
    assert stores.proxy_for(array)[:].tolist() == [1, 1, 0, 0]


CALLS = {
    "spikes": lambda nwb: fastnwb.read_spikes(nwb.units, [1], [9]),
    "bins": lambda nwb: fastnwb.bin_spikes(nwb.units, [2.0, 5.0], [0, 0.5, 1]),
    "ragged": lambda nwb: fastnwb.read_ragged(nwb.units["waveforms"]),
    "stamped": lambda nwb: fastnwb.read_between(nwb.acquisition["stamped"], 1.0, 1.01),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_no_call_hides_a_failed_request_of_a_store_that_stock_opened(store, serve, call):
    server = serve(store)
    with stock(server.url) as nwb:
        server.reset()
        call(nwb)
        assert server.targets
        for target in set(server.targets):

            def fault(handler, target=target):
                handler.close_connection = handler.path == target
                return None if handler.close_connection else handler.send_file()

            server.fault = fault
            with pytest.raises(OSError, match="connection failed"), network.first_pause(0):
                call(nwb)


@pytest.mark.parametrize("key", ["units/snr/", "units/spike_times_index/", "identifier/"])
def test_a_survey_raises_for_one_failing_chunk(store, serve, key):
    server = serve(store)
    server.fault = lambda handler: (
        handler.reply(500) if key in handler.path else handler.send_file()
    )
    with pytest.raises(OSError, match="HTTP 500"):
        fastnwb.read_table(server.url, "units", columns=["snr", "spike_times"])


@pytest.mark.parametrize("opening", [enabled, enabled_later])
@pytest.mark.parametrize("has_dates", [False, True])
@pytest.mark.parametrize("value", [7, 0])
@pytest.mark.parametrize("others_between", [0, 5])
def test_one_read_never_mixes_versions(own_store, serve, opening, has_dates, value, others_between):
    backdate(own_store)
    server = serve(own_store)
    server.sends_dates = has_dates
    with opening(server.url) as nwb:
        for start in range(0, 10_000, 1000)[: 1 + others_between * 2 : 2]:
            rows(nwb, start, start + 5)
        zarr.open(str(own_store), mode="r+")[LFP][:2000] = value
        with pytest.raises(OSError, match="has changed since it was opened; open it again"):
            rows(nwb, 998, 1002)
    with opening(server.url) as nwb:
        assert (rows(nwb, 998, 1002) == value).all()


def test_one_frame_never_mixes_versions(own_store, serve):
    with enabled(serve(own_store).url) as nwb:
        nwb.units["snr"][0]
        root = zarr.open(str(own_store), mode="r+")
        root["units/snr"][:] = 1.0
        root["units/spike_times"][:] = 1.0
        with pytest.raises(OSError, match="has changed"):
            nwb.units[[0], ["spike_times", "snr"]]


def test_a_store_that_is_swapped_for_an_older_one(own_store, serve, tmp_path):
    other = stores.save(tables.new_file(), tmp_path / "other.zarr")
    shutil.copytree(own_store / "acquisition/lfp", other / "acquisition/lfp")
    backdate(other)
    server = serve(own_store)
    server.sends_dates = True
    with enabled(server.url) as nwb:
        server.path = other
        with pytest.raises(OSError, match="has changed"):
            rows(nwb, 0, 5)


@pytest.mark.parametrize("opening", [enabled, enabled_later])
def test_a_pickled_array_names_one_function(own_store, serve, opening):
    stores.chunk_files(own_store, LFP)[0].unlink()
    server = serve(own_store)
    with opening(server.url) as nwb:
        data = nwb.acquisition["lfp"].data
        assert set(pickles.own_names(data)) <= {pickles.RESTORE}
        again = pickle.loads(pickle.dumps(data))
    assert_same(again[:], zarr.open(str(own_store), mode="r")[LFP][:])


def test_a_pickled_array_hides_no_failed_request_and_no_rewrite(own_store, serve):
    server = serve(own_store)
    with enabled(server.url) as nwb:
        rows(nwb, 0, 5), rows(nwb, 5000, 5005)
        pickled = pickle.dumps(nwb.acquisition["lfp"].data)
    again, server.fault = pickle.loads(pickled), 403
    with pytest.raises(OSError, match="403"):
        again[:5]
    server.fault = None
    description = own_store / (".zmetadata" if stores.ZARR_2 else "zarr.json")
    description.write_bytes(description.read_bytes() + b" ")
    with pytest.raises(OSError, match="has changed"):
        pickle.loads(pickled)[:5]


def test_another_tag_for_the_same_bytes_is_no_change(store, serve):
    server, want = serve(store), zarr.open(str(store), mode="r")[LFP][:]
    with enabled(server.url) as nwb:
        for start in (0, 998, 5000, 0):
            server.extra = {"ETag": f'"{server.requests}"'}
            assert_same(rows(nwb, start, start + 5), want[start : start + 5])


# zarr 3 does not write a scalar that is zero, and a chunk that is forbidden is an error.
@pytest.mark.parametrize("status_of_missing", [404, 403] if stores.ZARR_2 else [404])
def test_a_server_that_lists_nothing(store, serve, status_of_missing):
    server = serve(store)
    server.status_of_missing = status_of_missing
    for survey in (fastnwb.read_contents, lambda files: fastnwb.read_table(files, "electrodes")):
        pd.testing.assert_frame_equal(survey(server.url).droplevel(0), survey(store).droplevel(0))
    assert any("specifications/core" in target for target in server.targets)


def test_a_store_without_consolidated_metadata_needs_a_listing(serve, tmp_path):
    store = unconsolidated(tmp_path / "a.nwb.zarr")
    url = serve(store).url
    with pytest.raises(OSError, match=r"does not list.*zarr\.consolidate_metadata"):
        fastnwb.read_contents(url)
    with pytest.raises(OSError, match="does not list"), enabled(url):
        pass
    with stores.FolderServer(tmp_path) as listing:
        assert len(fastnwb.read_table(f"{listing.root}/a.nwb.zarr", "trials")) == 1
    with pytest.warns() if not stores.ZARR_2 else fastnwb.enable():
        zarr.consolidate_metadata(str(store))
    assert len(fastnwb.read_table(url, "trials")) == 1


def test_a_query_goes_with_each_request_and_is_never_shown(store, serve):
    server = serve(store)
    with enabled(server.url.replace("://", "://me:hunter2@") + "?sig=hunter2") as nwb:
        data = nwb.acquisition["lfp"].data
        assert_same(data[:5], zarr.open(str(store), mode="r")[LFP][:5])
        shown = [nwb.container_source, nwb.units.container_source, nwb.read_io.source]
        assert shown == [server.url] * 3
        assert "hunter2" not in repr([nwb, data, data.store, data.info, nwb.read_io.path])
    assert all(target.endswith("?sig=hunter2") for target in server.targets)


def test_a_settled_store_takes_one_request_for_each_chunk_and_one_more(own_store, serve):
    backdate(own_store)
    server = serve(own_store)
    server.sends_dates = True
    with enabled(server.url) as nwb:
        for start, requests in [(0, 3), (5000, 3), (5, 0), (5005, 0)]:
            server.reset()
            rows(nwb, start, start + 5)
            assert server.requests == requests


def checked(server):
    """The files that were only asked for their version."""
    pairs = zip(server.targets, server.headers, strict=True)
    return [target for target, headers in pairs if headers["Range"] == "bytes=0-0"]


def test_without_dates_a_frame_waits_for_no_check_of_its_own(store, serve):
    server = serve(store, delay_seconds=0.02)
    with enabled(server.url) as nwb:
        [nwb.units[row, "spike_times"] for row in range(len(nwb.units))]
        with stores.rounds_of(nwb.units["snr"].data) as rounds:
            nwb.units.to_dataframe()
    assert rounds.count <= 4


def test_without_dates_random_windows_check_only_their_own_array(store, serve):
    server, want = serve(store), zarr.open(str(store), mode="r")[LFP][:]
    with enabled(server.url) as nwb:
        nwb.units.to_dataframe()
        for start in (0, 1000, 2000):
            rows(nwb, start, start + 5)
        server.reset()
        for start in np.random.default_rng(0).integers(0, 9900, 60):
            assert_same(rows(nwb, start, start + 10), want[start : start + 10])
    assert checked(server)
    assert not [target for target in checked(server) if "/units/" in target]


def test_without_dates_a_second_loop_checks_its_chunks_together(store, serve):
    with enabled(serve(store).url) as nwb:
        for _ in range(2):
            with stores.rounds_of(nwb.acquisition["lfp"].data) as rounds:
                for start in range(0, 10_000, 1000):
                    rows(nwb, start, start + 5)
    assert rounds.count == 1


def test_a_chunk_that_is_used_while_another_is_fetched_is_checked(own_store, serve):
    server, asked, go_on = serve(own_store), threading.Event(), threading.Event()

    def hold_back(handler):
        if "/snr/" in handler.path:
            asked.set()
            go_on.wait(5)
        handler.send_file()

    with enabled(server.url) as nwb, ThreadPoolExecutor(1) as thread:
        rows(nwb, 0, 5)
        zarr.open(str(own_store), mode="r+")[LFP][:1000] = 7
        server.fault = hold_back
        fetch = thread.submit(lambda: nwb.units["snr"][0])
        assert asked.wait(5)
        with pytest.raises(OSError, match="has changed"):
            rows(nwb, 0, 5)
        go_on.set()
        assert "has changed" in str(fetch.exception())


def test_an_opening_asks_for_its_small_arrays_together(store, serve):
    server = serve(store, delay_seconds=0.05)
    with enabled(server.url):
        assert server.most_in_flight >= 8


def test_any_file_system(store, tmp_path):
    archive = shutil.make_archive(tmp_path / "stores", "zip", store.parent)
    want = fastnwb.read_table(store, "units").droplevel(0)
    with stores.FolderServer(store.parent) as server:
        cache = {"simplecache": {"cache_storage": str(tmp_path / "cache")}}
        for url, options in [
            (store.as_uri(), None),
            (f"zip://{store.name}::file://{archive}", None),
            (f"simplecache::{server.root}/{store.name}", cache),
        ][:: 2 if os.name == "nt" else 1]:
            with enabled(url, storage_options=options) as nwb:
                assert_same(nwb.units["snr"][:], want["snr"].to_numpy())


def test_shards(tmp_path, serve):
    if stores.ZARR_2:
        pytest.skip("zarr 2 has no shards")
    values = np.arange(1, 1001)
    zarr.create_array(str(tmp_path / "a"), data=values, chunks=(10,), shards=(100,))
    with stores.FolderServer(tmp_path) as whole_files:
        for url in (f"{whole_files.root}/a", serve(tmp_path / "a").url):
            fast = stores.proxy_for(zarr.open_array(url, mode="r"))
            for key in ([5, 995, 55], 15, slice(90, 310)):
                assert_same(fast[key], values[key])


@pytest.mark.slow
def test_hdmf_zarr_may_be_imported_after_enable(store, serve):
    server = serve(store)
    server.faults = [500] * 4
    run_python(
        """
        import sys
        import fastnwb
        from hdmf.backends.io import HDMFIO

        fastnwb.enable()
        assert "hdmf_zarr" not in sys.modules
        import pynwb

        assert pynwb.read_nwb(url).container_source == url
        fastnwb.disable()
        assert "__init_subclass__" not in vars(HDMFIO)
        assert sys.modules["hdmf_zarr"].NWBZarrIO(url, "r").path == url
        """,
        url=server.url,
    )
    assert not server.faults
