"""Two environments may use one place only if one says so. Else a forgotten override would reach the live system.

Places are compared as they are written, since the variables and secrets of another environment are not at hand.
"""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from ferrybus.config.files import texts_in
from ferrybus.config.layers.items import LayeredItems
from ferrybus.config.layers.merging import Overlay, merged
from ferrybus.foundation.environment import VARIABLE
from ferrybus.foundation.errors import Position, Problem, suggest
from ferrybus.foundation.settings import local_path
from ferrybus.foundation.yaml_file import NULL, Section

_USERS = ("transfers", "routines", "addins", "inputs")
MAY_BE_SHARED = ("connections", *_USERS)
# What tells one system from another. A timeout or a password does not.
_ADDRESS = frozenset(
    {"host", "port", "user", "share", "url", "bucket", "account", "container", "connection_string"}
    | {"namespace", "queue", "topic", "subscription", "database", "to", "folder", "group", "smtp"}
)
_LOCAL_TYPES = ("file", "backup", "jsonl")
_FOLDERS = ("path", "move_to", "reject_to")
_FROM_THE_MACHINE = re.compile(r"\$\{|\{ECP:")
_OWN_NAME = re.compile(rf"\$\{{{VARIABLE}(:-[^}}]*)?\}}")
_WITH_DEFAULT = re.compile(r"\$\{\w+:-([^}]*)\}")  # which is what a machine without the variable gets


class _Use(NamedTuple):
    place: tuple[str, str]  # the system, and the folder on it
    is_the_machines: bool  # it hangs on a variable, a secret or the configuration's own folder
    kind: str
    item: str
    is_disabled: bool
    connection: str
    position: Position


def shared_places(
    own: LayeredItems, overlays: Mapping[str, Overlay], top: Section, folder: Path
) -> Iterator[Problem]:
    """`top` has the main file's `state` and `mailboxes`, as they stand outside `environments`."""
    if (overlay := own.overlay) is None:
        return
    names = [name for kind in MAY_BE_SHARED for name in own.written[kind]]
    names += _accounts(top, overlay)
    for pattern, position in overlay.shares.items():
        if not any(fnmatchcase(name, pattern) for name in names):
            yield Problem(position, f"shares: nothing is called '{pattern}'. {suggest(pattern, names)[:200]}")
    found = _Places(own, overlay, top, folder).all()
    uses = [each for each in found if not each.is_disabled]
    for other in (each for each in overlays.values() if each is not overlay):
        theirs = _places_of(other, own.written, top, folder)
        # One state folder refuses a second environment, so these two cannot run in the same surroundings.
        are_apart = _state(top, overlay) == _state(top, other)
        allowed = [*overlay.shares, *other.shares]
        for use in uses:
            if (
                use.place in theirs
                and not (use.is_the_machines and are_apart)
                and not any(
                    fnmatchcase(name, each) for name in (use.item, use.connection) for each in allowed
                )
            ):
                yield Problem(use.position, _explain(use, overlay.name, other.name))


def _places_of(
    overlay: Overlay, written: Mapping[str, Section], top: Section, folder: Path
) -> set[tuple[str, str]]:
    """Also where it does not run the item: a feed on trial is off in the live system, and still has its address."""
    removed = {
        (kind, name)
        for kind, items in overlay.items.items()
        for name in items
        if kind in _USERS and items[name] is NULL
    }
    kept = {
        kind: items.split({name for name in items if (kind, name) not in removed})[0]
        for kind, items in overlay.items.items()
    }
    uses = _Places(LayeredItems(written, replace(overlay, items=kept)), overlay, top, folder).all()
    # An item with an address of its own takes that along when it is removed.
    return {each.place for each in uses if each.connection or (each.kind, each.item) not in removed}


def _explain(use: _Use, one: str, other: str) -> str:
    what = f"the connection '{use.connection}' leads to" if use.connection else "this is"
    name = f"'{use.connection}'" if use.connection else "its item's name"
    return (
        f"{what} the same place in the environments '{one}' and '{other}'. Give it another in one of them. "
        f"If both are meant to use it, add {name} to 'shares' in one."
    )


def _state(top: Section, overlay: Overlay) -> str:
    return _written(merged(top, overlay.top).get("state", ""), overlay.name)


def _accounts(top: Section, overlay: Overlay) -> Section:
    mailboxes = merged(top, overlay.top).get("mailboxes")
    accounts = mailboxes.get("accounts") if isinstance(mailboxes, Section) else None
    return accounts if isinstance(accounts, Section) else Section(top.position)


def _written(node: Any, environment: str) -> str:
    texts = (str(getattr(text, "written", text)) for _, text in texts_in(node))
    return _WITH_DEFAULT.sub(r"\1", _OWN_NAME.sub(lambda _: environment, "\n".join(texts)))


class _Places:
    def __init__(self, items: LayeredItems, overlay: Overlay, top: Section, folder: Path) -> None:
        self._items = items.by_kind | {"accounts": _accounts(top, overlay)}
        self._environment, self._folder = overlay.name, folder

    def all(self) -> Iterator[_Use]:
        for kind in _USERS:
            for name, item in self._items[kind].items():
                if isinstance(item, Section):
                    for section in _sections_with_places(item):
                        for connection in self._connections(section):
                            yield from self._uses(kind, name, section, connection)
        for name, account in self._items["accounts"].items():
            for key in account.keys() & {"in", "out"} if isinstance(account, Section) else ():
                side = Section(position := account.where(key))
                side.put("type", "file", position)
                side.put("path", account[key], position)
                yield from self._uses("accounts", name, side, "")

    def _connections(self, section: Section) -> list[str]:
        name = section.get("connection", "")
        group = self._items["groups"].get(name) if isinstance(name, str) else None
        members = group.get("members") if isinstance(group, Section) else group
        return [each for _, each in texts_in(members or name) if isinstance(each, str)]

    def _uses(self, kind: str, item: str, section: Section, name: str) -> Iterator[_Use]:
        connections = self._items["connections"]
        connection = connections.get(name) if name else Section(section.position)
        if not isinstance(connection, Section):
            return
        whole = section.over(connection)
        keys = sorted(_ADDRESS & whole.keys())
        is_local = (connection.get("type") or section.get("type")) in _LOCAL_TYPES
        if not (
            keys or is_local
        ):  # a plug-in, whose keys could mean anything; or a task that only reads data
            keys = sorted(whole.keys() - {"connection", "path"})
        system = "\n".join(f"{key}={self._text(whole[key])}" for key in keys)
        after = section.get("after")
        holders = [section, after] if isinstance(after, Section) else [section]
        paths = [(each[key], each.where(key)) for each in holders for key in _FOLDERS if key in each]
        for path, position in paths if "path" in section else [("", section.position), *paths]:
            folder = posixpath.join(self._text(connection.get("path", "")), self._text(path))
            folder = posixpath.normpath(re.sub("(?i)%TransferName%", lambda _: item, folder))
            data = self._data(connection, system + folder)
            yield _Use(
                (system + data, local_path(folder, self._folder) if is_local else folder),
                bool(_FROM_THE_MACHINE.search(system + folder)) or (is_local and not os.path.isabs(folder)),
                kind,
                item,
                _is_disabled(self._items[kind][item]),
                name,
                connections.where(name) if name else position,
            )

    def _data(self, connection: Section, text: str) -> str:
        """Those of its values that `text` may read. Where that cannot be told, all of them."""
        uses = re.findall(r"\{CP:([^{}]*)\}", text)
        if not uses:
            return ""
        words = set(re.findall(r"[\w-]+", " ".join(uses)))
        named = [value for key, value in texts_in(connection.get("data")) if key in words]
        return self._text(named or [connection.get("data"), connection.get("data_file")])

    def _text(self, node: Any) -> str:
        return _written(node, self._environment)


def _is_disabled(item: Section) -> bool:
    return str(item.get("enabled")).lower() in ("false", "no", "off")


def _sections_with_places(section: Section) -> Iterator[Section]:
    """Of a transfer, a route, a routine, a task, an addin or an input."""
    if "connection" in section or ("type" in section and (_ADDRESS | {"path"}) & section.keys()):
        yield section
    for key in ("source", "destination"):
        if isinstance(side := section.get(key), Section):
            yield side
    steps = section.get("steps")
    for step in steps if isinstance(steps, list) else ():
        if isinstance(step, Section) and step.get("type") == "backup":
            yield step.split({"type", "path"})[0]
    for key in ("routes", "tasks"):
        inner = section.get(key)
        for each in inner.values() if isinstance(inner, Section) else ():
            if isinstance(each, Section):
                yield from _sections_with_places(each)
