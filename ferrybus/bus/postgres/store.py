"""The log store. Each write is one call of a function in format_N.sql."""

import asyncio
import itertools
import json
import os
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any, Self

from ferrybus.bus.events import Event, Level
from ferrybus.bus.postgres import link, rows, schema
from ferrybus.bus.postgres.address import Address
from ferrybus.bus.postgres.link import DatabaseLink, Deadline, Values
from ferrybus.bus.postgres.presence import Heartbeat, has_died, this_life
from ferrybus.bus.postgres.rows import raw, text
from ferrybus.bus.sqlite.rows import microseconds
from ferrybus.bus.store import (
    FAILOVER_SECONDS,
    PAGE,
    PINS,
    Cursor,
    Lease,
    LeaseHeld,
    LogError,
    LogStore,
    Mark,
    Query,
    Superseded,
)
from ferrybus.bus.trail.table import Trail
from ferrybus.foundation.threads import in_thread
from ferrybus.foundation.waiting import shielded

# Seconds.
_TO_RECONNECT = 0.5  # what a holder on another machine gets, since a reset connection looks like a death
_AFTER_CANCELLING = 1.0
_LONG_QUERY = 600.0

# Once the server's clock has been set back, a holder's silence counts from now.
_AFTER_SETBACK = """
WITH starts AS (UPDATE ferrybus.starts SET noticed = now() WHERE noticed > now() + interval '1 minute'),
    beats AS (UPDATE ferrybus.heartbeats SET seen = now() WHERE seen > now() + interval '1 minute')
UPDATE ferrybus.leases SET renewed = now() WHERE renewed > now() + interval '1 minute'"""

_STREAMS_OUT_OF_STEP = """
SELECT coalesce(stream, name) FROM (
    SELECT DISTINCT ON (stream) stream, effect FROM ferrybus.events WHERE stream IS NOT NULL
    ORDER BY stream, position DESC
) AS last FULL JOIN ferrybus.open_streams ON name = stream
WHERE (effect = 'close') = (name IS NOT NULL)
    OR (name IS NOT NULL AND NOT EXISTS (SELECT FROM ferrybus.events WHERE position = since))"""


class NoLog(LogError):
    pass


class PostgresStore(LogStore):
    """Use `open`. It has one connection, in a thread of its own, and a second from its first lease on."""

    _identity: schema.Identity

    def __init__(self, locate: Callable[[], Address], failover_after: float) -> None:
        self._locate, self._failover_after = locate, failover_after
        self._link = DatabaseLink(locate)
        self._executor = ThreadPoolExecutor(1, thread_name_prefix="log")
        self._client = secrets.randbits(63)
        self._writes = itertools.count(1)
        self._heartbeat: Heartbeat | None = None
        self._held: set[Lease] = set()

    @classmethod
    async def open(
        cls,
        url: str | Callable[[], str],
        *,
        create: bool = True,
        upgrade: bool = True,
        failover_after: float = FAILOVER_SECONDS,
    ) -> Self:
        """An empty database raises NoLog without `create`, and an older format needs `upgrade`."""
        store = cls(lambda: Address.parse(url if isinstance(url, str) else url()), failover_after)
        try:
            found = await in_thread(
                lambda: schema.enter(store._link, create=create, upgrade=upgrade), store._executor
            )
            if found is None:
                raise NoLog(f"{store.address} has no log.")
        except BaseException:
            await store.close()
            raise
        store._identity = found
        return store

    @property
    def log_id(self) -> str:
        return self._identity.log_id

    @property
    def has_trail(self) -> bool:
        return self._identity.format >= 2

    @property
    def trail(self) -> Trail:
        async def read(query: str, values: Sequence[object]) -> list[Any]:
            if not self.has_trail:  # it gets one at the next run
                return []
            return await self._call("read", query.replace("?", "%s"), values, _LONG_QUERY)

        return Trail(
            read, lambda change, values: self._write(change.replace("?", "%s"), *values), "ferrybus."
        )

    @property
    def address(self) -> str:
        """Without user and password."""
        return str(self._link.address)

    def another_link(self, greeting: str) -> DatabaseLink:
        return DatabaseLink(self._locate, f"{self._link.greeting}; {greeting}")

    async def append(
        self,
        events: Sequence[Event],
        *,
        lease: Lease | None = None,
        cursor: Cursor | None = None,
        marks: Mapping[str, Mark | None] | None = None,
    ) -> None:
        await self._append(events, lease, {cursor.name: cursor.position} if cursor else {}, marks or {})

    async def _append(
        self,
        events: Sequence[Event],
        lease: Lease | None,
        cursors: Mapping[str, int | None],
        marks: Mapping[str, Mark | None],
    ) -> None:
        packed = rows.pack_events(events), rows.pack_marks(marks), rows.pack_cursors(cursors)
        fence = (raw(lease.name), lease.epoch) if lease else (None, None)
        # Events are known by their ids. Anything else, if repeated, could undo what another has written since.
        number = (self._client, next(self._writes)) if lease or cursors or marks else (None, None)
        with _fenced(lease):
            await self._write("SELECT ferrybus.append(%s, %s, %s, %s, %s, %s, %s)", *packed, *fence, *number)

    async def _read(self, query: Query) -> list[Event]:
        found = await self._call("read", *rows.selecting(query))
        return [rows.from_row(row) for row in (reversed(found) if query.from_end else found)]

    async def open_streams(
        self, prefix: str, *, after: str = "", limit: int = PAGE
    ) -> dict[str, list[Event]]:
        page, values = rows.page_of("open_streams", prefix, after, limit)
        query = f"""SELECT own.* FROM ({page}) AS open, LATERAL (
            SELECT {rows.COLUMNS} FROM ferrybus.events
            WHERE ferrybus.head(stream) = ferrybus.head(name) AND stream = name AND position >= since OFFSET 0
        ) AS own ORDER BY name, position"""
        streams: dict[str, list[Event]] = {}
        for event in map(rows.from_row, await self._call("read", query, values)):
            streams.setdefault(event.stream or "", []).append(event)
        return streams

    async def acquire(self, name: str, holder: str, seconds: float) -> Lease:
        if self._heartbeat is None:
            own = self.another_link(f"SELECT pg_advisory_lock_shared({self._client})")
            self._heartbeat = Heartbeat(own, self._client, self._failover_after)
        claim = {
            "id": os.urandom(8).hex(),
            "client": self._client,
            "process": this_life(),
            "patience": self._failover_after,
        }
        dead: list[str] = []
        hung_up = None
        while True:
            ((standing, present_holder, claims),) = await self._write(
                "SELECT * FROM ferrybus.acquire(%s, %s, %s, %s, %s, %s)",
                *(raw(name), raw(holder), float(seconds), json.dumps(claim), dead, hung_up),
            )
            *earlier, present = claims
            if present["id"] == claim["id"]:
                return await self._taken(name, present["epoch"], earlier)
            has_gone = has_died(present["process"])
            if has_gone and present["id"] not in dead:
                dead.append(present["id"])
            elif has_gone is None and standing == "hung up" and hung_up != present["id"]:
                hung_up = present["id"]
                await asyncio.sleep(_TO_RECONNECT)
            elif standing == "free":  # our claim got through unanswered, and has been superseded since
                claim["id"] = os.urandom(8).hex()
            else:
                await self._write(_AFTER_SETBACK)
                raise LeaseHeld(name, text(present_holder))

    async def _taken(self, name: str, epoch: int, earlier: Sequence[Mapping[str, Any]]) -> Lease:
        if dead := [each["epoch"] for each in earlier if has_died(each["process"])]:
            await self._write("SELECT ferrybus.release(%s, %s)", raw(name), dead)
        self._held.add(lease := Lease(name, epoch, contested=len(earlier) > len(dead)))
        return lease

    async def renew(self, lease: Lease, seconds: float) -> None:
        with _fenced(lease):
            await self._write(
                "SELECT ferrybus.renew(%s, %s, %s)", raw(lease.name), lease.epoch, float(seconds)
            )

    async def release(self, lease: Lease) -> None:
        await self._write("SELECT ferrybus.release(%s, %s)", raw(lease.name), [lease.epoch])
        self._held.discard(lease)

    async def holders(self, prefix: str) -> dict[str, str]:
        query = """SELECT name, holder, ferrybus.standing(leases), claims->-1->'process' FROM ferrybus.leases
            WHERE name >= %s AND name < %s AND holder IS NOT NULL ORDER BY name"""
        for is_last_look in (False, True):
            found = await self._call("read", query, (raw(prefix), raw(prefix) + b"\xff"))
            leases: list[Any] = [(*row, has_died(life)) for *row, life in found if row[2] != "free"]
            doubtful = {name for name, _, standing, died in leases if standing == "hung up" and died is None}
            if is_last_look or not doubtful:
                break
            await asyncio.sleep(_TO_RECONNECT)
        return {
            text(name): text(holder) for name, holder, _, died in leases if not (died or name in doubtful)
        }

    async def marks(self, prefix: str, *, after: str = "", limit: int | None = None) -> dict[str, Mark]:
        found = await self._call("read", *rows.page_of("marks", prefix, after, limit))
        return {text(name): json.loads(value) for name, value in found}

    async def cursors(self) -> dict[str, int]:
        found = await self._call("read", "SELECT name, position FROM ferrybus.cursors ORDER BY name")
        return {text(name): position for name, position in found}

    async def drop_cursor(self, name: str) -> None:
        await self._append([], None, {name: None}, {})

    async def prune(self, older_than: Mapping[Level, datetime], *, up_to: int | None = None) -> int:
        ((head,),) = await self._call("read", "SELECT coalesce(max(position), 0) FROM ferrybus.events")
        times = json.dumps({level: microseconds(time) for level, time in older_than.items()})
        done, total, up_to = 0, 0, head if up_to is None else min(head, up_to)
        while done is not None:
            step = "SELECT * FROM ferrybus.prune(%s, %s, %s, %s)"
            ((done, deleted),) = await self._write(step, done, up_to, times, raw(PINS))
            total += deleted
        return total

    async def find_damage(self) -> list[str]:
        found = await self._call("read", _STREAMS_OUT_OF_STEP, seconds=_LONG_QUERY)
        return [f"the list of open streams disagrees with the events of {text(name)}" for (name,) in found]

    async def close(self) -> None:
        def let_go() -> None:
            deadline = Deadline.after(_AFTER_CANCELLING)
            with suppress(LogError):  # then they run out by themselves
                for lease in self._held:
                    release = "SELECT ferrybus.release(%s, %s)"
                    self._link.run("write to", release, (raw(lease.name), [lease.epoch]), deadline=deadline)
            if self._heartbeat:
                self._heartbeat.stop()
            self._link.close()

        await in_thread(let_go, self._executor)
        self._executor.shutdown()

    async def _write(self, statement: str, *values: object) -> list[Any]:
        return await self._call("write to", statement, values)

    async def _call(
        self, verb: str, statement: str, values: Values | None = None, seconds: float | None = None
    ) -> list[Any]:
        deadline = Deadline.after(seconds or link.PATIENCE)  # from now, so that those in line do not add up
        work = self._executor.submit(
            self._link.run, verb, statement, values, deadline=deadline, answer_within=seconds
        )
        outcome = asyncio.wrap_future(work)
        try:
            return await shielded(outcome)
        except asyncio.CancelledError:
            # Let it end if it can, so that clean-up does not overtake it, but do not sit out an outage.
            deadline.at = min(deadline.at, Deadline.after(_AFTER_CANCELLING).at)
            try:
                await asyncio.wait([outcome], timeout=_AFTER_CANCELLING)
            finally:
                outcome.cancel()
            raise


@contextmanager
def _fenced(lease: Lease | None) -> Iterator[None]:
    try:
        yield
    except Superseded:
        raise Superseded(f"another run has taken over {lease and lease.name}, so this one stops.") from None
