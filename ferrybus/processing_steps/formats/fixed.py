"""Lines whose fields have fixed widths."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import accumulate, chain

from ferrybus.foundation.text import count
from ferrybus.processing_steps.base import BadContent
from ferrybus.processing_steps.encoding.decoding import TextInput
from ferrybus.processing_steps.formats.encoder import Encoder, forbid
from ferrybus.processing_steps.formats.limits import shown
from ferrybus.processing_steps.formats.settings import FixedField, Reading, Writing
from ferrybus.processing_steps.formats.tables import Batch, Table, sliced, without_footer
from ferrybus.processing_steps.formats.text import line_blocks

_LINE_BREAK = re.compile("[\r\n\x85\0]")
_NUMBER = re.compile(r"(?:[-+]?[0-9]+(?:[.,][0-9]+)?)?")


def read_fixed(text: TextInput, settings: Reading) -> Table:
    ends = list(accumulate(field.width for field in settings.fields.values()))
    cuts = {
        name: slice(end - field.width, end)
        for (name, field), end in zip(settings.fields.items(), ends, strict=True)
        if not field.filler
    }

    def cut(batch: Batch) -> Batch:
        lines = list(chain.from_iterable(batch.rows))
        if set(map(len, lines)) != {ends[-1]}:
            for number, line in zip(batch.numbers, lines, strict=True):
                _require_length(line, number, ends[-1], settings)
        return Batch([[line[at].strip(" ") for at in cuts.values()] for line in lines], batch.numbers)

    batches = without_footer(_lines(text, settings.header_row or 0), settings.footer_rows)
    return Table(list(cuts), map(cut, sliced(batches, list(cuts))))


def _lines(text: TextInput, after: int) -> Iterator[Batch]:
    for first, lines in line_blocks(text.pieces()):
        numbers = [
            number for number, line in enumerate(lines, first) if number > after and not line.isspace()
        ]
        yield Batch([[lines[number - first].rstrip("\r\n")] for number in numbers], numbers)


def _require_length(line: str, number: int, width: int, settings: Reading) -> None:
    if len(line) < width and settings.uneven_rows == "error":
        advice = "The file may be cut short. If spaces at the end are left out, set 'uneven_rows: pad'."
    elif len(line.rstrip(" ")) > width:
        advice = "Check 'fields' and 'encoding'. A header or a trailer needs 'header_row' or 'footer_rows'."
    else:
        return
    raise BadContent(
        f"line {number} has {count(len(line), 'character')}, but the fields have {width:,}. {advice}"
    )


def write_fixed(table: Table, settings: Writing, encoder: Encoder) -> Iterator[bytes]:
    names = [name for name, field in settings.fields.items() if not field.filler]
    if table.columns and (
        odd := [n for n in (*table.columns, *names) if (n in names) != (n in table.columns)]
    ):
        raise BadContent(
            f"{shown(odd[0])} is in only one of the file's columns and 'fields'. They must agree."
        )
    ending = settings.line_ending("\n")
    yield encoder.mark
    for batch in sliced(table.batches, [" " * field.width for field in settings.fields.values()]):
        forbid(_LINE_BREAK, "".join(chain.from_iterable(batch.rows)), table.cells(batch), "a fixed field")
        columns = dict(zip(table.columns, zip(*batch.rows, strict=True), strict=True))
        padded = []
        for name, field in settings.fields.items():
            values = ("",) * len(batch.rows) if field.filler else columns[name]
            if not encoder.codec.startswith(
                "utf"
            ):  # the encoder would join accents, and so shorten the field
                values = tuple(unicodedata.normalize("NFC", value) for value in values)
            if max(map(len, values)) > field.width or (
                field.zeros and not all(map(_NUMBER.fullmatch, values))
            ):
                raise _unfit(table, batch, name, field, values)
            padded.append(_padded(values, field))
        yield encoder.encode(
            ending.join(map("".join, zip(*padded, strict=True))) + ending, table.cells(batch)
        )


def _padded(values: tuple[str, ...], field: FixedField) -> list[str]:
    width = field.width
    if field.zeros:  # an empty value must not become an amount of zero
        return [value.zfill(width) if value else " " * width for value in values]
    pad = str.ljust if field.align == "left" else str.rjust
    return [pad(value, width) for value in values]


def _unfit(table: Table, batch: Batch, name: str, field: FixedField, values: tuple[str, ...]) -> BadContent:
    number, value = next(
        (number, value)
        for number, value in zip(batch.numbers, values, strict=True)
        if len(value) > field.width or (field.zeros and not _NUMBER.fullmatch(value))
    )
    problem = "is not a number, but the field has 'zeros'"
    if len(value) > field.width:
        problem = f"has {len(value):,} characters, but the field has room for {field.width:,}"
    return BadContent(f"{table.unit} {number}, column {shown(name)}: {shown(value)} {problem}.")
