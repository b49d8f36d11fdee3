"""An addin's streams in the log: events that were set aside, and what people have asked of it."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from ferrybus.bus.events import Effect, Event, Level, new_event_id
from ferrybus.bus.store import LogStore
from ferrybus.bus.tail import last_position
from ferrybus.foundation.text import printable

STREAMS = "addin/"
Action = Literal["replay", "retry", "drop", "skip"]


def key_of(name: str) -> str:
    """The name of its cursor and of its lease."""
    return STREAMS + name


def stuck_mark(name: str) -> str:
    """It holds the `position` of the event on which the addin last failed, and the `error`."""
    return f"{key_of(name)}/stuck"


def event_about(
    name: str, type: str, message: str, stream: str, effect: Effect, level: Level = "info", **data: Any
) -> Event:
    message = printable(f"addin {name}: {message}")
    return Event(
        type=type,
        message=message,
        level=level,
        headers={"addin": name},
        data=data,
        stream=stream,
        effect=effect,
    )


def setting_aside(name: str, event: Event, error: str) -> Event:
    """It holds a copy, so that the event can be retried even after the log has been pruned."""
    stream, message = (
        f"{key_of(name)}/aside/{event.position:015}",
        f"event {event.position} is set aside: {error}",
    )
    return event_about(
        name, "addin.set_aside", message, stream, "snapshot", "error", error=error, event=event.as_json()
    )


def is_for_addins(event: Event) -> bool:
    """Else addins that fail on news of failures would feed each other for ever."""
    return not (event.type == "addin.set_aside" and event.data["event"]["type"].startswith("addin."))


def is_news_of_recovery(events: Sequence[Event]) -> bool:
    """A failure on these alone is not recorded: the recovery from it would be the next such event, for ever."""
    types = {event.type for event in events}
    return "addin.recovered" in types and all(each.startswith("addin.") for each in types)


def request(name: str, action: Action, position: int | None, by: str) -> Event:
    """Whoever runs the addin carries it out. A replay is by default from the start."""
    position = (position or 1) if action == "replay" else position
    stream = f"{key_of(name)}/request/{new_event_id()}"
    message = f"{by} asks to {action}" + (f" (position {position})" if position else "")
    return event_about(
        name, "addin.requested", message, stream, "add", action=action, position=position, by=by
    )


async def answer_to(log: LogStore, request: Event, seconds: float) -> Event | None:
    """None if it has not been carried out by then. The request stands."""
    deadline = asyncio.get_running_loop().time() + seconds
    while len(events := await log.read(stream=request.stream)) < 2:
        if asyncio.get_running_loop().time() > deadline:
            return None
        await asyncio.sleep(0.05)
    return events[-1]


async def open_records(log: LogStore, name: str, kind: Literal["aside", "request"]) -> AsyncIterator[Event]:
    async for _, events in log.all_open_streams(f"{key_of(name)}/{kind}/"):
        yield events[0]


@dataclass(frozen=True)
class StuckAt:
    position: int
    type: str
    message: str


@dataclass(frozen=True)
class AddinStatus:
    addin: str
    state: Literal["current", "behind", "failing"]
    position: int
    lag: int  # events in the log that it has yet to look at
    waiting_since: datetime | None  # the time of the first of those
    set_aside: int
    error: str | None
    stuck_at: StuckAt | None = None  # the event that fails, which `skip` would set aside

    @property
    def is_fault(self) -> bool:
        return bool(self.error or self.set_aside)


async def standing(log: LogStore, name: str) -> AddinStatus:
    position = (await log.cursors()).get(key_of(name), 0)
    unread = await log.read(after=position, limit=1)
    lag = await last_position(log) - unread[0].position + 1 if unread else 0
    health = await log.open_streams(f"{key_of(name)}/health")
    error = next((events[0].data["error"] for events in health.values()), None)
    set_aside = sum([1 async for _ in open_records(log, name, "aside")])
    state: Literal["current", "behind", "failing"] = "failing" if error else "behind" if lag else "current"
    stuck, stuck_at = await log.mark(stuck_mark(name)) if error else None, None
    if stuck and unread and stuck["position"] == (event := unread[0]).position:
        error, stuck_at = stuck["error"], StuckAt(event.position, event.type, event.message[:500])
    return AddinStatus(
        name, state, position, lag, unread[0].time if unread else None, set_aside, error, stuck_at
    )
