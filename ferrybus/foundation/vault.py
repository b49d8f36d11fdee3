"""Encrypted values: one file each in `encrypted/` beside the configuration, with private keys in the state folder.

Each value names the key that opens it, and each file is replaced in one step. So whatever a kill leaves of a
rotation can be read.
"""

import fcntl
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType

from ferrybus.foundation import disk
from ferrybus.foundation.config_bytes import proposed
from ferrybus.foundation.environment import chosen_environment
from ferrybus.foundation.errors import UsageError, describe
from ferrybus.foundation.references import MAX_FILE_BYTES, AbsentValue, UnresolvedReference

KEY_NAME = r"\w[\w.-]{0,59}"
_ENDING = ".ecp"
_FORMAT = "ferrybus-1"
_LINE = re.compile(_FORMAT.encode() + rb":([0-9a-f]{16}):([!-~]+)")
_BAD_KEY = "is not an RSA key of at least 3072 bits in plain PEM. Restore it."
# By key, the values of an edit that is being checked. They reach the disk only once it is saved.
UNSAVED: ContextVar[Mapping[str, str]] = ContextVar("unsaved", default=MappingProxyType({}))


@dataclass(frozen=True)
class Vault:
    """A value's name is `KEY`, or `CONNECTION/KEY` for a connection's own."""

    config_folder: Path
    state: Path
    environment: str | None = field(default_factory=chosen_environment)

    @property
    def folder(self) -> Path:
        """Each environment has its own values and its own key, so a test system can open nothing of the live one."""
        return self.config_folder / "encrypted" / (f"@{self.environment}" if self.environment else "")

    @property
    def public_key(self) -> Path:
        return self.folder / "public.pem"

    def private_key(self, key_id: str) -> Path:
        return self.state / "keys" / f"{key_id}.pem"

    def file(self, name: str) -> Path:
        return self.folder / f"{name}{_ENDING}"

    def names(self) -> list[str]:
        files = [*self.folder.glob(f"*{_ENDING}"), *self.folder.glob(f"[!@]*/*{_ENDING}")]
        return sorted(str(each.relative_to(self.folder)).removesuffix(_ENDING) for each in files)

    def name_for(self, key: str, connection: str) -> str:
        own = f"{connection}/{key}"
        return own if connection and _exists(self.file(own)) else key

    def look_up(self, key: str, connection: str) -> str:
        if key in UNSAVED.get():
            return UNSAVED.get()[key]
        if not _exists(self.file(name := self.name_for(key, connection))):
            option = connection and f" --connection '{connection}'"
            # The key is not shown: someone may have typed the password in its place.
            raise UnresolvedReference(
                f"{self.folder} has no value of this name. Run: ferrybus secret set KEY{option}"
            )
        return self.read(name)

    def read(self, name: str) -> str:
        from ferrybus.foundation import sealing

        key_id, sealed = self._parts(name)
        if not os.path.lexists(path := self.private_key(key_id)):
            raise AbsentValue(
                f"the private key for '{name}' is missing or out of this user's reach: {path}. Restore it, copy it "
                "from the machine that made it, or set the value again under a key that is here."
            )
        try:
            value = sealing.unseal(_read(path), name, sealed)
        except ValueError:
            raise UnresolvedReference(f"{path} {_BAD_KEY}") from None
        if value is None:
            raise self._changed(name)
        return value

    def key_of(self, name: str) -> str:
        return self._parts(name)[0]

    def current_key(self) -> tuple[str, bytes]:
        """The public key's id and text."""
        from ferrybus.foundation import sealing

        if not self.public_key.exists():
            raise UsageError(
                f"there is no {self.public_key}. Run `ferrybus secret init` where the transfers run."
            )
        try:
            return sealing.key_id(pem := _read(self.public_key)), pem
        except ValueError:
            raise UsageError(f"{self.public_key} {_BAD_KEY}") from None

    def create_keys(self) -> None:
        disk.make_folders(self.folder)
        with self._alone():
            if self.public_key.exists():
                raise UsageError(
                    f"{self.public_key} exists already. For a new key, run `ferrybus secret rotate`."
                )
            self._new_key()

    def put(self, name: str, value: str) -> None:
        """Needs only the public key."""
        with self._alone():
            self._seal(name, value)

    def rotate(self) -> list[str]:
        """Former keys stay, since another branch or checkout may hold values that need them."""
        with self._alone():
            self.current_key()
            values = {name: self.read(name) for name in self.names()}
            self._new_key()
            for name, value in values.items():
                self._seal(name, value)
        return list(values)

    def prune(self) -> list[Path]:
        """Delete the former private keys, if every value can do without them."""
        with self._alone():
            current, _ = self.current_key()
            if not (kept := self.private_key(current)).exists():
                raise UsageError(f"the current private key, {kept}, is missing. Restore it first.")
            if behind := [name for name in self.names() if self.key_of(name) != current]:
                raise UsageError(
                    f"a former key is needed for {', '.join(behind)}. Run `ferrybus secret rotate`."
                )
            needed = {current, *self._keys_of_other_environments()}
            former = [each for each in kept.parent.glob(f"{'[0-9a-f]' * 16}.pem") if each.stem not in needed]
            for each in former:
                each.unlink()
        return former

    def _keys_of_other_environments(self) -> Iterator[str]:
        """They lie in this state folder only by mistake, but deleting them could not be undone."""
        names = {None, *(each.name[1:] for each in self.config_folder.glob("encrypted/@*"))}
        for other in (replace(self, environment=name) for name in names - {self.environment}):
            if other.public_key.exists():
                yield other.current_key()[0]
            yield from map(other.key_of, other.names())

    def _new_key(self) -> None:
        from ferrybus.foundation import sealing

        private, public = sealing.new_pair()
        path = self.private_key(sealing.key_id(public))
        disk.make_folders(self.state, 0o700)
        disk.make_folders(path.parent, 0o700)
        _write(path, private, 0o600)  # first, so that nothing is ever sealed for a key that was lost
        _write(self.public_key, public, 0o666)

    def _seal(self, name: str, value: str) -> None:
        from ferrybus.foundation import sealing

        key_id, pem = self.current_key()
        disk.make_folders(self.file(name).parent)
        _write(self.file(name), f"{_FORMAT}:{key_id}:{sealing.seal(pem, name, value)}\n".encode(), 0o666)

    def _parts(self, name: str) -> tuple[str, str]:
        if not (found := _LINE.fullmatch(_read(self.file(name)).strip())):
            raise self._changed(name)
        return found[1].decode(), found[2].decode()

    def _changed(self, name: str) -> UnresolvedReference:
        return UnresolvedReference(
            f"{self.file(name)} has been changed, or was made under another name. Restore it, or set it again."
        )

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Or a rotation could write an old value over one that has just been set."""
        if not self.folder.is_dir():
            self.current_key()  # says what to do
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)


def _exists(path: Path) -> bool:
    return bool(proposed().get(str(path))) or os.path.lexists(path)


def _read(path: Path) -> bytes:
    if content := proposed().get(str(path)):
        return content
    try:
        with path.open("rb") as file:
            return file.read(2 * MAX_FILE_BYTES)
    except OSError as error:
        raise UnresolvedReference(f"cannot read a key or an encrypted value: {describe(error)}.") from None


def _write(path: Path, content: bytes, mode: int) -> None:
    draft = path.with_name(".draft")  # one name, so that the next write clears what a kill left
    draft.unlink(missing_ok=True)
    disk.write_whole(path, draft, content, mode)
