"""The files below a URL, all of one version, as a Zarr store needs them.

Each file has a version of its own, so a change shows only by comparing. A *round* is a time in
which fetches overlap. Each round also asks, at no cost in round trips, whether the file that
describes the whole folder has changed. Beyond that:

- A file that is dated before the folder was opened is of that version, and needs no check.
- Any other might be newer than the files that a reader has kept. So those that were used lately
  are checked along with it, and any other when it is next used.

After a change has shown, every fetch and every use of a kept file is a `FileChangedError`.
"""

import asyncio
import os
import zlib
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from fastnwb._common.errors import FileChangedError
from fastnwb._common.locks import ProcessLock
from fastnwb._common.urls import display_name, full_url, is_dandi_name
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
# A reader that has waited this often for a check goes back and forth. More files then count as
# recent, which takes requests and saves round trips.
LATE_CHECKS_OF_RANDOM_READS = 2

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
        self._opened_at: float | None = None
        self._has_changed = False
        self._round = self._fetches = self._late_checks = 0
        # The latest round that brought a file which may be newer than the opening.
        self._doubtful_round, self._was_doubtful = -1, False
        # The keys that the latest rounds brought, or that were used after them.
        self._recent: deque[set[str]] = deque([set()], RECENT_ROUNDS + 1)
        self._unconfirmed: set[str] = set()
        self._fault: OSError | None = None

    def __getstate__(self) -> dict[str, object]:
        """Only what the program gave, and what tells the version. A name is looked up anew."""
        seen = self._seen_of(self._description)
        known = {
            "_description": self._description,
            "_seen_files": seen,
            "_opened_at": self._opened_at,
        }
        return vars(RemoteFolder(self._location, self._options, None, self._is_pinned)) | known

    def watch(self, key: str) -> None:
        """Take a file that was fetched for the one that describes the folder. Forget the others."""
        self._description, self._seen_files = key, self._seen_of(key)
        self._recent[-1].clear()

    def _seen_of(self, key: str | None) -> dict[str, _Seen]:
        return {key: self._seen_files[key]} if key and key in self._seen_files else {}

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
            checks = [self._checking(self._description_keys)]
            if self._was_doubtful:  # then this one is likely to be too
                checks.append(self._checking(self._recent_keys))
            reply = await self._request(key, span)
            if self._opened_at is None:
                self._opened_at = reply.sent
            if may_be_kept:
                await self._note(key, span, reply)
            self._was_doubtful = may_be_kept and not self._is_older_than_opening(reply)
            if self._was_doubtful:
                self._doubtful_round = self._round
                checks.append(self._checking(self._recent_keys))
            for check in checks:
                await asyncio.shield(check)
        self._raise_if_changed()
        return reply.body

    async def __aenter__(self) -> None:
        """Join the round, or begin one."""
        if not self._fetches:
            self._round += 1
            self._recent.append(set())
            self._slots = self.transport().new_slots()
            self._checks: dict[object, asyncio.Future[Any]] = {}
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
        if len(self._recent[-1]) < RECENT_FILES_PER_ROUND:
            self._recent[-1].add(key)

    def _description_keys(self) -> list[str]:
        return [self._description] if self._description else []

    def _recent_keys(self) -> set[str]:
        earlier = list(self._recent)[:-1]
        if self._late_checks >= LATE_CHECKS_OF_RANDOM_READS:
            earlier.append(set(islice(reversed(self._seen_files), RECENT_FILES_PER_ROUND)))
        return set().union(*earlier)

    def _checking(self, keys: Callable[[], Iterable[str]]) -> asyncio.Future[Any]:
        """The check of these files, which the fetches of a round share unless it has failed."""
        check = self._checks.get(keys)
        if check is None or (check.done() and check.exception()):
            check = self._checks[keys] = asyncio.ensure_future(together(self._check, [*keys()]))
            # asyncio would log an error that no fetch is left to retrieve.
            check.add_done_callback(lambda done: done.cancelled() or done.exception())
        return check

    async def _check(self, key: str) -> None:
        """Find whether a file has changed. Its bytes decide, as the tags of mirrors may differ."""
        seen = self._seen_files[key]
        if seen.round >= self._round:
            return
        if not seen.validator or (await self._request(key, NO_BYTES)).validator != seen.validator:
            reply = await self._request(key, seen.span)
            self._has_changed |= _checksum(reply) != seen.checksum
            seen.validator = reply.validator
        seen.round = self._round

    def note_use(self, key: str) -> None:
        """Note that a reader uses what it has kept of a file. `confirm_uses` must follow."""
        seen = self._seen_files.get(key)
        if seen is not None:
            self._recent[-1].add(key)
            if seen.round < self._doubtful_round:
                self._unconfirmed.add(key)

    def confirm_uses(self) -> None:
        """Raise if a kept file that was used is of another version than those fetched since."""
        if self._unconfirmed:
            self.run(self._check_unconfirmed)
        self._raise_if_changed()

    async def _check_unconfirmed(self) -> None:
        keys = list(self._unconfirmed)
        self._late_checks += not self._fetches
        async with self:
            await together(self._check, keys)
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
