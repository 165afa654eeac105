"""Random keys against random layouts, dtypes and tables. Each seed is one repeatable case.

For a long run: python -m tests.fuzz --seconds 600 [--first-seed N]
"""

import argparse
import tempfile
import time
import traceback
import warnings
from contextlib import nullcontext
from pathlib import Path

import h5py
import numpy as np

import fastnwb
from fastnwb._planning.axes import expand, from_runs
from fastnwb._planning.keys import Picked
from tests.support import hdf5, tables, tuning
from tests.support.checks import assert_fresh, assert_same, numpy_answer

DTYPES = (
    "u1", "i2", ">i2", "i4", "f4", ">f8", "f8", "f2", "c16", "?", "S3", "S6", "text",
    [("a", "u1"), ("b", "f8")], np.dtype([("a", "u1"), ("b", ">i4", (2,))], align=True),
)  # fmt: skip
FILTERS = (
    {}, {}, {}, {"compression": "gzip"}, {"compression": "gzip", "shuffle": True},
    {"shuffle": True}, {"fletcher32": True}, {"compression": "lzf"},
    {"compression": "gzip", "shuffle": True, "fletcher32": True},
)  # fmt: skip
SETTINGS = (
    {}, {}, {}, {"direct": False}, {"max_gap_bytes": 0}, {"max_gap_bytes": 40}, {"threads": 1},
    {"direct": False, "max_gap_bytes": 0}, {"cache_bytes": 0}, {"cache_bytes": 4000},
)  # fmt: skip


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_array(rng):
    rank = pick(rng, (1, 1, 2, 2, 2, 3, 3, 4))
    shape = (rng.integers(1, 400 // rank**2), *rng.integers(1, 9, rank - 1))
    dtype = pick(rng, DTYPES)
    if isinstance(dtype, str) and dtype == "text":
        return rng.integers(0, 999, shape).astype("S3").astype(h5py.string_dtype("ascii"))
    dtype = np.dtype(dtype)
    if dtype.kind in "bS":
        return rng.integers(0, 2 if dtype.kind == "b" else 999, shape).astype(dtype)
    return rng.integers(0, 100, (*shape, dtype.itemsize), "u1").view(dtype)[..., 0]


def write_random_layout(rng, path, array):
    options = {}
    if rng.random() < 0.75:
        whole_rows = rng.random() < 0.5
        rest = array.shape[1:] if whole_rows else [rng.integers(1, n + 1) for n in array.shape[1:]]
        options = {"chunks": (rng.integers(1, len(array) + 1), *rest)}
        options["maxshape"] = tuple(None if rng.random() < 0.3 else n for n in array.shape)
        options |= {"compression": pick(rng, (None, "gzip"))}
        if not array.dtype.hasobject:
            options |= {"compression": None} | pick(rng, FILTERS)
    file_options = pick(rng, ({}, {}, {}, {"libver": "latest"}, {"userblock_size": 512}))
    with h5py.File(path, "w", **file_options) as file:
        file["pad"] = np.zeros(rng.integers(1, 9), "u1")
        dataset = file.create_dataset("x", array.shape, array.dtype, **options)
        written = slice(rng.integers(len(array)), None) if rng.random() < 0.15 else slice(None)
        dataset[written] = array[written]
    with h5py.File(path) as file:
        return file["x"][...]


def random_indices(rng, n):
    count = rng.integers(0, 2 * n + 1)
    indices = pick(rng, (
        lambda: np.flatnonzero(rng.random(n) < rng.random()),
        lambda: np.sort(rng.integers(0, n, count)),
        lambda: rng.integers(-n, n, count),
        lambda: rng.integers(0, n, rng.integers(1, 4)),
        lambda: rng.permutation(n),
        lambda: np.union1d(np.arange(0, n, rng.integers(2, 5)), rng.integers(0, n, count // 9)),
    ))()  # fmt: skip
    if rng.random() < 0.2 and (indices >= 0).all():
        return indices.astype(pick(rng, ("u2", "u8", ">i4")))
    return indices.tolist() if rng.random() < 0.3 else indices


def random_slice(rng, n):
    start, stop = (None if rng.random() < 0.4 else int(rng.integers(-n - 1, n + 2)) for _ in "ab")
    return slice(start, stop, pick(rng, (None, None, None, 1, 2, 3, 17, -1, -2)))


def random_rows(rng, n):
    return pick(rng, (
        lambda: pick(rng, (int, np.int16))(rng.integers(-n, n)),
        lambda: random_slice(rng, n),
        lambda: random_indices(rng, n),
        lambda: random_indices(rng, n),
        lambda: rng.random(n) < rng.random(),
    ))()  # fmt: skip


def random_key(rng, shape):
    parts = [
        pick(rng, (slice(None), slice(None), random_slice(rng, n), int(rng.integers(-n, n))))
        for n in shape
    ]
    dims = sorted(rng.permutation(len(shape))[: rng.integers(1, len(shape) + 1)].tolist())
    style = pick(rng, ("basic", "one", "one", "rows", "rows", "mesh", "paired", "2-D", "mask"))
    if style in ("one", "rows"):
        dim = dims[0] if style == "one" else 0
        parts[dim] = random_rows(rng, shape[dim])
    elif style == "mesh":
        dims = rng.permutation(dims).tolist()
        mesh = np.ix_(*(np.asarray(random_indices(rng, shape[d]), int) for d in dims))
        for dim, indices in zip(dims, mesh, strict=True):
            parts[dim] = indices
    elif style in ("paired", "2-D"):
        joint = rng.integers(1, 7, 2)
        for dim in dims if style == "paired" else dims[:1]:
            size = pick(rng, (joint, joint[1:], (joint[0], 1)))
            parts[dim] = rng.integers(-shape[dim], shape[dim], size)
    elif style == "mask" and len(shape) > 1:
        parts[:2] = [rng.random(shape[:2]) < 0.3]
    whole = [i for i, part in enumerate(parts) if isinstance(part, slice) and part == slice(None)]
    if whole and rng.random() < 0.3:
        parts[pick(rng, whole)] = Ellipsis
        whole = []
    while whole and whole.pop() == len(parts) - 1 and rng.random() < 0.8:
        parts.pop()
    return parts[0] if len(parts) == 1 else tuple(parts)


def random_runs(rng, n):
    starts = rng.integers(0, n, rng.integers(1, 12))
    if rng.random() < 0.5:
        starts = np.unique(starts)
        return starts, rng.integers(0, np.diff(starts, append=n) + 1)
    if rng.random() < 0.5:
        return starts, np.full(len(starts), rng.integers(1, n - starts.max() + 1))
    return starts, rng.integers(0, n - starts + 1)


def check_dataset(seed, folder):
    """Returns the ways that ran."""
    rng = np.random.default_rng(seed)
    path = Path(folder) / "dataset.h5"
    array = write_random_layout(rng, path, random_array(rng))
    ways = set()
    with hdf5.opened(path, pick(rng, ("r", "r", "r", "r+", "core", "fileobj"))) as dataset:
        for _ in range(25):
            key = plain_key = random_key(rng, array.shape)
            if rng.random() < 0.15:
                starts, lengths = random_runs(rng, len(array))
                rest = random_key(rng, array.shape[1:]) if array.ndim == 2 else ()
                rest = (rest,) if isinstance(rest, (slice, int)) else ()
                key = (Picked(from_runs(starts, lengths), rng.random() < 0.5), *rest)
                plain_key = (expand(starts, lengths), *rest)
            want = numpy_answer(array, plain_key)
            shrink = tuning.shrunk() if rng.random() < 0.6 else nullcontext()
            with shrink, fastnwb.configure(**pick(rng, SETTINGS)):
                for read in (hdf5.counted, hdf5.planned):
                    got, count = read(dataset, key)
                    assert_same(got, want, f"seed {seed}: x[{plain_key}]")
                    assert_fresh(got)
                    ways |= count.ways
    return ways


def check_table(seed, folder):
    rng = np.random.default_rng(seed)
    builder, rows = tables.Builder(rng, compress=rng.random() < 0.3), int(rng.integers(1, 12))
    columns = []
    for i in range(rng.integers(1, 6)):
        kind, lengths, n = pick(rng, tables.KINDS), [], rows
        flat_only = kind in ("enum", "big_endian")
        for _ in range(0 if flat_only else rng.integers(kind.endswith("compound"), 4)):
            lengths.append(rng.integers(0, pick(rng, (2, 4, 4)), n) + (rng.random() < 0.2))
            lengths[-1][rng.integers(n)] += 1
            n = lengths[-1].sum()
        columns += builder.columns(f"c{i}", kind, *lengths, rows=rows)
    path = builder.save(Path(folder) / "table.nwb", columns, rng.permutation(rows) + 5)
    with tables.both(path) as files:
        fast, stock = (nwb.acquisition["table"] for nwb in files)
        assert_same(fast.to_dataframe(), stock.to_dataframe(), f"seed {seed}: to_dataframe()")
        for _ in range(8):
            key, index = random_rows(rng, rows), bool(rng.integers(2))
            want = stock_rows(stock, key, index=index)
            shrink = tuning.shrunk() if rng.random() < 0.5 else nullcontext()
            with shrink, fastnwb.configure(**pick(rng, SETTINGS)):
                assert_same(fast.get(key, index=index), want, f"seed {seed}: get({key}, {index})")


def stock_rows(table, key, **options):
    """Stock's answer for any key, from the sorted distinct rows, which are all that it takes."""
    rows = np.arange(len(table))[key]
    if not np.ndim(rows):
        return table.get(int(rows), **options)
    if not len(rows):
        return table.get(slice(0, 0), **options)
    distinct, inverse = np.unique(rows, return_inverse=True)
    frame = table.get(distinct.tolist(), **options).iloc[inverse].copy()
    frame.name = table.name
    return frame


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "EnumData is experimental")
    deadline, seed, failed = time.monotonic() + arguments.seconds, arguments.first_seed, []
    with tempfile.TemporaryDirectory() as folder:
        while time.monotonic() < deadline and len(failed) < 5:
            for check in (check_dataset, check_table) if seed % 10 == 0 else (check_dataset,):
                try:
                    check(seed, folder)
                except Exception:
                    traceback.print_exc(limit=-3)
                    failed.append(f"{check.__name__}({seed})")
            seed += 1
    print(f"seeds {arguments.first_seed} to {seed - 1}: {len(failed)} failed", *failed)
    return bool(failed)


if __name__ == "__main__":
    raise SystemExit(main())
