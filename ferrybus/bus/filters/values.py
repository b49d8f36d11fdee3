"""Arithmetic, texts and times, where .NET's differ from Python's or need a bound."""

import math
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta

MAX_TEXT = 1_000_000  # characters of a computed text; the rest is cut off
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def quotient(left: int, right: int) -> int:
    """Rounds towards zero."""
    size = abs(left) // abs(right)
    return size if (left < 0) == (right < 0) else -size


def remainder(left: int, right: int) -> int:
    return left - right * quotient(left, right)


def parse_whole(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,30}", text.strip()):
        raise ValueError(text)
    return int(text.strip())


def as_text(value: object) -> str:
    if isinstance(value, datetime):
        return value.isoformat(" ")[:19]
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def join(left: str, right: str) -> str:
    return left[:MAX_TEXT] + right[: max(MAX_TEXT - len(left), 0)]


def replace(text: str, old: str, new: str) -> str:
    if not old:
        return text
    enough = MAX_TEXT // len(new) + 1 if new else -1  # later ones would fall beyond the cut
    return text.replace(old, new, enough)[:MAX_TEXT]


def substring(text: str, start: int, length: float = math.inf) -> str:
    """The part of that range which lies within the text."""
    return text[max(start, 0) : int(max(min(start + length, len(text)), 0))]


def last_index(text: str, part: str) -> int:
    from_end = text[::-1].find(part[::-1])  # `rfind` can take quadratic time, and `find` cannot
    return from_end if from_end < 0 else len(text) - len(part) - from_end


def lower(text: str) -> str:
    # .NET maps letter by letter: it knows no final sigma, and leaves a dotted I in one piece.
    return "\u0130".join(part.lower() for part in text.replace("\u03a3", "\u03c3").split("\u0130"))


def upper(text: str) -> str:
    """A letter whose capital is two letters, such as ß, stays as it is."""
    result = text.upper()
    if len(result) == len(text):
        return result
    return text.translate({ord(char): char.upper() for char in set(text) if len(char.upper()) == 1})


def alphabetical(text: str) -> tuple[str, str, str]:
    """Sorts a, A, b, B."""
    return lower(text), text.swapcase(), text


# A time always has an offset, so times compare as instants. Its zone, UTC or the machine's, decides its parts.


def local_time(
    year: int, month: int, day: int, hour: int = 0, minute: int = 0, second: int = 0, millisecond: int = 0
) -> datetime:
    return datetime(year, month, day, hour, minute, second, millisecond * 1000).astimezone()


def parse_time(text: str) -> datetime:
    return datetime.fromisoformat(text.strip()).astimezone()


def later(time: datetime, span: timedelta) -> datetime:
    """By elapsed time."""
    return time + span if time.tzinfo is UTC else (time + span).astimezone()


def midnight(time: datetime) -> datetime:
    return _on_the_wall(time, lambda wall: wall.replace(hour=0, minute=0, second=0, microsecond=0))


def time_of_day(time: datetime) -> timedelta:
    return timedelta(hours=time.hour, minutes=time.minute, seconds=time.second, microseconds=time.microsecond)


def add_days(time: datetime, days: float) -> datetime:
    return _on_the_wall(time, lambda wall: wall + timedelta(days))


def add_months(time: datetime, months: int) -> datetime:
    """Ends on the month's last day if it has no such day."""
    year, month = divmod(time.year * 12 + time.month - 1 + months, 12)
    last = 31 if month == 11 else (date(year, month + 2, 1) - timedelta(1)).day
    return _on_the_wall(time, lambda wall: wall.replace(year, month + 1, min(time.day, last)))


def _on_the_wall(time: datetime, change: Callable[[datetime], datetime]) -> datetime:
    """Change what the clock shows, even if summer time begins or ends in between."""
    return change(time) if time.tzinfo is UTC else change(time.replace(tzinfo=None)).astimezone()
