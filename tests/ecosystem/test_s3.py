"""s3:// URLs, against moto and against a server of our own, both on loopback."""

import pickle
from urllib.parse import unquote

import numpy as np
import pytest
import s3fs
from moto.server import ThreadedMotoServer

import fastnwb
from tests.support import hdf5, loopback
from tests.support.checks import assert_same

VALUES = np.random.default_rng(0).random((300_000, 4))
ROWS = np.arange(20_000, 290_000, 9000)
KEYS = {"key": "dummy", "secret": "hunter2"}


@pytest.fixture(autouse=True)
def _no_other_credentials(monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_CONTAINER_CREDENTIALS_FULL_URI"):
        monkeypatch.delenv(name, raising=False)
    with loopback.guarded():
        yield


@pytest.fixture(scope="module")
def endpoint():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://{}:{}".format(*server.get_host_and_port())
    server.stop()


def test_an_object_its_cache_and_its_change(endpoint, path, tmp_path):
    options, url = {"endpoint_url": endpoint, **KEYS}, "s3://bucket/a b+é.h5"
    system = s3fs.S3FileSystem(**options)
    system.mkdir("bucket")
    system.put_file(hdf5.write(path, VALUES), url)
    with fastnwb.configure(cache_dir=tmp_path / "cache"), hdf5.opened(url, **options) as data:
        got, count = hdf5.counted(data, ROWS)
        assert_same(got, VALUES[ROWS])
        assert count.ways == {"fetch"}
        assert len(list(tmp_path.glob("cache/*/*/*"))) >= len(ROWS)
        system.put_file(hdf5.write(path, -VALUES), url)
        with pytest.raises(OSError, match="has changed"):
            data[ROWS + 4000]
    with pytest.raises(FileNotFoundError, match=r"s3://bucket/none: HTTP 404"):
        fastnwb.FastNWBHDF5IO("s3://bucket/none", storage_options=options)
    with pytest.raises(PermissionError, match="'anon': True"):
        fastnwb.FastNWBHDF5IO(url, storage_options={"endpoint_url": endpoint})


@pytest.mark.parametrize("more", [{}, {"anon": True}, {"requester_pays": True}], ids=str)
def test_one_request_for_each_range_and_many_at_once(path, serve, more):
    server = serve(hdf5.write(path, VALUES))
    with hdf5.opened("s3://bucket/f", endpoint_url=server.root, **KEYS, **more) as data:
        server.reset()
        server.delay_seconds = 0.3
        assert_same(data[ROWS], VALUES[ROWS])
    assert server.requests == len(ROWS)
    assert server.most_in_flight > 20
    assert {"Authorization" in h for h in server.headers} == {"requester_pays" in more}


@pytest.mark.parametrize("region", ["us-east-1", "us-east-2"])
def test_links_are_signed_for_the_region_of_the_bucket(path, serve, region):
    server, refused = serve(hdf5.write(path, VALUES)), []

    def in_region(handler):
        if f"/{region}/" in handler.headers.get("Authorization", unquote(handler.path)):
            return handler.send_file()
        refused.append(handler.path)
        body = f"<Error><Code>AuthorizationHeaderMalformed</Code><Region>{region}</Region></Error>"
        handler.reply(400, len(body))
        return handler.wfile.write(body.encode())

    server.fault = in_region
    with hdf5.opened("s3://bucket/f", endpoint_url=server.root, **KEYS) as data:
        server.reset()
        assert_same(data[ROWS], VALUES[ROWS])
    assert refused == ([] if region == "us-east-1" else ["/bucket/f"])
    assert server.requests == len(ROWS)
    assert not any("Authorization" in headers for headers in server.headers)


def test_a_key_from_the_environment_is_in_no_pickle(path, serve, monkeypatch):
    server = serve(hdf5.write(path, VALUES))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(name, "hunter2")
    with hdf5.opened("s3://bucket/f", endpoint_url=server.root) as data:
        assert_same(data[ROWS], VALUES[ROWS])
        pickled = pickle.dumps((data, fastnwb.to_dask(data)))
    assert "hunter2" in server.targets[-1]
    assert b"hunter2" not in pickled
    assert_same(pickle.loads(pickled)[0][7], VALUES[7])


def test_a_bucket_that_refuses_links(path, serve):
    server = serve(hdf5.write(path, VALUES))
    server.fault = lambda h: h.send_file() if "Authorization" in h.headers else h.reply(403)
    with hdf5.opened("s3://bucket/f", endpoint_url=server.root, **KEYS) as data:
        assert_same(data[ROWS], VALUES[ROWS])


@pytest.mark.parametrize("fault", [500, "reset", "short"])
def test_there_is_one_retry_loop(path, serve, fault):
    server = serve(hdf5.write(path, VALUES))
    server.fault = fault
    with pytest.raises(OSError, match="after 5 attempts"):
        fastnwb.FastNWBHDF5IO("s3://b/f", storage_options={"endpoint_url": server.root, **KEYS})
    # aiohttp itself sends a request again if its connection was reset.
    assert server.requests == 5 * (1 + (fault == "reset"))


def slow_down(handler):
    body = b"<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>"
    handler.reply(503, len(body))
    handler.wfile.write(body)


@pytest.mark.parametrize("more", [{}, {"requester_pays": True}], ids=["links", "s3fs"])
def test_slow_down_is_waited_out(path, serve, more):
    server = serve(hdf5.write(path, VALUES))
    server.faults = [slow_down] * 6
    with hdf5.opened("s3://bucket/f", endpoint_url=server.root, **KEYS, **more) as data:
        server.reset()
        server.faults = [slow_down] * 6
        assert_same(data[150_000], VALUES[150_000])
    assert not server.faults
    assert {"Authorization" in h for h in server.headers} == {"requester_pays" in more}
