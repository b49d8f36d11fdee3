import re
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrybus.foundation.errors import FerrybusError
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
    assert check_macros("value%20list") == "value%20list"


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


def at(time, **more):
    return replace(VALUES, time=datetime.fromisoformat(time), **more)


@pytest.mark.parametrize(
    ("pattern", "time", "text"),
    [
        ("%Date:yyyyMMdd%", "2027-03-01T07:05:09", "20270301"),
        ("%date:YYYY-MM-DD%", "2027-12-31T07:05:09", "2027-12-31"),
        ("%Date:d.M.yy%", "2027-03-01T07:05:09", "1.3.27"),
        ("%DateTime:yyyyMMddTHHmmssfff%", "2027-03-01T17:05:09.042", "20270301T170509042"),
        ("%Time:hhmmtt% %Time:mmss% %Time:HHmmSS%", "2027-03-01T17:05:09", "0505PM 0509 170509"),
        ("%Date:ddd dddd ddMMMyyyy MMMM%", "2027-03-01T07:05:09", "Mon Monday 01Mar2027 March"),
        ("%Date:yyDDD%", "2027-03-01T07:05:09", "27060"),
        ("%Date:yyyy-'W'ww% %Date:yyyyMMdd_ww%", "2027-01-01T07:05:09", "2026-W53 20270101_53"),
        ("%Date-1d% %Date+1D:yyyyMMdd%", "2028-03-01T00:00:00", "2028-02-29 20280302"),
        ("%Date-1mo% %Date-3M:yyyyMM% %Date+1w%", "2027-03-31T00:00:00", "2027-02-28 202612 2027-04-07"),
        ("%Date+1y%", "2028-02-29T00:00:00", "2029-02-28"),
        ("%Date-1wd% %Date+1wd% %Date-6wd%", "2027-03-01T00:00:00", "2027-02-26 2027-03-02 2027-02-19"),
        ("%Date-1wd% %Date+1wd%", "2027-02-28T00:00:00", "2027-02-26 2027-03-01"),
        ("%Sequence:5% %Sequence:000% %Sequence:04% %Sequence:1%", "2027-03-01", "00017 017 0017 17"),
    ],
)
def test_dates_have_layouts_and_shifts_and_sequences_have_widths(pattern, time, text):
    assert expand(check_macros(pattern), at(time)) == text


def test_a_shift_follows_the_clocks_of_the_time_zone():
    after_the_change = at("2027-03-28T04:30:00+03:00", timezone="Europe/Helsinki")
    assert (
        expand("%Time-1h% %Time-45min% %DateTime-1d%", after_the_change)
        == "02-30-00 02-45-00 2027-03-27-04-30-00"
    )


def test_working_days_leave_out_holidays():
    easter = at("2027-03-30T06:00:00", is_holiday=lambda day: day.day in (26, 29))
    assert expand("%Date-1wd%", easter) == "2027-03-25"
    with pytest.raises(FerrybusError, match="no working day"):
        expand("%Date-1wd%", replace(easter, is_holiday=lambda day: True))


@pytest.mark.parametrize(
    ("pattern", "fix"),
    [
        ("%Date:yyyymmdd%", "Write MM for the month"),
        ("%Date:dd-mm-YYYY_HH%", "Write MM for the month"),
        ("%Date:yyyyMMddHHMMSS%", "Write mm for the minute"),
        ("%Date:yyyyMMddhhmm%", "Write HH"),
        ("%Date:%Y%m%d%", "without percent signs"),
        ("%Date:yyyMMdd%", "'yyy' has no meaning"),
        ("%Date:yyyyMMdd.csv%", "'c' has no meaning"),
        ("%Date:yyyy'W%", "not closed"),
        ("a_%Date:yyyyMMdd.csv", "Write %Date:yyyyMMdd%."),
        ("a_%Date-1d.csv", "lacks a percent sign"),
        ("%Date-1%", "as in -1d"),
        ("%Date-1m%", "mo for months"),
        ("%Date - 1d%", "Write it like %Date-1d:yyyyMMdd%"),
        ("%Date(yyyyMMdd)%", "Write it like %Date-1d:yyyyMMdd%"),
        ("%Dtae:yyyy%", "Write it like %Date"),
        ("%Year%%Month%%Day-1d%", "only a whole date"),
        ("%Sequence:D5%", "number of digits"),
        ("%Sequence+4711%", "start: NUMBER"),
        ("%Value%", "name is missing"),
        ("%Value:my order%", "name a value"),
        ("%Valeu:order%", "Write it like %Value:order%"),
        ("%Value.order%", "Write it like %Value:order%"),
        ("%Value:order.xml", "Write %Value:order%."),
    ],
)
def test_a_wrong_option_is_refused_with_the_fix(pattern, fix):
    with pytest.raises(ValueError, match=re.escape(fix)):
        check_macros(pattern)


def test_the_slashes_of_a_layout_make_folders():
    assert expand_folder("out/%Date:yyyy/MM%_%Value:a%/x", having("b/c")) == "out/2008/08_b_c/x"
    with pytest.raises(UnsafeName):
        expand_folder("%Date:yyyy/MM%%SourceFileName%", of("a\0b.txt"))


def having(value):
    return replace(VALUES, values={"a": value})


@pytest.mark.parametrize(
    ("value", "part"),
    [
        ("007", "007"),
        ("10.50", "10.50"),
        ("INV/2027/1", "INV_2027_1"),
        ("..", "__"),
        ("../../etc", "_._.._etc"),
        ("C:\\x", "C__x"),
        (".ferrybus-1", "_ferrybus-1"),
        ("%Date%*", "%Date%_"),
    ],
)
def test_a_value_is_one_plain_part_of_a_path(value, part):
    assert expand_name("%Value:a%", having(value)) == part
    assert expand_folder("out/%value:a%", having(value)) == f"out/{part}"
    assert expand("%Value:a%", having(value)) == value


def test_a_missing_value_gives_no_name():
    with pytest.raises(UnsafeName, match="give it a 'default'"):
        expand_name("%Value:b%.xml", having("x"))
