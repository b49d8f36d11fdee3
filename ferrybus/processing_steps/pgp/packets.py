"""OpenPGP's packets (RFC 9580, section 4), and the data within a message that is not encrypted (section 10.3)."""

import bz2
import io
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ferrybus.processing_steps.base import CHUNK_SIZE, BadContent

SIGNATURE, ONE_PASS_SIGNATURE, COMPRESSED, MARKER, LITERAL = 2, 4, 8, 10, 11
PADDING = b" \t\r\n\0\x1a"  # as editors and systems with fixed records add it
CUT_SHORT = "the message is truncated. Ask for it again; if it was taken while being written, use a marker."
APPENDED = "other data or a second message follows the message. Ask for one message in each file."
NO_MESSAGE = "the file does not start as an OpenPGP message. Check 'match', and that it was sent as binary."
_DAMAGED = "the message's compressed data is damaged. Ask for it again."
_DECOMPRESSORS = {
    b"\1": partial(zlib.decompressobj, -15),
    b"\2": zlib.decompressobj,
    b"\3": bz2.BZ2Decompressor,
}
_MOST_LAYERS, _MOST_PACKETS = 4, 1000

Limit = Callable[[Iterator[bytes]], Iterator[bytes]]
"""Stands between a decompressor and its reader, since a small packet can unpack without end."""


class Bytes:
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._chunk = chunks, io.BytesIO()

    def pieces(self, size: int) -> Iterator[bytes]:
        while size:
            if piece := self._chunk.read(size):
                size -= len(piece)
                yield piece
            elif (chunk := next(self._chunks, None)) is None:
                raise BadContent(CUT_SHORT)
            else:
                self._chunk = io.BytesIO(chunk)

    def take(self, size: int) -> bytes:
        return b"".join(self.pieces(size))

    def next_byte(self) -> bytes:
        """Empty at the end."""
        while not (byte := self._chunk.read(1)) and (chunk := next(self._chunks, None)) is not None:
            self._chunk = io.BytesIO(chunk)
        return byte

    def rest(self) -> Iterator[bytes]:
        yield self._chunk.read()
        yield from self._chunks


def tag_of(first: bytes) -> int | None:
    """None unless a packet can start with this byte."""
    if first[0] < 0x80:
        return None
    return first[0] & 0x3F if first[0] & 0x40 else first[0] >> 2 & 0x0F


def length_of(first: int, source: Bytes) -> tuple[bytes, int, bool]:
    """As it is written, its value, and whether another part follows."""
    if not first & 0x40:
        if first & 3 == 3:
            raise BadContent(NO_MESSAGE)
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


def packets_in(chunks: Iterator[bytes], limit: Limit, layers: int = 0) -> Iterator[tuple[int, Bytes]]:
    """The tag and body of each packet. A compressed one gives those within it."""
    source = Bytes(chunks)
    for _ in range(_MOST_PACKETS):
        first = source.next_byte()
        if not first or (tag := tag_of(first)) is None:
            if first.strip(PADDING) or any(chunk.strip(PADDING) for chunk in source.rest()):
                break
            return
        body = Bytes(_body(first, source))
        if tag == COMPRESSED and layers < _MOST_LAYERS:
            yield from packets_in(limit(_decompressed(body)), limit, layers + 1)
            layers = _MOST_LAYERS  # a message has one at most
        else:
            yield tag, body
        for _ in body.rest():
            pass
    raise BadContent(APPENDED)


def literal_data(chunks: Iterator[bytes], limit: Limit) -> Iterator[bytes]:
    """The data of a message, byte for byte. Raises BadContent, perhaps only at the end, if there is anything else."""
    has_data, signatures_due = False, 0
    for tag, body in packets_in(chunks, limit):
        if tag == LITERAL and not has_data:
            has_data = True
            body.take(body.take(2)[1] + 4)  # the format, the name's length, the name and the time
            yield from body.rest()
        elif tag == ONE_PASS_SIGNATURE:
            signatures_due += 1
        elif tag == SIGNATURE:
            signatures_due -= has_data
        elif tag != MARKER:
            raise BadContent(APPENDED)
    if not has_data or signatures_due > 0:
        raise BadContent(CUT_SHORT)


def _body(first: bytes, source: Bytes) -> Iterator[bytes]:
    if first[0] & 0x43 == 3:  # the old form without a length
        yield from source.rest()
        return
    is_partial = True
    while is_partial:
        _, size, is_partial = length_of(first[0], source)
        yield from source.pieces(size)


def _decompressed(body: Bytes) -> Iterator[bytes]:
    if (algorithm := body.take(1)) == b"\0":
        yield from body.rest()
        return
    if algorithm not in _DECOMPRESSORS:
        raise BadContent(_DAMAGED)
    decompressor: Any = _DECOMPRESSORS[algorithm]()  # type: ignore[operator]
    for chunk in body.rest():
        while not decompressor.eof:
            try:
                piece = decompressor.decompress(chunk, CHUNK_SIZE)
            except (zlib.error, OSError):
                raise BadContent(_DAMAGED) from None
            chunk = getattr(decompressor, "unconsumed_tail", b"")  # bz2 keeps its own
            if not piece:
                break
            yield piece
        if decompressor.eof and (decompressor.unused_data + chunk).strip(PADDING):
            raise BadContent(APPENDED)
