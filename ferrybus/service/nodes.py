"""What each running service says of itself and its workers. That changes too often for events, so it is a mark."""

import asyncio
import os
import socket
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ferrybus.bus.store import LogError, LogStore
from ferrybus.foundation import clock
from ferrybus.foundation.waiting import wait_for_stop

_NODES = "node/"
_LOOK_SECONDS = 1.0
_BEAT_SECONDS = 15.0  # when nothing changes
_SILENT_AFTER = 3 * _BEAT_SECONDS


@dataclass(frozen=True)
class NodeReport:
    name: str
    host: str
    pid: int
    state: str  # serving or draining, as it says itself; else dead or silent
    seen: str
    config_version: str
    roles: Sequence[str]
    workers: Sequence[Mapping[str, Any]]  # each with `pid`, `kind`, `doing`, `since` and `config_version`

    @property
    def is_alive(self) -> bool:
        return self.state not in ("dead", "silent")


async def list_nodes(log: LogStore) -> list[NodeReport]:
    """One that was stopped is gone. One that was killed stays, as dead, until its name is in use again."""
    nodes = []
    for mark in (await log.marks(_NODES)).values():
        if mark["host"] == socket.gethostname() and not _exists(mark["pid"]):
            mark = {**mark, "state": "dead", "workers": []}
        elif (clock.now() - datetime.fromisoformat(mark["seen"])).total_seconds() > _SILENT_AFTER:
            mark = {**mark, "state": "silent"}
        nodes.append(NodeReport(**mark))
    return nodes


async def keep_reporting(
    log: LogStore, name: str, describe: Callable[[], Mapping[str, Any]], stop: asyncio.Event
) -> None:
    """`describe` gives the fields of a NodeReport that change."""
    own, told, told_at = f"{_NODES}{name}/{os.getpid()}", None, 0.0
    identity = {"name": name, "host": socket.gethostname(), "pid": os.getpid()}
    while not stop.is_set():
        if (now := describe()) != told or time.monotonic() - told_at > _BEAT_SECONDS:
            with suppress(LogError):  # the parts that it hits report that themselves
                gone = [each for each in await list_nodes(log) if each.name == name and not each.is_alive]
                marks = dict.fromkeys(f"{_NODES}{name}/{each.pid}" for each in gone)
                await log.append(
                    [], marks=marks | {own: {**identity, **now, "seen": clock.timestamp(clock.now())}}
                )
                told, told_at = now, time.monotonic()
        await wait_for_stop(stop, _LOOK_SECONDS)
    await log.append([], marks={own: None})


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
