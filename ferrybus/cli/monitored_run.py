"""The monitors' part in a run by hand."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ferrybus.cli import output
from ferrybus.cli.mail_status import summary
from ferrybus.config.model import Config
from ferrybus.service.serve.monitors import Monitoring
from ferrybus.transfer.context import Storage


@asynccontextmanager
async def monitored(config: Config, storage: Storage, stop: asyncio.Event) -> AsyncIterator[None]:
    """Mails what happened in the block. Like an addin's, this trouble never changes the exit code."""
    await (monitoring := Monitoring(config, storage)).begin()
    yield
    if stop.is_set():
        return
    result = await monitoring.once(list(monitoring.watchers), after_run=True)
    for name, outcome in result.outcomes.items():
        if outcome.trouble:
            output.complain(f"warning: monitor {name}: {outcome.trouble}", "warning")
    if trouble := result.trouble or await summary(storage.log):
        output.complain(f"warning: mail waits: {trouble}", "warning")
