"""Writing CSV."""

import csv
import re
from collections.abc import Iterator
from itertools import chain
from types import SimpleNamespace

from ferrybus.processing_steps.base import BadContent
from ferrybus.processing_steps.formats.encoder import Encoder, forbid
from ferrybus.processing_steps.formats.limits import shown
from ferrybus.processing_steps.formats.settings import Writing
from ferrybus.processing_steps.formats.tables import Batch, Table

# After + - or @ it takes a call, a link, or an operator between two operands. So -5, -5 EUR and +1 (555) 01 pass.
_FORMULA = (
    r"\s*+(?:=[^\0]|[-+@](?![0-9.]++[eE]\+[0-9]++(?![^\0]))"
    r"[^\0]*?(?:[^\W\d][\w.]{0,40}+\s{0,9}\(|[|!][^\0\s!]|[\w)\"]\s{0,9}[+*^&=]\s{0,9}[\w(\"]))"
)
_IS_FORMULA = re.compile(_FORMULA)
_ANY_FORMULA = re.compile(f"\0{_FORMULA}")
_NUL = re.compile("\0")


def write_csv(table: Table, settings: Writing, encoder: Encoder) -> Iterator[bytes]:
    ending = settings.line_ending("\r\n")
    lines: list[str] = []
    # Only with CRLF does Python 3.11 quote both CR and LF in a value, so another ending is put in afterwards.
    writer = csv.writer(
        SimpleNamespace(write=lines.append),
        delimiter=settings.separator,
        quoting=csv.QUOTE_ALL if settings.quote_all else csv.QUOTE_MINIMAL,
    )
    yield encoder.mark
    for batch in table.with_header(settings.header):
        cells = "\0" + "\0".join(chain.from_iterable(batch.rows))
        if cells.count("\0") > len(batch.rows) * len(table.columns):
            forbid(_NUL, cells, table.cells(batch), "CSV")
        if settings.formulas != "keep" and _ANY_FORMULA.search(cells):
            batch = _without_formulas(table, batch, settings)
        writer.writerows(batch.rows)
        text = "".join(lines if ending == "\r\n" else [line[:-2] + ending for line in lines])
        lines.clear()
        yield encoder.encode(text, table.cells(batch))


def _without_formulas(table: Table, batch: Batch, settings: Writing) -> Batch:
    if settings.formulas == "escape":
        rows = [[f"'{cell}" if _IS_FORMULA.match(cell) else cell for cell in row] for row in batch.rows]
        return Batch(rows, batch.numbers)
    place, value = next(cell for cell in table.cells(batch) if _IS_FORMULA.match(cell[1]))
    raise BadContent(
        f"{place}: a spreadsheet would run {shown(value)} as a formula. Set 'formulas: escape' if people "
        "open the file, or 'formulas: keep' if only programs read it."
    )
