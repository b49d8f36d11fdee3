"""What needs a person's attention, from the open streams alone."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice
from typing import Literal, get_args

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogStore
from ferrybus.foundation.text import count
from ferrybus.transfer.actions.description import (
    Choice,
    Description,
    Settlement,
    describe_open,
    describe_reply,
)
from ferrybus.transfer.record.ledger import Ledger, transfers_with_open_streams
from ferrybus.transfer.replies.standing import Subject, awaited, troubles
from ferrybus.transfer.retries import retry_time

State = Literal[
    "refused",
    "overdue",
    "unclear",
    "unmatched",
    "awaiting_reply",
    "in_doubt",
    "held",
    "awaiting_approval",
    "failed",
    "skipped",
    "waiting",
    "unfinished",
    "set_aside",
]
# What `status` calls a file's state. Any other has nothing wrong, and waits for a run.
_STATES: dict[str, State] = {
    "refused": "refused",
    "overdue": "overdue",
    "unclear": "unclear",
    "unmatched": "unmatched",
    "in_doubt": "in_doubt",
    "held": "held",
    "awaiting_approval": "awaiting_approval",
    "failed": "failed",
    "blocked": "skipped",
    "waiting": "waiting",
    "discarded": "set_aside",
    "declined": "set_aside",
}
_MEMBERS_SHOWN = 5


@dataclass(frozen=True)
class Concern:
    transfer: str
    state: State
    detail: str
    advice: str  # a line for what happens next, and one for each command that decides otherwise
    id: str | None = None  # of the pickup; None if it concerns the whole transfer
    name: str | None = None
    since: datetime | None = None
    failures: int = 0
    retry_at: datetime | None = None
    verdict: str | None = None  # on a file, as its page has it
    open_for: tuple[str, ...] = ()  # the routes or members that lack the file, or have not accepted it
    missing_approvals: int = 0

    @property
    def is_fault(self) -> bool:
        return self.state in ("refused", "overdue", "unclear", "unmatched", "in_doubt", "held", "failed")


async def find_concerns(log: LogStore) -> list[Concern]:
    concerns: list[Concern] = []
    async for transfer_id in transfers_with_open_streams(log):
        concerns += concerns_in(transfer_id, await Ledger.load(log, transfer_id))
    concerns += [reply_concern(each) async for each in troubles(log)]
    for transfer_id, waiting in (await awaited(log)).items():
        detail = f"{count(waiting, 'delivered file')} without an answer so far"
        concerns.append(Concern(transfer_id, "awaiting_reply", detail, "None of them is overdue."))
    return sorted(concerns, key=lambda each: not each.is_fault)


def reply_concern(trouble: Event) -> Concern:
    about = Subject.of_trouble(trouble)
    concern = _concern(about.transfer_id, about.id, trouble.headers["file"], describe_reply(trouble))
    receiver = trouble.data.get("of", "").partition(":")[2]
    return replace(
        concern, id=trouble.headers["pickup"], since=trouble.time, open_for=(receiver,) if receiver else ()
    )


def concerns_in(transfer: str, ledger: Ledger) -> Iterator[Concern]:
    if trouble := ledger.trouble:
        yield Concern(
            transfer, "failed", trouble.data["error"], "The next run tries again.", since=trouble.time
        )
    if waiting := ledger.waiting:
        advice = "Each goes once it is ready."
        yield Concern(transfer, "waiting", waiting.message, advice, since=waiting.time)
    if closed := ledger.closed:
        advice = "What waits for that goes with the first run after it opens."
        yield Concern(transfer, "waiting", closed.message, advice, since=closed.time)
    for pickup in ledger.pickups.values():
        if told := describe_open(pickup):
            since = pickup.failed_at if told.state == "failed" else pickup.last_seen
            concern = _concern(transfer, pickup.id, pickup.name, told)
            if told.state == "failed" and not concern.open_for:
                concern = replace(concern, open_for=tuple(pickup.failed_routes))
            yield replace(concern, since=since, failures=pickup.failures, retry_at=retry_time(pickup))
    for file in ledger.remembered.values():
        if told := describe_open(file):
            yield replace(_concern(transfer, file.id, file.name, told), state="set_aside")


def _concern(transfer: str, id: str, name: str, told: Description) -> Concern:
    lines, kind = [told.advice], "route" if told.by_route else "member"
    for member, choices in islice(told.member_choices.items(), _MEMBERS_SHOWN):
        lines += [_command(id, each, f" --{kind} {shlex.quote(member)}") for each in choices]
    if (more := len(told.member_choices) - _MEMBERS_SHOWN) > 0:
        lines.append(f"The same goes for {count(more, f'more {kind}')}.")
    lines += [_command(id, each) for each in told.choices]
    if told.request:
        lines += [f"To {verb} it: ferrybus {verb} {id} --user NAME" for verb in ("approve", "decline")]
    state, detail = _STATES.get(told.state, "unfinished"), told.cause or told.verdict
    return Concern(
        transfer,
        state,
        detail,
        "\n".join(lines),
        id,
        name,
        verdict=told.verdict,
        open_for=tuple(told.member_choices),
        missing_approvals=told.request.missing(told.approvals) if told.request else 0,
    )


def _command(id: str, choice: Choice, member: str = "") -> str:
    if choice.decision in get_args(Settlement):
        return f"{choice.meaning}: ferrybus settle {id} --{choice.decision}"
    if choice.decision in ("release", "drop"):
        return f"{choice.meaning}: ferrybus {choice.decision} {id}"
    return f"{choice.meaning}: ferrybus resolve {id}{member} --{choice.decision}"
