"""What needs a person's attention, from the open streams alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from ferrybus.bus.store import LogStore
from ferrybus.transfer.ledger import Ledger, transfers_with_open_streams
from ferrybus.transfer.retries import retry_time
from ferrybus.transfer.state import Pickup

State = Literal["in_doubt", "held", "failed", "skipped", "waiting", "unfinished", "set_aside"]


@dataclass(frozen=True)
class Concern:
    transfer: str
    state: State
    detail: str
    advice: str
    id: str | None = None  # of the pickup; None if it concerns the whole transfer
    name: str | None = None
    since: datetime | None = None
    failures: int = 0
    retry_at: datetime | None = None

    @property
    def is_fault(self) -> bool:
        return self.state in ("in_doubt", "held", "failed")


async def find_concerns(log: LogStore) -> list[Concern]:
    concerns: list[Concern] = []
    async for transfer_id in transfers_with_open_streams(log):
        concerns += concerns_in(transfer_id, await Ledger.load(log, transfer_id))
    return sorted(concerns, key=lambda each: not each.is_fault)


def concerns_in(transfer: str, ledger: Ledger) -> Iterator[Concern]:
    if trouble := ledger.trouble:
        yield Concern(
            transfer, "failed", trouble.data["error"], "The next run tries again.", since=trouble.time
        )
    if waiting := ledger.waiting:
        advice = "Each goes once its marker is written."
        yield Concern(transfer, "waiting", waiting.message, advice, since=waiting.time)
    for pickup in ledger.pickups.values():
        if not (pickup.vanished or (pickup.bundled_in and not pickup.complete)):  # its bundle speaks for it
            state, detail, advice = _describe(pickup)
            facts = (pickup.id, pickup.name, pickup.failed_at, pickup.failures, retry_time(pickup))
            yield Concern(transfer, state, detail, advice, *facts)
    for file in ledger.remembered.values():
        if file.why == "set_aside" and not file.vanished:
            advice = f"To send it after all: ferrybus resolve {file.id} --resend"
            yield Concern(
                transfer, "set_aside", "it lies in the source, and is not sent", advice, file.id, file.name
            )


def _describe(pickup: Pickup) -> tuple[State, str, str]:
    resolve = f"ferrybus resolve {pickup.id}"
    if members := {each.member: each.reason for each in pickup.in_doubt if each.member}:
        detail = "; ".join(
            [*(f"{name}: {why}" for name, why in members.items()), *filter(None, [pickup.error])]
        )
        return "in_doubt", detail, f"Ask each, then: {resolve} --member NAME --delivered|--resend|--discard"
    if pickup.in_doubt:
        return (
            "in_doubt",
            pickup.in_doubt[0].reason,
            f"Ask the receiver, then: {resolve} --delivered|--resend|--discard",
        )
    if pickup.held:
        return (
            "held",
            pickup.held,
            f"ferrybus release {pickup.id} sends it; drop clears it away unsent; resolve --discard leaves it",
        )
    if blocked := next((each.in_the_way for each in pickup.deliveries.values() if each.in_the_way), None):
        return (
            "skipped",
            blocked["why"],
            f"It goes once that file is gone. To set it aside: {resolve} --discard",
        )
    if pickup.error:
        give_up = "To leave the source where it is" if pickup.complete else "To set it aside"
        if not pickup.complete and any(each.member for each in pickup.deliveries.values()):
            give_up, resolve = "To give up one member", f"{resolve} --member NAME"
        return "failed", pickup.error, f"The next run tries again. {give_up}: {resolve} --discard"
    detail = "delivered; the source is yet to be cleared away" if pickup.complete else "on its way"
    return "unfinished", detail, "If no run is at work, the next one finishes it."
