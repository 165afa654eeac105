"""The store through which zarr 3 reads a `StoreSystem`. This module imports zarr."""

from zarr.storage import FsspecStore

from fastnwb._pickles import restore
from fastnwb._storage.zarr.url_store import MissingKeyError, StoreSystem


class URLStore(FsspecStore):
    """An ``FsspecStore`` that is shown as its URL, which hdmf-zarr takes for the IO's source."""

    @classmethod
    def of(cls, system: StoreSystem) -> "URLStore":
        return cls(system, read_only=True, path=system.root, allowed_exceptions=(MissingKeyError,))

    def __reduce__(self) -> tuple[object, ...]:
        return restore, ("zarr 3 store", self.fs)

    def __str__(self) -> str:
        return str(self.path)
