"""Checking all deadlines in one reading of what is new in the log.

Counts are marks, and one cursor says how far they go. They are committed together with the events that they lead
to, under a lease, so each miss is recorded once. The cursor also keeps cleaning away from what is not yet counted.
"""

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import Event
from ferrybus.bus.store import Cursor, Lease, LogStore, Mark
from ferrybus.bus.tail import last_position
from ferrybus.foundation import clock
from ferrybus.routines.deadlines_tally import (
    DELIVERY_TYPES,
    PREFIX,
    DeadlineCount,
    Expected,
    Tally,
    delivery_of,
    settled,
    stream_of,
)

KEY = "deadlines"  # of the lease and the cursor
_LONGEST_PERIOD = timedelta(days=4 * 366)
_NEVER_CLEANED = timedelta(days=1)  # a gap among younger events is taken for an unused position


@dataclass
class Findings:
    head: int
    events: list[Event] = field(default_factory=list)
    marks: dict[str, Mark | None] = field(default_factory=dict)  # those that changed
    next_due: datetime | None = None

    @property
    def missing(self) -> list[Event]:
        return [event for event in self.events if event.type == FileEvent.MISSING]


async def survey(log: LogStore, expected: Sequence[Expected]) -> Findings:
    """Changes nothing."""
    now = clock.now()
    cursor, marks = (await log.cursors()).get(KEY), await log.marks(PREFIX)
    found = Findings(max(await last_position(log), cursor or 0))
    standings = {name.removeprefix(PREFIX): DeadlineCount(**deepcopy(mark)) for name, mark in marks.items()}
    tallies, fresh = {}, {}
    for each in expected:
        standing = standings.pop(each.id, None)
        if not (standing and cursor is not None and _still_holds(standing, each)):
            terms = (each.expectation.deadlines.fingerprint, each.expectation.at_least, clock.timestamp(now))
            counts, owed = dict.fromkeys(each.members, 0), standing.owed if standing else {}
            standing = DeadlineCount(each.name, *terms, counts, owed)
            fresh[each.id] = each.expectation.deadlines.last_until(now, now - _LONGEST_PERIOD) or now
        tallies[each.id] = Tally(each, standing, found.events)
    if tallies and cursor is not None:
        async for transfer_id, member, event in _deliveries(log, cursor, found.head):
            if tally := tallies.get(transfer_id):
                if transfer_id not in fresh:
                    tally.pass_to(came := min(event.time, now))
                    tally.credit(member, came)
                tally.pay(member, event)
    if fresh:
        await _count_back(log, tallies, fresh, found.head, now)
    for transfer_id, tally in tallies.items():
        tally.pass_to(now)
        tally.standing.at_least = tally.expected.expectation.at_least
        if (mark := asdict(tally.standing)) != marks.get(PREFIX + transfer_id):
            found.marks[PREFIX + transfer_id] = mark
    for transfer_id, gone in standings.items():
        found.events += [settled(transfer_id, gone, each, "no longer expected") for each in list(gone.owed)]
        found.marks[PREFIX + transfer_id] = None
    found.next_due = min((tally.due for tally in tallies.values() if tally.due), default=None)
    return found


async def record(log: LogStore, expected: Sequence[Expected], lease: Lease) -> Findings:
    found = await survey(log, expected)
    await log.append(found.events, lease=lease, cursor=Cursor(KEY, found.head), marks=found.marks)
    if not expected:
        await log.drop_cursor(KEY)
    return found


async def judge_afresh(log: LogStore) -> None:
    """For a log that has missed some time. Each expectation starts like a new one, but earlier misses stay."""
    marks = await log.marks(PREFIX)
    await log.append([], marks={name: {**mark, "fingerprint": ""} for name, mark in marks.items()})


async def unmet(log: LogStore) -> list[Event]:
    """The latest miss of each transfer or member that still lacks files, counting those since the last check."""
    misses = {stream: events[0] async for stream, events in log.all_open_streams(PREFIX)}
    if not misses:
        return []
    marks = await log.marks(PREFIX)
    owed = Counter(
        {
            stream_of(name.removeprefix(PREFIX), member): number
            for name, mark in marks.items()
            for member, number in mark["owed"].items()
        }
    )
    head = await last_position(log)
    async for transfer_id, member, _ in _deliveries(log, (await log.cursors()).get(KEY, head), head):
        owed[stream_of(transfer_id, member)] -= 1
    return [event for stream, event in misses.items() if owed[stream] > 0]


def _still_holds(standing: DeadlineCount, expected: Expected) -> bool:
    is_believable = not clock.is_ahead(datetime.fromisoformat(standing.since))
    return is_believable and standing.fingerprint == expected.expectation.deadlines.fingerprint


async def _deliveries(log: LogStore, after: int, last: int) -> AsyncIterator[tuple[str, str, Event]]:
    while after < last and (page := await log.read(after=after, before=last + 1, types=DELIVERY_TYPES)):
        for event in page:
            if delivery := delivery_of(event):
                yield *delivery, event
        after = page[-1].position


async def _count_back(
    log: LogStore, tallies: dict[str, Tally], starts: dict[str, datetime], head: int, now: datetime
) -> None:
    """Give new expectations the files that came earlier in their first period, as far as the log still has them."""
    earliest, safe = min(starts.values()), now - _NEVER_CLEANED
    position, time = head + 1, now  # of the oldest event so far

    def note_gap() -> None:
        for transfer_id, start in starts.items():
            tallies[transfer_id].standing.is_partial = start < min(time, safe)

    while page := await log.read(before=position, from_end=True):
        for event in reversed(page):
            if event.position != position - 1 and event.time < safe:
                note_gap()
                return
            position = event.position
            if event.stream:  # a client may give its event any time
                time = event.time
            if time < earliest:
                return
            if (delivery := delivery_of(event)) and delivery[0] in starts and time >= starts[delivery[0]]:
                tallies[delivery[0]].count(delivery[1])
    if position > 1:
        note_gap()
