"""The events of a file that fails or is held, and of decisions on it, and what each does to its pickup."""

from collections.abc import Mapping, Sequence
from typing import Any

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import Event, Level
from ferrybus.endpoints.closures import Closure, in_words
from ferrybus.transfer.record.fact import Fact, Ruling, SourceRead, data_of
from ferrybus.transfer.record.state import Hold, Pickup


def file_failed(
    pickup: Pickup,
    error: str,
    *,
    own_fault: bool,
    connection: str | None,
    fatal: bool,
    unplanned: Mapping[str, str],
) -> Fact:
    """`fatal` says that its steps kill the process.

    A file with only one route has no plan to name it. So `unplanned` has that delivery's key, with its connection.
    """
    data: dict[str, Any] = {"error": error, "own_fault": own_fault, "connection": connection}
    data |= {"unplanned": unplanned} if unplanned else {}
    return Fact(pickup, FileEvent.FAILED, error, data | ({"fatal": True} if fatal else {}), "error")


def file_retrying(pickup: Pickup, message: str, error: str) -> Fact:
    return Fact(pickup, FileEvent.RETRYING, message, {"error": error}, "warning")


def file_postponed(pickup: Pickup, why: str) -> Fact:
    return Fact(pickup, FileEvent.POSTPONED, f"not sent this time: {why}", level="warning")


def file_waiting(pickup: Pickup, closures: Sequence[Closure]) -> Fact:
    data = {"closures": [each.as_data() for each in closures]}
    return Fact(pickup, FileEvent.WAITING, f"it waits, because {in_words(closures)}", data)


def file_isolated(pickup: Pickup, error: str | None = None) -> Fact:
    """With an `error` if the process has already died with only this file in its steps."""
    if error:
        return Fact(pickup, FileEvent.ISOLATED, f"one more try: {error}", {"error": error}, "warning")
    return Fact(pickup, FileEvent.ISOLATED, "it goes alone, as an earlier run ended abruptly")


def file_rejected(pickup: Pickup, reason: str, where: str, read: SourceRead, level: Level) -> Fact:
    message = f"rejected, and to be moved to {where}: {reason}"
    return Fact(pickup, FileEvent.REJECTED, message, {"reason": reason} | data_of(read), level)


def file_held(pickup: Pickup, holds: Mapping[Hold, str], read: SourceRead | None = None) -> Fact:
    reason = "; ".join({**pickup.holds, **holds}.values())
    message = f"held: {reason}. To send it: ferrybus release {pickup.id}"
    return Fact(pickup, FileEvent.HELD, message, {"reason": reason, "holds": holds} | data_of(read), "error")


def file_released(pickup: Pickup, ruling: Ruling) -> Fact:
    what = "to send it all the same" if ruling.decision == "resend" else "that the receiver does not need it"
    data: dict[str, Any] = ruling._asdict()
    if ruling.decision == "resend" and pickup.missing_approvals:
        what, data["missing"] = f"{what}, once it is approved", pickup.missing_approvals
    return Fact(pickup, FileEvent.RELEASED, f"{ruling.by} says {what}", data)


def file_set_aside(pickup: Pickup, message: str, cause: Ruling | Pickup, paths: Sequence[str] = ()) -> Fact:
    """By a ruling, or with its bundle, which may already have taken it to `paths`."""
    data = {"bundle_id": cause.id, "paths": paths} if isinstance(cause, Pickup) else cause._asdict()
    return Fact(pickup, FileEvent.SET_ASIDE, message, data)


def apply(pickup: Pickup, event: Event) -> None:
    data = event.data
    if pickup.waits_for:
        pickup.waits_for = {}
    match event.type:
        case FileEvent.WAITING:
            pickup.waits_for = {str(each["connection"]): str(each["why"]) for each in data["closures"]}
            pickup.error = ""
        case FileEvent.FAILED:
            pickup.lone_tries = int(data.get("fatal", False))
            pickup.failed_routes = [key.partition(":")[2] for key in data.get("unplanned", ())]
            pickup.own_faults += data["own_fault"]
            pickup.failures, pickup.error, pickup.failed_at = pickup.failures + 1, data["error"], event.time
        case FileEvent.POSTPONED:
            pickup.postponed = True
        case FileEvent.ISOLATED:
            pickup.lone_tries, pickup.error = pickup.lone_tries + 1, data.get("error", pickup.error)
        case FileEvent.REJECTED:
            pickup.rejected, pickup.planned, pickup.deliveries, pickup.holds = data["reason"], True, {}, {}
            pickup.clear_failures()
        case FileEvent.HELD:
            pickup.holds, pickup.error = {**pickup.holds, **_holds_in(data)}, ""
        case FileEvent.RELEASED:
            pickup.holds, pickup.waived = {}, pickup.waived.union(pickup.holds)
            if data["decision"] == "delivered":
                pickup.planned = True  # nothing more to deliver, even if that is nothing at all
                for each in pickup.deliveries.values():
                    each.state = each.state if each.done else "discarded"
        case FileEvent.SET_ASIDE:
            pickup.set_aside, pickup.error, pickup.holds = True, "", {}
            pickup.carried |= bool(data.get("paths"))
            for each in pickup.deliveries.values():
                each.state, each.upload = each.state if each.done else "discarded", None


def _holds_in(data: Mapping[str, Any]) -> Mapping[Hold, str]:
    if "holds" in data:
        return dict(data["holds"])
    reason: str = data["reason"]  # before format 3, only the wording tells the kind
    if reason.startswith("it is late"):
        return {"late": reason}
    return {"repeat" if reason.startswith("it has the same content") else "unknown": reason}
