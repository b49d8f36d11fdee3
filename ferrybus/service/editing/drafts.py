"""One item as a person sees and changes it: its revision, its value and YAML, and what they make of its file."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ferrybus.foundation.config_bytes import as_proposed
from ferrybus.foundation.errors import ConfigError, UsageError
from ferrybus.foundation.yaml_file import MAX_DEPTH, load_yaml
from ferrybus.service.editing.document import Document, Unreadable, walk
from ferrybus.service.editing.hiding import ItemNumbers, SecretKeys, with_stand_ins
from ferrybus.service.editing.kinds import SINGLE, Kind, noun
from ferrybus.service.editing.patching import text_of, with_text, with_value
from ferrybus.service.editing.snapshot import Snapshot
from ferrybus.transfer.settings import check_identifier


@dataclass(frozen=True, repr=False)
class Edit:
    kind: Kind
    revision: str = ""  # of the item or of its file, when it was read
    name: str | None = None  # None for a new item
    file: str | None = None  # for a new item
    new_name: str | None = None
    value: Any = None
    based_on: str | None = None  # YAML that `value` is written into, so that its comments stay
    yaml: str | None = None  # in place of the three above
    delete: bool = False


@dataclass(frozen=True, repr=False)
class Draft:
    name: str
    value: Any
    yaml: str


def revision_of(document: Document, kind: str, name: str) -> str:
    """It covers what the item takes from anchors, and nothing else of its file."""
    whole = json.dumps([text_of(document, kind, name), document.section(kind)[name]])
    return hashlib.sha256(whole.encode()).hexdigest()[:12]


def file_for(snapshot: Snapshot, edit: Edit) -> str:
    if edit.name:
        return snapshot.path_of(edit.kind, edit.name)
    known = {snapshot.name_of(path): path for path in snapshot.documents}
    if (name := edit.file or snapshot.files.main.name) not in known:
        raise UsageError(f"'{name}' is not one of the configuration's readable YAML files.")
    return known[name]


class Drafting:
    """The item's file with stand-ins for its passwords, and the item's name in it."""

    def __init__(self, snapshot: Snapshot, keys: SecretKeys, kind: str, name: str | None, path: str) -> None:
        self._snapshot, self._kind, self._old = snapshot, kind, name
        self.document, self.name = with_stand_ins(snapshot.documents[path], keys), name or ""
        self._numbers = ItemNumbers()
        if name:
            self._note_stand_ins()

    @property
    def value(self) -> Any:
        return self.document.section(self._kind).get(self.name)

    def shown(self) -> Draft:
        text = text_of(self.document, self._kind, self.name)
        return Draft(self.name, *self._numbers.outward([self.value, text]))

    def apply(self, edit: Edit) -> None:
        if edit.yaml is None and edit.value is None:
            raise UsageError("give 'value' or 'yaml', or 'delete' with a 'name'.")
        text = edit.based_on if edit.yaml is None else edit.yaml
        try:
            if text is not None:
                self._write_text(self._numbers.inward(text))
            if edit.yaml is None:
                self.write_value(self._numbers.inward(as_text(edit.value)), edit.new_name)
        except Unreadable:
            raise UsageError(
                f"this is not valid YAML. {_why_unreadable(text or '', self.document)}"
            ) from None

    def write_value(self, value: Any, name: str | None = None) -> None:
        name = SINGLE if self._kind == SINGLE else (name or self.name).strip()
        self._require_free(name)
        self.document, self.name = with_value(self.document, self._kind, self.name or None, name, value), name

    def delete(self) -> None:
        self.document = with_value(self.document, self._kind, self.name, None, None)

    def _write_text(self, text: str) -> None:
        self.document, self.name = with_text(self.document, self._kind, self._old, text)
        self._require_free(self.name)
        self._note_stand_ins()  # an alias may have brought more

    def _note_stand_ins(self) -> None:
        self._numbers.note([text_of(self.document, self._kind, self.name), self.value])

    def _require_free(self, name: str) -> None:
        if name != self._old:
            try:
                check_identifier(name)
            except ValueError as error:
                raise UsageError(f"name: {error}") from None
            if name in self._snapshot.items(self._kind):
                raise UsageError(f"name: there is a {noun(self._kind)} '{name}' already. Choose another.")


def draft_of(snapshot: Snapshot, keys: SecretKeys, edit: Edit) -> Draft:
    """Both views of what has been typed in one. Its settings are not checked."""
    drafting = Drafting(snapshot, keys, edit.kind, edit.name, file_for(snapshot, edit))
    drafting.apply(edit)
    return drafting.shown()


def as_text(value: Any, depth: int = 0) -> Any:
    """A client may send JSON's numbers and booleans. In a configuration they are text."""
    if depth > MAX_DEPTH - 2:
        raise UsageError("the value is nested too deep.")
    if isinstance(value, dict):
        return {key: as_text(each, depth + 1) for key, each in value.items()}
    if isinstance(value, list):
        return [as_text(each, depth + 1) for each in value]
    return value if value is None or isinstance(value, str) else str(value).lower()


def _why_unreadable(text: str, document: Document) -> str:
    """The item is read alone, after one line that stands for the anchors of its file."""
    entries = walk(document.root) if document.root else ()
    anchors = ", ".join(f"&{each.node.anchor} {{}}" for _, each in entries if each.node.anchor)
    try:
        with as_proposed({"item": f"x-anchors: [{anchors}]\n{text}".encode(errors="replace")}):
            load_yaml(Path("item"), Path(), [])
    except ConfigError as error:
        return f"Line {max(error.problems[-1].position.line - 1, 1)}: {error.problems[-1].message}"
    return "Check its indentation, and keep the anchors (&name) that other settings use."
