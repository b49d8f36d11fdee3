"""Hidden files that earlier tries left in a destination folder."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import Event
from ferrybus.endpoints import Denied, Exists, Missing, Unsupported
from ferrybus.endpoints.connection import Connection
from ferrybus.foundation.names import folder_of
from ferrybus.foundation.text import count
from ferrybus.transfer import hidden_names
from ferrybus.transfer.context import Run
from ferrybus.transfer.record.ledger import stream_name
from ferrybus.transfer.record.state import Pickup, Staged


async def sweep(
    run: Run, connection: Connection, folder: str, names: Iterable[str], *, own_too: bool = False
) -> list[str]:
    """Remove what nothing depends on, and return the paths that the server would not let go.

    `own_too` is for the end of the run, when none of its uploads is under way.
    """
    leftovers, foreign, returned = [], [], []
    for name in names:
        hidden, path = hidden_names.parse(name), posixpath.join(folder, name)
        if hidden is None or hidden.kind != "tmp":
            continue
        if hidden.log != run.hidden.log:
            foreign.append(name)
        elif not run.hidden.is_ours(hidden) or (run.hidden.is_of_this_run(hidden) and not own_too):
            continue
        elif hidden.pickup == hidden_names.WITNESS:
            if not _is_witness_in_use(run, hidden, path):
                leftovers.append(path)
        elif not _is_in_use(run, hidden):
            story = await story_of(run, hidden.pickup)
            if not story:
                foreign.append(name)
            elif staged := _staged_and_delivered(story, hidden.attempt, name):
                returned.append((staged, path))
            else:
                leftovers.append(path)
    await report_foreign(run, connection, folder, foreign)
    for staged, path in sorted(returned, key=lambda pair: pair[0].position):
        await _publish_again(run, connection, staged.data, path)
    if not leftovers:
        return []
    # Committed after the listing and before the removal: a run that has been superseded gets no further,
    # and so cannot remove what its successor has staged.
    message = f"removing {count(len(leftovers), 'leftover file')} from {connection.show(folder)}"
    await run.report("folder.swept", message, "info", paths=leftovers)
    return [path for path in leftovers if not await try_to_remove(connection, path)]


async def publish_if_back(run: Run, pickup: Pickup, staged: Staged) -> None:
    """No sweep can tell a file under `temp_name` for ours, so it is looked for while its pickup is open."""
    temp, address = staged.temp, staged.endpoint["address"]
    if temp is None or hidden_names.parse(posixpath.basename(temp)):
        return
    connection = run.destination_at(staged.endpoint)
    async with run.names.lock_for(address, temp):
        with suppress(Denied, Missing):
            ours = not run.names.user_of(address, temp) and await connection.peek(temp)
            if ours and await connection.sha256(temp) == staged.sha256:
                names = {"name": posixpath.basename(staged.path), "source_name": pickup.name}
                await _publish_again(run, connection, staged._asdict() | names, temp)


async def story_of(run: Run, pickup_id: str) -> list[Event]:
    """All of a pickup's events, even if its stream has closed."""
    stream = stream_name(run.transfer.id, "file", pickup_id)
    return [event async for event in run.storage.log.read_all(stream=stream)]


async def try_to_remove(connection: Connection, path: str) -> bool:
    """False if this account can never remove it."""
    try:
        await connection.remove(path)
    except (Denied, Unsupported):
        return False
    return True


def describe_foreign(connection: Connection, folder: str, names: Sequence[str]) -> str:
    return (
        f"{connection.show(folder)} holds {count(len(names), 'hidden file')} of another ferrybus log, such as "
        f"{names[0]}. They are left alone: they may be that log's work in progress."
    )


async def report_foreign(run: Run, connection: Connection, folder: str, names: Sequence[str]) -> None:
    if names:
        message = describe_foreign(connection, folder, names)
        await run.report("folder.foreign_files", message, "warning", path=folder, names=names[:100])


def _is_witness_in_use(run: Run, hidden: hidden_names.HiddenName, path: str) -> bool:
    workspace = run.journal.ledger.workspaces.get(stream_name(run.transfer.id, "folder", hidden.attempt))
    return workspace is not None and workspace.witness == path


def _is_in_use(run: Run, hidden: hidden_names.HiddenName) -> bool:
    pickup = run.journal.ledger.pickups.get(hidden.pickup)
    return pickup is not None and any(
        delivery.upload
        or (delivery.staged and not delivery.done and delivery.staged.attempt == hidden.attempt)
        for delivery in pickup.deliveries.values()
    )


def _staged_and_delivered(story: Sequence[Event], attempt: str, name: str) -> Event | None:
    """The event that staged the temporary file `name`, if the log says that it was published."""
    ours = {event.type: event for event in story if event.data.get("attempt") == attempt}
    if FileEvent.DELIVERED not in ours:
        return None
    staged = ours[FileEvent.STAGED]
    temporary = (staged.data.get(key) or "" for key in ("temp", "marker_temp"))
    return staged if name in map(posixpath.basename, temporary) else None


async def _publish_again(run: Run, connection: Connection, data: Mapping[str, Any], temp: str) -> None:
    """The server lost power and forgot the rename. The source may be gone, so this is the only copy."""
    is_marker = posixpath.basename(temp) != posixpath.basename(data["temp"])
    final = data["marker"] if is_marker else data["path"]
    facts = {key: data[key] for key in ("name", "source_name", "size", "sha256")}
    message = f"{data['source_name']}: the server forgot a rename; publishing {connection.show(final)} again"
    await run.report(FileEvent.REPUBLISHED, message, "warning", path=final, **facts)
    try:
        try:
            await connection.rename(temp, final)
        except Exists:
            if is_marker or await connection.sha256(final) == data["sha256"]:
                await connection.remove(temp)
            elif data["if_exists"] == "overwrite":
                await connection.rename(temp, final, replace=True)
            else:
                raise
    except (Exists, Denied, Unsupported) as error:
        message = f"{connection.show(temp)} holds {data['source_name']}, which is still unpublished: {error}"
        await run.report("folder.failed", message, "error", error=message, **facts)
    await connection.sync_folder(folder_of(final))
