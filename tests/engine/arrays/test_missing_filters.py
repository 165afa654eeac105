"""Data that needs a filter which is not installed."""

import re

import h5py
import numpy as np
import pytest
from hdmf.common import DynamicTable
from pynwb import H5DataIO

import fastnwb
from tests.support import hdf5, tables
from tests.support.checks import assert_same

# From the range of ids that is kept for private use, so that no plugin has it.
UNKNOWN = 54321
NAMED = rf"needs the HDF5 filter {UNKNOWN} \('lzf'\), which is not available.*HDF5_PLUGIN_PATH"
DATA = np.arange(80_000).reshape(-1, 4) // 100


def relabel(path):
    """Give the filter LZF the unknown id, wherever a dataset has it."""
    # Its id, and then the length of its name, its flags, the count of its values, and its name.
    lzf = rb"\x00\x7d(?=\x08\x00\x01\x00.\x00lzf\x00)"
    content, count = re.subn(lzf, UNKNOWN.to_bytes(2, "little"), path.read_bytes())
    assert count
    path.write_bytes(content)
    return path


def loop(data):
    for _ in range(9):
        with pytest.raises(OSError, match=NAMED):
            data[0]
    data[1]


READS = [
    lambda data: data[3],
    lambda data: data[:],
    lambda data: data[np.arange(0, 20_000, 7)],
    lambda data: hdf5.planned(data, np.s_[:9]),
    lambda data: data[[1, 15_000], [0, 3]],
    lambda data: data[h5py.MultiBlockSlice(0, 4, 3, 2)],
    lambda data: data.astype("f4")[:5],
    lambda data: data.read_direct(np.empty_like(DATA)),
    lambda data: np.asarray(data, float),
    np.asarray,
    list,
    loop,
]


@pytest.mark.parametrize("chunks", [(100, 4), (10_000, 4)], ids=str)
@pytest.mark.parametrize("how", ["r", "r+", "fileobj", "url"])
def test_every_way_names_the_filter(path, how, chunks):
    relabel(hdf5.write(path, DATA, chunks=chunks, compression="lzf", shuffle=True))
    with h5py.File(path) as stock, pytest.raises(OSError, match="read data"):
        stock["x"][3]
    with hdf5.opened(path, how) as data:
        for read in READS:
            with pytest.raises(OSError, match=f"^cannot read /x from .*test.nwb.*: it {NAMED}"):
                read(data)


@pytest.mark.filterwarnings("ignore:lzf compression")
@pytest.mark.parametrize("is_url", [False, True])
@pytest.mark.parametrize("kind", ["numbers", "ragged", "text"])
def test_columns(path, kind, is_url):
    values = ["a"] * 500 if kind == "text" else np.zeros(500)
    column = tables.column("x", H5DataIO(values, compression="lzf"))
    columns = tables.ragged(column, [1] * 500) if kind == "ragged" else [column]
    nwb = tables.new_file()
    nwb.add_acquisition(DynamicTable(name="t", description="", id=np.arange(500), columns=columns))
    relabel(tables.save(nwb, path))
    with fastnwb.FastNWBHDF5IO(path.as_uri() if is_url else path) as io:
        for read in (
            lambda table: table[3, "x"],
            lambda table: table.to_dataframe(),
            lambda table: np.asarray(table["x"]),
            lambda table: np.asarray(table.x.data),
        ):
            # Where hdmf's own reader opens the file, it already comes upon the text.
            with pytest.raises(OSError, match=f"/t/x from .*{NAMED}"):
                read(io.read().acquisition["t"])


def test_text_that_hdmf_reads_as_it_opens_the_file(path):
    class OwnFile(h5py.File):
        """Is left to hdmf's reader."""

    hdf5.write(path, ["a"] * 500, dtype=h5py.string_dtype(), compression="lzf")
    with fastnwb.FastHDF5IO(file=OwnFile(relabel(path)), mode="r") as io:
        with pytest.raises(OSError, match=f"^cannot read /x from .*{NAMED}"):
            io.read_builder()


def test_a_damaged_chunk_is_not_blamed_on_a_filter_that_it_skipped(path):
    hdf5.write(path, DATA, chunks=(100, 4), compression="lzf", fletcher32=True)
    with h5py.File(path, "r+") as file:
        file["x"].id.write_direct_chunk((100, 0), DATA[:100].tobytes() + b"junk", filter_mask=1)
    with hdf5.opened(relabel(path)) as data:
        with pytest.raises(OSError, match=r"the chunk at \(100, 0\)") as caught:
            data[100]
        assert "not available" not in str(caught.value)
        with pytest.raises(OSError, match=NAMED):
            data[0]


def test_chunks_that_skipped_the_missing_filter_are_read(path):
    noise = np.random.default_rng(0).integers(0, 256, 1000, np.uint8)
    with hdf5.opened(relabel(hdf5.write(path, noise, chunks=(500,), compression="lzf"))) as data:
        assert_same(data[:], noise)


def test_hdf5plugin_is_named_for_its_filters(path, monkeypatch):
    monkeypatch.setitem(hdf5.filters_of_hdf5plugin(), UNKNOWN, "Blosc")
    with hdf5.opened(relabel(hdf5.write(path, DATA, compression="lzf"))) as data:
        with pytest.raises(OSError, match=r"hdf5plugin has it, as Blosc.*import hdf5plugin"):
            data[0]


def test_the_ids_are_those_of_hdf5plugin():
    hdf5plugin = pytest.importorskip("hdf5plugin")
    installed = {kind.filter_id: kind.__name__ for kind in hdf5plugin.get_filters()}
    named = hdf5.filters_of_hdf5plugin()
    shared = installed.keys() & named.keys()
    assert len(shared) >= 10
    assert all(installed[code] == named[code] for code in shared)
