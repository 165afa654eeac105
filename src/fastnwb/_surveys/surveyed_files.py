"""Open an HDF5 file or a Zarr store for a survey, and choose whether pynwb has to read it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import TYPE_CHECKING, TypeAlias, TypeVar, cast

from fastnwb._common.errors import Errors
from fastnwb._storage.hdf5.metadata.links import BrokenLinkError
from fastnwb._storage.hdf5.prefetch.objects import prefetch_objects
from fastnwb._storage.hdf5.stored_objects import (
    check_nwb,
)
from fastnwb._storage.locations import ReadOnlyFile, Store, open_location
from fastnwb._surveys.fields import FieldReader, NeedsPynwb, NeedsWholeFile
from fastnwb._surveys.listing import ListedFile

# All that needs pynwb or pandas is imported where it is used, since most surveys do without.
if TYPE_CHECKING:
    from hdmf.backends.io import HDMFIO
    from pynwb import NWBFile

    from fastnwb._plugin.io import FastNWBHDF5IO
    from fastnwb._surveys.hdf5_table import HDF5Table
    from fastnwb._surveys.pynwb_file import PynwbFile, PynwbTable

T = TypeVar("T")
# Each pair has the same methods, which `PynwbFile` and `PynwbTable` document.
SurveyedFile: TypeAlias = "HDF5File | StoreFile"
SurveyedTable: TypeAlias = "HDF5Table | PynwbTable"


@contextmanager
def open_file(
    file: ListedFile, prefetch_patterns: Sequence[str], errors: Errors
) -> Iterator[SurveyedFile]:
    """Open a file for its fields and tables, and close it after the block."""
    with open_hdf5_or_store(file, prefetch_patterns) as opened:
        yield HDF5File(opened, errors) if isinstance(opened, ReadOnlyFile) else StoreFile(opened)


@contextmanager
def open_hdf5_or_store(
    file: ListedFile, prefetch_patterns: Sequence[str], load_namespaces: bool = True
) -> Iterator[ReadOnlyFile | HDMFIO]:
    """Open an HDF5 file or the IO of a store, and close it after the block.

    The objects that match ``prefetch_patterns`` are fetched ahead from the URL of an HDF5 file.
    """
    prefetch = partial(prefetch_objects, patterns=prefetch_patterns, follow_references=False)
    opened = open_location(file.location, file.options, prefetch)
    if isinstance(opened, Store):
        from fastnwb._plugin.store_opening import open_store

        with open_store(*opened, load_namespaces=load_namespaces) as io:
            yield io
    else:
        with opened.reading():
            yield opened


class StoreFile:
    """A Zarr store, read by hdmf-zarr, which alone knows how each of its releases lays one out."""

    def __init__(self, io: HDMFIO) -> None:
        from fastnwb._plugin.building import building

        with building():
            self._io, self._root = io, io.read_builder()
        check_nwb(self._root.attributes)

    def fields(self, names: Collection[str]) -> dict[str, object]:
        from fastnwb._plugin.store_opening import read_fast
        from fastnwb._surveys.pynwb_file import PynwbFile

        if not names:
            return {}
        # A table that was constructed by itself may not be of the class that the file needs.
        self._io.manager.clear_cache()
        return PynwbFile(self._io, cast("NWBFile", read_fast(self._io))).fields(names)

    def table(self, path: str) -> SurveyedTable | None:
        from fastnwb._plugin.building import building
        from fastnwb._plugin.zarr_patches import adopt_store
        from fastnwb._surveys.pynwb_file import build_table

        with building():
            table = build_table(self._io.manager, self._root, path)
        adopt_store(self._io, self._root)
        return table

    def retry_table(self, path: str, read: Callable[[SurveyedTable], T], error: Exception) -> T:
        """Raise the error, since nothing is left out of a store."""
        raise error


class HDF5File:
    """An HDF5 file that is read from its datasets where that is safe, and else through pynwb."""

    def __init__(self, file: ReadOnlyFile, errors: Errors) -> None:
        self._file, self._root, self._errors = file, file.root(), errors
        check_nwb(self._root.attributes())

    def fields(self, names: Collection[str]) -> dict[str, object]:
        reader = FieldReader(self._root)
        values = {}
        for name in names:
            try:
                values[name] = reader.field(name)
            except NeedsWholeFile:
                return self._build(None).fields(names)
            except NeedsPynwb:
                continue  # a later field may need the whole file
            except ValueError:  # such as a date of birth that is none, which can be left out
                if self._errors == "raise":
                    raise
        return values if values.keys() == set(names) else self._build([]).fields(names)

    def table(self, path: str) -> SurveyedTable | None:
        from fastnwb._surveys.hdf5_table import HDF5Table

        group = self._root.at(path)
        if group is None or group.is_dataset:
            return None
        pynwb_table = cache(lambda: self._build_what_can_be(path))
        try:
            return HDF5Table(group, path, pynwb_table)
        except NeedsWholeFile:
            # If the file has lost the table to a broken link, the second way names that.
            return self._build(None).table(path) or self._build_table(path, "raise")
        except NeedsPynwb:
            is_typed = "neurodata_type" in group.attributes()
            return self._build_table(path, "raise") if is_typed else None

    def _build(self, only: list[str] | None) -> PynwbFile:
        """Have pynwb build the file, with ``only`` as `FastNWBHDF5IO.read` takes it."""
        from fastnwb._opening.schema_types import SchemaTypes
        from fastnwb._surveys.pynwb_file import PynwbFile

        io = self._open()
        # Only "skip" reads a root of an unknown type, of which a survey needs just NWB's fields.
        is_known = SchemaTypes(io.manager.namespace_catalog).spec(self._root.attributes())
        return PynwbFile(io, io.read(only=only, errors=self._errors if is_known else "skip"))

    def retry_table(self, path: str, read: Callable[[SurveyedTable], T], error: Exception) -> T:
        """After an error, read a table without its faulty parts, and warn of those."""
        from fastnwb._plugin.io_state import state_of

        io = self._open()
        table = self._build_table(path, "skip", io)
        if table is None or not state_of(io).has_faults:
            raise error
        table.fault = table.fault or error
        result = read(table)
        state_of(io).warn_of_left_out()
        return result

    def _build_what_can_be(self, path: str) -> PynwbTable | None:
        """The table, if need be without faulty objects, which the wanted columns may not need."""
        from fastnwb._opening.parts.faults import is_fault_of_medium

        try:
            return self._build_table(path, "raise")
        except Exception as error:
            table = None if is_fault_of_medium(error) else self._build_table(path, "skip")
            if table is None:
                raise
            table.fault = error
            return table

    def _build_table(
        self, path: str, errors: Errors, io: FastNWBHDF5IO | None = None
    ) -> PynwbTable | None:
        """Have pynwb build one table and what it refers to, whatever is wrong with the rest."""
        from fastnwb._opening.builder_trees import stored_path
        from fastnwb._opening.parts.choice import Choice
        from fastnwb._plugin.choosing import choosing
        from fastnwb._plugin.hdf5_opening import constructing, leave_out_broken_links
        from fastnwb._plugin.io_state import state_of
        from fastnwb._plugin.rescue import leave_out_failing
        from fastnwb._surveys.pynwb_file import build_table, typed_group_at

        io = io or self._open()
        with choosing(io, Choice(only=(path,), metadata=False), errors):
            root = io.read_builder()
        group = typed_group_at(io.manager, root, path)
        prefix = "" if group is None else f"{stored_path(group)}/"
        leave_out_broken_links(io, skips_faults=True)
        with constructing(io):
            if errors == "skip" and (group := typed_group_at(io.manager, root, path)):
                leave_out_failing(io, group, errors)
            table = build_table(io.manager, root, path)
        if broken := state_of(io).broken_links:
            causes = "; ".join(f"{link[1:]}: {cause}" for link, cause in broken.items())
            if table is None:
                raise BrokenLinkError(causes)
            table.fault = BrokenLinkError(f"{causes}. Or name the other columns in columns=")
            # A column that is gone may have been one of those that are read by default.
            for gone in (gone for gone in state_of(io).left_out if gone.startswith(prefix)):
                table.is_scalar[gone.removeprefix(prefix).replace("/", ".")] = True
        return table

    def _open(self) -> FastNWBHDF5IO:
        from fastnwb._opening.parts.needs import METADATA_PATTERNS
        from fastnwb._plugin.choosing import open_without_faulty_extensions
        from fastnwb._plugin.io import FastNWBHDF5IO
        from fastnwb._plugin.io_state import state_of

        file = self._file
        if file.remote is not None:
            prefetch_objects(file.remote, METADATA_PATTERNS)
        io = open_without_faulty_extensions(FastNWBHDF5IO, file=file.file)
        state_of(io).remote = file.remote
        file.closers.append(io.close)
        return io
