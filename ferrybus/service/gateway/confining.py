"""The log as one assignment may see it."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from ferrybus.bus.events import Event, Level
from ferrybus.bus.store import EVERYTHING, PAGE, Cursor, Lease, LogStore, Mark, Query, Selection, Superseded
from ferrybus.bus.tail import last_position
from ferrybus.routines.controls import cancel_mark
from ferrybus.service.gateway import board
from ferrybus.service.gateway.board import LEASES, Work
from ferrybus.service.gateway.shapes import can_open_its_stream
from ferrybus.service.gateway.vetting import MEMBER, OutOfReach, vetted
from ferrybus.transfer.pauses import CONNECTION_PAUSES
from ferrybus.transfer.record.ledger import lease_name
from ferrybus.transfer.record.memory import Memory

_LONGEST_LEASE = 60.0
_LAST_POSITION = 2**62
_MOST_TYPES = 20
_READS_AT_ONCE = 64


class ConfinedLog(LogStore):
    def __init__(self, log: LogStore, work: Work) -> None:
        self._log, self._work, self._transfer = log, work, work.reach.transfer
        own = lease_name(work.reach.transfer_id)
        self._leases = re.compile(re.escape(own) + MEMBER if self._transfer else "(?!)")
        self._streams: tuple[str, ...] = ()  # prefixes, in order
        self._marks: tuple[str, ...] = ()
        self._pauses = sorted(f"{CONNECTION_PAUSES}{each}/" for each in work.reach.connections)
        if self._transfer:
            self._streams = (f"pause/{self._transfer}/", f"{own}/", f"{own}@")
            self._marks = (
                cancel_mark(self._transfer, None),
                *(f"{kind}/{own}{end}" for kind in ("memory", "wanted") for end in "/@"),
            )

    @property
    def log_id(self) -> str:
        return self._log.log_id

    async def append(
        self,
        events: Sequence[Event],
        *,
        lease: Lease | None = None,
        cursor: Cursor | None = None,
        marks: Mapping[str, Mark | None] | None = None,
    ) -> None:
        if cursor:
            raise OutOfReach("a cursor")
        for name, mark in (marks or {}).items():
            is_knock = mark is None or (list(mark) == ["at"] and isinstance(mark["at"], float))
            is_memory = lease and name == f"memory/{lease.name}/" and Memory.fits(mark)
            if not (is_memory or (is_knock and re.fullmatch(f"wanted/{self._leases.pattern}/", name))):
                raise OutOfReach(f"the mark {name}")
        lease = lease and await self._held(lease)
        events = [vetted(each, self._work, lease.name if lease else None) for each in events]
        await self._require_open_streams(events)
        await self._log.append(events, lease=lease, marks=marks)

    async def _require_open_streams(self, events: Sequence[Event]) -> None:
        """A file's stream that lacks its beginning cannot be read."""
        firsts = {event.stream: event for event in reversed(events)}
        streams = [name for name, event in firsts.items() if not can_open_its_stream(event)]
        last: dict[str | None, Event] = {}
        for start in range(0, len(streams), _READS_AT_ONCE):
            some = streams[start : start + _READS_AT_ONCE]
            ends = await asyncio.gather(
                *(self._log.read(stream=each, limit=1, from_end=True) for each in some)
            )
            last |= {name: end[0] for name, end in zip(some, ends, strict=True) if end}
        for event in events:
            if not can_open_its_stream(event):
                before = last.get(event.stream)
                if not before or (before.effect == "close" and not await self._is_repeat(event)):
                    raise OutOfReach(f"the ended stream {event.stream}")
            last[event.stream] = event

    async def _is_repeat(self, event: Event) -> bool:
        return any([each.id == event.id async for each in self._log.read_all(stream=event.stream)])

    async def _read(self, query: Query) -> list[Event]:
        stream, types = query.stream, query.types
        if stream is None and not types and query.limit == 1 and query.from_end:
            # A watch asks how far the log is.
            return [Event(type="log.message", message="", position=await last_position(self._log))]
        is_own = stream.startswith(self._streams) if stream else bool(self._transfer and types)
        if (
            not is_own
            or query.before
            or query.from_end
            or query.where != EVERYTHING
            or len(types) > _MOST_TYPES
        ):
            raise OutOfReach(f"reading {stream or 'the log'}")
        where = EVERYTHING if stream else Selection(headers=(("transfer", self._transfer),))
        found, after, limit = list[Event](), min(max(query.after, 0), _LAST_POSITION), _page(query.limit)
        while len(found) < limit:  # a client may have used that header too
            page = await self._log.read(after=after, limit=limit, stream=stream, types=types, where=where)
            found += [each for each in page if (each.stream or "").startswith(self._streams)]
            if len(page) < limit:
                break
            after = page[-1].position
        return found[:limit]

    async def open_streams(
        self, prefix: str, *, after: str = "", limit: int = PAGE
    ) -> dict[str, list[Event]]:
        found: dict[str, list[Event]] = {}
        for each in _within(prefix, (*self._pauses, *self._streams)):
            if (room := _page(limit) - len(found)) > 0:
                found |= await self._log.open_streams(each, after=after, limit=room)
        return found

    async def marks(self, prefix: str, *, after: str = "", limit: int | None = None) -> dict[str, Mark]:
        found: dict[str, Mark] = {}
        for each in _within(prefix, self._marks):
            found |= await self._log.marks(each, after=after, limit=PAGE)
        return dict(sorted(found.items())[:limit])

    async def acquire(self, name: str, holder: str, seconds: float) -> Lease:
        if not self._leases.fullmatch(name):
            raise OutOfReach(f"the lease {name}")
        lease = await self._log.acquire(name, f"the gateway {self._work.gateway}", _brief(seconds))
        # A store knows whether the node that took a lease lives, but not whether the gateway behind it does.
        is_unreturned = await self._log.mark(LEASES + name) is not None
        held = {"assignment": self._work.id, "epoch": lease.epoch, "contested": lease.contested}
        await self._log.append([], lease=lease, marks={LEASES + name: held})
        if await self._log.mark(self._work.name) is None:  # taken away meanwhile
            await board.give_back(self._log, lease)
            raise OutOfReach(f"the lease {name}")
        return replace(lease, contested=lease.contested or is_unreturned)

    async def renew(self, lease: Lease, seconds: float) -> None:
        await self._log.renew(await self._held(lease), _brief(seconds))

    async def release(self, lease: Lease) -> None:
        with suppress(Superseded):
            await board.give_back(self._log, await self._held(lease))

    async def _held(self, lease: Lease) -> Lease:
        """As the store gave it. An epoch is easy to guess, so it proves nothing by itself."""
        if not self._leases.fullmatch(lease.name):
            raise OutOfReach(f"the lease {lease.name}")
        mark = await self._log.mark(LEASES + lease.name)
        if not mark or (mark["assignment"], mark["epoch"]) != (self._work.id, lease.epoch):
            raise Superseded(f"another run has taken over {lease.name}, so this one stops.")
        return replace(lease, contested=mark["contested"])

    async def holders(self, prefix: str) -> dict[str, str]:
        raise OutOfReach("the list of leases")

    async def cursors(self) -> dict[str, int]:
        raise OutOfReach("a cursor")

    async def drop_cursor(self, name: str) -> None:
        raise OutOfReach("a cursor")

    async def prune(self, older_than: Mapping[Level, datetime], *, up_to: int | None = None) -> int:
        raise OutOfReach("pruning")

    async def find_damage(self) -> list[str]:
        raise OutOfReach("checking the log")

    async def close(self) -> None:
        """The store is the console's."""


def _within(prefix: str, allowed: Sequence[str]) -> list[str]:
    return [
        max(prefix, each, key=len) for each in allowed if each.startswith(prefix) or prefix.startswith(each)
    ]


def _page(limit: int) -> int:
    return min(max(limit, 1), PAGE)


def _brief(seconds: float) -> float:
    return seconds if 0 <= seconds <= _LONGEST_LEASE else _LONGEST_LEASE
