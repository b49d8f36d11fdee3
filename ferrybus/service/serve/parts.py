"""The long-running parts of the service. A reload stops and starts only those that have changed."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ferrybus.bus.store import LogError
from ferrybus.foundation.waiting import wait_for_work

TIDYING_SECONDS = 5.0


@dataclass(frozen=True)
class Part:
    role: str
    run: Callable[[asyncio.Event], Coroutine[Any, Any, None]]  # until the event is set
    fingerprint: object = None  # differs when something that it uses has changed
    patience: float | None = TIDYING_SECONDS  # from the event until it is cancelled


@dataclass(frozen=True)
class _Running:
    part: Part
    stop: asyncio.Event
    task: "asyncio.Task[None]"


class Parts:
    def __init__(self) -> None:
        self._running: dict[str, _Running] = {}

    def follow(self, wanted: Mapping[str, Part]) -> None:
        """Returns at once: a part's successor waits for it. Raises what any part has raised, but LogError."""
        for name, each in list(self._running.items()):
            if each.task.done():
                del self._running[name]
                with suppress(LogError):  # it is started again, until the log is back
                    each.task.result()  # a fault of our own must not leave a service that only looks alive
            elif name not in wanted or wanted[name].fingerprint != each.part.fingerprint:
                each.stop.set()
        for name, part in wanted.items():
            before, stop = self._running.get(name), asyncio.Event()
            if before is None or before.stop.is_set():
                self._running[name] = _Running(part, stop, asyncio.create_task(_live(part, stop, before)))

    async def stop(self, *roles: str, seconds: float | None = None) -> None:
        """Those of the roles, or else all. Waits for them that long."""
        chosen = [each for each in self._running.values() if each.part.role in roles or not roles]
        for each in chosen:
            each.stop.set()
        if chosen:
            await asyncio.wait([each.task for each in chosen], timeout=seconds)


async def _live(part: Part, stop: asyncio.Event, before: _Running | None) -> None:
    if before:
        with suppress(LogError):
            await before.task
        del before  # else each would keep all its forerunners, and their configurations
    if stop.is_set():
        return
    working = asyncio.create_task(part.run(stop))
    try:
        await wait_for_work(working, stop)
        await asyncio.wait([working], timeout=part.patience)
        if working.done():
            working.result()
    finally:
        working.cancel()
        await asyncio.wait([working], timeout=TIDYING_SECONDS)
