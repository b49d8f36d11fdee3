"""Keeping a copy of a state from acting on the systems of the original.

Recovery goes to the systems on record, whatever the configuration says now. That is right after an edit, and wrong in
a copy that someone has put beside a test configuration. So each transfer notes where its state lay when it last ran.
"""

import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.sqlite.file import LOG_FILE
from ferrybus.bus.store import LogStore, Mark
from ferrybus.config.home import Home
from ferrybus.config.model import Config
from ferrybus.foundation import clock
from ferrybus.foundation.errors import FerrybusError, UsageError
from ferrybus.foundation.names import folder_of, path_below
from ferrybus.foundation.text import first_few
from ferrybus.transfer.definition import Transfer
from ferrybus.transfer.record.journal import open_journal
from ferrybus.transfer.record.lease import TransferBusy
from ferrybus.transfer.record.ledger import Ledger, stream_name

_PLACES = "place/"  # marks, by a transfer's id: the `place` of its state, and `since` when
_SHOWN = 3
_RECENT = 20


def _place_of(home: Home) -> str:
    """The inode tells a copy on another machine, where the path may be the same."""
    if home.log:
        return home.places["log"]
    return f"{os.path.realpath(home.state)}:{os.stat(home.state / LOG_FILE).st_ino}"


async def require_own_work(config: Config, log: LogStore, name: str) -> None:
    """Raises if the transfer has come here with unfinished work on systems that it does not name."""
    key, place = _PLACES + config.transfers[name].id, _place_of(config.home)
    if (mark := await log.mark(key)) and mark["place"] == place:
        return
    parts = config.parts(name)
    for part in parts:
        ledger = await Ledger.load(log, part.id)
        if foreign := [
            what
            for what, *where in _open_work(ledger, vanished_too=bool(mark))
            if not is_named(parts, *where)
        ]:
            await _refuse(log, part, list(dict.fromkeys(foreign)))
    await log.append([], marks={key: {"place": place, "since": clock.now().timestamp()}})


async def arrival_time(config: Config, log: LogStore, name: str) -> float:
    """What the transfer did before this time, it may have done in the original of which this is a copy."""
    mark = await log.mark(_PLACES + config.transfers[name].id)
    return mark["since"] if mark and mark["place"] == _place_of(config.home) else float("inf")


async def require_own_history(config: Config, log: LogStore) -> None:
    """Before an environment adopts a state. One that took the live system's would shut that out."""
    parts = [part for name in config.transfers for part in config.parts(name)]
    found = await log.read(types=[FileEvent.FOUND], limit=_RECENT, from_end=True)
    places = [(each.data["source"]["address"], each.data["path"]) for each in found]
    if places and not any(is_named(parts, *each) for each in places):
        raise UsageError(
            f"this seems to be another system's state. It last took {_shown(*places[-1])}, from a place that "
            f"'{config.environment}' does not name. Give '{config.environment}' a new state."
        )


def adoption_marks(config: Config) -> dict[str, Mark]:
    mark = {"place": _place_of(config.home), "since": 0}
    return {_PLACES + each.id: mark for each in config.transfers.values()}


def is_named(parts: Sequence[Transfer], address: str, path: str) -> bool:
    """Test and production often share a server, and differ only in their folders."""
    for part in parts:
        source = part.source.settings
        files = [folder_of(posixpath.join(source.path, each)) for each in source.files or ()]
        sides = [(part.source, [source.path, *files, source.after.move_to, source.reject_to])]
        for side, folders in [
            *sides,
            *((each, [each.settings.path, each.settings.temp_path]) for each in part.destinations.values()),
        ]:
            if side.connection.address == address and (
                not side.has_folders
                or any(path_below(side.locate_fixed(each), path) is not None for each in folders if each)
            ):
                return True
    return False


def _open_work(ledger: Ledger, *, vanished_too: bool) -> Iterator[tuple[str, str, str]]:
    """What a run would touch: each in words, with its address and path.

    Without a mark this is most likely an upgrade, which a file that is long gone must not hold up.
    """
    for pickup in ledger.pickups.values():
        has_source = not (pickup.bundle or pickup.replays) and (vanished_too or not pickup.vanished)
        places = [(pickup.source, pickup.path)] if has_source else []
        for delivery in pickup.deliveries.values():
            if upload := delivery.upload:
                places += [(upload.endpoint, path) for path in upload.paths]
            if delivery.staged and not delivery.done:
                places.append((delivery.staged.endpoint, delivery.staged.path))
        for endpoint, path in places:
            yield (
                f"{pickup.name} ({pickup.id}) at {_shown(endpoint['address'], path)}",
                endpoint["address"],
                path,
            )
    for file in ledger.remembered.values():
        if file.recheck and file.recheck.end != "keep":
            yield f"{file.name} ({file.id}) at {_shown(file.address, file.path)}", file.address, file.path
    for each in ledger.workspaces.values():
        address = each.endpoint["address"]
        yield f"temporary files in {_shown(address, each.path)}", address, each.path


def _shown(address: str, path: str) -> str:
    return path if address.startswith("file") else f"{path} on {address}"


async def _refuse(log: LogStore, part: Transfer, foreign: Sequence[str]) -> None:
    """It goes on record as the transfer's trouble, which `status` shows until a run succeeds."""
    message = (
        f"this state may be a copy, and {part.label} has unfinished work in places that it does not name: "
        f"{first_few(foreign, _SHOWN, are_clauses=True)}. Nothing was touched. If this state has replaced the "
        "original, `ferrybus adopt-state` lets it finish that. For a test, use a new state folder."
    )
    headers = {"transfer": part.name} | ({"member": part.member} if part.member else {})
    with suppress(TransferBusy):
        async with open_journal(log, part.id, headers) as journal:
            if not (journal.ledger.trouble and journal.ledger.trouble.data["error"] == message):
                stream, data = stream_name(part.id, "health"), {"error": message}
                await journal.commit(
                    journal.event("transfer.failing", message, data, stream=stream, effect="snapshot")
                )
    raise FerrybusError(message)
