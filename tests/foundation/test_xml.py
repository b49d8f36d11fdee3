import pytest

from ferrybus.foundation.xml import XmlError, parse_xml

NO_URI = '<b xmlns="http://Order Import.Schemas"/>'


@pytest.mark.parametrize(
    "name", ["http://Order Import.Schemas", "urn:määrä", "C:\\schemas", "{1A2B}", "100%"]
)
def test_a_namespace_need_not_be_a_uri(name):
    root = parse_xml(f'<x:a xmlns:x="{name}"><b xmlns="{name}" x:c="1"/></x:a>'.encode())
    assert (root.tag, root[0].tag, root[0].keys()) == (f"{{{name}}}a", f"{{{name}}}b", [f"{{{name}}}c"])


def test_an_id_may_be_repeated_or_be_no_name():
    assert len(parse_xml(b'<a xml:id="1"><b xml:id="c"/><b xml:id="c"/></a>')) == 2


@pytest.mark.parametrize("times", [1, 150])
@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("<a>", ""),
        ("<a>", "</b></a>"),
        ("<a>", "</a><a/>"),
        ("<a>", "</a>text"),
        ("<a>", "<x:c/></a>"),
        ("<a>", '<c x:d="1"/></a>'),
        ("<a>", "&nbsp;</a>"),
        ('<!DOCTYPE a SYSTEM "a.dtd"><a>', "&nbsp;</a>"),
    ],
)
def test_such_a_namespace_hides_no_later_fault(start, end, times):
    with pytest.raises(XmlError, match=r"^line 2, column") as caught:
        parse_xml(f"{start}{NO_URI * times}\n{end}".encode())
    assert "URI" not in str(caught.value)


def test_a_later_warning_hides_no_fault():
    with pytest.raises(XmlError, match="prefix x"):
        parse_xml(b'<a><x:c/><b xmlns="relative"/></a>')
