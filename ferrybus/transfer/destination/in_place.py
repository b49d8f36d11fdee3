"""Delivery without a rename: `publish: direct` and `if_exists: append`.

The intent is committed first. After a crash the file at the destination is compared with the stored bytes:
a beginning of them is completed, and anything else is a doubt. Where a file appears only whole, its hash is enough.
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
from ferrybus.transfer.context import Run
from ferrybus.transfer.definition import Destination
from ferrybus.transfer.destination.publisher import Publisher
from ferrybus.transfer.destination.shipment import Shipment, keep_modified, require_size
from ferrybus.transfer.faults import NameTaken, caused_by
from ferrybus.transfer.record.state import Staged
from ferrybus.transfer.record.version import Version
from ferrybus.transfer.recovery import Finding

_LINE_BREAKS = {"none": "", "lf": "\n", "crlf": "\r\n", "nel": "\x85"}


def intend_to_write(shipment: Shipment, path: str, existing: Entry | None) -> Staged:
    staged = shipment.staged("direct", path, shipment.run.hidden.new_attempt(), *shipment.measure())
    return staged._replace(before=Version.of(existing) if existing else None)


async def intend_to_append(shipment: Shipment, path: str, existing: Entry) -> Staged:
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
            if await collect(connection.read(path, offset=max(0, offset - len(last)), size=offset)) == last:
                line_break = b""
    # A byte-order mark belongs at the start of a file only.
    skip = len(mark) if await collect(window(shipment.payload.chunks(), 0, len(mark))) == mark else 0
    staged = shipment.staged("append", path, shipment.run.hidden.new_attempt(), size, sha256)
    staged = staged._replace(offset=offset, lead=line_break.hex(), skip=skip, before=Version.of(existing))
    if shipment.run.appended_to.get(path) != offset:
        await _outwait_second(shipment.run, existing)
    return staged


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


async def _length(connection: Connection, path: str, entry: Entry) -> int:
    """As `read` counts. Where the server converts text, its own size would point past the bytes that we add."""
    if connection.endpoint.exact_sizes:
        return entry.size or 0
    return (await digest(connection.read(path)))[0]


class InPlace(Publisher):
    async def publish(self, found: Finding) -> Finding:
        staged, connection, first_try = self.staged, self.connection, found.what == "staged"
        begun, syncing = False, None

        async def content() -> AsyncGenerator[bytes, None]:
            nonlocal begun, syncing
            begun = not connection.endpoint.atomic_write
            async for chunk in window(self._content(), found.size if staged.method == "append" else 0):
                yield chunk
            if self._syncs_meanwhile:
                syncing = self.run.on_the_side(connection.sync_folder(folder_of(staged.path)))

        try:
            if staged.marker:  # one that is left from an earlier file would announce this one half written
                with suppress(Denied, Unsupported):
                    await connection.remove(staged.marker)
                await connection.sync_folder(folder_of(staged.marker))
            async with aclosing(content()) as chunks:
                if staged.method == "append":
                    await connection.append(staged.path, chunks)
                    self.run.appended_to[staged.path] = staged.offset + self._total
                else:
                    replace = staged.if_exists == "overwrite" or not first_try
                    stored = await connection.write(
                        staged.path, chunks, replace=replace, permissions=self._permissions
                    )
                    begun = True
                    if staged.check_size:
                        await require_size(connection, staged.path, staged.size, stored)
        except EndpointError as error:
            unclear = isinstance(error, Passing) and not isinstance(error, Unreachable)
            if first_try and not begun and not unclear:
                if isinstance(error, Exists) or (isinstance(error, Missing) and staged.method == "append"):
                    return Finding("unpublished", refusal=caused_by(error, NameTaken(str(error))))
                return Finding("unpublished", refusal=error)
            if staged.method == "direct" and begun and not isinstance(error, Passing | LoginFailed):
                return Finding("unpublishable", str(error), refusal=error)
            raise
        if syncing:
            await syncing
        if first_try and staged.method == "direct" and self._destination:
            with suppress(Missing):  # the receiver has it already
                await keep_modified(self.run, self.pickup, self._destination, staged.path)
        return Finding("published")

    async def look(self) -> Finding:
        staged, connection, where, total = self.staged, self.connection, self.where, self._total
        try:
            entry = await connection.find(staged.path)
            before = Version(*staged.before) if staged.before else None
            if entry and Version.of(entry) == before and (entry.modified_ns or entry.revision):
                return Finding("unpublished")  # the old file is untouched
            if entry is None or (
                staged.offset and await _length(connection, staged.path, entry) < staged.offset
            ):
                return Finding(
                    "unclear", f"{where} is gone, and may have been taken whole, in part or not at all"
                )
            # Others may have appended after us.
            limit = total if staged.method == "append" else None
            size, sha256 = await digest(window(connection.read(staged.path, offset=staged.offset), 0, limit))
        except (Denied, Missing) as error:
            return Finding("unclear", f"the write was cut short, and its result cannot be checked: {error}")
        if not await self._is_ours(size, sha256):
            return Finding("unclear", f"the write was cut short, and {where} now holds other bytes")
        if size == total:
            return Finding("ours")
        # Its length proves nothing: the receiver may have taken our rows, and left a new file with only a header.
        if staged.method == "append" and (size == 0 or (before and before.identity != entry.identity)):
            return Finding("unclear", f"the append was cut short, and {where} may be another file by now")
        return Finding("beginning", size=size)

    async def finish(self, found: Finding) -> None:
        staged, connection = self.staged, self.connection
        # Their writer may have died before its sync. Appending nothing makes one, on a system that syncs at all.
        if found.what == "ours" and await connection.sync_folder(folder_of(staged.path)):
            with suppress(Missing, Denied, Unsupported):
                await connection.append(staged.path, _nothing())
        if staged.marker:
            # Or a power cut could keep the marker, and forget the file's name.
            await connection.sync_folder(folder_of(staged.path))
            with suppress(Exists):
                await connection.write_empty(
                    staged.marker, permissions=Permissions(exact=self._permissions.exact)
                )
        if staged.marker or not (found.what == "published" and self._syncs_meanwhile):
            await super().finish(found)

    @property
    def _syncs_meanwhile(self) -> bool:
        """A file that is open for an append has its name already, so the folder's sync can share a round trip."""
        return self.staged.method == "append" and self.connection.is_remote

    async def _is_ours(self, size: int, sha256: str) -> bool:
        """Whether these are our bytes, or a beginning that a write of ours can have left."""
        if self.staged.method == "direct" and (size, sha256) == (self.staged.size, self.staged.sha256):
            return True
        if self.connection.endpoint.atomic_write and (self.staged.method == "direct" or size < self._total):
            return False
        return (size, sha256) == await digest(window(self._content(), 0, size))

    @property
    def _destination(self) -> Destination | None:
        return self.run.transfer.destinations.get(self.delivery.member)

    @property
    def _permissions(self) -> Permissions:
        """A file that is overwritten in place keeps its own. Ours must stay open to the try that completes it."""
        mode, destination = (self.delivery.planned or self.pickup).mode, self._destination
        exact = destination.settings.mode if destination and not self.staged.before else None
        return Permissions(mode and mode | OWNER_WRITES, exact=exact)

    @property
    def _total(self) -> int:
        return len(bytes.fromhex(self.staged.lead)) + self.staged.size - self.staged.skip

    async def _content(self) -> AsyncGenerator[bytes, None]:
        if not (payload := self.payload):
            assert self.delivery.planned, "what can be written in part goes by way of the content store"
            payload = from_plan(self.run, self.pickup, self.delivery.planned)
        yield bytes.fromhex(self.staged.lead)
        async for chunk in window(payload.chunks(), self.staged.skip):
            yield chunk


async def _nothing() -> AsyncGenerator[bytes, None]:
    return
    yield
