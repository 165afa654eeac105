"""The call `save_part`: its arguments, its steps, and what it tells the user."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

import h5py
import numpy as np
from hdmf.backends.hdf5 import HDF5IO
from pynwb import NWBHDF5IO

from fastnwb._common.errors import Errors, cause_of, escaped
from fastnwb._common.urls import display_name, is_url, names_dandi_asset
from fastnwb._common.user_warnings import warn_user
from fastnwb._engine.selection.axes import Array
from fastnwb._opening.hdmf_private import file_of
from fastnwb._opening.parts.choice import Choice, Entries
from fastnwb._opening.parts.faults import is_fault_of_medium
from fastnwb._patching.recorded_warnings import recording_warnings
from fastnwb._plugin.choosing import open_without_faulty_extensions, read_chosen
from fastnwb._plugin.io import FastNWBHDF5IO
from fastnwb._plugin.io_state import state_of
from fastnwb._plugin.url_opening import reporting_faults
from fastnwb._saving.draft import Draft, deferring_ctrl_c
from fastnwb._saving.media import redirected_media
from fastnwb._saving.part import Part
from fastnwb._saving.places import Place, Places
from fastnwb._saving.provenance import choice_in_words, new_object_ids, own_fields
from fastnwb._saving.source_files import SourceFiles, files_behind, linked_files, local_paths
from fastnwb._saving.target import check_target, replacing
from fastnwb._saving.vocabulary import remaining_terms
from fastnwb._saving.writing import PartWriter, mended_texts, tracks_order
from fastnwb._storage.hdf5.metadata.links import BrokenLinkError
from fastnwb._storage.zarr.detection import is_store

# HDF5's oldest format that holds attributes of any size, and a newer one where a type needs it.
LIBVER = ("v108", "latest")


def save_part(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    only: Entries | None = None,
    skip: Entries | None = None,
    rows: Mapping[str, Any] | None = None,
    between: tuple[float, float] | None = None,
    identifier: str | None = None,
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
        ``"units"``. A value is whatever selects rows of that table, such as a mask, a list of
        positions, or a frame, which means the rows with its ids. They are saved in that order.
        The channels, ROIs or bands that the rows label are cut in each series too.
    between : tuple of two floats, optional
        The seconds to keep, with both ends. Series, spikes and events are cut to them. Epochs,
        invalid times and ``obs_intervals`` are clipped, and trials are kept if wholly inside. A
        table of intervals or events that ``rows`` names keeps just those rows, so
        ``rows={"trials": slice(None)}`` keeps it whole. Templates and external videos stay whole.
    identifier : str, optional
        The identifier of the new file; a random UUID by default.
    errors : {"raise", "skip"}, default "raise"
        With ``"skip"``, whatever pynwb cannot build or reach is left out, with a warning.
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
    OSError
        If chosen data is in a file that cannot be reached, or the source changes meanwhile.
    ValueError
        If the source is a Zarr store, or the target is the source or a file that it links to. Also
        if nothing was recorded ``between`` the two times, if something needs a row that is dropped,
        or if nothing tells how to cut a series.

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
    _check_arguments(source, target, rows, between, identifier)
    files = SourceFiles(local_paths(source))
    check_target(target, files, overwrite=True)
    for path in files:
        check_target(target, linked_files(path, os.path.exists(target)), overwrite=True)
    check_target(target, [], overwrite)
    choice = replace(Choice.of(only, skip), for_saving=True)
    with ExitStack() as stack, files.blaming_changes():
        io = stack.enter_context(closing(_open(source, errors, storage_options)))
        stack.enter_context(reporting_faults(io))
        _read(io, choice, errors)
        part = stack.enter_context(closing(Part(io)))
        files.add(_files_of(part.places))
        check_target(target, files, overwrite)
        part.cut(rows or {}, between)
        places, cutting, left_out = part.places, part.cutting, state_of(io).left_out
        new_ids = new_object_ids(places, cutting.cut_objects())
        chosen = choice_in_words(choice, part.rows, between)
        texts = mended_texts(places)
        texts |= own_fields(places, source, identifier, chosen, cutting.left_whole, left_out)
        texts |= redirected_media(places, source, target)
        texts |= remaining_terms(places, cutting, new_ids)
        state_of(io).warn_of_left_out()
        _warn_of_surplus(part)
        with replacing(target, files, overwrite) as path:
            _write(part, texts, new_ids, path, target)
            files.check_unchanged()
            _check_opens(path)


def _open(source: str, errors: Errors, storage_options: Mapping[str, object] | None) -> HDF5IO:
    options = None if storage_options is None else dict(storage_options)
    if errors == "skip":
        return open_without_faulty_extensions(FastNWBHDF5IO, path=source, storage_options=options)
    return FastNWBHDF5IO(source, storage_options=options)


def _read(io: HDF5IO, choice: Choice, errors: Errors) -> None:
    """Read what is chosen. Where a plain read leaves out what it cannot reach, this raises."""
    file, state = file_of(io), state_of(io)
    if isinstance(file, h5py.File) and file.mode != "r":
        raise ValueError(
            f"{file.filename} is open for writing; close it before saving a part of it"
        )
    state.has_warned = True  # until all that is left out is known
    try:
        read_chosen(io, choice, errors, partial(NWBHDF5IO.read, io))
    except BrokenLinkError:
        if errors == "skip" or not state.broken_links:
            raise
    state.has_warned = False
    if state.broken_links and errors != "skip":
        lines = [f"{path[1:]}: {cause}" for path, cause in state.broken_links.items()]
        heading = f"cannot save a part of {state.name}, which has these broken links:"
        advice = "To save the rest, pass errors='skip'"
        raise BrokenLinkError("\n  ".join(map(escaped, [heading, *lines, advice])))


def _warn_of_surplus(part: Part) -> None:
    """Tell the user of all that the part has beyond what was asked for."""
    if series := dict(sorted(part.unasked_series().items())):
        lines = [f"{path[1:]}: {nbytes:,} bytes uncompressed" for path, nbytes in series.items()]
        heading = "these series are saved too, since what was chosen refers to them:"
        advice = f"To leave them out, pass skip={[path[1:] for path in series]}"
        warn_user("\n  ".join(map(escaped, [heading, *lines, advice])))
    if whole := ", ".join(map(str, part.cutting.left_whole)):
        warn_user(escaped(f"these cannot be cut safely, and are saved whole: {whole}"))


def _write(
    part: Part, texts: Mapping[str, Array], new_ids: Mapping[Place, str], path: str, target: str
) -> None:
    track_order = tracks_order(part.places.root.stored)
    with Draft(path, target) as draft, deferring_ctrl_c(draft):
        # Whole chunks are written, so a cache for each dataset would only take memory.
        with h5py.File(draft, "w", libver=LIBVER, track_order=track_order, rdcc_nbytes=0) as file:
            PartWriter(part.places, part.cutting.changes, texts, file, draft.check).write(new_ids)
            part.cutting.write_additions(file)
        draft.finish()


def _check_arguments(
    source: str, target: str, rows: object, between: Any, identifier: object
) -> None:
    if is_store(source) or names_dandi_asset(source, ".zarr"):
        name = display_name(source) if is_url(source) else source
        raise ValueError(f"{name} is a Zarr store, and save_part takes only HDF5 files")
    if is_url(target):
        raise ValueError(f"the target must be a local path, not {display_name(target)}")
    if rows is not None and not isinstance(rows, Mapping):
        raise TypeError("rows must map tables to their rows, as in rows={'units': [0, 5]}")
    if not isinstance(identifier, str | None):
        raise TypeError(f"identifier must be text, not {identifier!r}")
    if identifier == "":
        raise ValueError("identifier must not be empty")
    if between is not None:
        if np.shape(between) != (2,) or np.asarray(between).dtype.kind not in "iuf":
            raise TypeError(f"between must be (start, stop) in seconds, not {between!r}")
        if not between[0] <= between[1]:
            raise ValueError(f"between must not stop before it starts, as {between!r} does")


def _files_of(places: Places) -> Iterator[str]:
    """The other files that hold what is saved, with those behind virtual and external datasets."""
    for home in places.homes.values():
        if home.stored.id.fileno != places.file_number:
            yield home.stored.file.filename
        if isinstance(home.stored, h5py.Dataset):
            yield from files_behind(home.stored)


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
