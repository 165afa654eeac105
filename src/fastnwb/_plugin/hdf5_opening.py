"""Patches for the three stages of opening an HDF5 file, which the IO classes and the switch share.

1. ``__init__`` opens the file and loads its schema.
2. ``read_builder`` reads the tree of builders, whose datasets are then adopted.
3. ``read`` calls ``read_builder``, and constructs the containers.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeGuard

import h5py
from hdmf.backends.hdf5 import HDF5IO
from hdmf.build import BuildManager, GroupBuilder
from pynwb import NWBHDF5IO

from fastnwb._common.errors import escaped
from fastnwb._common.paths import paths_of
from fastnwb._common.pickling import let_datasets_pickle
from fastnwb._common.settings import HDF5_CHUNK_CACHE_BYTES
from fastnwb._opening.builder_probe import BUILDERS
from fastnwb._opening.builders import BuilderReader
from fastnwb._opening.hdmf_private import ReaderState, file_of
from fastnwb._opening.parts.broken_links import BrokenLinkFinder
from fastnwb._opening.parts.choice import EntryFinder
from fastnwb._opening.parts.needs import FilePart
from fastnwb._opening.parts.pruning import Pruning
from fastnwb._opening.schema_types import SchemaTypes
from fastnwb._opening.type_maps import Schema, may_share_schemas, schema_of
from fastnwb._patching.originals import DocvalMethod, Method, P, R
from fastnwb._patching.signatures import arguments_by_name
from fastnwb._plugin import url_opening, writing
from fastnwb._plugin.adoption import adopt_builders
from fastnwb._plugin.bad_dates import naming_bad_dates
from fastnwb._plugin.building import building
from fastnwb._plugin.io_state import state_of
from fastnwb._plugin.patches import install_patches
from fastnwb._storage.hdf5.file_info import FileInfo, is_hdf5
from fastnwb._storage.hdf5.filters import naming_missing_filters
from fastnwb._storage.hdf5.metadata.links import BrokenLinkError
from fastnwb._storage.hdf5.plain_chunks import open_without_chunk_cache
from fastnwb._storage.hdf5.prefetch.objects import prefetch_all, prefetch_objects
from fastnwb._storage.hdf5.stored_objects import StoredObject

# The arguments of ``NWBHDF5IO`` that may be given if it is to use a shared schema.
USUAL_ARGUMENTS = ("path", "mode", "load_namespaces", "file", "herd_path")

# The IO whose `read` is under way, and whether that has errors="skip".
_reading: ContextVar[tuple[HDF5IO | None, bool]] = ContextVar("reading", default=(None, False))


def nwbhdf5io_init(
    original: DocvalMethod[NWBHDF5IO, None], io: NWBHDF5IO, *args: Any, **kwargs: Any
) -> None:
    """Take a URL for the path, and make the manager from a schema that openings share."""
    given = arguments_by_name(original, args, kwargs)
    if len(given) < len(args) + len(kwargs):  # too many, or one twice: stock has the error
        return original(io, *args, **kwargs)
    with url_opening.opening_url(io, given), building(), ExitStack() as open_files:
        schema = _shared_schema(given, open_files)
        if schema is not None:
            given["manager"] = BuildManager(schema.new_type_map())
        original(io, **given)
    state_of(io).schema = schema


def _shared_schema(given: dict[str, object], open_files: ExitStack) -> Schema | None:
    """Return the schema that ``NWBHDF5IO`` would load with these arguments, which are unchecked.

    Return None to leave it to stock, as for a manager, a driver or any other unusual argument.
    """
    mode = given.get("mode", "r")
    is_loading_mode = isinstance(mode, str) and mode in ("r", "r+", "a")
    is_loaded = is_loading_mode and given.get("load_namespaces", True) is True
    is_usual = all(value is None or name in USUAL_ARGUMENTS for name, value in given.items())
    if not (is_loaded and is_usual and may_share_schemas()):
        return None
    path, file = given.get("path"), given.get("file")
    if type(file) is h5py.File and file:
        return schema_of(file)
    if file is not None or not isinstance(path, (str, Path)):
        return None
    file = h5py.File(str(path), "r", rdcc_nbytes=HDF5_CHUNK_CACHE_BYTES)
    schema = schema_of(open_files.enter_context(file))
    # While this handle is open, the IO's own shares what HDF5 has read, but cannot write.
    if mode != "r":
        open_files.close()
    return schema


def hdf5io_read(
    original: Method[HDF5IO, P, R], io: HDF5IO, /, *args: P.args, **kwargs: P.kwargs
) -> R:
    """Construct the containers, without the objects that broken links leave incomplete."""
    is_chosen = _reading.get()[0] is io
    with constructing(io), nullcontext() if is_chosen else reading_part(io, skips_faults=False):
        if can_adopt(file_of(io)):
            io.read_builder()
            leave_out_broken_links(io, skips_faults=_reading.get()[1])
        container = original(io, *args, **kwargs)
    if not is_chosen:
        state_of(io).warn_of_left_out()
    return container


def leave_out_broken_links(io: HDF5IO, skips_faults: bool) -> None:
    """Remove each object that has a broken link, or with ``skips_faults`` only what needs the link.

    Raises a `BrokenLinkError` if a field of the file would read as None, as ``nwb.units`` would.
    """
    state = state_of(io)
    if state.broken_links and state.pruning is not None and state.refusal is None:
        try:
            state.pruning.leave_out(state.broken_links, whole=not skips_faults)
        except ValueError as error:
            lines = [f"{path[1:]}: {cause}" for path, cause in state.broken_links.items()]
            if not skips_faults:
                lines.append(
                    "For the rest of the file, call "
                    "fastnwb.FastNWBHDF5IO.read_nwb(path, errors='skip')"
                )
            heading = f"cannot read {state.name}: {error}, and has these broken links:"
            state.refusal = "\n  ".join(map(escaped, [heading, *lines]))
        state.has_faults |= skips_faults
    if state.refusal is not None:  # also at a later read, since the builders are half removed
        raise BrokenLinkError(state.refusal)


@contextmanager
def constructing(io: HDF5IO) -> Iterator[None]:
    """Construct containers with the classes and mappers of the shared schema."""
    state = state_of(io)
    schema = state.schema if may_share_schemas() else None
    state.schema = None
    sharing = schema.sharing_with(io.manager.type_map) if schema else nullcontext()
    naming_dates = naming_bad_dates(lambda: state.root)
    with url_opening.reporting_faults(io), building(), sharing, naming_dates:
        yield


def hdf5io_read_builder(
    original: DocvalMethod[HDF5IO, GroupBuilder], io: HDF5IO, *args: Any, **kwargs: Any
) -> GroupBuilder:
    """Read the builders of the file, or of the chosen part, and adopt the data."""
    state = state_of(io)
    if state.part is not None and _reading.get()[0] is not io:
        raise ValueError(
            f"this IO has read only a part, with {state.part}, which must not be taken for the "
            "whole file; open the file again to validate it, or to get its builders"
        )
    if args or kwargs:
        return original(io, *args, **kwargs)
    file = file_of(io)
    if state.root is not None:
        # Stock keeps its builders too, but first has HDF5 search the file for the schema.
        return state.root if file and file is state.file and _is_hdmfs(original) else original(io)
    if not can_adopt(file):
        return original(io)
    info = FileInfo(file, state.remote)
    with url_opening.reporting_faults(io), building(), naming_missing_filters(file, info.name):
        root = _read_builders(original, io, file, info)
        if info.medium != "local":
            writing.note_streamed(file, root)
        adopt_builders(root, info)
    let_datasets_pickle()
    state.root, state.file, state.name = root, file, info.name
    return root


def _read_builders(
    original: Callable[[HDF5IO], GroupBuilder], io: HDF5IO, file: h5py.File, info: FileInfo
) -> GroupBuilder:
    """Read the builders with fastnwb's own reader where that is safe, and else with hdmf's."""
    state = state_of(io)
    choice = state.choice
    # A subclass of File may hand out objects of its own.
    is_own = type(file) is h5py.File and BUILDERS.is_on() and file not in ReaderState(io).roots
    prefetch_all_once = cache(partial(prefetch_all, info.remote))
    if choice.only is None or not is_own:
        prefetch_all_once()
    elif info.remote is not None:
        named = paths_of(entry for entry in choice.only if isinstance(entry, str))
        prefetch_objects(info.remote, [f"{path}/**" for path in named])
    stored = StoredObject.root_of(file, info, before_search=prefetch_all_once)
    metadata = stored.metadata
    skips_faults = _reading.get() == (io, True)
    metadata.paths.around_damage = skips_faults or bool(choice.arguments())
    types = SchemaTypes(io.manager.namespace_catalog)
    finder = EntryFinder(stored, types, prefetch_all_once)
    if choice.for_saving:
        skipped, state.unmatched = finder.paths_with_columns(choice.skip)
    else:
        skipped = set(finder.paths(choice.skip))
    state.skipped = skipped
    part = None
    if choice.only is not None:
        state.named = finder.paths(choice.only, with_hidden=True)
        state.named += ["/intervals/invalid_times"] if choice.for_saving else []
        part = FilePart(stored, state.named, skipped, types, choice.metadata)
    is_streamed = info.immutable and info.medium != "local"
    names = None if part is None else part.datasets
    # The first handle of a dataset sets its cache, so these must live until hdmf has its own.
    handles = open_without_chunk_cache(file.id, info.medium, names) if is_streamed else []
    faults: dict[str, str] = {}
    if is_own:
        names_in = part.names_in if part else None
        reader = BuilderReader(io, metadata, names_in, skipped, faults if skips_faults else None)
        root = reader.read()
        # Whoever else has wrapped the method still gets to see the result.
        root = root if _is_hdmfs(original) else original(io)
    else:
        root = original(io)
        if part is not None:
            part.prune(root)
    del handles
    state.has_builders = True
    broken = {}
    if not is_own or reader.may_lack_data:

        def is_read(path: str) -> bool:
            return path not in skipped and (part is None or path in part)

        broken = BrokenLinkFinder(root, info, is_read, choice.for_saving).find(metadata.root)
    # A survey builds what a cell refers to only if it reads that cell, and fails only then.
    path_at = metadata.paths.at if choice.metadata else lambda _: None
    pruning = Pruning(root, types, path_at, choice.for_saving)
    pruning.skips_faults = skips_faults
    if choice.for_saving:
        pruning.unshare_timestamps(skipped)
    # Where a soft link leads nowhere, no file has an object to miss. Data must be there even so.
    causes = {p: b.cause for p, b in broken.items() if not b.is_dangling or pruning.holds_data(p)}
    for path in list(filter(pruning.is_empty_text, faults)):
        pruning.read_as_empty_text(path)
        del faults[path]
    pruning.leave_out(dict.fromkeys(sorted(skipped)) | faults)
    for fault in reader.faulty_attributes if is_own else ():
        pruning.leave_out_attribute(*fault)
    state.broken_links = {p: cause for p, cause in causes.items() if not pruning.is_gone(p)}
    state.pruning = pruning
    state.has_faults |= bool(faults or pruning.remarks or (is_own and reader.faulty_attributes))
    return root


def _is_hdmfs(method: object) -> bool:
    return method.__module__.startswith("hdmf.")


def can_adopt(file: object) -> TypeGuard[h5py.File]:
    """Whether fastnwb reads this file. If so, the patches are installed by then."""
    if not is_hdf5(file) or not file.id.valid or not install_patches():
        return False
    # Under MPI every rank has to make the same calls, so reads stay as the user wrote them.
    return h5py.File(file.id).driver != "mpio"


@contextmanager
def reading_part(io: HDF5IO, skips_faults: bool) -> Iterator[None]:
    """Let a ``with`` block have the builders of the IO's `Choice`, and no other caller."""
    token = _reading.set((io, skips_faults))
    try:
        yield
    finally:
        _reading.reset(token)
