"""A YAML file as text, with the place of each value in it. Values are as written: no reference is filled in."""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

from ruamel.yaml import events

from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.yaml_file import checked_events
from ferrybus.service.editing.kinds import SINGLE

KeyPath = tuple[str | int, ...]
Splice = tuple[int, int, str]  # from, to, and the new text
MERGE = "<<"
NOTHING = ("", "~", "null", "Null", "NULL")
_PROPERTIES = re.compile(r"(?:[&!]\S*(?:\s+#.*)*\s+)*")
_LINE_END = re.compile(r"\r\n|\r|\n|\Z")
_WIDE = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


class Unreadable(UsageError):
    """It carries no part of the text, where a password could be anywhere."""


@dataclass(eq=False)
class Node:
    kind: Literal["text", "mapping", "list", "alias"]
    start: int  # of a text: after its anchor
    end: int
    line: int
    in_flow: bool  # within { } or [ ]
    value: Any = None  # with aliases and merges expanded
    style: str = ""  # a text's quote or block sign; "flow" for { } and [ ]
    anchor: str = ""
    target: "Node | None" = None  # of an alias
    entries: list["Entry"] = field(default_factory=list)

    def entry(self, key: str) -> "Entry | None":
        return next((each for each in self.entries if each.key and each.key.value == key), None)


@dataclass(frozen=True)
class Entry:
    key: Node | None  # None in a list
    node: Node
    start: int  # of the key or the dash

    @property
    def name(self) -> str:
        return str(self.key.value) if self.key else ""


@dataclass(frozen=True, eq=False)
class Document:
    text: str
    root: Node | None  # None if it holds only comments

    @property
    def value(self) -> dict[str, Any]:
        return self.root.value if self.root else {}

    @cached_property
    def newline(self) -> str:
        return next(_LINE_END.finditer(self.text))[0] or "\n"

    def section(self, kind: str) -> dict[str, Any]:
        if kind == SINGLE:
            return {kind: self.value[kind]} if kind in self.value else {}
        return found if isinstance(found := self.value.get(kind), dict) else {}

    def item(self, kind: str, name: str) -> Entry | None:
        section = self.root.entry(kind) if self.root else None
        return section.node.entry(name) if section and kind != SINGLE else section

    def start_with_comments(self, entry: Entry) -> int:
        """The start of its line, or of the comments that stand right above it at its own indentation."""
        start, sign = self.line_start(entry.start), " " * self.column(entry.start) + "#"
        while start:
            above = self.line_start(start - (2 if self.text.endswith("\r\n", 0, start) else 1))
            if not self.text.startswith(sign, above):
                break
            start = above
        return start

    def end_with_comments(self, entry: Entry) -> tuple[int, int]:
        """The end of its last line, or of the comments below that are indented further. As `line_end`."""
        deeper = re.compile(rf"(?:[ \t]*+[\r\n])*+ {{{self.column(entry.start) + 1},}}#")
        end = self.line_end(entry.node.end)
        while comment := deeper.match(self.text, end[1]):
            end = self.line_end(comment.end())
        return end

    def line_start(self, index: int) -> int:
        after_feed = self.text.rfind("\n", 0, index) + 1
        return max(after_feed, self.text.rfind("\r", after_feed, index) + 1)

    def line_end(self, index: int) -> tuple[int, int]:
        """Before and after the line break."""
        return next(_LINE_END.finditer(self.text, index)).span()

    def column(self, index: int) -> int:
        return index - self.line_start(index)


def decode(content: bytes) -> tuple[str, str, str]:
    """The byte-order mark, the text and the encoding: together they give the same bytes again."""
    encoding = _WIDE.get(content[:2], "utf-8")
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError:
        raise Unreadable("it is not UTF-8 text") from None
    return "\ufeff" if text.startswith("\ufeff") else "", text.removeprefix("\ufeff"), encoding


@lru_cache(maxsize=8)
def parse(text: str) -> Document:
    if (found := checked_events(text, Path())) is None:
        raise Unreadable("it is not YAML that ferrybus can read")
    stream, anchors = iter(found), dict[str, Node]()
    starts = (each for each in stream if isinstance(each, events.DocumentStartEvent))
    roots = [_node(text, next(stream), stream, anchors, in_flow=False) for _ in starts]
    return Document(text, next((each for each in roots if each.kind == "mapping"), None))


def spliced(text: str, splices: Iterable[Splice]) -> str:
    """Insertions at one place keep their order."""
    pieces, done = [], 0
    for start, end, new in sorted(splices, key=lambda each: each[:2]):
        pieces += [text[done:start], new]
        done = max(done, end)
    return "".join(pieces) + text[done:]


def walk(node: Node, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Entry]]:
    for index, entry in enumerate(node.entries):
        here = (*path, entry.name if entry.key else index)
        yield here, entry
        yield from walk(entry.node, here)


def walk_expanded(node: Node, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Entry]]:
    """As `walk`, but also into what aliases and `<<` bring."""
    for key, entry in _in_effect(node).items():
        yield (*path, key), entry
        yield from walk_expanded(entry.node, (*path, key))


def _in_effect(node: Node) -> dict[str | int, Entry]:
    node = node.target or node
    found: dict[str | int, Entry] = {
        each.name if each.key else index: each for index, each in enumerate(node.entries)
    }
    if merge := found.pop(MERGE, None):
        bases = merge.node.target or merge.node
        for base in [each.node for each in bases.entries] if bases.kind == "list" else [bases]:
            found = _in_effect(base) | found
    return found


def _node(text: str, event: Any, stream: Iterator[Any], anchors: dict[str, Node], *, in_flow: bool) -> Node:
    node = Node("text", event.start_mark.index, event.end_mark.index, event.start_mark.line + 1, in_flow)
    if isinstance(event, events.AliasEvent):
        node.kind, node.target = "alias", anchors[event.anchor]
        node.value = node.target.value
        return node
    if (event.anchor or event.tag) and (properties := _PROPERTIES.match(text, node.start, node.end)):
        node.start = properties.end()
    if isinstance(event, events.ScalarEvent):
        node.style = event.style or ""
        node.value = event.value if node.style or event.value not in NOTHING else None
        node.end = node.start + len(text[node.start : node.end].rstrip(" \r\n"))
    else:
        _fill(text, node, event, stream, anchors)
    if event.anchor:
        node.anchor, anchors[event.anchor] = event.anchor, node
    return node


def _fill(text: str, node: Node, first: Any, stream: Iterator[Any], anchors: dict[str, Node]) -> None:
    is_flow = bool(first.flow_style)
    node.kind = "mapping" if isinstance(first, events.MappingStartEvent) else "list"
    node.style = "flow" if is_flow else ""
    while not isinstance(event := next(stream), events.CollectionEndEvent):
        child, start = _node(text, event, stream, anchors, in_flow=is_flow), event.start_mark.index
        if node.kind == "list":
            node.entries.append(Entry(None, child, start if is_flow else text.rfind("-", 0, start)))
            continue
        child.value = event.value
        value = _node(text, next(stream), stream, anchors, in_flow=is_flow)
        if value.start == value.end:  # the parser puts an empty value at whatever follows
            value.start = value.end = text.find(":", child.end) + 1 or child.end
        node.entries.append(Entry(child, value, start))
    node.end = event.end_mark.index if is_flow else node.entries[-1].node.end
    if node.kind == "list":
        node.value = [each.node.value for each in node.entries]
    else:
        own = {each.name: each.node.value for each in reversed(node.entries) if each.name != MERGE}
        node.value = inherited(node) | dict(reversed(own.items()))


def inherited(mapping: Node) -> dict[str, Any]:
    """What `<<` brings. The first that has a key wins."""
    values: dict[str, Any] = {}
    for merge in (each.node.value for each in mapping.entries if each.name == MERGE):
        for base in merge if isinstance(merge, list) else [merge]:
            values = base | values
    return values
