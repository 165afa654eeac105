"""A guard that refuses any connection and any look-up of a name beyond loopback."""

import sys
from contextlib import contextmanager

LOOPBACK = (None, "127.0.0.1", "::1", "localhost", b"127.0.0.1")
LOOK_UPS = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr")
CONNECTIONS = ("socket.connect", "socket.sendto", "socket.sendmsg")

# A list of the refused hosts for each guard that is in force. An audit hook cannot be removed.
_guards = []


class BeyondLoopback(BaseException):
    """No `Exception`, which libraries would catch, and try again."""


def _audit(event, arguments):
    if not _guards or not (event in LOOK_UPS or event in CONNECTIONS):
        return
    address = arguments[:1] if event in LOOK_UPS else arguments[1]
    if isinstance(address, tuple) and address[0] not in LOOPBACK:
        _guards[-1].append(address[0])
        raise BeyondLoopback(address[0])


sys.addaudithook(_audit)


def guard_process():
    """Guard this process until it ends."""
    _guards.append([])


@contextmanager
def guarded():
    """Guard a block, which fails if it has tried, even if it caught the error."""
    _guards.append([])
    try:
        yield
    finally:
        refused = _guards.pop()
    assert not refused, f"tried to reach {refused}"
