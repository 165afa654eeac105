"""Byte ranges over HTTP.

fsspec's own request takes whatever body comes back. This one checks status and headers first,
so a server that ignores Range does not send a large file, and no other bytes pass for ours.
"""

import asyncio
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import aiohttp
from yarl import URL

from fastnwb._common.identity import RemoteVersion
from fastnwb._storage.remote import replies
from fastnwb._storage.remote.client import Client
from fastnwb._storage.remote.retrying import StalledError, TransientError
from fastnwb._storage.remote.transport import Transport

# If this many links in a row are refused as soon as they are given, each is good for one request.
MAX_USELESS_LINKS = 2
# Links that serve only once are not reused for this long. Trying again takes three round trips.
WITHOUT_LINKS_SECONDS = 60
# A server that ignores Range may send a file of this size. fsspec takes 5 MiB from such a one.
MAX_WHOLE_FILE_BYTES = 8 * 2**20

# The bytes of a reply, and the link that its request was redirected to, if any.
BodyAndLink = tuple[bytes, URL | None]


class HTTPTransport(Transport):
    """The connection to a file on an HTTP server.

    The *origin* is the URL that the user gave. An archive such as DANDI answers there with a
    redirect to a signed *link* into its storage, which expires after a while. Following that
    redirect for each range would double the round trips and load the archive's API, so:

    - Requests go straight to the link until it is refused.
    - One request then goes to the origin, and brings a new link along with its bytes. The other
      requests wait for that renewal.
    - A fault that may pass is tried again at the same link. Only the last attempt renews it.
    - If new links are refused at once, each is good for only one request. All requests then go to
      the origin for `WITHOUT_LINKS_SECONDS`.
    """

    def __init__(self, url: str, options: Mapping[str, Any], version: RemoteVersion | None) -> None:
        super().__init__(url, version)
        self._client = self._new_client(url, options)
        self._link: URL | None = None
        self._origin_gives_links = False
        self._useless_links = 0
        self._no_links_until = 0.0
        self._renewal: asyncio.Future[bytes] | None = None
        # A small file from a server that ignores Range.
        self._whole_file: bytes | None = None

    def _new_client(self, url: str, options: Mapping[str, Any]) -> Client:
        return Client(url, options)

    async def request(self, start: int, stop: int, silence_seconds: float) -> bytes:
        earlier_link = self._link
        while self._whole_file is None:
            link = self._link
            if link is not None:
                try:
                    body, _ = await self._get(link, start, stop, silence_seconds)
                except TransientError as error:
                    error.link = link
                    raise
                except OSError:
                    # A link from before this request may have expired, however little it served.
                    if self._link is link and link is not earlier_link:
                        self._count_useless_link()
                    self.drop_link(link)
                else:
                    self._useless_links = 0
                    self._no_links_until = 0.0
                    return body
            elif self._renewal is not None and not self._renewal.done():
                await asyncio.shield(self._renewal)
            elif self._origin_gives_links and time.monotonic() >= self._no_links_until:
                # A task of its own, which goes on for the others if this request is cancelled.
                self._renewal = asyncio.ensure_future(self._renew(start, stop, silence_seconds))
                # asyncio would log an error that no request is left to retrieve.
                self._renewal.add_done_callback(lambda done: done.cancelled() or done.exception())
                return await asyncio.shield(self._renewal)
            else:
                return await self._renew(start, stop, silence_seconds)
        return self._whole_file[start:stop]

    async def _renew(self, start: int, stop: int, silence_seconds: float) -> bytes:
        """Fetch a range from the origin, and keep the link that comes with it."""
        body, link = await self._from_origin(start, stop, silence_seconds)
        self._keep_link(link)
        return body

    def _keep_link(self, link: URL | None) -> None:
        self._origin_gives_links = link is not None
        self._link = link if time.monotonic() >= self._no_links_until else None

    def drop_link(self, link: object) -> None:
        if self._link is link:  # else another request has replaced it already
            self._link = None

    def _count_useless_link(self) -> None:
        self._useless_links += 1
        if self._useless_links >= MAX_USELESS_LINKS:
            self._no_links_until = time.monotonic() + WITHOUT_LINKS_SECONDS

    async def _from_origin(self, start: int, stop: int, silence_seconds: float) -> BodyAndLink:
        return await self._get(None, start, stop, silence_seconds)

    async def _get(
        self, link: URL | None, start: int, stop: int, silence_seconds: float
    ) -> BodyAndLink:
        """Request a range from ``link``, or from the origin if that is None. Check the reply."""
        asked = f"bytes={start}-{stop - 1}"
        with self._translating_errors():
            async with self._client.get(link, asked, silence_seconds) as (reply, new_link):
                if reply.status == replies.RANGE_NOT_SATISFIABLE:
                    if self.version is not None:
                        raise self.changed_error()
                    # Some servers refuse a range that reaches past the end. With the size known,
                    # the next request will not.
                    self._check_headers(await self._ask_size(link, silence_seconds), {})
                    return b"", new_link
                if reply.status not in (replies.OK, replies.PARTIAL_CONTENT):
                    error = replies.error_for(self.name, reply.status, reply.headers)
                    if isinstance(error, TransientError) and link is None and new_link:
                        self._keep_link(new_link)  # the fault is the storage's, not the origin's
                        error.link = new_link
                    raise error
                sent = replies.content_range(reply.headers)
                if sent is None:
                    body = await self._unlabelled_body(reply)
                else:
                    body = await self._labelled_body(reply, sent, start, stop)

        # Without Content-Range the body may be the range or the whole file. The size tells which.
        size = sent.size if sent else None
        may_be_range = sent or reply.status == replies.PARTIAL_CONTENT or len(body) == stop - start
        if size is None and may_be_range:
            known = self.version
            size = known.size if known else await self._ask_size(link, silence_seconds)
        size = len(body) if size is None else size
        self._check_headers(size, reply.headers)
        if sent is None and len(body) == size:
            self._whole_file = body
            return body[start:stop], new_link
        if sent is None and len(body) != min(stop, size) - start:
            raise self.read_error("the server's reply is not a plain byte range")
        return body, new_link

    async def _labelled_body(
        self, reply: aiohttp.ClientResponse, sent: replies.ContentRange, start: int, stop: int
    ) -> bytes:
        """Read the body of a reply whose Content-Range header says ``sent``."""
        if not start == sent.start < sent.stop <= stop:
            asked = f"asked for bytes {start}-{stop - 1}"
            raise self.read_error(f"{asked}, the server sent {sent.start}-{sent.stop - 1}")
        body = await _read_body(reply, sent.stop - start)
        if len(body) < sent.stop - start:
            raise TransientError("the body of the response was too short")
        if len(body) > sent.stop - start:
            raise self.read_error("the server's reply is not a plain byte range")
        return body

    async def _unlabelled_body(self, reply: aiohttp.ClientResponse) -> bytes:
        """Read the body of a reply that has no Content-Range header, unless it is large."""
        if (reply.content_length or 0) <= MAX_WHOLE_FILE_BYTES:
            body = await _read_body(reply, MAX_WHOLE_FILE_BYTES)
            if len(body) <= MAX_WHOLE_FILE_BYTES:
                return body
        advice = "download the file and open the copy"
        raise self.read_error(f"the server ignores Range requests; {advice}")

    async def _ask_size(self, link: URL | None, silence_seconds: float) -> int:
        """Find the file's size with a GET that is broken off. A signed link may not allow HEAD."""
        with self._translating_errors():
            async with self._client.get(link, None, silence_seconds) as (reply, _):
                if reply.status != replies.OK:
                    raise replies.error_for(self.name, reply.status, reply.headers)
                if reply.content_length is None or replies.is_compressed(reply.headers):
                    raise self.read_error("the server does not tell its size")
                return reply.content_length

    def _check_headers(self, size: int, headers: Mapping[str, str]) -> None:
        """Check the version that a reply tells. The first reply also sets the validator."""
        if self.version is None:
            self.validator = replies.strong_validator(headers)
        modified = headers.get("Last-Modified")
        self.check_version(RemoteVersion(size, replies.entity_tag(headers), modified))

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        """Turn aiohttp's errors into ours. Their messages quote the URL, so those are left out."""
        try:
            yield
        except aiohttp.ClientPayloadError:
            raise TransientError("the body of the response was too short") from None
        except (asyncio.TimeoutError, TimeoutError):
            raise StalledError from None
        except aiohttp.ClientHttpProxyError as error:
            raise replies.error_for(f"{self.name} through the proxy", error.status, {}) from None
        except (aiohttp.ClientSSLError, aiohttp.TooManyRedirects, ValueError) as error:
            raise self.read_error(type(error).__name__) from None
        except (aiohttp.ClientError, ConnectionError) as error:
            raise TransientError(f"the connection failed ({type(error).__name__})") from None

    def close(self) -> None:
        self._client.close()


async def _read_body(reply: aiohttp.ClientResponse, most_bytes: int) -> bytes:
    """Read a body, but stop one byte after ``most_bytes``, which shows that it is too long."""
    try:
        return await reply.content.readexactly(most_bytes + 1)
    except asyncio.IncompleteReadError as end:
        return end.partial
    except aiohttp.ClientPayloadError:
        if not replies.is_compressed(reply.headers):
            raise
        raise TransientError("the server sent a part of a compressed file") from None
