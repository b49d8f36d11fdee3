"""The `log` command: events from a shell."""

import asyncio
import sys
from argparse import Namespace
from collections.abc import Iterator

from ferrybus.bus import wire
from ferrybus.bus.client import LogClient
from ferrybus.bus.client.cutting import fitting_event
from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE
from ferrybus.config.home import Home
from ferrybus.config.loading import read_home
from ferrybus.foundation.errors import UsageError
from ferrybus.service.storage.opening import open_storage


def log(options: Namespace) -> int:
    fields = {
        "level": options.level,
        "source": options.source,
        "headers": _headers(options.header),
        "event_id": options.event_id,
    }
    try:
        given = wire.client_event(options.message, **fields)
    except wire.BadEvent as error:
        raise UsageError(str(error)) from None
    events = (fitting_event(line, **fields) for line in _lines()) if options.message == "-" else [given]
    with LogClient(_address(read_home(options.config)), create=True) as client:
        for event in events:
            client.batcher.put(event)
            if options.json:
                client.flush()
                output.say_json({"id": event.id})
    return DONE


def _address(home: Home) -> str:
    asyncio.run(_require_own_log(home))
    return home.log.reveal() if home.log else str(home.state)


async def _require_own_log(home: Home) -> None:
    """An environment claims a new log first, or the event would make it one that was used without any."""
    async with open_storage(home, create=bool(home.environment)):
        pass


def _headers(pairs: list[str]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not (name and equals):
            raise UsageError("write a header as --header NAME=VALUE.")
        if headers.setdefault(name, value) != value:
            raise UsageError(f"the header '{name}' is given twice. Keep one.")
    return headers


def _lines() -> Iterator[str]:
    """Of a line that can never fit, only the start and the end are kept in memory."""
    if sys.stdin is None:
        raise UsageError("standard input is closed. Give the message in place of -.")
    most = wire.MAX_EVENT_BYTES
    while line := sys.stdin.buffer.readline(most):
        rest = b""
        while not (rest or line).endswith(b"\n") and (more := sys.stdin.buffer.readline(most)):
            rest = (rest + more)[-most:]
        if (text := (line + rest).decode("utf-8-sig", errors="backslashreplace").rstrip("\r\n")).strip():
            yield text
