"""Check that the values which a dataset keeps in other files are really there.

HDF5 silently gives the fill value for a source of a virtual dataset that it cannot open, and zeros
beyond the end of a file of external storage. A source's chunks are checked as a dataset's own are.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple, NoReturn

import h5py.h5i as h5i
import numpy as np
from h5py import h5d, h5f, h5p, h5s

from fastnwb._engine.arrays.read_errors import DamagedChunkError, UnreadableError
from fastnwb._engine.planning.layout import Medium
from fastnwb._engine.selection.axes import Axis, Stride, from_runs
from fastnwb._storage.hdf5.chunk_lengths import ChunkLengths, lengths_of_source
from fastnwb._storage.hdf5.file_info import FileInfo
from fastnwb._storage.hdf5.h5dread import MemoryType

# What a virtual dataset calls its own file.
OWN_FILE = "."
# Virtual datasets may be made of others this many levels deep. HDF5 crashes on a cycle.
MAX_LEVELS = 16


def is_stored_elsewhere(dataset: h5d.DatasetID) -> bool:
    """Whether a dataset is virtual, or has its values in external files."""
    if dataset.get_offset() is not None:  # which is quicker to ask
        return False
    creation = dataset.get_create_plist()
    return bool(creation.get_layout() == h5d.VIRTUAL or creation.get_external_count())


def read_scalar(dataset: h5d.DatasetID, dtype: np.dtype[Any], file: FileInfo) -> object:
    """Read a dataset without dimensions. Raises an OSError if its value is in a missing file."""
    try:
        if is_stored_elsewhere(dataset):
            creation = dataset.get_create_plist()
            check_reach(creation, file.medium)
            check_external_storage(dataset)
            if creation.get_layout() == h5d.VIRTUAL:
                VirtualSources(lambda: dataset, file.path, file.medium).check(())
    except UnreadableError as error:
        path = os.fsdecode(h5i.get_name(dataset))
        raise OSError(f"cannot read {path} from {file.name}: {error}") from None
    scalar = np.zeros((), dtype)
    dataset.read(h5s.ALL, h5s.ALL, scalar, MemoryType.of(dtype).type_id)
    return scalar[()]


def check_reach(creation: h5p.PropDCID, medium: Medium) -> None:
    """Raise if a dataset has values in other files, and HDF5 would look in the wrong place."""
    # HDF5 opens a source through the same stream, and external storage from the local disk.
    if creation.get_layout() == h5d.VIRTUAL and medium != "local":
        for name in map(creation.get_virtual_filename, range(creation.get_virtual_count())):
            if name != OWN_FILE:
                _refuse_out_of_reach(f"other files, such as {name!r}")
    elif medium == "url" and creation.get_external_count():
        _refuse_out_of_reach(f"other files, such as {os.fsdecode(creation.get_external(0)[0])!r}")


def _refuse_out_of_reach(place: str) -> NoReturn:
    raise UnreadableError(
        f"its data is in {place}, which HDF5 cannot reach from there; download the files "
        "together, and open this one by its path"
    )


def check_external_storage(dataset: h5d.DatasetID) -> None:
    """Raise if a file of a dataset's external storage is missing or too short."""
    creation = dataset.get_create_plist()
    folder = dataset.get_access_plist().get_efile_prefix()
    bytes_left = prod(dataset.shape) * dataset.get_type().get_size()
    for name, offset, size in map(creation.get_external, range(creation.get_external_count())):
        path, size = os.fsdecode(os.path.join(folder, name)), min(size, bytes_left)
        bytes_left -= size
        if size and not (os.path.isfile(path) and os.path.getsize(path) >= offset + size):
            raise UnreadableError(
                f"its values are in {os.path.abspath(path)!r}, which is missing or too short; "
                "put the whole file there"
            )


class _Source(NamedTuple):
    """A source that is there. Its chunks, or its own sources, are checked as reads come to them."""

    guard: "ChunkLengths | VirtualSources"
    # The bounds of what is taken from it.
    taken: list[Stride]
    # For each of its axes that is longer than 1 there, the virtual axis that it fills in order.
    # None unless it fills a plain box of the same shape.
    virtual_dims: dict[int, int] | None


class VirtualSources:
    """The sources of a virtual dataset. Each is checked before the first read that may need it.

    ``location`` is the absolute path of the dataset's file. No source is held between reads, as
    that would keep its file open.
    """

    def __init__(
        self,
        open_dataset: Callable[[], h5d.DatasetID],
        location: str,
        medium: Medium,
        level: int = 0,
    ) -> None:
        if level > MAX_LEVELS:
            raise UnreadableError(f"its sources form a cycle, or go over {MAX_LEVELS} levels deep")
        self._open_dataset, self._location, self._level = open_dataset, location, level
        dataset = open_dataset()
        self._medium, self._creation = medium, dataset.get_create_plist()
        count = self._creation.get_virtual_count()
        self._is_unchecked = np.ones(count, bool)
        self._guarded: dict[int, _Source] = {}
        # The lowest and the highest index that each source fills, along each axis.
        self._bounds = np.zeros((count, 2, dataset.rank), np.int64)
        for number in range(count):
            space = self._creation.get_virtual_vspace(number)
            if _is_unlimited(space):  # if it is missing, the dataset just seems shorter
                self._check_source(number)
                self._bounds[number, 1] = np.iinfo(np.int64).max
            elif dataset.rank:
                self._bounds[number] = space.get_select_bounds() or -1

    @property
    def is_done(self) -> bool:
        return not self._is_unchecked.any()

    def check(self, axes: Sequence[Axis]) -> None:
        """Raise an `UnreadableError` if a source within the bounds of the selection is missing."""
        starts_before = self._bounds[:, 0] < [axis.stop for axis in axes]
        ends_after = self._bounds[:, 1] >= [axis.first for axis in axes]
        is_needed = (starts_before & ends_after).all(axis=1)
        for number in np.flatnonzero(self._is_unchecked & is_needed).tolist():
            if number not in self._guarded:
                self._check_source(number)
            if source := self._guarded.get(number):
                self._run_guard(number, source, axes)

    def _run_guard(self, number: int, source: _Source, axes: Sequence[Axis]) -> None:
        """Run a source's guard on what the selection takes from it."""
        taken: list[Axis] = list(source.taken)
        for dim, virtual_dim in (source.virtual_dims or {}).items():
            firsts, counts = axes[virtual_dim].cover(0).runs()
            firsts = firsts - self._bounds[number, 0, virtual_dim]
            starts, stops = np.clip([firsts, firsts + counts], 0, taken[dim].count)
            taken[dim] = from_runs(starts + taken[dim].first, stops - starts)
        try:
            if all(axis.count for axis in taken):
                source.guard.check(taken)
        except DamagedChunkError as error:
            (origin, cause), (file_name, path) = error.args, self._names(number)
            raise UnreadableError(
                f"it is a virtual dataset, and the chunk at {origin} of {path!r} in its source "
                f"{file_name!r} cannot be read: {cause}"
            ) from None
        self._is_unchecked[number] = not source.guard.is_done

    def _check_source(self, number: int) -> None:
        """Raise unless the source is there, and note what is left to check as it is read."""
        dataset = self._open_dataset()  # while it is held, its file keeps one number
        source = self._open_source(number)
        creation, selected = source.get_create_plist(), self._creation.get_virtual_srcspace(number)
        file_name, path = self._names(number)
        is_own = source.fileno == dataset.fileno
        if self._medium != "local" and not is_own:
            _refuse_out_of_reach(f"the file that the link {path!r} leads to")
        check_reach(creation, self._medium)
        if _ends_early(source, selected):
            raise UnreadableError(
                f"it is a virtual dataset, and {path!r} in its source {file_name!r} is too short"
            )
        open_source = partial(self._open_source, number)
        guard: ChunkLengths | VirtualSources | None
        if creation.get_layout() == h5d.VIRTUAL:
            location = self._location if is_own else os.path.abspath(h5f.get_name(source))
            guard = VirtualSources(
                open_source, os.fsdecode(location), self._medium, self._level + 1
            )
        else:
            check_external_storage(source)
            guard = lengths_of_source(source, open_source)
        if guard is not None:
            taken = _bounds_taken(source, selected)
            dims = _virtual_dims(taken, selected, self._creation.get_virtual_vspace(number))
            self._guarded[number] = _Source(guard, taken, dims)
        self._is_unchecked[number] = number in self._guarded

    def _names(self, number: int) -> tuple[str, str]:
        """Return the name of a source's file, and its path there."""
        file_name = self._creation.get_virtual_filename(number)
        return _first_name(file_name), _first_name(self._creation.get_virtual_dsetname(number))

    def _open_source(self, number: int) -> h5d.DatasetID:
        file_name, path = self._names(number)
        file = self._open(file_name)
        if file is None:
            raise UnreadableError(
                f"it is a virtual dataset whose source {file_name!r} is missing or cannot be "
                "opened; put that file beside this one, and close it in any program that writes it"
            )
        try:
            return h5d.open(file, path.encode())
        except KeyError:
            raise UnreadableError(
                f"it is a virtual dataset, and its source {file_name!r} has no dataset {path!r}"
            ) from None

    def _open(self, name: str) -> h5f.FileID | None:
        """Open a source file as HDF5 will: in the same places, and with the same properties."""
        dataset = self._open_dataset()
        own = h5i.get_file_id(dataset)
        if name == OWN_FILE:
            return own
        for path in self._places(name, dataset):
            try:
                return h5f.open(os.fsencode(path), own.get_intent(), own.get_access_plist())
            except OSError:
                continue
        return None

    def _places(self, name: str, dataset: h5d.DatasetID) -> Iterator[str]:
        """Yield the paths at which HDF5 looks for a source, in its order."""
        if os.path.isabs(name):
            yield name
            name = os.path.basename(name)
        prefixes = os.environ.get("HDF5_VDS_PREFIX", "").split(os.pathsep)
        prefixes.append(os.fsdecode(dataset.get_access_plist().get_virtual_prefix()))
        yield from (os.path.join(prefix, name) for prefix in prefixes if prefix)
        yield os.path.join(os.path.dirname(self._location), name)
        yield name
        yield os.path.join(os.path.dirname(os.path.realpath(self._location)), name)


def _first_name(pattern: str) -> str:
    """Return the name of a source. With "%b" it is one of a numbered series, which starts at 0."""
    return "%".join(piece.replace("%b", "0") for piece in pattern.split("%%"))


def _is_unlimited(space: h5s.SpaceID) -> bool:
    is_regular = space.get_select_type() == h5s.SEL_HYPERSLABS and space.is_regular_hyperslab()
    return is_regular and any(h5s.UNLIMITED in sizes for sizes in space.get_regular_hyperslab())


def _bounds_taken(source: h5d.DatasetID, selected: h5s.SpaceID) -> list[Stride]:
    """Return the bounds of what a virtual dataset selects from a source."""
    if selected.get_select_type() != h5s.SEL_HYPERSLABS or _is_unlimited(selected):
        return [Stride(0, length) for length in source.shape]
    lows, highs = selected.get_select_bounds()
    return [Stride(low, high + 1 - low) for low, high in zip(lows, highs, strict=True)]


def _virtual_dims(
    taken: list[Stride], selected: h5s.SpaceID, filled: h5s.SpaceID
) -> dict[int, int] | None:
    """Pair the long axes of a source's box with those of the box that it fills, if they agree."""
    is_empty = not (filled.shape and filled.get_select_npoints())
    if is_empty or _is_unlimited(selected) or _is_unlimited(filled):
        return None
    lows, highs = np.array(filled.get_select_bounds())
    virtual_shape, shape = highs + 1 - lows, np.array([axis.count for axis in taken])
    virtual_dims, dims = np.flatnonzero(virtual_shape > 1), np.flatnonzero(shape > 1)
    is_box = filled.get_select_npoints() == virtual_shape.prod()
    if not (is_box and np.array_equal(virtual_shape[virtual_dims], shape[dims])):
        return None
    return dict(zip(dims.tolist(), virtual_dims.tolist(), strict=True))


def _ends_early(source: h5d.DatasetID, selected: h5s.SpaceID) -> bool:
    """Whether a virtual dataset selects indices that its source does not have."""
    if selected.get_select_type() != h5s.SEL_HYPERSLABS or _is_unlimited(selected):
        return False
    _, highest = selected.get_select_bounds()
    return any(index >= length for index, length in zip(highest, source.shape, strict=False))
