"""The events by which runs tell the matcher what they have sent and fetched. None of them changes a pickup."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from ferrybus.bus.event_types import FileEvent, ReplyEvent
from ferrybus.foundation.text import count
from ferrybus.transfer.record.fact import Fact
from ferrybus.transfer.record.provenance import provenance
from ferrybus.transfer.record.state import Delivery, Pickup

Verdict = Literal["pending", "accepted", "unclear", "refused"]
SEVERITY: dict[Verdict, int] = {"pending": 0, "accepted": 1, "unclear": 2, "refused": 3}


class Question(NamedTuple):
    """What one delivery awaits. It is fixed when that is staged, so a later edit leaves no file without its end."""

    fetcher: str
    route: str
    member: str  # of the destination's group
    key_name: str
    key: str
    within: float
    remember: float


class Answer(NamedTuple):
    """A reply, as the settings of one transfer or route read it."""

    transfer: str
    route: str
    routes: Sequence[str]  # all of that transfer's
    key_name: str
    key: str  # empty if it has none
    verdict: Verdict
    says: str
    is_ranked: bool  # by `order_by`, and not by the time of its file
    rank: int | None


class Reply(NamedTuple):
    """A fetched file, or one of the parts that its steps have made."""

    sha256: str
    answers: Sequence[Answer]


def reply_received(pickup: Pickup, replies: Sequence[Reply]) -> Fact:
    first = replies[0].answers[0]
    about = f"{first.key_name}={first.key}" if first.key else f"no {first.key_name}"
    message = f"it holds {count(len(replies), 'answer')}" if replies[1:] else f"it is a reply, with {about}"
    data = {
        "replies": [
            {"sha256": each.sha256, "answers": [answer._asdict() for answer in each.answers]}
            for each in replies
        ],
        "modified_ns": pickup.first_modified_ns or pickup.version.modified_ns,
        "provenance": provenance(pickup),
    }
    return Fact(pickup, ReplyEvent.RECEIVED, message, data)


def consequences(fact: Fact) -> Iterator[Fact]:
    """What a fact means for deliveries that await a reply. They are committed together."""
    pickup, data = fact.file, fact.data
    if not isinstance(pickup, Pickup):
        return
    decision = data.get("decision") if fact.type == FileEvent.RESOLVED else None
    if fact.type == FileEvent.STAGED and "question" in data:
        # Now, as the reply may be fetched before a kill lets the delivery be recorded.
        about = {"of": data["delivery"], "question": data["question"]}
        yield Fact(pickup, ReplyEvent.EXPECTED, "a reply that comes from now on may be for it", about)
    elif fact.type == FileEvent.DELIVERED or decision == "delivered":
        for each, question in _asking([pickup.deliveries[data["delivery"]]]):
            message = f"awaits a reply from {question.fetcher}, with {question.key_name}={question.key}"
            about = {
                "of": each.key,
                "question": question._asdict(),
                "provenance": provenance(pickup, each.key),
            }
            yield Fact(pickup, ReplyEvent.AWAITED, message, about)
    elif fact.type == FileEvent.WITHDRAWN or decision == "discard":
        yield from _called_off(pickup, [pickup.deliveries[data["delivery"]]])
    elif fact.type == FileEvent.SET_ASIDE or (fact.type, data.get("decision")) == (
        FileEvent.RELEASED,
        "delivered",
    ):
        yield from _called_off(pickup, [each for each in pickup.deliveries.values() if not each.done])


def _called_off(pickup: Pickup, deliveries: Sequence[Delivery]) -> Iterator[Fact]:
    for each, question in _asking(deliveries):
        about = {"of": each.key, "question": question._asdict()}
        yield Fact(pickup, ReplyEvent.CALLED_OFF, "no reply is expected to that attempt", about)


def _asking(deliveries: Sequence[Delivery]) -> Iterator[tuple[Delivery, Question]]:
    for each in deliveries:
        if each.staged and each.staged.question:
            yield each, Question(**each.staged.question)
