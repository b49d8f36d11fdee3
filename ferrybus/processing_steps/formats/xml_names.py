"""Any text as an XML name and back, as SQL/XML and .NET do it: `Unit price` is `Unit_x0020_price`."""

import re
from functools import lru_cache

# Letters that every edition of XML 1.0 allows in a name. Others are escaped, which is always safe.
_START = "A-Za-z_À-ÖØ-öø-ıĴ-ľŁ-ňŊ-žΑ-ΡΣ-ώЁ-ЌЎ-яё-ќў-ҁぁ-ゔァ-ヺ一-龥가-힣"
_UNFIT = re.compile(f"^[^{_START}]|[^-.0-9·ー{_START}]|_(?=x[0-9A-Fa-f]{{4}})")
_ESCAPE = re.compile(r"_x(?![Dd][89A-Fa-f])([0-9A-Fa-f]{4}|000[1-9A-F][0-9A-F]{4})_")


@lru_cache(4096)
def xml_name(text: str) -> str:
    return escaped(_UNFIT, text) or "_"


def escaped(characters: re.Pattern[str], text: str) -> str:
    return characters.sub(lambda found: f"_x{ord(found[0]):0{8 if found[0] > chr(0xFFFF) else 4}X}_", text)


def unescaped(text: str) -> str:
    """Workbooks escape the characters of their texts in the same way."""
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text) if "_x" in text else text
