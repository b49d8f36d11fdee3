"""Moving the embedded log into PostgreSQL, and stored content into a shared store.

The order makes it safe to kill and to repeat: the target is closed, the source is retired, all is copied and
compared, and only then is the target opened. So there is never more than one log that can be written.
"""

import fcntl
import re
from contextlib import aclosing, closing
from dataclasses import dataclass

from ferrybus.bus.content import ContentError, LocalContentStore
from ferrybus.bus.postgres import moving, schema
from ferrybus.bus.postgres.address import Address
from ferrybus.bus.postgres.link import DatabaseLink
from ferrybus.bus.postgres.store import PostgresStore
from ferrybus.bus.sqlite import retiring
from ferrybus.bus.sqlite.file import LOCKS_FOLDER, LOG_FILE, connect_privately, explained, try_lock
from ferrybus.bus.sqlite.store import SqliteStore
from ferrybus.bus.store import LogStore, Mark
from ferrybus.config.home import Home
from ferrybus.foundation.errors import FerrybusError, UsageError
from ferrybus.service.cluster.node_reports import list_nodes
from ferrybus.service.storage import belonging
from ferrybus.service.storage.environments import require_own_environment
from ferrybus.service.storage.shared_content import SharedContentStore


@dataclass
class Moved:
    log: str
    events: int | None = None  # None if the log was there already
    copies: int | None = None  # None if stored content stays where it is


async def move(home: Home, url: str) -> Moved:
    """It blocks, so it is for a command of its own."""
    if not (retiring.has_history(home.state) or retiring.successor(home.state)):
        raise UsageError(f"{home.state} has no embedded log with events, so there is nothing to move.")
    (home.state / LOCKS_FOLDER).mkdir(exist_ok=True)
    with (
        (home.state / LOCKS_FOLDER / "move").open("ab") as lock,
        closing(DatabaseLink(lambda: Address.parse(url))) as link,
    ):
        if not try_lock(lock, fcntl.LOCK_EX):
            raise FerrybusError("another `ferrybus move-log` is at work. Wait for it.")
        moved, target = Moved(str(link.address)), schema.identify(link)
        belonging.require_same_log(home.state, target and target.log_id, moved.log)
        if target and not target.is_arriving and retiring.successor(home.state):
            if retiring.has_history(home.state):
                raise moving.other_history(link)
            await _share_content(home, url, moved)
        else:
            await _move_log(home, link, moved)
    return moved


async def _move_log(home: Home, link: DatabaseLink, moved: Moved) -> None:
    successor = retiring.successor(home.state)
    log_id = successor.log_id if successor else await _id_of_idle_log(home)
    if not retiring.is_retired(home.state):
        await _try_content_store(home, log_id)
        moving.claim(link, log_id)
        retiring.retire(home.state, retiring.Successor(log_id, moved.log))
    schema.bind(link, log_id)
    with explained("read", path := home.state / LOG_FILE), closing(connect_privately(path)) as source:
        work = moving.Move(source, link, log_id)
        work.copy()
        moved.events = work.verify()
        work.put_marks({belonging.CONTENT_MARK: await _move_content(home, log_id, moved)})
        work.finish()


async def _id_of_idle_log(home: Home) -> str:
    log = await SqliteStore.open(home.state)  # which brings it to the present format
    try:
        await require_own_environment(log, home, claim=False)
        await _require_idle(log)
        if damage := await log.find_damage():
            raise FerrybusError(f"the embedded log is damaged ({damage[0]}). Restore it from a backup.")
        return log.log_id
    finally:
        await log.close()


async def _require_idle(log: LogStore) -> None:
    users = [
        f"the service {node.name} (process {node.pid})" for node in await list_nodes(log) if node.is_alive
    ]
    if users := users or list((await log.holders("")).values()):
        raise FerrybusError(f"{users[0]} is using the log. Stop it, and try again. Nothing was moved.")


async def _try_content_store(home: Home, log_id: str) -> None:
    """While the embedded log can still be used."""
    if home.content:
        async with aclosing(SharedContentStore(home.content)) as shared:
            await belonging.require_unused_by_others(shared, log_id)


async def _share_content(home: Home, url: str, moved: Moved) -> None:
    """For a log that is in PostgreSQL already, with its content in this state folder."""
    log = await PostgresStore.open(url)
    try:
        await require_own_environment(log, home, claim=False)
        known = await log.mark(belonging.CONTENT_MARK)
        if home.content and known and not known["is_shared"]:
            if known["label"] not in await belonging.LocalLabels(home.state).labels():
                raise UsageError(f"the stored content is in {known['place']}. Run `ferrybus move-log` there.")
            await _require_idle(log)
            mark = await _move_content(home, log.log_id, moved)
            await _require_idle(log)
            await log.append([], marks={belonging.CONTENT_MARK: mark})
    finally:
        await log.close()


async def _move_content(home: Home, log_id: str, moved: Moved) -> Mark:
    if home.content is None:
        return await belonging.label(belonging.LocalLabels(home.state), log_id)
    local, root, moved.copies = LocalContentStore(home.state), home.state / "content", 0
    async with aclosing(SharedContentStore(home.content)) as shared:
        mark = await belonging.label(shared, log_id)
        for path in root.rglob("*"):
            if re.fullmatch("[0-9a-f]{64}", path.name) and path.is_file():
                holder = str(path.parent.relative_to(root))
                try:
                    async with aclosing(local.read(holder, path.name)) as chunks:
                        await shared.put(holder, chunks)
                except ContentError as error:
                    raise ContentError(f"{error} Then run `ferrybus move-log` again.") from error
                moved.copies += 1
    return mark
