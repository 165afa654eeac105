"""Find the objects and the extensions of a file that pynwb cannot build, for ``errors="skip"``."""

import traceback
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial

import h5py
from hdmf.backends.hdf5 import HDF5IO
from hdmf.build import BuildManager, GroupBuilder, TypeMap

from fastnwb._common.errors import in_one_line
from fastnwb._engine.arrays.read_errors import DamagedChunkError, MissingFilterError
from fastnwb._opening.builder_trees import Node, members_of
from fastnwb._opening.cached_schema import SchemaFile
from fastnwb._storage.hdf5.metadata.links import BrokenLinkError


def is_fault_of_medium(error: BaseException | None) -> bool:
    """Whether the disk, the network, the memory or Ctrl-C is to blame, and not what the file says.

    h5py raises KeyError and others too when a read fails, and OSError also for what it cannot
    decode. hdmf wraps whatever it meets.
    """
    while error is not None and not isinstance(error, BrokenLinkError):
        files = [frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__)]
        is_from_file_object = any(name.endswith("h5fd.pyx") for name in files)
        # HDF5 reports a failed call of the system only in its message.
        has_errno = getattr(error, "errno", None) or "errno = " in str(error.args[-1:])
        is_interruption = isinstance(error, (MemoryError, KeyboardInterrupt))
        is_from_hdf5 = any(name.endswith(".pyx") for name in files[-1:])
        is_of_chunk = isinstance(error.__context__, (DamagedChunkError, MissingFilterError))
        is_other_os_error = isinstance(error, OSError) and not (is_from_hdf5 or is_of_chunk)
        if is_from_file_object or has_errno or is_interruption or is_other_os_error:
            return True
        error = error.__context__ if is_of_chunk else error.__cause__
    return False


def cause_in_a_line(error: Exception) -> str:
    """Why an object cannot be built. A fault of the medium is raised instead."""
    if is_fault_of_medium(error):
        raise error
    return in_one_line(error)


class _NeedsFailed(Exception):
    """Stops the construction of whatever needs an object that has failed."""


def failing_builders(root: GroupBuilder, manager: BuildManager) -> Iterator[tuple[Node, Exception]]:
    """Try to construct a group, and list the builders that fail by a fault of their own.

    Each builder is tried once. One that contains or needs a failing one is not listed, since it may
    do well without that. An object of another file is listed whatever it fails by, as nothing is
    taken out of it. The manager is emptied before and after.
    """
    construct: Callable[[Node], object] = manager.construct
    # By id: each builder that failed, the first error behind that, and whether it is its own.
    failed: dict[int, tuple[Node, Exception, bool]] = {}
    errors_met: list[Exception] = []

    def traced(builder: Node) -> object:
        if id(builder) not in failed:
            met_before = len(errors_met)
            try:
                return construct(builder)
            except Exception as error:
                if is_fault_of_medium(error):
                    raise
                is_own = len(errors_met) == met_before
                failed[id(builder)] = builder, error if is_own else errors_met[-1], is_own
        errors_met.append(failed[id(builder)][1])
        raise _NeedsFailed

    manager.clear_cache()
    # Mappers construct what they contain or refer to through this method.
    vars(manager)["construct"] = traced
    try:
        pending: list[Node] = [root]
        seen = {id(root)}
        while pending:
            builder = pending.pop()
            try:
                traced(builder)
            except _NeedsFailed:
                members = [m for m in _typed_members(builder, manager) if id(m) not in seen]
                if builder.source == root.source:
                    seen.update(map(id, members))
                    pending += members
    finally:
        del vars(manager)["construct"]
        manager.clear_cache()
    for builder, first_error, is_own in failed.values():
        # A mapper fails on a member of an unknown type without trying to construct it.
        has_failed_member = any(id(member) in failed for member in _typed_members(builder, manager))
        if builder.source != root.source or (is_own and not has_failed_member):
            yield builder, first_error


def _typed_members(builder: Node, manager: BuildManager) -> Iterator[Node]:
    """The objects in a group or linked from it, also through groups that have no type."""
    for member in members_of(builder).values():
        if manager.get_builder_dt(member) is not None:
            yield member
        elif member.parent is builder:
            yield from _typed_members(member, manager)


def load_what_loads(type_map: TypeMap, file: h5py.File) -> dict[str, str]:
    """Load a file's schema namespace by namespace, and return the causes of those that fail."""
    with SchemaFile(file) as handle:
        causes = dict.fromkeys(HDF5IO.get_namespaces(file=handle), "")
        # One may need another that comes later, so go on for as long as any loads.
        count = None
        while count != len(causes):
            count = len(causes)
            for name in list(causes):
                load = partial(HDF5IO.load_namespaces, file=handle, namespaces=[name])
                try:
                    load(deepcopy(type_map))  # as a failure would leave half of it behind
                except Exception as error:
                    causes[name] = cause_in_a_line(error)
                else:
                    load(type_map)
                    del causes[name]
    return causes
