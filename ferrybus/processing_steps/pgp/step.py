"""What the two steps share."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from ferrybus.foundation import clock
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Settings
from ferrybus.processing_steps.base import Step
from ferrybus.processing_steps.expiring import Expiry
from ferrybus.processing_steps.pgp.key_files import KeySource
from ferrybus.processing_steps.pgp.keys import (
    DECRYPTION,
    NEVER,
    SIGNER,
    Key,
    Role,
    keyring,
    try_passphrase,
)

_ONE_IS_ENOUGH = (SIGNER, DECRYPTION)


class PgpSettings(Settings):
    passphrase: Secret | None = None
    """What opens your private key, if it is locked."""


class PgpStep(Step):
    settings: PgpSettings

    def __init__(self, settings: Any) -> None:
        super().__init__(settings)
        self._last_read: tuple[object, list[Key]] = (None, [])

    @abstractmethod
    def key_sources(self) -> list[tuple[Role, KeySource]]:
        """Read afresh, so that a replaced key needs no restart."""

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
        sources, passphrase = self.key_sources(), self.settings.passphrase
        read = (sources, passphrase and passphrase.reveal())
        if read != self._last_read[0]:
            with keyring(sources) as (gpg, keys):
                for key in keys:
                    if key.role.is_private:
                        try_passphrase(gpg, key, passphrase)
            self._last_read = (read, keys)
        return self._last_read[1]
