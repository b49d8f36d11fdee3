"""EBCDIC pages, records and detection."""

import itertools
import subprocess
from pathlib import Path

import pytest
from pydantic import ValidationError

from ferrybus.foundation.errors import SettingError
from ferrybus.processing_steps import File, StepError
from ferrybus.processing_steps.encoding import decoding
from ferrybus.processing_steps.encoding.charsets import can_encode, find_charset, label
from ferrybus.processing_steps.encoding.ebcdic import PAGES
from tests.processing_steps.running import make_step, run_step
from tests.support import project as support
from tests.support.servers import require_program

project = support.project  # the fixture
WESTERN = ["utf-8", "windows-1252", "utf-16"]
RUSSIAN = "Просим оплатить счёт за поставку товара до конца месяца и сообщить нам номер платежа.\n" * 3
ENGLISH = "Please pay the invoice for the goods by the end of the month, and tell us the number.\n" * 3


def convert(content, source, to="utf-8", **values):
    step = make_step("encoding", Path(), {"from": source, "to": to} | values)
    return run_step(step, File.of("a.txt", content)).read()


@pytest.mark.parametrize("page", [37, 273, 500, 1140, *PAGES])
def test_every_page_has_the_same_two_line_endings_and_agrees_with_iconv(page):
    assert convert(b"A\r\nB\n", "ascii", page, newline="nel") == b"\xc1\x15\xc2\x15"
    assert convert(b"A\n", "ascii", page) == b"\xc1\x25"
    assert convert(b"\xc1\x15\xc2\x25", page, newline="lf") == b"A\nB\n"
    assert convert(bytes(range(256)), page, page) == bytes(range(256))
    codec = find_charset(str(page)).codec
    assert find_charset(label(codec, marked=False)).codec == codec
    text = "".join(char for char in "Az09[]{}@#$!äÖåøßñ€Жšł" if can_encode(char, codec)).encode()
    iconv = [require_program("iconv", "libc-bin"), "-f", "UTF-8", "-t", f"IBM{page:03}"]
    assert convert(text, "utf-8", page) == subprocess.check_output(iconv, input=text)


def test_a_line_ending_that_the_target_lacks_points_to_the_setting():
    with pytest.raises(StepError, match="set 'newline'"):
        convert(b"\xc1\x15", "IBM-1047", "windows-1252")


@pytest.mark.parametrize("size", [4, 5, 1000])
def test_lines_become_records_and_records_lines(monkeypatch, size):
    monkeypatch.setattr(decoding, "CHUNK_SIZE", size)
    records = "ab  " + "    " + "äbcd" + "EUR "
    text = "ab\r\n\na\u0308bcd\n€".encode()
    assert convert(text, "utf-8", 37, to_records=4, replacement="EUR") == records.encode("cp037")
    assert convert(records.encode("cp037"), 37, from_records=4).decode() == "ab  \n    \näbcd\nEUR \n"
    assert convert(b"", "utf-8", 37, to_records=4) == b""


def test_what_does_not_fit_a_record_is_never_cut():
    with pytest.raises(StepError, match="line 2 is longer"):
        convert(b"ab\nabcde\n", "ascii", 37, to_records=4)
    with pytest.raises(StepError, match="record 2 has 1 bytes"):
        convert(b"abcde", "ascii", from_records=4)
    with pytest.raises(StepError, match="record 2 holds a line ending"):
        convert(b"abcdefg\n", "ascii", from_records=4)


@pytest.mark.parametrize(
    ("source", "values", "cause"),
    [
        ("detect", {}, "two or more 'candidates'"),
        ("utf-8", {"candidates": WESTERN}, "needs 'from: detect'"),
        ("ebcdic", {}, "many EBCDIC code pages"),
        ("cp420", {}, "not a known"),
        ("ascii", {"to_records": 80}, "one byte a character"),
        ("shift_jis", {"from_records": 80}, "one byte a character"),
        ("ascii", {"to": 37, "to_records": 80, "newline": "nel"}, "no line endings"),
    ],
)
def test_settings_that_do_not_fit_together_are_refused(source, values, cause):
    find_charset("ibm1047")
    with pytest.raises((ValidationError, SettingError), match=cause):
        convert(b"", source, **values)


@pytest.mark.parametrize(
    ("text", "codec", "candidates"),
    [
        *(("Mäki;12 €\n", codec, WESTERN[:2]) for codec in ("utf-8", "utf-8-sig", "cp1252")),
        *(("Mäki;12 €\n", codec, WESTERN) for codec in ("utf-8", "utf-16", "cp1252")),
        ("plain;1\n", "ascii", WESTERN),
        ("Mäki;12\n", "utf-16-le", ["utf-8", "utf-16le"]),
        ("", "ascii", WESTERN),
        ("Ma\u0308ki", "utf-8", WESTERN),
        ("x" * 300_000 + "Mäki", "cp1252", WESTERN[:2]),
        (RUSSIAN, "cp1251", ["windows-1252", "windows-1251"]),
        (RUSSIAN, "utf-8", WESTERN),
        (ENGLISH, "cp037", ["latin1", "ibm037"]),
        (ENGLISH, "ascii", ["ibm1047", "latin1"]),
    ],
    ids=lambda value: str(value)[:12],
)
def test_detection_finds_the_candidate(text, codec, candidates):
    assert convert(text.encode(codec), "detect", candidates=candidates).decode() == text


def test_detection_believes_a_declaration():
    xml = '<?xml version="1.0" encoding="{}"?><a>€</a>'
    content = xml.format("ISO-8859-15").encode("iso8859-15")
    assert convert(content, "detect", candidates=["1252", "iso-8859-15"]).decode() == xml.format("UTF-8")


@pytest.mark.parametrize(
    ("text", "other"), [("Mäki;Åbo;12\n", "macintosh"), ("12 ¤", "iso-8859-15"), ("CAFÉ®", "utf-8")]
)
def test_candidates_that_cannot_be_told_apart_are_named(text, other):
    with pytest.raises(StepError, match=f"reads differently as {other} and windows-1252"):
        convert(text.encode("cp1252"), "detect", candidates=[other, "windows-1252"])


def test_a_file_outside_the_candidates_fails():
    with pytest.raises(StepError, match="byte-order mark"):
        convert("a".encode("utf-16"), "detect", candidates=WESTERN[:2])
    with pytest.raises(StepError, match="NUL"):
        convert("Mäki".encode("utf-16-le"), "detect", candidates=WESTERN)
    with pytest.raises(StepError, match="not valid in utf-8 or ascii"):
        convert(b"M\xe4ki", "detect", candidates=["utf-8", "ascii"])


def test_detection_is_right_or_fails_for_every_pair_of_code_pages():
    rows = [
        *("Väinö Jääskeläinen;Hämeenkylä;12,50\n", "ÅÄÖ;ÄÄNEKOSKI;YLÄ-PÄÄ\n", "tea;£5;£6;£7;½\n", "é;à;1\n"),
        *("Müller;Straße 5;Köln\n", "Łódź;żółć;Świętokrzyska\n", "Příliš žluťoučký kůň\n", "Şişli;Iğdır\n"),
        *(
            "Παρακαλώ πληρώστε το τιμολόγιο\n",
            "請求書の支払いをお願いします\n",
            "ООО;ИНН;КПП\n",
            RUSSIAN,
            ENGLISH,
        ),
    ]
    codecs = [
        "utf-8",
        "utf-16-le",
        "cp1250",
        "cp1251",
        "cp1252",
        "cp1253",
        "cp850",
        "mac-roman",
        "cp037",
        "cp932",
    ]
    right = 0
    for row, times, (codec, other) in itertools.product(rows, (1, 12), itertools.permutations(codecs, 2)):
        if can_encode(text := row * times, codec):
            try:
                found = convert(text.encode(codec), "detect", candidates=[other, codec]).decode()
            except StepError:
                continue
            assert found == text, (codec, other)
            right += 1
    assert right > 500


def test_without_detect_a_guess_is_only_a_hint():
    with pytest.raises(StepError, match=r"byte offset 1: .* it may be windows-1252"):
        convert("Mäki;Åbo;12\n".encode("cp1252"), "utf-8")


@pytest.mark.parametrize("to", ["utf-8-sig", "utf-16", "utf-32"])
def test_append_never_writes_a_second_mark_whatever_the_inputs_had(project, to):
    step = f"{{type: encoding, from: detect, candidates: [utf-8, utf-16], to: {to}}}"
    project.configure(destination="name: all\nif_exists: append", extra=f"steps: [{step}]")
    for text, codec in (("yksi ä\n", "utf-16"), ("kaksi ö\n", "utf-8-sig")):
        project.write("in/a", text.encode(codec))
        assert project.ferrybus("run", "t").code == 0
    assert project.files("out") == {"all": "yksi ä\nkaksi ö\n".encode(to)}
