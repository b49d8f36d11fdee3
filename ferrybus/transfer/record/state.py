"""What the log says: open streams, folded by pure functions into what a run must know."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple, get_args

from ferrybus.bus.events import Event
from ferrybus.foundation import clock
from ferrybus.foundation.names import folder_of, name_of
from ferrybus.processing_steps.base import Checksum
from ferrybus.transfer.record.snapshots import from_plain
from ferrybus.transfer.record.version import Reading, Version

EndpointRecord = Mapping[str, Any]  # see Connection.record
DeliveryState = Literal["pending", "staged", "withdrawing", "in_doubt", "delivered", "skipped", "discarded"]
# Past `not_after`; a repeat under `duplicates`; a part of it has gone; it may have gone, but the log cannot say.
Hold = Literal["late", "repeat", "partial", "unknown"]
Method = Literal["rename", "direct", "append", "message"]
# What becomes of a file that has not grown: it is deleted, or stays where the source does or does not take it.
RecheckEnd = Literal["delete", "forget", "remember", "keep"]
ONLY_DELIVERY = "1"
OPENING_EVENTS = ("file.queued", "file.found")
SUMMARY = "file.summarised"  # a snapshot of a pickup that is still on its way


class Naming(NamedTuple):
    """Chosen once for a file, so that every try gives the same names."""

    time: str
    run_id: str
    guid: str
    sequence: int


class Marker(NamedTuple):
    path: str
    version: Version


class Planned(NamedTuple):
    """One output for one destination, with its bytes in the content store."""

    destination: str
    name: str
    size: int
    sha256: str
    encoding: str | None
    guid: str
    sequence: int
    folder: str = ""  # below the source file's own subfolder
    mode: int | None = None  # of its source


class Staged(NamedTuple):
    """All that recovery needs in order to finish a delivery without the configuration."""

    method: Method
    endpoint: EndpointRecord
    path: str
    size: int
    sha256: str
    if_exists: str
    attempt: str
    temp: str | None = None
    witness: str | None = None
    marker: str | None = None
    marker_temp: str | None = None
    offset: int = 0  # append: the size of the file before
    lead: str = ""  # append: a line break that goes first, in hex
    skip: int = 0  # append: the length of a byte-order mark that is left out
    before: Sequence[Any] | None = None  # direct, append: the Version of the file that was there
    check_size: bool = True
    at: str = ""  # message: when it was first sent
    window: float = 0  # message: for how many seconds from then the broker drops a repeat


class Upload(NamedTuple):
    """Temporary files that are on record before they are written."""

    endpoint: EndpointRecord
    paths: Sequence[str]
    witness: str | None
    resumable: bool  # then the names are ferrybus's own, and a sweep can find them without this record


class Envelope(NamedTuple):
    """What a message has besides its name and bytes."""

    headers: Mapping[str, str] = {}
    session: str | None = None
    metadata: Mapping[str, Any] = {}


NO_ENVELOPE = Envelope()


@dataclass(slots=True)
class Delivery:
    """One output of a pickup, on its way to one destination."""

    key: str
    state: DeliveryState = "pending"
    planned: Planned | None = None
    upload: Upload | None = None
    staged: Staged | None = None
    never_published: bool = False  # withdrawing: no rename can have happened
    in_the_way: Mapping[str, Any] | None = None  # `if_exists: skip` met a different file
    inferred: bool = False
    reason: str = ""  # in doubt

    @property
    def member(self) -> str:
        """Of the destination's group, or empty."""
        return self.planned.destination if self.planned else ""

    @property
    def unsettled(self) -> bool:
        return self.state in ("staged", "withdrawing")

    @property
    def names_in_use(self) -> list[tuple[str, str]]:
        """Addresses and paths that are evidence for recovery, so no other file may disturb them."""
        if self.upload:
            return [(self.upload.endpoint["address"], path) for path in self.upload.paths]
        if self.staged and self.unsettled and self.staged.method != "message":
            return [
                (self.staged.endpoint["address"], path)
                for path in (self.staged.path, self.staged.temp)
                if path
            ]
        return []

    @property
    def temporary_files(self) -> list[tuple[str, str | None]]:
        """Those that a later try will want, each with its witness."""
        if self.upload and self.upload.resumable:
            return [(self.upload.paths[0], self.upload.witness)]
        if self.staged and self.staged.temp and self.unsettled:
            return [(self.staged.temp, self.staged.witness)]
        return []

    @property
    def done(self) -> bool:
        return self.state in ("delivered", "skipped", "discarded")


@dataclass(slots=True)
class Pickup:
    """One source file on its way. It owns one delivery for each output and destination."""

    id: str
    name: str  # with its subfolder
    source: EndpointRecord
    path: str
    version: Version
    last_seen: datetime = field(default_factory=lambda: clock.now())  # the time of its latest event
    found_at: datetime = field(default_factory=lambda: clock.now())  # and of its first
    envelope: Envelope = NO_ENVELOPE
    mode: int | None = None  # as last listed; on record only together with its reading
    checkpoints: list[tuple[int, str]] = field(default_factory=list)  # hashes of the source's first bytes
    marker: Marker | None = None
    checksum_file: Marker | None = None
    checksum: Checksum | None = None
    naming: Naming | None = None
    reading: Reading | None = None
    after: Mapping[str, str] | None = None  # action (keep, delete, archive), and path
    spooled: bool = False  # the content store has the source's bytes
    planned: bool = False
    deliveries: dict[str, Delivery] = field(default_factory=dict)
    postponed: bool = False  # it seemed to change while it was read
    plan_is_final: bool = False  # its stored bytes are what must go, whatever becomes of the source
    holds: Mapping[Hold, str] = field(default_factory=dict)  # why it may not go
    waived: frozenset[Hold] = frozenset()  # a person who was shown these has let it go all the same
    set_aside: bool = False
    retained: set[str] = field(default_factory=set)  # the purposes for which a copy is kept
    replays: str | None = None  # the id of the pickup whose bytes it sends again
    bundle: str = ""  # "batch" or "set": it has no source, and carries other pickups' bytes
    parts: Sequence[str] = ()  # of a bundle: the ids of those pickups
    bundled_in: str | None = None  # the id of the bundle that has its bytes
    bundled_as: Sequence[str] = ()  # the keys of its deliveries there
    carried: bool = False  # that bundle has delivered it
    rejected: str = ""  # why it goes to `reject_to`
    claim_attempts: list[str] = field(default_factory=list)
    claim: str | None = None  # a path, which is `path` itself where the source cannot rename
    archive: str | None = None
    vanished: datetime | None = None
    failures: int = 0
    own_faults: int = 0  # the failures that were due to the file itself
    error: str = ""
    failed_at: datetime | None = None
    lone_tries: int = 0  # begun with no other file in flight, and never through its steps
    first_modified_ns: int | None = None  # before it was moved, at which some servers set a new time
    position: int = field(default=0, compare=False)  # of its first event, if it was read from the log

    @property
    def file_name(self) -> str:
        return name_of(self.name)

    @property
    def folder(self) -> str:
        return folder_of(self.path)

    @property
    def held(self) -> str:
        return "; ".join(self.holds.values())

    @property
    def is_partial(self) -> bool:
        """A part of it went under another id. It stays this one file, however it grows."""
        return "partial" in self.holds or ("partial" in self.waived and not self.replays)

    @property
    def has_gone(self) -> bool:
        return self.carried or any(
            each.state in ("delivered", "skipped") for each in self.deliveries.values()
        )

    @property
    def archive_wanted(self) -> str | None:
        return self.after.get("path") if self.after else None

    @property
    def untouched(self) -> bool:
        """Nothing of it can have reached anyone, so it may start over."""
        if self.complete or self.plan_is_final or self.bundled_in:
            return False
        return not self.deliveries or all(each.state == "pending" for each in self.deliveries.values())

    @property
    def needs_source(self) -> bool:
        return self.untouched and not self.spooled

    @property
    def complete(self) -> bool:
        """Only the source is left to deal with."""
        known = self.deliveries or self.planned or self.set_aside or self.claim
        return bool(known) and all(each.done for each in self.deliveries.values())

    @property
    def has_untraceable_upload(self) -> bool:
        """Only this stream knows of those temporary files, so it must not close before they are removed."""
        return any(each.upload and not each.upload.resumable for each in self.deliveries.values())

    @property
    def in_doubt(self) -> list[Delivery]:
        return [each for each in self.deliveries.values() if each.state == "in_doubt"]

    def delivery(self, key: str) -> Delivery:
        return self.deliveries.get(key) or self.deliveries.setdefault(key, Delivery(key))


class Recheck(NamedTuple):
    """Its producer may still have it open."""

    due_at: float
    end: RecheckEnd
    size: int  # as it was read
    has_gone: bool
    boot_id: str | None = None
    due_uptime: float = 0  # which counts in place of `due_at` on that boot, since the clock may be set


class Remembered(NamedTuple):
    """A file that lies in the source and must not be sent, or that is to be looked at once more."""

    id: str
    name: str
    address: str
    path: str
    version: Version
    sha256: str | None
    why: Literal["delivered", "baseline", "set_aside"]
    marker: Version | None = None
    vanished: str | None = None
    checksum_file: Version | None = None
    recheck: Recheck | None = None
    ending: str = ""  # `partial` or `delivered`, if it was set aside after that

    def as_data(self) -> dict[str, Any]:
        return {"remember": self._asdict()}


class Workspace(NamedTuple):
    """A destination folder in which a run may have left hidden files."""

    stream: str
    endpoint: EndpointRecord
    path: str
    witness: str | None


def fold(events: Sequence[Event]) -> Pickup | Remembered:
    first = events[0]
    if first.effect == "snapshot" and first.type != SUMMARY:
        facts = first.data["remember"]
        versions = {
            key: Version(*facts[key]) for key in ("version", "marker", "checksum_file") if facts.get(key)
        }
        alike = {key: sys.intern(facts[key]) for key in ("address", "why")}  # there may be 100,000 of them
        recheck = {"recheck": Recheck(*facts["recheck"])} if facts.get("recheck") else {}
        return Remembered(**facts | versions | alike | recheck)
    data = first.data
    if first.type == SUMMARY:
        pickup: Pickup = from_plain(Pickup, data["summary"])
    else:
        pickup = Pickup(
            first.headers["pickup"], data["source_name"], data["source"], data["path"], Version(0, 0)
        )
        pickup.found_at, pickup.position = first.time, first.position
    for event in events:
        apply(pickup, event)
    return pickup


def apply(pickup: Pickup, event: Event) -> None:
    if event.type == SUMMARY:
        return
    data, pickup.last_seen = event.data, event.time
    if "reading" in data or event.type == "step.failed":
        pickup.lone_tries = 0
    if "reading" in data:
        pickup.reading, pickup.after = Reading(**data["reading"]), data["after"]
        pickup.mode = data.get("mode", pickup.mode)
    if "delivery" in data:
        _apply_to_delivery(pickup.delivery(data["delivery"]), event)
    match event.type:
        case "file.queued" | "file.found":
            _place(pickup, data)
            pickup.marker = data["marker"] and Marker(data["marker"][0], Version(*data["marker"][1]))
            pickup.naming = data["naming"] and Naming(**data["naming"])
            pickup.envelope = Envelope(**data["envelope"]) if "envelope" in data else NO_ENVELOPE
            pickup.bundle, pickup.failures = data.get("bundle", ""), data.get("failures", pickup.failures)
            if beside := data.get("checksum_file"):
                pickup.checksum_file = Marker(beside[0], Version(*beside[1]))
                pickup.checksum = Checksum(*data["checksum"])
        case "file.progressed":
            pickup.checkpoints.append((data["offset"], data["sha256_so_far"]))
        case "file.postponed":
            pickup.postponed = True
        case "file.held":
            pickup.holds, pickup.error = {**pickup.holds, **_holds_in(data)}, ""
        case "file.released":
            pickup.holds, pickup.waived = {}, pickup.waived.union(pickup.holds)
            if data["decision"] == "delivered":
                pickup.planned = True  # nothing more to deliver, even if that is nothing at all
                for each in pickup.deliveries.values():
                    each.state = each.state if each.done else "discarded"
        case "file.relocated":
            pickup.first_modified_ns = pickup.first_modified_ns or pickup.version.modified_ns
            _place(pickup, data)
        case "file.in_doubt":
            pickup.plan_is_final, pickup.error = pickup.planned, ""
        case "file.spooled":
            pickup.spooled = True
        case "file.planned":
            pickup.planned = True
            pickup.deliveries = {
                key: Delivery(key, planned=Planned(**each)) for key, each in data["plan"].items()
            }
            if "parts" in data:
                pickup.parts, pickup.plan_is_final = data["parts"], True
                pickup.waived = frozenset(data.get("waived", ()))
        case "file.bundled":
            pickup.bundled_in, pickup.bundled_as = data["bundle_id"], data["deliveries"]
            pickup.planned, pickup.deliveries = False, {}
            pickup.failures, pickup.error, pickup.failed_at = 0, "", None
        case "file.carried":
            pickup.planned, pickup.carried = True, bool(data["paths"])
        case "file.rejected":
            pickup.rejected, pickup.planned, pickup.deliveries = data["reason"], True, {}
            pickup.failures, pickup.error, pickup.failed_at, pickup.holds = 0, "", None, {}
        case "file.isolated":
            pickup.lone_tries, pickup.error = pickup.lone_tries + 1, data.get("error", pickup.error)
        case "file.failed":
            pickup.lone_tries = int(data.get("fatal", False))
            pickup.own_faults += data["own_fault"]
            pickup.failures, pickup.error, pickup.failed_at = pickup.failures + 1, data["error"], event.time
        case "file.resolved" if _others_lack_it(pickup, pickup.delivery(data["delivery"]).member):
            pickup.failures = 0  # ends the back-off; the error stays, for it may be theirs
        case "file.delivered" | "file.resolved":
            pickup.failures, pickup.error, pickup.failed_at = 0, "", None
        case "file.set_aside":
            pickup.set_aside, pickup.error, pickup.holds = True, "", {}
            pickup.carried |= bool(data.get("paths"))
            for each in pickup.deliveries.values():
                each.state, each.upload = each.state if each.done else "discarded", None
        case "file.retained":
            pickup.retained.add(data["purpose"])
        case "file.replayed":
            pickup.replays, pickup.plan_is_final = data["of"], True
            pickup.waived = frozenset(get_args(Hold))
        case "file.claiming":
            pickup.claim_attempts.append(data["attempt"])
            pickup.vanished = None
        case "file.claimed" | "file.archiving":
            pickup.claim, pickup.archive, pickup.vanished = data["claim"], data["archive"], None
        case "file.abandoned":
            pickup.vanished, pickup.planned, pickup.deliveries = event.time, False, {}
        case "file.returned":
            pickup.vanished = None
        case "file.vanished":
            pickup.vanished, pickup.error = event.time, ""


def _place(pickup: Pickup, data: Mapping[str, Any]) -> None:
    pickup.source, pickup.version = data["source"], Version(*data["version"])
    pickup.path = data["path"].removeprefix("./")  # as a listing has it; before format 3, claims had that


def _holds_in(data: Mapping[str, Any]) -> Mapping[Hold, str]:
    if "holds" in data:
        return dict(data["holds"])
    reason: str = data["reason"]  # before format 3, only the wording tells the kind
    if reason.startswith("it is late"):
        return {"late": reason}
    return {"repeat" if reason.startswith("it has the same content") else "unknown": reason}


def _others_lack_it(pickup: Pickup, member: str) -> bool:
    return any(each.member != member and not each.done for each in pickup.deliveries.values())


def _apply_to_delivery(delivery: Delivery, event: Event) -> None:
    data = event.data
    delivery.in_the_way = data.get("in_the_way")
    match event.type:
        case "file.uploading":
            delivery.upload = Upload(**data["upload"])
        case "file.staged":
            delivery.state, delivery.upload = "staged", None
            delivery.staged = Staged(**{key: data[key] for key in data.keys() & Staged._fields})
        case "file.withdrawing":
            delivery.state, delivery.never_published = "withdrawing", data["never_published"]
        case "file.withdrawn":
            delivery.state, delivery.staged, delivery.upload = "pending", None, None
        case "file.in_doubt":
            delivery.state, delivery.reason = "in_doubt", data["reason"]
        case "file.delivered":
            delivery.state, delivery.inferred = "delivered", data["inferred"]
        case "file.skipped":
            delivery.state, delivery.upload = "skipped", None
        case "file.resolved" if data["decision"] == "delivered":
            delivery.state, delivery.inferred = "delivered", True
        case "file.resolved" if data["decision"] == "discard":
            delivery.state, delivery.upload = "discarded", None
        case "file.resolved":
            delivery.state, delivery.staged = "pending", None
