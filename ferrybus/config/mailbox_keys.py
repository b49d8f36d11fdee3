"""Reading the keys and hashes that `mailboxes` names."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ferrybus.config.sections.mailboxes import AccountSettings
from ferrybus.foundation.errors import SettingError, describe

if TYPE_CHECKING:
    from asyncssh import SSHKey

TOKEN_HASH = "sha256:"
_LONGEST_FILE = 2**20
_SHORTEST_RSA = 2048
_PASSWORD_HASH = re.compile(r"\$argon2id\$v=19\$m=\d+,t=\d+,p=\d+\$[\w+/]{11,}\$[\w+/]{43}", re.ASCII)
# A block as PuTTY or OpenSSL saves it, or else a line.
_ONE_KEY = re.compile(r"^-+ ?BEGIN .*?^-+ ?END [^\n]*|^[^#\n][^\n]*", re.MULTILINE | re.DOTALL)


class Credentials(NamedTuple):
    public_keys: frozenset[bytes]
    password_hash: str | None
    token_hashes: frozenset[str]


def read_credentials(settings: AccountSettings) -> Credentials:
    """Raises SettingError. A wrong hash is never quoted, since it may be the password itself."""
    password = settings.password_hash.reveal().strip() if settings.password_hash else None
    if password is not None and not _PASSWORD_HASH.fullmatch(password):
        raise SettingError("password_hash", "this is not a hash. `ferrybus mailbox password` makes one.")
    tokens = frozenset(each.reveal().strip().lower() for each in settings.token_hashes)
    if not all(re.fullmatch(f"{TOKEN_HASH}[0-9a-f]{{64}}", each) for each in tokens):
        raise SettingError("token_hashes", "this is not a hash. `ferrybus mailbox token` makes one.")
    keys = frozenset(key for path in settings.public_keys for key in _public_keys(path))
    return Credentials(keys, password, tokens)


def read_host_key(path: Path) -> "SSHKey":
    import asyncssh

    try:
        return asyncssh.import_private_key(_text_of(path, "host_keys"))
    except asyncssh.KeyImportError:
        raise SettingError(
            "host_keys", f"{path} is no private key without a passphrase. `ssh-keygen -N ''` makes one."
        ) from None


def _public_keys(path: Path) -> Iterator[bytes]:
    import asyncssh

    text = _text_of(path, "public_keys")
    if "PRIVATE KEY" in text or text.startswith("PuTTY-User-Key-File"):
        raise SettingError("public_keys", f"{path} is a private key. Ask the partner for the public one.")
    if not (entries := _ONE_KEY.findall(text)):
        raise SettingError("public_keys", f"{path} holds no key.")
    for number, entry in enumerate(entries, 1):
        try:
            key = asyncssh.import_public_key(f"{entry}\n".encode())
        except ValueError:
            raise SettingError(
                "public_keys",
                f"entry {number} of {path} is no public key. Each key is one line that starts with its type, such "
                "as ssh-ed25519, and has no options such as from=.",
            ) from None
        kind = key.get_algorithm()
        if kind == "ssh-dss" or (kind == "ssh-rsa" and getattr(key.pyca_key, "key_size", 0) < _SHORTEST_RSA):
            raise SettingError(
                "public_keys",
                f"{path} has a weak key. Ask for Ed25519, or RSA of {_SHORTEST_RSA} bits or more.",
            )
        yield key.public_data


def _text_of(path: Path, setting: str) -> str:
    from charset_normalizer import from_bytes

    try:
        with path.open("rb") as file:
            text = str(from_bytes(file.read(_LONGEST_FILE)).best() or "")
    except OSError as error:
        raise SettingError(setting, f"{describe(error)}. Check the path and its permissions.") from None
    return "".join(f"{line.strip()}\n" for line in text.splitlines())
