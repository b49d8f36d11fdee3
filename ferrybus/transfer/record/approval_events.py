"""The events of asking for approval and of giving it, and what each does to its pickup.

To decline is to set the file aside, with the decision `DECLINE`.
"""

from collections.abc import Collection

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import Event
from ferrybus.foundation.text import count
from ferrybus.transfer.record.approval import Approval, Request
from ferrybus.transfer.record.fact import Fact, SourceRead, data_of
from ferrybus.transfer.record.snapshots import as_plain, from_plain
from ferrybus.transfer.record.state import Pickup

DECLINE = "decline"


def file_awaiting_approval(
    pickup: Pickup, request: Request, read: SourceRead | None = None, *, afresh: bool = False
) -> Fact:
    """`afresh` voids the approvals that it has."""
    lapsed = [each.user_id for each in pickup.approvals if afresh]
    data = {"request": as_plain(request), "reason": request.why, "lapsed": lapsed} | data_of(read)
    message = f"waits for approval: {request.why}. To give it: ferrybus approve {pickup.id}"
    return Fact(pickup, FileEvent.AWAITING_APPROVAL, message, data)


def file_approved(pickup: Pickup, approval: Approval, reason: str, lapsed: Collection[Approval]) -> Fact:
    """`lapsed` are earlier approvals by people who have lost the right since."""
    assert pickup.request
    missing = pickup.request.missing([*(each for each in pickup.approvals if each not in lapsed), approval])
    message = f"{approval.by} approves it" + (f": {reason}" if reason else "")
    if lapsed:
        message += f"; the approval of {', '.join(each.by for each in lapsed)} no longer counts"
    if missing:
        message += f"; it needs {count(missing, 'more approval')}"
    data = {"approval": approval._asdict(), "by": approval.by, "reason": reason, "missing": missing}
    return Fact(pickup, FileEvent.APPROVED, message, data | {"lapsed": [each.user_id for each in lapsed]})


def file_declined(pickup: Pickup, by: str, reason: str) -> Fact:
    assert pickup.request
    data = {"decision": DECLINE, "by": by, "reason": reason, "declined_sha256": pickup.request.sha256}
    return Fact(pickup, FileEvent.SET_ASIDE, f"{by} declines it" + (f": {reason}" if reason else ""), data)


def apply(pickup: Pickup, event: Event) -> None:
    data = event.data
    if event.type in (FileEvent.AWAITING_APPROVAL, FileEvent.APPROVED):
        pickup.approvals = [each for each in pickup.approvals if each.user_id not in data["lapsed"]]
    match event.type:
        case FileEvent.AWAITING_APPROVAL:
            pickup.request = from_plain(Request, data["request"])
            pickup.clear_failures()
        case FileEvent.APPROVED:
            pickup.approvals.append(Approval(**data["approval"]))
        case FileEvent.SET_ASIDE if data.get("decision") == DECLINE:
            pickup.declined = event.message.removeprefix(f"{event.headers['file']}: ")
