"""Stores in a bucket of moto, on loopback."""

import pytest
import zarr
from hdmf_zarr import NWBZarrIO

import fastnwb
from tests.support import stores
from tests.support.checks import assert_same

s3fs, moto = pytest.importorskip("s3fs"), pytest.importorskip("moto.server")


@pytest.fixture
def options(monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    server = moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    yield {"endpoint_url": endpoint, "key": "dummy", "secret": "hunter2"}
    server.stop()


@pytest.mark.slow
def test_a_store_its_listing_and_its_change(own_store, options):
    system, url = s3fs.S3FileSystem(**options), "s3://stores/a b.nwb.zarr"
    system.mkdir("stores")
    system.put(str(own_store), url, recursive=True)
    want = zarr.open(str(own_store), mode="r")["acquisition/lfp/data"][:5]
    got = fastnwb.read_table(url, "units", storage_options=options)
    assert_same(got.droplevel(0), fastnwb.read_table(own_store, "units").droplevel(0))
    with NWBZarrIO(url, "r", storage_options=options) as io:
        series = stores.read_fast(io).acquisition["lfp"]
        assert_same(fastnwb.read_between(series, 0, 0.004)[0], want)
        zarr.open(str(own_store), mode="r+")["acquisition/lfp/data"][:2000] = 7
        for chunk in stores.chunk_files(own_store, "acquisition/lfp/data"):
            system.put_file(str(chunk), f"{url}/{chunk.relative_to(own_store).as_posix()}")
        with pytest.raises(OSError, match="has changed"):
            fastnwb.read_between(series, 0.998, 1.002)
    if stores.ZARR_2:
        system.rm_file(f"{url}/.zmetadata")
        contents = fastnwb.read_contents(url, storage_options=options)
        assert len(contents) == len(fastnwb.read_contents(own_store))
