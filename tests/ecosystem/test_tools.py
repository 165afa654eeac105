"""With fastnwb enabled, the tools built on pynwb give what they give without it."""

import shutil
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import dask.array
import h5py
import hdf5plugin
import numpy as np
import pynapple
import pynwb
import pytest
import remfile
import spikeinterface.extractors
import zarr
from hdmf_zarr import NWBZarrIO
from nwbinspector import inspect_nwbfile
from pynwb import NWBHDF5IO, TimeSeries

import fastnwb
from tests.support import hdf5
from tests.support.checks import assert_same
from tests.test_real_files import FOLDER

pytestmark = pytest.mark.filterwarnings("ignore")
REAL = sorted(FOLDER.glob("pynapple__*.nwb")) + sorted(FOLDER.glob("neuroconv__*.nwb"))


@pytest.fixture(params=[None, *REAL], ids=lambda file: file.stem if file else "demo")
def file(request, demo):
    return request.param or demo


def both_ways(job, reads_data=True):
    """``job("stock")`` as it is, and ``job("fast")`` under enable()."""
    want = job("stock")
    with fastnwb.enable(), fastnwb.count_reads() as reads:
        got = job("fast")
    assert reads or not reads_data
    return got, want


def contents(path):
    """What a file stores, but for what is new at each write."""
    found = {}

    def note(name, item):
        if isinstance(item, h5py.Dataset) and not name.startswith("specifications"):
            declare_references = "ref" in str(item.dtype.metadata) or item.dtype.names
            values = None if declare_references else item[()]
            found[name] = [item.shape, item.chunks, item.compression, str(item.dtype), values]

    with h5py.File(path) as file:
        file.visititems(note)
        links = []
        file.id.links.visit(lambda name, link: links.append((name, link.type)), info=True)
    return [list(found), list(found.values()), links]


def test_validate(file):
    def validate(_):
        try:
            return list(map(str, pynwb.validate(path=str(file))))
        except KeyError as error:  # the schema that the file holds is incomplete
            return str(error)

    got, want = both_ways(validate, False)
    assert got == want


def test_validate_finds_the_same_faults(demo, path):
    with h5py.File(shutil.copy(demo, path), "r+") as file:
        del file["acquisition/position/data"].attrs["unit"]
    got, want = both_ways(lambda _: list(map(str, pynwb.validate(path=str(path)))), False)
    assert got == want
    assert any("unit" in error for error in got)


@pytest.mark.parametrize("link_data", [True, False])
def test_export(demo, tmp_path, link_data):
    linking = tmp_path / "linking.nwb"
    with NWBHDF5IO(demo) as source, NWBHDF5IO(linking, "w") as target:
        nwb = source.read()
        target.export(source, nwb)
    with NWBHDF5IO(demo) as source, NWBHDF5IO(linking, "a") as target:
        nwb, data = target.read(), source.read().acquisition["position"].data
        nwb.add_acquisition(TimeSeries(name="elsewhere", data=data, unit="mm", rate=1.0))
        target.write(nwb)

    def export(name):
        with NWBHDF5IO(linking) as source, NWBHDF5IO(tmp_path / f"{name}.nwb", "w") as target:
            target.export(source, source.read(), {"link_data": link_data})
        return contents(tmp_path / f"{name}.nwb")

    got, want = both_ways(export)
    assert_same(got, want)
    assert ("acquisition/elsewhere/data" in got[0]) != link_data


def test_append(demo, tmp_path):
    def append(name):
        with NWBHDF5IO(shutil.copy(demo, tmp_path / f"{name}.nwb"), "a") as io:
            nwb = io.read()
            counts = [len(times) for times in nwb.units["spike_times"][:]]
            nwb.units.add_column("count", "spikes", data=counts)
            nwb.add_acquisition(TimeSeries(name="new", data=[1.0], unit="V", rate=1.0))
            io.write(nwb)
        return contents(tmp_path / f"{name}.nwb")

    assert_same(*both_ways(append))


def test_export_to_zarr_keeps_chunking_and_compression(demo, tmp_path):
    def export(name):
        folder = str(tmp_path / f"{name}.zarr")
        with NWBHDF5IO(demo) as source, NWBZarrIO(folder, "w") as target:
            target.export(src_io=source, write_args={"link_data": False})
        root = zarr.open(folder, mode="r")
        names = ("acquisition/lfp/data", "units/waveforms", "units/quality", "units/electrodes")
        return [
            [root[n].chunks, str([root[n].filters, root[n].compressor]), root[n][:]] for n in names
        ]

    got, want = both_ways(export)
    assert_same(got, want)
    assert got[0][0] == (20_000, 16)
    assert "Zlib(level=4)" in got[0][1]


def test_nwbinspector(file):
    def inspect(_):
        found = inspect_nwbfile(nwbfile_path=file)
        return sorted((m.check_function_name, m.location or "", m.message) for m in found)

    got, want = both_ways(inspect)
    assert got == want
    assert got


def test_pynapple(file):
    def load(_):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            data = pynapple.load_file(str(file))
            found = {key: data[key] for key in data.keys()}  # noqa: SIM118
            values = [described(item) for item in found.values()]
            data.close()
        ours = [str(w.message) for w in caught if "Failed to build" in str(w.message)]
        return [{key: type(item).__name__ for key, item in found.items()}, values, ours]

    def described(item):
        if isinstance(item, pynapple.TsGroup):
            return [item[key].t for key in item] + [item.metadata]
        if isinstance(item, pynapple.IntervalSet):
            return item.as_dataframe()
        return [item.t, np.asarray(item.values[:])] if hasattr(item, "t") else None

    got, want = both_ways(load)
    assert_same(got, want)
    if file.stem == "demo":
        kinds = {"units": "TsGroup", "trials": "IntervalSet", "lfp": "TsdFrame"}
        assert kinds.items() <= got[0].items()


def test_pynapple_takes_a_file_that_fastnwb_opened(demo, serve):
    with fastnwb.FastNWBHDF5IO(serve(demo).url) as io, fastnwb.count_reads() as reads:
        got = pynapple.NWBFile(io.read(only="units"))["units"][7].t
    with NWBHDF5IO(demo) as io:
        assert_same(got, pynapple.NWBFile(io.read())["units"][7].t)
    assert "/units/spike_times" in reads


@pytest.mark.parametrize("use_pynwb", [True, False])
def test_spikeinterface_gains_only_with_use_pynwb(demo, use_pynwb):
    def read():
        extractors, options = spikeinterface.extractors, {"use_pynwb": use_pynwb}
        recording = extractors.read_nwb_recording(demo, **options)
        sorting = extractors.read_nwb_sorting(demo, t_start=0.0, sampling_frequency=1e3, **options)
        channels = recording.channel_ids[[9, 2]]
        return recording.get_traces(channel_ids=channels), sorting.get_unit_spike_train(7)

    want = read()
    with fastnwb.enable(), fastnwb.count_reads() as reads:
        assert_same(read(), want)
    served = {"/acquisition/lfp/data", "/units/spike_times"} & set(reads)
    assert len(served) == 2 * use_pynwb


def test_h5py_by_itself_is_untouched(demo):
    with fastnwb.enable(), fastnwb.count_reads() as reads, h5py.File(demo) as file:
        assert file["acquisition/lfp/data"][:9].shape == (9, 16)
    assert not reads


@pytest.mark.parametrize("initializer", [None, fastnwb.enable])
def test_a_spawned_worker_needs_its_own_enable(initializer):
    with fastnwb.enable(), ProcessPoolExecutor(1, get_context("spawn"), initializer) as pool:
        assert pool.submit(fastnwb.is_enabled).result() == (initializer is not None)


def test_dask_from_array(demo):
    def compute(_):
        with NWBHDF5IO(demo) as io:
            array = dask.array.from_array(io.read().acquisition["lfp"].data)
            return [array.chunks, array[::7, [3, 1]].compute(), array.sum(axis=0).compute()]

    assert_same(*both_ways(compute))


@pytest.mark.parametrize("codec", [hdf5plugin.Blosc, hdf5plugin.Zstd, hdf5plugin.Bitshuffle])
def test_the_filters_of_hdf5plugin(path, codec):
    data = np.random.default_rng(0).integers(0, 99, (30_000, 8), "i2")
    with hdf5.opened(hdf5.write(path, data, chunks=(4096, 4), **codec())) as dataset:
        for key in (np.s_[:], 7, np.arange(29_000, 0, -13), np.s_[:, [6, 1]]):
            got, count = hdf5.counted(dataset, key)
            assert_same(got, data[key])
            assert count.calls == 1


def test_remfile(demo, serve):
    server = serve(demo)
    with (
        fastnwb.FastNWBHDF5IO(file=h5py.File(remfile.File(server.url))) as io,
        NWBHDF5IO(demo) as stock,
    ):
        nwb = io.read()
        server.reset()
        assert_same(nwb.units["spike_times"][[0, 39]], stock.read().units["spike_times"][[0, 39]])
        assert server.requests <= 20
        assert server.nbytes <= 2**20
        assert_same(nwb.acquisition["lfp"].data[::9], stock.read().acquisition["lfp"].data[::9])


def test_a_lindi_file_reads_as_in_stock(demo):
    import lindi

    def read(kind):
        with kind(file=lindi.LindiH5pyFile.from_hdf5_file(str(demo), url=str(demo))) as io:
            nwb = io.read()
            windows = fastnwb.read_windows(nwb.acquisition["position"], [9.0, 2.0], 0, 0.002)
            return nwb.trials[2:5], nwb.units["spike_times"][[3, 1]], windows

    want = read(NWBHDF5IO)
    assert_same(read(fastnwb.FastNWBHDF5IO), want)
    with fastnwb.enable(), fastnwb.count_reads() as reads:
        assert_same(read(NWBHDF5IO), want)
    assert not reads
