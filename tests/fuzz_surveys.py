"""Differential fuzz of `read_table`, `read_sessions` and `read_contents` against stock pynwb.

Each seed writes a file with h5py, in ways that NWB's writers differ in. Whatever stock makes of it,
a survey must give too. Where stock refuses it, a survey may read it or raise ``OSError``.

A long run: python -m tests.fuzz_surveys --seconds 600
"""

import sys
import warnings

import h5py
import numpy as np
from hdmf.common import DynamicTable
from pynwb import NWBHDF5IO

import fastnwb
from tests.support import contents, surveys
from tests.support.by_hand import ENCODINGS, TableWriter, empty_file, mark, pick, texts
from tests.support.long_run import failures_of, long_run

DATES = (
    "2020-01-02T03:04:05+00:00", "2020-07-02T03:04:05.678-07:00", "2018-01-15T10:00:00",
    "2020-01-02T03:04:05Z", "2020-01-02", "2019-03-04 05:06", "0001-01-01T00:00:00+00:00",
    "1960-06-01T00:00:00", "2020-01-02T03:04:05.123456789+05:30", "20200102T030405", "pending",
)  # fmt: skip
COLUMN_KINDS = (
    "f8", "f4", "f2", ">f8", "i8", "u1", ">i4", "bool", "text", "text", "matrix", "reference",
    "region", "compound",
)  # fmt: skip


def write_fields(file, rng):
    """Replace the session's fields by random ones, in random shapes and encodings."""
    if rng.random() < 0.8:
        subject = mark(file.create_group("general/subject"), "Subject", "core")
        del subject.attrs["description"]  # which a subject has as a dataset
    for name, path, attribute, holds_dates, is_list in surveys.session_fields():
        if attribute is not None:
            if path in file and rng.random() < 0.6:
                text = pick(rng, ["birth", "gestational", "unspecified"])
                file[path].attrs[attribute] = texts(text, pick(rng, ENCODINGS))
            continue
        if (path.rpartition("/")[0] or "/") not in file or rng.random() < 0.6:
            continue
        values = DATES[: None if rng.random() < 0.1 else -1] if holds_dates else ["é", "", "x"]
        shapes = [(1,), (2,), (1,), (2,)] if is_list else [(), (), (1,)]
        shapes = [(1, 2), (2, 2)] if name == "was_generated_by" else shapes
        shapes = [(), (0,), (2,), (1, 1)] if rng.random() < 0.01 else shapes
        shape = pick(rng, shapes)
        # Stock refuses a scalar in an array of bytes.
        encoding = "utf-8" if shape == (1,) and rng.random() < 0.95 else pick(rng, ENCODINGS)
        data = texts(rng.choice(values, shape), encoding)
        if name == "subject.weight" and rng.random() < 0.5:
            data = np.full(shape, 0.02, pick(rng, ["f8", "f4"]))
        file.pop(path, None)
        file[path] = data
        if rng.random() < 0.05:
            move_behind_link(file, path, rng)
    file.attrs["nwb_version"] = pick(rng, ["2.0.2", "2.2.5", "2.5.0", "2.6.0", "2.7.0", "2.10.0"])
    if "general/subject" in file and rng.random() < 0.1:
        move_behind_link(file, "general/subject", rng)


def move_behind_link(file, path, rng):
    """Leave a soft or external link in the object's place, or give it a second hard link."""
    kind = pick(rng, ["soft", "hard", "external"])
    # Of several links whose targets have one name, stock would keep only the last.
    name = path.rpartition("/")[2] + pick(rng, [""] * 5 + ["_moved"])
    new_path = f"/{pick(rng, ['aside', 'zone'])}/{rng.integers(2**30)}/{name}"
    if kind == "external":
        with h5py.File(f"{file.filename}.other", "a") as other:
            file.copy(path, other, new_path, expand_refs=False)
        del file[path]
        file[path] = h5py.ExternalLink(f"{file.filename}.other", new_path)
        return
    file[new_path] = file[path]
    if kind == "soft":
        del file[path]
        file[path] = h5py.SoftLink(new_path)


def write_table(file, path, rng, rows, with_categories=False):
    kind = "AlignedDynamicTable" if with_categories else "DynamicTable"
    table = TableWriter(
        file, path, rng.permutation(99)[:rows].astype(pick(rng, ["i8", "i4", "i8", "u1"])), kind
    )
    for name in rng.permutation(["a", "b", "c.d", "name", "é", "x_index"])[: rng.integers(5)]:
        lengths = [rng.integers(0, 3, rows)][: rng.integers(2)]
        if lengths and rng.random() < 0.3:
            lengths.append(rng.integers(0, 3, lengths[0].sum()))
        count = lengths[-1].sum() if lengths else rows
        kind = pick(rng, COLUMN_KINDS)
        index_dtype = pick(rng, ["u1", "u2", "u4", "u8", "i4", "i8", ">u4"])
        table.add(str(name), random_values(file, kind, count, rng), lengths, index_dtype)
        if kind == "region":
            mark(table.group[name], "DynamicTableRegion").attrs["table"] = file["analysis/to"].ref
    table.write_names(pick(rng, ENCODINGS))
    if with_categories:
        for name in ("p", "q"):
            write_table(file, f"{path}/{name}", rng, rows)
        table.group.attrs["categories"] = texts(["q", "p"], pick(rng, ENCODINGS))
    for _ in range(rng.integers(3)):
        disturb(file, table, rng)


def random_values(file, kind, count, rng):
    picks = rng.integers(0, 3, count)
    if kind == "text":
        return texts(np.array(["é", "", "xyz"])[picks], pick(rng, ENCODINGS))
    if kind == "reference":
        targets = [device.ref for device in file["general/devices"].values()]
        return np.array(targets, h5py.ref_dtype)[picks]
    if kind == "compound":
        return np.array([(i, i / 2) for i in picks], [("x", "u4"), ("weight", "f4")])
    if kind == "matrix":
        return rng.random((count, rng.integers(1, 3)))
    return picks.astype("i8" if kind == "region" else kind)


def disturb(file, table, rng):
    """Make one change of a kind that some writer makes, or that a script has made afterwards."""
    group, names = table.group, table.names
    members = [name for name in group if isinstance(group.get(name, getlink=True), h5py.HardLink)]
    if not members:
        return
    member = pick(rng, members)
    change = rng.integers(13)
    if change == 0:
        stray = pick(rng, ["text", 3, group[pick(rng, members)].ref, file["analysis/to"].ref])
        attribute = pick(rng, ["target", "table", "elements", "colnames", "categories"])
        if attribute not in group[member].attrs:
            group[member].attrs[attribute] = stray
    elif change == 1 and "categories" not in group.attrs:
        group.attrs["categories"] = texts([member, "p"], "utf-8")
    elif change == 2:
        untyped = group.create_dataset(
            f"stray{rng.integers(2**30)}", data=np.ones(table.rows, "u1")
        )
        untyped.attrs["target"] = group[member].ref
    elif change == 3:
        group.attrs["colnames"] = pick(rng, [np.zeros(0), h5py.Empty("f8"), "", texts([], "utf-8")])
    elif change == 4:
        group.attrs.pop(pick(rng, ["colnames", "categories"]), None)
    elif change == 5 and names:
        listed = pick(rng, [names[1:], names[::-1], names + names[:1], names[0], [*names, member]])
        group.attrs["colnames"] = texts(listed, pick(rng, ENCODINGS))
    elif change == 6:
        group.pop("id", None)
    elif change in (7, 8):
        move_behind_link(file, f"{group.name}/{member}", rng)
    elif change == 9:
        group[f"broken{rng.integers(2**30)}"] = h5py.SoftLink("/nowhere")
    elif change == 10:
        for key in ("neurodata_type", "namespace"):
            group[member].attrs[key] = texts(str(group[member].attrs.get(key)), "fixed ascii")
    elif change == 11 and member.endswith("_index"):
        group.move(member, f"offsets{rng.integers(2**30)}")
    elif change == 12:
        group[member].attrs.update({f"extra{i}": i for i in range(12)})


def link_ragged_columns(file, path, rng, rows):
    """Add columns that lie in other files, each at the same address there."""
    for name in ("lick", "poke"):
        lengths = rng.integers(0, 3, rows)
        with h5py.File(f"{file.filename}.{name}", "w") as other:
            TableWriter(other, "t", np.arange(rows)).add(name, rng.random(lengths.sum()), [lengths])
        for member in (name, f"{name}_index"):
            file[path][member] = h5py.ExternalLink(f"{file.filename}.{name}", f"/t/{member}")
    file[path].attrs["colnames"] = texts(["lick", "poke"], "utf-8")


def check_listing(listed, table, has_ids):
    """The table is there once, under whichever path its links leave it."""
    [row] = [
        row
        for path, row in listed.items()
        if "columns" in row and path.rpartition("/")[2] not in ("to", "p", "q")
    ]
    assert row.get("shape") == (len(table),) or not (has_ids or "shape" in row), (row, len(table))
    assert len(row["columns"]) == len(set(table.colnames)), (row, table.colnames)
    for name, stock_name in zip(row["columns"], dict.fromkeys(table.colnames), strict=True):
        # Without colnames, stock names a linked column after its target. The listing does not.
        assert stock_name in (name, "other"), (row, table.colnames)


def check(seed, folder):
    """Raises if a survey differs from stock. Returns whether stock could read the file."""
    rng, path = np.random.default_rng(seed), folder / f"{seed}.nwb"
    with empty_file(path) as file:
        if seed % 3 == 0:
            write_fields(file, rng)
        devices = [mark(file.create_group(f"general/devices/{n}"), "Device", "core") for n in "xyz"]
        target = TableWriter(file, "analysis/to", np.array([5, 3, 8]))
        target.add("v", texts(["p", "q", "r"], "utf-8"))
        target.add("refs", np.array([device.ref for device in devices], h5py.ref_dtype))
        target.write_names("utf-8")
        rows = pick(rng, [0, 1, 1, 2, 5, 5, 5])
        write_table(file, "acquisition/t", rng, rows, with_categories=rng.random() < 0.15)
        if rng.random() < 0.05:
            link_ragged_columns(file, "acquisition/t", rng, rows)
        if rng.random() < 0.1:
            move_behind_link(file, "acquisition/t", rng)
    with warnings.catch_warnings(), NWBHDF5IO(path) as io:
        warnings.simplefilter("ignore")
        listed = contents.listed(path)
        try:
            nwb = io.read()
            table = next(iter(nwb.acquisition.values()))
            for part in (table, *getattr(table, "category_tables", {}).values()):
                DynamicTable.to_dataframe(part)
        except Exception:
            for survey in (
                fastnwb.read_sessions,
                lambda f, **o: fastnwb.read_table(f, "acquisition/t", **o),
            ):
                survey(path, errors="skip")
            return False
        surveys.check_session(path, nwb)
        surveys.check_table(path, table, io, "acquisition/t")
        check_listing(listed, table, has_ids=io.manager.get_builder(table.id) is not None)
    return True


if __name__ == "__main__":
    sys.exit(long_run(__doc__, lambda seeds: failures_of(check, seeds)[0], most_failures=10))
