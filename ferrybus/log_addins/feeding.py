"""Offering events to an addin, and telling a bad event from an addin that is down.

An unexplained exception could be either. An event counts as bad only if it keeps failing while a later one
succeeds, so an outage sets nothing aside.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from ferrybus.bus.events import Event
from ferrybus.endpoints import EndpointError
from ferrybus.foundation.redaction import explain
from ferrybus.log_addins.base import CannotHandle, Unavailable
from ferrybus.log_addins.host import AddinHost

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


class Feeder:
    """Call `offer` with the events that are not done, and wait `pause` seconds after a round with trouble."""

    def __init__(self, host: AddinHost, set_aside: SetAside) -> None:
        self._host = host
        self._set_aside = set_aside
        self._suspect: str | None = None  # the id of the event that fails
        self._tries = 0
        self._bad_rounds = 0
        self._has_worked = True  # since an event was last set aside on weak evidence

    @property
    def pause(self) -> float:
        return float(min(FIRST_PAUSE * 2 ** min(self._bad_rounds - 1, 10), _LONGEST_PAUSE))

    async def offer(self, events: Sequence[Event], *, at_least: int | None = None) -> Round:
        """Ends at trouble, or once all are done, or `at_least` of them."""
        outcome = await self._offer(events, min(len(events), at_least or len(events)))
        self._bad_rounds = (0 if outcome.done else self._bad_rounds) + (outcome.trouble is not None)
        return outcome

    async def _offer(self, events: Sequence[Event], goal: int) -> Round:
        done = 0
        singly_until = int(bool(events) and events[0].id == self._suspect)
        while done < goal:
            batch = events[done : done + (1 if done < singly_until else self._host.addin.batch_size)]
            error = await self._try(batch)
            if error is None:
                done += len(batch)
            elif _is_outage(error):
                return Round(done, self._explain(error), is_outage=True)
            elif len(batch) > 1:
                singly_until = done + len(batch)
            elif passed := await self._get_past(events[done:], error):
                done += passed
            else:
                return Round(done, self._explain(error))
        return Round(done, None)

    async def _get_past(self, events: Sequence[Event], error: Exception) -> int:
        """The first of `events` has failed alone. Returns how many are dealt with, if any."""
        first = events[0]
        self._tries = self._tries + 1 if first.id == self._suspect else 1
        self._suspect = first.id
        alone = len(events) == 1 and self._tries >= _TRIES_ALONE and self._has_worked
        if isinstance(error, CannotHandle) or alone:
            self._has_worked &= not alone
            await self._set_aside(first, self._explain(error))
            return 1
        for index, later in enumerate(events[1 : LOOK_AHEAD + 1] if self._tries >= TRIES else (), start=1):
            if (failure := await self._try([later])) is None:
                # Once more, in case it was an outage that ended just now.
                for suspect in events[:index]:
                    if again := await self._try([suspect]):
                        await self._set_aside(suspect, self._explain(again))
                return index + 1
            if _is_outage(failure):
                break
        return 0

    async def _try(self, batch: Sequence[Event]) -> Exception | None:
        try:
            await self._host.handle(batch)
        except Exception as error:
            return error
        self._has_worked = True
        return None

    def _explain(self, error: Exception) -> str:
        return explain(error, self._host.addin.settings)


def _is_outage(error: Exception) -> bool:
    return isinstance(error, Unavailable | OSError | EndpointError)
