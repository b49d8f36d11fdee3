"""What an event means for a file's row. Pruning may have taken the start of its story, so nothing is assumed."""

import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ferrybus.bus.event_types import FileEvent, ReplyEvent
from ferrybus.bus.events import Event
from ferrybus.endpoints.connection import show_place
from ferrybus.foundation.text import printable

_OVERRIDING = ("held", "awaiting_approval", "declined", "abandoned", "dead_lettered", "rejected", "requeued")
_DONE = ("delivered", "skipped", "discarded")
_DELIVERY_STATES = {
    FileEvent.UPLOADING: "pending",
    FileEvent.STAGED: "staged",
    FileEvent.WITHDRAWING: "staged",
    FileEvent.WITHDRAWN: "pending",
    FileEvent.IN_DOUBT: "in_doubt",
    FileEvent.DELIVERED: "delivered",
    FileEvent.SKIPPED: "skipped",
    FileEvent.BLOCKED: "blocked",
}
REPLY_STATES = ("refused", "unclear", "overdue", "awaiting_reply", "accepted")  # the worst first
_REMEMBERED_AS = {"delivered": "delivered", "baseline": "baseline", "set_aside": "discarded"}
_HOUSEKEEPING = (FileEvent.RECOGNISED, FileEvent.RECHECKED, FileEvent.VANISHED, FileEvent.FORGOTTEN)


@dataclass
class Delivery:
    key: str
    state: str = "pending"
    name: str | None = None
    connection: str | None = None
    path: str | None = None
    size: int | None = None
    sha256: str | None = None
    inferred: bool = False
    delivered: str | None = None
    route: str | None = None
    reply: str | None = None  # one of REPLY_STATES, if it awaits or has an answer
    reply_reason: str | None = None


@dataclass
class FileRow:
    id: str
    transfer: str
    name: str
    found: str
    updated: str
    number: int | None = None
    batch: str | None = None  # the last that worked on it
    connection: str | None = None
    path: str | None = None
    size: int | None = None
    sha256: str | None = None
    error: str | None = None
    failures: int = 0
    source: str | None = None  # what became of it: deleted, archived, kept and so on
    replay_of: str | None = None
    verdict: str | None = None  # a state that its deliveries do not tell
    stream: str | None = None
    bundle: str | None = None  # "batch" or "set", if it is one
    bundled_in: str | None = None  # the id of the one that it goes in
    destination: str | None = None  # unless that is a group
    moved_to: str | None = None  # the source's path in its archive
    absence: str | None = None  # why it was abandoned, for as long as it does not return
    unmatched: str | None = (
        None  # the tags of the replies in it that answer nothing, until they are dismissed
    )
    deliveries: dict[str, Delivery] = field(default_factory=dict)

    @property
    def state(self) -> str:
        """Bad news from a receiver counts for more than that the rest is on its way, but not than a fault here."""
        state, replies = self._state_of_sending, {each.reply for each in self.deliveries.values()}
        reply = (
            "unmatched" if self.unmatched else next((each for each in REPLY_STATES if each in replies), None)
        )
        is_bad = reply not in (None, "awaiting_reply", "accepted")
        shows = state == "delivered" or (is_bad and state in ("pending", "partial", "skipped"))
        return reply if reply and shows else state

    @property
    def _state_of_sending(self) -> str:
        states = {each.state for each in self.deliveries.values()}
        if self.absence:
            return "abandoned"
        if "in_doubt" in states:
            return "in_doubt"
        if self.verdict in _OVERRIDING:
            return self.verdict
        if self.error:
            return "failed"
        if "blocked" in states:
            return "blocked"
        if not states:
            return "pending" if self.verdict in (None, "bundled") else str(self.verdict)
        if states <= set(_DONE):
            if "discarded" in states and len(states) > 1:
                return "partial"
            return next(state for state in ("discarded", "delivered", "skipped") if state in states)
        return "pending"

    def delivery(self, key: str) -> Delivery:
        """One that no plan has named is the file's only one, in place of any that an earlier try began."""
        if key not in self.deliveries:
            self.deliveries = {old: each for old, each in self.deliveries.items() if each.state != "pending"}
            self.deliveries[key] = Delivery(key, route=key.partition(":")[2] or None)
        return self.deliveries[key]

    def follow(self, bundle: "FileRow") -> None:
        """Until its batch or set is through, a file has no events of its own, and shares that one's fate."""
        keys: Iterable[str] = self.deliveries
        if bundle.deliveries and not self.deliveries.keys() <= bundle.deliveries.keys():
            outputs = set(map(_output_of, keys))
            keys = [key for key in bundle.deliveries if _output_of(key) in outputs]
        self.deliveries = {key: replace(bundle.deliveries.get(key) or self.deliveries[key]) for key in keys}
        is_through = all(each.state in _DONE for each in self.deliveries.values())
        self.error, self.updated = None if is_through else bundle.error, max(self.updated, bundle.updated)


def _output_of(key: str) -> str:
    """A route's steps may make the deliveries 2.1:ROUTE and 2.2:ROUTE of 2:ROUTE."""
    return key.partition(":")[0].partition(".")[0]


def connection_name(record: Mapping[str, Any]) -> str:
    """As errors call it: by its name in the configuration, else by its address."""
    address = record["address"]
    return record.get("connection") or show_place(address, "").removesuffix("/~/") or address


def apply(file: FileRow, event: Event, time: str) -> None:
    if event.type.startswith("reply."):
        _apply_reply(file, event, time)
        return
    data, file.stream = event.data, event.stream or file.stream
    if event.type not in _HOUSEKEEPING:
        file.updated, file.batch = time, event.headers.get("run", file.batch)
    if "reading" in data:
        file.size, file.sha256 = data["reading"]["size"], data["reading"]["sha256"]
    if "remember" in data and file.path is None:
        remembered = data["remember"]
        file.path, file.size, file.sha256 = remembered["path"], data["size"], remembered["sha256"]
        file.verdict = _REMEMBERED_AS.get(remembered["why"], remembered["why"])
    if "delivery" in data:
        _apply_to_delivery(file.delivery(data["delivery"]), event, time)
    match event.type:
        case FileEvent.FOUND if data.get("bundle"):
            file.bundle, file.destination = data["bundle"], data.get("destination")
        case FileEvent.BUNDLED:
            file.bundled_in, file.verdict, file.error = data["bundle_id"], "bundled", None
            file.deliveries = {key: Delivery(key) for key in data["deliveries"]}
        case FileEvent.CARRIED:
            file.verdict = None if file.deliveries else "skipped"
        case FileEvent.REJECTED:
            file.verdict, file.error = "rejected", data["reason"]
        case FileEvent.FAILED if file.verdict == "rejected":
            file.failures += 1
        case FileEvent.QUEUED | FileEvent.FOUND:
            file.connection, file.path = connection_name(data["source"]), data["path"]
            file.size, file.destination = data["size"], data.get("destination")
        case FileEvent.PLANNED:
            file.deliveries = _planned(data)
            file.verdict = None if file.deliveries else "skipped"
            if file.bundle:  # it has no reading, and an earlier try's fault is over
                outputs = {key.partition(":")[0]: each["size"] for key, each in data["plan"].items()}
                file.size, file.error = sum(outputs.values()), None
        case FileEvent.PREPARED:
            others = {
                key: each for key, each in file.deliveries.items() if key.partition(":")[2] != data["route"]
            }
            file.deliveries = others | _planned(data)
            file.verdict = file.verdict or (None if file.deliveries else "skipped")
        case FileEvent.REPLAYED:
            file.replay_of, file.connection, file.path = data["of"], None, None
        case FileEvent.FAILED:
            file.error, file.failures = data["error"], file.failures + 1
            for key, connection in data.get("unplanned", {}).items():
                file.delivery(key).connection = connection
        case FileEvent.IN_DOUBT:
            file.error = data["reason"]
        case FileEvent.RESOLVED if _others_lack_it(file, data["delivery"]):
            pass
        case FileEvent.DELIVERED | FileEvent.SKIPPED | FileEvent.BLOCKED | FileEvent.RESOLVED:
            file.error = next((file.error for d in file.deliveries.values() if d.state == "in_doubt"), None)
        case FileEvent.WAITING if not (
            file.verdict or any(d.state == "in_doubt" for d in file.deliveries.values())
        ):
            file.error = None
        case FileEvent.HELD:
            file.verdict, file.error = "held", data["reason"]
        case FileEvent.AWAITING_APPROVAL:
            file.verdict, file.error = "awaiting_approval", data["reason"]
        case FileEvent.APPROVED if file.verdict == "awaiting_approval" and not data["missing"]:
            file.verdict = file.error = None
        case FileEvent.RELEASED if data.get("missing"):
            file.verdict, file.error = "awaiting_approval", None
        case FileEvent.RELEASED if data["decision"] != "delivered":
            file.verdict = file.error = None
        case FileEvent.RELEASED | FileEvent.SET_ASIDE:
            file.verdict, file.error = "discarded", None
            for each in file.deliveries.values():
                each.state = each.state if each.state in _DONE else "discarded"
            if data.get("decision") == "decline" and all(
                each.state == "discarded" for each in file.deliveries.values()
            ):
                file.verdict, file.error = "declined", event.message.removeprefix(f"{file.name}: ")
        case FileEvent.ABANDONED:
            file.absence, file.error = event.message, file.error or event.message
        case FileEvent.RETURNED:
            file.absence, file.error = None, None if file.error == file.absence else file.error
        case FileEvent.DEAD_LETTERED:
            file.verdict, file.error = "dead_lettered", file.error or event.message
        case FileEvent.FORGOTTEN if "decision" in data:
            file.verdict, file.source, file.updated = "requeued", None, time
        case FileEvent.FORGOTTEN if file.source == "kept":
            file.source = "replaced"
        case FileEvent.VANISHED | FileEvent.RECOGNISED if file.source in ("archived", "rejected", "deleted"):
            pass
        case FileEvent.DISPOSED | FileEvent.KEPT | FileEvent.VANISHED:
            file.source = data.get("action") or event.type.removeprefix("file.")
            file.moved_to = data.get("path")
            file.verdict = file.verdict or "skipped"
            file.error = file.error if file.verdict in ("rejected", "declined") else None
        case FileEvent.RECOGNISED:
            file.source = "kept"


def _apply_reply(file: FileRow, event: Event, time: str) -> None:
    data, kind = event.data, event.type.removeprefix("reply.")
    if event.type in (ReplyEvent.EXPECTED, ReplyEvent.CALLED_OFF, ReplyEvent.RECEIVED, ReplyEvent.NOTED):
        return
    _, transfer_id, *_, tag = str(event.stream).split("/")
    file.updated, file.stream = time, file.stream or f"transfer/{transfer_id}/file/{file.id}"
    if "of" not in data:
        tags = set((file.unmatched or "").split())
        file.unmatched = " ".join(tags | {tag} if kind == "unmatched" else tags - {tag}) or None
        return
    if (delivery := file.deliveries.get(data["of"])) is None:  # it is answered after its row was cleaned away
        delivery = file.deliveries[data["of"]] = Delivery(
            data["of"], "delivered", data["name"], size=data["size"]
        )
    if event.type == ReplyEvent.AWAITED:
        delivery.reply = "awaiting_reply"
    elif event.type != ReplyEvent.SETTLED:
        delivery.reply, delivery.reply_reason = kind, data["reason"]
    else:
        said = event.message.removeprefix(f"{printable(file.name)}: ") + (
            f": {data['reason']}" if data["reason"] else ""
        )
        if data["decision"] == "dismiss":
            delivery.reply, delivery.reply_reason = (
                "refused",
                ". ".join(filter(None, (delivery.reply_reason, said))),
            )
        else:
            delivery.reply, delivery.reply_reason = data["decision"], said


def _planned(data: Mapping[str, Any]) -> dict[str, Delivery]:
    return {
        key: Delivery(
            key,
            name=each["name"],
            connection=each.get("connection") or None,
            size=each["size"],
            sha256=each["sha256"],
            route=each["destination"].partition("/")[0] if each.get("is_routed") else None,
        )
        for key, each in data["plan"].items()
    }


def _others_lack_it(file: FileRow, key: str) -> bool:
    """In a group, a delivery's key is OUTPUT:MEMBER."""
    member = key.partition(":")[2]
    return any(
        each.key.partition(":")[2] != member and each.state not in _DONE for each in file.deliveries.values()
    )


def _apply_to_delivery(delivery: Delivery, event: Event, time: str) -> None:
    data = event.data
    delivery.state = _DELIVERY_STATES.get(event.type, delivery.state)
    if event.type == FileEvent.RESOLVED:
        delivery.state = {"delivered": "delivered", "discard": "discarded"}.get(data["decision"], "pending")
    if endpoint := data.get("endpoint") or data.get("upload", {}).get("endpoint"):
        delivery.connection = connection_name(endpoint)
    if "path" in data:
        delivery.path, delivery.size, delivery.sha256 = data["path"], data["size"], data["sha256"]
        delivery.name = posixpath.basename(data["path"])
    if delivery.state == "delivered":
        delivery.delivered, delivery.inferred = time, data.get("inferred", True)
