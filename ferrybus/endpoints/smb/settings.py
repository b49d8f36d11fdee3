"""What can be said about a Windows share."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from ferrybus.endpoints.proxy import HostName, Port
from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Duration, Settings


def _share_name(text: str) -> str:
    if not re.fullmatch(r"[^\\/\x00-\x1f]+", name := text.strip("\\/ ")):
        raise ValueError(
            r"write only the share's name. \\files\orders\in is host files, share orders, path in."
        )
    return name


class SmbSettings(Settings):
    host: HostName
    """The file server's name or address."""
    port: Port = 445
    """The server's port."""
    share: Annotated[str, AfterValidator(_share_name)]
    """The share's name. Paths start at its root."""
    user: Annotated[str, Field(min_length=1)]
    """The account to log in to, alone or as `user@domain`."""
    password: Secret
    """The account's password."""
    domain: Annotated[str, Field(min_length=1)] | None = None
    """The account's Windows domain, unless it is local to the server or `user` names it."""
    encrypt: bool = True
    """Require encryption, which takes SMB 3. Without it every message is still signed."""
    timeout: Annotated[Duration, Field(gt=0)] = 60
    """How long to wait for a connection, and for each answer. It does not limit a transfer that moves."""

    @model_validator(mode="after")
    def _names_one_domain(self) -> Self:
        if self.domain and re.search(r"[\\@]", self.user):
            raise SettingError("domain", "'user' names a domain too. Keep one.")
        return self

    @property
    def account(self) -> str:
        return f"{self.domain}\\{self.user}" if self.domain else self.user
