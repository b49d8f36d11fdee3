"""What gpg knows of the configured keys: what they can do, and until when."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from ferrybus.foundation import clock
from ferrybus.foundation.errors import FerrybusError, SettingError
from ferrybus.foundation.secrets import Secret
from ferrybus.processing_steps.expiring import Expiry
from ferrybus.processing_steps.pgp.gnupg import Gpg
from ferrybus.processing_steps.pgp.home import temporary_home
from ferrybus.processing_steps.pgp.key_files import KeySource

NEVER = datetime.max.replace(tzinfo=UTC)
_IMPORTED_PRIVATE = 16


@dataclass(frozen=True)
class Role:
    name: str
    use: Literal["encrypt", "sign"]
    is_private: bool


RECIPIENT = Role("recipient", "encrypt", is_private=False)
SIGNER = Role("signer", "sign", is_private=False)
SIGNING = Role("signing", "sign", is_private=True)
DECRYPTION = Role("decryption", "encrypt", is_private=True)


@dataclass(frozen=True)
class Part:
    """A primary key or a subkey."""

    id: str
    uses: str
    expires: datetime
    is_revoked: bool


@dataclass(frozen=True)
class Key:
    role: Role
    source: KeySource
    fingerprint: str
    parts: Sequence[Part]  # the primary first

    def __str__(self) -> str:
        return f"the {self.role.name} key {self.parts[0].id} in {self.source.place}"

    @property
    def fit_parts(self) -> list[Part]:
        return [part for part in self.parts if self.role.use[0] in part.uses]

    @property
    def is_revoked(self) -> bool:
        return self.parts[0].is_revoked or all(part.is_revoked for part in self.fit_parts)

    @property
    def expiry(self) -> Expiry:
        """gpg prefers subkeys while one is alive, and a subkey that a longer-lived one relieves does not matter."""
        primary, fit = self.parts[0], [part for part in self.fit_parts if not part.is_revoked]
        subkeys = [part for part in fit if part is not primary and part.expires > clock.now()]
        last = max(subkeys or fit, key=lambda part: part.expires, default=primary)
        if last.expires < primary.expires:
            return Expiry(f"the subkey {last.id} of {self}", last.expires)
        return Expiry(str(self), primary.expires)

    def require_alive(self) -> None:
        if self.is_revoked:
            raise SettingError(self.source.setting, f"{self} is revoked. Replace it.")
        if (end := self.expiry).when <= clock.now():
            raise FerrybusError(  # no StepError, which would count against each message of a queue
                f"{end.what} expired on {end.when:%Y-%m-%d}. Put a renewed or new key there."
            )


@contextmanager
def keyring(
    sources: Sequence[tuple[Role, KeySource]],
    passphrase: Secret | None = None,
    check_stop: Callable[[], None] = lambda: None,
) -> Iterator[tuple[Gpg, list[Key]]]:
    """A gpg that knows these keys and no others."""
    with temporary_home() as home:
        gpg = Gpg(home, check_stop)
        imported = [(role, source, _import(gpg, role, source)) for role, source in sources]
        parts = _list_parts(gpg)
        keys = [Key(role, source, each, parts[each]) for role, source, found in imported for each in found]
        for key in keys:
            if not key.fit_parts:
                problem = f"{key} has no key or subkey that can {key.role.use}. Export it with its subkeys."
                raise SettingError(key.source.setting, problem)
            if key.role.is_private:
                _try_passphrase(gpg, key, passphrase)
        yield gpg, keys


def _try_passphrase(gpg: Gpg, key: Key, passphrase: Secret | None) -> None:
    """The agent rewrites a key at its first use, so this also keeps files from racing to be first."""
    gpg.call("--dry-run", "--passwd", key.fingerprint, passphrase=passphrase)
    if gpg.lacked_passphrase:
        if passphrase:
            raise SettingError("passphrase", f"the passphrase does not open {key}. Correct it.")
        raise SettingError(key.source.setting, f"{key} is locked. Add its 'passphrase'.")


def _import(gpg: Gpg, role: Role, source: KeySource) -> list[str]:
    gpg.call(*([] if role.is_private else ["--no-autostart"]), "--import", feed=source.for_gpg())
    imported = gpg.said("IMPORT_OK")
    private = [each[1] for each in imported if int(each[0]) & _IMPORTED_PRIVATE]
    found = private if role.is_private else [each[1] for each in imported]
    if not role.is_private and any(counts[9] != "0" for counts in gpg.said("IMPORT_RES")):
        problem = "holds a private key. Give the public one, from `gpg --export`."
    elif imported and not found and not gpg.code:
        problem = "holds only a public key. Give the private one, from `gpg --export-secret-keys`."
    elif gpg.code or not found:
        problem = f"holds no whole OpenPGP key (gpg: {gpg.complaint}). Export it again, with `gpg --armor`."
    else:
        return list(dict.fromkeys(found))
    raise SettingError(source.setting, f"{source.place} {problem}")


def _list_parts(gpg: Gpg) -> dict[str, list[Part]]:
    listing = gpg.call("--no-autostart", "--with-colons", "--list-keys").decode(errors="replace")
    if gpg.code:
        raise FerrybusError(f"gpg cannot list the keys: {gpg.complaint}")
    keys: dict[str, list[Part]] = {}
    parts: list[Part] = []
    for row in (line.split(":") for line in listing.split("\n")):
        if row[0] == "pub":
            parts = []
        if row[0] in ("pub", "sub"):
            expires = datetime.fromtimestamp(int(row[6]), UTC) if row[6] else NEVER
            parts.append(Part(row[4], row[11], expires, is_revoked=row[1] == "r"))
        elif row[0] == "fpr" and len(parts) == 1:
            keys[row[9]] = parts
    return keys
