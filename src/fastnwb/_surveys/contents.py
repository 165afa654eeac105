"""What many files hold, as one frame: `read_contents`.

No schema is loaded, so a series and a table are known by what they store, whatever their type.
"""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from math import ceil, prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from h5py import h5l
from hdmf.backends.warnings import BrokenLinkWarning

from fastnwb._common.errors import Errors
from fastnwb._common.user_warnings import warn_user
from fastnwb._storage.hdf5.stored_objects import (
    TYPE_ATTRIBUTES,
    StoredObject,
    as_text,
    check_nwb,
    listed_names,
    looks_like_table,
    single,
    text_of,
)
from fastnwb._storage.locations import ReadOnlyFile
from fastnwb._surveys.listing import Files, ListedFile, list_files
from fastnwb._surveys.runner import URLS_IN_FLIGHT, printable, run_on_files
from fastnwb._surveys.store_objects import StoreObject
from fastnwb._surveys.surveyed_files import open_hdf5_or_store

# Tables that came close are looked for in this many files, which is two turns of the threads.
MAX_SEARCHED_FILES = 2 * URLS_IN_FLIGHT
# The cached schema has no typed objects.
SCHEMA_PREFIX = "specifications/"
# No other attribute of an HDF5 file is read, so none that h5py cannot read does any harm.
ATTRIBUTES = TYPE_ATTRIBUTES | {"nwb_version", "description", "notes", "colnames", "unit", "rate"}
# A series is left out if the link to one of these is broken, as its row would lack their facts.
DESCRIBED_FIELDS = ("data", "starting_time")

Item: TypeAlias = StoredObject | StoreObject


class ObjectRow(NamedTuple):
    """One typed object. The fields are the columns of `read_contents`."""

    type: str
    namespace: str | None = None
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    nbytes: int | None = None
    rate: float | None = None
    starting_time: float | None = None
    unit: str | None = None
    columns: tuple[str, ...] | None = None
    description: str | None = None


def read_contents(
    files: Files,
    *,
    storage_options: Mapping[str, object] | None = None,
    errors: Errors = "raise",
    executor: Executor | None = None,
) -> pd.DataFrame:
    """List the objects of many files in one frame, without building them.

    No schema is loaded either, so this also lists files that pynwb refuses.

    Parameters
    ----------
    files : str, path, iterable of them, or pandas.DataFrame
        A path, a URL, a local folder, a local pattern, the name of a dandiset, any iterable of
        paths, URLs and such names, or a frame from a survey. HDF5 files and Zarr stores may be
        mixed.
    storage_options : dict, optional
        Options for the fsspec file system of the URLs.
    errors : {"raise", "skip"}, default "raise"
        With ``"skip"``, files that cannot be read are left out, and one warning names them.
    executor : concurrent.futures.Executor, optional
        Reads the files, for instance on a cluster. By default, URLs are read on 16 threads, and
        local files one after another.

    Returns
    -------
    pandas.DataFrame
        A row for each object that has a type, but not for the file itself or the columns of a
        table. It is indexed by ``(file, path)``, with the path as ``only=`` and `read_table` take
        it. The columns are ``type``, ``namespace``, ``shape``, ``dtype``, ``nbytes``, ``rate``,
        ``starting_time``, ``unit``, ``columns`` and ``description``. A series has the shape of its
        data, and a table ``(rows,)``. What does not apply is missing.

    Raises
    ------
    FileNotFoundError
        If a file does not exist, or a folder, a pattern or a dandiset has none.
    OSError
        If a file cannot be read. The message names it, and the original error is the cause.

    Warns
    -----
    hdmf.backends.warnings.BrokenLinkWarning
        If an object of an HDF5 file is left out, since a link cannot be followed.

    Notes
    -----
    :doc:`/first-look` describes each column, and how links are listed.

    Examples
    --------
    >>> import fastnwb
    >>> contents = fastnwb.read_contents("session.nwb").loc["session.nwb"]
    >>> contents.loc["acquisition/lfp", ["type", "dtype", "unit"]].tolist()
    ['ElectricalSeries', 'int16', 'volts']
    >>> contents.loc["units", "shape"]
    (40,)
    """
    results = run_on_files(ListObjects(), list_files(files, storage_options), errors, executor)
    names = [name for name, objects in results for _ in objects]
    paths = [path for _, objects in results for path in objects]
    rows = [row for _, objects in results for row in objects.values()]
    # The dtypes are the same whichever values are missing. Text gets the dtype that pandas infers.
    text = pd.Series([""]).dtype
    dtypes: dict[str, Any] = {"shape": object, "columns": object, "nbytes": "Int64"}
    dtypes |= {"rate": float, "starting_time": float}
    columns = {
        name: pd.Series([row[number] for row in rows], dtype=dtypes.get(name, text))
        for number, name in enumerate(ObjectRow._fields)
    }
    levels = [pd.Index(level, dtype=text) for level in (names, paths)]
    return pd.DataFrame(columns).set_axis(pd.MultiIndex.from_arrays(levels, names=["file", "path"]))


def table_paths(files: Sequence[ListedFile], executor: Executor | None) -> list[str]:
    """The paths of the tables in some of the files, for a message. A fault leaves it empty."""
    paths: list[str] = []
    # The caller has a message to give, which an error about another object must not replace.
    with suppress(OSError):
        sample = files[:: ceil(len(files) / MAX_SEARCHED_FILES)]
        for _, objects in run_on_files(ListObjects(), sample, "raise", executor):
            paths += [path for path, row in objects.items() if row.columns is not None]
    return paths


class ListObjects:
    """The `FileTask` that describes the typed objects of a file, in the order of their paths."""

    @contextmanager
    def open(self, file: ListedFile) -> Iterator[Item]:
        with open_hdf5_or_store(file, ["**"], load_namespaces=False) as opened:
            yield (
                opened.root()
                if isinstance(opened, ReadOnlyFile)
                else StoreObject(opened.read_builder())
            )

    def __call__(self, file: Item, name: str) -> dict[str, ObjectRow]:
        if _type_of(file) is None:  # a faulty file may lack its version, and is still listed
            check_nwb(file.attributes(ATTRIBUTES))
        objects = (
            file.objects_below() if isinstance(file, StoreObject) else _objects_below(file, name)
        )
        return dict(sorted(_rows(file, objects), key=lambda found: found[0].split("/")))


def _objects_below(root: StoredObject, file_name: str) -> Iterator[tuple[str, StoredObject]]:
    """The objects of an HDF5 file by path, but not at soft links. Warns of broken links."""
    for path, group, name, kind in root.walk():
        is_soft = kind == h5l.TYPE_SOFT
        if is_soft and name not in DESCRIBED_FIELDS:
            continue
        member = group.member(name)
        if member is None:
            message = f"{path!r} is left out of {printable(file_name)}: {group.why_broken(name)}"
            warn_user(message, BrokenLinkWarning)
        elif not is_soft:
            yield path, member


def _rows(root: Item, objects: Iterator[tuple[str, Item]]) -> Iterator[tuple[str, ObjectRow]]:
    """The path and the row of each typed object, once however many links lead to it."""
    seen = {root.identity}
    # A group comes before its members, so its row is known by then.
    columns_of: dict[str, set[str]] = {}
    for path, item in objects:
        parent, _, name = path.rpartition("/")
        # The name alone settles most, which saves reading their headers.
        if parent in columns_of and (name in columns_of[parent] or item.is_dataset):
            continue
        if path.startswith(SCHEMA_PREFIX) or item.identity in seen:
            continue
        if "neurodata_type" in item.attributes(ATTRIBUTES) and (row := _describe(item)):
            seen.add(item.identity)
            if row.columns is not None:
                columns_of[path] = set(row.columns)
            yield path, row


def _describe(item: Item) -> ObjectRow | None:
    """The row of an object, or None if a link to one of its `DESCRIBED_FIELDS` is broken."""
    attributes = item.attributes(ATTRIBUTES)
    namespace = text_of(attributes, "namespace")
    row = ObjectRow(_type_of(item) or "", namespace, description=_description(item))
    if item.is_dataset:
        return _with_array(row, item)
    ids = _dataset(item, "id")
    if looks_like_table(attributes) or _type_of(ids) == "ElementIdentifiers":
        columns = _columns(item)
        return row._replace(shape=_table_shape(item, ids, columns), columns=columns)
    if any(name in item.links() and item.member(name) is None for name in DESCRIBED_FIELDS):
        return None
    data, start = _dataset(item, "data"), _dataset(item, "starting_time")
    if start:
        rate = _number(start.attributes(ATTRIBUTES).get("rate"))
        row = row._replace(rate=rate, starting_time=_number(start.single_value()))
    # A collection may hold an object of its own that is named "data".
    if data and (_type_of(data) is None or start or "timestamps" in item.links()):
        row = _with_array(row, data)
    return row


def _with_array(row: ObjectRow, dataset: Item) -> ObjectRow:
    """The row with the shape, the dtype, the size in memory and the unit of a dataset."""
    dtype, shape = dataset.describe()
    row = row._replace(shape=shape, unit=text_of(dataset.attributes(ATTRIBUTES), "unit"))
    if dtype is None:
        return row
    nbytes = None if shape is None else prod(shape) * dtype.itemsize
    # Chunks that were never written let a dataset claim more than the column's integers can hold.
    nbytes = nbytes if nbytes is not None and nbytes <= np.iinfo(np.int64).max else None
    return row._replace(dtype=str(dtype), nbytes=nbytes)


def _columns(table: Item) -> tuple[str, ...]:
    """The names of the columns. pynwb stores none for a table without rows, and infers them."""
    names = listed_names(table.attributes(ATTRIBUTES))
    if not names:
        links = table.links()
        # As in hdmf, links come last.
        order = sorted(links, key=lambda name: getattr(links[name], "address", 0) is None)
        types = {name: _type_of(_dataset(table, name)) for name in order if name != "id"}
        names = [name for name, kind in types.items() if kind not in (None, "VectorIndex")]
    return tuple(names)


def _table_shape(table: Item, ids: Item | None, columns: Sequence[str]) -> tuple[int, ...] | None:
    """``(rows,)``. Without ids, hdmf goes by a column, or by its outermost index."""
    dataset = ids
    if ids is None:
        if not columns:  # any subtype may have categories, and so rows
            is_empty = _type_of(table) == "DynamicTable" and "id" not in table.links()
            return (0,) if is_empty else None
        name = columns[0]
        indexes = [n for n in table.links() if _type_of(_dataset(table, n)) == "VectorIndex"]
        broken = [n for n in table.links() if table.member(n) is None]
        while f"{name}_index" in indexes + broken:
            name += "_index"
        # An index with any other name may be this column's too.
        is_certain = all(index.endswith("_index") for index in indexes)
        dataset = _dataset(table, name) if is_certain else None
    shape = dataset.describe()[1] if dataset else None
    return shape[:1] if shape else None


def _description(item: Item) -> str | None:
    """An object's description. Some types store it as a dataset, and ScratchData as "notes"."""
    attributes = item.attributes(ATTRIBUTES)
    if "description" in attributes or item.is_dataset:
        return text_of(attributes, "description" if "description" in attributes else "notes")
    stored = _dataset(item, "description")
    value = single(stored.single_value()) if stored and _type_of(stored) is None else None
    return as_text(value) if isinstance(value, (str, bytes)) else None


def _dataset(group: Item, name: str) -> Item | None:
    member = group.member(name) if name in group.links() else None
    return member if member and member.is_dataset else None


def _type_of(item: Item | None) -> str | None:
    return text_of(item.attributes(ATTRIBUTES), "neurodata_type") if item else None


def _number(value: object) -> float | None:
    value = single(value)
    return float(value) if isinstance(value, (int, float, np.integer, np.floating)) else None
