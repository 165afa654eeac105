"""Reads by offset where Python lacks ``os.preadv``. On other systems the tests take it away."""

import os
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from pynwb import NWBHDF5IO

import fastnwb
from tests.storage.hdf5.test_traps import BY_OFFSET, DATA, KEYS, ways_if_same
from tests.support import hdf5, opening, seeking, tuning
from tests.support.checks import assert_same


@pytest.fixture
def as_on_windows(monkeypatch):
    """Neither call that reads at an offset."""
    if os.name != "nt":
        monkeypatch.delattr(os, "preadv", raising=False)
        monkeypatch.delattr(os, "pread")


@pytest.fixture(params=["Windows", "macOS 10"])
def _either_system(request, monkeypatch):
    if request.param == "Windows":
        request.getfixturevalue("as_on_windows")
        yield
    elif hasattr(os, "pread"):
        monkeypatch.delattr(os, "preadv", raising=False)
        with tuning.copies_in_pieces_of(100):
            yield
    else:
        pytest.skip("needs os.pread")


either_system = pytest.mark.usefixtures("_either_system")
windows = pytest.mark.usefixtures("as_on_windows")


@either_system
@pytest.mark.parametrize("options", [{}, {"chunks": (250, 8)}, {"chunks": (250, 4)}], ids=str)
def test_values_are_read_by_offset(path, options):
    assert ways_if_same(hdf5.write(path, DATA, **options)) >= {"pread"}


@either_system
def test_metadata_is_parsed(demo):
    with h5py.File(demo) as file:
        units = file["units"]
        assert_same([*opening.parsed_attributes(units).items()], [*units.attrs.items()])
        assert opening.parsed_attributes(units, address=2**62 - 1) is None
    with NWBHDF5IO(demo) as stock, fastnwb.FastNWBHDF5IO(demo) as fast:
        assert_same(fast.read().trials.to_dataframe(), stock.read().trials.to_dataframe())


@either_system
def test_reads_go_on_after_a_refresh(path):
    with hdf5.opened(hdf5.write(path, DATA)) as dataset:
        dataset.refresh()
        got, count = hdf5.counted(dataset, np.s_[5:9])
    assert_same(got, DATA[5:9])
    assert count.ways == {"pread"}


@either_system
def test_a_truncated_file(path):
    with hdf5.opened(hdf5.write(path, DATA)) as dataset:
        os.truncate(path, 4096)
        for is_small in (False, True):
            for key in (-1, np.s_[:], np.s_[:, 1], KEYS[-1]):
                with tuning.small(is_small), pytest.raises(OSError, match="truncated"):
                    hdf5.planned(dataset, key)


@windows
def test_hdf5_finds_the_position_where_it_left_it(path):
    with h5py.File(hdf5.write(path, DATA)) as file:
        descriptor = file.id.get_vfd_handle()
        ways = set()
        with hdf5.opened(path) as dataset, tuning.small():
            dataset[0]
            position = os.lseek(descriptor, 0, os.SEEK_CUR)
            os.lseek(descriptor, 77, os.SEEK_SET)
            seeking.examine(file)
            for key in KEYS:
                ways |= hdf5.counted(dataset, key)[1].ways
            with seeking.interrupted():
                with pytest.raises(KeyboardInterrupt):
                    dataset[:]
            assert os.lseek(descriptor, 0, os.SEEK_CUR) == 77
            os.lseek(descriptor, position, os.SEEK_SET)
    assert ways == BY_OFFSET


@windows
@pytest.mark.parametrize("step", [1, 7, -1])
def test_a_loop_over_rows_reads_ahead(path, step):
    values = np.arange(40_000).reshape(-1, 5)
    rows = range(len(values))[::step]
    with hdf5.opened(hdf5.write(path, values)) as dataset, seeking.turns_taken() as turns:
        assert_same([dataset[row] for row in rows], [*values[::step]])
        assert turns.call_count < 15
        for row in rows[:: len(rows) // 300]:
            assert_same(dataset[row : row + row % 400], values[row : row + row % 400])


@windows
def test_threads_read_beside_hdf5(path):
    """HDF5 reads the chunks one after another, and so would not seek between them."""
    values = np.arange(2**20).reshape(-1, 8)
    with h5py.File(path, "w", rdcc_nbytes=0) as file:
        file["x"] = values
        file.create_dataset("y", data=-values, chunks=(512, 8))

    def through_hdf5():
        for start in [*range(0, len(values), 512)] * 4:
            assert_same(stock[start : start + 512], -values[start : start + 512])

    def by_offset(seed):
        for start in np.random.default_rng(seed).integers(0, len(values), 40).tolist():
            for key in (start, np.s_[:, start % 8], np.s_[start::4099]):
                assert_same(dataset[key], values[key])

    with h5py.File(path, rdcc_nbytes=0) as file, hdf5.opened(path) as dataset:
        stock = file["y"]
        with fastnwb.count_reads() as reads, ThreadPoolExecutor(4) as pool:
            tasks = [pool.submit(through_hdf5), *(pool.submit(by_offset, i) for i in range(3))]
            for task in tasks:
                task.result()
    assert reads.total.ways >= BY_OFFSET


@windows
def test_a_file_that_takes_over_the_number_is_not_touched(path):
    hdf5.write(other := path.with_name("other.h5"), -DATA)
    with hdf5.opened(hdf5.write(path, DATA)) as dataset:
        dataset[0]
        descriptor, read = seeking.source_of(dataset)
    with open(other, "rb") as file:
        assert file.fileno() == descriptor
        with pytest.raises(ValueError, match="closed"):
            read(0, 8)
        for key in KEYS:
            with pytest.raises(ValueError, match="the file is closed"):
                dataset[key]


@windows
def test_a_number_from_another_c_runtime_is_not_trusted(path):
    hdf5.write(path, DATA)
    hdf5.write(other := path.with_name("other.h5"), -DATA)
    with h5py.File(path) as file, h5py.File(other) as other_file, open(path, "rb") as again:
        assert seeking.is_trusted(file.id.get_vfd_handle(), path)
        assert not seeking.is_trusted(other_file.id.get_vfd_handle(), path)
        assert not seeking.is_trusted(again.fileno(), path)
        unused = os.dup(again.fileno())
        os.close(unused)
        assert not seeking.is_trusted(unused, path)
    with seeking.no_descriptor_trusted():
        assert not ways_if_same(path) & BY_OFFSET


@windows
@pytest.mark.parametrize("closer", ["the IO", "h5py"])
def test_nothing_holds_a_closed_file(path, closer):
    with hdf5.opened(hdf5.write(path, DATA)) as dataset, tuning.small():
        results = [hdf5.counted(dataset, key) for key in KEYS]
        if closer == "h5py":
            dataset.file.close()
            hdf5.write(path, -DATA).unlink()
    hdf5.write(path, -DATA).unlink()
    assert set().union(*(count.ways for _, count in results)) == BY_OFFSET
