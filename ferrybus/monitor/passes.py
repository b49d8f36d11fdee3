"""What all passes of a monitor share: its surroundings, and one commit for its mails, memory and cursor."""

import socket
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from ferrybus.bus.content import ContentStore
from ferrybus.bus.events import Event
from ferrybus.bus.filters import compile_filter
from ferrybus.bus.store import Cursor, Lease, LogStore
from ferrybus.foundation import clock
from ferrybus.foundation.threads import in_thread
from ferrybus.monitor import letters, links, outbox
from ferrybus.monitor.causes import Part, is_about_mail, part_of
from ferrybus.monitor.digest import Digest
from ferrybus.monitor.memory import Memory, key_of
from ferrybus.monitor.message import Draft
from ferrybus.monitor.problems import Condition
from ferrybus.monitor.report import About, Report, State, about_part
from ferrybus.monitor.settings import MonitorSettings
from ferrybus.monitor.sources import EventSource

_MOST_IN_OUTAGE, _IN_OUTAGE_INTERVAL = 5, 3600.0  # or the end of a long outage would bring a flood
_OWN = ""  # as a reader: all in `to` and `notify`

Show = Callable[[Draft, Sequence[str]], None]  # a mail or a notice, and who would get it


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
    transfers: Mapping[str, About] = field(default_factory=dict)  # by name
    environment: str | None = None


@dataclass
class Outcome:
    events: int = 0  # that were put in mails
    mails: int = 0
    counting: list[str] = field(default_factory=list)  # whose repeats wait for a reminder
    wait: float = 0  # seconds until `least_interval` lets go what it has found
    trouble: str | None = None


class Pass:
    """Without a lease it is a dry run: each mail is given to `show`, and nothing is written."""

    def __init__(self, monitor: Monitor, memory: Memory, lease: Lease | None, show: Show | None) -> None:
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
        """Whether so much of its mail is stuck that no more should be added now. One way out is enough."""
        log, owner, ways = self.monitor.log, key_of(self.monitor.name), self.monitor.settings.ways_out
        is_cut_off = self.lease and (await outbox.outages(log)).keys() >= set(ways)
        mails = await outbox.waiting(log) if is_cut_off else []
        stuck = Counter(mail.channel for mail in mails if mail.owner == owner and mail.pending == mail.to)
        if min(stuck[each] for each in ways) < _MOST_IN_OUTAGE or not self.must_wait(_IN_OUTAGE_INTERVAL):
            return False
        self.outcome.trouble = "its mail cannot go, so further events are gathered for a later one."
        return True

    async def report(
        self,
        found: AsyncGenerator[tuple[Event, bool], None],
        states: Sequence[State] = (),
        gets: Callable[[str, int], bool] = lambda reader, position: True,
    ) -> None:
        """Write as many mails as the events fill. Each comes with whether it is a repeat."""
        settings = self.monitor.settings
        digests, parts = dict[str, Digest](), Counter[str]()  # by reader
        try:
            async with aclosing(found):
                async for event, is_repeat in found:
                    readers = [each for each in self._readers(part_of(event)) if gets(each, event.position)]
                    self.outcome.events += bool(readers)
                    for reader in readers:
                        if reader in digests and digests[reader].is_full:
                            parts[reader] += 1
                            await self._write(reader, digests[reader], states, parts[reader])
                            del digests[reader]
                        if reader not in digests:
                            digests[reader] = Digest(settings.max_events)
                        digests[reader].add(event, is_repeat=is_repeat)
            for reader, digest in digests.items():
                await self._write(reader, digest, states, parts[reader] and parts[reader] + 1)
        finally:
            for digest in digests.values():
                digest.table.close()
        # A user's template knows only of events, so it would not tell of a recovery.
        recovered = [state for state in states if state.verdict == "recovered"]
        await self.notify(recovered, but=() if settings.has_templates else digests)

    async def notify(self, states: Sequence[State], but: Collection[str] = ()) -> None:
        for reader in dict.fromkeys(reader for state in states for reader in self._readers(state)):
            if reader not in but:
                await self._write(reader, Digest(0), states, 0)

    def owners_of(self, about: Part | State | None) -> list[str]:
        """The addresses that get a mail of their own about it."""
        settings = self.monitor.settings
        owners = about_part(self.monitor.transfers, about).owners if settings.to_owners else ()
        told = {each.casefold() for each in settings.to or ()}
        return [each for each in owners if each.casefold() not in told]

    def _readers(self, about: Part | State | None) -> list[str]:
        settings = self.monitor.settings
        return ([_OWN] if settings.to or settings.notify else []) + self.owners_of(about)

    def note_backlog(self) -> None:
        self.outcome.trouble = self.outcome.trouble or "it has not caught up yet, and goes on next time."

    async def commit(self, cursor: Cursor | None = None) -> None:
        events = [*self.events, *self.memory.changes()]
        if self.lease and (events or cursor):
            await self.monitor.log.append(events, lease=self.lease, cursor=cursor)
        self.events = []

    async def _write(self, reader: str, digest: Digest, states: Sequence[State], part: int) -> None:
        monitor, notes, source = self.monitor, self.memory.notes, self.monitor.source
        about = (
            monitor.name,
            source.name if source else "ferrybus",
            monitor.config_file,
            socket.gethostname(),
        )
        console_url = monitor.console_url or await links.announced_console(monitor.log)
        states = [each for each in states if reader in self._readers(each)]
        refusals = await self._refusals() if reader == _OWN else []
        setting = console_url, monitor.transfers, monitor.environment
        report = Report(*about, self.now, digest, states, refusals, part, *setting)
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
        if to := monitor.settings.to if reader == _OWN else [reader]:
            await self._queue_mail(draft, to, is_for_transfer_owner=reader != _OWN)
        if reader == _OWN and monitor.settings.notify:
            await self._queue_notices(report, draft.subject)
        notes.mailed_at = self.now.timestamp()
        self.outcome.mails += 1

    async def _queue_mail(self, draft: Draft, to: Sequence[str], *, is_for_transfer_owner: bool) -> None:
        monitor = self.monitor
        if self._show:
            self._show(draft, to)
            return
        self.events.append(
            await outbox.prepare(
                monitor.content,
                key_of(monitor.name),
                draft,
                monitor.sender,
                to,
                is_for_transfer_owner=is_for_transfer_owner,
            )
        )

    async def _queue_notices(self, report: Report, subject: str) -> None:
        monitor, channels = self.monitor, list(self.monitor.settings.channels)
        if monitor.settings.has_templates and report.digest.total:  # then recoveries follow by themselves
            report = replace(report, states=[each for each in report.states if each.verdict != "recovered"])
        notice = letters.write_notice(report, subject)
        if self._show:
            self._show(Draft(subject, notice.body()), channels)
        else:
            self.events += await outbox.prepare_notices(
                monitor.content, key_of(monitor.name), notice, channels
            )

    async def _refusals(self) -> list[str]:
        """Those who do get the mail should know that someone does not."""
        mails = [
            mail for mail in await outbox.waiting(self.monitor.log) if mail.owner == key_of(self.monitor.name)
        ]
        refused = [
            each for each in self.monitor.settings.to or () if any(each in mail.refused for mail in mails)
        ]
        return (
            [f"Earlier mail to {', '.join(refused)} was refused. See `ferrybus status`."] if refused else []
        )
