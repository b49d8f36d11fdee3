"""Checking XML of any size in bounded memory. Importing this loads lxml."""

import codecs
import os
import re
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from lxml import etree

from ferrybus.foundation.errors import SettingError, describe
from ferrybus.foundation.text import printable
from ferrybus.foundation.xml import Element, XmlError, parse_xml, safe_parser
from ferrybus.processing_steps.base import CHUNK_SIZE, BadContent, File, StepError

# Only in a tree does libxml2 see that an xs:ID is repeated. A tree can take 25 times the file's size.
AS_A_TREE_UP_TO = 4 * 2**20
_ERRORS_SHOWN = 5


class _BuildNothing:
    def close(self) -> None:
        pass


class _NothingOutside(etree.Resolver):
    def resolve(self, system_url: Any, public_id: Any, context: Any, /) -> Any:
        return self.resolve_string(b" ", context)


def _streaming_parser(schema: etree.XMLSchema | None = None) -> Any:
    """As safe as `safe_parser`, but it keeps nothing of what it has read."""
    options: dict[str, Any] = {"target": _BuildNothing(), "schema": schema, "resolve_entities": "internal"}
    # Older versions would drop their guard against entity bombs along with the cap on one text.
    parser = etree.XMLParser(no_network=True, huge_tree=etree.LIBXML_VERSION >= (2, 12), **options)
    parser.resolvers.add(_NothingOutside())
    return parser


def require_well_formed(file: File) -> Element | None:
    """Returns the tree of a small file."""
    if file.size <= AS_A_TREE_UP_TO:
        try:
            return parse_xml(file.read())
        except XmlError as error:
            raise BadContent(f"it is not well-formed XML: {error}") from None
    if found := _first_error(file.chunks()):
        _, first = found
        cause = printable(first.message.strip().partition("\n")[0][:200])
        raise BadContent(f"it is not well-formed XML: line {first.line}, column {first.column}: {cause}.")
    return None


def _first_error(pieces: Iterable[bytes], schema: etree.XMLSchema | None = None) -> tuple[int, Any] | None:
    """With the offset of the piece that brought it to light."""
    parser, offset = _streaming_parser(schema), 0
    try:
        for piece in pieces:
            parser.feed(piece)
            if parser.feed_error_log.filter_from_errors():
                break
            offset += len(piece)
        else:
            parser.close()
    except etree.XMLSyntaxError:
        if not parser.feed_error_log.filter_from_errors():
            raise
    first = next(iter(parser.feed_error_log.filter_from_errors()), None)
    if first and first.type_name == "ERR_NO_MEMORY":
        raise StepError("there is not enough memory to read it.")
    return (offset, first) if first else None


class _LocalSchemas(etree.Resolver):
    """Each part is read by the safe parser first, so libxml2's own never meets an entity."""

    def __init__(self) -> None:
        self.problems: list[str] = []

    def resolve(self, system_url: Any, public_id: Any, context: Any, /) -> Any:
        place = urlsplit(system_url)
        try:
            if place.scheme != "file" or place.netloc:
                raise SettingError(
                    "xsd",
                    f"{system_url} is not fetched. Save a copy beside the schema, and name it in schemaLocation.",
                )
            return self.resolve_string(_read(Path(unquote(place.path))), context, base_url=system_url)
        except SettingError as error:  # libxml2 would only warn of an import that fails
            self.problems.append(str(error))
            return self.resolve_string(b" ", context)


def _read(path: Path) -> bytes:
    try:
        root = parse_xml(path.read_bytes())
    except OSError as error:
        raise SettingError("xsd", f"cannot read {path}: {describe(error)}") from None
    except XmlError as error:
        raise SettingError("xsd", f"{path}, {error}") from None
    for part in root.iterfind("{http://www.w3.org/2001/XMLSchema}*[@schemaLocation]"):
        location = part.get("schemaLocation", "").replace("\\", "/")  # as editors on Windows write it
        part.set("schemaLocation", re.sub(r"[^!-~]+", lambda found: _escaped(found[0]), location.strip()))
    return b"\n" * ((root.sourceline or 1) - 1) + etree.tostring(root)


def _escaped(text: str) -> str:
    return "".join(f"%{byte:02X}" for byte in os.fsencode(text))


class Schema:
    def __init__(self, path: Path) -> None:
        self._name = path.name
        self._lock = threading.Lock()  # a compiled schema has one log of errors
        resolver = _LocalSchemas()
        root = etree.fromstring(_read(path), safe_parser(resolver), base_url=path.absolute().as_uri())
        try:
            self._compiled = etree.XMLSchema(root)
        except etree.XMLSchemaParseError as error:
            first = next(iter(error.error_log.filter_from_errors()), None)
            where = f"{unquote(urlsplit(first.filename).path)}, line {first.line}" if first else path
            resolver.problems.append(f"{where}: {first.message if first else error}")
        if resolver.problems:
            raise SettingError("xsd", resolver.problems[0])

    def require_valid(self, file: File) -> None:
        root = require_well_formed(file)
        errors = self._in_stream(file) if root is None else self._in_tree(root)
        if errors:
            shown = " ".join(f"line {line}: {printable(text[:400])}" for line, text in errors[:_ERRORS_SHOWN])
            more = " There are more errors." if len(errors) > _ERRORS_SHOWN else ""
            raise BadContent(f"it does not follow {self._name}: {shown}{more}")

    def _in_tree(self, root: Element) -> list[tuple[int, str]]:
        with self._lock:
            if self._compiled.validate(root):
                return []
            return [(each.line, each.message) for each in self._compiled.error_log.filter_from_errors()]

    def _in_stream(self, file: File) -> list[tuple[int, str]]:
        """A stream's errors have no line. So a second reading goes line by line where the first one failed."""
        if (rough := _first_error(file.chunks(), self._compiled)) is None:
            return []
        offset, first = _first_error(_by_line_from(file, rough[0] - CHUNK_SIZE), self._compiled) or rough
        return [(_line_at(file, offset), first.message)]


def _by_line_from(file: File, start: int) -> Iterator[bytes]:
    for number, chunk in enumerate(file.chunks()):
        yield from chunk.splitlines(keepends=True) if number * CHUNK_SIZE >= start else [chunk]


def _line_at(file: File, offset: int) -> int:
    is_wide = next(file.chunks()).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    decoder, line = codecs.getincrementaldecoder("utf-16" if is_wide else "latin-1")("replace"), 1
    offset += offset % 2 if is_wide else 0
    for start, chunk in zip(range(0, offset, CHUNK_SIZE), file.chunks(), strict=False):
        line += decoder.decode(chunk[: offset - start]).count("\n")
    return line
