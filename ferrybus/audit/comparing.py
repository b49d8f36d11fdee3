"""Holding the trail and the log against each other. Each record was committed with its event, so both must have it."""

import hashlib
import json
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from ferrybus.bus.store import LogStore
from ferrybus.bus.trail.records import PROVENANCE, entry_for

CleanedUpTo = Callable[[], Awaitable[int]]
"""Gives the last position that the log cleaner may have removed."""

# For an event from before there was a trail, the record took these from the file's other events.
_GATHERED = frozenset(("sender", "receiver", "name", "path", "size", "sha256", "source_sha256"))


@dataclass
class Comparison:
    _unmatched: dict[bytes, int]  # the positions of the events that need a record, by digest
    _written: int  # the last record from before the log was read
    _cleaned_up_to: int
    _first_matched: int | None = None
    _last_matched: int = 0

    @classmethod
    async def start(cls, log: LogStore, cleaned_up_to: CleanedUpTo) -> Self:
        """Before the records are read. In this order, what others write or clean meanwhile is not missed."""
        written, events = (await log.trail.head()).number, dict[bytes, int]()
        async for event in log.read_all():
            if entry := entry_for(event):
                events[_digest(json.loads(entry.text), is_whole=PROVENANCE in event.data)] = event.position
        return cls(events, written, await cleaned_up_to())

    def is_lost(self, number: int, content: Mapping[str, Any]) -> bool:
        """Whether the log lacks this record's event, and should have it. It takes each record, in their order."""
        for is_whole in (True, False):
            if position := self._unmatched.pop(_digest(content, is_whole=is_whole), None):
                self._first_matched, self._last_matched = self._first_matched or position, position
                return False
        return number <= self._written and self._last_matched >= self._cleaned_up_to

    def unrecorded(self, *, some_expired: bool) -> Iterator[int]:
        """The positions of the events that had no record. An event can outlast the oldest records."""
        start = self._first_matched if some_expired else 0
        return (each for each in self._unmatched.values() if start is not None and each > start)


def _digest(content: Mapping[str, Any], *, is_whole: bool) -> bytes:
    data = {key: each for key, each in content["data"].items() if is_whole or key not in _GATHERED}
    message = str(content.get("message")).encode(errors="backslashreplace").decode()  # as SQLite keeps it
    text = json.dumps({**content, "message": message, "data": data}, sort_keys=True)
    return hashlib.sha256(text.encode()).digest()[:16]
