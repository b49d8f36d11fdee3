"""Trying a connection without changing anything, for `check --connect`."""

from ferrybus.endpoints import Denied, Missing
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.queue_connection import QueueConnection
from ferrybus.endpoints.sending_connection import SendingConnection
from ferrybus.foundation.macros import MacroValues
from ferrybus.foundation.text import count
from ferrybus.transfer.definition import Destination, Source
from ferrybus.transfer.source.listing import list_source


async def probe_source(source: Source, macros: MacroValues) -> str:
    """What was found. Raises FerrybusError if a run could not work."""
    connection = source.connection
    if isinstance(connection, QueueConnection):
        return f"{connection.address} {'has messages' if await connection.browse(1) else 'is empty'}"
    listing = await list_source(source, macros)
    if listing.problems:
        raise Denied(next(iter(listing.problems.values())))
    matching = [
        each for at, each in listing.entries() if each.kind == "file" and listing.takes(at, each.name)
    ]
    place = connection.show(listing.scopes[0].root) if source.has_folders else connection.address
    return f"{place} has {count(len(matching), 'matching file')}"


async def probe_destination(destination: Destination) -> str:
    connection = destination.connection
    if isinstance(connection, SendingConnection):
        await connection.probe_sending()
        return f"{connection.address} {'takes messages' if destination.is_queue else 'answers'}"
    folder = destination.locate_fixed(destination.settings.path)
    try:
        return await probe_folder(connection, folder)
    except Missing:
        return f"{connection.show(folder)} does not exist yet; a run will try to create it"


async def probe_folder(connection: Connection, folder: str) -> str:
    try:
        return f"{connection.show(folder)} lists {count(len(await connection.names(folder)), 'item')}"
    except Denied as refusal:
        return f"{connection.show(folder)} may not be listed, which an upload does not need: {refusal}"
