"""Reading a sheet as a table of texts. Importing this loads lxml.

calamine gives no number formats, so 007 would become 7. openpyxl, when it streams, hides merged cells and takes
a formula without a result for an empty cell. So the sheet's XML is read here.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

from ferrybus.foundation.errors import suggest
from ferrybus.foundation.text import printable
from ferrybus.foundation.xml import Element
from ferrybus.processing_steps.archives.unzip import open_archive
from ferrybus.processing_steps.base import BadContent, File, StepContext, StepError
from ferrybus.processing_steps.formats.limits import shown
from ferrybus.processing_steps.formats.settings import TableReading
from ferrybus.processing_steps.formats.tables import Batch, Row, Table, batched, find_table
from ferrybus.processing_steps.formats.text import head_of
from ferrybus.processing_steps.formats.xlsx.columns import column_index, column_letters
from ferrybus.processing_steps.formats.xlsx.numbers import without_noise
from ferrybus.processing_steps.formats.xlsx.package import Package, Sheet, rich_text
from ferrybus.processing_steps.formats.xml_names import unescaped

_MOST_PARTS = 10_000
_MOST_MERGES = 100_000
_MEMORY_FOR_A_BYTE_OF_TEXTS = 4
_MERGE = re.compile(rb"""mergeCell\s+ref\s*=\s*["']([A-Z]{1,3})([0-9]{1,7}):([A-Z]{1,3})([0-9]{1,7})["']""")
_BOOLEANS = {"0": "FALSE", "1": "TRUE", "false": "FALSE", "true": "TRUE"}


class _Merge(NamedTuple):
    rows: range
    columns: range
    name: str


@contextmanager
def read_xlsx(file: File, settings: TableReading, context: StepContext) -> Iterator[Table]:
    head = head_of(file)
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        raise BadContent(
            "this is an old .xls workbook, or one with a password. Have it saved as plain .xlsx."
        )
    if not head.startswith(b"PK"):
        raise BadContent("this is not an xlsx workbook. It may be CSV or HTML under another name, or empty.")
    with file.open() as reader, open_archive(reader, _MOST_PARTS) as archive:
        settings.require_within(sum(entry.file_size for entry in archive.infolist()), file.size)
        package = Package(archive, context)
        with context.memory(package.size_of_texts() * _MEMORY_FOR_A_BYTE_OF_TEXTS):
            cells = _Cells(package, settings)
            sheet = _choose_sheet(package, settings.sheet)
            context.details["sheet"] = sheet.name
            merges = _merges(package, sheet)
            rows = cells.rows(sheet)
            if settings.merged_cells == "repeat":
                rows = _repeating(rows, merges, settings.header_row)
            table = find_table(batched(rows, "row"), settings, "row", padded=True)
            if merges and settings.merged_cells == "error":
                table = replace(table, batches=_refusing_merges(table, merges))
            yield table


def _choose_sheet(package: Package, wanted: str | int | None) -> Sheet:
    sheets = package.sheets
    if wanted is None:
        found = [sheet for sheet in sheets if sheet.is_visible]
        if len(found) > 1:
            found = [sheet for sheet in found if _holds_anything(package, sheet)]
        if len(found) > 1:
            names = ", ".join(shown(sheet.name) for sheet in found[:10])
            raise StepError(f"the workbook has several sheets: {names}. Name one in 'sheet'.")
        if not found:
            raise BadContent("the workbook has no visible sheet that holds anything.")
        return found[0]
    by_name = {sheet.name.strip().casefold(): sheet for sheet in sheets}
    if sheet := by_name.get(str(wanted).strip().casefold()):
        return sheet
    if isinstance(wanted, int) and wanted <= len(sheets):
        return sheets[wanted - 1]
    hint = suggest(str(wanted), [printable(sheet.name[:40]) for sheet in sheets[:20]])
    raise BadContent(f"the workbook has no sheet '{wanted}', which 'sheet' names. {hint}")


def _holds_anything(package: Package, sheet: Sheet) -> bool:
    return any(len(cell) for row in package.elements(sheet.part, "row") for cell in row)


class _Cells:
    def __init__(self, package: Package, settings: TableReading) -> None:
        self._package, self._settings = package, settings
        self._texts, self._renderers = package.texts(), package.renderers()

    def rows(self, sheet: Sheet) -> Iterator[tuple[int, Row]]:
        number, first = 0, self._settings.header_row or 1
        for element in self._package.elements(
            sheet.part, "row", "mergeCell", "hyperlink", "conditionalFormatting"
        ):
            if str(element.tag).endswith("row"):
                stated = element.get("r", str(number + 1))
                if not stated.isdecimal() or int(stated) <= number:
                    raise BadContent(f"the sheet is damaged: row {shown(stated)} follows row {number}.")
                number = int(stated)
                if number >= first:
                    yield number, self._row(element, number)

    def _row(self, element: Element, number: int) -> Row:
        row: Row = []
        namespace = str(element.tag).removesuffix("row")
        value_tag, inline_tag = namespace + "v", namespace + "is"
        texts, renderers = self._texts, self._renderers
        index = -1
        for cell in element.iterchildren(namespace + "c"):
            name, kind, raw = cell.get("r"), cell.get("t"), None
            try:
                index = column_index(name.rstrip("0123456789")) if name else index + 1
                if not (children := len(cell)):
                    continue
                child = cell[-1]
                if (tag := child.tag) == value_tag:
                    raw = child.text
                elif tag != inline_tag:
                    raw = cell.findtext(value_tag)
                if raw and (kind is None or kind == "n"):
                    if children > 1:  # it has a formula, for which XlsxWriter and the like store 0
                        if raw == "0" and self._package.awaits_calculation:
                            raise _uncalculated(_cell_name(index, number))
                        raw = without_noise(raw)
                    value = renderers.get(cell.get("s"), renderers[None])(raw)
                elif raw and kind == "s" and raw.isdecimal():
                    value = texts[int(raw)]
                elif tag == inline_tag:
                    value = rich_text(child)
                else:
                    value = self._other(cell, kind, raw, _cell_name(index, number))
            except (ValueError, LookupError, ArithmeticError):
                raise BadContent(
                    f"cell {printable(name[:20]) if name else _cell_name(index, number)} holds {shown(raw or '')}, "
                    "which is no valid number, date or text there. Have it corrected in Excel."
                ) from None
            if index != len(row):
                if index < len(row):
                    raise BadContent(f"the sheet is damaged: the cells of row {number} are out of order.")
                row += [""] * (index - len(row))
            row.append(value)
        return row

    def _other(self, cell: Element, kind: str | None, raw: str | None, name: str) -> str:
        if kind == "inlineStr" and (text := cell.find("{*}is")) is not None:
            return rich_text(text)
        if not raw:
            if cell.find("{*}f") is not None and not (kind == "str" and cell.find("{*}v") is not None):
                raise _uncalculated(name)
            return ""
        if kind == "b":
            return _BOOLEANS[raw]
        if kind == "e" and self._settings.error_cells != "keep":
            if self._settings.error_cells == "empty":
                return ""
            raise BadContent(
                f"cell {name} shows the error {shown(raw)}. Have it corrected, or set 'error_cells'."
            )
        if kind == "d":
            return raw.removesuffix("Z").removesuffix(".000").removesuffix("T00:00:00")
        if kind == "s":
            raise ValueError(raw)
        return unescaped(raw)


def _cell_name(index: int, number: int) -> str:
    return f"{column_letters(index)}{number}"


def _uncalculated(name: str) -> BadContent:
    return BadContent(f"cell {name} has a formula that was never calculated. Have the file saved in Excel.")


def _merges(package: Package, sheet: Sheet) -> list[_Merge]:
    """They are listed after the rows. Searching the bytes takes a fraction of the time of parsing them."""
    merges, held = set(), b""
    for chunk in package.chunks(sheet.part):
        for found in _MERGE.finditer(held + chunk):
            left, top, right, bottom = (part.decode() for part in found.groups())
            with suppress(ValueError):
                columns = range(column_index(left), column_index(right) + 1)
                merges.add(_Merge(range(int(top), int(bottom) + 1), columns, f"{left}{top}:{right}{bottom}"))
        if len(merges) > _MOST_MERGES:
            raise StepError(f"the sheet has more merged ranges than the limit of {_MOST_MERGES:,}.")
        held = chunk[-100:]
    return sorted(merges, key=lambda merge: (merge.rows.start, merge.columns.start), reverse=True)


def _repeating(
    rows: Iterator[tuple[int, Row]], merges: list[_Merge], header_row: int | None
) -> Iterator[tuple[int, Row]]:
    """Titles are left alone: they are the rows above the first that has several values."""
    active: list[tuple[_Merge, str]] = []
    is_title = header_row is None
    for number, row in rows:
        is_title = is_title and sum(map(bool, row)) < 2
        while merges and merges[-1].rows.start <= number:
            merge = merges.pop()
            if merge.rows.start == number and not is_title and merge.columns.start < len(row):
                active.append((merge, row[merge.columns.start]))
        active = [(merge, value) for merge, value in active if number in merge.rows]
        for merge, value in active:
            row += [""] * (merge.columns.stop - len(row))
            row[merge.columns.start : merge.columns.stop] = [value] * len(merge.columns)
        yield number, row


def _refusing_merges(table: Table, merges: list[_Merge]) -> Iterator[Batch]:
    """A category beside three rows belongs to each, but an amount must not be trebled. Only the user knows."""
    for batch in table.batches:
        rows = dict(zip(batch.numbers, batch.rows, strict=True))
        while merges and merges[-1].rows.start <= batch.numbers[-1]:
            merge = merges.pop()
            if row := rows.get(merge.rows.start):
                values = [
                    value for at, value in zip(table.positions, row, strict=True) if at in merge.columns
                ]
                if any(values) and len(values) * len(merge.rows) > 1:
                    raise StepError(
                        f"the cells {merge.name} are merged. Set 'merged_cells: repeat' if their value belongs to "
                        "each of them, or 'merged_cells: first' if it must count once."
                    )
        yield batch
