"""Format 2 keeps references as pickles. They are read, and none can run code."""

import pickle

import numcodecs
import numpy as np
import pytest
import zarr
from hdmf_zarr import NWBZarrIO
from hdmf_zarr.utils import ZarrReference
from pynwb import TimeSeries

import fastnwb
from tests.support import stores, tables

pytestmark = pytest.mark.skipif(not stores.ZARR_2, reason="zarr 3 writes no pickles")
GROUP = "general/extracellular_ephys/electrodes/group"


class Marker:
    """Unpickling this creates an empty file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.fixture
def pickled_store(tmp_path, monkeypatch):
    nwb = tables.new_file()
    device = nwb.create_device(name="probe")
    shank = nwb.create_electrode_group("shank", description="d", location="CA1", device=device)
    nwb.add_electrode(group=shank, location="CA1")
    series = TimeSeries(name="s", data=np.arange(9.0), unit="V", rate=1.0)
    nwb.add_acquisition(series)
    nwb.add_epoch(1.0, 3.0, timeseries=[series])
    with monkeypatch.context() as writing, NWBZarrIO(str(tmp_path / "a.nwb.zarr"), "w") as io:
        writing.setattr(numcodecs.pickles, "ALLOW_UNSAFE_PICKLE_DECODE", True, raising=False)
        io.write(nwb)
    return tmp_path / "a.nwb.zarr"


def plant(store, name, content):
    compressor = zarr.open(str(store), mode="r")[name].compressor
    stores.chunk_files(store, name)[0].write_bytes(compressor.encode(pickle.dumps(content)))


def test_references_and_compounds_are_read(pickled_store, serve):
    for place in (str(pickled_store), serve(pickled_store).url):
        frame = fastnwb.read_table(place, "electrodes", columns=["group"])
        assert frame.group.tolist() == ["/general/extracellular_ephys/shank"]
        with fastnwb.enable(), NWBZarrIO(place, "r") as io:
            nwb = io.read()
            assert nwb.electrodes["group"][0] is nwb.electrode_groups["shank"]
            assert tuple(nwb.epochs["timeseries"][0][0]) == (1, 2, nwb.acquisition["s"])


@pytest.mark.parametrize("numcodecs_allows", [False, True])
def test_a_survey_runs_no_code(pickled_store, serve, tmp_path, monkeypatch, numcodecs_allows):
    plant(pickled_store, GROUP, np.array([Marker(tmp_path / "marker")]))
    monkeypatch.setattr(
        numcodecs.pickles, "ALLOW_UNSAFE_PICKLE_DECODE", numcodecs_allows, raising=False
    )
    for place in (pickled_store, serve(pickled_store).url):
        with pytest.raises(OSError, match=r"pickle of _?io\.open.*If you trust"):
            fastnwb.read_table(place, "electrodes", columns=["group", "location"])
    assert not (tmp_path / "marker").exists()


def test_a_column_runs_no_code(pickled_store, tmp_path):
    plant(pickled_store, GROUP, np.array([Marker(tmp_path / "marker")]))
    with fastnwb.enable(), NWBZarrIO(str(pickled_store), "r") as io:
        column = io.read().electrodes["group"]
        with pytest.raises(pickle.UnpicklingError, match="could run any code"):
            column[0]
    assert not (tmp_path / "marker").exists()


def test_a_program_that_allows_unpickling_gets_any_object(tmp_path, monkeypatch):
    monkeypatch.setattr(numcodecs.pickles, "ALLOW_UNSAFE_PICKLE_DECODE", True, raising=False)
    array = zarr.empty(1, store=str(tmp_path), dtype=object, object_codec=numcodecs.Pickle())
    array[0] = tmp_path
    assert stores.proxy_for(array)[0] == tmp_path


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_the_unpickler_builds_what_pickle_does(tmp_path, protocol):
    compound = np.array([(1, "a", [1, 2])], [("n", ">i4"), ("o", "O"), ("pair", "f4", 2)])
    items = [
        *("é", b"b", None, 1j, [1, (2.5, {"a": True})], {1}, ZarrReference(".", "/a")),
        *(np.float32(1.5), np.str_("é"), np.bool_(True), np.datetime64("2020-01-02T03:04")),
        *(np.arange(6, dtype=">i2").reshape(2, 3).T, np.arange(8)[::2], np.array(["a", "bc"])),
        *(np.array([[1, "a"], [None, 2]], object).T, compound, compound[0], np.zeros(0)),
    ]
    values = np.fromiter(items, object, len(items))
    codec = numcodecs.Pickle(protocol)
    array = zarr.array(values, store=str(tmp_path), dtype=object, object_codec=codec)
    if protocol == 3:  # which names the class of a set
        array[:] = values = np.fromiter([0 if type(v) is set else v for v in items], object)
    wanted = pickle.loads(pickle.dumps(values, protocol))
    for got, want in zip(stores.proxy_for(array)[:], wanted, strict=True):
        assert (type(got), repr(got)) == (type(want), repr(want))
