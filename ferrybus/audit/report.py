"""A period's files by partner, from the audit trail."""

import json
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Any, NamedTuple

from pydantic_core import from_json

from ferrybus.bus.trail.records import as_key, from_key
from ferrybus.bus.trail.table import Group, Trail
from ferrybus.foundation.clock import timestamp
from ferrybus.foundation.errors import FerrybusError, UsageError, suggest

FILE_COLUMNS = (
    *("partner", "direction", "outcome", "time", "name", "size", "sha256", "transfer", "route", "sender"),
    *("receiver", "source_name", "path", "values", "by", "reason", "file_id", "record"),
)
TOTAL_COLUMNS = ("partner", "direction", "outcome", "files", "bytes")


class Heading(NamedTuple):
    partner: str  # empty if both sides are local folders without a name
    direction: str  # `to` or `from` that partner
    outcome: str


@dataclass
class Section:
    heading: Heading
    groups: list[Group]
    files: int = 0
    bytes: int = 0


@dataclass(frozen=True)
class Report:
    trail: Trail
    since: datetime
    until: datetime  # which is not in the period
    zone: tzinfo | None  # None: this machine's
    sections: list[Section]
    begins: datetime | None  # the trail, if that is after `since`

    async def files(self, section: Section) -> AsyncIterator[Iterator[tuple[Any, ...]]]:
        """Pages of rows, with FILE_COLUMNS."""
        for group in section.groups:
            async for page in self.trail.texts(group, timestamp(self.since), timestamp(self.until)):
                yield (self._row(section.heading, *each) for each in page)

    def _row(self, heading: Heading, number: int, text: str) -> tuple[Any, ...]:
        try:
            # Twice as fast as json, but it refuses the lone surrogates of a name that is not UTF-8.
            record = json.loads(text) if "\\ud" in text else from_json(text, cache_strings="keys")
            get, time = record["data"].get, datetime.fromisoformat(record["time"]).astimezone(self.zone)
            return (
                *(*heading, time.isoformat(" ", "seconds"), get("name"), get("size"), get("sha256")),
                *(record["headers"].get("transfer"), get("route"), get("sender"), get("receiver")),
                *(get("source_name"), get("path"), get("values"), get("by"), get("reason")),
                *(record.get("file"), number),
            )
        except (ValueError, KeyError, TypeError, AttributeError):
            raise FerrybusError(
                f"the audit trail is damaged at record {number}. See `ferrybus verify`."
            ) from None

    @property
    def totals(self) -> dict[str, tuple[int, int]]:
        """Files and bytes by outcome, over all partners."""
        totals: dict[str, tuple[int, int]] = {}
        for each in self.sections:
            files, size = totals.get(each.heading.outcome, (0, 0))
            totals[each.heading.outcome] = (files + each.files, size + each.bytes)
        return totals


async def make_report(
    trail: Trail,
    since: datetime,
    until: datetime,
    zone: tzinfo | None,
    partner: str | None = None,
    configured: tuple[str, ...] = (),
) -> Report:
    """A `partner` that neither the trail nor `configured` knows is a mistake, not an empty report."""
    sections: dict[Heading, Section] = {}
    known = set(configured)
    async for group in trail.groups():
        known |= {from_key(group.receiver), from_key(group.sender)}
        if heading := _heading(group, partner):
            files, size = await trail.total(group, timestamp(since), timestamp(until))
            if files:
                section = sections.setdefault(heading, Section(heading, []))
                section.groups.append(group)
                section.files, section.bytes = section.files + files, section.bytes + size
    if partner is not None and from_key(as_key(partner)) not in known - {""}:
        raise UsageError(f"there is no partner '{partner}'. {suggest(partner, sorted(known - {''}))}")
    oldest = await trail.first()
    begins = datetime.fromisoformat(oldest.entry.time) if oldest else since
    ordered = sorted(sections.values(), key=lambda each: _order(each.heading))
    return Report(trail, since, until, zone, ordered, begins if begins > since else None)


def _heading(group: Group, wanted: str | None) -> Heading | None:
    """A file between two partners is listed once: under its receiver, unless only its sender is wanted."""
    for key, direction in ((group.receiver, "to"), (group.sender, "from")):
        if key and (wanted is None or key == as_key(wanted)):
            return Heading(from_key(key), direction, from_key(group.outcome))
    return Heading("", "", from_key(group.outcome)) if wanted is None else None


def _order(heading: Heading) -> tuple[object, ...]:
    partner, direction, outcome = heading
    return not partner, partner.casefold(), partner, direction != "to", outcome != "delivered", outcome
