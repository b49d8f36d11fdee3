"""Reading CSV, on Python's parser in its strict mode."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from ferrybus.processing_steps.base import BadContent, StepError
from ferrybus.processing_steps.encoding.decoding import TextInput
from ferrybus.processing_steps.formats.limits import MAX_RECORD, record_too_long
from ferrybus.processing_steps.formats.settings import SEPARATOR_NAMES, CsvReading
from ferrybus.processing_steps.formats.tables import Batch, Row, Table, find_table
from ferrybus.processing_steps.formats.text import line_blocks

_USUAL_SEPARATORS = ("comma", "semicolon", "tab", "pipe")
_SAMPLE_LINES = 200
_LINES_AT_ONCE = 200  # few enough to stay in the cache, and not to wake the garbage collector
_SEP_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\t ]*[\r\n]*', re.I)
_OPEN_QUOTE = "unexpected end of data"

Blocks = Iterator[tuple[int, list[str]]]


def read_csv(text: TextInput, settings: CsvReading) -> Table:
    _, lines = next(line_blocks(text.pieces()), (1, [""]))
    stated = _SEP_LINE.fullmatch(lines[0])
    first = settings.header_row or (2 if stated else 1)
    sample = _sample(_blocks_from(text, first))
    dialect: dict[str, Any] = {
        "strict": True,
        "quoting": csv.QUOTE_MINIMAL if settings.quotes else csv.QUOTE_NONE,
    }
    separator = settings.separator or (stated[1] if stated else _find_separator(sample, dialect, settings))
    # As people type it: "name, price". Elsewhere a space belongs to its value.
    top = next((bare for line in sample if separator in (bare := "".join(line.split('"')[::2]))), "")
    is_spaced = separator != " " and 0 < top.count(separator) == top.count(separator + " ")
    dialect |= {"delimiter": separator, "skipinitialspace": is_spaced and not settings.columns}
    return find_table(_batches(_blocks_from(text, first), first, dialect), settings, "line", padded=False)


def _blocks_from(text: TextInput, first: int) -> Blocks:
    for number, lines in line_blocks(text.pieces()):
        if number + len(lines) > first:
            yield max(number, first), lines[max(0, first - number) :]


def _sample(blocks: Blocks) -> list[str]:
    sample: list[str] = []
    for _, lines in islice(blocks, 4):
        sample += lines[: _SAMPLE_LINES - len(sample)]
        if len(sample) == _SAMPLE_LINES:
            break
    return sample


def _find_separator(sample: list[str], dialect: dict[str, Any], settings: CsvReading) -> str:
    """The one that gives the most rows one width. csv.Sniffer would guess where this one asks."""
    scores = {}
    for name in _USUAL_SEPARATORS:
        widths: list[int] = []
        try:
            reader = csv.reader(sample, delimiter=SEPARATOR_NAMES[name], skipinitialspace=True, **dialect)
            widths.extend(len(row) for row in reader if any(map(str.strip, row)))
        except csv.Error:
            pass  # the rows before the fault still count
        split = [width for width in widths if width > 1]
        if split and (widths[0] > 1 or not settings.header_row):  # a title may stand first
            scores[name] = max(Counter(split).values())
    best = [name for name, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        raise StepError(f"the separator may be a {' or a '.join(best)}. Set 'separator'.")
    if best:
        return SEPARATOR_NAMES[best[0]]
    # One column, or a fault in the first row that the parser should report.
    return next((char for char in ",;\t|" if sample and char in sample[0].rpartition('"')[2]), ",")


def _batches(blocks: Blocks, first: int, dialect: dict[str, Any]) -> Iterator[Batch]:
    start = first  # the line where the next row begins
    batch_end = 0

    def lines() -> Iterator[list[str]]:
        nonlocal batch_end
        unfinished = 0  # characters of a row whose quotes are open
        for number, block in blocks:
            batch_end = min(batch_end, number)  # so that long rows make short batches
            yield block
            unfinished = sum(map(len, block[max(0, start - number) :])) + (
                unfinished if start < number else 0
            )
            if unfinished > MAX_RECORD:
                raise record_too_long(f"line {start}")

    reader = csv.reader(chain.from_iterable(lines()), **dialect)
    rows: list[Row] = []
    numbers: list[int] = []
    try:
        for row in reader:
            rows.append(row)
            numbers.append(start)
            start = first + reader.line_num
            if start > batch_end:
                yield Batch(rows, numbers)
                rows, numbers, batch_end = [], [], start + _LINES_AT_ONCE
    except csv.Error as error:
        raise _explained(str(error), start) from None
    yield Batch(rows, numbers)


def _explained(fault: str, line: int) -> StepError:
    if "field limit" in fault:
        return StepError(
            f"line {line}: a field is longer than the limit of {csv.field_size_limit():,} characters, "
            "or its quote is never closed."
        )
    cause = "a quote is never closed. The file may be cut short"
    if fault != _OPEN_QUOTE:
        cause = "text follows a closing quote. A quote within a value must be doubled"
    return BadContent(f"line {line}: {cause}. If the file does not quote its values, set 'quotes: false'.")
