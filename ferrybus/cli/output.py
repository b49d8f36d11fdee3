"""Lines for people and for programs."""

import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, TextIO

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import Event
from ferrybus.foundation.errors import FerrybusError, Problem, describe
from ferrybus.foundation.text import count, printable

_COLOURS = {"warning": "33", "error": "31"}

lost: list[FerrybusError] = []
"""Why standard output is incomplete, unless its reader left of its own accord."""


def say(text: str = "", level: str = "info") -> bool:
    """False once nobody reads any more, as after `| head`."""
    return _write(sys.stdout, text, level)


def complain(text: str, level: str = "info") -> None:
    _write(sys.stderr, text, level)


def write_bytes(content: bytes) -> bool:
    """For a document that is safe to show as it is. False once nobody reads any more."""
    try:
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    except OSError as error:
        _give_up(sys.stdout, error)
        return False
    return True


def say_json(value: Mapping[str, Any]) -> bool:
    return say(
        json.dumps(value, default=lambda item: item.isoformat() if isinstance(item, datetime) else str(item))
    )


def answer(facts: Mapping[str, Any], text: str, level: str = "info", *, as_json: bool) -> bool:
    """One line: the facts for a program, or the text for a person."""
    return say_json(facts) if as_json else say(text, level)


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def show_event(event: Event, *, as_json: bool) -> bool:
    if as_json:
        return say_json(event.as_json())
    time = local_time(event.time)
    origin = event.headers.get("transfer", event.source)
    return say(f"{time}  {event.level:7}  {event.type:16}  {origin}  {event.message}", event.level)


def subject_of(story: Sequence[Event]) -> Event:
    """An upload to a mailbox comes before any transfer knows the file."""
    return next((event for event in story if "transfer" in event.headers), story[0])


def show_story(story: Sequence[Event]) -> None:
    first = subject_of(story)
    name = printable(first.data["source_name"])
    if "transfer" in first.headers:
        say(f"{name}  (transfer {first.headers['transfer']}, id {first.headers.get('pickup', '-')})")
    else:
        say(f"{name}  (mailbox {first.headers['mailbox']})")
    for event in story:
        time = event.time.astimezone().strftime("%Y-%m-%d %H:%M:%S.%f")[:-3]
        say(f"  {time}  {event.type:15} {event.message.removeprefix(f'{name}: ')}", event.level)
    sent = [(each.data["name"], each.data["sha256"]) for each in story if each.type == FileEvent.DELIVERED]
    for output, sha256 in dict.fromkeys(sent):  # several routes may have got the same
        say(f"  SHA-256 of {output}: {sha256}")


def show_problems(problems: Iterable[Problem], *, as_json: bool) -> None:
    problems = list(problems)
    for problem in problems:
        if as_json:
            say_json({"file": problem.position.file, "line": problem.position.line, "error": problem.message})
        else:
            complain(str(problem), "error")
    complain(f"ferrybus: {count(len(problems), 'mistake')} in the configuration")


def _write(stream: TextIO, text: str, level: str) -> bool:
    line = printable(text)
    if level in _COLOURS and stream.isatty() and not os.environ.get("NO_COLOR"):
        line = f"\x1b[{_COLOURS[level]}m{line}\x1b[0m"
    try:
        print(line, file=stream)
    except OSError as error:
        _give_up(stream, error)
        return False
    return True


def _give_up(stream: TextIO, error: OSError) -> None:
    if stream is sys.stdout and not isinstance(error, BrokenPipeError):
        lost.append(FerrybusError(f"cannot write the output: {describe(error)}"))
    # A closed pipe or a full disk behind our output is no reason to break off a transfer.
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
