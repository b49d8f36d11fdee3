"""Taking turns at a transfer's lease. A watch makes way for whoever says that they are waiting."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from ferrybus.bus.store import LeaseHeld, LogStore
from ferrybus.bus.writer import Writer, exclusive_writer
from ferrybus.foundation import clock
from ferrybus.foundation.errors import Busy
from ferrybus.transfer.definition import Transfer, split_id
from ferrybus.transfer.record.ledger import lease_name

_PATIENCE_WITH_A_WATCH = 60.0
_KNOCK_LASTS = 2.0  # so that a waiter who is killed does not keep a watch out for long


class TransferBusy(Busy):
    pass


def patience_for(transfer: Transfer) -> float:
    return _PATIENCE_WITH_A_WATCH if transfer.settings.continuous else 0


@asynccontextmanager
async def take_turn(store: LogStore, transfer_id: str, patience: float = 0) -> AsyncIterator[Writer]:
    """Hold the lease, after waiting for it for up to `patience` seconds. Else TransferBusy."""
    deadline, knocked = time.monotonic() + patience, None
    async with AsyncExitStack() as stack:
        while True:
            try:
                writer = await stack.enter_async_context(exclusive_writer(store, lease_name(transfer_id)))
                break
            except LeaseHeld as held:
                if time.monotonic() >= deadline:
                    raise TransferBusy.running(transfer_id, held.holder) from None
            if knocked is None or time.monotonic() - knocked > _KNOCK_LASTS / 2:
                knocked = time.monotonic()
                await store.append([], marks={_mark_name(transfer_id): {"at": clock.now().timestamp()}})
            await asyncio.sleep(0.1)
        if knocked is not None:
            await store.append([], marks={_mark_name(transfer_id): None})
        yield writer


async def is_wanted(store: LogStore, transfer_id: str) -> bool:
    """Whether someone waits for this lease, or for that of its group."""
    for each in {transfer_id, split_id(transfer_id)[0]}:
        mark = await store.mark(_mark_name(each))
        if mark and abs(clock.now().timestamp() - mark["at"]) < _KNOCK_LASTS:
            return True
    return False


def _mark_name(transfer_id: str) -> str:
    return f"wanted/{lease_name(transfer_id)}/"
