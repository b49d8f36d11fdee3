"""Turning a result into the bytes that xsl:output asks for.

libxslt writes a character reference for whatever the encoding lacks, even in plain text and comments,
where that is other text. Saxon knows few code pages. So both write UTF-8, and the encoding is done here.
"""

import re
from collections.abc import Mapping, Sequence

from ferrybus.processing_steps.base import StepError
from ferrybus.processing_steps.encoding.charsets import MARKS, can_encode, character_name, find_charset, label
from ferrybus.processing_steps.encoding.declarations import rename_encoding
from ferrybus.processing_steps.xslt_engine.sheet import YES, Sheet, expanded, refusal

_NOT_ELEMENTS = r"<!--.*?(?:-->|\Z)|<\?[^>]*|<!DOCTYPE[^>]*"
_ELEMENT_OR_NOT = re.compile(rf"{_NOT_ELEMENTS}|(<[^\W\d])", re.S)
_NO_REFERENCES = r"<!--.*?(?:-->|\Z)|<\?.*?(?:\?>|\Z)|<!DOCTYPE[^>]*"
_TAG = r"""<(?:[^<>"']++|"[^"]*"|'[^']*')*+"""
_PARTS = rf"(?P<cdata><!\[CDATA\[.*?(?:\]\]>|\Z))|{_NO_REFERENCES}|(?P<tag>{_TAG})"
_XML_PARTS = re.compile(_PARTS, re.S)
_HTML_PARTS = re.compile(rf"(?P<code><(script|style)\b.*?(?:</\2|\Z))|{_PARTS}", re.S | re.I)
_QUOTED = re.compile(r""""[^"]*"|'[^']*'""")
_HTML_START = re.compile(r"\s*+(?:(?><!.*?>)\s*+)*+<html\b", re.S | re.I)


METHODS = ("xml", "html", "text")
LATER_METHODS = (*METHODS, "xhtml", "json", "adaptive")


def declared_formats(sheet: Sheet, methods: Sequence[str]) -> dict[str, dict[str, str]]:
    """The attributes of xsl:output that are in force, by its name. The usual one has an empty name."""
    formats: dict[str, dict[str, str]] = {"": {}}
    for output in sheet.declarations("output"):
        attributes = formats.setdefault(expanded(output, output.get("name", "")), {})
        attributes.update(output.items())
        try:
            OutputFormat(attributes, methods)
        except ValueError as error:
            raise refusal(output, str(error)) from None
    return formats


class OutputFormat:
    """Raises ValueError for a method or an encoding that does not exist."""

    def __init__(self, attributes: Mapping[str, str], methods: Sequence[str]) -> None:
        self.method = attributes.get("method")
        if self.method not in (None, *methods):
            raise ValueError(f"'{self.method}' is no output method. Use one of {', '.join(methods)}.")
        self.encoding = attributes.get("encoding", "UTF-8").strip()
        self._charset = find_charset(self.encoding)
        self.codec = self._charset.ordered
        asked = attributes.get("byte-order-mark")
        is_marked = self._charset.marked if asked is None else asked.strip() in YES
        self._mark = MARKS.get(self.codec, b"") if is_marked else b""

    def encode(self, text: str) -> bytes:
        is_plain = self.method in ("text", "json", "adaptive")
        if not is_plain:
            text = self._as_markup(text)
        try:
            return self._mark + text.encode(self.codec, "strict" if is_plain else "xmlcharrefreplace")
        except UnicodeEncodeError as error:
            raise self._lacking(text, error.start, "plain text") from None

    def _as_markup(self, text: str) -> str:
        if not any(found[1] for found in _ELEMENT_OR_NOT.finditer(text)):
            raise StepError(
                "the result holds no element. Check the sheet's matches and namespaces against this file. "
                'For plain text, the sheet needs <xsl:output method="text"/>.'
            )
        if self.encoding != "UTF-8":
            name = label(self.codec, self._charset.marked)
            text = rename_encoding(text, self.encoding if self.encoding.upper() == name.upper() else name)
        if can_encode(text, self.codec):
            return text
        is_html = self.method == "html" or (self.method is None and _HTML_START.match(text))
        return (_HTML_PARTS if is_html else _XML_PARTS).sub(self._ready_for_references, text)

    def _ready_for_references(self, part: re.Match[str]) -> str:
        if part[0].isascii() or can_encode(part[0], self.codec):
            return part[0]
        if part["cdata"]:
            lacking = {char for char in set(part[0]) if not can_encode(char, self.codec)}
            return part[0].translate({ord(char): f"]]>{char}<![CDATA[" for char in lacking})
        exposed = _QUOTED.sub(lambda value: " " * len(value[0]), part[0]) if part["tag"] else part[0]
        try:
            exposed.encode(self.codec)
        except UnicodeEncodeError as error:
            place = "a name" if part["tag"] else "a comment, instruction or script"
            raise self._lacking(part.string, part.start() + error.start, place) from None
        return part[0]

    def _lacking(self, text: str, index: int, place: str) -> StepError:
        line, column = text.count("\n", 0, index) + 1, index - text.rfind("\n", 0, index)
        return StepError(
            f"line {line}, column {column} of the result: {character_name(text[index])} does not exist in "
            f"{self.encoding}, and {place} cannot hold a reference to it. "
            "Choose another encoding in xsl:output, or translate() the character."
        )
