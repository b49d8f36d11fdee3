"""Running one monitor. It holds its lease only for a pass, so `serve`, `run` and `monitor` can take turns."""

import math

from ferrybus.monitor import outbox
from ferrybus.monitor.bus_pass import BusPass, Conditions, first_position
from ferrybus.monitor.held import mail_held
from ferrybus.monitor.memory import Memory, key_of
from ferrybus.monitor.passes import Monitor, Outcome, Pass, Show
from ferrybus.monitor.source_pass import SourcePass


class Watcher:
    def __init__(self, monitor: Monitor) -> None:
        self.monitor = monitor
        self._key = key_of(monitor.name)
        self._conditions = Conditions()

    async def begin(self) -> None:
        """Fix where a new monitor of the bus starts, without a pass."""
        log = self.monitor.log
        if self.monitor.source is None and self._key not in await log.cursors():
            async with outbox.turn(log, self._key, 0) as lease:
                if self._key not in await log.cursors():
                    await first_position(self.monitor, lease)

    async def look(self, *, patience: float, least_interval: float = 0, seconds: float = math.inf) -> Outcome:
        """Queue what is due. Raises LeaseHeld if another process is at it for longer than `patience`.

        It reads what it can in about `seconds`, but always finishes with that: broken off, it would never get on.
        """
        monitor = self.monitor
        async with outbox.turn(monitor.log, self._key, patience) as lease:
            this = Pass(monitor, await Memory.load(monitor.log, monitor.name), lease, None)
            await outbox.sweep(monitor.log, monitor.content, self._key, lease, this.memory.notes.stored_ids)
            return await self._run(this, least_interval, seconds)

    async def preview(self, show: Show) -> Outcome:
        monitor = self.monitor
        return await self._run(Pass(monitor, await Memory.load(monitor.log, monitor.name), None, show))

    async def _run(self, this: Pass, least_interval: float = 0, seconds: float = math.inf) -> Outcome:
        source, notes = self.monitor.source, this.memory.notes
        if notes.held and notes.source != (source.name if source else None):  # of the source it had before
            await mail_held(this)
            await this.commit()
        if source:
            await SourcePass(this, source, seconds).run(least_interval)
        else:
            await BusPass(this, self._conditions, seconds).run(least_interval)
        return this.outcome
