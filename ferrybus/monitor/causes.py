"""Telling a repeat from news, and the monitor's own doings from both."""

import hashlib
import posixpath
import re
from typing import NamedTuple

from ferrybus.bus.event_types import EXTERNAL_TYPE, FileEvent, ReplyEvent
from ferrybus.bus.events import Event
from ferrybus.bus.wire import FORWARDED_TYPE, OUTSIDE_TYPES
from ferrybus.foundation.text import printable

URGENT = frozenset({ReplyEvent.REFUSED, FileEvent.IN_DOUBT, FileEvent.HELD})
MISSING = FileEvent.MISSING  # news each time, and no sign that its transfer is failing
_OWN_NOUNS = ("mail.", "monitor.")
# What one lasting fault writes again and again.
_RECURRING = frozenset(
    {
        "addin.failing",
        "addin.set_aside",
        FileEvent.BLOCKED,
        FileEvent.FAILED,
        FileEvent.POSTPONED,
        FileEvent.RETRYING,
        FileEvent.TIME_NOT_SET,
        "folder.failed",
        "folder.foreign_files",
        "input.failing",
        "input.rejected",
        "marker.awaited",
        "run.failed",
        "run.interrupted",
        "run.stopped",
        "source.empty",
        "step.failed",
        "task.failed",
        "task.message",
        "task.retrying",
        "transfer.failing",
        "worker.died",
    }
)
_VARYING = re.compile(r"[\d/\\]|\w\.\w")  # in a word that is a number, a path or a file's name
_OWN_LINE = re.compile(r"(?:info|warning|error): (?:mail|monitor)\b")


class Part(NamedTuple):
    """The part of ferrybus that an event is about."""

    kind: str  # transfer, addin, input or routine
    id: str
    name: str


def is_engines(event: Event) -> bool:
    return event.type != EXTERNAL_TYPE and event.type not in OUTSIDE_TYPES


def is_about_mail(event: Event) -> bool:
    """Such an event is never mailed, however it comes round again. Else mail trouble would feed on itself."""
    if event.type == EXTERNAL_TYPE:  # what `serve` prints, in the system's journal
        return "ferrybus" in event.source and bool(_OWN_LINE.match(event.message))
    if event.type == "addin.set_aside":
        return is_about_mail(Event.from_json(event.data["event"]))
    original = event.data.get("type") if event.type == FORWARDED_TYPE else event.type
    return str(original).startswith(_OWN_NOUNS)


def part_of(event: Event) -> Part | None:
    for kind in ("transfer", "addin", "input") if is_engines(event) else ():
        if name := event.headers.get(kind):
            # A transfer's streams go by its id, which need not be its name.
            stream = event.stream or ""
            # Each member of a source group fails and recovers by itself.
            label = f"{name}@{member}" if (member := event.headers.get("member")) else name
            return Part(
                kind, stream.split("/")[1] if stream.startswith((f"{kind}/", "reply/")) else label, label
            )
    if is_engines(event) and (name := event.headers.get("routine")):
        return Part("routine", name, name)
    return None


def cause_of(event: Event) -> str | None:
    """The same for all repeats of one failure, whichever file they are about. None for other events."""
    failed_run = event.type in ("run.finished", "routine.finished") and event.level != "info"
    if not (failed_run or event.type in _RECURRING) or (event.type, event.level) == ("task.message", "info"):
        return None
    text, name = "" if failed_run else without_file_name(event), posixpath.basename(file_of(event))
    stem = posixpath.splitext(name)[0]
    for spaced in (each for each in (file_of(event), name, stem) if " " in each.strip()):
        text = text.replace(spaced, "0")
    words = [word for word in text.split() if not (_VARYING.search(word) or word.strip("'\":,.()") == name)]
    # The file fails for the very reason that its step did.
    kind = FileEvent.FAILED if event.type == "step.failed" else event.type
    if kind.startswith("task."):  # shop17 is not shop18, although numbers count for nothing in the text
        words += [event.headers.get("task", ""), event.headers.get("member", "")]
    return hashlib.sha256(" ".join([kind, *words]).encode(errors="replace")).hexdigest()[:12]


def file_of(event: Event) -> str:
    return event.headers.get("file", "") if is_engines(event) else ""


def without_file_name(event: Event) -> str:
    name = file_of(event)
    return event.message.removeprefix(f"{printable(name)}: ") if name else event.message
