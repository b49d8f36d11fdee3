"""The filters that standard Liquid lacks, or that do otherwise in Radon."""

import re
import time
from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any

import regex
from liquid import Environment, Markup, escape, is_undefined, soft_str
from liquid.builtin.filters.misc import date as standard_date
from liquid.filter import with_environment

DEADLINE: ContextVar[float] = ContextVar("deadline")  # of the rendering, by the monotonic clock

_STRFTIME = {
    "yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "dddd": "%A", "ddd": "%a", "dd": "%d",
    "HH": "%H", "hh": "%I", "mm": "%M", "ss": "%S", "tt": "%p", "yyy": "%Y",
}  # fmt: skip
_DOTNET_PART = re.compile(r"""'[^']*'|"[^"]*"|\\.|([yMdHhmsfFtzK])\1*""")
# A format of one letter stands for a whole pattern. In .NET it depends on the language; here it is ISO 8601's order.
_STANDARD = {
    "d": "yyyy-MM-dd", "D": "dddd, d MMMM yyyy", "t": "HH:mm", "T": "HH:mm:ss", "g": "yyyy-MM-dd HH:mm",
    "G": "yyyy-MM-dd HH:mm:ss", "f": "dddd, d MMMM yyyy HH:mm", "F": "dddd, d MMMM yyyy HH:mm:ss",
    "s": "yyyy-MM-ddTHH:mm:ss", "u": "yyyy-MM-dd HH:mm:ss'Z'", "o": "yyyy-MM-ddTHH:mm:ss.fffffffK",
    "r": "ddd, dd MMM yyyy HH:mm:ss 'GMT'", "m": "d MMMM", "y": "MMMM yyyy",
}  # fmt: skip
_STANDARD |= {letter.upper(): _STANDARD[letter] for letter in "ormy"} | {"": _STANDARD["G"]}
# What nobody would look for as plain text: an escape, a range, a wildcard, an anchor or a choice of words.
_REGEX_SIGN = re.compile(r"\\[\WbdDnrsStwW]|\[\^|\[[^]]*\w-\w[^]]*\]|\.[*+]|^\^.|\w\|\w")
_GROUP = re.compile(r"\$(\d+)|\$\{(\w+)\}")


def match_first(value: object, pattern: object = "") -> str:
    """The first group, else the whole match, else nothing. The result is plain text, and so is escaped."""
    text = value.unescape() if isinstance(value, Markup) else "" if value is None else str(value)
    found = regex.search(f"{pattern}", text, timeout=_time_left())
    return str(found[min(len(found.groups()), 1)] or "") if found else ""


def replace(value: object, old: object, new: object = "", *, times: int = 0) -> str:
    """Radon looks for a regular expression, and Liquid for plain text. What is plainly the former is taken so."""
    text, old, new = (soft_str("" if each is None else each) for each in (value, old, new))
    # Once either is markup the result is too, so plain text is escaped piece by piece.
    is_html = isinstance(text, Markup) or (isinstance(new, Markup) and new != escape(f"{new}"))
    quoted: Callable[[str], str] = escape if is_html and not isinstance(text, Markup) else str
    plain, new, pattern = f"{text}", escape(new) if is_html else new, _as_regex(f"{old}")
    pieces, end, wanted = list[str](), 0, pattern or regex.compile(regex.escape(f"{old}"))
    for found in islice(wanted.finditer(plain, timeout=_time_left()), times or None):
        pieces += quoted(plain[end : found.start()]), _with_groups(new, found, quoted) if pattern else new
        end = found.end()
    result = "".join([*pieces, quoted(plain[end:])])
    return Markup(result) if is_html else result


def _as_regex(text: str) -> "regex.Pattern[str] | None":
    try:
        return regex.compile(text) if _REGEX_SIGN.search(text) else None
    except regex.error:  # such as a Windows path
        return None


def _with_groups(new: str, found: "regex.Match[str]", quoted: Callable[[str], str]) -> str:
    groups = {str(number): each for number, each in enumerate([found[0], *found.groups("")])}
    groups |= found.groupdict("")
    return _GROUP.sub(lambda named: quoted(groups.get(named[1] or named[2], named[0])), new)


def _time_left() -> float:
    return max(DEADLINE.get() - time.monotonic(), 0.001)


def as_plain_text(value: object) -> object:
    """For `escape`. Plain text is escaped when it is put out, and must not be again after a filter like `truncate`."""
    return value.unescape() if isinstance(value, Markup) else value


@with_environment
def date(value: Any, pattern: object, *, environment: Environment) -> str:
    """With `%` it is Liquid's own. Without, the pattern is .NET's, as in Radon."""
    if is_undefined(pattern):
        return f"{value}"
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
    if part[0] in "fF":
        return f"{moment.microsecond:06}0"[: len(part)].rstrip("0" * (part[0] == "F"))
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
    "replace": replace,
    "replace_first": partial(replace, times=1),
    "escape": as_plain_text,
    "h": as_plain_text,
    "raw": unchanged,
    "safe": unchanged,
}
