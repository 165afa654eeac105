"""Make a Dask array of a dataset."""

import os
import socket
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fastnwb._common.identity import FileIdentity
from fastnwb._pickles import reduced
from fastnwb._storage.hdf5.dataset import FastDataset, fast_copy
from fastnwb._workers.pickling import check_unchanged, identify_dataset, reopened

if TYPE_CHECKING:
    import dask.array

# The datasets that arrays were made of in this process, by file and path, for its own tasks to use.
_sources = weakref.WeakValueDictionary[tuple[FileIdentity, str], FastDataset]()


def _this_process() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


@dataclass(frozen=True)
class PortableDataset:
    """An array that reads a dataset in whichever process it is unpickled, for Dask's tasks."""

    identity: FileIdentity
    # The dataset's path in the file.
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    # The host name and the process id of the call of `to_dask`.
    made_in: tuple[str, int]

    def __reduce__(self) -> tuple[object, ...]:
        return reduced("dask source", self)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: object) -> Any:
        is_same_process = self.made_in == _this_process()
        source = _sources.get((self.identity, self.name)) if is_same_process else None
        if source is not None and source.id.valid:
            check_unchanged(self.identity)
            values = source[key]
            check_unchanged(self.identity)
            return values
        # In the user's process, a file left open would keep them from opening it for writing.
        # And HDF5 would hold on to the sources of a virtual dataset, whose identity has a nonce.
        keep = not (self.identity.is_local and (is_same_process or self.identity.nonce))
        with reopened(self.identity, self.name, keep) as dataset:
            return dataset[key]


def to_dask(data: object, chunks: object = "auto") -> "dask.array.Array":
    """Make a Dask array of an HDF5 dataset, with Dask chunks that are whole storage chunks.

    Its tasks hold a path or a URL, and run wherever that leads to the same file. A worker opens
    the file once, and reads with fastnwb. This needs the extra ``dask``; see :doc:`/clusters`.

    Parameters
    ----------
    data : h5py.Dataset or column
        A dataset of numbers, such as ``series.data``, or a flat column of them. The file must have
        been opened by path or URL, with mode ``"r"``.
    chunks : int, str, tuple or dict, default "auto"
        Anything that Dask takes for chunks. Sizes are rounded up to whole storage chunks.

    Returns
    -------
    dask.array.Array
        An array with the dataset's shape and dtype. It can be computed after the file is closed.

    Raises
    ------
    TypeError
        If ``data`` is not an HDF5 dataset of numbers. That includes a ragged or enumerated column,
        whose dataset holds offsets or codes.
    ValueError
        If the file is closed or writable, or was opened in a way that a worker cannot repeat, such
        as through a file object.
    OSError
        If the file was overwritten after it was opened, and no longer has a dataset of this shape
        and dtype at this path.
    ImportError
        If Dask is not installed.

    Notes
    -----
    The array is of the file as it is at this call. If the file's size, modification time or ETag
    changes afterwards, computing the array is an ``OSError``.

    The URL and the ``storage_options`` that you passed travel with the tasks. Credentials from the
    environment, ``.netrc`` or a keyring do not: each worker looks for its own.

    Examples
    --------
    >>> import fastnwb
    >>> with fastnwb.FastNWBHDF5IO("session.nwb") as io:
    ...     lfp = fastnwb.to_dask(io.read().acquisition["lfp"].data, chunks=(50_000, -1))
    >>> lfp.chunks  # rounded up to the stored chunks of 20,000 rows
    ((60000, 60000, 60000, 20000), (16,))
    >>> lfp.std(axis=0).compute().shape
    (16,)
    """
    # A worker that only runs the tasks does without these.
    from hdmf.common import EnumData, VectorIndex
    from hdmf.container import Data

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
    identity, path = identify_dataset(dataset)
    # If the file has changed, HDF5's caches for this handle are of an earlier version.
    if not dataset._fastnwb_reader.file.has_changed():
        _sources[identity, path] = dataset
    storage = dataset._fastnwb_reader.storage()
    shape, storage_chunks = storage.layout.shape, storage.layout.chunks
    # Contiguous data is cut into whole rows, which are one range of the file each.
    hint = tuple(map(min, storage_chunks, shape)) if storage_chunks else (1, *shape[1:])
    dask_chunks = dask.array.core.normalize_chunks(
        chunks, shape, dtype=storage.dtype, previous_chunks=hint if all(shape) else None
    )
    if storage_chunks:
        dask_chunks = tuple(map(_aligned, dask_chunks, storage_chunks))
    token = tokenize(identity.location, identity.version, identity.nonce, path, dask_chunks)
    return dask.array.from_array(
        PortableDataset(identity, path, shape, storage.dtype, _this_process()),
        chunks=dask_chunks,
        name=f"fastnwb-{token}",
        meta=np.empty((0,) * len(shape), storage.dtype),
    )


def _aligned(sizes: tuple[int, ...], chunk_length: int) -> tuple[int, ...]:
    """Round the sizes of Dask's chunks along one axis up to whole storage chunks.

    Equal sizes stay equal. Of others, each edge moves up. With a ``chunk_length`` of 4:

        (5, 5, 5, 3) -> (8, 8, 2)
        (1, 9, 8)    -> (4, 8, 6)
    """
    length = sum(sizes)
    if len(set(sizes[:-1])) == 1 and sizes[-1] <= sizes[0]:
        size = sizes[0] + -sizes[0] % chunk_length
        edges = {*range(size, length, size), length}
    else:
        edges = {min(edge + -edge % chunk_length, length) for edge in np.cumsum(sizes).tolist()}
    return tuple(np.diff([0, *sorted(edges)]).tolist())
