"""When a connection's `closed` windows are in force, and how `closed` and `bandwidth` are read."""

from datetime import datetime

import pytest

from ferrybus.foundation import clock

BANK = "calendars: {fi: {country: FI}}\nconnections:\n  bank:\n    type: file\n    "
HELSINKI = "timezone: Europe/Helsinki"


def connection(project, settings):
    return project.load(BANK + settings).connections["bank"]


@pytest.mark.parametrize(
    ("windows", "now", "until"),
    [
        ("{weekdays: sun, between: 01:00-05:00, Z}", "2027-01-03T00:59:59+02:00", None),
        ("{weekdays: sun, between: 01:00-05:00, Z}", "2027-01-03T01:00+02:00", "2027-01-03T05:00+02:00"),
        ("{weekdays: sun, between: 01:00-05:00, Z}", "2027-01-03T05:00+02:00", None),
        ("{weekdays: sun, between: 01:00-05:00, Z}", "2027-01-04T02:00+02:00", None),
        # Over midnight, it belongs to the day on which it starts.
        ("{weekdays: fri, between: 22:00-02:00, Z}", "2027-01-09T01:00+02:00", "2027-01-09T02:00+02:00"),
        ("{weekdays: fri, between: 22:00-02:00, Z}", "2027-01-08T01:00+02:00", None),
        # Windows that touch are one.
        (
            "[{between: 18:00-07:00, Z}, {weekdays: sat-sun, Z}]",
            "2027-01-08T19:00+02:00",
            "2027-01-11T07:00+02:00",
        ),
        ("{dates: fi, Z}", "2027-01-06T12:00+02:00", "2027-01-07T00:00+02:00"),
        ("{dates: [fi, 2027-01-07], Z}", "2027-01-06T12:00+02:00", "2027-01-08T00:00+02:00"),
        ("{between: 10:00-14:00, except: fi, Z}", "2027-01-06T12:00+02:00", None),
        # The clock goes from 03:00 to 04:00 on 28 March, and from 04:00 to 03:00 on 31 October.
        ("{between: 01:00-05:00, Z}", "2027-03-28T02:00+02:00", "2027-03-28T05:00+03:00"),
        ("{between: 01:00-03:30, Z}", "2027-03-28T02:00+02:00", "2027-03-28T04:00+03:00"),
        ("{between: 03:30-05:00, Z}", "2027-03-28T04:00+03:00", "2027-03-28T05:00+03:00"),
        ("{between: 01:00-03:30, Z}", "2027-10-31T03:10+03:00", "2027-10-31T03:30+02:00"),
        ("{between: 01:00-03:00, Z}", "2027-10-31T02:10+03:00", "2027-10-31T03:00+03:00"),
        ("{between: 01:00-04:00, Z}", "2027-10-31T03:10+03:00", "2027-10-31T04:00+02:00"),
    ],
)
def test_a_window_follows_the_wall_clock(project, monkeypatch, windows, now, until):
    closed_times = connection(project, f"closed: {windows.replace('Z', HELSINKI)}").closed_times
    monkeypatch.setattr(clock, "now", lambda: datetime.fromisoformat(now))
    closure = closed_times()
    assert (closure and closure.until) == (until and datetime.fromisoformat(until))


def test_a_remembered_answer_ends_with_the_window_and_when_the_clock_is_set_back(project, monkeypatch):
    closed_times = connection(project, "closed: {between: 01:00-05:00, timezone: UTC}").closed_times
    for time, is_closed in [
        ("00:30", False),
        ("01:00", True),
        ("05:00", False),
        ("04:00", True),
        ("00:59", False),
    ]:
        monkeypatch.setattr(clock, "now", lambda time=time: datetime.fromisoformat(f"2027-01-04T{time}Z"))
        assert bool(closed_times()) == is_closed, time


@pytest.mark.parametrize(
    ("written", "rate"),
    [("5MB", 5e6), ("5 MB/s", 5e6), ("512KiB", 2**19), ("40Mbit", 5e6), ("40 Mbit/s", 5e6), ("8Mbps", 1e6)],
)
def test_a_bandwidth_is_in_bytes_or_bits(project, written, rate):
    assert connection(project, f"bandwidth: {written}").connect().bandwidth.rate == rate


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ("bandwidth: 5Mb", "write 5MB for bytes a second, or 5Mbit for bits"),
        ("bandwidth: 5", "at least 1KB"),
        ("bandwidth: 0", "For no limit, remove this"),
        ("closed: true", "must be a mapping, such as {weekdays"),
        ("closed: [{timezone: UTC}]", "for ever"),
        ("closed: [{dates: []}]", "this is empty"),
        ("closed: [{between: 01:00}]", "a start and an end"),
        ("closed: [{dates: fin}]", "Did you mean 'fi'"),
        ("closed: [{days: 31, months: feb}]", "no such day"),
    ],
)
def test_a_mistake_is_named_with_its_line(project, settings, advice):
    mistake = project.mistake(BANK + settings)
    assert mistake.startswith("ferrybus.yaml:5:")
    assert advice in mistake


@pytest.mark.parametrize(
    "side", ["{connection: bank, path: out, bandwidth: 5MB}", "{type: file, path: o, closed: []}"]
)
def test_they_belong_to_a_named_connection(project, side):
    text = "connections: {bank: {type: file}}\ntransfers:\n  t:\n    source: {type: file, path: in, after: delete}\n"
    assert "'connections'" in project.mistake(f"{text}    destination: {side}")
