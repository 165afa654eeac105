"""The errors of a read.

The code that meets a fault, often on another thread, does not know which array it is reading. It
raises one of the bare causes below, and `raise_with_name` turns that into an error for the user.
"""

from fastnwb._common.errors import ClosedFileError
from fastnwb._engine.arrays.chunk_cache import chunk_cache
from fastnwb._engine.arrays.protocols import Storage


class UnreadableError(Exception):
    """The array's values cannot be had. The message says why, and what to do."""


class DamagedChunkError(Exception):
    """A chunk cannot be read or decoded. The arguments are the chunk's origin and the cause."""


class MissingFilterError(UnreadableError):
    """The data needs a filter that is not installed. The message says which."""


def closed_error(file_name: str) -> ClosedFileError:
    return ClosedFileError(f"cannot read from {file_name}: the file is closed")


def raise_with_name(storage: Storage, error: Exception) -> None:
    """Raise an error that names the array and the file, in place of one from a read.

    This returns if ``error`` is fit for the user as it is, and the caller then raises that again.
    """
    # A file that closes under a read can make it fail in any way.
    if not storage.is_open():
        chunk_cache.sweep()
        raise closed_error(storage.file_name) from None
    if isinstance(error, UnreadableError):
        raise OSError(f"cannot read {storage.name} from {storage.file_name}: {error}") from None
    if isinstance(error, DamagedChunkError):
        origin, cause = error.args
        chunk = f"the chunk at {origin} of {storage.name} in {storage.file_name}"
        raise OSError(f"cannot read {chunk}: {cause}") from None
