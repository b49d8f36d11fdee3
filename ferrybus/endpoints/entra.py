"""Logging in to Azure as one named Entra ID identity. The default chain, which guesses, is never used."""

import asyncio
import re
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, model_validator

from ferrybus.endpoints.errors import EndpointError, LoginFailed, Unreachable
from ferrybus.endpoints.proxy import HostName
from ferrybus.endpoints.tokens import Token
from ferrybus.foundation.errors import SettingError, describe
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import LocalPath, Settings
from ferrybus.foundation.text import printable

if TYPE_CHECKING:
    from azure.core.credentials_async import AsyncTokenCredential

# For each type, the keys that it needs and those that it may also have.
_KEYS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "managed_identity": ((), ("client_id",)),
    "workload_identity": ((), ("tenant_id", "client_id", "token_file", "authority")),
    "client_secret": (("tenant_id", "client_id", "client_secret"), ("authority",)),
    "certificate": (("tenant_id", "client_id", "certificate_file"), ("passphrase", "authority")),
    "azure_cli": ((), ("tenant_id",)),
}
# Entra ID's codes for its own trouble and for throttling.
_PASSING_CODES = {"50196", "90006", "90012", "90024", "90033", "90055", "90090", "90091"}


def token_fault(error: BaseException) -> EndpointError:
    """azure-identity raises one class for a refusal and for a lost network. Only a refusal has a code."""
    codes = re.findall(r"AADSTS(\d+)", str(error))
    if codes and codes[0] not in _PASSING_CODES:
        return LoginFailed(f"Entra ID gave no token (AADSTS{codes[0]}). Check 'credential'.")
    why = f"AADSTS{codes[0]}" if codes else _first_line(error)
    return Unreachable(f"no token came from Entra ID ({why}). Check the network and 'credential'.")


def _first_line(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time"
    # Later lines, and anything after "Content:", quote the answer, which may hold a token.
    return printable(re.split(r"\n|Content:|\beyJ", describe(error))[0][:200].strip().rstrip("."))


class EntraSettings(Settings):
    type: Literal["managed_identity", "workload_identity", "client_secret", "certificate", "azure_cli"]
    """How to log in to Entra ID. No other way is tried."""
    tenant_id: Annotated[str, Field(pattern=r"^[A-Za-z0-9.-]+$")] | None = None
    """The directory's id or domain. For `workload_identity`, the default is `AZURE_TENANT_ID`."""
    client_id: Annotated[str, Field(min_length=1)] | None = None
    """The id of the application, or of a user-assigned managed identity. For `workload_identity`, the
    default is `AZURE_CLIENT_ID`."""
    client_secret: Secret | None = None
    """The application's secret, for `client_secret`."""
    certificate_file: LocalPath | None = None
    """A PEM or PKCS#12 file with the application's certificate and its private key, for `certificate`."""
    passphrase: Secret | None = None
    """Unlocks `certificate_file`."""
    token_file: LocalPath | None = None
    """The federated token, for `workload_identity`. The default is `AZURE_FEDERATED_TOKEN_FILE`."""
    authority: HostName | None = None
    """The login host of a national cloud, such as `login.microsoftonline.us`."""

    @model_validator(mode="after")
    def _keys_fit_the_type(self) -> Self:
        needed, optional = _KEYS[self.type]
        for key, value in self:
            if value is None and key in needed:
                raise SettingError(key, f"a credential of type {self.type} needs this. Add it.")
            if value is not None and key not in ("type", *needed, *optional):
                raise SettingError(key, f"a credential of type {self.type} does not use this. Remove it.")
        return self

    def async_credential(self) -> "AsyncTokenCredential":
        """A new credential, which the caller closes. Nothing is sent until it is asked for a token."""
        try:
            return self._build()
        except (OSError, ValueError, TypeError) as error:
            keys = ", ".join(f"'{key}'" for group in _KEYS[self.type] for key in group if key != "authority")
            raise LoginFailed(
                f"cannot set up the {self.type} credential: {describe(error).rstrip('.')}. Check {keys}."
            ) from None

    async def fetch_token(self, scope: str, timeout: float) -> Token[str]:
        from azure.core.exceptions import AzureError

        try:
            async with asyncio.timeout(timeout), self.async_credential() as credential:
                token = await credential.get_token(scope)
        except (AzureError, OSError) as error:  # also a timeout, and a token file that is not there
            raise token_fault(error) from None
        return Token(token.token, token.expires_on)

    def _build(self) -> "AsyncTokenCredential":
        from azure.identity import aio

        tenant, client = self.tenant_id or "", self.client_id or ""
        match self.type:
            case "managed_identity":
                return aio.ManagedIdentityCredential(client_id=self.client_id)
            case "workload_identity":
                return aio.WorkloadIdentityCredential(
                    tenant_id=self.tenant_id,
                    client_id=self.client_id,
                    token_file_path=str(self.token_file) if self.token_file else None,
                    authority=self.authority,
                )
            case "client_secret":
                assert self.client_secret
                secret = self.client_secret.reveal()
                return aio.ClientSecretCredential(tenant, client, secret, authority=self.authority)
            case "certificate":
                password = self.passphrase.reveal() if self.passphrase else None
                return aio.CertificateCredential(
                    tenant, client, str(self.certificate_file), password=password, authority=self.authority
                )
            case "azure_cli":
                return aio.AzureCliCredential(tenant_id=tenant)
