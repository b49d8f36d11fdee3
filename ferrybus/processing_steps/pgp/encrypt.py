"""The `pgp_encrypt` step."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ferrybus.foundation.errors import FerrybusError, SettingError
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import LocalPath, OneOrMany
from ferrybus.processing_steps.base import File, Output, StepContext
from ferrybus.processing_steps.pgp.key_files import read_keys
from ferrybus.processing_steps.pgp.keys import RECIPIENT, SIGNING
from ferrybus.processing_steps.pgp.step import KeySources, PgpSettings, PgpStep


class PgpEncryptSettings(PgpSettings):
    recipients: Annotated[OneOrMany[LocalPath], Field(min_length=1)]
    """Files with public keys. The owner of each key in them can decrypt."""

    sign_key_file: LocalPath | None = None
    """A file with your private key, to sign with. Default: no signature."""

    sign_key: Secret | None = None
    """The same key as armoured text, in place of the file."""

    armor: bool = False
    """Write ASCII text, not binary."""

    compress: bool = True
    """Compress before encrypting, if the recipients' keys allow it."""

    extension: Literal[".pgp", ".gpg", ".asc", "none"] | None = None
    """What is added to the file's name. Default: `.pgp`, or `.asc` with `armor`."""

    @model_validator(mode="after")
    def _one_signing_key(self) -> Self:
        if self.sign_key and self.sign_key_file:
            raise SettingError("sign_key", "give either 'sign_key' or 'sign_key_file'.")
        if self.passphrase and not (self.sign_key or self.sign_key_file):
            raise SettingError("passphrase", "there is no key for it to open. Add 'sign_key_file'.")
        return self


class PgpEncrypt(PgpStep):
    """Encrypts with OpenPGP, and can sign."""

    settings: PgpEncryptSettings

    def key_sources(self) -> KeySources:
        sources = [(RECIPIENT, read_keys("recipients", path)) for path in self.settings.recipients]
        if own := self.settings.sign_key or self.settings.sign_key_file:
            sources.append(
                (SIGNING, read_keys("sign_key" if self.settings.sign_key else "sign_key_file", own))
            )
        return sources

    def process(self, file: File, context: StepContext) -> Iterator[Output]:
        yield Output(file.name + self._ending, self._encrypted(file, context))

    def stand_in(self, file: File, context: StepContext) -> Iterator[File]:
        yield replace(file, name=file.name + self._ending)

    @property
    def _ending(self) -> str:
        ending = self.settings.extension or (".asc" if self.settings.armor else ".pgp")
        return "" if ending == "none" else ending

    def _encrypted(self, file: File, context: StepContext) -> Iterator[bytes]:
        settings = self.settings
        with self.gpg_for(file, context) as (gpg, keys):
            for key in keys:
                key.require_alive()
            recipients = [key.fingerprint for key in keys if key.role is RECIPIENT]
            own = [key for key in keys if key.role is SIGNING]
            yield from gpg.stream(
                *(f"--recipient={each}" for each in recipients),
                *(f"--local-user={key.fingerprint}" for key in own),
                *(["--sign"] if own else []),
                *(["--armor"] if settings.armor else []),
                *([] if settings.compress else ["--compress-algo=none"]),
                *("--set-filename", file.name, "--output", "-", "--encrypt"),
                feed=file.chunks(),
                passphrase=settings.passphrase,
            )
            if gpg.code or not gpg.said("END_ENCRYPTION") or len(gpg.said("SIG_CREATED")) < len(own):
                raise FerrybusError(f"gpg cannot encrypt with {', '.join(map(str, keys))}: {gpg.complaint}")
        context.details.update(recipients=recipients, signed_by=[key.fingerprint for key in own])
