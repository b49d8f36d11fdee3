"""Opening the state folder, and holding the configuration against what the log remembers."""

import hashlib
import os
import posixpath
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ferrybus.bus.content import LocalContentStore
from ferrybus.bus.sqlite.file import LOG_FILE, require_not_lost, require_not_replaced
from ferrybus.bus.sqlite.store import SqliteStore
from ferrybus.bus.state_note import StateNote
from ferrybus.bus.store import LogStore
from ferrybus.bus.tail import Tail
from ferrybus.config.checks.places import example_macros
from ferrybus.config.home import Home
from ferrybus.config.model import Config, TransferConfig
from ferrybus.foundation.errors import ConfigError, Problem
from ferrybus.foundation.names import folder_of, path_below
from ferrybus.service.storage.environments import require_own_environment
from ferrybus.service.storage.renames import Names
from ferrybus.service.storage.shared import open_shared
from ferrybus.service.storage.state_copies import require_own_work
from ferrybus.transfer.context import Storage
from ferrybus.transfer.definition import Transfer, split_id
from ferrybus.transfer.record.ledger import Ledger, transfers_with_open_streams
from ferrybus.transfer.source.listing import changes_with_time

_NOT_RENAMED = "not-renamed/"  # marks: the configuration under which a transfer last passed that check


@asynccontextmanager
async def open_storage(home: Home, *, create: bool) -> AsyncIterator[Storage]:
    """Without `create`, a log that does not exist yet reads as empty, and still does not exist afterwards."""
    note = StateNote(home.config_file, home.state) if home.config_file else None
    is_noted = bool(note and note.log_id())
    async with AsyncExitStack() as stack:
        storage = await _open_own(home, stack, may_make=create and not is_noted, upgrade=create)
        if note and is_noted:
            note.require(storage.log.log_id if storage else None)
        elif note and storage and create:
            note.write(storage.log.log_id)
        if storage is None:
            storage = await _open_embedded(Path(stack.enter_context(TemporaryDirectory())), stack)
        yield storage


async def _open_own(home: Home, stack: AsyncExitStack, *, may_make: bool, upgrade: bool) -> Storage | None:
    if home.log:
        return await open_shared(home, home.log, stack, create=upgrade, may_make=may_make)
    require_not_replaced(home.state)
    require_not_lost(home.state)
    if not (may_make or (home.state / LOG_FILE).exists()):
        return None
    storage = await _open_embedded(home.state, stack)
    await require_own_environment(storage.log, home, claim=upgrade)
    return storage


async def _open_embedded(state: Path, stack: AsyncExitStack) -> Storage:
    log = await SqliteStore.open(state)
    stack.push_async_callback(log.close)
    return Storage(log, LocalContentStore(state), state)


async def log_exists(home: Home) -> bool:
    if home.log is None:
        require_not_replaced(home.state)
        require_not_lost(home.state)
        return (home.state / LOG_FILE).exists()
    async with open_storage(home, create=False) as storage:
        return not isinstance(storage.log, SqliteStore)


def follow(home: Home, log: LogStore) -> Tail:
    if home.log:
        from ferrybus.bus.postgres.store import PostgresStore
        from ferrybus.bus.postgres.tail import NotifiedTail

        if isinstance(log, PostgresStore):
            return NotifiedTail(log)
    return Tail(log, _write_stamp(home.state))


def _write_stamp(state: Path) -> Callable[[], object]:
    """For a Tail. Every commit goes through SQLite's write-ahead file."""
    path = f"{state / LOG_FILE}-wal"

    def stamp() -> object:
        try:
            status = os.stat(path)
        except OSError:
            return object()
        return status.st_mtime_ns, status.st_size

    return stamp


async def check_against_log(config: Config) -> None:
    """Raises ConfigError if what the log remembers speaks against this configuration."""
    async with open_storage(config.home, create=False) as storage:
        await refuse_renamed_transfers(config, storage.log, config.transfers)
        await (await Names.load(storage.log, config.written)).require_no_clash()


async def admit_transfer(config: Config, log: LogStore, name: str) -> None:
    """Before each run under the service. A rename is looked for once, as that may read every transfer in the log."""
    await require_own_work(config, log, name)
    parts = hashlib.sha256(ascii(sorted(config.transfers[name].part_ids)).encode()).hexdigest()[:12]
    passed = {"version": config.version, "parts": parts}
    if await log.mark(_NOT_RENAMED + name) != passed:
        await refuse_renamed_transfers(config, log, [name])
        await log.append([], marks={_NOT_RENAMED + name: passed})


async def refuse_renamed_transfers(config: Config, log: LogStore, names: Collection[str]) -> None:
    """Under a new name, a transfer would know nothing of what it has sent, and send it again."""
    if all([await _is_known_as_it_is(config.transfers[name], log) for name in names]):
        return  # spares a look at all the other transfers
    in_log = {transfer_id async for transfer_id in transfers_with_open_streams(log)}
    orphans = in_log - config.part_ids
    parts = [part for name in names for part in config.parts(name)] if orphans else []
    problems = []
    for old_id in orphans:
        old_name = split_id(old_id)[0]
        regrouped = [each for each in parts if split_id(each.id)[0] == old_name]
        renamed = [each for each in parts if not (regrouped or each.settings.id or each.id in in_log)]
        if not (regrouped or renamed):
            continue
        ledger = await Ledger.load(log, old_id)
        for each in regrouped or renamed:
            if not _continues(each, ledger) or (
                regrouped and not _takes_files_of(each, ledger, is_new=each.id not in in_log)
            ):
                continue
            if regrouped:
                message = (
                    f"the log knows the files of '{each.id}' under '{old_id}', so they would be sent again. Give the "
                    "source its former connection or member name. To start afresh, give the transfer a new 'id'."
                )
            else:
                message = (
                    f"the log has open records under the transfer '{old_name}', which is no longer configured. If "
                    f"'{each.name}' is its new name, add 'id: {old_name}'. If it is a new transfer that should "
                    f"start afresh, add 'id: {each.name}'."
                )
            problems.append(Problem(config.transfers[each.name].section.position, message))
    if problems:
        raise ConfigError(problems)


async def _is_known_as_it_is(transfer: TransferConfig, log: LogStore) -> bool:
    prefixes = (f"{transfer.id}/", f"{transfer.id}@")
    known = {each for prefix in prefixes async for each in transfers_with_open_streams(log, prefix)}
    return known == set(transfer.part_ids)


def _takes_files_of(transfer: Transfer, old: Ledger, *, is_new: bool) -> bool:
    """Members may share a folder, and differ only in `match`."""
    source, values = transfer.source, example_macros(transfer)
    files = [
        (each.source["address"], posixpath.join(each.folder, each.file_name)) for each in old.pickups.values()
    ]
    files += [(each.address, each.path) for each in old.remembered.values()]
    may_later = is_new and changes_with_time(source)
    return any(
        address == source.connection.address and (may_later or source.would_take(path, values))
        for address, path in files
    )


def _continues(transfer: Transfer, old: Ledger) -> bool:
    source = transfer.source
    roots = {source.locate_fixed(source.settings.path)}
    roots |= {
        source.locate_fixed(folder_of(posixpath.join(source.settings.path, f)))
        for f in source.settings.files or ()
    }
    paths = [each.path for each in old.pickups.values()] + [each.path for each in old.remembered.values()]
    same_source = any(path_below(root, path) for root in roots for path in paths)
    watched = [each.path for each in old.remembered.values() if each.recheck]
    same_archive = any(path_below(root, path) for root in source.archive_folders for path in watched)
    remembers_content = transfer.settings.duplicates is not None and bool(old.sent)
    counting = {key for key, each in transfer.destinations.items() if each.uses_sequence}
    counting |= {""} if transfer.uses_sequence else set()
    return same_source or same_archive or remembers_content or bool(counting & old.counters.keys())
