"""A monitor's pass over an outside source. Its events are mailed or held as they are found, and never enter the log."""

import json
import time
from collections.abc import AsyncGenerator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from copy import deepcopy
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

from ferrybus.bus.content import ContentError
from ferrybus.bus.event_types import EXTERNAL_TYPE
from ferrybus.bus.events import Event, new_event_id
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.redaction import explain
from ferrybus.foundation.threads import in_thread
from ferrybus.monitor import outbox
from ferrybus.monitor.held import Held, is_lost, mail_held, note_mailed
from ferrybus.monitor.memory import Notes, key_of, read_mark
from ferrybus.monitor.passes import Pass
from ferrybus.monitor.problems import Condition
from ferrybus.monitor.report import State
from ferrybus.monitor.sources import EventSource
from ferrybus.monitor.sources.external import is_notice, notice

_CHUNK = 200
_LARGEST_PLACE = 16 * 1024  # in an event
_IDLE_SAVE = 900.0  # entries that do not match are cheap to read again, and not worth an event at each pass
_BETWEEN_COMPLAINTS = 3600.0  # a file that is being rewritten may be unreadable at every other pass


class _Unreadable(FerrybusError):
    pass


class SourcePass:
    def __init__(self, this: Pass, source: EventSource, seconds: float) -> None:
        self._pass, self._source, self._monitor = this, source, this.monitor
        self._now = this.now.timestamp()
        self._place: Any = None
        self._deadline, self._is_partial = time.monotonic() + seconds, False
        self._is_jammed = self._is_mailing = self._has_forgotten = False

    async def run(self, least_interval: float) -> None:
        this, memory = self._pass, self._pass.memory
        if this.must_wait(least_interval):
            this.outcome.trouble = memory.notes.error
            return
        if memory.notes.source != self._source.name:
            await self._start_afresh()
        self._is_jammed = await this.is_jammed()
        # Whatever becomes of the mail, the source must be read before it drops its events.
        this.outcome.wait = min(this.outcome.wait, self._monitor.settings.poll_every)
        as_it_was = deepcopy((memory.notes, this.outcome))
        try:
            await self._read()
        except (_Unreadable, ContentError) as error:
            this.events, (memory.notes, this.outcome) = [], as_it_was
            await self._complain(str(error))
            if isinstance(error, _Unreadable) and self._is_due():
                await mail_held(this)
        this.outcome.counting = memory.counting
        await this.commit()

    async def _read(self) -> None:
        this, notes = self._pass, self._pass.memory.notes
        before = await self._recall()
        with Held(this) as held:
            await this.report(self._to_mail(self._matching(before), held))
            if self._is_mailing:
                note_mailed(this)
            else:
                await held.save()
        # A log only grows, so reading a part again is harmless. From a file, entries may also have gone.
        can_wait = self._source.has_window and 0 <= self._now - notes.placed_at < _IDLE_SAVE
        if self._place != before and (self._is_mailing or held.added or self._is_partial or not can_wait):
            await self._remember()
        if notes.error:
            this.events.append(this.memory.event("monitor.recovered", f"can read {self._source.name} again"))
            notes.error, notes.error_is_mailed = None, False
        if self._is_partial:
            this.note_backlog()

    def _is_due(self) -> bool:
        repeats = self._pass.memory.notes.repeats
        return not self._is_jammed and repeats.is_due(self._monitor.settings.remind_after, self._now)

    async def _to_mail(
        self, found: AsyncGenerator[Event, None], held: Held
    ) -> AsyncGenerator[tuple[Event, bool], None]:
        """Nothing, if all can wait. Otherwise all that was held, and then the rest."""
        repeats = self._pass.memory.notes.repeats
        async with aclosing(found):
            async for event in found:
                held.add(event, is_repeat=repeats.see(event, self._now))
                if held.is_full or (repeats.has_news and not self._is_jammed):
                    break
            else:
                if not self._is_due():
                    return
            self._is_mailing = True
            async with aclosing(held.events()) as waiting:
                async for each in waiting:
                    yield each
            async for event in found:
                yield event, repeats.see(event, self._now)

    async def _start_afresh(self) -> None:
        this, monitor = self._pass, self._monitor
        since = this.now - timedelta(seconds=monitor.settings.look_back)
        this.memory.problems.clear()
        this.memory.notes = Notes(
            source=self._source.name, look_back_to=since.isoformat() if self._source.has_window else None
        )
        if this.lease:  # if it read the bus before, they would hold up retention for ever
            for cursor in (key_of(monitor.name), read_mark(monitor.name)):
                await monitor.log.drop_cursor(cursor)

    async def _matching(self, before: Any) -> AsyncGenerator[Event, None]:
        back_to = self._pass.memory.notes.look_back_to
        since = datetime.fromisoformat(back_to) if back_to and before is None else None
        if self._has_forgotten:
            yield notice(
                f"What this monitor remembered of {self._source.name} is missing from the state folder, or damaged. "
                f"It reads the source again from {f'{since.astimezone():%Y-%m-%d %H:%M}' if since else 'its start'}, "
                "so some events may be reported twice."
            )

        def read() -> Iterator[Event]:
            try:
                scan = self._source.scan(before, since)
                scan.deadline = self._deadline
                yield from scan
                self._is_partial = scan.is_partial
                self._place = json.loads(json.dumps(dict(scan.memory()), allow_nan=False))
            except Exception as error:
                raise _Unreadable(explain(error, self._source.settings)) from error

        events: Any = read()
        with ThreadPoolExecutor(1) as thread:  # some parsers must stay in one
            try:
                while chunk := await in_thread(lambda: list(islice(events, _CHUNK)), thread):
                    for event in chunk:
                        if event.type != EXTERNAL_TYPE:  # a plug-in's events cannot pass for the engine's
                            event = replace(event, type=EXTERNAL_TYPE, stream=None)
                        if is_notice(event) or self._pass.matches(event):
                            yield event
            finally:
                await in_thread(events.close, thread)

    async def _complain(self, error: str) -> None:
        this, notes = self._pass, self._pass.memory.notes
        if not notes.error:
            notes.error = error
            this.events.append(this.memory.event("monitor.failing", error, "error"))
        if not (notes.error_is_mailed or 0 <= self._now - notes.error_mailed_at < _BETWEEN_COMPLAINTS):
            await this.notify([State(self._source.name, "unreadable", this.now, Condition(error=error))])
            notes.error_is_mailed, notes.error_mailed_at = True, self._now
        this.outcome.trouble = error

    async def _recall(self) -> Any:
        notes, monitor = self._pass.memory.notes, self._monitor
        if not (stored := notes.stored_place):
            return notes.place
        holder = outbox.holder_of(key_of(monitor.name), stored["id"])
        try:
            return json.loads(await outbox.fetch(monitor.content, holder, stored["sha256"]))
        except ContentError as error:
            if not is_lost(error):
                raise
        if self._source.has_window:  # counted from the last save, so that nothing since then is missed
            since = min(notes.placed_at, self._now) - monitor.settings.look_back
            notes.look_back_to = datetime.fromtimestamp(since, UTC).isoformat()
        self._has_forgotten = True
        return None

    async def _remember(self) -> None:
        notes, monitor, text = self._pass.memory.notes, self._monitor, json.dumps(self._place)
        notes.place, notes.stored_place, notes.placed_at = self._place, None, self._now
        if len(text) > _LARGEST_PLACE and self._pass.lease:
            holder = outbox.holder_of(key_of(monitor.name), id := new_event_id())
            sha256 = await outbox.store(monitor.content, holder, text.encode())
            notes.place, notes.stored_place = None, {"id": id, "sha256": sha256}
