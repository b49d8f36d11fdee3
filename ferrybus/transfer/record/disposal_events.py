"""The events of clearing a source file away or remembering it, and what each does to its pickup."""

from collections.abc import Sequence
from typing import Any, Literal

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import Event, Level
from ferrybus.transfer.record.fact import Fact, Ruling, SourceRead, data_of
from ferrybus.transfer.record.state import Pickup, Remembered

Disposal = Literal[
    "deleted",
    "archived",
    "rejected",
    "replaced",
    "fetched",
    "completed",
    "dead-lettered",
    "unbundled",
    "replayed",
]


def file_claiming(pickup: Pickup, attempt: str, read: SourceRead | None) -> Fact:
    return Fact(pickup, FileEvent.CLAIMING, "claiming the source", {"attempt": attempt} | data_of(read))


def file_claimed(
    pickup: Pickup,
    claim: str,
    archive: str | None,
    message: str = "the source is still the file that was sent",
    read: SourceRead | None = None,
) -> Fact:
    return Fact(pickup, FileEvent.CLAIMED, message, {"claim": claim, "archive": archive} | data_of(read))


def file_archiving(pickup: Pickup, archive: str | None) -> Fact:
    data = {"claim": pickup.claim, "archive": archive}
    return Fact(pickup, FileEvent.ARCHIVING, f"archiving as {archive}", data)


def file_disposed(pickup: Pickup, action: Disposal, message: str, left: Remembered | None = None) -> Fact:
    """`left` is what must still be remembered of it."""
    data: dict[str, Any] = {"action": action} | (_remember(left) if left else {})
    if action in ("archived", "rejected"):
        data["path"] = pickup.archive
    return Fact(pickup, FileEvent.DISPOSED, message, data, effect="snapshot" if left else "close")


def file_dead_lettered(pickup: Pickup, place: str) -> Fact:
    message = f"moved to {place}: {pickup.error}"
    return Fact(pickup, FileEvent.DEAD_LETTERED, message, {"error": pickup.error}, "error", "close")


def file_retained(pickup: Pickup, holder: str, hashes: Sequence[str], purpose: str) -> Fact:
    data = {"holder": holder, "hashes": hashes, "purpose": purpose}
    return Fact(pickup, FileEvent.RETAINED, f"a copy is retained: ferrybus fetch {pickup.id}", data)


def file_kept(file: Remembered, message: str) -> Fact:
    return Fact(file, FileEvent.KEPT, message, _remember(file), effect="snapshot")


def file_recognised(file: Remembered, message: str) -> Fact:
    return Fact(file, FileEvent.RECOGNISED, message, _remember(file), effect="snapshot")


def file_rechecked(file: Remembered, message: str, *, stays: bool) -> Fact:
    data = _remember(file._replace(recheck=None)) if stays else {}
    return Fact(file, FileEvent.RECHECKED, message, data, effect="snapshot" if stays else "close")


def file_vanished(file: Pickup | Remembered, message: str) -> Fact:
    """Its stream stays open, since it may come back."""
    if isinstance(file, Pickup):
        return Fact(file, FileEvent.VANISHED, message)
    return Fact(file, FileEvent.VANISHED, message, _remember(file), effect="snapshot")


def file_forgotten(
    file: Pickup | Remembered, message: str, level: Level = "info", ruling: Ruling | None = None
) -> Fact:
    return Fact(file, FileEvent.FORGOTTEN, message, ruling._asdict() if ruling else {}, level, "close")


def _remember(file: Remembered) -> dict[str, Any]:
    return {"remember": file._asdict()}


def apply(pickup: Pickup, event: Event) -> None:
    data = event.data
    match event.type:
        case FileEvent.CLAIMING:
            pickup.claim_attempts.append(data["attempt"])
            pickup.vanished = None
        case FileEvent.CLAIMED | FileEvent.ARCHIVING:
            pickup.claim, pickup.archive, pickup.vanished = data["claim"], data["archive"], None
        case FileEvent.RETAINED:
            pickup.retained.add(data["purpose"])
        case FileEvent.VANISHED:
            pickup.vanished, pickup.error = event.time, ""
