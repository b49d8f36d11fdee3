"""Whether a gateway's event can be read. Deadlines, metrics and `status` read all transfers' events in one go, so
one that they trip over would hide the trouble of others."""

from collections.abc import Mapping
from types import NoneType
from typing import Any

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import Event
from ferrybus.transfer.record.approval import Request
from ferrybus.transfer.record.fold import apply
from ferrybus.transfer.record.intake_events import OPENING_EVENTS
from ferrybus.transfer.record.ledger import UNREADABLE, Ledger
from ferrybus.transfer.record.snapshots import from_plain
from ferrybus.transfer.record.state import Pickup
from ferrybus.transfer.record.version import Version
from ferrybus.transfer.replies.records import is_well_formed

_OF_A_FILE = ("name", "source_name", "size", "sha256")
_REQUIRED = {
    "run.finished": ("state",),
    "transfer.failing": ("error",),
    FileEvent.DELIVERED: ("delivery",),
    FileEvent.RESOLVED: ("delivery", "decision"),
    FileEvent.DISPOSED: ("action",),
}
_TEXTS = ("name", "source_name", "delivery", "decision", "action", "state", "error", "path", "purpose")
_KINDS: dict[str, Any] = dict.fromkeys(_TEXTS, str) | {
    "sha256": str | NoneType,
    "size": int | NoneType,
    "seconds": int | float,
}
_MOST = 2**62


def is_readable(event: Event) -> bool:
    data, headers = event.data, event.headers
    of_a_file = event.type.startswith(("file.", "reply."))
    if not {*_REQUIRED.get(event.type, ()), *(_OF_A_FILE if of_a_file else ())} <= data.keys():
        return False
    if of_a_file and event.type != FileEvent.REPUBLISHED and not {"pickup", "file"} <= headers.keys():
        return False
    if event.type.startswith("reply.") and not (_has_right_kinds(data) and is_well_formed(event)):
        return False
    if event.type.startswith("run.") and "run" not in headers:
        return False
    if ("decision" in data and event.type != FileEvent.RESOLVED) or not _has_right_kinds(data):
        return False
    try:
        _fold(event)
        if event.type == FileEvent.AWAITING_APPROVAL and not _is_sound(from_plain(Request, data["request"])):
            return False
    except (*UNREADABLE, AttributeError, IndexError):
        return False
    return True


def can_open_its_stream(event: Event) -> bool:
    return "pickup" not in event.headers or event.effect != "add" or event.type in OPENING_EVENTS


def _has_right_kinds(data: Mapping[str, Any]) -> bool:
    fits = all(isinstance(data[key], kind) for key, kind in _KINDS.items() if key in data)
    return fits and all(abs(data.get(key) or 0) < _MOST for key in ("size", "seconds"))


def _is_sound(request: Request) -> bool:
    rules, files = request.rules, request.files
    texts = [request.why, *(text for each in rules for text in each.by)]
    texts += [text for each in files for text in (each.name, each.sha256, *each.values.values())]
    numbers = [*(each.approvers for each in rules), *(each.size for each in files)]
    return (
        bool(files)
        and all(isinstance(each, str) for each in texts)
        and all(isinstance(each, int) and 0 <= each < _MOST for each in numbers)
    )


def _fold(event: Event) -> None:
    if not can_open_its_stream(event):
        apply(Pickup("", "", {}, "", Version(0, 0)), event)
    elif event.stream and event.effect != "close":
        if event.stream.endswith("/health/") and event.type != "transfer.failing":
            raise ValueError(event.type)
        Ledger()._take_in(event.stream, [event])
