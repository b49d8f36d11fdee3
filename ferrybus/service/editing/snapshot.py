"""The configuration's files as they are on the disk now, which may be other than what is in force."""

import asyncio
import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from ferrybus.config.files import PLUGINS, ConfigFiles, texts_in
from ferrybus.config.loading import read_files
from ferrybus.config.model import Config
from ferrybus.foundation.errors import FerrybusError, UsageError, suggest
from ferrybus.service.editing.child import ask
from ferrybus.service.editing.document import Document, Unreadable, decode, parse
from ferrybus.service.editing.hiding import SecretKeys
from ferrybus.service.editing.kinds import noun


class Changed(FerrybusError):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what} has changed since it was read, so nothing was saved. Read it again.")


@dataclass(frozen=True)
class Snapshot:
    files: ConfigFiles
    in_force: Config | None  # if it is of these files; it spares parsing them for a list of names
    parsed: dict[bytes, Document] = field(repr=False)  # by content

    @cached_property
    def documents(self) -> dict[str, Document]:
        """By path, without those that are no YAML. Slow the first time."""
        for content in {self.files.contents[path] for path in self.files.yaml_paths} - self.parsed.keys():
            with suppress(Unreadable):
                self.parsed[content] = parse(decode(content)[1])
        contents = {path: self.files.contents[path] for path in self.files.yaml_paths}
        return {path: self.parsed[content] for path, content in contents.items() if content in self.parsed}

    def is_readable(self, path: str) -> bool:
        return self.in_force is not None or path in self.documents

    @cached_property
    def version(self) -> str:
        return self.files.version

    def name_of(self, path: str) -> str:
        return os.path.relpath(path, self.files.main.parent)

    def revision(self, path: str) -> str:
        return hashlib.sha256(self.files.contents[path]).hexdigest()[:12]

    def items(self, kind: str) -> dict[str, str]:
        """The path of the file that holds each."""
        config = self.in_force
        if config and config.layered:  # with those that this environment removes
            written = config.layered.written[kind]
            return {name: os.path.abspath(written.where(name).file) for name in written}
        return {name: path for path, each in self.documents.items() for name in each.section(kind)}

    def path_of(self, kind: str, name: str) -> str:
        if name not in (items := self.items(kind)):
            raise UsageError(f"there is no {noun(kind)} '{name}'. {suggest(name, list(items)[:2000])[:200]}")
        return items[name]


@dataclass(frozen=True)
class Knowledge:
    forms: dict[str, Any]
    keys: SecretKeys


class Snapshots:
    """Parsing and asking the plug-ins are slow, so both are done again only when the files have changed."""

    _described: ClassVar[tuple[object, dict[str, Any]] | None] = None  # like imports, one for the process

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._last: Snapshot | None = None
        self._known: tuple[Snapshot, Knowledge] | None = None

    async def take(self, config: Config) -> Snapshot:
        async with self._lock:
            self._last = await asyncio.to_thread(self._take, config)
            return self._last

    async def knowledge(self, snapshot: Snapshot) -> Knowledge:
        async with self._lock:
            if self._known and self._known[0] is snapshot:
                return self._known[1]
            named, types = await asyncio.to_thread(_types_in, snapshot)
            basis = named, snapshot.files.matching(PLUGINS)
            if not (described := self._described) or described[0] != basis:
                Snapshots._described = described = (
                    basis,
                    await ask("describe", snapshot.files.main.parent, named),
                )
            secret_keys = SecretKeys.of(described[1]["keys"], types)
            self._known = snapshot, Knowledge(described[1]["forms"] | {"connections": types}, secret_keys)
            return self._known[1]

    def _take(self, config: Config) -> Snapshot:
        last, files = self._last, config.as_read
        if files.main.is_file() and not files.is_on_disk():  # a pipe cannot be read again
            files = last.files if last and last.files.is_on_disk() else read_files(files.main)
        if last and last.files == files:
            return last
        contents = set(files.contents.values())
        parsed = {
            content: each
            for content, each in dict(last.parsed if last else {}).items()
            if content in contents
        }
        snapshot = Snapshot(files, config if files is config.as_read else None, parsed)
        snapshot.is_readable(str(files.main))  # whatever must be parsed is, here and not on the event loop
        return snapshot


def _types_in(snapshot: Snapshot) -> tuple[list[str], dict[str, str]]:
    """The `module:Class` types, and the type of each connection."""
    documents = snapshot.documents.values()
    named = {str(text) for each in documents for key, text in texts_in(each.value) if key == "type"}
    points = {name: value for each in documents for name, value in each.section("connections").items()}
    types = {name: str(value.get("type")) for name, value in points.items() if isinstance(value, dict)}
    return sorted(name for name in named if ":" in name), types
