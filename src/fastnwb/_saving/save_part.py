"""The call `save_part`: its arguments, and the care that nothing is lost."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import uuid4

import h5py
import numpy as np
from hdmf.backends.hdf5 import HDF5IO
from pynwb import NWBHDF5IO

from fastnwb._common.errors import Errors, cause_of
from fastnwb._common.paths import close_paths, paths_of
from fastnwb._common.urls import display_name, is_url, names_dandi_asset
from fastnwb._engine.selection.axes import axis_of_rows, requested_indices
from fastnwb._engine.selection.row_runs import KeptRows
from fastnwb._opening.parts.choice import Choice, Entries
from fastnwb._opening.parts.faults import is_fault_of_medium
from fastnwb._patching.recorded_warnings import recording_warnings
from fastnwb._plugin.choosing import open_without_faulty_extensions, read_chosen
from fastnwb._plugin.io import FastNWBHDF5IO
from fastnwb._plugin.io_state import state_of
from fastnwb._plugin.url_opening import reporting_faults
from fastnwb._saving.channels import cut_channels
from fastnwb._saving.cutting import Cutting
from fastnwb._saving.draft import Draft, deferring_ctrl_c
from fastnwb._saving.places import Place, Places
from fastnwb._saving.seconds import cut_between
from fastnwb._saving.writing import PartWriter, tracks_order
from fastnwb._storage.zarr.detection import is_store
from fastnwb._tables.tables import parse_table_rows


def save_part(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    only: Entries | None = None,
    skip: Entries | None = None,
    rows: Mapping[str, Any] | None = None,
    between: tuple[float, float] | None = None,
    errors: Errors = "raise",
    storage_options: Mapping[str, object] | None = None,
    overwrite: bool = False,
) -> None:
    """Save some objects, rows or seconds of an NWB file as a valid NWB file of its own.

    Attributes, dtypes, filters, extension types and the cached schema come along, and data that is
    linked from other files is copied in. See :doc:`/saving`.

    Parameters
    ----------
    source : str or pathlib.Path
        An HDF5 file, by path or by URL.
    target : str or pathlib.Path
        The path of the new file.
    only, skip : str, class, or list of those, optional
        The objects to save and to leave out, as in `FastNWBHDF5IO.read`; all by default.
    rows : dict, optional
        The rows to keep of some tables. A key is the path of a table, or a name such as
        ``"units"``. A value is whatever selects rows of that table, such as a mask or a list.
    between : tuple of two floats, optional
        Each time series is cut to the samples that `read_between` gives for these seconds. Tables,
        and so spike times, are not cut by time, and nor are series whose frames are in other files.
    errors : {"raise", "skip"}, default "raise"
        With ``"skip"``, whatever pynwb cannot build is left out, with a warning.
    storage_options : dict, optional
        Options for the fsspec file system of a URL.
    overwrite : bool, default False
        Whether to replace an existing target.

    Raises
    ------
    FileExistsError
        If the target exists, without ``overwrite``.
    KeyError
        If an entry of ``only``, ``skip`` or ``rows`` matches nothing.
    ValueError
        If the source is a Zarr store, or the target is the source or a file that it links to. Also
        if cutting would leave anything pointing at a row or a sample that is dropped.

    Notes
    -----
    The file is written beside the target, and renamed once pynwb has opened it. After any error or
    Ctrl-C, the target is as it was.

    Examples
    --------
    >>> import fastnwb
    >>> fastnwb.save_part(
    ...     "session.nwb",
    ...     "small.nwb",
    ...     only=["units", "acquisition/lfp"],
    ...     rows={"units": [7, 2]},
    ...     between=(100, 110),
    ...     overwrite=True,
    ... )
    >>> with fastnwb.FastNWBHDF5IO("small.nwb") as io:
    ...     nwb = io.read()
    ...     lfp = nwb.acquisition["lfp"]
    ...     nwb.units.id[:].tolist(), lfp.data.shape, float(lfp.starting_time)
    ([7, 2], (10001, 16), 100.0)
    """
    source, target = os.fspath(source), os.fspath(target)
    _check_arguments(source, target, rows, between)
    _check_target(target, [source.rpartition("file://")[2]], overwrite)
    options = None if storage_options is None else dict(storage_options)
    choice = replace(Choice.of(only, skip), drops_emptied=True)
    if errors == "skip":
        io = open_without_faulty_extensions(FastNWBHDF5IO, path=source, storage_options=options)
    else:
        io = FastNWBHDF5IO(source, storage_options=options)
    with closing(io), reporting_faults(io), ExitStack() as stack:
        read_chosen(io, choice, errors, partial(NWBHDF5IO.read, io))
        state = state_of(io)
        assert state.file is not None
        assert state.root is not None
        places = stack.enter_context(closing(Places(io, state.file, state.root)))
        _check_target(target, _files_of(places), overwrite)
        cutting = Cutting(places)
        for name, key in (rows or {}).items():
            table = _table_named(name, places)
            cutting.cut_table(table, _kept_rows(io, table, key))
        if between is not None:
            cut_between(cutting, io, places, *between)
        cut_channels(cutting, places)
        cutting.finish()
        with _replacing(target, overwrite) as path:
            _write(places, cutting, path, target)
            _check_opens(path)


def _write(places: Places, cutting: Cutting, path: str, target: str) -> None:
    root = places.root.stored
    # Only the later format of objects holds attributes of more than 64 KiB.
    libver = ("v108", "v110") if h5py.h5o.get_info(root.id).hdr.version > 1 else None
    with Draft(path, target) as draft, deferring_ctrl_c(draft):
        # Whole chunks are written, so a cache for each dataset would only take memory.
        options = {"libver": libver, "track_order": tracks_order(root), "rdcc_nbytes": 0}
        with h5py.File(draft, "w", **options) as file:
            PartWriter(places, cutting.changes, file, draft.check).write()
            cutting.add_columns(file)
        draft.finish()


def _check_arguments(source: str, target: str, rows: object, between: Any) -> None:
    if is_store(source) or names_dandi_asset(source, ".zarr"):
        name = display_name(source) if is_url(source) else source
        raise ValueError(f"{name} is a Zarr store, and save_part takes only HDF5 files")
    if is_url(target):
        raise ValueError(f"the target must be a local path, not {display_name(target)}")
    if rows is not None and not isinstance(rows, Mapping):
        raise TypeError("rows must map tables to their rows, as in rows={'units': [0, 5]}")
    if between is not None:
        if np.shape(between) != (2,) or np.asarray(between).dtype.kind not in "iuf":
            raise TypeError(f"between must be (start, stop) in seconds, not {between!r}")
        if not between[0] <= between[1]:
            raise ValueError(f"between must not stop before it starts, as {between!r} does")


def _check_target(target: str, sources: Iterable[str], overwrite: bool) -> None:
    if os.path.exists(target):
        if any(os.path.exists(source) and os.path.samefile(source, target) for source in sources):
            raise ValueError(f"the target {target} is the source, or a file that it links to")
        if os.path.isdir(target):
            raise IsADirectoryError(f"the target {target} is a folder")
    if os.path.lexists(target) and not overwrite:
        raise FileExistsError(f"{target} exists; pass overwrite=True to replace it")
    if not os.path.isdir(os.path.dirname(os.path.realpath(target))):
        raise FileNotFoundError(f"the folder of the target {target} does not exist")


def _files_of(places: Places) -> Iterator[str]:
    """The files that hold what is saved, with those behind virtual and external datasets."""
    for home in places.homes.values():
        stored, name = home.stored, home.stored.file.filename
        yield name
        if isinstance(stored, h5py.Dataset):
            others = [other for other, *_ in stored.external or ()]
            if stored.is_virtual:
                others += [source.file_name for source in stored.virtual_sources()]
            yield from others
            yield from (os.path.join(os.path.dirname(name), other) for other in others)


def _table_named(name: str, places: Places) -> Place:
    tables = {path: e for path, e in places.by_path.items() if "DynamicTable" in e.types}
    path = f"/{name.strip('/')}"
    table = tables.get(path) or tables.get(paths_of([name.strip("/")])[0])
    if table is None or table.home is None:
        names = [path.lstrip("/") for path in tables]
        listed = ", ".join(close_paths(name, names) or names) or "none"
        raise KeyError(f"rows names {name!r}, which is no table that is saved; there are: {listed}")
    parent = places.by_path[table.home.path.rpartition("/")[0] or "/"]
    if "AlignedDynamicTable" in parent.types:
        raise ValueError(f"{table} is a category, which has the rows of {parent}; name that")
    return table.home


def _kept_rows(io: HDF5IO, table: Place, key: object) -> KeptRows:
    container = io.manager.construct(table.builder)
    rows = requested_indices(axis_of_rows(parse_table_rows(container, key), len(container)))
    if "id" not in table.members and not KeptRows.of(rows).is_all(len(rows)):
        raise ValueError(f"{table} is stored without ids, so its rows would lose theirs")
    return KeptRows.of(rows)


@contextmanager
def _replacing(target: str, overwrite: bool) -> Iterator[str]:
    """Yield a new path beside the target, whose file replaces it if the block succeeds."""
    final = os.path.realpath(target)
    draft = os.path.join(os.path.dirname(final), f".{uuid4().hex}.nwb.part")
    try:
        yield draft
        _check_target(target, [], overwrite)  # which may have come into being meanwhile
        if os.path.exists(final):
            shutil.copymode(final, draft)
        os.replace(draft, final)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def _check_opens(path: str) -> None:
    """Raise a ValueError unless pynwb builds the new file."""
    try:
        # The user has had its warnings already, for the source.
        with recording_warnings(), FastNWBHDF5IO(path, "r") as io:
            io.read()
    except Exception as error:
        if is_fault_of_medium(error):
            raise
        raise ValueError(f"pynwb would refuse this part: {cause_of(error)}") from error
