"""The files below a URL, all of one version, as a Zarr store needs them.

Each file has a version of its own, so a change shows only by comparing. A *round* is a time in
which fetches overlap. Each round also asks, at no cost in round trips, whether the file that
describes the whole folder has changed. Beyond that:

- A file that is dated before the folder was opened is of that version, and needs no check.
- Any other might be newer than the files that a reader has kept. So those that were used lately
  are checked along with it. Any other is checked *late*, when it is next used.

After a change has shown, every fetch and every use of a kept file is a `FileChangedError`.
"""

import asyncio
import os
import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from fastnwb._common.errors import FileChangedError
from fastnwb._common.locks import ProcessLock
from fastnwb._common.urls import display_name, full_url, is_dandi_name
from fastnwb._pickles import restore
from fastnwb._storage.remote.dandi_names import find_asset
from fastnwb._storage.remote.file_systems import uses_s3fs
from fastnwb._storage.remote.folder_transports import (
    NO_BYTES,
    WHOLE,
    FileReply,
    FileSystemFolder,
    FolderTransport,
    HTTPFolder,
    Span,
)
from fastnwb._storage.remote.remote_file import copy_containers
from fastnwb._storage.remote.transport import together

if TYPE_CHECKING:
    from fastnwb._storage.remote.dandi_api import Asset

Result = TypeVar("Result")

# A row of a table takes a round for each ragged level, and then uses what all of them brought.
RECENT_ROUNDS = 2
# Enough for the columns of a table. What a larger round has brought is seldom used again.
RECENT_FILES_PER_ROUND = 32
# A check that a reader must wait for takes a round trip, so this many files of the array share it.
FILES_PER_LATE_CHECK = 32

_connecting = ProcessLock()


@dataclass
class _Seen:
    """A file as it was fetched, and the latest round in which it was known to be the same."""

    span: Span
    validator: str | None
    checksum: int | None
    round: int


class RemoteFolder:
    """The read-only files below a URL or a DANDI name. Its coroutines are for `run`.

    ``asset`` is what the name stands for, if that is known. Without ``is_pinned``, each file is
    taken as it is then.
    """

    def __init__(
        self,
        location: str,
        options: Mapping[str, object],
        asset: "Asset | None" = None,
        is_pinned: bool = True,
    ) -> None:
        self._location, self.name = full_url(location), display_name(location).rstrip("/")
        self._options = {name: copy_containers(value) for name, value in options.items()}
        self._asset, self._is_pinned = asset, is_pinned
        self._transport: FolderTransport | None = None
        self._pid: int | None = None
        # The key of the file that describes the whole folder.
        self._description: str | None = None
        self._seen_files: dict[str, _Seen] = {}
        # The keys of each array's files, with those first that have gone unchecked for longest.
        self._keys_by_array: defaultdict[str, dict[str, None]] = defaultdict(dict)
        # The arrays that have needed a late check, as their reader goes back and forth.
        self._revisited: set[str] = set()
        self._opened_at: float | None = None
        self._has_changed = False
        self._round = self._fetches = 0
        # The latest round that brought a file which may be newer than the opening.
        self._doubtful_round, self._was_doubtful = -1, False
        # The keys that the latest rounds brought, or that were used after them.
        self._recent: deque[set[str]] = deque([set()], RECENT_ROUNDS + 1)
        self._unconfirmed: set[str] = set()
        self._fault: OSError | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Only what the program gave, and what tells the version. A name is looked up anew."""
        seen = self._seen_files.get(self._description or "")
        description = seen and (self._description, seen.validator, seen.checksum)
        given = self._location, self._options, self._is_pinned
        return restore, ("folder", *given, self._opened_at, description)

    def watch(self, key: str) -> None:
        """Take a file that was fetched for the one that describes the folder. Forget the others."""
        self._description = key
        self._seen_files = {key: self._seen_files[key]} if key in self._seen_files else {}
        self._keys_by_array.clear()
        self._recent[-1].clear()

    @property
    def is_watched(self) -> bool:
        return self._description is not None

    def transport(self) -> FolderTransport:
        """Connect at the first call in each process. The event loop must not make that call."""
        if self._pid != os.getpid():
            with _connecting():
                if self._pid != os.getpid():
                    self._connect()
        assert self._transport is not None
        return self._transport

    def _connect(self) -> None:
        if self._asset is None and is_dandi_name(self._location):
            self._asset = find_asset(self._location, self._options)
        asset = self._asset
        where = (asset.url, asset.options) if asset else (self._location, self._options)
        # After a fork the connections are the parent's. This reference keeps them open.
        self._parent_transport, self._transport = self._transport, _transport_for(*where)
        self._transport.name, self._fetches, self._pid = self.name, 0, os.getpid()

    def run(self, call: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
        with self.noting_faults():
            return self.transport().run(call())

    async def from_other_loop(self, call: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
        with self.noting_faults():
            return await self.transport().from_other_loop(call())

    @contextmanager
    def noting_faults(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            vars(error)["is_failed_request"] = True
            self._fault = error
            raise

    @contextmanager
    def reporting_faults(self) -> Iterator[None]:
        """Raise, when the block ends, the error of any request that failed in it.

        zarr and hdmf-zarr can turn a failed request into another error, or into a missing object.
        """
        earlier = self._fault
        try:
            yield
        finally:
            if self._fault is not None and self._fault is not earlier:
                raise self._fault from None

    async def fetch(self, key: str, span: Span = WHOLE, may_be_kept: bool = True) -> bytes | None:
        """The bytes of a file, or None if there is none. Only one that may be kept is compared."""
        if not (self._is_pinned and self.transport().may_change):
            async with self:
                return (await self._request(key, span)).body
        self._raise_if_changed()
        async with self:
            checks = self._start_checks(key, self._was_doubtful and may_be_kept)
            reply = await self._request(key, span)
            if self._opened_at is None:
                self._opened_at = reply.sent
            if may_be_kept:
                await self._note(key, span, reply)
                self._was_doubtful = not self._is_older_than_opening(reply)
                checks += self._start_checks(key, self._was_doubtful)
            for check in checks:
                await asyncio.shield(check)
        self._raise_if_changed()
        return reply.body

    async def __aenter__(self) -> None:
        """Join the round, or begin one."""
        if not self._fetches:
            self._round += 1
            self._slots = self.transport().new_slots()
            self._checks: dict[object, asyncio.Future[Any]] = {}
            self._being_checked: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._fetches += 1

    async def __aexit__(self, *exc_info: object) -> None:
        self._fetches -= 1
        if not self._fetches:
            for check in self._checks.values():
                check.cancel()

    async def _request(self, key: str, span: Span) -> FileReply:
        transport = self.transport()
        return await transport.retrying(partial(transport.request_file, key, span), self._slots)

    def _is_older_than_opening(self, reply: FileReply) -> bool:
        if reply.modified is None or self._opened_at is None:
            return False
        return reply.modified < self._opened_at

    async def _note(self, key: str, span: Span, reply: FileReply) -> None:
        """Remember a file, and compare it with what an earlier fetch gave."""
        seen = _Seen(span, reply.validator, _checksum(reply), self._round)
        earlier = self._seen_files.get(key)
        if earlier is not None and earlier.span == span:
            self._has_changed |= earlier.checksum != seen.checksum
        elif earlier is not None and not (seen.validator and seen.validator == earlier.validator):
            await self._check(key)
        self._seen_files[key] = seen
        self._put_last(key)
        if len(self._recent[-1]) < RECENT_FILES_PER_ROUND:
            self._recent[-1].add(key)

    def _put_last(self, key: str) -> None:
        keys = self._keys_by_array[_array_of(key)]
        keys[key] = keys.pop(key, None)

    def _start_checks(self, key: str, is_doubtful: bool) -> list[asyncio.Future[Any]]:
        """The checks that go along with the fetch of a file, which may be newer if doubtful."""
        if "description" not in self._checks:  # the first fetch of the round
            self._recent.append(set())
        checks = [self._checking("description", lambda: filter(None, [self._description]))]
        if is_doubtful:
            self._doubtful_round, array = self._round, _array_of(key)
            checks.append(self._checking("recent", lambda: set().union(*self._recent)))
            # Of a larger array, the next read would seldom use one of those that were checked.
            if array in self._revisited and len(self._keys_by_array[array]) <= FILES_PER_LATE_CHECK:
                checks.append(self._checking(("array", array), self._keys_by_array[array].keys))
        return checks

    def _checking(self, name: object, keys: Callable[[], Iterable[str]]) -> asyncio.Future[Any]:
        """The check of these files, which the fetches of a round share unless it has failed."""
        check = self._checks.get(name)
        if check is None or (check.done() and check.exception()):
            check = self._checks[name] = asyncio.ensure_future(together(self._check, [*keys()]))
            # asyncio would log an error that no fetch is left to retrieve.
            check.add_done_callback(lambda done: done.cancelled() or done.exception())
        return check

    async def _check(self, key: str) -> None:
        """Find whether a file has changed. Its bytes decide, as the tags of mirrors may differ."""
        async with self._being_checked[key]:
            seen, this_round = self._seen_files[key], self._round
            if seen.round >= this_round:
                return
            tag = seen.validator and (await self._request(key, NO_BYTES)).validator
            if not tag or tag != seen.validator:
                reply = await self._request(key, seen.span)
                self._has_changed |= _checksum(reply) != seen.checksum
                seen.validator = reply.validator
            seen.round = this_round
            self._put_last(key)

    def note_use(self, key: str) -> None:
        """Note that a reader uses what it has kept of a file. `confirm_uses` must follow."""
        if key in self._seen_files:
            self._recent[-1].add(key)
            if self._is_stale(key):
                self._unconfirmed.add(key)

    def _is_stale(self, key: str) -> bool:
        return self._seen_files[key].round < self._doubtful_round

    def confirm_uses(self) -> None:
        """Raise if a kept file that was used is of another version than those fetched since."""
        if self._unconfirmed:
            self.run(self._check_unconfirmed)
        self._raise_if_changed()

    async def _check_unconfirmed(self) -> None:
        keys = list(self._unconfirmed)
        stale = set(filter(self._is_stale, keys))
        for array in set(map(_array_of, stale)):
            oldest = islice(self._keys_by_array[array], FILES_PER_LATE_CHECK)
            stale.update(filter(self._is_stale, oldest))
            if not self._fetches:
                self._revisited.add(array)
        async with self:
            await together(self._check, [*stale])
        self._unconfirmed.difference_update(keys)

    def _raise_if_changed(self) -> None:
        if self._has_changed:
            cause = "the store has changed since it was opened; open it again"
            raise FileChangedError(f"cannot read {self.name}: {cause}")

    def names_in(self, folder: str) -> list[str] | None:
        """The names in a folder, or None if they cannot be had."""
        transport = self.transport()
        if self._asset is None:
            attempt = partial(transport.request_names, folder)
            return self.run(lambda: transport.retrying(attempt, transport.new_slots()))
        from fastnwb._storage.remote.dandi_api import names_in_store

        try:
            return names_in_store(self._asset, folder)
        except FileNotFoundError:
            return None


def reopen_folder(
    location: str,
    options: Mapping[str, object],
    is_pinned: bool,
    opened_at: float | None,
    description: tuple[str, str | None, int | None] | None,
) -> RemoteFolder:
    """The folder that a pickle stands for, which keeps to the version that was opened."""
    folder = RemoteFolder(location, options, None, is_pinned)
    folder._opened_at = opened_at
    if description is not None:
        key, validator, checksum = description
        folder._description, folder._seen_files[key] = key, _Seen(WHOLE, validator, checksum, 0)
    return folder


def _array_of(key: str) -> str:
    """What the keys of an array's chunks have in common. It only guides which to check together."""
    return key.rstrip("0123456789./")


def _checksum(reply: FileReply) -> int | None:
    return None if reply.body is None else zlib.crc32(reply.body)


def _transport_for(url: str, options: Mapping[str, object]) -> FolderTransport:
    scheme = url.partition("://")[0].lower()
    if scheme in ("http", "https"):
        return HTTPFolder(url, options)
    if scheme in ("s3", "s3a") and uses_s3fs(scheme):
        from fastnwb._storage.remote.s3_folder import S3Folder

        return S3Folder(url, options)
    return FileSystemFolder(url, options)
