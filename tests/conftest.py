from contextlib import redirect_stdout

import pytest
from hypothesis import HealthCheck, settings

import fastnwb
from tests.support import tuning
from tests.support.command import main
from tests.support.server import RangeServer

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=80,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _same_start():
    """Two threads on any machine, and no switch left on for the next test."""
    with fastnwb.configure(direct=True, max_gap_bytes=None, threads=2, cache_bytes=None):
        yield
    fastnwb.disable()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "test.nwb"


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    path = tmp_path_factory.mktemp("demo") / "demo.nwb"
    with redirect_stdout(None):
        assert main(["--save-demo", str(path)]) == 0
    return path


@pytest.fixture
def serve():
    """Start a range server on loopback for a file."""
    servers = []

    def start(path, **options):
        servers.append(RangeServer(path, **options))
        return servers[-1]

    with tuning.quick_retries():
        yield start
    for server in servers:
        server.stop()
