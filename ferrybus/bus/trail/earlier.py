"""The records for a log that was written before there was a trail."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import Event
from ferrybus.bus.trail.records import PROVENANCE, Entry, as_partner, entry_for, partner_name


def entries_for_earlier(events: Iterable[Event]) -> Iterator[tuple[int, Entry]]:
    """Each with its event's position. Such events do not name their partners, but those before them do."""
    known: dict[str | None, dict[str | None, dict[str, Any]]] = {}  # by stream, and then by delivery
    for event in events:
        data = event.data
        if "pickup" in event.headers and event.stream:
            story = known.setdefault(event.stream, {None: {}})
            if event.type in (FileEvent.QUEUED, FileEvent.FOUND):
                receiver = as_partner(data.get("destination"))
                story[None] |= {"sender": partner_name(data["source"]), "receiver": receiver}
            elif event.type == FileEvent.STAGED:
                staged = {key: data[key] for key in ("name", "path", "size", "sha256")}
                story[data["delivery"]] = staged | {"receiver": partner_name(data["endpoint"])}
            if "reading" in data:
                story[None]["source_sha256"] = data["reading"]["sha256"]
            provenance = story[None] | story.get(data.get("delivery"), {})
            if data.get("sha256") is None and "source_sha256" in provenance:
                provenance = {"sha256": provenance["source_sha256"]} | provenance
            event = replace(event, data={PROVENANCE: provenance, **data})
            if event.effect != "add" and event.type != FileEvent.SUMMARISED:
                del known[event.stream]
        if entry := entry_for(event):
            yield event.position, entry
