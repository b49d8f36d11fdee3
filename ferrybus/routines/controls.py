"""What people can ask of a routine or a transfer: pause, resume, cancel, and run now."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import datetime

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogError, LogStore, Mark
from ferrybus.foundation import clock
from ferrybus.foundation.text import printable
from ferrybus.routines.names import present_name
from ferrybus.routines.records import RunRecord

_PAUSES = "pause/"  # streams, open while paused
_PAST_PAUSES = "paused/"  # marks: a due time may be dealt with long after it has come
_PAUSES_KEPT = 20
_CANCELS = "cancel/"  # marks: an event in the run's own stream could reopen it just after its end
_CANCEL_POLL = 0.25


async def pauses(log: LogStore) -> dict[str, Event]:
    return {events[0].headers["routine"]: events[0] async for _, events in log.all_open_streams(_PAUSES)}


async def paused(log: LogStore, name: str) -> Event | None:
    return next((events[0] for events in (await log.open_streams(f"{_PAUSES}{name}/")).values()), None)


async def passes_over(log: LogStore, name: str, due: datetime) -> bool:
    """Whether it is paused now, or was at that time."""
    if await paused(log, name):
        return True
    now = clock.timestamp(
        clock.now()
    )  # a pause that ends later than that is from before the clock was set back
    return any(start <= clock.timestamp(due) < end <= now for start, end in await _past_pauses(log, name))


async def _past_pauses(log: LogStore, name: str) -> list[list[str]]:
    mark = await log.mark(_PAST_PAUSES + name)
    return list(mark["spans"]) if mark else []


async def _with_end_of(log: LogStore, pause: Event | None, end: datetime) -> dict[str, Mark]:
    if pause is None:
        return {}
    name = pause.headers["routine"]
    spans = [*await _past_pauses(log, name), [clock.timestamp(pause.time), clock.timestamp(end)]]
    return {_PAST_PAUSES + name: {"spans": spans[-_PAUSES_KEPT:]}}


async def pause(log: LogStore, name: str, by: str, reason: str = "") -> Event:
    event = _pause_event(name := await present_name(log, name), by, reason)
    await log.append([event], marks=await _with_end_of(log, await paused(log, name), event.time))
    return event


def _pause_event(name: str, by: str, reason: str) -> Event:
    return Event(
        type="routine.paused",
        message=printable(f"{name} is paused by {by}" + (f" ({reason})" if reason else "")),
        level="warning",
        headers={"routine": name},
        data={"by": by, "reason": reason},
        stream=f"{_PAUSES}{name}/",
        effect="snapshot",
    )


async def pauses_for(log: LogStore, name: str, *, former_name: str) -> tuple[list[Event], dict[str, Mark]]:
    """What gives a renamed routine the pause that it had, and its past ones."""
    spans, pause = await _past_pauses(log, former_name), await paused(log, former_name)
    events = [_pause_event(name, pause.data["by"], pause.data["reason"])] if pause else []
    return events, {_PAST_PAUSES + name: {"spans": spans}} if spans else {}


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
    await log.append([event], marks=await _with_end_of(log, pause, event.time))
    return event


ON_QUEUE: set[Callable[[], object]] = set()
"""The schedulers in this process, so that they need not wait for their next look at the log."""


async def queue(log: LogStore, name: str, by: str, replay: Mapping[str, str] | None = None) -> str:
    """Ask the service to run it now, or to do only that replay of a transfer's file. Returns the run's id."""
    record = RunRecord(name, str(uuid.uuid4()))
    message = f"a replay of the file {replay['id']}, asked for by {by}" if replay else f"asked for by {by}"
    data = {"by": by, "replay": replay} if replay else {"by": by}
    await log.append([record.event("routine.queued", message, data)])
    for tell in list(ON_QUEUE):
        tell()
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
    return _who_asks(await log.marks(cancel_mark(name, None)), name, run_id, began)


def _who_asks(requests: Mapping[str, Mark], name: str, run_id: str | None, began: datetime) -> str | None:
    if run_id and (own := requests.get(cancel_mark(name, run_id))):
        return str(own["by"])
    general = requests.get(cancel_mark(name, None))
    is_for_us = general and clock.timestamp(began) <= general["time"] <= clock.timestamp(clock.now())
    return str(general["by"]) if general and is_for_us else None


class _CancelPoll:
    """One serves all the runs that a process has open on a log."""

    def __init__(self, log: LogStore) -> None:
        self.listeners: set[Callable[[Mapping[str, Mark]], None]] = set()
        self.task = asyncio.create_task(self._poll(log))

    async def _poll(self, log: LogStore) -> None:
        while True:
            await asyncio.sleep(_CANCEL_POLL)
            with suppress(LogError):  # the runs find that out for themselves
                requests = await log.marks(_CANCELS)
                for listener in list(self.listeners):
                    listener(requests)


_polls: dict[LogStore, _CancelPoll] = {}


@asynccontextmanager
async def on_cancel(
    log: LogStore, name: str, run_id: str | None, began: datetime, act: Callable[[str], None]
) -> AsyncIterator[None]:
    """Call `act` with who asked, if anyone does while the block lasts."""
    # A request by name is told from an old one by being new, since the clock may be set back during the run.
    by_name = cancel_mark(name, None)
    before = await log.marks(by_name)
    old = None if _who_asks(before, name, None, began) else before.get(by_name)
    poll = _polls[log] = _polls.get(log) or _CancelPoll(log)
    has_acted = False

    def listen(requests: Mapping[str, Mark]) -> None:
        nonlocal has_acted
        request = requests.get(cancel_mark(name, run_id)) or requests.get(by_name)
        if not has_acted and request and request != old:
            has_acted = True
            act(request["by"])

    poll.listeners.add(listen)
    try:
        yield
    finally:
        poll.listeners.remove(listen)
        if not poll.listeners:
            _polls.pop(log).task.cancel()
            await asyncio.gather(poll.task, return_exceptions=True)
