"""Recognise URLs, and name them without their secrets."""

import re
from typing import Any

# Two letters at least, as one is a Windows drive. "::" chains fsspec file systems.
_URL = re.compile(r"([a-z][a-z0-9+.-]+::)*[a-z][a-z0-9+.-]+://", re.IGNORECASE)


def is_url(path: Any) -> bool:
    return isinstance(path, str) and _URL.match(path) is not None


def redact(text: str) -> str:
    """Drop the credentials, query string and fragment of every URL in ``text``."""
    text = re.sub(r"(://[^\s?#]*)[?#]\S*", r"\1", text)
    return re.sub(r"://[^\s/]*@", "://", text)


def display_name(url: str) -> str:
    """A whole URL may hold spaces, and a password any character that was not escaped."""
    return re.sub(r"[?#].*", "", re.sub(r"://[^/]*@", "://", url), flags=re.DOTALL)
