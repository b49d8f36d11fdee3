import re
import subprocess
import sys
import time
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from ferrybus.bus import wire
from ferrybus.bus.events import Event
from ferrybus.bus.filters import FilterError, compile_filter, event_fields, members
from ferrybus.bus.filters.fields import FIELDS
from ferrybus.foundation import clock
from ferrybus.foundation.errors import UsageError
from tests.support.project import REPOSITORY

FAILURE = Event(
    type="file.failed",
    level="error",
    message='Cannot read "C:\\in"',
    headers={"transfer": "payments", "file": "Pay.XML", "rows": "42"},
    time=datetime(2027, 3, 27, 22, 30, 5, 42_000, tzinfo=UTC),  # 00:30 in Helsinki, just before summer time
    position=7,
)


@pytest.fixture(autouse=True)
def helsinki(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EET-2EEST,M3.5.0/3,M10.5.0/4")
        patch.setattr(clock, "now", lambda: datetime(2027, 3, 27, 23, 0, tzinfo=UTC))
        time.tzset()
        yield
    time.tzset()


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


def refusal(text):
    with pytest.raises(FilterError) as caught:
        compile_filter(text)
    return caught.value


@pytest.mark.parametrize(
    "text",
    lines(r'''
    EntryType = "Error" And ErrorLevel = 2 And Source = "ferrybus" And EventID = 2300 And InstanceID = 2300
    Category = "" And CategoryNumber = 0 And Index = 7 And Transfer = "payments" And FileName = "Pay.XML"
    entrytype == "ERROR" aNd NOT it.message.CONTAINS("cannot") && TYPE = "File.Failed" And TRUE
    EntryType <> "Warning" And EntryType.ToString() = "Error" And Type.StartsWith("file.")
    Message = "Cannot read ""C:\in""" And Message.Contains("\") And 'it''s' = "it's"
    Headers["rows"] = "42" And Headers["Rows"] = "" And Headers["x"] = null And Headers["rows"] != null
    Headers.ContainsKey("rows") And !Headers.ContainsKey("x") And Int32.Parse(Headers["rows"]) > 41
    true Or false And false
    1 + 2 * 3 = 7 And (1 + 2) * 3 = 9 And 10 - 3 - 2 = 5 And 100 / 10 / 5 = 2 And -Index.ToString().Length = -1
    (false ? 1 : true ? 2 : 3) = 2 And (true Or false ? false : true) = false And iif(Index > 1, 1, 2.5) = 1
    Index / 2 = 3 And -Index / 2 = -3 And -Index % 2 = -1 And Index Mod -2 = 1 And Index / 2.0 = 3.5
    -7.5 % 2 = -1.5 And 1e3 = 1000 And 9007199254740993 / 1 > 9007199254740992
    1 + 2 + "a" + 1 + 2 = "3a12" And 1 & 2 = "12" And "a" & 2.0 & 0.5 & null & EntryType = "a20.5Error"
    "a" < "B" And "a" < "A" And "B" < "c" And "a" != "A" And "ab" >= "ab"
    EventID In (1, 2300) And EntryType in ("warning", "error") And Not (Source In ("a", "b"))
    FileName.ToLower() = "pay.xml" And " a ".Trim().Length = 1 And "xxa".TrimStart('x') = "a"
    "Straße".ToUpper() = "STRAßE" And "ΟΔΟΣ".ToLower() = "οδοσ" And "İA".ToLower() = "İa"
    FileName.IndexOf('.') = 3 And FileName.IndexOf("z") = -1 And "abab".IndexOf("a", 1) = 2 And FileName[0] = 'P'
    "abab".LastIndexOf("ab") = 2 And "ab".LastIndexOf("c") = -1 And "aba".Replace("a", "cc") = "ccbcc"
    FileName.Substring(4) = "XML" And FileName.Substring(1, 2) = "ay" And FileName.Substring(4, 99) = "XML"
    FileName.Substring(99) = "" And FileName.Substring(-1, 2) = "P" And FileName.Substring(1, -3) = ""
    String.IsNullOrEmpty(Category) And String.IsNullOrWhiteSpace(" ") And Category = String.Empty
    Index / 0 = null And Index % 0 + 1 = null And Index / 0.0 = null And Index / 0 != 1
    Not (Index / 0 > 0) And Not (Index / 0 <= 0) And (Index / 0 > 0 Or EntryType = "Error")
    Index * 9223372036854775807 = null And Index * 1e308 = null And Convert.ToInt32(Message) = null
    TimeGenerated.AddYears(Index * 9999) = null And DateTime(2027, Index * 2, 1).DayOfWeek != "Monday"
    TimeGenerated.Year = 2027 And TimeGenerated.Month = 3 And TimeGenerated.Day = 28 And TimeGenerated.Hour = 0
    TimeGenerated = DateTime(2027, 3, 28, 0, 30, 5, 42) And TimeGenerated.Millisecond = 42
    TimeGenerated.DayOfWeek = "sunday" And TimeGenerated.DayOfYear = 87 And TimeGenerated.Date = DateTime.Today
    TimeGenerated.ToUniversalTime().Hour = 22 And TimeGenerated.ToUniversalTime().Date.Day = 27
    TimeGenerated > DateTime.Now.AddHours(-1) And TimeGenerated < DateTime.UtcNow.AddMinutes(-29.5)
    TimeGenerated.AddDays(1).Hour = 0 And TimeGenerated.AddHours(24).Hour = 1
    (DateTime(2027, 3, 29) - new DateTime(2027, 3, 28)).TotalHours = 23
    DateTime(2028, 1, 31).AddMonths(1) = DateTime(2028, 2, 29) And DateTime(2028, 2, 29).AddYears(-1).Day = 28
    TimeGenerated.TimeOfDay < TimeSpan(0, 31, 0) And DateTime.Now - TimeSpan.FromHours(1) = DateTime.Today
    DateTime.Parse("2027-03-27 22:00:00Z") = DateTime.Parse("2027-03-28") And TimeGenerated & "" = "2027-03-28 00:30:05"
    '''),
)
def test_a_true_statement_matches_and_its_opposite_does_not(text):
    assert compile_filter(text)(FAILURE) is True
    assert compile_filter(f"Not ({text})")(FAILURE) is False


@pytest.mark.parametrize("text", ["", " \n", "\ufeffIndex\u00a0=\r\n\t7\u200b\n"])
def test_white_space_of_any_kind_means_nothing(text):
    assert compile_filter(text)(FAILURE) is True


def test_now_is_read_for_each_event(monkeypatch):
    recent = compile_filter("TimeGenerated > DateTime.Now.AddHours(-1)")
    with monkeypatch.context() as patch:
        patch.setattr(clock, "now", lambda: datetime(2028, 1, 1, tzinfo=UTC))
        assert not recent(FAILURE)
    assert recent(FAILURE)


@pytest.mark.parametrize(
    ("text", "position", "advice"),
    [
        ('Index = 1 And Mesage = "a"', 15, "Did you mean 'Message'?"),
        ("Source = billing", 10, 'needs quotes: "billing"'),
        ('EntryType = "Eror"', 11, "Did you mean 'Error'?"),
        ('Type In ("file.faild")', 6, "Did you mean 'file.failed'?"),
        ('Type = "file.*"', 6, "StartsWith"),
        ('EntryType >= "Warning"', 11, "ErrorLevel >= 1"),
        ("EntryType = 2", 11, "ErrorLevel"),
        ('EventID = "1"', 9, "cannot take a whole number and a text"),
        ('TimeGenerated > "2027-01-01"', 15, "DateTime(2027, 1, 31)"),
        ("TimeGenerated > DateTime(2027, 2, 30)", 17, "a date that exists"),
        ("TimeGenerated > DateTime(2027, 2)", 17, "3 whole numbers"),
        ("Index = 1 / 0", 11, "division by zero"),
        ("1 < Index < 5", 11, "And"),
        ('Source = "a" & Message.Contains("b")', 14, "And"),
        ('Index = 1 & Source = "b"', 7, "And"),
        ('Source = "a" Or "b"', 17, "whole comparison"),
        ('Not Source = "a"', 1, "parentheses"),
        ("Source = “a”", 10, "straight quotes"),
        ('Source = "a”', 10, "never closed"),
        ('Source = \\"a\\"', 10, "backslash"),
        ('Source = "a\\"b"', 15, "backslash"),
        ("'Index = 1'", 1, "quotes around all of it"),
        ("Index === 1", 7, "Write =."),
        ("Index => 1", 7, "Write >=."),
        ("true | false", 6, "Or"),
        ('Message like "a%"', 9, "Contains"),
        ('Message.Contain("a")', 9, "Did you mean 'Contains'?"),
        ("Message.Contains(1)", 9, "Give it a text"),
        ('Headers.rows = "1"', 9, 'Headers["rows"]'),
        ("(Index = 1", 11, "Add the )"),
        ("Index = 1)", 10, "pair up"),
        ("Index = 1 And", 14, "found the end"),
        ("Index In (Index)", 7, "fixed values"),
        ('(true ? 1 : "a") = 1', 7, "one type"),
        ("Message", 1, "true or false"),
        ("Index = " + "9" * 5000, 9, "too large"),
        ("Index = 1e999", 9, "too large"),
        ('Message.__class__ = "a"', 9, "not a member"),
        ('Message.upper() = "A"', 9, "not a member"),
        ('System.Console.WriteLine("a")', 1, "no field"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_mistake_is_named_with_its_place_and_a_remedy(text, position, advice):
    error = refusal(text)
    assert isinstance(error, UsageError)
    assert isinstance(error, ValueError)
    assert error.position == position
    assert f"at character {position} " in str(error)
    assert advice in str(error)


@pytest.mark.parametrize(
    "text",
    [
        "(" * 4000,
        "!" * 9000 + "true",
        "Index" + "+1" * 4000 + "=1",
        "Message" + ".Trim()" * 1000 + '=""',
        "true?true:" * 900 + "true",
        "true or true and 1 = 1 + 1 * iif(" * 200,
    ],
    ids=range(6),
)
def test_deep_nesting_is_refused(text):
    assert "more than 50 deep" in str(refusal(text))


def test_a_filter_at_the_limits_works_and_a_longer_one_is_refused():
    assert compile_filter("(" * 50 + "Index = 7" + ")" * 50)(FAILURE)
    longest = " Or ".join(f"Index = {number}" for number in range(600, 0, -1)).ljust(10_000)
    assert compile_filter(longest)(FAILURE)
    assert "the limit is 10,000" in str(refusal(longest + " "))


def test_texts_cannot_blow_up():
    large = replace(FAILURE, message="a" * 100_000)
    assert compile_filter("Message" + '.Replace("a", Message)' * 40 + ".Length = 1000000")(large)
    assert compile_filter("(Message" + " & Message" * 40 + ").Length = 1000000")(large)


def test_events_from_outside_cannot_pass_for_the_engines():
    sent = wire.client_event("m", source="app", headers=FAILURE.headers, event_id=17)
    (forwarded,) = wire.decode(wire.encode([FAILURE]), forwarded=True)
    engines = compile_filter('Transfer != "" Or FileName != "" Or Type = "file.failed"')
    external = replace(FAILURE, type="external.event")
    assert [engines(each) for each in (FAILURE, sent, forwarded, external)] == [True, False, False, False]
    assert [event_fields(each)["event_id"] for each in (sent, forwarded)] == [17, 9000]


def test_only_an_external_event_brings_its_own_fields():
    own = {"entry_type": "FailureAudit", "event_id": 4625, "category": "Logon", "category_number": 12544}
    own |= {"instance_id": 5, "index": 0}
    external = replace(FAILURE, type="external.event", source="Security", data=own)
    assert event_fields(external) == own | {
        "error_level": 4,
        "source": "Security",
        "message": FAILURE.message,
        "time_generated": FAILURE.time,
        "type": "external.event",
        "transfer": "",
        "file_name": "",
        "headers": FAILURE.headers,
    }
    assert compile_filter('EntryType = "FailureAudit" And EventID = 4625')(external)
    assert event_fields(replace(FAILURE, data=own)) == event_fields(FAILURE)


def test_odd_data_of_an_external_event_counts_as_missing():
    odd = {"entry_type": [], "event_id": "1", "category": 3, "index": 10**30}
    external = replace(FAILURE, type="external.event", data=odd, time=datetime.min.replace(tzinfo=UTC))
    text = 'EntryType = "Error" And EventID = 0 And Category = "" And Index = 7 And TimeGenerated.Year = 1'
    assert compile_filter(text)(external)


def test_loading_filters_needs_no_heavy_library():
    code = "import sys, ferrybus.bus.filters; print({'pydantic', 'asyncio'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_page_has_working_examples_and_every_name():
    page = (REPOSITORY / "docs/reference/filters.md").read_text(encoding="utf-8")
    examples = lines(re.search(r"```text\n(.*?)```", page, re.DOTALL)[1])
    assert [compile_filter(each)(FAILURE) for each in examples] == [True, True, False, False, False, False]
    assert str(refusal('EntryType = "Eror"')) in page
    tables = [FIELDS, members.CLASSES, *members.CLASSES.values(), *members.MEMBERS.values()]
    assert [name for table in tables for name in table if not re.search(rf"[`.]{name}\b", page)] == []
