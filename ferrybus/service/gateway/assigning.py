"""Handing a task or a continuous transfer to a gateway, on the node that runs its routine."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ferrybus.bus.store import LogStore
from ferrybus.routines.definition import Assignment, Begin
from ferrybus.routines.tasks.base import TaskResult
from ferrybus.service.config import Config
from ferrybus.transfer.context import Storage


@dataclass(frozen=True)
class GatewayReport:
    name: str
    state: str
    version: str
    capabilities: Sequence[str]
    is_alive: bool


async def gateways(log: LogStore) -> list[GatewayReport]:
    return []


async def perform_on_gateway(
    config: Config,
    storage: Storage,
    needs: Collection[str],
    assignment: Assignment,
    stop: asyncio.Event,
    begin: Begin,
) -> TaskResult:
    """A `Perform`. It waits until a gateway with all of `needs` has room."""
    raise NotImplementedError


async def watch_on_gateway(
    config: Config, storage: Storage, needs: Collection[str], transfer: str, stop: asyncio.Event
) -> str:
    """Run a continuous transfer. Returns why it ended, which matters unless `stop` is set."""
    raise NotImplementedError
