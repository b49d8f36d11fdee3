"""Which events enter the audit trail, and as what."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from ferrybus.bus.event_types import FileEvent, MailboxEvent, ReplyEvent
from ferrybus.bus.events import COPY_USES, Event
from ferrybus.bus.wire import ENGINE_SOURCE
from ferrybus.foundation.clock import timestamp

FIRST_HASH = "0" * 64  # what the first record follows
PROVENANCE = "trail"  # the key in an event's `data` for what its record must have besides

# A file's events that only tell how far it has come. All its others are recorded, and so is any new type.
_PROGRESS = frozenset(
    (
        *(FileEvent.QUEUED, FileEvent.FOUND, FileEvent.PROGRESSED, FileEvent.SPOOLED, FileEvent.RELOCATED),
        *(FileEvent.RECOGNISED, FileEvent.BUNDLED, "step.completed", "step.failed", FileEvent.UPLOADING),
        *(FileEvent.RESUMED, FileEvent.STAGED, FileEvent.CLEARING, FileEvent.WITHDRAWING),
        *(FileEvent.WITHDRAWN, FileEvent.TIME_NOT_SET, FileEvent.CLAIMING, FileEvent.CLAIMED),
        *(FileEvent.RETAINED, FileEvent.ARCHIVING, FileEvent.DISPOSED, FileEvent.VANISHED),
        *(FileEvent.FORGOTTEN, FileEvent.RECHECKED, FileEvent.FAILED, FileEvent.RETRYING),
        *(ReplyEvent.EXPECTED, ReplyEvent.AWAITED, ReplyEvent.CALLED_OFF, ReplyEvent.RECEIVED),
        ReplyEvent.NOTED,
        *(FileEvent.POSTPONED, FileEvent.SUMMARISED, FileEvent.ISOLATED, FileEvent.WAITING),
    )
)
_OF_A_FILE = ("file.", "reply.", *MailboxEvent.OF_A_FILE)
_ALWAYS = (*_OF_A_FILE, "audit.", "config.loaded")  # how such types begin
_DECIDED = {
    (ReplyEvent.SETTLED, "accepted"): "accepted",
    (ReplyEvent.SETTLED, "refused"): "refused",
    (FileEvent.RESOLVED, "delivered"): "delivered",
    (FileEvent.RESOLVED, "discard"): "discarded",
    (FileEvent.RELEASED, "delivered"): "dropped",
    (FileEvent.SET_ASIDE, "decline"): "declined",
    (FileEvent.FORGOTTEN, "resend"): "requeued",
}
_SAID_OTHERWISE = {
    FileEvent.PLANNED: "skipped",
    FileEvent.PREPARED: "skipped",
    FileEvent.KEPT: "baseline",
    FileEvent.SET_ASIDE: "discarded",
}
_INTERNAL = frozenset(
    ("reading", "after", "mode", "remember", "attempt", "in_the_way", "plan", "numbers", PROVENANCE)
)
_LONGEST_KEY = 100  # characters, so that two fit an index entry of PostgreSQL however they are escaped
_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


class Entry(NamedTuple):
    """A record that has yet to be chained. Only `text` is hashed; the other fields repeat it for the indexes."""

    time: str
    receiver: str
    sender: str
    outcome: str | None  # None unless it is about a file
    size: int | None
    file: str | None
    text: str  # JSON, in ASCII


class Record(NamedTuple):
    number: int  # from 1, without gaps
    hash: str
    entry: Entry


def chained(previous_hash: str, text: str) -> str:
    """`ferrybus.add_to_trail` in PostgreSQL does the same."""
    return hashlib.sha256((previous_hash + text).encode(errors="backslashreplace")).hexdigest()


def is_recorded(type: str, data: Mapping[str, Any], *, of_a_file: bool) -> bool:
    """The one rule: what a person did, and what became of a file."""
    if type in (FileEvent.PLANNED, FileEvent.PREPARED):
        return not data.get("plan")  # its steps gave nothing to send
    if type == FileEvent.KEPT:
        return isinstance(kept := data.get("remember"), dict) and kept.get("why") == "baseline"
    if data.get("by"):
        return type != "routine.started"  # which cron may cause every minute
    return type not in _PROGRESS and (of_a_file or type.startswith(_ALWAYS))


def entry_for(event: Event) -> Entry | None:
    """It must not fail, or the event could not be committed. So it assumes nothing of `data`."""
    type, given, pickup = str(event.type), event.data, event.headers.get("pickup")
    if not is_recorded(type, given, of_a_file=bool(pickup)) or event.source != ENGINE_SOURCE:
        return None
    data = {key: each for key, each in given.items() if key not in _INTERNAL}
    if isinstance(provenance := given.get(PROVENANCE), dict):
        data |= provenance
    fields = {"time": timestamp(event.time), "type": type, "message": event.message}
    if file := pickup or data.get(COPY_USES.get(type, "")):
        fields["file"] = str(file)
    if pickup or type.startswith(_OF_A_FILE):
        is_left_out = type == FileEvent.CARRIED and not data.get("paths")
        decided = "skipped" if is_left_out else _DECIDED.get((type, str(data.get("decision"))))
        fields["outcome"] = decided or _SAID_OTHERWISE.get(type) or type.partition(".")[2]
    record = fields | {"event": event.id, "headers": event.headers, "data": data}
    return entry_of(record, _to_json(record))


def entry_of(record: Mapping[str, Any], text: str) -> Entry:
    data, outcome, file = record["data"], record.get("outcome"), record.get("file")
    size = data.get("size")
    return Entry(
        record["time"],
        as_key(data.get("receiver")),
        as_key(data.get("sender")),
        outcome and as_key(outcome),
        size if isinstance(size, int) and 0 <= size < 2**53 and outcome else None,
        file and as_key(file),
        text,
    )


def as_key(name: object) -> str:
    """In ASCII, which every database holds."""
    return _to_json(name[:_LONGEST_KEY])[1:-1] if name and isinstance(name, str) else ""


def from_key(key: str) -> str:
    return str(json.loads(f'"{key}"'))


def partner_name(endpoint: Mapping[str, Any]) -> str:
    return as_partner(endpoint.get("connection") or endpoint.get("address"))


def as_partner(label: str | None) -> str:
    """A connection's name, or else its address. A local folder without a name is no partner."""
    return "" if label in (None, "file://", "replay://", "bundle://") else str(label)
