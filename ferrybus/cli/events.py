"""The `events` command."""

import asyncio
from argparse import Namespace
from contextlib import suppress

from ferrybus.bus.filters import compile_filter
from ferrybus.bus.search import Search
from ferrybus.bus.store import LogStore
from ferrybus.bus.tail import last_position
from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE
from ferrybus.config.loading import read_home
from ferrybus.foundation.text import count
from ferrybus.service.storage.opening import log_exists, open_storage

_POLL_SECONDS = 0.1


def events(options: Namespace) -> int:
    if not options.follow:
        return asyncio.run(_events(options))
    with suppress(KeyboardInterrupt):
        asyncio.run(_events(options))
    return DONE


async def _events(options: Namespace) -> int:
    compile_filter(options.filter)  # a mistake is told before any waiting
    home, everything = read_home(options.config), options.all
    while options.follow and not await log_exists(home):
        everything = True
        await asyncio.sleep(_POLL_SECONDS)
    async with open_storage(home, create=False) as storage:
        position, search = 0, Search(storage.log, options.filter)
        if not everything:
            position, has_more = await _start_of_last(storage.log, search, options.last)
            if has_more and not options.follow:
                noun = "matching event" if options.filter else "event"
                output.complain(f"showing the last {count(options.last, noun)}; --all shows all")
        while True:
            async for step in search.steps(after=position):
                position = step.reached
                if not all(output.show_event(event, as_json=options.json) for event in step.events):
                    return DONE
            if not options.follow:
                return DONE
            await asyncio.sleep(_POLL_SECONDS)


async def _start_of_last(log: LogStore, search: Search, wanted: int) -> tuple[int, bool]:
    """The position after which the last `wanted` matches lie, and whether earlier ones may exist."""
    start = await last_position(log)
    if not wanted:
        return start, bool(start)
    found = await search.some(wanted, before=start + 1, backwards=True)
    return found.events[-1].position - 1 if found.events else start, not found.is_last
