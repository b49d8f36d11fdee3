import time
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import pytest

from ferrybus.routines.schedules import Schedule, ScheduleSettings
from tests.support.project import config

at = datetime.fromisoformat


def made(*rules, zone="Europe/Helsinki"):
    return Schedule.of(*(ScheduleSettings.parse(each, Path()) for each in rules), default_zone=zone)


def upcoming(schedule, after, count):
    found, moment = [], at(after)
    while len(found) < count and (moment := schedule.next_after(moment)):
        found.append(moment)
    return found


def shown(schedule, after, count, form="%m-%d %H:%M%z"):
    return [f"{each:{form}}" for each in upcoming(schedule, after, count)]


def days(schedule, count, after="2027-01-01T00:00Z"):
    return shown(schedule, after, count, "%Y-%m-%d")


def text(schedule, calendars=""):
    return config(extra=f"schedule: {schedule}") + (f"calendars: {calendars}\n" if calendars else "")


@pytest.mark.parametrize("rule", [{"at": "03:30"}, {"cron": "30 3 * * *"}, {"every": "1d", "at": "3:30"}])
def test_a_daily_job_fires_once_on_both_days_that_the_clocks_change(rule):
    assert shown(made(rule), "2027-03-27T12:00Z", 2) == ["03-28 04:00+0300", "03-29 03:30+0300"]
    assert shown(made(rule), "2027-10-30T12:00Z", 2) == ["10-31 03:30+0300", "11-01 03:30+0200"]
    assert shown(made(rule), "2027-10-31T03:10+02:00", 1) == ["11-01 03:30+0200"]


@pytest.mark.parametrize("start", ["2027-03-27T22:30Z", "2027-10-30T21:30Z"])
@pytest.mark.parametrize(
    ("rule", "minutes", "count"),
    [
        ({"every": "7m"}, 7, 500),
        ({"every": "1h"}, 60, 50),
        ({"cron": "*/20 * * * *"}, 20, 150),
        ({"cron": "*/20 0-8 * * *"}, 20, 18),
        ({"every": "20m", "between": "00:00-08:00"}, 20, 18),
    ],
)
def test_short_intervals_neither_stall_nor_double(start, rule, minutes, count):
    gaps = {later - earlier for earlier, later in pairwise(upcoming(made(rule), start, count))}
    assert gaps == {timedelta(minutes=minutes)}


def test_long_intervals_run_on_over_midnight_and_count_from_the_start_date():
    gaps = {b - a for a, b in pairwise(upcoming(made({"every": "7h"}), "2027-01-01T00:00Z", 30))}
    assert gaps == {timedelta(hours=7)}
    fortnightly = made({"every": "14d", "at": "9:00", "from": "5.3.2027", "until": "2027-04-02"})
    assert days(fortnightly, 9) == ["2027-03-05", "2027-03-19", "2027-04-02"]


@pytest.mark.parametrize(("number", "name"), [("0", "Sun"), ("7", "Sun"), ("1", "Mon"), ("SAT", "Sat")])
def test_cron_has_the_standard_weekday_numbers(number, name):
    assert shown(made({"cron": f"0 2 * * {number}"}), "2027-01-01T00:00Z", 2, "%a") == [name, name]


def test_a_window_over_midnight_belongs_to_the_day_it_starts():
    schedule = made({"every": "2h", "between": ["22:00", "02:00"], "weekdays": "fri"})
    assert shown(schedule, "2027-01-01T00:00+02:00", 4, "%a %H") == ["Fri 22", "Sat 00", "Sat 02", "Fri 22"]


def test_months_without_the_day_are_passed_over_and_last_is_not():
    assert days(made({"at": "9:00", "days": "31"}), 2) == ["2027-01-31", "2027-03-31"]
    assert days(made({"at": "9:00", "days": "last", "months": "feb"}), 2) == ["2027-02-28", "2028-02-29"]
    assert days(made({"at": "9:00", "days": "29", "months": "2", "weekdays": "mon"}), 1) == ["2044-02-29"]


def test_the_machines_zone_is_the_default_with_all_its_rules(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EET-2EEST,M3.5.0/3,M10.5.0/4")
        time.tzset()
        schedule = made({"at": "3:30"}, zone=None)
        found = shown(schedule, "2027-03-26T12:00Z", 2) + shown(schedule, "2027-10-30T12:00Z", 2)
    time.tzset()
    assert found == ["03-27 03:30+0200", "03-28 04:00+0300", "10-31 03:30+0300", "11-01 03:30+0200"]


def test_a_time_that_two_rules_name_is_due_once():
    schedule = made({"at": "12:00"}, {"at": ["10:00", "11:00"], "timezone": "UTC"})
    assert shown(schedule, "2027-01-01T00:00Z", 3) == [
        "01-01 12:00+0200",
        "01-01 11:00+0000",
        "01-02 12:00+0200",
    ]


def test_after_a_month_of_downtime_only_the_latest_time_is_found():
    now = at("2027-04-15T10:20:30.5Z")
    assert made({"every": "1s"}).last_until(now, now - timedelta(days=31)) == now.replace(microsecond=0)


@pytest.mark.parametrize(("catch_up", "longest"), [("true", 10**6), ("no", 60), ("2h", 7200)])
def test_catching_up_follows_the_rule_that_was_due(catch_up, longest):
    schedule = made({"at": "6:00", "catch_up": catch_up}, {"at": "7:00"}, zone="UTC")
    due = datetime(2027, 1, 4, 6, tzinfo=UTC)
    assert schedule.worth_catching_up(due, due + timedelta(seconds=longest))
    assert schedule.worth_catching_up(due, due + timedelta(seconds=longest + 1)) == (catch_up == "true")


def test_the_fingerprint_follows_meaning_and_not_spelling():
    plain = made({"at": "06:30", "weekdays": "mon-wed"}).fingerprint
    assert made({"at": "6.30", "weekdays": ["Wed", "monday", "tue"], "catch_up": "no"}).fingerprint == plain
    rules = [{"at": "6:31"}, {"timezone": "UTC"}, {"months": "1"}, {"days": "1"}, {"except": "1 May"}]
    prints = {made({"at": "06:30", "weekdays": "mon-wed"} | each).fingerprint for each in rules}
    assert len(prints | {plain}) == len(rules) + 1


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"at": "6:30, 06.30, 0630, 6:30 PM, 12am"}, "at 00:00, 06:30, 18:30"),
        ({"at": "6:30", "weekdays": "Fri - Mon"}, "at 06:30 on Mon, Fri-Sun"),
        ({"at": "6:30", "weekdays": ["Tues", "thursdays"]}, "at 06:30 on Tue, Thu"),
        (
            {"at": "6:30", "days": ["1st", "15.", "last_working_day"]},
            "at 06:30 on day 1, 15 and the last working day",
        ),
        ({"at": "6:30", "months": "Nov\u2013Feb"}, "at 06:30 in Jan, Feb, Nov, Dec"),
        ({"at": "6:30", "from": "1.11.", "until": "03-31"}, "at 06:30 from 1 Nov until 31 Mar"),
        (
            {"at": "6:30", "from": "March 1, 2027", "until": "31.12.2027"},
            "at 06:30 from 1 Mar 2027 until 31 Dec 2027",
        ),
        ({"every": "90 min", "between": "8am to 5pm"}, "every 1h30m between 08:00 and 17:00"),
        ({"cron": "@daily"}, "cron 0 0 * * *"),
    ],
)
def test_what_people_type_is_read_as_meant(keys, words):
    assert made(keys, zone=None).describe() == words


@pytest.mark.parametrize(
    ("schedule", "advice"),
    [
        ("{at: 6}", "such as 06:30"),
        ("{at: 6.3}", "such as 06:30"),
        ("{at: '25:00'}", "not a time of day"),
        ("{at: []}", "this is empty"),
        ("{at: 6:30, weekdays: [1, 2]}", "from Sunday or from Monday"),
        ("{at: 6:30, days: mon-fri}", "under 'weekdays'"),
        ("{at: 6:30, days: -1}", "'last'"),
        ("{at: 6:30, from: 01/02/2027}", "the day or the month first"),
        ("{at: 6:30, from: 1 Nov}", "needs both ends"),
        ("{at: 6:30, from: 2027-02-01, until: 2027-01-01}", "before the start"),
        ("{at: 6:30, days: 30, months: feb}", "never due"),
        ("{at: 6:30, days: 25, months: dec, except: bank}", "never due"),
        ("{at: 6:30, weekdays: mon, from: 2027-01-05, until: 2027-01-10}", "never due"),
        ("{at: 6:30, except: bnak}", "Did you mean 'bank'?"),
        ("{at: 6:30, timezone: Helsinki}", "Europe/Helsinki"),
        ("{at: 6:30, every: 5m}", "use 'between'"),
        ("{weekdays: mon}", "has no time"),
        ("{every: 100ms}", "1s or more"),
        ("{cron: 0 0 2 * * *}", "five fields"),
        ("{cron: 0 24 * * *}", "bad hour"),
        ("{cron: 0 2 * * *, weekdays: mon}", "'cron' already says this"),
        ("daily", "such as {at:"),
    ],
)
def test_a_doubtful_schedule_is_refused_with_the_fix(project, schedule, advice):
    mistake = project.mistake(text(schedule, "{bank: {country: FI}}"))
    assert mistake.startswith("ferrybus.yaml:10: ")
    assert advice in mistake


@pytest.mark.parametrize(
    ("calendar", "closed"),
    [
        ("{country: FI}", ["01-01", "01-06"]),
        ("{country: NO}", ["01-01"]),
        ("{country: target}", ["01-01"]),
        ("{country: Germany, subdivision: by}", ["01-01", "01-06"]),
        ("{country: [DE-BE, TARGET], dates: [4.1.2027, 5.1.2028]}", ["01-01", "01-04"]),
        ("{dates: [30 Dec - 1 Jan, 2027-01-07..2027-01-08]}", ["01-01", "01-07", "01-08"]),
    ],
)
def test_calendars_close_their_days(project, calendar, closed):
    loaded = project.load(
        text("{at: 12:00, timezone: UTC, until: 2027-01-08, except: c}", f"{{c: {calendar}}}")
    )
    found = shown(loaded.routines["t"].schedule, "2027-01-01T00:00Z", 9, "%m-%d")
    assert found == [day for day in (f"01-0{number}" for number in range(1, 9)) if day not in closed]


@pytest.mark.parametrize(
    ("calendar", "advice"),
    [
        ("{country: XX}", "not a known country"),
        ("{country: DE, subdivision: QQ}", "no subdivision"),
        ("{dates: [31.2.2027]}", "not a date"),
    ],
)
def test_a_wrong_calendar_is_one_mistake(project, calendar, advice):
    assert advice in project.mistake(text("{at: 6:30, except: c}", f"{{c: {calendar}}}"))


def test_working_days_go_by_the_calendar_and_editing_it_keeps_the_fingerprint(project):
    rule = "{at: 12:00, days: [first working day, last working day], months: [1, 12], except: c}"
    before = project.load(text(rule, "{c: {country: FI}}")).routines["t"].schedule
    after = project.load(text(rule, "{c: {country: FI, dates: 31.12.2027}}")).routines["t"].schedule
    assert days(before, 4) == ["2027-01-04", "2027-01-29", "2027-12-01", "2027-12-31"]
    assert days(after, 4)[-1] == "2027-12-30"
    assert before.fingerprint == after.fingerprint


def test_the_command_prints_the_next_times_with_their_offsets(project):
    project.write("ferrybus.yaml", text("{at: 3:30, timezone: Europe/Helsinki, until: 2027-03-29}"))
    outcome = project.ferrybus("schedule", "t", "--after", "2027-03-27 03:30", "--count", 3)
    assert outcome.out.split() == ["2027-03-28T04:00:00+03:00", "2027-03-29T03:30:00+03:00"]
    assert (outcome.code, "not due after" in outcome.err) == (0, True)
    as_json = project.ferrybus("schedule", "t", "--after", "2027-03-27T01:00Z", "--count", 1, "--json").json
    assert as_json == [{"name": "t", "time": "2027-03-27T03:30:00+02:00"}]
    assert project.ferrybus("schedule", "t", "--after", "soon").code == 2


def test_a_schedule_that_has_run_out_is_no_mistake(project):
    schedule = project.load(text("{at: 6:30, until: 2020-01-01}")).routines["t"].schedule
    assert schedule.next_after(at("2027-01-01T00:00Z")) is None
