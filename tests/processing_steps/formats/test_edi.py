import re
import textwrap

import pytest
from lxml import etree

from ferrybus.processing_steps.base import CHUNK_SIZE
from tests.processing_steps.formats.converting import bad, convert

EDIFACT = (
    "UNA:+.? 'UNB+UNOC:3+BUYER+SELLER+260105:0930+17'UNH+1+ORDERS:D:96A:UN'BGM+220+007'"
    "NAD+BY+4012345000016::9++Müller ?+ O?'Neil??*'PRI+AAA:10.50'UNT+5+1'UNZ+1+17'"
)
X12 = (
    "ISA*00*          *00*          *ZZ*BUYER          *ZZ*SELLER         *260105*0930*^*00501*000000017*0*P*:~"
    "GS*PO*BUYER*SELLER*20260105*0930*4*X*005010~ST*850*0001~BEG*00*SA*007**20260105~"
    "N1*ST*A&B^:C~SE*4*0001~GE*1*4~IEA*1*000000017~"
)


def tree(content, standard="edifact"):
    return etree.fromstring(convert(content, standard, "xml"))


def test_edifact_goes_to_xml_and_back():
    content = EDIFACT.encode("latin1")
    message = tree(content).find("interchange/message[@type='ORDERS']")
    assert [(each.tag, each.text) for each in message.find("NAD")] == [
        ("NAD01", "BY"),
        ("NAD02", "4012345000016"),
        ("NAD02.3", "9"),
        ("NAD04", "Müller + O'Neil?*"),
    ]
    assert message.findtext("PRI/PRI01.2") == "10.50"
    assert convert(convert(content, "edifact", "xml"), "xml", "edifact") == content


@pytest.mark.parametrize(
    ("standard", "content"),
    [
        ("x12", X12),
        ("x12", X12 * 2),
        ("x12", X12.replace("~", "\n")),
        ("x12", X12.translate(str.maketrans("*~:^", "\x1d\x1c\x1f\x1e"))),
        ("x12", X12.replace("*^*00501", "*U*00401")),
        ("edifact", EDIFACT * 2),
        ("edifact", EDIFACT[9:]),
        ("edifact", EDIFACT.translate(str.maketrans(":+?'", "|^\\~"))),
        ("edifact", "UNH+1+ORDERS'UNT+2+1'"),
        ("edifact", "UNB+UNOA:4+A+B+C+1'UNG+A+B+C+D+9'UNH+1+X'COM+a:b*:c?**d'UNT+3+1'UNE+1+9'UNZ+1+1'"),
    ],
    ids=range(10),
)
def test_separators_groups_and_repeats_survive(standard, content):
    content = content.encode("latin1")
    assert convert(convert(content, standard, "xml"), "xml", standard) == content


def test_x12_repeats():
    assert [(each.tag, each.text) for each in tree(X12, "x12").find("interchange/group/message/N1")] == [
        ("N101", "ST"),
        ("N102", "A&B"),
        ("N102", None),
        ("N102.2", "C"),
    ]


@pytest.mark.parametrize(("standard", "clean"), [("edifact", EDIFACT), ("x12", X12)], ids=["edifact", "x12"])
def test_line_breaks_and_marks_change_nothing(standard, clean):
    expected = convert(clean.encode("latin1"), standard, "xml")
    wrapped = ["\r\n".join(textwrap.wrap(clean, width, drop_whitespace=False)) for width in (35, 80)]
    for saved in (
        clean,
        "\ufeff\n" + clean + "\n\x1a",
        re.sub(r"(?<!\?)(['~])", "\\1\r\n  ", clean),
        *wrapped,
    ):
        assert convert(saved, standard, "xml") == expected


def test_a_release_character_may_end_a_chunk():
    start = "UNH+1+X'FTX+"
    for shift in range(4):
        text = "x" * (CHUNK_SIZE - len(start) - shift)
        assert tree(f"{start}{text}???''UNT+3+1'").findtext(".//FTX01") == text + "?'"


@pytest.mark.parametrize(
    ("standard", "content", "message"),
    [
        (
            "edifact",
            EDIFACT.replace("UNT+5", "UNT+6"),
            r"segment 6 \(UNT\) counts '6', but the message has 5",
        ),
        ("edifact", EDIFACT.replace("UNZ+1", "UNZ+2"), "counts '2', but the interchange has 1"),
        ("edifact", EDIFACT.replace("UNZ+1+17", "UNZ+1+18"), "reference '18', but UNB has '17'"),
        ("edifact", EDIFACT.replace("UNT+5+1'", ""), "has had no UNT"),
        ("edifact", EDIFACT.replace("UNZ", "FTX+a'UNZ"), "outside any message"),
        ("edifact", EDIFACT.replace("?'", "'"), "segment 5 begins with 'Neil"),
        ("edifact", EDIFACT + EDIFACT.replace("UNOC", "UNOD"), "another character set"),
        ("edifact", EDIFACT.replace("007", "\x07"), "segment 3: U\\+0007"),
        ("edifact", X12, "this is not EDIFACT"),
        ("x12", X12.replace("SE*4", "SE*3"), "counts '3', but the message has 4"),
        ("x12", X12.replace("GE*1", "GE*2"), "counts '2', but the group has 1"),
        ("x12", X12.replace("N1*", "BIN*"), "binary data"),
    ],
    ids=range(12),
)
def test_a_wrong_interchange_is_refused(standard, content, message):
    with bad(message):
        convert(content, standard, "xml")


@pytest.mark.parametrize(
    ("standard", "content"), [("edifact", EDIFACT), ("x12", X12)], ids=["edifact", "x12"]
)
def test_an_interchange_that_is_cut_anywhere_is_refused(standard, content):
    for size in range(len(content)):
        with bad("."):
            convert(content[:size].encode("latin1"), standard, "xml")


def message(body, syntax="UNOA"):
    header = (
        f"<UNB><UNB01>{syntax}</UNB01><UNB01.2>3</UNB01.2><UNB05>9</UNB05></UNB><UNH><UNH01>1</UNH01></UNH>"
    )
    return f"<edifact>{header}\n{body}<UNT/><UNZ/></edifact>"


def test_empty_trailers_are_filled_in():
    made = convert(
        message("<FTX><FTX02>a'b</FTX02><FTX03/></FTX>"), "xml", "edifact", write={"newline": "lf"}
    )
    assert made == b"UNB+UNOA:3++++9'\nUNH+1'\nFTX++a?'b'\nUNT+3+1'\nUNZ+1+9'\n"


def test_isa_is_padded():
    loose = re.sub(rb" +<", b"<", convert(X12, "x12", "xml")).replace(b"<ISA13>0000000", b"<ISA13>")
    assert convert(loose, "xml", "x12").decode() == X12


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("<FTX><FTX01>é</FTX01></FTX>", "line 2, segment FTX: U\\+00E9 .* does not exist in ascii"),
        ("<FTX><FTX01>a\nb</FTX01></FTX>", "U\\+000A cannot be written"),
        ("<FTX><Text>a</Text></FTX>", "line 2: 'Text' does not belong here"),
        ("<FTX><FTX02>a</FTX02><FTX01>b</FTX01></FTX>", "in rising order"),
        ("<FTX><FTX01>a</FTX01><FTX01>b</FTX01></FTX>", "no repeats"),
        ("<FTX>a</FTX>", "text outside its elements"),
        ("<UNT><UNT01>7</UNT01></UNT>", "counts '7'"),
    ],
)
def test_xml_that_would_give_wrong_edifact_is_refused(body, problem):
    with bad(problem):
        convert(message(body), "xml", "edifact")


def test_a_value_cannot_forge_an_x12_segment():
    with bad("segment N1: U\\+007E"):
        convert(convert(X12, "x12", "xml").replace(b"A&amp;B", b"A~B"), "xml", "x12")


def test_a_question_mark_that_releases_nothing_is_kept():
    xml = convert("UNH+1+ORDERS'NAD+BY+M?ller?+Co 5?0'UNT+3+1'", "edifact", "xml")
    assert b"<NAD02>M?ller+Co 5?0</NAD02>" in xml
