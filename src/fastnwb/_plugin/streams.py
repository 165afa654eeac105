"""The patch by which ``enable(streams=True)`` takes over the file objects of remfile and fsspec.

An open ``h5py.File`` does not tell its file object. So the object is replaced as h5py opens it,
with a `StandIn`, which an IO later finds by HDF5's number for the file.
"""

from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import h5py

from fastnwb._storage.hdf5.file_info import is_hdf5
from fastnwb._storage.remote.remote_file import close_at_exit
from fastnwb._storage.remote.stand_in import StandIn, stand_in_for

# HDF5 keeps each alive for as long as it has the file open, and never uses a number twice.
_stand_ins: "WeakValueDictionary[tuple[int, int], StandIn]" = WeakValueDictionary()


def file_init(
    original: Callable[..., None], file: h5py.File, /, name: Any, *args: Any, **kwargs: Any
) -> None:
    """Open a known file object for reading through a stand-in, and anything else as it is."""
    mode = args[0] if args else kwargs.get("mode", "r")
    is_read = hasattr(name, "read") and mode == "r" and "fileobj" not in kwargs
    stand_in = stand_in_for(name) if is_read else None
    if stand_in is None:
        return original(file, name, *args, **kwargs)
    try:
        original(file, stand_in, *args, **kwargs)
    except BaseException:
        stand_in.close()
        raise
    close_at_exit(stand_in)
    stand_in.hdf5_fileno = file.id.fileno
    _stand_ins[file.id.fileno] = stand_in


def stand_in_of(file: object) -> StandIn | None:
    """Return the stand-in through which HDF5 reads an open file, if it has one."""
    return _stand_ins.get(file.id.fileno) if _stand_ins and is_hdf5(file) and file else None
