"""The one way to read XML: nothing is fetched, and entities cannot blow up. Importing this loads lxml."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, NoReturn
from xml.parsers import expat

from lxml import etree

from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.text import printable

Element = etree._Element

# Lifts the cap of 10 MB on one text, which an embedded attachment passes. Older versions of libxml2 would
# drop their guard against entity bombs with it.
_ALLOW_LONG_TEXT = etree.LIBXML_VERSION >= (2, 12)
_NO_ENTITIES = "External entities and DTDs are never read: write the character itself."
_HINTS = {
    "ERR_UNDECLARED_ENTITY": _NO_ENTITIES,
    "WAR_UNDECLARED_ENTITY": _NO_ENTITIES,
    "ERR_INVALID_ENCODING": "Save it in the encoding that it declares, or in UTF-8 if it declares none.",
    "ERR_UNSUPPORTED_ENCODING": "Convert the file to UTF-8 first.",
    "ERR_RESERVED_XML_NAME": "Remove what stands before it, blank lines too.",
}
# libxml2 calls these errors, but the document is well-formed. Namespaces are only ever compared as texts, and
# BizTalk, for one, makes them of project names with spaces. A repeated or misspelt ID is a matter of validity.
_HARMLESS = ("WAR_NS_URI", "DTD_ID_REDEFINED", "DTD_XMLID_VALUE", "DTD_XMLID_TYPE")
_WIDE_NAME_IN_NARROW_TEXT = re.compile(rb"""<\?xml[^>]{0,100}encoding\s*=\s*["'](utf-?(?:16|32))""", re.I)


class XmlError(FerrybusError):
    """The message starts with the line and column."""


class _NoDtd(etree.Resolver):
    def resolve(self, system_url: Any, public_id: Any, context: Any, /) -> Any:
        return self.resolve_string(b" ", context)


def safe_parser(resolver: etree.Resolver | None = None, **options: Any) -> etree.XMLParser:
    """It reads past faults, so `parse_xml` must have accepted the content, or `first_fault` must judge the log.

    `resolver` answers every request for another document. It must never return None.
    """
    kind: Any = etree.XMLPullParser if "events" in options else etree.XMLParser
    parser: etree.XMLParser = kind(
        resolve_entities="internal",
        attribute_defaults=True,
        no_network=True,
        huge_tree=_ALLOW_LONG_TEXT,
        recover=True,
        **options,
    )
    parser.resolvers.add(resolver or _NoDtd())
    return parser


def first_fault(log: Iterable[Any]) -> Any:
    """The entry of a parser's log for which a document is refused, or None. lxml's own verdict errs both ways.

    If the log has errors but none is a fault, the document must still pass `check_again`.
    """
    errors = (each for each in log if each.level >= etree.ErrorLevels.ERROR)
    return next((each for each in errors if each.type_name not in _HARMLESS), None)


def parse_xml(content: bytes, *, url: str | None = None, encoding: str | None = None) -> Element:
    """The root element. `encoding`, a Python codec, overrules what the document says of itself."""
    if encoding:
        content = content.decode(encoding).encode()
    parser = safe_parser(encoding="utf-8" if encoding else None)
    root = None
    with suppress(etree.XMLSyntaxError):  # the log has the cause
        root = etree.fromstring(content, parser, base_url=url)
    fault = first_fault(parser.error_log)
    if root is not None and fault is None:
        if parser.error_log.filter_from_errors():
            check_again([content], "utf-8" if encoding else None)
        return root
    if not encoding and (wide := _WIDE_NAME_IN_NARROW_TEXT.match(content)):
        raise XmlError(
            f"line 1, column {wide.start(1) + 1}: the file declares {wide[1].decode()} "
            "but is not saved in it. Correct the declaration."
        )
    raise _refusal(fault)


def stream_xml(chunks: Callable[[], Iterable[bytes]], **options: Any) -> Iterator[list[tuple[str, Element]]]:
    """For each chunk, the `events` of lxml's pull parser. The tree grows unless the caller prunes it.

    Only the end of the stream shows that the document is well-formed.
    """
    parser: Any = safe_parser(remove_comments=True, remove_pis=True, **options)
    root = None
    for chunk in chain(chunks(), [None]):
        with suppress(etree.XMLSyntaxError):  # the log has the cause
            root = parser.close() if chunk is None else parser.feed(chunk)
        fault = first_fault(parser.feed_error_log)
        if fault or (chunk is None and root is None):
            raise _refusal(fault)
        yield list(parser.read_events())
    if parser.feed_error_log.filter_from_errors():
        check_again(chunks(), options.get("encoding"))


def _refusal(fault: Any) -> XmlError:
    if fault is None:
        return XmlError("line 1, column 1: the file holds no element.")
    cause = printable(fault.message.strip().partition("\n")[0].rstrip(".")[:200])
    if "amplification" in cause:
        cause = "its entities expand to many times the size of the file. Write the text out instead"
    hint = _HINTS.get(fault.type_name, "")
    return XmlError(f"line {fault.line}, column {fault.column}: {cause}. {hint}".rstrip())


def check_again(chunks: Iterable[bytes], encoding: str | None = None) -> None:
    """After a harmless error libxml2 overlooks real ones, such as a second root. So expat reads the document too."""
    parser = expat.ParserCreate(encoding, namespace_separator="\x01")

    def refuse(cause: str) -> NoReturn:
        raise XmlError(f"line {parser.CurrentLineNumber}, column {parser.CurrentColumnNumber + 1}: {cause}")

    parser.SkippedEntityHandler = lambda name, _: refuse(f"Entity '{name}' not defined. {_NO_ENTITIES}")
    try:
        for chunk in chunks:
            parser.Parse(chunk)
        parser.Parse(b"", True)
    except expat.ExpatError as error:
        refuse(f"{expat.ErrorString(error.code)}.")
    except (ValueError, LookupError):
        refuse("in this encoding, namespaces must be URIs and IDs unique. Convert the file to UTF-8 first.")
