"""A loop, or a long key, decodes each chunk once if the cache holds one row of chunks."""

import re
import warnings
from contextlib import ExitStack, nullcontext

import numpy as np
import pytest

import fastnwb
from tests.support import cache, hdf5, tuning
from tests.support.checks import assert_same

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

RNG = np.random.default_rng(0)
SIGNAL = RNG.integers(-8, 8, (9_500, 46), "i2")
CHUNKS = (1000, 4)
ROW, ALL = 12, 120  # chunks
ROOM = cache.room_for_a_chunk(1000 * 4 * 2)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loops")
    return {
        name: hdf5.write(folder / f"{name}.h5", SIGNAL, chunks=CHUNKS, compression=name)
        for name in ("gzip", "lzf")
    }


@pytest.fixture
def open_signal(files):
    """Open the signal anew, with a cache that starts empty."""
    fastnwb.configure(cache_bytes=0)
    with ExitStack() as stack, tuning.no_loops_left_to_hdf5():
        yield lambda name="gzip", how="r": stack.enter_context(hdf5.opened(files[name], how))


def cache_of(chunks):
    fastnwb.configure(cache_bytes=chunks * ROOM)


def decoded(dataset, keys):
    """Check the values and the cache's bound, and count the chunks that were decoded."""
    with fastnwb.count_reads() as reads:
        for key in keys:
            assert_same(dataset[key], SIGNAL[key])
            assert cache.is_within_its_bound()
    assert reads.total.ways == {"chunks"}
    return reads.total.reads


def slices(length, hop=None, step=1):
    return [slice(a, a + length, step) for a in range(0, len(SIGNAL), hop or length)]


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("room", [ROW, ROW + 5, 2 * ROW + 1, 5 * ROW])
@pytest.mark.parametrize(
    "keys",
    [slices(130), slices(250), slices(999), slices(1700), slices(3300, step=7), slices(90, 310)],
    ids=["short", "aligned", "a row", "long", "stepped", "with gaps"],
)
@pytest.mark.slow
def test_a_loop_decodes_each_chunk_once(open_signal, keys, room, direction):
    cache_of(room)
    with hdf5.inflations() as inflated:
        assert decoded(open_signal(), keys[::direction]) == ALL
    assert len(inflated) == ALL


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    ("name", "how", "threads", "tuned"),
    [
        ("gzip", "r", 1, nullcontext),
        ("gzip", "r", 5, tuning.always_threaded),
        ("gzip", "r", 2, lambda: tuning.steps_of_chunks(5)),
        ("gzip", "fileobj", 2, nullcontext),
        ("gzip", "url", 2, nullcontext),
        ("lzf", "r", 2, nullcontext),
        ("lzf", "url", 2, nullcontext),
    ],
)
@pytest.mark.slow
def test_so_does_it_in_any_setting(open_signal, name, how, threads, tuned, direction):
    cache_of(ROW + 1)
    with fastnwb.configure(threads=threads), tuned():
        for keys in (slices(330), slices(2300)):
            assert decoded(open_signal(name, how), keys[::direction]) == ALL


def test_some_channels_need_room_only_for_their_chunks(open_signal):
    cache_of(3)
    keys = [(rows, [0, 9, 45]) for rows in slices(1700)]
    assert decoded(open_signal(), keys[::-1]) == 30


def test_a_loop_may_take_the_channels_in_several_reads(open_signal):
    cache_of(ROW + 4)
    keys = [np.s_[rows, a : a + 8] for rows in slices(330) for a in range(0, 46, 8)]
    assert decoded(open_signal(), keys) == ALL


def test_a_loop_over_channels(open_signal):
    cache_of(11)
    assert decoded(open_signal(), [np.s_[:, a : a + 3] for a in range(0, 46, 3)]) == ALL


def test_two_loops_in_turn(open_signal):
    cache_of(ROW + 5)
    wide, narrow = open_signal(), open_signal()
    counts = [
        (decoded(wide, [rows]), decoded(narrow, [(rows, slice(0, 8))])) for rows in slices(130)
    ]
    assert np.sum(counts, axis=0).tolist() == [ALL, 20]


def test_a_loop_goes_on_from_a_jump(open_signal):
    cache_of(ROW + 3)
    keys = [np.s_[a : a + 50] for first in (5100, 100, 9400, 2000) for a in (first, first + 50)]
    assert decoded(open_signal(), keys) == 4 * ROW


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("room", [ROW + 6, 2 * ROW])
@pytest.mark.parametrize("step", [1, 7])
def test_windows_that_overlap_need_room_for_a_row_and_a_window(open_signal, step, room, direction):
    cache_of(room)
    assert decoded(open_signal(), slices(400, 130, step)[::direction]) == ALL


@pytest.mark.parametrize(
    ("keys", "count"),
    [
        ([np.s_[800:900], np.s_[900:1100], [1010, 900, 999]], 2 * ROW),
        ([np.s_[800:900], np.s_[900:1100], [1010, 899]], 3 * ROW),
        ([np.s_[1100:1200], np.s_[900:1100], [1099, 950]], 2 * ROW),
        ([np.s_[1100:1200], np.s_[900:1100], [1100, 950]], 3 * ROW),
    ],
)
def test_what_is_left_of_a_chunk_serves_only_its_own_rows(open_signal, keys, count):
    cache_of(ROW + 3)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert decoded(open_signal(), keys) == count


@pytest.mark.parametrize("room", [1, 5, ROW + 1, 3 * ROW])
@pytest.mark.parametrize(
    "key",
    [
        np.flatnonzero(RNG.random(len(SIGNAL)) < 0.3),
        RNG.integers(0, len(SIGNAL), 4000),
        np.arange(len(SIGNAL)) % 7 < 3,
        np.s_[:, np.arange(46).repeat(30)],
    ],
    ids=["sorted", "shuffled", "mask", "channels"],
)
@pytest.mark.slow
def test_a_long_key_decodes_each_chunk_once(open_signal, key, room):
    cache_of(room)
    dataset = open_signal()
    decoded(dataset, [np.s_[4000:4001, :1]])
    with tuning.long_keys_in_batches_of(170):
        assert ALL - 1 <= decoded(dataset, [key]) <= ALL


@pytest.mark.parametrize("keys", [slices(330), slices(1700)[::-1], slices(400, 130)], ids=len)
@pytest.mark.parametrize("name", ["gzip", "lzf"])
def test_repeated_work_gets_one_warning_whose_advice_ends_it(open_signal, name, keys):
    cache_of(ROW - 3)
    with pytest.warns(RuntimeWarning, match=r"each read of /x in .* decodes the same") as caught:
        assert decoded(open_signal(name), keys) > ALL
    assert [warning.filename for warning in caught] == [__file__]
    needed = int(re.search(r"cache_bytes=(\d+)", str(caught[0].message))[1])
    assert needed <= 2 * ROW * ROOM
    fastnwb.configure(cache_bytes=needed)
    assert decoded(open_signal(name), keys) == ALL


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("room", [ROW - 3, ROW + 3])
@pytest.mark.parametrize(("length", "hop"), [(1300, 390), (2000, 1000), (2600, 780)])
def test_so_do_long_windows_that_overlap(open_signal, length, hop, room, direction):
    cache_of(room)
    keys = slices(length, hop)[::direction]
    with pytest.warns(RuntimeWarning, match="decodes the same") as caught:
        assert decoded(open_signal(), keys) > ALL
    assert len(caught) == 1
    fastnwb.configure(cache_bytes=int(re.search(r"cache_bytes=(\d+)", str(caught[0].message))[1]))
    # The first window is not known to be part of a loop, and does not keep its whole chunks.
    assert decoded(open_signal(), keys) <= ALL + length // 1000 * ROW


def test_no_warning_without_repeated_work_or_without_a_cache(open_signal):
    cache_of(ROW - 3)
    assert decoded(open_signal(), slices(1000)) == ALL
    assert decoded(open_signal(), slices(10, 1000)) == ALL
    cache_of(0)
    assert decoded(open_signal(), slices(500)) == 19 * ROW


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("length", [130, 1700])
def test_a_stream_is_read_once_if_the_stored_row_fits(files, open_signal, length, direction):
    cache_of(ROW - 3)
    with hdf5.CountingFile(files["gzip"]) as file, hdf5.opened(file, "fileobj") as dataset:
        stored_bytes, keys = dataset.id.get_storage_size(), slices(length)[::direction]
        file.reset()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            count = decoded(dataset, keys)
        assert stored_bytes <= file.nbytes < 1.02 * stored_bytes
    # The room that is left holds some chunks decoded.
    assert length > 1000 or count < 0.7 * ROW * len(keys)
