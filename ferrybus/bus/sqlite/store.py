"""The embedded log: one SQLite file in the state folder, shared by the processes of one machine."""

import fcntl
import json
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO, Self, TypeVar

from ferrybus.bus.events import Event, Level
from ferrybus.bus.sqlite.file import LOG_FILE, LogFile, explained, try_lock
from ferrybus.bus.sqlite.pruning import Pruning
from ferrybus.bus.sqlite.rows import from_row, to_row
from ferrybus.bus.sqlite.selection import conditions
from ferrybus.bus.sqlite.trail import add_to_trail, not_yet_logged
from ferrybus.bus.store import (
    PAGE,
    Cursor,
    Lease,
    LeaseHeld,
    LogError,
    LogStore,
    Mark,
    Query,
    Superseded,
)
from ferrybus.bus.trail.records import entry_for
from ferrybus.bus.trail.table import Trail
from ferrybus.bus.writer import LEASE_SECONDS
from ferrybus.foundation import clock
from ferrybus.foundation.threads import in_thread

T = TypeVar("T")

_LAST_CHARACTER = "\U0010ffff"
_LONGEST_LEASE = 4 * LEASE_SECONDS

_STREAMS_OUT_OF_STEP = """
SELECT stream FROM (SELECT stream, effect, max(position) FROM events WHERE stream IS NOT NULL GROUP BY stream)
WHERE (effect = 'close') = (stream IN (SELECT stream FROM open_streams))
UNION SELECT stream FROM open_streams WHERE since NOT IN (SELECT position FROM events)"""


class SqliteStore(LogStore):
    serves_many_machines = False

    """Use `open`. All work on the database happens in one thread of its own."""

    _database: sqlite3.Connection
    _file: LogFile

    def __init__(self, folder: Path) -> None:
        self._path = folder / LOG_FILE
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="log")
        self._signs_of_life: dict[Lease, BinaryIO] = {}

    @classmethod
    async def open(cls, folder: Path) -> Self:
        """Open the log in a state folder. It is created or migrated as needed."""
        store = cls(folder)
        try:
            await store._call("open", store._connect)
        except LogError:
            store._executor.shutdown()
            raise
        return store

    def _connect(self) -> None:
        self._file = LogFile(self._path.parent)
        self._database = self._file.database

    @property
    def log_id(self) -> str:
        return self._file.log_id

    @property
    def trail(self) -> Trail:
        return Trail(
            lambda query, values: self._select(query, *values),
            lambda statement, values: self._change(statement, *values),
        )

    async def append(
        self,
        events: Sequence[Event],
        *,
        lease: Lease | None = None,
        cursor: Cursor | None = None,
        marks: Mapping[str, Mark | None] | None = None,
    ) -> None:
        rows = [to_row(event) for event in events]
        entries = {event.id: entry for event in events if (entry := entry_for(event))}

        def insert() -> None:
            if lease:
                self._require_current(lease)
            add_to_trail(self._database, not_yet_logged(self._database, entries))
            self._file.insert(rows)
            if cursor:
                self._database.execute("REPLACE INTO cursors VALUES (?, ?)", (cursor.name, cursor.position))
            for name, value in (marks or {}).items():
                if value is None:
                    self._database.execute("DELETE FROM marks WHERE name = ?", (name,))
                else:
                    self._database.execute("REPLACE INTO marks VALUES (?, ?)", (name, json.dumps(value)))

        await self._write(insert)

    async def _read(self, query: Query) -> list[Event]:
        tests = list(conditions(query))
        sql = f"SELECT * FROM events WHERE {' AND '.join(test for test, *_ in tests)}"
        sql += f" ORDER BY position {'DESC' if query.from_end else 'ASC'} LIMIT ?"
        values = [value for _, *own in tests for value in own]
        rows = await self._select(sql, *values, query.limit)
        return [from_row(row) for row in (reversed(rows) if query.from_end else rows)]

    async def open_streams(
        self, prefix: str, *, after: str = "", limit: int = PAGE
    ) -> dict[str, list[Event]]:
        rows = await self._select(
            """SELECT events.* FROM (
                SELECT * FROM open_streams WHERE stream >= ? AND stream != ? AND stream < ?
                ORDER BY stream LIMIT ?
            ) AS open JOIN events ON events.stream = open.stream AND position >= since
            ORDER BY open.stream, position""",
            *(max(prefix, after), after, prefix + _LAST_CHARACTER, limit),
        )
        streams: dict[str, list[Event]] = {}
        for row in rows:
            streams.setdefault(row[9], []).append(from_row(row))
        return streams

    async def acquire(self, name: str, holder: str, seconds: float) -> Lease:
        def take() -> Lease | LeaseHeld:
            epoch, present_holder, expires = self._database.execute(
                "SELECT epoch, holder, expires FROM leases WHERE name = ?", (name,)
            ).fetchone() or (0, None, 0)
            now = clock.now().timestamp()
            someone_lives = self._holder_lives(name)
            if present_holder and expires > now and someone_lives:
                if (
                    expires > now + _LONGEST_LEASE
                ):  # the clock has been set back; a live holder renews in time
                    self._database.execute(
                        "UPDATE leases SET expires = ? WHERE name = ?", (now + LEASE_SECONDS, name)
                    )
                return LeaseHeld(name, present_holder)
            lease = Lease(name, epoch + 1, contested=someone_lives)
            self._database.execute(
                "REPLACE INTO leases VALUES (?, ?, ?, ?)", (name, lease.epoch, holder, now + seconds)
            )
            # The kernel drops this lock when we die, so the next run need not wait for the lease to end.
            self._signs_of_life[lease] = self._file.lock_file(name)
            fcntl.flock(self._signs_of_life[lease], fcntl.LOCK_SH)
            return lease

        if isinstance(outcome := await self._write(take), LeaseHeld):
            raise outcome
        return outcome

    async def renew(self, lease: Lease, seconds: float) -> None:
        def extend() -> None:
            self._require_current(lease)
            expires = clock.now().timestamp() + seconds
            self._database.execute("UPDATE leases SET expires = ? WHERE name = ?", (expires, lease.name))

        await self._write(extend)

    async def release(self, lease: Lease) -> None:
        try:
            await self._change(
                "UPDATE leases SET holder = NULL WHERE name = ? AND epoch = ?", lease.name, lease.epoch
            )
        finally:
            if sign := self._signs_of_life.pop(lease, None):
                sign.close()

    async def holders(self, prefix: str) -> dict[str, str]:
        def find() -> dict[str, str]:
            rows = self._database.execute(
                "SELECT name, holder FROM leases WHERE name >= ? AND name < ? AND holder NOT NULL AND expires > ?",
                (prefix, prefix + _LAST_CHARACTER, clock.now().timestamp()),
            ).fetchall()
            return {name: holder for name, holder in rows if self._holder_lives(name)}

        # In a transaction, like `acquire`: our look at a lock must not pass for a holder's sign of life there.
        return await self._write(find)

    async def marks(self, prefix: str, *, after: str = "", limit: int | None = None) -> dict[str, Mark]:
        rows = await self._select(
            "SELECT * FROM marks WHERE name >= ? AND name != ? AND name < ? ORDER BY name LIMIT ?",
            *(max(prefix, after), after, prefix + _LAST_CHARACTER, -1 if limit is None else limit),
        )
        return {name: json.loads(value) for name, value in rows}

    async def cursors(self) -> dict[str, int]:
        return dict(await self._select("SELECT name, position FROM cursors"))

    async def drop_cursor(self, name: str) -> None:
        await self._change("DELETE FROM cursors WHERE name = ?", name)

    async def prune(self, older_than: Mapping[Level, datetime], *, up_to: int | None = None) -> int:
        ((head,),) = await self._select("SELECT coalesce(max(position), 0) FROM events")
        pruning = Pruning(self._database, older_than, head if up_to is None else min(head, up_to))

        def step() -> bool:
            with self._file.writing(yields=True):
                return pruning.step()

        while await self._call("write to", step):
            pass
        return pruning.deleted

    async def find_damage(self) -> list[str]:
        damage = [text for (text,) in await self._select("PRAGMA integrity_check") if text != "ok"]
        return damage + [
            f"the list of open streams disagrees with the events of {stream}"
            for (stream,) in await self._select(_STREAMS_OUT_OF_STEP)
        ]

    async def close(self) -> None:
        while self._signs_of_life:
            self._signs_of_life.popitem()[1].close()
        await self._call("close", self._file.close)
        self._executor.shutdown()

    def _require_current(self, lease: Lease) -> None:
        if not self._database.execute(
            "SELECT 1 FROM leases WHERE name = ? AND epoch = ? AND holder IS NOT NULL",
            (lease.name, lease.epoch),
        ).fetchone():
            raise Superseded(f"another run has taken over {lease.name}, so this one stops.")

    def _holder_lives(self, name: str) -> bool:
        with self._file.lock_file(name) as probe:
            return not try_lock(probe, fcntl.LOCK_EX)

    async def _select(self, query: str, *values: object) -> list[Any]:
        return await self._call("read", lambda: self._database.execute(query, values).fetchall())

    async def _change(self, statement: str, *values: object) -> list[Any]:
        return await self._write(lambda: self._database.execute(statement, values).fetchall())

    async def _write(self, work: Callable[[], T]) -> T:
        def commit() -> T:
            with self._file.writing():
                return work()

        return await self._call("write to", commit)

    async def _call(self, verb: str, work: Callable[[], T]) -> T:
        with explained(verb, self._path):
            return await in_thread(work, self._executor)
