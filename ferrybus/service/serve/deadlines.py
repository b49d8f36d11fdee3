"""Checking the deadlines of a configuration: once, or for as long as the service runs."""

import asyncio
import time
from collections.abc import Callable, Sequence

from ferrybus.bus.events import Event
from ferrybus.bus.store import LeaseHeld, LogError, LogStore
from ferrybus.bus.tail import last_position
from ferrybus.bus.writer import exclusive_writer
from ferrybus.config.model import Config
from ferrybus.foundation import clock
from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.routines.deadlines_check import KEY, Findings, record, survey, unmet
from ferrybus.routines.deadlines_tally import Expected
from ferrybus.transfer.context import Storage
from ferrybus.transfer.routes import join_key

POLL_SECONDS = 30.0  # the longest that a clock that was set goes unnoticed
_RECOUNT = 300.0  # between deadlines, counting only settles late files and lets cleaning go on
_GRACE = 0.5  # after a deadline, for a delivery that is just being committed
_TRIES, _PAUSE = 50, 0.1  # while someone else checks


async def check_deadlines(config: Config, storage: Storage, *, dry_run: bool = False) -> list[Event]:
    """Record the deadlines that were missed since the last check, and return their events."""
    expected = _expected(config)
    found = await (survey if dry_run else _check)(storage.log, expected)
    return found.missing if found else []


async def keep_deadlines(
    config: Config, storage: Storage, stop: asyncio.Event, notify: Callable[[str], None]
) -> None:
    """Until `stop` is set. Start it even without expectations: it then clears away those that were removed."""
    log, expected, trouble = storage.log, _expected(config), ""
    found: Findings | None = None
    recount_at, checked_at = 0.0, clock.now()
    while not stop.is_set():
        try:
            is_due = found and found.next_due and found.next_due <= clock.now()
            may_recount = expected and time.monotonic() >= recount_at
            is_stale = is_due or clock.is_ahead(checked_at)
            if not found or is_stale or (may_recount and await last_position(log) > found.head):
                checked_at = clock.now()
                found, recount_at = await _check(log, expected), time.monotonic() + _RECOUNT
                for event in found.missing if found else ():
                    notify(describe_miss(event))
            trouble = ""
        except LogError as error:
            if str(error) != trouble:
                notify(f"deadlines cannot be checked now, and are tried again: {error}")
            found, trouble = None, str(error)
        due = found.next_due if found else None
        left = max((due - clock.now()).total_seconds(), 0) + _GRACE if due else POLL_SECONDS
        await wait_for_stop(stop, min(left, POLL_SECONDS))


async def missed_deadlines(log: LogStore) -> list[Event]:
    """The `file.missing` events whose files have still not come: the latest of each transfer or member."""
    return await unmet(log)


def describe_miss(event: Event) -> str:
    return f"{event.headers['transfer']}: {event.message}"


async def _check(log: LogStore, expected: Sequence[Expected]) -> Findings | None:
    """None if someone else is checking all the while. They record what there is."""
    if not expected and KEY not in await log.cursors():
        return Findings(0)
    for _ in range(_TRIES):
        try:
            async with exclusive_writer(log, KEY) as writer:
                return await record(log, expected, writer.lease)
        except LeaseHeld:
            await asyncio.sleep(_PAUSE)
    return None


def _expected(config: Config) -> list[Expected]:
    found = []
    for name, expectation in config.expectations.items():
        transfer = config.transfers[name]
        routes = expectation.routes or [
            key for key, each in transfer.routes.items() if each.route.settings.when != "otherwise"
        ]
        members = [
            join_key(source, join_key(route, member))
            for source in transfer.sources
            for route in routes
            for member in transfer.routes[route].destinations
        ]
        found.append(Expected(transfer.id, name, members, expectation))
    return found
