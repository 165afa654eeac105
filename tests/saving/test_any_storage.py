"""Whatever stock reads can be saved, however it is stored."""

import tracemalloc

import h5py
import numpy as np
import pytest
from h5py import h5a, h5d, h5s, h5t
from pynwb import NWBHDF5IO

from fastnwb import save_part
from tests.saving.conftest import series
from tests.support import tables, tuning
from tests.support.checks import assert_same


@pytest.fixture
def small(tmp_path):
    nwb = tables.new_file()
    nwb.add_acquisition(series("s", np.arange(100.0), rate=1.0))
    return tables.save(nwb, tmp_path / "small.nwb")


def replace_data(file, **options):
    attributes = dict(file.pop("acquisition/s/data").attrs)
    data = file.create_dataset("acquisition/s/data", **options)
    data.attrs.update(attributes)
    return data


@pytest.mark.parametrize("libver", ["earliest", "v110", "latest"])
def test_every_version_of_the_format(tmp_path, path, libver):
    nwb, source = tables.new_file(), tmp_path / "source.nwb"
    nwb.add_acquisition(signal := series("s", np.ones(9), rate=1.0))
    nwb.add_trial_column("correct", "")
    nwb.add_trial(start_time=1.0, stop_time=2.0, correct=True, timeseries=[signal])
    with h5py.File(source, "w", libver=libver) as file, NWBHDF5IO(file=file, mode="w") as io:
        io.write(nwb)
    with h5py.File(source, "a", libver="latest") as file:
        file.create_dataset("acquisition/s/sync/x", data=[1]).attrs["large"] = np.ones(20_000)
    save_part(source, path)
    with NWBHDF5IO(path) as io, h5py.File(path) as file:
        trials = io.read().trials
        assert (trials["correct"][0], trials["timeseries"][0][0].count) == (True, 1)
        assert file["acquisition/s/sync/x"].attrs["large"].sum() == 20_000


@pytest.mark.parametrize("compression", ["szip", "lzf", "gzip"])
@pytest.mark.parametrize("count", [1, 3])
def test_a_filter_on_a_few_samples(small, path, compression, count):
    if compression not in h5py.filters.encode:
        pytest.skip(f"this h5py has no {compression}")
    with h5py.File(small, "a") as file:
        replace_data(file, data=np.arange(100.0), chunks=(50,), compression=compression)
    save_part(small, path, between=(5, 4 + count))
    with h5py.File(path) as file:
        data = file["acquisition/s/data"]
        assert (data[:].tolist(), data.compression) == ([5, 6, 7][:count], compression)


@pytest.mark.parametrize("other", ["<i4", h5py.string_dtype()])
def test_text_that_fills_its_field(small, path, other):
    dtype = np.dtype([("other", other), ("side", "S4"), ("pair", "S4", (2,))])
    text = h5t.C_S1.copy()  # ended by a zero, for which the values leave no room
    text.set_size(4)
    pair = h5t.array_create(text, (2,))

    def compound(logical):
        made = h5t.create(h5t.COMPOUND, dtype.itemsize)
        members = h5t.py_create(dtype["other"], logical=logical), text, pair
        for name, member in zip(dtype.names, members, strict=True):
            made.insert(name.encode(), dtype.fields[name][1], member)
        return made

    values, one = np.array([(b"1", b"left", [b"abcd", b"efgh"])], dtype), h5s.create_simple((1,))
    with h5py.File(small, "a") as file:
        group = file.create_group("acquisition/s/sync")
        h5d.create(group.id, b"x", compound(True), one).write(one, one, values, compound(False))
        h5a.create(group["x"].id, b"z", compound(True), one).write(values, compound(False))
    save_part(small, path)
    with h5py.File(path) as file:
        group = file["acquisition/s/sync"]
        for saved in (group["x"][:], group["x"].attrs["z"]):
            assert (saved["side"][0], saved["pair"].tolist()) == (b"left", [[b"abcd", b"efgh"]])


@pytest.mark.parametrize("options", [{}, {"chunks": (1500,), "compression": "gzip"}])
def test_memory_is_bounded_for_long_texts(small, path, options):
    texts = np.array([b"%d" % row + b"x" * 10_000 for row in range(2000)], object)
    with h5py.File(small, "a") as file:
        replace_data(file, data=texts, dtype=h5py.string_dtype(), **options)
    save_part(small, path, only=[])
    with tuning.saving_in_steps_of(2**20):
        tracemalloc.start()
        save_part(small, path, overwrite=True)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 20e6 / 3
    with h5py.File(path) as file:
        assert_same(file["acquisition/s/data"][:], texts)


def test_sequences_of_any_length(small, path):
    with h5py.File(small, "a") as file:
        stored = file.create_dataset("acquisition/s/sync/x", (40,), h5py.vlen_dtype("i4"))
        for row in range(40):
            stored[row] = np.arange(3 if row < 16 else row % 5)
        want = [cell.tolist() for cell in stored[:]]
    save_part(small, path)
    with h5py.File(path) as file:
        assert [cell.tolist() for cell in file["acquisition/s/sync/x"][:]] == want


def test_a_missing_source_of_a_virtual_dataset(small, path):
    layout = h5py.VirtualLayout((3,), "f8")
    layout[:] = h5py.VirtualSource("absent.h5", "x", (3,))
    with h5py.File(small, "a") as file:
        file.create_group("acquisition/s/sync").create_virtual_dataset("x", layout)
    with pytest.raises(OSError, match=r"absent\.h5"):
        save_part(small, path)
    assert not path.exists()
