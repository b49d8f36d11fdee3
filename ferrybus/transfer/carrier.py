"""Many files in flight: their order, their retries, and when to give up."""

import asyncio
import posixpath
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import count
from typing import TypeVar

from ferrybus.bus.store import LogError
from ferrybus.endpoints import LoginFailed, Passing, Unreachable
from ferrybus.foundation import clock
from ferrybus.foundation.errors import FerrybusError, Stopped, UsageError, describe
from ferrybus.foundation.names import UnsafeName
from ferrybus.transfer.context import LookAgain, Run
from ferrybus.transfer.folders import Folders
from ferrybus.transfer.intake import take_in
from ferrybus.transfer.protocol import advance
from ferrybus.transfer.reading import SourceChanged
from ferrybus.transfer.recognition import Candidate
from ferrybus.transfer.report import RunResult
from ferrybus.transfer.state import Pickup

T = TypeVar("T")
Item = TypeVar("Item", Pickup, Candidate)

FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 30.0
_FIRST_BACKOFF = timedelta(seconds=30)
_LONGEST_BACKOFF = timedelta(hours=1)
# Looking again follows from someone else's act, not from a fault. The limit only ends a standoff.
_MOST_LOOKS = 5


def retry_time(pickup: Pickup) -> datetime | None:
    """When a failed file is next due, for runs that honour the back-off."""
    if not (pickup.failures and pickup.failed_at):
        return None
    return pickup.failed_at + min(_FIRST_BACKOFF * (1 << min(pickup.failures - 1, 10)), _LONGEST_BACKOFF)


async def with_retries(run: Run, work: Callable[[], Awaitable[T]], pickup: Pickup | None = None) -> T:
    looks, faults = count(1), count()
    while True:
        try:
            return await work()
        except LookAgain:
            if next(looks) > _MOST_LOOKS:
                raise
        except Passing as fault:
            if (number := next(faults)) >= run.transfer.settings.retries:
                raise
            run.check_stop()
            seconds = min(FIRST_PAUSE * 2**number, _LONGEST_PAUSE)
            message = f"trying again in {seconds:g} s: {fault}"
            if pickup:
                await run.journal.record(
                    pickup, "file.retrying", message, {"error": str(fault)}, level="warning"
                )
            else:
                run.observer.note(message)
            await run.pause(seconds)


class Carrier:
    def __init__(self, run: Run, folders: Folders, result: RunResult, *, honour_backoff: bool) -> None:
        self._run = run
        self._folders = folders
        self._result = result
        self._honour_backoff = honour_backoff
        self._strict = run.transfer.settings.on_error == "stop"
        self._failed: set[str] = set()
        self.halted = False  # start no more files

    async def resume(self, pickups: Sequence[Pickup]) -> None:
        async def carry(pickup: Pickup) -> None:
            await self._carry(pickup, source_is_ready=False)

        await self._in_lanes(pickups, carry)

    async def send(self, candidates: Sequence[Candidate]) -> None:
        observer = self._run.observer
        observer.queued(len(candidates), sum(each.entry.size or 0 for each in candidates))

        async def carry(candidate: Candidate) -> None:
            pickup = await take_in(self._run, candidate)
            await self._carry(pickup, source_is_ready=True, refusal=candidate.refusal)
            observer.ended(pickup.id)

        await self._in_lanes(candidates, carry)

    async def _carry(self, pickup: Pickup, *, source_is_ready: bool, refusal: str | None = None) -> None:
        run = self._run
        due = retry_time(pickup)
        if pickup.id in self._failed:
            return
        if self._honour_backoff and due and due > clock.now():
            self._failed.add(pickup.id)
            self._result.waiting += 1
            self.halted |= self._strict
            return

        async def try_once() -> None:
            if refusal:
                raise UnsafeName(refusal)
            had_work = pickup.untouched
            await advance(run, self._folders, pickup, source_is_ready=source_is_ready)
            if not had_work and pickup.untouched and (source_is_ready or pickup.spooled):
                raise LookAgain("it had to be withdrawn each time")

        try:
            await with_retries(run, try_once, pickup)
        except (LogError, UsageError):
            raise
        except Stopped:
            self._result.waiting += 1
        except SourceChanged as change:
            self._result.waiting += 1
            self.halted |= run.transfer.in_order
            await run.journal.record(
                pickup, "file.postponed", f"not sent this time: {change}", level="warning"
            )
        except Exception as error:
            await self._fail(pickup, error)
        finally:
            run.read_at.pop(pickup.id, None)
        self.halted |= self._strict and bool(pickup.in_doubt)

    async def _fail(self, pickup: Pickup, error: Exception) -> None:
        run = self._run
        self._failed.add(pickup.id)
        # With nobody to deliver to, each further file would only wait out the same time-outs.
        nobody_there = isinstance(error, Unreachable | LoginFailed) and len(run.transfer.destinations) == 1
        self.halted |= self._strict or nobody_there
        problem = describe(error)
        if pickup.complete:
            problem = f"delivered, but the source could not be cleared away: {problem}"
        await run.journal.record(pickup, "file.failed", problem, {"error": problem}, level="error")

    async def _in_lanes(self, files: Sequence[Item], carry: Callable[[Item], Awaitable[None]]) -> None:
        """Files that are bound for one name share a lane, and so go as if they had come one by one."""
        transfer = self._run.transfer
        by_key: dict[Hashable, list[Item]] = {}
        for file in files:
            by_key.setdefault(None if transfer.in_order else self._likely_target(file.name), []).append(file)
        lanes = iter(by_key.values())
        fatal: list[Exception] = []

        async def work() -> None:
            for lane in lanes:
                for file in lane:
                    if self.halted or fatal or self._run.stop.is_set():
                        self._result.waiting += isinstance(file, Candidate)
                        continue
                    try:
                        await carry(file)
                    except Exception as error:
                        fatal.append(error)

        await asyncio.gather(*(work() for _ in range(min(transfer.files_in_flight, len(by_key)))))
        if fatal:
            raise fatal[0]

    def _likely_target(self, name: str) -> Hashable:
        """Exact unless a step renames the file. Then the lock on the real name still keeps files apart."""
        subfolder, file_name = posixpath.split(name)
        values = replace(self._run.macros, file_name=file_name, guid="guid", sequence=0)
        with suppress(FerrybusError):
            for destination in self._run.transfer.destinations.values():
                if not destination.names_are_unique:
                    return "/".join(destination.target(values, subfolder)).casefold()
        return name
