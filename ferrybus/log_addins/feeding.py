"""Offering events to an addin, and telling a bad event from an addin that is down.

An unexplained exception could be either. An event counts as bad only if it keeps failing while a later one
succeeds, so an outage sets nothing aside.
"""

import time
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from ferrybus.bus.events import Event
from ferrybus.endpoints import EndpointError
from ferrybus.endpoints.closures import Closed
from ferrybus.foundation.waiting import back_off
from ferrybus.log_addins.base import CannotHandle, Unavailable
from ferrybus.log_addins.host import AddinHost, Overdue

FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 30.0
TRIES = 3  # of one event, before later ones are tried ahead of it
LOOK_AHEAD = 20  # so many bad events in a row can be told from an outage
# With no later event to compare, a few minutes of failing must do, or one event could block a partition for good.
_TRIES_ALONE = 12

SetAside = Callable[[Event, str], Awaitable[None]]


class Round(NamedTuple):
    done: int  # so many events from the start are handled or set aside
    trouble: str | None  # why the next one is not
    is_outage: bool = False
    only_waits: bool = False  # for a connection that is closed or paused, which is no fault


class Feeder:
    """Call `offer` with the events that are not done, and wait `pause` seconds after a round with trouble."""

    def __init__(self, host: AddinHost, set_aside: SetAside) -> None:
        self._host = host
        self._most = host.batch_size  # events in the next call
        self._set_aside = set_aside
        self._suspect: str | None = None  # the id of the event that fails
        self._tries = 0
        self._bad_rounds = 0
        self._has_worked = True  # since an event was last set aside on weak evidence

    @property
    def pause(self) -> float:
        return back_off(self._bad_rounds - 1, FIRST_PAUSE, _LONGEST_PAUSE)

    def start_small(self) -> None:
        """For work that may be cut short: batches double from one event, so that most of it is kept."""
        self._most = 1

    async def offer(self, events: Sequence[Event]) -> Round:
        """One batch, so that little comes again after a kill. The rest is only for looking ahead."""
        outcome = await self._offer(events, min(len(events), self._most))
        self._bad_rounds = (0 if outcome.done else self._bad_rounds) + (outcome.trouble is not None)
        return outcome

    async def _offer(self, events: Sequence[Event], goal: int) -> Round:
        """A batch that fails is narrowed down to the event, so that this is the one which is shown and skipped."""
        done, singly_until = 0, int(bool(events) and events[0].id == self._suspect)
        failing_until = 0  # the end of the last batch that met an outage, which may be one event's
        while done < goal:
            size = max((failing_until - done) // 2, 1) if done < failing_until else goal - done
            batch = events[done : done + (1 if done < singly_until else size)]
            error = await self._try(batch)
            if error is None:
                done += len(batch)
            elif isinstance(error, Closed):
                return Round(done, str(error), is_outage=True, only_waits=True)
            elif len(batch) > 1 and not isinstance(error, Unavailable | EndpointError):
                singly_until = goal
            elif len(batch) > 1 and not isinstance(error, Overdue):
                failing_until, singly_until = done + len(batch), 1  # in a true outage, the first fails too
            else:
                outcome = await self._get_past(events[done:], error)
                done += outcome.done
                if outcome.trouble:
                    return outcome._replace(done=done)
        return Round(done, None)

    async def _get_past(self, events: Sequence[Event], error: Exception) -> Round:
        """There is an outage, or the first of `events` has failed alone."""
        first = events[0]
        if first.id != self._suspect:
            self._suspect, self._tries = first.id, 0
        if _is_outage(error):
            return Round(0, self._host.explain(error), is_outage=True)
        self._tries += 1
        alone = len(events) == 1 and self._tries >= _TRIES_ALONE and self._has_worked
        if isinstance(error, CannotHandle) or alone:
            self._has_worked &= not alone
            await self._set_aside(first, self._host.explain(error))
            return Round(1, None)
        for index, later in enumerate(events[1 : LOOK_AHEAD + 1] if self._tries >= TRIES else (), start=1):
            if (failure := await self._try([later])) is None:
                return await self._last_chance(events[:index])
            if _is_outage(failure):
                break
        return Round(0, self._host.explain(error))

    async def _last_chance(self, suspects: Sequence[Event]) -> Round:
        """The event after these has succeeded. Once more, in case it was an outage that ended just now."""
        for done, suspect in enumerate(suspects):
            if (error := await self._try([suspect])) is not None:
                if _is_outage(error):
                    return Round(done, self._host.explain(error), is_outage=True)
                await self._set_aside(suspect, self._host.explain(error))
        return Round(len(suspects) + 1, None)

    async def _try(self, batch: Sequence[Event]) -> Exception | None:
        started = time.monotonic()
        try:
            await self._host.handle(batch)
        except Exception as error:
            if isinstance(error, Overdue):  # else a slow addin would begin the same batch for ever
                self._most = max(len(batch) // 2, 1)
            return error
        if time.monotonic() - started < self._host.time_limit / 4:
            self._most = min(2 * self._most, self._host.batch_size)
        self._has_worked = True
        return None


def _is_outage(error: Exception) -> bool:
    return isinstance(error, Unavailable | OSError | EndpointError)
