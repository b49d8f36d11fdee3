"""Trying again: within a run after a passing fault, and in later runs after a failure."""

from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from itertools import count
from typing import TypeVar

from ferrybus.endpoints import Passing
from ferrybus.endpoints.errors import Overreached
from ferrybus.foundation.waiting import back_off
from ferrybus.transfer.context import LookAgain, Run
from ferrybus.transfer.state import Pickup

T = TypeVar("T")

FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 30.0
_FIRST_BACKOFF = 30.0
_LONGEST_BACKOFF = 3600.0
# Looking again follows from someone else's act, not from a fault. The limit only ends a standoff.
_MOST_LOOKS = 5


def retry_time(pickup: Pickup) -> datetime | None:
    """When a failed file is next due, for runs that honour the back-off."""
    if not (pickup.failures and pickup.failed_at):
        return None
    return pickup.failed_at + timedelta(
        seconds=back_off(pickup.failures - 1, _FIRST_BACKOFF, _LONGEST_BACKOFF)
    )


async def with_retries(run: Run, work: Callable[[], Awaitable[T]], pickup: Pickup | None = None) -> T:
    looks, faults, retries = count(1), count(), run.transfer.settings.retries
    while True:
        try:
            return await work()
        except LookAgain:
            if next(looks) > _MOST_LOOKS:
                raise
        except Passing as fault:
            if isinstance(fault, Overreached):
                retries = run.transfer.settings.retries + 1
            if (number := next(faults)) >= retries:
                raise
            run.check_stop()
            seconds = back_off(number, FIRST_PAUSE, _LONGEST_PAUSE)
            message = f"trying again in {seconds:g} s: {fault}"
            if pickup:
                await run.journal.record(
                    pickup, "file.retrying", message, {"error": str(fault)}, level="warning"
                )
            else:
                run.observer.note(message)
            await run.pause(seconds)
