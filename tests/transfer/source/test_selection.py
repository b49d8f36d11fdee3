from datetime import UTC, datetime

import pytest

from ferrybus.foundation.globs import check_glob
from ferrybus.foundation.macros import MacroValues
from ferrybus.transfer.source.selection import check_mask, marker_selector, selector

VALUES = MacroValues(datetime(2008, 8, 26, tzinfo=UTC), group="R[1](")
OWN = ".ferrybus-1.tmp"


@pytest.mark.parametrize(
    ("mask", "taken", "left"),
    [
        ("*t.txt", ["text.txt", "t.txt", "TEXT.TXT"], ["foo.txt", "t.txt.bak", "tatxt"]),
        ("?t.txt", ["2t.txt", "22t.txt"], ["t.txt"]),
        ("test.(txt|xml)", ["test.txt", "test.xml"], ["test.foo"]),
        (r"test\d{4,4}.txt", ["test1234.txt"], ["test123.txt", "test1234.txt\n"]),
        ("a.txt|b.txt", ["a.txt", "b.txt"], ["a.txt2", "ab.txt"]),
        ("a(1).txt", ["a(1).txt", "a1.txt"], ["a.txt"]),
        (r"a\.b[.-]c", ["a.b-c", "a.b.c"], ["axb-c"]),
        ("(?i)(?!draft)*.(?:xml|csv)", ["a.xml", "b.CSV"], ["draft1.xml", "a.txt"]),
        (r"<regex>\d+.x", ["a12_xb"], ["ax"]),
        (r"<regex>^(?<stem>a)\.txt\z", ["A.txt"], ["a.txt2"]),
        ("<regex>(?-i)^(FILE|DATA)_1|x", ["FILE_1", "DATA_1", "x"], ["file_1", "X"]),
        ("*_%Date%.xml", ["a_2008-08-26.xml"], ["a_2008-08-25.xml"]),
        ("%TransferGroupName%*", ["R[1](a"], ["R1a"]),
        ("*", [".hidden", "a.tmp"], [OWN]),
    ],
)
def test_a_mask_takes_and_leaves(mask, taken, left):
    assert list(filter(selector(None, check_mask(mask), VALUES), taken + left)) == taken


@pytest.mark.parametrize(
    ("globs", "taken", "left"),
    [
        (None, ["a", "a.xml", " a "], [".a", "~$a.xlsx", "a.TMP", "a.part", "a.filepart", "a~", OWN]),
        (["*.xml", "*.csv"], ["a.XML", "b.csv"], ["a.xml.bak", ".a.xml", "axml"]),
        (["a?.[ch]"], ["a1.c"], ["a12.c", "a1.x"]),
        (["*.tmp"], ["a.tmp"], [".a.tmp", OWN]),
        ([".*"], [".a"], ["a", ".a.tmp", ".ferrybus-x"]),
        (["a[1].txt"], ["a[1].txt", "a1.txt"], ["a2.txt"]),
        (["%TransferGroupName%*"], ["R[1](a"], ["R1(a"]),
        (["\xe4?.txt"], ["a\u0308a\u0308.txt", "\xc4x.txt"], ["ax.txt"]),
    ],
)
def test_a_glob_takes_and_leaves(globs, taken, left):
    assert (
        list(filter(selector(globs and [check_glob(g) for g in globs], None, VALUES), taken + left)) == taken
    )


@pytest.mark.parametrize(
    ("check", "text", "fix"),
    [
        (check_glob, "*.xml;*.csv", "as a list"),
        (check_glob, "*.{xml,csv}", "as a list"),
        (check_glob, "sub/*.xml", "Put the folder in 'path'"),
        (check_glob, "", "empty"),
        (check_mask, "a(b", "not a valid mask"),
        (check_mask, "a{99999999999999}", "not a valid mask"),
    ],
)
def test_a_pattern_that_would_take_nothing_is_refused(check, text, fix):
    with pytest.raises(ValueError, match=fix):
        check(text)


def test_markers_are_told_from_files():
    names = ["a.DONE", "a.xml", "adone"]
    assert list(filter(marker_selector("%SourceFileName%.done"), names)) == ["a.DONE"]
