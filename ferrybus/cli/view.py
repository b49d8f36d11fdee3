"""`ferrybus view`: the tables of the `transfer_view` addin, and the statistics."""

import asyncio
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from ferrybus.bus.store import LogStore
from ferrybus.bus.tail import last_position
from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE, FAILED
from ferrybus.config.home import Home
from ferrybus.config.loading import read_config, read_home
from ferrybus.config.model import Config
from ferrybus.foundation.errors import ConfigError, UsageError, suggest
from ferrybus.foundation.text import byte_size, count
from ferrybus.log_addins import records
from ferrybus.log_addins.transfer_view import TransferView
from ferrybus.log_addins.transfer_view.reading import Row, Search, View, open_view
from ferrybus.log_addins.transfer_view.tables import STATES, state_named
from ferrybus.service.housekeeping.statistics import bring_up_to_date, read_statistics
from ferrybus.service.storage.opening import open_storage

_PAGE = 1000
_APPLIES_TO = {
    "transfer": ("batches", "files", "statistics"),
    "by": ("statistics",),
    "state": ("connections", "batches", "files"),
    "batch": ("batches", "files"),
    "name": ("connections", "files"),
}


def _time(text: str | None) -> str:
    return output.local_time(datetime.fromisoformat(text)) if text else "-"


def _size(size: int | None) -> str:
    return "-" if size is None else byte_size(size)


def _outcome(file: Row) -> str:
    paths = [each["path"] for each in file["deliveries"] if each["state"] in ("delivered", "skipped")]
    return file["error"] or ", ".join(filter(None, paths))


def _numbers(*keys: str) -> dict[str, Callable[[Row], str]]:
    return {key.replace("_", " "): f"{{{key}:,}}".format_map for key in keys}


_COLUMNS: dict[str, dict[str, Callable[[Row], str]]] = {
    "connections": {
        "name": lambda row: row["name"],
        "state": lambda row: row["state"],
        **_numbers("picked_up", "delivered", "failures"),
        "last success": lambda row: _time(row["last_success"]),
        "last failure": lambda row: _time(row["last_failure"]),
        "error": lambda row: row["last_error"] if row["state"] == "failing" else "",
    },
    "batches": {
        "started": lambda row: _time(row["started"]),
        "id": lambda row: row["id"],
        "transfer": lambda row: row["transfer"],
        "state": lambda row: row["state"],
        **_numbers("delivered", "failed"),
        "size": lambda row: _size(row["bytes"]),
        "error": lambda row: row["error"] or "",
    },
    "files": {
        "found": lambda row: _time(row["found"]),
        "id": lambda row: row["id"],
        "transfer": lambda row: row["transfer"],
        "name": lambda row: row["name"],
        "size": lambda row: _size(row["size"]),
        "state": lambda row: row["state"],
        "outcome": _outcome,
    },
    "statistics": {
        "from (UTC)": lambda row: f"{row['start']:%Y-%m-%d %H:%M}",
        **_numbers("files"),
        "size": lambda row: _size(row["bytes"]),
        **_numbers("failures"),
    },
}


def view(options: Namespace) -> int:
    search = _search(options)
    home = read_home(options.config)  # of all mistakes in the rest, only one there matters here
    if options.table == "statistics":
        return asyncio.run(_show_statistics(home, options))
    config = read_config(options.config, [])
    return asyncio.run(_show(config, _addin_name(config), options.table, search, as_json=options.json))


def _search(options: Namespace) -> Search:
    for option, tables in _APPLIES_TO.items():
        if getattr(options, option) is not None and options.table not in tables:
            raise UsageError(f"--{option} is for {' and '.join(tables)}. Leave it out.")
    state = options.state and state_named(options.state)
    if state is not None and state not in STATES[options.table]:
        raise UsageError(f"{options.table} have no state '{state}'. {suggest(state, STATES[options.table])}")
    return Search(
        transfer=options.transfer, state=state, name=options.name, batch=options.batch, limit=options.last
    )


def _addin_name(config: Config) -> str:
    for name, addin in config.addins.items():
        if issubclass(addin.plugin, TransferView):
            return name
    if config.warnings:  # it may be the view that is misspelt
        raise ConfigError(config.warnings)
    raise UsageError(
        "no view is configured. Add `addins: {view: {type: transfer_view}}` to the configuration, "
        "and build it with `ferrybus addin run view`."
    )


async def _show(config: Config, addin: str, table: str, search: Search, *, as_json: bool) -> int:
    catch_up = f"`ferrybus addin run {addin}` brings it up to date, and `ferrybus serve` keeps it so."
    async with open_storage(config.home, create=False) as storage:
        log = storage.log
        # Read before the view, so that a service at work cannot make the view seem further than it is.
        cursor = (await log.cursors()).get(records.key_of(addin), 0)
        with open_view(config.create_addin(addin, log.log_id).context.folder, addin, log.log_id) as opened:
            if opened is None and await last_position(log):
                output.complain(f"ferrybus: the view is not built yet. {catch_up}")
                return FAILED
            found = _pages(opened, table, search) if opened else iter(())
            _show_table(table, found, as_json=as_json)
            # Without a filter the view knows best. With one, the cursor also passes events that it never sees.
            position = opened.position if opened else 0
            if config.addins[addin].general.filter:
                position = max(position, cursor)
        if lag := await _lag(log, position):
            output.complain(f"The view is {lag}. {catch_up}", "warning")
    return DONE


async def _show_statistics(home: Home, options: Namespace) -> int:
    async with open_storage(home, create=False) as storage:
        await bring_up_to_date(storage.log)
        periods = await read_statistics(storage.log, options.by or "hour", transfer=options.transfer)
    found = (each._asdict() for each in periods[::-1][: options.last])
    _show_table("statistics", found, as_json=options.json)
    return DONE


async def _lag(log: LogStore, position: int) -> str | None:
    for unread in await log.read(after=position, limit=1):
        events = await last_position(log) - unread.position + 1
        return f"{count(events, 'event')} behind the log, since {_time(unread.time.isoformat())}"
    return None


def _pages(opened: View, table: str, search: Search) -> Iterator[Row]:
    left = search.limit
    while left and (page := getattr(opened, table)(replace(search, limit=min(left, _PAGE)))):
        yield from page
        left -= len(page)
        search = replace(search, before=page[-1]["name" if table == "connections" else "id"])


def _show_table(table: str, found: Iterator[Row], *, as_json: bool) -> None:
    if as_json:
        all(map(output.say_json, found))
        return
    columns = _COLUMNS[table]
    lines: list[Sequence[str]] = [[cell(row) for cell in columns.values()] for row in found]
    if not lines:
        output.say(f"No {table} to show.")
        return
    lines.insert(0, [title.upper() for title in columns])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        output.say("  ".join(map(str.ljust, line, widths)).rstrip())
