"""A watched folder's run: files that become ready while others are under way join it.

A survey also settles what became of the files that the log knows, so it cannot run beside deliveries. A
latecomer needs none: it is a file under a name that neither the log nor this run has any business with.
"""

import asyncio
import posixpath
import time
from collections.abc import Coroutine
from typing import Any

from ferrybus.endpoints import EndpointError
from ferrybus.foundation.names import folder_of, why_unsafe
from ferrybus.transfer import hidden_names
from ferrybus.transfer.context import Run
from ferrybus.transfer.continuous.folder_watcher import Lookout
from ferrybus.transfer.continuous.watch_state import Vigil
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
from ferrybus.transfer.source.survey import Survey, survey

_TURN = 0.25  # seconds between tries to let in a file whose name was in use


async def take_as_they_come(
    run: Run, result: RunResult, carrier: Carrier, vigil: Vigil, lookout: Lookout
) -> None:
    door = _Door(run, result, carrier, vigil, lookout)
    vigil.is_full = vigil.is_full or not door.admits_all()
    try:
        if vigil.is_full:
            found = await with_retries(run, lambda: survey(run, lookout=lookout))
            for problem in found.problems:
                await run.report("folder.failed", problem, "error", error=problem)
            await carrier.resume(found.returned)
            await finish_rechecks(run)
        else:
            found = await door.latecomers()
        result.waiting += found.waiting
        if run.transfer.takes_files_singly:
            await queue_together(run, found.shared_markers())
            await door.keep_open_during(carrier.send(found.ready))
        else:
            await door.keep_open_during(send_found(run, carrier, found))
    except EndpointError:  # what is stored can go without the source
        await carrier.catch_up()
        raise
    await door.keep_open_during(carrier.catch_up())


class _Door:
    def __init__(self, run: Run, result: RunResult, carrier: Carrier, vigil: Vigil, lookout: Lookout) -> None:
        self._run, self._result, self._carrier = run, result, carrier
        self._vigil, self._lookout = vigil, lookout
        self._has_markers = run.transfer.source.settings.marker is not None
        self._needs_survey = (
            run.transfer.in_order or not run.transfer.takes_files_singly or run.journal.memory.restored_at
        )

    def admits_all(self) -> bool:
        if self._has_markers or self._needs_survey or self._lookout.fault or self._lookout.survey_at == 0:
            return False
        return len(self._strangers(self._lookout.ripe)) == len(self._lookout.ripe)

    async def keep_open_during(self, work: Coroutine[Any, Any, None]) -> None:
        run, lookout, tasks = self._run, self._lookout, set[asyncio.Task[None]]()

        async def start(batch: Coroutine[Any, Any, None]) -> None:
            tasks.add(task := asyncio.create_task(batch))
            task.add_done_callback(lambda _: lookout.wake.set())
            await asyncio.sleep(0)  # so that the carrier has its files as under way

        try:
            await start(work)
            while not (run.stop.is_set() or lookout.fault):
                tasks -= {each for each in tasks if each.done() and not each.exception()}
                if not tasks or any(each.done() for each in tasks):
                    break
                is_shut = self._needs_survey or self._carrier.halted
                if lookout.ripe and not (is_shut or await self._vigil.should_end(run, self._result)):
                    found = await self.latecomers()
                    if found.ready:
                        await queue_together(run, found.shared_markers())
                        await start(self._carrier.send(found.ready))
                await lookout.step(time.monotonic() + _TURN)
        except asyncio.CancelledError:
            for each in tasks:
                each.cancel()
            raise
        finally:
            outcomes = await asyncio.gather(*tasks, return_exceptions=True)
        for outcome in outcomes:
            if outcome:
                raise outcome

    async def latecomers(self) -> Survey:
        """Names are checked before the last look, so a file that has just been delivered cannot seem new."""
        lookout = self._lookout
        if self._has_markers:
            ready = await self._released()
        elif paths := self._strangers(lookout.ripe):
            await lookout.look_at(paths)
            paths = set() if lookout.fault else paths & lookout.ripe
            lookout.ripe -= paths
            ready = [self._candidate(path) for path in paths if folder_of(path) in lookout.folders]
            lookout.look_again_at(unfinished := await find_unfinished(self._run, ready))
            if unfinished:  # only a survey notes how long they have waited
                lookout.survey_at = min(lookout.survey_at, time.monotonic() + lookout.poll_every)
            ready = [each for each in ready if each.path not in unfinished]
        else:
            ready = []
        return Survey(sorted(ready, key=lambda each: each.name))

    async def _released(self) -> list[Candidate]:
        """Files that share a marker go together, so one that must wait for a survey keeps the others back."""
        run, lookout = self._run, self._lookout
        spoken_for = {each.marker.path.casefold() for each in self._open_files() if each.marker}
        free = self._strangers(set(lookout.known))
        before = dict(lookout.known)
        await lookout.look()
        if lookout.fault:
            return []
        # A file or marker that came during this look may have company that it missed, so all waits for the next.
        if lookout.known.items() - before.items():
            return []
        lookout.ripe.clear()
        lookout.survey_at = 0.0  # for those that stay behind
        listing = Listing(run.transfer.source, ())
        candidates = []
        for path, (entry, _) in lookout.known.items():
            listing.folders.setdefault(folder_of(path), {})[entry.name] = entry
            if lookout.is_marker(entry.name) or why_unsafe(entry.name):
                continue
            if path in free and folder_of(path) in lookout.folders:
                candidates.append(self._candidate(path))
            else:
                spoken_for.add(marker_path(run, entry.name, path).casefold())
        find_markers(run, listing, candidates)
        marked = [(each, each.marker.path.casefold()) for each in candidates if each.marker]
        spoken_for.update(marker for each, marker in marked if not each.is_vouched_for)
        return [each for each, marker in marked if marker not in spoken_for]

    def _strangers(self, paths: set[str]) -> set[str]:
        ledger, carrier = self._run.journal.ledger, self._carrier
        names = {path: self._name(path) for path in paths if folder_of(path) in self._lookout.folders}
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
        return join(self._lookout.folders[folder_of(path)] or ".", posixpath.basename(path))

    def _candidate(self, path: str) -> Candidate:
        entry, since = self._lookout.known[path]
        return Candidate(self._name(path), path, entry, refusal=why_unsafe(entry.name), seen_at=since)
