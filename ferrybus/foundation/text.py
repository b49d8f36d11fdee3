"""Showing names and numbers to people."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """Spell out what could forge a line, steer a terminal or fail to encode."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _escape(char) for char in text)


def _escape(char: str) -> str:
    if "\udc80" <= char <= "\udcff":  # a byte of a name that is not UTF-8
        return f"\\x{ord(char) - 0xDC00:02x}"
    return char.encode("unicode_escape").decode()


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(items: Sequence[object], most: int, *, are_clauses: bool = False) -> str:
    """Such as "a, b and 3 more". Clauses may hold commas, and so have semicolons between them."""
    between, before_rest = ("; ", "; ") if are_clauses else (", ", " ")
    rest = f"{before_rest}and {len(items) - most:,} more" if len(items) > most else ""
    return between.join(map(str, items[:most])) + rest


def rough_duration(seconds: float) -> str:
    units = (("day", 86400), ("hour", 3600), ("minute", 60))
    unit, size = next((each for each in units if seconds >= 1.5 * each[1]), ("second", 1))
    return count(round(seconds / size), unit)


def byte_size(size: int) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return count(size, "byte")
