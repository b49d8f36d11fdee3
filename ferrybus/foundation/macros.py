"""Macros in names and folders, such as %Date% and %SourceFileName%."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from ferrybus.foundation.date_layouts import check_layout, check_shift, laid_out, no_holidays, shifted
from ferrybus.foundation.errors import closest, suggest
from ferrybus.foundation.names import UnsafeName, require_safe_name, split_extension
from ferrybus.foundation.values import as_part_of_a_name, check_value_name, value_of

# Stands in a pattern for a % that came from data, so that it opens no macro. Unicode keeps it free for such use.
PLAIN_PERCENT = "\ufdd0"


@dataclass(frozen=True)
class MacroValues:
    """All that macros can say of one file. It is fixed once, so a retry gives the same name."""

    time: datetime  # in the transfer's time zone
    transfer_name: str = ""
    group: str = ""
    run_id: str = ""
    source_connection: str = ""
    file_name: str = ""
    guid: str = ""
    sequence: int = 0
    values: Mapping[str, str] = field(default_factory=dict, hash=False)
    timezone: str | None = None  # by default this machine's
    is_holiday: Callable[[date], bool] = field(default=no_holidays, compare=False, repr=False)


def _clock(layout: str) -> Callable[[MacroValues], str]:
    return lambda values: values.time.strftime(layout)


def _millisecond(values: MacroValues) -> str:
    return f"{values.time.microsecond // 1000:03}"


def _ticks(values: MacroValues) -> str:
    year_one = datetime(1, 1, 1, tzinfo=values.time.tzinfo)
    return str((values.time - year_one) // timedelta(microseconds=1) * 10)


_RUN_MACROS: dict[str, Callable[[MacroValues], str]] = {
    "Date": _clock("%Y-%m-%d"),
    "Time": _clock("%H-%M-%S"),
    "DateTime": _clock("%Y-%m-%d-%H-%M-%S"),
    "DateTimeMs": lambda values: values.time.strftime("%Y-%m-%d-%H-%M-%S-") + _millisecond(values),
    "Year": _clock("%Y"),
    "Month": _clock("%m"),
    "Day": _clock("%d"),
    "Hour": _clock("%H"),
    "Minute": _clock("%M"),
    "Second": _clock("%S"),
    "Millisecond": _millisecond,
    "WeekDay": lambda values: str(values.time.isoweekday()),
    "Ticks": _ticks,
    "TransferId": lambda values: values.run_id.upper(),
    "TransferName": lambda values: values.transfer_name,
    "TransferGroupName": lambda values: values.group,
    "SourceConnection": lambda values: values.source_connection,
}
_FILE_MACROS: dict[str, Callable[[MacroValues], str]] = {
    "SourceFileName": lambda values: split_extension(values.file_name)[0],
    "SourceFileExtension": lambda values: split_extension(values.file_name)[1],
    "Guid": lambda values: values.guid,
    "Sequence": lambda values: str(values.sequence),
}
_MACROS = _RUN_MACROS | _FILE_MACROS
RUN_MACROS = frozenset(_RUN_MACROS)
ALL_MACROS = frozenset({*_MACROS, "Value"})
_BY_LOWER_CASE = {name.lower(): name for name in (*_MACROS, "Value")}
_DATES = ("Date", "Time", "DateTime", "DateTimeMs")
_WIDEST_SEQUENCE = 20

_OPTIONS = r"(?:[+-]\d[^%:/]*)?(?::[^%\n]*)?"


def _any_of(names: Iterable[str]) -> str:
    return f"(?i:{'|'.join(sorted(names, reverse=True))}){_OPTIONS}"


RUN_MACRO = re.compile(f"%{_any_of(RUN_MACROS)}%")
ANY_MACRO = re.compile(f"%{_any_of(ALL_MACROS)}%")
_MACRO = re.compile(f"%([A-Za-z][A-Za-z_]*|{_any_of(ALL_MACROS)})%")
_MACRO_OR_PERCENT = re.compile(f"{_MACRO.pattern}|{PLAIN_PERCENT}")
_MACRO_OR_SIGN = re.compile(_MACRO_OR_PERCENT.pattern + r"|\*")
_WORD = f"[A-Za-z][A-Za-z_]{{2,}}|{_any_of(ALL_MACROS)}"
IN_FREE_TEXT = re.compile(f"%%({_WORD})%%|%({_WORD})%|%")
_HALF_MACRO = "(?i)%({0})|(?<![a-z])({0})%".format(
    _any_of([*_MACROS, "Value(?=:)"]).replace(r"[^%\n]*", r"[\w-]*")
)


class _Macro(NamedTuple):
    name: str  # empty if there is no such macro
    shift: str
    argument: str | None


@lru_cache(4096)
def _parse(inside: str) -> _Macro:
    """What stands between the percent signs."""
    head, colon, argument = inside.partition(":")
    word = re.split("[+-]", head)[0]
    return _Macro(_BY_LOWER_CASE.get(word.lower(), ""), head[len(word) :], argument if colon else None)


def check_macros(pattern: str, allowed: frozenset[str] = ALL_MACROS) -> str:
    """Raise ValueError for a macro that is misspelt, or has no value where `pattern` is used."""
    for inside in _MACRO.findall(pattern):
        macro = _parse(inside)
        if not macro.name:
            raise ValueError(
                f"%{inside}% is not a macro. {suggest(f'%{inside}%', (f'%{m}%' for m in _MACROS))}"
            )
        if macro.name not in allowed:
            raise ValueError(f"%{macro.name}% has no value here. Remove it.")
        try:
            _check_options(macro)
        except ValueError as error:
            raise ValueError(f"in %{inside}%, {error}") from None
    if "%" not in (rest := _MACRO.sub("\0", pattern)):
        return pattern
    for inside in re.findall(r"%([\w .-]{3,40})%", rest):
        if close := closest(inside.lower(), _BY_LOWER_CASE, 0.8):
            raise ValueError(f"%{inside}% is not a macro. Did you mean '%{_BY_LOWER_CASE[close]}%'?")
    for word, options in re.findall(r"%([A-Za-z]{3,})( *[:+=(.,-][^%\0]*)%", rest):
        if close := closest(word.lower(), ("date", "datetime", "time", "sequence", "value"), 0.75):
            example = {"sequence": ":5", "value": ":order"}.get(close, "-1d:yyyyMMdd")
            raise ValueError(
                f"%{word}{options}% is not a macro. Write it like %{_BY_LOWER_CASE[close]}{example}%."
            )
    if half := re.search(_HALF_MACRO, rest):
        raise ValueError(f"'{half[0]}' lacks a percent sign. Write %{half[1] or half[2]}%.")
    return pattern


def _check_options(macro: _Macro) -> None:
    name, shift, argument = macro
    if name in _DATES:
        if shift:
            check_shift(shift)
        if argument is not None:
            check_layout(argument)
    elif name == "Value" and not shift:
        if not argument:
            raise ValueError("the value's name is missing, as in %Value:order%.")
        check_value_name(argument)
    elif name == "Sequence":
        if shift:
            raise ValueError("a sequence cannot be shifted. Give the transfer 'sequence: {start: NUMBER}'.")
        if argument is not None and not 0 < _width(argument) <= _WIDEST_SEQUENCE:
            raise ValueError(f"write the number of digits, up to {_WIDEST_SEQUENCE}, as in %Sequence:5%.")
    elif shift or argument is not None:
        raise ValueError("only a whole date can have a shift or a layout, as in %Date-1d:yyyyMMdd%.")


def _width(argument: str) -> int:
    """.NET would write 00000 for five digits."""
    return (int(argument) or len(argument)) if re.fullmatch(r"[0-9]{1,20}", argument) else 0


def free_text_pattern(text: str) -> str:
    """A pattern for text in which % has other uses, as in `+%Y%m%d`. `%%Word%%` stands for a plain `%Word%`."""

    def convert(found: re.Match[str]) -> str:
        if not found[2]:
            return (f"%{found[1]}%" if found[1] else "%").replace("%", PLAIN_PERCENT)
        try:
            return check_macros(found[0], RUN_MACROS)
        except ValueError as error:
            raise ValueError(f"{error} For plain text, write %{found[0]}%.") from None

    return IN_FREE_TEXT.sub(convert, text)


def as_text(pattern: str) -> str:
    """A part of a pattern that holds no macro, as it stands in a name."""
    return pattern.replace(PLAIN_PERCENT, "%")


def macros_in(pattern: str) -> set[str]:
    return {_parse(inside).name for inside in _MACRO.findall(pattern)}


def values_in(pattern: str) -> list[str]:
    """The names in its %Value:name% macros."""
    macros = map(_parse, _MACRO.findall(pattern))
    return [each.argument for each in macros if each.name == "Value" and each.argument]


def parts_of(pattern: str) -> list[str]:
    """Split at each slash that is not in a date's layout. Those that are stand as NUL."""
    return _MACRO.sub(lambda found: found[0].replace("/", "\0"), pattern).split("/")


def fixed_folder(pattern: str) -> str:
    """The leading folders of `pattern` that hold no macro."""
    first = _MACRO.search(pattern)
    if first is None:
        return as_text(pattern)
    return as_text(pattern[: pattern.rfind("/", 0, first.start()) + 1]) or "."


def expand(pattern: str, values: MacroValues, quote: Callable[[str], str] = str) -> str:
    """Replace each macro, in one pass: text that comes from a file's name is never expanded again."""
    return _MACRO_OR_PERCENT.sub(lambda found: quote(_text(found[1], values)) if found[1] else "%", pattern)


def expand_folder(pattern: str, values: MacroValues) -> str:
    """Like `expand`, but no value can lead out of the folder that the pattern names."""
    if not _MACRO_OR_PERCENT.search(pattern):
        return pattern
    parts: list[str] = []
    for part in parts_of(pattern):
        expanded = _MACRO_OR_PERCENT.sub(
            lambda found: _in_a_path(found[1], values) if found[1] else "%", part
        )
        folders = expanded.split("\0", part.count("\0"))
        if expanded != part and expanded:
            for folder in folders:
                require_safe_name(folder)
            if not parts and expanded.startswith("~"):  # a file's name must not lead to a home folder
                parts.append(".")
        # An empty first part would turn a relative path into an absolute one.
        parts.append("/".join(folders) or ("." if part else ""))
    return "/".join(parts)


def expand_name(pattern: str, values: MacroValues) -> str:
    """A file name. The first `*` is the file's whole name, or its stem if the pattern holds `*.`."""
    if pattern == "*" and values.file_name:
        return require_safe_name(values.file_name)
    stars = iter([split_extension(values.file_name)[0] if "*." in pattern else values.file_name])
    name = _MACRO_OR_SIGN.sub(
        lambda found: (
            _in_a_path(found[1], values) if found[1] else next(stars, "") if found[0] == "*" else "%"
        ),
        pattern,
    )
    if not name:
        raise UnsafeName(f"the pattern '{pattern}' gives an empty name for '{values.file_name}'.")
    return require_safe_name(name)


def _in_a_path(inside: str, values: MacroValues) -> str:
    text = _text(inside, values)
    return as_part_of_a_name(text) if _parse(inside).name == "Value" else text


def _text(inside: str, values: MacroValues) -> str:
    name, shift, argument = _parse(inside)
    if name == "Value":
        return value_of(values.values, argument or "")
    if shift:
        zone = ZoneInfo(values.timezone) if values.timezone else None
        values = replace(values, time=shifted(values.time, shift, zone, values.is_holiday))
    if argument is None:
        return _MACROS[name](values)
    return f"{values.sequence:0{_width(argument)}}" if name == "Sequence" else laid_out(values.time, argument)
