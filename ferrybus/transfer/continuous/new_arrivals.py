"""A watched folder's run: files that become ready while others are under way join it.

A survey also settles what became of the files that the log knows, so it cannot run beside deliveries. A
new arrival needs none: it is a file under a name that neither the log nor this run is using.
"""

import asyncio
import posixpath
import time
from collections.abc import Coroutine
from typing import Any

from ferrybus.endpoints import EndpointError
from ferrybus.endpoints.closures import Closed
from ferrybus.foundation.names import folder_of, why_unsafe
from ferrybus.transfer import hidden_names
from ferrybus.transfer.context import Run
from ferrybus.transfer.continuous.folder_watcher import FolderWatcher
from ferrybus.transfer.continuous.watch_state import WatchState
from ferrybus.transfer.dispatch.carrier import Carrier
from ferrybus.transfer.dispatch.packing import send_found
from ferrybus.transfer.record.state import Pickup
from ferrybus.transfer.report import RunResult
from ferrybus.transfer.retries import with_retries
from ferrybus.transfer.source.intake import queue_together
from ferrybus.transfer.source.listing import Listing, join
from ferrybus.transfer.source.markers import find_markers, marker_path
from ferrybus.transfer.source.readiness import find_unfinished
from ferrybus.transfer.source.rechecks import finish_rechecks
from ferrybus.transfer.source.recognition import Candidate
from ferrybus.transfer.source.survey import Look, Stillness, Survey, survey

_TURN = 0.25  # seconds between tries to let in a file whose name was in use


class SourceDown(EndpointError):
    """The watcher has just tried, so the run does not try again."""


class _Watched(Stillness):
    """The watcher has seen for how long each file has stood still, so a survey waits for nothing."""

    def __init__(self, run: Run, watcher: FolderWatcher) -> None:
        self._watcher, self._named_only = watcher, bool(run.transfer.source.settings.files)
        self.sees_checksum_files = not self._named_only

    async def find_restless(self, run: Run, look: Look) -> set[str]:
        watcher = self._watcher
        restless = watcher.surveyed(look.listing, look.began, [each.path for each in look.unproved])
        for each in look.candidates:
            each.seen_at = watcher.since(each.path)
        if look.lacks_checksum_files and self._named_only:
            watcher.survey_at = look.began + watcher.poll_every
        return restless - look.unmarked

    def note_unfinished(self, paths: set[str]) -> None:
        self._watcher.look_again_at(paths)


async def take_as_they_come(run: Run, result: RunResult, carrier: Carrier, state: WatchState) -> None:
    watcher = state.watcher
    assert watcher
    arrivals = _Arrivals(run, result, carrier, state, watcher)
    state.is_full = state.is_full or not arrivals.admits_all()
    try:
        run.transfer.source.connection.require_open()
        if state.is_full:
            if isinstance(watcher.fault, Closed):
                raise watcher.fault
            if watcher.fault:
                raise SourceDown(str(watcher.fault)) from watcher.fault
            found = await with_retries(run, lambda: survey(run, stillness=_Watched(run, watcher)))
            for problem in found.problems:
                await run.report("folder.failed", problem, "error", error=problem)
            await carrier.resume(found.returned)
            await finish_rechecks(run)
        else:
            found = await arrivals.find_ready()
        result.waiting += found.waiting
        if run.transfer.takes_files_singly:
            await queue_together(run, found.shared_markers())
            await arrivals.admit_during(carrier.send(found.ready))
        else:
            await arrivals.admit_during(send_found(run, carrier, found))
    except EndpointError:  # what is stored can go without the source
        await carrier.catch_up()
        raise
    await arrivals.admit_during(carrier.catch_up())


class _Arrivals:
    def __init__(
        self, run: Run, result: RunResult, carrier: Carrier, state: WatchState, watcher: FolderWatcher
    ) -> None:
        self._run, self._result, self._carrier = run, result, carrier
        self._state, self._watcher = state, watcher
        self._has_markers = run.transfer.source.settings.marker is not None
        self._needs_survey = (
            run.transfer.in_order or not run.transfer.takes_files_singly or run.journal.memory.restored_at
        )

    def admits_all(self) -> bool:
        if self._has_markers or self._needs_survey or self._watcher.fault or self._watcher.survey_at == 0:
            return False
        return len(self._new_among(self._watcher.ripe)) == len(self._watcher.ripe)

    async def admit_during(self, work: Coroutine[Any, Any, None]) -> None:
        run, watcher, tasks = self._run, self._watcher, set[asyncio.Task[None]]()

        async def start(batch: Coroutine[Any, Any, None]) -> None:
            tasks.add(task := asyncio.create_task(batch))
            task.add_done_callback(lambda _: watcher.wake.set())
            await asyncio.sleep(0)  # so that the carrier has its files as under way

        try:
            await start(work)
            while not (run.stop.is_set() or watcher.fault):
                tasks -= {each for each in tasks if each.done() and not each.exception()}
                if not tasks or any(each.done() for each in tasks):
                    break
                admits_none = self._needs_survey or self._carrier.halted
                if watcher.ripe and not (admits_none or await self._state.should_end(run, self._result)):
                    found = await self.find_ready()
                    if found.ready:
                        await queue_together(run, found.shared_markers())
                        await start(self._carrier.send(found.ready))
                await watcher.step(time.monotonic() + _TURN)
        except asyncio.CancelledError:
            for each in tasks:
                each.cancel()
            raise
        finally:
            outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        for outcome in outcomes:
            if outcome:
                raise outcome

    async def find_ready(self) -> Survey:
        """Names are checked before the last look, so a file that has just been delivered cannot seem new."""
        watcher = self._watcher
        if self._has_markers:
            ready = await self._released()
        elif paths := self._new_among(watcher.ripe):
            await watcher.look_at(paths)
            paths = set() if watcher.fault else paths & watcher.ripe
            watcher.ripe -= paths
            ready = [self._candidate(path) for path in paths if folder_of(path) in watcher.folders]
            watcher.look_again_at(unfinished := await find_unfinished(self._run, ready))
            if unfinished:  # only a survey notes how long they have waited
                watcher.survey_at = min(watcher.survey_at, time.monotonic() + watcher.poll_every)
            ready = [each for each in ready if each.path not in unfinished]
        else:
            ready = []
        return Survey(sorted(ready, key=lambda each: each.name))

    async def _released(self) -> list[Candidate]:
        """Files that share a marker go together, so one that must wait for a survey keeps the others back."""
        run, watcher = self._run, self._watcher
        spoken_for = {each.marker.path.casefold() for each in self._open_files() if each.marker}
        free = self._new_among(set(watcher.known))
        before = dict(watcher.known)
        await watcher.look()
        if watcher.fault:
            return []
        # A file or marker that came during this look may have company that it missed, so all waits for the next.
        if watcher.known.items() - before.items():
            return []
        watcher.ripe.clear()
        watcher.survey_at = 0.0  # for those that stay behind
        listing = Listing(run.transfer.source, ())
        candidates = []
        for path, (entry, _) in watcher.known.items():
            listing.folders.setdefault(folder_of(path), {})[entry.name] = entry
            if watcher.is_marker(entry.name) or why_unsafe(entry.name):
                continue
            if path in free and folder_of(path) in watcher.folders:
                candidates.append(self._candidate(path))
            else:
                spoken_for.add(marker_path(run, entry.name, path).casefold())
        find_markers(run, listing, candidates)
        marked = [(each, each.marker.path.casefold()) for each in candidates if each.marker]
        spoken_for.update(marker for each, marker in marked if not each.is_vouched_for)
        return [each for each, marker in marked if marker not in spoken_for]

    def _new_among(self, paths: set[str]) -> set[str]:
        ledger, carrier = self._run.journal.ledger, self._carrier
        names = {path: self._name(path) for path in paths if folder_of(path) in self._watcher.folders}
        busy = {each.name for each in self._open_files()}
        targets = {carrier.likely_target(name) for name in busy}
        taken = set(names.values()).intersection(each.name for each in ledger.remembered.values()) | busy
        ours = {path for each in ledger.pickups.values() for path in (each.path, each.archive)}
        ours.update(paths.intersection(each.path for each in ledger.remembered.values()), carrier.under_way)
        return {
            path
            for path, name in names.items()
            if not (name in taken or path in ours or hidden_names.parse(posixpath.basename(path)))
            and not (targets and carrier.likely_target(name) in targets)
        }

    def _open_files(self) -> list[Pickup | Candidate]:
        return [*self._run.journal.ledger.pickups.values(), *self._carrier.under_way.values()]

    def _name(self, path: str) -> str:
        return join(self._watcher.folders[folder_of(path)] or ".", posixpath.basename(path))

    def _candidate(self, path: str) -> Candidate:
        entry, since = self._watcher.known[path]
        return Candidate(self._name(path), path, entry, refusal=why_unsafe(entry.name), seen_at=since)
