"""The properties, methods and functions that a filter may use. There are no others."""

import operator
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from ferrybus.bus.filters import values
from ferrybus.bus.filters.terms import NAMED, Kind, Signature, Term, call
from ferrybus.bus.filters.tokens import FilterError, Token
from ferrybus.foundation import clock
from ferrybus.foundation.errors import suggest

TRUTH, TEXT, WHOLE, REAL, TIME, SPAN = Kind.TRUTH, Kind.TEXT, Kind.WHOLE, Kind.REAL, Kind.TIME, Kind.SPAN

Members = Mapping[str, list[Signature]]

_UNITS = {
    "Days": timedelta(days=1),
    "Hours": timedelta(hours=1),
    "Minutes": timedelta(minutes=1),
    "Seconds": timedelta(seconds=1),
    "Milliseconds": timedelta(milliseconds=1),
}


def _gives(result: Kind, function: Callable[..., Any], *parameters: Kind) -> list[Signature]:
    return [Signature(parameters, result, function)]


def _add(unit: timedelta, time: datetime, number: float) -> datetime:
    return values.later(time, unit * number)


def _total(unit: timedelta, span: timedelta) -> float:
    return span / unit


def _span(days: int, hours: int, minutes: int, seconds: int) -> timedelta:
    return timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)


def _trimming(strip: Callable[..., str]) -> list[Signature]:
    def strip_these(text: str, characters: str) -> str:
        return strip(text, "".join(set(characters)))  # repeats would only cost time

    return _gives(TEXT, strip, TEXT) + _gives(TEXT, strip_these, TEXT, TEXT)


# A member's first parameter is the value that it belongs to.
_OF_TEXT: Members = {
    "Contains": _gives(TRUTH, operator.contains, TEXT, TEXT),
    "StartsWith": _gives(TRUTH, str.startswith, TEXT, TEXT),
    "EndsWith": _gives(TRUTH, str.endswith, TEXT, TEXT),
    "Equals": _gives(TRUTH, operator.eq, TEXT, TEXT),
    "Length": _gives(WHOLE, len, TEXT),
    "IndexOf": _gives(WHOLE, str.find, TEXT, TEXT)
    + _gives(WHOLE, lambda text, part, start: text.find(part, max(start, 0)), TEXT, TEXT, WHOLE),
    "LastIndexOf": _gives(WHOLE, values.last_index, TEXT, TEXT),
    "Substring": _gives(TEXT, values.substring, TEXT, WHOLE)
    + _gives(TEXT, values.substring, TEXT, WHOLE, WHOLE),
    "Replace": _gives(TEXT, values.replace, TEXT, TEXT, TEXT),
    **dict.fromkeys(("ToLower", "ToLowerInvariant"), _gives(TEXT, values.lower, TEXT)),
    **dict.fromkeys(("ToUpper", "ToUpperInvariant"), _gives(TEXT, values.upper, TEXT)),
    "Trim": _trimming(str.strip),
    "TrimStart": _trimming(str.lstrip),
    "TrimEnd": _trimming(str.rstrip),
    "ToString": _gives(TEXT, str, TEXT),
}
_OF_NUMBER: Members = {
    "Equals": _gives(TRUTH, operator.eq, REAL, REAL),
    "ToString": _gives(TEXT, values.as_text, REAL),
}
_OF_TIME: Members = {
    **{
        part: _gives(WHOLE, operator.attrgetter(part.lower()), TIME)
        for part in ("Year", "Month", "Day", "Hour", "Minute", "Second")
    },
    "Millisecond": _gives(WHOLE, lambda time: time.microsecond // 1000, TIME),
    "DayOfYear": _gives(WHOLE, lambda time: time.timetuple().tm_yday, TIME),
    "DayOfWeek": _gives(Kind.WEEKDAY, lambda time: values.WEEKDAYS[time.weekday()], TIME),
    "Date": _gives(TIME, values.midnight, TIME),
    "TimeOfDay": _gives(SPAN, values.time_of_day, TIME),
    **{f"Add{name}": _gives(TIME, partial(_add, unit), TIME, REAL) for name, unit in _UNITS.items()},
    "AddDays": _gives(TIME, values.add_days, TIME, REAL),  # by the calendar, unlike the smaller units
    "AddMonths": _gives(TIME, values.add_months, TIME, WHOLE),
    "AddYears": _gives(TIME, lambda time, years: values.add_months(time, years * 12), TIME, WHOLE),
    "ToUniversalTime": _gives(TIME, lambda time: time.astimezone(UTC), TIME),
    "ToLocalTime": _gives(TIME, datetime.astimezone, TIME),
    "ToString": _gives(TEXT, values.as_text, TIME),
}
MEMBERS: dict[Kind, Members] = {
    **dict.fromkeys((TEXT, *NAMED), _OF_TEXT),
    WHOLE: _OF_NUMBER,
    REAL: _OF_NUMBER,
    TIME: _OF_TIME,
    SPAN: {f"Total{name}": _gives(REAL, partial(_total, unit), SPAN) for name, unit in _UNITS.items()},
    Kind.HEADERS: {"ContainsKey": _gives(TRUTH, operator.contains, Kind.HEADERS, TEXT)},
}
_INDEXERS = [
    Signature((Kind.HEADERS, TEXT), TEXT, lambda headers, name: headers.get(name, "")),
    Signature((TEXT, WHOLE), TEXT, lambda text, index: values.substring(text, index, 1)),
]

_PARSE_WHOLE = _gives(WHOLE, values.parse_whole, TEXT)
CLASSES: dict[str, Members] = {
    "DateTime": {
        "Now": _gives(TIME, lambda: clock.now().astimezone()),
        "UtcNow": _gives(TIME, lambda: clock.now().astimezone(UTC)),
        "Today": _gives(TIME, lambda: values.midnight(clock.now().astimezone())),
        "Parse": _gives(TIME, values.parse_time, TEXT),
    },
    "TimeSpan": {f"From{name}": _gives(SPAN, unit.__mul__, REAL) for name, unit in _UNITS.items()},
    "String": {
        "Empty": _gives(TEXT, str),
        "IsNullOrEmpty": _gives(TRUTH, operator.not_, TEXT),
        "IsNullOrWhiteSpace": _gives(TRUTH, lambda text: not text.strip(), TEXT),
    },
    "Int32": {"Parse": _PARSE_WHOLE},
    "Int64": {"Parse": _PARSE_WHOLE},
    "Convert": {"ToInt32": _PARSE_WHOLE, "ToInt64": _PARSE_WHOLE},
}
CONSTRUCTORS: Members = {
    "DateTime": [Signature((WHOLE,) * count, TIME, values.local_time) for count in (3, 6, 7)],
    "TimeSpan": _gives(SPAN, partial(_span, 0), *[WHOLE] * 3) + _gives(SPAN, _span, *[WHOLE] * 4),
}


def member(at: Token, owner: Term, arguments: Sequence[Term]) -> Term:
    return _invoke(at, MEMBERS.get(owner.kind, {}), owner.kind, [owner], arguments)


def static_member(at: Token, class_name: str, arguments: Sequence[Term]) -> Term:
    return _invoke(at, CLASSES[class_name], class_name, [], arguments)


def construct(at: Token, arguments: Sequence[Term]) -> Term:
    return _invoke(at, CONSTRUCTORS, "a filter", [], arguments)


def element(at: Token, owner: Term, key: Term) -> Term:
    if term := call(at, _INDEXERS, [owner, key]):
        return term
    raise FilterError(
        at.position, f'{owner.kind} cannot be indexed by {key.kind}. Write Headers["name"] or Message[0].'
    )


def _invoke(at: Token, members: Members, whose: str, owner: list[Term], arguments: Sequence[Term]) -> Term:
    name = next((each for each in members if each.lower() == at.key), None)
    if name is None:
        advice = f'Write Headers["{at.text[:40]}"].' if whose == Kind.HEADERS else suggest(at.text, members)
        raise FilterError(at.position, f"{at} is not a member of {whose}. {advice}")
    if term := call(at, members[name], [*owner, *arguments]):
        return term
    wanted = " or ".join(_listed(each.parameters[len(owner) :]) for each in members[name])
    given = _listed([each.kind for each in arguments])
    raise FilterError(at.position, f"{name} cannot take {given}. Give it {wanted}.")


def _listed(kinds: Sequence[Kind]) -> str:
    if len(kinds) > 1 and len(set(kinds)) == 1:
        return f"{len(kinds)} {kinds[0].split(' ', 1)[-1]}s"
    return " and ".join(kinds[:8]) or "no arguments"
