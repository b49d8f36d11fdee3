"""Names and times as servers write them. aioftp's parsers trim names, and guess the year."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

from ferrybus.endpoints.base import Entry

_KINDS: dict[str, Literal["file", "folder"]] = {"file": "file", "-": "file", "dir": "folder", "d": "folder"}
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_UNIX = re.compile(
    r"(?P<kind>[-dlbcps])[-rwxsStTlL]{9}\S? +(?:\S+ +){1,6}?(?P<size>\d+) +"
    r"(?:[A-Z][a-z]{2} +\d\d? +(?:\d\d?:\d\d|\d{4})|\d{4}-\d\d-\d\d \d\d:\d\d) (?P<name>.+)",
    re.DOTALL | re.ASCII,
)
_WINDOWS = re.compile(
    r"\d\d-\d\d-\d{2,4} +\d\d:\d\d(?:[AP]M)? +(?:<DIR> {1,10}|(?P<size>\d+) )(?P<name>.+)",
    re.DOTALL | re.ASCII,
)


def breaks_command(text: str) -> bool:
    return any(char in text for char in "\r\n\0")


def shield(path: str) -> str:
    """Servers trim a leading space, expand a tilde, and take a dash for an option."""
    return f"./{path}" if path[:1] in "~-" or path[:1].isspace() else path


def split_lines(text: str) -> list[str]:
    """Where lines end in CRLF, a lone LF is a part of a name."""
    return [line for line in text.split("\r\n" if text.endswith("\r\n") else "\n") if line]


def parse_time(text: str) -> int | None:
    """Whole seconds, because a server may give a fraction in one reply and not in another."""
    if found := re.fullmatch(r"(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)(\d\d)(?:\.\d+)?", text.strip()):
        year, month, day, hour, minute, second = map(int, found.groups())
        with suppress(ValueError):
            return int(datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()) * 10**9
    return None


def parse_minute(text: str, year: int) -> int | None:
    """The time at the end of `text`, as LIST writes a recent one: `Jan 01 12:30`."""
    found = re.search(r" ([A-Z][a-z]{2}) +(\d\d?) (\d\d):(\d\d)$", text)
    if not (found and found[1] in _MONTHS):
        return None
    return parse_time(f"{year}{_MONTHS.index(found[1]) + 1:02}{found[2]:0>2}{found[3]}{found[4]}00")


def parse_size(text: str) -> int | None:
    return int(text) if re.fullmatch(r" *[0-9]{1,20} *", text) else None


def parse_facts(line: str, name_of: Callable[[str], str]) -> Entry | None:
    """A line of MLSD or MLST, or None if it is neither. The folder itself and its parent are named `.`."""
    head, _, name = line.partition("; ")
    facts = {key.lower(): value for key, _, value in (fact.partition("=") for fact in head.split(";"))}
    if not (name and (kind := facts.get("type", "").lower())):
        return None
    if kind in ("cdir", "pdir"):
        kind, name = "dir", "."
    size = parse_size(facts.get("size", "")) if kind == "file" else None
    return Entry(name_of(name), size, parse_time(facts.get("modify", "")), _KINDS.get(kind, "other"))


def parse_long(line: str, name_of: Callable[[str], str]) -> Entry | None:
    """A line of LIST without its time, which has no seconds. None if its form is not known."""
    if found := _UNIX.fullmatch(line):
        name = found["name"].partition(" -> ")[0] if found["kind"] == "l" else found["name"]
        size = parse_size(found["size"]) if found["kind"] == "-" else None
        return Entry(name_of(name), size, kind=_KINDS.get(found["kind"], "other"))
    if found := _WINDOWS.fullmatch(line):
        size = parse_size(found["size"] or "")
        return Entry(name_of(found["name"]), size, kind="file" if found["size"] else "folder")
    return None
