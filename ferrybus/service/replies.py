"""Having replies matched: once, or for as long as the service runs."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from ferrybus.bus.events import Event
from ferrybus.bus.store import Lease, LeaseHeld, LogError, LogStore
from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.monitor.outbox import turn
from ferrybus.routines.names import identities
from ferrybus.transfer.replies import matcher
from ferrybus.transfer.replies.standing import MATCHING

POLL_SECONDS = 0.5
_IDLE_POLL_SECONDS = 30.0  # for the files that were sent before `reply` was removed
_PATIENCE = 10.0


async def match_replies(log: LogStore, patience: float = _PATIENCE) -> list[Event]:
    """Returns the events that it has recorded. If someone else is at it all the while, they record them."""
    if await matcher.has_work(log):
        with suppress(LeaseHeld):
            async with turn(log, MATCHING, patience) as lease:
                return await catch_up(log, lease)
    return []


async def catch_up(log: LogStore, lease: Lease) -> list[Event]:
    renamed = {name: each.successor for name, each in (await identities(log)).items() if each.successor}
    return await matcher.match(log, lease, renamed)


async def keep_matching(
    log: LogStore, stop: asyncio.Event, notify: Callable[[str], None], *, is_configured: bool
) -> None:
    trouble = ""
    while not stop.is_set():
        try:
            await match_replies(log, patience=0)
            trouble = ""
        except LogError as error:
            if str(error) != trouble:
                notify(f"replies cannot be matched now, and are tried again: {error}")
            trouble = str(error)
        await wait_for_stop(stop, POLL_SECONDS if is_configured else _IDLE_POLL_SECONDS)
