"""The IO classes."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from hdmf.backends.hdf5 import HDF5IO
from hdmf.build import GroupBuilder
from hdmf.container import Container
from hdmf.utils import docval, get_docval
from pynwb import NWBHDF5IO, NWBFile

from fastnwb._plugin import hdf5_opening, url_opening
from fastnwb._urls import is_url

_STORAGE_OPTIONS = {
    "name": "storage_options",
    "type": dict,
    "doc": "options for the fsspec file system, if path is a URL",
    "default": None,
}
_ONLY = {
    "name": "only",
    "type": (list, tuple, set, str),
    "doc": "paths to read, or 'units', 'trials', 'epochs', 'electrodes'; all the file by default",
    "default": None,
}


class FastHDF5IO(HDF5IO):
    """hdmf's ``HDF5IO``, with fast reads. It takes all the arguments of that class.

    :param path: A path, or any fsspec URL.
    :param mode: As in stock. A URL takes only ``"r"``.
    :param storage_options: Options for the fsspec file system of a URL.

    >>> from pynwb import get_manager
    >>> with FastHDF5IO("session.nwb", "r", manager=get_manager()) as io:
    ...     io.read().units[[7, 2], "id"].tolist()
    [7, 2]
    """

    @docval(*get_docval(HDF5IO.__init__), _STORAGE_OPTIONS)
    def __init__(self, **kwargs: Any) -> None:
        with url_opening.opening_url(self, kwargs, kwargs.pop("storage_options")):
            super().__init__(**kwargs)

    @staticmethod
    def can_read(path: str, storage_options: Mapping[str, object] | None = None) -> bool:
        """Whether there is an HDF5 file at a path or a URL.

        :param path: A path, or a URL. A server that cannot be reached gives a warning too.
        :param storage_options: Options for the fsspec file system of a URL.

        >>> FastHDF5IO.can_read("session.nwb")
        True
        """
        if is_url(path):
            return url_opening.can_open(path, storage_options, lambda file: True)
        return HDF5IO.can_read(path)

    @docval(returns="a GroupBuilder representing the data object", rtype="GroupBuilder")
    def read_builder(self) -> GroupBuilder:
        """Read the file's builders, and make their datasets fast."""
        return hdf5_opening.read_builder(super(FastHDF5IO, type(self)).read_builder, self)

    @docval(returns="the Container object that was read in", rtype=Container)
    def read(self, **kwargs: Any) -> Container:
        """Read the file's containers."""
        return hdf5_opening.read(super(FastHDF5IO, type(self)).read, self, **kwargs)


class FastNWBHDF5IO(NWBHDF5IO, FastHDF5IO):
    """pynwb's ``NWBHDF5IO``, with fast reads. It takes all the arguments of that class.

    :param path: A path, or any fsspec URL.
    :param mode: As in stock. A URL takes only ``"r"``.
    :param storage_options: Options for the fsspec file system of a URL.

    >>> with FastNWBHDF5IO("session.nwb") as io:
    ...     len(io.read().units.to_dataframe())
    40
    """

    @docval(*get_docval(NWBHDF5IO.__init__), _STORAGE_OPTIONS)
    def __init__(self, **kwargs: Any) -> None:
        with url_opening.opening_url(self, kwargs, kwargs.pop("storage_options")):
            hdf5_opening.init(super(FastNWBHDF5IO, type(self)).__init__, self, **kwargs)

    @staticmethod
    def can_read(path: str, storage_options: Mapping[str, object] | None = None) -> bool:
        """Whether there is an NWB file of version 2 or later at a path or a URL.

        :param path: A path, or a URL. A server that cannot be reached gives a warning too.
        :param storage_options: Options for the fsspec file system of a URL.

        >>> FastNWBHDF5IO.can_read("session.nwb")
        True
        """
        if is_url(path):
            return url_opening.can_open(path, storage_options, url_opening.is_nwb)
        return NWBHDF5IO.can_read(path)

    @docval(*get_docval(NWBHDF5IO.read), _ONLY)
    def read(self, **kwargs: Any) -> NWBFile:
        """Read the file, or with ``only`` a part of it, and return its ``NWBFile``.

        >>> with FastNWBHDF5IO("session.nwb") as io:
        ...     part = io.read(only=["units", "acquisition/lfp"])
        >>> list(part.acquisition), part.trials
        (['lfp'], None)
        """
        with hdf5_opening.choosing_part(self, kwargs.pop("only")):
            return super().read(**kwargs)

    @staticmethod
    def read_nwb(
        path: str | os.PathLike[str] | None = None,
        *args: Any,
        only: str | Sequence[str] | None = None,
        **kwargs: Any,
    ) -> NWBFile:
        """Open a file, and return its ``NWBFile``.

        Takes ``path`` and ``file`` as stock does, or the arguments of the class, with a mode that
        neither creates nor truncates.

        :param path: A path, or any fsspec URL.
        :param only: The paths to read, or ``units``, ``trials``, ``epochs`` and ``electrodes``.
            All of the file by default.

        >>> nwb = FastNWBHDF5IO.read_nwb("session.nwb", only="trials")
        >>> len(nwb.trials)
        180
        >>> nwb.read_io.close()
        """
        if args and not isinstance(args[0], str):
            if len(args) > 1 or "file" in kwargs:
                raise TypeError("read_nwb takes (path, file), or (path, mode, ...)")
            kwargs["file"], args = args[0], args[1:]
        mode = args[0] if args else kwargs.get("mode", "r")
        exists = kwargs.get("file") is not None or (path is not None and os.path.exists(path))
        if mode not in ("r", "r+") and not (mode == "a" and exists):
            raise ValueError(
                f"read_nwb only reads, and mode {mode!r} would create or overwrite the file; "
                "use FastNWBHDF5IO(path, mode) to write"
            )
        io = FastNWBHDF5IO(path, *args, **kwargs)
        try:
            return io.read(only=only)
        except BaseException:
            if kwargs.get("file") is None:
                io.close()
            raise
