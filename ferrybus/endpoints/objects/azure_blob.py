"""Azure Blob Storage."""

import base64
import hmac
import math
import os
from contextlib import suppress
from email.utils import formatdate, parsedate_to_datetime
from typing import Annotated, NamedTuple, Self
from urllib.parse import quote, unquote, urlencode, urlsplit
from xml.etree.ElementTree import Element

from pydantic import Field, model_validator

from ferrybus.endpoints.base import Entry
from ferrybus.endpoints.entra import EntraSettings
from ferrybus.endpoints.errors import EndpointError
from ferrybus.endpoints.objects.endpoint import ObjectStoreEndpoint
from ferrybus.endpoints.objects.listings import Page, object_entry, parsed, text_of
from ferrybus.endpoints.objects.refusals import Refusals
from ferrybus.endpoints.objects.requests import Request
from ferrybus.endpoints.objects.settings import ObjectStoreSettings, ServiceUrl, one_word, service_url
from ferrybus.endpoints.objects.uploads import Upload
from ferrybus.endpoints.tokens import Token
from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.plugins import Extra
from ferrybus.foundation.references import UnresolvedReference
from ferrybus.foundation.secrets import Secret

_LOGINS = ("connection_string", "account_key", "sas_token", "credential")
_API_VERSION = "2023-11-03"
# What a Shared Key signature covers, in this order.
_SIGNED_HEADERS = (
    *("content-encoding", "content-language", "content-length", "content-md5", "content-type", "date"),
    *("if-modified-since", "if-match", "if-none-match", "if-unmodified-since", "range"),
)


class AzureBlobSettings(ObjectStoreSettings):
    container: Annotated[str, Field(pattern=r"^[a-z0-9$][a-z0-9-]*$")]
    """The container's name alone. It must exist."""
    account: Annotated[str, Field(pattern=r"^[a-z0-9]+$")]
    """The storage account's name. It is needed even with `connection_string`, which is read only when used."""
    url: ServiceUrl | None = None
    """The account's blob service, if not `https://ACCOUNT.blob.core.windows.net`. Only `http://` turns TLS off."""
    connection_string: Secret | None = None
    """A connection string with an account key or a shared access signature."""
    account_key: Secret | None = None
    """One of the account's access keys."""
    sas_token: Secret | None = None
    """A shared access signature: the part of its URL after the `?`."""
    credential: EntraSettings | None = None
    """An Entra ID identity to log in as."""

    @model_validator(mode="after")
    def _has_one_login(self) -> Self:
        given = [key for key in _LOGINS if getattr(self, key)]
        if len(given) != 1:
            raise SettingError((given or _LOGINS)[-1], f"set exactly one of {', '.join(map(repr, _LOGINS))}.")
        if self.credential and self.service.startswith("http://"):
            raise SettingError("url", "an Entra ID token is never sent without TLS. Write https://.")
        return self

    @property
    def service(self) -> str:
        return self.url or f"https://{self.account}.blob.core.windows.net"


class _Login(NamedTuple):
    account_key: str = ""
    sas_token: str = ""
    bearer_token: str = ""


class AzureBlobEndpoint(ObjectStoreEndpoint[_Login]):
    """A container in Azure Blob Storage."""

    settings: AzureBlobSettings
    extra = Extra("azure-blob", "azure.identity")
    most_parts = 50_000
    variables = "AZURE"

    @property
    def address(self) -> str:
        return f"{self.settings.service}/{self.settings.container}"

    @property
    def refusals(self) -> Refusals:
        keys = "'account' and " + next(repr(key) for key in _LOGINS if getattr(self.settings, key))
        return Refusals("container", keys, renews=bool(self.settings.credential))

    def check(self) -> None:
        super().check()
        with suppress(UnresolvedReference):  # a secret need not have a value until it is used
            self._key_or_signature()

    def key_of(self, path: str) -> str:
        if "\\" in path or any(part.endswith(".") for part in path.split("/")):
            raise EndpointError(
                "Azure changes a name that holds a backslash or ends in a dot. Set another 'name' or 'path'."
            )
        return super().key_of(path)

    async def log_in(self) -> Token[_Login]:
        if not (identity := self.settings.credential):
            return Token(self._key_or_signature(), math.inf)
        token = await identity.fetch_token("https://storage.azure.com/.default", self.settings.timeout)
        return Token(_Login(bearer_token=token.value), token.expires)

    async def list_page(self, prefix: str, start: str | None, most: int | None) -> Page:
        asked = {"prefix": prefix, "marker": start, "maxresults": most}
        query = {"restype": "container", "comp": "list", "delimiter": "/"}
        query |= {name: str(value) for name, value in asked.items() if value}
        with parsed((await self.send(Request("GET", "", query))).content, "EnumerationResults") as page:
            return Page([_entry(each) for each in page.iterfind("{*}Blobs/*")], text_of(page, "NextMarker"))

    def sign(self, login: _Login, request: Request) -> tuple[str, dict[str, str]]:
        url = f"{self.address}/{quote(request.key)}".removesuffix("/")
        headers = request.all_headers() | {"x-ms-date": formatdate(usegmt=True), "x-ms-version": _API_VERSION}
        if login.bearer_token:
            headers["authorization"] = f"Bearer {login.bearer_token}"
        elif login.account_key:
            headers["authorization"] = self._shared_key(login.account_key, request, url, headers)
        query = "&".join(filter(None, [urlencode(request.query, quote_via=quote), login.sas_token]))
        return f"{url}?{query}" if query else url, headers

    def headers_of_new_object(self) -> dict[str, str]:
        return {"x-ms-blob-type": "BlockBlob"} | self.content_type()

    def content_type(self) -> dict[str, str]:
        return {"x-ms-blob-content-type": name} if (name := self.variable("DEFAULT_CONTENT_TYPE")) else {}

    def upload(self, key: str) -> Upload:
        return _BlockUpload(self, key)

    def _shared_key(self, account_key: str, request: Request, url: str, headers: dict[str, str]) -> str:
        account = self.settings.account
        signed = headers if request.body else headers | {"content-length": ""}
        lines = [
            request.method,
            *(signed.get(name, "") for name in _SIGNED_HEADERS),
            *(f"{name}:{value}" for name, value in sorted(headers.items()) if name.startswith("x-ms-")),
            f"/{account}{urlsplit(url).path}",
            *(f"{name}:{value}" for name, value in sorted(request.query.items())),
        ]
        signature = hmac.digest(base64.b64decode(account_key), "\n".join(lines).encode(), "sha256")
        return f"SharedKey {account}:{base64.b64encode(signature).decode()}"

    def _key_or_signature(self) -> _Login:
        settings = self.settings
        if settings.connection_string:
            return self._from_connection_string(settings.connection_string.reveal())
        if settings.account_key:
            return _Login(
                account_key=_account_key("account_key", one_word("account_key", settings.account_key))
            )
        if settings.sas_token:
            return _Login(sas_token=_sas_token("sas_token", one_word("sas_token", settings.sas_token)))
        return _Login()

    def _from_connection_string(self, text: str) -> _Login:
        key = "connection_string"
        pairs = (part.partition("=") for part in text.split(";"))
        parts = {name.strip().lower(): value.strip() for name, _, value in pairs}
        account = parts.get("accountname", self.settings.account)
        if not (parts.get("accountkey") or parts.get("sharedaccesssignature")):
            raise SettingError(key, f"'{key}' has no AccountKey or SharedAccessSignature. Copy it again.")
        if account != self.settings.account:
            raise SettingError(key, f"'{key}' is for another account than 'account'. Correct one of them.")
        if not self.settings.url:
            usual = f"https://{account}.blob.{parts.get('endpointsuffix', 'core.windows.net')}"
            try:
                named = service_url(parts.get("blobendpoint", usual))
            except ValueError:
                raise SettingError(key, f"the BlobEndpoint of '{key}' is no plain URL. Set 'url'.") from None
            if named != self.settings.service:
                raise SettingError(key, f"'{key}' names another service than the usual. Add 'url: {named}'.")
        if parts.get("accountkey"):
            return _Login(account_key=_account_key(key, parts["accountkey"]))
        return _Login(sas_token=_sas_token(key, parts["sharedaccesssignature"]))


class _BlockUpload(Upload):
    """Azure drops uncommitted blocks by itself."""

    def __init__(self, container: AzureBlobEndpoint, key: str) -> None:
        self._container = container
        self._key = key

    async def put_part(self, number: int, content: bytearray) -> str:
        block = base64.b64encode(os.urandom(16)).decode()  # another writer's blocks share the blob
        request = Request("PUT", self._key, {"comp": "block", "blockid": block}, body=content)
        await self._container.send(request, repeatable=True)
        return block

    async def complete(self, parts: list[str], condition: dict[str, str]) -> None:
        # Only an uncommitted block is taken, so a repeat of this request stores nothing.
        listed = "".join(f"<Uncommitted>{block}</Uncommitted>" for block in parts)
        body = f'<?xml version="1.0" encoding="utf-8"?><BlockList>{listed}</BlockList>'.encode()
        request = Request(
            "PUT", self._key, {"comp": "blocklist"}, self._container.content_type() | condition, body
        )
        await self._container.send(request, repeatable=True)


def _entry(item: Element) -> Entry:
    name = text_of(item, "Name")
    if item.find("{*}Name[@Encoded='true']") is not None:  # it holds a character that XML cannot
        name = unquote(name)
    size, modified, etag, kind = (
        item.findtext(f"{{*}}Properties/{{*}}{each}", "")
        for each in ("Content-Length", "Last-Modified", "Etag", "ResourceType")
    )
    if item.tag.endswith("BlobPrefix") or kind == "directory":  # as a hierarchical namespace has them
        return Entry(name, kind="folder")
    return object_entry(name, size, parsedate_to_datetime(modified), etag)


def _account_key(key: str, value: str) -> str:
    try:
        base64.b64decode(value, validate=True)
    except ValueError:
        raise SettingError(key, f"the key in '{key}' is not whole, or not base64. Copy it again.") from None
    return value


def _sas_token(key: str, value: str) -> str:
    """From a token or its whole URL, escaped or not."""
    pairs = [part.partition("=") for part in value.rpartition("?")[2].split("&") if part]
    if not any(name == "sig" and signature for name, _, signature in pairs):
        raise SettingError(key, f"the signature in '{key}' has no sig= part. Copy all that follows the '?'.")
    return "&".join(f"{quote(name)}={quote(unquote(text), safe='')}" for name, _, text in pairs)
