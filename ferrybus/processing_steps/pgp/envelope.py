"""The outside of a message (RFC 9580, sections 4.2, 6.2 and 10.3): session keys, one protected packet, no more.

gpg passes over some things that stand around a message, and a file must not count as verified when a part of it is not.
"""

import binascii
import codecs
import io
import re
from collections.abc import Iterator
from typing import BinaryIO

from ferrybus.processing_steps.base import CHUNK_SIZE, BadContent

_FOR_A_KEY, _FOR_A_PASSWORD, _UNPROTECTED, _MARKER = 1, 3, 9, 10
_PROTECTED = (18, 20)  # the second is GnuPG's OCB packet
_NOT_ENCRYPTED = (2, 4, 8, 11)  # signatures, compressed and literal data
_MOST_SESSION_KEYS = 1000
_PADDING = b" \t\r\n\0\x1a"  # as editors and systems with fixed records add it
_START = re.compile(rb"\s*-----BEGIN PGP (MESSAGE|SIGNED MESSAGE)-----\s*?[\r\n]")
_HEADERS = re.compile(rb"(?:\s*[\w-]+:[^\r\n]*)*")
_END = re.compile(rb"={0,2}(?:=[A-Za-z0-9+/]{4})?-----ENDPGPMESSAGE-----")
_CUT_SHORT = "the message is truncated. Ask for it again; if it was taken while being written, use a marker."
_APPENDED = "other data or a second message follows the message. Ask for one message in each file."
_IN_THE_CLEAR = "the message is not encrypted, though it may be signed. Ask the sender to encrypt it."
_NO_MESSAGE = "the file does not start as an OpenPGP message. Check 'match', and that it was sent as binary."
_BAD_ARMOUR = "the message's armour is damaged. Ask for it again."


def encrypted_packets(file: BinaryIO) -> Iterator[bytes]:
    """The message in binary. Raises BadContent, perhaps only at the end, unless it is all that the file holds."""
    source = _Bytes(_without_armour(file))
    is_for_a_key = False
    for _ in range(_MOST_SESSION_KEYS):
        first = source.take(1)
        tag = first[0] & 0x3F if first[0] & 0x40 else first[0] >> 2 & 0x0F
        if first[0] < 0x80 or tag not in (_FOR_A_KEY, _FOR_A_PASSWORD, _MARKER, *_PROTECTED):
            raise BadContent(_why_refused(tag) if first[0] & 0x80 else _NO_MESSAGE)
        if tag in _PROTECTED and not is_for_a_key:
            raise BadContent(
                "the message is encrypted with a password. Ask the sender to use your public key."
            )
        is_for_a_key |= tag == _FOR_A_KEY
        for piece in _packet(first, source):
            if tag not in (_FOR_A_PASSWORD, _MARKER):  # or gpg would try the key's passphrase on it
                yield piece
        if tag in _PROTECTED:
            if any(chunk.strip(_PADDING) for chunk in source.rest()):
                raise BadContent(_APPENDED)
            return
    raise BadContent(f"the message has {_MOST_SESSION_KEYS} recipients or more. Ask for one with fewer.")


def _why_refused(tag: int) -> str:
    if tag == _UNPROTECTED:
        return (
            "the message has no integrity protection (MDC), so it may have been altered. "
            "Ask the sender to switch that on."
        )
    return _IN_THE_CLEAR if tag in _NOT_ENCRYPTED else _NO_MESSAGE


class _Bytes:
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._chunk = chunks, io.BytesIO()

    def pieces(self, size: int) -> Iterator[bytes]:
        while size:
            if piece := self._chunk.read(size):
                size -= len(piece)
                yield piece
            elif (chunk := next(self._chunks, None)) is None:
                raise BadContent(_CUT_SHORT)
            else:
                self._chunk = io.BytesIO(chunk)

    def take(self, size: int) -> bytes:
        return b"".join(self.pieces(size))

    def rest(self) -> Iterator[bytes]:
        yield self._chunk.read()
        yield from self._chunks


def _packet(first: bytes, source: _Bytes) -> Iterator[bytes]:
    gathered, is_partial = bytearray(first), True
    while is_partial:
        written, size, is_partial = _length(first[0], source)
        gathered += written
        for piece in source.pieces(size):
            gathered += piece
            if len(gathered) >= CHUNK_SIZE:
                yield bytes(gathered)
                gathered.clear()
    yield bytes(gathered)


def _length(first: int, source: _Bytes) -> tuple[bytes, int, bool]:
    """As it is written, its value, and whether another part follows."""
    if not first & 0x40:
        if first & 3 == 3:
            raise BadContent(_NO_MESSAGE)
        written = source.take(1 << (first & 3))
        return written, int.from_bytes(written), False
    written = source.take(1)
    if written[0] < 192:
        return written, written[0], False
    if written[0] < 224:
        written += source.take(1)
        return written, int.from_bytes(written) - (192 << 8) + 192, False
    if written[0] < 255:
        return written, 1 << (written[0] & 0x1F), True
    written += source.take(4)
    return written, int.from_bytes(written[1:]), False


def _without_armour(file: BinaryIO) -> Iterator[bytes]:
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
    elif start[1] != b"MESSAGE":
        raise BadContent(_IN_THE_CLEAR)
    else:
        try:
            yield from _decoded(_HEADERS.sub(b"", head[start.end() :], count=1), chunks)
        except binascii.Error:
            raise BadContent(_BAD_ARMOUR) from None


def _decoded(head: bytes, chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The checksum is passed over, as the standard asks: the message's own protection is stronger."""
    text = head.translate(None, _PADDING)
    while b"=" not in text and b"-" not in text:
        whole = len(text) // 4 * 4
        yield binascii.a2b_base64(text[:whole], strict_mode=True)
        if (chunk := next(chunks, None)) is None:
            raise BadContent(_CUT_SHORT)
        text = text[whole:] + chunk.translate(None, _PADDING)
    at = min(found for found in (text.find(b"="), text.find(b"-")) if found >= 0)
    body, tail = text[:at], text[at:]
    while len(tail) < 100 and (chunk := next(chunks, None)) is not None:  # longer than any ending
        tail += chunk.translate(None, _PADDING)
    if not (end := _END.match(tail[:100])):
        raise BadContent(_CUT_SHORT if len(tail) < 30 else _BAD_ARMOUR)
    if end.end() < len(tail):
        raise BadContent(_APPENDED)
    yield binascii.a2b_base64(body + b"=" * (-len(body) % 4), strict_mode=True)
