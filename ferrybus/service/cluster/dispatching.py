"""Both ends of the queue of runs: the scheduler's, which adds a job and waits for it, and that of a node at work."""

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from ferrybus.bus.store import LogError
from ferrybus.foundation.errors import describe
from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.routines.definition import RunRequest
from ferrybus.routines.execution import RoutineBusy
from ferrybus.routines.scheduler import Dispatch

if TYPE_CHECKING:
    from ferrybus.service.cluster.jobs import Jobs, Listed

_LOOK_SECONDS = 0.1
_BEATS = 5  # within `failover_after`
_WHILE_BUSY = 0.1
_AFTER_OUTAGE, _AFTER_TROUBLE = 0.5, 10.0


class RunQueue:
    def __init__(
        self,
        jobs: "Jobs",
        failover_after: float,
        carry_out: Dispatch,
        may_take: Callable[[str, int], bool],
        notify: Callable[[str], None],
    ) -> None:
        """`may_take` is given a routine, and the number of runs that this node has in hand."""
        self._jobs, self._carry_out, self._may_take, self._notify = jobs, carry_out, may_take, notify
        self._between_beats, self._beat_at = failover_after / _BEATS, 0.0
        self._failover_after = failover_after
        self._at_work: dict[int, asyncio.Task[None]] = {}
        self._listed: dict[str, Listed] = {}
        self._listed_at = 0.0  # when that listing was asked for
        self._news, self._wake = asyncio.Event(), asyncio.Event()

    async def dispatch(self, request: RunRequest, is_wanted: Callable[[], bool], stop: asyncio.Event) -> None:
        """Returns when the routine has no job any more, or at `stop`. Raises RoutineBusy unless it `is_wanted`.

        A job of an earlier leader stands in for this one. The scheduler asks again if that leaves work.
        """
        if not is_wanted():
            raise RoutineBusy(f"no node can take {request.routine}")
        if request.routine not in self._listed:
            await self._jobs.add(request)
            self._wake.set()
        added_at = time.monotonic()
        while not stop.is_set():
            await wait_for_stop(self._news, 1)
            job = self._listed.get(request.routine)
            if job is None and self._listed_at > added_at:
                return
            if not is_wanted() and job and job.waits:
                await self._jobs.withdraw(job.id)
                raise RoutineBusy(f"no node can take {request.routine}")

    async def run(self, stop: asyncio.Event) -> None:
        """Until `stop` is set, and the runs in hand have ended or been left open."""
        try:
            while self._at_work or not stop.is_set():
                self._wake.clear()
                try:
                    await self._look(is_stopping=stop.is_set())
                    await wait_for_stop(self._wake, _LOOK_SECONDS)
                except LogError as error:
                    self._notify(f"error: {error}")
                    await asyncio.sleep(_AFTER_OUTAGE)
            with suppress(LogError):
                await self._jobs.leave()  # so the jobs that it still has are stalled at once
        finally:
            for task in self._at_work.values():
                task.cancel()
            await self._jobs.close()

    async def _look(self, *, is_stopping: bool) -> None:
        jobs, now = self._jobs, time.monotonic()
        if now >= self._beat_at:
            await jobs.beat()
            self._beat_at = now + self._between_beats
        listing, waiting = await jobs.listing(), set[str]()
        for job in list(listing):
            if job.waits:
                waiting.add(job.routine)
            elif job.worker == jobs.worker and job.id not in self._at_work:
                # Ended, or taken by a request whose answer was lost. The log knows which.
                await (jobs.retry if is_stopping else jobs.finish)(job.id)
                listing.remove(job)
            elif job.is_stalled and job.id not in self._at_work:
                await jobs.retry(job.id)
        self._listed, self._listed_at = {job.routine: job for job in listing}, now
        self._news.set()
        self._news = asyncio.Event()
        # Only a few at each look, which leaves the rest to the other nodes.
        for _ in range(0 if is_stopping else os.cpu_count() or 1):
            fitting = [name for name in waiting if self._may_take(name, len(self._at_work))]
            if not (fitting and (taken := await jobs.take(fitting))):
                break
            waiting.discard(taken[1].routine)
            if taken[0] not in self._at_work:  # else it was taken for stalled, and is still in hand
                self._at_work[taken[0]] = asyncio.create_task(self._work(*taken))

    async def _work(self, job: int, request: RunRequest) -> None:
        """After trouble it keeps the job for a while, since the scheduler would make a new one at once."""
        try:
            until = (
                time.monotonic() + self._failover_after
            )  # by then, a holder that is gone has lost the lease
            while time.monotonic() < until:
                with suppress(RoutineBusy):
                    await self._carry_out(request)
                    return
                await asyncio.sleep(_WHILE_BUSY)
        except Exception as error:
            self._notify(f"{request.routine}: {describe(error)}")
            await asyncio.sleep(_AFTER_OUTAGE if isinstance(error, LogError) else _AFTER_TROUBLE)
        finally:
            del self._at_work[job]
            self._wake.set()
