"""A file that was signed first, and encrypted in a second pass: its plaintext is a message again."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import BinaryIO

from ferrybus.processing_steps.base import BadContent
from ferrybus.processing_steps.pgp.envelope import without_armour
from ferrybus.processing_steps.pgp.gnupg import Gpg
from ferrybus.processing_steps.pgp.packets import (
    APPENDED,
    LITERAL,
    MARKER,
    ONE_PASS_SIGNATURE,
    PADDING,
    SIGNATURE,
    packets_in,
)
from ferrybus.processing_steps.pgp.plaintext import Chunks, Plaintext, chunks_of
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


def read_signed_message(gpg: Gpg, message: BinaryIO, plaintext: Plaintext) -> Iterator[bytes]:
    """Its data. Afterwards `gpg` tells who has signed."""
    output = partial(gpg.stream, "--output", "-", "--verify")
    if start := _CLEARTEXT.match(next(chunks_of(message))):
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
    is_at_start, lines = True, iter(partial(message.readline, 2**16), b"")
    for line in lines:
        if is_at_start and line.rstrip(PADDING) == _CLEARTEXT_END:
            if any(rest.strip(PADDING) for rest in lines):
                raise BadContent(APPENDED)
            return
        is_at_start = line.endswith(b"\n")
    raise BadContent("the signed text within has no end. Ask for it again.")
