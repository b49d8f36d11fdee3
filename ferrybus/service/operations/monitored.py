"""The monitors' part in a run on request."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from ferrybus.bus.store import LogError, LogStore
from ferrybus.config.model import Config
from ferrybus.foundation.text import count
from ferrybus.monitor import outbox
from ferrybus.monitor.trouble import trouble_of
from ferrybus.service.serve.monitors import Monitoring
from ferrybus.transfer.context import Storage


@asynccontextmanager
async def monitored(
    config: Config, storage: Storage, stop: asyncio.Event, warn: Callable[[str], None]
) -> AsyncIterator[None]:
    """Mails what happened in the block. Like an addin's, this trouble never changes the result."""
    await (monitoring := Monitoring(config, storage)).begin()
    yield
    if stop.is_set():
        return
    result = await monitoring.once(list(monitoring.watchers), after_run=True)
    for name, outcome in result.outcomes.items():
        if outcome.trouble:
            warn(f"monitor {name}: {outcome.trouble}")
    if trouble := result.trouble or await _stuck_mail(storage.log):
        warn(f"mail waits: {trouble}")


async def _stuck_mail(log: LogStore) -> str | None:
    try:
        mails, outages = await outbox.waiting(log), await outbox.outages(log)
    except LogError as error:
        return str(error)
    stuck = [trouble for mail in mails if (trouble := trouble_of(mail, outages))]
    return f"{stuck[-1]} ({count(len(stuck), 'mail')}; see `ferrybus status`)" if stuck else None
