"""What people can ask of a routine or a transfer: pause, resume, cancel, and run now."""

import asyncio
import hashlib
import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from typing import Any, Literal, get_args

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogError, LogStore, Mark
from ferrybus.endpoints.closures import until_text
from ferrybus.foundation import clock
from ferrybus.foundation.text import printable
from ferrybus.routines.names import present_name
from ferrybus.routines.records import RunRecord
from ferrybus.transfer.pauses import CONNECTION_PAUSES, as_closure, pauses_in_force

Kind = Literal["routine", "connection"]  # a transfer is a routine too

KINDS: tuple[Kind, ...] = get_args(Kind)
_PAUSES = {"routine": "pause/", "connection": CONNECTION_PAUSES}  # streams, open while paused
_PAST_PAUSES = "paused/"  # marks: a due time may be dealt with long after it has come
_PAUSES_KEPT = 20
_CANCELS = "cancel/"  # marks: an event in the run's own stream could reopen it just after its end
_CANCEL_POLL = 0.25


async def pauses(log: LogStore, kind: Kind = "routine") -> dict[str, Event]:
    return await pauses_in_force(log, _PAUSES[kind])


async def paused(log: LogStore, name: str) -> Event | None:
    return (await pauses_in_force(log, f"{_PAUSES['routine']}{name}/")).get(name)


async def open_pauses(log: LogStore, name: str = "", kind: Kind = "routine") -> list[Event]:
    """Its own, and one for each group that it was paused with. Also those that have run out."""
    prefix = _PAUSES[kind] + (name and f"{name}/")
    return [events[0] async for _, events in log.all_open_streams(prefix)]


async def passes_over(log: LogStore, name: str, due: datetime) -> bool:
    """Whether it is paused now, or was at that time."""
    still_open, now = await open_pauses(log, name), clock.now()
    if not all(as_closure(each).is_over for each in still_open):
        return True
    spans = [*await _past_pauses(log, name), *(_span(each, now) for each in still_open)]
    # A pause that ends later than now is from before the clock was set back.
    return any(start <= clock.timestamp(due) < end <= clock.timestamp(now) for start, end in spans)


async def _past_pauses(log: LogStore, name: str) -> list[list[str]]:
    mark = await log.mark(_PAST_PAUSES + name)
    return list(mark["spans"]) if mark else []


def _span(pause: Event, end: datetime) -> list[str]:
    return [clock.timestamp(pause.time), clock.timestamp(min(end, as_closure(pause).until or end))]


async def _with_ends_of(log: LogStore, ended: Iterable[Event]) -> dict[str, Mark]:
    marks: dict[str, Mark] = {}
    for each in ended:
        if name := each.headers.get("routine"):
            before = (
                marks[key]["spans"]
                if (key := _PAST_PAUSES + name) in marks
                else await _past_pauses(log, name)
            )
            marks[key] = {"spans": [*before, _span(each, clock.now())][-_PAUSES_KEPT:]}
    return marks


async def pause_all(
    log: LogStore,
    kind: Kind,
    names: Iterable[str],
    by: str,
    reason: str = "",
    until: datetime | None = None,
    group: str = "",
    about: Mapping[str, Mapping[str, Any]] = {},
) -> list[Event]:
    """All or none. Each takes the place of the pause that it had by itself, or with that group.

    `about` has more to record of each name.
    """
    data = {"by": by, "reason": reason}
    data |= {"group": group} if group else {}
    data |= {"since": clock.timestamp(clock.now())} if group or about else {}  # for `pass_on`
    data |= {"until": clock.timestamp(until)} if until else {}
    present = [await present_name(log, name) if kind == "routine" else name for name in names]
    events = [_pause_event(kind, name, {**data, **about.get(name, {})}) for name in present]
    streams = {each.stream for each in events}
    replaced = [each for each in await open_pauses(log, kind=kind) if each.stream in streams]
    await log.append(events, marks=await _with_ends_of(log, replaced))
    return events


async def pause(log: LogStore, name: str, by: str, reason: str = "") -> Event:
    return (await pause_all(log, "routine", [name], by, reason))[0]


def _pause_event(kind: Kind, name: str, data: Mapping[str, Any]) -> Event:
    group, until = data.get("group", ""), data.get("until")
    message = f"{name} is paused by {data['by']}" + f" with the group {group}" * bool(group)
    message += f" under the name {data['formerly']}" if "formerly" in data else ""
    message += until_text(datetime.fromisoformat(until).astimezone() if until else None)
    key = group and hashlib.sha256(printable(group).encode()).hexdigest()[:16]  # a group's name is any text
    return Event(
        type=f"{kind}.paused",
        message=printable(message + f" ({data['reason']})" * bool(data["reason"])),
        level="warning",
        headers={kind: name},
        data=dict(data),
        stream=f"{_PAUSES[kind]}{name}/{key}",
        effect="snapshot",
    )


async def pass_on(log: LogStore, kind: Kind, name: str, data: Mapping[str, Any]) -> list[Event]:
    """What gives it the pause with that `data`, unless it has had it since that was asked for."""
    event = _pause_event(kind, await present_name(log, name) if kind == "routine" else name, data)
    last = await log.read(stream=event.stream, from_end=True, limit=1)
    return [] if last and clock.timestamp(last[0].time) >= data["since"] else [event]


async def pauses_for(log: LogStore, name: str, *, former_name: str) -> tuple[list[Event], dict[str, Mark]]:
    """What gives a renamed routine the pauses that it had, and its past ones."""
    spans, events = await _past_pauses(log, former_name), []
    for each in await open_pauses(log, former_name):
        if as_closure(each).is_over:
            spans.append(_span(each, clock.now()))
        else:
            events.append(_pause_event("routine", name, each.data))
    return events, {_PAST_PAUSES + name: {"spans": spans}} if spans else {}


async def resume_all(log: LogStore, kind: Kind, by: str, *, name: str = "", group: str = "") -> list[Event]:
    """End the pauses of that name, or those made with that group, or else all of the kind."""
    in_force = [each for each in await open_pauses(log, kind=kind) if not as_closure(each).is_over]
    named = {_first_name(each) for each in in_force if name in ("", as_closure(each).connection)}
    ended = [
        each for each in in_force if _first_name(each) in named and group in ("", each.data.get("group"))
    ]
    events = [
        Event(
            type=f"{kind}.resumed",
            message=printable(
                f"{each.headers[kind]} is resumed by {by}" + f" with the group {group}" * bool(group)
            ),
            headers={kind: each.headers[kind]},
            data={"by": by} | ({"group": group} if group else {}),
            stream=each.stream,
            effect="close",
        )
        for each in ended
    ]
    if events:
        await log.append(events, marks=await _with_ends_of(log, ended))
    return events


def _first_name(pause: Event) -> str:
    """A renamed connection is paused under both names, as older runs and other nodes may still use the first."""
    return str(pause.data.get("formerly") or as_closure(pause).connection)


async def resume(log: LogStore, name: str, by: str) -> Event | None:
    """None if it was not paused."""
    return next(iter(await resume_all(log, "routine", by, name=name)), None)


ON_QUEUE: set[Callable[[], object]] = set()
"""The schedulers in this process, so that they need not wait for their next look at the log."""


async def queue(log: LogStore, name: str, by: str, replay: Mapping[str, str] | None = None) -> str:
    """Ask the service to run it now, or to do only that replay of a transfer's file. Returns the run's id."""
    await log.append([event := queueing(name, by, replay)])
    for tell in list(ON_QUEUE):
        tell()
    return event.headers["routine_run"]


def queueing(name: str, by: str, replay: Mapping[str, str] | None = None) -> Event:
    """A `replay` with an empty `id` finishes those that are on record."""
    what = f"a replay of the file {replay['id']}, " if replay and replay["id"] else ""
    data = {"by": by, "replay": replay} if replay else {"by": by}
    return RunRecord(name, str(uuid.uuid4())).event("routine.queued", f"{what}asked for by {by}", data)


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
