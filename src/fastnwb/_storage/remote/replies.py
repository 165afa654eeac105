"""What the status and the headers of an HTTP reply mean, after RFC 9110."""

import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from http.client import responses
from typing import NamedTuple

from fastnwb._storage.remote.retrying import BusyError, TransientError

OK, PARTIAL_CONTENT, RANGE_NOT_SATISFIABLE = 200, 206, 416
REDIRECTS = (301, 302, 303, 307, 308)
# S3's SlowDown comes as 503.
BUSY = (429, 503)
# Object stores replay whatever an upload gave as its encoding. Only these change the bytes.
CODINGS = re.compile(r"\b(gzip|deflate|compress|br|zstd)\b", re.IGNORECASE)


class ContentRange(NamedTuple):
    """A Content-Range header: the range that was sent, and the file's size if it is told."""

    start: int
    stop: int
    size: int | None


def content_range(headers: Mapping[str, str]) -> ContentRange | None:
    found = re.match(r"(?i)\s*bytes[ =]*(\d+)-(\d+)(?:/(\d+))?", headers.get("Content-Range", ""))
    if found is None:
        return None
    return ContentRange(int(found[1]), int(found[2]) + 1, int(found[3]) if found[3] else None)


def is_compressed(headers: Mapping[str, str]) -> bool:
    return CODINGS.search(headers.get("Content-Encoding", "")) is not None


def entity_tag(headers: Mapping[str, str]) -> str | None:
    """The ETag without its quotes and "W/", which one node of a CDN may add and another not."""
    return headers.get("ETag", "").strip().removeprefix("W/").strip('"') or None


def strong_validator(headers: Mapping[str, str]) -> str | None:
    """The ETag or else the date of the file, if that promises the very same bytes.

    A weak ETag does not. Nor does a date if the file may still change within that second.
    """
    if entity_tag(headers) and not headers["ETag"].strip().startswith("W/"):
        return entity_tag(headers)
    modified = timestamp(headers.get("Last-Modified", ""))
    is_settled = modified is not None and modified + 1 < _server_time(headers)
    return headers["Last-Modified"] if is_settled else None


def error_for(name: str, status: int, headers: Mapping[str, str]) -> Exception:
    """The error to raise for a status. It is a `TransientError` if the fault may pass."""
    # The server's own words may quote a signature, so the standard ones are used.
    cause = f"HTTP {status} {responses.get(status, '')}".strip()
    if status in BUSY:
        return BusyError(cause, _retry_after_seconds(headers))
    if status >= 500 or status == 408:  # Request Timeout
        return TransientError(cause, _retry_after_seconds(headers))
    kinds = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError}
    return kinds.get(status, OSError)(f"cannot read {name}: {cause}")


def _retry_after_seconds(headers: Mapping[str, str]) -> float:
    """The pause that a Retry-After header asks for, in seconds or by a date."""
    value = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]*)?", value):
        return float(value)
    then = timestamp(value)
    return 0.0 if then is None else then - _server_time(headers)


def _server_time(headers: Mapping[str, str]) -> float:
    """The time by the server's clock, which need not agree with ours."""
    return timestamp(headers.get("Date", "")) or time.time()


def timestamp(text: str) -> float | None:
    fields = parsedate_tz(text)
    try:
        # One of HTTP's three forms of a date names no zone, and all are in GMT.
        return None if fields is None else mktime_tz((*fields[:9], fields[9] or 0))
    except (OverflowError, ValueError):
        return None
