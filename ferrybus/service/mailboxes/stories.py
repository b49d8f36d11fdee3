"""Putting partners' uploads and downloads into the stories that `trace` tells. The real path ties them together."""

from collections.abc import Sequence

from ferrybus.bus.event_types import FileEvent, MailboxEvent
from ferrybus.bus.events import Event
from ferrybus.bus.store import LogStore
from ferrybus.foundation.globs import any_of
from ferrybus.foundation.names import real_path
from ferrybus.transfer.record.intake_events import OPENING_EVENTS


async def with_mailbox_events(log: LogStore, stories: Sequence[list[Event]], name: str) -> list[list[Event]]:
    """Those that fit `name` and belong to none of the stories, as before a transfer has run, are told alone."""
    if not await log.read(types=MailboxEvent.OF_A_FILE, limit=1):
        return list(stories)
    told = [list(each) for each in stories]
    by_pickup = {pickup: story for story in told for each in story if (pickup := each.headers.get("pickup"))}
    waiting: dict[str, list[Event]] = {}  # uploads that no transfer has found yet, by path
    delivered: dict[tuple[str, str], list[Event]] = {}  # by path and SHA-256
    alone: list[list[Event]] = []
    fits = any_of([name])

    def tell_alone(events: list[Event]) -> None:
        if any(
            name in (each.data["name"], each.data.get("sha256")) or fits(each.data["name"]) for each in events
        ):
            alone.append(events)

    async for event in log.read_all(types=(*MailboxEvent.OF_A_FILE, *OPENING_EVENTS, FileEvent.STAGED)):
        data, story = event.data, by_pickup.get(event.headers.get("pickup", ""))
        if event.type in OPENING_EVENTS and data["source"]["type"] != "file":
            continue
        path = real_path(data["path"])
        if event.type in OPENING_EVENTS:
            if upload := waiting.pop(path, None):
                story.extend(upload) if story else tell_alone(upload)
        elif event.type == FileEvent.STAGED:
            delivered.pop((path, data["sha256"]), None)
            if story:
                delivered[path, data["sha256"]] = story
        elif event.type == MailboxEvent.DOWNLOADED:
            story = delivered.get((path, data["sha256"]))
            story.append(event) if story else tell_alone([event])
        elif event.type == MailboxEvent.REMOVED:
            tell_alone([*waiting.pop(path, ()), event])
        else:
            tell_alone(waiting.pop(path, []))
            waiting[path] = [*waiting.pop(real_path(data.get("former_path", path)), ()), event]
    for events in waiting.values():
        tell_alone(events)
    whole = (sorted(each, key=lambda event: event.position) for each in (*told, *alone))
    return sorted(whole, key=lambda story: story[0].position)
