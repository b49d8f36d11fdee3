"""Times, days and dates as people type them. What could mean two things is refused."""

import re
from collections.abc import Callable, Sequence
from datetime import date
from typing import NamedTuple

DAY = 86400
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
LAST, FIRST_WORKING, LAST_WORKING = "last", "first working day", "last working day"

_DASH = r"\s*(?:[-\u2013\u2014]|\.\.|\bto\b)\s*"
_LEAP_YEAR = 2000
_DATE_FORMS = (
    r"(?P<y>\d{4})[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?)",
    r"(?P<d>\d\d?)\. ?(?P<m>\d\d?)(?:\. ?(?P<y>\d{4})|\.)?",
    r"(?:--)?(?P<m>\d\d?)-(?P<d>\d\d?)",
    r"(?P<d>\d\d?)(?:st|nd|rd|th|\.)?[ -](?P<m>[a-z]{3,})\.?(?:,?[ -](?P<y>\d{4}))?",
    r"(?P<m>[a-z]{3,})\.? (?P<d>\d\d?)(?:st|nd|rd|th)?(?:,? (?P<y>\d{4}))?",
)


class Date(NamedTuple):
    year: int  # 0 for every year
    month: int
    day: int

    def __str__(self) -> str:
        return f"{self.day} {MONTHS[self.month - 1][:3].title()} {self.year or ''}".strip()


class Period(NamedTuple):
    """Includes both ends. A yearly one may run over the new year."""

    first: Date
    last: Date

    def includes(self, day: date) -> bool:
        wanted = (day.year if self.first.year else 0, day.month, day.day)
        if self.first <= self.last:
            return self.first <= wanted <= self.last
        return wanted >= self.first or wanted <= self.last


def words(value: object) -> str:
    if not isinstance(value, str | int | date):
        raise ValueError(getattr(value, "reason", "must be plain text, not a list or a mapping."))
    return " ".join(str(value).lower().split())


def items(value: object, separators: str = "[,;]") -> list[str]:
    """A list, or one text with commas."""
    texts = map(words, value if isinstance(value, list | tuple) else [value])
    found = [part.strip() for text in texts for part in re.split(separators, text) if part.strip()]
    if not found:
        raise ValueError("this is empty. Give it a value, or remove it.")
    return found


def time_of_day(text: str) -> int:
    """Seconds since midnight. 24:00 is the end of the day."""
    text = {"noon": "12:00", "midnight": "00:00"}.get(text, text)
    text = re.sub(r"^(\d\d)(\d\d)$", r"\1:\2", text)
    found = re.fullmatch(r"(\d\d?)(?:[:.]([0-5]\d)(?:[:.]([0-5]\d))?)? ?(?:([ap])\.?m\.?)?", text)
    if found and (found[2] or found[4]):
        hour, minute, second = (int(part or 0) for part in found.groups()[:3])
        seconds = (hour % 12 + 12 * (found[4] == "p") if found[4] else hour) * 3600 + minute * 60 + second
        if 1 <= hour <= 12 if found[4] else seconds <= DAY:
            return seconds
    raise ValueError(f"'{text}' is not a time of day. Write hours and minutes, such as 06:30 or 18:00.")


def times_of_day(value: object) -> tuple[int, ...]:
    return tuple(sorted({time_of_day(text) for text in items(value)}))


def window(value: object) -> tuple[int, int]:
    """Its end counts from the same midnight as its start."""
    ends = items(value, rf",|\band\b|{_DASH}")
    if len(ends) != 2:
        raise ValueError("write a start and an end, such as 08:00-17:00. For two windows, list two rules.")
    start, end = time_of_day(ends[0]) % DAY, time_of_day(ends[1])
    if start == end:
        raise ValueError("the window ends when it starts. For the whole day, remove 'between'.")
    return start, end if end > start else end + DAY


def weekdays(value: object) -> frozenset[int]:
    """Monday is 0."""
    groups = {"weekday": "mon-fri", "weekdays": "mon-fri", "weekend": "sat-sun", "weekends": "sat-sun"}
    return frozenset(day for text in items(value) for day in _run(groups.get(text, text), _weekday, range(7)))


def months(value: object) -> frozenset[int]:
    return frozenset(month for text in items(value) for month in _run(text, _month, range(1, 13)))


def days_of_month(value: object) -> frozenset[int | str]:
    days: set[int | str] = set()
    for text in items(value):
        spaced = re.sub("[-_]", " ", text)
        if found := re.fullmatch(r"(first|last)( ?(?:work|working|business|banking))?(?: ?day)?", spaced):
            days.add(f"{found[1]} working day" if found[2] else LAST if found[1] == "last" else 1)
        else:
            days.update(_run(text, _day_of_month, range(1, 32)))
    return frozenset(days)


def one_date(value: object) -> Date:
    text = words(value)
    for form in _DATE_FORMS:
        if found := re.fullmatch(form, text):
            year = int(found.groupdict().get("y") or 0)
            try:
                day = date(year or _LEAP_YEAR, _month(found["m"]), int(found["d"]))
            except ValueError:
                break
            if year and not 1970 <= year <= 2999:
                break
            return Date(year, day.month, day.day)
    cause = "could have the day or the month first" if re.match(r"\d\d?/\d", text) else "is not a date"
    raise ValueError(f"'{text}' {cause}. Write one like 2027-12-31, or like 31 Dec for every year.")


def period(first: Date, last: Date) -> Period:
    if bool(first.year) != bool(last.year):
        raise ValueError(f"only one of {first} and {last} has a year. Give both a year, or neither.")
    if first.year and first > last:
        raise ValueError(f"the end, {last}, is before the start, {first}. Correct one.")
    return Period(first, last)


def periods(value: object) -> tuple[Period, ...]:
    found = []
    for text in items(value, r";|,(?! ?\d{4}(?: |$))") if value != [] else ():
        ends = [
            one_date(end) for end in re.split(r" ?(?:\.\.(?!\.)|[\u2013\u2014]) ?| - | to ", text, maxsplit=1)
        ]
        found.append(period(ends[0], ends[-1]))
    return tuple(found)


def _run(text: str, read: Callable[[str], int], cycle: Sequence[int]) -> list[int]:
    """One value, or a range such as mon-fri or nov-feb."""
    ends = [cycle.index(read(end)) for end in re.split(_DASH, text, maxsplit=1) if end or read(text)]
    return [cycle[(ends[0] + step) % len(cycle)] for step in range((ends[-1] - ends[0]) % len(cycle) + 1)]


def _named(text: str, names: Sequence[str]) -> int | None:
    found = [index for index, name in enumerate(names) if f"{name}s".startswith(text.removesuffix("."))]
    return found[0] if len(found) == 1 and len(text) > 1 else None


def _weekday(text: str) -> int:
    if (index := _named(text, WEEKDAYS)) is not None:
        return index
    cause = "could count from Sunday or from Monday" if text.isdecimal() else "is not a weekday"
    raise ValueError(f"'{text}' {cause}. Write names, such as [mon, wed] or mon-fri.")


def _month(text: str) -> int:
    if re.fullmatch(r"0?[1-9]|1[0-2]", text):
        return int(text)
    if (index := _named(text, MONTHS)) is not None:
        return index + 1
    raise ValueError(f"'{text}' is not a month. Write names or numbers, such as [jan, jul], 1 or nov-feb.")


def _day_of_month(text: str) -> int:
    if found := re.fullmatch(r"(0?[1-9]|[12]\d|3[01])(?:st|nd|rd|th|\.)?", text):
        return int(found[1])
    if _named(text, WEEKDAYS) is not None or text.startswith("week"):
        raise ValueError(f"'{text}' is not a day of the month. Put it under 'weekdays'.")
    raise ValueError(
        f"'{text}' is not a day of the month. Write 1 to 31, '{LAST}', '{FIRST_WORKING}' or '{LAST_WORKING}'."
    )
