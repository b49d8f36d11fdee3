"""Trying again: within a run after a passing fault, and in later runs after a failure."""

from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from itertools import count
from typing import TypeVar

from ferrybus.endpoints import LoginFailed, Passing
from ferrybus.endpoints.closures import Closed
from ferrybus.endpoints.errors import Overreached, retry_after
from ferrybus.endpoints.sending_connection import SendingConnection
from ferrybus.foundation import clock
from ferrybus.foundation.errors import describe
from ferrybus.foundation.waiting import back_off
from ferrybus.transfer.context import Run
from ferrybus.transfer.faults import LookAgain, is_shortage
from ferrybus.transfer.holds import cut_off
from ferrybus.transfer.record.state import Pickup
from ferrybus.transfer.record.trouble_events import file_retrying
from ferrybus.transfer.report import RunResult

T = TypeVar("T")

FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 30.0
_LONGEST_ASKED_PAUSE = 300.0  # a later run sees to a longer one
_FIRST_BACKOFF = 30.0
_LONGEST_BACKOFF = 3600.0
_LONGEST_WAIT = 6 * 3600.0  # or one file whose marker never comes would make a daily transfer an hourly one
# Looking again follows from someone else's act, not from a fault. The limit only ends a standoff.
_MOST_LOOKS = 5


def retry_time(pickup: Pickup) -> datetime | None:
    """When a failed file is next due, for runs that honour the back-off."""
    if not (pickup.failures and pickup.failed_at) or clock.is_ahead(pickup.failed_at):
        return None
    return pickup.failed_at + timedelta(
        seconds=back_off(pickup.failures - 1, _FIRST_BACKOFF, _LONGEST_BACKOFF)
    )


def next_useful_run(run: Run, result: RunResult) -> datetime | None:
    """When another run could get further without a person's help. None if no work of that kind is left."""
    if run.members.login_refused or run.stop.is_set():  # more tries would lock the account, or defy the stop
        return None
    ledger, now, failed_now = run.journal.ledger, clock.now(), {each["id"] for each in result.failed}
    failing = [
        (each, due)
        for each in ledger.pickups.values()
        if (due := retry_time(each)) and not (each.vanished or each.held or each.in_doubt or each.waits_for)
    ]
    backing_off = sum(due > now and each.id not in failed_now for each, due in failing)
    first_seen = run.journal.memory.unready_since.values()
    is_abandoned = bool(first_seen) and now.timestamp() - max(first_seen) > _LONGEST_WAIT
    # These need no run before their connection opens, except to be held once they are late.
    shut_out = [each for each in ledger.pickups.values() if each.waits_for]
    cut_offs = (at for each in shut_out if not each.complete and (at := cut_off(run, each)) and at > now)
    soonest = min(
        [*cut_offs, *(due for each, due in failing if each.own_faults < each.failures)], default=None
    )
    if result.system_failed or (result.waiting > backing_off + len(shut_out) and not is_abandoned):
        soonest = now
    asked = _pause_asked_for(run)
    return max(soonest, now + timedelta(seconds=asked)) if soonest and asked > 0 else soonest


def _pause_asked_for(run: Run) -> float:
    """Seconds, by the source or by every destination."""
    source, *destinations = (
        each.receiver.pause_left if isinstance(each, SendingConnection) else 0
        for each in run.transfer.connections
    )
    return max(source, min(destinations, default=0))


async def with_retries(run: Run, work: Callable[[], Awaitable[T]], pickup: Pickup | None = None) -> T:
    looks, faults, retries = count(1), count(), run.transfer.settings.retries
    while True:
        try:
            return await work()
        except LookAgain:
            if next(looks) > _MOST_LOOKS:
                raise
        except (LoginFailed, Closed) as fault:
            run.members.note_failure("", fault)
            raise
        except Passing as fault:
            if isinstance(fault, Overreached):
                retries = run.transfer.settings.retries + 1
            if (number := next(faults)) >= retries or (
                pickup and is_shortage(fault)
            ):  # the carrier sees to that
                raise
            if fault.retry_after > _LONGEST_ASKED_PAUSE:
                raise
            await pause_after(run, fault, number, pickup)


async def pause_after(run: Run, fault: Exception, earlier_pauses: int, pickup: Pickup | None) -> None:
    run.check_stop()
    seconds, error = back_off(earlier_pauses, FIRST_PAUSE, _LONGEST_PAUSE), describe(fault)
    seconds = max(seconds, retry_after(fault))
    message = f"trying again in {seconds:g} s: {error}"
    if pickup:
        await run.journal.commit(file_retrying(pickup, message, error))
    else:
        run.observer.note(message)
    await run.pause(seconds)
