"""The contract of a log store. Only plain data crosses it, so a database or an HTTP API can stand behind."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ferrybus.bus.events import Event, Level
from ferrybus.bus.trail.table import Trail
from ferrybus.foundation.errors import FerrybusError

PAGE = 1000
PINS = "pin/"  # a mark named this and then a stream keeps that stream from being pruned
FAILOVER_SECONDS = 5.0  # where machines share a log, a holder that is silent for so long loses its leases
INDEXED_HEADERS = {"routine.finished": "routine", "run.finished": "transfer"}  # by type of event

Mark = Mapping[str, Any]
"""A small named value without a history, for what changes too often to be an event, such as how far a schedule
has come. It lets an idle poll be remembered without growing the log."""


class LogError(FerrybusError):
    """The log cannot be read or written. Whoever needed a commit must not act."""


class Superseded(LogError):
    """The lease has passed to someone else, and nothing was written."""


class LeaseHeld(FerrybusError):
    def __init__(self, name: str, holder: str) -> None:
        super().__init__(f"{name} is held by {holder}")
        self.holder = holder


@dataclass(frozen=True)
class Lease:
    name: str
    epoch: int  # rises with each holder
    contested: bool = False  # an earlier holder is not known to be dead or done


@dataclass(frozen=True)
class Cursor:
    """How far a subscriber has read."""

    name: str
    position: int


@dataclass(frozen=True)
class Selection:
    """What a store can test without decoding an event. All of it must hold, and what is empty asks nothing."""

    levels: tuple[Level, ...] = ()
    since: datetime | None = None  # both ends count
    until: datetime | None = None
    source: str | None = None
    headers: tuple[tuple[str, str], ...] = ()  # names with their values
    in_message: tuple[str, ...] = ()
    in_headers: tuple[str, ...] = ()  # only a hint: a store may also give events that lack these texts
    positions: tuple[int, ...] = ()  # at most a page of them


EVERYTHING = Selection()


@dataclass(frozen=True)
class Query:
    """What one `LogStore.read` asks for."""

    after: int
    before: int | None
    limit: int
    stream: str | None
    types: Sequence[str]
    where: Selection
    from_end: bool


class LogStore(ABC):
    serves_many_machines = True

    @property
    @abstractmethod
    def log_id(self) -> str:
        """Eight hex digits, chosen when the log was made."""

    @property
    def has_trail(self) -> bool:
        """False for a log of an older format, until its next run."""
        return True

    @property
    def trail(self) -> Trail:
        raise LogError("the audit trail can be read only where the log is.")

    @abstractmethod
    async def append(
        self,
        events: Sequence[Event],
        *,
        lease: Lease | None = None,
        cursor: Cursor | None = None,
        marks: Mapping[str, Mark | None] | None = None,
    ) -> None:
        """Commit all of it durably, or none.

        An event whose id is already there is passed over, so a call can be repeated. If `lease` has been
        released or taken over, raise Superseded. Positions rise, and become visible, in order.
        `marks` replace those of their names, and None removes one. The audit trail gets the new events' records.
        """

    async def read(
        self,
        *,
        after: int = 0,
        before: int | None = None,
        limit: int = PAGE,
        stream: str | None = None,
        types: Sequence[str] = (),
        where: Selection = EVERYTHING,
        from_end: bool = False,
    ) -> list[Event]:
        """The first matching events between two positions, or the last with `from_end`. Oldest first.

        It is quick for a stream, for types, for warnings and errors, and for the `routine.finished` or
        `run.finished` events with one `routine` or `transfer` header. Else it may look at every position.
        """
        return await self._read(Query(after, before, limit, stream, types, where, from_end))

    @abstractmethod
    async def _read(self, query: Query) -> list[Event]: ...

    @abstractmethod
    async def open_streams(
        self, prefix: str, *, after: str = "", limit: int = PAGE
    ) -> dict[str, list[Event]]:
        """Open streams in order of name, each with its events from its last snapshot on."""

    @abstractmethod
    async def acquire(self, name: str, holder: str, seconds: float) -> Lease:
        """Take a lease that is free, has run out, or whose holder is known to be dead. Else LeaseHeld."""

    @abstractmethod
    async def renew(self, lease: Lease, seconds: float) -> None:
        """A lease that ran out is still good until someone else takes it. Then this raises Superseded."""

    @abstractmethod
    async def release(self, lease: Lease) -> None:
        """Does nothing to a later holder's lease."""

    @abstractmethod
    async def holders(self, prefix: str) -> dict[str, str]:
        """Who has each lease that could not be taken now."""

    @abstractmethod
    async def marks(self, prefix: str, *, after: str = "", limit: int | None = None) -> dict[str, Mark]:
        """In order of name."""

    @abstractmethod
    async def cursors(self) -> dict[str, int]: ...

    @abstractmethod
    async def drop_cursor(self, name: str) -> None: ...

    @abstractmethod
    async def prune(self, older_than: Mapping[Level, datetime], *, up_to: int | None = None) -> int:
        """Delete what no longer counts, and return the number of events. Writers go on meanwhile.

        That is an event without a stream, or a stream from its start to a close or to just before a snapshot,
        unless it is pinned: once each event in it is older than its level's time, and every cursor and `up_to`
        have passed it. If this is cut off, each such part is whole or gone. The ids of deleted events are free again.
        """

    @abstractmethod
    async def find_damage(self) -> list[str]:
        """Check the store's own structures."""

    @abstractmethod
    async def close(self) -> None: ...

    async def last_position(self) -> int:
        return next((event.position for event in await self.read(limit=1, from_end=True)), 0)

    async def mark(self, name: str) -> Mark | None:
        return (await self.marks(name, limit=1)).get(name)

    async def all_marks(self, prefix: str) -> AsyncIterator[tuple[str, Mark]]:
        name = ""
        while page := await self.marks(prefix, after=name, limit=PAGE):
            for name in page:
                yield name, page[name]

    async def read_all(
        self, *, after: int = 0, stream: str | None = None, types: Sequence[str] = ()
    ) -> AsyncIterator[Event]:
        while True:
            page = await self.read(after=after, stream=stream, types=types)
            for event in page:
                yield event
            if len(page) < PAGE:
                return
            after = page[-1].position

    async def all_open_streams(self, prefix: str) -> AsyncIterator[tuple[str, list[Event]]]:
        name = ""
        while True:
            page = await self.open_streams(prefix, after=name)
            for name in page:
                yield name, page[name]
            if len(page) < PAGE:
                return
