"""Checking the trail's chain, and holding it against checkpoints and the log."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from ferrybus.audit.comparing import CleanedUpTo, Comparison
from ferrybus.bus.store import LogStore
from ferrybus.bus.trail.records import FIRST_HASH, Record, chained, entry_of
from ferrybus.bus.trail.table import Head
from ferrybus.foundation import clock
from ferrybus.foundation.text import first_few, rough_duration

EXPIRED, RESTORED = "audit.expired", "state.restored"
_MOST_VIOLATIONS = 100
_MOST_LISTED = 10


class Checkpoint(NamedTuple):
    name: str  # for messages
    log: str
    time: str
    number: int
    hash: str
    first: int  # the oldest record that the trail had
    keep: float  # seconds

    @classmethod
    def of(cls, name: str, content: Mapping[str, Any]) -> "Checkpoint":
        return cls(name, *(content[key] for key in cls._fields[1:]))


@dataclass
class Findings:
    records: int = 0
    since: str | None = None  # the time of the first
    checkpoints: int = 0
    vouched_for: int = 0  # the last record that one of them matches
    violations: list[str] = field(default_factory=list)

    def complain(self, text: str) -> None:
        if len(self.violations) < _MOST_VIOLATIONS:
            self.violations.append(f"audit trail: {text}")


def content_of(record: Record) -> dict[str, Any] | None:
    """None if its text is no record, or the columns beside it say something else."""
    try:
        content: dict[str, Any] = json.loads(record.entry.text)
        return content if entry_of(content, record.entry.text) == record.entry and content["type"] else None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None


def follows(previous_hash: object, record: Record) -> bool:
    text = record.entry.text
    return isinstance(text, str) and record.hash == chained(str(previous_hash), text)


async def check_trail(
    log: LogStore,
    checkpoints: Sequence[Checkpoint] = (),
    *,
    after: Head | None = None,
    cleaned_up_to: CleanedUpTo | None = None,
) -> Findings:
    """With `after`, only what has been added since. With `cleaned_up_to`, also the log. Others may write meanwhile."""
    while True:
        oldest = await log.trail.first()
        comparison = await Comparison.start(log, cleaned_up_to) if cleaned_up_to and log.has_trail else None
        findings = await _check(log, checkpoints, after, comparison)
        if not findings.violations or oldest == await log.trail.first():  # else records expired under us
            return findings


async def _check(
    log: LogStore, checkpoints: Sequence[Checkpoint], after: Head | None, comparison: Comparison | None
) -> Findings:
    findings, head = Findings(checkpoints=len(checkpoints)), await log.trail.head()
    last, first = after or Head(0, FIRST_HASH), None
    hashes: dict[int, str | None] = dict.fromkeys(each.number for each in checkpoints)
    hashes[head.number] = None
    hashes[last.number] = last.hash
    expired, restores = list[Head](), list[tuple[int, dict[str, Any]]]()
    lost = list[int]()
    if (oldest := await log.trail.first()) and oldest.number < 1:
        findings.complain(f"record {oldest.number} has been added")
    async for record in log.trail.records(last.number):
        content, is_next = content_of(record), record.number == last.number + 1
        if not is_next and (first or after):
            findings.complain(_missing(last.number + 1, record.number - 1))
        if content is None or (is_next and not follows(last.hash, record)):
            findings.complain(f"record {record.number} has been changed, or moved there")
        elif content["type"] == EXPIRED:
            expired.append(Head(content["data"].get("up_to"), content["data"].get("hash")))
        elif content["type"] == RESTORED:
            restores.append((record.number, content))
        if content and comparison and comparison.is_lost(record.number, content):
            lost.append(record.number)
        if record.number in hashes:
            hashes[record.number] = record.hash
        first, last = first or record, Head(record.number, record.hash)
        findings.records += 1
    if first and first.number > 1 and not after:
        if (anchor := next((each for each in expired if each.number == first.number - 1), None)) is None:
            start = max((each.number for each in expired if each.number < first.number), default=0) + 1
            findings.complain(_missing(start, first.number - 1))
        elif not follows(anchor.hash, first):
            findings.complain(f"record {first.number} has been changed, or moved there")
    if last.number < head.number:
        findings.complain(f"its end is cut off: {_missing(last.number + 1, head.number)}")
    elif hashes[head.number] != head.hash or last.number > (await log.trail.head()).number:
        findings.complain(f"it does not end as it was written, with record {head.number}")
    if comparison and not findings.violations:  # which would explain it
        if unrecorded := list(comparison.unrecorded(some_expired=bool(first and first.number > 1))):
            findings.complain(f"it has no record that fits the log's {_listed('event', unrecorded)}")
        if lost:
            findings.complain(f"the log has no event that fits {_listed('record', lost)}")
    findings.since = first and first.entry.time
    for checkpoint in sorted(checkpoints, key=lambda each: each.time, reverse=True):
        if objection := _objection(checkpoint, log.log_id, first, last, hashes[checkpoint.number]):
            findings.complain(f"{checkpoint.name} {objection}{_restored_since(checkpoint, restores)}")
        elif hashes[checkpoint.number]:
            findings.vouched_for = max(findings.vouched_for, checkpoint.number)
    return findings


def _objection(
    checkpoint: Checkpoint, log_id: str, first: Record | None, last: Head, hash: str | None
) -> str:
    if checkpoint.log != log_id:
        return f"is of the log {checkpoint.log}, and this is {log_id}"
    if checkpoint.number > last.number:
        return f"shows that the end is cut off: {_missing(last.number + 1, checkpoint.number)}"
    if first and first.number > checkpoint.first:
        # Expiry leaves one record that is past its age, as proof that all before it were.
        # If that one came after the checkpoint, it cannot be the older of the two, whatever it says.
        time = max(str(first.entry.time), checkpoint.time if checkpoint.number < first.number else "")
        limit = clock.now() + clock.TOLERANCE - timedelta(seconds=checkpoint.keep)
        if time > clock.timestamp(limit):
            kept = rough_duration(checkpoint.keep)
            return (
                f"says that records are kept for {kept}, but those before {first.number} were removed sooner"
            )
        if checkpoint.number < first.number:
            return ""
    if hash != checkpoint.hash:
        return f"shows that the trail has been rewritten at or before record {checkpoint.number}"
    return ""


def _restored_since(checkpoint: Checkpoint, restores: Sequence[tuple[int, dict[str, Any]]]) -> str:
    for number, restore in restores:
        if number <= checkpoint.number and restore["time"] > checkpoint.time:
            day = f"{datetime.fromisoformat(restore['time']).astimezone():%Y-%m-%d}"
            return f". Record {number} says that {restore['data'].get('by')} restored a backup on {day}"
    return ""


def _listed(noun: str, numbers: Sequence[int]) -> str:
    return f"{noun}{'s' if numbers[1:] else ''} {first_few(numbers, _MOST_LISTED)}"


def _missing(first: int, last: int) -> str:
    return f"record {first} is missing" if first == last else f"records {first} to {last} are missing"
