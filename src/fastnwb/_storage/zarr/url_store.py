"""A Zarr store behind a URL, as a read-only file system that zarr 2 and zarr 3 both take.

fsspec's own file systems would let a failed request pass for a chunk that was never written, and a
server that lists nothing for an empty group.
"""

import asyncio
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from fsspec import AbstractFileSystem

from fastnwb._common.errors import FileChangedError
from fastnwb._pickles import restore
from fastnwb._storage.remote.folder_transports import WHOLE, Span
from fastnwb._storage.remote.remote_folder import RemoteFolder
from fastnwb._storage.remote.transport import together

METADATA_NAMES = (".zarray", ".zattrs", ".zgroup", ".zmetadata", "zarr.json")
# Each changes whenever hdmf-zarr writes the store anew. The first that exists is watched.
DESCRIPTIONS = ("zarr.json", ".zmetadata", ".zattrs")
SCHEMA_FOLDER = "specifications/"


class MissingKeyError(FileNotFoundError):
    """The server says that there is no such file. zarr 3 takes no other error to mean that."""


class StoreSystem(AbstractFileSystem):
    """The files of one store. Their paths begin with `root`, which holds no secret.

    zarr 2 calls the plain methods. zarr 3 awaits those with an underscore, on a loop of its own.
    """

    cachable = False
    async_impl = asynchronous = True

    def __init__(self, folder: RemoteFolder) -> None:
        super().__init__()
        self.folder, self.root = folder, folder.name
        # The files of metadata that were asked for, with None for those that are not there.
        self._metadata: dict[str, bytes | None] = {}
        # What the consolidated metadata of format 2 holds, and whether that is all there is.
        self._consolidated: dict[str, Any] = {}
        self._is_all_consolidated = False
        # Whether the server says "forbidden" of a file that is not there.
        self._refuses_missing = False
        self._names: dict[str, list[str]] = {}
        # hdmf-zarr reads each scalar and each file of the schema as it opens a store, one by one.
        # These are the keys of each of the two kinds, which are fetched together.
        self._batches: list[set[str]] = []
        self._fetched_ahead: dict[str, bytes | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, ("store system", self.folder)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StoreSystem) and self.root == other.root

    def __hash__(self) -> int:
        return hash(self.root)

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return path.rstrip("/")

    def read_root(self, uses_consolidated: bool) -> int:
        """Fetch the metadata at the root in one round trip, and return the format of the store."""
        keys = (*DESCRIPTIONS, ".zgroup")
        refusals = self.folder.run(partial(together, self._try_root_file, keys))
        found = self._metadata
        if not (found["zarr.json"] or found[".zgroup"] or found[".zmetadata"]):
            missing = FileNotFoundError(f"cannot read {self.root}: no Zarr store is there")
            raise next(filter(None, refusals), missing)
        if (refusal := refusals[keys.index(".zattrs")]) and not found["zarr.json"]:
            raise refusal
        found[".zarray"], self._refuses_missing = None, any(refusals)
        self.folder.watch(next(key for key in keys if found[key]))
        if uses_consolidated:
            with suppress(ValueError, LookupError, TypeError, AttributeError):  # zarr will say why
                self._use_consolidated()
        if not (self._batches or self._consolidated):
            self._list("")  # zarr 2 would hide the error of a server that lists nothing
        return 3 if found["zarr.json"] else 2

    async def _try_root_file(self, key: str) -> PermissionError | None:
        """Fetch a file, or return the refusal. S3 refuses a missing key unless one may list."""
        self._metadata[key] = None
        try:
            self._metadata[key] = await self.folder.fetch(key)
        except PermissionError as error:
            return error
        return None

    def _use_consolidated(self) -> None:
        if root := self._metadata["zarr.json"]:
            nodes = json.loads(root)["consolidated_metadata"]["metadata"]
            arrays = {path: node for path, node in nodes.items() if "shape" in node}
            self._plan_batches(
                f"{path}/c" + "/0" * len(node["shape"])
                for path, node in arrays.items()
                if node["chunk_key_encoding"]["name"] == "default"
                and (node["shape"] == [] or path.startswith(SCHEMA_FOLDER))
            )
        elif consolidated := self._metadata[".zmetadata"]:
            files = self._consolidated = dict(json.loads(consolidated)["metadata"])
            # Some releases of hdmf-zarr stored the schema only after they had consolidated.
            self._is_all_consolidated = any(key.startswith(SCHEMA_FOLDER) for key in files)
            paths = [key.removesuffix("/.zarray") for key in files if key.endswith("/.zarray")]
            self._plan_batches(
                f"{path}/0"
                for path in paths
                if files.get(f"{path}/.zattrs", {}).get("zarr_dtype") == "scalar"
                or path.startswith(SCHEMA_FOLDER)
            )

    def _plan_batches(self, keys: Iterable[str]) -> None:
        every = set(keys)
        schema = {key for key in every if key.startswith(SCHEMA_FOLDER)}
        self._batches = [schema, every - schema]

    async def _get(self, key: str, span: Span = WHOLE) -> bytes | None:
        """The bytes of a file, or None if there is none. This runs on the folder's loop."""
        if key.rpartition("/")[2] in METADATA_NAMES:
            if key not in self._metadata:
                self._metadata[key] = await self._get_metadata(key)
            return self._metadata[key]
        fetch_once = partial(self.folder.fetch, may_be_kept=False)
        for batch in self._batches:
            if key in batch and span == WHOLE:
                keys = list(batch)
                batch.clear()
                self._fetched_ahead.update(zip(keys, await together(fetch_once, keys), strict=True))
        if key in self._fetched_ahead and span == WHOLE:
            return self._fetched_ahead.pop(key)
        body = await self.folder.fetch(key, span)
        if body is None and not self.folder.is_watched:
            await self._check_not_gone(key)
        return body

    async def _check_not_gone(self, key: str) -> None:
        """Raise if a chunk is missing because the store that the user opened is no longer there."""
        # A store need not have a group at its root, but then the chunk's array has metadata.
        folders = PurePosixPath(key).parents
        others = [str(folder / name) for folder in folders for name in (".zarray", "zarr.json")]
        for keys in ([".zgroup", "zarr.json"], [".zmetadata", *others]):
            if any(await together(self._get, keys)):
                return
        raise FileChangedError(f"cannot read {self.root}: the store is no longer there")

    async def _get_metadata(self, key: str) -> bytes | None:
        if not self._is_all_consolidated:
            try:
                return await self.folder.fetch(key, may_be_kept=False)
            except PermissionError:
                if not (self._refuses_missing and self._consolidated):
                    raise
        return json.dumps(self._consolidated[key]).encode() if key in self._consolidated else None

    def _key(self, path: str) -> str:
        return path.removeprefix(self.root).strip("/")

    def _list(self, folder: str) -> list[str]:
        if folder not in self._names:
            with self.folder.noting_faults():
                names = None if self._is_all_consolidated else self.folder.names_in(folder)
                if not names and self._consolidated:
                    prefix = f"{folder}/".lstrip("/")
                    below = (key for key in self._consolidated if key.startswith(prefix))
                    names = [key.removeprefix(prefix).partition("/")[0] for key in below]
                elif names is None or not (names or folder):
                    raise OSError(
                        f"cannot read {self.root}: the server does not list the store's folders; "
                        "have it list them, or run zarr.consolidate_metadata on the store, and "
                        "open that with mode 'r'"
                    )
            self._names[folder] = sorted(set(names))
        return self._names[folder]

    def ls(self, path: str, detail: bool = False, **options: object) -> list[Any]:
        paths = [f"{path.rstrip('/')}/{name}" for name in self._list(self._key(path))]
        return [*map(self.info, paths)] if detail else paths

    def info(self, path: str, **options: object) -> dict[str, object]:
        body = self.folder.run(partial(self._get, self._key(path))) if self._key(path) else None
        return {"name": path, "size": len(body or b""), "type": "file" if body else "directory"}

    def du(self, path: str, *args: object, **options: object) -> int:
        """Return zarr's value for an unknown size. Adding up would fetch the whole array."""
        return -1

    def isfile(self, path: str) -> bool:
        return self.folder.run(partial(self._get, self._key(path))) is not None

    def cat(self, path: str | Sequence[str], *args: Any, **options: Any) -> Any:
        """The bytes of a file (or a KeyError), or a dict with those of the files that exist."""
        if isinstance(path, str):
            return self.cat([path])[path]
        bodies = self.folder.run(partial(together, self._get, [*map(self._key, path)]))
        return {one: body for one, body in zip(path, bodies, strict=True) if body is not None}

    async def _cat_file(self, path: str, start: int | None = None, end: int | None = None) -> bytes:
        call = partial(self._get, self._key(path), (start, end))
        body = await self.folder.from_other_loop(call)
        if body is None:
            raise MissingKeyError(path)
        return body

    async def _cat_ranges(
        self, paths: list[str], starts: list[int | None], ends: list[int | None], on_error: str
    ) -> list[bytes | BaseException]:
        calls = map(self._cat_file, paths, starts, ends)
        return await asyncio.gather(*calls, return_exceptions=on_error == "return")

    async def _exists(self, path: str) -> bool:
        return await asyncio.to_thread(self.isfile, path)

    async def _info(self, path: str) -> dict[str, object]:
        return await asyncio.to_thread(self.info, path)

    async def _ls(self, path: str, detail: bool = False) -> list[Any]:
        return await asyncio.to_thread(self.ls, path, detail)

    async def _find(self, path: str, **options: Any) -> Any:
        return await asyncio.to_thread(self.find, path, **options)

    def zarr_2_options(self) -> dict[str, object]:
        """The storage options with which zarr 2 reads `root` through this file system."""
        return {"fs": self, "exceptions": (KeyError,), "missing_exceptions": (KeyError,)}
