"""Before a delivery is published: its name, what to do if that is taken, and steps 2 and 3."""

import hashlib
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from typing import NamedTuple

from ferrybus.endpoints import Denied, Entry
from ferrybus.endpoints.sending_connection import SendingConnection
from ferrybus.foundation.errors import FerrybusError
from ferrybus.transfer.context import Run
from ferrybus.transfer.definition import Destination
from ferrybus.transfer.destination import by_message, by_rename, fan_out, in_place
from ferrybus.transfer.destination.folders import Folder, Folders, next_free
from ferrybus.transfer.destination.shipment import Shipment
from ferrybus.transfer.faults import NameTaken
from ferrybus.transfer.record.delivery_events import file_blocked, file_skipped
from ferrybus.transfer.record.fact import Fact
from ferrybus.transfer.record.provenance import unstaged_for
from ferrybus.transfer.record.state import Delivery, Pickup, Staged
from ferrybus.transfer.record.version import Version


class Place(NamedTuple):
    """Where in a folder a delivery goes."""

    path: str
    existing: Entry | None  # what is to be overwritten, appended to or skipped
    temp_folder: Folder | None  # if it goes by rename


@asynccontextmanager
async def reserving(shipment: Shipment, folders: Folders) -> AsyncIterator[Place | None]:
    """No other file may use the name meanwhile. A destination without folders gives None."""
    run, pickup, delivery, destination = (
        shipment.run,
        shipment.pickup,
        shipment.delivery,
        shipment.destination,
    )
    connection, settings = destination.connection, destination.settings
    if isinstance(connection, SendingConnection):
        yield None
        return
    folder_path, path = shipment.target()
    async with AsyncExitStack() as turns:
        await turns.enter_async_context(run.turn_for(pickup, delivery, connection.address, path))
        folder = temp_folder = await folders.visit(connection, folder_path)
        await folders.refuse_if_source(destination, folder, pickup)
        path, existing = await _choose_name(shipment, folder, path)
        folder.note(path)
        goes_by_rename = not (
            destination.is_direct or (existing and settings.if_exists in ("append", "skip"))
        )
        if goes_by_rename and settings.temp_path:
            temp_folder = await folders.visit(
                connection, destination.locate(settings.temp_path, shipment.macros)
            )
        if goes_by_rename and settings.temp_name:  # a.xml and a.pdf can both want a.tmp
            temp, _ = shipment.temporary_paths(temp_folder.path, path, "")
            await turns.enter_async_context(run.turn_for(pickup, delivery, connection.address, temp))
        try:
            yield Place(path, existing, temp_folder if goes_by_rename else None)
        except NameTaken:
            folder.refused.add(path)
            raise


async def _choose_name(shipment: Shipment, folder: Folder, path: str) -> tuple[str, Entry | None]:
    if_exists = shipment.destination.settings.if_exists
    if if_exists in ("overwrite", "append"):
        _require_older_versions_gone(shipment)
    existing = await folder.find(path)
    if existing and (if_exists == "error" or (existing.kind == "folder" and if_exists != "number")):
        raise FerrybusError(
            f"{folder.connection.show(path)} already exists. The file goes once that one is gone; or set "
            "'if_exists' to overwrite, append, skip or number."
        )
    if existing and if_exists == "overwrite":
        _require_not_its_own(shipment, folder, path)
    if existing and if_exists == "number":
        return await next_free(shipment.run, folder.connection.address, path, folder.find), None
    return path, existing


async def staging(
    shipment: Shipment, place: Place | None, folders: Folders
) -> AbstractAsyncContextManager[Staged]:
    """Steps 2 and 3. Without a rename there is nothing to upload yet, and only the intent is worked out."""
    destination = shipment.destination
    if place is None:
        assert isinstance(destination.connection, SendingConnection)
        return nullcontext(by_message.intend(shipment, destination.connection))
    path, existing, temp_folder = place
    if temp_folder:
        witness = await folders.witness(destination, temp_folder)
        return by_rename.staging(
            shipment._replace(replaces=path if existing else None), temp_folder, witness, path
        )
    if existing and destination.settings.if_exists == "append":
        return nullcontext(await in_place.intend_to_append(shipment, path, existing))
    return nullcontext(in_place.intend_to_write(shipment, path, existing))


async def compare_for_skip(shipment: Shipment, path: str, existing: Entry) -> Fact:
    """For `if_exists: skip`. The source counts as dealt with only if the destination holds the very same bytes."""
    pickup, delivery, connection = shipment.pickup, shipment.delivery, shipment.destination.connection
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
        try:
            if await connection.sha256(path, size=existing.size) == shipment.measure()[1]:
                skipped = file_skipped(
                    pickup, delivery, path, where, shipment.measure(), shipment.source_read
                )
                return unstaged_for(skipped, shipment.destination.connection.label, shipment.payload.values)
        except Denied:
            problem = f"{where} exists, and may not be read for a comparison"
    blocker = {
        "destination": _fingerprint(shipment.destination),
        "path": path,
        "version": Version.of(existing),
    }
    return file_blocked(pickup, delivery, blocker | {"why": problem})


async def is_still_blocked(run: Run, delivery: Delivery) -> bool:
    """Whether the very file that `if_exists: skip` met is still there. Then there is no need to read again."""
    blocker = delivery.in_the_way
    for destination in run.transfer.destinations.values():
        if blocker and blocker["destination"] == _fingerprint(destination):
            entry = await destination.connection.peek(blocker["path"])
            return entry is not None and Version.of(entry) == Version(*blocker["version"])
    return False


async def is_all_blocked(run: Run, pickup: Pickup) -> bool:
    blocked, deliveries = [], pickup.deliveries.values()

    async def look(delivery: Delivery) -> None:
        blocked.extend([delivery] if await is_still_blocked(run, delivery) else [])

    if not deliveries or not all(each.in_the_way for each in deliveries):
        return False
    faults = await fan_out.for_each(run, pickup, deliveries, look, order="until_outage")
    if "" in faults:
        raise faults[""]
    return len(blocked) == len(deliveries)


def _require_not_its_own(shipment: Shipment, folder: Folder, path: str) -> None:
    """Another output of the same file is no older version, and its content would be lost."""
    delivery = shipment.delivery
    for other in shipment.pickup.deliveries.values():
        if (
            (staged := other.staged)
            and staged.path == path
            and other is not delivery
            and staged.endpoint["address"] == folder.connection.address
            # Two members may share a folder, but two equal parts are two records.
            and (
                other.member == delivery.member or (staged.size, staged.sha256) != shipment.payload.measure()
            )
        ):
            raise FerrybusError(
                f"{folder.connection.show(path)} holds another part of the same file, which 'overwrite' would lose. "
                "This part goes once that one is gone; or give each a name of its own, as with %Sequence%."
            )


def _require_older_versions_gone(shipment: Shipment) -> None:
    """Or a stored older version would later overwrite this one, or be appended after it."""
    pickup = shipment.pickup
    for older in shipment.run.stored_versions.get(pickup.name, ()):
        if older is pickup:
            return
        if member := shipment.delivery.member:  # what another member lacks is no reason to wait
            owed = {
                each.member
                for each in older.deliveries.values()
                if not each.done and each.state != "in_doubt"
            }
            # A route that the older one does not know may be the new name of one that it is owed to.
            is_new = shipment.destination.route.name and all(
                each.member != member for each in older.deliveries.values()
            )
            due = member in owed or bool(is_new and owed - shipment.run.transfer.destinations.keys())
        else:
            due = not (older.complete or older.in_doubt)
        if due and not (older.needs_source or older.held or older.bundled_in):
            raise FerrybusError(f"an older version of it ({older.id}) must go first. See `ferrybus status`.")


def _fingerprint(destination: Destination) -> str:
    described = f"{destination.connection.address} {destination.base!a} {destination.settings!a}"
    return hashlib.sha256(described.encode()).hexdigest()[:16]
