"""Reads what ``only=``, ``skip=`` and ``errors=`` choose, and says what else had to be left out."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar, cast

import h5py
from hdmf.backends.hdf5 import HDF5IO

from fastnwb._common.errors import Errors, check_errors
from fastnwb._opening.cached_schema import USUAL_PATH
from fastnwb._opening.hdmf_private import file_of
from fastnwb._opening.parts.choice import Choice
from fastnwb._opening.parts.faults import (
    is_fault_of_medium,
    load_what_loads,
)
from fastnwb._plugin import hdf5_opening, url_opening
from fastnwb._plugin.building import building
from fastnwb._plugin.io_state import state_of
from fastnwb._storage.hdf5.file_info import is_hdf5

T = TypeVar("T")
IO = TypeVar("IO", bound=HDF5IO)


def read_chosen(io: HDF5IO, choice: Choice, errors: Errors, read: Callable[[], T]) -> T:
    """Call ``read``, which is stock's way to read the IO, so that it gives what was chosen."""
    state = state_of(io)
    with choosing(io, choice, errors):
        if errors == "skip":
            _leave_out_unknown_types(io)
        try:
            result = read()
        except Exception as error:
            may_help = errors == "skip" or choice.skip
            if state.root is None or not may_help or is_fault_of_medium(error):
                raise
            from fastnwb._plugin import rescue  # which a sound file does without

            with rescue.explaining_refusal(io) if errors == "skip" else nullcontext():
                with hdf5_opening.constructing(io):
                    rescue.leave_out_failing(io, state.root, errors)
                result = read()
    state.warn_of_left_out()
    return result


@contextmanager
def choosing(io: HDF5IO, choice: Choice, errors: Errors) -> Iterator[None]:
    """Have the reads within a ``with`` block give what was chosen.

    An IO has one set of containers, so it keeps to one choice once it has the builders for it.
    """
    check_errors(errors)
    state = state_of(io)
    file = file_of(io)
    lacks_faulty = errors == "raise" and state.has_faults
    if state.has_builders and (choice != state.choice or lacks_faulty):
        raise ValueError(
            f"this IO has already read {state.part or 'the whole file'}, or tried to; "
            "open the file again for another part"
        )
    if (choice != Choice() or errors == "skip") and file:
        asked = ", ".join(choice.arguments()) or "errors='skip'"
        if io.mode != "r" or (is_hdf5(file) and file.mode != "r"):
            raise ValueError(f"{asked} needs mode 'r', since writing a part would lose the rest")
        if not hdf5_opening.can_adopt(file):
            raise ValueError(
                f"{asked} needs a file that fastnwb reads, and this one is left to stock"
            )
        state.choice = choice
    try:
        with hdf5_opening.reading_part(io, skips_faults=errors == "skip"):
            yield
    finally:
        if not state.has_builders:
            state.choice = Choice()


def _leave_out_unknown_types(io: HDF5IO) -> None:
    """Remove the objects whose type the schema lacks, of which pynwb would drop some in silence."""
    io.read_builder()
    state = state_of(io)
    if state.pruning is not None:
        state.pruning.skips_faults = True
        causes = dict(state.pruning.of_unknown_types())
        state.has_faults |= bool(causes or state.pruning.remarks)
        state.pruning.leave_out(causes)


def open_without_faulty_extensions(kind: type[IO], **arguments: Any) -> IO:
    """Open an NWB file, and pass over each cached extension that cannot be loaded."""
    try:
        return kind(**arguments)
    except Exception as error:
        if is_fault_of_medium(error):
            raise
        io = kind(**arguments | {"load_namespaces": False})
        state = state_of(io)
        try:
            with url_opening.reporting_faults(io), building():
                causes = load_what_loads(io.manager.type_map, cast(h5py.File, file_of(io)))
            if not causes:
                raise
        except BaseException:
            if arguments.get("file") is None:
                io.close()
            raise
    state.unloaded = {f"{USUAL_PATH}/{name}": cause for name, cause in causes.items()}
    state.has_faults = True
    return io
