"""What someone sees before a save: mistakes at their fields, and the differences. Neither shows a secret."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import unified_diff
from itertools import islice

from ferrybus.service.editing.document import (
    Document,
    Entry,
    KeyPath,
    Unreadable,
    decode,
    parse,
    walk_expanded,
)
from ferrybus.service.editing.hiding import STARS, SecretKeys, hidden_values, starred
from ferrybus.service.editing.kinds import KINDS, SINGLE
from ferrybus.service.editing.proposals import Proposal
from ferrybus.service.editing.snapshot import Snapshot

UNREADABLE = (
    "ferrybus cannot read this as YAML. Run `ferrybus check` and mend the file, or go back to a version."
)
_MOST_LINES = 5000
_MOST_MISTAKES = 100
_SHORTEST_SECRET = 4  # starring out a shorter one would only garble a message


@dataclass(frozen=True)
class Mistake:
    file: str
    line: int
    message: str
    field: list[str | int] | None = None  # the keys that lead to it, if it is in the edited item
    item_line: int | None = None  # its line in that item's YAML
    item: list[str] | None = None  # otherwise, the kind and the name of the item that it is in


@dataclass(frozen=True)
class Difference:
    file: str
    lines: list[str]  # a unified diff
    note: str = ""


def explain(
    snapshot: Snapshot, keys: SecretKeys, proposal: Proposal, found: Sequence[tuple[str, int, str]]
) -> list[Mistake]:
    if not found:
        return []
    documents = dict(snapshot.documents)
    for path, content in proposal.changes.items():
        with suppress(Unreadable):
            documents[path] = parse(decode(content or b"")[1])
    known = (*snapshot.documents.values(), *documents.values())
    values = {*proposal.typed.values(), *(value for each in known for value in hidden_values(each, keys))}
    longest_first = sorted((each for each in values if len(each) >= _SHORTEST_SECRET), key=len, reverse=True)
    mistakes = []
    for path, line, message in found[:_MOST_MISTAKES]:
        field = item_line = item = None
        if proposal.item and proposal.item[0] == path:
            field = _field_at(*proposal.item[1:], line, message)
            item_line = _line_within(*proposal.item[1:], line)
        if field is None and item_line is None and path in documents:
            item = _item_at(documents[path], line)
        for value in longest_first:
            message = message.replace(value, STARS)
        shown = message if path in documents or not path else UNREADABLE
        mistakes.append(Mistake(path and snapshot.name_of(path), line, shown, field, item_line, item))
    return mistakes


def differences(
    snapshot: Snapshot, keys: SecretKeys, changes: Mapping[str, bytes | None]
) -> list[Difference]:
    found, own = [], set(snapshot.files.yaml_paths)
    for path, new in changes.items():
        old, name = snapshot.files.contents.get(path), snapshot.name_of(path)
        note = "not in the files now" if old is None else "only in the files now" if new is None else ""
        if path not in own and not path.endswith((".yaml", ".yml")):  # nothing says where its secrets are
            found.append(Difference(name, [], note or "differs"))
            continue
        try:
            before, after = (starred(parse(decode(each or b"")[1]), keys).splitlines() for each in (old, new))
        except Unreadable:
            found.append(Difference(name, [], "differs; not shown, because one side is not valid YAML"))
            continue
        lines = list(islice(unified_diff(before, after, lineterm=""), 2, _MOST_LINES + 2))
        if len(lines) == _MOST_LINES:
            note = f"only the first {_MOST_LINES:,} lines are shown"
        found.append(
            Difference(name, lines, note or ("" if lines else "differs in hidden values or line ends"))
        )
    return found


def _field_at(document: Document, kind: str, name: str, line: int, message: str) -> list[str | int] | None:
    """A mistake has a line, and mostly starts with its key. One line may hold many keys."""
    if (item := document.item(kind, name)) is None:
        return None
    entries = [((), item), *walk_expanded(item.node)]
    on_line = [(path, entry) for path, entry in entries if (entry.key or entry.node).line == line]
    if not on_line:
        return None
    key = found[1] if (found := re.match(r"'?([\w-]+)[:']", message)) else ""
    if message.startswith(f"'{key}' is missing"):
        return [*_shared(path for path, _ in on_line), key]
    named = [path for path, entry in on_line if path and entry.name == key]
    quoted = [path for path, entry in on_line if path and f"'{entry.node.value}'" in message]
    return _shared(named or quoted or [path for path, _ in on_line])


def _line_within(document: Document, kind: str, name: str, line: int) -> int | None:
    if (item := document.item(kind, name)) is None or item.key is None or item.node.in_flow:
        return None
    lines = len(document.text[item.start : item.node.end].splitlines())
    return line - item.key.line + 1 if 0 <= line - item.key.line < lines else None


def _item_at(document: Document, line: int) -> list[str] | None:
    def holder(entries: Sequence[Entry]) -> Entry | None:
        return next((each for each in reversed(entries) if each.key and each.key.line <= line), None)

    section = holder(document.root.entries if document.root else [])
    if section is None or section.name not in KINDS:
        return None
    item = section if section.name == SINGLE else holder(section.node.entries)
    return [section.name, item.name] if item else None


def _shared(paths: Iterable[KeyPath]) -> list[str | int]:
    first, *rest = paths
    while not all(each[: len(first)] == first for each in rest):
        first = first[:-1]
    return list(first)
