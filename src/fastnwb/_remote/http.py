"""Byte ranges over HTTP.

fsspec's own request takes whatever body comes back. This one checks status and headers first,
so a server that ignores Range does not send the whole file, and no other bytes pass for ours.
"""

import asyncio
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import aiohttp
from fsspec.implementations.http import HTTPFileSystem

from fastnwb._remote import faults
from fastnwb._remote.transport import Transport

if TYPE_CHECKING:
    from yarl import URL

# Silence for this long is a fault; a slow transfer that keeps coming is not.
CONNECT_SECONDS = 30
SILENCE_SECONDS = 60

TRANSIENT_STATUSES = (408, 429)
# Options that can carry credentials, which only the first host may be sent.
PRIVATE_OPTIONS = {"auth", "client_kwargs", "cookies", "get_client", "headers", "params"}


@dataclass
class Batch:
    """Lets the requests of one read stop as soon as one has failed for good."""

    transport: "HTTPTransport"
    error: BaseException | None = None


class RangeFileSystem(HTTPFileSystem):
    """fsspec's session and concurrency, with each request made and checked by the transport."""

    cachable = False

    async def _cat_file(self, url: str, start: int, end: int, *, batch: Batch) -> bytes:  # type: ignore[override]
        for attempt in range(faults.ATTEMPTS):
            if batch.error is not None:
                break
            try:
                return await batch.transport.request(await self.set_session(), start, end)
            except faults.TransientError as error:
                if attempt + 1 == faults.ATTEMPTS:
                    batch.error = faults.gave_up(batch.transport.name, error)
                else:
                    await asyncio.sleep(error.delay_seconds(attempt))
            except OSError as error:
                batch.error = error
        return b""


class HTTPTransport(Transport):
    """A `Transport` that checks each reply before it takes the body."""

    def _connect(self, url: str, options: Mapping[str, Any]) -> None:
        self.system, self.path = RangeFileSystem(**options), url
        self._options = {"allow_redirects": True, **self.system.kwargs, "raise_for_status": False}
        self._headers = dict(self._options.pop("headers", None) or {})
        if "timeout" not in self.system.client_kwargs:
            limits = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=SILENCE_SECONDS)
            self._options.setdefault("timeout", limits)
        self._may_skip_redirects = PRIVATE_OPTIONS.isdisjoint(options) and "@" not in url
        self._redirected_to: URL | None = None

    def fetch(self, starts: Sequence[int], stops: Sequence[int]) -> list[bytes]:
        batch = Batch(self)
        try:
            parts = self._cat_ranges(starts, stops, batch=batch)
        except BaseException as error:
            batch.error = error
            raise
        if batch.error is not None:
            raise batch.error from None
        return parts

    async def request(self, session: aiohttp.ClientSession, start: int, stop: int) -> bytes:
        headers = {**self._headers, "Range": f"bytes={start}-{stop - 1}"}
        headers["Accept-Encoding"] = "identity"
        shortcut = self._redirected_to
        # aiohttp's messages quote the URL, so only the kind of its errors is passed on.
        try:
            url = shortcut or self.system.encode_url(self.path)
            async with session.get(url, headers=headers, **self._options) as response:
                if shortcut is None or not 400 <= response.status < 500:
                    return await self._body(response, start, stop)
        except aiohttp.ClientPayloadError:
            raise faults.TransientError("the body of the response was too short") from None
        except (asyncio.TimeoutError, TimeoutError):
            raise faults.TransientError("the request timed out") from None
        except (aiohttp.ClientSSLError, aiohttp.TooManyRedirects, ValueError) as error:
            raise OSError(f"cannot read {self.name}: {type(error).__name__}") from None
        except (aiohttp.ClientError, ConnectionError) as error:
            raise faults.TransientError(f"the connection failed ({type(error).__name__})") from None
        # The signed link that we were sent to has expired; the first one gives a new one.
        self._redirected_to = None
        return await self.request(session, start, stop)

    async def _body(self, response: aiohttp.ClientResponse, start: int, stop: int) -> bytes:
        self._check_status(response)
        headers = response.headers
        found = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", headers.get("Content-Range", "").strip())
        if not found or headers.get("Content-Encoding", "identity") != "identity":
            raise OSError(f"cannot read {self.name}: the server's reply is not a plain byte range")
        first, last, size = map(int, found.groups())
        self.check_version((size, headers.get("ETag") or headers.get("Last-Modified")), size)
        if (first, last + 1) != (start, min(stop, size)):
            raise OSError(
                f"cannot read {self.name}: asked for bytes {start}-{stop - 1}, "
                f"the server sent {first}-{last}"
            )
        try:
            body = await response.content.readexactly(last + 1 - first)
        except asyncio.IncompleteReadError:
            raise faults.TransientError("the body of the response was too short") from None
        if response.history and self._may_skip_redirects:
            self._redirected_to = response.url
        return body

    def _check_status(self, response: aiohttp.ClientResponse) -> None:
        status = response.status
        if status == 206:
            return
        cause = f"HTTP {status} {response.reason or ''}".strip()
        if status >= 500 or status in TRANSIENT_STATUSES:
            seconds = 0.0
            with suppress(ValueError):
                seconds = float(response.headers.get("Retry-After", ""))
            raise faults.TransientError(cause, seconds)
        if status == 200:
            raise OSError(
                f"cannot read {self.name}: the server ignores Range requests; "
                "download the file and open the copy"
            )
        if status == 416 and self.size:
            raise faults.changed(self.name)
        kinds = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError}
        raise kinds.get(status, OSError)(f"cannot read {self.name}: {cause}")

    def close(self) -> None:
        session = self.system._session
        if session is not None:
            self.system.close_session(self.system.loop, session)
