"""One rule of a schedule: days, times on those days, and a zone."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Self
from zoneinfo import ZoneInfo

from ferrybus.foundation.errors import SettingError, suggest
from ferrybus.routines.schedules import notation
from ferrybus.routines.schedules.calendars import Calendar
from ferrybus.routines.schedules.days import ORIGIN, Days
from ferrybus.routines.schedules.notation import DAY
from ferrybus.routines.schedules.settings import DaySettings, ScheduleSettings
from ferrybus.routines.schedules.times import Interval, WallTimes, Zone, instant_of, local

_OVERHANG = timedelta(days=1)  # a day's times can reach into the next
_LEAST_WINDOW = 3600  # for a time just before midnight


@dataclass(frozen=True)
class Rule:
    days: Days
    times: WallTimes | Interval
    zone: Zone
    catch_up: bool | float = True

    @classmethod
    def of(
        cls, settings: ScheduleSettings, calendars: Mapping[str, Calendar], default_zone: str | None
    ) -> Self:
        cron, every, first = settings.cron, int(settings.every or DAY), settings.first
        origin = date(*first) if first and first.year and every != DAY else ORIGIN
        times: WallTimes | Interval
        if cron:
            times = WallTimes(cron.seconds, keep_skipped=not cron.every_hour, keep_repeats=cron.is_interval)
        elif every < DAY:
            times = Interval(every, settings.between, ORIGIN if settings.between else origin)
        else:
            times = WallTimes(settings.at or (0,))
        days = Days(cron=cron, step=max(every // DAY, 1), origin=origin)
        zone = settings.timezone or default_zone
        return cls(
            with_keys(days, settings, calendars), times, ZoneInfo(zone) if zone else None, settings.catch_up
        )

    def next_after(self, instant: float) -> int | None:
        for day in self.days.walk(local(instant, self.zone).date() - _OVERHANG):
            due = self.times.on(day, self.zone)
            if due and due[-1] > instant:
                return due[bisect_right(due, instant)]
        return None

    def last_until(self, instant: float, after: float) -> int | None:
        # The clock can be set back over midnight, so tomorrow may have begun already.
        start, end = local(instant, self.zone).date() + _OVERHANG, local(after, self.zone).date() - _OVERHANG
        for day in self.days.walk(start, -1, end):
            due = self.times.on(day, self.zone)
            if due and due[0] <= instant:
                latest = due[bisect_right(due, instant) - 1]
                return latest if latest > after else None
        return None

    def names(self, instant: float) -> bool:
        return self.last_until(instant, instant - 1) is not None

    @property
    def is_interval(self) -> bool:
        """As opposed to set times of day."""
        return isinstance(self.times, Interval) or self.times.keep_repeats

    def window_end(self, due: float) -> float:
        """Until when the work of a due time may go on: to the end of `between`, or else of the rule's days."""
        day = local(due, self.zone).date()
        if isinstance(self.times, Interval) and self.times.window:
            ends = (instant_of(each, self.times.window[1], self.zone) for each in (day - _OVERHANG, day))
            return next((end for end in ends if end >= due), due)
        days = 2 if self.days.includes(day + _OVERHANG) else 1
        return max(instant_of(day, days * DAY, self.zone), due + _LEAST_WINDOW)


def with_keys(days: Days, settings: DaySettings, calendars: Mapping[str, Calendar]) -> Days:
    """Each key that is given replaces its like. `weekdays` and `days` count as one."""
    if settings.weekdays or settings.days:
        days = replace(days, weekdays=settings.weekdays, of_month=settings.days)
    if settings.excepted is not None:
        days = replace(days, calendars=calendars_named("except", settings.excepted, calendars))
    return replace(days, months=settings.months or days.months, season=settings.season or days.season)


def calendars_named(
    key: str, names: Iterable[str], calendars: Mapping[str, Calendar]
) -> tuple[Calendar, ...]:
    return tuple(calendars.get(name) or _dates(key, name, calendars) for name in sorted(set(names)))


def _dates(key: str, text: str, calendars: Mapping[str, Calendar]) -> Calendar:
    try:
        return Calendar(text, (), notation.periods(text))
    except ValueError as error:
        if text[:1].isdecimal():
            raise SettingError(key, str(error)) from None
        advice = suggest(text, calendars) if calendars else f"Add 'calendars: {{{text}: {{country: CODE}}}}'."
        raise SettingError(key, f"there is no calendar '{text}'. {advice}") from None
