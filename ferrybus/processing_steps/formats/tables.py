"""A table of texts, and finding it among the rows of a file that a person has saved."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from operator import itemgetter
from typing import NamedTuple

from ferrybus.foundation.text import count
from ferrybus.processing_steps.base import BadContent, StepError
from ferrybus.processing_steps.formats.limits import (
    MAX_COLUMNS,
    MAX_RECORD,
    record_too_long,
    shown,
    too_many_columns,
)
from ferrybus.processing_steps.formats.settings import CsvReading

Row = list[str]

_BATCH_SIZE = 256 * 1024  # characters
_FOR_A_CELL = 16
_JOINT = "\x7f"  # rare, and no format escapes it
_MOST_TITLE_ROWS = 10
_MOST_TITLE_CELLS = 3
# As people type it, and as Excel and LibreOffice label a table's or a pivot table's last row.
_TOTAL = re.compile(
    r"(?:grand |sub-?|eind|gesamt|end|общий )?"
    r"(?:totaa?l[eist]?|totaux|sum(?:m[ae])?|suma|gesamt|ergebnis|yhteensä|razem|celkem|összesen|i alt|toplam"
    r"|итого?|всего|[合総总汇集][計计总]|합계)"
    r"(?: (?:g[eé]n[eé]rale?|geral|complessivo|result|amount|netto|brutto|\(?(?-i:[A-Z]{3}|[€$£])\)?))? ?:?",
    re.I,
)
_AMOUNT = re.compile(r"\D{0,5}\d[\d.,'\s]*\D{0,5}")
_NUMBER_OR_DATE = re.compile(r"\s*[-+]?\d[\d.,:/ T-]*")


class Batch(NamedTuple):
    """Rows travel many at a time, so that most work on them is done in C."""

    rows: list[Row]
    numbers: Sequence[int]  # of the line or row where each begins


@dataclass(frozen=True)
class Table:
    """Each row has a text for each column. The rows can be read once, and raise BadContent at a fault."""

    columns: list[str]
    batches: Iterator[Batch]
    unit: str = "line"  # what a batch's numbers count
    positions: Sequence[int] = ()  # of the columns in the file, from 0
    footer: Sequence[int] = ()  # the numbers of the rows that `footer_rows` left out, once all are read

    def rows(self) -> Iterator[Row]:
        return chain.from_iterable(batch.rows for batch in self.batches)

    def with_header(self, is_wanted: bool) -> Iterator[Batch]:
        if is_wanted and self.columns:
            yield Batch([self.columns], [0])
        yield from self.batches

    def cells(self, batch: Batch) -> Iterator[tuple[str, str]]:
        """Each value after its place. It is slow, and meant for finding what a message is about."""
        for number, row in zip(batch.numbers, batch.rows, strict=True):
            for column, value in zip(self.columns, row, strict=True):
                yield f"{self.unit} {number}, column {shown(column)}" if number else "the header", value


def batched(rows: Iterator[tuple[int, Row]], unit: str) -> Iterator[Batch]:
    batch: list[Row] = []
    numbers, size = [], 0
    for number, row in rows:
        # In a workbook one shared text can stand in every cell, so a small file can hold a huge row.
        if (length := sum(map(len, row))) > MAX_RECORD:
            raise record_too_long(f"{unit} {number}")
        if row:
            batch.append(row)
            numbers.append(number)
            size += length + _FOR_A_CELL * len(row)
        if size > _BATCH_SIZE:
            yield Batch(batch, numbers)
            batch, numbers, size = [], [], 0
    if batch:
        yield Batch(batch, numbers)


def sliced(batches: Iterable[Batch], names: list[str]) -> Iterator[Batch]:
    """Small enough that the rows stay small when each is padded, or repeats every name. None is empty."""
    most = 1 + _BATCH_SIZE // (1 + sum(map(len, names)) + _FOR_A_CELL * len(names))
    for rows, numbers in batches:
        for at in range(0, len(rows), most):
            yield Batch(rows[at : at + most], numbers[at : at + most])


def escaped_cells(rows: list[Row], escape: Callable[[str], str]) -> list[str]:
    """One call for them all is much faster than one for each."""
    cells = list(chain.from_iterable(rows))
    joined = _JOINT.join(cells)
    if len(safe := escape(joined)) == len(joined):
        return cells
    parts = safe.split(_JOINT)
    return parts if len(parts) == len(cells) else list(map(escape, cells))


def filled_in(frame: list[str], cells: list[str]) -> str:
    """Row by row, the cells between the texts of `frame`."""
    between = [*frame[1:-1], frame[-1] + frame[0]] * (len(cells) // (len(frame) - 1))
    pieces = between * 2
    pieces[::2], pieces[1::2] = cells, between
    pieces[-1] = frame[-1]
    return frame[0] + "".join(pieces)


def find_table(batches: Iterator[Batch], settings: CsvReading, unit: str, *, padded: bool) -> Table:
    """`padded` says that short rows are no sign of damage."""
    footer: list[int] = []
    batches = without_footer(batches, settings.footer_rows, footer.extend)
    top = _top_rows(batches, settings.header_row or 1)
    number, header, start = 0, settings.columns, 0
    if settings.header_row and (not top.rows or top.numbers[0] != settings.header_row):
        raise BadContent(f"{unit} {settings.header_row} is empty or missing, but 'header_row' names it.")
    if settings.header_row or not settings.columns:
        if not top.rows:
            raise BadContent("the file is empty: it has not even a header.")
        start = 0 if settings.header_row else _find_header(top, unit, padded)
        number, header, start = top.numbers[start], top.rows[start], start + 1
    names = settings.columns or [name.strip() for name in header]
    if len(names) > MAX_COLUMNS:
        raise too_many_columns(f"{unit} {number}")
    for name, times in Counter(filter(None, names)).items():
        if times > 1:
            raise BadContent(
                f"{unit} {number}: {times} columns are named {shown(name)}. "
                f"Have them renamed, or set 'header_row: {number}' and name all in 'columns'."
            )
    shape = _Shape(names, header if number else None, unit, padded or settings.uneven_rows == "pad")
    body = chain([Batch(top.rows[start:], top.numbers[start:])], batches)
    fitted: Iterator[Batch] = (batch for batch in map(shape.fit, sliced(body, names)) if batch.rows)
    if settings.footer_rows is None:
        fitted = _refusing_totals(fitted, unit)
    return Table(list(filter(None, names)), fitted, unit, list(compress(range(len(names)), names)), footer)


def _refusing_totals(batches: Iterator[Batch], unit: str) -> Iterator[Batch]:
    """Taken for a record, a row of totals would double every amount."""
    last = None
    for last in batches:
        yield last
    label, *others = filter(None, map(str.strip, last.rows[-1])) if last else [""]
    if last and others and _TOTAL.fullmatch(label) and all(map(_AMOUNT.fullmatch, others)):
        raise StepError(
            f"{unit} {last.numbers[-1]} seems to hold totals. "
            "Set 'footer_rows: 1' to leave it out, or 'footer_rows: 0' to keep it."
        )


def without_footer(
    batches: Iterator[Batch], footer_rows: int | None, note: Callable[[Sequence[int]], object] = list
) -> Iterator[Batch]:
    """`note` is given the numbers of the rows that are left out."""
    if not footer_rows:
        yield from batches
        return
    held = Batch([], [])
    for batch in batches:
        batch = _filled_from(batch, 1)
        rows, numbers = held.rows + batch.rows, [*held.numbers, *batch.numbers]
        yield Batch(rows[:-footer_rows], numbers[:-footer_rows])
        held = Batch(rows[-footer_rows:], numbers[-footer_rows:])
    note(held.numbers)


def _filled_from(batch: Batch, first: int) -> Batch:
    kept = [number >= first and any(row) for row, number in zip(*batch, strict=True)]
    return Batch(list(compress(batch.rows, kept)), list(compress(batch.numbers, kept)))


def _top_rows(batches: Iterator[Batch], first: int) -> Batch:
    rows: list[Row] = []
    numbers: list[int] = []
    for batch in batches:
        for row, number in zip(*_filled_from(batch, first), strict=True):
            if any(map(str.strip, row)):
                rows.append(row)
                numbers.append(number)
        if len(rows) > _MOST_TITLE_ROWS + 1:
            break
    return Batch(rows, numbers)


def _find_header(top: Batch, unit: str, padded: bool) -> int:
    """Rows above it are left out. So they must be plainly a title: one cell each, above a row of names."""
    rows, numbers = top
    widths = [sum(1 for cell in row if cell.strip()) for row in rows[: _MOST_TITLE_ROWS + 2]]
    start = next((index for index, width in enumerate(widths[: _MOST_TITLE_ROWS + 1]) if width > 1), 0)
    header, number = rows[start], numbers[start]
    if value := next(filter(_NUMBER_OR_DATE.fullmatch, header), None):
        if not start:
            raise StepError(
                f"{unit} {number} holds {shown(value)}, so it may not be the header. "
                f"Set 'header_row' to the header's {unit}, or name the 'columns' of a file that has none."
            )
        is_plain = False
    elif start:
        stands_apart = number > numbers[start - 1] + 1
        has_rows = max(widths[start + 1 :], default=0) > 1
        # One word above a;b;c may head a single column, whose values hold what was taken for the separator.
        is_title = padded or len(rows[0]) > 1 or " " in rows[0][0].strip()
        if stands_apart:
            is_plain = has_rows or widths[start] > 2
        else:
            is_plain = is_title and has_rows and widths[start] > 2 and not header[1].startswith(" ")
    elif widths[0] <= _MOST_TITLE_CELLS and _names_head_numbers(rows[1:]):  # as under "Price list, January"
        start, is_plain = 1, False
    else:
        # The first row stands apart from two that follow one another, and nothing else marks it as a header.
        start = 1
        is_plain = len(rows) < 3 or numbers[1] == number + 1 or numbers[2] > numbers[1] + 1
        if is_plain or any(map(_NUMBER_OR_DATE.fullmatch, rows[1])):
            return 0
    if not is_plain:
        raise StepError(
            f"it is not clear whether the header is {unit} {numbers[0]} or {unit} {numbers[start]}. "
            f"Set 'header_row', or name the 'columns' of a file that has none."
        )
    return start


def _names_head_numbers(rows: list[Row]) -> bool:
    """Whether the first has only words, and one of them stands above nothing but numbers."""
    if len(rows) < 3 or len(rows[0]) < 2 or not all(re.fullmatch(r"\W*+\D+", each) for each in rows[0]):
        return False
    return any(all(map(_NUMBER_OR_DATE.fullmatch, column)) for column in zip(*rows[1:], strict=False))


class _Shape:
    """Checks rows against the header. Empty rows, repeats of the header and empty, nameless columns are dropped."""

    def __init__(self, names: list[str], header: Row | None, unit: str, padded: bool) -> None:
        self._names, self._unit, self._padded = names, unit, padded
        self._header = header if header and len(names) > 1 else []
        self._nameless = [index for index, name in enumerate(names) if not name]
        self._least = len(names)
        while self._least and not names[self._least - 1]:
            self._least -= 1

    def fit(self, batch: Batch) -> Batch:
        rows = batch.rows
        is_even = not self._nameless and set(map(len, rows)) == {len(self._names)}
        if is_even and not (self._header and self._header[-1] in map(itemgetter(-1), rows)):
            firsts, wholes = map(itemgetter(0), rows), map("".join, rows)
            if all(map(str.strip, firsts)) or all(map(str.strip, wholes)):
                return batch
        kept = [bool("".join(row).strip()) and not self._is_header(row) for row in rows]
        numbers = list(compress(batch.numbers, kept))
        return Batch(list(map(self._fit_row, compress(rows, kept), numbers)), numbers)

    def _is_header(self, row: Row) -> bool:
        """Where files were joined, it follows a byte-order mark, and so keeps its first quotes."""
        first = row[0][1:].strip('"') if row[0].startswith("\ufeff") else row[0]
        return [first, *row[1:]] == self._header

    def _fit_row(self, row: Row, number: int) -> Row:
        width = len(self._names)
        if len(row) != width:
            if not self._padded and not self._least <= len(row) <= width:
                raise BadContent(
                    f"{self._unit} {number} has {count(len(row), 'field')}, but the table has "
                    f"{count(width, 'column')}. {self._advice(row)}"
                )
            row = row + [""] * (width - len(row))
        for index in chain(self._nameless, range(width, len(row))):
            if row[index].strip():
                raise BadContent(
                    f"{self._unit} {number}: column {index + 1} holds {shown(row[index])}, but has no name. "
                    "If the header has a title or a second row, set 'header_row'. Or name all in 'columns'."
                )
        return list(compress(row, self._names))

    def _advice(self, row: Row) -> str:
        if len(row) < len(self._names):
            return (
                "The file may be cut short. If such rows are normal, set 'uneven_rows: pad' or 'footer_rows'."
            )
        if not any(row[len(self._names) :]):
            return "If empty fields at the end are normal, set 'uneven_rows: pad'."
        return "A value may hold the separator without quotes. If the table begins with a title, set 'header_row'."
