"""A URL without a file is probed for a Zarr store, which must not change the error."""

import pynwb
import pytest

import fastnwb
from tests.support import tuning


def read_enabled(url):
    with fastnwb.enable():
        pynwb.read_nwb(url)


OPENERS = [fastnwb.FastNWBHDF5IO, *([read_enabled] if hasattr(pynwb, "read_nwb") else [])]


@pytest.mark.parametrize("open_url", OPENERS)
@pytest.mark.parametrize("fault", [500, 400, "reset"])
def test_a_fault_of_the_probe_does_not_hide_that_the_file_is_missing(demo, serve, open_url, fault):
    server = serve(demo)
    server.faults, server.fault = [404], fault
    with pytest.raises(FileNotFoundError, match="HTTP 404"):
        open_url(server.url)
    # A failing server is asked for no second name.
    assert set(server.targets) == {"/file.nwb", "/file.nwb/.zgroup"}
    if fault == 500:
        # `read_nwb` probes twice: to explain the error, and to find a store that it can open.
        assert server.requests <= 1 + 2 * tuning.attempts_of_a_request()
