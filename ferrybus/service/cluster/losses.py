"""Telling people that a node or a gateway is gone. The work goes on elsewhere, so nothing else may show it."""

import asyncio
import time
from collections.abc import Callable

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogError, LogStore
from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.service.cluster.node_reports import list_nodes
from ferrybus.service.gateway import board
from ferrybus.service.gateway.assigning import gateways

_LOOK_SECONDS = 2.0


class Losses:
    """A loss must have lasted while this node looked: after an outage or a restart, all the others seem silent."""

    def __init__(self, log: LogStore, failover_after: float) -> None:
        self._log, self._failover_after = log, failover_after
        self._since: dict[str, float] = {}
        self._told = set[str]()

    async def run(self, leads: Callable[[], bool], stop: asyncio.Event) -> None:
        while not stop.is_set():
            await wait_for_stop(stop, _LOOK_SECONDS)
            try:
                await self.look() if leads() else self._since.clear()
            except LogError:
                self._since.clear()

    async def look(self) -> None:
        asked_at, lost = time.monotonic(), await self._lost()
        now = time.monotonic()
        if now - asked_at > self._failover_after:  # the log was away meanwhile
            self._since.clear()
        self._since = {key: self._since.get(key, now) for key in lost}
        self._told &= lost.keys()
        # A gateway that has lost the server pauses for up to SILENT_AFTER between its tries.
        patience = {"node.lost": self._failover_after, "gateway.lost": 2 * board.SILENT_AFTER}
        for key, event in lost.items():
            if key not in self._told and now - self._since[key] >= patience[event.type]:
                await self._log.append([event])
                self._told.add(key)

    async def _lost(self) -> dict[str, Event]:
        """Errors, since by default only those are mailed. By their ids, a later leader does not repeat them."""
        nodes = {
            each.key: Event(
                id=f"lost:{each.key}:{each.seen}",
                type="node.lost",
                level="error",
                message=f"the node {each.name} is lost: process {each.pid} on {each.host} has died, frozen or "
                "lost the database. Start it again, or check that machine.",
                headers={"node": each.name},
            )
            for each in await list_nodes(self._log)
            if each.in_cluster and not each.is_alive
        }
        return nodes | {
            f"{each.name} {each.seen}": Event(
                id=f"lost:gateway/{each.name}:{each.seen}",
                type="gateway.lost",
                level="error",
                message=f"the gateway {each.name} is lost: it last called at {each.seen}. "
                "Start it again, or check its way to the server.",
                headers={"gateway": each.name},
            )
            for each in await gateways(self._log)
            if each.state == "silent"
        }
