"""What a run must know of a file. `fold.py` works it out from the log."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple

from ferrybus.foundation import clock
from ferrybus.foundation.names import folder_of, name_of
from ferrybus.foundation.text import count
from ferrybus.processing_steps.base import Checksum
from ferrybus.transfer.record.approval import Approval, Request
from ferrybus.transfer.record.version import Reading, Version

EndpointRecord = Mapping[str, Any]  # see Connection.record
DeliveryState = Literal["pending", "staged", "withdrawing", "in_doubt", "delivered", "skipped", "discarded"]
# Past `not_after`; a repeat under `duplicates`; a part of it has gone; it may have gone, but the log cannot say.
Hold = Literal["late", "repeat", "partial", "unknown"]
Phase = Literal[
    "found",  # nothing of it can have reached anyone, so it may start over
    "bundled",  # a batch or a set carries its bytes
    "sending",  # something of it is staged, in doubt or delivered, and more is open
    "delivered",  # or skipped, rejected or given up: only the source is left to deal with
    "claimed",  # the source has been renamed and checked
]
Method = Literal["rename", "direct", "append", "message"]
# What becomes of a file that has not grown: it is deleted, or stays where the source does or does not take it.
RecheckEnd = Literal["delete", "forget", "remember", "keep"]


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
    values: Mapping[str, str] = {}
    is_routed: bool = False  # its destination is a route's
    awaits_steps: bool = False  # these are the bytes for its route's steps, and not yet what is to go
    connection: str = ""  # of its route, for lists of what has yet to go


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
    window: float = 0  # message: for how many seconds from then the receiver drops a repeat
    properties: Mapping[str, str] = {}  # message: what the destination adds, with its macros expanded
    values: Mapping[str, str] = {}  # for the audit trail, as there may be no plan that has them
    question: Mapping[str, Any] | None = None  # if it awaits a reply: see reply_events.Question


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
        """Its destination's key: a route, a member of a group, both, or neither."""
        return self.key.partition(":")[2]

    @property
    def is_routed(self) -> bool:
        """A group's members always have a plan."""
        return self.planned.is_routed if self.planned else bool(self.member)

    @property
    def awaits_steps(self) -> bool:
        return bool(self.planned and self.planned.awaits_steps) and self.state == "pending"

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
    destination: str | None = None  # its connection or address, unless the transfer has routes or a group
    reading: Reading | None = None
    after: Mapping[str, str] | None = None  # action (keep, delete, archive), and path
    spooled: bool = False  # the content store has the source's bytes
    planned: bool = False
    deliveries: dict[str, Delivery] = field(default_factory=dict)
    numbers: Mapping[str, Sequence[int]] = field(default_factory=dict)  # of %Sequence% that routes gave it
    postponed: bool = False  # it seemed to change while it was read
    plan_is_final: bool = False  # its stored bytes are what must go, whatever becomes of the source
    holds: Mapping[Hold, str] = field(default_factory=dict)  # why it may not go
    waived: frozenset[Hold] = frozenset()  # a person who was shown these has let it go all the same
    request: Request | None = None  # for approval. It is none of `holds`, so that no release can waive it
    approvals: list[Approval] = field(default_factory=list)
    declined: str = ""  # by whom, and why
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
    waits_for: Mapping[str, str] = field(default_factory=dict)  # connections, and why. Any news ends that
    failed_routes: Sequence[str] = field(default_factory=list)  # at its last failure, if it had no plan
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
        """Why it may not go."""
        if missing := self.missing_approvals:
            return "; ".join([*self.holds.values(), f"it lacks {count(missing, 'approval')}"])
        return "; ".join(self.holds.values())

    @property
    def missing_approvals(self) -> int:
        return self.request.missing(self.approvals) if self.request and not self.complete else 0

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
    def phase(self) -> Phase:
        deliveries = self.deliveries.values()
        if (deliveries or self.planned or self.set_aside or self.claim) and all(
            each.done for each in deliveries
        ):
            return "claimed" if self.claim else "delivered"
        if self.bundled_in:
            return "bundled"
        has_begun = self.plan_is_final or any(each.state != "pending" for each in deliveries)
        return "sending" if has_begun else "found"

    @property
    def untouched(self) -> bool:
        return self.phase == "found"

    @property
    def complete(self) -> bool:
        return self.phase in ("delivered", "claimed")

    @property
    def needs_source(self) -> bool:
        return self.untouched and not self.spooled

    @property
    def awaits_steps(self) -> bool:
        """Whether the next try may run any: the transfer's, or a route's."""
        return self.untouched or any(each.awaits_steps for each in self.deliveries.values())

    @property
    def has_untraceable_upload(self) -> bool:
        """Only this stream knows of those temporary files, so it must not close before they are removed."""
        return any(each.upload and not each.upload.resumable for each in self.deliveries.values())

    @property
    def in_doubt(self) -> list[Delivery]:
        return [each for each in self.deliveries.values() if each.state == "in_doubt"]

    def clear_failures(self) -> None:
        self.failures, self.error, self.failed_at = 0, "", None

    def delivery(self, key: str) -> Delivery:
        return self.deliveries.get(key) or self.deliveries.setdefault(key, Delivery(key))


def key_of(output: int | str, destination: str) -> str:
    return f"{output}:{destination}" if destination else str(output)


def output_of(key: str) -> str:
    """A delivery's key is OUTPUT or OUTPUT:DESTINATION. A route's steps may make 2.1 and 2.2 of output 2."""
    return key.partition(":")[0].partition(".")[0]


def option_for(delivery: Delivery) -> str:
    """How a command names its destination."""
    kind = "route" if delivery.is_routed else "member"
    return f"--{kind} '{delivery.member}'"


def ending_of(pickup: Pickup) -> str:
    """The state of a file that is complete."""
    states = {each.state for each in pickup.deliveries.values()}
    if pickup.rejected:
        return "rejected"
    if pickup.declined and not pickup.has_gone:
        return "declined"
    if "discarded" in states:
        return "partial" if len(states) > 1 else "discarded"
    if "delivered" in states or pickup.carried or (pickup.claim and not pickup.planned):
        return "delivered"
    is_dropped = (
        pickup.waived or (pickup.request and pickup.request.missing(pickup.approvals))
    ) and not states
    return "discarded" if pickup.set_aside or is_dropped else "skipped"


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
    ending: str = ""  # `declined`; or `partial` or `delivered`, if it was set aside after that


class Workspace(NamedTuple):
    """A destination folder in which a run may have left hidden files."""

    stream: str
    endpoint: EndpointRecord
    path: str
    witness: str | None
    route: str = ""  # the key of the destination that opened it, if that is a route's
