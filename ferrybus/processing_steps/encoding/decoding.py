"""Reading a file strictly in the encoding that the configuration names."""

import codecs
import io
from collections.abc import Callable, Iterator

from ferrybus.foundation.text import printable
from ferrybus.processing_steps.base import CHUNK_SIZE, BadContent, File, StepError
from ferrybus.processing_steps.encoding.charsets import MARKS, WITHOUT_ORDER, find_charset, label
from ferrybus.processing_steps.encoding.declarations import declared_names
from ferrybus.processing_steps.encoding.detection import hint_for

# One of each family in which an XML declaration can be written.
_FAMILIES = {"utf-8": "an ASCII-based encoding", "cp037": "EBCDIC"} | {
    codec: label(codec, marked=False) for codec in MARKS if codec != "utf-8"
}


class TextInput:
    """Raises StepError if the file's mark, or the step before, contradicts `name`, which `setting` holds."""

    def __init__(self, file: File, name: str, setting: str = "from") -> None:
        self._setting = setting
        self._file = file
        self._name = name
        self._charset = find_charset(name)
        with file.open() as reader:
            head = reader.read(CHUNK_SIZE)
        self.codec = self._settle_codec(head)
        self._head = head.removeprefix(MARKS.get(self.codec, b""))
        self._start = len(head) - len(self._head)

    def _settle_codec(self, head: bytes) -> str:
        codec = self._charset.codec
        if written := self._file.encoding:
            written = find_charset(written).codec
            if not self._charset.agrees_with(written):
                raise StepError(
                    f"the step before wrote this file in {written}, but '{self._setting}' is {self._name}. "
                    f"Set '{self._setting}: {written}', or change that step."
                )
            codec = written if codec in WITHOUT_ORDER else codec
        marks = [marked for marked, mark in MARKS.items() if head.startswith(mark)]
        if fitting := [marked for marked in marks if marked.startswith(codec)]:
            return fitting[0]
        if marks:
            raise BadContent(
                f"the file starts with the byte-order mark of {marks[0]}, but '{self._setting}' is {self._name}. "
                f"Set '{self._setting}: {marks[0]}', or have the file saved as {self._name}."
            )
        if codec in WITHOUT_ORDER and head:
            raise StepError(
                f"the file has no byte-order mark, and '{self._setting}: {self._name}' does not give the order. "
                f"Write {codec}le or {codec}be."
            )
        return find_charset(codec).ordered

    def check_declaration(self) -> None:
        # Leniently, because a contradiction is the better explanation of any bad byte.
        head = self._head.decode(self.codec, "replace")
        for codec, family in _FAMILIES.items():
            if self._head.startswith("<?xml".encode(codec)) and not head.startswith("<?xml"):
                raise BadContent(
                    f"the file's XML declaration is written in {family}, but 'from' is {self._name}. "
                    "Set 'from' to the file's encoding."
                )
        for declared in declared_names(head):
            try:
                agrees = find_charset(declared).agrees_with(self.codec)
            except ValueError:
                agrees = False
            if not agrees:
                raise BadContent(
                    f"the file says that it is in '{printable(declared[:40])}', but 'from' is {self._name}. "
                    "Change 'from' or, if the file is wrong, set 'wrong_declaration: correct'."
                )

    def pieces(self) -> Iterator[str]:
        """The text, without its mark."""
        return (piece for _, piece in self._decode("strict"))

    def error_where(self, find: Callable[[str], int], problem: str) -> BadContent:
        """An error that points at the first place in the file for which `find` gives an index, not -1."""
        for start, piece in self._decode("strict"):
            if (index := find(piece)) >= 0:
                before = piece[:index].encode(self.codec, "replace")
                return self._error_at(start + len(before), problem)
        return BadContent(problem)

    def _decode(self, errors: str, end: int | None = None) -> Iterator[tuple[int, str]]:
        """Each piece, with the offset of its first byte."""
        decoder = codecs.getincrementaldecoder(self.codec)(errors)
        with self._file.open() as reader:
            position = reader.seek(self._start)
            while True:
                start = position - len(decoder.getstate()[0])
                chunk = reader.read(CHUNK_SIZE if end is None else min(CHUNK_SIZE, end - position))
                position += len(chunk)
                try:
                    piece = decoder.decode(chunk, final=not chunk)
                except UnicodeDecodeError as error:
                    found = error.object[error.start : error.end].hex(" ").upper()
                    problem = (
                        f"the file is not valid {self._name} (it has {found}). "
                        f"Check the setting '{self._setting}'."
                    )
                    if not chunk:
                        problem = f"the file ends within a character. It is cut short, or '{self._setting}' is wrong."
                    else:
                        problem += hint_for(chunk, [self.codec])
                    raise self._error_at(start + error.start, problem) from None
                yield start, piece
                if not chunk:
                    return

    def _error_at(self, offset: int, problem: str) -> BadContent:
        """Lines are counted by reading again, so that good files do not pay for it."""
        line = 1
        to_line_feeds = io.IncrementalNewlineDecoder(None, translate=True)
        for _, piece in self._decode("ignore", end=offset):
            line += to_line_feeds.decode(piece.replace("\x85", "\n")).count("\n")
        line += len(to_line_feeds.decode("", final=True))
        return BadContent(f"line {line}, byte offset {offset}: {problem}")
