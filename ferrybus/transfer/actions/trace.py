"""A file's whole story, by any of its names or values."""

import fnmatch
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence

from ferrybus.bus.event_types import FileEvent, ReplyEvent
from ferrybus.bus.events import COPY_USES, Event
from ferrybus.bus.store import LogStore, Selection
from ferrybus.bus.trail.records import PROVENANCE
from ferrybus.foundation.globs import any_of
from ferrybus.foundation.values import named_value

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
_ANSWERS = (
    *(ReplyEvent.ACCEPTED, ReplyEvent.REFUSED, ReplyEvent.OVERDUE, ReplyEvent.UNMATCHED),
    *(ReplyEvent.UNCLEAR, ReplyEvent.NOTED, ReplyEvent.SETTLED),
)


async def trace(log: LogStore, name: str, *, or_any_value: bool = False) -> list[list[Event]]:
    """One list of events for each pickup whose id, hash, source name or delivered name matches `name`.

    With `order=17` it is those that have this value, if there are any.
    """
    if (named := named_value(name)) and (stories := await _by_value(log, *named)):
        return list(stories.values())
    glob = re.compile(fnmatch.translate(name), re.IGNORECASE)
    stories = await _by_value(log, "", name) if or_any_value else {}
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


async def _by_value(log: LogStore, name: str, text: str) -> dict[str, list[Event]]:
    """In any letter case. The store sifts the steps' messages by what has no case, which spares decoding them."""
    start, *rest = re.split(r"[^\d !-@]", text) if "[" not in text else [""]
    pieces = (part for each in (f"{name}={start}", *rest) for part in re.split("[*?]", each) if part)
    where, fits = Selection(in_message=tuple(dict.fromkeys(pieces))), any_of([text])
    stories: dict[str, list[Event]] = {}
    after = 0
    while page := await log.read(after=after, types=["step.completed"], where=where):
        after = page[-1].position
        for event in page:
            values = event.data.get("values", {}).items()
            is_it = any(name in ("", key) and fits(value) for key, value in values)
            if is_it and event.stream and event.stream not in stories:
                stories[event.stream] = [each async for each in log.read_all(stream=event.stream)]
    return stories


def without_other_parts(story: Sequence[Event], typed: str) -> list[Event]:
    """For a search such as `order=17`, in a file that was split into thousands of orders."""
    name, text = named_value(typed) or ("", "*")
    fits = any_of([text])

    def verdicts(event: Event) -> set[bool]:
        holders = (event.data, event.data.get(PROVENANCE, {}), *event.data.get("outputs", ()))
        return {bool(fits(each["values"][name])) for each in holders if name in each.get("values", ())}

    judged = [(event, verdicts(event)) for event in story]
    has_it = any(True in found for _, found in judged)
    return [event for event, found in judged if not (has_it and found == {False}) or event.level == "error"]


async def with_uses(log: LogStore, stories: Sequence[Sequence[Event]], name: str) -> list[list[Event]]:
    """Each story with what is not in its stream: its answers, and the replays and downloads of its stored copy.

    An answer can outlast the rest of the story. It is then found by `name`, or by its key.
    """
    uses, known = defaultdict(list), {each[0].headers.get("pickup") for each in stories}
    fits, named = any_of([name]), named_value(name)
    async for event in log.read_all(types=_ANSWERS):
        pickup, data = event.headers["pickup"], event.data
        names = (data["name"], data["source_name"], posixpath.basename(data["source_name"]), data["key"])
        if (
            pickup in known
            or name in (pickup, *names)
            or any(map(fits, names))
            or (named and named[1] == data["key"])
        ):
            uses[pickup].append(event)
    alone = [events for pickup, events in uses.items() if pickup not in known]
    async for event in log.read_all(types=list(COPY_USES)):
        uses[event.data[COPY_USES[event.type]]].append(event)
    whole = ([*each, *uses[each[0].headers.get("pickup", "")]] for each in stories)
    return [sorted(each, key=lambda event: event.position) for each in (*alone, *whole)]
