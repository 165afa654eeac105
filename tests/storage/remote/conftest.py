from unittest import mock

import numpy as np
import pytest

from tests.support import hdf5
from tests.support.network import Transport

VALUES = np.random.default_rng(0).random((300_000, 4))
# These rows are so far apart that each takes a request of its own.
ROWS = np.arange(20_000, 290_000, 9000)


@pytest.fixture(scope="session")
def plain(tmp_path_factory):
    return hdf5.write(tmp_path_factory.mktemp("plain") / "plain.h5", VALUES)


@pytest.fixture
def archive(plain, serve):
    """An API, and the storage on another origin that it redirects to."""
    api, storage = serve(plain), serve(plain)
    api.link_root = storage.root
    return api, storage


@pytest.fixture
def round_trips():
    """Counts the batches of requests."""
    fetching = Transport.fetching
    with mock.patch.object(Transport, "fetching", autospec=True, side_effect=fetching) as spy:
        yield spy
