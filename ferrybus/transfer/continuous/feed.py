"""A run of a continuous transfer."""

from contextlib import suppress
from functools import partial

from ferrybus.endpoints.queue_connection import QueueConnection
from ferrybus.foundation.errors import FerrybusError, Stopped
from ferrybus.transfer.closures import require_intake
from ferrybus.transfer.context import Run
from ferrybus.transfer.continuous.new_arrivals import take_as_they_come
from ferrybus.transfer.continuous.watch_state import WatchState
from ferrybus.transfer.definition import Transfer
from ferrybus.transfer.dispatch.carrier import Carrier
from ferrybus.transfer.feeds import Feed, drain_queue
from ferrybus.transfer.record.journal import Journal
from ferrybus.transfer.report import RunResult


class WatchFeed(Feed):
    is_lasting = True

    def __init__(self, state: WatchState) -> None:
        self._state = state

    def turn(self, transfer: Transfer) -> tuple[float, Journal | None]:
        return 0, self._state.hand_over()

    async def begin(self, run: Run) -> None:
        await self._state.begin(run)
        await super().begin(run)

    async def supply(self, run: Run, result: RunResult, carrier: Carrier) -> None:
        state, source = self._state, run.transfer.source.connection
        with suppress(Stopped):
            if carrier.halted:
                pass
            elif isinstance(source, QueueConnection):
                require_intake(run.transfer)
                if state.fault and not source.held:
                    raise state.fault
                await drain_queue(run, carrier, source, partial(state.should_end, run, result))
            else:
                await take_as_they_come(run, result, carrier, state)
        state.halted = carrier.halted

    def shows_health(self, run: Run, result: RunResult) -> bool:
        return self._state.health_is_news(run, result)

    def end(self, run: Run, result: RunResult, failure: FerrybusError | None) -> None:
        self._state.broke = failure is not None
        self._state.end(run, result)
