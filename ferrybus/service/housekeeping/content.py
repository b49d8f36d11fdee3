"""The content cleaner: copies whose time is over, and then the pins on their stories."""

from collections import Counter

from ferrybus.bus.store import PAGE, PINS, LogStore, Mark
from ferrybus.config.sections.housekeeping_settings import ContentCleanerSettings
from ferrybus.foundation import clock
from ferrybus.foundation.text import count
from ferrybus.routines.tasks.base import TaskContext, TaskResult
from ferrybus.service.housekeeping.pins import PINNING, pin_stories
from ferrybus.service.housekeeping.reading import own_turn
from ferrybus.service.workers.task_runner import Performer
from ferrybus.transfer.content.retaining import expired_holders
from ferrybus.transfer.context import Storage


async def run(performer: Performer, settings: ContentCleanerSettings, context: TaskContext) -> TaskResult:
    log, content = performer.storage.log, performer.storage.content
    removed = Counter(days=0, copies=0)
    for transfer_id in await content.holders("retained"):  # also of transfers that no longer run
        for holder in await expired_holders(content, transfer_id):
            await content.release(holder)
            removed["days"] += 1
    async with own_turn(log, PINNING) as lease:
        await pin_stories(log, lease)
        name = ""
        while page := await log.marks(PINS, after=name, limit=PAGE):
            changes = {}
            for name, pin in page.items():
                revised = await _revise(performer.storage, name.removeprefix(PINS), pin, settings, removed)
                if revised != pin:
                    changes[name] = revised
            if changes:
                await log.append([], lease=lease, marks=changes)
    if not removed.total():
        return TaskResult("empty", "no stored copy is due")
    message = f"removed the copies of {count(removed['days'], 'day')} and {count(removed['copies'], 'settled file')}"
    return TaskResult("succeeded", message, removed)


async def _revise(
    storage: Storage, stream: str, pin: Mark, settings: ContentCleanerSettings, removed: Counter[str]
) -> Mark | None:
    has_copy = any([await storage.content.has(holder) for holder in pin["copies"]])
    # A copy that someone asked for may share its holder with the one that ferrybus made for safety.
    unproved = [holder for holder, purposes in pin["copies"].items() if purposes == ["unproved"]]
    if has_copy and not unproved:
        return pin
    if await storage.log.open_streams(stream, limit=1):
        return pin if has_copy or pin.get("set_aside") or pin.get("summarised") else None
    if not has_copy:
        return None
    now = clock.now().timestamp()
    if "settled" not in pin:  # counted from this first sight, so that an upgrade deletes nothing at once
        return {**pin, "settled": now, "inferred": await _was_inferred(storage.log, stream)}
    age = settings.inferred if pin["inferred"] else settings.set_aside
    if age is None or now - pin["settled"] < age:
        return pin
    for holder in unproved:
        await storage.content.release(holder)
    removed["copies"] += 1
    others = {holder: purposes for holder, purposes in pin["copies"].items() if holder not in unproved}
    return {"copies": others} if others else None


async def _was_inferred(log: LogStore, stream: str) -> bool:
    """As opposed to given up by a person."""
    async for event in log.read_all(stream=stream):
        if event.data.get("inferred") or event.data.get("decision") == "delivered":
            return True
    return False
