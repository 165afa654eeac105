"""Make a Dask array of a dataset."""

import os
import socket
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from hdmf.common import EnumData, VectorIndex
from hdmf.container import Data

from fastnwb._arrays.protocols import Values
from fastnwb._hdf5.dataset import FastDataset, fast_copy
from fastnwb._identity import FileIdentity
from fastnwb._reopening.pickling import check_unchanged, identify_dataset, reopened

if TYPE_CHECKING:
    import dask.array

# The datasets that arrays were made of in this process, for its own tasks to use.
_sources: "weakref.WeakValueDictionary[tuple[FileIdentity, str], FastDataset]" = (
    weakref.WeakValueDictionary()
)


def _this_process() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


@dataclass(frozen=True)
class PortableDataset:
    """Pickles as the place of a dataset, and reads from there."""

    identity: FileIdentity
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    made_in: tuple[str, int]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: object) -> Values:
        at_home = self.made_in == _this_process()
        source = _sources.get((self.identity, self.name)) if at_home else None
        if source is not None and source.id.valid:
            check_unchanged(self.identity)
            values = source[key]
            check_unchanged(self.identity)
            return values
        # At home, a file left open would keep the user from opening it for writing.
        # And HDF5 would hold on to the other files that a virtual dataset is made of.
        keep = not (self.identity.is_local and (at_home or self.identity.nonce))
        with reopened(self.identity, self.name, keep) as dataset:
            return dataset[key]


def to_dask(data: object, chunks: object = "auto") -> "dask.array.Array":
    """A Dask array of a dataset, whose blocks are whole storage chunks.

    Its tasks pickle: a worker reopens the file by its path or URL, once, and reads with fastnwb.

    :param data: A dataset of numbers in a read-only HDF5 file, such as ``series.data``.
    :param chunks: Anything that Dask takes for chunks. Sizes are rounded up to storage chunks.

    >>> to_dask(lfp.data).std(axis=0).compute().shape
    (16,)
    """
    try:
        import dask.array
        from dask.base import tokenize
    except ImportError as error:
        raise ImportError(
            f"to_dask needs the extra fastnwb[dask] ({error}); "
            'install that, or run: pip install "dask[array]"'
        ) from None
    if isinstance(data, (VectorIndex, EnumData)):
        raise TypeError(
            f"the dataset of '{data.name}' holds offsets or codes, not the column's values; "
            "pass column.data for those, or column.target.data for the values of a ragged column"
        )
    dataset = fast_copy(data.data if isinstance(data, Data) else data)
    if not isinstance(dataset, FastDataset) or dataset._fastnwb_reader.dtype.hasobject:
        raise TypeError(
            f"to_dask needs an HDF5 dataset of numbers, such as series.data, not {data!r:.80}"
        )
    identity, stored = identify_dataset(dataset)[0], dataset._fastnwb_reader.storage()
    # Otherwise HDF5's caches for this handle are of an earlier version than the identity.
    if not dataset._fastnwb_reader.file.has_changed():
        _sources[identity, stored.name] = dataset
    shape, unit = stored.layout.shape, stored.layout.chunks
    # Contiguous data is cut into whole rows, which are one stretch of the file each.
    hint = tuple(map(min, unit, shape)) if unit else (1, *shape[1:])
    blocks = dask.array.core.normalize_chunks(
        chunks, shape, dtype=stored.dtype, previous_chunks=hint if all(shape) else None
    )
    if unit:
        blocks = tuple(map(_aligned, blocks, unit))
    return dask.array.from_array(
        PortableDataset(identity, stored.name, shape, stored.dtype, _this_process()),
        chunks=blocks,
        name=f"fastnwb-{tokenize(identity.token(), stored.name, blocks)}",
        meta=np.empty((0,) * len(shape), stored.dtype),
    )


def _aligned(sizes: tuple[int, ...], unit: int) -> tuple[int, ...]:
    length = sum(sizes)
    if len(set(sizes[:-1])) == 1 and sizes[-1] <= sizes[0]:
        step = -(-sizes[0] // unit) * unit
        edges = {*range(step, length, step), length}
    else:
        edges = {min(-(-edge // unit) * unit, length) for edge in np.cumsum(sizes).tolist()}
    return tuple(np.diff([0, *sorted(edges)]).tolist())
