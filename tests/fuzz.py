"""Random keys against random layouts, dtypes and tables. Each seed is one repeatable case.

The cases run in a child process, where a crash is a failure like any other.

For a long run: python -m tests.fuzz --seconds 600 [--first-seed N]
"""

import multiprocessing
import tempfile
import traceback
import warnings
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path

import h5py
import numpy as np

import fastnwb
from tests.support import hdf5, planning, tables, tuning
from tests.support.checks import assert_fresh, assert_same, numpy_answer
from tests.support.long_run import long_run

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
    """Returns the values that stock reads from it."""
    file_options = pick(rng, ({}, {}, {}, {"libver": "latest"}, {"userblock_size": 512}))
    create = pick(rng, (contiguous,) * 2 + (chunked,) * 7 + (compact, virtual, external))
    with h5py.File(path, "w", **file_options) as file:
        file["pad"] = np.zeros(rng.integers(1, 9), "u1")
        dataset = (contiguous if array.dtype.hasobject and create is not chunked else create)(
            rng, file, array
        )
        written = slice(rng.integers(len(array)), None) if rng.random() < 0.15 else slice(None)
        if not dataset.is_virtual:
            dataset[written] = array[written]
    with h5py.File(path) as file:
        return file["x"][...]


def contiguous(rng, file, array):
    return file.create_dataset("x", array.shape, array.dtype)


def chunked(rng, file, array):
    whole_rows = rng.random() < 0.5
    rest = array.shape[1:] if whole_rows else [rng.integers(1, n + 1) for n in array.shape[1:]]
    options = {"chunks": (rng.integers(1, len(array) + 1), *rest)}
    options["maxshape"] = tuple(None if rng.random() < 0.3 else n for n in array.shape)
    options |= pick(rng, FILTERS[:4] if array.dtype.hasobject else FILTERS)
    return file.create_dataset("x", array.shape, array.dtype, **options)


def compact(rng, file, array):
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    if array.nbytes < 60_000:  # it has to fit the header
        creation.set_layout(h5py.h5d.COMPACT)
    return file.create_dataset("x", array.shape, array.dtype, dcpl=creation)


def external(rng, file, array):
    cut = int(rng.integers(1, array.nbytes + 1))
    parts = [(f"{file.filename}.{i}", 0, size) for i, size in enumerate((cut, array.nbytes))]
    for name, _, size in parts:
        Path(name).write_bytes(bytes(size))
    return file.create_dataset("x", array.shape, array.dtype, external=parts)


def virtual(rng, file, array):
    """Up to four sources of any layout, each in a file of its own. One may be left out."""
    layout = h5py.VirtualLayout(array.shape, array.dtype)
    edges = np.unique([0, *rng.integers(0, len(array), 3), len(array)]).tolist()
    for i, (start, stop) in enumerate(pairwise(edges)):
        if i == 0 or rng.random() < 0.9:
            with h5py.File(f"{file.filename}.source{i}", "w") as source:
                part = pick(rng, (contiguous, chunked))(rng, source, array[start:stop])
                part[...] = array[start:stop]
                layout[start:stop] = h5py.VirtualSource(part)
    return file.create_virtual_dataset("x", layout)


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
    indices = not_flags(indices, n)
    if rng.random() < 0.2 and (indices >= 0).all():
        return indices.astype(pick(rng, ("u2", "u8", ">i4")))
    return indices.tolist() if rng.random() < 0.3 else indices


def not_flags(indices, n):
    """Positions that are all 0 and 1 may be refused as flags, unless they count from the end."""
    return indices - n if indices.size >= 4 and np.isin(indices, (0, 1)).all() else indices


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
            parts[dim] = not_flags(rng.integers(-shape[dim], shape[dim], size), shape[dim])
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
    how = pick(rng, ("r", "r", "r", "r+", "core", "fileobj", "url"))
    with h5py.File(path) as file:
        # HDF5 would look for the sources through the same driver.
        how = "r" if file["x"].is_virtual and how in ("fileobj", "url") else how
        how = "r" if file["x"].external and how == "url" else how
    with tuning.small(pick(rng, (False, True))), hdf5.opened(path, how) as dataset:
        for _ in range(25):
            if how == "r+" and rng.random() < 0.2:
                array = change(rng, dataset, array)
            key = plain_key = random_key(rng, array.shape)
            if rng.random() < 0.15:
                starts, lengths = random_runs(rng, len(array))
                rest = random_key(rng, array.shape[1:]) if array.ndim == 2 else ()
                rest = (rest,) if isinstance(rest, (slice, int)) else ()
                key = (planning.key_of_runs(starts, lengths, rng.random() < 0.5), *rest)
                plain_key = (planning.indices_in_runs(starts, lengths), *rest)
            want = numpy_answer(array, plain_key)
            for tuned in (nullcontext, tuning.always_planning):
                with tuned(), fastnwb.configure(**pick(rng, SETTINGS)):
                    got, count = hdf5.explained(dataset, key)
                    assert_same(got, want, f"seed {seed}: x[{plain_key}]")
                    assert_fresh(got)
                    ways |= count.ways
        for _ in range(4):
            with (
                tuning.loops_reading_ahead(pick(rng, (256, 4096, 2**16))),
                fastnwb.configure(**pick(rng, SETTINGS)),
            ):
                for key in random_loop(rng, array.shape):
                    got = dataset[key]
                    assert_same(got, numpy_answer(array, key), f"seed {seed}: loop, x[{key}]")
                    assert_fresh(got)
                assert_same(list(dataset), list(array), f"seed {seed}: iteration")
    return ways


def random_loop(rng, shape):
    """Keys that move through the rows, and whose other items change now and then."""
    n, hop, length = shape[0], pick(rng, (1, 1, -1, 3, -2, 0)), pick(rng, (0, 0, 1, 3))
    row, others = int(rng.integers(n)), ()
    for _ in range(30):
        row = (row + hop) % n
        if rng.random() < 0.1:
            items = [pick(rng, (random_slice(rng, m), int(rng.integers(-m, m)))) for m in shape[1:]]
            others = pick(rng, (items, items[:1], [Ellipsis, *items[-1:]], ()))
        rows = slice(row, row + length) if length else pick(rng, (row, row, row - n, np.int64(row)))
        yield (rows, *others) if others else rows


def change(rng, dataset, array):
    """Write to a writable dataset, or resize it. Returns its new values."""
    if dataset.maxshape[0] is None and rng.random() < 0.5:
        dataset.resize(rng.integers(1, 2 * len(array) + 1), axis=0)
    elif not dataset.is_virtual:
        dataset[:1] = array[-1:]
    return h5py.Dataset(dataset.id)[...]


def write_random_table(rng, path, kinds=tables.KINDS):
    """Returns its columns."""
    builder, rows = tables.Builder(rng, compress=rng.random() < 0.3), int(rng.integers(1, 12))
    columns = []
    for i in range(rng.integers(1, 6)):
        kind, lengths, n = pick(rng, kinds), [], rows
        flat_only = kind in ("enum", "big_endian")
        for _ in range(0 if flat_only else rng.integers(kind.endswith("compound"), 4)):
            lengths.append(rng.integers(0, pick(rng, (2, 4, 4)), n) + (rng.random() < 0.2))
            lengths[-1][rng.integers(n)] += 1
            n = lengths[-1].sum()
        columns += builder.columns(f"c{i}", kind, *lengths, rows=rows)
    builder.save(path, columns, rng.permutation(rows) + 5)
    return columns


def check_table(seed, folder):
    rng, path = np.random.default_rng(seed), Path(folder) / "table.nwb"
    columns = write_random_table(rng, path)
    mode = pick(rng, ("r", "r", "r+", "url"))
    for column in columns:
        if column.name.endswith("_index") and mode != "url" and rng.random() < 0.2:
            tables.make_virtual(path, f"acquisition/table/{column.name}")
    with tables.both(path, mode) as files:
        check_rows(rng, *(nwb.acquisition["table"] for nwb in files), f"seed {seed}")


def check_rows(rng, fast, stock, label):
    assert_same(fast.to_dataframe(), stock.to_dataframe(), f"{label}: to_dataframe()")
    for _ in range(8):
        key, index = random_rows(rng, len(stock)), bool(rng.integers(2))
        want = stock_rows(stock, key, index=index)
        with (
            tuning.small(pick(rng, (False, True))),
            fastnwb.configure(**pick(rng, SETTINGS)),
        ):
            assert_same(fast.get(key, index=index), want, f"{label}: get({key}, {index})")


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


def _check_all(cases, connection):
    warnings.filterwarnings("ignore", "EnumData is experimental")
    with tempfile.TemporaryDirectory() as folder:
        for check, seed in cases:
            try:
                connection.send((check(seed, folder) or set(), None))
            except Exception:
                connection.send((set(), traceback.format_exc(limit=-3)))


def check_in_child(cases):
    """Takes pairs of a check and a seed. Returns the ways that ran, and the failures."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=_check_all, args=(cases, theirs))
    child.start()
    theirs.close()
    ways, failures = set(), []
    for check, seed in cases:
        try:
            ran, error = ours.recv()
        except EOFError:
            child.join()
            return ways, [*failures, f"{check.__name__}({seed}): exit code {child.exitcode}"]
        ways |= ran
        failures += [f"{check.__name__}({seed}): {error}"] if error else []
    child.join()
    return ways, failures


def main():
    def check(seeds):
        cases = [(check_dataset, s) for s in seeds] + [(check_table, s) for s in seeds[::10]]
        return check_in_child(cases)[1]

    return long_run(__doc__, check, most_failures=1)


if __name__ == "__main__":
    raise SystemExit(main())
