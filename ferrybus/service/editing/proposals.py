"""What an edit, or going back to a version, would make of the files. Nothing here writes."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ferrybus.foundation.config_bytes import as_proposed
from ferrybus.foundation.errors import ConfigError, UsageError
from ferrybus.foundation.settings import local_path
from ferrybus.foundation.yaml_file import MAX_DEPTH, load_yaml
from ferrybus.service.editing.document import Document, KeyPath, Unreadable, decode
from ferrybus.service.editing.hiding import SecretKeys, exchanged, with_stand_ins
from ferrybus.service.editing.patching import with_text, with_value
from ferrybus.service.editing.snapshot import Changed, Kind, Snapshot
from ferrybus.service.loading import read_files
from ferrybus.transfer.settings import check_identifier

_MOST_KEYS = 50  # in the record of an edit


@dataclass(frozen=True, repr=False)
class Edit:
    kind: Kind
    revision: str  # of the file, when it was read
    name: str | None = None  # None for a new item
    file: str | None = None  # for a new item
    new_name: str | None = None
    value: Any = None
    yaml: str | None = None  # in place of `new_name` and `value`
    delete: bool = False


@dataclass(frozen=True, repr=False)
class Proposal:
    changes: dict[str, bytes | None]  # by path; None removes the file
    summary: str
    record: dict[str, Any]  # for the event, so without values
    typed: dict[str, str] = field(default_factory=dict)  # secrets to encrypt
    item: tuple[str, Document, str, str] | None = None  # its path, the new text, its kind and its name
    notes: list[str] = field(default_factory=list)


def propose_edit(snapshot: Snapshot, keys: SecretKeys, edit: Edit) -> Proposal:
    kind, old, path = edit.kind, edit.name, _file_for(snapshot, edit)
    if edit.revision != snapshot.revision(path):
        raise Changed(snapshot.name_of(path))
    original = snapshot.documents[path]
    shown, name = with_stand_ins(original, keys), (edit.new_name or old or "").strip()
    try:
        if edit.delete and old:
            edited = with_value(shown, kind, old, None, None)
        elif edit.yaml is not None:
            edited, name = with_text(shown, kind, old, edit.yaml)
        elif edit.value is None:
            raise UsageError("give 'value' or 'yaml', or 'delete' with a 'name'.")
        else:
            _require_free(snapshot, kind, old, name)
            edited = with_value(shown, kind, old, name, as_text(edit.value))
        _require_free(snapshot, kind, old, name)
        result, typed = exchanged(edited, original, keys)
        mark, _, encoding = decode(snapshot.files.contents[path])
        content = (mark + result.text).encode(encoding)
    except (Unreadable, UnicodeEncodeError):
        raise UsageError(f"this is not valid YAML. {_why_unreadable(edit.yaml or '')}") from None
    action = "deleted" if edit.delete else "changed" if old else "created"
    record: dict[str, Any] = {"action": action, "kind": kind, "name": name}
    summary = f"{action} the {kind[:-1]} '{name}'"
    if old and not edit.delete:
        changed = _changed_keys(shown.section(kind)[old], edited.section(kind)[name], ())
        paths = (".".join(map(str, each)) for each in changed if each)
        record["keys"] = [each for each in paths if not re.search("[:=]", each)][:_MOST_KEYS]  # as password:x
        if name != old:
            record["former_name"], summary = old, f"renamed the {kind[:-1]} '{old}' to '{name}'"
    changes: dict[str, bytes | None] = {path: content} if content != snapshot.files.contents[path] else {}
    return Proposal(changes, summary, record, typed, (path, result, kind, name))


def propose_return(snapshot: Snapshot, version: str, stored: Mapping[str, bytes]) -> Proposal:
    files, folder = snapshot.files, snapshot.files.main.parent
    wanted = {local_path(name, folder): content for name, content in stored.items()}
    if str(files.main) not in wanted:
        raise UsageError(f"version {version} has no {files.main.name}: it is of another configuration.")
    changes: dict[str, bytes | None] = {}
    notes, own = [], set(files.yaml_paths)
    for path, content in wanted.items():
        name, exists = snapshot.name_of(path), os.path.lexists(path)
        if content == (files.contents.get(path) if path in files.contents else _on_disk(path, len(content))):
            continue
        if exists and path.endswith(".ecp"):
            notes.append(f"{name} has been set or encrypted anew since. It keeps its present value.")
        elif path not in own and not Path(path).resolve().is_relative_to(folder.resolve()):
            raise UsageError(
                f"{name} differs, and is outside the configuration's folder. Put it back yourself."
            )
        elif exists and path not in files.contents:
            raise UsageError(f"{name} differs, and is no part of the configuration now. Move it away first.")
        else:
            changes[path] = content
    with as_proposed(changes):
        added = [path for path in read_files(files.main).yaml_paths if path not in wanted]
    for path in added:
        if path not in own:
            raise UsageError(f"that version would also include {snapshot.name_of(path)}. Move it away first.")
        changes[path] = None
        notes.append(
            f"{snapshot.name_of(path)} was added since, and is removed. The present version keeps it."
        )
    record = {"action": "restored", "version": version}
    return Proposal(changes, f"went back to version {version}", record, notes=notes)


def as_text(value: Any, depth: int = 0) -> Any:
    """A client may send JSON's numbers and booleans. In a configuration they are text."""
    if depth > MAX_DEPTH - 2:
        raise UsageError("the value is nested too deep.")
    if isinstance(value, dict):
        return {key: as_text(each, depth + 1) for key, each in value.items()}
    if isinstance(value, list):
        return [as_text(each, depth + 1) for each in value]
    return value if value is None or isinstance(value, str) else str(value).lower()


def _file_for(snapshot: Snapshot, edit: Edit) -> str:
    if edit.name:
        return snapshot.path_of(edit.kind, edit.name)
    known = {snapshot.name_of(path): path for path in snapshot.documents}
    if (name := edit.file or snapshot.files.main.name) not in known:
        raise UsageError(f"'{name}' is not one of the configuration's readable YAML files.")
    return known[name]


def _require_free(snapshot: Snapshot, kind: str, old: str | None, name: str) -> None:
    if name != old:
        try:
            check_identifier(name)
        except ValueError as error:
            raise UsageError(f"name: {error}") from None
        if name in snapshot.items(kind):
            raise UsageError(f"name: there is a {kind[:-1]} '{name}' already. Choose another.")


def _why_unreadable(text: str) -> str:
    try:
        with as_proposed({"item": text.encode(errors="replace")}):
            load_yaml(Path("item"), Path(), [])
    except ConfigError as error:
        return f"Line {error.problems[-1].position.line}: {error.problems[-1].message}"
    return "Check its indentation, and keep the anchors (&name) that other settings use."


def _on_disk(path: str, size: int) -> bytes | None:
    return Path(path).read_bytes() if os.path.isfile(path) and os.path.getsize(path) == size else None


def _changed_keys(old: Any, new: Any, path: KeyPath) -> Iterator[KeyPath]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _changed_keys(old.get(key), new.get(key), (*path, key))
    elif old != new:
        yield path
