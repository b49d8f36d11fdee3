import sys
from dataclasses import replace

import pytest
from pydantic import ValidationError

from ferrybus.processing_steps import BadContent, File, StepError
from tests.processing_steps.running import context_for, make_step, run_step

XML = b"""<Order xmlns="urn:shop" xmlns:x="urn:extra" x:date="2027-01-04">
  <Id>
     007
  </Id><Total>10.50</Total><Note>two<!-- no --> <b>short</b>
  lines</Note><Empty/><Line sum="0.1">a</Line><Line sum="0.2">b</Line><Currency>EUR</Currency><Currency>EUR</Currency>
</Order>"""
JSON = b"""{"order": {"id": "007", "total": 10.50, "big": 12345678901234567890.10, "tiny": 1E-7, "count": 3,
"paid": true, "none": null, "line-no": 1, "twice": 1, "twice": 2},
"lines": [{"sku": "a", "price": 9.50}, {"sku": "b", "price": 10.00}]}"""


@pytest.fixture
def extract(tmp_path):
    def extract(query, content, name="ORD_17.txt", **settings):
        step = make_step("extract", tmp_path, {"values": {"v": query}, **settings})
        file = File.of(name, content).with_values({"earlier": "x"})
        result = run_step(step, file)
        assert (result.name, result.read(), result.values["earlier"]) == (name, content, "x")
        return result.values.get("v")

    return extract


@pytest.mark.parametrize(
    ("query", "content", "expected"),
    [
        ({"xpath": "//Id"}, XML, "007"),
        ({"xpath": "/Order/Total/text()"}, XML, "10.50"),
        ({"xpath": "/Order/@date"}, XML, "2027-01-04"),
        ({"xpath": "//Note"}, XML, "two short lines"),
        ({"xpath": "//Currency"}, XML, "EUR"),
        ({"xpath": "count(//Line)"}, XML, "2"),
        ({"xpath": "sum(//@sum)"}, XML, "0.3"),
        ({"xpath": "//Total > 10"}, XML, "true"),
        ({"xpath": "number(//Note)"}, XML, None),
        ({"xpath": "//Line", "if_several": "first"}, XML, "a"),
        ({"xpath": "//Line", "if_several": "last"}, XML, "b"),
        ({"xpath": "//Empty"}, XML, None),
        ({"xpath": "//Empty", "default": "none"}, XML, "none"),
        ({"xpath": "//Id"}, JSON, None),
        ({"json": "order.id"}, JSON, "007"),
        ({"json": "$.order.total"}, JSON, "10.50"),
        ({"json": "order.big"}, JSON, "12345678901234567890.10"),
        ({"json": "order.tiny"}, JSON, "1E-7"),
        ({"json": "order.count"}, JSON, "3"),
        ({"json": "order.paid"}, JSON, "true"),
        ({"json": "order.none"}, JSON, None),
        ({"json": 'order."line-no"'}, JSON, "1"),
        ({"json": "order.twice", "if_several": "first"}, JSON, "1"),
        ({"json": "lines[?price > `9.9`].price"}, JSON, "10.00"),
        ({"json": "length(lines)"}, JSON, "2"),
        ({"json": "order.id"}, JSON.decode().encode("utf-16"), "007"),
        ({"json": "id", "if_several": "last"}, b'{"id": 1}\r\n{"id": 2}\r\n', "2"),
        ({"json": "order.id"}, XML, None),
        ({"regex": r"BGM\+220\+(\w+)"}, b"UNB+UNOC'NAD+M\xfcller'BGM+220+0042+9'", "0042"),
        ({"regex": r"^No: (.*)$"}, b"\xef\xbb\xbfNo: 17\r\nx\r\n", "17"),
        ({"regex": r"Order (\d+)|PO-(\d+)"}, b"PO-5", "5"),
        ({"regex": r"\d{3}"}, b"x 007", "007"),
        ({"regex": r"\d{3}"}, b"", None),
        ({"column": "Order no"}, b"Orders\r\n\r\nsum;ORDER  No\r\n1,5;007\r\n2;\r\n3; 007\r\n", "007"),
        ({"column": "a", "if_several": "last"}, b"a,b\n1,x\n2,x\n3,x\n2,x\n,x\n", "2"),
        ({"column": "c"}, b"a,b\n1,x\n", None),
        ({"column": "a"}, XML, None),
        ({"column": "a"}, JSON, None),
        ({"column": "a"}, b"%PDF-1.7\n\xe2\xe3", None),
        ({"name": r"^ORD_(\d+)"}, b"", "17"),
    ],
)
def test_a_value_stays_as_it_was_written(extract, query, content, expected):
    assert extract(query, content) == expected


@pytest.mark.parametrize(
    ("query", "content", "message", "is_bad"),
    [
        ({"xpath": "//Line"}, XML, "several values for 'v', such as 'a' and 'b'", False),
        ({"json": "lines[*].sku"}, JSON, "several values", False),
        ({"json": "order.twice"}, JSON, "several values", False),
        ({"json": "order"}, JSON, "leads to an object", False),
        ({"json": "lines[?sku > `1`]"}, JSON, "compares text with a number", False),
        ({"json": "a"}, b"[" * 100_000, "nested too deeply", False),
        ({"column": "a"}, b"a,b\n1,x\n1,x\n2,x\n1,x\n", "such as '1' and '2'", False),
        ({"column": "a"}, b"a,b\n1,x\n1\n", "line 3 has 1 field", True),
        ({"regex": "x+"}, b"x" * 501, "limit is 500", False),
        ({"regex": r"NAD\+(\w+)"}, b"NAD+M\xfcller", "Set 'encoding'", False),
        ({"json": "a"}, b'{"a": "M\xfcller"}', "Set 'encoding'", False),
        ({"xpath": "//Empty", "required": True}, XML, "no value for 'v'", True),
        ({"xpath": "//Id"}, XML[:-3], "not well-formed XML: line 6", True),
        ({"json": "order.id"}, JSON[:-3], "not valid JSON: line 3", True),
    ],
)
def test_a_doubtful_value_fails_the_file(extract, query, content, message, is_bad):
    with pytest.raises(StepError, match=message) as raised:
        extract(query, content)
    assert isinstance(raised.value, BadContent) == is_bad


def test_a_default_does_not_replace_what_an_earlier_step_has_found(tmp_path):
    step = make_step("extract", tmp_path, {"values": {"v": {"json": "id", "default": "none"}}})
    assert run_step(step, File.of("a.xml", XML).with_values({"v": "007"})).values == {"v": "007"}
    assert run_step(step, File.of("a", b'{"id": 8}').with_values({"v": "007"})).values == {"v": "8"}


def test_a_file_that_is_named_as_json_must_be_json(extract):
    with pytest.raises(BadContent, match="not valid JSON: line 1"):
        extract({"json": "order.id"}, b"// export\n" + JSON, name="a.JSON")


def test_the_encoding_of_a_text_can_be_named(extract):
    assert extract({"regex": r"NAD\+(\w+)"}, b"NAD+M\xfcller", encoding="latin-1") == "Müller"
    assert extract({"column": "a"}, b"a;b\nM\xfcller;1", encoding="latin-1") == "Müller"


def test_a_column_is_found_in_a_workbook(extract, tmp_path):
    convert = make_step("convert", tmp_path, {"from": "csv", "to": "xlsx"})
    workbook = run_step(convert, File.of("a.csv", b"order,sum\n007,10.50\n"))
    assert extract({"column": "order"}, workbook.read()) == "007"


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({}, "say where the value is"),
        ({"xpath": "//a", "regex": "a"}, "with one of"),
        ({"xpath": "OrderId"}, "start its path with /"),
        ({"json": "order.line-no"}, "double quotes"),
        ({"name": "*.xml"}, "not a regular expression"),
        ({"name": "a", "required": True, "default": "b"}, "no default"),
    ],
)
def test_mistakes_are_found_in_the_configuration(extract, query, message):
    with pytest.raises(ValidationError, match=message):
        extract(query, b"")


def echoed(folder, argument, value):
    command = [sys.executable, "-S", "-c", "import sys; print(sys.argv[1], end='')", argument]
    step, context = make_step("command", folder, {"command": command}), context_for()
    context = replace(context, macros=replace(context.macros, values={"v": value}))
    return run_step(step, File.of("a.xml", b""), context).read().decode()


def test_a_command_gets_a_value_as_plain_text(tmp_path):
    value = "INV/1 %Date% $HOME; 'x'"
    assert echoed(tmp_path, "--id=%Value:v% %Date:yyyy/MM% %Y", value) == f"--id={value} 2008/08 %Y"


@pytest.mark.parametrize(
    ("argument", "value"),
    [("%Value:v%", "-x"), ("--%Value:v%", "x"), ("out/%Value:v%", "a/b"), ("%Value:v%/x", "..")],
)
def test_a_value_becomes_neither_an_option_nor_a_folder_of_a_command(tmp_path, argument, value):
    with pytest.raises(StepError, match=r"taken for an option|change the path"):
        echoed(tmp_path, argument, value)


def test_a_value_cannot_be_put_into_a_shell_script(tmp_path):
    with pytest.raises(ValidationError, match="shell syntax"):
        make_step("command", tmp_path, {"command": ["sh", "-c", "echo %Value:v%"]})


@pytest.mark.parametrize(
    "content",
    [
        b"UNB+UNOC:3+A+B+270101:1200+1'\nUNH+1+ORDERS:D:96A:UN'\nFTX+AAI+++a, b, c'\n",
        b":20:START\n:60F:C270101EUR1234,56\n:61:2701010101D10,00NTRF\n",
        b"{1:F01BANKBEBBAXXX0000000000}{2:I103}",
        b"[2027-01-01] started\n",
        b"[main]\na=1\n",
        b'"Gr\xfc\xdfe" he said, and left\n',
    ],
)
@pytest.mark.parametrize("query", [{"column": "Order no"}, {"json": "order"}])
def test_another_kind_of_text_in_a_mixed_inbox_merely_lacks_the_value(extract, query, content):
    assert extract(query, content) is None


def test_a_table_or_json_under_any_name_is_still_read_and_its_faults_named(extract):
    assert extract({"column": "[order  NO]"}, b"[Order no],b\n007,1\n") == "007"
    assert extract({"json": "[1]"}, b"[1.5, 2.50]") == "2.50"
    with pytest.raises(BadContent, match="not valid utf-8"):
        extract({"column": "Größe"}, "a;Größe\nx;1\n".encode("cp1252"))
    with pytest.raises(BadContent, match="not valid JSON"):
        extract({"json": "a"}, b'{"a": 1,')
