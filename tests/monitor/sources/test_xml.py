import time
from collections import Counter
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrybus.bus.filters import compile_filter, event_fields
from ferrybus.foundation import clock
from ferrybus.foundation.errors import FerrybusError
from ferrybus.monitor.sources import xml
from tests.support.event_sources import Reader

TIME = "<TimeGenerated>2014-10-14 13:59:09Z</TimeGenerated>"
FULL = f"""<Event>
  <Message>Lasku ei mennyt läpi &amp; jäi jonoon</Message><Source>Billing</Source>{TIME}
  <Category>(3)</Category><EventID>1007</EventID><CategoryNumber>3</CategoryNumber><Index>52</Index>
  <ErrorLevel>4</ErrorLevel><InstanceID>3221226479</InstanceID><EntryType>FailureAudit</EntryType>
</Event>"""


class File(Reader):
    def __init__(self, folder, **values):
        super().__init__("xml", folder, path="events.xml", **values)
        self.path = folder / "events.xml"

    def write(self, *events):
        self.path.write_text("\n".join(["<Events>", *events, "</Events>"]), encoding="utf-8")
        return self

    def holding(self, messages, time=TIME):
        return self.write(*(f"<Event><Message>{text}</Message>{time}</Event>" for text in messages))

    def one(self, children):
        (event,) = self.write(f"<Event><Message>m</Message>{children}</Event>").events()
        return event


@pytest.fixture
def file(tmp_path):
    return File(tmp_path)


def test_every_field_reaches_filters_however_old_the_event_is(file):
    (event,) = file.write(FULL).events(since=clock.now())
    assert event.time == datetime(2014, 10, 14, 13, 59, 9, tzinfo=UTC)
    assert compile_filter(
        'Message = "Lasku ei mennyt läpi & jäi jonoon" And Source = "Billing" And Category = "(3)" And '
        "EventID = 1007 And CategoryNumber = 3 And Index = 52 And ErrorLevel = 4 And "
        'InstanceID = 3221226479 And EntryType = "FailureAudit" And Type = "external.event"'
    )(event)
    assert not file.notices
    assert not file.source.has_window


def test_missing_and_empty_fields_have_defaults(file):
    before = clock.now()
    event = file.one("<EventID/><TimeGenerated> </TimeGenerated><Host>a</Host>")
    fields = event_fields(event)
    assert [fields[name] for name in ("entry_type", "event_id", "source")] == ["Information", 0, ""]
    assert event.time >= before
    assert file.events() == file.notices == []


@pytest.mark.parametrize(
    ("children", "entry_type", "error_level"),
    [
        ("<ErrorLevel>2</ErrorLevel>", "Error", 2),
        ("<entrytype> WARNING </entrytype>", "Warning", 1),
        ("<EntryType>1</EntryType>", "Error", 2),
        ("<EntryType>8</EntryType>", "SuccessAudit", 3),
        ("<EntryType>Error</EntryType><ErrorLevel>0</ErrorLevel>", "Error", 0),
    ],
)
def test_entry_type_and_error_level_stand_in_for_each_other(file, children, entry_type, error_level):
    fields = event_fields(file.one(children))
    assert (fields["entry_type"], fields["error_level"]) == (entry_type, error_level)


@pytest.mark.parametrize(
    "text",
    [
        "2014-10-14T13:59:00.0000000Z",
        "2014-10-14T16:59:00+03:00",
        "2014-10-14 08:59 -0500",
        "2014/10/14 13:59:00 UTC",
        "20141014T135900Z",
        "Tue, 14 Oct 2014 13:59:00 GMT",
        "October 14, 2014 1:59 PM Z",
        "10/14/2014 4:59:00\u202fPM",
        "14.10.2014 16.59.00",
        "2014-10-14 16:59:00",
    ],
)
def test_a_time_in_any_clear_form_is_read_and_is_local_without_a_zone(file, monkeypatch, request, text):
    request.addfinalizer(time.tzset)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EEST-3")
        time.tzset()
        event = file.one(f"<TimeGenerated>{text}</TimeGenerated>")
    assert (event.time, file.notices) == (datetime(2014, 10, 14, 13, 59, tzinfo=UTC), [])


def test_the_least_time_of_dotnet_is_read(file):
    assert file.one("<TimeGenerated>0001-01-01T00:00:00</TimeGenerated>").time.year == 1


@pytest.mark.parametrize(("order", "month"), [("day_first", 2), ("month_first", 1)])
def test_date_order_settles_an_ambiguous_date(tmp_path, order, month):
    file = File(tmp_path, date_order=order)
    assert file.one("<TimeGenerated>01/02/2024 12:00Z</TimeGenerated>").time.month == month


@pytest.mark.parametrize(
    ("children", "words"),
    [
        ("<TimeGenerated>01/02/2024 12:00</TimeGenerated>", ["'01/02/2024 12:00'", "date_order"]),
        ("<TimeGenerated>14-10-13</TimeGenerated>", ["'14-10-13'", "2014-10-14 13:59:09Z"]),
        ("<TimeGenerated>2014-02-30</TimeGenerated>", ["is not a time"]),
        ("<EventID>1.007</EventID>", ["EventID '1.007'", "whole number"]),
        ("<EntryType>Eror</EntryType>", ["'Eror'", "Did you mean 'Error'?"]),
        ("<EntryTyp>Error</EntryTyp>", ["Did you mean <EntryType>?"]),
        ("<Message>again</Message>", ["second Message"]),
    ],
)
def test_a_bad_value_is_named_once_and_hides_no_event(file, children, words):
    bad = f"<Event><Message>bad</Message>{children}</Event>"
    assert file.write("<Event><Message>a</Message></Event>", bad).messages() == ["a", "bad"]
    (notice,) = file.notices
    assert all(word in notice for word in ["events.xml", "line 3:", *words])
    assert file.write(bad, "<Event><Message>b</Message></Event>").messages() == ["b"]
    assert not file.notices


def test_an_unknown_entry_type_counts_as_an_error(file):
    assert file.one("<EntryType>Fatal</EntryType>").level == "error"


def test_elements_of_another_format_make_one_short_notice(file):
    windows = "<Event><System><EventID>1</EventID></System></Event>"
    assert file.write(windows, *["<LogEvent><Message>a</Message></LogEvent>"] * 99).events() == []
    (notice,) = file.notices
    assert "line 3: <LogEvent> is not read" in notice
    assert notice.endswith("There are 95 more.")


def test_only_what_is_new_is_reported_as_the_file_changes(file):
    steps = [("ab", "ab"), ("abc", "c"), ("cab", ""), ("cd", "d"), ("", ""), ("ecdab", "e"), ("eecde", "ee")]
    for content, new in steps:
        assert "".join(file.holding(content).messages()) == new


def test_an_event_without_a_time_is_new_when_it_comes_back(file):
    assert [file.holding(content, time="").messages() for content in ("a", "", "a")] == [["a"], [], ["a"]]


def test_events_that_differ_only_in_an_unknown_child_are_both_reported(file):
    assert [file.one(f"{TIME}<Order>{number}</Order>").message for number in (1, 2)] == ["m", "m"]


@given(st.lists(st.lists(st.sampled_from("abc"), max_size=6), max_size=5))
def test_each_pass_gives_what_the_file_has_more_of(tmp_path_factory, contents):
    file, before = File(tmp_path_factory.getbasetemp()), Counter()
    for content in contents:
        assert Counter(file.holding(content, time="").messages()) == Counter(content) - before
        before = Counter(content)


def test_saving_in_another_layout_and_encoding_makes_nothing_new(file):
    assert file.write(FULL).events()
    other = FULL.replace("><", ">\r\n\t<!-- - --><").replace("14 13:59:09Z", "14T15:59:09+02:00")
    file.path.write_text(f'<Events xmlns="urn:x">{other}</Events>', encoding="utf-16")
    assert file.events() == []


def test_a_file_that_is_missing_or_half_written_is_not_forgotten(file):
    file.holding("ab", time="").events()
    whole = file.holding("abc", time="").path.read_bytes()
    file.path.unlink()
    with pytest.raises(FerrybusError, match=r"events\.xml: No such file"):
        file.events()
    for blank in (b"", b"\xef\xbb\xbf\r\n"):
        file.path.write_bytes(blank)
        assert file.events() == []
    for size in range(1, len(whole)):
        file.path.write_bytes(whole[:size])
        with pytest.raises(FerrybusError, match=r"events\.xml: line \d.*still being written"):
            file.events()
    file.path.write_bytes(whole)
    assert file.messages() == ["c"]


def test_memory_does_not_grow_with_what_has_left_the_file(file):
    sizes = []
    for batch in range(4):
        assert (
            len(file.holding(f"{batch} {number}" for number in range(xml.MOST_GONE)).events())
            == xml.MOST_GONE
        )
        sizes.append(len(str(file.memory)))
    assert sizes[1] == sizes[3] < 25_000


def test_entities_are_refused(file, tmp_path):
    (tmp_path / "other").write_text("private")
    doctype = f'<!DOCTYPE Events [<!ENTITY x SYSTEM "{tmp_path}/other">]>'
    file.path.write_text(f"{doctype}<Events><Event><Message>&x;</Message></Event></Events>")
    with pytest.raises(FerrybusError, match="DOCTYPE"):
        file.events()


def test_a_file_past_a_limit_is_refused(file, monkeypatch):
    monkeypatch.setattr(xml, "MAX_EVENTS", 2)
    with pytest.raises(FerrybusError, match="more than 2 events"):
        file.holding("abc").events()
    with pytest.raises(FerrybusError, match="over 1,000 elements"):
        file.one("<a/>" * 1000)
    with file.path.open("wb") as opened:
        opened.truncate(xml.MAX_BYTES + 1)
    with pytest.raises(FerrybusError, match=r"larger than 64\.0 MiB"):
        file.events()


def test_a_namespace_need_not_be_a_uri_and_hides_no_second_root(file):
    text = '<Events xmlns="http://Order Import.Events"><Event><Message>m</Message></Event></Events>'
    file.path.write_text(text * 2)
    with pytest.raises(FerrybusError, match="junk after document element"):
        file.events()
    file.path.write_text(text)
    assert file.messages() == ["m"]
