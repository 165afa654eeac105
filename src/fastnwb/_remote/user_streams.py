"""Recognise the file objects of remfile and fsspec, and tell how to reach the same file ourselves.

Only the exact classes count, as a subclass may read in any way. An object is passed over if it has
a disk cache, or a setting that fastnwb's client could not follow. None of these libraries is
imported here: whoever has such an object has imported its library.
"""

import sys
from typing import Any, NamedTuple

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


def source_of(stream: object) -> StreamSource | None:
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
    # A session or a connector of the user's would be closed along with ours.
    has_usual_session = system.get_client is sys.modules[type(stream).__module__].get_client
    is_shared = any(name in system.client_kwargs for name in UNSHARED_OPTIONS)
    if not _is_plain_fsspec_file(stream, "HTTPFileSystem") or is_shared or not has_usual_session:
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
