"""Keeping one addin up with the log. The runner owns the cursor, and moves it only after the addin is done."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ferrybus.bus.events import Event, Level
from ferrybus.bus.filters import compile_filter
from ferrybus.bus.health import Health
from ferrybus.bus.news import until_news
from ferrybus.bus.store import Cursor, Lease, LogStore, Mark
from ferrybus.bus.tail import Tail, last_position
from ferrybus.bus.writer import exclusive_writer
from ferrybus.endpoints.closures import Closed
from ferrybus.foundation.text import count
from ferrybus.log_addins import records
from ferrybus.log_addins.base import Unavailable
from ferrybus.log_addins.feeding import LOOK_AHEAD, TRIES, Feeder, Round
from ferrybus.log_addins.host import AddinHost, PausedConnections
from ferrybus.log_addins.settings import Subscription

_MOST_CHARACTERS = 16 * 2**20  # in the events that wait for one call
_PAGE = 100  # each event may have 192 KiB
# Each save is a synced commit. Passing events that do not match is not worth one each.
_IDLE_SAVE_SECONDS = 1.0
_IDLE_SECONDS = 10.0  # a request is an event too, so it ends this wait


@asynccontextmanager
async def open_runner(
    log: LogStore, subscription: Subscription, paused: PausedConnections | None = None
) -> AsyncIterator["Runner"]:
    """Raises LeaseHeld if another process is running this addin."""
    async with exclusive_writer(log, records.key_of(subscription.name)) as writer:
        health = Health(log, "addin", subscription.name, writer.lease)
        host = AddinHost(subscription.settings.time_limit, paused)
        try:
            try:
                await host.start(subscription.create)
                runner = Runner(log, writer.lease, subscription, host, health)
                await runner.start()
            except Unavailable as error:
                await health.report(str(error))
                raise
            yield runner
        finally:
            await host.close()


class Runner:
    def __init__(
        self, log: LogStore, lease: Lease, subscription: Subscription, host: AddinHost, health: Health
    ) -> None:
        self._log, self._lease, self._host, self._health = log, lease, host, health
        self._name, self._settings = subscription.name, subscription.settings
        self._matches = compile_filter(subscription.settings.filter)
        self._feeder = Feeder(host, self._set_aside)
        self._pending: list[Event] = []  # matching events past the cursor
        self._pending_since = 0.0
        self._read = self._saved = 0  # positions
        self._saved_at = 0.0
        self._stuck: Mark | None = None

    async def start(self) -> None:
        self._stuck = await self._log.mark(records.stuck_mark(self._name))
        cursor = (await self._log.cursors()).get(records.key_of(self._name))
        position = cursor or 0
        if cursor is None and self._settings.start == "now":
            position = await last_position(self._log)
        try:
            own = await self._host.resume_after()
        except Exception as error:
            raise Unavailable(self._host.explain(error)) from error
        self._read = self._saved = position if own is None else min(position, own)
        if self._read != cursor:
            await self._commit()

    async def follow(self, tail: Tail, stop: asyncio.Event) -> None:
        """Until `stop`. Cancelling it is safe too, but then the last batch may come again."""
        retry_at = 0.0
        while not stop.is_set():
            read_before = self._read
            if await self._obey_requests():
                retry_at = 0
            at_end = await self._fill()
            now = time.monotonic()
            due = max(retry_at, self._pending_since + self._host.gather_for if at_end else 0)
            if self._pending and now >= due:
                outcome = await self._offer()
                retry_at = time.monotonic() + self._feeder.pause if outcome.trouble else 0
                continue
            if now - self._saved_at >= _IDLE_SAVE_SECONDS:
                await self._save()
            if self._pending and not at_end:
                await asyncio.sleep(min(due - now, 0.25))
            elif self._read != read_before:  # a request may have come since they were looked for
                await tail.wait_past(self._read, min(due - now, 0.25) if self._pending else 0.25)
            elif self._pending:
                await until_news(tail, self._read, stop, due - now)
            else:
                is_saved = self._saved == self._read
                await until_news(tail, self._read, stop, _IDLE_SECONDS if is_saved else _IDLE_SAVE_SECONDS)
        if self._pending and not retry_at:
            await self._offer()
        await self._save()

    async def catch_up(self) -> str | None:
        """Until the end of the log, or until it fails or must wait for a connection. Returns the trouble, if any."""
        await self._obey_requests()
        if not self._host.gather_for:  # which asks for large batches
            self._feeder.start_small()
        failures = 0
        while True:
            await self._fill()
            if not self._pending:
                await self._save()
                return None
            outcome = await self._offer()
            failures = (0 if outcome.done else failures) + (outcome.trouble is not None)
            if outcome.only_waits:
                return None
            if outcome.is_outage or failures >= TRIES:
                return outcome.trouble
            if outcome.trouble:
                await asyncio.sleep(self._feeder.pause)

    async def _fill(self) -> bool:
        """Read on until a batch is full. True if the log ended first."""
        wanted = max(self._host.batch_size, LOOK_AHEAD + 1)
        size = sum(map(_weight, self._pending))
        while len(self._pending) < wanted and size < _MOST_CHARACTERS:
            page = await self._log.read(after=self._read, limit=_PAGE)
            matching = [event for event in page if records.is_for_addins(event) and self._matches(event)]
            if not self._pending:
                self._pending_since = time.monotonic()
            self._pending += matching
            size += sum(map(_weight, matching))
            self._read = page[-1].position if page else self._read
            if len(page) < _PAGE:
                if not self._pending:  # what it failed on has been skipped, or no longer matches
                    await self._health.report(None)
                return len(self._pending) < self._host.batch_size
            if time.monotonic() - self._saved_at >= _IDLE_SAVE_SECONDS:
                await self._save()
        return False

    async def _offer(self) -> Round:
        outcome = await self._feeder.offer(self._pending)
        del self._pending[: outcome.done]
        await self._save()
        if outcome.only_waits:
            return outcome
        await self._note_stuck(outcome.trouble)
        if not (outcome.trouble and records.is_news_of_recovery(self._pending)):
            await self._health.report(outcome.trouble)
        return outcome

    async def _note_stuck(self, trouble: str | None) -> None:
        stuck = {"position": self._pending[0].position, "error": trouble} if trouble else None
        if stuck != self._stuck:
            await self._log.append([], lease=self._lease, marks={records.stuck_mark(self._name): stuck})
            self._stuck = stuck

    async def _set_aside(self, event: Event, error: str) -> None:
        await self._log.append([records.setting_aside(self._name, event, error)], lease=self._lease)

    async def _save(self) -> None:
        position = self._pending[0].position - 1 if self._pending else self._read
        if position != self._saved:
            self._saved = position
            await self._commit()

    async def _commit(self, *events: Event) -> None:
        await self._log.append(
            events, lease=self._lease, cursor=Cursor(records.key_of(self._name), self._saved)
        )
        self._saved_at = time.monotonic()

    async def _obey_requests(self) -> bool:
        requests = [each async for each in records.open_records(self._log, self._name, "request")]
        for request in requests:
            action, position = request.data["action"], request.data["position"]
            try:
                if action == "replay":
                    outcome = await self._replay(position)
                elif action == "skip":
                    outcome = await self._skip(position)
                else:
                    outcome = await self._settle_set_aside(position, retry=action == "retry")
                ok = True
            except Unavailable as error:
                outcome, ok = str(error), False
            type = "addin.rewound" if action == "replay" and ok else "addin.settled"
            level: Level = "info" if ok else "error"
            await self._commit(
                records.event_about(self._name, type, outcome, str(request.stream), "close", level, ok=ok)
            )
        return bool(requests)

    async def _replay(self, position: int) -> str:
        try:
            await self._host.rewind(position)
        except Exception as error:
            raise Unavailable(f"cannot go back: {self._host.explain(error)}") from error
        await self._save()
        # Never forwards, which would pass events by without a record of them.
        self._pending, self._read = [], min(position - 1, self._saved)
        self._saved = self._read
        return f"events from position {self._read + 1} on come again"

    async def _skip(self, position: int | None) -> str:
        await self._fill()
        if not self._pending:
            raise Unavailable("there is no event to skip")
        event = self._pending[0]
        if position not in (None, event.position):
            raise Unavailable(f"it is not stuck at event {position}, so nothing is skipped. Look again.")
        cause = (
            f": {self._stuck['error']}" if self._stuck and self._stuck["position"] == event.position else ""
        )
        await self._set_aside(event, f"skipped on request{cause}")
        del self._pending[0]
        await self._save()
        return f"event {event.position} is skipped"

    async def _settle_set_aside(self, position: int | None, *, retry: bool) -> str:
        settled, errors = 0, []
        async for record in records.open_records(self._log, self._name, "aside"):
            event = Event.from_json(record.data["event"])
            if position not in (None, event.position):
                continue
            try:
                if retry:
                    await self._host.handle([event])
            except Exception as error:
                errors.append(self._host.explain(error))
                if isinstance(error, Unavailable | Closed):
                    break
            else:
                message = f"event {event.position} is {'handled' if retry else 'dropped'}"
                await self._commit(
                    records.event_about(self._name, "addin.settled", message, str(record.stream), "close")
                )
                settled += 1
        if position is not None and not (settled or errors):
            raise Unavailable(f"event {position} is not set aside. See `ferrybus addin aside {self._name}`.")
        outcome = f"{count(settled, 'event')} {'handled' if retry else 'dropped'}"
        if errors:
            raise Unavailable(f"{outcome}; the rest stay set aside: {errors[0]}")
        return outcome


def _weight(event: Event) -> int:
    return len(event.message) + sum(map(len, event.headers.values())) + len(str(event.data))
