"""What an edit, or going back to a version, would make of the files. Nothing here writes."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ferrybus.config.loading import read_files
from ferrybus.foundation.config_bytes import as_proposed
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.settings import local_path
from ferrybus.foundation.vault import Vault
from ferrybus.service.editing.document import Document, KeyPath, decode
from ferrybus.service.editing.drafts import Drafting, Edit, file_for, revision_of
from ferrybus.service.editing.hiding import SecretKeys, exchanged
from ferrybus.service.editing.kinds import KINDS, SINGLE, title
from ferrybus.service.editing.snapshot import Changed, Snapshot
from ferrybus.service.editing.usage import uses_of, with_uses_renamed

_ABSENT = object()
_MOST_KEYS = 50  # in the record of an edit
_KEEP_A_POSITION = ("monitors", "addins")


@dataclass(frozen=True, repr=False)
class Proposal:
    changes: dict[str, bytes | None]  # by path; None removes the file
    summary: str
    record: dict[str, Any]  # for the event, so without values
    typed: dict[str, str] = field(default_factory=dict)  # secrets to encrypt
    item: tuple[str, Document, str, str] | None = None  # its path, the new text, its kind and its name
    notes: list[str] = field(default_factory=list)
    mistakes: list[tuple[str, int, str]] = field(default_factory=list)  # known without a check


def propose_edit(snapshot: Snapshot, keys: SecretKeys, edit: Edit) -> Proposal:
    kind, old, path = edit.kind, edit.name, file_for(snapshot, edit)
    original = snapshot.documents[path]
    if old and edit.revision not in (revision_of(original, kind, old), snapshot.revision(path)):
        raise Changed(title(kind, old))
    drafting = Drafting(snapshot, keys, kind, old, path)
    before, action = drafting.value, "created" if not old else "deleted" if edit.delete else "changed"
    if action == "deleted":
        drafting.delete()
    else:
        drafting.apply(edit)
    name, notes = drafting.name, []
    record: dict[str, Any] = {"action": action, "kind": kind, "name": name}
    summary = f"{action} {title(kind, name)}"
    if old and name != old:
        notes += _carry_state_over(snapshot, drafting, kind, old, before)
        record["former_name"], summary = old, f"renamed {title(kind, old)} to '{name}'"
    if action == "changed":
        paths = (".".join(map(str, each)) for each in _changed_keys(before, drafting.value, ()) if each)
        record["keys"] = [each for each in paths if not re.search("[:=]", each)][:_MOST_KEYS]  # as password:x
    result, typed = exchanged(drafting.document, original, keys)
    if any("${" in each or "{CP:" in each for each in typed.values()):
        notes.append(
            "A secret is encrypted exactly as typed. It is a reference only if that is all it holds."
        )
    if _lists_steps(drafting.value) and drafting.value.get("like") and not _lists_steps(before):
        notes.append("Its own steps replace any that its template has. They are not added to them.")
    if environment := snapshot.files.environment:
        notes += _on_environments(
            snapshot, environment, kind, old, record.get("keys", []), has_secrets=bool(typed)
        )
    documents = snapshot.documents | {path: result}
    if old and name != old:
        documents = {file: with_uses_renamed(each, kind, old, name) for file, each in documents.items()}
    changes = _changes(snapshot, documents)
    proposal = Proposal(changes, summary, record, typed, (path, documents[path], kind, name), notes)
    if action == "deleted":
        _name_users(proposal, snapshot, documents, kind, name)
    return proposal


def _lists_steps(value: Any) -> bool:
    return isinstance(value, dict) and "steps" in value


def _on_environments(
    snapshot: Snapshot, own: str, kind: str, name: str | None, changed: list[str], *, has_secrets: bool
) -> Iterator[str]:
    yield "This changes what all environments have in common."
    if has_secrets:
        yield f"The secret is encrypted for '{own}' alone. Set it for the others with `ferrybus secret set`."
    for path, document in snapshot.documents.items():
        for key in changed:
            node: Any = document.value
            for part in ("environments", own, kind, *([] if kind == SINGLE else [name]), *key.split(".")):
                node = node.get(part, _ABSENT) if isinstance(node, dict) else _ABSENT
            if node is not _ABSENT:
                yield f"'{own}' has its own {key} in {snapshot.name_of(path)}, and that goes on counting here."


def _carry_state_over(snapshot: Snapshot, drafting: Drafting, kind: str, old: str, before: Any) -> list[str]:
    """What is stored under the former name follows the item, or a note or a refusal says that it does not."""
    folder = snapshot.files.main.parent
    if kind == "connections" and any(each.startswith(f"{old}/") for each in Vault(folder, folder).names()):
        raise UsageError(
            f"name: encrypted/{old}/ holds this connection's own encrypted values, which are tied to its name. Make "
            "a connection with the new name, and set them with `ferrybus secret set KEY --connection NAME`."
        )
    if kind in _KEEP_A_POSITION:
        return [
            "Its position in the log belongs to its name. Under a new one it may repeat events or miss some."
        ]
    values = (drafting.value, before)
    if kind == "transfers" and all(isinstance(each, dict) and "id" not in each for each in values):
        drafting.write_value(drafting.value | {"id": old})
        return [f"'id: {old}' is added, so that the log still knows what it has sent."]
    return []


def _name_users(
    proposal: Proposal, snapshot: Snapshot, documents: Mapping[str, Document], kind: str, name: str
) -> None:
    for path, document in documents.items():
        for use in uses_of(document, kind, name):
            top, *rest = (each for each in use.path if isinstance(each, str))
            user = title(top, rest.pop(0)) if top in KINDS else f"'{top}' in {snapshot.name_of(path)}"
            where = f" in '{'.'.join(rest)}'" if rest else ""
            if use.is_in_filter:
                proposal.notes.append(f"The filter of {user} names it, and stays as it is.")
            else:
                proposal.mistakes.append((path, use.node.line, f"{user} uses it{where}. Change that first."))


def _changes(snapshot: Snapshot, documents: Mapping[str, Document]) -> dict[str, bytes | None]:
    changes: dict[str, bytes | None] = {}
    for path, document in documents.items():
        if document.text != snapshot.documents[path].text:
            mark, _, encoding = decode(snapshot.files.contents[path])
            changes[path] = (mark + document.text).encode(encoding)
    return changes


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


def _on_disk(path: str, size: int) -> bytes | None:
    return Path(path).read_bytes() if os.path.isfile(path) and os.path.getsize(path) == size else None


def _changed_keys(old: Any, new: Any, path: KeyPath) -> Iterator[KeyPath]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _changed_keys(old.get(key), new.get(key), (*path, key))
    elif old != new:
        yield path
