"""A mock of DANDI on loopback: an API, and a storage on another origin that it redirects to."""

import json
import re
import threading
from hashlib import md5
from http.server import ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from unittest import mock
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit
from uuid import uuid4

from fastnwb._storage.remote import dandi_login
from tests.support.server import Handler

KEY = "api-" + "hunter2"
SIGNATURE = "signed-" + "hunter2"
PAGE_SIZE, STORE_PAGE_SIZE = 2, 20
DATES = {"created": "2024-01-01T00:00:00Z", "modified": "2024-01-01T00:00:00Z"}


class Asset(NamedTuple):
    id: str
    path: str
    source: Path
    is_embargoed: bool


def without_logins():
    """For a block, fastnwb knows nothing of earlier logins."""
    return mock.patch.multiple(dandi_login, _known_keys={}, _declined=set(), _embargoed=set())


def etag_of(file):
    return md5(file.read_bytes()).hexdigest()


class Server(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, handler, archive):
        super().__init__(("127.0.0.1", 0), handler)
        self.archive, self.root = archive, f"http://127.0.0.1:{self.server_port}"
        # The target and the Authorization header of each request.
        self.seen = []
        # The statuses with which the next requests are answered.
        self.faults = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients hang up once they have seen the headers."""


class Archive:
    def __init__(self):
        self.api, self.storage = Server(ApiHandler, self), Server(StorageHandler, self)
        # The same API once more, for an instance that dandi does not know.
        self.other = Server(ApiHandler, self)
        self.root = self.api.root
        # The assets of each version of each dandiset, and all assets that there ever were.
        self.dandisets, self.assets, self.embargoed = {}, {}, set()

    def add(self, dandiset, files, version="draft", embargoed=False):
        """Make a version of the files or stores, which are given by their paths in it."""
        assets = [Asset(str(uuid4()), path, Path(file), embargoed) for path, file in files.items()]
        self.dandisets.setdefault(dandiset, {"draft": []})[version] = assets
        self.assets |= {asset.id: asset for asset in assets}
        if embargoed:
            self.embargoed.add(dandiset)

    def stop(self):
        for server in (self.api, self.other, self.storage):
            server.shutdown()
            server.server_close()


class Routes(Handler):
    def do_GET(self):
        self.archive, target = self.server.archive, urlsplit(self.path)
        self.server.seen.append((self.path, self.headers.get("Authorization")))
        if self.server.faults:
            return self.reply(self.server.faults.pop(0))
        self.query = dict(parse_qsl(target.query))
        for pattern, route in self.routes().items():
            if found := re.fullmatch(pattern, unquote(target.path)):
                try:
                    return route(*found.groups())
                except LookupError:
                    break
        return self.reply(404)

    def send(self, body, status=200, **headers):
        self.reply(status, len(body), **headers)
        if self.command == "GET":
            self.wfile.write(body)


class ApiHandler(Routes):
    def routes(self):
        version = r"/api/dandisets/(\d+)/versions/([^/]+)"
        return {
            r"/api/info/|/server-info": self.info,
            r"/api/auth/token/?": lambda: self.answer(KEY, needs_key=True),
            r"/api/dandisets/(\d+)/": self.dandiset,
            rf"{version}/info/": self.version_info,
            rf"{version}/assets/": self.page,
            rf"(?:/api|{version})/assets/([^/]+)/(info/|download/|)": self.asset,
            r"/api/zarr/([^/]+)/files/": self.file_of_store,
        }

    def answer(self, value, needs_key=False, redirect=None):
        if needs_key and self.headers.get("Authorization") != f"token {KEY}":
            self.reply(401)
        elif redirect:
            self.reply(302, Location=f"{self.archive.storage.root}{redirect}?sig={SIGNATURE}")
        else:
            self.send(json.dumps(value).encode())

    def info(self):
        services = {"api": {"url": f"{self.server.root}/api"}}
        versions = {"version": "1.0.0", "cli-minimal-version": "0.1.0", "cli-bad-versions": []}
        self.answer({"services": services, **versions})

    def version(self, dandiset, name):
        count = len(self.archive.dandisets[dandiset][name])
        return {
            "version": name,
            "name": "",
            "asset_count": count,
            "size": 1,
            "status": "Valid",
        } | DATES

    def version_info(self, dandiset, name):
        errors = {"asset_validation_errors": [], "version_validation_errors": []}
        self.answer(self.version(dandiset, name) | errors, dandiset in self.archive.embargoed)

    def dandiset(self, dandiset):
        latest = max(set(self.archive.dandisets[dandiset]) - {"draft"}, default=None)
        is_embargoed = dandiset in self.archive.embargoed
        record = {
            "identifier": dandiset,
            "contact_person": "",
            "embargo_status": "EMBARGOED" if is_embargoed else "OPEN",
            "draft_version": self.version(dandiset, "draft"),
            "most_recent_published_version": latest and self.version(dandiset, latest),
        }
        self.answer(record | DATES, is_embargoed)

    def record(self, asset):
        kind = "zarr" if asset.source.is_dir() else "blob"
        return {"asset_id": asset.id, "path": asset.path, "size": 1, kind: asset.id} | DATES

    def page(self, dandiset, version):
        """In the order in which they were added, whichever is asked for. Case is ignored."""
        glob = re.escape(self.query.get("glob", "*")).replace(r"\*", ".*")
        with_metadata = self.query.get("metadata") == "true"
        assets = [
            self.record(asset) | ({"metadata": self.metadata(asset)} if with_metadata else {})
            for asset in self.archive.dandisets[dandiset][version]
            if asset.path.lower().startswith(self.query.get("path", "").lower())
            and re.fullmatch(glob, asset.path, re.IGNORECASE)
        ]
        page = int(self.query.get("page", 1))
        body = {
            "count": len(assets) if page == 1 else None,
            "next": self.with_query(page=page + 1) if page * PAGE_SIZE < len(assets) else None,
            "results": assets[(page - 1) * PAGE_SIZE :][:PAGE_SIZE],
        }
        self.answer(body, dandiset in self.archive.embargoed)

    def metadata(self, asset):
        place = f"/zarr/{asset.id}/" if asset.source.is_dir() else f"/blobs/{asset.id}"
        download = f"{self.server.root}/api/assets/{asset.id}/download/"
        return {"contentUrl": [download, self.archive.storage.root + place]}

    def asset(self, dandiset, version, asset_id, route):
        asset = self.archive.assets[asset_id]
        metadata = self.metadata(asset)
        if route != "download/":
            info = self.record(asset) | {"metadata": metadata}
            self.answer(info if route else metadata, asset.is_embargoed)
        elif asset.source.is_dir():
            self.reply(400)
        else:
            self.answer(None, asset.is_embargoed, f"/blobs/{asset.id}")

    def file_of_store(self, asset_id):
        if self.query.get("download") != "true":
            return self.page_of_store(self.archive.assets[asset_id])
        place = f"/zarr/{asset_id}/{self.query.get('prefix', '').lstrip('/')}"
        return self.answer(None, self.archive.assets[asset_id].is_embargoed, place)

    def page_of_store(self, asset):
        """All files with a prefix, at any depth, in the order of their keys."""
        files = {f.relative_to(asset.source).as_posix(): f for f in asset.source.rglob("*")}
        prefix, after = self.query.get("prefix", "").lstrip("/"), self.query.get("after", "")
        keys = sorted(k for k in files if k.startswith(prefix) and k > after and files[k].is_file())
        results = [
            {"Key": key, "Size": files[key].stat().st_size, "ETag": etag_of(files[key])}
            | {"LastModified": DATES["modified"]}
            for key in keys[:STORE_PAGE_SIZE]
        ]
        following = self.with_query(after=results[-1]["Key"]) if keys[STORE_PAGE_SIZE:] else None
        self.answer({"next": following, "results": results}, asset.is_embargoed)

    def with_query(self, **more):
        return f"{self.server.root}{urlsplit(self.path).path}?{urlencode(self.query | more)}"


class StorageHandler(Routes):
    """As S3 at the URL of an object, this lists nothing: a folder is not found."""

    def routes(self):
        return {r"/(?:blobs|zarr)/([^/]+)/?(.*)": self.stored}

    def stored(self, asset_id, inner):
        asset = self.archive.assets[asset_id]
        if asset.is_embargoed and self.query.get("sig") != SIGNATURE:
            return self.reply(403)
        if not (asset.source / inner).is_file():
            raise LookupError
        body = (asset.source / inner).read_bytes()
        tag = etag_of(asset.source / inner) if inner else asset.id
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if wanted is None:
            return self.send(body, ETag=tag)
        start, stop = int(wanted[1]), min(int(wanted[2]) + 1, len(body))
        headers = {"Content-Range": f"bytes {start}-{stop - 1}/{len(body)}", "ETag": tag}
        return self.send(body[start:stop], 206, **headers)
