"""A simulated year against a calculation that shares nothing with the product.

The model watches a wall clock (by dateutil, not zoneinfo) step by step through the year, as a cron daemon would.
"""

from datetime import UTC, date, datetime, timedelta
from functools import cache
from pathlib import Path

import pytest
from dateutil.easter import easter
from dateutil.tz import gettz

from ferrybus.routines.schedules import Schedule, ScheduleSettings
from ferrybus.routines.schedules.calendars import Calendar, holidays_of

STEP = timedelta(minutes=15)
START, END = datetime(2027, 1, 1, tzinfo=UTC), datetime(2028, 1, 1, tzinfo=UTC)
ZONES = [
    "Europe/Helsinki",
    "America/New_York",
    "America/Santiago",  # changes at midnight
    "Australia/Lord_Howe",  # by half an hour
    "Antarctica/Troll",  # by two hours
    "Asia/Kathmandu",  # never, and is 5:45 ahead
]


@cache
def ticks(zone):
    """Each step's instant, what the wall clock shows, and the wall times that it reaches for the first time."""
    rules, found, moment = gettz(zone), [], START - timedelta(days=2)
    reached = moment.astimezone(rules).replace(tzinfo=None)
    while (moment := moment + STEP) <= END:
        wall, new = moment.astimezone(rules).replace(tzinfo=None, fold=0), []
        while reached < wall:
            new.append(reached := reached + STEP)
        found.append((moment, wall, new))
    return found


def once(wanted):
    return lambda zone: [moment for moment, _, new in ticks(zone) if any(map(wanted, new))]


def whenever_shown(wanted):
    return lambda zone: [moment for moment, wall, _ in ticks(zone) if wanted(wall)]


def nightly_stopwatch(zone):
    found, started = [], None
    for moment, _, new in ticks(zone):
        if any(hm(wall) == (22, 0) and wall.weekday() >= 4 for wall in new):
            started = moment
        if started and not (moment - started) % timedelta(minutes=45):
            found.append(moment)
        if any(hm(wall) == (5, 0) for wall in new):
            started = None
    return found


def hm(wall):
    return wall.hour, wall.minute


def target_is_open(day):
    closed = {date(day.year, *each) for each in ((1, 1), (5, 1), (12, 25), (12, 26))}
    closed |= {easter(day.year) + timedelta(days=each) for each in (-2, 1)}
    return day.weekday() < 5 and day not in closed


def is_last_open(day):
    later = (day + timedelta(days=each) for each in range(1, 31))
    return target_is_open(day) and not any(target_is_open(each) for each in later if each.month == day.month)


NIGHT = {(0, 0), (1, 30), (2, 0), (2, 15), (3, 30), (23, 30)}
CASES = [
    ({"at": [f"{hour}:{minute:02}" for hour, minute in sorted(NIGHT)]}, once(lambda wall: hm(wall) in NIGHT)),
    ({"cron": "30 2 * * 0"}, once(lambda wall: hm(wall) == (2, 30) and wall.strftime("%a") == "Sun")),
    (
        {"cron": "0 3 13 * 5"},
        once(lambda wall: hm(wall) == (3, 0) and (wall.day == 13 or wall.weekday() == 4)),
    ),
    ({"cron": "30 * * * 6,7"}, whenever_shown(lambda wall: wall.minute == 30 and wall.weekday() > 4)),
    ({"every": "3h"}, once(lambda wall: wall.minute == 0 and wall.hour % 3 == 0)),
    (
        {"every": "30m", "weekdays": "sat-sun"},
        whenever_shown(lambda w: w.minute % 30 == 0 and w.weekday() > 4),
    ),
    ({"every": "45m", "between": "22:00-05:00", "weekdays": "fri-sun"}, nightly_stopwatch),
    (
        {"at": "2:30", "from": "15 Oct", "until": "10 Apr"},
        once(lambda wall: hm(wall) == (2, 30) and not "0410" < f"{wall:%m%d}" < "1015"),
    ),
    (
        {"at": "6:30", "weekdays": "mon-fri", "except": "target"},
        once(lambda wall: hm(wall) == (6, 30) and target_is_open(wall.date())),
    ),
    (
        {"at": "16:00", "days": [15, "last working day"], "except": "target"},
        once(lambda wall: hm(wall) == (16, 0) and (wall.day == 15 or is_last_open(wall.date()))),
    ),
]


@pytest.mark.slow_except("Europe/Helsinki")
@pytest.mark.parametrize("zone", ZONES)
def test_a_year_of_due_times_matches_a_watched_clock(zone):
    calendars = {"target": Calendar("target", [holidays_of("TARGET")], ())}
    for keys, model in CASES:
        schedule = Schedule.of(ScheduleSettings.parse(keys, Path()), calendars=calendars, default_zone=zone)
        expected, found, moment = [each for each in model(zone) if each > START], [], START
        while (moment := schedule.next_after(moment)) <= END:
            found.append(moment)
        assert len(found) > 20
        assert found == expected, keys
        for earlier, due in zip(expected[::7], expected[1::7], strict=False):
            assert schedule.last_until(due, START) == due
            assert schedule.last_until(due - timedelta(microseconds=1), START) == earlier
            assert schedule.last_until(due - timedelta(seconds=1), earlier) is None
