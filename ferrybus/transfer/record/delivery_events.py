"""The events of one delivery, and what each does to that delivery and to its pickup."""

from collections.abc import Mapping
from typing import Any

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import Event
from ferrybus.endpoints import Answer
from ferrybus.foundation.names import name_of
from ferrybus.foundation.text import byte_size
from ferrybus.transfer.record.fact import Fact, Ruling, SourceRead, data_of
from ferrybus.transfer.record.state import Delivery, Pickup, Staged, Upload, option_for

_INTENTS = {
    "rename": "{} staged for {}",
    "direct": "about to write {} to {}",
    "append": "about to append {} to {}",
    "message": "about to send {} to {}",
}


def file_uploading(pickup: Pickup, delivery: Delivery, upload: Upload) -> Fact:
    data = {"delivery": delivery.key, "upload": upload._asdict()}
    return Fact(pickup, FileEvent.UPLOADING, f"uploading as {upload.paths[0]}", data)


def file_resumed(pickup: Pickup, offset: int) -> Fact:
    message = f"resuming after {byte_size(offset)}, which were checked"
    return Fact(pickup, FileEvent.RESUMED, message, {"offset": offset})


def file_clearing(pickup: Pickup) -> Fact:
    return Fact(pickup, FileEvent.CLEARING, "removing an unfinished upload")


def file_time_not_set(pickup: Pickup, why: str) -> Fact:
    return Fact(pickup, FileEvent.TIME_NOT_SET, f"goes without its modification time: {why}", level="warning")


def file_staged(
    pickup: Pickup, delivery: Delivery, staged: Staged, where: str, read: SourceRead | None = None
) -> Fact:
    defaults = Staged._field_defaults
    given = {key: value for key, value in staged._asdict().items() if value != defaults.get(key, ...)}
    message = _INTENTS[staged.method].format(byte_size(staged.size), where)
    return Fact(pickup, FileEvent.STAGED, message, _about(delivery, staged) | given | data_of(read))


def file_delivered(
    pickup: Pickup, delivery: Delivery, where: str, answer: Answer | None = None, *, inferred: bool
) -> Fact:
    staged = delivery.staged
    assert staged
    message = f"{'appended' if staged.method == 'append' else 'delivered'} to {where}"
    if delivery.is_routed:
        message += f" by the route {delivery.member}"
    if inferred:
        message += " (inferred: the receiver has already taken it)"
    data = _about(delivery) | {"inferred": inferred, "address": staged.endpoint["address"]}
    if answer:
        message += f". The answer: {answer.summary}"
        data["answer"] = dict(answer.details)
    return Fact(pickup, FileEvent.DELIVERED, message, data)


def file_skipped(
    pickup: Pickup,
    delivery: Delivery,
    path: str,
    where: str,
    measure: tuple[int, str],
    read: SourceRead | None,
) -> Fact:
    data = {"delivery": delivery.key, "path": path, "size": measure[0], "sha256": measure[1]} | data_of(read)
    return Fact(pickup, FileEvent.SKIPPED, f"skipped: {where} has the same content", data)


def file_blocked(pickup: Pickup, delivery: Delivery, in_the_way: Mapping[str, Any]) -> Fact:
    message = f"skipped, and left in the source: {in_the_way['why']}"
    data = {"delivery": delivery.key, "in_the_way": in_the_way}
    return Fact(pickup, FileEvent.BLOCKED, message, data, "warning")


def file_withdrawing(pickup: Pickup, delivery: Delivery, why: str, *, never_published: bool) -> Fact:
    data = _about(delivery) | {"never_published": never_published}
    return Fact(pickup, FileEvent.WITHDRAWING, f"withdrawing: {why}", data)


def file_withdrawn(pickup: Pickup, delivery: Delivery) -> Fact:
    return Fact(pickup, FileEvent.WITHDRAWN, "nothing was published", _about(delivery))


def file_in_doubt(pickup: Pickup, delivery: Delivery, reason: str, *, needs_a_person: bool) -> Fact:
    message, data = f"in doubt: {reason}", _about(delivery) | {"reason": reason}
    if needs_a_person:
        member = delivery.member and f" {option_for(delivery)}"
        # With bars between the choices, a shell that is given this line would take the first.
        choices = "with --delivered, --resend or --discard"
        message += f". Ask the receiver, then: ferrybus resolve {pickup.id}{member} {choices}"
    return Fact(pickup, FileEvent.IN_DOUBT, message, data, "error" if needs_a_person else "warning")


def file_resolved(pickup: Pickup, delivery: Delivery, message: str, ruling: Ruling | None) -> Fact:
    """Without a ruling, it is `in_doubt: resend` that decides."""
    data = ruling._asdict() if ruling else _about(delivery) | {"decision": "resend"}
    return Fact(pickup, FileEvent.RESOLVED, message, data | {"delivery": delivery.key})


def _about(delivery: Delivery, staged: Staged | None = None) -> dict[str, Any]:
    if not (staged := staged or delivery.staged):
        return {"delivery": delivery.key}
    facts = {"name": name_of(staged.path), "size": staged.size, "sha256": staged.sha256}
    return facts | {"delivery": delivery.key, "attempt": staged.attempt, "path": staged.path}


def apply(pickup: Pickup, event: Event) -> None:
    if "delivery" not in (data := event.data):
        return
    delivery = pickup.delivery(data["delivery"])
    delivery.in_the_way = data.get("in_the_way")
    match event.type:
        case FileEvent.UPLOADING:
            delivery.upload = Upload(**data["upload"])
        case FileEvent.STAGED:
            delivery.state, delivery.upload = "staged", None
            delivery.staged = Staged(**{key: data[key] for key in data.keys() & Staged._fields})
        case FileEvent.DELIVERED:
            delivery.state, delivery.inferred = "delivered", data["inferred"]
            pickup.clear_failures()
        case FileEvent.SKIPPED:
            delivery.state, delivery.upload = "skipped", None
        case FileEvent.WITHDRAWING:
            delivery.state, delivery.never_published = "withdrawing", data["never_published"]
        case FileEvent.WITHDRAWN:
            delivery.state, delivery.staged, delivery.upload = "pending", None, None
        case FileEvent.IN_DOUBT:
            delivery.state, delivery.reason = "in_doubt", data["reason"]
            pickup.plan_is_final, pickup.error = pickup.planned, ""
        case FileEvent.RESOLVED:
            _resolve(pickup, delivery, data["decision"])


def _resolve(pickup: Pickup, delivery: Delivery, decision: str) -> None:
    if decision == "delivered":
        delivery.state, delivery.inferred = "delivered", True
    elif decision == "discard":
        delivery.state, delivery.upload = "discarded", None
    else:
        delivery.state, delivery.staged = "pending", None
    if any(each.member != delivery.member and not each.done for each in pickup.deliveries.values()):
        pickup.failures = 0  # ends the back-off; the error stays, for it may be another member's
    else:
        pickup.clear_failures()
