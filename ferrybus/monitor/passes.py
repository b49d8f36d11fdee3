"""What all passes of a monitor share: its surroundings, and one commit for its mails, memory and cursor."""

import socket
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ferrybus.bus.content import ContentStore
from ferrybus.bus.events import Event
from ferrybus.bus.filters import compile_filter
from ferrybus.bus.store import Cursor, Lease, LogStore
from ferrybus.foundation import clock
from ferrybus.foundation.threads import in_thread
from ferrybus.monitor import letters, links, outbox
from ferrybus.monitor.causes import is_about_mail
from ferrybus.monitor.digest import Digest
from ferrybus.monitor.memory import Memory, key_of
from ferrybus.monitor.message import Draft
from ferrybus.monitor.problems import Condition
from ferrybus.monitor.report import Report, State
from ferrybus.monitor.settings import MonitorSettings
from ferrybus.monitor.sources import EventSource

_MOST_IN_OUTAGE, _IN_OUTAGE_INTERVAL = 5, 3600.0  # or the end of a long outage would bring a flood


@dataclass(frozen=True)
class Monitor:
    name: str
    settings: MonitorSettings
    source: EventSource | None  # None for the bus
    sender: str
    config_file: Path
    log: LogStore
    content: ContentStore
    condition_of: Callable[[str, str], Awaitable[Condition]]  # a transfer or a routine, by its kind and id
    console_url: str | None = None  # as configured


@dataclass
class Outcome:
    events: int = 0  # that were put in mails
    mails: int = 0
    counting: list[str] = field(default_factory=list)  # whose repeats wait for a reminder
    wait: float = 0  # seconds until `least_interval` lets go what it has found
    trouble: str | None = None


class Pass:
    """Without a lease it is a dry run: each mail is given to `show`, and nothing is written."""

    def __init__(
        self, monitor: Monitor, memory: Memory, lease: Lease | None, show: Callable[[Draft], None] | None
    ) -> None:
        self.monitor, self.memory, self.lease = monitor, memory, lease
        self.now = clock.now()
        self.outcome = Outcome()
        self.events: list[Event] = []  # for the commit
        self._show = show
        self._filter = compile_filter(monitor.settings.filter)

    def matches(self, event: Event) -> bool:
        return self._filter(event) and not is_about_mail(event)

    def must_wait(self, interval: float) -> bool:
        self.outcome.wait = max(self.memory.notes.mailed_at + interval - self.now.timestamp(), 0)
        return self.outcome.wait > 0

    async def is_jammed(self) -> bool:
        """Whether so much of its mail is stuck that no more should be added now."""
        log, owner = self.monitor.log, key_of(self.monitor.name)
        mails = await outbox.waiting(log) if self.lease and await outbox.outage(log) else []
        stuck = sum(mail.owner == owner and mail.pending == mail.to for mail in mails)
        if stuck < _MOST_IN_OUTAGE or not self.must_wait(_IN_OUTAGE_INTERVAL):
            return False
        self.outcome.trouble = "its mail cannot go, so further events are gathered for a later one."
        return True

    async def report(
        self, found: AsyncGenerator[tuple[Event, bool], None], states: Sequence[State] = ()
    ) -> None:
        """Write as many mails as the events fill. Each comes with whether it is a repeat."""
        settings, part = self.monitor.settings, 0
        digest = Digest(settings.max_events)
        try:
            async with aclosing(found):
                async for event, is_repeat in found:
                    if digest.is_full:
                        await self._write(digest, states, part := part + 1)
                        digest = Digest(settings.max_events)
                    digest.add(event, is_repeat=is_repeat)
            if digest.total:
                await self._write(digest, states, part and part + 1)
        finally:
            digest.table.close()
        # A user's template knows only of events, so it would not tell of a recovery.
        notices = [state for state in states if state.verdict == "recovered"]
        if notices and (settings.has_templates or not digest.total):
            await self.notify(notices)

    async def notify(self, states: Sequence[State]) -> None:
        await self._write(Digest(0), states, 0)

    def note_backlog(self) -> None:
        self.outcome.trouble = self.outcome.trouble or "it has not caught up yet, and goes on next time."

    async def commit(self, cursor: Cursor | None = None) -> None:
        events = [*self.events, *self.memory.changes()]
        if self.lease and (events or cursor):
            await self.monitor.log.append(events, lease=self.lease, cursor=cursor)
        self.events = []

    async def _write(self, digest: Digest, states: Sequence[State], part: int) -> None:
        monitor, notes, source = self.monitor, self.memory.notes, self.monitor.source
        about = (
            monitor.name,
            source.name if source else "ferrybus",
            monitor.config_file,
            socket.gethostname(),
        )
        console_url = monitor.console_url or await links.announced_console(monitor.log)
        report = Report(*about, self.now, digest, states, await self._refusals(), part, console_url)
        newest_first = source is None or source.has_window
        draft, failure = await in_thread(
            partial(letters.write, report, monitor.settings, newest_first=newest_first)
        )
        digest.table.close()
        if failure:
            self.outcome.trouble = failure
            self.events.append(self.memory.event("monitor.template_failed", failure, "warning"))
        if digest.total:
            notes.template_error = failure
        if self._show:
            self._show(draft)
        else:
            owner, to = key_of(monitor.name), monitor.settings.to
            self.events.append(await outbox.prepare(monitor.content, owner, draft, monitor.sender, to))
        notes.mailed_at = self.now.timestamp()
        self.outcome.events += digest.total
        self.outcome.mails += 1

    async def _refusals(self) -> list[str]:
        """Those who do get the mail should know that someone does not."""
        mails = [
            mail for mail in await outbox.waiting(self.monitor.log) if mail.owner == key_of(self.monitor.name)
        ]
        refused = [each for each in self.monitor.settings.to if any(each in mail.refused for mail in mails)]
        return (
            [f"Earlier mail to {', '.join(refused)} was refused. See `ferrybus status`."] if refused else []
        )
