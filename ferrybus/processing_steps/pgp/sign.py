"""The `pgp_sign` step."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, Self

from pydantic import model_validator

from ferrybus.foundation.errors import FerrybusError, SettingError
from ferrybus.foundation.macros import expand_name
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import LocalPath, NamePattern, OneOrMany
from ferrybus.processing_steps.base import File, Output, StepContext, StepError
from ferrybus.processing_steps.pgp.keys import SIGNING
from ferrybus.processing_steps.pgp.signed_text import why_unfit_for_clear_text
from ferrybus.processing_steps.pgp.step import KeySources, PgpSettings, PgpStep, own_keys, require_own_key

_COMMANDS = {"attached": "--sign", "detached": "--detach-sign", "clear": "--clearsign"}


class PgpSignSettings(PgpSettings):
    key_file: OneOrMany[LocalPath] = []  # noqa: RUF012
    """A file with your private key; or several, with one passphrase, to sign with each while you change keys."""

    key: Secret | None = None
    """Your private key as armoured text, in place of the file."""

    mode: Literal["attached", "detached", "clear"] = "attached"
    """`attached` wraps the file in a signed message. `detached` sends it unchanged, and then its signature in a
    second file. `clear` leaves a text readable, with the signature below it."""

    armor: bool = False
    """Write ASCII text, not binary. `mode: clear` and `extension: .asc` always do."""

    compress: bool = True
    """Compress an `attached` message."""

    name: NamePattern | None = None
    """A new name for the file, before `extension` is added. A detached signature follows it."""

    extension: Literal[".pgp", ".gpg", ".asc", ".sig", "none"] | None = None
    """What is added to the name. Default: `.asc` for ASCII text, else `.pgp`, or `.sig` for a detached signature."""

    @model_validator(mode="after")
    def _can_work(self) -> Self:
        require_own_key(self.key, self.key_file)
        if self.mode == "detached" and self.extension == "none":
            raise SettingError("extension", "the signature needs a name of its own. Write .sig or .asc.")
        return self

    @property
    def is_ascii(self) -> bool:
        return self.armor or self.mode == "clear" or self.extension == ".asc"

    @property
    def ending(self) -> str:
        if self.extension:
            return "" if self.extension == "none" else self.extension
        return ".asc" if self.is_ascii else ".sig" if self.mode == "detached" else ".pgp"


class PgpSign(PgpStep):
    """Signs with OpenPGP, without encrypting."""

    settings: PgpSignSettings

    def key_sources(self) -> KeySources:
        return own_keys(SIGNING, self.settings.key, self.settings.key_file)

    def process(self, file: File, context: StepContext) -> Iterator[File | Output]:
        file = self._renamed(file, context)
        if self.settings.mode == "detached":
            yield file
        elif self.settings.mode == "clear" and (problem := why_unfit_for_clear_text(file)):
            raise StepError(f"{problem}, which a clear-text signature cannot keep. Use another 'mode'.")
        yield Output(file.name + self.settings.ending, self._signed(file, context))

    def stand_in(self, file: File, context: StepContext) -> Iterator[File | Output]:
        file = self._renamed(file, context)
        name = file.name + self.settings.ending
        if self.settings.mode == "detached":
            yield from (file, Output(name, b""))
        else:
            yield replace(file, name=name)

    def _renamed(self, file: File, context: StepContext) -> File:
        return (
            replace(file, name=expand_name(self.settings.name, context.macros))
            if self.settings.name
            else file
        )

    def _signed(self, file: File, context: StepContext) -> Iterator[bytes]:
        settings = self.settings
        with self.gpg_for(file, context) as (gpg, keys):
            for key in keys:
                key.require_alive()
            yield from gpg.stream(
                *(f"--local-user={key.fingerprint}" for key in keys),
                *(["--armor"] if settings.is_ascii else []),
                *([] if settings.compress else ["--compress-algo=none"]),
                *("--set-filename", file.name, "--output", "-", _COMMANDS[settings.mode]),
                feed=file.chunks(),
                passphrase=settings.passphrase,
            )
            if gpg.code or len(gpg.said("SIG_CREATED")) < len({key.fingerprint for key in keys}):
                raise FerrybusError(f"gpg cannot sign with {', '.join(map(str, keys))}: {gpg.complaint}")
        context.details["signed_by"] = [key.fingerprint for key in keys]
