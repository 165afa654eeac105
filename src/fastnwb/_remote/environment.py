"""The proxy and the login that the user's environment sets for a host."""

import json
import netrc
import os
import subprocess
import sys
import urllib.request
from contextlib import suppress
from functools import cache
from ipaddress import ip_address, ip_network

from yarl import URL

from fastnwb._locks import may_be_forked

# What `_look_up` asks of urllib, as a program. Its argument is the host.
LOOK_UP_PROGRAM = """
import json, sys
from urllib.request import getproxies, proxy_bypass
proxies = getproxies()
print(json.dumps([proxies, bool(proxies and proxy_bypass(sys.argv[1]))]))
"""


def proxy_for(url: URL) -> str | None:
    """The HTTP proxy that the environment sets for ``url``. ``no_proxy`` may list networks."""
    proxies, is_bypassed = _look_up(f"{url.host}:{url.port}")
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy.lower().startswith("socks") or is_bypassed:
        return None
    for entry in proxies.get("no", "").split(","):
        with suppress(ValueError):  # the host or the entry is a name, and no address
            if ip_address(url.host or "") in ip_network(entry.strip(), strict=False):
                return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _look_up(host: str) -> tuple[dict[str, str], bool]:
    """The proxies by scheme, and whether ``host`` is to be reached without them."""
    # If no variable names a proxy, urllib asks macOS for its settings. After a fork that crashes.
    if sys.platform == "darwin" and may_be_forked() and not urllib.request.getproxies_environment():
        return _look_up_in_new_process(host)
    proxies = urllib.request.getproxies()
    return proxies, bool(proxies and urllib.request.proxy_bypass(host))


@cache
def _look_up_in_new_process(host: str) -> tuple[dict[str, str], bool]:
    command = [sys.executable, "-I", "-c", LOOK_UP_PROGRAM, host]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"cannot look up the system's proxies; set no_proxy=* to skip: {done.stderr}")
    proxies, is_bypassed = json.loads(done.stdout.splitlines()[-1])
    return proxies, is_bypassed


def netrc_login(url: URL) -> tuple[str | None, str | None] | None:
    """The user and the password that the netrc file has for the host of ``url``.

    Its default entry is ignored, as that would go wherever a redirect leads.
    """
    path = os.environ.get("NETRC")
    if path is None and not os.path.exists(os.path.expanduser("~/.netrc")):
        path = os.path.expanduser("~/_netrc")  # its usual name on Windows
    try:
        entry = netrc.netrc(path).hosts.get(url.host or "")
    except (OSError, netrc.NetrcParseError):
        return None
    return None if entry is None else (entry[0], entry[2])
