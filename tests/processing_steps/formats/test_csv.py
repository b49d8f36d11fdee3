import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrybus.processing_steps.base import CHUNK_SIZE
from tests.processing_steps.formats.converting import as_file, bad, convert, needs_setting, rows
from tests.processing_steps.running import make_step, run_step

CLEAN = "sku,name,price\n007,Café,10.50\nA-2,Bolt,-5\n"
ROWS = [{"sku": "007", "name": "Café", "price": "10.50"}, {"sku": "A-2", "name": "Bolt", "price": "-5"}]
SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "pipes": CLEAN.replace(",", "|"),
    "mark": "\ufeff" + CLEAN,
    "excel-unicode": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "old-mac": CLEAN.replace("\n", "\r"),
    "doubled-cr": CLEAN.replace("\n", "\r\r\n"),
    "no-last-newline": CLEAN.rstrip(),
    "dos-end": CLEAN + "\x1a",
    "sep-line": "\ufeffsep=^\r\n" + CLEAN.replace(",", "^"),
    "title": "Price list\n" + CLEAN,
    "padded-title": "Prices,,\nMarch 2026,,\n,,\n" + CLEAN,
    "quoted-title": '"Prices, March"\n\n' + CLEAN,
    "empty-rows": "\n" + CLEAN.replace("50\n", "50\n,,\n\n  \n") + ",,\n",
    "empty-columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "typed": CLEAN.replace(",", ", "),
    "all-quoted": "".join('"' + line.replace(",", '";"') + '"\n' for line in CLEAN.splitlines()),
    "joined-files": CLEAN.replace("A-2", "sku,name,price\nA-2"),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(content):
    assert rows(content) == ROWS


def test_decimal_commas_do_not_pass_for_separators():
    assert rows("name;net;gross\nA;1,5;1,8\nB;2,5;3,0\n")[1] == {"name": "B", "net": "2,5", "gross": "3,0"}


@pytest.mark.parametrize(
    ("content", "message", "setting", "expected"),
    [
        (
            "a,b;c\nd,e;f\n",
            "comma or a semicolon. Set 'separator'",
            {"separator": ";"},
            [{"a,b": "d,e", "c": "f"}],
        ),
        ("7,Bolt\n", "line 1 holds '7'.*'columns'", {"columns": ["n", "x"]}, [{"n": "7", "x": "Bolt"}]),
        ("x,2026\na,1\n", "Set 'header_row'", {"header_row": 1}, [{"x": "a", "2026": "1"}]),
        ("price\n1,5\n", "line 1 or line 2", {"separator": "tab"}, [{"price": "1,5"}]),
        (
            "tags\na;b;c\nd;e;f",
            "line 1 or line 2",
            {"separator": ","},
            [{"tags": "a;b;c"}, {"tags": "d;e;f"}],
        ),
        ("From,Acme\n\na,b\nc,d\n", "line 1 or line 3", {"header_row": 3}, [{"a": "c", "b": "d"}]),
        ("a,b\nx,1\nTotal,1\n\n", "line 3 seems to hold totals", {"footer_rows": 1}, [{"a": "x", "b": "1"}]),
        ("a,b\nTotal,1\n", "'footer_rows: 0'", {"footer_rows": 0}, [{"a": "Total", "b": "1"}]),
    ],
)
def test_an_ambiguous_file_names_the_setting_that_settles_it(content, message, setting, expected):
    with needs_setting(message):
        rows(content)
    assert rows(content, **setting) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('a,b\n"x\ny",1\n2\n', "line 4 has 1 field, but the table has 2"),
        ("a,b\nx,1,5\n", "line 2 has 3 fields"),
        ("a,b\n1,5,\n", "line 2 has 3 fields"),
        ("a,b\nx,y,z\nx,y,z\n", "line 2 has 3 fields"),
        ('a,b\n1,2\n3,"cut', "line 3: a quote is never closed"),
        ('a,b\n1,"12" pipe"\n', "line 2: text follows a closing quote"),
        ("a,b, a\n1,2,3\n", "line 1: 2 columns are named 'a'"),
        ("a,,c\n1,2,3\n", "line 2: column 2 holds '2', but has no name"),
        ("a,b\nx,é\n".encode("cp1252"), "line 2, byte offset 6.*'encoding'"),
        (CLEAN.encode("utf-16-le"), "encoding: utf-16le"),
        ("", "the file is empty"),
    ],
)
def test_bad_content_names_its_line(content, message):
    with bad(message):
        rows(content)


def test_settings_for_irregular_files():
    assert rows("a,b\n1\n2,3,\n", uneven_rows="pad") == [{"a": "1", "b": ""}, {"a": "2", "b": "3"}]
    with bad("line 2: column 3 holds '4'"):
        rows("a,b\n2,3,4\n", uneven_rows="pad")
    assert rows('a\tb\n"x" y\t1\n', quotes=False) == [{"a": '"x" y', "b": "1"}]
    assert rows("a,a\n1,2\n", header_row=1, columns=["x", "y"]) == [{"x": "1", "y": "2"}]
    assert rows("a,b\n") == []


def test_lines_are_counted_across_chunks_and_quoted_breaks():
    row = 'x,"' + "é\r\n" * 999 + '"\r\n'
    content = "a,b\r\n" + row * (3 * CHUNK_SIZE // len(row))
    assert {each["b"] for each in rows(content)} == {"é\r\n" * 999}
    with bad(f"line {content.count(chr(10)) + 1} has 1 field"):
        rows(content + "x")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1," + "x" * 140_000, "line 2: a field is longer than the limit"),
        ("a,b\n" + "x," * 2**22, "line 2: the record is longer"),
        ("a,b\n" + f'"{"x" * 999}\n",' * 5000, "line 2: the record is longer"),
        (",".join(f"c{n}" for n in range(17_000)), "more columns than"),
    ],
    ids=["field", "line", "row", "columns"],
)
def test_limits(content, message):
    with needs_setting(message):
        rows(content)


def test_the_encoding_of_the_step_before_is_used_and_passed_on():
    recoded = run_step(make_step("encoding", Path(), {"from": "utf-8", "to": "ibm037"}), as_file(CLEAN))
    step = make_step("convert", Path(), {"from": "csv", "to": "csv", "write": {"encoding": "latin1"}})
    made = run_step(step, recoded)
    assert (made.read(), made.encoding) == (CLEAN.replace("\n", "\r\n").encode("latin1"), "iso8859-1")


def test_writing():
    write = {"separator": ";", "newline": "lf", "bom": True, "header": False}
    assert convert('a,b\n"x\ry",1;2\n', "csv", "csv", write=write) == '\ufeff"x\ry";"1;2"\n'.encode()
    assert convert("a\nx\n", "csv", "csv", write={"quote_all": True}) == b'"a"\r\n"x"\r\n'
    with bad("line 3, column 'b': U\\+0141 .* does not exist in latin1"):
        convert("a,b\nx,y\nx,Łódź\n", "csv", "csv", write={"encoding": "latin1"})


def written(value, **write):
    text = convert(json.dumps([{"a": value, "b": "x"}]), "json", "csv", write=write).decode()
    return list(csv.reader(io.StringIO(text, newline="")))[1][0]


@pytest.mark.parametrize(
    "value", ["=1+1", "\t=A1", "@SUM(A1)", "+cmd|' /C calc'!A0", "-2+3", '-HYPERLINK ("x")', "-1e+5+f(1)"]
)
def test_a_formula_is_never_written_unasked(value):
    with bad("line 1, column 'a': a spreadsheet would run"):
        written(value)
    assert written(value, formulas="escape") == "'" + value
    assert written(value, formulas="keep") == value


@pytest.mark.parametrize(
    "value", ["-5", "+5", "-1 234,50", "-5 EUR", "-1.5E+10", "+1 (555) 010-99", "-", "a=b"]
)
def test_amounts_and_telephones_are_no_formulas(value):
    assert written(value) == written(value, formulas="escape") == value


TEXT = st.text(st.sampled_from("ab0 ,;\t|\"'\r\n\\<>&_x=é€😀\x7f\x85"), max_size=8)


@pytest.mark.parametrize("via", ["csv", "xlsx", "xml", "jsonl"])
@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(table=st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=4))
def test_any_text_survives_each_format(via, table):
    records = [{"id": "007", "Unit price": one, "1 <é>": other} for one, other in table]
    write, read = {"csv": ({"formulas": "keep"}, {"separator": ","}), "xml": ({}, {"record": "row"})}.get(
        via, ({}, {})
    )
    source = convert(json.dumps(records), "json", "csv", write={"formulas": "keep"})
    assert rows(convert(source, "csv", via, {"separator": ","}, write), via, **read) == records


@pytest.mark.parametrize("title", ["Price list, January", "Prices,by ACME"])
def test_a_title_as_wide_as_its_table_is_not_taken_for_the_header(title):
    content = f"{title}\nsku,price\nA,1.5\nB,2\n"
    with needs_setting("whether the header is line 1 or line 2"):
        rows(content)
    assert rows(content, header_row=2) == [{"sku": "A", "price": "1.5"}, {"sku": "B", "price": "2"}]


@pytest.mark.parametrize(
    "label", ["Gesamtergebnis", "Total général", "Totalt", "Итого", "合計", "TOTAL (EUR)"]
)
def test_a_row_of_totals_is_noticed_in_other_languages(label):
    with needs_setting("line 3 seems to hold totals"):
        rows(f"name;sum\nx;2\n{label};2\n")
    assert len(rows("name;sum\nx;2\nTotal Oil;2\n")) == 2


@pytest.mark.parametrize("header", ["a,b", '"a","b"'])
def test_joined_files_give_no_row_for_their_headers(header):
    assert rows(f"\ufeff{header}\n1,b\n" * 2) == [{"a": "1", "b": "b"}] * 2
