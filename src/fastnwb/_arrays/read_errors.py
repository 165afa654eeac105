"""What can go wrong in a read. Threads raise the bare causes, and the caller names the array."""

from fastnwb._arrays.chunk_cache import ChunkOrigin, chunk_cache
from fastnwb._arrays.protocols import Storage
from fastnwb._errors import ClosedFileError


class TruncatedError(Exception):
    """The file ends before the data does."""


class DamagedChunkError(Exception):
    """The stored bytes of a chunk cannot be what was written."""

    def __init__(self, origin: ChunkOrigin, cause: object) -> None:
        super().__init__(f"the chunk at {origin}", cause)


class MissingFilterError(Exception):
    """The data needs a filter that is not installed. The message says which."""


def closed_error(file_name: str) -> ClosedFileError:
    return ClosedFileError(f"cannot read from {file_name}: the file is closed")


def raise_with_name(storage: Storage, error: Exception) -> None:
    """Raise the error that the user should see, unless that is ``error`` itself."""
    # A file that closes under a read can make it fail in any way.
    if not storage.is_open():
        chunk_cache.sweep()
        raise closed_error(storage.file_name) from None
    if isinstance(error, TruncatedError):
        message = f"cannot read {storage.name} from {storage.file_name}: the file is truncated"
        raise OSError(message) from None
    if isinstance(error, MissingFilterError):
        raise OSError(f"cannot read {storage.name} from {storage.file_name}: {error}") from None
    if isinstance(error, DamagedChunkError):
        chunk, cause = error.args
        message = f"cannot read {chunk} of {storage.name} in {storage.file_name}: {cause}"
        raise OSError(message) from None
