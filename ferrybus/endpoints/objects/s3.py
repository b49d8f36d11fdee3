"""Amazon S3, and the services that speak its protocol."""

import asyncio
import base64
import hashlib
import html
import math
import re
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Literal, Self
from urllib.parse import quote, unquote_plus, urlencode, urlsplit

from pydantic import Field, model_validator

from ferrybus.endpoints.base import Entry
from ferrybus.endpoints.errors import Denied, EndpointError, Missing, Passing, Replaced
from ferrybus.endpoints.objects.endpoint import ObjectStoreEndpoint
from ferrybus.endpoints.objects.listings import Page, object_entry, parsed, text_of
from ferrybus.endpoints.objects.refusals import OTHER_SERVICE, Refusals
from ferrybus.endpoints.objects.requests import Request
from ferrybus.endpoints.objects.settings import AwsKeys, ObjectStoreSettings, ServiceUrl, one_word
from ferrybus.endpoints.objects.uploads import Upload
from ferrybus.endpoints.tokens import Token
from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.plugins import Extra
from ferrybus.foundation.secrets import Secret

_ENCRYPTION = "x-amz-server-side-encryption"
# Environment variables, without AWS_, and the headers that they give a new object.
_OBJECT_HEADERS = {
    "SERVER_SIDE_ENCRYPTION": _ENCRYPTION,
    "SSE_KMS_KEY_ID": f"{_ENCRYPTION}-aws-kms-key-id",
    "SSE_BUCKET_KEY_ENABLED": f"{_ENCRYPTION}-bucket-key-enabled",
    "DEFAULT_CONTENT_TYPE": "content-type",
}


class S3Settings(ObjectStoreSettings):
    bucket: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$")]
    """The bucket's name alone. It must exist."""
    region: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")] | None = None
    """The bucket's region, such as `eu-north-1`. With `url`, the default is `us-east-1`."""
    url: ServiceUrl | None = None
    """The service, without the bucket, if it is not Amazon's own. Only `http://` turns TLS off."""
    access_key_id: Secret | None = None
    """The id of an access key."""
    secret_access_key: Secret | None = None
    """That key's secret."""
    session_token: Secret | None = None
    """The token that belongs to a temporary key."""
    role: Literal["instance", "container", "web_identity"] | None = None
    """In place of keys: the role of this EC2 instance, of this ECS task or EKS pod, or of a web identity."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not (self.region or self.url):
            raise SettingError("region", "set the bucket's 'region', or the 'url' of another service.")
        if self.role and (self.access_key_id or self.secret_access_key or self.session_token):
            raise SettingError("role", "'role' and keys are both set. Keep one way of logging in.")
        if not (self.role or (self.access_key_id and self.secret_access_key)):
            missing = "secret_access_key" if self.access_key_id else "access_key_id"
            raise SettingError(missing, "set 'access_key_id' and 'secret_access_key', or 'role'.")
        return self

    @property
    def service(self) -> str:
        domain = "amazonaws.com.cn" if str(self.region).startswith("cn-") else "amazonaws.com"
        return self.url or f"https://s3.{self.region}.{domain}"


class S3Endpoint(ObjectStoreEndpoint[AwsKeys]):
    """A bucket in Amazon S3 or a compatible service."""

    settings: S3Settings
    extra = Extra("s3", "botocore")
    most_parts = 10_000
    variables = "AWS"

    @property
    def address(self) -> str:
        return f"{self.settings.url or 's3:/'}/{self.settings.bucket}"

    @property
    def refusals(self) -> Refusals:
        keys = "'access_key_id' and 'secret_access_key'"
        keys += " and 'session_token'" if self.settings.session_token else ""
        renews = bool(self.settings.role or self.settings.session_token)  # whose file may be renewed
        return Refusals("bucket", "'role'" if self.settings.role else keys, renews=renews)

    @property
    def _region(self) -> str:
        return self.settings.region or "us-east-1"

    async def log_in(self) -> Token[AwsKeys]:
        settings = self.settings
        if settings.role:
            from ferrybus.endpoints.objects.aws_roles import fetch_keys

            return await asyncio.to_thread(fetch_keys, settings.role, self._region, settings.timeout)
        assert settings.access_key_id
        assert settings.secret_access_key
        keys = AwsKeys(
            one_word("access_key_id", settings.access_key_id),
            one_word("secret_access_key", settings.secret_access_key),
            one_word("session_token", settings.session_token) if settings.session_token else None,
        )
        return Token(keys, math.inf)

    async def list_page(self, prefix: str, start: str | None, most: int | None) -> Page:
        asked = {"prefix": prefix, "continuation-token": start, "max-keys": most}
        query = {"list-type": "2", "delimiter": "/", "encoding-type": "url"}
        query |= {name: str(value) for name, value in asked.items() if value}
        with parsed((await self.send(Request("GET", "", query))).content, "ListBucketResult") as page:
            decode = unquote_plus if text_of(page, "EncodingType") == "url" else str
            folders = [decode(text_of(each, "Prefix")) for each in page.iterfind("{*}CommonPrefixes")]
            objects = [
                object_entry(
                    decode(text_of(each, "Key")),
                    text_of(each, "Size"),
                    datetime.fromisoformat(text_of(each, "LastModified")),
                    text_of(each, "ETag"),
                )
                for each in page.iterfind("{*}Contents")
            ]
            following = text_of(page, "NextContinuationToken")
            if text_of(page, "IsTruncated") == "true" and not following:
                raise EndpointError("the service lists only a part of the folder, as it lacks ListObjectsV2")
            return Page([Entry(name, kind="folder") for name in folders] + objects, following)

    def sign(self, login: AwsKeys, request: Request) -> tuple[str, dict[str, str]]:
        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSRequest

        url = f"{self.settings.service}/{self.settings.bucket}/{quote(request.key)}".removesuffix("/")
        url += f"?{urlencode(request.query, quote_via=quote)}" if request.query else ""
        headers = request.all_headers() | {"host": urlsplit(url).netloc}  # spelt as it is sent
        if (self.variable("REQUEST_PAYER") or "").lower() in ("true", "1", "yes", "y", "on", "requester"):
            headers["x-amz-request-payer"] = "requester"
        signed = AWSRequest(request.method, url, headers, request.body)
        S3SigV4Auth(login, "s3", self._region).add_auth(signed)
        return url, {name.lower(): value for name, value in signed.headers.items()}

    def headers_of_new_object(self) -> dict[str, str]:
        headers = {
            header: value for name, header in _OBJECT_HEADERS.items() if (value := self.variable(name))
        }
        if customer_key := self.customer_key_headers():
            del headers[_ENCRYPTION]
        return headers | customer_key

    def headers_of_read(self) -> dict[str, str]:
        return self.customer_key_headers()

    def customer_key_headers(self) -> dict[str, str]:
        key = self.variable("SSE_CUSTOMER_KEY_BASE64")
        if self.variable("SERVER_SIDE_ENCRYPTION") != "sse-c" or not key:
            return {}
        md5 = hashlib.md5(base64.b64decode(key), usedforsecurity=False).digest()
        values = {"algorithm": "AES256", "key": key, "key-md5": base64.b64encode(md5).decode()}
        return {f"{_ENCRYPTION}-customer-{name}": value for name, value in values.items()}

    def upload(self, key: str) -> Upload:
        return _MultipartUpload(self, key)

    async def before_delete(self, key: str, revision: str | None) -> None:
        """S3 reports success for a key that is not there, and some look-alikes ignore a condition."""
        if revision and not self.settings.url:
            return
        with suppress(Denied):
            if (entry := await self.stat(f"/{key}")).kind != "file":
                raise Missing("no such object")
            if revision not in (None, entry.revision):
                raise Replaced("a newer object has taken its name")


class _MultipartUpload(Upload):
    def __init__(self, bucket: S3Endpoint, key: str) -> None:
        self._bucket = bucket
        self._key = key
        self._id: dict[str, str] = {}

    async def begin(self) -> None:
        request = Request("POST", self._key, {"uploads": ""}, self._bucket.headers_of_new_object())
        reply = await self._bucket.send(request, repeatable=True)
        if not (found := re.search("<UploadId>([^<]+)</UploadId>", reply.content.decode(errors="replace"))):
            raise Passing(OTHER_SERVICE)
        self._id = {"uploadId": html.unescape(found[1])}

    async def put_part(self, number: int, content: bytearray) -> str:
        query = {"partNumber": str(number)} | self._id
        request = Request("PUT", self._key, query, self._bucket.customer_key_headers(), content)
        return str((await self._bucket.send(request, repeatable=True)).headers.get("etag", ""))

    async def complete(self, parts: list[str], condition: dict[str, str]) -> None:
        listed = "".join(
            f"<Part><PartNumber>{number}</PartNumber><ETag>{html.escape(etag)}</ETag></Part>"
            for number, etag in enumerate(parts, 1)
        )
        body = f"<CompleteMultipartUpload>{listed}</CompleteMultipartUpload>".encode()
        headers = {"content-type": "application/xml"} | self._bucket.customer_key_headers() | condition
        reply = await self._bucket.send(Request("POST", self._key, self._id, headers, body), repeatable=True)
        if b"<CompleteMultipartUploadResult" not in reply.content:  # the status comes before the outcome
            raise Passing("the service did not say whether it has stored the object")

    async def abort(self) -> None:
        if self._id:
            await self._bucket.send(Request("DELETE", self._key, self._id))
