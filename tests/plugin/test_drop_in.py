"""The IO classes and the switch."""

import copy
import inspect
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import h5py
import numpy as np
import pynwb
import pytest
from hdmf.backends.hdf5 import HDF5IO
from hdmf.utils import StrDataset, get_docval
from pynwb import NWBHDF5IO, H5DataIO, TimeSeries

import fastnwb
from fastnwb import FastHDF5IO, FastNWBHDF5IO
from tests.support import tables
from tests.support.checks import assert_same
from tests.support.process import run_python


def is_fast(nwb):
    with fastnwb.count_reads() as reads:
        nwb.acquisition["position"].data[3]
    return bool(reads)


def opens_fast(path, kind=NWBHDF5IO):
    with kind(path) as io:
        return is_fast(io.read())


def test_the_public_names():
    assert all(hasattr(fastnwb, name) for name in fastnwb.__all__)
    public = {n for n, v in vars(fastnwb).items() if n[0] != "_" and not inspect.ismodule(v)}
    assert public == set(fastnwb.__all__)


def test_classes_and_arguments():
    assert issubclass(FastHDF5IO, HDF5IO)
    assert issubclass(FastNWBHDF5IO, FastHDF5IO)
    assert issubclass(FastNWBHDF5IO, NWBHDF5IO)
    for ours, stock in ((FastHDF5IO, HDF5IO), (FastNWBHDF5IO, NWBHDF5IO)):
        assert get_docval(ours.__init__)[:-1] == get_docval(stock.__init__)


def test_containers_keep_their_types(demo):
    with tables.both(demo) as (fast, stock):
        for key, container in stock.objects.items():
            assert type(fast.objects[key]) is type(container)
        assert isinstance(fast.acquisition["lfp"].data, h5py.Dataset)
        assert repr(fast.acquisition["lfp"].data) == repr(stock.acquisition["lfp"].data)
        assert len({fast.acquisition["lfp"].data, fast.acquisition["lfp"].data}) == 1
        assert not any(container.modified for container in fast.objects.values())
        assert not hasattr(fast.units["spike_times"], "to_dataframe")
        assert_same(copy.copy(fast.trials)[:3], stock.trials[:3])
        assert (is_fast(fast), is_fast(stock)) == (True, False)


def test_stock_files_and_objects_in_memory_stay_stock(demo):
    assert opens_fast(demo, FastNWBHDF5IO)
    with NWBHDF5IO(demo) as io, fastnwb.count_reads() as reads:
        nwb = io.read()
        assert type(nwb.acquisition["lfp"].data) is h5py.Dataset
        with pytest.raises(TypeError, match="increasing order"):
            nwb.trials[[2, 0]]
        assert not hasattr(nwb.trials["start_time"], "__array__")
    assert not reads
    column = tables.column("a", [1, 2])
    assert not hasattr(column, "__array__")
    assert pickle.loads(pickle.dumps(column))[:] == [1, 2]


@pytest.mark.slow
def test_importing_changes_nothing():
    run_python(
        """
        import copyreg, sys
        import h5py, hdmf.backends.hdf5, hdmf.common, pynwb

        def is_theirs(thing):
            return str(thing.__module__).split(".")[0] in ("h5py", "hdmf", "pynwb")

        def changes(old, new):
            return [key for key in {*old, *new} if old.get(key, ()) is not new.get(key, ())]

        def attributes():
            return {(kind, name): value for kind in classes for name, value in vars(kind).items()}

        def reducers():
            return {kind: copyreg.dispatch_table.get(kind) for kind in classes}

        values = [value for module in list(sys.modules.values()) for value in vars(module).values()]
        classes = {value for value in values if isinstance(value, type) and is_theirs(value)}
        assert {h5py.Dataset, hdmf.utils.StrDataset, pynwb.NWBFile} < classes
        before = attributes(), reducers()
        import fastnwb
        assert not fastnwb.is_enabled()
        assert not {"aiohttp", "dask", "fsspec"} & set(sys.modules)
        assert not changes(before[0], attributes()), changes(before[0], attributes())
        assert not changes(before[1], reducers()), changes(before[1], reducers())
        """,
        prelude="",
    )


def test_only_the_text_of_a_fast_file_can_be_copied(demo):
    with tables.both(demo) as (fast, stock):
        text, stock_text = fast.units["quality"].data, stock.units["quality"].data
        assert type(text) is type(stock_text) is StrDataset
        assert text.__reduce_ex__(4) == (StrDataset, (text.dset, text.encoding, text.errors))
        for twin in (copy.copy(text), pickle.loads(pickle.dumps(text))):
            assert_same(twin[:], stock_text[:])
        with pytest.raises(TypeError, match="cannot be pickled"):
            stock_text.__reduce_ex__(4)


def test_a_stock_io_gains_no_state(demo, path):
    assert opens_fast(demo, FastNWBHDF5IO)
    with NWBHDF5IO(demo) as source, NWBHDF5IO(path, "w") as target:
        copied = source.read().copy()
        repr(source.read())
        target.export(source)
    assert not [
        name for each in (source, target, copied) for name in vars(each) if "fastnwb" in name
    ]


def test_enable_reaches_earlier_imports_subclasses_and_read_nwb(demo):
    class LabIO(NWBHDF5IO):
        pass

    fastnwb.enable()
    assert opens_fast(demo)
    assert opens_fast(demo, LabIO)
    assert opens_fast(demo, FastNWBHDF5IO)
    nwb = getattr(pynwb, "read_nwb", NWBHDF5IO.read_nwb)(demo)  # the first came with pynwb 3
    with nwb.get_read_io():
        assert is_fast(nwb)


@pytest.mark.parametrize(
    "call",
    [
        lambda read, path: read(path=path),
        lambda read, path: read(None, h5py.File(path)),
        lambda read, path: read(file=h5py.File(path)),
        lambda read, path: read(str(path), None),
        lambda read, path: read(path, "r", False),
        lambda read, path: read(path, mode="r+", load_namespaces=False),
        lambda read, path: read(path, "a"),
    ],
)
def test_read_nwb_takes_stocks_arguments_and_those_of_the_class(demo, path, call):
    nwb = call(FastNWBHDF5IO.read_nwb, shutil.copy(demo, path))
    with nwb.get_read_io():
        assert is_fast(nwb)


@pytest.mark.parametrize("mode", ["w", "w-", "x", "a"])
def test_read_nwb_neither_creates_nor_truncates(demo, path, mode):
    for call in (lambda p: (p, mode), lambda p: (p, mode, False)):
        with pytest.raises(ValueError, match="only reads"):
            FastNWBHDF5IO.read_nwb(*call(path))
        assert not path.exists()
    if mode != "a":
        with pytest.raises(ValueError, match="only reads"):
            FastNWBHDF5IO.read_nwb(shutil.copy(demo, path), mode=mode)
        assert path.read_bytes() == demo.read_bytes()


@pytest.mark.parametrize(
    ("change", "is_on"),
    [
        (fastnwb.enable, fastnwb.is_enabled),
        (partial(fastnwb.configure, threads=7), lambda: "threads=7" in repr(fastnwb.configure())),
    ],
)
@pytest.mark.parametrize("enters_late", [False, True])
def test_blocks_of_two_threads_may_overlap(change, is_on, enters_late):
    with ThreadPoolExecutor(1) as other:
        with change():
            second = other.submit(change).result()
            if not enters_late:
                other.submit(second.__enter__).result()
        if enters_late:
            other.submit(second.__enter__).result()
        assert is_on()
        other.submit(second.__exit__, None, None, None).result()
    assert not is_on()


def test_a_plain_call_inside_a_block_ends_with_it():
    with fastnwb.enable():
        kept = fastnwb.enable()
    assert not fastnwb.is_enabled()
    assert repr(kept) == "<fastnwb enabled>"


def test_the_switch_is_idempotent_and_restores(demo):
    stock = HDF5IO.read_builder
    with fastnwb.enable():
        patched = HDF5IO.read_builder
        with fastnwb.enable():
            assert HDF5IO.read_builder is patched
        assert fastnwb.is_enabled()
        with fastnwb.enable():
            fastnwb.disable()
            fastnwb.disable()
            assert not opens_fast(demo)
        assert opens_fast(demo)
    assert not fastnwb.is_enabled()
    assert HDF5IO.read_builder is stock


def test_disable_leaves_someone_elses_patch(demo, monkeypatch):
    monkeypatch.setattr(HDF5IO, "read_builder", HDF5IO.read_builder)
    fastnwb.enable()
    ours = HDF5IO.read_builder
    theirs = HDF5IO.read_builder = lambda io: ours(io)
    fastnwb.disable()
    assert HDF5IO.read_builder is theirs
    assert not opens_fast(demo)
    with fastnwb.enable():
        assert opens_fast(demo)


@pytest.mark.parametrize("mode", ["w", "w-", "x"])
@pytest.mark.slow
def test_write_and_append(path, mode):
    nwb = tables.new_file()
    nwb.add_acquisition(TimeSeries(name="a", data=np.arange(9.0), unit="V", rate=1.0))
    nwb.add_trial(0.0, 1.0)
    with FastNWBHDF5IO(path, mode) as io:
        io.write(nwb)
    with FastNWBHDF5IO(path, "a") as io:
        nwb = io.read()
        old = nwb.acquisition["a"].data
        nwb.add_acquisition(TimeSeries(name="linked", data=old, unit="V", rate=1.0))
        copied = H5DataIO(old, link_data=False)
        nwb.add_acquisition(TimeSeries(name="copied", data=copied, unit="V", rate=1.0))
        nwb.trials.add_column("tags2", "added", data=[[1, 2]], index=True)
        assert list(nwb.trials[[0, 0]]["tags2"]) == [[1, 2], [1, 2]]
        io.write(nwb)
    with tables.both(path) as (fast, stock):
        for name in ("a", "linked", "copied"):
            assert_same(stock.acquisition[name].data[:], np.arange(9.0))
        assert_same(fast.trials.to_dataframe(), stock.trials.to_dataframe())


@pytest.mark.parametrize("link_data", [True, False])
@pytest.mark.slow
def test_export(path, link_data):
    builder = tables.Builder(np.random.default_rng(0), compress=True)
    kinds = ("float", "text", "reference", "region")
    lengths = [2, int(tables.OLD_HDMF)]
    builder.save(path, [c for k in kinds for c in builder.columns(k, k, lengths, rows=2)], [0, 1])
    exported = path.with_name("exported.nwb")
    with FastNWBHDF5IO(path) as source, FastNWBHDF5IO(exported, "w") as target:
        nwb = source.read()
        nwb.acquisition["table"].to_dataframe()
        target.export(source, nwb, {"link_data": link_data})
    with NWBHDF5IO(exported) as got, NWBHDF5IO(path) as want:
        copy_, original = got.read().acquisition["table"], want.read().acquisition["table"]
        assert_same(copy_.to_dataframe(), original.to_dataframe())
        assert copy_.float.data.compression == "gzip"


def test_a_closed_file_serves_nothing_and_results_outlive_it(demo):
    reads = [
        lambda nwb: nwb.acquisition["lfp"].data[:5],
        lambda nwb: nwb.acquisition["lfp"].data[0:0],
        lambda nwb: nwb.acquisition["position"].data[5, 1],
        lambda nwb: np.asarray(nwb.acquisition["position"].data),
        lambda nwb: nwb.units[[0, 2]],
        lambda nwb: nwb.units["spike_times"][[]],
        lambda nwb: nwb.units["quality"][0],
        lambda nwb: nwb.electrodes["group"][:],
        lambda nwb: nwb.trials.to_dataframe(),
        lambda nwb: nwb.units.get_unit_spike_times(0, in_interval=(0.0, 9.0)),
    ]
    with FastNWBHDF5IO(demo) as io:
        nwb = io.read()
        results = [read(nwb) for read in reads]
    for read in reads:
        with pytest.raises(ValueError, match=r"demo\.nwb: the file is closed"):
            read(nwb)
    with FastNWBHDF5IO(demo) as io:
        assert_same(results, [read(io.read()) for read in reads])
