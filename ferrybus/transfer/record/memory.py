"""What one run of a transfer leaves for the next, besides events. It is a mark, so an idle run adds no history."""

from dataclasses import asdict, dataclass, field
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from ferrybus.bus.store import LogStore, Mark

_PREFIX = "memory/transfer/"


def memory_mark(transfer_id: str) -> str:
    return f"{_PREFIX}{transfer_id}/"


async def transfers_with_memory(log: LogStore, transfer_id: str) -> list[str]:
    """That transfer, and the members of its source's group."""
    found = [name.split("/")[2] async for name, _ in log.all_marks(_PREFIX + transfer_id)]
    return [each for each in found if each.partition("@")[0] == transfer_id]


@dataclass
class Memory:
    mounts: dict[str, dict[str, str]] = field(default_factory=dict)
    """The file systems that have held its local folders: by machine, then their types by mount point."""
    dates: dict[str, bool] = field(default_factory=dict)
    """The times at which a source with macros has yet to be listed again, and whether files waited there."""
    unready_since: dict[str, float] = field(default_factory=dict)
    """When a run first saw each path that is still not ready."""
    stale_markers: dict[str, list[str]] = field(default_factory=dict)
    """By path, the versions of a waiting file and of its marker when that first seemed to be the older."""
    notes: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Those of its endpoints without folders, by connection and address."""
    restored_at: float | None = None
    """The log was restored then, and the files that were in the source have yet to be held."""

    @classmethod
    async def load(cls, log: LogStore, transfer_id: str) -> Self:
        return cls(**await log.mark(memory_mark(transfer_id)) or {})

    @classmethod
    def fits(cls, mark: Mark | None) -> bool:
        """For one that comes from a gateway."""
        try:
            TypeAdapter(cls).validate_python(asdict(cls(**mark or {})))
        except (TypeError, ValidationError):
            return False
        return True

    def as_mark(self) -> Mark | None:
        return {key: value for key, value in asdict(self).items() if value} or None
