"""The two options of a macro such as %Date-1d:yyyyMMdd%: its shift, and its layout."""

import re
from calendar import monthrange
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta, tzinfo

from ferrybus.foundation.errors import FerrybusError

# Not from the locale, since a name must be the same on every machine.
_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()  # noqa: SIM905
_FIELDS: dict[str, Callable[[datetime], object]] = {
    "yyyy": lambda time: f"{time.year:04}",
    "yy": lambda time: f"{time.year % 100:02}",
    "MMMM": lambda time: _MONTHS[time.month - 1],
    "MMM": lambda time: _MONTHS[time.month - 1][:3],
    "MM": lambda time: f"{time.month:02}",
    "M": lambda time: time.month,
    "ww": lambda time: f"{time.isocalendar().week:02}",
    "DDD": lambda time: f"{time:%j}",
    "dddd": lambda time: _DAYS[time.weekday()],
    "ddd": lambda time: _DAYS[time.weekday()][:3],
    "dd": lambda time: f"{time.day:02}",
    "d": lambda time: time.day,
    "HH": lambda time: f"{time.hour:02}",
    "H": lambda time: time.hour,
    "hh": lambda time: f"{time:%I}",
    "tt": lambda time: "AM" if time.hour < 12 else "PM",
    "mm": lambda time: f"{time.minute:02}",
    "ss": lambda time: f"{time.second:02}",
    "fff": lambda time: f"{time.microsecond // 1000:03}",
    "T": lambda time: "T",
}
# Other tools' spellings, where people can mean only one thing by them.
_ALSO = {"YYYY": "yyyy", "YY": "yy", "DD": "dd", "WW": "ww", "SS": "ss", "SSS": "fff"}
_PART = re.compile(r"'([^']*)'|([^\W\d_])\2*|'")
_SHIFT = re.compile(r"([+-]\d{1,3})(min|h|d|wd|w|M|mo|y)")
_MOST_DAYS_OFF = 366


def check_layout(layout: str) -> None:
    """Raises ValueError, also for a layout that works but cannot be what its author meant."""
    fields = _fields_of(layout)
    if not fields:
        raise ValueError("write a layout such as yyyyMMdd after the colon, without percent signs in it.")
    for before, field, after in zip(["", *fields], fields, [*fields[1:], ""], strict=False):
        if field == "'":
            raise ValueError("a quote is not closed.")
        if field not in _FIELDS:
            raise ValueError(
                f"'{field}' has no meaning. Use yyyy, MM, dd, HH, mm or ss, and put other letters outside the macro."
            )
        follows_hour = before in ("HH", "H", "hh")
        if field == "mm" and not (follows_hour or after == "ss"):
            raise ValueError("'mm' is the minute. Write MM for the month.")
        if field in ("MM", "M") and follows_hour and after[:1] not in ("d", "y"):
            raise ValueError(f"'{field}' is the month. Write mm for the minute.")
    if "hh" in fields and "tt" not in fields:
        raise ValueError("'hh' counts only to 12. Write HH for the 24-hour clock, or add tt for AM and PM.")


def _fields_of(layout: str) -> list[str]:
    return [_ALSO.get(part[0], part[0]) for part in _PART.finditer(layout) if part[1] is None]


def laid_out(time: datetime, layout: str) -> str:
    fields = _fields_of(layout)
    # 1 January can lie in week 53 of the year before.
    by_week = "ww" in fields and not any(each[0] in "MD" or each in ("d", "dd") for each in fields)
    for_year = time.replace(time.isocalendar().year, 1, 1) if by_week else time

    def text(part: re.Match[str]) -> str:
        field = _ALSO.get(part[0], part[0])
        return part[1] if part[1] is not None else str(_FIELDS[field](for_year if field[0] == "y" else time))

    return _PART.sub(text, layout)


def check_shift(shift: str) -> None:
    if not _SHIFT.fullmatch(_usual(shift)):
        raise ValueError(
            "shift it by up to 999 of one unit, as in -1d. The units are min, h, d, wd for working days, w, "
            "mo for months, and y."
        )


def _usual(shift: str) -> str:
    return shift if shift.endswith("M") else shift.lower()  # a lone m could be minutes or months


def no_holidays(day: date) -> bool:
    return False


def shifted(time: datetime, shift: str, zone: tzinfo | None, is_holiday: Callable[[date], bool]) -> datetime:
    """Days and longer units keep the time of day, even where the clocks have changed in between."""
    found = _SHIFT.fullmatch(_usual(shift))
    assert found, "patterns are checked when they are read"
    number, unit = int(found[1]), found[2]
    if unit in ("min", "h"):
        return (time.astimezone(UTC) + timedelta(minutes=number * (60 if unit == "h" else 1))).astimezone(
            zone
        )
    if unit in ("d", "w"):
        return time + timedelta(days=number * (7 if unit == "w" else 1))
    if unit == "wd":
        for _ in range(abs(number)):
            time = _next_working_day(time, 1 if number > 0 else -1, is_holiday)
        return time
    year, month = divmod(time.year * 12 + time.month - 1 + number * (12 if unit == "y" else 1), 12)
    return time.replace(year, month + 1, min(time.day, monthrange(year, month + 1)[1]))


def _next_working_day(time: datetime, direction: int, is_holiday: Callable[[date], bool]) -> datetime:
    for days in range(1, _MOST_DAYS_OFF + 1):
        other = time + timedelta(days=days * direction)
        if other.isoweekday() < 6 and not is_holiday(other.date()):
            return other
    raise FerrybusError(f"the calendar has no working day within a year of {time:%Y-%m-%d}. Check its dates.")
