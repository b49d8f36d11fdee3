"""One delivery: what to do about a taken name, and by which method to publish."""

import hashlib
from contextlib import AsyncExitStack
from typing import Any

from ferrybus.endpoints import Denied, Entry
from ferrybus.endpoints.queue_connection import QueueConnection
from ferrybus.foundation.errors import FerrybusError
from ferrybus.transfer.context import NameTaken, Run, free_path
from ferrybus.transfer.definition import Destination
from ferrybus.transfer.destination import by_message, by_rename, in_place, uploading
from ferrybus.transfer.destination.folders import Folder, Folders
from ferrybus.transfer.destination.leftovers import publish_if_back
from ferrybus.transfer.destination.outcomes import Attempt, finish_withdrawal
from ferrybus.transfer.destination.shipment import Shipment
from ferrybus.transfer.record.state import Delivery, Pickup
from ferrybus.transfer.record.version import Version


async def send(shipment: Shipment, folders: Folders) -> None:
    """Steps 2 to 5."""
    run, destination = shipment.run, shipment.destination
    connection, if_exists = destination.connection, destination.settings.if_exists
    if isinstance(connection, QueueConnection):
        return await by_message.send(shipment, connection)
    folder_path, path = shipment.target()
    async with run.turn_for(shipment.pickup, shipment.delivery, connection.address, path):
        folder = await folders.visit(connection, folder_path)
        await folders.refuse_if_source(destination, folder, shipment.pickup)
        if if_exists in ("overwrite", "append"):
            _require_older_versions_gone(shipment)
        existing = await folder.find(path)
        if existing and (if_exists == "error" or (existing.kind == "folder" and if_exists != "number")):
            raise FerrybusError(
                f"{connection.show(path)} already exists. The file goes once that one is gone; or set "
                "'if_exists' to overwrite, append, skip or number."
            )
        if existing and if_exists == "skip":
            return await _skip(shipment, path, existing)
        if existing and if_exists == "number":
            path, existing = await _next_free(run, folder, path), None
        folder.note(path)
        try:
            if existing and if_exists == "append":
                await in_place.append(shipment, path, existing)
            elif destination.is_direct:
                await in_place.write_directly(shipment, path, existing)
            else:
                await _send_by_rename(
                    shipment._replace(replaces=path if existing else None), folders, folder, path
                )
        except NameTaken:
            folder.refused.add(path)
            raise
    return None


async def recover(run: Run, pickup: Pickup, delivery: Delivery) -> None:
    """Settle what an earlier try began. Afterwards the delivery is done, in doubt, or pending again."""
    # A run that was superseded while it lived may wake, and go on writing into the file that it has open.
    if delivery.upload and (pickup.held or run.journal.contested or not delivery.upload.resumable):
        await uploading.clear(run, pickup, delivery)
    if delivery.staged and delivery.state == "delivered" and not pickup.claim:
        await publish_if_back(run, pickup, delivery.staged)
    if delivery.staged and delivery.unsettled:
        attempt = Attempt(run, pickup, delivery, delivery.staged)
        async with run.turn_for(pickup, delivery, attempt.staged.endpoint["address"], attempt.staged.path):
            if delivery.state == "withdrawing":
                await finish_withdrawal(attempt)
            elif attempt.staged.method == "rename":
                await by_rename.settle(attempt)
            elif attempt.staged.method == "message":
                await by_message.settle(attempt)
            else:
                await in_place.settle(attempt)


async def is_still_blocked(run: Run, delivery: Delivery) -> bool:
    """Whether the very file that `if_exists: skip` met is still there. Then there is no need to read again."""
    blocker = delivery.in_the_way
    for destination in run.transfer.destinations.values():
        if blocker and blocker["destination"] == _fingerprint(destination):
            entry = await destination.connection.peek(blocker["path"])
            return entry is not None and Version.of(entry) == Version(*blocker["version"])
    return False


def _require_older_versions_gone(shipment: Shipment) -> None:
    """Or a stored older version would later overwrite this one, or be appended after it."""
    pickup = shipment.pickup
    for older in shipment.run.stored_versions.get(pickup.name, ()):
        if older is pickup:
            return
        if member := shipment.delivery.member:  # what another member lacks is no reason to wait
            due = any(
                each.member == member and not each.done and each.state != "in_doubt"
                for each in older.deliveries.values()
            )
        else:
            due = not (older.complete or older.in_doubt)
        if due and not (older.needs_source or older.held or older.bundled_in):
            raise FerrybusError(f"an older version of it ({older.id}) must go first. See `ferrybus status`.")


async def _send_by_rename(shipment: Shipment, folders: Folders, folder: Folder, path: str) -> None:
    destination, connection = shipment.destination, folder.connection
    if destination.settings.temp_path:
        folder = await folders.visit(
            connection, destination.locate(destination.settings.temp_path, shipment.macros)
        )
    witness = await folders.witness(destination, folder)
    async with AsyncExitStack() as stack:
        if destination.settings.temp_name:  # a.xml and a.pdf can both want a.tmp
            temp, _ = shipment.temporary_paths(folder.path, path, "")
            turn = shipment.run.turn_for(shipment.pickup, shipment.delivery, connection.address, temp)
            await stack.enter_async_context(turn)
        attempt = await by_rename.stage(shipment, folder, witness, path)
        await by_rename.publish(attempt, first_try=True)


async def _next_free(run: Run, folder: Folder, path: str) -> str:
    async def is_taken(candidate: str) -> object:
        return (
            candidate == path
            or run.user_of(folder.connection.address, candidate)
            or await folder.find(candidate)
        )

    return await free_path(path, is_taken)


async def _skip(shipment: Shipment, path: str, existing: Entry) -> None:
    """The source counts as dealt with only if the destination holds the very same bytes."""
    run, pickup, connection = shipment.run, shipment.pickup, shipment.destination.connection
    where = connection.show(path)
    problem = f"{where} is a different file"
    expected = shipment.payload.measure() or (pickup.version.size, "")
    if (
        None in (existing.size, expected[0])
        or existing.size == expected[0]
        or not connection.endpoint.exact_sizes
    ):
        if shipment.payload.measure() is None:
            async for _ in shipment.payload.chunks():
                pass
        size, sha256 = shipment.measure()
        try:
            if await connection.sha256(path, size=existing.size) == sha256:
                facts = {"delivery": shipment.delivery.key, "path": path, "size": size, "sha256": sha256}
                message = f"skipped: {where} has the same content"
                return await run.journal.record(pickup, "file.skipped", message, facts | shipment.facts())
        except Denied:
            problem = f"{where} exists, and may not be read for a comparison"
    blocker = {
        "destination": _fingerprint(shipment.destination),
        "path": path,
        "version": Version.of(existing),
        "why": problem,
    }
    data: dict[str, Any] = {"delivery": shipment.delivery.key, "in_the_way": blocker}
    message = f"skipped, and left in the source: {problem}"
    return await run.journal.record(pickup, "file.blocked", message, data, level="warning")


def _fingerprint(destination: Destination) -> str:
    described = f"{destination.connection.address} {destination.base!a} {destination.settings!a}"
    return hashlib.sha256(described.encode()).hexdigest()[:16]
