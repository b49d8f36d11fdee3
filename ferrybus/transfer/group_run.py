"""Running a transfer whose source may be a group.

Each member is collected by a run of its own, with its own streams and lease. The runs share the destination's
connection and the record of names in use, so files of one name meet as if they had come one by one.
"""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from ferrybus.bus.store import LogError, LogStore
from ferrybus.foundation.errors import FerrybusError, UsageError
from ferrybus.transfer.context import Storage
from ferrybus.transfer.definition import Transfer, split_id
from ferrybus.transfer.feeds import Feed, RecoveryOnly
from ferrybus.transfer.group_lease import GroupLease
from ferrybus.transfer.record.journal import open_journal
from ferrybus.transfer.record.lease import TransferBusy
from ferrybus.transfer.record.ledger import stream_name, transfers_with_open_streams
from ferrybus.transfer.report import Observer, RunResult
from ferrybus.transfer.run import run_transfer


async def run_parts(
    parts: Sequence[Transfer],
    storage: Storage,
    *,
    observer: Observer | None = None,
    stop: asyncio.Event | None = None,
    feed: Feed | None = None,
    honour_backoff: bool = False,
) -> RunResult:
    """Like `run_transfer`, for all that `Config.parts` gives, with one result."""
    first, stop, started = parts[0], stop or asyncio.Event(), time.monotonic()
    group = GroupLease(storage.log, first)

    async def run(part: Transfer, *, recover_only: bool = False) -> RunResult:
        return await run_transfer(
            part,
            storage,
            observer=observer,
            stop=stop,
            feed=RecoveryOnly() if recover_only else feed,
            honour_backoff=honour_backoff,
            names=group.names,
        )

    await clear_former_members(storage.log, parts)
    if not first.member:
        return await run(first)
    parts = [each for each in parts if feed is None or feed.concerns(each)]
    total, passed_over = RunResult(first.name, str(uuid.uuid4())), []
    async with group.for_one_run():

        async def collect(part: Transfer, *, recover_only: bool = False) -> None:
            limit = part.settings.time_limit
            left = limit and round(started + limit - time.monotonic(), 1)
            if stop.is_set() or (left is not None and left <= 0):
                passed_over.extend([] if recover_only else [part.member])
                return
            await group.renew()
            part = replace(part, settings=part.settings.model_copy(update={"time_limit": left}))
            try:
                result = await run(part, recover_only=recover_only)
            except (LogError, UsageError):
                raise
            except FerrybusError as error:
                result = RunResult(part.name, "", errors=[str(error)])
                (observer or Observer()).note(str(error))
            total.add(part.member, result, only_successes=recover_only)  # faults show again in the full run

        # Names that a kill left in use are freed first, or other members' files would find them so.
        recovering = [each for each in parts if each.id in group.unsettled]
        await _side_by_side(recovering, lambda part: collect(part, recover_only=True))
        await _side_by_side(parts, collect)
    if passed_over:
        total.errors.append(f"stopped before {', '.join(passed_over)}; they go with the next run")
        (observer or Observer()).note(total.errors[-1])
    total.seconds = time.monotonic() - started
    return total


async def clear_former_members(log: LogStore, parts: Sequence[Transfer]) -> None:
    """No run will come to say that their trouble is over, so `status` would fail for ever. Their files stay."""
    group_id = split_id(parts[0].id)[0]
    known = {group_id} | {each async for each in transfers_with_open_streams(log, f"{group_id}@")}
    for former in sorted(known - {each.id for each in parts}):
        if await log.open_streams(stream := stream_name(former, "health")):
            member = split_id(former)[1]
            headers = {"transfer": parts[0].name} | ({"member": member} if member else {})
            with suppress(TransferBusy):
                async with open_journal(log, former, headers) as journal:
                    message = f"cleared: {member or 'its former connection'} is no longer a source"
                    await journal.commit(
                        journal.event("transfer.recovered", message, stream=stream, effect="close")
                    )


async def _side_by_side(parts: Sequence[Transfer], act: Callable[[Transfer], Awaitable[None]]) -> None:
    waiting, fatal = iter(parts), list[Exception]()

    async def work() -> None:
        while not fatal and (part := next(waiting, None)):
            try:
                await act(part)
            except Exception as error:
                fatal.append(error)

    await asyncio.gather(*(work() for _ in range(parts[0].members_at_once if parts else 0)))
    if fatal:
        raise fatal[0]
