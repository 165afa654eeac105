"""What many files hold, as one frame: `read_contents`.

No schema is loaded, so a series and a table are known by what they store, whatever their type.
"""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, suppress
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastnwb._errors import Errors
from fastnwb._surveys.hdf5_objects import column_names
from fastnwb._surveys.listing import Files, ListedFile, list_files
from fastnwb._surveys.runner import URLS_IN_FLIGHT, run_on_files
from fastnwb._surveys.stored_objects import StoredFile, StoredObject, open_objects

# Tables that came close are looked for in this many files, which is two turns of the threads.
MAX_SEARCHED_FILES = 2 * URLS_IN_FLIGHT
# The cached schema has no typed objects.
SCHEMA_PREFIX = "specifications/"


class Entry(NamedTuple):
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
        If a link of an HDF5 file cannot be followed.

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
    results = run_on_files(ListEntries(), list_files(files, storage_options), errors, executor)
    names = [name for name, entries in results for _ in entries]
    paths = [path for _, entries in results for path in entries]
    rows = [entry for _, entries in results for entry in entries.values()]
    # The dtypes are the same whichever values are missing. Text gets the dtype that pandas infers.
    text = pd.Series([""]).dtype
    dtypes: dict[str, Any] = {"shape": object, "columns": object, "nbytes": "Int64"}
    dtypes |= {"rate": float, "starting_time": float}
    columns = {
        name: pd.Series([row[number] for row in rows], dtype=dtypes.get(name, text))
        for number, name in enumerate(Entry._fields)
    }
    levels = [pd.Index(level, dtype=text) for level in (names, paths)]
    return pd.DataFrame(columns).set_axis(pd.MultiIndex.from_arrays(levels, names=["file", "path"]))


def table_paths(files: Sequence[ListedFile], executor: Executor | None) -> list[str]:
    """The paths of the tables in some of the files, for a message. A fault leaves it empty."""
    paths: list[str] = []
    # The caller has a message to give, which an error about another object must not replace.
    with suppress(OSError):
        sample = files[:: ceil(len(files) / MAX_SEARCHED_FILES)]
        for _, entries in run_on_files(ListEntries(), sample, "raise", executor):
            paths += [path for path, entry in entries.items() if entry.columns is not None]
    return paths


class ListEntries:
    """The `FileTask` that describes the typed objects of a file, in the order of their paths."""

    def open(self, file: ListedFile) -> AbstractContextManager[StoredFile]:
        return open_objects(file)

    def __call__(self, file: StoredFile, name: str) -> dict[str, Entry]:
        # Either attribute will do, as a faulty file may lack one. NWB 1 has neither.
        if file[""].attributes.keys().isdisjoint(("neurodata_type", "nwb_version")):
            raise OSError("it is no NWB file of version 2 or later")
        return dict(sorted(_entries(file), key=lambda found: found[0].split("/")))


def _entries(file: StoredFile) -> Iterator[tuple[str, Entry]]:
    """The path and the entry of each typed object, once however many links lead to it."""
    seen = {file[""].identity}
    # A group comes before its members, so its entry is known by then.
    columns_of: dict[str, set[str]] = {}
    for path, item in file.items():
        parent, _, name = path.rpartition("/")
        # The name alone settles most, which saves reading their headers.
        if parent in columns_of and (name in columns_of[parent] or item.is_dataset):
            continue
        if path.startswith(SCHEMA_PREFIX) or item.identity in seen:
            continue
        if "neurodata_type" not in item.attributes:
            continue
        seen.add(item.identity)
        entry = _describe(item)
        if entry is None:
            continue
        if entry.columns is not None:
            columns_of[path] = set(entry.columns)
        yield path, entry


def _describe(item: StoredObject) -> Entry | None:
    """The entry of an object, or None if a link to its data or its start is broken."""
    attributes = item.attributes
    entry = Entry(
        type=_text(attributes["neurodata_type"]) or "",
        namespace=_text(attributes.get("namespace")),
        description=_description(item),
    )
    if item.is_dataset:
        return _with_array(entry, item)
    ids = _dataset(item, "id")
    # Without a schema, a subtype is known as a table only by what it holds.
    is_table = "colnames" in attributes or entry.type in ("DynamicTable", "AlignedDynamicTable")
    if is_table or _type_of(ids) == "ElementIdentifiers":
        columns = _columns(item)
        return entry._replace(shape=_table_shape(item, ids, columns), columns=columns)
    members = {name: item.member(name) for name in ("data", "starting_time") if name in item.names}
    if None in members.values():
        return None
    data, start = (
        m if m and m.is_dataset else None for m in map(members.get, ("data", "starting_time"))
    )
    if start:
        rate = _number(start.attributes.get("rate"))
        entry = entry._replace(rate=rate, starting_time=_number(start.single_value()))
    # A collection may hold an object of its own that is named "data".
    if data and (_type_of(data) is None or start or "timestamps" in item.names):
        entry = _with_array(entry, data)
    return entry


def _with_array(entry: Entry, dataset: StoredObject) -> Entry:
    """The entry with the shape, the dtype, the size and the unit of a dataset."""
    shape, dtype, nbytes = dataset.array()
    # Chunks that were never written let a dataset claim more than the column's integers can hold.
    nbytes = nbytes if nbytes is not None and nbytes <= np.iinfo(np.int64).max else None
    unit = _text(dataset.attributes.get("unit"))
    return entry._replace(shape=shape, dtype=dtype, nbytes=nbytes, unit=unit)


def _columns(table: StoredObject) -> tuple[str, ...]:
    """The names of the columns. pynwb stores none for a table without rows, and infers them."""
    names = column_names(table.attributes.get("colnames"))
    if not names:
        types = {name: _type_of(_dataset(table, name)) for name in table.names if name != "id"}
        names = [name for name, kind in types.items() if kind not in (None, "VectorIndex")]
    return tuple(map(_valid_text, names))


def _table_shape(
    table: StoredObject, ids: StoredObject | None, columns: Sequence[str]
) -> tuple[int, ...] | None:
    """``(rows,)``. Without ids, hdmf goes by a column, or by its outermost index."""
    dataset = ids
    if ids is None:
        if not columns:  # any subtype may have categories, and so rows
            return (0,) if _type_of(table) == "DynamicTable" else None
        name = columns[0]
        indexes = [n for n in table.names if _type_of(_dataset(table, n)) == "VectorIndex"]
        while f"{name}_index" in indexes:
            name += "_index"
        # An index with any other name may be this column's too.
        is_certain = all(index.endswith("_index") for index in indexes)
        dataset = _dataset(table, name) if is_certain else None
    shape = dataset.array().shape if dataset else None
    return shape[:1] if shape else None


def _description(item: StoredObject) -> str | None:
    """An object's description. Some types store it as a dataset, and ScratchData as "notes"."""
    if "description" in item.attributes:
        return _text(item.attributes["description"])
    if item.is_dataset:
        return _text(item.attributes.get("notes"))
    stored = _dataset(item, "description")
    return _text(stored.single_value()) if stored and _type_of(stored) is None else None


def _dataset(group: StoredObject, name: str) -> StoredObject | None:
    member = group.member(name)
    return member if member and member.is_dataset else None


def _type_of(item: StoredObject | None) -> str | None:
    return _text(item.attributes.get("neurodata_type")) if item else None


def _single(value: object) -> object:
    """The value itself. MatNWB and Igor store a scalar as an array of one element."""
    if isinstance(value, (np.ndarray, list)):
        items = np.ravel(value)
        return items[0] if len(items) == 1 else None
    return value


def _number(value: object) -> float | None:
    value = _single(value)
    return float(value) if isinstance(value, (int, float, np.integer, np.floating)) else None


def _text(value: object) -> str | None:
    value = _single(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return _valid_text(value) if isinstance(value, str) else None


def _valid_text(text: str) -> str:
    """The text with escapes for bytes that are not UTF-8, which pandas' strings cannot hold."""
    return text.encode(errors="backslashreplace").decode()
