"""The section `mailboxes`."""

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from ferrybus.config.sections.console import ConsoleTlsSettings, Listen
from ferrybus.foundation.addresses import as_network
from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Duration, LocalPath, OneOrMany, Settings, Size

HOST_KEY = "keys/mailboxes"  # in the state folder


class AccountSettings(Settings):
    incoming: LocalPath | None = Field(default=None, alias="in")
    """The local folder that the partner sees as `/in`, and uploads to."""
    outgoing: LocalPath | None = Field(default=None, alias="out")
    """The local folder that the partner sees as `/out`. They may download, rename and delete its files."""
    public_keys: OneOrMany[LocalPath] = []  # noqa: RUF012
    """Files with the partner's public SSH keys, as OpenSSH or PuTTY saves them."""
    password_hash: Secret | None = None
    """For SFTP with a password. `ferrybus mailbox password` makes it."""
    token_hashes: OneOrMany[Secret] = []  # noqa: RUF012
    """For uploads over HTTPS. `ferrybus mailbox token` makes one. List two to replace a token without a gap."""
    addresses: (
        Annotated[OneOrMany[Annotated[str, AfterValidator(as_network)]], Field(min_length=1)] | None
    ) = None
    """The addresses or networks from which the partner may log in. Default: any."""
    quota: Annotated[Size, Field(gt=0)] = 10 * 10**9
    """How much may wait in `in`. Each file and subfolder counts as at least 4 KiB."""
    sessions: int = Field(default=20, ge=1, le=1000)
    """How many SFTP connections and HTTPS uploads the account may have at once."""
    subfolders: bool = False
    """Let the partner make folders. The transfer that reads `in` must then read its subfolders too."""

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if not self.folders:
            raise SettingError("in", "the account has no folder. Add 'in', 'out' or both.")
        if not (self.public_keys or self.password_hash or self.token_hashes):
            raise SettingError(
                "public_keys", "nobody could log in. Add 'public_keys', 'password_hash' or 'token_hashes'."
            )
        if self.token_hashes and not self.incoming:
            raise SettingError("token_hashes", "a token is only for uploads. Add 'in'.")
        return self

    @property
    def folders(self) -> dict[str, Path]:
        """By the names that the partner sees."""
        return {name: path for name, path in (("in", self.incoming), ("out", self.outgoing)) if path}


def _account_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.@-]{0,99}", name, re.ASCII):
        raise ValueError("an account's name has up to 100 of the letters A to Z, digits and . - _ @")
    return name


class MailboxesSettings(Settings):
    sftp: Listen | None = None
    """HOST:PORT for the SFTP server, such as `0.0.0.0:2222`."""
    https: Listen | None = None
    """HOST:PORT for uploads over HTTPS. It needs `tls`."""
    tls: ConsoleTlsSettings | None = None
    """The certificate for `https`."""
    host_keys: OneOrMany[LocalPath] = []  # noqa: RUF012
    """The SFTP server's private keys, without a passphrase. Default: an Ed25519 key, made in the state folder."""
    idle_timeout: Annotated[Duration, Field(ge=1)] = 600
    """An SFTP connection or an HTTPS upload is ended after this long without a request or data."""
    accounts: dict[Annotated[str, AfterValidator(_account_name)], AccountSettings] = {}  # noqa: RUF012
    """By the name with which the partner logs in."""

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        if not (self.sftp or self.https):
            raise SettingError("sftp", "nothing would listen. Add 'sftp: 0.0.0.0:2222', or 'https'.")
        if self.sftp == self.https:
            raise SettingError("https", "'sftp' has this address. Choose another port.")
        if self.https and not self.tls:
            raise SettingError(
                "https", "this needs a certificate. Add 'tls: {certificate: FILE, key: FILE}'."
            )
        return self
