"""Write the places of a part into an empty HDF5 file, with their attributes and references."""

import posixpath
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias
from uuid import uuid4

import h5py
import numpy as np
from h5py import h5a, h5p, h5r, h5s

from fastnwb._common.progress import progress_bar
from fastnwb._engine.arrays.protocols import reader_of
from fastnwb._engine.selection.axes import Array, Stride
from fastnwb._opening.parts.pruning import LISTS_OF_COLUMNS
from fastnwb._saving.cutting import Change
from fastnwb._saving.exact_text import exact_type
from fastnwb._saving.places import Place, Places
from fastnwb._saving.values import BOX_BYTES, DatasetCopy
from fastnwb._storage.hdf5.dataset import DatasetReader, fast_copy

# From a URL, the datasets up to this size are fetched together, this much of them at a time.
FETCHED_TOGETHER_BYTES = BOX_BYTES // 4

# Takes a reference of the source, and returns the one to the same object in the new file.
Redirect: TypeAlias = Callable[[h5py.Reference], h5py.Reference]


class PartWriter:
    """Writes one part. All objects are made first, since a reference needs its target.

    ``texts`` has new values for some datasets by path, which the source need not have. ``check``
    is called after each piece of work, and raises if writing has failed.
    """

    def __init__(
        self,
        places: Places,
        changes: dict[Place, Change],
        texts: Mapping[str, Array],
        file: h5py.File,
        check: Callable[[], None],
    ) -> None:
        self._places, self._changes, self._check = places, changes, check
        self._texts, self._file = texts, file
        self._written: dict[Place, Any] = {places.root: file["/"]}
        self._copies: list[tuple[DatasetCopy, DatasetReader | None]] = []

    def write(self, new_ids: Mapping[Place, str]) -> None:
        for place in self._places.by_path.values():
            if place is not self._places.root:
                self._create(place)
        for path in self._texts.keys() - self._places.by_path.keys():
            self._file[path] = self._texts[path]
        for place, target in self._written.items():
            _copy_attributes(place, target, partial(self._redirect, place))
            if place in new_ids:
                target.attrs["object_id"] = new_ids[place]
            if "DecompositionSeries" in place.types and "bands" not in place.members:
                _add_empty_bands(target)
        with progress_bar(sum(copy.nbytes for copy, _ in self._copies), "B") as advance:
            uses = Counter(id(copy.source) for copy, _ in self._copies)
            for copy in self._fetched_ahead():
                for nbytes in copy.fill():
                    self._check()
                    advance(nbytes)
                uses[id(copy.source)] -= 1
                if not uses[id(copy.source)]:
                    copy.source.id.close()  # which frees HDF5's own cache of its chunks

    def _create(self, place: Place) -> None:
        parent_path, name = posixpath.split(place.path)
        parent = self._written[self._places.by_path[parent_path]]
        assert place.home is not None
        if place.path in self._texts:
            values = self._texts[place.path]
            # What could grow in the source, as the dates of a file do, still can.
            can_grow = values.ndim == 1 and place.stored.maxshape == (None,)
            limits = (None,) if can_grow else None
            self._written[place] = parent.create_dataset(name, data=values, maxshape=limits)
        elif not place.is_home:
            is_hard = place.is_hard_link and place.home in self._written
            parent[name] = self._written[place.home] if is_hard else h5py.SoftLink(place.home.path)
        elif isinstance(place.stored, h5py.Group):
            self._written[place] = parent.create_group(name, track_order=tracks_order(place.stored))
        elif isinstance(place.stored, h5py.Dataset):
            found = reader_of(fast_copy(place.stored))
            reader = found if isinstance(found, DatasetReader) else None
            finish = partial(self._with_new_references, place, reader)
            copy = DatasetCopy(place.stored, reader, self._changes.get(place, Change()), finish)
            self._written[place] = copy.create(parent, name)
            self._copies.append((copy, reader))

    def _fetched_ahead(self) -> Iterator[DatasetCopy]:
        """The datasets, in groups whose values a URL has sent together."""
        group: list[tuple[DatasetCopy, DatasetReader]] = []
        nbytes = 0
        for copy, reader in self._copies:
            if reader is None or copy.is_narrowed or not 0 < copy.nbytes <= FETCHED_TOGETHER_BYTES:
                yield copy
                continue
            if nbytes + copy.nbytes > FETCHED_TOGETHER_BYTES:
                yield from _fetched(group)
                group, nbytes = [], 0
            group.append((copy, reader))
            nbytes += copy.nbytes
        yield from _fetched(group)

    def _redirect(self, place: Place, reference: h5py.Reference) -> h5py.Reference:
        """The reference in the new file for one that this place holds."""
        stored = place.stored.file[reference]
        home = self._places.home_of(stored, place)
        if not isinstance(reference, h5py.RegionReference):
            return self._written[home].ref
        if home in self._changes:
            raise ValueError(f"{place} refers to a region of {home}, which therefore cannot be cut")
        region = h5r.get_region(reference, stored.id)
        return h5r.create(self._written[home].id, b".", h5r.DATASET_REGION, region)

    def _with_new_references(
        self, place: Place, reader: DatasetReader | None, values: Array
    ) -> Array:
        """Point the references among some values of a dataset at the new file."""
        references = reader.references() if reader else None
        if references is None:
            return _redirected(values, partial(self._redirect, place))
        # These were read as addresses, so that each target is looked up once.
        result = np.empty(values.shape, place.stored.dtype)
        for name in values.dtype.names or (...,):
            if name is ... or name in (references.fields or ()):
                addresses, inverse = np.unique(values[name], return_inverse=True)
                targets = [self._reference_to(place, address) for address in addresses.tolist()]
                result[name] = np.array(targets, object)[inverse].reshape(values[name].shape)
            else:
                result[name] = values[name]
        return result

    def _reference_to(self, place: Place, address: int) -> h5py.Reference:
        if not address:
            return h5py.Reference()
        home = self._places.homes.get((place.stored.id.fileno, address))
        if home is None:
            raise ValueError(f"{place} refers to an object that is not in the file")
        return self._written[home].ref


def _fetched(group: list[tuple[DatasetCopy, DatasetReader]]) -> Iterator[DatasetCopy]:
    if group:
        reads = [(reader, copy.rows.stored(Stride(0, copy.rows.count))) for copy, reader in group]
        group[0][1].prefetch(reads)
    return (copy for copy, _ in group)


def mended_texts(places: Places) -> dict[str, Array]:
    """The datasets without elements that the read has taken for empty text, by path."""
    saved = places.by_path.keys() & places.pruning.empty_texts
    return {path: np.array("", h5py.string_dtype()) for path in saved}


def _add_empty_bands(series: h5py.Group) -> None:
    """Give a series a table of no bands. The schema requires none, but pynwb 4 does."""
    table = series.create_group("bands")
    table.attrs.update(description="no bands", colnames=np.array([], h5py.string_dtype()))
    ids = table.create_dataset("id", (0,), int)
    for stored, kind in ((table, "DynamicTable"), (ids, "ElementIdentifiers")):
        stored.attrs.update(namespace="hdmf-common", neurodata_type=kind, object_id=str(uuid4()))


def tracks_order(group: h5py.Group) -> bool:
    """Whether a group lists its members in the order of creation, as pynwb then does too."""
    return bool(group.id.get_create_plist().get_link_creation_order() & h5p.CRT_ORDER_TRACKED)


def _copy_attributes(place: Place, target: h5py.HLObject, redirect: Redirect) -> None:
    """Copy attributes with their exact types, and point their references at the new file."""
    target.attrs.update({k: text for k, text in place.new_attributes.items() if text is not None})
    for name in (name for name in place.stored.attrs if name not in place.new_attributes):
        source = h5a.open(place.stored.id, name.encode() if isinstance(name, str) else name)
        space, stored_type = source.get_space(), source.get_type().copy()
        if source.shape is None:  # it has a type and no value
            h5a.create(target.id, source.name, stored_type, space)
            continue
        # Anything but objects is moved as bytes, so that no conversion can alter it.
        has_objects = source.dtype.hasobject
        dtype = source.dtype if has_objects else np.dtype(f"V{stored_type.get_size()}")
        memory_type = None if has_objects else stored_type
        values = np.zeros(source.shape, dtype)
        if values.size:
            source.read(values, memory_type)
        if name in LISTS_OF_COLUMNS and place.is_shortened and values.ndim == 1:
            values = values[_is_still_listed(place, name)]
            space = h5s.create_simple(values.shape)
        copy = h5a.create(target.id, source.name, stored_type, space)
        if values.size:
            copy.write(_redirected(values, redirect), memory_type or exact_type(dtype, stored_type))


def _is_still_listed(table: Place, attribute: str) -> Array:
    """Which of the columns that a table lists the read has kept."""
    assert table.builder is not None
    kept = np.ravel(table.builder.attributes.get(attribute, [])).tolist()
    return np.array([name in kept for name in table.stored.attrs[attribute].tolist()], bool)


def _redirected(values: Array, redirect: Redirect) -> Array:
    """Replace the references in an array, in place and at any depth."""
    for name in values.dtype.names or ():
        _redirected(values[name], redirect)
    if values.dtype.kind == "O" and h5py.check_string_dtype(values.dtype) is None:
        cell: Any
        for position, cell in np.ndenumerate(values):
            if isinstance(cell, np.ndarray):
                _redirected(cell, redirect)
            elif isinstance(cell, h5py.Reference) and cell:
                values[position] = redirect(cell)
    return values
