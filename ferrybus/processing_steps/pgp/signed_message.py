"""A message that is signed but not encrypted. It may be a file, or the plaintext of an encrypted message."""

import io
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import BinaryIO

from ferrybus.processing_steps.base import BadContent
from ferrybus.processing_steps.pgp.envelope import (
    ENCRYPTED,
    NOT_ENCRYPTED,
    detached_signatures,
    without_armour,
)
from ferrybus.processing_steps.pgp.gnupg import Gpg
from ferrybus.processing_steps.pgp.packets import (
    APPENDED,
    LITERAL,
    MARKER,
    ONE_PASS_SIGNATURE,
    PADDING,
    SIGNATURE,
    packets_in,
    tag_of,
)
from ferrybus.processing_steps.pgp.plaintext import Chunks, Plaintext, chunks_of
from ferrybus.processing_steps.pgp.signed_text import require_short_lines
from ferrybus.processing_steps.pgp.verdict import require_unwrapped

HEAD_SIZE = 2**20 + 2**19  # bzip2 gives nothing before it has a whole block, and armour adds a third
_CHUNKS_OF_HEAD = 64
_CLEARTEXT = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?=-----BEGIN PGP SIGNED MESSAGE-----)")
_CLEARTEXT_END = b"-----END PGP SIGNATURE-----"
# So that no ordinary file passes for a packet: the version and what is signed, or the usual 13 bytes.
_ONE_PASS_START = re.compile(rb"[\x03\x06][\x00\x01]|.{13}\Z", re.S)
_SIGNATURE_START = re.compile(rb"[\x02\x03]\x05|[\x04-\x06][\x00\x01]")


def is_signed_message(head: bytes) -> bool:
    """A detached signature, a key and an encrypted message are not: they are files like any other."""
    if _CLEARTEXT.match(head):
        return True
    is_signed = False
    with suppress(BadContent):
        for tag, body in packets_in(
            without_armour(io.BytesIO(head)), lambda chunks: islice(chunks, _CHUNKS_OF_HEAD)
        ):
            if tag == LITERAL:
                return is_signed
            start = {ONE_PASS_SIGNATURE: _ONE_PASS_START, SIGNATURE: _SIGNATURE_START}.get(tag)
            if start and start.match(b"".join(body.rest())):
                is_signed = True
            elif tag != MARKER:
                break
    return False


def require_signed_message(message: BinaryIO) -> None:
    """Says what else it is. One that only starts like a signed message is left for `read_signed_message` to fault."""
    if _CLEARTEXT.match(head := message.read(HEAD_SIZE)):
        return
    if head.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) and _CLEARTEXT.match(head[2:1000].replace(b"\0", b"")):
        raise BadContent("the signed text was saved as UTF-16. Ask for it as gpg wrote it, with --output.")
    message.seek(0)
    start = next(filter(None, without_armour(message)), b"\0")
    if tag_of(start) in ENCRYPTED:
        raise BadContent("the file seems to be encrypted. Use 'pgp_decrypt', which verifies too.")
    if detached_signatures(io.BytesIO(head)):
        raise BadContent(
            "this is a detached signature. Name its ending in the step's 'signature', as in '.sig'."
        )
    if tag_of(start) not in (*NOT_ENCRYPTED, MARKER):
        raise BadContent(
            "the file does not start as a signed OpenPGP message. If its signature comes in another file, "
            "name that in the step's 'signature'."
        )


def read_signed_message(gpg: Gpg, message: BinaryIO, plaintext: Plaintext) -> Chunks:
    """Its data. Afterwards `gpg` tells who has signed."""
    output = partial(gpg.stream, "--output", "-", "--verify")
    if start := _CLEARTEXT.match(next(chunks_of(message))):
        require_short_lines(message)
        _require_nothing_after_signature(message)
        yield from plaintext.limited(output(feed=chunks_of(message, start.end())))
        require_unwrapped(gpg)
        return

    def packets() -> Chunks:
        message.seek(0)
        yield from without_armour(message)

    for _ in plaintext.data_in(packets()):  # gpg passes over some things that follow a message
        pass
    yield from plaintext.exact(gpg, output(feed=packets()), partial(require_unwrapped, gpg), packets())


def _require_nothing_after_signature(message: BinaryIO) -> None:
    message.seek(0)
    for line in message:
        if line.rstrip(PADDING) == _CLEARTEXT_END:
            if any(rest.strip(PADDING) for rest in message):
                raise BadContent(APPENDED)
            return
    raise BadContent("the signed text has no end, or its lines end in CR alone. Ask for it again.")
