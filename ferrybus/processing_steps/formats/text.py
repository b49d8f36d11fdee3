"""A file as text, and as lines."""

import io
from collections.abc import Iterable, Iterator

from ferrybus.processing_steps.base import BadContent, File
from ferrybus.processing_steps.encoding.charsets import MARKS
from ferrybus.processing_steps.encoding.decoding import TextInput
from ferrybus.processing_steps.formats.limits import MAX_RECORD, record_too_long
from ferrybus.processing_steps.signatures import what_it_is

_END_OF_FILE = "\x1a"  # which DOS and some mainframe transfers add


def head_of(file: File) -> bytes:
    with file.open() as reader:
        return reader.read(4096)


def marked_codec(head: bytes) -> str | None:
    return next((codec for codec, mark in MARKS.items() if head.startswith(mark)), None)


def open_text(file: File, encoding: str | None, default: str = "utf-8") -> TextInput:
    head = head_of(file)
    name = encoding or file.encoding or marked_codec(head) or default
    text = TextInput(file, name, setting="encoding")
    if "\0" in head.decode(text.codec, "replace"):
        hint = what_it_is(head)
        if b"[Content_Types].xml" in head or b"xl/" in head or head.startswith(b"\xd0\xcf\x11\xe0"):
            hint = "It seems to be a workbook, whose format is xlsx."
        elif b"\0" in head[:2]:
            hint = f"If it is UTF-16, set 'encoding: utf-16{'le' if head[0] else 'be'}'."
        raise BadContent(f"the file holds NUL characters, so it is not text in {name}. {hint}")
    return text


def line_blocks(pieces: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    """Some lines at a time, with the number of the first. They keep their endings: LF, CRLF or CR."""
    number, held = 1, ""
    for piece in pieces:
        lines = io.StringIO(held + piece, newline="").readlines()
        if lines and len(lines[0]) > MAX_RECORD:
            raise record_too_long(f"line {number}", "Check that the file has line endings.")
        held = lines.pop() if lines and not lines[-1].endswith("\n") else ""
        if lines:
            yield number, lines
            number += len(lines)
    if held := held.removesuffix(_END_OF_FILE):
        yield number, [held]
