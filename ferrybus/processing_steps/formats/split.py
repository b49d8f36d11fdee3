"""The `split` step. It reads the whole file to check it and find the cuts, and then copies the parts."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Literal, Self

from pydantic import Field, model_validator

from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.names import MAX_NAME_BYTES
from ferrybus.foundation.settings import Settings
from ferrybus.processing_steps.base import File, Output, Step, StepContext, StepError
from ferrybus.processing_steps.encoding.charsets import MARKS
from ferrybus.processing_steps.encoding.decoding import TextInput
from ferrybus.processing_steps.formats.csv_reading import read_csv
from ferrybus.processing_steps.formats.json_reading import read_jsonl
from ferrybus.processing_steps.formats.limits import MAX_RECORD, record_too_long
from ferrybus.processing_steps.formats.settings import CsvReading, require_fitting
from ferrybus.processing_steps.formats.text import head_of, line_blocks, open_text

_DIGITS = 5


class SplitReading(CsvReading):
    record: str | None = Field(default=None, min_length=1)
    """xml: the name of the elements that are the records. By default the root's children, if they have one name."""


class SplitSettings(Settings):
    format: Literal["csv", "xml", "jsonl", "lines"]
    """What a record is: a row of CSV, an element of XML, a line of JSON, or any line."""

    records: int = Field(ge=1)
    """How many records each part has. The last part has the rest."""

    max_parts: int = Field(default=10_000, ge=1, lt=10**_DIGITS)
    """A file that would give more parts fails."""

    read: SplitReading = Field(default_factory=SplitReading)
    """How to read the file. Each key names the formats that it is for."""

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        require_fitting(self.read, self.format, "read")
        if self.format == "xml" and self.read.encoding:
            raise SettingError("read", "XML is split in the encoding that it declares. Remove 'encoding'.")
        return self


class Split(Step):
    """Cuts a file into parts of so many records. Each is a delivery of its own."""

    settings: SplitSettings
    in_tests = "run"
    is_brief = True

    def process(self, file: File, context: StepContext) -> Iterator[Output]:
        stem, extension = os.path.splitext(file.name)
        if len(os.fsencode(file.name)) + 1 + _DIGITS > MAX_NAME_BYTES:
            raise StepError("the name is too long to take a part's number. Shorten it.")
        if self.settings.format == "xml":
            from ferrybus.processing_steps.formats.xml_parts import xml_parts

            parts, encoding = xml_parts(file, self.settings.read.record, self._firsts, context), file.encoding
        else:
            # In Latin-1 every byte is a character and comes back the same, so an unknown code page does no harm.
            default = "utf-8" if self.settings.format == "jsonl" else "iso-8859-1"
            text = open_text(file, self.settings.read.encoding, default)
            parts = self._line_parts(file, text)
            encoding = text.codec if self.settings.read.encoding else file.encoding
        for number, part in enumerate(parts, start=1):
            yield Output(f"{stem}_{number:0{_DIGITS}}{extension}", part, encoding)

    def _firsts(self, places: Iterable[int]) -> list[int]:
        """Of the places where records begin, those where parts do."""
        most = self.settings.max_parts
        firsts = list(islice(places, 0, most * self.settings.records + 1, self.settings.records))
        if len(firsts) > most:
            raise StepError(f"the file would give more than {most:,} parts. Raise 'records' or 'max_parts'.")
        return firsts

    def _line_parts(self, file: File, text: TextInput) -> Iterator[Iterator[bytes]]:
        numbers: Iterable[int]
        footer: Sequence[int] = ()
        header_lines = 0
        if self.settings.format == "csv":
            table = read_csv(text, self.settings.read)
            numbers, footer = chain.from_iterable(batch.numbers for batch in table.batches), table.footer
        elif self.settings.format == "jsonl":
            numbers = (number for number, _ in read_jsonl(text).items)
        else:
            numbers = chain.from_iterable(range(n, n + len(lines)) for n, lines in line_blocks(text.pieces()))
        firsts = self._firsts(numbers) or [1]
        if self.settings.format == "csv":
            header_lines = firsts[0] - 1
        lines = _Lines(text)
        mark = MARKS.get(text.codec, b"")
        head = mark if head_of(file).startswith(mark) else b""
        for chunk in lines.before(header_lines + 1):
            if len(head := head + chunk) > MAX_RECORD:
                raise record_too_long("the header")
        for end in [*firsts[1:], footer[0] if footer else None]:
            yield chain([head], lines.before(end))


class _Lines:
    """Hands out a text's lines from first to last, as the bytes that they were."""

    def __init__(self, text: TextInput) -> None:
        self._codec, self._blocks = text.codec, line_blocks(text.pieces())
        self._first, self._lines, self._at = 1, list[str](), 0

    def before(self, end: int | None) -> Iterator[bytes]:
        while True:
            stop = len(self._lines) if end is None else end - self._first
            yield "".join(self._lines[self._at : stop]).encode(self._codec)
            self._at = stop
            if stop < len(self._lines) or (block := next(self._blocks, None)) is None:
                return
            (self._first, self._lines), self._at = block, 0
