"""The `pgp_verify` step."""

import base64
import io
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.settings import LocalPath, NamePattern, OneOrMany, Settings, Size
from ferrybus.processing_steps.base import BadContent, File, Output, StepContext
from ferrybus.processing_steps.checksums import one_for_each_file
from ferrybus.processing_steps.pgp.envelope import detached_signatures
from ferrybus.processing_steps.pgp.key_files import read_keys
from ferrybus.processing_steps.pgp.keys import SIGNER
from ferrybus.processing_steps.pgp.plaintext import Plaintext
from ferrybus.processing_steps.pgp.signed_message import read_signed_message, require_signed_message
from ferrybus.processing_steps.pgp.signed_text import require_short_lines
from ferrybus.processing_steps.pgp.step import KeySources, PgpStep, without_ending
from ferrybus.processing_steps.pgp.verdict import is_signed_as_text, require_checked, require_signer


def _ending_as_pattern(given: object) -> object:
    is_ending = isinstance(given, str) and given.startswith(".") and not {*given} & {"*", "%"}
    return f"%SourceFileName%%SourceFileExtension%{given}" if is_ending else given


SignatureName = Annotated[NamePattern, BeforeValidator(_ending_as_pattern), AfterValidator(one_for_each_file)]


class PgpVerifySettings(Settings):
    signers: Annotated[OneOrMany[LocalPath], Field(min_length=1)]
    """Files with the sender's public keys. A file must be signed by one of them."""

    signature: SignatureName | None = None
    """The detached signature beside each source file: `.sig` for a.csv.sig, or `*.sig` for a.sig. A file waits
    until it has come. Default: the file itself is a signed message or a clear-signed text."""

    max_size: Annotated[Size, Field(gt=0)] = Field(default="2GiB", validate_default=True)
    """A signed message fails as soon as it unpacks to more than this."""


class PgpVerify(PgpStep):
    """Verifies an OpenPGP signature, and passes on what was signed."""

    settings: PgpVerifySettings
    checksum_kind = "signature"

    @property
    def checksum_file(self) -> str | None:
        return self.settings.signature

    def key_sources(self) -> KeySources:
        return [(SIGNER, read_keys("signers", path)) for path in self.settings.signers]

    def process(self, file: File, context: StepContext) -> Iterator[File | Output]:
        if self.settings.signature:
            self._require_detached(file, context)
            yield file
        else:
            yield Output(without_ending(file.name, ".sig"), self._unwrapped(file, context))

    def stand_in(self, file: File, context: StepContext) -> Iterator[File]:
        yield file if self.settings.signature else replace(file, name=without_ending(file.name, ".sig"))

    def _unwrapped(self, file: File, context: StepContext) -> Iterator[bytes]:
        """The verdict comes after the last byte. Until then the engine holds the output in a file without a name."""
        with file.open() as message, self.gpg_for(file, context) as (gpg, signers), ExitStack() as stack:
            require_signed_message(message)
            plaintext = Plaintext(self.settings.max_size, context, stack)
            with closing(read_signed_message(gpg, message, plaintext)) as content:
                yield from content
            context.details["signed_by"] = [require_signer(gpg, signers).fingerprint]

    def _require_detached(self, file: File, context: StepContext) -> None:
        if not ((beside := context.checksum) and (beside.signature or beside.problem)):
            raise FerrybusError(
                "'signature' needs a file that came from a folder, with its signature beside it."
            )
        if beside.problem:
            raise BadContent(f"{beside.file_name} {beside.problem}.")
        if not (packets := detached_signatures(io.BytesIO(base64.b64decode(beside.signature)))):
            raise BadContent(
                f"{beside.file_name} is not a whole detached OpenPGP signature. "
                "Ask the sender for one from `gpg --detach-sign`, sent as binary."
            )
        with (
            self.gpg_for(file, context) as (gpg, signers),
            tempfile.NamedTemporaryFile(dir=gpg.home.folder) as signature,
        ):
            signature.write(packets)
            signature.flush()
            for _ in gpg.stream("--verify", signature.name, "-", feed=file.chunks()):
                pass
            if is_signed_as_text(gpg):
                with file.open() as text:
                    require_short_lines(text)
            require_checked(gpg, beside.file_name)
            context.details["signed_by"] = [require_signer(gpg, signers, "the file").fingerprint]
        context.details["signature"] = beside.file_name
