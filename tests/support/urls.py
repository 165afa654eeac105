"""What fastnwb makes of a URL, where a test must not ask the host that it names."""

import sys
from unittest import mock

from fastnwb._common.urls import display_name, is_dandi_name

__all__ = ["display_name", "is_dandi_name"]


def hide_dandi(monkeypatch):
    """As if it were not installed."""
    monkeypatch.delitem(sys.modules, "fastnwb._storage.remote.dandi_api", raising=False)
    for module in ("dandi", "dandi.consts"):
        monkeypatch.setitem(sys.modules, module, None)


def round_trips():
    """A spy on each batch of requests that are sent together."""
    from fastnwb._storage.remote.transport import Transport

    return mock.patch.object(Transport, "fetching", autospec=True, side_effect=Transport.fetching)
