"""How far a routine's schedule has come, and when it is next due. Nothing here does I/O."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Self

from ferrybus.bus.store import Mark
from ferrybus.foundation import clock
from ferrybus.foundation.waiting import back_off
from ferrybus.routines.schedules import Schedule

FIRST_RETRY, _LONGEST_RETRY = 30.0, 3600.0
# A set time that fired so far ahead of the present was not today's work, and must not be left out when it comes.
_LONGEST_SETBACK = timedelta(hours=36)
_SET_TIMES_KEPT = 48


@dataclass(frozen=True)
class Progress:
    """What the mark `schedule/NAME` holds."""

    until: datetime  # the last due time that has been dealt with
    rules: str = ""  # the schedule's fingerprint
    set_times: tuple[
        datetime, ...
    ] = ()  # the last that fired; they do not fire again if the clock is set back
    setbacks: int = 0  # tells the runs of one due time apart
    tries: int = 0  # runs in a row that left work
    retry_at: datetime | None = None  # an extra due time
    retry_until: datetime | None = None

    @classmethod
    def of(cls, mark: Mark) -> Self:
        parse = datetime.fromisoformat
        retry_at, retry_until = (
            parse(mark[key]) if key in mark else None for key in ("retry_at", "retry_until")
        )
        return cls(
            parse(mark["until"]),
            mark.get("rules", ""),
            tuple(map(parse, mark.get("set_times", ()))),
            mark.get("setbacks", 0),
            mark.get("tries", 0),
            retry_at,
            retry_until,
        )

    def as_mark(self) -> Mark:
        values = vars(self) | {"set_times": [each.isoformat() for each in self.set_times]}
        return {
            key: value.isoformat() if isinstance(value, datetime) else value
            for key, value in values.items()
            if value
        }

    def planned(self, schedule: Schedule, now: datetime) -> Self:
        """A changed schedule starts from now, and so does one whose clock has been set back."""
        progress = self
        if clock.is_ahead(self.until):
            progress = replace(
                self,
                until=now,
                set_times=tuple(each for each in self.set_times if each <= now + _LONGEST_SETBACK),
                setbacks=self.setbacks + 1,
                retry_at=self.retry_at and now + timedelta(seconds=FIRST_RETRY),
            )
        if self.rules != schedule.fingerprint:
            return replace(
                progress, until=max(progress.until, now), rules=schedule.fingerprint, retry_at=None
            )
        return progress

    def next_due(self, schedule: Schedule) -> datetime | None:
        due = schedule.next_after(self.until)
        return min((each.astimezone(UTC) for each in (due, self.retry_at) if each), default=None)

    def is_void(self, due: datetime) -> bool:
        """A set time that comes round again, or a retry whose window closed while the service was down."""
        is_too_late = self.retry_until and clock.now() > self.retry_until + clock.TOLERANCE
        return due in self.set_times or bool(due == self.retry_at and is_too_late)

    def passed(self, due: datetime, *, is_set_time: bool = False) -> Self:
        return replace(
            self,
            until=max(due, self.until),
            set_times=(*self.set_times, due)[-_SET_TIMES_KEPT:] if is_set_time else self.set_times,
            retry_at=self.retry_at if self.retry_at and self.retry_at > due else None,
        )

    def with_retry(self, schedule: Schedule, earliest: datetime, latest: datetime) -> Self:
        """After a run that left work. There is no extra run if the schedule is due before it anyway."""
        pause = timedelta(seconds=back_off(self.tries, FIRST_RETRY, _LONGEST_RETRY))
        at, regular = max(earliest, clock.now() + pause), schedule.next_after(self.until)
        is_extra = at <= latest and (regular is None or at < regular)
        return replace(self, tries=self.tries + 1, retry_at=at if is_extra else None, retry_until=latest)

    def reopened(self) -> Self:
        """It is due at once, whatever the schedule's hours."""
        at = max(clock.now(), self.until + timedelta(milliseconds=1))
        return replace(self, tries=1, retry_at=at, retry_until=None)

    def settled(self) -> Self:
        return replace(self, tries=0, retry_at=None, retry_until=None)
