"""Data behind a link gives its values, an error, or no object, but never an incomplete one."""

import shutil
import warnings
from contextlib import ExitStack

import h5py
import numpy as np
import pytest
from hdmf.backends.warnings import BrokenLinkWarning
from pynwb import NWBHDF5IO, TimeSeries, validate

import fastnwb
from fastnwb import FastNWBHDF5IO
from tests.support import tables

pytestmark = [pytest.mark.filterwarnings("ignore:Path to Group altered")]

WAYS = ["no file", "no object", "url", "file object"]
SERIES = {"a", "b", "c"}


def write(path, offset):
    nwb = tables.new_file()
    nwb.lab = f"lab {offset}"
    module = nwb.create_processing_module("module", "")
    module.add(TimeSeries(name="inner", data=np.arange(3) + offset, unit="V", rate=1.0))
    nwb.add_acquisition(TimeSeries(name="c", data=np.arange(3) + offset, unit="V", rate=1.0))
    for name in "ab":
        values = np.arange(3.0) + offset
        nwb.add_acquisition(TimeSeries(name=name, data=values, unit="V", timestamps=values))
    nwb.add_unit_column("depth", "")
    nwb.add_unit_column("snr", "")
    nwb.add_unit(depth=1.0 + offset, snr=2.0 + offset)
    return tables.save(nwb, path)


@pytest.fixture
def link(tmp_path):
    """Makes main.nwb with links in place of some paths, which by default lead into raw.nwb."""
    main = write(tmp_path / "main.nwb", 0)
    write(tmp_path / "raw.nwb", 100)

    def link(*paths, to=None, within=main):
        with h5py.File(within, "r+") as file:
            for path in paths:
                file.pop(path, None)
                file[path] = to or h5py.ExternalLink("raw.nwb", f"/{path}")
        return main

    return link


@pytest.fixture
def cut_off(serve):
    """Gives the arguments that open a file in a way in which raw.nwb is out of reach."""
    with ExitStack() as stack:

        def cut_off(main, way):
            if way == "url":
                return {"path": serve(main).url}
            if way == "file object":
                raw = stack.enter_context(main.open("rb"))
                return {"file": stack.enter_context(h5py.File(raw))}
            main.with_name("raw.nwb").unlink()
            if way == "no object":
                h5py.File(main.with_name("raw.nwb"), "w").close()
            return {"path": main}

        yield cut_off


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("path", ["a/data", "a/timestamps", "a", "c/starting_time"])
def test_a_series_is_left_out_whole(link, cut_off, way, path):
    # The linking file has something at the target's path, which must not be taken for it.
    target = "/acquisition/" + path.replace("a", "b", 1) if path[0] == "a" else None
    main = link(f"acquisition/{path}", to=target and h5py.ExternalLink("raw.nwb", target))
    with FastNWBHDF5IO(**cut_off(main, way), mode="r") as io:
        with pytest.warns(UserWarning, match=f"acquisition/{path}: it links to .*'raw.nwb'"):
            nwb = io.read()
        assert set(nwb.acquisition) == SERIES - {path[0]}
        assert nwb.acquisition["b"].data[:].tolist() == [0, 1, 2]
        assert repr(nwb).startswith("A part of")
        assert io.read() is nwb


@pytest.mark.parametrize("way", WAYS)
def test_under_enable_and_through_a_soft_link(link, cut_off, way):
    link("processing/module")
    main = link("acquisition/a/data", to=h5py.SoftLink("/processing/module/inner/data"))
    with fastnwb.enable(), NWBHDF5IO(**cut_off(main, way), mode="r") as io:
        with pytest.warns(UserWarning, match="acquisition/a/data: it links to .*'raw.nwb'"):
            nwb = io.read()
        assert (set(nwb.acquisition), dict(nwb.processing)) == ({"b", "c"}, {})


def test_reading_by_time_refuses_what_stock_has_built_without_its_data(link, tmp_path):
    main = link("acquisition/c/data")
    (tmp_path / "raw.nwb").unlink()
    with pytest.warns(BrokenLinkWarning), NWBHDF5IO(main) as io:
        with pytest.raises(ValueError, match="'c' has no data in its file"):
            fastnwb.read_between(io.read().acquisition["c"], 0, 2)


def test_of_links_to_one_path_in_two_files_none_is_lost_in_silence(link, tmp_path):
    write(tmp_path / "other.nwb", 200)
    link("acquisition/first", to=h5py.ExternalLink("raw.nwb", "/processing/module/inner"))
    main = link("acquisition/second", to=h5py.ExternalLink("other.nwb", "/processing/module/inner"))
    with pytest.warns(UserWarning, match="hdmf takes another object"), FastNWBHDF5IO(main) as io:
        io.read()


def test_links_that_hdmf_confuses_give_their_values(link):
    link("analysis/far", to=h5py.ExternalLink("raw.nwb", "/processing/module/inner"))
    link("acquisition/c/data", to=h5py.SoftLink("/analysis/far/data"))
    link("acquisition/a/data", to=h5py.ExternalLink("raw.nwb", "/acquisition/a/data"))
    main = link("acquisition/a/timestamps", to=h5py.SoftLink("/acquisition/b/data"))
    link("general/lab", to=h5py.SoftLink("subject_of_study"))
    link("general/subject_of_study", to="relative")
    assert fastnwb.read_sessions(main)["lab"].tolist() == ["relative"]
    with FastNWBHDF5IO(main) as io:
        assert io.read().lab == "relative"
        a, c = map(io.read().acquisition.get, "ac")
        assert a.data[:].tolist() == c.data[:].tolist() == [100, 101, 102]
        assert a.timestamps[:].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "to",
    [
        h5py.SoftLink("/nowhere"),
        h5py.SoftLink("/acquisition/a/data"),
        # HDF5 tries the last name in the linking file's folder, and so finds that file.
        h5py.ExternalLink("/no/such/folder/main.nwb", "/acquisition/b/data"),
    ],
)
def test_links_to_nothing_in_place_of_data(link, to):
    with FastNWBHDF5IO(link("acquisition/a/data", to=to)) as io:
        with pytest.warns(UserWarning, match="acquisition/a: it needs acquisition/a/data"):
            assert set(io.read().acquisition) == {"b", "c"}


def test_a_broken_link_in_the_linked_file(link, tmp_path):
    gone = h5py.ExternalLink("third.nwb", "/x")
    link("acquisition/a/data", to=gone, within=tmp_path / "raw.nwb")
    with FastNWBHDF5IO(link("acquisition/a", "acquisition/b")) as io:
        with pytest.warns(UserWarning, match="acquisition/a: .*'third.nwb'"):
            series = io.read().acquisition
        assert (set(series), series["b"].data[0]) == ({"b", "c"}, 100)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("path", ["units/depth", "units", "general/lab"])
def test_a_field_of_the_file_is_an_error_with_advice(link, cut_off, way, path):
    arguments = cut_off(link(path), way)
    io = FastNWBHDF5IO(**arguments, mode="r")
    for _ in range(2):
        with pytest.raises(OSError, match=f"(?s){path}: it links to .*'raw.nwb'.*errors='skip'"):
            io.read()
    with pytest.warns(UserWarning, match="left out of"):
        parts = [FastNWBHDF5IO.read_nwb(**arguments, errors="skip")]
    parts.append(FastNWBHDF5IO.read_nwb(**arguments, skip=path))
    for nwb in parts:
        assert set(nwb.acquisition) == SERIES
        assert path != "units/depth" or nwb.units.colnames == ("snr",)
    for opened in (io, *(nwb.read_io for nwb in parts)):
        opened.close()


@pytest.mark.parametrize("way", ["no file", "url"])
def test_only(link, cut_off, way):
    arguments = cut_off(link("processing/module", "acquisition/a/data", "units/depth"), way)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with FastNWBHDF5IO(**arguments) as io:
            assert list(io.read(only="acquisition/b").acquisition) == ["b"]
    for only in ("processing/module/inner", "*/inner", TimeSeries):
        with FastNWBHDF5IO(**arguments) as io:
            with pytest.warns(UserWarning, match="processing/module: it links to"):
                assert not io.read(only=only).processing


def test_validating_appending_and_exporting(link, cut_off, tmp_path):
    main = link("acquisition/a/data")
    kept = shutil.copy(tmp_path / "raw.nwb", tmp_path / "kept.nwb")
    cut_off(main, "no file")
    with FastNWBHDF5IO(main) as io, NWBHDF5IO(main) as stock:
        assert list(map(str, validate(io=io))) == list(map(str, validate(io=stock))) != []
    with FastNWBHDF5IO(main) as io, NWBHDF5IO(tmp_path / "new.nwb", "w") as new:
        with pytest.raises(ValueError, match=r"acquisition/a/data would be lost.*'raw.nwb'"):
            new.export(io)
    with FastNWBHDF5IO(main, "r+") as io:
        with pytest.warns(UserWarning, match="left out of"):
            nwb = io.read()
        nwb.add_acquisition(TimeSeries(name="d", data=[1], unit="V", rate=1.0))
        io.write(nwb)
    shutil.move(kept, tmp_path / "raw.nwb")
    with NWBHDF5IO(main) as io:
        series = io.read().acquisition
        assert (set(series), series["a"].data[0]) == (SERIES | {"d"}, 100)


@pytest.mark.parametrize("way", WAYS[:3])
def test_surveys_of_a_column(link, cut_off, way):
    main = link("units/depth", "acquisition/a/data")
    assert fastnwb.read_table(main, "units")["depth"].tolist() == [101]
    location = cut_off(main, way)["path"]
    for arguments in ({}, {"columns": ["depth"]}, {"columns": ["snr"], "where": "depth > 0"}):
        with pytest.raises(OSError, match=r"units/depth: it links to .*'raw.nwb'.*columns="):
            fastnwb.read_table(location, "units", **arguments)
    assert fastnwb.read_table(location, "units", columns=["snr"], where="lab > ''")[
        "snr"
    ].tolist() == [2]
    assert fastnwb.read_sessions(location)["lab"].tolist() == ["lab 0"]
    with pytest.warns(BrokenLinkWarning, match="raw.nwb"):
        paths = fastnwb.read_contents(location).index.get_level_values("path")
    assert {path for path in paths if "acq" in path} == {"acquisition/b", "acquisition/c"}


@pytest.mark.parametrize("way", WAYS[:3])
@pytest.mark.parametrize("paths", [("units", "general/lab"), ("units/id", "general")])
def test_surveys_of_a_table_and_a_field(link, cut_off, way, paths):
    location = cut_off(link(*paths), way)["path"]
    with pytest.raises(OSError, match=r"it links to .*'raw.nwb'"):
        fastnwb.read_table(location, "units", columns=["snr"])
    with pytest.raises(OSError, match=r"it links to .*'raw.nwb'"):
        fastnwb.read_sessions(location)


@pytest.mark.parametrize("way", WAYS)
def test_a_virtual_scalar(link, cut_off, way):
    main, path = link(), "acquisition/c/starting_time"
    with h5py.File(main.with_name("raw.nwb"), "r+") as file:
        file[path][()] = 5
    with h5py.File(main, "r+") as file:
        attributes, scalar = dict(file.pop(path).attrs), h5py.h5s.create(h5py.h5s.SCALAR)
        creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        creation.set_virtual(scalar, b"raw.nwb", path.encode(), scalar)
        h5py.h5d.create(file.id, path.encode(), h5py.h5t.IEEE_F64LE, scalar, creation)
        file[path].attrs.update(attributes)
    with FastNWBHDF5IO(main) as io:
        assert io.read().acquisition["c"].starting_time == 5
    assert fastnwb.read_contents(main)["starting_time"].max() == 5
    arguments = cut_off(main, way)
    with FastNWBHDF5IO(**arguments, mode="r") as io:
        with pytest.warns(UserWarning, match=f"{path}: .*raw.nwb"):
            assert set(io.read().acquisition) == {"a", "b"}
    if "path" in arguments:
        with pytest.raises(OSError, match=r"raw\.nwb"):
            fastnwb.read_contents(arguments["path"])


@pytest.mark.parametrize("way", ["no file", "url", "file object"])
@pytest.mark.parametrize("errors", ["raise", "skip"])
@pytest.mark.parametrize("path", ["acquisition/c", "acquisition/c/data"])
def test_a_damaged_header_costs_only_its_object(link, cut_off, way, errors, path):
    main = link()
    with h5py.File(main) as file:
        address = h5py.h5o.get_info(file[path].id).addr
    with main.open("r+b") as raw:
        raw.seek(address)
        raw.write(b"\xff" * 8)
    arguments = cut_off(main, way)
    with FastNWBHDF5IO(**arguments, mode="r") as io:
        with pytest.warns(UserWarning, match=f"(?s)left out of.* {path}: "):
            assert set(io.read(errors=errors).acquisition) == {"a", "b"}
    if "path" in arguments:
        with pytest.warns(BrokenLinkWarning, match="damaged"):
            paths = fastnwb.read_contents(arguments["path"]).index.get_level_values("path")
        assert {path for path in paths if "acq" in path} == {"acquisition/a", "acquisition/b"}
