"""The delivery protocol for one source file, top to bottom. docs/guarantees.md gives the reasons.

1. Ready     survey.py     size and time stood still, or the marker exists
2. Witness   folders.py    one empty hidden file in the destination folder
3. Stage     by_rename.py  upload under a hidden name, check, sync
4. Publish   by_rename.py  commit `file.staged`, then rename       (or in_place.py, by_message.py)
5. Deliver   outcomes.py   sync, commit `file.delivered`
6. Claim     claiming.py   rename the source, check it, commit `file.claimed`
7. Dispose   disposal.py   delete or archive the claim, commit `file.disposed`

For a queue as the source, queue_source.py takes the place of steps 1, 6 and 7. For a batch or a set,
steps 2 to 5 are those of a bundle (packing.py, bundles.py), and then each file takes steps 6 and 7.

Recovery is no separate path. `advance` starts from whatever the log says, so the first try, a retry after a
lost reply and the run after a kill are all the same call.
"""

from collections.abc import Awaitable, Callable, Container, Iterable
from contextlib import AsyncExitStack, suppress
from functools import partial

from ferrybus.bus.content import ContentError
from ferrybus.bus.store import LogError
from ferrybus.endpoints import LoginFailed, Passing
from ferrybus.endpoints.queue_connection import QueueConnection
from ferrybus.foundation.errors import FerrybusError, Stopped, UsageError
from ferrybus.transfer.content import bundles, payload
from ferrybus.transfer.content.plans import needs_plan, plan
from ferrybus.transfer.content.reading import SourceReader
from ferrybus.transfer.content.retaining import retain_deliveries
from ferrybus.transfer.content.steps import processed
from ferrybus.transfer.context import Run
from ferrybus.transfer.destination import delivery, fan_out
from ferrybus.transfer.destination.fan_out import Faults
from ferrybus.transfer.destination.folders import Folders
from ferrybus.transfer.destination.shipment import Shipment
from ferrybus.transfer.holds import Held, remember_content
from ferrybus.transfer.record.state import ONLY_DELIVERY, Delivery, Pickup
from ferrybus.transfer.source import queue as queue_source
from ferrybus.transfer.source.claiming import claim, claim_before_reading
from ferrybus.transfer.source.disposal import dispose, keep


async def advance(run: Run, folders: Folders, pickup: Pickup, *, source_is_ready: bool) -> None:
    """Take a pickup as far as it can go. Only a survey can say that its source is ready to be read."""
    was_complete = pickup.complete
    faults = await _recover(run, pickup)
    if pickup.held and not faults:
        return
    if pickup.untouched and not faults:
        if (pickup.needs_source and not source_is_ready) or await _all_blocked(run, pickup):
            return
        try:
            await _start(run, folders, pickup)
        except Held:
            if pickup.source.get("queue") and not pickup.spooled:
                await SourceReader(run, pickup).spool()  # the broker gives up before a person decides
            raise
    elif pickup.planned:
        faults = await _send_planned(run, folders, pickup, failed=faults) | faults
    fan_out.raise_any(faults)
    if pickup.complete:
        await _finish(run, pickup, first_try=not was_complete)


async def _recover(run: Run, pickup: Pickup) -> Faults:
    async def recover(deliveries: list[Delivery]) -> list[Exception]:
        return await _each(deliveries, partial(delivery.recover, run, pickup))

    begun = [each for each in pickup.deliveries.values() if each.upload or each.staged]
    return await fan_out.for_each_member(run, pickup, begun, recover) if begun else {}


async def _all_blocked(run: Run, pickup: Pickup) -> bool:
    blocked = []

    async def look(deliveries: list[Delivery]) -> list[Exception]:
        blocked.extend([each for each in deliveries if await delivery.is_still_blocked(run, each)])
        return []

    if not pickup.deliveries or not all(each.in_the_way for each in pickup.deliveries.values()):
        return False
    faults = await fan_out.for_each_member(run, pickup, pickup.deliveries.values(), look)
    if "" in faults:
        raise faults[""]
    return len(blocked) == len(pickup.deliveries)


async def _start(run: Run, folders: Folders, pickup: Pickup) -> None:
    """Steps 2 to 5, from the source."""
    run.check_stop()
    transfer = run.transfer
    if pickup.needs_source and transfer.source.settings.claim_first:
        await claim_before_reading(run, pickup)
    reader = SourceReader(run, pickup)
    if transfer.source.settings.spool and not pickup.spooled:
        await reader.spool()
    async with AsyncExitStack() as stack:
        if transfer.fetches_first:
            files = await stack.enter_async_context(processed(run, pickup, reader))
            outputs = [payload.from_step(run, pickup, file) for file in files]
        else:
            outputs = [payload.from_source(pickup, reader)]
        if not (pickup.planned or needs_plan(run, outputs)):
            (destination,) = transfer.destinations.values()
            only = pickup.delivery(ONLY_DELIVERY)
            await delivery.send(Shipment(run, pickup, only, destination, outputs[0], reader.facts), folders)
            return
        await plan(run, pickup, reader, outputs)
    fan_out.raise_any(await _send_planned(run, folders, pickup, failed=()))


async def _send_planned(run: Run, folders: Folders, pickup: Pickup, *, failed: Container[str]) -> Faults:
    """Steps 2 to 5, from the content store. Destinations go side by side, and each gets its files in order."""

    async def send(each: Delivery) -> None:
        assert each.planned
        run.check_stop()
        if await delivery.is_still_blocked(run, each):
            return
        destination = run.transfer.destinations.get(each.planned.destination)
        if destination is None:
            raise FerrybusError(
                "this destination of it is no longer configured. Put it back, or give it up: "
                f"ferrybus resolve {pickup.id} --discard --member '{each.member}'"
            )
        stored = payload.from_plan(run, pickup, each.planned)
        await delivery.send(Shipment(run, pickup, each, destination, stored, dict), folders)

    strict = run.transfer.settings.on_error == "stop" or pickup.bundle == "set"

    async def work_through(queue: list[Delivery]) -> list[Exception]:
        faults: list[Exception] = []
        for each in queue:
            if each.member and not each.done:  # a member's tries start here, and not at `advance`
                faults += await _each([each], partial(delivery.recover, run, pickup))
            if each.state == "pending" and (each.upload is None or each.upload.resumable):
                faults += await _each([each], send)
            if (strict and not each.done) or (faults and isinstance(faults[-1], Passing | LoginFailed)):
                break
        return faults

    due = [
        each
        for each in pickup.deliveries.values()
        if each.planned and not each.done and not (each.member and each.member in failed)
    ]
    return await fan_out.for_each_member(run, pickup, due, work_through)


async def _finish(run: Run, pickup: Pickup, *, first_try: bool) -> None:
    """Steps 6 and 7."""
    await remember_content(run, pickup)
    await retain_deliveries(run, pickup)
    if not (pickup.after or pickup.bundle or pickup.replays):  # it was held and dropped, and never read
        pickup.after = run.after_for(pickup)
    keeps = pickup.set_aside or (pickup.after and pickup.after["action"] == "keep")
    if pickup.replays:
        await run.journal.record(
            pickup, "file.disposed", "the replay is over", {"action": "replayed"}, effect="close"
        )
    elif pickup.bundle:
        await bundles.close(run, pickup)
    elif pickup.source.get("queue") and isinstance(queue := run.source_of(pickup), QueueConnection):
        await queue_source.settle(run, pickup, queue)
    elif keeps:
        await keep(run, pickup)
    elif pickup.claim:
        await dispose(run, pickup, just_claimed=False)
    else:
        await claim(run, pickup, first_try=first_try)
        if pickup.claim:
            await dispose(run, pickup, just_claimed=True)
    if (pickup.planned or pickup.spooled) and (
        pickup.vanished or pickup.id not in run.journal.ledger.pickups
    ):
        with suppress(ContentError):  # the end of a run tries again
            await run.storage.content.release(run.spool_of(pickup.id))


async def _each(
    deliveries: Iterable[Delivery], act: Callable[[Delivery], Awaitable[None]]
) -> list[Exception]:
    """One delivery's fault does not hold up the others."""
    faults: list[Exception] = []
    for each in list(deliveries):
        try:
            await act(each)
        except (LogError, Stopped, UsageError):
            raise
        except FerrybusError as fault:
            faults.append(fault)
    return faults
