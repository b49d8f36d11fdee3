"""A continuous transfer. Each source is watched without a lease, and gets an ordinary run when there is work."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.store import LogError, LogStore
from ferrybus.bus.tail import last_position
from ferrybus.endpoints import Passing
from ferrybus.endpoints.closures import Closed, Closure
from ferrybus.endpoints.queue_connection import QueueConnection
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.waiting import back_off, wait_for_stop
from ferrybus.transfer.closures import against_intake
from ferrybus.transfer.concurrency import files_in_flight
from ferrybus.transfer.context import Storage
from ferrybus.transfer.continuous import watch_state
from ferrybus.transfer.continuous.feed import WatchFeed
from ferrybus.transfer.continuous.folder_watcher import FolderWatcher
from ferrybus.transfer.continuous.notifying import Notifier
from ferrybus.transfer.definition import Transfer
from ferrybus.transfer.group_lease import GroupLease
from ferrybus.transfer.group_run import clear_former_members
from ferrybus.transfer.pauses import note_pauses
from ferrybus.transfer.record.lease import TransferBusy, is_wanted
from ferrybus.transfer.report import Observer
from ferrybus.transfer.run import run_transfer
from ferrybus.transfer.source.queue import has_room

TICK = 1.0  # between looks at the log for people's decisions
_DECISIONS = (
    FileEvent.RESOLVED,
    FileEvent.RELEASED,
    FileEvent.APPROVED,
    FileEvent.SET_ASIDE,
    FileEvent.FORGOTTEN,
    FileEvent.REPLAYED,
)
_TURN = 0.1


async def watch(
    parts: Callable[[], Sequence[Transfer]],
    storage: Storage,
    stop: asyncio.Event,
    observer: Observer | None = None,
) -> None:
    """Send each file as it becomes ready, until `stop`. `parts` makes new endpoints each time it is called."""
    observer, members = observer or Observer(), parts()
    group, seats = GroupLease(storage.log, members[0]), asyncio.Semaphore(members[0].members_at_once)
    watches = [_Watch(each, group, seats, storage, stop, observer) for each in members]
    watchers = [each.state.watcher for each in watches if each.state.watcher and each.state.watcher.is_local]
    notifier = Notifier(watchers, observer, subfolders=members[0].source.settings.subfolders)
    connections = {connection for each in members for connection in each.connections}
    try:
        await clear_former_members(storage.log, members)
        await note_pauses(storage.log, connections)
        position = await last_position(storage.log)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(notifier.run())
            running = [tasks.create_task(each.run(notifier)) for each in watches]
            while not stop.is_set():
                await wait_for_stop(stop, TICK)
                with suppress(LogError):  # the next run reports it
                    position = await _pass_on_decisions(storage.log, position, watches)
                    await note_pauses(storage.log, connections)
                await _follow_closures(watches)
                await _renew_logins(parts, watches)
            notifier.close()
            for each, task in zip(watches, running, strict=True):
                if not each.is_in_a_run:  # a run ends by itself
                    task.cancel()
    finally:
        await asyncio.gather(*(each.endpoint.close() for each in connections), return_exceptions=True)


class _Watch:
    """Of one source."""

    def __init__(
        self,
        part: Transfer,
        group: GroupLease,
        seats: asyncio.Semaphore,
        storage: Storage,
        stop: asyncio.Event,
        observer: Observer,
    ) -> None:
        self.part, self._group, self._seats = part, group, seats
        self._log, self._stop, self._observer = storage.log, stop, observer
        self._wake = asyncio.Event()
        self.state = watch_state.WatchState(None if part.source.is_queue else FolderWatcher(part, self._wake))
        self.is_in_a_run = False
        self.closures: list[Closure | None] = []  # of its connections, when they were last looked at
        self._run = partial(
            run_transfer,
            part,
            storage,
            observer=observer,
            stop=stop,
            honour_backoff=True,
            feed=WatchFeed(self.state),
        )
        self._failures = 0  # of the source, in a row
        self._told: str | None = None  # the source's fault that a run has been given

    def prompt(self) -> None:
        self.state.due_at = 0.0
        self._wake.set()

    async def run(self, notifier: Notifier) -> None:
        watcher, source, log_failures = self.state.watcher, self.part.source.connection, 0
        while not self._stop.is_set():
            if against_intake(self.part):
                # A run still sends what is stored, and records what the rest waits for.
                await self._sleep(min(TICK, self.state.due_at - time.monotonic()))
                if time.monotonic() < self.state.due_at or not against_intake(self.part):
                    continue
            elif watcher:
                has_work = await self._look(watcher)
                notifier.follow(watcher)
                if not self._is_worth_a_run(has_work, watcher.fault):
                    continue
            else:
                assert isinstance(source, QueueConnection)
                if not self._is_worth_a_run(await self._receive(source), self.state.fault):
                    continue
            try:
                await self._run_in_turn()
                log_failures = 0
            except FerrybusError as error:  # of the log or the state folder, so it cannot be recorded
                self._observer.note(f"{self.part.label}: {error}")
                await wait_for_stop(
                    self._stop, back_off(log_failures, watch_state.FIRST_PAUSE, watch_state.LONGEST_PAUSE)
                )
                log_failures += 1
                self.prompt()
            if self.state.broke and not self._failures:
                await self._sleep(self.state.due_at - time.monotonic())

    def _is_worth_a_run(self, has_work: bool, fault: FerrybusError | None) -> bool:
        if isinstance(fault, Closed):
            return False
        if fault is None:
            if self._told:
                self.state.due_at = 0.0  # to record that it has cleared
            self._failures, self._told = 0, None
            return has_work or time.monotonic() >= self.state.full_run_at
        self._failures += 1
        if isinstance(fault, Passing) and self._failures <= self.part.settings.retries:
            return False
        is_news, self._told = str(fault) != self._told, str(fault)
        return is_news or time.monotonic() >= self.state.due_at

    async def _look(self, watcher: FolderWatcher) -> bool:
        if watcher.fault:
            longest = (
                watcher.poll_every if watcher.is_local else max(watcher.poll_every, watch_state.LONGEST_PAUSE)
            )
            await self._sleep(back_off(max(0, self._failures - 1), watch_state.FIRST_PAUSE, longest))
            await watcher.look()
        else:
            await watcher.step(0 if watcher.ripe else self.state.full_run_at)
        return bool(watcher.ripe)

    async def _receive(self, queue: QueueConnection) -> bool:
        """What comes stays locked until it is settled, so a failing message is not counted again and again."""
        state = self.state
        if state.fault:
            await self._sleep(
                back_off(self._failures - 1, watch_state.FIRST_PAUSE, watch_state.LONGEST_PAUSE)
            )
        elif time.monotonic() >= state.due_at:
            return False
        elif state.halted or not has_room(queue):
            await self._sleep(state.due_at - time.monotonic())
            return False
        elif queue.overflowed:
            await self._sleep(min(queue.queue.poll_every, state.due_at - time.monotonic()))
        began, state.fault = time.monotonic(), None
        try:
            if await queue.receive(files_in_flight(self.part)):
                return True
        except FerrybusError as fault:
            state.fault = fault
        await self._sleep(min(began + queue.queue.poll_every, state.due_at) - time.monotonic())
        return False

    async def _sleep(self, seconds: float) -> None:
        """Only a prompt cuts it short: a busy folder must not undo a back-off."""
        until, due_at = time.monotonic() + seconds, self.state.due_at
        while (left := until - time.monotonic()) > 0 and self.state.due_at == due_at:
            if self._stop.is_set():
                return
            self._wake.clear()
            await wait_for_stop(self._wake, left)

    async def _run_in_turn(self) -> None:
        while not self._stop.is_set():
            if not await is_wanted(self._log, self.part.id):
                self.is_in_a_run = True
                try:
                    with suppress(TransferBusy):
                        async with self._seats, self._group.held():
                            if not self._stop.is_set():
                                await self._run(names=self._group.names)
                        return
                finally:
                    self.is_in_a_run = False
                    for connection in self.part.connections:
                        connection.forget_folders()
            await wait_for_stop(self._stop, _TURN)


async def _pass_on_decisions(log: LogStore, after: int, watches: Sequence[_Watch]) -> int:
    if (last := await last_position(log)) != after:
        events = log.read_all(after=after, types=_DECISIONS)
        concerned = {event.stream.split("/")[1] async for event in events if event.stream}
        for each in watches:
            if each.part.id in concerned:
                each.prompt()
    return last


async def _follow_closures(watches: Sequence[_Watch]) -> None:
    """A run follows each opening and closing. Between runs, no login is kept to what is closed."""
    for each in watches:
        before, each.closures = each.closures, [connection.closure for connection in each.part.connections]
        if each.closures != before and any([*before, *each.closures]):
            each.prompt()
    busy = {connection for each in watches if each.is_in_a_run for connection in each.part.connections}
    for connection in {connection for each in watches for connection in each.part.connections} - busy:
        if connection.closure:
            await connection.endpoint.close()


async def _renew_logins(parts: Callable[[], Sequence[Transfer]], watches: Sequence[_Watch]) -> None:
    """An endpoint tries a refused login only once, so each new one is one more try."""
    fresh: Sequence[Transfer] = ()
    for number, each in enumerate(watches):
        for place, connection in enumerate(each.part.connections):
            if connection.may_log_in_again:
                fresh = fresh or parts()
                await connection.start_over(fresh[number].connections[place])
                each.prompt()
