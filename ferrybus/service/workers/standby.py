"""Workers that wait, logged in, for the next run of any transfer that uses their server."""

import asyncio
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

from ferrybus.config.endpoint import EndpointConfig
from ferrybus.config.model import Config, TransferConfig
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.resting import Resting
from ferrybus.foundation.grouping import in_background
from ferrybus.routines.tasks.base import Task
from ferrybus.routines.tasks.transfer import TransferTask
from ferrybus.service.workers.handles import Worker

_MOST = 32  # each is a process
_LONGEST_LIFE = 1800.0  # seconds, so that no login lasts for ever


class Servers(NamedTuple):
    """Those that a task is known to use."""

    addresses: set[str]
    keep_open: dict[str, float]  # by address, for those whose login may be kept


def servers_of(config: Config, task: Task, connection: str | None) -> Servers:
    used = [(each.section, each.name) for each in task.references()] + [("connections", connection or "")]
    endpoints = [
        config.connections[name]
        for kind, name in used
        if kind == "connections" and name in config.connections
    ]
    transfers = [config.transfers[name] for kind, name in used if kind == "transfers"]
    endpoints += [each for transfer in transfers for each in transfer.endpoints]
    keep_open = {}
    # A group's members log in a few at a time, and hang up to make room.
    if type(task) is TransferTask and not _has_group(transfers[0]):
        keep_open = {
            each.address: each.endpoint.keep_open
            for each in _connections(endpoints)
            if isinstance(each.endpoint, Resting) and each.endpoint.keep_open
        }
    return Servers(addresses_of(endpoints), keep_open)


def _has_group(transfer: TransferConfig) -> bool:
    return any(transfer.sources) or any(any(route.destinations) for route in transfer.routes.values())


def addresses_of(endpoints: Iterable[EndpointConfig]) -> set[str]:
    return {each.address for each in _connections(endpoints)}


def _connections(endpoints: Iterable[EndpointConfig]) -> Iterator[Connection]:
    for each in endpoints:
        if hasattr(each.plugin, "rest"):  # no other plug-in's code is run in the service's own process
            yield each.connect()


@dataclass(eq=False)
class Hired:
    worker: Worker
    life: AsyncExitStack  # closing it ends the worker
    since: float = field(default_factory=time.monotonic)
    addresses: frozenset[str] = frozenset()


class Standby:
    """At most one waits for each server, and it makes way for any other work there. So logins do not add up."""

    def __init__(self) -> None:
        self._waiting: dict[Hired, asyncio.TimerHandle] = {}
        self._leaving: dict[asyncio.Task[None], frozenset[str]] = {}
        self._last_used: dict[str, float] = {}
        self._is_closed = False

    def is_worth_it(self, keep_open: Mapping[str, float]) -> bool:
        """Called for each run, with the setting of each address. Yes if the last run was so recent that it had paid."""
        now, before = time.monotonic(), self._last_used
        pays = any(each in before and now - before[each] < seconds for each, seconds in keep_open.items())
        self._last_used |= dict.fromkeys(keep_open, now)
        return pays

    async def take(self, addresses: Collection[str]) -> Hired | None:
        """One that is alive, and logged in at one of them."""
        hired = next((each for each in self._waiting if not each.addresses.isdisjoint(addresses)), None)
        if hired is None:
            return None
        self._waiting.pop(hired).cancel()
        is_ready = False
        try:
            is_ready = await hired.worker.is_ready()
        finally:
            if not is_ready:
                self.dismiss(hired)
        return hired if is_ready else None

    def keep(self, hired: Hired, logins: Mapping[str, float]) -> None:
        """`logins` has the seconds for which the worker keeps each. If it cannot wait, it is dismissed."""
        hired.addresses = frozenset(logins)
        seconds = min(max(logins.values()), hired.since + _LONGEST_LIFE - time.monotonic())
        is_second = any(each.addresses & hired.addresses for each in self._waiting)
        if self._is_closed or is_second or seconds <= 0 or len(self._waiting) >= _MOST:
            self.dismiss(hired)
        else:
            self._waiting[hired] = asyncio.get_running_loop().call_later(seconds, self.dismiss, hired)

    async def make_way(self, addresses: Collection[str]) -> None:
        """The server may allow only one login."""
        for each in [each for each in self._waiting if not each.addresses.isdisjoint(addresses)]:
            self.dismiss(each)
        if leaving := [task for task, held in self._leaving.items() if not held.isdisjoint(addresses)]:
            await asyncio.wait(leaving)

    def dismiss(self, hired: Hired) -> None:
        async def leave() -> None:
            async with hired.life:
                await hired.worker.log_out()

        if timer := self._waiting.pop(hired, None):
            timer.cancel()
        self._leaving[task := in_background(leave())] = hired.addresses
        task.add_done_callback(self._leaving.pop)

    def dismiss_all(self) -> None:
        self._is_closed = True
        for each in list(self._waiting):
            self.dismiss(each)

    async def close(self) -> None:
        self.dismiss_all()
        if self._leaving:
            await asyncio.wait(self._leaving)
