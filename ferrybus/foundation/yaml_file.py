"""Reading YAML as text, lists and mappings that know their lines.

Every scalar stays text, and the settings models type it. So `no`, `0123` and `12:30` are never guessed at.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from ferrybus.foundation.errors import ConfigError, Position, Problem, describe
from ferrybus.foundation.references import try_resolve

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 32
MAX_VALUES = 500_000  # with aliases expanded
_QUOTE_IT = "Put the value in single quotes."


class Section(dict[str, Any]):
    """A YAML mapping. A key without a value holds None."""

    def __init__(self, position: Position) -> None:
        super().__init__()
        self.position = position
        self.positions: dict[str, Position] = {}

    def where(self, key: object) -> Position:
        return self.positions.get(str(key), self.position)

    def put(self, key: str, value: Any, position: Position) -> None:
        self[key], self.positions[key] = value, position

    def split(self, keys: "set[str] | frozenset[str]") -> tuple["Section", "Section"]:
        """Those keys, and the rest."""
        chosen, rest = Section(self.position), Section(self.position)
        for key, value in self.items():
            (chosen if key in keys else rest).put(key, value, self.positions[key])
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


def load_yaml(path: Path, folder: Path, problems: list[Problem]) -> Section:
    """Adds to `problems` what it can read past, and raises ConfigError for the rest.

    `folder` is where `${file:...}` paths start.
    """
    reader = _Reader(shown_path(path), folder, problems)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise reader.fatal(1, f"cannot read it: {describe(error)}.") from None
    if len(content) > MAX_BYTES:
        raise reader.fatal(1, f"it is over {MAX_BYTES // 2**20} MiB. Split it with 'include'.")
    try:
        return reader.document(YAML(typ="base", pure=True).parse(content))
    except ReaderError as error:
        line = content[: error.position].count(b"\n") + 1
        if error.encoding == "unicode" and error.character:
            raise reader.fatal(line, "it holds a control character. Remove it.") from None
        raise reader.fatal(line, "this is not UTF-8 text. Save the file as UTF-8.") from None
    except MarkedYAMLError as error:
        raise reader.fatal(*_explain(error, content.decode("utf-8-sig", errors="replace"))) from None


def shown_path(path: Path) -> str:
    relative = os.path.relpath(path)
    return str(path) if relative.startswith("..") else relative


class _Reader:
    def __init__(self, file: str, folder: Path, problems: list[Problem]) -> None:
        self._file = file
        self._folder = folder
        self._problems = problems
        self._anchors: dict[str, tuple[Any, int]] = {}  # each with its number of values
        self._values = 0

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
        return Position(self._file, event.start_mark.line + 1)

    def _value(self, event: Any, stream: Iterator[Any], depth: int) -> Any:
        line, before = self._at(event).line, self._values
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise self.fatal(line, f"YAML takes a leading * for an alias, as in *.xml. {_QUOTE_IT}")
            value, size = self._anchors[event.anchor]
            self._count(size, line)
            return value
        self._count(1, line)
        if depth > MAX_DEPTH:
            raise self.fatal(line, f"this is nested over {MAX_DEPTH} deep.")
        if event.tag is not None and not str(event.tag).endswith(":str"):
            raise self.fatal(line, f"YAML takes a leading ! for a tag. {_QUOTE_IT}")
        if isinstance(event, events.MappingStartEvent):
            value = self._section(event, stream, depth)
        elif isinstance(event, events.SequenceStartEvent):
            value = Items()
            while not isinstance(item := next(stream), events.SequenceEndEvent):
                value.append(self._value(item, stream, depth + 1))
                value.positions.append(self._at(item))
        elif event.value or event.style:
            value = try_resolve(event.value, self._folder)
        elif event.anchor:
            raise self.fatal(line, f"YAML takes a leading & for an anchor. {_QUOTE_IT}")
        else:
            value = None
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _section(self, start: Any, stream: Iterator[Any], depth: int) -> Section:
        section = Section(self._at(start))
        inherited = []
        while not isinstance(key := next(stream), events.MappingEndEvent):
            position = self._at(key)
            if not isinstance(key, events.ScalarEvent):
                raise self.fatal(position.line, f"YAML takes {{, [ and * for its own signs. {_QUOTE_IT}")
            value = self._value(first_event := next(stream), stream, depth + 1)
            if isinstance(first_event, events.MappingStartEvent):
                value.position = position  # a missing key is reported at the line that names the section
            if start.flow_style and value is None:
                raise self.fatal(position.line, _explain_lone_key(key.value))
            if "\xa0" in key.value:
                raise self.fatal(
                    position.line, "there is a no-break space, as from a web page. Type a plain space."
                )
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

    def _count(self, values: int, line: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise self.fatal(line, f"its aliases expand to over {MAX_VALUES:,} values.")


def _explain_lone_key(key: str) -> str:
    # The key is not shown: it may be the rest of a password that has a comma in it.
    if re.match(r"E?CP:", key):
        return f"YAML takes {{CP:...}} for a mapping. {_QUOTE_IT}"
    if ":" in key:
        return "a space must follow each colon between { and }."
    return f"between {{ and }}, each key needs a value, and a comma ends a value. {_QUOTE_IT}"


def _explain(error: MarkedYAMLError, text: str) -> tuple[int, str]:
    """YAML's own message quotes the line, which may hold a password, and seldom names the cause."""
    mark, problem, context = error.problem_mark, error.problem or "", error.context or ""
    lines = text.split("\n")

    def line_at(index: int) -> str:
        return lines[index] if index < len(lines) else ""

    line = line_at(mark.line)
    if "'\\t'" in problem or re.match(r" *\t", line):
        return mark.line + 1, "YAML does not allow a tab here. Use spaces."
    if "double-quoted" in context and "escape" in problem:
        return mark.line + 1, "a backslash is special in double quotes. Use single quotes, and / in paths."
    if "quoted scalar" in context:
        return error.context_mark.line + 1, "a quote that opens here is never closed."
    if "simple key" in context:
        return error.context_mark.line + 1, "this line lacks a colon and a space after its key."
    if sign := re.search(r"character '([%@`])'", problem):
        return mark.line + 1, f"a value cannot start with {sign[1]} in YAML. {_QUOTE_IT}"
    if "alias" in context or "anchor" in context:
        return mark.line + 1, f"YAML takes a leading * or & for an alias. {_QUOTE_IT}"
    if "\xa0" in line + line_at(mark.line - 1):
        return mark.line + 1, "there is a no-break space, as from a web page. Type a plain space."
    if "mapping values are not allowed" in problem:
        if mark.line and re.match(r"\s*\w+:\S", line_at(mark.line - 1)):
            return mark.line, "a space must follow the colon."
        return (
            mark.line + 1,
            "check this line's indentation. If its value holds ': ', put it in single quotes.",
        )
    if "flow" in context:
        if "${" in line or "CP:" in line:
            return mark.line + 1, f"inside {{ }} or [ ], a value with a brace needs quotes. {_QUOTE_IT}"
        start = error.context_mark.line + 1 if error.context_mark else mark.line + 1
        return start, "a { or [ on this line is not closed, or a comma is missing."
    if re.search(r":\s+[{\['\"|>!]", line[: mark.column + 1]):
        return mark.line + 1, f"the value starts with a sign that is special in YAML. {_QUOTE_IT}"
    return mark.line + 1, "this is not valid YAML. Check that the line is indented like its neighbours."
