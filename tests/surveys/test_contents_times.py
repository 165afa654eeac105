"""When series start and stop, in read_contents and in ``fastnwb --list``."""

import h5py
import numpy as np
import pytest
from hdmf.backends.warnings import BrokenLinkWarning
from pynwb import H5DataIO, TimeSeries
from pynwb.behavior import BehavioralTimeSeries

import fastnwb
from tests.support import contents, tables, urls
from tests.support.command import main
from tests.support.contents import listed

STAMPS = 5000 + np.arange(2501) / 1250
NAN = np.nan


def times_of(file, path="acquisition/s", times=True):
    row = listed(file, times=times)[path]
    return tuple(row.get(name) for name in ("starting_time", "stop_time", "rate"))


def saved(path, *others, **clock):
    nwb = tables.new_file()
    for series in (TimeSeries(name="s", data=np.ones(2501), unit="V", **clock), *others):
        nwb.add_acquisition(series)
    return tables.save(nwb, path)


def replace(path, name, value, **storage):
    with h5py.File(path, "r+") as file:
        if file.get(name, getlink=True) is not None:
            del file[name]
        if isinstance(value, (h5py.SoftLink, h5py.ExternalLink)):
            file[name] = value
        else:
            file.create_dataset(name, data=value, **storage)


def test_a_rate_and_timestamps_tell_the_same(path, tmp_path):
    by_rate = saved(tmp_path / "rate.nwb", starting_time=5000.0, rate=1250.0)
    assert times_of(saved(path, timestamps=STAMPS)) == (5000, 5002, 1250)
    assert times_of(by_rate) == times_of(by_rate, times=False) == (5000, 5002, 1250)
    assert times_of(path, times=False) == (None, None, None)
    with_stamps = fastnwb.read_contents([by_rate, path]).query("has_timestamps")
    assert with_stamps.index.tolist() == [(str(path), "acquisition/s")]


@pytest.mark.parametrize(
    ("stamps", "want"),
    [
        (np.array([1, 2, 5], "u1"), (1, 5, 0.5)),
        (np.array([1, NAN, 5], ">f4"), (1, 5, 0.5)),
        ([[1.0, 2, 5]], (1, 5, 0.5)),
        ([[1.0], [2], [5]], (1, 5, 0.5)),
        ([7.0], (7, 7, None)),
        (7.0, (7, 7, None)),
        ([7.0, 7.0], (7, 7, None)),
        ([5.0, 6, 0], (5, 0, None)),
        ([NAN, 2, 5], (None, 5, None)),
        ([1, 2, np.inf], (1, None, None)),
        *((odd, (None,) * 3) for odd in ([], np.ones((2, 2)), np.ones((3, 0)), [b"1", b"2"])),
        (h5py.Empty("f8"), (None,) * 3),
    ],
    ids=str,
)
def test_unusual_timestamps(path, stamps, want):
    replace(saved(path, timestamps=STAMPS), "acquisition/s/timestamps", stamps)
    assert times_of(path) == want
    assert listed(path)["acquisition/s"]["has_timestamps"]


def test_timestamps_beside_a_rate_count_unless_they_are_empty(path):
    replace(saved(path, rate=1250.0), "acquisition/s/timestamps", [])
    assert times_of(path) == (0, 2, 1250)
    replace(path, "acquisition/s/timestamps", STAMPS)
    assert times_of(path) == (5000, 5002, 1250)
    assert times_of(path, times=False)[1] is None


@pytest.mark.parametrize(
    ("rate", "name", "value", "stop"),
    [
        (2.0, "data", [], None),
        (2.0, "data", 1.0, None),
        (0.0, "data", [1.0], 3),
        (0.0, "data", [1.0, 2.0], None),
        (NAN, "data", [1.0, 2.0], None),
        (2.0, "electrodes", np.arange(4), 3.5),
        (2.0, "electrodes", np.arange(2), None),
        (2.0, "external_file", [b"a.avi"], None),
    ],
    ids=str,
)
def test_no_stop_time_is_made_up(path, rate, name, value, stop):
    saved(path, starting_time=3.0, rate=1.0)
    replace(path, "acquisition/s/data", np.ones((1, 1, 1) if name == "external_file" else (2, 4)))
    replace(path, f"acquisition/s/{name}", value)
    with h5py.File(path, "r+") as file:
        file["acquisition/s/starting_time"].attrs["rate"] = rate
    assert times_of(path)[1] == stop


def test_an_object_named_timestamps_is_none(path):
    inner = TimeSeries(name="timestamps", data=[1.0], unit="m", rate=1.0)
    rows = listed(saved(path, BehavioralTimeSeries(inner), rate=1.0), times=True)
    assert not any("has_timestamps" in row for row in rows.values())


def test_linked_timestamps(path, tmp_path):
    other = saved(tmp_path / "other.nwb", timestamps=STAMPS)
    name = "acquisition/s/timestamps"
    replace(saved(path, timestamps=STAMPS + 1), name, h5py.ExternalLink(other.name, name))
    assert times_of(path) == (5000, 5002, 1250)
    for broken in (h5py.ExternalLink("gone.nwb", name), h5py.SoftLink("/gone")):
        replace(path, name, broken)
        with pytest.warns(BrokenLinkWarning, match=name):
            row = listed(path, times=True)["acquisition/s"]
        assert (row["has_timestamps"], "stop_time" in row) == (True, False)


def test_only_the_two_ends_are_read_and_shared_ones_once(path):
    tables.save(contents.stamped_file(3, 10**5), path)
    for times, nbytes in ((False, 0), (True, 3 * 16)):
        with fastnwb.count_reads() as reads:
            fastnwb.read_contents(path, times=times)
        assert reads.total.bytes == nbytes
    assert times_of(path, "acquisition/shares") == (0, 10**5 - 1, 1)


@pytest.mark.parametrize("storage", [{}, {"chunks": (1000,), "compression": "gzip"}], ids=str)
def test_a_url_fetches_all_ends_together(path, serve, storage):
    nwb = contents.stamped_file(12, 10**5, lambda stamps: H5DataIO(stamps, **storage))
    server, trips, nbytes = serve(tables.save(nwb, path)), [], []
    for times in (False, True):
        server.reset()
        with urls.round_trips() as spy:
            assert listed(server.url, times=times) == listed(path, times=times)
        trips.append(spy.call_count)
        nbytes.append(server.nbytes)
    assert trips[1] - trips[0] <= 3
    assert nbytes[1] - nbytes[0] < 12 * 80_000


def test_damaged_timestamps(path, capsys):
    replace(saved(path, timestamps=STAMPS), "acquisition/s/timestamps", STAMPS, compression="gzip")
    with h5py.File(path, "r+") as file:
        file["acquisition/s/timestamps"].id.write_direct_chunk((0,), b"damaged")
    with pytest.raises(OSError, match="timestamps of 'acquisition/s', which only times=True"):
        fastnwb.read_contents(path, times=True)
    assert times_of(path, times=False) == (None, None, None)
    assert main(["--list", str(path)]) == 0
    out, err = capsys.readouterr()
    assert "in V, timestamps\n" in out
    assert "cannot read the timestamps of 'acquisition/s'" in err


def test_the_tree_shows_times_and_the_session(path, capsys):
    replace(saved(path, timestamps=STAMPS), "session_start_time", [b"2020-02-03T04:05:06Z"])
    for stored, shown in (
        (b"m\x1b[2J\xff", r"m\x1b[2J\xff"),
        (17, "17"),
        ("x" * 999, "x" * 60 + "..."),
    ):
        replace(path, "general/subject/subject_id", stored)
        assert main(["--list", str(path)]) == 0
        out = capsys.readouterr().out
        assert out.splitlines()[1] == f"  (subject {shown}, session of 2020-02-03T04:05:06Z)"
    assert "timestamps at a mean 1250 Hz from 5000 s to 5002 s\n" in out


def test_the_tree_shows_no_time_that_is_unknown(path, capsys):
    with h5py.File(saved(path, rate=1.0), "r+") as file:
        start = file["acquisition/s/starting_time"]
        start[()] = start.attrs["rate"] = np.nan
    assert main(["--list", str(path)]) == 0
    assert "in V\n" in capsys.readouterr().out


def test_the_tree_decodes_no_huge_chunk(path, capsys):
    huge = {"shape": (2**27,), "dtype": "f8", "chunks": (2**27,), "compression": "gzip"}
    replace(saved(path, timestamps=STAMPS), "acquisition/s/timestamps", None, **huge)
    assert main(["--list", str(path)]) == 0
    assert "in V, timestamps\n" in capsys.readouterr().out
