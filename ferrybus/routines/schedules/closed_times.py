"""The times at which a connection is closed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Annotated, Self
from zoneinfo import ZoneInfo

from pydantic import Field, model_validator

from ferrybus.endpoints.closures import Closure, until_text
from ferrybus.foundation import clock
from ferrybus.foundation.settings import OneOrMany, TimeZone
from ferrybus.routines.schedules import notation
from ferrybus.routines.schedules.calendars import Calendar
from ferrybus.routines.schedules.days import Days
from ferrybus.routines.schedules.notation import DAY
from ferrybus.routines.schedules.rule import calendars_named, with_keys
from ferrybus.routines.schedules.settings import DaySettings, typed
from ferrybus.routines.schedules.times import Zone, instant_of, last_instant_of, local

_HORIZON = 400 * DAY  # what stays closed for longer has no end that is worth telling


class ClosedSettings(DaySettings):
    between: Annotated[tuple[int, int] | None, typed(notation.window)] = None
    """Such as `01:00-05:00`. One that crosses midnight belongs to the day on which it starts. Default: all day."""
    dates: Annotated[OneOrMany[str], Field(min_length=1)] | None = None
    """Names of calendars, or dates: it is closed only on those."""
    timezone: TimeZone | None = None
    """Such as Europe/Helsinki. Default: that of the machine that runs the transfer."""

    @model_validator(mode="after")
    def _not_always(self) -> Self:
        if not self.model_fields_set - {"timezone"}:
            raise ValueError("this would close it for ever. Add 'between', 'weekdays' or 'dates'.")
        return self


@dataclass(frozen=True)
class Window:
    days: Days
    dates: tuple[Calendar, ...]
    between: tuple[int, int]  # seconds from the midnight of its day
    zone: Zone

    @classmethod
    def of(cls, settings: ClosedSettings, calendars: Mapping[str, Calendar]) -> Self:
        return cls(
            with_keys(Days(), settings, calendars),
            calendars_named("dates", settings.dates or (), calendars),
            settings.between or (0, DAY),
            ZoneInfo(settings.timezone) if settings.timezone else None,
        )

    def spans_near(self, instant: float) -> Iterator[tuple[int, int]]:
        """By the wall clock. If that shows the start or the end twice, the window is the longer one."""
        today, (start, end) = local(instant, self.zone).date(), self.between
        for day in filter(self._includes, (today + timedelta(days=each) for each in (-1, 0, 1))):
            yield instant_of(day, start, self.zone), last_instant_of(day, end, self.zone)

    def _includes(self, day: date) -> bool:
        return self.days.includes(day) and (not self.dates or any(each.includes(day) for each in self.dates))


class ClosedTimes:
    """Call it for the closure that is in force now, if any. That is asked before every operation, so it is kept."""

    def __init__(self, connection: str, windows: Sequence[Window]) -> None:
        self._connection, self._windows = connection, windows
        self._known: tuple[float, float, Closure | None] = (0, 0, None)  # from, to, and the answer

    def __call__(self) -> Closure | None:
        now, (start, end, closure) = clock.now().timestamp(), self._known
        if not start <= now < end:
            _, _, closure = self._known = self._look_up(now)
        return closure

    def _look_up(self, now: float) -> tuple[float, float, Closure | None]:
        opens, zone = now, None
        while opens < now + _HORIZON and (covering := self._covering(opens)):  # windows may follow each other
            opens, zone = covering
        if opens == now:
            starts = (start for each in self._windows for start, _ in each.spans_near(now) if start > now)
            return now, min([now + 3600, *starts]), None
        until = local(opens, zone) if opens < now + _HORIZON else None
        return now, opens, Closure(self._connection, f"closed{until_text(until)}", until)

    def _covering(self, instant: float) -> tuple[int, Zone] | None:
        """The end of a window in which it lies."""
        spans = ((*span, each.zone) for each in self._windows for span in each.spans_near(instant))
        return next(((end, zone) for start, end, zone in spans if start <= instant < end), None)
