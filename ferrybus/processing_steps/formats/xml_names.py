"""Any text as an XML name and back, as SQL/XML and .NET do it: `Unit price` is `Unit_x0020_price`."""

import re
from functools import lru_cache
from xml.parsers import expat

_DOUBTFUL = re.compile("^[^A-Za-z_]|[^-.0-9A-Za-z_]|_(?=x[0-9A-Fa-f]{4})")
_ESCAPE = re.compile(r"_x(?![Dd][89A-Fa-f])([0-9A-Fa-f]{4}|00(?:0[1-9A-F]|10)[0-9A-F]{4})_")


@lru_cache(4096)
def xml_name(text: str) -> str:
    return _DOUBTFUL.sub(lambda found: found[0] if _is_allowed(found) else _escape(found), text) or "_"


def _is_allowed(found: re.Match[str]) -> bool:
    """expat follows the older rules for names, which every reader accepts."""
    try:
        expat.ParserCreate().Parse(f"<{'a' * bool(found.start())}{found[0]}/>", True)
    except (expat.ExpatError, UnicodeError):
        return False
    return not found[0].isascii()


def escaped(characters: re.Pattern[str], text: str) -> str:
    return characters.sub(_escape, text)


def _escape(found: re.Match[str]) -> str:
    code = ord(found[0])
    return f"_x{code:08X}_" if code > 0xFFFF else f"_x{code:04X}_"


def unescaped(text: str) -> str:
    """Workbooks escape the characters of their texts in the same way."""
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text) if "_x" in text else text
