"""Byte ranges over HTTP.

fsspec's own request takes whatever body comes back. This one checks status and headers first,
so a server that ignores Range does not send a large file, and no other bytes pass for ours.
"""

import asyncio
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import aiohttp
from yarl import URL

from fastnwb._identity import RemoteVersion
from fastnwb._remote import replies
from fastnwb._remote.client import Client
from fastnwb._remote.retrying import StalledError, TransientError, changed
from fastnwb._remote.transport import Transport

# Links that serve only once are not reused for this long. Trying again takes three round trips.
WITHOUT_LINKS_SECONDS = 60

# A server that ignores Range may send a file of this size. fsspec takes 5 MiB from such a one.
MAX_WHOLE_FILE_BYTES = 8 * 2**20
# If this many links in a row are refused as soon as they are given, each is good for one request.
MAX_USELESS_LINKS = 2


class HTTPTransport(Transport):
    """Where the origin redirects, its link is used until it is refused.

    All requests that see the refusal share one renewal. A fault that may pass is tried again at
    the same link, and only the last attempt asks the origin for another.
    """

    def __init__(self, url: str, options: Mapping[str, Any], version: RemoteVersion | None) -> None:
        super().__init__(url, version)
        self._client = self._new_client(url, options)
        self._link: URL | None = None
        self._gives_links = False
        self._useless_links = 0
        self._no_links_until = 0.0
        self._renewal: asyncio.Future[bytes] | None = None
        self._whole_file: bytes | None = None

    def _new_client(self, url: str, options: Mapping[str, Any]) -> Client:
        return Client(url, options)

    async def request(self, start: int, stop: int, silence_seconds: float) -> bytes:
        earlier_link = self._link
        while self._whole_file is None:
            if (link := self._link) is not None:
                try:
                    body, _ = await self._get(link, start, stop, silence_seconds)
                except TransientError as error:
                    error.last_resort = partial(self._drop, link)
                    raise
                except OSError:
                    # One from before this request may just have expired, however little it served.
                    if self._link is link and link is not earlier_link:
                        self._count_useless_link()
                    self._drop(link)
                else:
                    self._useless_links, self._no_links_until = 0, 0.0
                    return body
            elif self._renewal is not None and not self._renewal.done():
                await asyncio.shield(self._renewal)
            elif self._gives_links and self._uses_links:
                # A task of its own, which goes on for the others if this request is cancelled.
                self._renewal = asyncio.ensure_future(self._renew(start, stop, silence_seconds))
                self._renewal.add_done_callback(lambda done: done.cancelled() or done.exception())
                return await asyncio.shield(self._renewal)
            else:
                return await self._renew(start, stop, silence_seconds)
        return self._whole_file[start:stop]

    async def _renew(self, start: int, stop: int, silence_seconds: float) -> bytes:
        body, link = await self._from_origin(start, stop, silence_seconds)
        self._keep(link)
        return body

    @property
    def _uses_links(self) -> bool:
        return time.monotonic() >= self._no_links_until

    def _keep(self, link: URL | None) -> None:
        self._gives_links = link is not None
        self._link = link if self._uses_links else None

    def _drop(self, link: URL) -> None:
        """Unless another request has replaced it already."""
        if self._link is link:
            self._link = None

    def _count_useless_link(self) -> None:
        self._useless_links += 1
        if self._useless_links >= MAX_USELESS_LINKS:
            self._no_links_until = time.monotonic() + WITHOUT_LINKS_SECONDS

    async def _from_origin(
        self, start: int, stop: int, silence_seconds: float
    ) -> tuple[bytes, URL | None]:
        """The bytes, and a link to the file if there is one."""
        return await self._get(None, start, stop, silence_seconds)

    async def _get(
        self, link: URL | None, start: int, stop: int, silence_seconds: float
    ) -> tuple[bytes, URL | None]:
        with self._translating():
            async with self._client.get(link, (start, stop), silence_seconds) as (reply, moved):
                headers, sent = reply.headers, replies.content_range(reply.headers)
                if reply.status == 416 and self.version is not None:
                    raise changed(self.name)
                if reply.status == 416:  # some refuse a range that reaches past the end
                    self._check(await self._ask_size(link, silence_seconds), {})
                    return b"", moved
                if reply.status not in (200, 206):
                    error = replies.error_for(self.name, reply.status, headers)
                    if isinstance(error, TransientError) and link is None and moved:
                        self._keep(moved)  # the origin has done its part
                        error.last_resort = partial(self._drop, moved)
                    raise error
                if sent is None:
                    body = await self._unlabelled_body(reply)
                else:
                    body = await self._labelled_body(reply, sent, start, stop)
        size = sent.size if sent else None
        may_be_range = sent or reply.status == 206 or len(body) == stop - start
        if size is None and may_be_range:
            known = self.version
            size = known.size if known else await self._ask_size(link, silence_seconds)
        self._check(len(body) if size is None else size, headers)
        if sent is None and size in (None, len(body)):
            self._whole_file = body
            return body[start:stop], moved
        if sent is None and size is not None and len(body) != min(stop, size) - start:
            raise OSError(f"cannot read {self.name}: the server's reply is not a plain byte range")
        return body, moved

    async def _labelled_body(
        self, reply: aiohttp.ClientResponse, sent: replies.ContentRange, start: int, stop: int
    ) -> bytes:
        if not start == sent.start < sent.stop <= stop:
            raise OSError(
                f"cannot read {self.name}: asked for bytes {start}-{stop - 1}, "
                f"the server sent {sent.start}-{sent.stop - 1}"
            )
        body = await self._read(reply, sent.stop - start)
        if len(body) < sent.stop - start:
            raise TransientError("the body of the response was too short")
        if len(body) > sent.stop - start:
            raise OSError(f"cannot read {self.name}: the server's reply is not a plain byte range")
        return body

    async def _unlabelled_body(self, reply: aiohttp.ClientResponse) -> bytes:
        if (reply.content_length or 0) <= MAX_WHOLE_FILE_BYTES:
            body = await self._read(reply, MAX_WHOLE_FILE_BYTES)
            if len(body) <= MAX_WHOLE_FILE_BYTES:
                return body
        raise OSError(
            f"cannot read {self.name}: the server ignores Range requests; "
            "download the file and open the copy"
        )

    async def _read(self, reply: aiohttp.ClientResponse, most_bytes: int) -> bytes:
        """The whole body, or one byte more than the most."""
        try:
            return await reply.content.readexactly(most_bytes + 1)
        except asyncio.IncompleteReadError as end:
            return end.partial
        except aiohttp.ClientPayloadError:
            if not replies.is_compressed(reply.headers):
                raise
            raise TransientError("the server sent a part of a compressed file") from None

    async def _ask_size(self, link: URL | None, silence_seconds: float) -> int:
        """With a GET that is broken off, as a signed link may not allow HEAD."""
        with self._translating():
            async with self._client.get(link, None, silence_seconds) as (reply, _):
                if reply.status != 200:
                    raise replies.error_for(self.name, reply.status, reply.headers)
                if reply.content_length is None or replies.is_compressed(reply.headers):
                    raise OSError(f"cannot read {self.name}: the server does not tell its size")
                return reply.content_length

    def _check(self, size: int, headers: Mapping[str, str]) -> None:
        tag, modified = replies.entity_tag(headers), headers.get("Last-Modified")
        if self.version is None:
            dated = modified if replies.has_strong_date(headers) else None
            self.validator = tag if replies.has_strong_tag(headers) else dated
        self.check_version(RemoteVersion(size, tag, modified))

    @contextmanager
    def _translating(self) -> Iterator[None]:
        """aiohttp's messages quote the URL, so only the kind of its errors is passed on."""
        try:
            yield
        except aiohttp.ClientPayloadError:
            raise TransientError("the body of the response was too short") from None
        except (asyncio.TimeoutError, TimeoutError):
            raise StalledError from None
        except aiohttp.ClientHttpProxyError as error:
            raise replies.error_for(f"{self.name} through the proxy", error.status, {}) from None
        except (aiohttp.ClientSSLError, aiohttp.TooManyRedirects, ValueError) as error:
            raise OSError(f"cannot read {self.name}: {type(error).__name__}") from None
        except (aiohttp.ClientError, ConnectionError) as error:
            raise TransientError(f"the connection failed ({type(error).__name__})") from None

    def close(self) -> None:
        self._client.close()
