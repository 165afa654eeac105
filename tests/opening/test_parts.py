"""read(only=...)."""

import shutil
from unittest import mock

import h5py
import hdmf
import pynwb
import pytest
from pynwb import NWBHDF5IO, NWBFile

from fastnwb import FastNWBHDF5IO
from tests.support import tuning
from tests.support.checks import assert_same
from tests.support.opened import containers

METADATA = {"/subject", "/probe", "/shank"}
LFP = {"/ecephys", "/ecephys/LFP"}


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize(
    ("only", "kept"),
    [
        ([], set()),
        ("trials", {"/trials"}),
        (["/acquisition/s1/", "electrodes"], {"/s1", "/electrodes"}),
        (["units"], {"/units", "/electrodes"}),
        (["epochs"], {"/epochs", "/s3"}),
        (["acquisition/follower"], {"/follower", "/z_clock"}),
        (["acquisition/s2/data"], {"/s2"}),
        (["intervals"], {"/trials", "/epochs", "/s3"}),
        (["processing/ecephys/LFP/low"], {*LFP, "/ecephys/LFP/low", "/electrodes"}),
        (
            ["processing/ecephys/LFP/low", "processing/ecephys"],
            {*LFP, "/ecephys/LFP/low", "/ecephys/LFP/high", "/electrodes"},
        ),
    ],
    ids=lambda value: str(sorted(value) if isinstance(value, set) else value),
)
@pytest.mark.slow
def test_a_part_holds_what_was_named_and_what_that_needs(session, only, kept):
    with FastNWBHDF5IO(session) as io, NWBHDF5IO(session) as stock:
        nwb, whole = io.read(only=only), stock.read()
        got, want = containers(nwb), containers(whole)
        assert type(nwb) is NWBFile
        assert (nwb.identifier, nwb.lab, list(nwb.keywords[:])) == ("test", "é", ["a", "b"])
        inside = tuple(f"{path}/" for path in kept - LFP)
        assert {path for path in got if not path.startswith(inside)} == {"", *METADATA, *kept}
        for path in set(got) - {"", *LFP}:
            assert got[path] == want[path]
        for name in ("units", "trials", "epochs", "electrodes"):
            if f"/{name}" in kept:
                assert_same(getattr(nwb, name).to_dataframe(), getattr(whole, name).to_dataframe())


@pytest.mark.usefixtures("either_reader")
def test_a_reference_in_a_cell_leads_to_the_files_own_object(session):
    nwb = FastNWBHDF5IO.read_nwb(session, only=["epochs"])
    with nwb.get_read_io():
        series = nwb.epochs["timeseries"][0][0].timeseries
        assert series is nwb.acquisition["s3"]
        assert (series.parent, series.data[:].tolist()) == (nwb, [6])


@pytest.mark.usefixtures("either_reader")
@pytest.mark.parametrize("only", ["acquisition/alias", "acquisition/alias/data"])
def test_a_link_brings_its_target(session, path, only):
    with h5py.File(shutil.copy(session, path), "r+") as file:
        file["acquisition/alias"] = h5py.SoftLink("/processing/ecephys/LFP/high")
    with FastNWBHDF5IO(path) as io:
        nwb = io.read(only=[only])
        assert list(nwb.acquisition.values()) == [nwb.processing["ecephys"]["LFP"]["high"]]


def test_what_is_left_out_is_not_opened(session):
    with mock.patch("h5py.h5o.open", wraps=h5py.h5o.open) as spy, FastNWBHDF5IO(session) as io:
        io.read(only=["acquisition/s1"])
    opened = {call.args[1] for call in spy.call_args_list}
    assert b"s1" in opened
    assert not opened & {b"s2", b"ecephys", b"units", b"trials"}


def test_a_part_by_url(session, serve):
    with FastNWBHDF5IO(serve(session).url) as io:
        assert io.read(only=["units"]).units["spike_times"][0].tolist() == [0.5, 0.7]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("acquisition/lfp", "no 'acquisition/lfp'; '/acquisition' holds: follower, s0, s1"),
        ("lfp", "'/' holds: acquisition, analysis"),
        ("identifier/x", "'/identifier' holds: nothing"),
    ],
)
def test_an_unknown_path_lists_what_is_there_and_spoils_nothing(session, entry, message):
    with FastNWBHDF5IO(session) as io:
        with pytest.raises(KeyError, match=message):
            io.read(only=["units", entry])
        assert len(io.read().acquisition) == 12


def test_refusals(session, path):
    with FastNWBHDF5IO(shutil.copy(session, path), "r+") as io:
        with pytest.raises(ValueError, match="needs mode 'r'"):
            io.read(only=["units"])
    with FastNWBHDF5IO(session) as io:
        with pytest.raises(TypeError, match="list of paths"):
            io.read(only=[1])
        nwb = io.read(only=["units"])
        assert io.read(only="units") is nwb
        for only in (None, ["trials"]):
            with pytest.raises(ValueError, match="already read only="):
                io.read(only=only)
        for arguments in ({}, {"nwbfile": nwb}, {"write_args": {"link_data": False}}):
            with NWBHDF5IO(path, "w") as target, pytest.raises(ValueError, match="would be lost"):
                target.export(io, **arguments)


def test_a_part_does_not_pass_for_the_whole(session, tmp_path):
    with FastNWBHDF5IO(shutil.copy(session, tmp_path / "a&b.nwb")) as io:
        nwb = io.read(only="trials")
        for whole in (io.read_builder, lambda: pynwb.validate(io=io)):
            with pytest.raises(ValueError, match="taken for the whole"):
                whole()
        assert "a&b.nwb, read with only=['trials']" in repr(nwb)
        assert "a&amp;b.nwb, read with only" in nwb._repr_html_()
    with FastNWBHDF5IO(session) as io:
        assert repr(io.read()).startswith("root pynwb.file.NWBFile")


def test_a_copy_of_a_part_says_so_and_may_be_written(session, path):
    with FastNWBHDF5IO(session) as io:
        copy = io.read(only="trials").copy()
        for nwb in (copy, copy.copy()):
            assert "session.nwb, read with only=['trials']" in repr(nwb)
            if not hdmf.__version__.startswith("4."):  # which fails on the text of any copy
                assert "session.nwb, read with only" in nwb._repr_html_()
        with NWBHDF5IO(path, "w", manager=io.manager) as target:
            target.write(copy)
    with h5py.File(path) as file:
        assert file["intervals/trials/stop_time"][:].tolist() == [1.0]
    with FastNWBHDF5IO(session) as io:
        assert repr(io.read().copy()).startswith("root pynwb.file.NWBFile")


@pytest.mark.parametrize("group", ["general", "general/devices", "acquisition"])
@pytest.mark.slow
def test_an_unknown_type_is_passed_over(session, path, group):
    with h5py.File(shutil.copy(session, path), "r+") as file:
        marks = {"namespace": "core", "neurodata_type": "Future", "object_id": "1"}
        file.create_group(f"{group}/new").attrs.update(marks)
    with FastNWBHDF5IO(path) as io, NWBHDF5IO(path) as stock:
        assert len(io.read(only=["units", f"{group}/new"]).units) == len(stock.read().units)


def test_reading_again_fetches_nothing(session, serve):
    server = serve(session)
    with tuning.little_read_ahead():
        with FastNWBHDF5IO(server.url) as io:
            nwb = io.read(only="trials")
            server.reset()
            assert io.read(only="trials") is nwb
            assert server.requests == 0
