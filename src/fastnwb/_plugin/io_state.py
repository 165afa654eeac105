"""What fastnwb remembers about an IO, which under ``enable()`` may be of any class."""

from dataclasses import dataclass, field

import h5py
from hdmf.build import GroupBuilder

from fastnwb._opening.type_maps import Schema
from fastnwb._remote.remote_file import RemoteFile
from fastnwb._zarr.zarr_reader import ZarrReader


@dataclass(slots=True)
class IOState:
    """The record that fastnwb keeps on each IO that it reads through."""

    # The connection, if the file was opened by URL. It is closed with the IO.
    remote: RemoteFile | None = None
    # The shared schema that the IO's type map came from, between `__init__` and the first `read`.
    schema: Schema | None = None
    # The sorted entries of `read(only=...)`, or None for the whole file.
    only: list[str] | None = None
    # The builders, once their datasets are adopted, and the HDF5 file that they were read from.
    root: GroupBuilder | None = None
    file: h5py.File | None = None
    # The readers of a store's adopted arrays. They are released when the IO is closed.
    zarr_readers: list[ZarrReader] = field(default_factory=list)


def state_of(io: object, *, attach: bool = True) -> IOState:
    """Return the state of an IO, which at first is blank.

    Patches that stock's IOs pass through too use ``attach=False``, which leaves the IO as it is.
    """
    state = getattr(io, "_fastnwb_state", IOState())
    return vars(io).setdefault("_fastnwb_state", state) if attach else state
