"""Recording a transfer's decisions. The ledger changes only once the log has them."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, Self

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import Effect, Event, Level
from ferrybus.bus.store import LogStore, Mark
from ferrybus.bus.trail.records import PROVENANCE, is_recorded
from ferrybus.foundation.text import printable
from ferrybus.transfer.record.fact import Fact
from ferrybus.transfer.record.fold import apply, fold
from ferrybus.transfer.record.intake_events import OPENING_EVENTS, file_summarised
from ferrybus.transfer.record.lease import take_turn
from ferrybus.transfer.record.ledger import Ledger, stream_name
from ferrybus.transfer.record.memory import Memory, memory_mark
from ferrybus.transfer.record.provenance import provenance_for
from ferrybus.transfer.record.reply_events import consequences
from ferrybus.transfer.record.state import Pickup, Remembered, Workspace

_MOST_SUMMARIES = 1000  # in a run


class Journal:
    def __init__(
        self,
        write: Callable[..., Awaitable[None]],
        ledger: Ledger,
        transfer_id: str,
        headers: Mapping[str, str],
        memory: Memory,
        write_mark: Callable[[Mark | None], Awaitable[None]],
    ) -> None:
        self.ledger = ledger
        self.memory = memory
        self._write_mark, self._saved = write_mark, memory.as_mark()
        self.transfer_id = transfer_id
        self.preface: list[Event] = []  # goes with the first commit, so that an idle run writes nothing
        self.used = False
        self.contested = False  # the run before this one may still be alive
        self.epoch = 0  # of its lease
        self.unbroken = False  # nobody has had the lease since the journal that was given as `previous`
        self.listener: Callable[[Event], None] = lambda event: None
        self._write = write
        self._headers = headers
        # Made now, while the ledger is exactly what the log says. They too go with the first commit.
        longest = sorted(ledger.long_streams, key=ledger.long_streams.__getitem__)[-_MOST_SUMMARIES:]
        self._summaries = [self._event_of(file_summarised(ledger.pickups[each])) for each in longest]

    @classmethod
    def unrecorded(cls, transfer_id: str, ledger: Ledger, memory: Memory) -> Self:
        """For a run that must leave no trace. Its ledger follows the commits all the same."""

        async def discard(*changes: object) -> None:
            pass

        return cls(discard, ledger, transfer_id, {}, memory, discard)

    def event(
        self,
        type: str,
        message: str,
        data: Mapping[str, Any] | None = None,
        *,
        level: Level = "info",
        stream: str | None = None,
        effect: Effect = "add",
    ) -> Event:
        return Event(
            type=type,
            message=printable(message),
            level=level,
            headers=dict(self._headers),
            data=data or {},
            stream=stream,
            effect=effect,
        )

    async def commit(self, *news: Event | Fact) -> list[Event]:
        """All or nothing. Returns the events that they have become."""
        if not news:
            return []
        own = [self._event_of(each) if isinstance(each, Fact) else each for each in news]
        self._require_open_streams(own)
        facts = (each for each in news if isinstance(each, Fact))
        implied = [self._event_of(each) for fact in facts for each in consequences(fact)]
        events = (*self.preface, *self._summaries, *own, *implied)
        self.preface, self._summaries, self.used = [], [], True
        await self._write(*events)
        for event in events:
            self._follow(event)
            self.listener(event)
        return own

    async def save_memory(self) -> None:
        if (mark := self.memory.as_mark()) != self._saved:
            await self._write_mark(mark)
            self._saved = mark

    def _event_of(self, fact: Fact) -> Event:
        file = fact.file
        sha256 = file.sha256 if isinstance(file, Remembered) else file.reading and file.reading.sha256
        usual = {"name": file.name, "source_name": file.name, "size": file.version.size, "sha256": sha256}
        data: dict[str, Any] = {**usual, **fact.data}
        if isinstance(file, Pickup) and is_recorded(fact.type, data, of_a_file=True):
            data[PROVENANCE] = provenance_for(file, data)
        return Event(
            type=fact.type,
            message=printable(f"{file.name}: {fact.message}"),
            level=fact.level,
            headers={**self._headers, "file": file.name, "pickup": file.id},
            data=data,
            stream=stream_name(self.transfer_id, "file", file.id),
            effect=fact.effect,
        )

    def _require_open_streams(self, events: Sequence[Event]) -> None:
        """Adding to a stream that has ended would open it again without its beginning, which no run could read."""
        opened = set()
        for event in events:
            if event.type in OPENING_EVENTS:
                opened.add(event.headers["pickup"])
            elif (pickup_id := event.headers.get("pickup")) and event.effect == "add":
                assert pickup_id in self.ledger.pickups or pickup_id in opened, "its stream has ended"

    def _follow(self, event: Event) -> None:
        ledger = self.ledger
        if pickup_id := event.headers.get("pickup"):
            if (event.effect == "add" or event.type == FileEvent.SUMMARISED) and pickup_id in ledger.pickups:
                apply(ledger.pickups[pickup_id], event)
                return
            ledger.pickups.pop(pickup_id, None)
            ledger.remembered.pop(pickup_id, None)
            if event.effect != "close":
                file = fold([event])
                if isinstance(file, Pickup):
                    ledger.pickups[pickup_id] = file
                else:
                    ledger.remembered[pickup_id] = file
        elif event.stream and event.type == "folder.opened":
            ledger.workspaces[event.stream] = Workspace(event.stream, **event.data)
        elif event.stream and event.type == "folder.closed":
            del ledger.workspaces[event.stream]


@asynccontextmanager
async def open_journal(
    store: LogStore,
    transfer_id: str,
    headers: Mapping[str, str],
    *,
    patience: float = 0,
    previous: Journal | None = None,
) -> AsyncIterator[Journal]:
    """The fence: one journal of a transfer at a time. Waits up to `patience` seconds for its turn.

    `previous` is a journal of this transfer whose every commit is known to have ended.
    """
    async with take_turn(store, transfer_id, patience) as writer:
        earlier = previous.ledger if previous and previous.epoch + 1 == writer.lease.epoch else None
        ledger, memory = await Ledger.load(store, transfer_id, earlier), await Memory.load(store, transfer_id)

        async def write_mark(mark: Mark | None) -> None:
            await store.append([], lease=writer.lease, marks={memory_mark(transfer_id): mark})

        journal = Journal(writer.commit, ledger, transfer_id, headers, memory, write_mark)
        journal.contested, journal.epoch = writer.lease.contested, writer.lease.epoch
        journal.unbroken = earlier is not None
        yield journal
