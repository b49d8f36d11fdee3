"""A segment of the log as columns: each has the distinct texts of one field, and which of them each event has.

The texts lie in one run of bytes, so a search through them is one call of `find`.
"""

import json
import re
from array import array
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, compress
from typing import NamedTuple

from ferrybus.bus.events import Event
from ferrybus.bus.filters import values
from ferrybus.bus.sqlite.file import microseconds

EDGE = b"\xff"  # before and after each text. UTF-8 never holds it.
END = "\0"  # among the phrases, it marks the first and the last of a message
POSITIONS, TIMES, KIND, MESSAGE, PHRASES, HEADER = (
    "positions",
    "times",
    "kind",
    "message",
    "phrases",
    "header:",
)
FOLDED = "folded "  # then a column's name. It is left out where it would be the same.
KIND_FIELDS = {"EntryType", "ErrorLevel", "EventID", "Source", "Type"}

_KIND_DATA = ("entry_type", "error_level", "event_id")  # all that those fields read of `data`
_BETWEEN_PHRASES = re.compile("[/:]| (?=[0-9])| (?<=[0-9] )")  # around names and numbers, which vary

Mask = int
"""Some of a segment's events. It has a byte for each, 1 or 0, and the first event's is the lowest."""


class Column(NamedTuple):
    texts: bytes  # or, in the columns of numbers, those
    starts: bytes = b""  # where each edge is
    codes: bytes = b""  # a character for each event: the number of its text from 1, or 0 if it has none

    def holding(self, part: bytes, among: Mask) -> Mask:
        """Right only for the events `among`. `part` may begin or end with an edge."""
        if (at := self.texts.find(part)) < 0:
            return 0
        starts = array("I", self.starts)
        taken = bytearray(len(starts))
        codes = self.codes.decode()
        wanted = set(compress(codes, among.to_bytes(len(codes), "little"))) - {"\0"}
        if len(wanted) * 4 < len(starts):  # a common part would cost a turn of the loop for nearly every text
            for number in map(ord, wanted):
                taken[number] = self.texts.find(part, starts[number - 1], starts[number] + 1) >= 0
            return self.having(taken) if any(taken) else 0
        while 0 <= at < starts[-1]:
            taken[number := bisect(starts, at)] = 1
            at = self.texts.find(part, starts[number])
        return self.having(taken)

    def having(self, taken: bytes | bytearray) -> Mask:
        """`taken` has 1 or 0 for each code."""
        return as_mask(self.codes.decode().translate(taken).encode())

    def distinct(self) -> list[bytes]:
        return self.texts.split(EDGE)[1:-1]

    def numbers(self) -> Sequence[int]:
        return array("q", self.texts)


def as_mask(flags: Iterable[int]) -> Mask:
    return int.from_bytes(bytes(flags), "little")


def raw(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def fold(text: str) -> str:
    """Letter by letter, and the same for a text, its ToLower() and its ToUpper()."""
    return text.lower() if text.isascii() else values.lower(values.upper(text))


def phrases_of(text: str) -> list[str]:
    """Each phrase of a part of a text is a part of one of that text's own, but for spaces at its ends."""
    return list(dict.fromkeys(_BETWEEN_PHRASES.split(text)))


def example_of(kind: bytes) -> Event:
    """Its `KIND_FIELDS` are those of every event of that kind."""
    type, level, source, data = json.loads(kind.decode(errors="surrogatepass"))
    return Event(type=type, level=level, source=source, data=data, message="")


def columns_of(events: Sequence[Event]) -> Iterator[tuple[str, Column]]:
    yield POSITIONS, Column(array("q", [each.position for each in events]).tobytes())
    yield TIMES, Column(array("q", [microseconds(each.time) for each in events]).tobytes())
    kinds = list(map(_kind, events))
    yield KIND, _column(*_coded(kinds))
    by_kind: dict[str, list[str]] = {}
    headers: dict[str, list[str | None]] = {}
    for number, event in enumerate(events):
        by_kind.setdefault(kinds[number], []).append(END + event.message + END)
        for name, value in event.headers.items():
            if name not in headers:
                headers[name] = [None] * len(events)
            headers[name][number] = str(value)
    # The phrases of all messages of a kind take a fraction of their room, and mostly spare a look at them.
    phrases = {kind: "/".join(phrases_of("/".join(messages))) for kind, messages in by_kind.items()}
    yield from _in_both_cases(PHRASES, [phrases[kind] for kind in kinds])
    yield from _in_both_cases(MESSAGE, [each.message for each in events])
    for name, texts in headers.items():
        yield from _in_both_cases(HEADER + name, texts)


_to_json = json.JSONEncoder(ensure_ascii=False).encode  # escapes would join two lone surrogates


def _kind(event: Event) -> str:
    data = {key: event.data[key] for key in _KIND_DATA if key in event.data}
    return _to_json([event.type, event.level, event.source, data])


def _in_both_cases(name: str, texts: Sequence[str | None]) -> Iterator[tuple[str, Column]]:
    distinct, codes = _coded(texts)
    yield name, _column(distinct, codes)
    if (folded := list(map(fold, distinct))) != distinct:
        yield FOLDED + name, _column(folded, codes)


def _coded(texts: Sequence[str | None]) -> tuple[list[str], bytes]:
    distinct = [text for text in dict.fromkeys(texts) if text is not None]
    codes = {text: chr(number) for number, text in enumerate([None, *distinct])}
    return distinct, "".join(map(codes.__getitem__, texts)).encode()


def _column(distinct: list[str], codes: bytes) -> Column:
    texts = list(map(raw, distinct))
    starts = array("I", accumulate((len(text) + 1 for text in texts), initial=0))
    return Column(EDGE.join([b"", *texts, b""]), starts.tobytes(), codes)
