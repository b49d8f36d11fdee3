"""Reading YAML as text, lists and mappings that know their lines.

Every scalar stays text, and the settings models type it. So `no`, `0123` and `12:30` are never guessed at.
"""

import os
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from ferrybus.foundation.config_bytes import open_config_file
from ferrybus.foundation.errors import ConfigError, Position, Problem, describe
from ferrybus.foundation.references import try_resolve
from ferrybus.foundation.yaml_hints import (
    BAD_ESCAPE,
    NO_BREAK_SPACE,
    QUOTE_IT,
    explain_lone_key,
    explain_scalar,
    explain_syntax,
)

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 32
MAX_VALUES = 500_000  # with aliases expanded
_NULL_WORDS = ("null", "Null", "NULL")
_NOTHING = ("", "~", *_NULL_WORDS)


class _Null(Enum):
    NULL = "null"

    def __bool__(self) -> bool:
        return False


NULL = _Null.NULL  # unlike a value that is left out, or a ~ that was meant as a folder, this is no slip


class Section(dict[str, Any]):
    """A YAML mapping. A key without a value holds None, and one with the word `null` holds NULL."""

    def __init__(self, position: Position) -> None:
        super().__init__()
        self.position = position
        self.positions: dict[str, Position] = {}

    def __repr__(self) -> str:
        return f"<{', '.join(self)} at {self.position}>"  # a value may be a password

    def mentions(self, key: object) -> bool:
        """Also true of a key that was dropped for having no value, which is then not missing too."""
        return key in self.positions

    def where(self, key: object) -> Position:
        return self.positions.get(str(key), self.position)

    def put(self, key: str, value: Any, position: Position) -> None:
        self[key], self.positions[key] = value, position

    def split(self, keys: "set[str] | frozenset[str]") -> tuple["Section", "Section"]:
        """Those keys, and the rest."""
        chosen, rest = Section(self.position), Section(self.position)
        for key, position in self.positions.items():
            part = chosen if key in keys else rest
            part.positions[key] = position
            if key in self:
                part[key] = self[key]
        return chosen, rest

    def over(self, base: "Section") -> "Section":
        merged = Section(self.position)
        for section in (base, self):
            merged.update(section)
            merged.positions.update(section.positions)
        return merged


class Items(list[Any]):
    """A YAML list."""

    def __init__(self) -> None:
        super().__init__()
        self.positions: list[Position] = []


def load_yaml(
    path: Path, folder: Path, problems: list[Problem], kept: dict[str, bytes] | None = None
) -> Section:
    """Adds to `problems` what it can read past, and raises ConfigError for the rest.

    `folder` is where `${file:...}` paths start. `kept` is given the bytes that were read.
    """
    reader = _Reader(shown_path(path), folder, problems)
    try:
        with open_config_file(path) as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise reader.fatal(1, f"cannot read it: {describe(error)}.") from None
    if len(content) > MAX_BYTES:
        raise reader.fatal(1, f"it is over {MAX_BYTES // 2**20} MiB. Split it with 'include'.")
    if kept is not None:
        kept[str(path)] = content
    try:
        return reader.document(YAML(typ="base", pure=True).parse(content))
    except AssertionError:  # how the parser refuses a version
        raise reader.fatal(1, "this version of YAML is not known. Remove the %YAML line.") from None
    except (OverflowError, ValueError):  # an escape past the end of Unicode
        raise reader.fatal(reader.line, BAD_ESCAPE) from None
    except ReaderError as error:
        line = content[: error.position].count(b"\n") + 1
        if error.encoding == "unicode" and error.character:
            raise reader.fatal(line, "it holds a control character. Remove it.") from None
        raise reader.fatal(line, "this is not UTF-8 text. Save the file as UTF-8.") from None
    except MarkedYAMLError as error:
        raise reader.fatal(*explain_syntax(error, content.decode("utf-8-sig", errors="replace"))) from None


def checked_events(text: str, folder: Path) -> list[Any] | None:
    """The parser's events, which know their places in the text. None if `load_yaml` could not read it."""
    try:
        found = list(YAML(typ="base", pure=True).parse(text))
        _Reader("", folder, []).document(iter(found))
    except (AssertionError, OverflowError, ValueError, ReaderError, MarkedYAMLError, ConfigError):
        return None
    return found


def shown_path(path: Path) -> str:
    relative = os.path.relpath(path)
    return str(path) if relative.startswith("..") else relative


class _Reader:
    def __init__(self, file: str, folder: Path, problems: list[Problem]) -> None:
        self._file = file
        self._folder = folder
        self._problems = problems
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # each with its number of values and its height
        self._deepest = 0
        self._values = 0
        self.line = 1  # how far it has read

    def fatal(self, line: int, message: str) -> ConfigError:
        return ConfigError([*self._problems, Problem(Position(self._file, line), message)])

    def document(self, stream: Iterator[Any]) -> Section:
        documents = []
        for event in stream:
            if isinstance(event, events.DocumentStartEvent):
                first = next(stream)
                if (value := self._value(first, stream, 0)) is not None:
                    documents.append((self._at(first).line, value))
        if len(documents) > 1:
            raise self.fatal(documents[1][0], "a second document begins here. Remove the '---' above.")
        line, value = documents[0] if documents else (1, Section(Position(self._file, 1)))
        if not isinstance(value, Section):
            raise self.fatal(line, "the file must be made of 'key: value' lines, such as 'transfers:'.")
        return value

    def _at(self, event: Any) -> Position:
        self.line = event.start_mark.line + 1
        return Position(self._file, self.line)

    def _value(self, event: Any, stream: Iterator[Any], depth: int) -> Any:
        line, before = self._at(event).line, self._values
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise self.fatal(line, f"YAML takes a leading * for an alias, as in *.xml. {QUOTE_IT}")
            value, size, height = self._anchors[event.anchor]
            self._count(size, depth + height, line)
            return value
        deepest_outside, self._deepest = self._deepest, depth
        self._count(1, depth, line)
        if event.tag is not None and not str(event.tag).endswith(":str"):
            raise self.fatal(line, f"YAML takes a leading ! for a tag. {QUOTE_IT}")
        if isinstance(event, events.MappingStartEvent):
            value = self._section(event, stream, depth)
        elif isinstance(event, events.SequenceStartEvent):
            value = Items()
            while not isinstance(item := next(stream), events.SequenceEndEvent):
                value.append(self._value(item, stream, depth + 1))
                value.positions.append(self._at(item))
        elif fault := explain_scalar(event.value, quoted=bool(event.style)):
            raise self.fatal(line, fault)
        elif event.style or event.value not in _NOTHING:
            value = try_resolve(event.value, self._folder)
        elif event.anchor:
            raise self.fatal(line, f"YAML takes a leading & for an anchor. {QUOTE_IT}")
        else:
            value = None
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before, self._deepest - depth
        self._deepest = max(self._deepest, deepest_outside)
        return value

    def _section(self, start: Any, stream: Iterator[Any], depth: int) -> Section:
        section = Section(self._at(start))
        inherited = []
        while not isinstance(key := next(stream), events.MappingEndEvent):
            position = self._at(key)
            if not isinstance(key, events.ScalarEvent):
                raise self.fatal(position.line, f"YAML takes {{, [ and * for its own signs. {QUOTE_IT}")
            value = self._value(first_event := next(stream), stream, depth + 1)
            if isinstance(first_event, events.MappingStartEvent):
                value.position = position  # a missing key is reported at the line that names the section
            if start.flow_style and value is None and not getattr(first_event, "value", ""):
                raise self.fatal(position.line, explain_lone_key(key.value))
            if value is None and getattr(first_event, "value", "") in _NULL_WORDS:
                value = NULL
            if "\xa0" in key.value:
                raise self.fatal(position.line, NO_BREAK_SPACE)
            if key.value == "<<":
                inherited += value if isinstance(value, Items) else [value]
            elif key.value in section:
                first = section.positions[key.value].line
                self._problems.append(
                    Problem(position, f"'{key.value}' is repeated from line {first}. Remove one.")
                )
            else:
                section.put(key.value, value, position)
        for base in inherited:
            if not isinstance(base, Section):
                raise self.fatal(section.position.line, "'<<' needs the alias of a mapping.")
            section = section.over(base)
        return section

    def _count(self, values: int, depth: int, line: int) -> None:
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise self.fatal(line, f"this is nested over {MAX_DEPTH} deep. Check its brackets and aliases.")
        self._values += values
        if self._values > MAX_VALUES:
            raise self.fatal(line, f"it holds over {MAX_VALUES:,} values, aliases included. Use fewer.")
