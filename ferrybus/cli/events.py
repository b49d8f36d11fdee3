"""The `events` command."""

import asyncio
from argparse import Namespace
from contextlib import suppress

from ferrybus.bus.filters import Filter, compile_filter
from ferrybus.bus.sqlite_store import LOG_FILE
from ferrybus.bus.store import LogStore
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
    matches = compile_filter(options.filter)
    state, everything = read_state_folder(options.config), options.all
    while options.follow and not (state / LOG_FILE).exists():
        everything = True
        await asyncio.sleep(_POLL_SECONDS)
    async with open_storage(state, create=False) as storage:
        position = 0
        if not everything:
            position, has_more = await _start_of_last(storage.log, matches, options.last)
            if has_more and not options.follow:
                noun = "matching event" if options.filter else "event"
                output.complain(f"showing the last {count(options.last, noun)}; --all shows all")
        while True:
            async for event in storage.log.read_all(after=position):
                position = event.position
                if matches(event) and not output.show_event(event, as_json=options.json):
                    return DONE
            if not options.follow:
                return DONE
            await asyncio.sleep(_POLL_SECONDS)


async def _start_of_last(log: LogStore, matches: Filter, wanted: int) -> tuple[int, bool]:
    """The position after which the last `wanted` matches lie, and whether earlier ones may exist.

    Reads backwards, and no further than the page that has the last one needed.
    """
    page = await log.read(from_end=True)
    start = page[-1].position if page else 0
    while page:
        for event in reversed(page):
            if matches(event):
                if not wanted:
                    return start, True
                start, wanted = event.position - 1, wanted - 1
        if not wanted:
            return start, bool(await log.read(before=page[0].position, limit=1, from_end=True))
        page = await log.read(before=page[0].position, from_end=True)
    return start, False
