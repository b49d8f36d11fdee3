"""An event as the text that FTS5 indexes.

FTS5 finds any run of three letters or more. Headers have any names, so fields cannot be columns: each is spelt in an
alphabet of its own, with one letter for each byte. So FTS5 never sees a NUL, a quote or a lone surrogate. Two headers
or kinds may by chance be spelt alike, which only adds events for the filter to refuse.
"""

import json
from datetime import datetime
from functools import lru_cache
from zlib import crc32

from ferrybus.bus.events import Event
from ferrybus.bus.filters import values

EDGE = b"\xff"  # one before a text, and three after it, so that each byte begins a trigram. UTF-8 never holds it.
MESSAGE, _KIND, _TIME, _OWNER = 1, 2, 3, 16  # the numbers of alphabets; a time takes one for each digit
# A team asks for many of these at once, and their names are much alike. So each value has a trigram of its own.
OWNER_HEADERS = ("transfer", "routine", "team")
KIND_FIELDS = {"EntryType", "ErrorLevel", "EventID", "Source", "Type"}
_KIND_DATA = ("entry_type", "error_level", "event_id")  # all that those fields read of `data`
_TICK_SECONDS, _TIME_DIGITS = 16, 7  # a time is a count of ticks from 1970, in hexadecimal


def document(event: Event, kind: bytes) -> str:
    headers = (_field(alphabet_of(name), str(value)) for name, value in event.headers.items())
    owners = (
        owner_trigram(name, str(event.headers[name])) for name in OWNER_HEADERS if name in event.headers
    )
    return "".join(
        [kind_trigram(kind), _periods(_tick(event.time)), *owners, _field(MESSAGE, event.message), *headers]
    )


def alphabet_of(header: str) -> int:
    return 256 + crc32(raw(header)) % 4096  # those beyond U+FFFF


def spell(alphabet: int, content: bytes) -> str:
    return content.decode("latin-1").translate(_letters(alphabet))


def raw(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def fold(text: str) -> str:
    """Letter by letter, and the same for a text, its ToLower() and its ToUpper()."""
    return text.lower() if text.isascii() else values.lower(values.upper(text))


def kind_of(event: Event) -> bytes:
    data = {key: event.data[key] for key in _KIND_DATA if key in event.data}
    return raw(_to_json([event.type, event.level, event.source, data]))


def example_of(kind: bytes) -> Event:
    """Its `KIND_FIELDS` are those of every event of that kind."""
    type, level, source, data = json.loads(kind.decode(errors="surrogatepass"))
    return Event(type=type, level=level, source=source, data=data, message="")


def kind_trigram(kind: bytes) -> str:
    return _number(_KIND, crc32(kind))


def owner_trigram(header: str, value: str) -> str:
    return _number(_OWNER + OWNER_HEADERS.index(header), crc32(raw(value)))


def periods_from(time: datetime, *, backwards: bool) -> list[str]:
    """An event at that time, or on that side of it, has one of these trigrams."""
    tick = _tick(time)
    found = [_number(_TIME, tick)]
    for level in range(_TIME_DIGITS):
        period, digit = divmod(tick >> 4 * level, 16)
        others = range(digit) if backwards else range(digit + 1, 16)
        found += (_number(_TIME + level, 16 * period + each) for each in others)
    return found


_to_json = json.JSONEncoder(ensure_ascii=False).encode  # escapes would join two lone surrogates


def _field(alphabet: int, text: str) -> str:
    return spell(alphabet, b"".join(EDGE + raw(each) + EDGE * 3 for each in {text, fold(text)}))


def _tick(time: datetime) -> int:
    return min(max(int(time.timestamp()) // _TICK_SECONDS, 0), 16**_TIME_DIGITS - 1)


@lru_cache(256)
def _periods(tick: int) -> str:
    """A trigram for the tick, and for each longer period that holds it."""
    return "".join(_number(_TIME + level, tick >> 4 * level) for level in range(_TIME_DIGITS))


def _number(alphabet: int, number: int) -> str:
    return spell(alphabet, (number % 2**24).to_bytes(3))


@lru_cache(256)
def _letters(alphabet: int) -> tuple[int, ...]:
    return tuple(range(256 * alphabet, 256 * alphabet + 256))
