"""The IO classes."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import h5py
from hdmf.backends.hdf5 import HDF5IO
from hdmf.utils import docval, get_docval
from pynwb import NWBHDF5IO

from fastnwb._plugin import adoption
from fastnwb._remote.file import RemoteFile
from fastnwb._urls import is_url

_STORAGE_OPTIONS = {
    "name": "storage_options",
    "type": dict,
    "doc": "options for the fsspec file system, if path is a URL",
    "default": None,
}


class FastHDF5IO(HDF5IO):
    """hdmf's ``HDF5IO``, with fast reads. ``path`` may also be an fsspec URL."""

    _fastnwb_remote: RemoteFile | None = None

    @docval(*get_docval(HDF5IO.__init__), _STORAGE_OPTIONS)
    def __init__(self, **kwargs: Any) -> None:
        with self._opening_url(kwargs):
            super().__init__(**kwargs)

    @contextmanager
    def _opening_url(self, kwargs: dict[str, Any]) -> Iterator[None]:
        """Put an open file in place of a URL in ``kwargs``, and close it if the block fails."""
        path, options = kwargs["path"], kwargs.pop("storage_options")
        if not is_url(path) or kwargs["file"] is not None or kwargs["driver"] is not None:
            if options is not None:
                raise ValueError("storage_options needs a URL for path, and no file or driver")
            yield
            return
        if kwargs["mode"] != "r":
            raise ValueError(f"a URL can be opened with mode 'r' only, not {kwargs['mode']!r}")
        remote = self._fastnwb_remote = RemoteFile(path, options or {})
        file = None
        try:
            with remote.reporting_faults():
                file = kwargs["file"] = remote.open_hdf5()
                kwargs["path"] = file.filename
                yield
        except BaseException:
            if isinstance(file, h5py.File):
                file.close()
            remote.close()
            raise

    @docval(returns="a GroupBuilder representing the data object", rtype="GroupBuilder")
    def read_builder(self) -> Any:
        """Read the file's builders, and make their datasets fast."""
        remote, stock = self._fastnwb_remote, super().read_builder
        with nullcontext() if remote is None else remote.reporting_faults():
            return adoption.read_builder(lambda _: stock(), self)

    def close(self, *args: Any, **kwargs: Any) -> None:
        """Close the file, and the connection if it was opened by URL."""
        try:
            super().close(*args, **kwargs)
        finally:
            if self._fastnwb_remote is not None:
                self._fastnwb_remote.close()


class FastNWBHDF5IO(NWBHDF5IO, FastHDF5IO):
    """pynwb's ``NWBHDF5IO``, with fast reads. ``path`` may also be an fsspec URL."""

    @docval(*get_docval(NWBHDF5IO.__init__), _STORAGE_OPTIONS)
    def __init__(self, **kwargs: Any) -> None:
        with self._opening_url(kwargs):
            super().__init__(**kwargs)

    @staticmethod
    def read_nwb(*args: Any, **kwargs: Any) -> Any:
        """Open a file read-only, and return its ``NWBFile``."""
        return FastNWBHDF5IO(*args, **kwargs).read()
