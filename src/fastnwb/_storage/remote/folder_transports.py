"""Single attempts at the files below a URL, over HTTP or in any fsspec file system.

Each class extends the transport of one file, for its client and for its translation of errors.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from functools import partial
from html.parser import HTMLParser
from http import HTTPStatus
from typing import Any, NamedTuple, TypeAlias, TypeVar
from urllib.parse import quote, unquote, urljoin

from fastnwb._storage.remote import replies
from fastnwb._storage.remote.client import as_written
from fastnwb._storage.remote.file_systems import FileSystemTransport, tag_and_validator
from fastnwb._storage.remote.http import HTTPTransport
from fastnwb._storage.remote.retrying import Slots, TransientError, retrying
from fastnwb._storage.remote.transport import Transport

Result = TypeVar("Result")

# The start and the stop of some bytes of a file, as in a slice. Only the start may be negative.
Span: TypeAlias = tuple[int | None, int | None]
WHOLE: Span = None, None
# The request for this span is only for the version of a file, and gives no body.
NO_BYTES: Span = 0, 0


class FileReply(NamedTuple):
    """What a server says of one file."""

    # None if there is no such file.
    body: bytes | None
    # What promises the very same bytes, as `Transport.validator` does.
    validator: str | None = None
    # When the file was written and when the reply was sent, in seconds by the server's clock.
    modified: float | None = None
    sent: float | None = None

    @classmethod
    def of(cls, body: bytes | None, headers: Mapping[str, str]) -> "FileReply":
        dates = (replies.timestamp(headers.get(name, "")) for name in ("Last-Modified", "Date"))
        return cls(body, replies.strong_validator(headers), *dates)


class FolderTransport(Transport):
    """The connection to the files below a URL. A *key* is the path of one from there."""

    # Whether it answers from a copy of its own, whatever has become of the original.
    _is_cache = False

    async def request_file(self, key: str, span: Span, silence_seconds: float) -> FileReply:
        """Make one attempt at a file. Only a plain "not found" means that there is none."""
        raise NotImplementedError

    async def request_names(self, folder: str, silence_seconds: float) -> list[str] | None:
        """Make one attempt at the names in a folder. None means that the server does not tell."""
        raise NotImplementedError

    @property
    def may_change(self) -> bool:
        return not self._is_cache

    def new_slots(self) -> Slots:
        return Slots(self._throttle)

    async def retrying(self, attempt: Callable[[float], Awaitable[Result]], slots: Slots) -> Result:
        return await retrying(self.name, attempt, slots, self.drop_link)

    async def from_other_loop(self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        """As `run`, for a caller that has an event loop of its own."""
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, self._loop))


class HTTPFolder(FolderTransport, HTTPTransport):
    """The files below an HTTP URL. A query goes along with each, or takes the key if it is open."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options, None)
        self._url = url.partition("#")[0]

    def _url_of(self, key: str) -> str:
        if self._url.endswith("prefix="):  # DANDI's route to the files of an embargoed store
            return self._url + quote(key)
        path, mark, query = self._url.partition("?")
        return f"{path.rstrip('/')}/{quote(key)}{mark}{query}"

    async def request_file(self, key: str, span: Span, silence_seconds: float) -> FileReply:
        request = self._client.get(None, range_header(span), silence_seconds, self._url_of(key))
        with self._translating_errors():
            async with request as (reply, _):
                status, headers = reply.status, reply.headers
                if status == HTTPStatus.NOT_FOUND:
                    await reply.read()  # which frees the connection for the next request
                    return FileReply(None, sent=FileReply.of(None, headers).sent)
                if status == replies.RANGE_NOT_SATISFIABLE and span == NO_BYTES:
                    return FileReply(b"")  # an empty file
                if status not in (replies.OK, replies.PARTIAL_CONTENT):
                    raise replies.error_for(self.name, status, headers)
                is_whole = status == replies.OK and "Content-Range" not in headers
                if span == NO_BYTES and is_whole:
                    return FileReply.of(b"", headers)
                body = await reply.read()
        if is_whole:
            return FileReply.of(body[slice(*span)], headers)
        return FileReply.of(checked_range(self, body, span, headers), headers)

    async def request_names(self, folder: str, silence_seconds: float) -> list[str] | None:
        url = self._url_of(f"{folder}/".lstrip("/"))
        with self._translating_errors():
            async with self._client.get(None, None, silence_seconds, url) as (reply, link):
                page = await reply.read()
        if reply.status != replies.OK:
            error = replies.error_for(self.name, reply.status, reply.headers)
            if isinstance(error, TransientError):
                raise error
            return None
        if reply.content_type != "text/html":
            return None
        base = str((link or as_written(url)).with_query(None))
        links = _Links()
        links.feed(page.decode(errors="replace"))
        targets = (unquote(urljoin(base, href).split("?")[0].split("#")[0]) for href in links.hrefs)
        names = {target.removeprefix(unquote(base)).strip("/") for target in targets}
        return [name for name in names if name and "/" not in name]


class _Links(HTMLParser):
    """Collects the targets of a page's links."""

    def __init__(self) -> None:
        super().__init__()
        self.hrefs: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a":
            self.hrefs += [value for name, value in attrs if name == "href" and value]


def range_header(span: Span) -> str | None:
    """The Range header that asks for a span."""
    start, stop = span
    if span == WHOLE:
        return None
    if stop is not None:
        return f"bytes={start or 0}-{max(stop, 1) - 1}"
    return f"bytes={start}" if start and start < 0 else f"bytes={start}-"


def checked_range(source: Transport, body: bytes, span: Span, headers: Mapping[str, str]) -> bytes:
    """Return the body of a reply to a range, if it is all that was asked for and nothing else."""
    if span == NO_BYTES:
        return b""
    sent = replies.content_range(headers)
    if sent is None:
        raise source.read_error("the server's reply is not a plain byte range")
    start, stop, _ = slice(*span).indices(sent.size or sent.stop)
    if (sent.start, sent.stop) != (start, stop):
        asked = f"asked for bytes {start}-{stop - 1}"
        raise source.read_error(f"{asked}, the server sent {sent.start}-{sent.stop - 1}")
    if len(body) != stop - start:
        raise TransientError("the body of the response was too short")
    return body


class FileSystemFolder(FolderTransport, FileSystemTransport):
    """The files below a path of an fsspec file system."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options, None)

    async def request_file(self, key: str, span: Span, silence_seconds: float) -> FileReply:
        calls = (
            [self._call("cat_file", key, start=span[0], end=span[1])] if span != NO_BYTES else []
        )
        if not self._is_cache:
            self._system.invalidate_cache()
            calls.append(self._call("info", key))
        results = await asyncio.gather(*calls)
        if None in results:
            return FileReply(None)
        tag = None if self._is_cache else tag_and_validator(results[-1])[1]
        return FileReply(b"" if span == NO_BYTES else results[0], tag)

    async def request_names(self, folder: str, silence_seconds: float) -> list[str] | None:
        paths = await self._call("ls", folder, detail=False)
        return [path.rstrip("/").rpartition("/")[2] for path in paths] if paths else None

    async def _call(self, method: str, key: str, **arguments: object) -> Any:
        """Call a method of the file system with the path of a key. None if that is not found."""
        path = f"{self._path.rstrip('/')}/{key}".rstrip("/")
        with self._translating_errors():
            try:
                if self._system.async_impl and not self._is_cache:
                    return await getattr(self._system, f"_{method}")(path, **arguments)
                call = partial(getattr(self._system, method), path, **arguments)
                return await self._call_in_thread(call)
            except (FileNotFoundError, NotADirectoryError) as error:
                # Over HTTP, fsspec reports any failure as a missing file, with the true cause.
                cause = error.__cause__
                is_http = type(cause).__module__.startswith("aiohttp")
                if is_http or isinstance(cause, (asyncio.TimeoutError, ConnectionError)):
                    raise cause from None  # type: ignore[misc]
                return None
