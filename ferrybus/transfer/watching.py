"""A continuous transfer: run it again and again until told to stop."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.transfer.collecting import run_parts
from ferrybus.transfer.context import Storage
from ferrybus.transfer.definition import Transfer
from ferrybus.transfer.journal import TransferBusy
from ferrybus.transfer.report import Observer


async def watch(
    parts: Callable[[], Sequence[Transfer]],
    storage: Storage,
    stop: asyncio.Event,
    observer: Observer | None = None,
) -> None:
    """Send each file as it becomes ready. Returns soon after `stop`."""
    while not stop.is_set():
        pause = 1.0
        with suppress(TransferBusy):
            result = await run_parts(parts(), storage, observer=observer, stop=stop, honour_backoff=True)
            pause = 30.0 if result.errors else pause
        await wait_for_stop(stop, pause)
