"""Writing a table as a workbook in which every cell is text.

XlsxWriter streams only through named temporary files, which a kill would leave behind with their content.
A sheet of texts needs little, so it is written here.
"""

import re
import zipfile
from collections.abc import Iterator
from itertools import chain

from ferrybus.processing_steps.base import BadContent
from ferrybus.processing_steps.formats.encoder import Encoder
from ferrybus.processing_steps.formats.settings import Writing
from ferrybus.processing_steps.formats.tables import Batch, Table, escaped_cells, filled_in
from ferrybus.processing_steps.formats.xlsx.columns import column_letters
from ferrybus.processing_steps.formats.xml_names import escaped
from ferrybus.processing_steps.formats.xml_writing import escaped_text, quoted

_MOST_ROWS = 1_048_576
_LONGEST_TEXT = 32_767
_LARGEST_SHEET = 2**31 - 2**26  # beyond it the archive needs Zip64, which Excel reads only in its own form
_TO_ESCAPE = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
_DECLARATION = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN = f'xmlns="{_SCHEMAS}/spreadsheetml/2006/main"'
_LINK = f"{_SCHEMAS}/officeDocument/2006/relationships"
_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml"
# The second style has the format Text, so that a cell stays text when a person edits it.
_STYLES = (
    f'<styleSheet {_MAIN}><fonts count="1"><font><sz val="11"/><name val="Calibri"/></font></fonts>'
    '<fills count="2"><fill><patternFill patternType="none"/></fill><fill><patternFill patternType="gray125"/></fill>'
    '</fills><borders count="1"><border><left/><right/><top/><bottom/><diagonal/></border></borders>'
    '<cellStyleXfs count="1"><xf numFmtId="0" fontId="0" fillId="0" borderId="0"/></cellStyleXfs>'
    '<cellXfs count="2"><xf numFmtId="0" fontId="0" fillId="0" borderId="0" xfId="0"/>'
    '<xf numFmtId="49" fontId="0" fillId="0" borderId="0" xfId="0" applyNumberFormat="1"/></cellXfs>'
    '<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>'
)
_TEXT = ' t="inlineStr"><is><t xml:space="preserve">'
_ROW_NUMBER = "\x01"  # stands for it in a row's text, where a value's own has been escaped


class _Sink(list[bytes]):
    def write(self, data: bytes) -> int:
        self.append(bytes(data))
        return len(data)

    def flush(self) -> None:
        pass

    def close(self) -> None:
        pass

    def take(self) -> bytes:
        data = b"".join(self)
        self.clear()
        return data


def write_xlsx(table: Table, settings: Writing, encoder: Encoder) -> Iterator[bytes]:
    sink, size = _Sink(), 0
    with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, text in _small_parts(settings.sheet).items():
            with archive.open(name, "w") as part:
                part.write((_DECLARATION + text).encode())
        with archive.open("xl/worksheets/sheet1.xml", "w") as part:
            for chunk in _sheet(table, settings, encoder):
                if (size := size + len(chunk)) > _LARGEST_SHEET:
                    raise BadContent("the table is too large for a workbook. Put the step 'split' first.")
                part.write(chunk)
                yield sink.take()
    yield sink.take()


def _small_parts(sheet: str) -> dict[str, str]:
    def links(**targets: str) -> str:
        each = (
            f'<Relationship Id="{kind}" Type="{_LINK}/{kind}" Target="{to}"/>' for kind, to in targets.items()
        )
        return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{"".join(each)}</Relationships>'

    kinds = {"workbook": "sheet.main", "worksheets/sheet1": "worksheet", "styles": "styles"}
    types = "".join(
        f'<Override PartName="/xl/{n}.xml" ContentType="{_TYPE}.{kind}+xml"/>' for n, kind in kinds.items()
    )
    return {
        "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
        '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        f'<Default Extension="xml" ContentType="application/xml"/>{types}</Types>',
        "_rels/.rels": links(officeDocument="xl/workbook.xml"),
        "xl/_rels/workbook.xml.rels": links(worksheet="worksheets/sheet1.xml", styles="styles.xml"),
        "xl/workbook.xml": f'<workbook {_MAIN} xmlns:r="{_LINK}"><sheets>'
        f'<sheet name={quoted(sheet)} sheetId="1" r:id="worksheet"/></sheets></workbook>',
        "xl/styles.xml": _STYLES,
    }


def _sheet(table: Table, settings: Writing, encoder: Encoder) -> Iterator[bytes]:
    widths = f'<cols><col min="1" max="{max(1, len(table.columns))}" width="18" customWidth="1"/></cols>'
    yield f"{_DECLARATION}<worksheet {_MAIN}>{widths}<sheetData>".encode()
    starts = [
        f'<c r="{column_letters(index)}{_ROW_NUMBER}" s="1"{_TEXT}' for index in range(len(table.columns))
    ]
    frame = [f'<row r="{_ROW_NUMBER}">{start}' for start in starts[:1]]
    frame += [f"</t></is></c>{start}" for start in starts[1:]] + ["</t></is></c></row>\0"]
    done = 0
    for batch in table.with_header(settings.header):
        _require_room(table, batch, done)
        rows = (
            filled_in(frame, escaped_cells(batch.rows, _escaped))
            .replace(f"{_TEXT}</t></is></c>", "/>")
            .split("\0")
        )
        text = "".join([row.replace(_ROW_NUMBER, str(number)) for number, row in enumerate(rows, done + 1)])
        done += len(batch.rows)
        yield encoder.encode(text, table.cells(batch))
    yield b"</sheetData></worksheet>"


def _escaped(text: str) -> str:
    return escaped_text(escaped(_TO_ESCAPE, text))


def _require_room(table: Table, batch: Batch, done: int) -> None:
    if done + len(batch.rows) > _MOST_ROWS:
        raise BadContent(
            f"{table.unit} {batch.numbers[_MOST_ROWS - done]}: a sheet holds only {_MOST_ROWS:,} rows. "
            "Put the step 'split' first."
        )
    if max(map(len, chain.from_iterable(batch.rows))) > _LONGEST_TEXT // 2:
        for place, value in table.cells(batch):
            if len(value.encode("utf-16-le", "surrogatepass")) // 2 > _LONGEST_TEXT:
                raise BadContent(f"{place}: a cell holds only {_LONGEST_TEXT:,} characters.")
