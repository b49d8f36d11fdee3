"""The outside of a message (RFC 9580, sections 4.2, 6.2 and 10.3): session keys, one protected packet, no more.

gpg passes over some things that stand around a message, and a file must not count as verified when a part of it is not.
"""

import binascii
import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from ferrybus.processing_steps.base import CHUNK_SIZE, BadContent
from ferrybus.processing_steps.pgp.packets import (
    APPENDED,
    COMPRESSED,
    CUT_SHORT,
    LITERAL,
    MARKER,
    NO_MESSAGE,
    ONE_PASS_SIGNATURE,
    PADDING,
    SIGNATURE,
    Bytes,
    length_of,
    tag_of,
)

_FOR_A_KEY, _FOR_A_PASSWORD, _UNPROTECTED = 1, 3, 9
_PROTECTED = (18, 20)  # the second is GnuPG's OCB packet
ENCRYPTED = (_FOR_A_KEY, _FOR_A_PASSWORD, _UNPROTECTED, *_PROTECTED)
NOT_ENCRYPTED = (SIGNATURE, ONE_PASS_SIGNATURE, COMPRESSED, LITERAL)
_MOST_SESSION_KEYS = 1000
_START = re.compile(rb"\s*-----BEGIN PGP (MESSAGE|SIGNATURE|SIGNED MESSAGE)-----\s*?[\r\n]")
_HEADERS = re.compile(rb"(?:\s*[\w-]+:[^\r\n]*)*")
_END = re.compile(rb"={0,2}(?:=[A-Za-z0-9+/]{4})?-----ENDPGP(?:MESSAGE|SIGNATURE)-----")
_IN_THE_CLEAR = "the message is not encrypted, though it may be signed. Ask the sender to encrypt it."
_BAD_ARMOUR = "the message's armour is damaged. Ask for it again."


def encrypted_packets(file: BinaryIO) -> Iterator[bytes]:
    """The message in binary. Raises BadContent, perhaps only at the end, unless it is all that the file holds."""
    source = Bytes(without_armour(file))
    is_for_a_key = False
    for _ in range(_MOST_SESSION_KEYS):
        first = source.take(1)
        if (tag := tag_of(first)) not in (_FOR_A_KEY, _FOR_A_PASSWORD, MARKER, *_PROTECTED):
            raise BadContent(_why_refused(tag))
        if tag in _PROTECTED and not is_for_a_key:
            raise BadContent(
                "the message is encrypted with a password. Ask the sender to use your public key."
            )
        is_for_a_key |= tag == _FOR_A_KEY
        for piece in _packet(first, source):
            if tag not in (_FOR_A_PASSWORD, MARKER):  # or gpg would try the key's passphrase on it
                yield piece
        if tag in _PROTECTED:
            if any(chunk.strip(PADDING) for chunk in source.rest()):
                raise BadContent(APPENDED)
            return
    raise BadContent(f"the message has {_MOST_SESSION_KEYS} recipients or more. Ask for one with fewer.")


def detached_signatures(file: BinaryIO) -> bytes:
    """In binary. Empty unless the file holds whole signatures and nothing else."""
    source, signatures = Bytes(without_armour(file)), bytearray()
    with suppress(BadContent):
        while (first := source.next_byte()) and tag_of(first) == SIGNATURE:
            signatures += b"".join(_packet(first, source))
        if not (first.strip(PADDING) or any(chunk.strip(PADDING) for chunk in source.rest())):
            return bytes(signatures)
    return b""


def _why_refused(tag: int | None) -> str:
    if tag == _UNPROTECTED:
        return (
            "the message has no integrity protection (MDC), so it may have been altered. "
            "Ask the sender to switch that on."
        )
    return _IN_THE_CLEAR if tag in NOT_ENCRYPTED else NO_MESSAGE


def _packet(first: bytes, source: Bytes) -> Iterator[bytes]:
    gathered, is_partial = bytearray(first), True
    while is_partial:
        written, size, is_partial = length_of(first[0], source)
        gathered += written
        for piece in source.pieces(size):
            gathered += piece
            if len(gathered) >= CHUNK_SIZE:
                yield bytes(gathered)
                gathered.clear()
    yield bytes(gathered)


def without_armour(file: BinaryIO) -> Iterator[bytes]:
    chunks = iter(lambda: file.read(CHUNK_SIZE), b"")
    head = next(chunks, b"")
    if not head:
        raise BadContent("the file is empty. Ask for it again.")
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # as PowerShell's > writes armour
        head, chunks = head[2:].replace(b"\0", b""), (chunk.replace(b"\0", b"") for chunk in chunks)
    head = head.removeprefix(codecs.BOM_UTF8)
    if not (start := _START.match(head)):
        yield head
        yield from chunks
    elif start[1] == b"SIGNED MESSAGE":
        raise BadContent(_IN_THE_CLEAR)
    else:
        try:
            yield from _decoded(_HEADERS.sub(b"", head[start.end() :], count=1), chunks)
        except binascii.Error:
            raise BadContent(_BAD_ARMOUR) from None


def _decoded(head: bytes, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The checksum is passed over, as the standard asks: the message's own protection is stronger."""
    text = head.translate(None, PADDING)
    while b"=" not in text and b"-" not in text:
        whole = len(text) // 4 * 4
        yield binascii.a2b_base64(text[:whole], strict_mode=True)
        if (chunk := next(chunks, None)) is None:
            raise BadContent(CUT_SHORT)
        text = text[whole:] + chunk.translate(None, PADDING)
    at = min(found for found in (text.find(b"="), text.find(b"-")) if found >= 0)
    body, tail = text[:at], text[at:]
    while len(tail) < 100 and (chunk := next(chunks, None)) is not None:  # longer than any ending
        tail += chunk.translate(None, PADDING)
    if not (end := _END.match(tail[:100])):
        raise BadContent(CUT_SHORT if len(tail) < 30 else _BAD_ARMOUR)
    if end.end() < len(tail):
        raise BadContent(APPENDED)
    yield binascii.a2b_base64(body + b"=" * (-len(body) % 4), strict_mode=True)
