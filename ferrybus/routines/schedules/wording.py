"""A rule in words."""

from collections.abc import Callable, Iterable
from itertools import groupby

from ferrybus.routines.schedules.days import Days
from ferrybus.routines.schedules.notation import DAY, LAST, MONTHS, WEEKDAYS
from ferrybus.routines.schedules.rule import Rule
from ferrybus.routines.schedules.settings import EARLIEST, LATEST
from ferrybus.routines.schedules.times import Interval


def describe(rule: Rule, preposition: str = "at") -> str:
    """Rules that differ in their due times differ in their words."""
    days, times = rule.days, rule.times
    if isinstance(times, Interval):
        window = f" between {' and '.join(map(_time, times.window))}" if times.window else ""
        when = f"every {_duration(times.step)}{window}"
    elif days.cron and times.seconds == days.cron.seconds and preposition == "at":
        when = ""
    else:
        when = f"{preposition} {', '.join(map(_time, times.seconds))}"
    zone = f"({rule.zone.key})" if rule.zone else ""
    return " ".join(filter(None, (when, *_days(days, with_time=bool(when)), zone)))


def _days(days: Days, *, with_time: bool) -> Iterable[str]:
    if days.cron:
        yield f"{'on the days of ' if with_time else ''}cron {days.cron.text}"
    if days.step > 1:
        yield f"every {days.step} days"
    if days.weekdays and (len(days.weekdays) < 7 or days.of_month):
        yield f"on {_ranges(days.weekdays, lambda day: WEEKDAYS[day][:3].title())}"
    if days.of_month:
        numbers = [each for each in days.of_month if isinstance(each, int)]
        named = sorted(
            f"the {each}{' day' * (each == LAST)}" for each in days.of_month if isinstance(each, str)
        )
        yield f"on {' and '.join([f'day {_ranges(numbers, str)}'] * bool(numbers) + named)}"
        if not named and min(numbers) > 28:
            yield "of months that have it"
    if days.months and len(days.months) < 12:
        yield f"in {_ranges(days.months, lambda month: MONTHS[month - 1][:3].title())}"
    if days.season and days.season.first != EARLIEST:
        yield f"from {days.season.first}"
    if days.season and days.season.last != LATEST:
        yield f"until {days.season.last}"
    if days.calendars:
        yield f"except {', '.join(each.name for each in days.calendars)}"


def _ranges(numbers: Iterable[int], name: Callable[[int], str]) -> str:
    runs = groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    names = ([name(number) for _, number in run] for _, run in runs)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(run) for run in names)


def _time(seconds: int) -> str:
    hours, rest = divmod(seconds - DAY * (seconds > DAY), 3600)
    return f"{hours:02}:{rest // 60:02}" + (f":{rest % 60:02}" if rest % 60 else "")


def _duration(seconds: int) -> str:
    parts = ((seconds // 3600, "h"), (seconds // 60 % 60, "m"), (seconds % 60, "s"))
    return "".join(f"{number}{unit}" for number, unit in parts if number)
