"""Fetched bytes, kept in a folder for later processes.

An entry is a file that appears whole, by a rename, and never changes. So processes need no locks,
and the folder may be on a network file system. Its checksum also covers its name.
"""

import hashlib
import os
import re
import warnings
from bisect import bisect_right, insort
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import deflate

from fastnwb._remote.block_cache import Fetch

# Entries in any other layout have a folder of another name, and so are ignored.
LAYOUT = "fastnwb-1"
CHECKSUM_BYTES = 4
# What a file takes on most disks is a multiple of this.
UNIT_BYTES = 4096
# Making room goes through the whole folder, so it makes enough for a while.
SHARE_LEFT = 0.8


class DiskCache:
    """The entries of one version of one file. Only a hash of what identifies it is stored."""

    def __init__(self, folder: Path, max_bytes: int, identity: Iterable[bytes]) -> None:
        self._root, self._max_units = folder / LAYOUT, max_bytes // UNIT_BYTES
        digests = b"".join(hashlib.sha256(part).digest() for part in identity)
        self._folder = self._root / hashlib.sha256(digests).hexdigest()[:40]
        self._writes = True
        names: list[str] = []
        with suppress(OSError):  # writing will tell what is wrong
            names = os.listdir(self._folder)
        found = (re.fullmatch(r"([0-9]+)-([0-9]+)", name) for name in names)
        self._entries = sorted((int(name[1]), int(name[2])) for name in found if name)
        self._longest = max((stop - start for start, stop in self._entries), default=0)

    def fetch(self, fetch: Fetch, starts: Sequence[int], stops: Sequence[int]) -> list[bytes]:
        """The ranges, of which only the parts that no sound entry holds are fetched."""
        loaded: dict[tuple[int, int], bytes] = {}
        found = [
            self._pieces(start, stop, loaded) for start, stop in zip(starts, stops, strict=True)
        ]
        gaps = [(start, stop) for pieces in found for start, stop, data in pieces if data is None]
        fetched = dict(zip(gaps, fetch(*zip(*gaps, strict=True)) if gaps else (), strict=True))
        self._keep(fetched)
        return [b"".join(data or fetched[a, b] for a, b, data in pieces) for pieces in found]

    def _pieces(
        self, start: int, stop: int, loaded: dict[tuple[int, int], bytes]
    ) -> list[tuple[int, int, bytes | None]]:
        first = bisect_right(self._entries, (start - self._longest,))
        pieces: list[tuple[int, int, bytes | None]] = []
        for entry in self._entries[first : bisect_right(self._entries, (stop,))]:
            low, high = max(start, entry[0]), min(stop, entry[1])
            if low < high and entry not in loaded:
                loaded[entry] = self._load(entry)
            if low < high and loaded[entry]:
                pieces += [(start, low, None)] if start < low else []
                pieces.append((low, high, loaded[entry][low - entry[0] : high - entry[0]]))
                start = high
        return [*pieces, (start, stop, None)] if start < stop else pieces

    def _path(self, entry: tuple[int, int]) -> Path:
        return self._folder / f"{entry[0]}-{entry[1]}"

    def _checksum(self, entry: tuple[int, int], data: bytes) -> bytes:
        seed = deflate.crc32(f"{self._folder.name} {entry}".encode())
        return int(deflate.crc32(data, seed)).to_bytes(CHECKSUM_BYTES, "little")

    def _load(self, entry: tuple[int, int]) -> bytes:
        """Empty if it is damaged, or has been removed since."""
        path = self._path(entry)
        with suppress(OSError):
            with path.open("rb") as file:
                checksum, data = file.read(CHECKSUM_BYTES), file.read()
            if len(data) != entry[1] - entry[0] or checksum != self._checksum(entry, data):
                path.unlink()
                return b""
            with suppress(OSError):  # it may be another user's
                os.utime(path)
            return data
        return b""

    def _keep(self, fetched: dict[tuple[int, int], bytes]) -> None:
        try:
            for entry, data in fetched.items() if self._writes else ():
                # A larger one would not fit the room that is made at one time.
                if _units(len(data) + CHECKSUM_BYTES) <= self._max_units * (1 - SHARE_LEFT):
                    self._store(entry, data)
        except OSError as error:
            self._writes = False
            message = f"fastnwb goes on without adding to its cache in {self._root}: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _store(self, entry: tuple[int, int], data: bytes) -> None:
        # The files may be confidential.
        self._root.mkdir(0o700, parents=True, exist_ok=True)
        self._reserve(_units(len(data) + CHECKSUM_BYTES))
        draft = self._folder / f"draft-{uuid4().hex}"
        self._folder.mkdir(exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.writelines([self._checksum(entry, data), data])
            draft.replace(self._path(entry))
        except FileNotFoundError:  # another process has just made room
            return
        finally:
            draft.unlink(missing_ok=True)
        insort(self._entries, entry)
        self._longest = max(self._longest, len(data))

    def _reserve(self, units: int) -> None:
        """The length of the ledger is the number of units in use, or somewhat more.

        Any process can append to it at any time, and none has to add up the entries.
        """
        with (self._root / "ledger").open("ab") as ledger:
            if ledger.tell() + units > self._max_units:
                ledger.truncate(self._make_room())
            ledger.write(bytes(units))

    def _make_room(self) -> int:
        """Remove what was used longest ago, and return the units that are left."""
        files = sorted(self._all_files())
        used = sum(units for _, units, _ in files)
        for _, units, path in files:
            if used <= self._max_units * SHARE_LEFT:
                break
            used -= units
            with suppress(OSError):  # another process was first, or the folder holds more
                os.unlink(path)
                os.rmdir(os.path.dirname(path))
        return used

    def _all_files(self) -> Iterator[tuple[float, int, str]]:
        for path in self._root.glob("*/*"):
            with suppress(FileNotFoundError):
                status = path.stat()
                yield status.st_mtime, _units(status.st_size), str(path)


def _units(nbytes: int) -> int:
    return -(-nbytes // UNIT_BYTES)
