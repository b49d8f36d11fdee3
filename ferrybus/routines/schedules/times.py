"""The due times of one day, as seconds since 1970, and all that clock changes do to them."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from zoneinfo import ZoneInfo

from ferrybus.routines.schedules.notation import DAY

Zone = ZoneInfo | None
"""None is this machine's zone. The C library knows all its rules, however they were configured."""

# Up to this, an interval is elapsed time. A longer one keeps to the clock on the wall: else `every: 12h`
# would fire three times on a day of 25 hours.
LONGEST_ELAPSED = 3600


def local(instant: float, zone: Zone) -> datetime:
    """With a fixed offset, because Python compares and subtracts two times of one zone by their wall clocks."""
    moment = datetime.fromtimestamp(instant, UTC).astimezone(zone)
    return moment.replace(tzinfo=timezone(moment.utcoffset() or timedelta(), moment.tzname() or ""), fold=0)


def _readings(day: date, seconds: int, zone: Zone) -> tuple[int, int]:
    """Equal as a rule; in order for a repeated time, and in reverse for a skipped one."""
    wall = (datetime.combine(day, time()) + timedelta(seconds=seconds)).replace(tzinfo=zone)
    return int(wall.timestamp()), int(wall.replace(fold=1).timestamp())


def instant_of(day: date, seconds: int, zone: Zone) -> int:
    """When the wall clock first shows that time or a later one."""
    first, second = _readings(day, seconds, zone)
    if first <= second:
        return first
    after_gap = local(first, zone).utcoffset()
    candidates = range(second, first + 1)
    return candidates[bisect_left(candidates, True, key=lambda at: local(at, zone).utcoffset() == after_gap)]


def last_instant_of(day: date, seconds: int, zone: Zone) -> int:
    """As `instant_of`, but the second time if the clock is set back and shows it twice."""
    first, second = _readings(day, seconds, zone)
    # A time to which the clock is set back is not held against the hour before it.
    is_repeated = first < second and _readings(day, seconds - 1, zone)[1] == second - 1
    return second if is_repeated else instant_of(day, seconds, zone)


@dataclass(frozen=True)
class WallTimes:
    seconds: Sequence[int]  # since midnight, in order
    keep_skipped: bool = True
    keep_repeats: bool = False

    def on(self, day: date, zone: Zone) -> Sequence[int]:
        if not self.seconds:
            return ()
        low, high = self.seconds[0], self.seconds[-1]
        start, end = _readings(day, low, zone), _readings(day, high, zone)
        if start[0] == start[1] and end[0] == end[1] and end[0] - start[0] == high - low:
            return [start[0] - low + each for each in self.seconds]
        found = set()
        for each in self.seconds:
            first, second = _readings(day, each, zone)
            if first <= second or self.keep_skipped:
                found.add(instant_of(day, each, zone))
            if first < second and self.keep_repeats:
                found.add(second)
        return sorted(found)


@dataclass(frozen=True)
class Interval:
    step: int
    window: tuple[int, int] | None
    origin: date  # without a window, the interval runs on from its midnight

    def on(self, day: date, zone: Zone) -> Sequence[int]:
        if self.step > LONGEST_ELAPSED:
            start, end = self.window or ((self.origin - day).days * DAY % self.step, DAY - 1)
            return WallTimes(range(start, end + 1, self.step)).on(day, zone)
        start, end = (instant_of(day, each, zone) for each in self.window or (0, DAY))
        if self.window:
            return range(start, end + 1, self.step)
        return range(start + (instant_of(self.origin, 0, zone) - start) % self.step, end, self.step)
