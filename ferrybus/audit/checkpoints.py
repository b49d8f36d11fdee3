"""Signed statements of how far the trail has come, to be kept where this machine cannot change them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ferrybus.audit.checking import Checkpoint, check_trail
from ferrybus.audit.signing import own_key, read_signed, sign
from ferrybus.bus.store import LogStore, Mark
from ferrybus.bus.trail.table import Head
from ferrybus.foundation import clock
from ferrybus.foundation.errors import UsageError

ENDING = ".checkpoint.txt"
_LAST = "audit/checkpoint"  # a mark: the end of the trail at the last checkpoint


class Signed(NamedTuple):
    name: str
    content: bytes
    head: Head
    violations: list[str]  # in what has been added since the last one

    @property
    def marks(self) -> dict[str, Mark]:
        """To commit once it has left."""
        return {_LAST: self.head._asdict()}


async def make_checkpoint(log: LogStore, state: Path, keep: float) -> Signed:
    """A damaged trail gets one too: it keeps the damage from being mended unseen."""
    await own_key(log, state)  # first, as that may add a record
    now = clock.now()
    head, oldest, mark = await log.trail.head(), await log.trail.first(), await log.mark(_LAST)
    first = oldest.number if oldest else 1
    findings = await check_trail(log, after=Head(**mark) if mark and mark["number"] >= first else None)
    facts = {"time": clock.timestamp(now), **head._asdict(), "first": first, "keep": keep}
    content = await sign(log, state, "checkpoint", facts)
    name = f"ferrybus-{log.log_id}-{now:%Y%m%dT%H%M%S.%f}Z{ENDING}"
    return Signed(name, content, head, findings.violations)


def files_at(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if not (found := sorted(path.rglob(f"*{ENDING}")) if path.is_dir() else [path]):
            raise UsageError(f"{path} has no checkpoints. Their names end in {ENDING}.")
        yield from found


def read_checkpoint(path: Path, keys: list[str]) -> Checkpoint:
    return Checkpoint.of(str(path), read_signed(path, "checkpoint", keys))
