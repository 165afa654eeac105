"""A `RemoteFile` that HDF5 is given in place of a user's file object for the same URL.

The file objects of remfile and fsspec are known. Only the exact classes count, as a subclass may
read in any way. An object is passed over if it has a disk cache, or a setting that fastnwb's client
could not follow. Neither library is imported here: whoever has such an object has imported it.
"""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any, NamedTuple, cast

from h5py import h5f

from fastnwb._common.errors import FileChangedError
from fastnwb._common.gc_pause import collection_paused
from fastnwb._common.identity import RemoteVersion
from fastnwb._common.settings import settings
from fastnwb._common.urls import redact
from fastnwb._storage.hdf5.h5py_private import lock
from fastnwb._storage.remote.ranges import Arrival, StartFetch
from fastnwb._storage.remote.remote_file import RemoteFile

# fsspec's caches that hold, in memory, some of what was read. The others are on disk, or hold all.
MEMORY_CACHES = ("none", "readahead", "bytes", "blockcache", "background", "first", "adaptive")
# Options of an aiohttp session that a second session must not share.
UNSHARED_OPTIONS = ("connector", "cookie_jar")
# Headers by which requests describes its own abilities.
OWN_HEADERS = ("Accept-Encoding", "Connection")


class StreamSource(NamedTuple):
    """The file behind a user's file object."""

    url: str
    # As the ``storage_options`` of that URL.
    options: dict[str, Any]
    size: int


class StandIn(RemoteFile):
    """Reads the file behind a user's file object through fastnwb's client, for as long as it can.

    The user's object takes over again if the server refuses the client, as it may once a token has
    expired, or if the object is closed. So whatever could be read before can still be read, and an
    error is the one that the object gives, unless the file has changed. The object is never closed
    here.
    """

    def __init__(self, stream: IO[bytes], source: StreamSource) -> None:
        self._stream, self._source = stream, source
        self._is_refused = False
        # HDF5's number for the file, once it has opened this object.
        self.hdf5_fileno: tuple[int, int] | None = None
        # Whether the client has proved itself. A refusal before that ends the opening.
        self._has_opened = False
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
        self._has_opened = True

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
                if not self._has_opened or self.closed or isinstance(error, FileChangedError):
                    raise
        bodies = self._read_stream(starts, stops)
        # Only now, since a network that is down for both is no refusal.
        self._is_refused = True
        return bodies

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
        # The object tells no version with its bytes. One that is closed gave those of its cache.
        if not self._stream.closed and (headers := _current_headers(self._stream)) is not None:
            from fastnwb._storage.remote.replies import entity_tag  # which imports asyncio

            tag, modified = entity_tag(headers), headers.get("Last-Modified")
            self._transport.check_version(RemoteVersion(self.size, tag, modified))
        return bodies

    def release(self) -> None:
        """Close, unless HDF5 has another handle of the file, as after ``file.id.reopen()``."""
        with lock:
            handles = h5f.get_obj_ids(types=h5f.OBJ_FILE)
            is_open = any(handle.fileno == self.hdf5_fileno for handle in handles)
        if not is_open:
            self.close()

    def __repr__(self) -> str:
        # h5py takes this for the name of the file, which so stays what it was but for its secrets.
        return redact(repr(self._stream))


def stand_in_for(stream: IO[bytes]) -> StandIn | None:
    """Return a stand-in for a file object, or None if that is to do its own reading."""
    # The cause may be a refusal, an option that only the object knows, or another release of its
    # library. In each case the object can read, or has the better error.
    with suppress(Exception):
        source = _source_of(stream)
        return None if source is None else StandIn(stream, source)
    return None


def _source_of(stream: object) -> StreamSource | None:
    """Return the file behind a file object, or None if the object is to do its own reading."""
    if getattr(stream, "closed", False):
        return None
    if _is_exactly(stream, "remfile", "File"):
        return _remfile_source(stream)
    if _is_exactly(stream, "fsspec.implementations.http", "HTTPFile"):
        return _http_source(stream)
    if _is_exactly(stream, "s3fs.core", "S3File"):
        return _s3_source(stream)
    return None


def _current_headers(stream: Any) -> Mapping[str, str] | None:
    """Ask for the headers of an object's file as the object would. s3fs checks the ETag itself."""
    first_byte = {"Range": "bytes=0-0"}
    if _is_exactly(stream, "remfile", "File"):
        get = (stream.session or sys.modules["requests"]).get
        timeout = max(settings.costs.silence_seconds)
        with get(stream._url, headers=first_byte, stream=True, timeout=timeout) as reply:
            reply.raise_for_status()
            return cast(Mapping[str, str], reply.headers)
    if not _is_exactly(stream, "fsspec.implementations.http", "HTTPFile"):
        return None

    async def ask() -> Any:
        options = {**stream.kwargs, "headers": {**stream.kwargs.get("headers", {}), **first_byte}}
        async with stream.session.get(stream.fs.encode_url(stream.url), **options) as reply:
            reply.raise_for_status()
            return reply.headers

    return cast(Mapping[str, str], sys.modules["fsspec.asyn"].sync(stream.loop, ask))


def location_in(system: Any, path: str) -> tuple[str, dict[str, Any]] | None:
    """The URL and the storage options of a path in a user's file system, if it is a known one."""
    own = ("asynchronous", "loop")
    options = {name: value for name, value in system.storage_options.items() if name not in own}
    if _is_exactly(system, "s3fs.core", "S3FileSystem") and not system.storage_args:
        return f"s3://{path}", options
    if _is_exactly(system, "fsspec.implementations.http", "HTTPFileSystem") and _can_follow(system):
        return path, options | {"client_kwargs": {"trust_env": False, **system.client_kwargs}}
    return None


def _can_follow(system: Any) -> bool:
    """Whether an HTTP file system has no session or connector, which ours would close."""
    has_usual_session = system.get_client is sys.modules[type(system).__module__].get_client
    return has_usual_session and system.client_kwargs.keys().isdisjoint(UNSHARED_OPTIONS)


def _is_exactly(value: object, module: str, name: str) -> bool:
    return type(value) is getattr(sys.modules.get(module), name, None)


def _remfile_source(stream: Any) -> StreamSource | None:
    # In place of a URL there may be an object that keeps making new ones.
    if stream._disk_cache is not None or type(stream._url) is not str:
        return None
    requests = sys.modules["requests"]
    with requests.Session() as plain:
        session = plain if stream.session is None else stream.session
        if not _differs_only_in_headers(session, plain):
            return None
        # Later releases name themselves to the archives, which count their users.
        agent = getattr(sys.modules[type(stream).__module__], "request_headers", lambda: None)()
        # This puts the login and the cookies among the headers, and the parameters in the URL.
        request = session.prepare_request(requests.Request("GET", stream._url, agent))
    headers = {name: value for name, value in request.headers.items() if name not in OWN_HEADERS}
    if not session.auth and requests.utils.get_netrc_auth(stream._url):
        del headers["Authorization"]  # a pickle would hold it, and the client finds it by itself
    return StreamSource(request.url, {"headers": headers}, stream.length)


def _differs_only_in_headers(session: Any, plain: Any) -> bool:
    """Whether a session of requests is like a new one, but for what it adds to each request."""
    if type(session) is not type(plain):
        return False
    settings = ("verify", "cert", "proxies", "hooks", "trust_env")
    adapters = [{url: type(one) for url, one in s.adapters.items()} for s in (session, plain)]
    # Any other kind of login may sign each request anew.
    is_basic = isinstance(session.auth, tuple) or _is_exactly(
        session.auth, "requests.auth", "HTTPBasicAuth"
    )
    return (
        all(getattr(session, name) == getattr(plain, name) for name in settings)
        and adapters[0] == adapters[1]
        and (session.auth is None or is_basic)
    )


def _is_plain_fsspec_file(stream: Any, system_class: str) -> bool:
    """Whether it is a read-only file of that file system, which keeps nothing on disk."""
    return (
        _is_exactly(stream.fs, type(stream).__module__, system_class)
        and not stream.fs.asynchronous
        and stream.mode == "rb"
        and type(stream.cache).__module__ == "fsspec.caching"
        and stream.cache.name in MEMORY_CACHES
    )


def _http_source(stream: Any) -> StreamSource | None:
    system = stream.fs
    if not (_is_plain_fsspec_file(stream, "HTTPFileSystem") and _can_follow(system)):
        return None
    # Unlike fastnwb, aiohttp ignores the environment's proxies and logins unless it is told to.
    session = {"trust_env": False, **system.client_kwargs, "headers": dict(stream.session.headers)}
    url = str(system.encode_url(stream.url))
    return StreamSource(url, {**stream.kwargs, "client_kwargs": session}, stream.size)


def _s3_source(stream: Any) -> StreamSource | None:
    system = stream.fs
    if not _is_plain_fsspec_file(stream, "S3FileSystem") or system.storage_args:
        return None
    url, options = f"s3://{stream.bucket}/{stream.key}", dict(system.storage_options)
    # These three may have been given for this file alone.
    if stream.version_id:
        url, options["version_aware"] = f"{url}?versionId={stream.version_id}", True
    if stream.req_kw.get("RequestPayer"):
        options["requester_pays"] = True
    if stream.s3_additional_kwargs:
        options["s3_additional_kwargs"] = system.s3_additional_kwargs | stream.s3_additional_kwargs
    return StreamSource(url, options, stream.size)
