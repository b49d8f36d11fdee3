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
from pathlib import Path
from typing import TypeVar
from weakref import WeakKeyDictionary

from pydantic import BaseModel

from ferrybus.bus.store import LogStore
from ferrybus.bus.tail import last_position
from ferrybus.console.context import Console
from ferrybus.console.right_of_way import give_way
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


class _Keeper:
    def __init__(self) -> None:
        self.position, self.error = 0, ""
        self.wanted, self.moved = asyncio.Event(), asyncio.Event()

    @classmethod
    def of(cls, console: Console) -> "_Keeper":
        return _keepers.setdefault(console.log, cls())

    def reach(self, position: int) -> None:
        self.position, self.error = position, ""
        self.moved.set()
        self.moved = asyncio.Event()


_keepers: WeakKeyDictionary[LogStore, _Keeper] = WeakKeyDictionary()


async def keep_view(console: Console) -> None:
    """Until it is cancelled."""
    keeper, addin = _Keeper.of(console), TransferView(TransferViewSettings.model_validate({}))
    addin.context = AddinContext(_NAME, console.log.log_id, _folder(console), console.config.connect)
    with ThreadPoolExecutor(1, "view") as thread:
        while True:
            try:
                await _follow(console.log, addin, keeper, thread)
            except Exception as error:  # the pages say so, and the rest of the service goes on
                if describe(error) != keeper.error:
                    logging.getLogger(__name__).warning("the console's list of files: %s", describe(error))
                keeper.error = describe(error)
                if isinstance(error, Unavailable) and "is damaged" in keeper.error:
                    await in_thread(partial(addin.rewind, 0), thread)
            finally:
                await in_thread(addin.close, thread)
            await asyncio.sleep(_AFTER_TROUBLE)


async def _follow(log: LogStore, addin: TransferView, keeper: _Keeper, thread: ThreadPoolExecutor) -> None:
    position = await in_thread(addin.resume_after, thread)
    for last in await log.read(limit=1, from_end=True):
        # Cleaning cannot have taken what came after a fresh event, so an older log has been put back.
        if last.position < position and clock.now() - last.time < _FRESH:
            await in_thread(partial(addin.rewind, 0), thread)
    keeper.reach(await in_thread(addin.resume_after, thread))
    has_caught_up = False
    while True:
        keeper.wanted.clear()
        if events := await log.read(after=keeper.position, limit=_PAGE):
            await in_thread(partial(addin.handle, events), thread)
            keeper.reach(events[-1].position)
        if len(events) == _PAGE:
            await give_way(log)
            continue
        for file_id, stream in () if has_caught_up else await in_thread(addin.unsettled, thread):
            if not await log.read(stream=stream, limit=1):
                await in_thread(partial(addin.lose_track_of, file_id), thread)
        has_caught_up = True
        await wait_for_stop(keeper.wanted, _IDLE_SECONDS)


async def ask_view(console: Console, question: Callable[[View], T], unbuilt: T) -> tuple[T, Progress]:
    """`question` runs in a thread."""
    keeper, head = _Keeper.of(console), await last_position(console.log)
    if 0 < head - keeper.position <= _PAGE:
        keeper.wanted.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE):
                while keeper.position < head:
                    await keeper.moved.wait()

    def ask() -> tuple[T, int]:
        with open_view(_folder(console), _NAME, console.log.log_id) as view:
            return (question(view), view.position) if view and view.is_upgraded else (unbuilt, 0)

    answer, position = await in_thread(ask)
    building = head - position > (_NOTICEABLE if position else 0)
    percent = min(100 * position // head, 100) if head else 100
    return answer, Progress(building=building, percent=percent, error=keeper.error or None)


def _folder(console: Console) -> Path:
    return console.config.state / "addins" / _NAME
