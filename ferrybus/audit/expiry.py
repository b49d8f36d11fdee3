"""Removing the oldest records, so that the rest can still be checked."""

from datetime import datetime

from ferrybus.audit.checking import EXPIRED
from ferrybus.bus.events import Event
from ferrybus.bus.store import Lease, LogStore
from ferrybus.foundation.clock import timestamp

_AT_ONCE = 5000  # which every writer has to wait for


async def expire(log: LogStore, older_than: datetime, lease: Lease) -> int:
    """Returns how many went. The hash of the last goes into the trail first, as the new start of the chain.

    The youngest of the old records stays. Its time shows that nothing went too early.
    """
    removed, limit = 0, timestamp(older_than)
    while True:
        page = await log.trail.page(0, _AT_ONCE)
        old = next((place for place, each in enumerate(page) if each.entry.time >= limit), len(page))
        if old < 2:
            return removed
        last = page[old - 2]
        message = f"the audit trail's records up to {last.number} have expired"
        data = {"up_to": last.number, "hash": last.hash}
        await log.append([Event(type=EXPIRED, message=message, data=data)], lease=lease)
        await log.trail.remove_up_to(last.number)
        removed += old - 1
