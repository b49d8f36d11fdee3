"""Finding the runs that are under way, and ending them."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from ferrybus.bus.store import LeaseHeld, LogStore
from ferrybus.routines import controls, records
from ferrybus.routines.execution import abandon
from ferrybus.routines.records import RunRecord
from ferrybus.transfer.definition import split_id
from ferrybus.transfer.record import ledger

_SHORTEST_ID = 6


@dataclass(frozen=True)
class OpenRun:
    name: str
    id: str | None  # None for a transfer that has recorded nothing yet
    lease: str
    holder: str | None  # None if its process has died, or it is queued
    since: datetime | None = None
    record: RunRecord | None = None  # of a routine


async def runs_under_way(log: LogStore) -> list[OpenRun]:
    holders = await log.holders("")
    runs = [
        OpenRun(
            each.routine,
            each.id,
            lease := records.lease_name(each.routine),
            holders.get(lease),
            each.began,
            each,
        )
        for each in await records.open_runs(log)
    ]
    for lease, holder in holders.items():
        if lease.startswith(prefix := ledger.lease_name("")):
            transfer_id = lease.removeprefix(prefix)
            for started, *_ in (await log.open_streams(ledger.stream_name(transfer_id, "run"))).values():
                group = ledger.lease_name(split_id(transfer_id)[0])
                runs.append(
                    OpenRun(started.headers["transfer"], started.headers["run"], group, holder, started.time)
                )
    return runs


async def find_runs(log: LogStore, word: str, name: str | None) -> list[OpenRun]:
    """By `name` if there is one, and else by the start of an id."""
    runs = await runs_under_way(log)
    if name is None:
        return [
            each
            for each in runs
            if each.name == word or (len(word) >= _SHORTEST_ID and (each.id or "").startswith(word.lower()))
        ]
    holders = await log.holders("")
    leases = [each for each in (records.lease_name(name), ledger.lease_name(name)) if each in holders]
    return [each for each in runs if each.name == name] or [
        OpenRun(name, None, lease, holders[lease]) for lease in leases[:1]
    ]


async def cancel(log: LogStore, runs: Sequence[OpenRun], by: str, patience: float) -> bool:
    """True once all have ended. The request stands even if they take longer."""
    for name, run_id in dict.fromkeys((each.name, each.id if each.record else None) for each in runs):
        await controls.cancel(log, name, by, run_id)
    with suppress(TimeoutError):
        async with asyncio.timeout(patience):
            while not all([await _has_ended(log, each, by) for each in runs]):
                await asyncio.sleep(0.1)
            return True
    return False


async def _has_ended(log: LogStore, run: OpenRun, by: str) -> bool:
    if run.record is None:
        return (await log.holders(run.lease)).get(run.lease) != run.holder or (
            run.id is not None and all(each.id != run.id for each in await runs_under_way(log))
        )
    with suppress(LeaseHeld):
        await abandon(log, run.record, "cancelled", f"cancelled by {by}")
    return all(each.id != run.id for each in await records.open_runs(log, run.name))
