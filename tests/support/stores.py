"""Zarr stores, written by stock hdmf-zarr with either version of zarr."""

import json
import threading
import time
from collections import Counter
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numcodecs
import numpy as np
import zarr
from hdmf_zarr import NWBZarrIO, ZarrIO
from pynwb import NWBHDF5IO, get_manager

import fastnwb
from fastnwb._command.main import main as main
from fastnwb._engine.arrays.chunk_cache import chunk_cache as chunk_cache
from fastnwb._plugin.store_opening import open_store as open_store
from fastnwb._storage.zarr.remote_arrays import own_folder
from fastnwb._storage.zarr.zarr_reader import proxy_for as proxy_for

ZARR_2 = zarr.__version__.startswith("2.")
METADATA = (".zarray", ".zattrs", ".zgroup", ".zmetadata", "zarr.json")


class Records(numcodecs.JSON):
    """JSON that also takes compounds with objects, which zarr 2 otherwise has to pickle."""

    codec_id = "json-records"

    def encode(self, values):
        values = np.asarray(values)
        dtype = values.dtype.descr if values.dtype.names else None
        return json.dumps([dtype, values.ravel().tolist()]).encode()

    def decode(self, stored, out=None):
        dtype, items = json.loads(bytes(stored))
        if dtype is None:
            return np.fromiter(items, object, len(items))
        return np.array([*map(tuple, items)], [*map(tuple, dtype)])


numcodecs.register_codec(Records)


def writer(store, mode="w", codec=numcodecs.JSON):
    if not ZARR_2:
        return NWBZarrIO(str(store), mode)
    # numcodecs refuses to read what the default codec pickles, and NWBZarrIO drops this argument.
    return ZarrIO(str(store), mode=mode, manager=get_manager(), object_codec_class=codec)


def save(nwb, store, **options):
    with writer(store, **options) as io:
        io.write(nwb)
    return store


def export(path, store):
    with NWBHDF5IO(path) as source, writer(store) as target:
        target.export(src_io=source, write_args={"link_data": False})
    return store


def read_fast(io):
    with fastnwb.enable():
        return io.read()


@contextmanager
def both(store, mode="r"):
    """The store as fastnwb reads it, and as stock does."""
    with NWBZarrIO(str(store), mode) as fast, NWBZarrIO(str(store), mode) as stock:
        yield read_fast(fast), stock.read()


def chunk_files(store, name):
    found = (file for file in Path(store, name).rglob("*") if file.is_file())
    return sorted(file for file in found if file.name not in METADATA)


@contextmanager
def loaded_chunks():
    """How often zarr takes each chunk from a folder, whoever asks it to."""
    kind, method = (
        (zarr.storage.DirectoryStore, "__getitem__") if ZARR_2 else (zarr.storage.LocalStore, "get")
    )
    stock, keys, counts = getattr(kind, method), [], Counter()

    def counted(store, key, *args, **kwargs):
        keys.append(key)
        return stock(store, key, *args, **kwargs)

    with patch.object(kind, method, counted):
        yield counts
    counts.update(key for key in keys if not key.endswith(METADATA))


@contextmanager
def rounds_of(array):
    """Its ``count`` is how often the array's store by URL waited for overlapping requests."""
    folder, rounds = own_folder(array.chunk_store if ZARR_2 else array.store), SimpleNamespace()
    before = folder._round
    yield rounds
    rounds.count = folder._round - before


class FolderServer(ThreadingHTTPServer):
    """Serves a folder on loopback, and notes the most requests that were waiting at once."""

    request_queue_size = 512

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), partial(_Handler, directory=folder))
        self.root, self.lock = f"http://127.0.0.1:{self.server_port}", threading.Lock()
        self.delay_seconds, self.paths = 0.0, []
        self.in_flight = self.most_in_flight = 0
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *details):
        self.shutdown()
        super().__exit__(*details)


class _Handler(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        server = self.server
        with server.lock:
            server.paths.append(self.path)
            server.in_flight += 1
            server.most_in_flight = max(server.most_in_flight, server.in_flight)
        time.sleep(server.delay_seconds)
        with server.lock:
            server.in_flight -= 1
        super().do_GET()
