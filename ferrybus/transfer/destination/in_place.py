"""Delivery without a rename: `publish: direct` and `if_exists: append`.

The intent is committed first. After a crash the file at the destination is compared with the stored bytes:
a beginning of them is completed, and anything else is a doubt.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from ferrybus.endpoints import (
    Denied,
    EndpointError,
    Entry,
    Exists,
    LoginFailed,
    Missing,
    Passing,
    Unreachable,
    Unsupported,
)
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.permissions import OWNER_WRITES, Permissions
from ferrybus.foundation import clock
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.names import folder_of
from ferrybus.processing_steps.encoding import ebcdic  # noqa: F401  a stored plan may name its codecs
from ferrybus.transfer.content.payload import collect, digest, from_plan, window
from ferrybus.transfer.context import NameTaken, Run
from ferrybus.transfer.destination.outcomes import (
    Attempt,
    doubt,
    record_delivered,
    record_withdrawn,
    withdraw,
)
from ferrybus.transfer.destination.shipment import Shipment, require_size
from ferrybus.transfer.holds import why_late
from ferrybus.transfer.record.version import Version

_LINE_BREAKS = {"none": "", "lf": "\n", "crlf": "\r\n", "nel": "\x85"}


async def write_directly(shipment: Shipment, path: str, existing: Entry | None) -> None:
    staged = shipment.staged("direct", path, shipment.run.hidden.new_attempt(), *shipment.measure())
    attempt = shipment.attempt(staged._replace(before=Version.of(existing) if existing else None))
    await attempt.record_staged()
    await _write(attempt, first_try=True)
    with suppress(Missing):  # the receiver has it already
        await shipment.keep_modified(path)
    await _finish(attempt)


async def append(shipment: Shipment, path: str, existing: Entry) -> None:
    connection, encoding = shipment.destination.connection, shipment.payload.encoding
    if existing.size is None or existing.kind != "file":
        raise EndpointError(f"cannot append to {connection.show(path)}: it is not a file of known size.")
    size, sha256 = shipment.measure()
    offset = existing.size
    with suppress(Denied):  # then recovery cannot read it either
        offset = await _length(connection, path, existing)
    line_break, last, mark = b"", b"", b""
    if offset:
        line_break, last = _line_break(shipment.destination.settings.append_newline, encoding)
        if (encoding or "utf").startswith("utf"):
            mark = "\ufeff".encode(encoding or "utf-8")
    if line_break:
        with suppress(Denied):
            if await collect(connection.read(path, offset=max(0, offset - len(last)))) == last:
                line_break = b""
    # A byte-order mark belongs at the start of a file only.
    skip = len(mark) if await collect(window(shipment.payload.chunks(), 0, len(mark))) == mark else 0
    staged = shipment.staged("append", path, shipment.run.hidden.new_attempt(), size, sha256)
    staged = staged._replace(offset=offset, lead=line_break.hex(), skip=skip, before=Version.of(existing))
    if shipment.run.appended_to.get(path) != offset:
        await _outwait_second(shipment.run, existing)
    await (attempt := shipment.attempt(staged)).record_staged()
    await _write(attempt, first_try=True)
    await _finish(attempt)
    shipment.run.appended_to[path] = offset + _total(attempt)


async def _outwait_second(run: Run, file: Entry) -> None:
    """Where times are whole seconds, the receiver's next file could else look just like this one."""
    if file.revision is None and file.modified_ns and not file.modified_ns % 10**9:
        left = file.modified_ns / 1e9 + 1 - clock.now().timestamp()
        await run.pause(left if 0 < left <= 2 else 0)


def _line_break(name: str, encoding: str | None) -> tuple[bytes, bytes]:
    """With its last character."""
    text, codec = _LINE_BREAKS[name], encoding or ("cp037" if name == "nel" else "ascii")
    try:
        return text.encode(codec), text[-1:].encode(codec)
    except UnicodeEncodeError:
        raise FerrybusError(f"{codec} has no NEL. Set 'append_newline' to lf or crlf.") from None


async def settle(attempt: Attempt) -> None:
    staged, connection = attempt.staged, attempt.connection
    where, total = connection.show(staged.path), _total(attempt)
    try:
        entry = await connection.find(staged.path)
        before = Version(*staged.before) if staged.before else None
        if entry and Version.of(entry) == before and (entry.modified_ns or entry.revision):
            return await record_withdrawn(attempt)  # the old file is untouched
        if entry is None or (staged.offset and await _length(connection, staged.path, entry) < staged.offset):
            return await doubt(
                attempt, f"{where} is gone, and may have been taken whole, in part or not at all"
            )
        # Others may have appended after us.
        limit = total if staged.method == "append" else None
        size, found = await digest(window(connection.read(staged.path, offset=staged.offset), 0, limit))
    except (Denied, Missing) as error:
        return await doubt(attempt, f"the write was cut short, and its result cannot be checked: {error}")
    someone_elses = size < total and connection.endpoint.atomic_write  # ours could only be there whole
    if someone_elses or (size, found) != await digest(window(_content(attempt), 0, size)):
        return await doubt(attempt, f"the write was cut short, and {where} now holds other bytes")
    if size < total:
        # Its length proves nothing: the receiver may have taken our rows, and left a new file with only a header.
        if staged.method == "append" and (size == 0 or (before and before.identity != entry.identity)):
            return await doubt(attempt, f"the append was cut short, and {where} may be another file by now")
        # An append that has begun cannot be taken back.
        if staged.method == "direct" and (late := why_late(attempt.run, attempt.pickup)):
            return await withdraw(attempt, late, never_published=False)
        await _write(attempt, first_try=False, have=size)
    else:
        await _sync_found_bytes(attempt)
    return await _finish(attempt)


async def _sync_found_bytes(attempt: Attempt) -> None:
    """Their writer may have died before its sync. Appending nothing makes one, on a system that syncs at all."""

    async def nothing() -> AsyncGenerator[bytes, None]:
        return
        yield

    if await attempt.connection.sync_folder(folder_of(attempt.staged.path)):
        with suppress(Missing, Denied, Unsupported):
            await attempt.connection.append(attempt.staged.path, nothing())


async def _write(attempt: Attempt, *, first_try: bool, have: int = 0) -> None:
    staged, connection = attempt.staged, attempt.connection
    begun = False

    async def content() -> AsyncGenerator[bytes, None]:
        nonlocal begun
        begun = not connection.endpoint.atomic_write
        async for chunk in window(_content(attempt), have if staged.method == "append" else 0):
            yield chunk

    try:
        if staged.marker:  # one that is left from an earlier file would announce this one half written
            with suppress(Denied, Unsupported):
                await connection.remove(staged.marker)
            await connection.sync_folder(folder_of(staged.marker))
        async with aclosing(content()) as chunks:
            if staged.method == "append":
                await connection.append(staged.path, chunks)
            else:
                replace = staged.if_exists == "overwrite" or not first_try
                stored = await connection.write(
                    staged.path, chunks, replace=replace, permissions=_permissions(attempt)
                )
                begun = True
                if staged.check_size:
                    await require_size(connection, staged.path, staged.size, stored)
    except EndpointError as error:
        unclear = isinstance(error, Passing) and not isinstance(error, Unreachable)
        if first_try and not begun and not unclear:
            await record_withdrawn(attempt)
            if isinstance(error, Exists) or (isinstance(error, Missing) and staged.method == "append"):
                raise NameTaken(str(error)) from error
        elif staged.method == "direct" and begun and not isinstance(error, Passing | LoginFailed):
            await withdraw(attempt, str(error), never_published=False)
        raise


def _permissions(attempt: Attempt) -> Permissions:
    """A file that is overwritten in place keeps its own. Ours must stay open to the try that completes it."""
    planned = attempt.delivery.planned
    assert planned
    destination = attempt.run.transfer.destinations.get(planned.destination)
    exact = destination.settings.mode if destination and not attempt.staged.before else None
    return Permissions(planned.mode and planned.mode | OWNER_WRITES, exact=exact)


async def _finish(attempt: Attempt) -> None:
    if attempt.staged.marker:
        # Or a power cut could keep the marker, and forget the file's name.
        await attempt.connection.sync_folder(folder_of(attempt.staged.path))
        with suppress(Exists):
            await attempt.connection.write_empty(
                attempt.staged.marker, permissions=Permissions(exact=_permissions(attempt).exact)
            )
    await record_delivered(attempt)


async def _length(connection: Connection, path: str, entry: Entry) -> int:
    """As `read` counts. Where the server converts text, its own size would point past the bytes that we add."""
    if connection.endpoint.exact_sizes:
        return entry.size or 0
    return (await digest(connection.read(path)))[0]


def _total(attempt: Attempt) -> int:
    return len(bytes.fromhex(attempt.staged.lead)) + attempt.staged.size - attempt.staged.skip


async def _content(attempt: Attempt) -> AsyncGenerator[bytes, None]:
    assert attempt.delivery.planned, "these deliveries always go by way of the content store"
    payload = from_plan(attempt.run, attempt.pickup, attempt.delivery.planned)
    yield bytes.fromhex(attempt.staged.lead)
    async for chunk in window(payload.chunks(), attempt.staged.skip):
        yield chunk
