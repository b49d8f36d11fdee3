"""Whether any worker has what a run needs, and telling people when none has."""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ferrybus.bus.events import Event
from ferrybus.bus.store import LeaseHeld, LogError, LogStore
from ferrybus.bus.writer import exclusive_writer
from ferrybus.config.model import Config
from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.routines.controls import pauses
from ferrybus.routines.definition import Routine
from ferrybus.service.cluster.node_reports import key_of, list_nodes
from ferrybus.service.gateway.assigning import gateways

_UNPLACED = "unplaced/"  # streams, open while no worker can take a run; also the name of the lease
_LOOK_SECONDS = 0.5
_STILL_WANTED = 3.0  # the scheduler asks again each second


@dataclass(frozen=True)
class Offer:
    """What one node has."""

    roles: Collection[str]
    capabilities: Collection[str]


def lacking(
    routine: Routine, own: Collection[str], of_gateways: Sequence[Collection[str]] = ()
) -> list[list[str]]:
    """The needs of those tasks that a node could neither do nor hand to a gateway."""
    places = (own, *of_gateways)
    return sorted(sorted(needs) for needs in routine.needs if not any(map(needs.issubset, places)))


async def unplaced(log: LogStore) -> list[Event]:
    return [events[0] async for _, events in log.all_open_streams(_UNPLACED)]


class Placing:
    """Its view of the others is up to a second old. Without `needs` in the configuration, it reads nothing."""

    def __init__(
        self, log: LogStore, node: str, config: Callable[[], Config], own: Callable[[], Offer]
    ) -> None:
        self._log, self._key, self._config, self._own = log, key_of(node), config, own
        self._others: list[Offer] = []
        self._gateways: list[Collection[str]] = []
        self._asked_at: dict[str, float] = {}
        self._stuck_since: dict[str, float] = {}
        self._idle_since: dict[str, float] = {}

    def fits_here(self, name: str) -> bool:
        routine = self._config().routines.get(name)
        return routine is not None and not lacking(routine, self._own().capabilities, self._gateways)

    def fits_somewhere(self, name: str, role: str = "scheduler") -> bool:
        routine = self._config().routines[name]
        nodes = [each for each in (self._own(), *self._others) if role in each.roles]
        return any(not lacking(routine, each.capabilities, self._gateways) for each in nodes)

    def is_for_reporting(self, schedules: bool, leads: bool) -> bool:
        if "scheduler" in self._own().roles:
            return schedules
        return leads and not any("scheduler" in each.roles for each in self._others)

    def note_wanted(self, name: str) -> None:
        self._asked_at[name] = time.monotonic()

    async def look(self) -> None:
        if any(each.needs for each in self._config().routines.values()):
            nodes = [each for each in await list_nodes(self._log) if each.is_alive and each.key != self._key]
            self._others = [Offer(each.roles, each.capabilities) for each in nodes]
            self._gateways = [each.capabilities for each in await gateways(self._log) if each.is_alive]

    async def run(self, is_reporter: Callable[[], bool], stop: asyncio.Event) -> None:
        """Start it anew after a reload."""
        has_needs = any(each.needs for each in self._config().routines.values())
        while not stop.is_set():
            try:
                await self.look()
                if not is_reporter():
                    self._stuck_since, self._idle_since = {}, {}
                elif not await self._report() and not has_needs:
                    await stop.wait()
            except LogError:  # after an outage, all get time to show up again
                self._stuck_since, self._idle_since = {}, {}
            await wait_for_stop(stop, _LOOK_SECONDS)

    async def _report(self) -> bool:
        """Whether any report stands. Each change must have lasted, or every restart would raise an alarm."""
        config, now = self._config(), time.monotonic()
        self._asked_at = {name: at for name, at in self._asked_at.items() if now - at < _STILL_WANTED}
        wanted = dict.fromkeys(config.continuous, "continuous") | dict.fromkeys(self._asked_at, "scheduler")
        needy = {
            name: role
            for name, role in wanted.items()
            if name in config.routines and config.routines[name].needs
        }
        stuck = {name for name, role in needy.items() if not self.fits_somewhere(name, role)}
        stuck -= (await pauses(self._log)).keys() if stuck else set()
        told = {each.headers["routine"] for each in await unplaced(self._log)}
        self._stuck_since = {name: self._stuck_since.get(name, now) for name in stuck}
        self._idle_since = {name: self._idle_since.get(name, now) for name in told - stuck}
        patience = config.home.failover_after
        new = {name for name, since in self._stuck_since.items() if now - since >= patience} - told
        over = {
            name
            for name, since in self._idle_since.items()
            if name in needy or name not in config.routines or now - since >= patience
        }
        if new or over:
            with suppress(LeaseHeld):
                await self._record({name: config.routines[name] for name in new}, over)
        return bool(told or stuck)

    async def _record(self, new: Mapping[str, Routine], over: Collection[str]) -> None:
        async with exclusive_writer(self._log, _UNPLACED) as writer:
            told = {each.headers["routine"] for each in await unplaced(self._log)}
            events = [_waits(routine) for name, routine in new.items() if name not in told]
            await writer.commit(*events, *(_goes_on(name) for name in over if name in told))


def describe_needs(needs: Sequence[Sequence[str]]) -> str:
    return " and ".join(f"[{', '.join(each)}]" for each in needs)


def _waits(routine: Routine) -> Event:
    needs = lacking(routine, ())
    return Event(
        type="routine.unplaced",
        level="error",
        message=f"{routine.name}: waits, because it needs {describe_needs(needs)} and no node, by itself or with "
        "its gateways, has all that. Start one with `ferrybus serve --capability`, or a gateway.",
        headers={"routine": routine.name},
        data={"needs": needs},
        stream=f"{_UNPLACED}{routine.name}/",
    )


def _goes_on(name: str) -> Event:
    return Event(
        type="routine.placed",
        message=f"{name}: no longer waits for a worker",
        headers={"routine": name},
        stream=f"{_UNPLACED}{name}/",
        effect="close",
    )
