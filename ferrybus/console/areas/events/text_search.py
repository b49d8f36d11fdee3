"""The search box takes plain text, such as a file's name, as well as a filter."""

import re

from ferrybus.bus.filters import FilterError, compile_filter

_QUOTES = "\"'"
_MEANT_AS_FILTER = re.compile(r"""[=<>"]|\.(?:contains|startswith|endswith)\w*\s*\(""", re.IGNORECASE)


def as_filter(typed: str) -> str:
    """A filter with a mistake stays as it is, so that the mistake is shown."""
    try:
        compile_filter(typed)
    except FilterError:
        if not _MEANT_AS_FILTER.search(_unquoted(typed)):
            return search_for(typed)
    return typed


def search_for(text: str) -> str:
    """In any letter case. A `*` stands for anything."""
    parts = [each.replace('"', '""') for each in _unquoted(text).lower().split("*") if each] or [""]
    return " Or ".join(
        " And ".join(f'{field}.ToLower().Contains("{part}")' for part in parts)
        for field in ("FileName", "Message")
    )


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in _QUOTES else text
