"""to_dask, here and on a cluster of two worker processes."""

import os
import pickle
import shutil
import sys
import zipfile
from unittest import mock

import dask
import fsspec
import h5py
import numpy as np
import pytest
from distributed import Client
from pynwb import NWBHDF5IO

import fastnwb
from fastnwb import FastNWBHDF5IO, to_dask
from tests.support import hdf5
from tests.support.checks import assert_same
from tests.support.workers import pickling

DATA = np.arange(70_000 * 6).reshape(-1, 6)


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with Client(host="127.0.0.1", processes=True, set_as_default=False, **options) as client:
        yield client


@pytest.fixture
def file(path):
    return hdf5.write(path, DATA, chunks=(3000, 4), compression="gzip")


@pytest.mark.parametrize("chunks", ["auto", "300kB", 5000, (1, 1), (-1, 5), ((10, 69_990), (6,))])
def test_blocks_are_whole_storage_chunks(file, chunks):
    with hdf5.opened(file) as dataset:
        array = to_dask(dataset, chunks)
        with fastnwb.count_reads() as reads, fastnwb.configure(cache_bytes=0):
            assert_same(array.compute(scheduler="threads"), DATA)
    for sizes, unit in zip(array.chunks, (3000, 4), strict=True):
        assert not any(size % unit for size in sizes[:-1])
    assert reads.total.reads == 24 * 2


def test_contiguous_data_of_a_stock_file(demo):
    with NWBHDF5IO(demo) as io:
        data = io.read().acquisition["position"].data
        assert_same(to_dask(data, "1MB").compute(), data[:])
        assert type(data) is h5py.Dataset


def test_an_array_pickles_outlives_the_file_and_leaves_it_free(file):
    with hdf5.opened(file) as dataset:
        array = pickle.loads(pickle.dumps(to_dask(dataset, 9000)))
    assert_same(array[::-5].compute(), DATA[::-5])
    h5py.File(file, "r+").close()


def start_counting():
    pickling.ReopenedFile = mock.Mock(
        wraps=getattr(pickling.ReopenedFile, "_mock_wraps", pickling.ReopenedFile)
    )
    sys.counting = fastnwb.count_reads()
    sys.reads = sys.counting.__enter__()


def stop_counting():
    sys.counting.__exit__(None, None, None)
    return pickling.ReopenedFile.call_count, sys.reads.total


@pytest.mark.parametrize("remote", [False, True])
def test_each_worker_reopens_once_and_reads_with_fastnwb(client, file, serve, remote):
    with hdf5.opened(serve(file).url if remote else file) as dataset:
        array = to_dask(dataset, (3000, 6))
    client.run(start_counting)
    for worker in client.scheduler_info()["workers"]:
        assert_same(client.compute(array + 1, workers=[worker]).result(), DATA + 1)
        array = array + 0
    for opens, count in client.run(stop_counting).values():
        assert opens == 1 or (os.name == "nt" and not remote)
        assert count.ways == {"chunks"}
    h5py.File(file, "r+").close()


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("used_before", [False, True])
def test_a_file_that_changed_is_an_error(client, path, serve, remote, used_before):
    location = serve(hdf5.write(path, DATA)).url if remote else hdf5.write(path, DATA)
    with hdf5.opened(location) as dataset:
        array = to_dask(dataset, 3000)
    if used_before:
        assert client.compute(array[:9].sum()).result() == DATA[:9].sum()
    with h5py.File(path, "r+") as file:
        file["x"][-1] = 0
    os.utime(path, (0, 0))
    for scheduler in (client, "threads"):
        with pytest.raises(OSError, match="has changed since"):
            array[-3000:].sum().compute(scheduler=scheduler)
    with hdf5.opened(location) as dataset:
        assert not to_dask(dataset, 3000)[-1].compute(scheduler=client).any()


@pytest.mark.parametrize("reuses_options", [False, True])
def test_files_that_differ_only_in_storage_options(client, path, reuses_options):
    arrays, options = [], {}
    for sign in (1, -1):
        options = options if reuses_options else {}
        options["fo"] = str(path.with_name(f"{sign}.zip"))
        with zipfile.ZipFile(options["fo"], "w") as archive:
            archive.write(hdf5.write(path, sign * DATA), "a.h5")
        with fastnwb.FastHDF5IO("zip://a.h5", storage_options=options) as io:
            arrays.append(to_dask(io.read_builder()["x"].data))
    for scheduler in (client, "threads"):
        assert_same(dask.compute(*arrays, scheduler=scheduler), (DATA, -DATA))


def test_a_url_without_a_validator_names_each_opening_anew(path):
    names = set()
    for sign in (1, -1):
        fsspec.filesystem("memory").pipe("/a.h5", hdf5.write(path, sign * DATA).read_bytes())
        with hdf5.opened("memory://a.h5") as dataset:
            names.add((array := to_dask(dataset)).name)
            assert_same(array.compute(), sign * DATA)
    fsspec.filesystem("memory").rm("/a.h5")
    assert len(names) == 2


def test_a_virtual_dataset_follows_its_sources(client, path):
    source, arrays = path.with_name("source.h5"), []
    with h5py.File(path, "w") as file:
        layout = h5py.VirtualLayout((4,), "i8")
        layout[:] = h5py.VirtualSource(str(source), "x", (4,))
        file.create_virtual_dataset("x", layout)
    for value in (1, 2):
        hdf5.write(source, np.full(4, value))
        with hdf5.opened(path) as dataset:
            arrays.append(client.persist(to_dask(dataset)))
            assert client.compute(arrays[-1]).result().tolist() == [value] * 4


def test_one_file_has_one_name_wherever_it_is_opened_from(file, monkeypatch):
    monkeypatch.chdir(file.parent)
    with hdf5.opened(file.name) as relative, hdf5.opened(file) as absolute:
        monkeypatch.chdir(file.parent.parent)
        array = to_dask(relative)
        assert array.name == to_dask(absolute).name
    assert_same(array.compute(), DATA)


def test_a_file_replaced_before_the_array_was_made(client, file):
    with hdf5.opened(file) as dataset:
        shutil.move(hdf5.write(file.with_name("new"), -DATA), file)
        with pytest.raises(OSError, match="has changed since"):
            to_dask(dataset).compute(scheduler=client)


@pytest.mark.parametrize("is_overwritten", [False, True])
def test_a_file_touched_or_overwritten_before_the_array_was_made(client, path, is_overwritten):
    with h5py.File(newer := path.with_name("newer.h5"), "w") as file:
        file["other"], file["x"] = -DATA, DATA + 1
    with hdf5.opened(hdf5.write(path, DATA)) as dataset:
        assert dataset[1, 0] == 6
        if is_overwritten:
            shutil.copyfile(newer, path)
        os.utime(path, (0, 0))
        for scheduler in (client, "threads"):
            got = to_dask(dataset, 9000).compute(scheduler=scheduler)
            assert_same(got, DATA + 1 if is_overwritten else DATA)


@pytest.mark.parametrize(("how", "cause"), [("r+", "mode 'r'"), ("fileobj", "cannot reopen")])
def test_files_that_a_worker_cannot_follow(file, how, cause):
    with hdf5.opened(file, how) as dataset, pytest.raises(ValueError, match=cause):
        to_dask(dataset)


def test_data_that_is_not_numbers_in_a_file(demo):
    with FastNWBHDF5IO(demo) as io:
        nwb = io.read()
        for data in (DATA, nwb.units["quality"].data, nwb.acquisition["lfp"]):
            with pytest.raises(TypeError, match="dataset of numbers"):
                to_dask(data)
        with pytest.raises(TypeError, match="'spike_times_index' holds offsets"):
            to_dask(nwb.units["spike_times"])
        with mock.patch.dict(sys.modules, {"dask.array": None}):
            with pytest.raises(ImportError, match=r"fastnwb\[dask\]"):
                to_dask(nwb.acquisition["lfp"].data)


def test_a_survey_on_the_cluster(client, demo):
    question = {"columns": ["spike_times", "electrodes.location"], "where": "quality == 'good'"}
    with fastnwb.count_reads() as reads:
        got = fastnwb.read_table([demo] * 4, "units", **question, executor=client.get_executor())
    assert not reads
    assert_same(got, fastnwb.read_table([demo] * 4, "units", **question))
