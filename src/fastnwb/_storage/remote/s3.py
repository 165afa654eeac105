"""Byte ranges from S3.

s3fs finds the credentials and the region with the first request, and then signs a link. Later
requests go to that link as plain HTTP, which takes a fifth of the time that botocore does.
"""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import fsspec
from botocore import exceptions as boto
from multidict import CIMultiDict

from fastnwb._common.settings import settings
from fastnwb._storage.remote import replies
from fastnwb._storage.remote.client import Client, as_written
from fastnwb._storage.remote.http import BodyAndLink, HTTPTransport
from fastnwb._storage.remote.retrying import StalledError, TransientError

CONNECTION_ERRORS = (boto.ConnectionError, boto.HTTPClientError, boto.IncompleteReadError)


class S3Transport(HTTPTransport):
    """The connection to an object in S3. s3fs is the origin, which hands out the signed links.

    s3fs sends every request if the bucket refuses links, or if an option needs more than a link
    can carry.
    """

    def _new_client(self, url: str, options: Mapping[str, Any]) -> Client:
        """Set up s3fs, and return a client for its links, which needs no credentials."""
        given = {**fsspec.config.conf.get("s3", {}), **options}
        config = {
            "max_pool_connections": settings.costs.requests_in_flight,
            "signature_version": "s3v4",
            "retries": {"total_max_attempts": 1},
            "read_timeout": max(settings.costs.silence_seconds),
            **(given.get("config_kwargs") or {}),
        }
        self._system, path = fsspec.core.url_to_fs(url, **{**options, "config_kwargs": config})
        self._system.retries = 1  # `retrying` repeats what fails
        bucket, key, version = self._system.split_path(path)
        self._object = {"Bucket": bucket, "Key": key}
        if version:
            self._object["VersionId"] = version
        self._may_sign = not (
            config.keys() & {"proxies", "proxies_config", "client_cert"}
            or "verify" in self._system.client_kwargs
            or self._system.requester_pays
            or self._system.s3_additional_kwargs
        )
        return Client("", {})

    async def _from_origin(self, start: int, stop: int, silence_seconds: float) -> BodyAndLink:
        with self._translating_errors(), self._translating_s3_errors():
            asked = {**self._object, **self._system.req_kw, "Range": f"bytes={start}-{stop - 1}"}
            call = self._system._call_s3("get_object", **asked)
            reply = await asyncio.wait_for(call, silence_seconds)
            try:
                headers = CIMultiDict(reply["ResponseMetadata"]["HTTPHeaders"])
                sent = replies.content_range(headers)
                if sent is None or sent.size is None or not start == sent.start < sent.stop <= stop:
                    raise self.read_error("the server sent another range")
                body: bytes = await reply["Body"].read()
            finally:
                reply["Body"].close()
            if len(body) != sent.stop - start:
                raise TransientError("the body of the response was too short")
            self._check_headers(sent.size, headers)
            if not self._may_sign:
                return body, None
            client = await self._system.get_s3(self._object["Bucket"])
            client.meta.events.register_last(
                "before-endpoint-resolution.s3", _sign_for_region_of_bucket, unique_id=__name__
            )
            return body, as_written(await client.generate_presigned_url("get_object", self._object))

    @contextmanager
    def _translating_s3_errors(self) -> Iterator[None]:
        try:
            yield
        except boto.NoCredentialsError:
            raise PermissionError(
                f"cannot read {self.name}: no credentials were found; "
                "a public bucket needs storage_options={'anon': True}"
            ) from None
        except (boto.ReadTimeoutError, boto.ConnectTimeoutError):
            raise StalledError from None
        except CONNECTION_ERRORS as error:
            raise TransientError(f"the connection failed ({type(error).__name__})") from None
        except OSError as error:
            # s3fs wraps botocore's error, whose text may quote the signed request.
            if not isinstance(error.__cause__, boto.ClientError):
                raise
            details = error.__cause__.response["ResponseMetadata"]
            status, headers = details["HTTPStatusCode"], CIMultiDict(details["HTTPHeaders"])
            if status == replies.RANGE_NOT_SATISFIABLE and self.version is not None:
                raise self.changed_error() from None
            raise replies.error_for(self.name, status, headers) from None


def _sign_for_region_of_bucket(
    builtins: Mapping[str, Any], context: dict[str, Any], **_: object
) -> None:
    """Have botocore sign a link for the region that it sends the link to.

    It learns a bucket's region from a refusal, but goes on signing links for the default one.
    """
    region = builtins.get("AWS::Region")
    if context.get("is_presign_request") and region not in (None, "aws-global"):
        context.setdefault("signing", {})["region"] = region
