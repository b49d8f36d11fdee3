"""The filters that Radon's templates have and standard Liquid lacks."""

import re
import time
from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from typing import Any

import regex
from liquid import Environment, Markup, is_undefined
from liquid.builtin.filters.misc import date as standard_date
from liquid.filter import with_environment

DEADLINE: ContextVar[float] = ContextVar("deadline")  # of the rendering, by the monotonic clock

_STRFTIME = {
    "yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "dddd": "%A", "ddd": "%a", "dd": "%d",
    "HH": "%H", "hh": "%I", "mm": "%M", "ss": "%S", "tt": "%p",
}  # fmt: skip
_DOTNET_PART = re.compile(r"""'[^']*'|"[^"]*"|\\.|([yMdHhmsftzK])\1*""")
# A format of one letter stands for a whole pattern. In .NET it depends on the language; here it is ISO 8601's order.
_STANDARD = {
    "d": "yyyy-MM-dd", "D": "dddd, d MMMM yyyy", "t": "HH:mm", "T": "HH:mm:ss", "g": "yyyy-MM-dd HH:mm",
    "G": "yyyy-MM-dd HH:mm:ss", "f": "dddd, d MMMM yyyy HH:mm", "F": "dddd, d MMMM yyyy HH:mm:ss",
    "s": "yyyy-MM-ddTHH:mm:ss", "u": "yyyy-MM-dd HH:mm:ss'Z'", "o": "yyyy-MM-ddTHH:mm:ss.fffffffK",
}  # fmt: skip


def match_first(value: object, pattern: object = "") -> str:
    """The first group, else the whole match, else nothing. The result is plain text, and so is escaped."""
    text = value.unescape() if isinstance(value, Markup) else "" if value is None else str(value)
    found = regex.search(f"{pattern}", text, timeout=max(DEADLINE.get() - time.monotonic(), 0.001))
    return str(found[min(len(found.groups()), 1)] or "") if found else ""


@with_environment
def date(value: Any, pattern: object = "G", *, environment: Environment) -> str:
    """With `%` it is Liquid's own. Without, the pattern is .NET's, as in Radon."""
    if "%" in (text := f"{pattern}") or is_undefined(value):
        return f"{standard_date(value, text, environment=environment)}"
    if not isinstance(value, datetime):
        spelt = standard_date(value, "%Y-%m-%dT%H:%M:%S.%f%z", environment=environment)
        try:
            value = datetime.fromisoformat(spelt)
        except ValueError:
            return f"{spelt}"
    return _DOTNET_PART.sub(lambda found: _dotnet_part(value, found[0]), _STANDARD.get(text, text))


def _dotnet_part(moment: datetime, part: str) -> str:
    if part in _STRFTIME:
        return moment.strftime(_STRFTIME[part])
    if part * 2 in _STRFTIME:
        return moment.strftime(_STRFTIME[part * 2]).removeprefix("0")
    if part[0] == "f":
        return f"{moment.microsecond:06}0"[: len(part)]
    if part[0] in "zK":
        offset = moment.strftime("%z")
        return offset and (offset[:3] if part in ("z", "zz") else f"{offset[:3]}:{offset[3:5]}")
    return part[1:] if part[0] == "\\" else part.strip(part[0]) if part[0] in "'\"" else part


def unchanged(value: object) -> object:
    """For `raw` and `safe`: a template's own markup needs neither, and event text is never let through."""
    return value


FILTERS: dict[str, Callable[..., Any]] = {
    "match_first": match_first,
    "date": date,
    "raw": unchanged,
    "safe": unchanged,
}
