"""Recognise URLs and DANDI's names, and show them without their secrets."""

import os
import re
from secrets import token_hex

# Two letters at least, as one is a Windows drive. "::" chains fsspec file systems.
_URL = re.compile(r"([a-z][a-z0-9+.-]+::)*[a-z][a-z0-9+.-]+://", re.IGNORECASE)
# The parameters of a query that sign a URL.
_SIGNING = re.compile(
    r"(x-amz-[a-z-]+|x-goog-[a-z-]+|signature|expires|policy|key-pair-id|awsaccesskeyid"
    r"|googleaccessid|sig|se|st|skoid|sktid|skt|ske)=",
    re.IGNORECASE,
)
# The parameters of a query that hold no secret: those known by name, and flags and small numbers
# under a name that is not a credential's. Any other may be a token.
_HARMLESS = re.compile(
    r"(action|dl|download|export|file|filename|format|id|name|path|raw|ref|version|versionid)(=|$)"
    r"|(?!\w*(auth|code|key|pass|pin|pw|secret|sig|token))\w+=(\d{1,3}|true|false)$",
    re.IGNORECASE,
)
# How `public_name` ends the name of a URL whose secrets it has left out.
_MARK = re.compile(r"#hidden-[0-9a-f]{8}$")

# The endings of the names of NWB files and stores.
NWB_SUFFIXES = (".nwb", ".nwb.zarr")

_VERSION = r"(?:draft|\d+\.\d+\.\d+)"
# Such as "DANDI:000003/draft", also within the URL of a service that resolves identifiers.
DANDI_IDENTIFIER = re.compile(
    r"(?:https?://(?:identifiers\.org|doi\.org/10\.48324)/)?"
    r"(?P<instance>(?:ember-)?dandi(?:-[a-z-]+)?|linc(?:-[a-z]+)?)(?::|(?<=/dandi)\.)"
    rf"(?P<dandiset>\d+)(?:[/@](?P<version>{_VERSION}))?(?P<path>/.*)?",
    re.IGNORECASE,
)
# The web page of a dandiset, or a route of the API. A route that ends in "download" is a plain URL.
DANDI_ROUTE = re.compile(
    r"(?P<scheme>https?://)(?:[^/?#]*@)?(?P<route>[^/?#@]+/(?:"
    rf"(?:#/)?dandiset/\d{{6}}(?:/{_VERSION})?(?:/files)?"
    r"|api/dandisets/\d{6}(?:/versions(?:/[^/?#]+(?:/assets(?:/[\w-]+)?)?(?:/info)?)?)?"
    r"))/?(?:\?(?P<query>[^#]*))?(?:#.*)?"
)
# A route of DANDI's API up to the end of its first parameter, if that is the path of an asset.
_UP_TO_ASSET_PATH = re.compile(r"[^?#]*/api/dandisets/\d+/versions/[^/?#]+/assets/\?path=[^&#]*")

# The name that this process has given to each URL with secrets, and the URL of each such name.
_public_names: dict[str, str] = {}
_full_urls: dict[str, str] = {}


def is_url(path: object) -> bool:
    """Whether it is a URL or a DANDI name, and so no local path."""
    return isinstance(path, str) and (_URL.match(path) is not None or is_dandi_name(path))


def is_dandi_name(text: str) -> bool:
    """Whether the text names a dandiset or assets in it, which the archive has to look up."""
    if DANDI_IDENTIFIER.fullmatch(text):
        return not os.path.lexists(text.partition("/")[0])  # a download may have that name
    return text.startswith("dandi://") or DANDI_ROUTE.fullmatch(text) is not None


def names_dandi_asset(path: object, suffixes: str | tuple[str, ...] = NWB_SUFFIXES) -> bool:
    """Whether it is the DANDI name of a single asset, whose path has such an ending."""
    if not isinstance(path, str) or not is_dandi_name(path) or "*" in path:
        return False
    return display_name(path).rstrip("/").endswith(suffixes)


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
    asset = _UP_TO_ASSET_PATH.match(url)
    return asset[0] if asset else re.sub(r"(?:\?|#(?!/dandiset/)).*", "", url, flags=re.DOTALL)


def public_name(url: str) -> str:
    """A name for a URL that may be shown and saved, and that `full_url` turns back into it.

    A URL without secrets is its own name. Of another, what is left out may be what chooses the
    file, so a mark stands for that. The mark is random, as a hash would let a password be guessed.
    """
    shown = display_name(url)
    is_http = re.search("https?://", url, re.IGNORECASE)
    # In a key of S3 or a path, "?" and "#" are mostly characters like any other.
    if not is_http and url.startswith(shown) and "=" not in url.removeprefix(shown):
        return url
    query = re.search(r"\?([^#@]*)(#[^@]*)?$", url)
    kept = list(filter(_HARMLESS.match, query[1].split("&"))) if query else []
    shown += f"?{'&'.join(kept)}" if kept else ""
    if shown == url:
        return url
    name = _public_names.setdefault(url, f"{shown}#hidden-{token_hex(4)}")
    _full_urls[name] = url
    return name


def full_url(location: str) -> str:
    """The URL that a `public_name` stands for. Any other location stays as it is."""
    if not _MARK.search(location) or not is_url(location):
        return location
    if location not in _full_urls:
        raise PermissionError(
            f"cannot read {display_name(location)}: this name leaves out a login or a query, "
            "which only the process that made it knows; pass the URL itself"
        )
    return _full_urls[location]
