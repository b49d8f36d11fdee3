"""A client's way into the log."""

from collections.abc import Sequence

from ferrybus.bus.client.sink import Sink
from ferrybus.bus.events import Event
from ferrybus.bus.postgres import rows, schema
from ferrybus.bus.postgres.address import Address
from ferrybus.bus.postgres.link import DatabaseLink
from ferrybus.bus.store import LogError
from ferrybus.bus.transports import Sender, TransportDown


class PostgresLog(Sink):
    def __init__(self, address: Address, *, create: bool) -> None:
        self.address = str(address)
        self._link, self._create = DatabaseLink(lambda: address), create
        self._found: schema.Identity | None = None

    def open(self) -> None:
        # Only the service upgrades a log: a client that did could lock out the nodes.
        self._found = self._found or schema.enter(self._link, create=self._create, upgrade=False)
        if self._found is None:
            self.close()
            raise LogError(f"{self.address} has no ferrybus log. To start one there, pass create=True.")

    def write(self, events: Sequence[Event]) -> None:
        self.open()
        self._link.run("write to", "SELECT ferrybus.append(%s)", [rows.pack_events(events)])

    def before_fork(self) -> None:
        """A link lets go of its parent's connection by itself."""

    def close(self) -> None:
        self._link.close()


class PostgresSender(Sender):
    """For events that have waited in a spool."""

    def __init__(self, address: Address, *, create: bool) -> None:
        self._log = PostgresLog(address, create=create)

    def send(self, events: Sequence[Event]) -> None:
        try:
            self._log.write(events)
        except LogError as error:
            raise TransportDown(str(error)) from error

    def close(self) -> None:
        self._log.close()
