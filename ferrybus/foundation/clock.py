"""The wall clock, in one place so that tests can move it."""

from datetime import UTC, datetime, timedelta

TOLERANCE = timedelta(seconds=60)  # between machines' clocks, and for small corrections


def now() -> datetime:
    return datetime.now(UTC)


def is_ahead(stored: datetime) -> bool:
    """Whether a time that was once the present lies in the future: the clock has been set back since.

    Nothing may wait for the clock to come round to such a time again.
    """
    return stored > now() + TOLERANCE


def timestamp(time: datetime) -> str:
    """ISO 8601 in UTC, always of one length, so that such texts sort by time."""
    return time.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
