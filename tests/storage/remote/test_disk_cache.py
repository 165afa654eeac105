"""configure(cache_dir=...)."""

import errno
import os
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import fastnwb
from tests.storage.remote.conftest import ROWS, VALUES
from tests.support import hdf5
from tests.support.checks import assert_same
from tests.support.network import disk_cache
from tests.support.process import run_python


@pytest.fixture
def folder(tmp_path):
    with fastnwb.configure(cache_dir=tmp_path / "cache"):
        yield tmp_path / "cache"


def requests(server, key=ROWS, url=None, values=VALUES, **options):
    server.reset()
    with hdf5.opened(url or server.url, **options) as data:
        assert_same(data[key], values[key])
    return server.requests


def entries(folder):
    return sorted(folder.glob("*/*/*"))


def test_it_is_off_by_default(plain, serve):
    server = serve(plain)
    assert requests(server) == requests(server) > len(ROWS)


@pytest.mark.parametrize("extra", [{}, {"ETag": None, "Last-Modified": formatdate(1e9)}], ids=str)
def test_a_second_run_takes_one_request(plain, serve, folder, extra):
    server = serve(plain)
    server.extra = extra
    for key in (ROWS, np.s_[:]):
        assert requests(server, key) > 1
        assert requests(server, key) == 1
    assert requests(server, np.s_[77::3001, 1]) == 1


def test_only_what_is_lacking_is_fetched(plain, serve, folder):
    server = serve(plain)
    requests(server, np.s_[50_000:250_000])
    requests(server, np.s_[:])
    assert server.nbytes < VALUES[:100_000].nbytes + 2**19


@pytest.mark.parametrize(
    "extra",
    [{"ETag": None}, {"ETag": 'W/"a"'}, {"ETag": None, "Last-Modified": formatdate(4e9)}],
    ids=str,
)
def test_a_file_without_a_strong_validator_is_not_kept(plain, serve, folder, extra):
    server = serve(plain)
    server.extra = extra
    assert requests(server) == requests(server)
    assert not folder.exists()


def test_other_bytes_are_never_taken_for_these(path, serve, folder):
    """The files agree in their size and their first bytes."""
    server, other = serve(path), np.concatenate([VALUES[:19_000], -VALUES[19_000:]])
    for tag, query, options in (
        ("1", "", {}),
        ("2", "", {}),
        ("2", "?id=2", {}),
        ("2", "?id=2", {"headers": {"X-File": "3"}}),
    ):
        other[19_000:] += 1
        hdf5.write(path, other)
        server.extra = {"ETag": tag}
        assert requests(server, url=server.url + query, values=other, **options) > 1


def test_a_new_signature_finds_the_entries_and_no_secret_is_stored(plain, serve, folder):
    server = serve(plain)
    url = server.url.replace("//", "//me:hunter2@") + "?X-Amz-Signature=hunter2{0}&Expires={0}"
    requests(server, url=url.format(1), headers={"X-Key": "hunter2"})
    assert requests(server, url=url.format(2), headers={"X-Key": "hunter2"}) == 1
    for file in folder.rglob("*"):
        assert b"hunter2" not in bytes(file) + (file.read_bytes() if file.is_file() else b"")
    assert os.name == "nt" or (folder / disk_cache.LAYOUT).stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda file, other: file.write_bytes(file.read_bytes()[:-1]),
        lambda file, other: file.write_bytes(file.read_bytes()[:-9] + bytes(9)),
        lambda file, other: file.write_bytes(b""),
        lambda file, other: file.write_bytes(other.read_bytes()),
        lambda file, other: file.rename(file.with_name("draft-left-by-a-kill")),
    ],
)
def test_a_damaged_entry_is_fetched_again(plain, serve, folder, damage):
    server = serve(plain)
    requests(server)
    damage(*sorted(entries(folder), key=lambda file: file.stat().st_size)[:2])
    assert [requests(server), requests(server)] == [2, 1]


def test_another_layout_is_ignored(plain, serve, folder):
    server = serve(plain)
    with mock.patch.object(disk_cache, "LAYOUT", "fastnwb-0"):
        first = requests(server)
    assert requests(server) == first


@pytest.mark.slow
def test_the_size_is_bounded_and_what_was_used_last_stays(plain, serve, folder):
    server, limit = serve(plain), 700_000
    folder.mkdir()
    (folder / "the user's own").write_bytes(bytes(limit))
    with fastnwb.configure(cache_dir_bytes=limit):
        requests(server)
        for shift in range(1000, 9000, 1000):
            time.sleep(0.02)  # for the dates of the entries to differ
            assert requests(server) == 1
            requests(server, ROWS + shift)
            assert sum(file.stat().st_size for file in entries(folder)) <= limit
        requests(server, np.s_[:])
        assert sum(file.stat().st_size for file in entries(folder)) <= limit
    assert (folder / "the user's own").exists()


def test_a_full_disk_gets_one_warning(plain, serve, folder):
    full = OSError(errno.ENOSPC, "No space left on device")
    with mock.patch.object(Path, "replace", side_effect=full):
        with pytest.warns(RuntimeWarning, match="without adding to its cache.*No space") as caught:
            requests(serve(plain), np.s_[:])
    assert (len(caught), entries(folder)) == (1, [])


def download(starts, stops):
    return lambda: [bytes(stop - start) for start, stop in zip(starts, stops, strict=True)]


@pytest.mark.filterwarnings("error")
def test_an_entry_that_another_process_is_reading(folder):
    """Windows refuses to replace it, and to delete it."""
    size, limit = 8000, 100_000
    first, second = (disk_cache.DiskCache(folder, limit, [b"file"]) for _ in range(2))
    first.start(download, [0], [size])()
    with entries(folder)[0].open("rb"):
        for start in range(0, 40 * size, size):
            assert second.start(download, [start], [start + size])() == [bytes(size)]
            assert sum(file.stat().st_size for file in entries(folder)) <= limit
    assert second.start(None, [start], [start + size])() == [bytes(size)]
    assert not [file for file in entries(folder) if file.name.startswith("draft")]


@pytest.mark.slow
def test_several_processes_that_evict_each_others_entries(plain, serve, folder):
    code = """
        warnings.simplefilter("error", RuntimeWarning)
        fastnwb.configure(cache_dir=folder, cache_dir_bytes=400_000)
        want = h5py.File(path)["x"][:]
        for shift in range(12):
            with hdf5.opened(url) as data:
                rows = np.arange(shift % 4 * 2000, len(want), 9000)
                assert_same(data[rows], want[rows])
        """
    url = serve(plain).url
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: run_python(code, folder=folder, url=url, path=plain), range(2)))
    assert 0 < sum(file.stat().st_size for file in entries(folder)) <= 500_000


def test_bad_settings(plain):
    with pytest.raises(NotADirectoryError, match="is a file"):
        fastnwb.configure(cache_dir=plain)
    with pytest.raises(TypeError, match="cache_dir must be a path"):
        fastnwb.configure(cache_dir=True)
    with pytest.raises(ValueError, match="cache_dir_bytes must be at least 0"):
        fastnwb.configure(cache_dir_bytes=-1)
