"""By URL, a loop of small reads has read-ahead for as long as it uses that."""

import numpy as np
import pytest

from tests.support import hdf5
from tests.support.checks import assert_same

VOLUMES = np.random.default_rng(0).integers(0, 2**15, (40, 8, 128, 128), "u2")
PLANES = {"chunks": (1, 1, 128, 128)}


@pytest.mark.parametrize(
    "options",
    [{}, PLANES, PLANES | {"compression": 1}, PLANES | {"compression": "lzf"}],
    ids=["contiguous", "planes", "gzip", "lzf"],
)
def test_one_plane_of_each_volume_brings_little_else(path, serve, options):
    server = serve(hdf5.write(path, VOLUMES, **options))
    with hdf5.opened(server.url) as data:
        before = server.nbytes
        assert_same([data[time, 3] for time in range(40)], list(VOLUMES[:, 3]))
        assert server.nbytes - before < VOLUMES.nbytes / 2


def test_a_loop_that_goes_on_in_order_has_it_again(path, serve):
    server = serve(hdf5.write(path, VOLUMES))
    with hdf5.opened(server.url) as data:
        [data[time, 3] for time in range(30, 40)]
        before = server.requests
        assert_same([data[time, z] for time in range(20) for z in range(8)][-1], VOLUMES[19, 7])
        assert server.requests - before < 20
