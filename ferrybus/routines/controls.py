"""What people can ask of a routine or a transfer: pause, resume, cancel, and run now."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import datetime

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogError, LogStore
from ferrybus.foundation import clock
from ferrybus.foundation.text import printable
from ferrybus.routines.records import RunRecord

_PAUSES = "pause/"  # streams, open while paused
_CANCELS = "cancel/"  # marks: an event in the run's own stream could reopen it just after its end
_CANCEL_POLL = 0.25


async def pauses(log: LogStore) -> dict[str, Event]:
    return {events[0].headers["routine"]: events[0] async for _, events in log.all_open_streams(_PAUSES)}


async def paused(log: LogStore, name: str) -> Event | None:
    return next((events[0] for events in (await log.open_streams(f"{_PAUSES}{name}/")).values()), None)


async def pause(log: LogStore, name: str, by: str, reason: str = "") -> Event:
    message = f"{name} is paused by {by}" + (f" ({reason})" if reason else "")
    event = Event(
        type="routine.paused",
        message=printable(message),
        level="warning",
        headers={"routine": name},
        data={"by": by, "reason": reason},
        stream=f"{_PAUSES}{name}/",
        effect="snapshot",
    )
    await log.append([event])
    return event


async def resume(log: LogStore, name: str, by: str) -> Event | None:
    """None if it was not paused."""
    if (pause := await paused(log, name)) is None:
        return None
    event = Event(
        type="routine.resumed",
        message=printable(f"{name} is resumed by {by}"),
        headers={"routine": name},
        data={"by": by},
        stream=pause.stream,
        effect="close",
    )
    await log.append([event])
    return event


async def queue(log: LogStore, name: str, by: str) -> str:
    """Ask the service to run it now. Returns the run's id."""
    record = RunRecord(name, str(uuid.uuid4()))
    await log.append([record.event("routine.queued", f"asked for by {by}", {"by": by})])
    return record.id


async def cancel(log: LogStore, name: str, by: str, run_id: str | None = None) -> Event:
    """That run, or else every run of `name` that has begun by now."""
    event = Event(
        type="routine.cancelling",
        message=printable(f"{name}: {by} asks to cancel {f'the run {run_id}' if run_id else 'its run'}"),
        headers={"routine": name} | ({"routine_run": run_id} if run_id else {}),
        data={"by": by},
    )
    request = {"by": by, "time": clock.timestamp(event.time)}
    await log.append([event], marks={cancel_mark(name, run_id): request})
    return event


def cancel_mark(name: str, run_id: str | None) -> str:
    return f"{_CANCELS}{name}/{run_id or ''}"


async def cancelled_by(log: LogStore, name: str, run_id: str | None, began: datetime) -> str | None:
    requests = await log.marks(cancel_mark(name, None))
    if run_id and (own := requests.get(cancel_mark(name, run_id))):
        return str(own["by"])
    general = requests.get(cancel_mark(name, None))
    is_for_us = general and clock.timestamp(began) <= general["time"] <= clock.timestamp(clock.now())
    return str(general["by"]) if general and is_for_us else None


@asynccontextmanager
async def on_cancel(
    log: LogStore, name: str, run_id: str | None, began: datetime, act: Callable[[str], None]
) -> AsyncIterator[None]:
    """Call `act` with who asked, if anyone does while the block lasts."""

    async def watch() -> None:
        while True:
            await asyncio.sleep(_CANCEL_POLL)
            with suppress(LogError):  # the run finds that out for itself
                if by := await cancelled_by(log, name, run_id, began):
                    return act(by)

    watching = asyncio.create_task(watch())
    try:
        yield
    finally:
        watching.cancel()
        await asyncio.gather(watching, return_exceptions=True)
