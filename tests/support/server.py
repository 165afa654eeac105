"""An HTTP server on loopback for one file or a folder, with byte ranges, delay and faults."""

import os
import re
import socket
import struct
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class RangeServer(ThreadingHTTPServer):
    """Each request takes the next of ``faults``, and then ``fault``.

    A fault is a status, or "reset", "short", "stall", "no range" or "wrong range", or a function
    that takes the handler and replies. ``extra`` headers go with the file; None leaves one out.
    A folder is served by the path of each request, and as S3 does, without listings.
    """

    request_queue_size = 512

    def __init__(
        self,
        path,
        delay_seconds=0.0,
        tls=None,
        bytes_per_second=None,
        request_bytes_per_second=None,
    ):
        super().__init__(("127.0.0.1", 0), Handler)
        self.path, self.delay_seconds = path, delay_seconds
        self.faults, self.fault, self.signature = [], None, "1"
        self.extra, self.most_bytes, self.link_root = {}, None, ""
        self.lock = threading.Lock()
        self.in_flight = 0
        self.reset()
        self.bytes_per_second, self.line_free_at = bytes_per_second, 0.0
        self.request_bytes_per_second = request_bytes_per_second
        if tls is not None:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.root = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.url = f"{self.root}/file.nwb" + ".zarr" * os.path.isdir(path)
        # Whether Last-Modified is sent, and the status for a file that is not in the folder.
        self.sends_dates, self.status_of_missing = False, 404
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def reset(self):
        self.requests = self.nbytes = self.redirects = self.most_in_flight = 0
        self.headers, self.targets = [], []

    def transmit(self, nbytes):
        """Wait for the turn of these bytes on a line that all requests share."""
        with self.lock:
            self.nbytes += nbytes
            if not self.bytes_per_second:
                return
            now = time.monotonic()
            done = self.line_free_at = max(now, self.line_free_at) + nbytes / self.bytes_per_second
        time.sleep(done - now)

    def stop(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up on faults, as they should."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        server = self.server
        with server.lock:
            fault = server.faults.pop(0) if server.faults else server.fault
            server.requests += 1
            server.headers.append(self.headers)
            server.targets.append(self.path)
            server.in_flight += 1
            server.most_in_flight = max(server.most_in_flight, server.in_flight)
        time.sleep(0.5 if fault == "stall" else server.delay_seconds)
        with server.lock:
            server.in_flight -= 1
        if callable(fault):
            fault(self)
        elif self.path.startswith("/download"):
            server.redirects += 1
            self.reply(302, Location=f"{server.link_root}/signed?signature={server.signature}")
        elif self.path.startswith("/signed") and not self.path.endswith(f"={server.signature}"):
            self.reply(403)
        elif isinstance(fault, int):
            self.reply(fault)
        elif fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
        else:
            self.send_file(fault)

    def reply(self, status, length=0, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": length, **headers}.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()

    def send_file(self, fault=None):
        path = self.server.path
        if os.path.isdir(path):
            path = os.path.join(path, *unquote(urlsplit(self.path).path).split("/")[2:])
            if not os.path.isfile(path):
                return self.reply(self.server.status_of_missing)
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            start, stop, code = 0, status.st_size, 200
            headers = {"ETag": f'"{status.st_mtime_ns}"'}
            if self.server.sends_dates:
                headers["Last-Modified"] = formatdate(status.st_mtime, usegmt=True)
            wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            if wanted and fault != "no range":
                start, stop, code = int(wanted[1]), min(stop, int(wanted[2]) + 1), 206
                stop = min(stop, start + (self.server.most_bytes or stop))
                start += fault == "wrong range"
                headers["Content-Range"] = f"bytes {start}-{stop - 1}/{status.st_size}"
            self.reply(code, stop - start, **headers | self.server.extra)
            if fault == "short":
                stop, self.close_connection = (start + stop) // 2, True
            file.seek(start)
            began, rate = time.monotonic(), self.server.request_bytes_per_second
            while self.command == "GET" and (block := file.read(min(stop - file.tell(), 2**18))):
                self.server.transmit(len(block))
                if rate:
                    time.sleep(max(0, began + (file.tell() - start) / rate - time.monotonic()))
                self.wfile.write(block)
        return None
