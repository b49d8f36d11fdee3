"""`expect`: how many files a transfer must have delivered, and by when."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self
from zoneinfo import ZoneInfo

from pydantic import Field

from ferrybus.foundation.settings import OneOrMany
from ferrybus.routines.schedules.calendars import Calendar
from ferrybus.routines.schedules.days import Days
from ferrybus.routines.schedules.rule import Rule, with_keys
from ferrybus.routines.schedules.schedule import Schedule
from ferrybus.routines.schedules.settings import DaySettings, TimesOfDay
from ferrybus.routines.schedules.times import WallTimes
from ferrybus.routines.schedules.wording import describe


class ExpectSettings(DaySettings):
    by: TimesOfDay
    """The deadline: a time of day such as `07:00`, or several."""
    at_least: int = Field(1, ge=1)
    """How many files must be delivered between one deadline and the next, for each route and each member of a
    group."""
    routes: OneOrMany[str] | None = Field(None, min_length=1)
    """The routes that must get those files. Default: all but one with `when: otherwise`."""


@dataclass(frozen=True)
class Expectation:
    deadlines: Schedule
    at_least: int
    routes: Sequence[str] = ()

    @classmethod
    def of(
        cls,
        settings: ExpectSettings,
        schedule: Schedule | None,
        calendars: Mapping[str, Calendar],
        default_zone: str | None,
    ) -> Self:
        """On the schedule's days and in its zone, except where `settings` has keys of its own."""
        times = WallTimes(settings.by)
        daily = Rule(Days(), times, ZoneInfo(default_zone) if default_zone else None)
        inherited = schedule.rules if schedule else [daily]
        # One zone for all, or `by` would be several deadlines a day.
        zone = ZoneInfo(settings.timezone) if settings.timezone else inherited[0].zone
        rules = {}
        for each in inherited:
            days = replace(each.days, cron=None, step=1) if settings.weekdays or settings.days else each.days
            rule = Rule(with_keys(days, settings, calendars), times, zone)
            rules[describe(rule, "by")] = rule
        return cls(Schedule(list(rules.values())), settings.at_least, settings.routes or ())

    def describe(self) -> str:
        return f"at least {self.at_least} {'; '.join(describe(rule, 'by') for rule in self.deadlines.rules)}"
