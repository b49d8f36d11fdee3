"""A file's content as XML, JSON or text, read once however many questions are asked of it."""

import io
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field

from ferrybus.foundation.globs import composed
from ferrybus.foundation.memory import reserved
from ferrybus.foundation.settings import Settings, Size
from ferrybus.foundation.text import byte_size
from ferrybus.processing_steps.base import CHUNK_SIZE, BadContent, File, StepError
from ferrybus.processing_steps.encoding.charsets import MARKS, EncodingName, find_charset
from ferrybus.processing_steps.formats.text import head_of, marked_codec
from ferrybus.processing_steps.xml_memory import tree_size

if TYPE_CHECKING:
    from ferrybus.foundation.xml import Element

UNREADABLE = "\ufffd"  # stands in a text for bytes that are not of its encoding
_STARTS_AS_XML = re.compile(r"[\s\ufeff]*<[?!\w]")
_STARTS_AS_HTML = re.compile(r"[\s\ufeff]*<(?:!doctype\s+)?html\b", re.IGNORECASE)
# A bracket alone also begins a log's line, an INI file and a SWIFT message.
_STARTS_AS_JSON = re.compile(
    r"""[\s\ufeff]*+(?:[\[{]\s*+(?:["'\[\]{}/]|\Z)|\[\s*+(?:-?[\d.]++(?:[eE][-+]?\d+)?|true|false|null)\s*[,\]])"""
)
_TOP_LINES = 100  # among which a header stands, unless `header_row` says otherwise
_JSON_AS_OBJECTS = 30  # times its size, for a file of short numbers
_TABLE_ENDINGS = (".csv", ".tsv", ".xls", ".xlsx", ".xlsm")
_XML_WITHOUT_MARK = {"<?xml".encode(codec): codec for codec in (*MARKS, "cp037")}


class Reading(Settings):
    """How to read a file in order to look into it."""

    namespaces: dict[str, str] = {}  # noqa: RUF012
    """Prefixes for XPaths, each with its namespace. A name without a prefix matches in any namespace."""
    encoding: EncodingName | None = None
    """The encoding of a text that has no byte-order mark. Default: UTF-8."""
    max_size: Annotated[Size, Field(gt=0)] = Field(default="64MiB", validate_default=True)
    """A larger file fails if it must be read whole."""


class Document:
    """Use it in a `with`, which holds a share of the memory budget from the first reading on."""

    def __init__(self, file: File, check_stop: Callable[[], None]) -> None:
        self.file = file
        self._check_stop = check_stop
        self._budget = ExitStack()
        self._is_reserved = False
        self._root: Element | None = None
        self._json: list[Any] | None = None
        self._text: tuple[str, str] | None = None  # with its codec

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._root = self._json = self._text = None
        self._budget.close()

    def xml(self, reading: Reading) -> "Element | None":
        """None if the file is something else. Raises BadContent if it is broken XML."""
        if self._root is not None or not _STARTS_AS_XML.match(self._start):
            return self._root
        from ferrybus.foundation.xml import XmlError, parse_xml

        self._reserve(reading)
        try:
            self._root = parse_xml(self.file.read(), encoding=self.file.encoding)
            return self._root
        except XmlError as error:
            problem = str(error)
        if _STARTS_AS_HTML.match(self._start):
            return None
        raise BadContent(
            f"it is not well-formed XML: {problem}"
        )  # out here, it keeps no half-built tree alive

    def json(self, reading: Reading) -> list[Any]:
        """One item, or one for each of JSON Lines, or none for another kind of file. Raises BadContent."""
        if self._json is None:
            from ferrybus.processing_steps.queries.json_paths import parse_json

            self._json = parse_json(self.text(reading)) if self._is_json else []
        return self._json

    def may_be_table(self, encoding: str | None, columns: Collection[str]) -> bool:
        """False only for what is plainly something else, such as a text whose top names none of `columns`.

        The reader of tables explains any other fault.
        """
        if self.file.name.lower().endswith(_TABLE_ENDINGS):
            return self.file.size > 0
        if self._head.startswith(b"PK\3\4"):
            return b"xl/" in self._head
        start = self._head.decode(self._codec(encoding), "replace")
        is_other = _STARTS_AS_XML.match(start) or _STARTS_AS_JSON.match(start) or start.startswith("%PDF")
        if not start or is_other or "\0" in start:
            return False
        with io.TextIOWrapper(self.file.open(), self._codec(encoding), "replace") as reader:
            top = _outline(" ".join(reader.read(CHUNK_SIZE).split("\n", _TOP_LINES)[:_TOP_LINES]))
        return not columns or any(_outline(each) in top for each in columns)

    def text(self, reading: Reading) -> str:
        """Without its byte-order mark, and with \\n at the end of each line."""
        codec = self._codec(reading.encoding)
        if self._text is None or self._text[0] != codec:
            self._reserve(reading)
            with io.TextIOWrapper(self.file.open(), codec, "replace") as reader:
                self._text = codec, reader.read().removeprefix("\ufeff")
        return self._text[1]

    def contains(self, pattern: str, reading: Reading) -> bool:
        return next(self._matches(pattern, reading), None) is not None

    def captures(self, pattern: str, reading: Reading) -> Iterator[str]:
        """The first group of each match. One that touches an unreadable character may have been cut short by it."""
        for start, end in self._matches(pattern, reading):
            text = self.text(reading)
            if UNREADABLE in text[max(start - 1, 0) : end + 1]:
                raise self.not_of_its_encoding(reading)
            yield text[start:end]

    def _matches(self, pattern: str, reading: Reading) -> Iterator[tuple[int, int]]:
        from ferrybus.processing_steps.queries.regexes import spans

        text = self.text(reading)
        yield from spans(pattern, text)
        # What it looks for may be there in another encoding. A file with a NUL is no text at all.
        if not pattern.isascii() and UNREADABLE in text and "\0" not in text:
            raise self.not_of_its_encoding(reading)

    def not_of_its_encoding(self, reading: Reading) -> StepError:
        return StepError(
            f"the file is not valid {self._codec(reading.encoding)}. Set 'encoding' to the file's own, "
            "such as windows-1252."
        )

    @cached_property
    def _head(self) -> bytes:
        return head_of(self.file)

    @cached_property
    def _start(self) -> str:
        declared = (codec for start, codec in _XML_WITHOUT_MARK.items() if self._head.startswith(start))
        return self._head.decode(self._codec(next(declared, None)), "replace")

    @property
    def _is_json(self) -> bool:
        return self.file.name.lower().endswith((".json", ".jsonl")) or bool(
            _STARTS_AS_JSON.match(self._start)
        )

    def _codec(self, encoding: str | None) -> str:
        return marked_codec(self._head) or find_charset(self.file.encoding or encoding or "utf-8").ordered

    def _reserve(self, reading: Reading) -> None:
        """Once, and for every form that the file can take, since shares of the budget must not be nested."""
        size = self.file.size
        if size > reading.max_size:
            raise StepError(
                f"the file has {size:,} bytes, and the limit for looking into it is "
                f"{byte_size(reading.max_size)}. Raise 'max_size' if there is memory for it."
            )
        if not self._is_reserved:
            as_tree = tree_size(self.file) if _STARTS_AS_XML.match(self._start) else 0
            as_tree += _JSON_AS_OBJECTS * size if self._is_json else 0
            self._budget.enter_context(reserved(5 * size + as_tree, self._check_stop))
            self._is_reserved = True


def _outline(text: str) -> str:
    """The letters and digits that look the same in any usual encoding."""
    return re.sub("[^a-z0-9]+", "", composed(text).lower())
