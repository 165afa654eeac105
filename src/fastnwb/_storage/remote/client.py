"""Single HTTP requests, with their redirects, credentials, proxies and certificates.

Whatever may be a credential goes only to the origin (scheme, host and port) of the user's URL.
That is why redirects are followed here, and not by aiohttp.

Proxies, certificates and logins come from the environment, as requests and curl take them.
aiohttp's ``trust_env`` would look them up on a thread for each request, and knows fewer.
"""

import asyncio
import atexit
import ctypes
import json
import netrc
import os
import re
import ssl
import subprocess
import sys
import urllib.request
import weakref
from base64 import b64encode
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import cache
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.parse import quote, urljoin

import aiohttp
from aiohttp import ClientSession as Session
from fsspec.implementations.http import HTTPFileSystem, get_client
from multidict import CIMultiDict
from yarl import URL

from fastnwb._common.locks import may_be_forked
from fastnwb._storage.remote.replies import REDIRECTS

MAX_REDIRECTS = 30
# All files share the connections. This is half of the descriptors that macOS gives a process.
MAX_CONNECTIONS = 128

# The only headers of the user's that go to other origins.
PUBLIC_HEADERS = ("User-Agent", "Accept", "Accept-Language", "Cache-Control")
# Options of aiohttp that go only to the user's own origin, as cookies do.
PRIVATE_OPTIONS = ("auth", "middlewares", "server_hostname")
# Options of aiohttp by which the user chooses the certificates to trust.
SSL_OPTIONS = ("ssl", "ssl_context", "verify_ssl")
# The variables that may name the certificates to trust. The first that is set counts.
BUNDLE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")

# What `_look_up_proxies` asks of urllib, as a program. Its argument is the host.
LOOK_UP_PROGRAM = """
import json, sys
from urllib.request import getproxies, proxy_bypass
proxies = getproxies()
print(json.dumps([proxies, bool(proxies and proxy_bypass(sys.argv[1]))]))
"""

# Keyword arguments that are passed on to aiohttp.
Options = dict[str, Any]
# The user's session, and the one for other origins. They differ if the first has credentials.
Sessions = tuple[Session, Session]


class Client:
    """Sends the GET requests for one file.

    ``options`` are those of fsspec's HTTP file system. ``url`` is the user's URL, or empty for a
    client that only requests links, and sends its credentials nowhere.
    """

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url = url
        self._system = HTTPFileSystem(**{**options, "skip_instance_cache": True})
        self._options = dict(self._system.kwargs)
        self._session_options = dict(self._system.client_kwargs)
        is_usual_client = self._system.get_client is get_client
        # False if the user's options bring a session or a connector of their own.
        self._owns_connections = is_usual_client and "connector" not in self._session_options
        self._trusts_environment = self._session_options.pop("trust_env", True)
        self._params = self._options.pop("params", None)
        limit = self._options.pop("max_redirects", 0) or MAX_REDIRECTS
        self._max_redirects = limit if self._options.pop("allow_redirects", True) else 0
        # Headers and credentials are taken out, as a session would send them to every origin.
        self._headers: CIMultiDict[str] = CIMultiDict()
        self._private_options: Options = {}
        for given in (self._session_options, self._options):
            self._headers.update(given.pop("headers", None) or {})
            if cookies := given.pop("cookies", None):
                self._private_options.setdefault("cookies", {}).update(cookies)
            taken = {name: given.pop(name, None) for name in PRIVATE_OPTIONS}
            self._private_options |= {k: v for k, v in taken.items() if v is not None}
        self._by_origin: dict[URL, tuple[Session, Options]] = {}
        self._sessions: asyncio.Future[Sessions] | None = None
        self._closers: list[Callable[[], object]] = []

    @asynccontextmanager
    async def get(
        self, link: URL | None, byte_range: str | None, silence_seconds: float, below: str = ""
    ) -> AsyncIterator[tuple[aiohttp.ClientResponse, URL | None]]:
        """Request ``link``, or the user's URL if that is None, and follow redirects.

        ``byte_range`` is a Range header. ``below`` is a URL that counts as the user's own.
        Yields the reply, with its body unread, and the URL that the last redirect led to, if any.
        """
        if self._sessions is None:
            self._sessions = asyncio.ensure_future(self._new_sessions())
        sessions = await asyncio.shield(self._sessions)
        url, params = (link, None) if link else (_resolved(below or self._url), self._params)
        redirected_to = None
        for _ in range(self._max_redirects + 1):
            session, options = self._session_and_options(url, sessions)
            if byte_range is not None:
                options["headers"]["Range"] = byte_range
            if "timeout" not in options and "timeout" not in self._session_options:
                limits = {"sock_connect": silence_seconds, "sock_read": silence_seconds}
                options["timeout"] = aiohttp.ClientTimeout(**limits)
            target = url.with_user(None) if url.raw_user else url
            async with session.get(target, params=params, **options) as reply:
                if reply.status not in REDIRECTS or "Location" not in reply.headers:
                    yield reply, redirected_to
                    return
            url = redirected_to = _resolved(urljoin(str(target), reply.headers["Location"]))
            params = None
        raise aiohttp.TooManyRedirects(reply.request_info, ())

    def _session_and_options(self, url: URL, sessions: Sessions) -> tuple[Session, Options]:
        """The session for a request to ``url``, and its options, which the caller may change."""
        origin = url.origin()
        if origin not in self._by_origin:
            is_trusted = self._is_trusted(origin)
            session = sessions[0] if is_trusted else sessions[1]
            self._by_origin[origin] = session, self._options_for(origin, is_trusted, session)
        session, options = self._by_origin[origin]
        headers = options["headers"].copy()
        if url.raw_user and "auth" not in options:
            headers.setdefault("Authorization", _basic_auth(url.user, url.password))
        return session, {**options, "headers": headers}

    def _options_for(self, origin: URL, is_trusted: bool, session: Session) -> Options:
        """The options that all requests to ``origin`` share."""
        options = {**self._options, "allow_redirects": False, "raise_for_status": False}
        login = _netrc_login(origin) if self._trusts_environment else None
        if is_trusted:
            headers = self._headers.copy()
            options |= self._private_options
            home = as_written(self._url)
            login = (home.user, home.password) if home.raw_user else login
        else:
            public = [name for name in PUBLIC_HEADERS if name in self._headers]
            headers = CIMultiDict({name: self._headers[name] for name in public})
        if login and not options.get("auth") and not _has_login(session):
            headers.setdefault("Authorization", _basic_auth(*login))
        headers["Accept-Encoding"] = "identity"
        if self._trusts_environment:
            if "proxy" not in options and "proxy" not in self._session_options:
                options["proxy"] = _proxy_for(origin)
            is_encrypted = "https:" in f"{origin} {options.get('proxy')}"
            if is_encrypted and self._owns_connections and options.keys().isdisjoint(SSL_OPTIONS):
                bundle = next(filter(None, map(os.environ.get, BUNDLE_VARIABLES)), None)
                options["ssl"] = _ssl_context(bundle, os.environ.get("SSL_CERT_DIR"))
        return options | {"headers": headers}

    def _is_trusted(self, origin: URL) -> bool:
        """Whether ``origin`` is that of the user's URL, or the same with encryption."""
        if not self._url:
            return False
        home = as_written(self._url)
        given, asked = (home.scheme, home.port), (origin.scheme, origin.port)
        is_upgrade = given == ("http", 80) and asked == ("https", 443)
        return origin.host == home.host and (asked == given or is_upgrade)

    async def _new_sessions(self) -> Sessions:
        loop, options = asyncio.get_running_loop(), self._session_options
        if self._owns_connections:
            session = self._plain_session(options)
            return session, session
        session = await self._system.get_client(loop=loop, **options)
        self._closers.append(weakref.finalize(self, HTTPFileSystem.close_session, loop, session))
        # A wrapper around a session may hold credentials that cannot be seen.
        is_bare = isinstance(session, Session) and not session.headers and session.auth is None
        return session, session if is_bare else self._plain_session({})

    def _plain_session(self, options: Mapping[str, Any]) -> Session:
        """Make a session on the connections that all files share."""
        # "Unsafe" means to take cookies from a server that has an address and no name.
        jar = aiohttp.CookieJar(unsafe=True, quote_cookie=False)
        shared = {"connector": _shared_connector(), "connector_owner": False}
        session = Session(**{"cookie_jar": jar, **options, **shared})
        self._closers.append(weakref.finalize(self, session.detach))
        return session

    def close(self) -> None:
        for close in self._closers:
            close()


def as_written(text: str) -> URL:
    """Parse an HTTP URL, keeping its spelling, since a signature may cover the very bytes.

    Only what cannot stand in a URL is quoted.
    """
    match = re.match(r"(?P<origin>[^/]*//[^/?#]*)(?P<rest>[^#]*)", text)
    origin = URL(match["origin"] if match else "")
    if match is None or origin.scheme not in ("http", "https") or not origin.host:
        raise aiohttp.InvalidURL("")
    path, mark, query = match["rest"].partition("?")
    rest = _quoted(path, r'["<>|{}^\[\]\\`]') + mark + _quoted(query, r'["<>]')
    return URL(str(origin).rstrip("/") + rest, encoded=True)


def _quoted(text: str, forbidden: str) -> str:
    """Quote what ``forbidden`` matches, all but printable ASCII, and a "%" that is no escape."""
    pattern = rf"[^!-~]|{forbidden}|%(?![0-9A-Fa-f]{{2}})"
    return re.sub(pattern, lambda found: quote(found[0], errors="surrogateescape"), text)


def _resolved(text: str) -> URL:
    """Parse a URL as `as_written` does, but resolve the segments "." and ".." in its path."""
    url = as_written(text)
    if {".", ".."}.isdisjoint(url.raw_path.split("/")):
        return url
    return as_written(urljoin(str(url), f"/.{url.raw_path_qs}"))


def _has_login(session: Session) -> bool:
    headers = getattr(session, "headers", ())
    return bool(getattr(session, "auth", None)) or "Authorization" in headers


def _basic_auth(user: str | None, password: str | None) -> str:
    """The Authorization header for a login: in Latin-1 if possible, as requests and aiohttp do."""
    login = f"{user or ''}:{password or ''}"
    return "Basic " + b64encode(login.encode("latin-1" if max(login) <= "ÿ" else "utf-8")).decode()


def _proxy_for(url: URL) -> str | None:
    """The HTTP proxy that the environment sets for ``url``. ``no_proxy`` may list networks."""
    proxies, is_bypassed = _look_up_proxies(f"{url.host}:{url.port}")
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy.lower().startswith("socks") or is_bypassed:
        return None
    for network in proxies.get("no", "").split(","):
        with suppress(ValueError):  # the host or the network is a name, and no address
            if ip_address(url.host or "") in ip_network(network.strip(), strict=False):
                return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _look_up_proxies(host: str) -> tuple[dict[str, str], bool]:
    """The proxies by scheme, and whether ``host`` is to be reached without them."""
    # If no variable names a proxy, urllib asks macOS for its settings. After a fork that crashes.
    if sys.platform == "darwin" and may_be_forked() and not urllib.request.getproxies_environment():
        return _look_up_proxies_in_new_process(host)
    proxies = urllib.request.getproxies()
    return proxies, bool(proxies and urllib.request.proxy_bypass(host))


@cache
def _look_up_proxies_in_new_process(host: str) -> tuple[dict[str, str], bool]:
    command = [sys.executable, "-I", "-c", LOOK_UP_PROGRAM, host]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"cannot look up the system's proxies; set no_proxy=* to skip: {done.stderr}")
    proxies, is_bypassed = json.loads(done.stdout.splitlines()[-1])
    return proxies, is_bypassed


def _netrc_login(url: URL) -> tuple[str | None, str | None] | None:
    """The user and the password that the netrc file has for the host of ``url``.

    Its default login is ignored, as that would go wherever a redirect leads.
    """
    path = os.environ.get("NETRC")
    if path is None and not os.path.exists(os.path.expanduser("~/.netrc")):
        path = os.path.expanduser("~/_netrc")  # its usual name on Windows
    try:
        login = netrc.netrc(path).hosts.get(url.host or "")
    except (OSError, netrc.NetrcParseError):
        return None
    return None if login is None else (login[0], login[2])


# The pool of connections of each process, and the loop that it runs on, by process id.
_connectors: dict[int, tuple[aiohttp.TCPConnector, asyncio.AbstractEventLoop]] = {}


def _shared_connector() -> aiohttp.TCPConnector:
    """The pool of connections for all files of this process.

    A new connection takes three round trips, and the next file is mostly on the same host.
    """
    if os.getpid() not in _connectors:
        connector = aiohttp.TCPConnector(limit=MAX_CONNECTIONS)
        _connectors[os.getpid()] = connector, asyncio.get_running_loop()
    return _connectors[os.getpid()][0]


def _leave_to_parent() -> None:
    """Keep the pools that a forked child inherits from ever being finalised there.

    That would take their sockets off the parent's loop too.
    """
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
        with suppress(Exception):  # the process is ending, and so will its connections
            asyncio.run_coroutine_threadsafe(close(connector), loop).result(timeout=0.5)


@cache
def _ssl_context(bundle: str | None, folder: str | None) -> ssl.SSLContext:
    """A context that trusts the certificates in that file and folder, or else the system's."""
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
