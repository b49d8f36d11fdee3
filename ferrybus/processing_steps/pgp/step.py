"""What the OpenPGP steps share."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ferrybus.foundation import clock
from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.names import split_extension
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Settings
from ferrybus.processing_steps.base import File, Step, StepContext
from ferrybus.processing_steps.expiring import Expiry
from ferrybus.processing_steps.pgp.gnupg import Gpg
from ferrybus.processing_steps.pgp.key_files import KeySource, read_keys
from ferrybus.processing_steps.pgp.keys import DECRYPTION, NEVER, SIGNER, Key, Role, keyring
from ferrybus.processing_steps.pgp.turns import turn_for

_ONE_IS_ENOUGH = (SIGNER, DECRYPTION)
_ENDINGS = (".pgp", ".gpg", ".asc")

KeySources = list[tuple[Role, KeySource]]


class PgpSettings(Settings):
    passphrase: Secret | None = None
    """What opens your private key, if it is locked."""


class PgpStep(Step):
    in_tests = "skip"  # keys are secret or expire, and no two messages are alike

    def __init__(self, settings: Any) -> None:
        super().__init__(settings)
        self._last_read: tuple[object, list[Key]] = (None, [])

    @abstractmethod
    def key_sources(self) -> KeySources:
        """Read afresh, so that a replaced key needs no restart."""

    @property
    def passphrase(self) -> Secret | None:
        return self.settings.passphrase if isinstance(self.settings, PgpSettings) else None

    @contextmanager
    def gpg_for(self, file: File, context: StepContext) -> Iterator[tuple[Gpg, list[Key]]]:
        """The files of a run share their keyrings, for as long as the keys stay the same."""
        sources = self.key_sources()
        make = partial(keyring, sources, self.passphrase, context.check_stop)
        needs_agent = any(role.is_private for role, _ in sources)
        with (
            turn_for(file.size) as agent,
            context.shared((self._identity(sources), needs_agent and agent), make) as (gpg, keys),
        ):
            yield gpg.another(context.check_stop), keys

    def check(self) -> None:
        """Expiry is no mistake in the configuration: the date must not keep the whole service from starting."""
        for key in self._keys():
            if key.is_revoked and key.role not in _ONE_IS_ENOUGH:
                key.require_alive()

    def expiries(self) -> Iterator[Expiry]:
        keys = [key for key in self._keys() if not key.is_revoked]
        alive = [key for key in keys if key.expiry.when > clock.now()]
        relieved = {key.role for key in alive if key.role in _ONE_IS_ENOUGH}
        for key in keys:
            if key.expiry.when != NEVER and (key in alive or key.role not in relieved):
                yield key.expiry

    def _keys(self) -> Sequence[Key]:
        sources = self.key_sources()
        if (identity := self._identity(sources)) != self._last_read[0]:
            with keyring(sources, self.passphrase) as (_, keys):
                self._last_read = (identity, keys)
        return self._last_read[1]

    def _identity(self, sources: KeySources) -> tuple[object, ...]:
        return (*sources, self.passphrase and self.passphrase.reveal())


def require_own_key(key: Secret | None, key_file: Sequence[Path]) -> None:
    if bool(key) == bool(key_file):
        raise SettingError("key_file", "give your private key as either 'key_file' or 'key'.")


def own_keys(role: Role, key: Secret | None, key_file: Sequence[Path]) -> KeySources:
    if key:
        return [(role, read_keys("key", key))]
    return [(role, read_keys("key_file", path)) for path in key_file]


def without_ending(name: str, *more_endings: str) -> str:
    stem, ending = split_extension(name)
    return stem if ending.lower() in (*_ENDINGS, *more_endings) and stem.strip(".") else name
