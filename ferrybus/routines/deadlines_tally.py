"""One transfer's count towards its next deadline. Nothing here does I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import Event
from ferrybus.foundation import clock
from ferrybus.foundation.text import count, printable
from ferrybus.routines.deadlines import Expectation
from ferrybus.transfer.definition import join_id, split_id
from ferrybus.transfer.record.ledger import STREAMS
from ferrybus.transfer.routes import join_key

PREFIX = "deadline/"  # of marks, streams and event ids
DELIVERY_TYPES = (FileEvent.DELIVERED, FileEvent.RESOLVED)
_PUNCTUAL_SHARE = 0.25  # of a period, at its end


class Expected(NamedTuple):
    id: str
    name: str
    members: Sequence[str]  # each route, with each member of the group on either side; or one empty name
    expectation: Expectation


@dataclass
class DeadlineCount:
    """What a mark holds."""

    name: str
    fingerprint: str
    at_least: int
    since: str  # the last deadline, or when the expectation was first seen
    counts: dict[str, int]  # by member
    owed: dict[str, int] = field(default_factory=dict)  # files that a missed deadline still lacks
    is_partial: bool = False  # the log was cleaned before this period could be counted
    arrears: dict[str, int] = field(default_factory=dict)  # files that may still come for missed deadlines
    lead: dict[str, float] = field(default_factory=dict)  # seconds from the last counted file to its deadline


def delivery_of(event: Event) -> tuple[str, str] | None:
    """The transfer's id and the member, if the event says that a file has arrived."""
    if event.type not in DELIVERY_TYPES or not (event.stream or "").startswith(STREAMS):
        return None
    if event.type == FileEvent.RESOLVED and event.data["decision"] != "delivered":
        return None
    transfer_id, member = split_id(str(event.stream).split("/")[1])
    return transfer_id, join_key(member, event.data["delivery"].partition(":")[2])


def stream_of(transfer_id: str, member: str) -> str:
    """Open while a missed deadline is unmet."""
    return PREFIX + join_id(transfer_id, member)


def settled(transfer_id: str, standing: DeadlineCount, member: str, message: str) -> Event:
    del standing.owed[member]
    return Event(
        type="deadline.settled",
        message=message,
        headers=_headers(standing.name, member),
        stream=stream_of(transfer_id, member),
        effect="close",
    )


class Tally:
    def __init__(self, expected: Expected, standing: DeadlineCount, events: list[Event]) -> None:
        """What is to be recorded goes into `events`."""
        self.expected, self.standing, self._events = expected, standing, events
        self.due = expected.expectation.deadlines.next_after(datetime.fromisoformat(standing.since))
        # A deadline that is already past is judged by no stricter terms than it had.
        self._judged = standing.counts.keys() & expected.members
        standing.at_least = min(standing.at_least, expected.expectation.at_least)
        standing.name = expected.name
        standing.counts = {member: standing.counts.get(member, 0) for member in expected.members}
        for member in sorted(standing.owed.keys() - standing.counts.keys()):
            events.append(settled(expected.id, standing, member, "no longer expected"))

    def pass_to(self, moment: datetime) -> None:
        standing = self.standing
        while self.due and self.due <= moment:
            for member, delivered in standing.counts.items():
                if delivered < standing.at_least and member in self._judged and not standing.is_partial:
                    standing.owed[member] = standing.at_least - delivered
                    standing.arrears[member] = standing.arrears.get(member, 0) + standing.owed[member]
                    self._events.append(self._missing(self.due, member, delivered))
            standing.since, standing.is_partial = clock.timestamp(self.due), False
            standing.counts = dict.fromkeys(standing.counts, 0)
            self.due = self.expected.expectation.deadlines.next_after(self.due)

    def count(self, member: str) -> None:
        if member in self.standing.counts:
            self.standing.counts[member] += 1

    def credit(self, member: str, moment: datetime) -> None:
        """Count a file once: for a deadline that was missed, or else for the next.

        One that comes at the usual time for the next deadline is that deadline's. Otherwise a file that never
        comes would make each later one late, for ever.
        """
        standing = self.standing
        if self.due is None or member not in standing.counts:
            return
        lead = (self.due - moment).total_seconds()
        period = (self.due - datetime.fromisoformat(standing.since)).total_seconds()
        is_punctual = lead <= max(period * _PUNCTUAL_SHARE, standing.lead.get(member, 0))
        if standing.arrears.get(member) and not is_punctual:
            standing.arrears[member] -= 1
            return
        standing.arrears.pop(member, None)
        standing.lead[member] = lead
        self.count(member)

    def pay(self, member: str, delivery: Event) -> None:
        owed = self.standing.owed
        if member in owed:
            owed[member] -= 1
            if not owed[member]:
                message = f"{delivery.headers['file']} has come, so nothing is missing any more"
                self._events.append(settled(self.expected.id, self.standing, member, printable(message)))

    def _missing(self, due: datetime, member: str, delivered: int) -> Event:
        wanted, stream = self.standing.at_least, stream_of(self.expected.id, member)
        what = f"only {delivered:,} of {count(wanted, 'file')}" if delivered else "no file"
        when = f"{due:%H:%M}{f':{due:%S}' if due.second else ''} {due:%Z on %a %Y-%m-%d}"
        message = f"{what} delivered{f' for {member}' if member else ''} by {when}"
        return Event(
            id=f"{stream}/{clock.timestamp(due)}",
            type=FileEvent.MISSING,
            level="error",
            message=message + f"; {wanted:,} were expected" * (wanted > 1 and not delivered),
            headers=_headers(self.expected.name, member),
            data={"deadline": due.isoformat(), "expected": wanted, "delivered": delivered},
            stream=stream,
            effect="snapshot",
        )


def _headers(name: str, member: str) -> dict[str, str]:
    return {"transfer": name} | ({"member": member} if member else {})
