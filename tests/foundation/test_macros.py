import re
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrybus.foundation.macros import (
    RUN_MACROS,
    MacroValues,
    check_macros,
    expand,
    expand_folder,
    expand_name,
    fixed_folder,
)
from ferrybus.foundation.names import UnsafeName, numbered

VALUES = MacroValues(
    time=datetime(2008, 8, 26, 7, 5, 9, 42_000, tzinfo=ZoneInfo("Europe/Helsinki")),
    transfer_name="payments",
    group="banks",
    run_id="0a1b2c3d-0000-4000-8000-00000000000f",
    source_connection="shop1",
    file_name="a.tar.gz",
    guid="ffffffff-0000-4000-8000-00000000000a",
    sequence=17,
)


def of(name):
    return replace(VALUES, file_name=name)


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        ("%Date% %Time%", "2008-08-26 07-05-09"),
        ("%DateTime% %DateTimeMs%", "2008-08-26-07-05-09 2008-08-26-07-05-09-042"),
        ("%Year%%Month%%Day% %Hour% %Minute% %Second% %Millisecond%", "20080826 07 05 09 042"),
        ("%WeekDay%", "2"),
        ("%Ticks%", str((733_279 * 86_400 + 25_509) * 10**7 + 420_000)),
        ("%Guid%", "ffffffff-0000-4000-8000-00000000000a"),
        ("%TransferId%", "0A1B2C3D-0000-4000-8000-00000000000F"),
        ("%TransferName% %TransferGroupName%", "payments banks"),
        ("%SourceFileName% %SourceFileExtension%", "a.tar .gz"),
        ("%SourceConnection% %Sequence%", "shop1 17"),
        ("100% 5%-10% %20", "100% 5%-10% %20"),
    ],
)
def test_macros_work_in_any_letter_case(pattern, text):
    for spelling in (pattern, pattern.lower(), pattern.upper()):
        assert expand(check_macros(spelling), VALUES) == text


def test_sunday_is_day_seven():
    assert expand("%WeekDay%", replace(VALUES, time=VALUES.time.replace(day=31))) == "7"


@pytest.mark.parametrize(
    ("pattern", "source", "name"),
    [
        ("*.xml", "sample.txt", "sample.xml"),
        ("new_*", "sample.txt", "new_sample.txt"),
        ("*temp", "sample.txt", "sample.txttemp"),
        ("*.xml", "sample", "sample.xml"),
        ("%SourceFileName%_%SourceFileExtension%", "sample", "sample_"),
        ("%SourceFileName%_x", "%Date%*.txt", "%Date%*_x"),
        ("*", "%Guid% \\1.txt", "%Guid% \\1.txt"),
    ],
)
def test_a_name_pattern_takes_the_source_name_as_plain_text(pattern, source, name):
    assert expand_name(pattern, of(source)) == name


@pytest.mark.parametrize(
    ("pattern", "fix"),
    [
        ("%Dtae%", "Did you mean '%Date%'?"),
        ("%Source FileName%", "Did you mean '%SourceFileName%'?"),
        ("a_%Date.txt", "Write %Date%."),
        ("%Year%Month%", "Write %Month%."),
        ("%Guid%", "has no value here"),
    ],
)
def test_a_wrong_macro_is_refused_with_the_fix(pattern, fix):
    with pytest.raises(ValueError, match=re.escape(fix)):
        check_macros(pattern, RUN_MACROS)


def test_a_word_that_ends_like_a_macro_is_plain_text():
    assert check_macros("update%20list") == "update%20list"


def test_a_file_name_cannot_lead_out_of_the_folder():
    with pytest.raises(UnsafeName):
        expand_folder("in/%SourceFileName%", of("...txt"))
    assert expand_folder("%SourceFileExtension%/etc", of("plain")) == "./etc"
    assert expand_folder("%SourceFileName%/x", of("~.txt")) == "./~/x"
    with pytest.raises(UnsafeName, match="empty name"):
        expand_name("%SourceFileExtension%", of("plain"))


@pytest.mark.parametrize(("pattern", "fixed"), [("a/b", "a/b"), ("/a/x%Date%/b", "/a/"), ("%Date%", ".")])
def test_the_fixed_folder_ends_before_the_first_macro(pattern, fixed):
    assert fixed_folder(pattern) == fixed


@given(st.text("aä😀.", min_size=1, max_size=255), st.integers(1, 10**6))
def test_a_numbered_name_always_fits(name, number):
    assert len(numbered(name, number).encode()) <= 255
    assert f"_{number}" in numbered(name, number)
