"""A file's whole story, by any of its names."""

import fnmatch
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import COPY_USES, Event
from ferrybus.bus.store import LogStore

# Between them, these events carry every name that a file has had.
_NAMING_EVENTS = (
    FileEvent.FOUND,
    FileEvent.QUEUED,
    FileEvent.KEPT,
    FileEvent.STAGED,
    FileEvent.SKIPPED,
    FileEvent.REPUBLISHED,
)
# Pruning may leave only one of these of a file that is remembered.
_SNAPSHOTS = (FileEvent.RECOGNISED, FileEvent.VANISHED, FileEvent.DISPOSED)


async def trace(log: LogStore, name: str) -> list[list[Event]]:
    """One list of events for each pickup whose id, hash, source name or delivered name matches `name`."""
    glob = re.compile(fnmatch.translate(name), re.IGNORECASE)
    stories: dict[str, list[Event]] = {}
    async for event in log.read_all(types=_NAMING_EVENTS + _SNAPSHOTS):
        data = event.data
        names = [
            data["source_name"],
            posixpath.basename(data["source_name"]),
            data["name"],
            data.get("path", ""),
        ]
        keys = (event.headers.get("pickup"), data["sha256"])
        if name in names or name in keys or any(glob.match(each) for each in names[:3]):
            if "pickup" not in event.headers:
                stories[event.id] = [event]
            elif event.stream and event.stream not in stories:
                stories[event.stream] = [each async for each in log.read_all(stream=event.stream)]
    return sorted(stories.values(), key=lambda story: story[0].position)


async def with_uses(log: LogStore, stories: Sequence[Sequence[Event]]) -> list[list[Event]]:
    """Each story with the replays and downloads of its stored copy, which are not in its stream."""
    uses = defaultdict(list)
    async for event in log.read_all(types=list(COPY_USES)):
        uses[event.data[COPY_USES[event.type]]].append(event)
    whole = ([*each, *uses[each[0].headers.get("pickup")]] for each in stories)
    return [sorted(each, key=lambda event: event.position) for each in whole]
