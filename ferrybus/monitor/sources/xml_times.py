"""Times as .NET programs and people write them."""

import re
from datetime import datetime
from typing import Literal

DateOrder = Literal["day_first", "month_first"]

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_TIME = re.compile(
    r"""
    (?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?
    (?P<first>\d{1,4}|[a-z]{3,9}) [-/. ]\ ? (?P<second>\d{1,2}|[a-z]{3,9}) [-/., ]\ ? (?P<third>\d{1,4})
    (?: (?:t|,?\ ) (?P<hour>\d\d?) [:.] (?P<minute>\d\d) (?:[:.] (?P<seconds>\d\d(?:[.,]\d+)?))?
        (?:\ ?(?P<half>[ap])m)? )?
    \ ? (?P<utc>z|utc|gmt)? (?P<offset>[-+]\d\d(?::?\d\d)?)?
    """,
    re.VERBOSE | re.ASCII,
)
_FORM = "Write it as 2014-10-14 13:59:09Z."


class _Ambiguous(Exception):
    pass


def parse_time(text: str, order: DateOrder | None) -> datetime:
    """Naive if `text` names no zone. A ValueError's message goes on from the value."""
    try:
        if found := _TIME.fullmatch(" ".join(text.lower().split())):
            return datetime.fromisoformat(f"{_date(found, order)}T{_time_of_day(found)}")
        return datetime.fromisoformat(text)
    except _Ambiguous:
        raise ValueError(
            f"could start with the day or the month. {_FORM} Or set date_order: day_first or month_first."
        ) from None
    except ValueError:
        with_order = f" with date_order: {order}" if order else ""
        raise ValueError(f"is not a time{with_order}. {_FORM}") from None


def _date(found: re.Match[str], order: DateOrder | None) -> str:
    first, second, third = found["first"], found["second"], found["third"]
    if first.isdecimal() and len(first) == 4:
        year, month, day = first, second, third
    elif len(third) < 4:
        raise ValueError("any part could be the year")
    elif _starts_with_month(first, second, order):
        year, month, day = third, first, second
    else:
        year, month, day = third, second, first
    if month.isalpha():
        month = next((str(number) for number, name in enumerate(_MONTHS, 1) if name.startswith(month)), "0")
    return f"{year}-{month:0>2}-{day:0>2}"


def _starts_with_month(first: str, second: str, order: DateOrder | None) -> bool:
    if first.isalpha() or second.isalpha():
        return first.isalpha()
    if order:
        return order == "month_first"
    if int(first) != int(second) and max(int(first), int(second)) <= 12:
        raise _Ambiguous
    return int(second) > 12


def _time_of_day(found: re.Match[str]) -> str:
    hour = int(found["hour"] or 0)
    if found["half"] and hour <= 12:
        hour = hour % 12 + (12 if found["half"] == "p" else 0)
    zone = found["offset"] or ("Z" if found["utc"] else "")
    return f"{hour:02}:{found['minute'] or '00'}:{found['seconds'] or '00'}{zone}"
