"""JSON that other systems' parsers accept."""

import json
import re

from ferrybus.foundation.text import printable

_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False, ensure_ascii=False).encode
_SURROGATE = re.compile("[\ud800-\udfff]")


def portable_json(value: object) -> bytes:
    r"""A byte of a file name that is not UTF-8 becomes the text `\xff`. Strict parsers refuse a lone surrogate."""
    return _SURROGATE.sub(lambda found: "\\" + printable(found[0]), _to_json(value)).encode()
