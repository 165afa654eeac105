"""Recognise URLs, and name them without their secrets."""

import re

# Two letters at least, as one is a Windows drive. "::" chains fsspec file systems.
_URL = re.compile(r"([a-z][a-z0-9+.-]+::)*[a-z][a-z0-9+.-]+://", re.IGNORECASE)
# The parameters of a query that sign a URL.
_SIGNING = re.compile(
    r"(x-amz-[a-z-]+|x-goog-[a-z-]+|signature|expires|policy|key-pair-id|awsaccesskeyid"
    r"|googleaccessid|sig|se|st|skoid|sktid|skt|ske)=",
    re.IGNORECASE,
)


def is_url(path: object) -> bool:
    return isinstance(path, str) and _URL.match(path) is not None


def without_signature(url: str) -> str:
    """Drop the parameters that sign a URL for S3, CloudFront, Google or Azure, and its fragment."""
    location, _, query = url.partition("#")[0].partition("?")
    kept = [parameter for parameter in query.split("&") if not _SIGNING.match(parameter)]
    return f"{location}?{'&'.join(kept)}"


def redact(text: str) -> str:
    """Drop the credentials, query string and fragment of every URL in ``text``."""
    return re.sub(r"://\S*", lambda url: display_name(url[0]), text)


def display_name(url: str) -> str:
    """A URL as messages show it: without its credentials, query string and fragment."""
    # A secret key may hold a slash that was not escaped; a host is followed by a port or nothing.
    url = re.sub(r"://(?:[^/]*|[^/:]*:(?!\d+/)[^?#@]*)@", "://", url)
    return re.sub(r"[?#].*", "", url, flags=re.DOTALL)
