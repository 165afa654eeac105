"""``enable(streams=True)`` on the file objects of remfile and s3fs, all on loopback."""

from types import SimpleNamespace

import pytest
import remfile
import requests
import s3fs
from spikeinterface.extractors import read_nwb_recording

import fastnwb
from tests.ecosystem.test_s3 import KEYS, _no_other_credentials, endpoint  # noqa: F401
from tests.storage.remote import test_streams as shared
from tests.storage.remote.test_streams import VALUES, _streams, demanding, read_rows, server  # noqa: F401
from tests.support import hdf5
from tests.support.checks import assert_same

# ruff: noqa: F811 (the imported fixtures are arguments)


def s3_system(url, **options):
    return s3fs.S3FileSystem(endpoint_url=url, skip_instance_cache=True, **KEYS, **options)


class TestRemfile(shared.TestAnyStream):
    @pytest.fixture
    def open_stream(self):
        return lambda server: remfile.File(server.url)


class TestS3(shared.TestAnyStream):
    @pytest.fixture
    def open_stream(self):
        return lambda server: s3_system(server.root).open("bucket/f", block_size=2**16)

    # Both sides can send the same requests through s3fs, so a server cannot refuse just one.
    test_the_object_takes_over_again = None


@pytest.mark.parametrize(
    ("settings", "name", "value"),
    [
        ({"headers": {"Authorization": "token hunter2"}}, "Authorization", "token hunter2"),
        ({"auth": ("user", "hunter2")}, "Authorization", "Basic dXNlcjpodW50ZXIy"),
        ({"cookies": requests.cookies.cookiejar_from_dict({"a": "b"})}, "Cookie", "a=b"),
    ],
)
def test_the_credentials_of_remfiles_session_go_along(server, settings, name, value):
    stream = remfile.File(server.url)
    vars(stream.session).update(settings)
    server.fault = demanding(name, value)
    assert read_rows(stream)


@pytest.mark.parametrize("kind", ["disk cache", "maker of URLs", "signing", "verify", "refused"])
def test_other_remfiles_do_their_own_reading(server, tmp_path, kind):
    url = SimpleNamespace(get_url=lambda: server.url) if kind == "maker of URLs" else server.url
    cache = remfile.DiskCache(str(tmp_path / "cache")) if kind == "disk cache" else None
    stream = remfile.File(url, disk_cache=cache)
    stream.session.auth = (lambda request: request) if kind == "signing" else None
    stream.session.verify = kind != "verify"
    server.fault = shared.refusing_us if kind == "refused" else None
    assert not read_rows(stream)


def test_s3_is_asked_with_the_objects_key_and_payer(server):
    stream = s3_system(server.root).open("bucket/f", requester_pays=True)
    server.reset()
    assert read_rows(stream)
    assert all("Credential=dummy/" in headers["Authorization"] for headers in server.headers)
    assert {headers["x-amz-request-payer"] for headers in server.headers} == {"requester"}


def test_an_s3_file_keeps_its_version(endpoint, path):
    system = s3_system(endpoint, version_aware=True)
    system.mkdir("versions")
    system.make_bucket_versioned("versions")
    system.put_file(hdf5.write(path, VALUES), "versions/a b+é.h5")
    stream = system.open("versions/a b+é.h5")
    system.put_file(hdf5.write(path, -VALUES), "versions/a b+é.h5")
    assert read_rows(stream)


@pytest.mark.parametrize("mode", ["remfile", "fsspec"])
@pytest.mark.parametrize("use_pynwb", [True, False])
def test_spikeinterface_streams_through_the_client(demo, serve, mode, use_pynwb):
    server = serve(demo)
    recording = read_nwb_recording(server.url, stream_mode=mode, use_pynwb=use_pynwb)
    server.reset()
    with fastnwb.count_reads() as reads:
        traces = recording.get_traces()
    assert_same(traces, read_nwb_recording(demo).get_traces())
    assert bool(reads) == use_pynwb
    assert {headers["Accept-Encoding"] for headers in server.headers} == {"identity"}
