"""Single HTTP requests. Whatever may be a credential goes to the origin of the user's URL alone.

The proxies, certificates and logins that the environment sets, as requests and curl take them.

aiohttp's ``trust_env`` would look them up on a thread for each request, and knows fewer.
"""

import asyncio
import atexit
import ctypes
import netrc
import os
import re
import ssl
import weakref
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cache
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.parse import quote, urljoin
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp import ClientSession as Session
from fsspec.implementations.http import HTTPFileSystem, get_client
from multidict import CIMultiDict
from yarl import URL

from fastnwb._remote.replies import REDIRECTS

MAX_REDIRECTS = 30
# For all files together, which share them. Half of the descriptors that macOS gives a process.
MAX_CONNECTIONS = 128

PUBLIC_HEADERS = ("User-Agent", "Accept", "Accept-Language", "Cache-Control")
PRIVATE_OPTIONS = ("auth", "middlewares", "server_hostname")


def as_written(text: str) -> URL:
    """Only what cannot stand in a URL is quoted, since a signature may cover the very bytes."""
    parts = re.match(r"([^/]*//[^/?#]*)([^#]*)", text)
    if parts is None or (start := URL(parts[1])).scheme not in ("http", "https") or not start.host:
        raise aiohttp.InvalidURL("")
    path, mark, query = parts[2].partition("?")
    rest = _quoted(path, r'["<>|{}^\[\]\\`]') + mark + _quoted(query, r'["<>]')
    return URL(str(start).rstrip("/") + rest, encoded=True)


def _quoted(text: str, forbidden: str) -> str:
    pattern = rf"[^!-~]|{forbidden}|%(?![0-9A-Fa-f]{{2}})"
    return re.sub(pattern, lambda found: quote(found[0], errors="surrogateescape"), text)


def _resolved(text: str) -> URL:
    """Without the segments "." and ".." in its path."""
    url = as_written(text)
    if {".", ".."}.isdisjoint(url.raw_path.split("/")):
        return url
    return as_written(urljoin(str(url), f"/.{url.raw_path_qs}"))


class Client:
    """Takes the options of fsspec's HTTP file system."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url = url
        self._system = HTTPFileSystem(**{**options, "skip_instance_cache": True})
        self._options = dict(self._system.kwargs)
        self._session_options = dict(self._system.client_kwargs)
        self._trusts_environment = self._session_options.pop("trust_env", True)
        self._params = self._options.pop("params", None)
        follows = self._options.pop("allow_redirects", True)
        self._max_redirects = (self._options.pop("max_redirects", 0) or MAX_REDIRECTS) * follows
        # A session would send its own to every origin.
        self._headers: CIMultiDict[str] = CIMultiDict()
        self._private: dict[str, Any] = {}
        for given in (self._session_options, self._options):
            self._headers.update(given.pop("headers", None) or {})
            if cookies := given.pop("cookies", None):
                self._private.setdefault("cookies", {}).update(cookies)
            taken = {name: given.pop(name, None) for name in PRIVATE_OPTIONS}
            self._private |= {name: value for name, value in taken.items() if value is not None}
        self._by_origin: dict[URL, tuple[Session, dict[str, Any]]] = {}
        # The user's, and if that has credentials of its own, a plain one for other origins.
        self._sessions: asyncio.Future[tuple[Session, Session]] | None = None
        self._closers: list[Callable[[], object]] = []

    @asynccontextmanager
    async def get(
        self, link: URL | None, byte_range: tuple[int, int] | None, silence_seconds: float
    ) -> AsyncIterator[tuple[aiohttp.ClientResponse, URL | None]]:
        """The reply from a link or else from the user's URL, and where that redirected to."""
        self._sessions = self._sessions or asyncio.ensure_future(self._new_sessions())
        sessions = await asyncio.shield(self._sessions)
        url, redirected_to = link or _resolved(self._url), None
        params = None if link else self._params
        for _ in range(self._max_redirects + 1):
            session, options = self._way_to(url, sessions)
            if byte_range is not None:
                options["headers"]["Range"] = f"bytes={byte_range[0]}-{byte_range[1] - 1}"
            if "timeout" not in options and "timeout" not in self._session_options:
                options["timeout"] = aiohttp.ClientTimeout(
                    sock_connect=silence_seconds, sock_read=silence_seconds
                )
            target = url.with_user(None) if url.raw_user else url
            async with session.get(target, params=params, **options) as reply:
                if reply.status not in REDIRECTS or "Location" not in reply.headers:
                    yield reply, redirected_to
                    return
            url = redirected_to = _resolved(urljoin(str(target), reply.headers["Location"]))
            params = None
        raise aiohttp.TooManyRedirects(reply.request_info, ())

    def _way_to(
        self, url: URL, sessions: tuple[Session, Session]
    ) -> tuple[Session, dict[str, Any]]:
        origin = url.origin()
        if origin not in self._by_origin:
            home = self._home_if_trusted(origin)
            session = sessions[home is None]
            self._by_origin[origin] = session, self._options_for(origin, home, session)
        session, options = self._by_origin[origin]
        headers = options["headers"].copy()
        if url.raw_user and "auth" not in options:
            headers.setdefault("Authorization", _basic(url.user or "", url.password or ""))
        return session, {**options, "headers": headers}

    def _options_for(self, origin: URL, home: URL | None, session: Session) -> dict[str, Any]:
        options = {**self._options, "allow_redirects": False, "raise_for_status": False}
        login = login_for(origin) if self._trusts_environment else None
        if home is not None:
            headers, options = self._headers.copy(), options | self._private
            login = (home.user or "", home.password or "") if home.raw_user else login
        else:
            headers = CIMultiDict(
                {n: self._headers[n] for n in PUBLIC_HEADERS if n in self._headers}
            )
        if login and not options.get("auth") and not _has_login(session):
            headers.setdefault("Authorization", _basic(*login))
        headers["Accept-Encoding"] = "identity"
        if self._trusts_environment:
            if "proxy" not in options and "proxy" not in self._session_options:
                options["proxy"] = proxy_for(origin)
            if self._is_plain and options.keys().isdisjoint(["ssl", "ssl_context", "verify_ssl"]):
                needs_them = "https:" in f"{origin} {options.get('proxy')}"
                options |= {"ssl": certificates()} if needs_them else {}
        return options | {"headers": headers}

    def _home_if_trusted(self, origin: URL) -> URL | None:
        """The user's URL, if this is its origin or the same with encryption."""
        if not self._url:
            return None
        home = as_written(self._url)
        same = (origin.scheme, origin.port) == (home.scheme, home.port)
        upgraded = (home.scheme, home.port, origin.scheme, origin.port) == (
            "http",
            80,
            "https",
            443,
        )
        return home if origin.host == home.host and (same or upgraded) else None

    @property
    def _is_plain(self) -> bool:
        """Whether the connections are ours to make."""
        return self._system.get_client is get_client and "connector" not in self._session_options

    async def _new_sessions(self) -> tuple[Session, Session]:
        loop, options = asyncio.get_running_loop(), self._session_options
        if self._is_plain:
            session = self._plain_session(options)
            return session, session
        session = await self._system.get_client(loop=loop, **options)
        self._closers.append(weakref.finalize(self, HTTPFileSystem.close_session, loop, session))
        # A wrapper of a session may hold anything.
        is_bare = isinstance(session, Session) and not session.headers and session.auth is None
        return session, session if is_bare else self._plain_session({})

    def _plain_session(self, options: Mapping[str, Any]) -> Session:
        # "Unsafe" is to take cookies from a server that has an address and no name.
        jar = aiohttp.CookieJar(unsafe=True, quote_cookie=False)
        shared = {"connector": _shared_connector(), "connector_owner": False}
        session = Session(**{"cookie_jar": jar, **options, **shared})
        self._closers.append(weakref.finalize(self, session.detach))
        return session

    def close(self) -> None:
        for close in self._closers:
            close()


def _has_login(session: Session) -> bool:
    return bool(getattr(session, "auth", None)) or "Authorization" in getattr(
        session, "headers", ()
    )


def _basic(user: str, password: str) -> str:
    """In Latin-1 where that can be, as requests and aiohttp send it."""
    login = f"{user}:{password}"
    return "Basic " + b64encode(login.encode("latin-1" if max(login) <= "ÿ" else "utf-8")).decode()


# By process.
_connectors: dict[int, tuple[aiohttp.TCPConnector, asyncio.AbstractEventLoop]] = {}


def _shared_connector() -> aiohttp.TCPConnector:
    """A new connection takes three round trips, and the next file is mostly on the same host."""
    if os.getpid() not in _connectors:
        connector = aiohttp.TCPConnector(limit=MAX_CONNECTIONS)
        _connectors[os.getpid()] = connector, asyncio.get_running_loop()
    return _connectors[os.getpid()][0]


def _leave_to_parent() -> None:
    """Never finalise them in a child: that would take their sockets off the parent's loop too."""
    for inherited in _connectors.values():
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)


@atexit.register
def _close_connections() -> None:
    async def close(connector: aiohttp.TCPConnector) -> None:
        await connector.close()

    if os.getpid() in _connectors:
        connector, loop = _connectors[os.getpid()]
        with suppress(Exception):  # the process is ending, and so will they
            asyncio.run_coroutine_threadsafe(close(connector), loop).result(timeout=0.5)


BUNDLE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")


def proxy_for(url: URL) -> str | None:
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy.lower().startswith("socks") or proxy_bypass(f"{url.host}:{url.port}"):
        return None
    for entry in proxies.get("no", "").split(","):
        with suppress(ValueError):  # one of the two is a name
            if ip_address(url.host or "") in ip_network(entry.strip(), strict=False):
                return None
    return proxy if "://" in proxy else f"http://{proxy}"


def login_for(url: URL) -> tuple[str, str] | None:
    """Never the entry for any machine, which would go wherever a redirect leads."""
    try:
        entry = netrc.netrc(os.environ.get("NETRC")).hosts.get(url.host or "")
    except (OSError, netrc.NetrcParseError):
        return None
    return entry and (entry[0], entry[2] or "")


def certificates() -> ssl.SSLContext:
    bundle = next(filter(None, map(os.environ.get, BUNDLE_VARIABLES)), None)
    return _trusting(bundle, os.environ.get("SSL_CERT_DIR"))


@cache
def _trusting(bundle: str | None, folder: str | None) -> ssl.SSLContext:
    if bundle and os.path.isdir(bundle):
        bundle, folder = None, bundle
    try:
        context = ssl.create_default_context(cafile=bundle, capath=folder)
    except OSError as error:
        raise OSError(f"cannot load the certificates in {bundle or folder}: {error}") from None
    if not bundle and not folder:
        # Some builds of Python find none of the system's.
        with suppress(ImportError):
            import certifi

            context.load_verify_locations(certifi.where())
    return context
