"""Finding the one file whose steps kill the process, so that it fails and the others go.

After a run has died, the files that it had in their steps go one at a time, each on record first.
"""

from collections.abc import Sequence
from typing import TypeVar

from ferrybus.transfer.context import Run
from ferrybus.transfer.faults import FileFault
from ferrybus.transfer.record.state import Pickup
from ferrybus.transfer.record.trouble_events import file_isolated
from ferrybus.transfer.source.recognition import Candidate
from ferrybus.transfer.source.sets import FileSet

Item = TypeVar("Item", Pickup, Candidate, FileSet)

_DEATHS = 2  # one may have been a kill that had nothing to do with the file
_CAUSE = (
    "the process ended while only this file was in its steps. "
    "A step may crash on it, or need more memory for it than the service's 'memory_limit'."
)


class Fatal(FileFault):
    pass


class Suspects:
    def __init__(self, run: Run) -> None:
        self._run, ledger = run, run.journal.ledger
        self._after_a_death = bool(ledger.unfinished_runs)
        self._ids = {
            each.id
            for each in (ledger.pickups.values() if run.transfer.all_steps else ())
            if each.awaits_steps and not each.held and (self._after_a_death or each.lone_tries)
        }

    def set_apart(self, files: Sequence[Item]) -> tuple[Sequence[Item], list[Item]]:
        """The others, and then the suspects, with the likeliest last. Where order matters, it stays."""
        if not self._ids or self._run.transfer.in_order:  # then they go one at a time anyway
            return files, []
        alone = [each for each in files if self._suspicion(each) >= 0]
        return [each for each in files if self._suspicion(each) < 0], sorted(alone, key=self._suspicion)

    async def before_try(self, pickup: Pickup) -> None:
        """Raises Fatal in place of a try, so that every second run ends well. The next run tries once more."""
        if pickup.id not in self._ids or not pickup.awaits_steps:
            return
        journal, has_died = self._run.journal, self._after_a_death and pickup.lone_tries
        if has_died and pickup.lone_tries >= _DEATHS:
            raise Fatal(_CAUSE)
        await journal.commit(file_isolated(pickup, _CAUSE if has_died else None))

    def _suspicion(self, file: Pickup | Candidate | FileSet) -> int:
        """Its lone tries, or -1 if it is no suspect."""
        if isinstance(file, FileSet):
            return max(map(self._suspicion, file.files))
        pickup = file.pickup if isinstance(file, Candidate) else file
        if pickup is None or pickup.id not in self._ids or file.envelope.session:
            return -1
        return pickup.lone_tries
