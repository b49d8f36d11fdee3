"""Writing a temporary file, and going on with one that was cut short.

The bytes that are already there are always read back, and must equal the beginning of what is to be sent.
"""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress

from ferrybus.endpoints import Denied, Exists, Missing, Unsupported
from ferrybus.endpoints.connection import Connection
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.names import folder_of
from ferrybus.transfer.content.payload import digest, window
from ferrybus.transfer.content.reading import RESUME_FROM, Head, WrongHead
from ferrybus.transfer.context import Run
from ferrybus.transfer.destination.shipment import Shipment
from ferrybus.transfer.faults import LookAgain
from ferrybus.transfer.record.delivery_events import (
    file_clearing,
    file_resumed,
    file_uploading,
    file_withdrawn,
)
from ferrybus.transfer.record.state import Delivery, Pickup, Upload

_DIFFERENT = "the bytes that are there differ from the file's"
_GAP = bytes(512)  # what was never written reads as zeros


async def begin(shipment: Shipment, paths: list[str], witness: str | None, *, listable: bool) -> int:
    """Put the temporary names on record where recovery needs that. Returns how many bytes are there already."""
    run, pickup, delivery = shipment.run, shipment.pickup, shipment.delivery
    connection = shipment.destination.connection
    size = (shipment.payload.measure() or [pickup.version.size or 0])[0]
    # Otherwise no listing would identify these files as leftovers.
    findable = listable and not shipment.destination.settings.temp_name
    endpoint = connection.endpoint
    resumable = findable and size >= RESUME_FROM and endpoint.can("resume") and endpoint.exact_sizes
    earlier = delivery.upload
    if earlier and not (resumable and _is_beside(earlier, connection, paths[0])):
        await clear(run, pickup, delivery)
        earlier = None
    if findable and not resumable:
        return 0
    for path in () if findable else paths:
        if await connection.peek(path):
            raise Exists(
                f"the temporary name {connection.show(path)} is taken. Remove that file if it is stale."
            )
    old = earlier.paths[0] if earlier else None
    entry = await connection.peek(old) if old else None
    upload = Upload(connection.record(), paths, witness, resumable)
    await run.journal.commit(file_uploading(pickup, delivery, upload))
    if old and entry and entry.size and entry.size <= size:
        # It gets a name of this attempt's, so that no clean-up by an older run can hit it.
        with suppress(Missing, Denied, Unsupported):
            await connection.rename(old, paths[0])
            return entry.size
    return 0


async def upload(shipment: Shipment, temp: str, present: int) -> int | None:
    """Returns the stored size, if the endpoint knows it."""
    connection = shipment.destination.connection
    if present:
        try:
            return await _resume(shipment, connection, temp, present)
        except (WrongHead, Denied, Unsupported) as error:
            await clear(shipment.run, shipment.pickup, shipment.delivery)
            raise LookAgain(f"cannot resume: {error}") from error
    async with aclosing(shipment.payload.chunks()) as chunks:
        on_record = shipment.delivery.upload
        return await connection.write(
            temp,
            chunks,
            resumable=bool(on_record and on_record.resumable),
            permissions=shipment.permissions(),
        )


def is_worth_keeping(run: Run, delivery: Delivery) -> bool:
    """A file too large for one run's time limit goes in parts. A stop on request leaves nothing behind."""
    return bool(run.out_of_time and delivery.upload and delivery.upload.resumable)


async def clear(run: Run, pickup: Pickup, delivery: Delivery) -> None:
    """Remove temporary files that were on record, but never staged."""
    assert delivery.upload
    upload = delivery.upload
    # A commit first: the name may by now be in use by a run that has superseded this one.
    await run.journal.commit(file_clearing(pickup))
    try:
        for path in upload.paths:
            with suppress(Denied, Unsupported):
                await run.destination_at(upload.endpoint).remove(path)
    except FerrybusError:
        if not upload.resumable:  # else a sweep finds it by its name
            raise
    await run.journal.commit(file_withdrawn(pickup, delivery))


def _is_beside(earlier: Upload, connection: Connection, temp: str) -> bool:
    same_folder = folder_of(earlier.paths[0]) == folder_of(temp)
    return earlier.resumable and same_folder and earlier.endpoint["address"] == connection.address


async def _resume(shipment: Shipment, connection: Connection, temp: str, present: int) -> int | None:
    run, pickup = shipment.run, shipment.pickup
    gapless = max(0, present - connection.gap_span)
    there = await digest(
        window(connection.read(temp, size=present), 0, gapless if gapless < present else None)
    )
    # Fetching the beginning again from a remote source would save nothing. The log has its hash.
    checkpoint = max((each for each in pickup.checkpoints if each[0] <= gapless), default=None)
    head = checkpoint and Head(*checkpoint, lambda: window(connection.read(temp), 0, checkpoint[0]))
    async with aclosing(shipment.payload.chunks(head)) as chunks:
        surplus = b""

        async def beginning() -> AsyncGenerator[bytes, None]:
            nonlocal surplus
            wanted = gapless
            async for chunk in chunks:
                surplus = chunk[wanted:]
                yield chunk[:wanted]
                if (wanted := wanted - len(chunk)) <= 0:
                    return

        async def rest() -> AsyncGenerator[bytes, None]:
            yield surplus
            async for chunk in chunks:
                yield chunk

        if await digest(beginning()) != there:
            raise WrongHead(_DIFFERENT)
        if gapless < present:
            async with aclosing(connection.read(temp, offset=gapless, size=present)) as tail:
                matched, surplus = await _up_to_first_gap(tail, surplus, chunks)
            present = gapless + matched
        await run.journal.commit(file_resumed(pickup, present))
        return await connection.resume(temp, present, rest(), permissions=shipment.permissions())


async def _up_to_first_gap(
    tail: AsyncIterator[bytes], ours: bytes, more: AsyncIterator[bytes]
) -> tuple[int, bytes]:
    """How many bytes of `tail` are the same as `ours` and `more`, and what was taken from those beyond that."""
    matched = 0
    async for theirs in tail:
        while len(ours) < len(theirs) and (chunk := await anext(more, None)) is not None:
            ours += chunk
        if not ours.startswith(theirs):
            if _GAP not in theirs:
                raise WrongHead(_DIFFERENT)
            break
        matched, ours = matched + len(theirs), ours[len(theirs) :]
    return matched, ours
