"""What needs attention, as `ferrybus status` finds it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ferrybus.bus.store import LogError
from ferrybus.config.loading import read_config, read_home, read_names
from ferrybus.foundation.errors import ConfigError
from ferrybus.monitor.trouble import trouble_of
from ferrybus.service.attention import Attention, gather
from ferrybus.service.replies import match_replies
from ferrybus.service.storage.opening import open_storage
from ferrybus.transfer.actions.status import Concern
from ferrybus.transfer.definition import split_id


@dataclass(frozen=True)
class Status(Attention):
    error: str | None  # why the rest may be out of date
    disabled: Sequence[str]  # transfers with files that only a run can finish

    @property
    def ok(self) -> bool:
        return not (
            self.error
            or self.has_faults
            or self.disabled
            or any(trouble_of(each, self.outages) for each in self.mails)
        )


async def find_status(path: Path) -> Status:
    names, error = read_names(path), None
    async with open_storage(read_home(path), create=False) as storage:
        try:
            await match_replies(storage.log)  # or nothing would be overdue while nothing runs
        except LogError as cause:
            error = f"replies may be refused or overdue, but cannot be matched: {cause}"
        found = await gather(storage.log, names)
    return Status(**vars(found), error=error, disabled=_disabled(path, found.concerns))


def _disabled(path: Path, concerns: Sequence[Concern]) -> list[str]:
    files = (each for each in concerns if each.id and each.state in ("unfinished", "waiting", "failed"))
    if concerned := {split_id(each.transfer)[0] for each in files}:
        with suppress(ConfigError):  # a mistake in the settings must not hide the status
            transfers = read_config(path, []).transfers.values()
            return [each.name for each in transfers if each.id in concerned and not each.settings.enabled]
    return []
