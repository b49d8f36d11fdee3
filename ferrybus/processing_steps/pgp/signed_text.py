"""What a signature of text leaves out (RFC 9580, sections 5.2.1.2 and 7)."""

from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

from ferrybus.processing_steps.base import BadContent, File

# gpg cuts a longer line short, and then signs or verifies only what is left.
_LONGEST_LINE = 19_990


def why_unfit_for_clear_text(file: File) -> str:
    """Empty if the receiver would get every line as it is."""
    with file.open() as reader:
        for number, line in _numbered_lines(reader):
            if len(line) + len(b"- ") * line.startswith((b"-", b"From ")) > _LONGEST_LINE:  # with its escape
                return f"line {number:,} has over {_LONGEST_LINE:,} bytes"
            if b"\0" in line:
                return f"line {number:,} has a NUL byte, as binary files and UTF-16 do"
            if line.removesuffix(b"\r\n").removesuffix(b"\n").endswith((b" ", b"\t", b"\r")):
                return f"line {number:,} ends in a space, a tab or a lone CR"
    return ""


def require_short_lines(text: BinaryIO) -> None:
    text.seek(0)
    for number, line in _numbered_lines(text):
        if len(line) > _LONGEST_LINE:
            raise BadContent(
                f"line {number:,} has over {_LONGEST_LINE:,} bytes, so a signature of text cannot vouch for it. "
                "Ask the sender to sign in binary mode."
            )


def _numbered_lines(text: BinaryIO) -> Iterator[tuple[int, bytes]]:
    return enumerate(iter(partial(text.readline, _LONGEST_LINE + 1), b""), start=1)
