"""A `RemoteFile` that HDF5 is given in place of a user's file object for the same URL."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import IO

from h5py import h5f

from fastnwb._errors import FileChangedError
from fastnwb._gc_pause import collection_paused
from fastnwb._hdf5.h5py_private import lock
from fastnwb._remote.ranges import Arrival, StartFetch
from fastnwb._remote.remote_file import RemoteFile
from fastnwb._remote.user_streams import StreamSource, source_of


class StandIn(RemoteFile):
    """Reads the file behind a user's file object through fastnwb's client, for as long as it can.

    The user's object takes over again if the server refuses the client, as it may once a token has
    expired, or if the object is closed. So whatever could be read before can still be read, and an
    error is the one that the object gives. The object is never closed here.
    """

    def __init__(self, stream: IO[bytes], source: StreamSource) -> None:
        self._stream, self._source = stream, source
        self._is_refused = False
        # HDF5's number for the file, once it has opened this object.
        self.hdf5_fileno: tuple[int, int] | None = None
        # None until the client has proved itself. A refusal before that ends the opening.
        self._first_bytes: bytes | None = None
        super().__init__(source.url, source.options)
        try:
            # A second request, as some servers give another ETag with each reply.
            with collection_paused(), self._downloading() as start:
                start([0], [1])()
            if self.size != source.size:
                raise FileChangedError(self.name)
        except BaseException:
            self.close()
            raise
        self._first_bytes = self.read_bytes(0, self._costs.read_ahead_bytes)

    @contextmanager
    def _downloading(self) -> Iterator[StartFetch]:
        with super()._downloading() as download:

            def start(starts: Sequence[int], stops: Sequence[int]) -> Arrival:
                if self._is_refused or self._stream.closed:
                    return partial(self._read_stream, starts, stops)
                return partial(self._wait_or_hand_back, download(starts, stops), starts, stops)

            yield start

    def _wait_or_hand_back(
        self, arrival: Arrival, starts: Sequence[int], stops: Sequence[int]
    ) -> list[bytes]:
        if not self._is_refused:
            try:
                return arrival()
            except OSError as error:
                if self._first_bytes is None or self.closed or self._is_replaced(error):
                    raise
        bodies = self._read_stream(starts, stops)
        # Only now, since a network that is down for both is no refusal.
        self._is_refused = True
        return bodies

    def _is_replaced(self, error: OSError) -> bool:
        """Whether the server has another file by now, and not just another ETag or date for it."""
        if not isinstance(error, FileChangedError):
            return False
        with closing(RemoteFile(self._source.url, self._source.options)) as current:
            first_bytes = current.read_bytes(0, self._costs.read_ahead_bytes)
            return (current.size, first_bytes) != (self.size, self._first_bytes)

    def _read_stream(self, starts: Sequence[int], stops: Sequence[int]) -> list[bytes]:
        # Nothing vouches for the version of these bytes, so they are not kept on disk.
        if self._disk is not None:
            self._disk.is_writable = False
        bodies = []
        # h5py reads a file object under this lock, and may have this one open elsewhere too.
        with lock:
            for start, stop in zip(starts, stops, strict=True):
                self._stream.seek(start)
                bodies.append(self._stream.read(stop - start))
                if len(bodies[-1]) != min(stop, self.size) - start:
                    raise OSError(f"cannot read {self.name}: the file is truncated")
        return bodies

    def release(self) -> None:
        """Close, unless HDF5 has another handle of the file, as after ``file.id.reopen()``."""
        with lock:
            handles = h5f.get_obj_ids(types=h5f.OBJ_FILE)
            is_open = any(handle.fileno == self.hdf5_fileno for handle in handles)
        if not is_open:
            self.close()

    def __repr__(self) -> str:
        # h5py takes this for the name of the file, which so stays what it was.
        return repr(self._stream)


def stand_in_for(stream: IO[bytes]) -> StandIn | None:
    """Return a stand-in for a file object, or None if that is to do its own reading."""
    # The cause may be a refusal, an option that only the object knows, or another release of its
    # library. In each case the object can read, or has the better error.
    with suppress(Exception):
        source = source_of(stream)
        return None if source is None else StandIn(stream, source)
    return None
