"""Adding to the audit trail of the embedded log, within the caller's transaction."""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from itertools import islice

from ferrybus.bus.sqlite.rows import from_row, insert
from ferrybus.bus.store import LogError
from ferrybus.bus.trail.earlier import entries_for_earlier
from ferrybus.bus.trail.records import Entry, chained

_AT_ONCE = 1000


def not_yet_logged(database: sqlite3.Connection, entries: Mapping[str, Entry]) -> list[Entry]:
    """`entries` are by their events' ids. The log passes over an event that it has."""
    query = "SELECT events.id FROM json_each(?) AS given CROSS JOIN events ON events.id = given.value"
    known = {id for (id,) in database.execute(query, (json.dumps(list(entries)),))} if entries else set()
    return [entry for id, entry in entries.items() if id not in known]


def add_to_trail(database: sqlite3.Connection, entries: Sequence[Entry]) -> None:
    if not entries:
        return
    if not (head := database.execute("SELECT number, hash FROM trail_head").fetchone()):
        raise LogError("the log has lost the end of its audit trail. Restore the state folder from a backup.")
    (number, hash), rows = head, []
    for entry in entries:
        number, hash = number + 1, chained(hash, entry.text)
        rows.append((number, hash, *entry))
    insert(database, "INSERT INTO trail SELECT * FROM {rows}", rows)
    database.execute("UPDATE trail_head SET number = ?, hash = ?", (number, hash))


def start_trail(database: sqlite3.Connection) -> None:
    """With what the log still holds."""
    events = map(from_row, database.execute("SELECT * FROM events ORDER BY position"))
    entries = (entry for _, entry in entries_for_earlier(events))
    while some := list(islice(entries, _AT_ONCE)):
        add_to_trail(database, some)
