"""Bringing events into the view's tables."""

import posixpath
import sqlite3
from collections.abc import Mapping, Sequence
from typing import Any

from ferrybus.bus import wire
from ferrybus.bus.event_types import FileEvent, MailboxEvent, ReplyEvent
from ferrybus.bus.events import COPY_USES, Event
from ferrybus.foundation.clock import timestamp
from ferrybus.foundation.text import printable
from ferrybus.log_addins.transfer_view.files import Delivery, FileRow, apply, connection_name
from ferrybus.log_addins.transfer_view.mailboxes import adopt_upload, note_mailbox_event
from ferrybus.log_addins.transfer_view.tables import LIST_DELIVERIES
from ferrybus.log_addins.transfer_view.values import note_values

_COUNTS = ("state", "delivered", "bytes", "skipped", "failed", "in_doubt", "held", "waiting")
_COUNTED_AS = {
    FileEvent.DELIVERED: "delivered",
    FileEvent.SKIPPED: "skipped",
    FileEvent.BLOCKED: "skipped",
    FileEvent.FAILED: "failed",
    FileEvent.IN_DOUBT: "in_doubt",
    FileEvent.HELD: "held",
    FileEvent.REJECTED: "failed",
}
_FAILURES = (FileEvent.FAILED, "run.failed")
_NO_SYSTEM = ("replay", "bundle")
_NO_STEP = (ReplyEvent.EXPECTED, ReplyEvent.CALLED_OFF, FileEvent.PROGRESSED, FileEvent.SUMMARISED)
_LONGEST_STEP = 2000
_FAREWELLS = (FileEvent.VANISHED, FileEvent.FORGOTTEN)


def project(view: sqlite3.Connection, events: Sequence[Event]) -> None:
    files: dict[str, FileRow] = {}  # each is loaded and saved once, however many events it has
    steps: list[tuple[object, ...]] = []
    worked_on: set[tuple[str | None, int | None]] = set()
    for event in events:
        from_engine = event.type not in wire.OUTSIDE_TYPES and event.source == wire.ENGINE_SOURCE
        if not from_engine:
            continue
        time, file = timestamp(event.time), None
        if (key := COPY_USES.get(event.type)) and (used := _find(view, files, event.data[key])):
            steps.append((used.number, event.position, time, event.type, event.level, _step(used, event)))
        if event.type in MailboxEvent.OF_A_FILE:
            note_mailbox_event(view, event, files.values())
        if "transfer" not in event.headers:
            continue
        if pickup := event.headers.get("pickup"):
            file = files.get(pickup) or _load(view, event, time)
            if file.number is None and event.type in _FAREWELLS and "remember" not in event.data:
                continue  # its row has been cleaned away
            files[pickup] = file
            if file.verdict == "bundled" and (bundle := _find(view, files, file.bundled_in)):
                file.follow(bundle)
            apply(file, event, time)
            is_new = file.number is None and event.type in (FileEvent.FOUND, FileEvent.QUEUED)
            if is_new and event.data["source"]["type"] not in _NO_SYSTEM:
                _count_use(view, event.headers["transfer"], event.data["source"], time, picked_up=1)
            if file.number is None or event.data.keys() & {"path", "paths", "reading", "remember"}:
                file.number = file.number or _save(view, file)
                _index(view, file)
            if is_new and event.data["source"]["type"] == "file":
                adopt_upload(view, event.data["path"], file.number)
            if event.type == FileEvent.FAILED and event.data["connection"]:
                _note_partner(view, file, event.data["connection"])
            note_values(view, file.number, event)
            if event.type not in _NO_STEP:
                steps.append((file.number, event.position, time, event.type, event.level, _step(file, event)))
            worked_on.add((file.batch, file.number))
        _note_in_batch(view, event, time)
        _note_in_connection(view, event, time, file)
    for file in files.values():
        _save(view, file)
        partners = {each.connection or each.key.partition(":")[2] for each in file.deliveries.values()}
        for name in filter(None, partners | {file.connection, file.destination}):
            _note_partner(view, file, name)
    for bundle in filter(lambda each: each.bundle, files.values()):
        _pass_on(view, bundle)
    view.executemany("INSERT OR IGNORE INTO steps VALUES (?, ?, ?, ?, ?, ?)", steps)
    view.executemany("INSERT OR IGNORE INTO batch_files VALUES (?, ?)", worked_on)


def _step(file: FileRow, event: Event) -> str:
    why = f" ({event.data['reason']})" if "decision" in event.data and event.data.get("reason") else ""
    return printable(event.message + why).removeprefix(f"{printable(file.name)}: ")[:_LONGEST_STEP]


def _pass_on(view: sqlite3.Connection, bundle: FileRow) -> None:
    for row in rows(view, "SELECT * FROM files WHERE bundled_in = ? AND verdict = 'bundled'", bundle.id):
        file = _from_row(view, row)
        file.follow(bundle)
        _save(view, file)
        _index(view, file)


def _load(view: sqlite3.Connection, event: Event, time: str) -> FileRow:
    pickup = event.headers["pickup"]
    known = _find(view, {}, pickup)
    return known or FileRow(
        pickup, event.headers["transfer"], event.headers["file"], found=time, updated=time
    )


def _find(view: sqlite3.Connection, loaded: Mapping[str, FileRow], pickup: str | None) -> FileRow | None:
    if pickup and pickup in loaded:
        return loaded[pickup]
    return next(
        (_from_row(view, row) for row in rows(view, "SELECT * FROM files WHERE id = ?", pickup)), None
    )


def _from_row(view: sqlite3.Connection, row: dict[str, Any]) -> FileRow:
    del row["state"]
    file = FileRow(**row)
    for each in rows(view, "SELECT * FROM deliveries WHERE file = ?", file.number):
        del each["file"]
        file.deliveries[each["key"]] = Delivery(**each)
    return file


def _save(view: sqlite3.Connection, file: FileRow) -> int:
    row = vars(file) | {"state": file.state}
    del row["deliveries"]
    number = _replace(view, "files", row)
    _run(view, "DELETE FROM deliveries WHERE file = ?", number)
    for each in file.deliveries.values():
        _replace(view, "deliveries", vars(each) | {"file": number})
    if file.number:  # a new file is saved again once its events are in
        list_deliveries(view, number)
    return number


def list_deliveries(view: sqlite3.Connection, number: int) -> None:
    view.execute("DELETE FROM delivery_list WHERE file = ?", (number,))
    view.execute(f"{LIST_DELIVERIES} AND number = ?", (number,))


def _note_partner(view: sqlite3.Connection, file: FileRow, name: str) -> None:
    _run(view, "INSERT OR IGNORE INTO partners VALUES (?, ?)", name, file.number)


def _index(view: sqlite3.Connection, file: FileRow) -> None:
    """It stays findable by every name and hash that it has had."""
    number, deliveries = file.number, file.deliveries.values()
    own = {file.name, posixpath.basename(file.name)}
    if file.path and "/" not in file.path:  # a search takes it for a name
        own.add(file.path)
    for name in filter(None, {*own, *(each.name for each in deliveries)}):
        _run(view, "INSERT OR IGNORE INTO names VALUES (?, ?)", printable(name).casefold(), number)
    for sha256 in filter(None, {file.sha256, *(each.sha256 for each in deliveries)}):
        _run(view, "INSERT OR IGNORE INTO hashes VALUES (?, ?)", sha256, number)


def _note_in_batch(view: sqlite3.Connection, event: Event, time: str) -> None:
    run, data = event.headers.get("run"), event.data

    def update(changes: str, *values: object) -> None:
        _run(view, f"UPDATE batches SET {changes} WHERE id = ?", *values, run)

    if event.type == "run.interrupted":
        _run(view, "UPDATE batches SET state = 'interrupted' WHERE id = ?", data["interrupted_run"])
    elif event.type == "run.started":
        insert = "INSERT OR IGNORE INTO batches (id, transfer, state, started) VALUES (?, ?, 'running', ?)"
        _run(view, insert, run, event.headers["transfer"], time)
    elif event.type == "run.finished":
        update("".join(f"{key} = ?, " for key in _COUNTS) + "finished = ?", *map(data.get, _COUNTS), time)
    elif column := _COUNTED_AS.get(event.type):
        update(f"{column} = {column} + 1, bytes = bytes + ?", data["size"] if column == "delivered" else 0)
    if event.level == "error":
        update("error = coalesce(error, ?)", event.message)


def _note_in_connection(view: sqlite3.Connection, event: Event, time: str, file: FileRow | None) -> None:
    """Both for the system as a whole, and for this transfer's use of it."""
    data, transfer = event.data, event.headers["transfer"]
    if event.type in ("folder.opened", FileEvent.STAGED):
        _introduce(view, data["endpoint"])
    elif event.type == FileEvent.DELIVERED and file:
        record = {"address": data["address"], "connection": file.delivery(data["delivery"]).connection}
        _count_use(view, transfer, record, time, delivered=1, size=data["size"])
    elif event.type == "run.finished":
        for name in data.get("reached", ()):  # a system that refused something in this run is not well
            _run(
                view,
                """UPDATE connections SET state = 'working'
                WHERE name = ? AND last_failure < (SELECT started FROM batches WHERE id = ?)""",
                *(name, event.headers["run"]),
            )
            _run(
                view,
                """UPDATE connection_uses SET state = 'working', last_contact = ? WHERE name = ? AND transfer = ?
                AND coalesce(last_failure, '') < (SELECT started FROM batches WHERE id = ?)""",
                *(time, name, transfer, event.headers["run"]),
            )
    elif event.type in _FAILURES and data["connection"]:
        _run(
            view,
            """INSERT INTO connections (name, state, failures, last_failure, last_error)
            VALUES (?, 'failing', 1, ?, ?) ON CONFLICT (name)
            DO UPDATE SET state = 'failing', failures = failures + 1,
                last_failure = excluded.last_failure, last_error = excluded.last_error""",
            *(data["connection"], time, data["error"]),
        )
        _run(
            view,
            """INSERT INTO connection_uses (name, transfer, state, failures, last_contact, last_failure, last_error)
            VALUES (?1, ?2, 'failing', 1, ?3, ?3, ?4) ON CONFLICT (name, transfer) DO UPDATE
            SET state = 'failing', failures = failures + 1, last_contact = ?3, last_failure = ?3, last_error = ?4""",
            *(data["connection"], transfer, time, data["error"]),
        )


def _introduce(view: sqlite3.Connection, record: Mapping[str, Any]) -> None:
    _run(
        view,
        """INSERT INTO connections (name, type, address, state) VALUES (?, ?, ?, 'working') ON CONFLICT (name)
        DO UPDATE SET type = coalesce(excluded.type, type), address = excluded.address""",
        *(connection_name(record), record.get("type"), record["address"]),
    )


def _count_use(
    view: sqlite3.Connection,
    transfer: str,
    record: Mapping[str, Any],
    time: str,
    *,
    picked_up: int = 0,
    delivered: int = 0,
    size: int = 0,
) -> None:
    _introduce(view, record)
    _run(
        view,
        """UPDATE connections SET state = 'working', last_success = ?, picked_up = picked_up + ?,
        delivered = delivered + ?, bytes_delivered = bytes_delivered + ? WHERE name = ?""",
        *(time, picked_up, delivered, size, connection_name(record)),
    )
    _run(
        view,
        """INSERT INTO connection_uses
        (name, transfer, state, last_contact, last_success, picked_up, delivered, bytes_delivered)
        VALUES (?1, ?2, 'working', ?3, ?3, ?4, ?5, ?6) ON CONFLICT (name, transfer) DO UPDATE
        SET state = 'working', last_contact = ?3, last_success = ?3, picked_up = picked_up + ?4,
            delivered = delivered + ?5, bytes_delivered = bytes_delivered + ?6""",
        *(connection_name(record), transfer, time, picked_up, delivered, size),
    )


def rows(view: sqlite3.Connection, query: str, *values: object) -> list[dict[str, Any]]:
    found = _run(view, query, *values)
    columns = [column[0] for column in found.description]
    return [dict(zip(columns, row, strict=True)) for row in found]


def _replace(view: sqlite3.Connection, table: str, row: Mapping[str, object]) -> int:
    statement = f"REPLACE INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
    return _run(view, statement, *row.values()).lastrowid or 0


def _run(view: sqlite3.Connection, statement: str, *values: object) -> sqlite3.Cursor:
    """SQLite takes no text that is not Unicode, as some file names are not."""
    return view.execute(statement, [printable(each) if isinstance(each, str) else each for each in values])
