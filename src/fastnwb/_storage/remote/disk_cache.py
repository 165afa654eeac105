"""Fetched bytes, kept in a folder for later processes.

    fastnwb-1/
        ledger              its length tells how full the cache is
        3f9a.../            one version of one file, named by a hash
            0-262144        a record: a checksum, and then that range of the file

A record appears whole, by a rename, and never changes. So processes need no locks, and the folder
may be on a network file system. A record's checksum also covers its name.
"""

import hashlib
import os
import re
import sys
from bisect import bisect_right, insort
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import deflate

from fastnwb._common.user_warnings import warn_user
from fastnwb._storage.remote.ranges import Arrival, StartFetch

# Records in any other layout have a folder of another name, and so are ignored.
LAYOUT = "fastnwb-1"
CHECKSUM_BYTES = 4
# Room is counted in units of this size, as a file takes a multiple of it on most disks.
UNIT_BYTES = 4096
# Making room goes through the whole folder, so it leaves the cache only this full.
SHARE_LEFT = 0.8
# What it raises to use a name while another process does. Windows denies access to a file that is
# being deleted, and refuses to replace one that is being read.
COLLISIONS: tuple[type[OSError], ...] = (FileNotFoundError, FileExistsError)
if sys.platform == "win32":
    COLLISIONS += (PermissionError,)

# The start and the stop of a range of the file.
ByteRange = tuple[int, int]
# A piece of a wanted range: its bytes if a record holds them, or else the range to download.
Piece = bytes | ByteRange


class DiskCache:
    """The byte ranges of one version of one file that are kept on disk.

    ``identity`` tells that version from all others. Only a hash of it is stored.
    """

    def __init__(self, folder: Path, max_bytes: int, identity: Iterable[bytes]) -> None:
        self._root = folder / LAYOUT
        self._max_units = max_bytes // UNIT_BYTES
        digests = b"".join(hashlib.sha256(item).digest() for item in identity)
        self._folder = self._root / hashlib.sha256(digests).hexdigest()[:40]
        self.is_writable = True
        names: list[str] = []
        with suppress(OSError):  # writing will tell what is wrong
            names = os.listdir(self._folder)
        matches = (re.fullmatch(r"([0-9]+)-([0-9]+)", name) for name in names)
        self._records = sorted((int(match[1]), int(match[2])) for match in matches if match)
        self._longest_bytes = max((stop - start for start, stop in self._records), default=0)

    def start(self, download: StartFetch, starts: Sequence[int], stops: Sequence[int]) -> Arrival:
        """Start to fetch byte ranges. What no sound record holds is downloaded, and then stored."""
        loaded: dict[ByteRange, bytes] = {}
        ranges = [self._split(*wanted, loaded) for wanted in zip(starts, stops, strict=True)]
        gaps = [piece for pieces in ranges for piece in pieces if isinstance(piece, tuple)]
        bodies: Arrival = download(*zip(*gaps, strict=True)) if gaps else list

        def finish() -> list[bytes]:
            fetched = dict(zip(gaps, bodies(), strict=True))
            if self.is_writable:
                self._keep(fetched)
            return [b"".join(fetched[p] if isinstance(p, tuple) else p for p in r) for r in ranges]

        return finish

    def _split(self, start: int, stop: int, loaded: dict[ByteRange, bytes]) -> list[Piece]:
        """Split a range into pieces. ``loaded`` collects records, so that each is read once."""
        first = bisect_right(self._records, (start - self._longest_bytes,))
        pieces: list[Piece] = []
        for record in self._records[first : bisect_right(self._records, (stop,))]:
            low, high = max(start, record[0]), min(stop, record[1])
            if low < high and record not in loaded:
                loaded[record] = self._load(record)
            if low < high and loaded[record]:
                if start < low:
                    pieces.append((start, low))
                pieces.append(loaded[record][low - record[0] : high - record[0]])
                start = high
        return [*pieces, (start, stop)] if start < stop else pieces

    def _path(self, record: ByteRange) -> Path:
        return self._folder / f"{record[0]}-{record[1]}"

    def _checksum(self, record: ByteRange, data: bytes) -> bytes:
        seed = deflate.crc32(f"{self._folder.name} {record}".encode())
        return int(deflate.crc32(data, seed)).to_bytes(CHECKSUM_BYTES, "little")

    def _load(self, record: ByteRange) -> bytes:
        """Read a record. The result is empty if the record is damaged, or has been removed."""
        path = self._path(record)
        with suppress(OSError):
            with path.open("rb") as file:
                checksum, data = file.read(CHECKSUM_BYTES), file.read()
            if len(data) != record[1] - record[0] or checksum != self._checksum(record, data):
                path.unlink()
                return b""
            with suppress(OSError):  # it may be another user's
                os.utime(path)  # mark it as used
            return data
        return b""

    def _keep(self, fetched: dict[ByteRange, bytes]) -> None:
        try:
            for record, data in fetched.items():
                # A larger record would not fit the room that is made at one time.
                if _units(len(data) + CHECKSUM_BYTES) <= self._max_units * (1 - SHARE_LEFT):
                    self._store(record, data)
        except OSError as error:
            self.is_writable = False
            message = f"fastnwb goes on without adding to its cache in {self._root}: {error}"
            warn_user(message, RuntimeWarning)

    def _store(self, record: ByteRange, data: bytes) -> None:
        # The files may be confidential, so only the owner may enter.
        self._root.mkdir(0o700, parents=True, exist_ok=True)
        self._reserve(_units(len(data) + CHECKSUM_BYTES))
        draft = self._folder / f"draft-{uuid4().hex}"
        try:
            self._folder.mkdir(exist_ok=True)
            with draft.open("wb") as file:
                file.writelines([self._checksum(record, data), data])
            draft.replace(self._path(record))
        except COLLISIONS:  # another process has just made room, or has stored the same record
            return
        finally:
            with suppress(*COLLISIONS):
                draft.unlink()
        insort(self._records, record)
        self._longest_bytes = max(self._longest_bytes, len(data))

    def _reserve(self, units: int) -> None:
        """Count a new record in the ledger, and first make room for it if the cache is full.

        The length of the ledger is the number of units in use, or somewhat more. Any process can
        append to it at any time, and none has to add up the records.
        """
        with (self._root / "ledger").open("ab") as ledger:
            if ledger.tell() + units > self._max_units:
                ledger.truncate(self._make_room())
            ledger.write(bytes(units))

    def _make_room(self) -> int:
        """Remove what was used longest ago, and return the units that are still in use."""
        files = []
        for path in self._root.glob("*/*"):
            with suppress(*COLLISIONS):
                status = path.stat()
                files.append((status.st_mtime, _units(status.st_size), path))
        used = sum(units for _, units, _ in files)
        for _, units, path in sorted(files):
            if used <= self._max_units * SHARE_LEFT:
                break
            with suppress(OSError):  # Windows keeps a record that is being read, or more are left
                path.unlink(missing_ok=True)
                used -= units
                path.parent.rmdir()
        return used


def _units(nbytes: int) -> int:
    return -(-nbytes // UNIT_BYTES)
