"""Check that the values which a dataset keeps in other files are really there.

HDF5 silently gives the fill value for a source of a virtual dataset that it cannot open, and zeros
beyond the end of a file of external storage.
"""

import os
from collections.abc import Iterator, Sequence
from math import prod

import h5py.h5i as h5i
import numpy as np
from h5py import h5d, h5f, h5p, h5s

from fastnwb._arrays.read_errors import UnreadableError
from fastnwb._selection.axes import Array, Axis

# What a virtual dataset calls its own file.
OWN_FILE = "."
# Virtual datasets may be made of others this many levels deep. HDF5 crashes on a cycle.
MAX_LEVELS = 16


def other_file_names(creation: h5p.PropDCID) -> list[str]:
    """Return the names of the other files that hold a dataset's values."""
    if creation.get_layout() != h5d.VIRTUAL:
        count = creation.get_external_count()
        return [os.fsdecode(creation.get_external(i)[0]) for i in range(count)]
    names = map(creation.get_virtual_filename, range(creation.get_virtual_count()))
    return [name for name in names if name != OWN_FILE]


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


class VirtualSources:
    """The sources of a virtual dataset. Each is checked before the first read that may need it.

    ``location`` is the absolute path of the dataset's file.
    """

    def __init__(self, dataset: h5d.DatasetID, location: str, level: int = 0) -> None:
        if level > MAX_LEVELS:
            raise UnreadableError(f"its sources form a cycle, or go over {MAX_LEVELS} levels deep")
        self._dataset, self._location, self._level = dataset, location, level
        self._creation = dataset.get_create_plist()
        count = self._creation.get_virtual_count()
        self._is_unchecked = np.ones(count, bool)
        # The lowest and the highest index that each source fills, along each axis.
        self._bounds = np.zeros((count, 2, dataset.rank), np.int64)
        for number in range(count):
            space = self._creation.get_virtual_vspace(number)
            if _is_unlimited(space):  # if it is missing, the dataset just seems shorter
                self._check_source(number)
            else:
                self._bounds[number] = space.get_select_bounds() or -1

    @property
    def is_done(self) -> bool:
        return not self._is_unchecked.any()

    def check(self, axes: Sequence[Axis]) -> None:
        """Raise an `UnreadableError` if a source within the bounds of the selection is missing."""
        starts_before = self._bounds[:, 0] < [axis.stop for axis in axes]
        ends_after = self._bounds[:, 1] >= [axis.first for axis in axes]
        self._check_where((starts_before & ends_after).all(axis=1))

    def _check_where(self, is_needed: Array | np.bool_) -> None:
        for number in np.flatnonzero(self._is_unchecked & is_needed).tolist():
            self._check_source(number)

    def _check_source(self, number: int) -> None:
        file_name = _first_name(self._creation.get_virtual_filename(number))
        path = _first_name(self._creation.get_virtual_dsetname(number))
        file = self._open(file_name)
        if file is None:
            raise UnreadableError(
                f"it is a virtual dataset whose source {file_name!r} is missing or cannot be "
                "opened; put that file beside this one, and close it in any program that writes it"
            )
        try:
            source = h5d.open(file, path.encode())
        except KeyError:
            raise UnreadableError(
                f"it is a virtual dataset, and its source {file_name!r} has no dataset {path!r}"
            ) from None
        if _ends_early(source, self._creation.get_virtual_srcspace(number)):
            raise UnreadableError(
                f"it is a virtual dataset, and {path!r} in its source {file_name!r} is too short"
            )
        if source.get_create_plist().get_layout() == h5d.VIRTUAL:
            location = self._location if file_name == OWN_FILE else os.path.abspath(file.name)
            VirtualSources(source, os.fsdecode(location), self._level + 1)._check_where(np.True_)
        else:
            check_external_storage(source)
        self._is_unchecked[number] = False

    def _open(self, name: str) -> h5f.FileID | None:
        """Open a source file as HDF5 will: in the same places, and with the same properties."""
        own = h5i.get_file_id(self._dataset)
        if name == OWN_FILE:
            return own
        for path in self._places(name):
            try:
                return h5f.open(os.fsencode(path), own.get_intent(), own.get_access_plist())
            except OSError:
                continue
        return None

    def _places(self, name: str) -> Iterator[str]:
        """Yield the paths at which HDF5 looks for a source, in its order."""
        if os.path.isabs(name):
            yield name
            name = os.path.basename(name)
        prefixes = os.environ.get("HDF5_VDS_PREFIX", "").split(os.pathsep)
        prefixes.append(os.fsdecode(self._dataset.get_access_plist().get_virtual_prefix()))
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


def _ends_early(source: h5d.DatasetID, selected: h5s.SpaceID) -> bool:
    """Whether a virtual dataset selects indices that its source does not have."""
    if selected.get_select_type() != h5s.SEL_HYPERSLABS or _is_unlimited(selected):
        return False
    _, highest = selected.get_select_bounds()
    return any(index >= length for index, length in zip(highest, source.shape, strict=False))
