"""Fixed-length records without line endings, as in a mainframe's RECFM=FB. One character is one byte."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from ferrybus.processing_steps.base import BadContent

_LINE_ENDING = re.compile("[\r\n\x85]")
_RECORDS_AT_ONCE = 256  # so that padding many short lines takes little memory


def records_to_lines(pieces: Iterable[str], length: int) -> Iterator[str]:
    held, done = "", 0
    for piece in pieces:
        text = held + piece
        if found := _LINE_ENDING.search(text):
            raise BadContent(
                f"record {done + found.start() // length + 1} holds a line ending, so the file has lines or "
                "binary fields. Remove 'from_records', or ask the sender for plain text records."
            )
        whole = len(text) // length
        held, done = text[whole * length :], done + whole
        yield "".join(f"{text[at : at + length]}\n" for at in range(0, whole * length, length))
    if held:
        raise BadContent(
            f"record {done + 1} has {len(held)} bytes, not {length}. "
            "The file is cut short, or 'from_records' is wrong."
        )


def lines_to_records(chunks: Iterable[bytes], length: int, codec: str) -> Iterator[bytes]:
    """`chunks` is text in `codec` whose lines end in LF."""
    line_feed, space = "\n".encode(codec), " ".encode(codec)
    held, done = b"", 0
    for chunk in chain(chunks, [None]):
        if chunk is None:
            chunk = line_feed if held else b""
        *lines, held = (held + chunk).split(line_feed)
        if max(map(len, [*lines, held])) > length:
            index = next(index for index, line in enumerate([*lines, held]) if len(line) > length)
            raise BadContent(
                f"line {done + index + 1} is longer than a record of {length} bytes. "
                "Shorten it, or raise 'to_records'."
            )
        done += len(lines)
        for at in range(0, len(lines), _RECORDS_AT_ONCE):
            yield b"".join([line.ljust(length, space) for line in lines[at : at + _RECORDS_AT_ONCE]])
