"""Where other settings name an item, so that a rename can update them and a deletion can list them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ferrybus.config.layers.sharing import MAY_BE_SHARED
from ferrybus.service.editing.document import Document, KeyPath, Node, parse, spliced, walk_expanded
from ferrybus.service.editing.writing import scalar

NAMED_BY = {
    "connection": ("connections", "groups"),
    "members": ("connections",),
    "except": ("calendars",),
    "calendar": ("calendars",),
    "transfer": ("transfers",),
    "monitors": ("monitors",),
    "like": ("templates",),
}
_FREE_KEYS = {
    "data",
    "env",
    "parameters",
    "variables",
    "answers",
    "headers",
    "after",
    "properties",
    "namespaces",
    "value",
}


@dataclass(frozen=True)
class Use:
    path: KeyPath
    node: Node
    start: int  # of the name, within the node's text
    is_in_filter: bool = False  # which stays valid without the item


def uses_of(document: Document, kind: str, name: str) -> Iterator[Use]:
    in_filter = re.compile(
        rf"""(?i:\bTransfer\s*(?:==?|!=|<>|In\s*\([^)]*?))\s*(["'])({re.escape(name)})\1"""
    )
    for path, entry in walk_expanded(document.root) if document.root else ():
        text, keys = entry.node.value, [each for each in path if isinstance(each, str)]
        is_in_environment = keys[0] == "environments" and len(keys) > 2
        keys = keys[2:] if is_in_environment else keys  # it has the form of a file
        if is_in_environment and keys == [kind, name] and entry.key and entry.name == name:
            yield Use(path, entry.key, 0)
        elif is_in_environment and keys == ["shares"]:
            if text == name and kind in MAY_BE_SHARED:
                yield Use(path, entry.node, 0)
        elif kind == "transfers" and keys[:-1] == ["housekeeping", "archives", "transfers"]:
            if entry.key and entry.name == name:
                yield Use(path, entry.key, 0)
        elif text == name and kind in _kinds_named_at(keys):
            yield Use(path, entry.node, 0)
        elif kind == "transfers" and keys[0] in ("monitors", "addins") and keys[2:] == ["filter"]:
            yield from (Use(path, entry.node, each.start(2), True) for each in in_filter.finditer(str(text)))


def with_uses_renamed(document: Document, kind: str, old: str, new: str) -> Document:
    starts: dict[Node, set[int]] = {}  # several items may reach one node through an anchor
    for use in uses_of(document, kind, old):
        starts.setdefault(use.node, set()).add(use.start)
    splices = [
        (
            node.start,
            node.end,
            scalar(spliced(node.value, [(x, x + len(old), new) for x in found]), node.style),
        )
        for node, found in starts.items()
    ]
    return parse(spliced(document.text, splices)) if splices else document


def _kinds_named_at(keys: list[str]) -> tuple[str, ...]:
    if keys == ["content"] or (keys[0] == "groups" and len(keys) == 2):
        return NAMED_BY["members"]
    settings = (
        keys[4:] if keys[2:3] in (["tasks"], ["routes"]) else keys[2:]
    )  # without the names that people chose
    if keys[0].startswith("x-") or not settings or _FREE_KEYS.intersection(settings):
        return ()
    return NAMED_BY["transfer"] if settings == ["reply", "from"] else NAMED_BY.get(settings[-1], ())
