"""Slowing down what a client or an outside source says again and again. Times are seconds since 1970."""

import hashlib
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from ferrybus.bus.events import Event
from ferrybus.bus.filters import event_fields
from ferrybus.bus.wire import FORWARDED_TYPE
from ferrybus.foundation.text import printable
from ferrybus.monitor.causes import URGENT, is_engines
from ferrybus.monitor.problems import nth_pause

KINDS_KEPT = 200
# "Order 18 failed" is news after "Order 17 failed". It is a lasting fault only after this many mails.
_PROMPT_MAILS = 5
_QUIET = 3600  # after which a kind is news again
_SEEN_STEP = 60  # a finer note of when a kind was last seen would cost an event at each pass
_SOURCES_NAMED, _LONGEST_NAME = 5, 60
_TOKEN = re.compile(r"[\w-]+", re.ASCII)
_NUMBER_OR_ID = re.compile(r"\d|^[a-fA-F]{8,}$")


class Streak(NamedTuple):
    """One kind of event, since it was last quiet."""

    seen_at: int
    mails: int = 0
    mailed_at: int = 0
    is_waiting: bool = False  # for a mail

    def is_quiet(self, now: float) -> bool:
        return not 0 <= now - self.seen_at < _QUIET

    def has_paused(self, first_pause: float, now: float) -> bool:
        return not 0 <= now - self.mailed_at < nth_pause(first_pause, self.mails - _PROMPT_MAILS)


@dataclass
class Repeats:
    streaks: dict[str, Streak] = field(default_factory=dict)  # by kind
    has_news: bool = False  # that has not been mailed
    sources: list[str] = field(default_factory=list)  # the first few whose repeats wait

    def __post_init__(self) -> None:
        self.streaks = {kind: Streak(*each) for kind, each in self.streaks.items()}  # JSON gives lists

    def see(self, event: Event, now: float) -> bool:
        """Take in an event that is to be mailed. True if it can wait for a reminder."""
        kind = _kind_of(event)
        # Room for as many again as are kept, so that newcomers can compete for a place.
        if kind is None or (kind not in self.streaks and len(self.streaks) >= 2 * KINDS_KEPT):
            self.has_news = True
            return False
        streak = self.streaks.get(kind) or Streak(int(now))
        # Passes may be hours apart, so the event's own time tells of a quiet hour, if it is believable.
        time = event.time.timestamp()
        time = time if streak.seen_at - _QUIET < time <= now else now
        if now < streak.seen_at or time - streak.seen_at >= _QUIET:
            streak = Streak(int(time))
        elif time - streak.seen_at >= _SEEN_STEP:
            streak = streak._replace(seen_at=int(time))
        self.streaks[kind] = streak._replace(is_waiting=True)
        if streak.mails < _PROMPT_MAILS:
            self.has_news = True
            return False
        name = printable(event.source[:_LONGEST_NAME]) or "an unnamed source"
        if name not in self.sources and len(self.sources) < _SOURCES_NAMED:
            self.sources.append(name)
        return True

    def is_repeat(self, event: Event) -> bool:
        streak = self.streaks.get(_kind_of(event) or "")
        return streak is not None and streak.mails >= _PROMPT_MAILS

    def is_due(self, first_pause: float, now: float) -> bool:
        waiting = (each for each in self.streaks.values() if each.is_waiting)
        return self.has_news or any(
            each.is_quiet(now) or each.has_paused(first_pause, now) for each in waiting
        )

    def note_mail(self, first_pause: float, now: float) -> None:
        """Any mail takes along all that waits, but only one that was due lengthens the pause."""
        lasting = {
            kind: Streak(each.seen_at, each.mails + each.has_paused(first_pause, now), int(now))
            if each.is_waiting
            else each
            for kind, each in self.streaks.items()
            if not each.is_quiet(now)
        }
        ranked = sorted(lasting.items(), key=lambda pair: (pair[1].mails, pair[1].seen_at))
        self.streaks, self.has_news, self.sources = dict(ranked[-KINDS_KEPT:]), False, []


def _kind_of(event: Event) -> str | None:
    """The same for events that differ only in numbers and ids. None for those that are not slowed down here."""
    if is_engines(event) or (event.type == FORWARDED_TYPE and str(event.data.get("type")) in URGENT):
        return None
    text = _TOKEN.sub(lambda token: " " if _NUMBER_OR_ID.search(token[0]) else token[0], event.message)
    # In Windows' logs the text may be bare data, and only the EventID says what happened.
    said = (event.source, event.level, event_fields(event)["event_id"], re.findall(r"\w+", text))
    return hashlib.sha256(ascii(said).encode()).hexdigest()[:12]
