"""Links that expire, and servers that are busy."""

import asyncio
import os
import socket
import threading
from unittest import mock

import pytest

from tests.storage.remote.conftest import ROWS, VALUES
from tests.support import hdf5, network
from tests.support.checks import assert_same
from tests.support.network import Costs, http, retrying
from tests.support.process import run_python


def check(data, rows):
    assert_same(data[rows], VALUES[rows])


@pytest.fixture
def pauses():
    """The pauses that the default costs ask for. Each really takes a thousandth of that."""
    asked, sleep = [], asyncio.sleep

    async def briefly(seconds):
        asked.append(seconds)
        await sleep(seconds / 1000)

    with mock.patch.object(retrying.asyncio, "sleep", briefly):
        yield asked


def default_pauses():
    return network.first_pause(Costs().first_retry_seconds)


def test_each_expiry_costs_one_call_of_the_api(archive):
    api, storage = archive
    with hdf5.opened(f"{api.root}/download") as data:
        for expiry in range(1, 9):
            api.signature = storage.signature = f"e{expiry}"
            check(data, 300_000 - 33_000 * expiry if expiry < 7 else ROWS + 2000 * (expiry - 6))
            assert api.requests == 1 + expiry
        check(data, slice(None))
    assert api.requests == 9


@pytest.mark.parametrize("fault", [500, 502, 503, 429])
@pytest.mark.parametrize("when", ["opening", "renewing", "reading"])
@pytest.mark.slow
def test_a_passing_fault_does_not_cost_the_link(archive, fault, when):
    api, storage = archive
    storage.faults = [fault] * 3 * (when == "opening")
    with hdf5.opened(f"{api.root}/download") as data:
        if when == "renewing":
            api.signature = storage.signature = "2"
            storage.faults = [None, fault, fault]
            check(data, 150_000)
        elif when == "reading":
            storage.faults = [fault] * 3
        check(data, ROWS)
    assert not storage.faults
    assert api.requests == 1 + (when == "renewing")


def test_a_busy_api_is_waited_for_by_all_requests_together(archive):
    api, storage = archive
    with hdf5.opened(f"{api.root}/download") as data:
        api.signature = storage.signature = "2"
        api.fault = lambda handler: handler.reply(302, Location=f"{storage.root}/signed?s=2")
        api.faults = [lambda handler: handler.reply(429)] * 8
        check(data, ROWS)
    assert api.requests == 1 + 8 + 1


def test_links_are_tried_again_after_a_time_of_links_for_one_use(archive):
    (api, storage), used = archive, set()

    def take(handler):
        is_used = handler.path in used
        used.add(handler.path)
        handler.reply(403) if is_used else handler.send_file()

    api.fault = lambda h: h.reply(307, Location=f"{storage.root}/{os.urandom(8).hex()}")
    storage.fault, storage.faults = take, [503] * 6
    with hdf5.opened(api.url) as data, mock.patch.object(http, "time") as clock:
        clock.monotonic.return_value = 0.0
        check(data, ROWS)
        storage.fault = None
        for clock.monotonic.return_value, calls in ((59.0, len(ROWS)), (61.0, 1)):
            api.reset()
            check(data, ROWS + (2000 if calls == 1 else 4000))
            assert api.requests == calls


@pytest.mark.parametrize("status", [503, 429])
@pytest.mark.parametrize("when", ["opening", "reading"])
def test_a_busy_server_gets_a_minute_and_few_requests(plain, serve, pauses, status, when):
    server = serve(plain)

    def read():
        server.fault = status if when == "opening" else None
        with default_pauses(), hdf5.opened(server.url) as data:
            server.reset()
            server.fault = status
            data[ROWS]

    with pytest.raises(OSError, match=rf"file\.nwb: HTTP {status} .*after 1[345] attempts"):
        read()
    assert 48 < sum(pauses) < 80 + 0.25 * len(ROWS)
    assert server.requests <= len(ROWS) + 2 * retrying.BUSY_ATTEMPTS


@pytest.mark.slow
def test_the_requests_in_flight_recover(plain, serve):
    server = serve(plain)
    with hdf5.opened(server.url) as data:
        server.faults = [503] * (len(ROWS) + 7)
        check(data, ROWS)
        server.reset()
        server.delay_seconds = 0.2
        check(data, ROWS + 4000)
    assert server.most_in_flight > 20


def test_a_server_that_takes_only_a_few_requests_at_once(plain, serve):
    server, room = serve(plain), threading.Semaphore(3)

    def limited(handler):
        if not room.acquire(blocking=False):
            return handler.reply(503)
        threading.Event().wait(0.005)
        room.release()
        return handler.send_file()

    with hdf5.opened(server.url) as data:
        server.fault = limited
        check(data, ROWS)


def test_slow_refusals_count_towards_the_minute(plain, serve):
    server = serve(plain)
    server.fault = 503
    with mock.patch.object(retrying, "time") as clock:
        clock.monotonic.side_effect = range(0, 1000, 25)
        with pytest.raises(OSError, match="after 4 attempts"), hdf5.opened(server.url):
            pass


def test_a_refused_connection_fails_within_seconds(pauses):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/file.nwb"
        with pytest.raises(OSError, match="connection failed"), default_pauses(), hdf5.opened(url):
            pass
    assert 2 < sum(pauses) < 4


def test_a_busy_server_behind_a_chain(plain, serve, tmp_path):
    server, options = serve(plain), {"blockcache": {"cache_storage": str(tmp_path)}}
    server.faults = [503] * 16
    with hdf5.opened(f"blockcache::{server.url}", **options) as data:
        check(data, ROWS)
    assert not server.faults


def test_a_block_that_blockcache_failed_to_fetch_is_fetched_again(plain, serve, tmp_path):
    server, options = serve(plain), {"blockcache": {"cache_storage": str(tmp_path)}}
    for faults_to_come in ([503] * 3, []):
        with hdf5.opened(f"blockcache::{server.url}", **options) as data:
            server.faults = faults_to_come
            check(data, ROWS)
        assert not server.faults


@pytest.mark.slow
def test_ctrl_c_ends_the_wait(plain):
    run_python(
        """
        import signal
        from tests.support import network
        from tests.support.process import press_ctrl_c
        from tests.support.server import RangeServer

        def interrupt(handler):
            handler.reply(503)
            press_ctrl_c()

        signal.signal(signal.SIGINT, signal.default_int_handler)
        server = RangeServer(path)
        with hdf5.opened(server.url) as data, network.first_pause(9999):
            server.faults = [interrupt]
            with pytest.raises(KeyboardInterrupt):
                data[150_000]
            assert_same(data[150_000], h5py.File(path)["x"][150_000])
        """,
        path=plain,
    )
