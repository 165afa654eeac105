"""A mock of DANDI on loopback: an API, and a storage on another origin that it redirects to."""

import json
import re
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit
from uuid import uuid4

from tests.support.server import Handler

KEY = "api-" + "hunter2"
SIGNATURE = "signed-" + "hunter2"
PAGE_SIZE = 2
DATES = {"created": "2024-01-01T00:00:00Z", "modified": "2024-01-01T00:00:00Z"}


class Asset(NamedTuple):
    id: str
    path: str
    source: Path
    is_embargoed: bool


class Server(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, handler, archive):
        super().__init__(("127.0.0.1", 0), handler)
        self.archive, self.root = archive, f"http://127.0.0.1:{self.server_port}"
        # The target and the Authorization header of each request.
        self.seen = []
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
        """In the order in which they were added, whichever is asked for."""
        glob = re.escape(self.query.get("glob", "*")).replace(r"\*", ".*")
        assets = [
            self.record(asset)
            for asset in self.archive.dandisets[dandiset][version]
            if asset.path.startswith(self.query.get("path", ""))
            and re.fullmatch(glob, asset.path, re.IGNORECASE)
        ]
        page = int(self.query.get("page", 1))
        query = urlencode(self.query | {"page": page + 1})
        following = f"{self.server.root}{urlsplit(self.path).path}?{query}"
        body = {
            "count": len(assets) if page == 1 else None,
            "next": following if page * PAGE_SIZE < len(assets) else None,
            "results": assets[(page - 1) * PAGE_SIZE :][:PAGE_SIZE],
        }
        self.answer(body, dandiset in self.archive.embargoed)

    def asset(self, dandiset, version, asset_id, route):
        asset = self.archive.assets[asset_id]
        place = f"/zarr/{asset.id}/" if asset.source.is_dir() else f"/blobs/{asset.id}"
        urls = [f"{self.server.root}/api/assets/{asset.id}/download/"]
        metadata = {"contentUrl": [*urls, self.archive.storage.root + place]}
        if route != "download/":
            info = self.record(asset) | {"metadata": metadata}
            self.answer(info if route else metadata, asset.is_embargoed)
        elif asset.source.is_dir():
            self.reply(400)
        else:
            self.answer(None, asset.is_embargoed, place)

    def file_of_store(self, asset_id):
        if self.query["download"] != "true":
            raise LookupError
        place = f"/zarr/{asset_id}/{self.query.get('prefix', '').lstrip('/')}"
        self.answer(None, self.archive.assets[asset_id].is_embargoed, place)


class StorageHandler(Routes):
    def routes(self):
        return {r"/(?:blobs|zarr)/([^/]+)/?(.*)": self.stored}

    def stored(self, asset_id, inner):
        asset = self.archive.assets[asset_id]
        if asset.is_embargoed and self.query.get("sig") != SIGNATURE:
            return self.reply(403)
        if not (asset.source / inner).is_file():
            raise LookupError
        body = (asset.source / inner).read_bytes()
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if wanted is None:
            return self.send(body)
        start, stop = int(wanted[1]), min(int(wanted[2]) + 1, len(body))
        headers = {"Content-Range": f"bytes {start}-{stop - 1}/{len(body)}", "ETag": asset.id}
        return self.send(body[start:stop], 206, **headers)
