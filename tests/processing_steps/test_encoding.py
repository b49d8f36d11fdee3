import codecs
import encodings.aliases
import tracemalloc
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree
from pydantic import ValidationError

from ferrybus.processing_steps import File, StepError
from ferrybus.processing_steps.base import CHUNK_SIZE
from ferrybus.processing_steps.encoding import decoding
from ferrybus.processing_steps.encoding.charsets import find_charset, label
from tests.processing_steps.running import context_for, make_step, run_step


def step_for(source, to, **values):
    return make_step("encoding", Path(), {"from": source, "to": to} | values)


def convert(content, source, to, name="a.txt", written=None, **values):
    return run_step(step_for(source, to, **values), replace(File.of(name, content), encoding=written)).read()


@pytest.mark.parametrize(
    ("name", "codec", "expected"),
    [
        ("Windows-1252", "cp1252", b"\xe4"),
        (1252, "cp1252", b"\xe4"),
        ("28591", "iso8859-1", b"\xe4"),
        ("ISO 8859-15", "iso8859-15", b"\xe4"),
        ("65001", "utf-8", b"\xc3\xa4"),
        ("utf-8-sig", "utf-8", b"\xef\xbb\xbf\xc3\xa4"),
        ("utf-16", "utf-16-le", b"\xff\xfe\xe4\0"),
        ("Unicode", "utf-16-le", b"\xff\xfe\xe4\0"),
        ("1200", "utf-16-le", b"\xe4\0"),
        ("unicodeFFFE", "utf-16-be", b"\0\xe4"),
        ("utf-32", "utf-32-le", b"\xff\xfe\0\0\xe4\0\0\0"),
        ("ibm037", "cp037", b"\x43"),
        ("37", "cp037", b"\x43"),
        ("IBM01140", "cp1140", b"\x43"),
    ],
)
def test_names_from_other_platforms_give_the_right_bytes(name, codec, expected):
    output = run_step(step_for("utf-8", name), File.of("a.txt", "ä".encode()))
    assert (output.read(), output.encoding) == (expected, codec)


def test_every_name_written_into_a_declaration_is_read_back_as_the_same_encoding():
    known = set()
    for name in set(encodings.aliases.aliases.values()):
        try:
            known.add(find_charset(name).ordered)
        except ValueError:
            continue
    assert len(known) > 70
    assert {codec: find_charset(label(codec, marked=False)).codec for codec in known} == {c: c for c in known}


@pytest.mark.parametrize(
    ("to", "values", "message"),
    [
        ("windos-1252", {}, "Did you mean 'windows-1252'"),
        ("base64", {}, "not a known text encoding"),
        ("unicode_escape", {}, "not a known text encoding"),
        ("ANSI", {}, "Name the code page"),
        ("latin1", {"bom": True}, "has no byte-order mark"),
        ("cp1252", {"newline": "nel"}, "no such line ending"),
        ("ascii", {"replacement": "¿"}, "cannot be written in ascii"),
    ],
)
def test_settings_that_cannot_work_are_refused(to, values, message):
    with pytest.raises(ValidationError, match=message):
        step_for("utf-8", to, **values)


UNICODE = st.sampled_from(["utf-8", "utf-16-le", "utf-16-be", "utf-32-be", "gb18030"])


@given(st.text("aä€😀\r\n\x85"), UNICODE, UNICODE, st.integers(4, 9), st.sampled_from(["keep", "crlf"]))
def test_the_result_does_not_depend_on_where_reads_end(text, source, to, size, newline):
    expected = text
    if newline == "crlf":
        expected = text.replace("\r\n", "\n").replace("\r\x85", "\n").translate({13: 10, 0x85: 10})
        expected = expected.replace("\n", "\r\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "CHUNK_SIZE", size)
        assert convert(text.encode(source), source, to, newline=newline) == expected.encode(to)


@pytest.mark.parametrize(
    ("codec", "source"),
    [
        ("utf-8", "utf-8"),
        ("utf-16-be", "utf-16"),
        ("utf-16-le", "utf-16"),
        ("utf-32-le", "utf-32"),
        ("utf-16-le", "unicode"),
    ],
)
def test_an_input_mark_is_consumed(codec, source):
    assert convert("\ufeffä".encode(codec), source, "latin1") == b"\xe4"


def test_the_output_mark_is_a_setting():
    assert convert(codecs.BOM_UTF8 + b"a", "utf-8", "utf-8", bom=True) == codecs.BOM_UTF8 + b"a"
    assert convert(b"a", "utf-8", "utf-16", bom=False) == b"a\0"
    assert convert(b"a", "utf-8", "utf-16be", bom=True) == b"\xfe\xff\0a"


@pytest.mark.parametrize(
    ("codec", "source"),
    [("utf-8", "windows-1252"), ("utf-16-le", "utf-8"), ("utf-16-be", "utf-16le"), ("utf-8", "utf-16")],
)
def test_a_mark_that_contradicts_from_is_named(codec, source):
    with pytest.raises(StepError, match=f"mark of {codec}, but 'from' is {source}"):
        convert("\ufeffab".encode(codec), source, "utf-8")


def test_utf16_needs_its_order_from_a_mark_the_setting_or_the_step_before():
    with pytest.raises(StepError, match="Write utf-16le or utf-16be"):
        convert(b"\0a", "utf-16", "utf-8")
    assert convert(b"\0a", "utf-16be", "utf-8") == b"a"
    assert convert(b"\0a", "utf-16", "utf-8", written="utf-16-be") == b"a"
    assert convert(b"", "utf-16", "utf-8") == b""


def test_the_step_before_must_agree_with_from():
    with pytest.raises(StepError, match="wrote this file in utf-8, but 'from' is latin1"):
        convert("ä".encode(), "latin1", "utf-8", written="utf-8")
    assert convert(b"a", "utf-8", "cp037", written="ascii") == b"\x81"


def test_errors_give_the_line_and_the_offset_in_the_input():
    start = codecs.BOM_UTF8 + "ä\r\n".encode() * CHUNK_SIZE
    place = f"line {CHUNK_SIZE + 1}, byte offset {len(start)}: "
    for rest, cause in (
        (b"\xe4b", "not valid utf-8"),
        ("€".encode(), "U.20AC EURO SIGN"),
        (b"\xc3", "cut short"),
    ):
        with pytest.raises(StepError, match=f"{place}.*{cause}"):
            convert(start + rest, "utf-8", "latin1", newline="lf")


@pytest.mark.parametrize("before", ["", "x" * (CHUNK_SIZE - 1)], ids=["within a read", "between reads"])
def test_a_separate_accent_is_joined_to_its_letter_only_where_the_target_needs_it(before):
    content = f"{before}a\u0308".encode()
    assert convert(content, "utf-8", "latin1") == f"{before}ä".encode("latin1")
    assert convert(content, "utf-8", "latin1", replacement="?") == f"{before}ä".encode("latin1")
    assert convert(content, "utf-8", "utf-8") == content


def test_an_accent_that_cannot_be_joined_is_the_one_pointed_at():
    with pytest.raises(StepError, match=r"line 2, byte offset 5: U\+0308"):
        convert("a\u0308\nq\u0308".encode(), "utf-8", "latin1")


@pytest.mark.parametrize("replacement", ["?", "", r"\1"])
def test_a_replacement_stands_for_each_lacking_character_and_is_counted(replacement):
    step, context = step_for("utf-8", "latin1", replacement=replacement), context_for()
    output = run_step(step, File.of("a.txt", "ä€€]😀".encode()), context)
    assert output.read() == f"ä{replacement * 2}]{replacement}".encode("latin1")
    assert context.details["replaced"] == 3


def test_a_replacement_keeps_a_shifting_encoding_in_step():
    assert (
        convert("日😀本".encode(), "utf-8", "iso-2022-jp", replacement="?").decode("iso-2022-jp") == "日?本"
    )


def test_a_replacement_does_not_excuse_bad_input():
    with pytest.raises(StepError, match="not valid utf-8"):
        convert(b"\xe4b", "utf-8", "latin1", replacement="?")


def test_line_endings_are_a_setting():
    assert convert(b"A\r\nB\nC\r", "ascii", "ibm037", newline="nel") == b"\xc1\x15\xc2\x15\xc3\x15"
    assert convert(b"\xc1\x15\xc2\x25", "ibm037", "ascii", newline="crlf") == b"A\r\nB\r\n"
    assert convert(b"a\x85\r\n", "latin1", "latin1", newline="lf") == b"a\x85\n"


@pytest.mark.parametrize("to", ["latin1", "1252", "utf-16", "utf-16be", "utf-32", "utf-8-sig", "ibm850"])
@pytest.mark.parametrize(
    "declaration",
    [
        '<?xml version="1.0" encoding="utf-8"?>',
        "<?xml version='1.0'\r\n standalone='yes' ?>",
        "",
        "<?xml-stylesheet a?>",
    ],
)
def test_converted_xml_is_read_rightly_by_a_parser(declaration, to):
    converted = convert(f'{declaration}<a encoding="x">ä</a>'.encode(), "utf-8", to, name="A.XML")
    root = etree.fromstring(converted)
    assert (root.text, root.get("encoding")) == ("ä", "x")


def test_a_declaration_is_added_only_where_it_is_needed_and_wanted():
    declared = b'<?xml version="1.0" encoding="ISO-8859-1"?><a/>'
    assert convert(b"<a/>", "utf-8", "latin1", name="a.xml") == declared
    assert convert(b"<a/>", "utf-8", "latin1", name="a.dat", add_declaration=True) == declared
    assert convert(b"<a/>", "utf-8", "latin1", name="a.dat") == b"<a/>"
    assert convert(b"<a/>", "utf-8", "latin1", name="a.xml", add_declaration=False) == b"<a/>"
    assert convert(b"<a/>", "latin1", "utf-8", name="a.xml") == b"<a/>"
    assert convert(b"1;2", "utf-8", "latin1", name="a.xml") == b"1;2"


def test_a_declaration_that_contradicts_from_is_an_error_unless_overruled():
    content = '<?xml version="1.0" encoding="utf-16"?><a>ä</a>'.encode()
    with pytest.raises(StepError, match="in 'utf-16', but 'from' is utf-8"):
        convert(content, "utf-8", "utf-8")
    assert convert(content, "utf-8", "utf-8", wrong_declaration="correct") == content.replace(
        b"utf-16", b"UTF-8"
    )


def test_ascii_within_utf8_is_no_contradiction():
    assert b'"UTF-8"' in convert(b'<?xml version="1.0" encoding="US-ASCII"?><a/>', "utf-8", "utf-8")


@pytest.mark.parametrize(
    ("codec", "source"), [("utf-16-le", "utf-8"), ("ascii", "ibm037"), ("cp037", "latin1")]
)
def test_a_declaration_in_another_family_of_encodings_is_noticed(codec, source):
    with pytest.raises(StepError, match="XML declaration is written in"):
        convert('<?xml version="1.0"?><a/>'.encode(codec), source, "utf-8")


@pytest.mark.parametrize(
    "meta", ["<meta charset={}>", '<META content="text/html; charset={}" http-equiv="Content-Type">']
)
def test_html_says_the_truth_afterwards(meta):
    page = f'<!DOCTYPE html><!-- <meta charset=koi8-r> --><meta name=a content="charset=b">{meta}<body>ä'
    assert convert(page.format("utf-8").encode(), "utf-8", "1252") == page.format("windows-1252").encode(
        "cp1252"
    )


def test_memory_does_not_grow_with_the_file(tmp_path):
    path = tmp_path / "big.txt"
    path.write_bytes("ä,b\n".encode() * 4_000_000)
    file = File(path.name, path.stat().st_size, "", lambda: path.open("rb"))
    step = step_for("utf-8", "utf-16le", newline="crlf")
    tracemalloc.start()
    try:
        (output,) = step.process(file, context_for())
        size, peak = sum(map(len, output.content)), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert size == 40_000_000
    assert peak < 8 * 2**20
