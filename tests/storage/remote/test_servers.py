"""Servers as they are: redirects, credentials, proxies, certificates and odd replies."""

import gzip
import os
import ssl
import time
import traceback
from base64 import b64encode
from email.utils import formatdate
from types import SimpleNamespace
from unittest import mock

import aiohttp
import pytest
import trustme

from tests.storage.remote.conftest import ROWS, VALUES
from tests.support import hdf5, network
from tests.support.checks import assert_same
from tests.support.network import as_written, replies, retrying
from tests.support.process import run_python

BASIC = "Basic " + b64encode(b"me:hunter2").decode()


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.lower().endswith(("_proxy", "_ca_bundle", "ssl_cert_file", "ssl_cert_dir")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))


def check(url, **options):
    with hdf5.opened(url, **options) as data:
        assert_same(data[ROWS], VALUES[ROWS])


async def own_session(**options):
    return aiohttp.ClientSession(headers={"Authorization": "hunter2"}, **options)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "options",
    [
        lambda: {"headers": {"Authorization": "token hunter2"}},
        lambda: {"headers": {"X-Api-Key": "hunter2"}},
        lambda: {"cookies": {"key": "hunter2"}},
        lambda: {"params": {"key": "hunter2"}},
        lambda: {"auth": aiohttp.BasicAuth("me", "hunter2")},
        lambda: {"client_kwargs": {"auth": aiohttp.BasicAuth("me", "hunter2")}},
        lambda: {"client_kwargs": {"headers": {"X-Key": "hunter2"}, "cookies": {"a": "hunter2"}}},
        lambda: {"get_client": own_session},
        dict,
    ],
)
@pytest.mark.slow
def test_the_api_is_asked_once_for_each_link_and_alone_gets_credentials(archive, options):
    (api, storage), options = archive, options()
    url = (
        f"{api.root}/download" if options else f"{api.root}/download".replace("//", "//me:hunter2@")
    )
    options["headers"] = {"User-Agent": "our-lab", **options.get("headers", {})}
    with hdf5.opened(url, **options) as data:
        for signature in "123":
            api.signature = storage.signature = signature
            assert_same(data[ROWS + 2000 * int(signature)], VALUES[ROWS + 2000 * int(signature)])
            assert api.requests == int(signature)
    for server, expected in ((api, {True}), (storage, {False})):
        seen = map("{} {}".format, server.targets, server.headers)
        assert {"hunter2" in text or BASIC in text for text in seen} == expected
    assert {headers["User-Agent"] for headers in storage.headers} == {"our-lab"}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_session_with_a_login_of_its_own_stays_at_its_origin(archive):
    async def with_login(**options):
        return aiohttp.ClientSession(auth=aiohttp.BasicAuth("me", "hunter2"), **options)

    api, storage = archive
    check(f"{api.root}/download", get_client=with_login)
    assert [{h["Authorization"] for h in s.headers} for s in archive] == [{BASIC}, {None}]
    assert storage.requests > len(ROWS)


def test_a_session_is_not_changed_and_may_be_a_wrapper(archive):
    made = []

    async def wrapped(**options):
        session = await own_session(**options)
        made.append(session)
        return SimpleNamespace(get=session.get, close=session.close)

    check(f"{archive[0].root}/download", get_client=wrapped)
    assert [{h["Authorization"] for h in s.headers} for s in archive] == [{"hunter2"}, {None}]
    assert made[0].headers["Authorization"] == "hunter2"


def test_requests_are_spelled_as_other_clients_spell_them(plain, serve, monkeypatch):
    server = serve(plain)
    monkeypatch.setenv("all_proxy", "socks5" + serve(plain).root.removeprefix("http"))
    options = {"cookies": {"a": "1"}, "client_kwargs": {"cookies": {"b": "2"}}, "auth": None}
    check(server.root.replace("//", "//u:%C3%A4@") + "/x/../a|[b].nwb?c=[1]", **options)
    assert set(server.targets) == {"/a%7C%5Bb%5D.nwb?c=[1]"}
    sent = server.headers[0]
    assert (sent["Authorization"], sent["Cookie"]) == ("Basic dTrk", "a=1; b=2")
    check(f"{server.root}/download", max_redirects=0)


def login_page(handler):
    handler.reply(200, 5)
    handler.wfile.write(b"<html")


@pytest.mark.parametrize("fault", [404, 400, 500, 503, "reset", "stall", login_page])
@pytest.mark.slow
def test_a_link_that_stops_working_is_replaced(archive, serve, plain, fault):
    api, storage = archive
    timeouts = (0.2 if fault == "stall" else 9, 9)  # a slow machine must not look like a stall
    with hdf5.opened(f"{api.root}/download") as data, network.timeouts(timeouts):
        storage.fault, api.link_root = fault, serve(plain).root
        assert_same(data[ROWS], VALUES[ROWS])
    assert api.requests == 2


def test_links_for_one_use(archive):
    (api, storage), used = archive, set()

    def give(handler):
        handler.reply(307, Location=f"{storage.root}/{os.urandom(8).hex()}")

    def take(handler):
        handler.reply(403) if handler.path in used else handler.send_file()
        used.add(handler.path)

    api.fault, storage.fault = give, take
    with hdf5.opened(api.url) as data:
        assert_same(data[ROWS], VALUES[ROWS])
        storage.reset()
        assert_same(data[ROWS + 4000], VALUES[ROWS + 4000])
    assert storage.requests == len(ROWS)


@pytest.mark.parametrize("location", ["/file.nwb", "ftp://127.0.0.1/x", "file:///x", "http://"])
def test_redirects_that_lead_nowhere(plain, serve, location):
    server = serve(plain)
    server.fault = lambda handler: handler.reply(302, Location=location)
    with pytest.raises(OSError, match=r"TooManyRedirects|InvalidURL"):
        check(server.url)


@pytest.mark.parametrize("redirected", [False, True])
def test_a_signed_link_is_sent_byte_for_byte(archive, redirected):
    api, storage = archive
    target = "/a%2Fb%7e.nwb?name=x%3B%20y%2A%3D%27%27z&key=K%2F2020&plain=/:~+&s=%2b%3D"
    api.fault = lambda handler: handler.reply(302, Location=storage.root + target)
    check(api.url if redirected else storage.root + target)
    assert set(storage.targets) == {target}


def test_what_cannot_stand_in_a_url_is_quoted():
    assert str(as_written("HTTP://Bücher.test:80/a é/5%?q=a b#c")) == (
        "http://xn--bcher-kva.test/a%20%C3%A9/5%25?q=a%20b"
    )


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "all_proxy"])
def test_a_proxy_is_used(plain, serve, monkeypatch, variable):
    origin, proxy = serve(plain), serve(plain)
    monkeypatch.setenv(variable, f"me:hunter2@127.0.0.1:{proxy.server_port}")
    check(origin.url)
    assert (origin.requests, set(proxy.targets)) == (0, {origin.url})
    assert {headers["Proxy-Authorization"] for headers in proxy.headers} == {BASIC}


@pytest.mark.parametrize("excluded", ["127.0.0.1", "a.test, 127.0.0.0/8", "*", None])
def test_a_proxy_is_passed_by(plain, serve, monkeypatch, excluded):
    origin, proxy = serve(plain), serve(plain)
    monkeypatch.setenv("http_proxy", proxy.root)
    monkeypatch.setenv("no_proxy", excluded or "")
    check(origin.url, client_kwargs={"trust_env": bool(excluded)})
    assert proxy.requests == 0


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_certificates(plain, serve, monkeypatch, tmp_path, variable):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    url = serve(plain, tls=tls).url
    with pytest.raises(OSError, match="CertificateError"):
        check(url)
    monkeypatch.setenv(variable, str(tmp_path / "none.pem"))
    with pytest.raises(OSError, match=r"cannot load the certificates in .*none\.pem"):
        check(url)
    monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
    with hdf5.opened(url) as data:
        assert_same(data[-1], VALUES[-1])


@pytest.mark.parametrize(("entry", "sent"), [("machine 127.0.0.1", BASIC), ("default", None)])
def test_netrc(plain, serve, tmp_path, entry, sent):
    (tmp_path / "netrc").write_text(f"{entry} login me password hunter2")
    server = serve(plain)
    check(server.url)
    assert {headers["Authorization"] for headers in server.headers} == {sent}


@pytest.mark.parametrize("names", [[".netrc"], ["_netrc"], [".netrc", "_netrc"]], ids=str)
def test_netrc_in_the_home_folder(plain, serve, monkeypatch, tmp_path, names):
    monkeypatch.delenv("NETRC")
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    for name, password in zip(names, ["hunter2", "another"], strict=False):
        (tmp_path / name).touch(0o600)
        (tmp_path / name).write_text(f"machine 127.0.0.1 login me password {password}")
    server = serve(plain)
    check(server.url)
    assert {headers["Authorization"] for headers in server.headers} == {BASIC}


# What urllib does on macOS without a variable for a proxy, but for the crash in a fork.
MACOS_SETTINGS = """
import os, urllib.request

def in_this_process(answer, process=os.getpid()):
    return lambda *host: answer if os.getpid() == process else os._exit(11)

urllib.request.getproxies = in_this_process({{"http": {proxy!r}}})
urllib.request.proxy_bypass = in_this_process(False)
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("imported", ["before the fork", "after it"])
def test_a_fork_on_macos_uses_the_systems_proxy_without_asking_itself(plain, serve, imported):
    origin, proxy = serve(plain), serve(plain)
    run_python(
        """
        exec(settings)

        def read():
            from tests.support.network import client
            from tests.support import hdf5

            client.sys = SimpleNamespace(platform="darwin", executable=sys.executable)
            client.LOOK_UP_PROGRAM = settings + client.LOOK_UP_PROGRAM
            with hdf5.opened(url) as data:
                data[0]

        if imported == "before the fork":
            import fastnwb

            if not os.fork():
                read()
                os._exit(0)
            assert os.wait()[1] == 0
        else:
            child = multiprocessing.get_context("fork").Process(target=read)
            child.start()
            child.join()
            assert child.exitcode == 0
        """,
        prelude="import multiprocessing, sys\nfrom types import SimpleNamespace\n",
        settings=MACOS_SETTINGS.format(proxy=proxy.root),
        imported=imported,
        url=origin.url,
    )
    assert (origin.requests, set(proxy.targets)) == (0, {origin.url})


def relabelled(status=None, edit=lambda text: text):
    """Make a fault that sends the right bytes under another status or Content-Range."""

    def reply(handler):
        send = handler.reply

        def edited(code, length, **headers):
            if "Content-Range" in headers:
                code, headers["Content-Range"] = status or code, edit(headers["Content-Range"])
            send(code, length, **headers)

        with mock.patch.object(handler, "reply", edited):
            handler.send_file()

    return reply


def compressing(handler):
    start, last = map(int, handler.headers["Range"][6:].split("-"))
    content = handler.server.path.read_bytes()
    part = content[start : last + 1]
    body = gzip.compress(part, 0)
    content_range = f"bytes {start}-{start + len(part) - 1}/{len(content)}"
    handler.reply(206, len(body), **{"Content-Range": content_range, "Content-Encoding": "gzip"})
    handler.wfile.write(body)


ODDITIES = {
    **{
        f"encoding {value}": {"extra": {"Content-Encoding": value}}
        for value in ("aws-chunked", "UTF-8", "", "Identity")
    },
    "attachment": {"extra": {"Content-Disposition": "attachment", "Content-Type": "text/html"}},
    "no validator": {"extra": {"ETag": None}},
    "short ranges": {"most_bytes": 100_000},
    "unknown size": {"fault": relabelled(edit=lambda text: text.split("/")[0] + "/*")},
    "other spelling": {"fault": relabelled(edit=lambda text: text.replace("bytes ", "Bytes="))},
    "no Content-Range": {"fault": relabelled(edit=lambda text: None)},
    "200 with Content-Range": {"fault": relabelled(200)},
    "200 and just the range": {"fault": relabelled(200, lambda text: None)},
    "compressed on the way": {"fault": compressing},
}


@pytest.mark.parametrize("oddity", ODDITIES)
@pytest.mark.slow
def test_harmless_oddities(plain, serve, oddity):
    server = serve(plain)
    vars(server).update(ODDITIES[oddity])
    check(server.url)


def test_a_tag_that_one_node_weakens(plain, serve):
    server = serve(plain)
    server.extra = {"ETag": '"a"'}
    with hdf5.opened(server.url) as data:
        server.extra = {"ETag": 'W/"a"'}
        assert_same(data[ROWS], VALUES[ROWS])


@pytest.mark.parametrize("first_age", [0, 100])
def test_a_change_shows_in_the_date_alone(plain, serve, first_age):
    server = serve(plain)
    server.extra = {"ETag": None, "Last-Modified": formatdate(time.time() - first_age)}
    with hdf5.opened(server.url) as data:
        server.extra["Last-Modified"] = formatdate(time.time() + 1)
        with pytest.raises(OSError, match="has changed"):
            data[ROWS]


def strict(handler):
    beyond = (
        int(handler.headers.get("Range", "-0").split("-")[1]) >= handler.server.path.stat().st_size
    )
    handler.reply(416) if beyond else handler.send_file()


@pytest.mark.parametrize(("rows", "fault"), [(9, "no range"), (99_000, "no range"), (9, strict)])
def test_a_small_file_needs_no_ranges(path, serve, rows, fault):
    server = serve(hdf5.write(path, VALUES[:rows]))
    server.fault = fault
    with hdf5.opened(server.url) as data:
        assert_same(data[:], VALUES[:rows])
    assert server.requests == (3 if fault is strict else 1)


def test_a_file_that_is_stored_compressed_is_named_as_such(plain, serve):
    server = serve(plain)
    server.extra = {"Content-Encoding": "gzip"}
    with pytest.raises(OSError, match="a part of a compressed file"):
        check(server.url)


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("7", 7), (" 0 ", 0), ("1.5", 1.5), ("-3", 0), ("nan", 0), ("soon", 0), ("", 0),
        ("Sun, 06 Nov 1994 08:49:37 GMT", 7), ("Sunday, 06-Nov-94 08:49:37 GMT", 7),
        ("Sun Nov  6 08:49:37 1994", 7), ("Sun, 06 Nov 99999999999999 08:49:37 GMT", 0),
    ],
)  # fmt: skip
def test_forms_of_retry_after(value, seconds):
    headers = {"Retry-After": value, "Date": "Sun, 06 Nov 1994 08:49:30 GMT"}
    assert replies.error_for("f", 503, headers).retry_after_seconds == seconds


def test_retry_after_is_obeyed_or_reported(plain, serve):
    server = serve(plain)
    server.faults = [lambda handler: handler.reply(429, **{"Retry-After": 40})] * 3
    with mock.patch.object(retrying.asyncio, "sleep", mock.AsyncMock()) as sleep:
        with pytest.raises(OSError, match=r"HTTP 429.*asks to try again in 40 s"):
            check(server.url)
    assert (sleep.await_args_list, server.requests) == ([mock.call(40)], 2)


@pytest.mark.parametrize("route", ["/file.nwb", "/download"])
@pytest.mark.slow
def test_a_stalled_server_gets_two_attempts_however_many_requests_wait(plain, serve, route):
    server = serve(plain)
    with hdf5.opened(server.root + route) as data, network.timeouts((0.1, 0.2)):
        server.reset()
        server.fault = "stall"
        with pytest.raises(OSError, match="timed out, after 2 attempts"):
            data[ROWS]
    assert server.requests <= 2 * len(ROWS)


def test_a_servers_own_words_are_not_repeated(plain, serve):
    def refuse(handler):
        handler.send_error(403, f"bad signature in {handler.path}")

    server = serve(plain)
    server.fault = refuse
    with pytest.raises(PermissionError, match="HTTP 403 Forbidden") as caught:
        check(server.url + "?sig=" + "hunter2")
    assert "hunter2" not in "".join(traceback.format_exception(caught.value, limit=0))


@pytest.mark.parametrize("kind", ["simplecache", "filecache", "blockcache"])
def test_fsspecs_caches(plain, serve, tmp_path, kind):
    server = serve(plain)
    for _ in range(2):
        server.reset()
        check(f"{kind}::{server.url}", **{kind: {"cache_storage": str(tmp_path)}})
    assert server.nbytes == 0


@pytest.mark.slow
def test_a_chain_leaves_the_loops_threads_free_to_look_up_hosts(plain, serve, tmp_path):
    server = serve(plain)
    server.extra = {"Connection": "close"}
    run_python(
        """
        import aiohttp

        async def get_client(**options):
            return aiohttp.ClientSession(connector=aiohttp.TCPConnector(use_dns_cache=False))

        options = {"blockcache": {"cache_storage": folder}, "http": {"get_client": get_client}}
        with hdf5.opened(f"blockcache::{url}", **options) as data:
            assert_same(data[20_000::4000], h5py.File(path)["x"][20_000::4000])
        """,
        url=server.url.replace("127.0.0.1", "localhost"),
        folder=tmp_path,
        path=plain,
    )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.slow
def test_the_end_of_a_child_or_of_the_main_thread_breaks_nothing(plain, serve):
    done = run_python(
        """
        from tests.support import network

        def read(source):
            with hdf5.opened(source) as data:
                print(len(data[20_000::9000]), flush=True)

        warnings.simplefilter("ignore", DeprecationWarning)
        read(url)
        if not os.fork():
            sys.exit(0)
        os.wait()
        with network.timeouts((5,)):
            read(url)
        threading.Thread(target=lambda: (threading.main_thread().join(), read(path))).start()
        """,
        url=serve(plain).url,
        path=plain.as_uri(),
    )
    assert (done.stderr, done.stdout.split().count("32")) == ("", 3)
