"""The places that an environment reads, writes or sends to.

They are taken from the text, since the variables and secrets of another environment are not at hand.
"""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ferrybus.config.files import texts_in
from ferrybus.foundation.environment import VARIABLE
from ferrybus.foundation.errors import Position
from ferrybus.foundation.settings import local_path
from ferrybus.foundation.yaml_file import Section

USERS = ("transfers", "routines", "addins", "inputs", "monitors")
# What tells one system from another. A timeout or a password does not.
_ADDRESS = frozenset(
    {"host", "port", "user", "share", "url", "bucket", "account", "container", "connection_string"}
    | {"namespace", "queue", "topic", "subscription", "database", "folder", "group"}
)
_RECIPIENTS = ("to", "notify", "heartbeat")  # each is a place, whichever server carries the message
_USUAL_PORTS = frozenset({"21", "22", "80", "143", "443", "445", "990", "993", "5432", "9092"})
_LOCAL_TYPES = ("file", "backup", "jsonl")
_FOLDERS = ("path", "move_to", "reject_to", "temp_path")
_VARIABLE = re.compile(r"\$\{")
_OWN_NAME = re.compile(rf"\$\{{{VARIABLE}(:-[^}}]*)?\}}|(?=\{{ECP:)")  # each has its own encrypted values
_WITH_DEFAULT = re.compile(r"\$\{\w+:-([^}]*)\}")  # which is what a machine without the variable gets


class Place(NamedTuple):
    system: str  # empty for this machine's folders
    folder: str = ""

    def above(self) -> Iterator["Place"]:
        folder = self.folder
        while folder not in ("", ".") and (parent := posixpath.dirname(folder) or ".") != folder:
            yield Place(self.system, folder := parent)


class Use(NamedTuple):
    place: Place
    position: Position
    is_the_machines: bool  # it hangs on a variable, or lies in the configuration's own folder
    with_subfolders: bool = False
    connection: str = ""


def as_written(node: Any, environment: str) -> str:
    texts = (str(getattr(text, "written", text)) for _, text in texts_in(node))
    return _WITH_DEFAULT.sub(r"\1", _OWN_NAME.sub(lambda _: environment, "\n".join(texts)))


class Addresses:
    """`items` and `top` have the environment laid in."""

    def __init__(self, items: Mapping[str, Section], top: Section, environment: str, folder: Path) -> None:
        self._items, self._top, self._environment, self._folder = items, top, environment, folder

    def by_item(self) -> dict[tuple[str, str], list[Use]]:
        """By kind and name. The main file's own settings are named by their keys."""
        found = {
            (kind, name): [use for each in _with_places(item) for use in self._of(each, name)]
            for kind in USERS
            for name, item in _mappings(self._items[kind])
        }
        for name, monitor in _mappings(self._items["monitors"]):
            if is_on(monitor, "to_owners"):
                owners = [each.get("owner") for _, each in _mappings(self._items["transfers"])]
                found["monitors", name] += self._recipients(owners, monitor.where("to_owners"))
        for name, account in _mappings(_within(self._top, "mailboxes", "accounts")):
            found["accounts", name] = [self._local(account, key) for key in ("in", "out") if key in account]
        backup, checkpoints = (
            _within(self._top, "housekeeping", "backup"),
            _within(self._top, "audit", "checkpoints"),
        )
        found["", "housekeeping"] = [self._local(backup, "path")] if "path" in backup else []
        found["", "audit"] = list(self._of(checkpoints, "", local="path" in checkpoints))
        # A log refuses a second environment by itself, but only once the first has used it.
        log = _normal(self._text(self._top.get("log")))
        found["", "log"] = [Use(Place(log), self._top.where("log"), False)] if log and "${" not in log else []
        return found

    def _of(self, section: Section, item: str, *, local: bool = False) -> Iterator[Use]:
        name = section.get("connection", "")
        group = self._items["groups"].get(name) if isinstance(name, str) else None
        members = group.get("members") if isinstance(group, Section) else group
        connections = self._items["connections"]
        for _, each in texts_in(members or name):
            if not each:
                yield from self._at(section, Section(section.position), item, local=local)
            elif isinstance(each, str) and isinstance(connection := connections.get(each), Section):
                for use in self._at(section, connection, item, local=False):
                    yield use._replace(connection=each, position=connections.where(each))

    def _at(self, section: Section, connection: Section, item: str, *, local: bool) -> Iterator[Use]:
        whole = section.over(connection)
        recipients = [key for key in _RECIPIENTS if key in whole]
        for key in recipients:
            yield from self._recipients(whole[key], whole.where(key), connection)
        local = local or whole.get("type") in _LOCAL_TYPES
        keys = _ADDRESS & whole.keys()
        if not (keys or local):
            if recipients or "type" not in whole:
                return
            keys = frozenset(whole.keys() - {"connection", "path"})  # a plug-in's keys could mean anything
        values = {key: _normal(self._text(whole[key]), key) for key in sorted(keys)}
        system = "\n".join(f"{key}={value}" for key, value in values.items() if value)
        base, is_deep = self._text(connection.get("path")), is_on(section, "subfolders")
        for path, position in self._folders(section):
            folder = re.sub("(?i)%TransferName%", lambda _: item, posixpath.join(base, path))
            use = self._use(system + self._data(connection, system + folder), folder, position, local=local)
            yield use._replace(with_subfolders=is_deep and position == section.where("path"))

    def _folders(self, section: Section) -> Iterator[tuple[str, Position]]:
        if "path" not in section:
            yield "", section.position
        for holder in (section, _within(section, "after")):
            yield from ((self._text(holder[key]), holder.where(key)) for key in _FOLDERS if key in holder)
        for file in self._text(section.get("files")).splitlines():
            if folder := posixpath.dirname(file):
                yield posixpath.join(self._text(section.get("path")), folder), section.where("files")

    def _local(self, section: Section, key: str) -> Use:
        return self._use("", self._text(section[key]), section.where(key), local=True)

    def _use(self, system: str, folder: str, position: Position, *, local: bool) -> Use:
        folder = posixpath.normpath(folder)
        is_the_machines = bool(_VARIABLE.search(system + folder))
        if local:
            is_the_machines |= not folder.startswith(("/", "~", "../")) and folder != ".."
            with suppress(ValueError):  # a name that no folder can have, which is reported as such
                folder = os.path.realpath(local_path(folder, self._folder))
        return Use(Place(system, folder), position, is_the_machines)

    def _recipients(self, node: Any, position: Position, connection: Section | None = None) -> Iterator[Use]:
        for each in dict.fromkeys(re.split("[\n,;]", self._text(node))):
            if address := each.rpartition("<")[2].strip(" >"):
                system = address.casefold() + self._data(connection or Section(position), address)
                yield Use(Place(system), position, bool(_VARIABLE.search(system)))

    def _data(self, connection: Section, text: str) -> str:
        """Those of its values that `text` may read. Where that cannot be told, all of them."""
        uses = re.findall(r"\{CP:([^{}]*)\}", text)
        if not uses:
            return ""
        words = set(re.findall(r"[\w-]+", " ".join(uses)))
        named = [value for key, value in texts_in(connection.get("data")) if key in words]
        return self._text(named or [connection.get("data"), connection.get("data_file")])

    def _text(self, node: Any) -> str:
        return as_written(node, self._environment)


def _normal(text: str, key: str = "") -> str:
    """One spelling for a server, and a URL without its password."""
    if key == "port":
        return "" if text in _USUAL_PORTS else text
    if key in ("host", "share"):
        return text.casefold().rstrip(".")
    with suppress(ValueError):
        if (url := urlsplit(text)).hostname:
            server = f"{_normal(url.hostname, 'host')}:{_normal(str(url.port or ''), 'port')}"
            return f"{url.username or ''}@{server}{url.path.rstrip('/')}?{url.query}"
    return text


def is_on(section: Section, key: str, *, by_default: bool = False) -> bool:
    return str(section.get(key, by_default)).lower() not in ("false", "no", "off")


def _within(section: Section, *keys: str) -> Section:
    for key in keys:
        section = inner if isinstance(inner := section.get(key), Section) else Section(section.position)
    return section


def _mappings(section: Section) -> Iterator[tuple[str, Section]]:
    return ((name, each) for name, each in section.items() if isinstance(each, Section))


def _with_places(section: Section) -> Iterator[Section]:
    """Of a transfer, a route, a routine, a task, an addin, an input or a monitor."""
    keys = section.keys()
    if keys & {"connection", *_RECIPIENTS} or ("type" in keys and keys & {*_ADDRESS, "path"}):
        yield section
    yield from (_within(section, key) for key in ("source", "destination") if key in keys)
    steps = section.get("steps")
    for step in steps if isinstance(steps, list) else ():
        if isinstance(step, Section) and step.get("type") in ("backup", "approve"):
            yield step
    for key in ("routes", "tasks"):
        for _, each in _mappings(_within(section, key)):
            yield from _with_places(each)
