"""How a file stands, and what a person can decide about it: the words of `status`, the console, its API and mail."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from ferrybus.bus.events import Event
from ferrybus.endpoints.closures import Closure, in_words
from ferrybus.foundation.text import count
from ferrybus.foundation.users import folded
from ferrybus.transfer.record.approval import Approval, Request
from ferrybus.transfer.record.state import Delivery, Pickup, Remembered, ending_of
from ferrybus.transfer.replies.standing import state_of

Decision = Literal["delivered", "resend", "discard", "release", "drop"]
Settlement = Literal["accepted", "refused", "dismiss"]  # of a trouble with a reply


class Choice(NamedTuple):
    decision: Decision | Settlement
    meaning: str


@dataclass(frozen=True)
class Description:
    state: str
    outcome: str  # goes on from "It"
    advice: str = ""  # what happens next
    cause: str = ""
    choices: Sequence[Choice] = ()
    member_choices: Mapping[str, Sequence[Choice]] = field(
        default_factory=dict
    )  # by route, or member of a group
    by_route: bool = False
    awaits_run: bool = False
    request: Request | None = None  # for approval, while that is not met
    approvals: Sequence[Approval] = ()  # that it has so far

    @property
    def verdict(self) -> str:
        return f"It {self.outcome}."


_WORDS = {
    "pending": ("is on its way", "If no run is at work, the next one finishes it."),
    "waiting": ("waits for a connection, and has not gone", "It goes with the first run after that opens."),
    "delivered": ("was delivered", ""),
    "failed": ("has not gone", "The next run tries again."),
    "in_doubt": (
        "may or may not have arrived",
        "It is not sent again by itself. Ask the receiver, then decide.",
    ),
    "held": ("is held back, and has not gone", "It waits until someone decides."),
    "awaiting_approval": ("waits for approval, and has not gone", ""),
    "declined": (
        "was declined, and is not sent",
        "It stays in the source. A corrected file can take its place.",
    ),
    "blocked": ("has not gone: another file has its name there", "It goes once that file is gone."),
    "skipped": ("was not sent: the destination has it already, or there was nothing to send", ""),
    "discarded": ("was set aside, and is not sent", ""),
    "partial": ("has made only some of its deliveries", "Someone gave the rest up."),
    "abandoned": ("did not go: it was gone or replaced before it could be sent", ""),
    "dead_lettered": ("did not go, and is in the dead-letter queue", ""),
    "baseline": ("was not sent: it was there at the start, and was recorded as sent", ""),
    "rejected": ("was rejected, and did not go", "Correct it, and put it in the source again."),
    "requeued": (
        "is to be sent after all",
        "The next run takes it up as a new file, if it is still in the source.",
    ),
    "awaiting_reply": ("was delivered, and waits for its reply", ""),
    "accepted": ("was delivered and accepted", ""),
    "refused": ("was delivered, but the receiver has refused it", ""),
    "overdue": ("was delivered, but its reply is overdue", "A late reply still counts. Or ask the receiver."),
    "unclear": (
        "was delivered, but its reply neither accepts nor refuses it",
        "Ask the receiver, then decide.",
    ),
    "unmatched": ("is a reply, but not to any file that is known to be sent", "Find out what it answers."),
    "unknown": ("has an unknown end", "The log was cleaned of it while this console was not running."),
}
_AWAITING_A_RUN = ("pending", "failed", "blocked", "requeued")
_HELD_AS = {
    "partial": "is held back: a part of it was taken before it was finished",
    "unknown": "is held back, and may have gone before",
}
_ON_DOUBT = (
    Choice("delivered", "The receiver has it"),
    Choice("resend", "The receiver does not have it, so send it again"),
    Choice("discard", "Do not send it"),
)
_ON_HOLD = (
    Choice("release", "Send it all the same"),
    Choice("drop", "Delete or archive it unsent, as 'after' says"),
    Choice("discard", "Leave it in the source, unsent"),
)
_ON_NO_ANSWER = (
    Choice("accepted", "The receiver says that it has accepted it"),
    Choice("refused", "The receiver says that it has refused it, or does not have it"),
)
# These share none with those above, so a word on an overdue file cannot hide a refusal that has just come.
_ON_BAD_NEWS = (Choice("dismiss", "It has been dealt with"),)
_SET_ASIDE = (Choice("discard", "Stop trying, and leave it in the source"),)


def describe(state: str, cause: str = "", arrivals: Sequence[str] = (), deliveries: int = 0) -> Description:
    """`arrivals` has the receiver of each of its `deliveries` that went, or an empty text for one without a name."""
    outcome, advice = _WORDS[state]
    if state == "delivered" and (places := sorted(set(arrivals) - {""})):
        outcome += f" to {len(places):,} systems" if len(places) > 3 else f" to {', '.join(places)}"
    elif state != "delivered" and 0 < len(arrivals) < deliveries:
        rest = "Others may or may not have arrived" if state == "in_doubt" else "The rest have not gone"
        outcome = f"has made {len(arrivals):,} of its {deliveries:,} deliveries. {rest}"
    return Description(state, outcome, advice, cause, awaits_run=state in _AWAITING_A_RUN)


def describe_open(file: Pickup | Remembered) -> Description | None:
    """None if nothing is to be done about it: it is through or out of sight, or its bundle speaks for it."""
    if isinstance(file, Remembered):
        if file.why != "set_aside" or file.vanished:
            return None
        if file.ending == "declined":
            return describe("declined")
        if file.ending:
            return replace(describe(file.ending), advice="It was then set aside, and stays in the source.")
        choices = [Choice("resend", "Send it after all")]
        return replace(describe("discarded"), advice="It stays in the source.", choices=choices)
    if file.vanished or (file.bundled_in and not file.complete):
        return None
    state, cause = _state_of(file)
    arrivals = [_receiver(each) for each in file.deliveries.values() if each.state == "delivered"]
    told = describe(state, cause, arrivals, len(file.deliveries))
    if file.request and file.missing_approvals:
        told = replace(told, request=file.request, approvals=file.request.given(file.approvals))
        if state == "awaiting_approval":
            return replace(told, advice=_who_must_approve(file.request, told.approvals))
    if state == "held":
        return replace(
            told, outcome=next(filter(None, map(_HELD_AS.get, file.holds)), told.outcome), choices=_ON_HOLD
        )
    if file.complete and file.error:
        outcome = f"{told.outcome}, but its source has not been cleared away"
        advice = "It is not sent again. The next run tries to clear the source away."
        return Description("failed", outcome, advice, file.error, _SET_ASIDE, awaits_run=True)
    if file.complete and file.waits_for:
        advice = "It is not sent again. Its source is cleared away once that opens."
        return replace(told, cause=_waits_for(file), advice=advice)
    if file.complete:
        return replace(
            told, advice="If no run is at work, the next one deals with its source.", awaits_run=True
        )
    return told if state in ("pending", "waiting") else _with_choices(told, file)


def describe_reply(trouble: Event) -> Description:
    """For the last event of a reply's open stream."""
    told = describe(state_of(trouble), trouble.data["reason"])
    if told.state == "refused":
        told = replace(told, advice="It is not sent again by itself.")
    return replace(told, choices=_ON_NO_ANSWER if told.state in ("overdue", "unclear") else _ON_BAD_NEWS)


def _state_of(pickup: Pickup) -> tuple[str, str]:
    """With its cause."""
    if members := {each.member: each.reason for each in pickup.in_doubt if each.member}:
        return "in_doubt", "; ".join([*map(": ".join, members.items()), *filter(None, [pickup.error])])
    if pickup.in_doubt:
        return "in_doubt", pickup.in_doubt[0].reason
    if pickup.holds:
        return "held", pickup.held
    if pickup.request and pickup.missing_approvals:
        return "awaiting_approval", pickup.request.why
    if pickup.complete:
        return ending_of(pickup), pickup.rejected or pickup.declined
    if pickup.waits_for:
        return "waiting", _waits_for(pickup)
    blocked = next((each.in_the_way for each in pickup.deliveries.values() if each.in_the_way), None)
    if blocked and pickup.failed_at != pickup.last_seen:
        return "blocked", blocked["why"]
    return "failed" if pickup.error else "pending", pickup.error


def _waits_for(pickup: Pickup) -> str:
    closures = (Closure(name, why, None) for name, why in pickup.waits_for.items())
    return f"at its last try, {in_words(closures, 'was')}"


def _who_must_approve(request: Request, approvals: Sequence[Approval]) -> str:
    names = [each.by for each in approvals]
    needs = []
    for rule, number in request.shortfalls(approvals):
        others = [each for each in rule.by if folded(each) not in map(folded, names)]
        whose = f" from {', '.join(others)}" if others else ""
        needs.append(count(number, "more approval" if names else "approval") + whose)
    return (f"Approved by {', '.join(names)}. " if names else "") + f"It needs {', and '.join(needs)}."


def _with_choices(told: Description, pickup: Pickup) -> Description:
    """A receiver that may have the file is asked about it, even if the fault is another than doubt."""
    due = [each for each in pickup.deliveries.values() if not each.done]
    unclear = {each.member for each in due if each.state == "in_doubt" or (each.unsettled and pickup.error)}
    by_route = any(each.is_routed for each in due)
    give_up = (Choice("discard", f"Stop trying this {'route' if by_route else 'member'}"),)
    members = {each.member: _ON_DOUBT if each.member in unclear else give_up for each in due if each.member}
    if members:
        return replace(told, choices=() if unclear else _SET_ASIDE, member_choices=members, by_route=by_route)
    return replace(told, choices=_ON_DOUBT if unclear else _SET_ASIDE)


def _receiver(delivery: Delivery) -> str:
    endpoint = delivery.staged.endpoint if delivery.staged else {}
    return delivery.member or endpoint.get("connection") or ""
