"""How to reach a mail server. `SmtpSettings` is the `smtp` section of the configuration."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from ferrybus.endpoints.entra import EntraSettings
from ferrybus.endpoints.oauth2 import OAuth2Settings
from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.mail_addresses import split_mailbox
from ferrybus.foundation.plugins import Extra
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Duration, LocalPath, Settings
from ferrybus.foundation.tls import read_authorities

_ENTRA = Extra("entra", "azure.identity")
_PORTS = {"starttls": 587, "implicit": 465, "none": 25}

_EXCHANGE = "https://outlook.office365.com"
_EXCHANGE_BY_AUTHORITY = {
    "login.microsoftonline.us": "https://outlook.office365.us",
    "login.chinacloudapi.cn": "https://partner.outlook.cn",
    "login.partner.microsoftonline.cn": "https://partner.outlook.cn",
}


def _sender(text: str) -> str:
    split_mailbox(text)
    return text


def _host(text: str) -> str:
    if not re.fullmatch(r"[\w.-]+|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*", text):
        raise ValueError("write only the server's name, such as mail.example.com. The port goes in 'port'.")
    return text


class ServerSettings(Settings):
    """What SMTP and IMAP have in common. Each says what the keys without a description mean for it."""

    host: Annotated[str, AfterValidator(_host)]
    """The mail server's name or address."""
    port: int | None = None
    tls: str
    ca_file: LocalPath | None = None
    """Certificates to trust in place of the system's, in PEM or DER format."""
    user: str | None = None
    password: Secret | None = None
    """That user's password. It is never sent without TLS."""
    credential: EntraSettings | None = None
    """In place of a password, for Microsoft 365: the Entra ID identity whose token logs in."""
    oauth2: OAuth2Settings | None = None
    """In place of a password, for Gmail and others: where to get the token that logs in."""
    timeout: Annotated[Duration, Field(gt=0)] = 30.0
    """The time allowed for connecting, and for each answer."""

    @model_validator(mode="after")
    def _agree(self) -> Self:
        logins = [key for key in ("password", "credential", "oauth2") if getattr(self, key)]
        if len(logins) > 1:
            raise SettingError(logins[1], f"there is '{logins[0]}' too. Keep one way of logging in.")
        if logins and self.tls == "none":
            raise SettingError(logins[0], "it would travel in the clear. Set 'tls' to starttls or implicit.")
        if self.password and not self.user:
            raise SettingError("password", "'user' is missing. Add it.")
        if self.user and not logins:
            raise SettingError("user", "'password' is missing. Add it, or 'credential' or 'oauth2'.")
        if self.ca_file and self.tls == "none":
            raise SettingError("ca_file", "it has no use with 'tls: none'. Remove one of them.")
        return self

    def local_faults(self) -> Iterator[SettingError]:
        """What is missing on this machine."""
        for key, path in (("ca_file", self.ca_file), ("oauth2", self.oauth2 and self.oauth2.ca_file)):
            try:
                if path:
                    read_authorities(path)
            except SettingError as error:
                yield SettingError(key, str(error))
        if self.credential and not _ENTRA.is_installed:
            advice = f"this needs an extra. In ferrybus's folder: pip install '.[{_ENTRA.name}]'"
            yield SettingError("credential", advice)

    async def fetch_token(self) -> str | None:
        if identity := self.credential:
            service = _EXCHANGE_BY_AUTHORITY.get(identity.authority or "", _EXCHANGE)
            return (await identity.fetch_token(f"{service}/.default", self.timeout)).value
        return await self.oauth2.fetch_token(self.timeout) if self.oauth2 else None


class SmtpSettings(ServerSettings):
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """Default: 587, or 465 with `tls: implicit`, or 25 with `tls: none`."""
    tls: Literal["starttls", "implicit", "none"] = "starttls"
    """How the connection is encrypted. The server's certificate is always verified."""
    user: str | None = None
    """The name to log in with, if the server wants a login. With a token, the default is the address in `from`."""
    sender: Annotated[str, AfterValidator(_sender)] = Field(alias="from")
    """The sender, as `bus@example.com` or `Transfers <bus@example.com>`."""
    helo_name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]+$|^\[[A-Za-z0-9:.]+\]$")] | None = None
    """The name in our greeting. Default: this machine's full name or, if that has no dot, its address."""

    @property
    def port_number(self) -> int:
        return self.port or _PORTS[self.tls]
