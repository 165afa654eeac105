"""A dataset pickles as the location of its file and its path there."""

import gc
import multiprocessing
import os
import pickle
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from operator import getitem

import h5py
import numpy as np
import pytest
from pynwb import NWBHDF5IO

import fastnwb
from tests.support import hdf5, workers
from tests.support.checks import assert_same
from tests.support.process import run_python
from tests.support.workers import pickling

VALUES = np.arange(200_000).reshape(-1, 4)


@pytest.mark.slow
def test_a_spawned_worker_reads_series_and_text(demo, serve):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        for source in (demo, serve(demo).url):
            with fastnwb.FastNWBHDF5IO(source) as io:
                nwb = io.read()
                for data in (nwb.acquisition["lfp"].data, nwb.units.quality.data):
                    assert len(pickle.dumps(data)) < 1000
                    assert_same(worker.submit(getitem, data, [9, 2]).result(), data[[9, 2]])


def test_a_copy_outlives_the_file_and_frees_it_when_dropped(path):
    with hdf5.opened(hdf5.write(path, VALUES)) as data:
        copies = [pickle.loads(pickle.dumps(data)) for _ in range(2)]
    got, count = hdf5.counted(pickle.loads(pickle.dumps(copies[1])), [7, 3])
    assert_same(got, VALUES[[7, 3]])
    assert (count.ways, copies[0].name) == ({"pread"}, "/x")
    del copies
    gc.collect()
    h5py.File(path, "r+").close()


@pytest.mark.parametrize("by_url", [False, True])
def test_a_changed_file_is_an_error(path, serve, by_url):
    hdf5.write(path, VALUES)
    with hdf5.opened(serve(path).url if by_url else path) as data:
        pickled = pickle.dumps(data)
    os.utime(hdf5.write(path, -VALUES), (0, 0))
    with pytest.raises(OSError, match="has changed since"):
        pickle.loads(pickled)


def test_a_file_that_was_touched_before_pickling(path):
    with hdf5.opened(hdf5.write(path, VALUES)) as data:
        os.utime(path, (0, 0))
        assert_same(pickle.loads(pickle.dumps(data))[[7, 3]], VALUES[[7, 3]])
        assert_same(data[[7, 3]], VALUES[[7, 3]])


def copy_over(newer, path):
    try:
        shutil.copy2(newer, path)
    except PermissionError:
        if os.name != "nt":
            raise
        pytest.skip("Windows does not let a locked file be overwritten")


def overwrite(path, **datasets):
    """In place, as cp does it, and with the datasets at other addresses than before."""
    with h5py.File(newer := path.with_name("newer.h5"), "w") as file:
        file.update(other=-VALUES, **datasets)
    os.utime(newer, (0, 0))
    copy_over(newer, path)


def test_a_file_that_was_overwritten_before_pickling_is_read_as_it_is_now(path):
    with hdf5.opened(hdf5.write(path, VALUES)) as data:
        assert data[1, 0] == 4
        overwrite(path, x=VALUES + 1)
        assert_same(pickle.loads(pickle.dumps(data))[:], VALUES + 1)


@pytest.mark.parametrize("newer", [{"x": VALUES[1:]}, {"x": VALUES / 2}, {"x/y": VALUES}, {}])
def test_a_dataset_that_is_no_longer_in_its_file_does_not_pickle(path, newer):
    with hdf5.opened(hdf5.write(path, VALUES)) as data:
        overwrite(path, **newer)
        with pytest.raises(OSError, match="has changed since /x was opened"):
            pickle.dumps(data)


@pytest.mark.parametrize(("how", "cause"), [("r+", "may still change"), ("fileobj", "driver")])
def test_what_cannot_be_reopened_does_not_pickle(path, how, cause):
    with hdf5.opened(hdf5.write(path, VALUES), how) as data:
        with pytest.raises(TypeError, match=f"cannot be pickled.*{cause}"):
            pickle.dumps(data)


def test_stock_datasets_still_do_not(demo):
    with NWBHDF5IO(demo) as io:
        units = io.read().units
        for data in (units.spike_times.data, units.quality.data):
            with pytest.raises(TypeError, match="cannot be pickled"):
                pickle.dumps(data)


@pytest.mark.parametrize("holder", ["a copy", "stock", "stock and a copy"])
def test_an_overwritten_file_never_gives_other_values(path, tmp_path, holder):
    with h5py.File(newer := tmp_path / "newer.h5", "w") as file:
        file["other"], file["x"] = -VALUES, VALUES + 1
    os.utime(newer, (0, 0))
    shutil.copy2(newer, path)
    with hdf5.opened(path) as data:
        new_pickle = pickle.dumps(data)
    with hdf5.opened(hdf5.write(path, VALUES)) as data:
        old_pickle = pickle.dumps(data)
    stock = h5py.File(path)["x"] if "stock" in holder else None
    old = pickle.loads(old_pickle) if "copy" in holder else None
    for held in (stock, old):
        assert held is None or held[1, 0] == 4
    copy_over(newer, path)
    if old is not None:
        for read in (lambda: old[:3], lambda: old.read_direct(np.empty_like(VALUES))):
            with pytest.raises(OSError, match="has changed since"):
                read()
    got, count = hdf5.counted(pickle.loads(pickle.dumps(pickle.loads(new_pickle))), [7, 3])
    assert_same(got, VALUES[[7, 3]] + 1)
    assert count.ways == {"pread"}


def test_a_second_opening_beside_stocks_ends_when_it_is_closed(path):
    with hdf5.opened(hdf5.write(path, VALUES)) as data:
        with pickling.reopened(*pickling.identify_dataset(data), keep=False) as again:
            descriptor = workers.descriptor_of(again)
            assert descriptor != data.file.id.get_vfd_handle()
            assert_same(again[:], VALUES)
        with pytest.raises(OSError):  # noqa: PT011 (each system has its own words)
            os.fstat(descriptor)


def read_as_a_task(identity, name, lacking):
    for call in lacking:
        vars(os).pop(call, None)
    unlocking = workers.without_unlocking() if "flock" in lacking else nullcontext()
    with unlocking, pickling.reopened(identity, name, keep=True) as dataset:
        return hdf5.counted(dataset, [7, 3])


@pytest.mark.slow
def test_a_worker_keeps_no_lock_after_its_task(path):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        for i, lacking in enumerate([[], ["preadv"], ["pread"], ["flock"]]):
            with hdf5.opened(hdf5.write(file := path.with_stem(str(i)), VALUES)) as data:
                task = pickling.identify_dataset(data)
            got, count = worker.submit(read_as_a_task, *task, lacking).result()
            assert_same(got, VALUES[[7, 3]])
            assert count.ways == {"pread"}
            h5py.File(file, "r+").close()
            file.unlink()


@workers.without_unlocking()
@workers.no_kept_files()
def test_a_worker_keeps_a_url_open_on_any_system(path, serve, monkeypatch):
    monkeypatch.setitem(sys.modules, "fcntl", None)
    with hdf5.opened(serve(hdf5.write(path, VALUES)).url) as data:
        task = pickling.identify_dataset(data)
    with pickling.reopened(*task, keep=True) as first:
        assert_same(first[7], VALUES[7])
    with pickling.reopened(*task, keep=True) as second:
        assert second is first
    workers.close_kept_file()


def test_importing_leaves_stock_alone_and_unpickling_installs_the_patches(path):
    with hdf5.opened(hdf5.write(path, VALUES)) as data:
        pickled = pickle.dumps(data)
    run_python(
        """
        import copyreg, pickle
        from hdmf.utils import StrDataset

        original = StrDataset.__getitem__
        assert StrDataset not in copyreg.dispatch_table
        pickle.loads(bytes.fromhex(pickled))
        assert StrDataset.__getitem__ is not original
        """,
        pickled=pickled.hex(),
    )
