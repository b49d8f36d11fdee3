"""Putting a partner's upload or download among the steps of its file, which it names by its local path."""

import sqlite3
from collections.abc import Iterable

from ferrybus.bus.event_types import MailboxEvent
from ferrybus.bus.events import Event
from ferrybus.foundation.clock import timestamp
from ferrybus.foundation.text import printable
from ferrybus.log_addins.transfer_view.files import FileRow

_LAST_DELIVERED = """SELECT names.file FROM names CROSS JOIN deliveries ON deliveries.file = names.file
WHERE names.name = ? AND path = ? AND sha256 = ? ORDER BY names.file DESC LIMIT 1"""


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
    path = printable(data["path"])
    if event.type == MailboxEvent.DOWNLOADED:
        saved = view.execute(_LAST_DELIVERED, (name.casefold(), path, data["sha256"]))
        numbers = [number for (number,) in saved] + [
            file.number
            for file in unsaved
            for each in file.deliveries.values()
            if (each.path, each.sha256) == (data["path"], data["sha256"])
        ]
        if numbers:
            view.execute("INSERT OR IGNORE INTO steps VALUES (?, ?, ?, ?, ?, ?)", (max(numbers), *step))
        return
    view.execute("DELETE FROM uploads WHERE path = ?", (path,))
    if event.type == MailboxEvent.RENAMED:
        view.execute("UPDATE uploads SET path = ? WHERE path = ?", (path, printable(data["former_path"])))
    if event.type != MailboxEvent.REMOVED:
        view.execute("INSERT INTO uploads VALUES (?, ?, ?, ?, ?, ?)", (path, *step))


def adopt_upload(view: sqlite3.Connection, path: str, file: int | None) -> None:
    taken = view.execute(
        "DELETE FROM uploads WHERE path = ? RETURNING position, time, type, level, message",
        (printable(path),),
    )
    view.executemany(
        "INSERT OR IGNORE INTO steps VALUES (?, ?, ?, ?, ?, ?)", [(file, *each) for each in taken]
    )
