"""Keeping the stories of files that still count, although their events are old.

`fetch` and `replay` find a retained copy through its story, and `resolve --resend` reads who has had a discarded file.
A file that keeps failing has a summary, before which the log would otherwise be cut.
"""

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.store import PINS, Lease, LogStore, Mark
from ferrybus.service.housekeeping.reading import pages, place

PINNING = "housekeeping/pins"  # the mark of how far it has come, and the lease for changing pins


async def pin_stories(log: LogStore, lease: Lease) -> int:
    """Returns the position up to which that is done."""
    async for events, done in pages(
        log, await place(log, PINNING), (FileEvent.RETAINED, FileEvent.SET_ASIDE, FileEvent.SUMMARISED)
    ):
        pins: dict[str, Mark] = {}
        for event in events:
            name = f"{PINS}{event.stream}"
            pin = pins.get(name) or await log.mark(name) or {"copies": {}}
            if event.type == FileEvent.SET_ASIDE:
                pins[name] = {**pin, "set_aside": True}
            elif event.type == FileEvent.SUMMARISED:
                pins[name] = {**pin, "summarised": True}
            else:
                holder = event.data["holder"]
                purposes = sorted({*pin["copies"].get(holder, ()), event.data["purpose"]})
                pins[name] = {**pin, "copies": {**pin["copies"], holder: purposes}}
        await log.append([], lease=lease, marks={**pins, PINNING: {"position": done}})
    return await place(log, PINNING)
