"""Which node watches each continuous transfer. That is a mark, and counts for as long as its node serves.

It only spares work: each run of a watch still takes the transfer's lease. So a watch can move as soon as its node is
late, and the new one's `quiet_for` passes while the old one's leases run out.
"""

import asyncio
import math
from collections.abc import Callable, Collection
from contextlib import suppress

from ferrybus.bus.store import LeaseHeld, LogError, LogStore, Mark
from ferrybus.bus.writer import exclusive_writer
from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.service.cluster.membership import LOOK_SECONDS, Membership
from ferrybus.service.cluster.node_reports import list_nodes

_WATCHERS = "watcher/"  # also the name of the lease


class Watches:
    def __init__(
        self,
        log: LogStore,
        member: Membership,
        fitting: Callable[[], Collection[str]],
        changed: Callable[[], None],
    ) -> None:
        self._log, self._member, self._fitting, self._changed = log, member, fitting, changed
        self._own = set[str]()

    def has(self, transfer: str) -> bool:
        return self._member.is_present and transfer in self._own

    async def run(self, stop: asyncio.Event) -> None:
        while not stop.is_set():
            before = self._own
            with suppress(LogError, LeaseHeld):  # the membership reports an outage
                await self._look()
            if self._own != before:
                self._changed()
            await wait_for_stop(stop, LOOK_SECONDS)

    async def _look(self) -> None:
        fitting, key = set(self._fitting() if self._member.is_present else ()), self._member.key
        if self._member.is_late or not (fitting or self._own):
            return
        self._own, free = await self._survey(
            fitting, {each.key for each in self._member.others if not each.is_late}
        )
        if not (free or self._own - fitting):
            return
        async with exclusive_writer(self._log, _WATCHERS) as writer:
            living = [each for each in await list_nodes(self._log) if each.is_alive and not each.is_late]
            own, free = await self._survey(fitting, {each.key for each in living})
            sharing = sum(each.state == "serving" and "continuous" in each.roles for each in living)
            taken = sorted(free)[: math.ceil(len(free) / max(sharing, 1))]
            marks: dict[str, Mark | None] = {_WATCHERS + name: None for name in own - fitting}
            marks |= {_WATCHERS + name: {"node": key} for name in taken}
            await self._log.append([], lease=writer.lease, marks=marks)
            self._own = (own & fitting).union(taken)

    async def _survey(self, fitting: set[str], living: Collection[str]) -> tuple[set[str], set[str]]:
        """This node's transfers, and those of `fitting` that no living node has."""
        marks = await self._log.marks(_WATCHERS)
        watchers = {name.removeprefix(_WATCHERS): mark["node"] for name, mark in marks.items()}
        own = {name for name, node in watchers.items() if node == self._member.key}
        return own, {name for name in fitting - own if watchers.get(name) not in living}
