"""Work that a transfer's run has left for closed connections goes when one opens, and not at the next due time."""

from collections.abc import Container, Sequence

from ferrybus.bus.store import LogStore, Mark
from ferrybus.bus.writer import exclusive_writer
from ferrybus.routines.controls import queueing
from ferrybus.routines.definition import Routine
from ferrybus.routines.records import SCHEDULES, lease_name, progress_of

AWAITED = "awaited/"  # marks, by transfer


async def note_awaited(
    log: LogStore, transfer: str, connections: Sequence[str], *, is_replay: bool
) -> dict[str, Mark | None]:
    """The marks to commit as a run ends, if any. A replay does not look at the source, so it only adds."""
    before = await log.mark(AWAITED + transfer)
    if is_replay and before:
        mark: Mark | None = {**before, "connections": sorted({*before["connections"], *connections})}
    else:
        mark = {"connections": sorted(connections), "only_replays": is_replay} if connections else None
    return {AWAITED + transfer: mark} if mark != before else {}


async def go_on_if_open(log: LogStore, transfer: Routine, closed: Container[str]) -> None:
    """Give it one extra run. Raises LeaseHeld."""
    name = transfer.name
    async with exclusive_writer(log, lease_name(name)) as writer:
        mark, progress = await log.mark(AWAITED + name), await progress_of(log, name)
        if not (mark and (opened := first_open(mark, closed))):
            return
        marks: dict[str, Mark | None] = {AWAITED + name: None}
        events = []
        if progress and transfer.schedule and not mark["only_replays"]:  # then a failure is retried as usual
            marks[SCHEDULES + name] = progress.reopened().as_mark()
        else:
            order = {"id": ""} if mark["only_replays"] else None
            events.append(queueing(name, f"the opening of {opened}", order))
        await log.append(events, lease=writer.lease, marks=marks)


def first_open(mark: Mark, closed: Container[str]) -> str | None:
    return next((each for each in mark["connections"] if each not in closed), None)
