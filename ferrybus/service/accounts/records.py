"""What users, sessions and tokens share: their secrets, their last use, and one change at a time."""

import asyncio
import hashlib
import unicodedata
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from ferrybus.bus.events import Event
from ferrybus.bus.store import LeaseHeld, LogError, LogStore, Mark
from ferrybus.foundation import clock
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.users import this_process

USED = "access/used/"  # apart from the thing itself, so that noting a use cannot undo a revocation
_NOTED_EVERY = timedelta(minutes=1)
_LEASE = "access"
_TRIES = 500


class Unknown(UsageError):
    """There is no such user or token."""


def digest(secret: str) -> str:
    """For random secrets, which are too long to guess and so need no slow hash."""
    return hashlib.sha256(secret.encode(errors="backslashreplace")).hexdigest()


def fitted_name(name: str) -> str:
    """With `_` for each character that a name cannot have."""

    def fits(char: str, is_first: bool) -> bool:
        # Many scripts write vowels as marks, which are no letters to `isalnum`.
        return char.isalnum() or (
            not is_first and (char in ".@+-'" or unicodedata.category(char) in ("Mn", "Mc"))
        )

    return "".join(char if fits(char, not index) else "_" for index, char in enumerate(name[:100]))


def checked_name(name: str) -> str:
    if not name or name != fitted_name(name):
        raise UsageError(
            "a name has up to 100 letters, digits and . @ + - _ ', and starts with a letter or digit."
        )
    return name


async def last_use(log: LogStore, id: str) -> datetime | None:
    mark = await log.mark(USED + id)
    return datetime.fromisoformat(mark["time"]) if mark else None


def used_now(*ids: str) -> dict[str, Mark | None]:
    return {USED + each: {"time": clock.timestamp(clock.now())} for each in ids}


async def note_use(log: LogStore, last: datetime | None, *ids: str) -> None:
    if last is None or clock.is_ahead(last) or clock.now() - last >= _NOTED_EVERY:
        with suppress(LogError):  # with a full disk, people need the console most
            await log.append([], marks=used_now(*ids))


@dataclass
class Change:
    by: str
    events: list[Event] = field(default_factory=list)
    marks: dict[str, Mark | None] = field(default_factory=dict)

    def record(self, type: str, message: str, data: Mapping[str, Any]) -> None:
        self.events.append(Event(type=type, message=f"{self.by} {message}", data={**data, "by": self.by}))


@asynccontextmanager
async def changing(log: LogStore, by: str) -> AsyncIterator[Change]:
    """Commits at the end. The lease keeps two admins from each removing the other."""
    for tries_left in reversed(range(_TRIES)):
        try:
            lease = await log.acquire(_LEASE, this_process(), 10)
            break
        except LeaseHeld:
            if not tries_left:
                raise
            await asyncio.sleep(0.025)
    try:
        yield (change := Change(by))
        await log.append(change.events, lease=lease, marks=change.marks)
    finally:
        await log.release(lease)
