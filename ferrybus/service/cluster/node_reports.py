"""What each running service says of itself and its workers. That changes too often for events, so it is a mark."""

import asyncio
import os
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from datetime import datetime
from typing import Any

from ferrybus.bus.store import LogError, LogStore
from ferrybus.foundation import clock
from ferrybus.foundation.version import __version__
from ferrybus.foundation.waiting import wait_for_stop

NODES = "node/"  # marks, and in a cluster a lease of the same name for each
PULSE = "node-pulse/"  # then a key: a lease that lasts half as long as the node's own
LEADER = "node-leader"  # a lease, held under the key of its node
_BEAT_SECONDS = 15.0  # when nothing changes
_SILENT_AFTER = 3 * _BEAT_SECONDS


@dataclass(frozen=True)
class NodeReport:
    name: str
    host: str
    pid: int
    state: str  # serving, ailing or draining, as it says itself; else dead or silent
    seen: str
    config_version: str
    roles: Sequence[str]
    workers: Sequence[Mapping[str, Any]]  # each with `pid`, `kind`, `doing`, `since` and `config_version`
    version: str = ""  # of ferrybus
    capabilities: Sequence[str] = ()
    is_leader: bool = False
    in_cluster: bool = False
    is_late: bool = False  # half-way to being taken for gone

    @property
    def key(self) -> str:
        return key_of(self.name, self.pid)

    @property
    def is_alive(self) -> bool:
        return self.state not in ("dead", "silent")


def key_of(name: str, pid: int | None = None) -> str:
    return f"{NODES}{name}/{pid or os.getpid()}"


async def list_nodes(log: LogStore) -> list[NodeReport]:
    """One that was stopped is gone. One that was killed stays, as dead, until its name is in use again."""
    # A newer ferrybus on another node may say more.
    known = [field.name for field in fields(NodeReport)]
    marks = (await log.marks(NODES)).values()
    nodes = [NodeReport(**{key: mark[key] for key in known if key in mark}) for mark in marks]
    holders = await log.holders("node") if any(each.in_cluster for each in nodes) else {}
    return [_judged(each, holders) for each in nodes]


async def is_watched(log: LogStore, transfer: str) -> bool:
    workers = (worker for node in await list_nodes(log) if node.is_alive for worker in node.workers)
    return any((each["kind"], each["doing"]) == ("continuous", transfer) for each in workers)


def _judged(node: NodeReport, holders: Mapping[str, str]) -> NodeReport:
    """In a cluster the leases decide, so that the machines' clocks do not matter."""
    if node.key in holders or holders.get(LEADER) == node.key:
        return replace(
            node, is_leader=holders.get(LEADER) == node.key, is_late=PULSE + node.key not in holders
        )
    if node.host == socket.gethostname() and not _exists(node.pid):
        return replace(node, state="dead", workers=[], is_leader=False)
    seen = datetime.fromisoformat(node.seen)
    if node.in_cluster or clock.is_ahead(seen) or (clock.now() - seen).total_seconds() > _SILENT_AFTER:
        return replace(node, state="silent", is_leader=False)
    return node


async def keep_reporting(
    log: LogStore, name: str, describe: Callable[[], Mapping[str, Any]], pause: float, stop: asyncio.Event
) -> None:
    """`describe` gives the fields of a NodeReport that change."""
    own, told, told_at = key_of(name), None, 0.0
    identity = {"name": name, "host": socket.gethostname(), "pid": os.getpid(), "version": __version__}
    while not stop.is_set():
        if (now := describe()) != told or time.monotonic() - told_at > _BEAT_SECONDS:
            with suppress(LogError):  # the parts that it hits report that themselves
                gone = [each for each in await list_nodes(log) if each.name == name and not each.is_alive]
                marks = dict.fromkeys(each.key for each in gone)
                await log.append(
                    [], marks=marks | {own: {**identity, **now, "seen": clock.timestamp(clock.now())}}
                )
                told, told_at = now, time.monotonic()
        await wait_for_stop(stop, pause)
    with suppress(LogError):  # then it stays, as dead
        await log.append([], marks={own: None})


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
