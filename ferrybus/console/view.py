"""The console's own transfer view, which nobody has to configure.

Its file is local, and holds its position. It has no cursor in the log, so a node that is gone cannot hold up log
cleaning. The price is paid only by a console that is off for longer than events are kept.
"""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Protocol, TypeVar

from pydantic import BaseModel

from ferrybus.bus.store import LogStore
from ferrybus.bus.tail import last_position
from ferrybus.config.model import Config
from ferrybus.console.right_of_way import RightOfWay
from ferrybus.foundation import clock
from ferrybus.foundation.errors import describe
from ferrybus.foundation.threads import in_thread
from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.log_addins import AddinContext, Unavailable
from ferrybus.log_addins.transfer_view import TransferView, TransferViewSettings
from ferrybus.log_addins.transfer_view.reading import View, open_view

T = TypeVar("T")

_NAME = "@console"  # no addin can have it. Among theirs, the folder is part of a backup.
_PAGE = 500  # events are decoded on the event loop
_IDLE_SECONDS = 2.0
_AFTER_TROUBLE = 10.0
_PATIENCE = 0.08  # of a request, for the latest events
_FRESH = timedelta(minutes=10)
_NOTICEABLE = 200  # events


class Progress(BaseModel):
    building: bool
    """The latest files may be missing."""
    percent: int
    error: str | None


class ViewSource(Protocol):
    async def ask(self, question: Callable[[View], T], unbuilt: T) -> tuple[T, Progress]: ...


class ConsoleView:
    def __init__(self, log: LogStore, in_force: Callable[[], Config], right_of_way: RightOfWay) -> None:
        self._log, self._in_force, self._right_of_way = log, in_force, right_of_way
        self._folder = in_force().state / "addins" / _NAME
        self._position, self._error = 0, ""
        self._wanted, self._moved = asyncio.Event(), asyncio.Event()

    async def ask(self, question: Callable[[View], T], unbuilt: T) -> tuple[T, Progress]:
        """`question` runs in a thread."""
        head = await last_position(self._log)
        if 0 < head - self._position <= _PAGE:
            self._wanted.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE):
                    while self._position < head:
                        await self._moved.wait()

        def ask() -> tuple[T, int]:
            with open_view(self._folder, _NAME, self._log.log_id) as view:
                return (question(view), view.position) if view and view.is_upgraded else (unbuilt, 0)

        answer, position = await in_thread(ask)
        building = head - position > (_NOTICEABLE if position else 0)
        percent = min(100 * position // head, 100) if head else 100
        return answer, Progress(building=building, percent=percent, error=self._error or None)

    async def keep_up(self) -> None:
        """Until it is cancelled."""
        addin = TransferView(TransferViewSettings.model_validate({}))
        addin.context = AddinContext(_NAME, self._log.log_id, self._folder, self._in_force().connect)
        with ThreadPoolExecutor(1, "view") as thread:
            while True:
                try:
                    await self._follow(addin, thread)
                except Exception as error:  # the pages say so, and the rest of the service goes on
                    if self._error != (trouble := describe(error)):
                        logging.getLogger(__name__).warning("the console's list of files: %s", trouble)
                    self._error = trouble
                    if isinstance(error, Unavailable) and "is damaged" in trouble:
                        await in_thread(partial(addin.rewind, 0), thread)
                finally:
                    await in_thread(addin.close, thread)
                await asyncio.sleep(_AFTER_TROUBLE)

    async def _follow(self, addin: TransferView, thread: ThreadPoolExecutor) -> None:
        position = await in_thread(addin.resume_after, thread)
        for last in await self._log.read(limit=1, from_end=True):
            # Cleaning cannot have taken what came after a fresh event, so an older log has been put back.
            if last.position < position and clock.now() - last.time < _FRESH:
                await in_thread(partial(addin.rewind, 0), thread)
        self._reach(await in_thread(addin.resume_after, thread))
        has_caught_up = False
        while True:
            self._wanted.clear()
            if events := await self._log.read(after=self._position, limit=_PAGE):
                await in_thread(partial(addin.handle, events), thread)
                self._reach(events[-1].position)
            if len(events) == _PAGE:
                await self._right_of_way.give_way()
                continue
            for file_id, stream in () if has_caught_up else await in_thread(addin.unsettled, thread):
                if not await self._log.read(stream=stream, limit=1):
                    await in_thread(partial(addin.lose_track_of, file_id), thread)
            has_caught_up = True
            await wait_for_stop(self._wanted, _IDLE_SECONDS)

    def _reach(self, position: int) -> None:
        self._position, self._error = position, ""
        self._moved.set()
        self._moved = asyncio.Event()
