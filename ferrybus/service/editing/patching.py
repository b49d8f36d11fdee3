"""Giving an item a new value or a new text, while every other character of its file stays as it is."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any

from ferrybus.foundation.errors import UsageError
from ferrybus.service.editing.document import (
    MERGE,
    Document,
    Entry,
    Node,
    Splice,
    Unreadable,
    inherited,
    parse,
    spliced,
)
from ferrybus.service.editing.kinds import SINGLE
from ferrybus.service.editing.writing import after_colon, block_entry, flow, scalar

# An entry that is there, and the key and value that it is to have. Either may be missing.
_Pair = tuple[Entry | None, tuple[str | None, Any] | None]
_LINES = re.compile(r"([^\r\n]*)(\r\n|\r|\n)")
_ONE_ITEM = "the YAML must hold one item: its name and a colon, with its settings indented below."


def with_value(document: Document, kind: str, old: str | None, new: str | None, value: Any) -> Document:
    """Without `old` the item is added, and without `new` removed."""
    if kind == SINGLE:
        wanted = _replaced(document.value, old, new, value)
    else:
        wanted = document.value | {kind: _replaced(document.section(kind), old, new, value)}
    if document.root:
        splices = list(_Patcher(document).change_entries(document.root, wanted))
    else:
        text, end = document.text, len(document.text)
        lead = "" if text[-1:] in ("", "\r", "\n") else "\n"
        splices = [(end, end, f"{lead}{block_entry(kind, wanted[kind], 0)}\n")]
    splices = [(start, end, text.replace("\n", document.newline)) for start, end, text in splices]
    text = spliced(document.text, splices)
    for candidate in (text, text + document.newline):  # a `|` block at the very end needs its line break
        with suppress(Unreadable):
            result = parse(candidate)
            if wanted in (
                result.value,
                result.value | {kind: result.section(kind)},
            ):  # an emptied one is null
                return result
    raise UsageError(
        "this would also change other text, such as a setting that shares a YAML anchor (&name) with it. "
        "Make the change as YAML, or in the file."
    )


def _replaced(mapping: dict[str, Any], old: str | None, new: str | None, value: Any) -> dict[str, Any]:
    return {name: each for name, each in mapping.items() if name != old} | ({new: value} if new else {})


def text_of(document: Document, kind: str, name: str) -> str:
    """The item's own lines, moved to the left margin."""
    if (entry := _on_own_lines(document, kind, name)) is None:
        return block_entry(name, document.section(kind)[name], 0) + "\n"
    return "".join(f"{shown}\n" for shown, _, _ in _lines_of(document, entry))


def with_text(document: Document, kind: str, old: str | None, text: str) -> tuple[Document, str]:
    """Returns the name that the text gives the item, too."""
    if old is None:
        old = SINGLE if kind == SINGLE else "the new item"
        document = with_value(document, kind, None, old, "")
    lines = [line for line, _ in _LINES.findall(text.removeprefix("\ufeff").rstrip("\r\n") + "\n")]
    others = document.section(kind).keys() - {old}
    if (entry := _on_own_lines(document, kind, old)) is None:
        if len(alone := parse("\n".join(lines)).value) != 1 or alone.keys() & others:
            raise UsageError(f"{_ONE_ITEM} No other may have that name.")
        ((name, value),) = alone.items()
        return with_value(document, kind, old, name, value), name
    before, margin = _lines_of(document, entry), " " * document.column(entry.start)
    written = [(margin + line if line else "") + document.newline for line in lines]
    matcher = SequenceMatcher(None, [each[0] for each in before], lines)
    for verdict, old_start, old_end, start, end in matcher.get_opcodes():
        for index, (_, line, ending) in zip(range(start, end), before[old_start:old_end], strict=False):
            kept = line if verdict == "equal" else written[index].rstrip("\r\n")
            written[index] = kept + (ending or document.newline)
    if not before[-1][2] and lines[-1] == before[-1][0]:
        written[-1] = written[-1].rstrip("\r\n")
    place = document.line_start(entry.start), document.end_with_comments(entry)[1]
    result = parse(spliced(document.text, [(*place, "".join(written))]))
    names = result.section(kind).keys() - others
    if len(names) != 1 or result.value.keys() != document.value.keys():
        raise UsageError(f"{_ONE_ITEM} No other may have that name.")
    return result, names.pop()


def _on_own_lines(document: Document, kind: str, name: str) -> Entry | None:
    entry = document.item(kind, name)
    return entry if entry and not entry.node.in_flow else None


def _lines_of(document: Document, entry: Entry) -> list[tuple[str, str, str]]:
    """Each as it is shown, as it is written, and its ending."""
    last, after = document.end_with_comments(entry)
    lines = _LINES.findall(document.text[document.line_start(entry.start) : last] + "\n")
    lines[-1] = lines[-1][0], document.text[last:after]
    margin = re.compile(f"^ {{0,{document.column(entry.start)}}}")
    return [(margin.sub("", line), line, ending) for line, ending in lines]


class _Patcher:
    def __init__(self, document: Document) -> None:
        self._document, self._text = document, document.text
        self._sections = document.root.entries if document.root else []

    def change_entries(self, node: Node, new: Any) -> Iterator[Splice]:
        pairs = _pair_keys(node, new) if node.kind == "mapping" else _pair_items(node, new)
        if node.style == "flow" and not any(entry and wanted for entry, wanted in pairs):
            yield node.start, node.end, flow(new)
            return
        for entry, wanted in pairs:
            if entry and wanted:
                if entry.key and wanted[0] != entry.name:
                    yield entry.key.start, entry.key.end, scalar(wanted[0] or "", entry.key.style)
                yield from self._change(entry, wanted[1], is_section=node is self._document.root)
        yield from self._in_flow(pairs) if node.style == "flow" else self._in_block(node, pairs)

    def _change(self, entry: Entry, new: Any, *, is_section: bool) -> Iterator[Splice]:
        node, document = entry.node, self._document
        if node.value == new:
            return
        column, line_end = document.column(entry.start), document.line_end(node.end)[0]
        is_block = bool(node.entries) and node.style != "flow"
        ends_line = not (node.in_flow or self._text[node.end : line_end].strip())
        after_sign = self._text.index(":", entry.key.end) + 1 if entry.key else entry.start + 1
        if node.entries and type(new) is type(node.value) and (new or is_section):
            yield from self.change_entries(node, new)
        elif is_section and not node.in_flow and node.kind != "alias":
            yield after_sign, node.end, ""
            yield line_end, line_end, after_colon(new, column)
        elif is_block or (ends_line and isinstance(new, str) and "\n" in new and not node.anchor):
            yield after_sign, node.end, after_colon(new, column) if ends_line else f" {flow(new)}"
        else:
            gap = " " if node.start == node.end else ""
            yield node.start, node.end, gap + (scalar(new, node.style) if isinstance(new, str) else flow(new))

    def _in_block(self, node: Node, pairs: Sequence[_Pair]) -> Iterator[Splice]:
        """An entry's comments stay with it. Those above a removed setting may be about others, and remain."""
        document, first = self._document, node.entries[0]
        column, previous = document.column(first.start), None
        gone = [entry for entry, wanted in pairs if entry and not wanted]
        added = [wanted[1] for entry, wanted in pairs if wanted and not entry]
        moved = [
            each for each in gone if not each.key and each.node.value in added and self._opens_line(each)
        ]
        holds_items = any(each.node is node and each.name != SINGLE for each in self._sections)
        margin = " " * column
        for entry, wanted in pairs:
            if entry and not wanted:
                if not self._opens_line(entry):
                    yield entry.start, entry.node.end, ""
                    continue
                is_whole = holds_items or entry in moved
                start = document.start_with_comments(entry) if is_whole else document.line_start(entry.start)
                yield start, document.end_with_comments(entry)[1], ""
            elif wanted and not entry:
                same = next((each for each in moved if each.node.value == wanted[1]), None)
                text = self._written(same) if same else block_entry(*wanted, column)
                if previous is None:
                    start = (
                        document.start_with_comments(first) + column
                        if self._opens_line(first)
                        else first.start
                    )
                    yield start, start, f"{text}\n{margin}"
                    continue
                end, after = document.end_with_comments(previous)
                yield after, after, f"{margin}{text}\n" if after > end else f"\n{margin}{text}"
            previous = entry or previous

    def _opens_line(self, entry: Entry) -> bool:
        """Or else it shares its line with a list's dash."""
        return not self._text[self._document.line_start(entry.start) : entry.start].strip()

    def _written(self, entry: Entry) -> str:
        """In the form that `block_entry` gives."""
        start, end = self._document.start_with_comments(entry), self._document.end_with_comments(entry)[0]
        return re.sub(r"\r\n?", "\n", self._text[start:end]).lstrip(" ")

    def _in_flow(self, pairs: Sequence[_Pair]) -> Iterator[Splice]:
        entries = [entry for entry, _ in pairs if entry]
        first_kept = next(entry for entry, wanted in pairs if entry and wanted)
        yield entries[0].start, first_kept.start, ""
        end = None  # of the entry before, from the first that stays
        for entry, wanted in pairs:
            if wanted and not entry:
                text = flow(wanted[1]) if wanted[0] is None else f"{scalar(wanted[0])}: {flow(wanted[1])}"
                yield (end, end, f", {text}") if end else (first_kept.start, first_kept.start, f"{text}, ")
            elif entry and (end or wanted):
                if end and not wanted:
                    yield end, entry.node.end, ""
                end = entry.node.end


def _pair_keys(node: Node, new: dict[str, Any]) -> list[_Pair]:
    base = inherited(node)
    keeps_base = base.keys() <= new.keys()  # else what is left of it has to be written out
    own = {entry.name: entry for entry in reversed(node.entries)}
    added = [
        key for key in new if key not in own and not (keeps_base and key in base and base[key] == new[key])
    ]
    gone = [key for key in own if key not in new and key != MERGE]
    renamed = {}
    if len(added) == len(gone) == 1:
        before, after = own[gone[0]].node.value, new[added[0]]
        if before == after or (isinstance(before, dict) and isinstance(after, dict)):
            renamed[gone[0]] = added.pop()
    pairs: list[_Pair] = []
    for entry in node.entries:
        key = renamed.get(entry.name, entry.name)
        if key == MERGE:
            pairs.append((entry, (key, entry.node.value) if keeps_base else None))
        else:  # of a repeated key, the first is kept
            pairs.append((entry, (key, new[key]) if key in new and own[entry.name] is entry else None))
    return pairs + [(None, (key, new[key])) for key in added]


def _pair_items(node: Node, new: list[Any]) -> list[_Pair]:
    before, after = ([json.dumps(each, sort_keys=True) for each in side] for side in (node.value, new))
    return [
        pair
        for _, old_start, old_end, start, end in SequenceMatcher(None, before, after).get_opcodes()
        for pair in zip_longest(node.entries[old_start:old_end], [(None, each) for each in new[start:end]])
    ]
