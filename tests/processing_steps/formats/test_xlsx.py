import io
import zipfile
from datetime import date, datetime, time

import openpyxl
import pytest
import xlsxwriter

from tests.processing_steps.formats.converting import bad, convert, needs_setting, rows


def workbook(fill, **options):
    """`fill` gets the book and its first sheet."""
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True, **options}) as book:
        fill(book, book.add_worksheet("Prices"))
    return buffer.getvalue()


def one_cell(value, code="General", formula=None, **options):
    def fill(book, sheet):
        sheet.write_row(0, 0, ["key", "value"])
        sheet.write(1, 0, "x")
        style = book.add_format({"num_format": code})
        sheet.write_formula(1, 1, formula, style, value) if formula else sheet.write(1, 1, value, style)

    return workbook(fill, **options)


def edited(content, old, new, part="xl/worksheets/sheet1.xml"):
    buffer = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(content)) as source,
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as target,
    ):
        assert old in source.read(part)
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new) if name == part else source.read(name))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("value", "code", "text"),
    [
        ("007", "@", "007"),
        ("a\r\n _x0041_ ", "General", "a\r\n _x0041_ "),
        (7, "000", "007"),
        (-7, "000", "-007"),
        (10.5, "0.00", "10.50"),
        (10.5, 4, "10.50"),
        (-1234.5, '#,##0.00 "days";[Red](#,##0.00)', "-1234.50"),
        (10.5, "_-* #,##0.00\\ [$€-407]_-;\\-* #,##0.00\\ [$€-407]_-", "10.50"),
        (10.456, "0.00", "10.456"),
        (1234567, '#,##0,"K"', "1234567"),
        (1.1 * 3, "General", "3.3"),
        (4012345000016, "General", "4012345000016"),
        (1e20, "General", "100000000000000000000"),
        (1e-7, "General", "0.0000001"),
        (0.255, "0%", "25.5%"),
        (0.07, "0.00%", "7.00%"),
        (21340001, "00000\\-0000", "02134-0001"),
        (2134, "[<=99999]00000;00000\\-0000", "02134"),
        (612345678, '0#" "##" "##" "##" "##', "06 12 34 56 78"),
        (401234, '"0"#', "0401234"),
        (-5, '"0"0', "-05"),
        (4012345000016, "0.00E+00", "4012345000016"),
        (1234.5, "#,##0.00 USD", "1234.50"),
        (12, "0 pcs", "12"),
        (date(2026, 3, 1), '"KW "WW', "2026-03-01"),
        (date(2026, 3, 1), "AAAA", "2026-03-01"),
        (date(2026, 3, 1), "d/m/y", "2026-03-01"),
        (time(0, 1, 2, 500_000), "mm:ss.0", "00:01:02.500"),
        (True, "General", "TRUE"),
        (date(2026, 3, 1), 14, "2026-03-01"),
        (date(1900, 2, 28), "d.m.yyyy", "1900-02-28"),
        (datetime.fromisoformat("2026-03-01T09:30"), "d mmm", "2026-03-01T09:30:00"),
        (date(2026, 3, 1), "dd/mm/yy hh:mm", "2026-03-01T00:00:00"),
        (time(9, 30, 5), "h:mm AM/PM", "09:30:05"),
        (1.5, "[h]:mm", "36:00:00"),
    ],
)
def test_a_cell_keeps_its_zeros_and_all_of_its_value(value, code, text):
    assert rows(one_cell(value, code), "xlsx") == [{"key": "x", "value": text}]


def test_dates_of_the_1904_system():
    assert rows(one_cell(date(2026, 3, 1), 14, date_1904=True), "xlsx")[0]["value"] == "2026-03-01"


def test_a_formula_gives_its_stored_result():
    assert rows(one_cell(10.1 - 10, "0.00", "=10.1-10"), "xlsx")[0]["value"] == "0.10"
    assert rows(one_cell(1 / 3, formula="=1/3"), "xlsx")[0]["value"] == "0.333333333333333"
    assert rows(one_cell("ab", formula='="a"&"b"'), "xlsx")[0]["value"] == "ab"


def test_a_formula_that_was_never_calculated_is_not_taken_for_zero_or_nothing():
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in (["key", "value"], ["x", "=1+1"]):
        book.active.append(row)
    book.save(buffer)
    for content in (buffer.getvalue(), one_cell("=1+1")):
        with bad("cell B2 has a formula that was never calculated"):
            rows(content, "xlsx")


def test_error_cells():
    content = one_cell("#N/A", formula="=NA()")
    with bad("cell B2 shows the error '#N/A'"):
        rows(content, "xlsx")
    assert [rows(content, "xlsx", error_cells=how)[0]["value"] for how in ("keep", "empty")] == ["#N/A", ""]


def test_a_table_below_a_merged_title_with_gaps_and_empty_sheets():
    def fill(book, sheet):
        sheet.merge_range("B1:D1", "Prices")
        sheet.write_row("B3", ["sku", "name", "price"])
        sheet.write_row("B4", ["a", None, 1])
        sheet.write_rich_string("B6", "b", book.add_format({"bold": True}), "c")
        book.add_worksheet()
        hidden = book.add_worksheet()
        hidden.write(0, 0, "lookup")
        hidden.hide()

    expected = [{"sku": "a", "name": "", "price": "1"}, {"sku": "bc", "name": "", "price": ""}]
    assert rows(workbook(fill), "xlsx") == rows(workbook(fill), "xlsx", merged_cells="repeat") == expected


def test_merged_cells_within_the_table_need_a_choice():
    def fill(book, sheet):
        sheet.write_row(0, 0, ["group", "sku"])
        sheet.merge_range("A2:A3", "Tools")
        sheet.write_column("B2", ["a", "b"])

    with needs_setting("A2:A3 are merged.*merged_cells"):
        rows(workbook(fill), "xlsx")
    for how, second in (("repeat", "Tools"), ("first", "")):
        assert [row["group"] for row in rows(workbook(fill), "xlsx", merged_cells=how)] == ["Tools", second]


def test_several_sheets_need_a_choice():
    def fill(book, sheet):
        sheet.write_column(0, 0, ["a", "first"])
        book.add_worksheet("2026").write_column(0, 0, ["a", "second"])

    content = workbook(fill)
    with needs_setting("'Prices', '2026'. Name one in 'sheet'"):
        rows(content, "xlsx")
    assert [rows(content, "xlsx", sheet=each)[0]["a"] for each in ("prices", 2, 2026)] == [
        "first",
        "second",
        "second",
    ]
    with bad("Did you mean 'Prices'"):
        rows(content, "xlsx", sheet="Price")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-100], "cut short"),
        (lambda content: b"a,b\n1,2\n", "not an xlsx workbook"),
        (lambda content: b"\xd0\xcf\x11\xe0" + content, "old .xls workbook, or one with a password"),
        (lambda content: edited(content, b"</sheetData>", b""), "sheet1.xml' is damaged"),
        (lambda content: edited(content, b'<row r="2"', b'<row r="1"'), "row '1' follows row 1"),
        (lambda content: edited(content, b'r="B2"', b'r="A2"'), "row 2 are out of order"),
        (lambda content: edited(content, b"<v>77</v>", b"<v>NaN</v>"), "cell B2 holds 'NaN'"),
        (lambda content: one_cell(60, 14), "cell B2 holds '60'"),
    ],
)
def test_a_damaged_workbook_is_refused(damage, message):
    with bad(message):
        rows(damage(one_cell(77)), "xlsx")


def test_the_unpacked_size_is_limited():
    with needs_setting("unpacks to more than 1.0 KiB"):
        rows(one_cell(1), "xlsx", max_size="1KiB")


def test_a_sheet_of_many_chunks():
    text = "n,name\r\n" + "".join(f"{number:05},é{number}\r\n" for number in range(5000))
    assert convert(convert(text, "csv", "xlsx"), "xlsx", "csv").decode() == text


def test_text_written_to_a_workbook_stays_text():
    values = ["007", "=1+1", "1e5", "2026-03-01", "<r>&", " a\nb ", "TRUE", "#N/A"]
    source = "n,value\n" + "".join(f'x,"{value}"\n' for value in values)
    book = openpyxl.load_workbook(io.BytesIO(convert(source, "csv", "xlsx", write={"sheet": "R&D"})))
    assert [(cell.value, cell.data_type, cell.number_format) for cell in book["R&D"]["B"][1:]] == [
        (value, "s", "@") for value in values
    ]


def test_what_a_sheet_cannot_hold_is_refused(monkeypatch):
    with bad("line 2, column 'a': a cell holds only 32,767"):
        convert("a\n" + "😀" * 16_384, "csv", "xlsx")
    monkeypatch.setattr("ferrybus.processing_steps.formats.xlsx.writing._MOST_ROWS", 2)
    with bad("line 3: a sheet holds only 2 rows"):
        convert("a\nx\ny\n", "csv", "xlsx")
