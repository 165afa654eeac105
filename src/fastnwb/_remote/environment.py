"""The proxies, certificates and logins that the environment sets, as requests and curl take them.

aiohttp's ``trust_env`` would look them up on a thread for each request, and knows fewer.
"""

import netrc
import os
import ssl
from contextlib import suppress
from functools import cache
from ipaddress import ip_address, ip_network
from urllib.request import getproxies, proxy_bypass

from yarl import URL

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
