"""The log cleaner's note of its last run, for `verify` and for those who keep the text of events elsewhere."""

from typing import NamedTuple

from ferrybus.bus.store import LogStore
from ferrybus.foundation.randomness import random_hex

_MARK = "housekeeping/cleaned"


class Cleaning(NamedTuple):
    id: str = ""
    up_to: int = 0  # no cleaning so far has removed a later event


async def last_cleaning(log: LogStore) -> Cleaning:
    return Cleaning(**await log.mark(_MARK) or {})


async def note_cleaning(log: LogStore, up_to: int) -> None:
    """Also if nothing was removed: the run before may have been cut off before its note."""
    cleaning = Cleaning(random_hex(), max(up_to, (await last_cleaning(log)).up_to))
    await log.append([], marks={_MARK: cleaning._asdict()})
