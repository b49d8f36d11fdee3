"""The wall clock, in one place so that tests can move it."""

import time
from datetime import UTC, datetime, timedelta
from functools import cache

TOLERANCE = timedelta(seconds=60)  # between machines' clocks, and for small corrections


def now() -> datetime:
    return datetime.now(UTC)


def uptime() -> float:
    """Seconds on a clock that nobody can set. Readings can be compared if they have the same `boot_id`."""
    return time.monotonic()


@cache
def boot_id() -> str | None:
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return file.read().strip()
    except OSError:
        return None


def is_ahead(stored: datetime) -> bool:
    """Whether a time that was once the present lies in the future: the clock has been set back since.

    Nothing may wait for the clock to come round to such a time again.
    """
    return stored > now() + TOLERANCE


def timestamp(time: datetime) -> str:
    """ISO 8601 in UTC, always of one length, so that such texts sort by time."""
    return time.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
