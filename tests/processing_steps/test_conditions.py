import pytest
from pydantic import ValidationError

from ferrybus.foundation import xml
from ferrybus.processing_steps import BadContent, File, StepError
from ferrybus.processing_steps.conditions import Condition, which_hold
from ferrybus.processing_steps.queries import regexes

ORDER = """<?xml version="1.0" encoding="{}"?>
<Order xmlns="urn:shop" xmlns:x="urn:extra" x:kind="rush">
  <Id>007</Id><div>6</div><Total>1200.50</Total><x:Id>extra</x:Id><Line n="1"/><Line n="2">Müller</Line>
</Order>"""


def order(encoding="utf-8"):
    return File.of("ORD_17.xml", ORDER.format(encoding).encode(encoding)).with_values({"shop": "north"})


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"match": "ord*"}, True),
        ({"match": ["*.csv", "*.xml"]}, True),
        ({"match": ["*.xml", "!*_17*"]}, False),
        ({"match": "!*.csv"}, True),
        ({"larger_than": "100"}, True),
        ({"larger_than": "1kb"}, False),
        ({"value": {"shop": ["north", "south"]}}, True),
        ({"value": {"shop": "North"}}, False),
        ({"value": {"shop": "north", "other": "x"}}, False),
        ({"xpath": "/Order"}, True),
        ({"xpath": "/Invoice"}, False),
        ({"xpath": "//Total > 2000 and //Id"}, False),
        ({"xpath": "//Total > 1000 and /Order/Id = '007'"}, True),
        ({"xpath": "/Order/@kind = 'rush'"}, True),
        ({"xpath": "//div div 2 = 3"}, True),
        ({"xpath": "/child::Order/Line[2][@n = 2]/preceding-sibling :: Line"}, True),
        ({"xpath": "count(//Id) * 2 = 4"}, True),
        ({"xpath": "count(//e:Id) = 1", "namespaces": {"e": "urn:extra"}}, True),
        ({"xpath": "//Line[2]/@n = 2 and //@kind and not(//kind)"}, True),
        ({"xpath": "number(//Line[2])"}, False),
        ({"regex": r"^</Order>$"}, True),
        ({"regex": "Invoice"}, False),
        ({"match": "ORD*", "xpath": "/Order", "regex": "nothing"}, False),
    ],
)
def test_all_that_a_condition_names_must_hold(settings, expected):
    assert Condition(**settings).holds(order()) is expected


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16le", "utf-16be", "iso-8859-1"])
def test_xml_is_read_in_its_own_encoding(encoding):
    assert Condition(xpath="//Line = 'Müller'").holds(order(encoding))


@pytest.mark.parametrize(
    "content",
    [b"", b"a;b\n1;2\n", b"%PDF-1.7\0\xff", b'{"a": 1}', b"<!DOCTYPE html><html><br></html>", b"<- x"],
)
def test_an_xpath_is_false_for_a_file_that_is_not_xml(content):
    assert not Condition(xpath="not(/Order)", max_size="20").holds(File.of("a.xml", content[:20]))


def test_broken_xml_fails_the_file_unless_its_name_rules_it_out():
    broken = File.of("a.xml", b"\xef\xbb\xbf\n<Order><Id></Order>")
    with pytest.raises(BadContent, match="line 2"):
        Condition(xpath="/Order").holds(broken)
    assert not Condition(xpath="/Order", match="b*").holds(broken)


def test_several_conditions_parse_a_file_once(monkeypatch):
    parsed, parse = [], xml.parse_xml
    monkeypatch.setattr(xml, "parse_xml", lambda *args, **keys: parsed.append(1) or parse(*args, **keys))
    conditions = [Condition(xpath="/Order"), Condition(regex="007"), Condition(xpath="/Invoice")]
    assert which_hold(conditions, order()) == [True, True, False]
    assert len(parsed) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("pattern", [r"\AHDR$", r"HDR\r\nMüller", r"HDR\r?\nM", r"^[^\r\n]+r$"])
def test_a_regex_sees_the_same_text_however_it_was_saved(encoding, line_end, pattern):
    content = f"HDR{line_end}Müller{line_end}".encode(encoding)
    assert Condition(regex=pattern).holds(File.of("a.txt", content))


def test_a_regex_does_not_silently_miss_text_in_another_encoding():
    file = File.of("a.txt", "HDR Müller".encode("cp1252"))
    assert Condition(regex="HDR").holds(file)
    assert Condition(regex="Müller", encoding="windows-1252").holds(file)
    with pytest.raises(StepError, match="Set 'encoding'"):
        Condition(regex="Müller").holds(file)
    assert not Condition(regex="Müller").holds(File.of("a.pdf", b"%PDF\0\xff"))


def test_limits_fail_the_file_but_do_not_call_it_bad(monkeypatch):
    monkeypatch.setattr(regexes, "_SECONDS", 0.02)
    for condition, file, advice in [
        (Condition(xpath="/Order", max_size="100"), order(), "Raise 'max_size'"),
        (Condition(regex="^(a|aa)+$"), File.of("a", b"a" * 60 + b"!"), "Simplify it"),
    ]:
        with pytest.raises(StepError, match=advice) as raised:
            condition.holds(file)
        assert not isinstance(raised.value, BadContent)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "say what must hold"),
        ({"xpath": "//a["}, "not an XPath"),
        ({"xpath": "a) or (b"}, "not an XPath"),
        ({"xpath": "//a[ends-with(., 'x')]"}, "not in XPath 1.0"),
        ({"xpath": "//a[contains(.)]"}, "number of arguments"),
        ({"xpath": "//a[document('x')]"}, "not in XPath 1.0"),
        ({"xpath": "//a[. = $b]"}, "no variable"),
        ({"xpath": "//a/p:b"}, "prefix 'p' is not defined"),
        ({"xpath": "/Order and count(Line) > 1"}, "say where 'Line' is"),
        ({"regex": "("}, "not a regular expression"),
        ({"match": "*.a,*.b"}, "as a list"),
        ({"match": "%Date%*"}, "no value here"),
        ({"value": {"a b": "x"}}, "name a value"),
    ],
)
def test_mistakes_are_found_in_the_configuration(settings, message):
    with pytest.raises(ValidationError, match=message):
        Condition(**settings)
