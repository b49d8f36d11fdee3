"""The files that make up a configuration: what they held when it was read, and whether that has changed."""

import fnmatch
import glob
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

from ferrybus.foundation.config_bytes import proposed
from ferrybus.foundation.environment import chosen_environment
from ferrybus.foundation.references import Resolved, Unresolved, file_path
from ferrybus.foundation.settings import local_path

PLUGINS = "plugins/**/*.py"
ENCRYPTED = "encrypted/**/*.ecp"
FILE_KEYS = (
    "data_file",
    "body_file",
    "sql_file",
    "stylesheet",
    "xsd",
    "recipients",
    "signers",
    "public_keys",
)
_MOST_BYTES = 64 * 2**20  # far more than a sound one holds
_FILE_REFERENCE = re.compile(r"\$\{(file:[^}]+)\}")
_INCLUDES = {  # the elements that name a further file, and their attribute
    "stylesheet": ("{http://www.w3.org/1999/XSL/Transform}*", "href"),
    "xsd": ("{http://www.w3.org/2001/XMLSchema}*", "schemaLocation"),
}


@dataclass
class ConfigFiles:
    """Filled while a configuration is read, as far as that gets. Paths are absolute."""

    main: Path
    contents: dict[str, bytes] = field(default_factory=dict, repr=False)
    values: dict[str, bytes] = field(default_factory=dict, repr=False)  # `${file:...}`: no part of a version
    globs: dict[str, list[str]] = field(default_factory=dict)
    unread: set[str] = field(default_factory=set)
    environment: str | None = field(default_factory=chosen_environment)  # no part of a version either

    @property
    def version(self) -> str:
        digest = hashlib.sha256()
        for name, content in sorted(self.by_relative_name().items()):
            digest.update(os.fsencode(name) + b"\0" + hashlib.sha256(content).digest())
        return digest.hexdigest()[:12]

    def by_relative_name(self) -> dict[str, bytes]:
        return {os.path.relpath(path, self.main.parent): content for path, content in self.contents.items()}

    @property
    def yaml_paths(self) -> list[str]:
        """The main file, and those that `include` found."""
        found = (
            path for each in self.globs if each not in (PLUGINS, ENCRYPTED) for path in self.matching(each)
        )
        return [path for path in dict.fromkeys([str(self.main), *found]) if path in self.contents]

    def find(self, pattern: str) -> list[str]:
        self.globs[pattern] = self._matches(pattern)
        return self.globs[pattern]

    def matching(self, pattern: str) -> dict[str, bytes | None]:
        paths = (local_path(name, self.main.parent) for name in self.globs.get(pattern, ()))
        return {path: self.contents.get(path) for path in paths}

    def add_beside(self) -> None:
        """Plug-ins and encrypted values, which a configuration does not name by their paths."""
        for name in (*self.find(PLUGINS), *self.find(ENCRYPTED)):
            self._add(local_path(name, self.main.parent), self.contents)

    def add_named_in(self, node: object) -> None:
        for key, text in texts_in(node):
            written = text.written if isinstance(text, Resolved | Unresolved) else ""
            for inside in _FILE_REFERENCE.findall(written):
                self._add(str(file_path(inside, self.main.parent)), self.values)
            if isinstance(text, str):
                self.named_by(key, text)

    def named_by(self, key: str, text: str) -> dict[str, bytes]:
        """The file behind one setting, if it is part of the configuration; a stylesheet or XSD with its includes."""
        found: dict[str, bytes] = {}
        waiting = [local_path(text, self.main.parent)] if key in FILE_KEYS else []
        while waiting:
            if (path := waiting.pop()) not in found and (content := self._add(path, self.contents)):
                found[path] = content
                waiting += _included(path, content, *_INCLUDES[key]) if key in _INCLUDES else ()
        return found

    def stamp(self) -> object:
        """Differs once a file has been written, added or removed."""
        paths = {str(self.main), *self.contents, *self.values, *self.unread}
        paths |= {local_path(name, self.main.parent) for each in self.globs for name in self._matches(each)}
        stamps = {}
        for path in paths:
            with suppress(OSError, ValueError):
                status = os.stat(path)
                stamps[path] = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return stamps

    def is_on_disk(self) -> bool:
        """Whether reading it again would find the same."""
        expected = dict.fromkeys(self.unread) | self.values | self.contents
        return all(self._matches(each) == found for each, found in self.globs.items()) and all(
            _read(path) == content for path, content in expected.items()
        )

    def _matches(self, pattern: str) -> list[str]:
        folder = self.main.parent
        found = {
            local_path(name, folder): name for name in glob.glob(pattern, root_dir=folder, recursive=True)
        }
        for path, content in proposed().items():
            name = path if os.path.isabs(pattern) else os.path.relpath(path, folder)
            if content is None:
                found.pop(path, None)
            elif _would_match(Path(name).parts, Path(pattern).parts):
                found.setdefault(path, name)
        return sorted(found.values())

    def _add(self, path: str, kept: dict[str, bytes]) -> bytes | None:
        if path not in kept and path not in self.unread:
            if (content := _read(path)) is None:
                self.unread.add(path)
            else:
                kept[path] = content
        return kept.get(path)


def texts_in(node: object, key: str = "") -> Iterator[tuple[str, str | Unresolved]]:
    """Every scalar, with the key that it stands under."""
    if isinstance(node, dict):
        for name, value in node.items():
            yield from texts_in(value, name)
    elif isinstance(node, list):
        for value in node:
            yield from texts_in(value, key)
    elif isinstance(node, str | Unresolved):
        yield key, node


def _would_match(name: Sequence[str], pattern: Sequence[str]) -> bool:
    """What `glob` would say of a file that is not on the disk yet."""
    if not (name and pattern):
        return not (name or pattern)
    is_seen = pattern[0].startswith(".") or not name[0].startswith(".")
    if pattern[0] == "**":
        return _would_match(name, pattern[1:]) or (is_seen and _would_match(name[1:], pattern))
    return is_seen and fnmatch.fnmatchcase(name[0], pattern[0]) and _would_match(name[1:], pattern[1:])


def _included(path: str, content: bytes, tag: str, attribute: str) -> Iterator[str]:
    from ferrybus.foundation.xml import XmlError, parse_xml

    with suppress(XmlError, ValueError):  # the step reports what is wrong with it
        for child in parse_xml(content, url=Path(path).as_uri()).iterchildren(tag):
            if written := child.get(attribute, "").strip():
                target = urlsplit(urljoin(child.base or "", written.replace("\\", "/")))
                if target.scheme == "file":
                    yield os.path.normpath(unquote(target.path, errors="surrogateescape"))


def _read(path: str) -> bytes | None:
    """None for what is missing, or is no ordinary file: a pipe could be read only once."""
    if path in proposed():
        return proposed()[path]
    with suppress(OSError):
        if os.path.isfile(path):
            with Path(path).open("rb") as file:
                return file.read(_MOST_BYTES)
    return None
