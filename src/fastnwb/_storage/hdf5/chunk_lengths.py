"""Check that the compressed chunks which HDF5 is about to decode have the length of a chunk.

HDF5 does not. After a short chunk it gives whatever the process had in memory, and it lets a long
one grow without bound. So fastnwb decodes each such chunk once beforehand.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import filterfalse, islice
from math import prod

import h5py.h5i as h5i
from h5py import h5d, h5t

from fastnwb._common.settings import settings
from fastnwb._engine.arrays.chunk_cache import ChunkOrigin
from fastnwb._engine.arrays.protocols import Job
from fastnwb._engine.arrays.read_errors import DamagedChunkError
from fastnwb._engine.arrays.threads import run_jobs
from fastnwb._engine.planning.chunk_rules import decoding_threads, group_sizes
from fastnwb._engine.planning.layout import Layout
from fastnwb._engine.selection.axes import Axis
from fastnwb._engine.selection.grid import touched_origins
from fastnwb._storage.hdf5 import stored_chunks
from fastnwb._storage.hdf5.filters import (
    SCALEOFFSET,
    DecodingError,
    can_check_length,
    check_packed,
    decode,
    pipeline_of,
)
from fastnwb._storage.hdf5.stored_chunks import StoredChunk

# This many sound chunks are remembered, which takes about 16 MiB. Then the checks start anew.
MAX_REMEMBERED_CHUNKS = 2**17


class ChunkLengths:
    """The check of one dataset's chunks, which remembers those that it has found sound.

    That holds in a writable file too, since what HDF5 writes has the right length.
    """

    def __init__(
        self, open_dataset: Callable[[], h5d.DatasetID], layout: Layout, filters: tuple[int, ...]
    ) -> None:
        """``layout`` has the size that an element has in the file."""
        self._open_dataset, self._layout, self._filters = open_dataset, layout, filters
        self._sound: set[ChunkOrigin] = set()
        self._chunk_count = layout.chunk_count

    @property
    def is_done(self) -> bool:
        return len(self._sound) == self._chunk_count

    def check(self, axes: Sequence[Axis]) -> None:
        """Raise a `DamagedChunkError` if the selection touches a chunk of another length."""
        touched = touched_origins(axes, self._layout.chunk_shape)
        unknown = filterfalse(self._sound.__contains__, touched)
        while origins := list(islice(unknown, settings.costs.chunks_per_step)):
            dataset = self._open_dataset()
            # Without any chunk, HDF5 would report a garbage size for the one we ask for.
            if not (self._sound or stored_chunks.has_any_chunk(dataset)):
                return
            threads = decoding_threads(len(origins), self._layout, settings)
            if threads == 1:
                self._inflate(_read_stored(dataset, origins))
            else:
                run_jobs(self._jobs(dataset, origins, threads), threads)
            if len(self._sound) >= MAX_REMEMBERED_CHUNKS:
                self._sound.clear()
            self._sound.update(origins)

    def _jobs(
        self, dataset: h5d.DatasetID, origins: list[ChunkOrigin], threads: int
    ) -> Iterator[Job]:
        per_job, _ = group_sizes(len(origins), threads, self._layout, settings)
        stored = _read_stored(dataset, origins)
        while chunks := list(islice(stored, per_job)):
            yield partial(self._inflate, chunks)

    def _inflate(self, chunks: Iterable[StoredChunk]) -> None:
        layout, filters = self._layout, self._filters
        for chunk in chunks:
            if stored_chunks.may_be_raw(chunk, layout):
                continue
            undo = check_packed if filters[0] == SCALEOFFSET else decode
            try:
                undo(chunk.data, filters, chunk.mask, layout.chunk_bytes, layout.itemsize)
            except DecodingError as error:
                raise DamagedChunkError(chunk.origin, f"it is damaged, as {error}") from None


def _read_stored(dataset: h5d.DatasetID, origins: list[ChunkOrigin]) -> Iterator[StoredChunk]:
    return filter(None, map(partial(stored_chunks.read_stored, dataset), origins))


def lengths_of_source(
    source: h5d.DatasetID, open_source: Callable[[], h5d.DatasetID]
) -> ChunkLengths | None:
    """Return the check for a source of a virtual dataset, if it needs one.

    The check opens the source when it must, since holding it would keep its file open.
    """
    creation = source.get_create_plist()
    if not (pipeline := pipeline_of(creation)):
        return None
    address_bytes, _ = h5i.get_file_id(source).get_create_plist().get_sizes()
    itemsize = stored_itemsize(source.get_type(), address_bytes)
    if not can_check_length(pipeline, itemsize):
        return None
    layout = Layout(source.shape, itemsize, creation.get_chunk(), filtered=True, decodable=True)
    return ChunkLengths(open_source, layout, tuple(code for code, *_ in pipeline))


def stored_itemsize(type_id: h5t.TypeID, address_bytes: int) -> int:
    """Return the size of an element in the file. HDF5 tells only its size in memory."""
    kind = type_id.get_class()
    if kind == h5t.VLEN or (kind == h5t.STRING and type_id.is_variable_str()):
        return 4 + address_bytes + 4  # a length, and the address and the index of a heap object
    if kind == h5t.REFERENCE:
        return address_bytes if type_id.equal(h5t.STD_REF_OBJ) else address_bytes + 4
    if kind == h5t.ARRAY:
        return prod(type_id.get_array_dims()) * stored_itemsize(type_id.get_super(), address_bytes)
    count = type_id.get_nmembers() if kind == h5t.COMPOUND else 0
    members = [type_id.get_member_type(i) for i in range(count)]
    growth = sum(stored_itemsize(member, address_bytes) - member.get_size() for member in members)
    return type_id.get_size() + growth
