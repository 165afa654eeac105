"""Take a DANDI name apart, without a request."""

import re
from typing import Literal, NamedTuple
from urllib.parse import parse_qsl, unquote

from fastnwb._common.urls import DANDI_IDENTIFIER, DANDI_ROUTE, NWB_SUFFIXES, display_name

# The parameters of a route that choose assets. A web page adds others, such as "page".
SELECTING_PARAMETERS = ("location", "path", "glob")
DANDI_URL = re.compile(
    r"dandi://(?P<instance>[\w.-]+)/(?P<dandiset>\d+)(?:@(?P<version>[^/]+))?(?P<path>/.*)?",
    re.DOTALL,
)
# What `DANDI_ROUTE` calls the route, in its parts.
ROUTE_PARTS = re.compile(
    r"(?P<host>[^/]+)/(?:#/)?(?P<api>api/)?dandisets?/(?P<dandiset>\d+)(?:/versions)?"
    r"(?:/(?!files$)(?P<version>[^/]+))?(?:/files|/assets(?:/(?P<asset>[^/]+))?)?"
)


class ParsedName(NamedTuple):
    """What a DANDI name says."""

    # The name of an instance, the URL of its API, or that of its web pages.
    archive: str
    dandiset: str
    # Empty for the latest.
    version: str
    # How ``text`` chooses assets. An empty prefix chooses all.
    by: Literal["prefix", "glob", "path", "id"]
    text: str


def parse_name(name: str) -> ParsedName:
    if route := DANDI_ROUTE.fullmatch(name):
        return _parse_route(route)
    found = DANDI_IDENTIFIER.fullmatch(name) or DANDI_URL.fullmatch(name)
    if found is None or len(found["dandiset"]) != len("000003"):
        examples = "DANDI:000003 or dandi://dandi/000003@draft/sub-1/"
        raise ValueError(f"cannot read {display_name(name)}: a name looks like {examples}")
    instance, dandiset, version, path = found.groups("")
    return _at_path(instance.lower(), dandiset, version.lower(), unquote(path), "*" in path)


def _parse_route(route: re.Match[str]) -> ParsedName:
    """Parse the URL of a web page or of the API. Its login and idle parameters are left out."""
    parts = ROUTE_PARTS.fullmatch(route["route"].removesuffix("/info"))
    assert parts is not None
    archive = route["scheme"] + parts["host"] + ("/api" if parts["api"] else "")
    where = archive, parts["dandiset"], parts["version"] or ""
    query = dict(parse_qsl(route["query"] or ""))
    selecting = [parameter for parameter in SELECTING_PARAMETERS if parameter in query]
    if len(selecting) > 1:
        raise ValueError(f"{display_name(route[0])} has {' and '.join(selecting)}; give only one")
    if parts["asset"] == "paths":  # the route by which the web page lists a folder
        return _at_path(*where, query.get("path_prefix", "") + "/", is_glob=False)
    if parts["asset"]:
        return ParsedName(*where, "id", parts["asset"])
    if "location" in query:
        is_glob = "*" in query["location"]
        return _at_path(*where, query["location"] + ("" if is_glob else "/"), is_glob)
    if "glob" in query:
        return ParsedName(*where, "glob", query["glob"])
    path = query.get("path", "")
    return ParsedName(*where, "path" if path.endswith(NWB_SUFFIXES) else "prefix", path)


def _at_path(archive: str, dandiset: str, version: str, path: str, is_glob: bool) -> ParsedName:
    """A path means one asset if it ends as those of NWB do, and else a folder."""
    if is_glob:
        return ParsedName(archive, dandiset, version, "glob", path.lstrip("/"))
    bare = path.strip("/")
    if path.endswith(NWB_SUFFIXES) or bare.endswith(".nwb.zarr"):
        return ParsedName(archive, dandiset, version, "path", bare)
    return ParsedName(archive, dandiset, version, "prefix", f"{bare}/" if bare else "")
