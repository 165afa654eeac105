"""Prefetching: requests that can share a round trip do share one."""

import shutil
from unittest import mock

import h5py
import numpy as np
import pynwb
import pytest
from pynwb import NWBHDF5IO
from pynwb.misc import Units

import fastnwb
from fastnwb import FastHDF5IO, FastNWBHDF5IO
from tests.opening.conftest import write_session
from tests.support import hdf5, network, tables
from tests.support.checks import assert_same
from tests.support.network import BlockCache, RemoteFile, prefetch_objects
from tests.support.opened import containers

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
FILES = {
    "usual": {},
    "latest": {"libver": "latest"},
    "ordered": {"track_order": True},
    "user block": {"userblock_size": 1024},
}
# With this tuning, only what is known to be needed is fetched.


@pytest.fixture(scope="module", params=FILES)
def scattered(request, tmp_path_factory):
    """A session with 150 more series, whose metadata lies between their data."""
    path, options = tmp_path_factory.mktemp("scattered") / "f.nwb", FILES[request.param]
    config = h5py.get_config()
    config.track_order = "track_order" in options
    try:
        write_session(path, **options)
        with h5py.File(path, "r+", libver=options.get("libver")) as file:
            for i in range(150):
                file.copy("acquisition/s1", f"acquisition/more{i}")
                series = file[f"acquisition/more{i}"]
                series.attrs.update({"object_id": f"id{i}"} | {f"a{n}": "x" for n in range(i % 12)})
                kept = dict(series["data"].attrs)
                del series["data"]
                series.create_dataset("data", data=np.full(12_000, i, "f8")).attrs.update(kept)
    finally:
        config.track_order = False
    return path


def described(io, **options):
    with io:
        found = containers(io.read(**options))
    return [(name, kinds, fields) for name, (kinds, _, _, fields) in found.items()]


def test_opening_takes_few_round_trips_and_few_bytes(scattered, serve, round_trips):
    server = serve(scattered)
    assert described(FastNWBHDF5IO(server.url)) == described(NWBHDF5IO(scattered))
    assert round_trips.call_count <= 16
    assert server.nbytes < scattered.stat().st_size / 2


@pytest.mark.parametrize("only", [None, ["acquisition/follower", "units"]])
def test_the_walk_finds_all_that_opening_reads(scattered, serve, only):
    with network.without_guesses(block=64), spying(BlockCache, "read_into") as unforeseen:
        FastNWBHDF5IO.read_nwb(serve(scattered).url, only=only).read_io.close()
    # HDF5 itself reads past the end of some structures. Without the walk there are thousands.
    assert unforeseen.call_count < 40


def spying(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def test_a_part_fetches_little_of_the_rest(scattered, serve):
    server = serve(scattered)
    with network.without_guesses():
        described(FastNWBHDF5IO(server.url))
        whole = server.nbytes
        server.reset()
        got = described(FastNWBHDF5IO(server.url), only="acquisition/more77")
    assert got == described(FastNWBHDF5IO(scattered), only="acquisition/more77")
    assert server.nbytes < whole / 2


def test_guesses_end_with_the_room_in_the_cache(scattered, serve):
    server = serve(scattered)
    with network.without_guesses(cache=2**18), RemoteFile(server.url, {}) as file:
        prefetch_objects(file, ["**"])
    assert 2**17 < server.nbytes <= 2**18


def test_a_walk_through_damage_ends_without_an_error(scattered, path, round_trips):
    with h5py.File(shutil.copy(scattered, path), "r+") as file:
        for name in list(file["acquisition"])[12:]:
            del file["acquisition"][name]
        file["loop"], file["general/up"] = h5py.SoftLink("/loop/loop"), file["/"]
    content = np.fromfile(path, "u1")
    pointers = np.flatnonzero(content[:400_000])
    for seed in range(12):
        rng, damaged = np.random.default_rng(seed), content.copy()
        damaged[rng.choice(pointers, 300)] = rng.integers(0, 256, 300)
        damaged.tofile(path)
        round_trips.reset_mock()
        with RemoteFile(path.as_uri(), {}) as file:
            prefetch_objects(file, [["**"], ["loop/**", "general/**"]][seed % 2])
        assert round_trips.call_count < 40


WORDS = np.array([f"{i:08}".encode() * 30 for i in range(24_000)], h5py.string_dtype())
NUMBERS = RNG.random((24_000, 40))
RECORDS = np.array(
    [(word, 1, word[:9]) for word in WORDS],
    [("a", h5py.string_dtype()), ("n", "i2"), ("b", h5py.string_dtype())],
)
DATASETS = {
    "text": (WORDS, {}),
    "text in chunks": (WORDS, {"chunks": (100,)}),
    "compressed text": (WORDS, {"chunks": (100,), "compression": "gzip"}),
    "compound with text": (RECORDS, {}),
    "lzf": (NUMBERS, {"chunks": (5, 40), "compression": "lzf"}),
    "large lzf": (NUMBERS, {"chunks": (400, 20), "compression": "lzf"}),
    "checksums": (NUMBERS, {"chunks": (50, 40), "fletcher32": True}),
    "gzip": (NUMBERS, {"chunks": (5, 40), "compression": "gzip"}),
    "columns of chunks": (NUMBERS, {"chunks": (3000, 2)}),
    "contiguous": (NUMBERS, {}),
}


@pytest.mark.parametrize(
    ("name", "file"),
    [(name, "usual") for name in DATASETS]
    + [("large lzf", "latest"), ("text in chunks", "latest"), ("gzip", "user block")],
)
def test_a_scattered_read_takes_few_round_trips(path, serve, round_trips, name, file):
    values, options = DATASETS[name]
    server = serve(hdf5.write(path, values, FILES[file], **options))
    rows = np.arange(50, len(values), 800)
    keys = [(rows, True), (rows[::-1].repeat(2), False), (np.s_[::700], True)]
    keys += [((rows, rows % 37), True)] if values.ndim > 1 else []
    for key, direct in keys:
        with hdf5.opened(server.url) as data, fastnwb.configure(direct=direct):
            round_trips.reset_mock()
            assert np.array_equal(data[key], values[key])
            assert 0 < round_trips.call_count <= 7, (key, direct)


def test_references_go_together(path, serve, round_trips):
    with h5py.File(path, "w") as file:
        target = file.create_group("target")
        column = file.create_dataset("x", (4000,), h5py.ref_dtype, chunks=(100,))
        for start in range(0, 4000, 100):
            column[start : start + 100] = target.ref
            file[f"pad{start}"] = np.zeros(40_000)
    with hdf5.opened(serve(path).url) as data:
        round_trips.reset_mock()
        assert {data.file[reference].name for reference in data[:]} == {"/target"}
    assert round_trips.call_count <= 3


def test_pairs_of_large_elements_go_together(path, serve, round_trips):
    values, rows = RNG.random((40, 40, 600)), np.arange(40)
    with hdf5.opened(serve(hdf5.write(path, values)).url) as data:
        round_trips.reset_mock()
        assert_same(data[rows, rows[::-1]], values[rows, rows[::-1]])
    assert round_trips.call_count <= 2


def test_the_columns_of_a_table_go_together(path, serve, round_trips):
    nwb = tables.new_file()
    columns = [tables.column(f"c{i}", RNG.random((3000, 20))) for i in range(15)]
    nwb.units = Units(name="units", id=np.arange(3000), columns=columns)
    url = serve(tables.save(nwb, path)).url
    for rows in (np.s_[:], 1500, [900, 2000]):
        with FastNWBHDF5IO(url) as io, NWBHDF5IO(path) as stock:
            units = io.read().units
            round_trips.reset_mock()
            assert_same(units[rows], stock.read().units[rows])
        assert round_trips.call_count <= 2


@pytest.mark.parametrize(
    "read",
    [
        lambda url: NWBHDF5IO(url).read(),
        lambda url: NWBHDF5IO(url, "r", load_namespaces=False).read(),
        lambda url: NWBHDF5IO.read_nwb(url),
        lambda url: getattr(pynwb, "read_nwb", NWBHDF5IO.read_nwb)(path=url),
    ],
)
def test_under_the_switch_stock_calls_stream(demo, serve, read):
    server = serve(demo)
    with fastnwb.enable():
        nwb = read(server.url)
    got, count = hdf5.counted(nwb.acquisition["position"].data, np.s_[-5:])
    nwb.read_io.close()
    with NWBHDF5IO(demo) as io:
        assert_same(got, io.read().acquisition["position"].data[-5:])
    assert (count.ways, network.remote_of(nwb.read_io).closed) == ({"fetch"}, True)
    assert server.nbytes < demo.stat().st_size / 3


def test_can_read(demo, plain, serve):
    nwb, other, text = (serve(file) for file in (demo, plain, __file__))
    with fastnwb.enable():
        for can_read in (FastNWBHDF5IO.can_read, NWBHDF5IO.can_read):
            assert [can_read(s.url) for s in (nwb, other, text)] == [True, False, False]
            assert can_read(path=str(demo))
    assert not NWBHDF5IO.can_read(nwb.url)
    assert [FastHDF5IO.can_read(s.url) for s in (other, text)] == [True, False]
    nwb.faults = [404, 403]
    assert not FastNWBHDF5IO.can_read(nwb.url)
    with pytest.warns(UserWarning, match="HTTP 403"):
        assert not FastNWBHDF5IO.can_read(nwb.url)
