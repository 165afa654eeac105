"""What the status and the headers of an HTTP reply mean, after RFC 9110."""

import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from http.client import responses
from typing import NamedTuple

from fastnwb._remote.retrying import BusyError, TransientError

REDIRECTS = (301, 302, 303, 307, 308)
# S3's SlowDown comes as 503.
BUSY = (429, 503)
# Object stores replay whatever an upload gave as its encoding. Only these change the bytes.
CODINGS = re.compile(r"\b(gzip|deflate|compress|br|zstd)\b", re.IGNORECASE)


class ContentRange(NamedTuple):
    start: int
    stop: int
    # Of the whole file, if the server tells.
    size: int | None


def content_range(headers: Mapping[str, str]) -> ContentRange | None:
    found = re.match(r"(?i)\s*bytes[ =]*(\d+)-(\d+)(?:/(\d+))?", headers.get("Content-Range", ""))
    if found is None:
        return None
    return ContentRange(int(found[1]), int(found[2]) + 1, int(found[3]) if found[3] else None)


def is_compressed(headers: Mapping[str, str]) -> bool:
    return CODINGS.search(headers.get("Content-Encoding", "")) is not None


def entity_tag(headers: Mapping[str, str]) -> str | None:
    """Without the marks that one node of a network may add and another not."""
    return headers.get("ETag", "").strip().removeprefix("W/").strip('"') or None


def has_strong_tag(headers: Mapping[str, str]) -> bool:
    return entity_tag(headers) is not None and not headers["ETag"].strip().startswith("W/")


def has_strong_date(headers: Mapping[str, str]) -> bool:
    """Not if the file may change again within that second."""
    modified = _timestamp(headers.get("Last-Modified", ""))
    return modified is not None and modified + 1 < _now(headers)


def error_for(name: str, status: int, headers: Mapping[str, str]) -> Exception:
    # The server's own words may quote a signature.
    cause = f"HTTP {status} {responses.get(status, '')}".strip()
    if status in BUSY:
        return BusyError(cause, _retry_after_seconds(headers))
    if status >= 500 or status == 408:
        return TransientError(cause, _retry_after_seconds(headers))
    kinds = {401: PermissionError, 403: PermissionError, 404: FileNotFoundError}
    return kinds.get(status, OSError)(f"cannot read {name}: {cause}")


def _retry_after_seconds(headers: Mapping[str, str]) -> float:
    value = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]*)?", value):
        return float(value)
    then = _timestamp(value)
    return 0.0 if then is None else then - _now(headers)


def _now(headers: Mapping[str, str]) -> float:
    """By the server's clock, which need not agree with ours."""
    return _timestamp(headers.get("Date", "")) or time.time()


def _timestamp(text: str) -> float | None:
    parts = parsedate_tz(text)
    try:
        # One of the three forms names no zone, and all are in GMT.
        return None if parts is None else mktime_tz((*parts[:9], parts[9] or 0))
    except (OverflowError, ValueError):
        return None
