"""Keeping passwords out of sight: numbered stand-ins go out, and are exchanged again when an edit comes back.

It goes by keys and not by validated settings, so that it also works on a file with mistakes and on an old version.
"""

import json
import re
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, Self

from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.references import is_bare_reference
from ferrybus.foundation.vault import KEY_NAME
from ferrybus.service.editing.document import MERGE, Document, KeyPath, Node, parse, spliced, walk
from ferrybus.service.editing.writing import scalar

STARS = "••••••••"
_STAND_IN = re.compile(r"•••(\d{1,9})•••")
_UNKNOWN = "0"  # stands for nothing, so it cannot be saved
_WORDS = r"passw|passphrase|pwd|secret|token|credential|authorization|(?:api|access|account|private)[_-]?key"
_TELLING_NAME = re.compile(rf"(?i){_WORDS}|(?:^|[_-])(?:pass|pw)$")
_IN_ADDRESS = r"""://[^\s/:@]{0,200}:(?![${])([^\s/'"\\]{1,500})@"""
_IN_TEXT = re.compile(rf"""(?i){_IN_ADDRESS}|(?:{_WORDS})\w{{0,30}}(?::-?+|=)(?![${{%])([^\s'"\\,;}}]+)""")
_IN_COMMENT = re.compile(
    rf"""(?i){_IN_ADDRESS}|(?:(?:{_WORDS}|connection_string|notify|heartbeat)\w{{0,30}}[ \t]*[:=]"""
    r"""|#[ \t]*-(?=[ \t]*["']?\w{1,30}://))[ \t]*+"""  # or an item of `notify`
    r"""(?!["']?(?:\$\{\w+\}|\{E?CP:))([^\r\n]+)"""
)
_COMMENT = re.compile(r"#[^\r\n]*")
_POINTER = re.compile(rf"\{{ECP:{KEY_NAME}\}}|\{{CP:[^}}]+\}}")
_WITH_DEFAULT = re.compile(r"\$\{[A-Z_][A-Z\d_]*:-[^}]*\}")
_NAMED = (
    "connections",
    "groups",
    "transfers",
    "templates",
    "calendars",
    "routines",
    "addins",
    "inputs",
    "monitors",
    "teams",
    "environments",
)
_MAY_BE_ENCRYPTED = ("env", "parameters")


@dataclass(frozen=True, eq=False)
class SecretKeys:
    secret: frozenset[str]  # in any settings model
    open_by_type: Mapping[str, frozenset[str]]  # `account` is a secret for FTP, and a name for Azure
    open: frozenset[str]
    connection_types: Mapping[str, str]

    @classmethod
    def of(cls, described: Mapping[str, Any], connection_types: Mapping[str, str]) -> Self:
        """From what `describe_keys` gives."""
        by_type = {name: frozenset(each) for name, each in described["open_by_type"].items()}
        return cls(frozenset(described["secret"]), by_type, frozenset(described["open"]), connection_types)

    def are_open_in(self, mapping: Mapping[str, Any]) -> frozenset[str]:
        kind = mapping.get("type") or self.connection_types.get(str(mapping.get("connection")))
        return self.open_by_type.get(str(kind), frozenset())


@dataclass(frozen=True)
class Hidden:
    start: int
    end: int
    node: Node | None = None  # None for a part of a text or a comment
    key: str = ""  # set if the setting takes an encrypted value


class ItemNumbers:
    """People see an item's stand-ins counted from 1, so that a change elsewhere in the file shifts none."""

    def __init__(self) -> None:
        self._shown: dict[str, str] = {}  # by the number in the file

    def note(self, value: Any) -> None:
        for number in _STAND_IN.findall(json.dumps(value, ensure_ascii=False)):
            if number != _UNKNOWN:
                self._shown.setdefault(number, str(len(self._shown) + 1))

    def outward(self, value: Any) -> Any:
        return _renumbered(value, self._shown)

    def inward(self, value: Any) -> Any:
        return _renumbered(value, {shown: number for number, shown in self._shown.items()})


def _renumbered(value: Any, numbers: Mapping[str, str]) -> Any:
    text = json.dumps(value, ensure_ascii=False)
    return json.loads(_STAND_IN.sub(lambda found: f"•••{numbers.get(found[1], _UNKNOWN)}•••", text))


@lru_cache(maxsize=8)
def find_hidden(document: Document, keys: SecretKeys) -> list[Hidden]:
    text, root = document.text, document.root
    whole: dict[Node, str] = {}
    for node, key in _secret_values(root, (), keys) if root else ():
        whole[node] = whole.get(node) or key
    entries = list(walk(root)) if root else []
    used = {entry.node.target for _, entry in entries}
    for path, entry in entries:  # such as a password that nothing uses any more
        if entry.node.anchor and entry.node not in used and str(path[0]).startswith("x-"):
            whole |= {entry.node: ""} if entry.node.kind == "text" else {}
    nodes = [node for _, entry in entries for node in (entry.key, entry.node) if node and node.kind == "text"]
    found, done, lacks_value = [], 0, False
    for node in [*nodes, Node("text", len(text), len(text), 0, in_flow=False)]:
        for comment in _COMMENT.finditer(text, done, node.start):
            if lacks_value and not text[done : comment.start()].strip(" "):  # a password that starts with #
                found.append(Hidden(comment.start() + 1, comment.end()))
            else:
                found += _parts(_IN_COMMENT, text, *comment.span())
        done, lacks_value = node.end, node in whole and node.value is None
        if node not in whole:
            found += _parts(_IN_TEXT, text, node.start, node.end)
        elif node.value and not (is_bare_reference(node.value) or _POINTER.fullmatch(node.value)):
            found.append(Hidden(node.start, node.end, node, whole[node]))
    return found


def with_stand_ins(document: Document, keys: SecretKeys) -> Document:
    found = find_hidden(document, keys)
    splices = [(each.start, each.end, f"•••{number}•••") for number, each in enumerate(found, 1)]
    return parse(spliced(document.text, splices)) if found else document


def starred(document: Document, keys: SecretKeys) -> str:
    return spliced(document.text, [(each.start, each.end, STARS) for each in find_hidden(document, keys)])


def hidden_values(document: Document, keys: SecretKeys) -> set[str]:
    found = find_hidden(document, keys)
    return {each.node.value if each.node else document.text[each.start : each.end] for each in found}


def exchanged(edited: Document, original: Document, keys: SecretKeys) -> tuple[Document, dict[str, str]]:
    """The text to save, and the newly typed secrets by the names that it gives them.

    Each name is new, so no version that exists can be using it. Only a whole value is a reference, since a
    password may hold anything.
    """
    before = dict(enumerate(find_hidden(original, keys), 1))
    splices, typed, placed = [], {}, 0
    for each in find_hidden(edited, keys):
        text = each.node.value if each.node else edited.text[each.start : each.end]
        if (stand_in := _STAND_IN.fullmatch(text)) and (old := before.get(int(stand_in[1]))):
            written = original.text[old.start : old.end]
            if each.node and old.node:
                is_in_place = (each.node.in_flow, _margin(edited, each)) == (
                    old.node.in_flow,
                    _margin(original, old),
                )
                written = written if is_in_place else scalar(old.node.value)
            elif each.node or old.node:
                continue
            splices.append((each.start, each.end, written))
            placed += 1
        elif each.key and not _WITH_DEFAULT.fullmatch(text):
            name = f"{re.sub(r'[^A-Za-z0-9]', '_', each.key)[:40]}-{secrets.token_hex(5)}"
            typed[name] = text
            splices.append((each.start, each.end, f'"{{ECP:{name}}}"'))
    if placed != len(_STAND_IN.findall(edited.text)):
        raise UsageError("a hidden value (•••) was changed, or moved to where it would show. Type it anew.")
    return parse(spliced(edited.text, splices)), typed


def _margin(document: Document, hidden: Hidden) -> int:
    line = document.text[document.line_start(hidden.start) : hidden.start]
    return len(line) - len(line.lstrip(" -"))


def _parts(pattern: re.Pattern[str], text: str, start: int, end: int) -> list[Hidden]:
    return [Hidden(*each.span(each.lastindex or 0)) for each in pattern.finditer(text, start, end)]


def _secret_values(node: Node, path: KeyPath, keys: SecretKeys) -> Iterator[tuple[Node, str]]:
    node = node.target or node
    if len(path) == 2 and path[0] == "environments":
        path = ()  # it has the form of a file
    open_here = keys.are_open_in(node.value) if node.kind == "mapping" else frozenset()
    holds_names = path[-1:] in (("tasks",), ("after",)) or (len(path) == 1 and path[0] in _NAMED)
    for index, entry in enumerate(node.entries):
        key, value = entry.name, entry.node.target or entry.node
        is_named_part = path[:1] in (("transfers",), ("templates",)) and (
            path[-2:] == ("when", "value")
            or path[-1] == "reply"
            or path[-3::2] == ("reply", "value")
            or (path[-1] in ("routes", "values") and value.kind == "mapping")
        )
        is_setting = key and not (holds_names or is_named_part) and key not in open_here
        if is_setting and key.lower() in keys.secret:
            takes_encrypted = key in keys.secret and "data" not in path[2:3]
            yield from ((each, key if takes_encrypted else "") for each in _texts(value))
        elif is_setting and value.kind == "text" and key not in keys.open and _sounds_secret(key):
            yield value, key if path and path[-1] in _MAY_BE_ENCRYPTED else ""
        else:
            yield from _secret_values(value, path if key == MERGE else (*path, key or index), keys)


def _texts(node: Node) -> Iterator[Node]:
    node = node.target or node
    if node.kind == "text":
        yield node
    for entry in node.entries:
        yield from _texts(entry.node)


@lru_cache(maxsize=4096)
def _sounds_secret(key: str) -> bool:
    misspelt = (
        "password",
        "passphrase",
        "connection_string",
        "account_key",
        "client_secret",
        "notify",
        "heartbeat",
    )
    return bool(_TELLING_NAME.search(key) or get_close_matches(key.lower(), misspelt, cutoff=0.8))
