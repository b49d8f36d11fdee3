"""The wall clock, in one place so that tests can move it."""

from datetime import UTC, datetime


def now() -> datetime:
    return datetime.now(UTC)


def timestamp(time: datetime) -> str:
    """ISO 8601 in UTC, always of one length, so that such texts sort by time."""
    return time.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")
