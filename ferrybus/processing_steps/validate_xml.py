"""Checking XML of any size in bounded memory. Importing this loads lxml."""

import codecs
import math
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from lxml import etree

from ferrybus.foundation.errors import SettingError, describe
from ferrybus.foundation.text import printable
from ferrybus.foundation.xml import Element, XmlError, check_again, first_fault, parse_xml, safe_parser
from ferrybus.processing_steps.base import CHUNK_SIZE, BadContent, File, StepContext, StepError
from ferrybus.processing_steps.xml_memory import tree_size

# Only in a tree does libxml2 see that an xs:ID is repeated, and it explains faults better there.
AS_A_TREE_UP_TO = 4 * 2**20
_ERRORS_SHOWN = 5
_NAMES_THE_ID_TYPE = re.compile(rb"""[:"' ]ID["' ]""")


class _BuildNothing:
    def close(self) -> None:
        pass


def require_well_formed(file: File, context: StepContext) -> None:
    if (found := _first_error(file)) is None:
        return
    if file.size <= AS_A_TREE_UP_TO:
        with context.memory(tree_size(file)):
            _as_tree(file)
        return
    _, first = found
    cause = printable(first.message.strip().partition("\n")[0][:200])
    raise BadContent(f"it is not well-formed XML: line {first.line}, column {first.column}: {cause}.")


def _as_tree(file: File) -> Element:
    try:
        return parse_xml(file.read())
    except XmlError as error:
        problem = str(error)
    raise BadContent(f"it is not well-formed XML: {problem}")  # out here, it keeps no half-built tree alive


def _first_error(
    file: File, schema: etree.XMLSchema | None = None, by_line_from: float = math.inf
) -> tuple[int, Any] | None:
    """With the offset of the piece that brought it to light."""
    parser, offset, failure = safe_parser(target=_BuildNothing(), schema=schema), 0, None
    try:
        for piece in _pieces(file, by_line_from):
            parser.feed(piece)
            if first_fault(parser.feed_error_log):
                break
            offset += len(piece)
        else:
            parser.close()
    except etree.XMLSyntaxError as error:
        failure = error
    if first := first_fault(parser.feed_error_log):
        if first.type_name == "ERR_NO_MEMORY":
            raise StepError("there is not enough memory to read it.")
        return offset, first
    if failure or parser.feed_error_log.filter_from_errors():
        try:
            check_again(file.chunks())
        except XmlError as error:
            raise BadContent(f"it is not well-formed XML: {error}") from None
    return None


class _LocalSchemas(etree.Resolver):
    """Each part is read by the safe parser first, so libxml2's own never meets an entity."""

    def __init__(self) -> None:
        self.problems: list[str] = []
        self.has_ids = False

    def read(self, path: Path) -> bytes:
        content = _read(path)
        self.has_ids |= bool(_NAMES_THE_ID_TYPE.search(content.replace(b'name="ID"', b"")))
        return content

    def resolve(self, system_url: Any, public_id: Any, context: Any, /) -> Any:
        place = urlsplit(system_url)
        try:
            if place.scheme != "file" or place.netloc:
                raise SettingError(
                    "xsd",
                    f"{system_url} is not fetched. Save a copy beside the schema, and name it in schemaLocation.",
                )
            return self.resolve_string(self.read(Path(unquote(place.path))), context, base_url=system_url)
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
        root = etree.fromstring(resolver.read(path), safe_parser(resolver), base_url=path.absolute().as_uri())
        try:
            self._compiled = etree.XMLSchema(root)
        except etree.XMLSchemaParseError as error:
            first = next(iter(error.error_log.filter_from_errors()), None)
            where = f"{unquote(urlsplit(first.filename).path)}, line {first.line}" if first else path
            resolver.problems.append(f"{where}: {first.message if first else error}")
        if resolver.problems:
            raise SettingError("xsd", resolver.problems[0])
        self._has_ids = resolver.has_ids

    def require_valid(self, file: File, context: StepContext) -> None:
        require_well_formed(file, context)
        is_small = file.size <= AS_A_TREE_UP_TO
        if is_small and (self._has_ids or _first_error(file, self._compiled)):
            with context.memory(tree_size(file)):
                errors = self._in_tree(_as_tree(file))
        else:
            errors = [] if is_small else self._in_stream(file)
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
        if (rough := _first_error(file, self._compiled)) is None:
            return []
        offset, first = _first_error(file, self._compiled, rough[0] - CHUNK_SIZE) or rough
        return [(_line_at(file, offset), first.message)]


def _pieces(file: File, by_line_from: float) -> Iterator[bytes]:
    for number, chunk in enumerate(file.chunks()):
        yield from chunk.splitlines(keepends=True) if number * CHUNK_SIZE >= by_line_from else [chunk]


def _line_at(file: File, offset: int) -> int:
    is_wide = next(file.chunks()).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    decoder, line = codecs.getincrementaldecoder("utf-16" if is_wide else "latin-1")("replace"), 1
    offset += offset % 2 if is_wide else 0
    for start, chunk in zip(range(0, offset, CHUNK_SIZE), file.chunks(), strict=False):
        line += decoder.decode(chunk[: offset - start]).count("\n")
    return line
