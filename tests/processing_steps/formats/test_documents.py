"""JSON, XML and fixed-width text, and the step's own settings."""

import json
from pathlib import Path

import pytest
from lxml import etree

from ferrybus.processing_steps.base import CHUNK_SIZE
from tests.processing_steps.formats.converting import as_file, bad, convert, needs_setting, rows
from tests.processing_steps.running import make_step, run_step

ORDER = """<Order xmlns="urn:shop" xmlns:x="urn:more" id="007"><!-- a remark -->
  <Note xml:lang="fi">a &amp;<!-- cut --> b</Note>
  <Line><Sku>1</Sku><x:Price x:unit="EUR">10.50</x:Price><Tag>p</Tag><Tag>q</Tag></Line>
  <Line><Sku/><Tag>r</Tag></Line>
</Order>"""


def canonical(content):
    return etree.canonicalize(content.decode() if isinstance(content, bytes) else content, strip_text=True)


def test_an_order_goes_to_json_and_back():
    made = convert(ORDER, "xml", "json")
    assert json.loads(made) == {
        "Order": {
            "@xmlns": "urn:shop",
            "@xmlns:x": "urn:more",
            "@id": "007",
            "Note": {"@xml:lang": "fi", "#text": "a & b"},
            "Line": [
                {"Sku": "1", "x:Price": {"@x:unit": "EUR", "#text": "10.50"}, "Tag": ["p", "q"]},
                {"Sku": "", "Tag": ["r"]},
            ],
        }
    }
    assert canonical(convert(made, "json", "xml")) == canonical(ORDER)


def test_a_single_element_can_be_made_a_list():
    assert rows("<o><Line>1</Line></o>", "xml", lists="Line") == {"o": {"Line": ["1"]}}


def test_order_and_text_are_not_lost_in_silence():
    with needs_setting("line 2: other elements stand between those named 'a'"):
        rows("<o><a>1</a><b/>\n<a>2</a></o>", "xml")
    assert rows("<o><a>1</a><b/><a>2</a></o>", "xml", regroup=True) == {"o": {"a": ["1", "2"], "b": ""}}
    with bad("'p' mixes text with elements"):
        rows("<p>very <b>bold</b></p>", "xml")


def test_xml_records_as_a_table():
    content = '<l><r id="1"><p c="EUR">2.50</p><to><city>Åbo</city></to></r><r><new>x</new></r></l>'
    expected = "@id,p.@c,p,to.city,new\r\n1,EUR,2.50,Åbo,\r\n,,,,x\r\n".encode()
    declared = '<?xml version="1.0" encoding="ISO-8859-1"?>' + content
    for saved in (content, content.encode("utf-16"), declared.encode("latin1")):
        assert convert(saved, "xml", "csv") == expected
    assert convert(content.encode("cp850"), "xml", "csv", {"encoding": "cp850"}) == expected
    assert convert("<rows/>", "xml", "jsonl") == b""


@pytest.mark.parametrize(
    "content",
    ["<l><r><a>1</a></r><sum/></l>", "<l><head/><r><a>1</a></r></l>", '<l n="1"><r><a>1</a></r></l>'],
)
def test_xml_that_is_more_than_rows_needs_record(content):
    with needs_setting("'record'"):
        convert(content, "xml", "csv")
    assert convert(content, "xml", "csv", {"record": "r"}) == b"a\r\n1\r\n"
    with bad("no element 'row'"):
        convert(content, "xml", "csv", {"record": "row"})


@pytest.mark.parametrize("to", ["json", "csv"])
@pytest.mark.parametrize(
    "content",
    [
        "<l>\n<r><a>1</a></r><r><a>",
        "<l>\n<r><a>1</a></r></l><l/>",
        '<!DOCTYPE l [<!ENTITY e SYSTEM "file:///absent">]>\n<l><r><a>&e;</a></r></l>',
    ],
)
def test_broken_xml_is_refused(content, to):
    with bad("not well-formed XML: line 2"):
        convert(content, "xml", to)


def test_json_numbers_stay_as_they_were_written():
    content = '[{"a":10.50,"b":12345678901234567890.10,"c":1E3,"d":true,"e":null,"f":-0}]'
    assert convert(content, "json", "jsonl").decode() == content[1:-1] + "\n"
    assert convert(content, "json", "csv").endswith(b"10.50,12345678901234567890.10,1E3,true,,-0\r\n")


def test_the_list_within_a_json_object():
    assert convert('{"data": {"items": [{"a": 1}]}}', "json", "csv") == b"a\r\n1\r\n"
    paged = '{"page": 1, "data": {"items": [{"a": 1}]}}'
    with needs_setting("'data.items' is a list.*'record'"):
        convert(paged, "json", "csv")
    assert convert(paged, "json", "csv", {"record": "data.items"}) == b"a\r\n1\r\n"


def test_a_json_list_may_be_cut_into_chunks_anywhere():
    tail = '{"a": "\\u00e9\\"", "b": false} ,\n12345, {"c": -1.5e3}]'
    for shift in range(len(tail)):
        content = '["' + "x" * (CHUNK_SIZE - 4 - shift) + '",' + tail
        assert rows(content, "json") == json.loads(content)


@pytest.mark.parametrize(
    ("source", "content", "message"),
    [
        ("json", '[{"a": 1},\n{"a": "cu', "line 2: .*cut short"),
        ("json", '[{"a": 1},\n{"a": 2}', "line 2: .*cut short"),
        ("json", '[{"a": 1},\n]', "line 2: .*a comma follows the last item"),
        ("json", '[{"a": 1}]\n[{"a": 2}]', "more follows the end"),
        ("json", '{"a": 1}\n{"a": 2}', "line 2: .*use jsonl"),
        ("json", '{"a": {"b": "N"},\n"b": 1,\n"a": 2}', "line 3: an object has the key 'a' twice"),
        ("json", '[\n{"a": NaN}]', "line 2: NaN is not JSON"),
        ("jsonl", '{"a": 1}\n\n{"a": 1, "a": 2}', "line 3: an object has the key 'a' twice"),
        ("jsonl", '{"a": "\\ud83d"}', "line 1, column 'a': U\\+D83D is half of a character"),
        ("jsonl", '{"a.b": 1, "a": {"b": 2}}', "two values would both go to the column 'a.b'"),
        ("jsonl", "[1, 2]", "line 1: .*no names for columns"),
    ],
)
def test_bad_json_names_its_line(source, content, message):
    with bad(message):
        convert(content, source, "csv")


def test_what_xml_cannot_hold_is_refused():
    with bad("line 2, column 'b': U\\+000B cannot be written in XML"):
        convert("a,b\nx,\x0b\n", "csv", "xml")
    with bad("key 'o.a.2': U\\+0001"):
        convert('{"o": {"a": ["", "\\u0001"]}}', "json", "xml")
    with bad("a list within a list"):
        convert('{"o": {"a": [[1]]}}', "json", "xml")


def test_any_key_gives_well_formed_xml():
    value = {"a b": "<&>", "1": "", "p:q": "x", "ราคา": "1", "xmlns:e": "", "@xmlns:p": "", '@"': "\n'\""}
    made = convert(json.dumps(value), "json", "xml", write={"root": "r", "encoding": "utf-16"})
    assert etree.fromstring(made).findtext("ราคา") == "1"
    assert rows(made, "xml") == {"r": value}


@pytest.mark.parametrize(
    ("source", "content", "read", "message"),
    [
        ("json", "[" * 100_000, {}, "deeper than"),
        ("json", '{"a":' * 150 + "1" + "}" * 150, {}, "deeper than"),
        ("xml", "<a>" * 150 + "</a>" * 150, {}, "deeper than"),
        ("json", '["' + "x" * 5 * 2**20 + '"]', {}, "longer than"),
        ("xml", "<l><r>" + "x" * 5 * 2**20 + "</r></l>", {"record": "r"}, "longer than"),
        ("json", '{"a": 1}', {"max_document": 5}, "Raise 'max_document'"),
        ("xml", "<a></a>", {"max_document": 5}, "Raise 'max_document'"),
    ],
    ids=range(7),
)
def test_limits(source, content, read, message):
    with needs_setting(message):
        convert(content, source, "json", read)


FIELDS = {
    "sku": 4,
    "gap": {"width": 1, "filler": True},
    "name": {"width": 5, "align": "right"},
    "price": {"width": 6, "zeros": True},
}


def test_fixed_width():
    made = convert(
        "price,sku,name\n-5,007,Cafe\u0301\n,A,B\n",
        "csv",
        "fixed",
        write={"fields": FIELDS, "encoding": 1252},
    )
    assert made == "007   Café-00005\nA        B      \n".encode("cp1252")
    expected = [{"sku": "007", "name": "Café", "price": "-00005"}, {"sku": "A", "name": "B", "price": ""}]
    assert rows(made, "fixed", fields=FIELDS, encoding=1252) == expected
    framed = b"HEAD\r\n" + made.replace(b"      \n", b"\n") + b"\nEND\n"
    assert (
        rows(framed, "fixed", fields=FIELDS, encoding=1252, header_row=1, footer_rows=1, uneven_rows="pad")
        == expected
    )


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("12345,a,1", "line 2, column 'sku': '12345' has 5 characters, but the field has room for 4"),
        ('1,"a\nb",1', "line 2, column 'name': U\\+000A cannot be written"),
        ("1,a,n/a", "line 2, column 'price': 'n/a' is not a number"),
    ],
)
def test_a_value_that_does_not_fit_its_field(row, message):
    with bad(message):
        convert(f"sku,name,price\n{row}\n", "csv", "fixed", write={"fields": FIELDS})


def test_fixed_width_loses_no_column_and_no_character():
    with bad("'more' is in only one"):
        convert("sku,name,price,more\na,b,1,c\n", "csv", "fixed", write={"fields": FIELDS})
    for line in ("x" * 15, "x" * 17):
        with bad(f"line 2 has {len(line)} characters, but the fields have 16"):
            rows("x" * 16 + "\n" + line, "fixed", fields=FIELDS)


@pytest.mark.parametrize(
    ("name", "made"), [("a.b.CSV", "a.b.json"), ("orders", "orders.json"), ("ORD.0017", "ORD.0017.json")]
)
def test_the_extension_follows_the_format(name, made):
    step = make_step("convert", Path(), {"from": "csv", "to": "json"})
    assert run_step(step, as_file("a\nx", name)).name == made


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"from": "edifact", "to": "json"}, "to and from xml only"),
        ({"from": "csv", "to": "json", "read": {"sheet": "a"}}, "'sheet' is for xlsx, not for csv"),
        ({"from": "csv", "to": "fixed"}, "fixed needs its layout"),
        ({"from": "csv", "to": "csv", "write": {"separator": "::"}}, "one character"),
        ({"from": "csv", "to": "csv", "write": {"encoding": 1252, "bom": True}}, "no byte-order mark"),
    ],
)
def test_settings_that_cannot_work_are_refused(values, message):
    with pytest.raises(ValueError, match=message):
        make_step("convert", Path(), values)
