"""What a watch carries from one run of a transfer to the next."""

import math
import time

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import Event
from ferrybus.foundation import clock
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.waiting import back_off
from ferrybus.transfer.context import Run
from ferrybus.transfer.continuous.folder_watcher import FolderWatcher
from ferrybus.transfer.record.journal import Journal
from ferrybus.transfer.record.lease import is_wanted
from ferrybus.transfer.report import RunResult
from ferrybus.transfer.retries import retry_time
from ferrybus.transfer.source.rechecks import pending_rechecks

FIRST_PAUSE = 1.0
LONGEST_PAUSE = 60.0
_CHORES_EVERY = 3600.0  # forgetting old files, expiring copies, and reporting markers that do not come
_MOST_ERRORS = 20  # on record for one spell of trouble, whose wording may differ each time
_MOST_FILES_IN_A_RUN = 10_000  # a run keeps a little of each in memory
_LONGEST_OVERDUE = 60.0  # for so long may new files keep a run going that stands in the way of a full one


class WatchState:
    def __init__(self, watcher: FolderWatcher | None) -> None:
        self.watcher = watcher  # a queue has none
        self.due_at = 0.0  # of the next full run, on the monotonic clock
        self.fault: FerrybusError | None = None  # of the last wait on a queue
        self.broke = False  # the last run failed as a whole
        self.halted = False  # it left files untried
        self.is_full = True  # this run does not rely on the watcher alone
        self._journal: Journal | None = None
        self._errors: set[str] = set()
        self._repeats: list[str] = []
        self._rewordings = 0
        self._rounds = 0  # full runs in a row that left something open
        self._began = 0.0

    @property
    def full_run_at(self) -> float:
        return min(self.due_at, self.watcher.survey_at if self.watcher else math.inf)

    def hand_over(self) -> Journal | None:
        """Only a run that comes to its end gives it back."""
        journal, self._journal = self._journal, None
        return journal

    async def begin(self, run: Run) -> None:
        ledger, self._began = run.journal.ledger, time.monotonic()
        is_calm = not ledger.trouble and all(each.vanished for each in ledger.pickups.values())
        self.is_full = self._began >= self.full_run_at or not (run.journal.unbroken and is_calm)
        self.due_at = math.inf if self.is_full else self.due_at
        self.broke, self.halted, self._repeats = False, False, []
        self._errors = self._errors | {ledger.trouble.data["error"]} if ledger.trouble else set()
        run.is_repeat = self._is_repeat
        if watcher := self.watcher:
            tell = run.journal.listener

            def listen(event: Event) -> None:
                if event.type == FileEvent.CLAIMED and (
                    pickup := ledger.pickups.get(event.headers["pickup"])
                ):
                    for path in (pickup.path, *([pickup.marker.path] if pickup.marker else [])):
                        watcher.forget(path)
                tell(event)

            run.journal.listener = listen
        elif not run.journal.unbroken and await run.transfer.source.connection.endpoint.list("."):
            # Another run may have delivered a message whose lock we lost, and closed its stream.
            await run.transfer.source.connection.endpoint.close()

    def health_is_news(self, run: Run, result: RunResult) -> bool:
        """Also gives the result the errors that were not recorded again."""
        result.errors += self._repeats
        trouble = run.journal.ledger.trouble
        if not (trouble and result.errors):
            self._rewordings = 0
            return True
        self._rewordings += (is_other := trouble.data["error"] not in result.errors)
        return is_other and self._rewordings < _MOST_ERRORS

    async def should_end(self, run: Run, result: RunResult) -> bool:
        """Whether a run that could go on taking new files must make way."""
        now = time.monotonic()
        left_over = self.watcher is None or self.watcher.ripe or now >= self.full_run_at
        waits = left_over or any(each.error for each in run.journal.ledger.pickups.values())
        return (
            len(result.delivered) + len(result.failed) + len(result.skipped) >= _MOST_FILES_IN_A_RUN
            or (bool(waits) and now - self._began > _LONGEST_OVERDUE)
            or any(each.name in run.members.closures and not each.closure for each in run.connections)
            or await is_wanted(run.storage.log, run.transfer.id)
        )

    def end(self, run: Run, result: RunResult) -> None:
        """Work out when the next full run is due, even if no file comes."""
        ledger, now = run.journal.ledger, clock.now()
        self._journal = None if run.stop.is_set() else run.journal  # it may have been cut off in a commit
        pauses = [_CHORES_EVERY]
        is_open = bool(result.errors or self.halted or ledger.workspaces)
        for pickup in ledger.pickups.values():
            if (due := retry_time(pickup)) and due > now:
                pauses.append((due - now).total_seconds())
            elif not (pickup.vanished or pickup.held or pickup.in_doubt):
                is_open = True
        if pending_rechecks(run):
            pauses.append(LONGEST_PAUSE)
        if self.watcher and any(list(run.journal.memory.dates.values())[:-1]):  # it watches only today's
            pauses.append(self.watcher.poll_every)
        if is_open:
            pauses.append(0 if run.out_of_time else back_off(self._rounds, FIRST_PAUSE, LONGEST_PAUSE))
        self._rounds = self._rounds + 1 if is_open else 0
        self.due_at = min(self.due_at, time.monotonic() + min(pauses))
        if self.watcher and self.is_full and (self.broke or self.halted):
            # It may not have come to the survey. The next full run finds these files all the same.
            self.watcher.survey_at = math.inf
            self.watcher.ripe.clear()

    def _is_repeat(self, error: str) -> bool:
        if error in self._errors or len(self._errors) >= _MOST_ERRORS:
            self._repeats.append(error)
            return True
        self._errors.add(error)
        return False
