"""Azure Blob Storage."""

import asyncio
import base64
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Self
from urllib.parse import quote, unquote

from pydantic import Field, model_validator

from ferrybus.endpoints.entra import EntraSettings
from ferrybus.endpoints.errors import EndpointError, LoginFailed, Unreachable
from ferrybus.endpoints.objects.endpoint import ObjectStoreEndpoint
from ferrybus.endpoints.objects.settings import ObjectStoreSettings, ServiceUrl, one_word, service_url
from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.plugins import Extra
from ferrybus.foundation.references import UnresolvedReference
from ferrybus.foundation.secrets import Secret

if TYPE_CHECKING:
    from obstore.store import AzureBearerToken, AzureCredential, AzureStore, HTTPStore

_LOGINS = ("connection_string", "account_key", "sas_token", "credential")
_RENEW_BEFORE = timedelta(minutes=5)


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


class AzureBlobEndpoint(ObjectStoreEndpoint):
    """A container in Azure Blob Storage."""

    settings: AzureBlobSettings
    extra = Extra("azure-blob", "obstore")
    noun = "container"
    most_parts = 50_000

    def __init__(self, settings: AzureBlobSettings) -> None:
        super().__init__(settings)
        self._signed_url: HTTPStore | None = None
        self._token: AzureBearerToken | None = None
        self._fetching_token = asyncio.Lock()

    @property
    def address(self) -> str:
        return f"{self.settings.service}/{self.settings.container}"

    @property
    def login_keys(self) -> str:
        return "'account' and " + next(repr(key) for key in _LOGINS if getattr(self.settings, key))

    def check(self) -> None:
        super().check()
        with suppress(UnresolvedReference):  # a secret need not have a value until it is used
            self._login()

    def key_of(self, path: str) -> str:
        if "\\" in path or any(part.endswith(".") for part in path.split("/")):
            raise EndpointError(
                "Azure changes a name that holds a backslash or ends in a dot. Set another 'name' or 'path'."
            )
        return super().key_of(path)

    def open_store(self, options: dict[str, Any]) -> "AzureStore":
        from obstore.store import AzureStore, HTTPStore

        login = self._login()
        self._signed_url = (
            HTTPStore(f"{self.address}?{login.sas_token}", **options) if login.sas_token else None
        )

        def current() -> "AzureCredential":
            if self._token:
                return self._token
            if login.account_key:
                return {"access_key": login.account_key, "expires_at": None}
            return {"sas_token": login.sas_token, "expires_at": None}

        return AzureStore(
            self.settings.container,
            account_name=self.settings.account,
            endpoint=self.settings.service,
            use_emulator=False,
            skip_signature=False,
            credential_provider=current,
            **options,
        )

    async def delete(self, key: str) -> None:
        async with self.asking() as store:
            # AzureStore deletes only by way of a batch, which a signature may not cover. This is a plain DELETE.
            await (self._signed_url or store).delete_async(key)

    async def log_in(self) -> None:
        """The token is fetched here, because obstore would turn a refusal into a vague error of its own."""
        if self.settings.credential is None:
            return
        async with self._fetching_token:
            if self.refusal:
                raise LoginFailed(self.refusal)
            expiry = self._token and self._token["expires_at"]
            if not expiry or expiry - datetime.now(UTC) < _RENEW_BEFORE:
                self._token = await self._fetch_token(self.settings.credential)

    async def _fetch_token(self, identity: EntraSettings) -> "AzureBearerToken":
        from azure.core.exceptions import AzureError, ClientAuthenticationError

        try:
            async with asyncio.timeout(self.settings.timeout), identity.async_credential() as credential:
                token = await credential.get_token("https://storage.azure.com/.default")
        except ClientAuthenticationError as error:
            code = "".join(f" ({code})" for code in re.findall(r"AADSTS\d+", str(error))[:1])
            raise LoginFailed(
                f"the {identity.type} credential got no token{code}. Check 'credential'."
            ) from None
        except (AzureError, TimeoutError):
            raise Unreachable(
                f"the {identity.type} credential cannot reach Entra ID. Check the network."
            ) from None
        return {"token": token.token, "expires_at": datetime.fromtimestamp(token.expires_on, UTC)}

    def _login(self) -> _Login:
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
