"""The events of one mail, gathered in bounded memory however many they are."""

from collections import Counter, deque
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import IntEnum
from itertools import islice

from ferrybus.bus.events import Event
from ferrybus.bus.filters import event_fields
from ferrybus.monitor.attachment import EventTable
from ferrybus.monitor.causes import URGENT, cause_of, file_of, part_of

MOST_ROWS = 2000  # in one mail, whatever `max_events` says; the rest goes in the next
LONGEST_MESSAGE = 32_768  # as in Windows' event log; the attachment has longer ones whole
FILES_COUNTED = 10_000  # in all the rows of one mail
_FILES_NAMED = 3
_MOST_CHARACTERS = 2**22
_LARGEST_ATTACHMENT = 4 * 2**20  # many servers refuse a mail of over 10 MB


class Rank(IntEnum):
    """Which events get the rows, when there are too few."""

    URGENT = 0
    NEWS = 1
    REPEAT = 2


@dataclass
class Row:
    """Events that say the same."""

    event: Event  # the first
    rank: Rank
    last_time: datetime
    types: Counter[str] = field(default_factory=Counter)
    names: list[str] = field(default_factory=list)  # of the first files
    files: set[int] = field(default_factory=set)
    has_more_files: bool = False  # than were counted

    @property
    def times(self) -> int:
        """`step.failed` and `file.failed` tell of one failure."""
        return max(self.types.values())


class Digest:
    def __init__(self, max_events: int) -> None:
        self.total = 0
        self.levels: Counter[str] = Counter()
        self.table = EventTable()
        self.is_shortened = False
        self._takes_all = not 0 < max_events <= MOST_ROWS
        self._limit = MOST_ROWS if self._takes_all else max_events
        self._latest = {rank: deque[tuple[int, Event]](maxlen=self._limit) for rank in Rank}
        self._rows: dict[Rank, dict[object, Row]] = {rank: {} for rank in Rank}
        self._characters = self._files = 0

    @property
    def is_full(self) -> bool:
        return (
            self.table.weight >= _LARGEST_ATTACHMENT
            or self._characters >= _MOST_CHARACTERS
            or (self._takes_all and self.total >= self._limit)
        )

    def add(self, event: Event, *, is_repeat: bool = False) -> None:
        self.total += 1
        self.levels[event.level] += 1
        self.table.add(event)
        rank = Rank.URGENT if event.type in URGENT else Rank.REPEAT if is_repeat else Rank.NEWS
        key = _likeness(event)
        if len(event.message) > LONGEST_MESSAGE:
            event, self.is_shortened = replace(event, message=event.message[:LONGEST_MESSAGE] + "…"), True
        latest = self._latest[rank]
        self._characters += _weight(event) - (_weight(latest[0][1]) if len(latest) == self._limit else 0)
        latest.append((self.total, event))
        self._count_in_row(event, rank, key)

    def events(self) -> list[Event]:
        """The latest that there is room for, in their order."""
        chosen = islice((each for rank in Rank for each in reversed(self._latest[rank])), self._limit)
        return [event for _, event in sorted(chosen, key=lambda pair: pair[0])]

    def rows(self) -> list[Row]:
        return [row for rank in Rank for row in self._rows[rank].values()][: self._limit]

    def _count_in_row(self, event: Event, rank: Rank, key: object) -> None:
        rows = self._rows[rank]
        if key not in rows:
            if len(rows) == self._limit:
                return
            rows[key] = Row(event, rank, event.time)
            self._characters += _weight(event)
        row = rows[key]
        row.types[event.type] += 1
        row.last_time = max(row.last_time, event.time)
        if (name := file_of(event)) and hash(name) not in row.files:
            if len(row.names) < _FILES_NAMED:
                row.names.append(name)
            elif self._files >= FILES_COUNTED:
                row.has_more_files = True
                return
            row.files.add(hash(name))
            self._files += 1


def _likeness(event: Event) -> object:
    if cause := cause_of(event):
        return part_of(event), cause
    fields = event_fields(event)
    said = (event.type, event.source, fields["entry_type"], fields["event_id"], hash(event.message))
    return *said, part_of(event), event.stream if file_of(event) else None


def _weight(event: Event) -> int:
    return len(event.message) + sum(map(len, event.headers.values()))
