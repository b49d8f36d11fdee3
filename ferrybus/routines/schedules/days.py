"""Which days a rule applies to."""

from calendar import monthrange
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

from ferrybus.routines.schedules.calendars import Calendar
from ferrybus.routines.schedules.cron import Cron
from ferrybus.routines.schedules.notation import FIRST_WORKING, LAST, LAST_WORKING, Period

ORIGIN = date(2024, 1, 1)  # a Monday; intervals count from here unless `from` names a date
_HORIZON = 41 * 366  # 29 February falls on each weekday within 40 years


@dataclass(frozen=True)
class Days:
    weekdays: frozenset[int] | None = None
    of_month: frozenset[int | str] | None = None
    months: frozenset[int] | None = None
    season: Period | None = None
    calendars: tuple[Calendar, ...] = ()
    cron: Cron | None = None
    step: int = 1  # every so many days
    origin: date = ORIGIN

    def includes(self, day: date) -> bool:
        return (
            (self.months is None or day.month in self.months)
            and (self.weekdays is None or day.weekday() in self.weekdays)
            and (self.season is None or self.season.includes(day))
            and (self.cron is None or self.cron.includes(day))
            and (day - self.origin).days % self.step == 0
            and self._fits_month(day)
            and not self._is_excepted(day)
        )

    def walk(self, start: date, direction: int = 1, end: date | None = None) -> Iterator[date]:
        """From `start` to `end`, both included, forwards or with -1 backwards."""
        low, high = ORIGIN.replace(year=1970).toordinal(), date(9998, 1, 1).toordinal()
        if self.season and self.season.first.year:
            low, high = (date(*each).toordinal() for each in self.season)
        if direction > 0:
            low = max(low, start.toordinal())
            numbers = range(low, min(high, end.toordinal() if end else low + _HORIZON + self.step) + 1)
        else:
            high = min(high, start.toordinal())
            numbers = range(high, max(low, end.toordinal() if end else high - _HORIZON) - 1, -1)
        number = numbers.start
        while number in numbers:
            day = date.fromordinal(number)
            if self._has_month(day.month):
                number += direction
                if self.includes(day):
                    yield day
            else:  # or a yearly rule would cost hundreds of looks
                number += monthrange(day.year, day.month)[1] - day.day + 1 if direction > 0 else -day.day

    def exist(self) -> bool:
        """Whatever the date today: a schedule that has run out must not make its configuration invalid."""
        return any(self.walk(ORIGIN)) or any(self.walk(ORIGIN, -1))

    def _has_month(self, month: int) -> bool:
        return (self.months is None or month in self.months) and (
            self.cron is None or self.cron.has_month(month)
        )

    def _is_excepted(self, day: date) -> bool:
        return any(each.includes(day) for each in self.calendars)

    def _fits_month(self, day: date) -> bool:
        if self.of_month is None or day.day in self.of_month:
            return True
        if self.of_month.isdisjoint((LAST, FIRST_WORKING, LAST_WORKING)):
            return False
        length = monthrange(day.year, day.month)[1]
        return (
            (LAST in self.of_month and day.day == length)
            or (FIRST_WORKING in self.of_month and self._works_alone(day, range(1, day.day)))
            or (LAST_WORKING in self.of_month and self._works_alone(day, range(day.day + 1, length + 1)))
        )

    def _works_alone(self, day: date, others: range) -> bool:
        return self._is_working(day) and not any(self._is_working(day.replace(day=each)) for each in others)

    def _is_working(self, day: date) -> bool:
        return day.weekday() in (self.weekdays or range(5)) and not self._is_excepted(day)
