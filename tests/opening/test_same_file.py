"""The fast open gives stock's builders, containers, warnings and errors."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import h5py
import hdmf.utils
import numpy as np
import pytest
from pynwb import NWBHDF5IO, TimeSeries

import fastnwb
from fastnwb import FastNWBHDF5IO
from tests.opening.conftest import write_session
from tests.support import tables
from tests.support.checks import assert_same
from tests.support.opened import builders, containers, outcome


def check(path, *arguments):
    want = outcome(partial(NWBHDF5IO, path, *arguments))
    # The second time, the kinds of attributes and the schema are known.
    for _ in range(2):
        assert outcome(partial(FastNWBHDF5IO, path, *arguments)) == want
    return want


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"libver": "latest"},
        {"track_order": True},
        {"userblock_size": 512},
        {"fs_strategy": "page", "fs_page_size": 4096},
    ],
    ids=str,
)
@pytest.mark.slow
def test_kinds_of_files(path, options, monkeypatch):
    monkeypatch.setattr(h5py.get_config(), "track_order", "track_order" in options)
    assert isinstance(check(write_session(path, **options))[0][1], list)


@pytest.mark.parametrize("mode", ["r+", "a"])
@pytest.mark.slow
def test_writable_modes(session, path, mode):
    check(shutil.copy(session, path), mode)


def test_a_file_object_and_the_switch(session):
    with open(session, "rb") as stream:

        def through(kind):
            return outcome(lambda: kind(file=h5py.File(stream)))

        want = through(NWBHDF5IO)
        assert through(FastNWBHDF5IO) == want
        with fastnwb.enable():
            assert through(NWBHDF5IO) == through(FastNWBHDF5IO) == want


def _set(name, value):
    return lambda file: file.__setitem__(name, value(file) if callable(value) else value)


def _many_attributes(file):
    group = file.create_group("analysis/many", track_order=True)
    for i in range(30):
        group.attrs[f"a{(i * 7) % 30}"] = group[f"d{(i * 7) % 30}"] = i


def _odd_attributes(file):
    attributes = file["acquisition/s1"].attrs
    attributes.update({"é": 1, "fixed": np.bytes_("ab"), "flag": True, "big": np.array(3, ">i2")})
    attributes.update(none=h5py.Empty("f"), empty="", grid=np.eye(2), nothing=np.zeros(0))
    attributes.update(words=np.array([["a", ""], ["é", "d"]], h5py.string_dtype()), z=1j)
    attributes.update(ahead=file["units/id"].ref, half=np.float16(2))
    attributes.create("bad", b"\xff", dtype=h5py.string_dtype())


def _odd_datasets(file):
    group = file["analysis"]
    group["fixed"], group["flag"], group["pair"] = np.bytes_("ab"), True, np.zeros((), "i2,f4")
    group["pointer"], group["empty"], group["z"] = file["units/id"].ref, "", np.ones(2, "c8")
    group.create_dataset("unwritten", (), "f4", fillvalue=3)
    group.create_dataset("no text", (0,), h5py.string_dtype())
    group.create_dataset("lists", (2,), h5py.vlen_dtype("i4"))
    group.create_dataset("grows", (2, 2), "i1", maxshape=(None, 5))


def _external(file):
    other = write_session(file.filename + ".other.nwb")
    file["analysis/outside"] = h5py.ExternalLink(other, "/acquisition/s2")


EDITS = {
    "soft link ahead": _set("acquisition/alias", h5py.SoftLink("/processing/ecephys/LFP/low")),
    "soft link to a scalar": _set("analysis/id", h5py.SoftLink("/identifier")),
    "hard link": _set("analysis/twin", lambda file: file["acquisition/s1"]),
    "hard link in a referred table": _set("analysis/x", lambda f: f["units/spike_times"]),
    "broken link": _set("acquisition/lost", h5py.SoftLink("/nowhere")),
    "external link": _external,
    "named datatype": _set("analysis/type", np.dtype("f4")),
    "dataset without a shape": _set("analysis/none", h5py.Empty("f")),
    "dense": _many_attributes,
    "odd attributes": _odd_attributes,
    "odd datasets": _odd_datasets,
    "one name twice": lambda file: file["acquisition/s1"].attrs.update(data=1),
    "name that is not UTF-8": lambda file: file["units/id"].attrs.create(b"\xff", 1),
    "null reference": lambda file: file["units"].attrs.create("x", h5py.Reference()),
    "wrong type": lambda file: file["acquisition/s1/data"].attrs.update(unit=5),
    "wrong shape": lambda file: file["units/id"].parent.attrs.update(description=["a", "b"]),
    "no schema": lambda file: (file.pop("specifications"), file.attrs.pop(".specloc")),
    "moved schema": lambda file: file.move("specifications", "analysis/schema"),
    "no version": lambda file: file.attrs.pop("nwb_version"),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.slow
def test_links_oddities_and_errors(session, path, edit):
    with h5py.File(shutil.copy(session, path), "r+") as file:
        EDITS[edit](file)
    check(path)


@pytest.mark.parametrize("arguments", [("missing.nwb",), (__file__,), (None,), (5,), ("a", "a")])
def test_what_cannot_be_opened(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (kind, _), _ = outcome(partial(NWBHDF5IO, *arguments))
    with pytest.raises(kind):
        FastNWBHDF5IO(*arguments)
    with fastnwb.enable(), pytest.raises(kind):
        NWBHDF5IO(*arguments)
    assert not list(tmp_path.iterdir())


def test_the_fast_open_runs_and_leaves_nothing_in_place(session, stock_reader):
    FastNWBHDF5IO.read_nwb(session).read_io.close()
    stock = vars(hdmf.utils)["__parse_args"]
    stock_reader.reset_mock()
    spy = mock.Mock(wraps=stock)
    with (
        mock.patch.dict(vars(hdmf.utils), {"__parse_args": spy}),
        mock.patch.object(h5py.AttributeManager, "items", autospec=True) as h5pys_attributes,
    ):
        h5pys_attributes.side_effect = lambda attributes: [(k, attributes[k]) for k in attributes]
        with FastNWBHDF5IO(session) as io:
            io.read()
        calls = spy.call_count
        # The one compound dataset is hdmf's to read.
        assert stock_reader.call_count == h5pys_attributes.call_count == 1
        assert vars(hdmf.utils)["__parse_args"] is spy
        with NWBHDF5IO(session) as io:
            io.read()
    assert 50 * calls < spy.call_count


def test_all_is_built_before_the_file_closes(session):
    with FastNWBHDF5IO(session) as io:
        nwb = io.read()
    assert (nwb.subject.subject_id, nwb.lab, nwb.acquisition["s7"].rate) == ("m1", "é", 3)
    assert nwb.acquisition["z_clock"].timestamp_link == {nwb.acquisition["follower"]}


def test_opens_from_several_threads(session):
    def describe(kind):
        with kind(session) as io:
            return list(containers(io.read()).items())

    stock = vars(hdmf.utils)["__parse_args"]
    with ThreadPoolExecutor(4) as pool:
        want, *others = pool.map(describe, [NWBHDF5IO, *[FastNWBHDF5IO] * 8])
    assert others == [want] * 8
    assert vars(hdmf.utils)["__parse_args"] is stock


@pytest.mark.parametrize("job", ["append", "export", "copying export"])
@pytest.mark.slow
def test_what_is_written_is_what_stock_writes(session, tmp_path, job):
    if job == "copying export" and tables.OLD_HDMF:
        pytest.skip("old hdmf cannot copy text")

    def write(kind):
        source, target = shutil.copy(session, tmp_path / "a.nwb"), tmp_path / "b.nwb"
        with kind(source, "r+" if job == "append" else "r") as io:
            nwb = io.read()
            series = TimeSeries(
                name="new", data=[1], unit="V", timestamps=nwb.acquisition["z_clock"]
            )
            series._AbstractContainer__object_id = "fixed"
            nwb.add_acquisition(series)
            if job == "append":
                io.write(nwb)
            else:
                with NWBHDF5IO(target, "w") as other:
                    other.export(io, nwb, {"link_data": job == "export"})
        with NWBHDF5IO(source if job == "append" else target) as io:
            return builders(io.read_builder(), io), io.read().epochs.to_dataframe()

    (got, frame), (want, stocks_frame) = write(FastNWBHDF5IO), write(NWBHDF5IO)
    assert got == want
    assert_same(frame, stocks_frame)
