"""Putting a partner's upload or download among the steps of its file, which it names by its real path."""

import sqlite3
from collections.abc import Iterable
from itertools import islice

from ferrybus.bus.event_types import MailboxEvent
from ferrybus.bus.events import Event
from ferrybus.foundation.clock import timestamp
from ferrybus.foundation.names import real_path
from ferrybus.foundation.text import printable
from ferrybus.log_addins.transfer_view.files import FileRow

_DELIVERED = """SELECT names.file, path FROM names CROSS JOIN deliveries ON deliveries.file = names.file
WHERE names.name = ? AND sha256 = ? ORDER BY names.file DESC"""


def _key(path: str) -> str:
    return printable(real_path(path))


def note_mailbox_event(view: sqlite3.Connection, event: Event, unsaved: Iterable[FileRow]) -> None:
    """An upload waits in a table of its own until a transfer finds the file."""
    data, name = event.data, printable(event.data["name"])
    step = (
        event.position,
        timestamp(event.time),
        event.type,
        event.level,
        event.message.removeprefix(f"{name}: "),
    )
    path = _key(data["path"])
    if event.type == MailboxEvent.DOWNLOADED:
        saved = view.execute(_DELIVERED, (name.casefold(), data["sha256"]))
        numbers = [*islice((number for number, where in saved if _key(where) == path), 1)] + [
            file.number
            for file in unsaved
            for each in file.deliveries.values()
            if each.sha256 == data["sha256"] and each.path and _key(each.path) == path
        ]
        if numbers:
            view.execute("INSERT OR IGNORE INTO steps VALUES (?, ?, ?, ?, ?, ?)", (max(numbers), *step))
        return
    view.execute("DELETE FROM uploads WHERE path = ?", (path,))
    if event.type == MailboxEvent.RENAMED:
        view.execute("UPDATE uploads SET path = ? WHERE path = ?", (path, _key(data["former_path"])))
    if event.type != MailboxEvent.REMOVED:
        view.execute("INSERT INTO uploads VALUES (?, ?, ?, ?, ?, ?)", (path, *step))


def adopt_upload(view: sqlite3.Connection, path: str, file: int | None) -> None:
    if not view.execute("SELECT 1 FROM uploads LIMIT 1").fetchone():
        return
    taken = view.execute(
        "DELETE FROM uploads WHERE path = ? RETURNING position, time, type, level, message",
        (_key(path),),
    )
    view.executemany(
        "INSERT OR IGNORE INTO steps VALUES (?, ?, ?, ?, ?, ?)", [(file, *each) for each in taken]
    )
