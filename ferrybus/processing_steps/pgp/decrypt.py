"""The `pgp_decrypt` step."""

from collections.abc import Iterator
from contextlib import closing
from typing import Annotated, Self

from pydantic import Field, model_validator

from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.names import split_extension
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import LocalPath, OneOrMany, Size
from ferrybus.foundation.text import byte_size
from ferrybus.processing_steps.base import File, Output, StepContext, StepError
from ferrybus.processing_steps.pgp.envelope import encrypted_packets
from ferrybus.processing_steps.pgp.gnupg import Gpg
from ferrybus.processing_steps.pgp.key_files import KeySource, read_keys
from ferrybus.processing_steps.pgp.keys import DECRYPTION, SIGNER, Role, keyring, try_passphrase
from ferrybus.processing_steps.pgp.step import PgpSettings, PgpStep
from ferrybus.processing_steps.pgp.verdict import require_decrypted, require_signer

_ENDINGS = (".pgp", ".gpg", ".asc")


class PgpDecryptSettings(PgpSettings):
    key_file: OneOrMany[LocalPath] = []  # noqa: RUF012
    """A file with your private key; or several, with one passphrase, while you change keys."""

    key: Secret | None = None
    """Your private key as armoured text, in place of the file."""

    signers: OneOrMany[LocalPath] = []  # noqa: RUF012
    """Files with the sender's public keys. A message must be signed by one of them."""

    allow_unsigned: bool = False
    """Check no signature, in place of `signers`. Anyone who has your public key can then make a file that passes."""

    max_size: Annotated[Size, Field(gt=0)] = Field(default="2GiB", validate_default=True)
    """A message fails as soon as it unpacks to more than this."""

    @model_validator(mode="after")
    def _keys_are_named(self) -> Self:
        if bool(self.key) == bool(self.key_file):
            raise SettingError("key_file", "give your private key as either 'key_file' or 'key'.")
        if self.signers and self.allow_unsigned:
            raise SettingError(
                "allow_unsigned", "with this, 'signers' would prove nothing. Remove one of them."
            )
        if not (self.signers or self.allow_unsigned):
            raise SettingError(
                "signers",
                "name the sender's public key in 'signers'. If the sender cannot sign, set 'allow_unsigned: true'.",
            )
        return self


class PgpDecrypt(PgpStep):
    """Decrypts an OpenPGP message, and verifies who signed it."""

    settings: PgpDecryptSettings

    def key_sources(self) -> list[tuple[Role, KeySource]]:
        settings = self.settings
        own = [read_keys("key", settings.key)] if settings.key else []
        own += [read_keys("key_file", path) for path in settings.key_file]
        signers = [(SIGNER, read_keys("signers", path)) for path in settings.signers]
        return [*signers, *((DECRYPTION, each) for each in own)]

    def process(self, file: File, context: StepContext) -> Iterator[Output]:
        stem, ending = split_extension(file.name)
        name = stem if ending.lower() in _ENDINGS and stem.strip(".") else file.name
        yield Output(name, self._verified(file, context))

    def _verified(self, file: File, context: StepContext) -> Iterator[bytes]:
        """The verdict comes after the last byte. Until then the engine holds the output in a file without a name."""
        with keyring(self.key_sources(), context.check_stop) as (gpg, keys), file.open() as reader:
            packets = encrypted_packets(reader)
            yield from self._decrypted(gpg, packets)
            own = [key for key in keys if key.role is DECRYPTION]
            for _ in packets:  # a fault in what gpg left unread names the cause best
                pass
            try:
                require_decrypted(gpg, own)
            except StepError:
                for key in () if gpg.said("DECRYPTION_KEY") else own:
                    try_passphrase(gpg, key, self.settings.passphrase)
                raise
            if not self.settings.allow_unsigned:
                signer = require_signer(gpg, [key for key in keys if key.role is SIGNER])
                context.details["signed_by"] = [signer.fingerprint]

    def _decrypted(self, gpg: Gpg, packets: Iterator[bytes]) -> Iterator[bytes]:
        room = self.settings.max_size
        output = gpg.stream("--output", "-", "--decrypt", feed=packets, passphrase=self.settings.passphrase)
        with closing(output):
            for chunk in output:
                if (room := room - len(chunk)) < 0:
                    raise StepError(
                        f"the message unpacks to more than {byte_size(self.settings.max_size)}. "
                        "Raise the step's 'max_size' if that is expected."
                    )
                yield chunk
