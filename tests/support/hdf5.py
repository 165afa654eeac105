"""Plain HDF5 datasets, opened through fastnwb."""

import io
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import deflate
import h5py

import fastnwb
from fastnwb._storage.hdf5 import heap_strings
from fastnwb._storage.hdf5.dataset import fast_copy
from fastnwb._storage.hdf5.dataset_storage import DatasetStorage
from fastnwb._storage.hdf5.filters import HDF5PLUGIN_FILTERS, fletcher32
from fastnwb._tables.columns import unwrap
from tests.support import tuning

# The HDF5 library in h5py's wheel for Linux, macOS or Windows, for calls that h5py lacks.
LIBRARIES = [
    library
    for pattern in ("h5py.libs/libhdf5-*", "h5py/.dylibs/libhdf5.*", "h5py/hdf5.dll")
    for library in Path(h5py.__file__).parents[1].glob(pattern)
]


def write(path, data, file_options=None, **options):
    with h5py.File(path, "w", **(file_options or {})) as file:
        file.create_dataset("x", data=data, **options)
    return path


class CountingFile(io.FileIO):
    """A file object that counts what is asked of it."""

    calls = nbytes = 0

    def readinto(self, buffer):
        self.calls += 1
        self.nbytes += len(buffer)
        return super().readinto(buffer)

    def reset(self):
        self.calls = self.nbytes = 0


@contextmanager
def opened(path, how="r", name="x", **options):
    """The dataset. ``how`` is a mode, "core", "swmr", "fileobj" or "url"."""
    with ExitStack() as stack:
        if how == "fileobj":
            source = path if hasattr(path, "read") else stack.enter_context(open(path, "rb"))
            arguments = {"file": h5py.File(source, "r"), "mode": "r"}
        elif how == "swmr":
            arguments = {"file": h5py.File(path, "r", swmr=True), "mode": "r"}
        elif how == "url":
            arguments = {"path": path.as_uri(), "mode": "r"}
        elif how == "core":
            arguments = {"path": path, "mode": "r", "driver": "core"}
        else:
            arguments = {"path": path, "mode": how, "storage_options": options or None}
        root = stack.enter_context(fastnwb.FastHDF5IO(**arguments)).read_builder()
        builder = root[name]
        yield unwrap(getattr(builder, "builder", builder).data)


def fast(dataset):
    """A stock dataset as fastnwb reads it, for those that hdmf would not open."""
    return fast_copy(dataset)


@contextmanager
def inflations():
    """The threads on which chunks were inflated, one entry for each."""
    threads, inflate = [], deflate.zlib_decompress

    def spy(*arguments):
        threads.append(threading.current_thread())
        return inflate(*arguments)

    with mock.patch("deflate.zlib_decompress", spy):
        yield threads


def counted(dataset, key):
    """The result, and the counts of reading it."""
    with fastnwb.count_reads() as reads:
        result = dataset[key]
    return result, reads.total


def planned(dataset, key):
    """The same where no box is small, so that small data exercises the other ways."""
    with tuning.always_planning():
        return counted(dataset, key)


def explained(dataset, key):
    """As `counted`, and see that `explain` foretold the read."""
    plan = fastnwb.explain(dataset, key)
    assert fastnwb.explain(dataset, key) == plan
    with tuning.loops_reading_ahead(0):
        result, count = counted(dataset, key)
    assert (count.ways or {"nothing"}) == {plan.way}, (plan, count)
    if plan.way == "chunks":  # which may be cached
        assert count.reads <= plan.reads
    else:
        assert (count.reads, count.bytes) == (plan.reads, plan.bytes_to_read), (plan, count)
    return result, count


@contextmanager
def strings_in_bulk():
    """How many strings each step has read without HDF5."""
    counts, read_strings = [], heap_strings.read_strings

    def spy(*arguments):
        is_done = read_strings(*arguments)
        counts.append(is_done.sum())
        return is_done

    with mock.patch.object(heap_strings, "read_strings", spy):
        yield counts


def descriptions():
    """A spy on how often the storage of a dataset is looked up."""
    return mock.patch("fastnwb._storage.hdf5.dataset.DatasetStorage", wraps=DatasetStorage)


def without_chunk_iter():
    """As with an h5py that cannot list the chunks in one call."""
    name = "fastnwb._storage.hdf5.stored_chunks.hasattr"
    return mock.patch(name, return_value=False, create=True)


def checksum(array):
    """fastnwb's own Fletcher-32."""
    return fletcher32(array.data)


def filters_of_hdf5plugin():
    """The names that errors give to filters, by their ids."""
    return HDF5PLUGIN_FILTERS
