"""Copies that outlast their pickup: those asked for, and those that make even a wrong inference harmless."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from datetime import timedelta

from ferrybus.bus.content import ContentStore
from ferrybus.foundation import clock
from ferrybus.foundation.text import count
from ferrybus.transfer.context import Run
from ferrybus.transfer.record.disposal_events import file_retained
from ferrybus.transfer.record.state import Pickup

_UNTIL = "until-"


async def retain_deliveries(run: Run, pickup: Pickup) -> None:
    """For `retain`, with which every pickup has a plan."""
    period = run.transfer.settings.retain
    hashes = {
        each.planned.sha256
        for each in pickup.deliveries.values()
        if each.planned and each.state == "delivered"
    }
    if hashes and not (pickup.replays or pickup.vanished or "retain" in pickup.retained):
        await _copy_from_spool(run, pickup, sorted(hashes), "retain", None if period is True else period)


async def retain_for_step(
    run: Run, pickup: Pickup, chunks: AsyncGenerator[bytes, None], period: float | None
) -> None:
    holder = _holder(run, pickup, period)
    async with aclosing(chunks):
        await _record(run, pickup, holder, [await run.storage.content.put(holder, chunks)], "step")


async def retain_if_needed(run: Run, pickup: Pickup, source_path: str | None) -> None:
    """`source_path` is where the source's bytes are known to be, if anywhere."""
    unproved = [each for each in pickup.deliveries.values() if each.inferred or each.state == "discarded"]
    if "unproved" in pickup.retained or not (
        unproved or pickup.set_aside or (pickup.rejected and pickup.spooled)
    ):
        return
    if pickup.spooled and pickup.reading:
        await _copy_from_spool(run, pickup, [pickup.reading.sha256], "unproved", None)
    elif pickup.planned and pickup.deliveries and (pickup.plan_is_final or not pickup.set_aside):
        hashes = sorted({each.planned.sha256 for each in unproved if each.planned})
        await _copy_from_spool(run, pickup, hashes, "unproved", None)
    elif source_path:
        holder = _holder(run, pickup, None)
        async with aclosing(run.source_of(pickup).read(source_path)) as chunks:
            await _record(run, pickup, holder, [await run.storage.content.put(holder, chunks)], "unproved")


async def expired_holders(content: ContentStore, transfer_id: str) -> list[str]:
    """One for each day whose copies have had their time."""
    parent, today = f"retained/{transfer_id}", f"{_UNTIL}{clock.now():%Y-%m-%d}"
    days = await content.holders(parent)
    return sorted(f"{parent}/{each}" for each in days if each.startswith(_UNTIL) and each < today)


async def release_expired(run: Run) -> None:
    if expired := await expired_holders(run.storage.content, run.transfer.id):
        message = f"removing the retained copies of {count(len(expired), 'day')}, whose time is over"
        await run.report("content.expired", message, "info", holders=expired)
        for each in expired:
            await run.storage.content.release(each)


def _holder(run: Run, pickup: Pickup, period: float | None) -> str:
    """The last day is in the path, so that expiry needs neither the log nor a look at each file."""
    until = f"{_UNTIL}{clock.now() + timedelta(seconds=period):%Y-%m-%d}/" if period else ""
    return f"retained/{run.transfer.id}/{until}{pickup.id}"


async def _copy_from_spool(
    run: Run, pickup: Pickup, hashes: Sequence[str], purpose: str, period: float | None
) -> None:
    holder = _holder(run, pickup, period)
    for sha256 in hashes:
        await run.storage.content.share(run.spool_of(pickup.id), sha256, holder)
    await _record(run, pickup, holder, hashes, purpose)


async def _record(run: Run, pickup: Pickup, holder: str, hashes: Sequence[str], purpose: str) -> None:
    if hashes:
        await run.journal.commit(file_retained(pickup, holder, hashes, purpose))
