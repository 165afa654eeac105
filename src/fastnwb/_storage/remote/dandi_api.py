"""Ask DANDI's API for the assets of a name, and for the files of a store.

The requests go through fastnwb's client. dandi's own have no timeout, and it asks a third party for
its latest release. So dandi only tells which instances there are.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from dandi.consts import DandiInstance, known_instances, known_instances_rev
from multidict import CIMultiDict

from fastnwb._common.urls import NWB_SUFFIXES
from fastnwb._storage.remote import replies
from fastnwb._storage.remote.client import PRIVATE_OPTIONS, as_written
from fastnwb._storage.remote.dandi_login import UnauthorizedError, with_login
from fastnwb._storage.remote.dandi_parsing import ParsedName
from fastnwb._storage.remote.http import HTTPTransport
from fastnwb._storage.remote.retrying import Slots, retrying

# The most that the API puts on a page.
PAGE_ASSETS = 1000
# It sorts after every other.
LAST_CHARACTER = "\U0010ffff"
# The storage options that may hold credentials, which are meant for the API alone.
API_OPTIONS = ("headers", "cookies", "params", *PRIVATE_OPTIONS)


@dataclass(frozen=True)
class Asset:
    """An NWB file or store in a dandiset.

    Its options may hold a key that fastnwb has found, so it stays in this process. Another looks
    up ``name``, with the options that the user gave.
    """

    # A DANDI name of it alone, with its version and its path.
    name: str
    # Where its bytes are. The key of a store's file is appended: after a slash, or after "prefix=".
    url: str
    # The storage options for that URL.
    options: Mapping[str, object] = field(repr=False)
    # Whether fastnwb has found an API key for it.
    has_found_key: bool = False
    # For a store: the route of the API that lists its files, and the storage options for that.
    listing: tuple[str, Mapping[str, object]] | None = field(repr=False, default=None)

    def __reduce__(self) -> tuple[object, ...]:
        raise TypeError("an asset may hold an API key; pickle its name")

    @property
    def is_store(self) -> bool:
        return self.listing is not None


def look_up(parsed: ParsedName, name: str, options: Mapping[str, Any]) -> list[Asset]:
    """The NWB assets of a name, in the order of their paths. ``name`` is for messages."""
    instance = _instance(parsed.archive, name, options)
    find = partial(_find, instance, parsed, name, options)
    if _has_login(options):
        return find(None)
    return with_login(find, instance.name, parsed.dandiset, name)


def names_in_store(asset: Asset, folder: str) -> list[str]:
    """The names of the files and subfolders in a folder of a store.

    The API lists files at any depth, and an array may have millions. So after a page that ends
    within a subfolder, the rest of that is skipped.
    """
    assert asset.listing is not None
    url, options = asset.listing
    prefix = f"{folder.strip('/')}/".lstrip("/")
    names: list[str] = []
    with _connected(url, options, asset.name) as api:
        page = api.get(url, prefix=prefix)
        while True:
            keys = [file["Key"].removeprefix(prefix) for file in page["results"]]
            names += (key.partition("/")[0] for key in keys)
            if not page["next"]:
                return list(dict.fromkeys(names))
            if "/" in keys[-1]:
                page = api.get(url, prefix=prefix, after=f"{prefix}{names[-1]}/{LAST_CHARACTER}")
            else:
                page = api.get(page["next"])


class _Connection(HTTPTransport):
    """The connection to a server that answers in JSON, with the patience that a file gets."""

    def get(self, url: str, **query: object) -> Any:
        attempt = partial(self._get_whole, f"{url}?{urlencode(query)}" if query else url)
        slots = Slots(self._throttle)
        return json.loads(self.run(retrying(self.name, attempt, slots, self.drop_link)))

    def results(self, url: str, **query: object) -> Iterator[Any]:
        """The items on all pages of a list."""
        page = self.get(url, **query)
        yield from page["results"]
        while page["next"]:
            page = self.get(page["next"])
            yield from page["results"]

    async def _get_whole(self, url: str, silence_seconds: float) -> bytes:
        with self._translating_errors():
            async with self._client.get(as_written(url), None, silence_seconds) as (reply, _):
                if reply.status == replies.OK:
                    return await reply.read()
        error = replies.error_for(self.name, reply.status, reply.headers)
        raise UnauthorizedError(*error.args) if reply.status == HTTPStatus.UNAUTHORIZED else error


@contextmanager
def _connected(url: str, options: Mapping[str, Any], name: str) -> Iterator[_Connection]:
    """Connect to the origin of a URL, for a block that takes the replies apart."""
    with closing(_Connection(url, options, None)) as connection:
        connection.name = name
        try:
            yield connection
        except (LookupError, TypeError, ValueError) as error:
            cause = f"the reply is not that of a DANDI archive ({type(error).__name__})"
            raise connection.read_error(cause) from None


def _instance(archive: str, name: str, options: Mapping[str, Any]) -> DandiInstance:
    """The instance with this name, API or web site. One that dandi does not know has its host's."""
    if archive.startswith(("http://", "https://")):
        if archive not in known_instances_rev and not archive.endswith("/api"):
            archive = _api_of_site(archive, name, options)
        if archive not in known_instances_rev:
            return DandiInstance(urlsplit(archive).netloc, None, archive)
        archive = known_instances_rev[archive]
    if archive not in known_instances:
        known = ", ".join(known_instances)
        raise ValueError(f"cannot read {name}: there is no instance {archive!r}, only {known}")
    return known_instances[archive]


def _api_of_site(site: str, name: str, options: Mapping[str, Any]) -> str:
    with _connected(site, _without_credentials(options), name) as connection:
        try:
            info = connection.get(f"{site}/server-info")
        except FileNotFoundError:
            info = connection.get(f"{site}/api/info/")
        return str(info["services"]["api"]["url"]).rstrip("/")


def _find(
    instance: DandiInstance,
    parsed: ParsedName,
    name: str,
    options: Mapping[str, Any],
    key: str | None,
) -> list[Asset]:
    """One attempt at `look_up`, with an API key that fastnwb has found, or with none."""
    if key is not None:
        headers = {**dict(options.get("headers") or {}), "Authorization": f"token {key}"}
        options = {**options, "headers": headers}
    assets = []
    with _connected(instance.api, options, name) as api:
        dandiset = f"{instance.api}/dandisets/{parsed.dandiset}/"
        version = parsed.version or _latest_version(api.get(dandiset))
        route = f"{dandiset}versions/{quote(version)}/assets/"
        for record in sorted(_records(api, route, parsed), key=lambda record: record["path"]):
            if not record["path"].endswith(NWB_SUFFIXES):
                continue
            path = re.sub(r"[%?#&*\x00-\x1f]", lambda found: quote(found[0]), record["path"])
            if instance.name in known_instances:
                own_name = f"dandi://{instance.name}/{parsed.dandiset}@{version}/{path}"
            else:
                own_name = f"{route}?path={path.replace('+', '%2B')}"  # else a plus is a space
            url = f"{instance.api}/assets/{record['asset_id']}/download/"
            url_options, listing = options, None
            if record.get("zarr"):
                listing = f"{instance.api}/zarr/{record['zarr']}/files/", options
                metadata = record.get("metadata") or api.get(f"{route}{record['asset_id']}/")
                url, url_options = _store_location(metadata["contentUrl"], *listing, name)
            assets.append(Asset(own_name, url, url_options, key is not None, listing))
    return assets


def _latest_version(dandiset: Mapping[str, Any]) -> str:
    published = dandiset.get("most_recent_published_version")
    return str(published["version"]) if published else "draft"


def _records(api: _Connection, route: str, parsed: ParsedName) -> list[Any]:
    """What the API tells of each asset that a name chooses."""
    text = parsed.text
    if parsed.by == "id":
        return [api.get(f"{route}{text}/info/")]
    query = {"order": "path", "page_size": PAGE_ASSETS}
    if parsed.by == "glob":
        return list(api.results(route, **query, glob=text))
    if text:
        query["path"] = text
    if text.endswith(".zarr"):  # saves the request for where the store is
        query["metadata"] = "true"
    # The API takes any path for a prefix, and ignores its case.
    found = [record for record in api.results(route, **query) if record["path"].startswith(text)]
    if parsed.by == "path":
        found = [record for record in found if record["path"] == text]
        if not found:
            raise FileNotFoundError(f"cannot read {api.name}: no asset is at that path")
    return found


def _store_location(
    content_urls: list[str], files_route: str, options: Mapping[str, Any], name: str
) -> tuple[str, Mapping[str, Any]]:
    """The URL at which the files of a store can be fetched, and the storage options for it."""
    url = next((url for url in content_urls if re.search(r"/zarr/[^/]+/?$", url)), None)
    if url is not None:
        if urlsplit(url)[:2] == urlsplit(files_route)[:2]:
            return url, options
        public_options = _without_credentials(options)
        if not _has_login(options) or _is_public(url, public_options, name):
            return url, public_options
    # The API redirects to a signed link for each file of the store.
    return f"{files_route}?download=true&prefix=", options


def _is_public(store: str, options: Mapping[str, Any], name: str) -> bool:
    """Whether anyone may read the root of a store."""
    with _connected(store, options, name) as storage:
        for key in (".zgroup", "zarr.json"):
            with suppress(FileNotFoundError, PermissionError):
                storage.get(f"{store.rstrip('/')}/{key}")
                return True
    return False


def _has_login(options: Mapping[str, Any]) -> bool:
    return any(
        given.get("auth") or "Authorization" in CIMultiDict(given.get("headers") or {})
        for given in (options, options.get("client_kwargs") or {})
    )


def _without_credentials(options: Mapping[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in options.items() if name not in API_OPTIONS}
    if kept.get("client_kwargs"):
        kept["client_kwargs"] = _without_credentials(kept["client_kwargs"])
    return kept
