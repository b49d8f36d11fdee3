"""The one way to read XML: nothing is fetched, and entities cannot blow up. Importing this loads lxml."""

import re
from typing import Any

from lxml import etree

from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.text import printable

Element = etree._Element

# Lifts the cap of 10 MB on one text, which an embedded attachment passes. Older versions of libxml2 would
# drop their guard against entity bombs with it.
_ALLOW_LONG_TEXT = etree.LIBXML_VERSION >= (2, 12)
_HINTS = {
    "ERR_UNDECLARED_ENTITY": "External entities and DTDs are never read: write the character itself.",
    "WAR_UNDECLARED_ENTITY": "External entities and DTDs are never read: write the character itself.",
    "ERR_INVALID_ENCODING": "Save it in the encoding that it declares, or in UTF-8 if it declares none.",
    "ERR_UNSUPPORTED_ENCODING": "Convert the file to UTF-8 first.",
    "ERR_RESERVED_XML_NAME": "Remove what stands before it, blank lines too.",
}
_WIDE_NAME_IN_NARROW_TEXT = re.compile(rb"""<\?xml[^>]{0,100}encoding\s*=\s*["'](utf-?(?:16|32))""", re.I)


class XmlError(FerrybusError):
    """The message starts with the line and column."""


class _NoDtd(etree.Resolver):
    def resolve(self, system_url: Any, public_id: Any, context: Any, /) -> Any:
        return self.resolve_string(b" ", context)


def safe_parser(resolver: etree.Resolver | None = None, encoding: str | None = None) -> etree.XMLParser:
    """`resolver` answers every request for another document. It must never return None."""
    parser = etree.XMLParser(
        encoding=encoding,
        resolve_entities="internal",
        attribute_defaults=True,
        no_network=True,
        huge_tree=_ALLOW_LONG_TEXT,
    )
    parser.resolvers.add(resolver or _NoDtd())
    return parser


def parse_xml(content: bytes, *, url: str | None = None, encoding: str | None = None) -> Element:
    """The root element. `encoding`, a Python codec, overrules what the document says of itself."""
    if encoding:
        content = content.decode(encoding).encode()
    parser = safe_parser(encoding="utf-8" if encoding else None)
    try:
        return etree.fromstring(content, parser, base_url=url)
    except etree.XMLSyntaxError as error:
        if not encoding and (wide := _WIDE_NAME_IN_NARROW_TEXT.match(content)):
            raise XmlError(
                f"line 1, column {wide.start(1) + 1}: the file declares {wide[1].decode()} "
                "but is not saved in it. Correct the declaration."
            ) from None
        first = next(iter(parser.error_log.filter_from_errors()), None)
        if first is None:
            raise XmlError(f"line 1, column 1: {error.msg}.") from None
        cause = printable(first.message.strip().partition("\n")[0].rstrip(".")[:200])
        if "amplification" in cause:
            cause = "its entities expand to many times the size of the file. Write the text out instead"
        hint = _HINTS.get(first.type_name, "")
        raise XmlError(f"line {first.line}, column {first.column}: {cause}. {hint}".rstrip()) from None
