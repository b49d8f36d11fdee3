"""The `pgp_decrypt` step."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Annotated, Self

from pydantic import Field, model_validator

from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import LocalPath, OneOrMany, Size
from ferrybus.processing_steps.base import File, Output, StepContext
from ferrybus.processing_steps.pgp.envelope import encrypted_packets
from ferrybus.processing_steps.pgp.gnupg import Gpg
from ferrybus.processing_steps.pgp.key_files import read_keys
from ferrybus.processing_steps.pgp.keys import DECRYPTION, SIGNER, Key
from ferrybus.processing_steps.pgp.plaintext import Plaintext, chunks_of
from ferrybus.processing_steps.pgp.signed_message import HEAD_SIZE, is_signed_message, read_signed_message
from ferrybus.processing_steps.pgp.step import (
    KeySources,
    PgpSettings,
    PgpStep,
    own_keys,
    require_own_key,
    without_ending,
)
from ferrybus.processing_steps.pgp.verdict import good_signer, require_decrypted, require_signer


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
        require_own_key(self.key, self.key_file)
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

    def key_sources(self) -> KeySources:
        settings = self.settings
        signers = [(SIGNER, read_keys("signers", path)) for path in settings.signers]
        return [*signers, *own_keys(DECRYPTION, settings.key, settings.key_file)]

    def process(self, file: File, context: StepContext) -> Iterator[Output]:
        """The verdict comes after the last byte. Until then the engine holds the output in a file without a name."""
        with ExitStack() as stack:
            name, content = self._open(file, context, stack)
            yield Output(name, _closing_after(content, stack.pop_all()))

    def stand_in(self, file: File, context: StepContext) -> Iterator[File]:
        yield replace(file, name=without_ending(file.name))

    def _open(self, file: File, context: StepContext, stack: ExitStack) -> tuple[str, Iterator[bytes]]:
        gpg, keys = stack.enter_context(self.gpg_for(file, context))
        plaintext = Plaintext(self.settings.max_size, context, stack)
        signers, name = [key for key in keys if key.role is SIGNER], without_ending(file.name)
        rest = stack.enter_context(closing(self._decrypted(gpg, keys, file, plaintext)))
        head = b""
        while len(head) < HEAD_SIZE and (chunk := next(rest, None)) is not None:
            head += chunk
        if not is_signed_message(head):
            return name, self._verified(chain([head], rest), gpg, signers, context)
        message, inner = plaintext.spooled(chain([head], rest)), gpg.another()
        data = plaintext.spooled(read_signed_message(inner, message, plaintext))
        if good_signer(gpg, signers) and not good_signer(inner, signers):
            # The sender vouches for a file that someone else has signed.
            return name, self._verified(chunks_of(message), gpg, signers, context)
        return without_ending(name), self._verified(chunks_of(data), inner, signers, context)

    def _decrypted(
        self, gpg: Gpg, keys: list[Key], file: File, plaintext: Plaintext
    ) -> Generator[bytes, None, None]:
        passphrase, own = self.settings.passphrase, [key for key in keys if key.role is DECRYPTION]

        def output(gpg: Gpg, *options: str) -> Generator[bytes, None, None]:
            with file.open() as reader:
                packets = encrypted_packets(reader)
                yield from gpg.stream(
                    *options, "--output", "-", "--decrypt", feed=packets, passphrase=passphrase
                )
                for _ in packets:  # a fault in what gpg left unread names the cause best
                    pass

        judge = partial(require_decrypted, gpg, own)
        return plaintext.exact(gpg, output(gpg), judge, packets=output(gpg.another(), "--unwrap"))

    def _verified(
        self, content: Iterator[bytes], gpg: Gpg, signers: list[Key], context: StepContext
    ) -> Iterator[bytes]:
        yield from content
        if not self.settings.allow_unsigned:
            context.details["signed_by"] = [require_signer(gpg, signers).fingerprint]


def _closing_after(content: Iterator[bytes], stack: ExitStack) -> Iterator[bytes]:
    with stack:
        yield from content
