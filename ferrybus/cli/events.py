"""The `events` command."""

import asyncio
from argparse import Namespace
from contextlib import suppress

from ferrybus.bus.sqlite_store import LOG_FILE
from ferrybus.cli import output
from ferrybus.cli.main import DONE
from ferrybus.foundation.text import count
from ferrybus.service.loading import read_state_folder
from ferrybus.service.storage import open_storage

_POLL_SECONDS = 0.1


def events(options: Namespace) -> int:
    if not options.follow:
        return asyncio.run(_events(options))
    with suppress(KeyboardInterrupt):
        asyncio.run(_events(options))
    return DONE


async def _events(options: Namespace) -> int:
    state, everything = read_state_folder(options.config), options.all
    while options.follow and not (state / LOG_FILE).exists():
        everything = True
        await asyncio.sleep(_POLL_SECONDS)
    async with open_storage(state, create=False) as storage:
        latest = [] if everything else await storage.log.read(limit=options.last + 1, from_end=True)
        position = latest[0].position if len(latest) > options.last else 0
        if position and not options.follow:
            output.complain(f"showing the last {count(options.last, 'event')}; --all shows all")
        while True:
            async for event in storage.log.read_all(after=position):
                position = event.position
                if not output.show_event(event, as_json=options.json):
                    return DONE
            if not options.follow:
                return DONE
            await asyncio.sleep(_POLL_SECONDS)
