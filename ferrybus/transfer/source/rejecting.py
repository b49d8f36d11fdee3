"""Moving a file whose content is wrong to `reject_to`. From the decision on, it is claimed and archived like any."""

import posixpath
from contextlib import aclosing, suppress

from ferrybus.endpoints import Missing
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.permissions import OWNER_WRITES, Permissions
from ferrybus.foundation.names import MAX_NAME_BYTES, free_path, shorten
from ferrybus.foundation.text import printable
from ferrybus.processing_steps import File
from ferrybus.transfer.content.payload import read_held
from ferrybus.transfer.context import Run
from ferrybus.transfer.faults import Unfit
from ferrybus.transfer.record.fact import Fact, SourceRead
from ferrybus.transfer.record.state import Pickup
from ferrybus.transfer.record.trouble_events import file_rejected

_REASON = ".reason.txt"


def rejections(run: Run, pickup: Pickup, fault: Unfit) -> list[Fact]:
    """For the file, and for the rest of its set."""
    source, events = run.transfer.source, []
    if source.settings.reject_to is None or pickup.bundle or pickup.source.get("queue"):
        return []
    for file, reading in fault.files:
        values = run.macros_for(file)
        path = source.locate(source.settings.reject_to, values, posixpath.dirname(file.name), file.file_name)
        reason = str(fault) if file is pickup else f"{pickup.name}, of the same set, is rejected: {fault}"
        read = SourceRead(reading, {"action": "archive", "path": path}, file.mode)
        where = source.connection.show(posixpath.dirname(path))
        events.append(file_rejected(file, reason, where, read, "error" if file is pickup else "warning"))
    return events


def reason_path(archive: str) -> str:
    folder, name = posixpath.split(archive)
    return posixpath.join(folder, shorten(name, MAX_NAME_BYTES - len(_REASON)) + _REASON)


async def write_reason(run: Run, pickup: Pickup, source: Connection) -> None:
    """Its text names the pickup, so the same bytes there are from a try that was cut short."""
    assert pickup.archive
    text = f"{printable(pickup.name)}: {printable(pickup.rejected)}\nThe whole story: ferrybus trace {pickup.id}\n"
    file = File.of("", text.encode())

    async def is_anothers(path: str) -> bool:
        with suppress(Missing):
            return bool(await source.peek(path)) and await source.sha256(path) != file.sha256
        return False

    path = await free_path(reason_path(pickup.archive), is_anothers)
    folder = posixpath.dirname(path)
    temp = posixpath.join(folder, run.hidden.temporary(pickup.id, "0", "reason"))
    if await source.peek(path):
        await source.remove(temp)
    else:
        temp = path if source.endpoint.atomic_write else temp
        await source.make_folder(folder)
        private = Permissions(
            pickup.mode and pickup.mode & 0o666 | OWNER_WRITES
        )  # a reason may quote the content
        async with aclosing(read_held(run, file)) as chunks:
            await source.write(temp, chunks, replace=temp != path, permissions=private)
        if temp != path:
            await source.rename(temp, path)
    await source.sync_folder(folder)
