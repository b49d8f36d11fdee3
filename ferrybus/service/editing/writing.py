"""From values to YAML text that reads back as the same text, lists and mappings."""

import json
import re
from typing import Any

_PLAIN = re.compile(r"(?:[^\W_]|[/_]|\.[\w/.])[\w./@+=-]*(?: [\w./@+=-]+)*")
_GUESSED_AT = re.compile(r"(?i)null|yes|no|on|off|0\d+")  # by other tools that read the file
_NEEDS_ESCAPE = re.compile("[\x00-\x1f\x7f-\xa0\u2028\u2029\ufeff\ufffe\uffff\ud800-\udfff]")
_SHORT_LIST = 70


def scalar(text: str, style: str = "") -> str:
    """`style` is the quote that the value had before."""
    if style == '"' or _NEEDS_ESCAPE.search(text):
        return _NEEDS_ESCAPE.sub(
            lambda found: f"\\u{ord(found[0]):04x}", json.dumps(text, ensure_ascii=False)
        )
    if style != "'" and _PLAIN.fullmatch(text) and not _GUESSED_AT.fullmatch(text):
        return text
    return "'" + text.replace("'", "''") + "'"


def flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{scalar(key)}: {flow(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(flow, value)) + "]"
    return "null" if value is None else scalar(value)


def block_entry(key: str | None, value: Any, column: int) -> str:
    """A key and its value, or an item of a list, without indentation on the first line. Lines end in LF."""
    if key is not None:
        return f"{scalar(key)}:{after_colon(value, column)}"
    return f"- {after_colon(value, column).lstrip()}"


def after_colon(value: Any, column: int) -> str:
    margin = "\n" + " " * (column + 2)
    if isinstance(value, dict) and value:
        return "".join(margin + block_entry(key, each, column + 2) for key, each in value.items())
    if isinstance(value, list) and (
        len(flow(value)) > _SHORT_LIST or any(isinstance(x, dict) for x in value)
    ):
        return "".join(margin + block_entry(None, each, column + 2) for each in value)
    if isinstance(value, str) and _suits_a_block(value):
        lines = value.removesuffix("\n").split("\n")
        sign = " |" if value.endswith("\n") else " |-"
        return sign + "".join(margin + line if line else "\n" for line in lines)
    return f" {flow(value)}"


def _suits_a_block(text: str) -> bool:
    inner = text.removesuffix("\n")
    return "\n" in inner and inner == inner.strip() and not _NEEDS_ESCAPE.search(text.replace("\n", ""))
