"""Single attempts at the objects below a URL of S3. s3fs sends them all."""

import asyncio
from collections.abc import Mapping
from typing import Any

from multidict import CIMultiDict

from fastnwb._storage.remote.folder_transports import (
    WHOLE,
    FileReply,
    FolderTransport,
    Span,
    checked_range,
    range_header,
)
from fastnwb._storage.remote.s3 import S3Transport


class S3Folder(FolderTransport, S3Transport):
    """The objects whose keys begin with that of a URL."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url.rstrip("/"), options, None)

    async def request_file(self, key: str, span: Span, silence_seconds: float) -> FileReply:
        asked = {"Bucket": self._object["Bucket"], "Key": self._key_in_bucket(key)}
        if span != WHOLE:
            asked["Range"] = range_header(span)
        try:
            with self._translating_errors(), self._translating_s3_errors():
                call = self._system._call_s3("get_object", **asked, **self._system.req_kw)
                reply = await asyncio.wait_for(call, silence_seconds)
                try:
                    body: bytes = await reply["Body"].read()
                finally:
                    reply["Body"].close()
        except FileNotFoundError:
            return FileReply(None)
        headers = CIMultiDict(reply["ResponseMetadata"]["HTTPHeaders"])
        body = body if span == WHOLE else checked_range(self, body, span, headers)
        return FileReply.of(body, headers)

    async def request_names(self, folder: str, silence_seconds: float) -> list[str] | None:
        path = f"{self._object['Bucket']}/{self._key_in_bucket(folder)}"
        try:
            with self._translating_errors(), self._translating_s3_errors():
                paths = await self._system._ls(path, detail=False, refresh=True)
        except (FileNotFoundError, PermissionError):
            return None
        return [found.rstrip("/").rpartition("/")[2] for found in paths]

    def _key_in_bucket(self, key: str) -> str:
        return f"{self._object['Key']}/{key}".strip("/")
