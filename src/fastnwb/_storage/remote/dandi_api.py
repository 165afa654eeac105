"""All that fastnwb asks of the package dandi: to parse a name, to log in, and to list assets."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

import requests
from dandi import dandiarchive
from dandi.consts import DOWNLOAD_TIMEOUT, known_instances
from dandi.dandiapi import AssetType, DandiAPIClient, RemoteAsset
from dandi.dandiarchive import ParsedDandiURL
from dandi.exceptions import NotFoundError, UnknownURLError

from fastnwb._common.locks import ProcessLock
from fastnwb._common.urls import NWB_SUFFIXES, redact

UNAUTHORIZED, FORBIDDEN = 401, 403
# The storage options that may hold credentials, which are meant for the API alone.
PRIVATE_OPTIONS = ("headers", "cookies", "auth", "params")

# The Authorization header that an embargoed dandiset took, so that a keyring is unlocked only once.
# The key is the API, the dandiset, and the API key in the environment, which may change.
_logins: dict[tuple[str, str | None, str | None], str] = {}
_login_lock = ProcessLock()


class Asset(NamedTuple):
    """An NWB file or store in a dandiset."""

    # A DANDI name of it alone, with its version and its path.
    name: str
    url: str
    # The storage options for the URL. They hold the user's API key if the asset is embargoed.
    options: Mapping[str, object]
    is_store: bool


def look_up(spelling: str, name: str, options: Mapping[str, Any], single: bool) -> list[Asset]:
    """The NWB assets of a name as dandi spells it. ``name`` is the user's, for messages."""
    with _translating_errors(name):
        parsed = _parse(spelling)
    if single and not isinstance(parsed, dandiarchive.SingleAssetURL):
        raise IsADirectoryError(
            f"{name} names no single file; read_contents and read_sessions take it, "
            "and their index has a name for each of its files"
        )
    with _translating_errors(name), parsed.get_client() as client:
        given = options.get("client_kwargs", {}).get("headers"), options.get("headers")
        for headers in filter(None, given):
            client.session.headers.update(headers)
        find = partial(_find, parsed, client)
        if "Authorization" in client.session.headers:
            found = find()
        else:
            found = _with_login(find, client, parsed.dandiset_id)
            login = client.session.headers.get("Authorization")
            if login:
                headers = {**dict(options.get("headers") or {}), "Authorization": login}
                options = {**options, "headers": headers}
        wanted = [asset for asset in found if asset.path.endswith(NWB_SUFFIXES)]
        wanted.sort(key=lambda asset: asset.path)
        with ThreadPoolExecutor(client.page_workers) as threads:  # a store takes a request
            return list(threads.map(partial(_describe, options=options), wanted))


def _parse(spelling: str) -> ParsedDandiURL:
    """Parse a name. Its path means one asset if it ends as those of NWB do, and else a folder."""
    parsed = dandiarchive.parse_dandi_url(spelling, glob="*" in spelling)
    if not isinstance(parsed, (dandiarchive.AssetItemURL, dandiarchive.MultiAssetURL)):
        return parsed
    if "/assets/?" in spelling:  # dandi leaves these parameters quoted
        parsed = replace(parsed, path=unquote(parsed.path))
    fields = parsed.instance, parsed.dandiset_id, parsed.version_id, parsed.path
    if isinstance(parsed, dandiarchive.AssetGlobURL):
        return parsed
    if parsed.path.endswith(NWB_SUFFIXES):
        return dandiarchive.AssetItemURL(*fields)
    is_item = isinstance(parsed, dandiarchive.AssetItemURL)
    return dandiarchive.AssetFolderURL(*fields) if is_item else parsed


def _find(parsed: ParsedDandiURL, client: DandiAPIClient) -> list[Any]:
    """The assets of a name, of any kind."""
    if isinstance(parsed, dandiarchive.AssetItemURL):  # `get_assets` would take one more request
        dandiset = client.get_dandiset(str(parsed.dandiset_id), parsed.version_id)
        return [dandiset.get_asset_by_path(parsed.path)]
    return list(parsed.get_assets(client, order="path", strict=True))


def _with_login(
    find: Callable[[], list[Any]], client: DandiAPIClient, dandiset: str | None
) -> list[Any]:
    """Call ``find``. If the API asks for a login, have dandi log in, and call it again."""
    key = client.api_url, dandiset, os.environ.get(client.api_key_env_var)
    headers = client.session.headers
    earlier = _logins.get(key)
    if earlier:
        headers["Authorization"] = earlier
    try:
        return find()
    except requests.HTTPError as error:
        if _status(error) != UNAUTHORIZED:
            raise
    with _login_lock():
        if _logins.get(key) == earlier:  # else another thread has logged in meanwhile
            try:
                client.dandi_authenticate()
            except Exception as error:  # keyrings and prompts without a terminal raise all kinds
                raise PermissionError(
                    f"it is embargoed, and the login failed ({type(error).__name__}); "
                    f"set {client.api_key_env_var} to a valid API key"
                ) from None
            _logins[key] = str(headers["Authorization"])
        headers["Authorization"] = _logins[key]
    return find()


def _describe(asset: RemoteAsset, options: Mapping[str, Any]) -> Asset:
    """Find where an asset's bytes are."""
    name, client = _name_of(asset), asset.client
    if asset.asset_type is not AssetType.ZARR:
        return Asset(name, asset.base_download_url, options, is_store=False)
    url = asset.get_content_url(r"/zarr/[^/]+/?$")
    if urlsplit(url)[:2] == urlsplit(client.api_url)[:2]:
        return Asset(name, url, options, is_store=True)
    if "Authorization" in client.session.headers and not _is_public(url):
        # The API redirects to a signed link for each file of the store. zarr appends its path.
        url = client.get_url(f"/zarr/{url.split('/zarr/')[-1].strip('/')}/files/")
        return Asset(name, f"{url}?download=true&prefix=", options, is_store=True)
    return Asset(name, url, _without_credentials(options), is_store=True)


def _name_of(asset: RemoteAsset) -> str:
    """The shortest name of an asset that has its version and its path."""
    path = re.sub(r"[%?#&*\x00-\x1f]", lambda found: quote(found[0]), asset.path)
    for instance in known_instances.values():
        if instance.api == asset.client.api_url:
            return f"dandi://{instance.name}/{asset.dandiset_id}@{asset.version_id}/{path}"
    route = f"/dandisets/{asset.dandiset_id}/versions/{asset.version_id}/assets/"
    return f"{asset.client.get_url(route)}?path={path.replace('+', '%2B')}"


def _is_public(store: str) -> bool:
    """Whether anyone may read the root of a store."""
    urls = (f"{store.rstrip('/')}/{name}" for name in (".zgroup", "zarr.json"))
    return any(requests.get(url, timeout=DOWNLOAD_TIMEOUT).ok for url in urls)


def _without_credentials(options: Mapping[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in options.items() if name not in PRIVATE_OPTIONS}
    if "client_kwargs" in kept:
        kept["client_kwargs"] = _without_credentials(kept["client_kwargs"])
    return kept


def _status(error: BaseException) -> int | None:
    """The HTTP status that caused an error, if any did."""
    return getattr(getattr(error, "response", None), "status_code", None)


@contextmanager
def _translating_errors(name: str) -> Iterator[None]:
    """Turn dandi's errors into those of a file. A name that it cannot parse is a ValueError."""
    try:
        yield
    except (OSError, RuntimeError, ValueError) as error:
        kind: type[Exception] = ValueError if isinstance(error, UnknownURLError) else OSError
        if isinstance(error, NotFoundError):
            kind = FileNotFoundError
        elif isinstance(error, PermissionError) or _status(error) in (UNAUTHORIZED, FORBIDDEN):
            kind = PermissionError
        raise kind(f"cannot read {name}: {redact(str(error))}") from None
