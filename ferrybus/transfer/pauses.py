"""Pauses as the log has them, and passing those of connections on to the connections in use."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from datetime import datetime

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogError, LogStore
from ferrybus.endpoints.closures import Closure, longest
from ferrybus.endpoints.connection import Connection

CONNECTION_PAUSES = "connection-pause/"  # streams, open while paused
LOOK_SECONDS = 1.0


def as_closure(pause: Event) -> Closure:
    """For the pause of a transfer or a routine too."""
    name, until = str(pause.stream).split("/")[1], pause.data.get("until")
    return Closure(name, pause.message.removeprefix(f"{name} is "), until and datetime.fromisoformat(until))


async def pauses_in_force(log: LogStore, prefix: str) -> dict[str, Event]:
    """By name. Something may be paused both by itself and with groups: the pause that lasts longest counts."""
    found = defaultdict[str, dict[Closure, Event]](dict)
    async for _, (event, *_) in log.all_open_streams(prefix):
        closure = as_closure(event)
        found[closure.connection][closure] = event
    return {name: events[last] for name, events in found.items() if (last := longest(events))}


async def paused_connections(log: LogStore) -> dict[str, Closure]:
    return {name: as_closure(each) for name, each in (await pauses_in_force(log, CONNECTION_PAUSES)).items()}


async def note_pauses(log: LogStore, connections: Iterable[Connection]) -> dict[str, Closure]:
    """Returns those of all connections."""
    paused = await paused_connections(log)
    for each in connections:
        each.pause = paused.get(each.name)
    return paused


@asynccontextmanager
async def following_pauses(
    log: LogStore, look: Callable[[], Iterable[Connection]]
) -> AsyncIterator[dict[str, Closure]]:
    """While the block lasts, the connections that `look` gives learn of each pause and its end."""

    async def follow() -> None:
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            with suppress(LogError):  # the work finds that out for itself
                await note_pauses(log, look())

    paused = await note_pauses(log, look())
    following = asyncio.create_task(follow())
    try:
        yield paused
    finally:
        following.cancel()
