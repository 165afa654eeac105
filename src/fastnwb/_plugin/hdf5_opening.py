"""Stand-ins for the three steps of opening a file, which the IO classes and the switch share."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from typing import Any

import h5py
from hdmf.backends.hdf5 import HDF5IO
from hdmf.build import BuildManager, GroupBuilder
from hdmf.container import Container
from hdmf.utils import get_docval
from pynwb import NWBHDF5IO

from fastnwb._gc_pause import collection_paused
from fastnwb._hdf5.dataset_storage import open_without_chunk_cache
from fastnwb._hdf5.file_info import FileInfo, is_hdf5
from fastnwb._hdf5.filters import naming_missing_filters
from fastnwb._hdf5.metadata.decoding import Metadata
from fastnwb._hdf5.prefetch.objects import prefetch_all, prefetch_objects
from fastnwb._opening.builders import BuilderReader
from fastnwb._opening.docval_cache import cached_docval_checks
from fastnwb._opening.hdmf_private import ReaderState, file_of, is_known, may_share
from fastnwb._opening.parts import FilePart, paths_of
from fastnwb._opening.type_maps import Schema, schema_of
from fastnwb._plugin import url_opening, writing
from fastnwb._plugin.adoption import adopt_builders
from fastnwb._plugin.bad_dates import naming_bad_dates
from fastnwb._plugin.part_guards import part_of
from fastnwb._plugin.patches import install_patches
from fastnwb._tables.columns import Stock

# The IO whose `read` is under way. No other caller gets the builders of a part.
_reading: ContextVar[HDF5IO | None] = ContextVar("reading", default=None)


@contextmanager
def building() -> Iterator[None]:
    # All that is made here stays alive, so collecting would only go over it again and again.
    with cached_docval_checks(), collection_paused():
        yield


def init(stock: Stock, io: NWBHDF5IO, *args: Any, **kwargs: Any) -> None:
    """Give ``NWBHDF5IO.__init__`` the manager that it would make."""
    given = dict(zip((argument["name"] for argument in get_docval(stock)), args, strict=False))
    given |= kwargs
    if len(given) < len(args) + len(kwargs):  # which stock refuses
        stock(io, *args, **kwargs)
        return
    with url_opening.opening_url(io, given), building(), ExitStack() as held:
        schema = _schema(held, **given)
        if schema is not None:
            given["manager"] = BuildManager(schema.new_type_map())
        stock(io, **given)
    vars(io)["_fastnwb_schema"] = schema


def _schema(
    held: ExitStack,
    /,
    path: object = None,
    mode: object = "r",
    load_namespaces: object = True,
    file: object = None,
    herd_path: object = None,
    **others: object,
) -> Schema | None:
    loads = load_namespaces is True and isinstance(mode, str) and mode in ("r", "r+", "a")
    if (
        not loads
        or any(value is not None for value in others.values())
        or not may_share("type maps")
    ):
        return None
    if type(file) is h5py.File and file:
        return schema_of(file)
    if file is not None or not isinstance(path, (str, Path)):
        return None
    schema = schema_of(held.enter_context(h5py.File(str(path), "r")))
    # While this handle is open, the IO's own shares what HDF5 has read, but cannot write.
    if mode != "r":
        held.close()
    return schema


def read(stock: Stock, io: HDF5IO, *args: Any, **kwargs: Any) -> Container:
    schema: Schema | None = vars(io).pop("_fastnwb_schema", None)
    schema = schema if may_share("type maps") else None
    sharing = schema.sharing_with(io.manager.type_map) if schema else nullcontext()
    with url_opening.reporting_faults(io), building(), sharing:  # noqa: SIM117
        with naming_bad_dates(lambda: vars(io).get("_fastnwb_adopted", (None, None))[1]):
            return stock(io, *args, **kwargs)


def read_builder(stock: Stock, io: HDF5IO, *args: Any, **kwargs: Any) -> GroupBuilder:
    """Read the builders, of the part that `choosing_part` named if any, and make datasets fast."""
    file, only = file_of(io), part_of(io)
    if only is not None and _reading.get() is not io:
        raise ValueError(
            f"this IO has read only {only}, which must not be taken for the whole file; "
            "open the file again to validate it, or to get its builders"
        )
    adopted_file, root = vars(io).get("_fastnwb_adopted", (None, None))
    # Before it looks for the builders that it has, stock has HDF5 search the file for the schema.
    if file and file is adopted_file and _is_hdmfs(stock) and not (args or kwargs):
        return root
    if args or kwargs or "_fastnwb_adopted" in vars(io) or not _is_ours(file):
        return stock(io, *args, **kwargs)
    assert is_hdf5(file)
    info = FileInfo(file, url_opening.remote_of(io))
    # A subclass of File may hand out objects of its own.
    is_fast = is_known("builders") and type(file) is h5py.File and file not in ReaderState(io).roots
    prefetch_all_once = cache(partial(prefetch_all, info.remote))
    with url_opening.reporting_faults(io), building(), naming_missing_filters(file, info.name):
        if only is None or not is_fast:
            prefetch_all_once()
        elif info.remote is not None:
            prefetch_objects(info.remote, [f"{path}/**" for path in paths_of(only)])
        metadata = Metadata(file.id, info, b"/general", before_search=prefetch_all_once)
        part = None if only is None else FilePart(only, metadata, io.manager.namespace_catalog)
        streamed = info.immutable and info.medium != "local"
        names = None if part is None else part.datasets
        handles = open_without_chunk_cache(file.id, info.medium, names) if streamed else []
        if is_fast:
            root = BuilderReader(io, metadata, part.names_in if part else None).read()
            # Whoever else has wrapped the method still gets to see the result.
            root = root if _is_hdmfs(stock) else stock(io)
        else:
            root = stock(io)
            if part is not None:
                part.prune(root)
        del handles
        if info.remote is not None:
            url_opening.drop_external_links(root, metadata.root)
        if info.medium != "local":
            writing.note_streamed(file, root)
        adopt_builders(root, info)
    vars(io)["_fastnwb_adopted"] = file, root
    return root


def _is_hdmfs(method: Stock) -> bool:
    return method.__module__.startswith("hdmf.")


def _is_ours(file: object) -> bool:
    if not is_hdf5(file) or not file.id.valid or not install_patches():
        return False
    # Under MPI every rank has to make the same calls, so reads stay as the user wrote them.
    return bool(h5py.File(file.id).driver != "mpio")


@contextmanager
def choosing_part(io: HDF5IO, only: str | Sequence[str] | None) -> Iterator[None]:
    """Have the reads of this IO give that part. An IO has one set of containers, so one part."""
    entries = None if only is None else _entries(only)
    state = vars(io)
    if "_fastnwb_adopted" in state:
        if entries != (earlier := part_of(io)):
            what = "the whole file" if earlier is None else f"only {earlier}"
            raise ValueError(
                f"this IO has already read {what}; open the file again for another part"
            )
    elif entries is not None and (file := file_of(io)):
        if io.mode != "r" or (is_hdf5(file) and file.mode != "r"):
            raise ValueError("only= needs mode 'r', since writing a part would lose the rest")
        if not _is_ours(file):
            raise ValueError("only= needs a file that fastnwb reads, and this one is left to stock")
        state["_fastnwb_only"] = entries
    token = _reading.set(io)
    try:
        yield
    finally:
        _reading.reset(token)
        if "_fastnwb_adopted" not in state:
            state.pop("_fastnwb_only", None)


def _entries(only: str | Sequence[str]) -> list[str]:
    entries = [only] if isinstance(only, str) else list(only)
    if not all(isinstance(entry, str) for entry in entries):
        raise TypeError(f"only must be a list of paths in the file, not {only!r}")
    return sorted({entry.strip("/") for entry in entries})
