"""Values that a dataset keeps in other files are read, or are an error that names the file."""

import io
import os
import zlib

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t

from tests.support import hdf5
from tests.support.checks import assert_same

VALUES = np.arange(1.0, 21.0)


def write_virtual(path, *sources):
    """Each source is a file's name and a dataset's, and gives ten values."""
    layout = h5py.VirtualLayout((10 * len(sources) + 2,), float)
    for number, source in enumerate(sources):
        layout[10 * number : 10 * number + 10] = h5py.VirtualSource(*source, (10,))[:10]
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset("x", layout, fillvalue=-1)
    return path


@pytest.fixture
def halves(path):
    hdf5.write(path.with_name("a.h5"), VALUES[:10])
    hdf5.write(path.with_name("b.h5"), VALUES[10:])
    return write_virtual(path, ("a.h5", "x"), ("b.h5", "x"))


@pytest.mark.parametrize("how", ["r", "r+"])
def test_only_reads_that_need_a_missing_source_fail(halves, how):
    source = halves.with_name("b.h5")
    moved = source.rename(halves.with_name("moved.h5"))
    reads = [
        lambda data: data[12],
        lambda data: data[[15, 2]],
        lambda data: np.asarray(data, "c16"),
        lambda data: data.astype("f4")[:],
        lambda data: data.read_direct(np.empty(22)),
    ]
    with hdf5.opened(halves, how) as data:
        assert_same(data[:10], VALUES[:10])
        assert data[20:].tolist() == [-1, -1]  # which no source is meant to fill
        for read in reads:
            with pytest.raises(OSError, match=r"/x .* 'b.h5' is missing"):
                read(data)
        moved.rename(source)
        assert_same(data[:20], VALUES)


def test_sources_are_found_where_hdf5_finds_them(path, tmp_path_factory, monkeypatch):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    hdf5.write(path.with_name("a.h5"), VALUES[:10])
    hdf5.write(elsewhere / "b.h5", VALUES[10:])
    with h5py.File(path, "w") as file:
        file["own"] = VALUES[:10]
    moved = str(elsewhere / "gone" / "a.h5")
    write_virtual(path, (moved, "x"), ("b.h5", "x"), (str(elsewhere / "b.h5"), "x"), (".", "own"))
    monkeypatch.chdir(elsewhere)
    with hdf5.opened(path) as data:
        assert_same(data[:40], np.r_[VALUES, VALUES[10:], VALUES[:10]])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("no dataset", "has no dataset"),
        ("short", "too short"),
        ("no HDF5", "cannot be opened"),
        ("nested", "'gone.h5' is missing"),
        ("cycle", "cycle"),
    ],
)
def test_a_source_that_lacks_the_values(halves, fault, message):
    source = halves.with_name("b.h5")
    source.unlink()
    if fault == "no dataset":
        h5py.File(source, "w").close()
    elif fault == "short":
        hdf5.write(source, VALUES[10:15])
    elif fault == "no HDF5":
        source.write_text("version https://git-lfs")
    else:
        write_virtual(source, ("gone.h5" if fault == "nested" else "b.h5", "x"))
    with hdf5.opened(halves) as data, pytest.raises(OSError, match=message):
        data[:]


@pytest.mark.parametrize("how", ["fileobj", "url"])
def test_sources_are_out_of_reach_of_a_stream(halves, how):
    with hdf5.opened(halves, how) as data, pytest.raises(OSError, match=r"other files.*'a.h5'"):
        data[:]


def test_a_numbered_series_of_sources(path):
    space, creation = h5s.create_simple((20,), (h5s.UNLIMITED,)), h5p.create(h5p.DATASET_CREATE)
    space.select_hyperslab((0,), (h5s.UNLIMITED,), (10,), (10,))
    creation.set_virtual(space, b"part%b.h5", b"x", h5s.create_simple((10,)))
    with h5py.File(path, "w") as file:
        h5d.create(file.id, b"x", h5t.IEEE_F64LE, space, creation)
    with hdf5.opened(path) as data, pytest.raises(OSError, match=r"'part0.h5' is missing"):
        data[:]
    for number in range(2):
        hdf5.write(path.with_name(f"part{number}.h5"), VALUES.reshape(2, 10)[number])
    with hdf5.opened(path) as data:
        assert_same(data[:], VALUES)


def test_external_storage_that_is_cut_or_missing(path):
    raw = path.with_name("raw.bin")
    hdf5.write(path, VALUES, external=[(str(raw), 8, h5py.h5f.UNLIMITED)])
    with hdf5.opened(path) as data:
        assert_same(data[:], VALUES)
    for damage in (lambda: os.truncate(raw, VALUES.nbytes), raw.unlink):
        damage()
        with hdf5.opened(path) as data, pytest.raises(OSError, match=r"raw.bin.*missing or too"):
            data[:]


def write_with_a_short_chunk(path):
    """Write VALUES in four rows, each a gzip chunk. That of row 2 inflates to half its length."""
    with h5py.File(path, "w") as file:
        x = file.create_dataset("x", data=VALUES.reshape(4, 5), chunks=(1, 5), compression="gzip")
        x.id.write_direct_chunk((2, 0), zlib.compress(bytes(20)))


@pytest.mark.parametrize(
    ("shape", "filled", "taken", "damaged", "sound"),
    [
        ((4, 5), np.s_[:], ..., 2, np.s_[:2]),
        ((9, 5), np.s_[5:8], np.s_[1:], 6, np.s_[:6]),
        ((2, 4, 5), 1, ..., (1, 2, 0), np.s_[1, :2]),
        ((3, 4), 1, np.s_[:, 3], (1, 2), (1, 3)),
        ((9, 5), np.s_[:8:2], ..., 4, 8),
        ((21,), np.s_[:20], ..., 12, 20),
    ],
    ids=["whole", "shifted", "stacked", "column", "interleaved", "flattened"],
)
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_short_chunk_in_a_source(path, shape, filled, taken, damaged, sound, is_nested):
    write_with_a_short_chunk(path.with_name("a.h5"))
    layout = h5py.VirtualLayout(shape, float)
    layout[filled] = h5py.VirtualSource("a.h5", "x", (4, 5))[taken]
    with h5py.File(path, "w") as file:
        if is_nested:
            inner = h5py.VirtualSource(file.create_virtual_dataset("inner", layout))
            layout = h5py.VirtualLayout(shape, float)
            layout[:] = inner
        want = file.create_virtual_dataset("x", layout)[:][sound]
    with hdf5.opened(path) as data:
        assert_same(data[sound], want)
        for key in (damaged, np.s_[:]):
            with pytest.raises(OSError, match=r"chunk at \(2, 0\) of 'x' in its source 'a.h5'"):
                data[key]
    h5py.File(path.with_name("a.h5"), "w").close()  # which fails if the check has kept it open


@pytest.mark.parametrize("between", ["link", "virtual"])
def test_a_stream_does_not_stand_in_for_the_source_of_a_source(path, between):
    with h5py.File(path.with_name("a.h5"), "w") as file:
        file["values"] = VALUES[:10]
    with h5py.File(path, "w") as file:
        file["values"] = np.zeros(10)
        if between == "link":
            file["between"] = h5py.ExternalLink("a.h5", "values")
        else:
            layout = h5py.VirtualLayout((10,), float)
            layout[:] = h5py.VirtualSource("a.h5", "values", (10,))
            file.create_virtual_dataset("between", layout)
    with hdf5.opened(write_virtual(path, (".", "between"))) as data:
        assert_same(data[:10], VALUES[:10])
    with h5py.File(io.BytesIO(path.read_bytes())) as file:
        data = hdf5.fast(file["x"])
        with pytest.raises(OSError, match="open this one by its path"):
            data[:10]
