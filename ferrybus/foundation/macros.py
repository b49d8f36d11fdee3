"""Macros in names and folders, such as %Date% and %SourceFileName%."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from ferrybus.foundation.errors import closest, suggest
from ferrybus.foundation.names import UnsafeName, require_safe_name, split_extension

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
_BY_LOWER_CASE = {name.lower(): name for name in _MACROS}
RUN_MACROS = frozenset(_RUN_MACROS)
ALL_MACROS = frozenset(_MACROS)

_MACRO = re.compile(r"%([A-Za-z][A-Za-z_]*)%")
_MACRO_OR_PERCENT = re.compile(f"{_MACRO.pattern}|{PLAIN_PERCENT}")
_MACRO_OR_SIGN = re.compile(_MACRO_OR_PERCENT.pattern + r"|\*")
_IN_FREE_TEXT = re.compile(r"%%([A-Za-z][A-Za-z_]{2,})%%|%([A-Za-z][A-Za-z_]{2,})%|%")
RUN_MACRO = re.compile(f"%(?:{'|'.join(_RUN_MACROS)})%", re.IGNORECASE)
_HALF_MACRO = "(?i)%({0})|(?<![a-z])({0})%".format("|".join(sorted(_MACROS, reverse=True)))


def check_value_name(name: str) -> str:
    if not re.fullmatch(r"[^\W\d][\w-]{0,39}", name):
        raise ValueError(
            "name a value with up to 40 letters, digits, dashes and underscores, such as order_id."
        )
    return name


def check_macros(pattern: str, allowed: frozenset[str] = ALL_MACROS) -> str:
    """Raise ValueError for a macro that is misspelt, or has no value where `pattern` is used."""
    for word in _MACRO.findall(pattern):
        name = _BY_LOWER_CASE.get(word.lower())
        if name is None:
            raise ValueError(f"%{word}% is not a macro. {suggest(f'%{word}%', (f'%{m}%' for m in _MACROS))}")
        if name not in allowed:
            raise ValueError(f"%{name}% has no value here. Remove it.")
    if "%" not in (rest := _MACRO.sub("\0", pattern)):
        return pattern
    for word in re.findall(r"%([\w .-]{3,40})%", rest):
        if close := closest(word.lower(), _BY_LOWER_CASE, 0.8):
            raise ValueError(f"%{word}% is not a macro. Did you mean '%{_BY_LOWER_CASE[close]}%'?")
    if half := re.search(_HALF_MACRO, rest):
        raise ValueError(f"'{half[0]}' lacks a percent sign. Write %{half[1] or half[2]}%.")
    return pattern


def free_text_pattern(text: str) -> str:
    """A pattern for text in which % has other uses, as in `+%Y%m%d`. `%%Word%%` stands for a plain `%Word%`."""

    def convert(found: re.Match[str]) -> str:
        if not found[2]:
            return (f"%{found[1]}%" if found[1] else "%").replace("%", PLAIN_PERCENT)
        try:
            return check_macros(found[0], RUN_MACROS)
        except ValueError as error:
            raise ValueError(f"{error} For plain text, write %{found[0]}%.") from None

    return _IN_FREE_TEXT.sub(convert, text)


def as_text(pattern: str) -> str:
    """A part of a pattern that holds no macro, as it stands in a name."""
    return pattern.replace(PLAIN_PERCENT, "%")


def macros_in(pattern: str) -> set[str]:
    return {_BY_LOWER_CASE[word.lower()] for word in _MACRO.findall(pattern)}


def fixed_folder(pattern: str) -> str:
    """The leading folders of `pattern` that hold no macro."""
    first = _MACRO.search(pattern)
    if first is None:
        return as_text(pattern)
    return as_text(pattern[: pattern.rfind("/", 0, first.start()) + 1]) or "."


def expand(pattern: str, values: MacroValues, quote: Callable[[str], str] = str) -> str:
    """Replace each macro, in one pass: text that comes from a file's name is never expanded again."""
    return _MACRO_OR_PERCENT.sub(lambda found: quote(_value(found[1], values)) if found[1] else "%", pattern)


def expand_folder(pattern: str, values: MacroValues) -> str:
    """Like `expand`, but no value can lead out of the folder that the pattern names."""
    if not _MACRO_OR_PERCENT.search(pattern):
        return pattern
    parts: list[str] = []
    for part in pattern.split("/"):
        expanded = expand(part, values)
        if expanded != part and expanded:
            require_safe_name(expanded)
            if not parts and expanded.startswith("~"):  # a file's name must not lead to a home folder
                parts.append(".")
        # An empty first part would turn a relative path into an absolute one.
        parts.append(expanded or ("." if part else ""))
    return "/".join(parts)


def expand_name(pattern: str, values: MacroValues) -> str:
    """A file name. The first `*` is the file's whole name, or its stem if the pattern holds `*.`."""
    if pattern == "*" and values.file_name:
        return require_safe_name(values.file_name)
    stars = iter([split_extension(values.file_name)[0] if "*." in pattern else values.file_name])
    name = _MACRO_OR_SIGN.sub(
        lambda found: _value(found[1], values) if found[1] else next(stars, "") if found[0] == "*" else "%",
        pattern,
    )
    if not name:
        raise UnsafeName(f"the pattern '{pattern}' gives an empty name for '{values.file_name}'.")
    return require_safe_name(name)


def _value(word: str, values: MacroValues) -> str:
    return _MACROS[_BY_LOWER_CASE[word.lower()]](values)
