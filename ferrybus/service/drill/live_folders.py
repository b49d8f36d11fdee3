"""Keeping a drill away from every folder that real files pass through, however either is spelt."""

import os
import posixpath
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from ferrybus.config.checks.places import example_macros
from ferrybus.config.model import Config
from ferrybus.endpoints import Entry
from ferrybus.endpoints.connection import Connection
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.names import folder_of
from ferrybus.service.drill.scratch import Scratch, unless_refused
from ferrybus.transfer.definition import Side, Transfer

LOCAL = "file://"
_LOOPBACK = {"localhost", "127.0.0.1", "::1"}
_MOST_LEVELS = 8  # how far up the server is asked for the scratch folder's real parents


@dataclass(frozen=True)
class LiveFolder:
    address: str
    path: str
    role: str

    def refusal(self, scratch: Scratch, relation: str) -> UsageError:
        return UsageError(
            f"the scratch folder {scratch.connection.show(scratch.folder)} {relation} {self.path}, "
            f"{self.role}. Choose a folder that is apart from every live one."
        )


def live_folders(config: Config) -> list[LiveFolder]:
    folders = [LiveFolder(LOCAL, str(config.state), "the state folder")]
    if content := config.home.content:
        store = content.connect()
        folders.append(LiveFolder(store.address, store.endpoint.absolute(content.base), "the content store"))
    for name in config.transfers:
        for part in config.parts(name):
            folders += _folders_of(part)
    return list({(each.address, each.path): each for each in reversed(folders)}.values())


def _folders_of(transfer: Transfer) -> Iterator[LiveFolder]:
    source, settings = transfer.source, transfer.source.settings
    named = [*(settings.files or ()), *filter(None, [settings.after.rename_to])]
    patterns: list[tuple[Side, str | None]] = [
        (source, each) for each in (settings.path, settings.after.move_to, settings.reject_to)
    ]
    patterns += [(source, folder_of(posixpath.join(settings.path, each))) for each in named]
    for each in transfer.destinations.values():
        patterns += [(each, each.settings.path), (each, each.settings.temp_path)]
    role = f"a live folder of '{transfer.name}'"
    for side, pattern in patterns:
        if pattern and side.has_folders:
            yield LiveFolder(side.connection.address, side.locate_fixed(pattern), role)
    for step in transfer.all_steps:
        yield from (
            LiveFolder(LOCAL, str(each), role) for each in step.local_folders(example_macros(transfer))
        )


def refuse_by_spelling(scratch: Scratch, folders: Sequence[LiveFolder]) -> None:
    """Needs no login. Letter case is ignored, because the server may ignore it."""
    address = scratch.connection.address
    for live in folders:
        if _account(live.address) == _account(address):
            on_this_machine = address == LOCAL
        elif _is_here(address, scratch.folder) and _is_here(live.address, live.path):
            on_this_machine = True
        else:
            continue
        ours, theirs = (
            os.path.realpath(each) if on_this_machine else each for each in (scratch.folder, live.path)
        )
        if relation := _relation(ours, theirs):
            raise live.refusal(scratch, relation)


def _relation(scratch: str, live: str) -> str | None:
    ours, theirs = (_parts(unicodedata.normalize("NFC", each).casefold()) for each in (scratch, live))
    if posixpath.isabs(scratch) == posixpath.isabs(live):
        if not _overlap(ours, theirs):
            return None
        return "is" if ours == theirs else "lies inside" if len(ours) > len(theirs) else "lies above"
    # The home folder is not known, so it may end anywhere in the absolute path.
    full, relative = (ours, theirs) if posixpath.isabs(scratch) else (theirs, ours)
    relative = [part for part in relative if part != ".."]
    if not full or (relative and any(_overlap(full[start:], relative) for start in range(len(full)))):
        return "may be, or lie inside or above,"
    return None


async def refuse_by_looks(
    scratch: Scratch, folders: Sequence[LiveFolder], *, exists: bool
) -> LiveFolder | None:
    """Changes nothing. A link or an alias shows in a parent of the scratch folder that lists just like a live one.

    Empty folders of the same age cannot be told apart so. Returns a live one that is such a twin.
    """
    connection, twin = scratch.connection, None
    nearby = [live for live in folders if _may_be_one_server(live.address, connection.address)]
    looks = {look: live for live in nearby if (look := await _look(connection, live.path))}
    spelt = list(_upwards(scratch.folder))
    real = [scratch.folder + "/.." * level for level in range(1, _MOST_LEVELS)] if exists else []
    for folder in dict.fromkeys([*spelt, *real] if looks else ()):
        if (look := await _look(connection, folder)) and (live := looks.get(look)):
            if look[1]:
                raise live.refusal(scratch, "is, or lies inside, a folder that holds just the same as")
            twin = live
    return twin


async def refuse_if_seen(scratch: Scratch, folders: Sequence[LiveFolder], name: str) -> None:
    """`name` has just been written in the scratch folder. No way by a live folder may lead to it."""
    connection, parts = scratch.connection, _parts(scratch.folder)
    tails = [
        posixpath.join(*parts[start:], name) for start in range(len(parts) + 1) if ".." not in parts[start:]
    ]
    for live in folders:
        paths = [posixpath.join(live.path, tail) for tail in tails]
        paths += [posixpath.join(above, name) for above in list(_upwards(live.path))[1:]]
        if live.address == LOCAL:  # a mounted share, or a server on this machine
            seen = any(map(os.path.lexists, paths))
        elif _may_be_one_server(live.address, connection.address):
            seen = any([await _is_there(connection, posixpath.normpath(path)) for path in paths])
        else:
            continue
        if seen:
            raise live.refusal(scratch, "is another way to, into or above")


async def _is_there(connection: Connection, path: str) -> bool:
    with unless_refused():
        return await connection.find(path) is not None
    return False


async def _look(connection: Connection, folder: str) -> tuple[int | None, frozenset[Entry]] | None:
    with unless_refused():
        entries = frozenset(await connection.list(folder))
        itself = None if entries else await connection.peek(f"{folder}/.")
        return itself.modified_ns if itself else None, entries
    return None


def _upwards(path: str) -> Iterator[str]:
    yield path
    while path != (path := folder_of(path)):
        yield path


def _parts(path: str) -> list[str]:
    return [part for part in path.replace("\\", "/").split("/") if part not in ("", ".")]


def _overlap(one: list[str], other: list[str]) -> bool:
    return one[: len(other)] == other[: len(one)] and (one[:1] == [".."]) == (other[:1] == [".."])


def _account(address: str) -> tuple[str | None, str | None, str]:
    """Another protocol or port may well serve the same folders."""
    url = urlsplit(address.casefold())
    return url.username, "localhost" if url.hostname in _LOOPBACK else url.hostname, url.path


def _may_be_one_server(one: str, other: str) -> bool:
    (user, host, _), (other_user, other_host, _) = _account(one), _account(other)
    return host == other_host or (user is not None and user == other_user)


def _is_here(address: str, path: str) -> bool:
    """A bare / on a server is the top of a jail, rather than of this machine."""
    return address == LOCAL or (_account(address)[1] == "localhost" and posixpath.isabs(path) and path != "/")
