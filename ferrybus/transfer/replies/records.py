"""What the matcher remembers, and what it reads from the events of runs.

It is kept in marks, which outlast the log cleaner, and of which only those for one key are ever read together:

    replies/key/KEY/FILE/TAG    a `Wait`
    replies/due/TIME/KEY/...    when a wait is overdue, in order of time
    replies/heard/ID            a reply that has been matched, so that it counts once
    reply/TRANSFER/awaited      how many of a transfer's deliveries wait, and are not yet overdue
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from pydantic import ConfigDict, TypeAdapter

from ferrybus.bus.event_types import ReplyEvent
from ferrybus.bus.events import Event
from ferrybus.transfer.record.reply_events import Answer, Question, Verdict
from ferrybus.transfer.replies.standing import Subject

WAITS, DUE, HEARD = "replies/key/", "replies/due/", "replies/heard/"


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


def folder_of_key(key: str) -> str:
    return f"{WAITS}{digest(key)}/"


def subject_of(event: Event, tag: str) -> Subject:
    headers = {
        key: event.headers[key] for key in ("transfer", "member", "file", "pickup") if key in event.headers
    }
    facts = {key: event.data[key] for key in ("name", "source_name", "size", "sha256")}
    provenance = event.data.get("provenance", {})
    facts |= {key: provenance[key] for key in facts.keys() & provenance.keys()}
    return Subject(str(event.stream).split("/")[1], tag, headers, facts, provenance)


class Heard(NamedTuple):
    """One reply, with the file that brought it."""

    file: Subject
    sha256: str
    answers: Sequence[Answer]
    modified_ns: int | None
    position: int

    @classmethod
    def all_in(cls, event: Event) -> list[Self]:
        modified_ns = event.data["modified_ns"]
        return [
            cls(
                subject_of(event, digest(each)[:8]),
                each["sha256"],
                [Answer(**answer) for answer in each["answers"]],
                modified_ns,
                event.position,
            )
            for each in event.data["replies"]
        ]

    @classmethod
    def from_plain(cls, plain: Sequence[Any]) -> Self:
        file, sha256, answers, *rest = plain
        return cls(Subject(*file), sha256, [Answer(*each) for each in answers], *rest)

    @property
    def mark(self) -> str:
        """The same for each try at one file, and for the same file fetched again."""
        which = self.file.headers["pickup"] if self.modified_ns is None else self.modified_ns
        return HEARD + digest(self.file.headers.get("member"), self.file.tag, which)


class Ruled(NamedTuple):
    """The reply that counts."""

    verdict: Verdict
    is_ranked: bool
    rank: int | None
    files: int  # that it answered at once
    by_file: str  # the id of the file that brought it


@dataclass
class Wait:
    """One delivery's, from when it is staged until it is forgotten."""

    file: Subject
    delivery: str
    question: Question
    staged_at: int  # a position. No earlier reply can be to this file
    expires: float
    phase: Literal["staged", "waiting", "overdue", "answered"] = "staged"
    due: float = 0
    ruled: Ruled | None = None
    was_refused: bool = False  # by any reply, whether or not that still counts
    is_given_up: bool = False  # a person has said that the receiver refused it
    answered_at: int = 0  # the position of its first answer
    seen: list[str] = field(default_factory=list)  # the fingerprints of its latest replies
    early: list[Heard] = field(default_factory=list)  # replies that came before its delivery was recorded

    @classmethod
    def named_by(cls, event: Event) -> Self:
        delivery, question = event.data["of"], Question(**event.data["question"])
        tag = delivery if delivery.replace(".", "").isdigit() else digest(delivery)[:8]
        expires = event.time.timestamp() + question.within + question.remember
        return cls(subject_of(event, tag), delivery, question, event.position, expires)

    @classmethod
    def from_mark(cls, mark: Mapping[str, Any]) -> Self:
        wait = cls(**mark)
        wait.file, wait.question = Subject(*mark["file"]), Question(*mark["question"])
        wait.ruled, wait.seen = mark["ruled"] and Ruled(*mark["ruled"]), list(mark["seen"])
        wait.early = [Heard.from_plain(each) for each in mark["early"]]
        return wait

    def as_mark(self) -> dict[str, Any]:
        return dict(vars(self))

    @property
    def mark(self) -> str:
        return folder_of_key(self.question.key) + self.file.id

    @property
    def due_mark(self) -> str:
        return f"{DUE}{int(self.due):012}/{self.mark.removeprefix(WAITS)}"


def is_well_formed(event: Event) -> bool:
    """For one from a gateway. If the matcher tripped over it, no transfer's replies would be matched."""
    strict = ConfigDict(allow_inf_nan=False)
    try:
        if not isinstance(event.data.get("provenance", {}), dict):
            return False
        if event.type == ReplyEvent.RECEIVED:
            all_heard = Heard.all_in(event)
            kept = [(each.sha256, each.modified_ns, list(each.answers)) for each in all_heard]
            shape = TypeAdapter(list[tuple[str, int | None, list[Answer]]], config=strict)
            return shape.validate_python(kept) == kept and all(each.answers for each in all_heard)
        question = Wait.named_by(event).question
        is_timely = 0 < question.within < 10**10 and 0 < question.remember < 10**10
        return is_timely and TypeAdapter(Question, config=strict).validate_python(question) == question
    except (KeyError, TypeError, ValueError, AttributeError, IndexError):
        return False
