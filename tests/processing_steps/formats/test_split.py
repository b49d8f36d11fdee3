import pytest

from ferrybus.processing_steps.base import CHUNK_SIZE
from tests.processing_steps.formats.converting import bad, needs_setting, split

HEAD = "sep=;\r\nPrice list\r\n\r\nsku;name;note\r\n"
BODIES = ['007;"Café";"a\r\nb"\r\n\r\n2;x;\n', "3;y;z"]


@pytest.mark.parametrize(
    ("encoding", "mark"), [("utf-8", ""), ("utf-8", "\ufeff"), ("cp1252", ""), ("utf-16-be", "\ufeff")]
)
def test_csv_parts_have_the_header_and_the_original_bytes(encoding, mark):
    assert split((mark + HEAD + "".join(BODIES)).encode(encoding), "csv", 2) == {
        "a_00001.csv": (mark + HEAD + BODIES[0]).encode(encoding),
        "a_00002.csv": (mark + HEAD + BODIES[1]).encode(encoding),
    }


def test_a_first_row_of_data_is_not_repeated_as_a_header():
    with needs_setting("may not be the header"):
        split("1,a\n2,b\n", "csv", 1)
    assert list(split("1,a\n2,b\n", "csv", 1, read={"columns": ["n", "x"]}).values()) == [b"1,a\n", b"2,b\n"]


@pytest.mark.parametrize("format_name", ["lines", "jsonl"])
def test_parts_sort_and_join_to_the_file(format_name):
    content = b"".join(b'{"n": %d, "pad": "%s"}\r\n' % (n, b"x" * 500) for n in range(CHUNK_SIZE // 200))
    parts = split(content, format_name, 100, name="log")
    assert b"".join(parts[name] for name in sorted(parts)) == content
    assert [part.count(b"\n") for part in parts.values()] == [100] * 13 + [10]


@pytest.mark.parametrize(
    ("format_name", "content"), [("csv", b"a,b\n"), ("lines", b""), ("jsonl", b"\n"), ("xml", b"<a/>")]
)
def test_a_file_without_records_is_one_part(format_name, content):
    assert split(content, format_name, 5) == {"a_00001.csv": content}


@pytest.mark.parametrize("encoding", ["utf-8", "iso-8859-1", "utf-16"])
def test_xml_parts_keep_what_surrounds_the_records(encoding):
    head = f"<?xml version='1.0' encoding='{encoding}'?>\n<p:L xmlns:p='urn:x'><H>é</H><B>\n"
    records = ["<p:R a='>'><p:R/><![CDATA[</p:R>]]></p:R><!-- one -->\n", "<p:R/>", "<p:R>&#233;</p:R>\n"]
    tail = "<End><x/></End></B></p:L>\n"
    parts = split((head + "".join(records) + tail).encode(encoding), "xml", 2, read={"record": "R"})
    assert list(parts.values()) == [
        (head + body + tail).encode(encoding) for body in ("".join(records[:2]), records[2])
    ]


def test_the_roots_children_are_the_records_by_default():
    assert list(split("<l><r>1</r><r/></l>", "xml", 1).values()) == [b"<l><r>1</r></l>", b"<l><r/></l>"]
    with needs_setting("several names"):
        split("<l><head/><r/></l>", "xml", 1)


@pytest.mark.parametrize(
    "content", ["<l><g><r/></g>\n<g><r/></g></l>", "<l><r/><x/>\n<r/></l>", "<l><r/><x>\n<r/></x></l>"]
)
def test_records_that_are_not_neighbours_are_not_torn_from_their_context(content):
    with needs_setting("line 2: this 'r' does not directly follow"):
        split(content, "xml", 1, read={"record": "r"})


@pytest.mark.parametrize(
    ("format_name", "content"),
    [("csv", "a,b\n1,2\n3"), ("csv", 'a,b\n1,2\n3,"4'), ("jsonl", '{}\n{}\n{"a'), ("xml", "<l>\n<r/>\n<r>")],
)
def test_a_file_that_is_cut_short_gives_no_part(format_name, content):
    with bad("line 3"):
        split(content, format_name, 1)


def test_limits():
    assert len(split("x\n" * 6, "lines", 2, max_parts=3)) == 3
    with needs_setting("more than 3 parts"):
        split("x\n" * 7, "lines", 2, max_parts=3)
    with needs_setting("name is too long"):
        split("x\n", "lines", 1, name="n" * 250)


def test_a_row_of_totals_becomes_no_record_of_a_part():
    content = "sku;sum\nA;1\nB;2\n\nTotal;3\n"
    with needs_setting("line 5 seems to hold totals"):
        split(content, "csv", 1)
    parts = split(content + "end\n", "csv", 1, read={"footer_rows": 2})
    assert list(parts.values()) == [b"sku;sum\nA;1\n", b"sku;sum\nB;2\n\n"]
    assert split(content, "csv", 5, read={"footer_rows": 0}) == {"a_00001.csv": content.encode()}
