"""NWB files that are written with h5py, as writers other than pynwb store them."""

import io
from functools import cache

import h5py
import numpy as np
from pynwb import NWBHDF5IO

from tests.support.tables import new_file

ENCODINGS = ("utf-8", "utf-8", "ascii", "fixed ascii", "fixed utf-8")


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def texts(values, encoding):
    """A text, or an array of them, for h5py to store in one of the `ENCODINGS`."""
    raw = np.char.encode(np.asarray(values, str), "utf-8").astype("S")
    length = raw.itemsize if encoding.startswith("fixed") else None
    return np.array(raw, h5py.string_dtype(encoding.removeprefix("fixed "), length))


@cache
def _empty_bytes():
    buffer = io.BytesIO()
    with NWBHDF5IO(file=h5py.File(buffer, "w"), mode="w") as target:
        target.write(new_file(), cache_spec=False)
    return buffer.getvalue()


def empty_file(path):
    """A session without data or a cached schema, open for writing with h5py."""
    path.write_bytes(_empty_bytes())
    return h5py.File(path, "r+")


def mark(item, kind, namespace="hdmf-common"):
    item.attrs.update(neurodata_type=kind, namespace=namespace, description="")
    return item


class TableWriter:
    """Writes the group of a table."""

    def __init__(self, file, path, ids, kind="DynamicTable"):
        self.group, self.names, self.rows = mark(file.create_group(path), kind), [], len(ids)
        mark(self.group.create_dataset("id", data=ids), "ElementIdentifiers")

    def add(self, name, values, lengths=(), index_dtype="u4"):
        """``lengths`` are those of the ragged levels, from the outside in."""
        self.names.append(name)
        target = mark(self.group.create_dataset(name, data=values), "VectorData")
        for level in reversed(lengths):
            name += "_index"
            index = self.group.create_dataset(name, data=np.cumsum(level).astype(index_dtype))
            mark(index, "VectorIndex").attrs["target"] = target.ref
            target = index

    def write_names(self, encoding="utf-8"):
        self.group.attrs["colnames"] = texts(self.names, encoding)
