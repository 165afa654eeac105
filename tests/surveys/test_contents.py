"""read_contents, against the objects of stock pynwb."""

import gc
import multiprocessing
import re
import shutil
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import h5py
import numpy as np
import pandas as pd
import pytest
from hdmf.backends.warnings import BrokenLinkWarning
from hdmf.build import BuildManager
from hdmf.spec import NamespaceCatalog
from pynwb import NWBHDF5IO, TimeSeries

from fastnwb import FastNWBHDF5IO, read_contents, read_table
from tests.support import contents, hdf5, opening, tables, urls
from tests.support.by_hand import TableWriter, empty_file
from tests.support.contents import listed


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    return tables.save(contents.varied_file(), tmp_path_factory.mktemp("varied") / "varied.nwb")


@pytest.fixture
def file(varied, path):
    """A copy that is open for changes. Close it to list it."""
    with h5py.File(shutil.copy(varied, path), "r+") as opened:
        yield opened


def check_only_takes(path, paths):
    for inner in paths:
        with FastNWBHDF5IO(path) as io:
            assert inner.rpartition("/")[2] in {
                item.name for item in io.read(only=inner).all_children()
            }


def test_the_listing_is_stocks(varied):
    got = listed(varied)
    with NWBHDF5IO(varied) as io:
        assert got == contents.of_stock(io)
    assert list(got) == sorted(got, key=lambda path: path.split("/"))
    assert got["acquisition/plain"] == {
        "type": "TimeSeries",
        "namespace": "core",
        "shape": (5, 2),
        "dtype": "int16",
        "nbytes": 20,
        "rate": 30.0,
        "starting_time": 1.5,
        "stop_time": 1.5 + 4 / 30,
        "unit": "V",
        "description": "é",
    }
    assert got["acquisition/aligned/inner"]["columns"] == ("x",)


@pytest.mark.slow
def test_only_takes_every_path(varied):
    check_only_takes(varied, listed(varied))


def test_nothing_is_built(varied):
    with (
        mock.patch.object(BuildManager, "construct") as construct,
        mock.patch.object(NamespaceCatalog, "load_namespaces") as load,
    ):
        assert len(read_contents(varied))
    assert (construct.call_count, load.call_count) == (0, 0)


def test_headers_that_only_hdf5_can_read(varied):
    want = listed(varied)
    with opening.headers_left_to_hdf5():
        assert listed(varied) == want


@pytest.mark.parametrize("form", ["bytes", "arrays", "arrays of bytes"])
def test_other_writers_ways_to_store_scalars(varied, file, path, form):
    def stored(value):
        if isinstance(value, str):
            value = np.bytes_(value.encode()) if "bytes" in form else value
            value = np.array(value, None if "bytes" in form else h5py.string_dtype())
        return np.reshape(value, [1] if "arrays" in form else [])

    def restore(name, item):
        for key, value in item.attrs.items():
            if isinstance(value, (str, float)):
                item.attrs[key] = stored(value)
        if "colnames" in item.attrs and len(item.attrs["colnames"]) == 1:
            item.attrs["colnames"] = stored(item.attrs["colnames"][0])

    file.visititems(restore)
    for name in ("acquisition/plain/starting_time", "general/subject/description"):
        value, attributes = file[name][()], dict(file[name].attrs)
        del file[name]
        file[name] = stored(value.decode() if isinstance(value, bytes) else value)
        file[name].attrs.update(attributes)
    file.close()
    assert listed(path) == listed(varied)


def test_a_file_that_pynwb_refuses(varied, file, path):
    del file["specifications"], file.attrs[".specloc"], file.attrs["nwb_version"]
    del file["acquisition/stamped/data"], file["units/id"]
    rig = file.create_group("general/rig")
    rig.attrs.update(namespace="ndx-absent", neurodata_type="Rig", description=h5py.Empty("S1"))
    file["acquisition/plain"].attrs.update(namespace="ndx-absent", neurodata_type="Mine")
    file["acquisition/plain/starting_time"].attrs["rate"] = "fast"
    file["acquisition/plain"].attrs["description"] = np.bytes_(b"\xff")
    rig.create_dataset("data", (2**40, 2**40), "f8", chunks=(1, 1))
    file.close()
    want = listed(varied)
    want["general/rig"] = {"type": "Rig", "namespace": "ndx-absent"}
    want["general/rig"] |= {"shape": (2**40, 2**40), "dtype": "float64"}
    want["acquisition/plain"] |= {"type": "Mine", "namespace": "ndx-absent", "description": r"\xff"}
    for name in ("shape", "dtype", "nbytes", "unit"):
        del want["acquisition/stamped"][name]
    del want["acquisition/plain"]["rate"], want["acquisition/plain"]["stop_time"]
    assert listed(path) == want


def test_an_hdf5_file_that_is_not_nwb(path):
    hdf5.write(path, [1])
    with pytest.raises(OSError, match="no NWB file"):
        read_contents(path)


def test_an_object_is_listed_once_whatever_links_lead_to_it(varied, file, path):
    file["analysis/soft"] = h5py.SoftLink("/acquisition/plain")
    file["analysis/hard"] = file["acquisition/plain"]
    file["analysis/root"] = file["/"]
    file["acquisition/aligned/up"] = file["acquisition"]
    file["analysis/loop"] = h5py.SoftLink("/analysis/loop")
    file["analysis/itself"] = h5py.ExternalLink(path.name, "/units")
    file.close()
    assert listed(path) == listed(varied)


@pytest.mark.parametrize("link", ["/nowhere", "/acquisition/plain/data", None])
def test_broken_links(file, path, link):
    del file["acquisition/plain/data"], file["acquisition/linked"]
    link = h5py.SoftLink(link) if link else h5py.ExternalLink("gone.nwb", "/x")
    file["acquisition/plain/data"] = link
    file.close()
    with pytest.warns(BrokenLinkWarning, match="'acquisition/plain/data' is left out") as caught:
        assert "acquisition/plain" not in listed(path)
    assert len(caught) == 1


@pytest.fixture
def linking(varied, tmp_path):
    """A file whose module, and the data of whose series, are in another file."""
    shutil.copy(varied, tmp_path / "other.nwb")
    nwb = tables.new_file()
    nwb.add_acquisition(TimeSeries(name="near", data=[1], unit="m", rate=2.0))
    path = tables.save(nwb, tmp_path / "linking.nwb")
    with h5py.File(path, "r+") as file:
        del file["acquisition/near/data"]
        file["acquisition/near/data"] = h5py.ExternalLink("other.nwb", "/acquisition/plain/data")
        file["processing/module"] = h5py.ExternalLink("other.nwb", "/processing/module")
    return path


def test_objects_in_other_files(varied, linking):
    gc.disable()
    try:
        got = listed(linking)
        h5py.File(linking.with_name("other.nwb"), "r+").close()
    finally:
        gc.enable()
    near = got.pop("acquisition/near")
    assert (near["shape"], near["unit"], near["rate"]) == ((5, 2), "V", 2)
    assert got == {path: row for path, row in listed(varied).items() if "processing/" in path}
    check_only_takes(linking, got)


def test_files_that_link_to_each_other(linking):
    want = listed(linking)
    with h5py.File(linking.with_name("other.nwb"), "r+") as other:
        other["processing/module/back"] = h5py.ExternalLink(linking.name, "/")
    assert listed(linking) == want


def test_a_url_cannot_reach_other_files(linking, serve):
    with pytest.warns(BrokenLinkWarning, match="cannot reach from a URL") as caught:
        got = listed(serve(linking).url + "?token=hunter2")
    assert not got
    assert "hunter2" not in "".join(str(warning.message) for warning in caught)


def test_a_url_takes_few_round_trips(path, serve):
    nwb = tables.new_file()
    for i in range(60):
        nwb.add_acquisition(TimeSeries(name=f"s{i}", data=np.zeros(60_000), unit="V", rate=1.0))
    server = serve(tables.save(nwb, path))
    with urls.round_trips() as fetch:
        assert listed(server.url) == listed(path)
    assert 0 < fetch.call_count <= 9
    assert server.nbytes < path.stat().st_size / 6


def test_the_dtypes_are_the_same_without_rows(varied, path):
    want = read_contents(varied)
    for files in ([], tables.save(tables.new_file(), path), want[:0]):
        pd.testing.assert_frame_equal(read_contents(files), want[:0], check_index_type=False)


def test_a_bad_file_can_be_skipped(varied, path):
    with pytest.warns(UserWarning, match="skipped 1 of 2 files"):
        assert listed([path, varied], errors="skip") == listed(varied)


@pytest.mark.slow
def test_worker_processes(varied):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        assert listed(varied, executor=executor) == listed(varied)


@pytest.mark.parametrize(
    ("name", "close"),
    [
        ("aligned", "'acquisition/aligned'"),
        ("intervals/Aligned", "'acquisition/aligned'"),
        ("acquisition/alinged", "'acquisition/aligned'"),
        ("unit", "'units'"),
    ],
)
def test_a_table_that_no_file_has(files, varied, name, close):
    with pytest.warns(UserWarning, match=f"2 of 2 files .*came close: {close}$"):
        read_table([files[2], varied], name)


def came_close(path, tables, name):
    """The paths that are suggested for ``name``, in a file with these tables."""
    with empty_file(path) as file:
        for table in tables:
            TableWriter(file, table, np.arange(1))
    with pytest.warns(UserWarning, match="1 of 1 files") as caught:
        read_table([path], name)
    return re.findall("'(.*?)'", str(caught[0].message).partition("came close")[2])


def test_the_closest_paths_are_suggested_first(path):
    paths = ["intervals/drifting_gratings", "intervals/flashes", "a/gratings", "intervals/grating"]
    assert came_close(path, paths, "intervals/gratings") == [paths[2], paths[3], paths[0]]
    assert came_close(path, paths, "intervals/x") == []
    many = [f"probe{i}/lfp" for i in range(100)]
    assert len(came_close(path, many, "lfp")) == 5
    assert came_close(path, many, "prob7/lfp")[0] == "probe7/lfp"
