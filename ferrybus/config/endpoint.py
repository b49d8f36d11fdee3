"""An endpoint as the configuration describes it."""

from dataclasses import dataclass
from pathlib import Path

from ferrybus.endpoints import Endpoint, FolderEndpoint, QueueEndpoint, SendingEndpoint
from ferrybus.endpoints.bandwidth import Bandwidth
from ferrybus.endpoints.blocking import as_async
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.queue_connection import QueueConnection
from ferrybus.endpoints.sending_connection import SendingConnection
from ferrybus.foundation.connection_data import ConnectionData
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.settings import Settings
from ferrybus.foundation.yaml_file import Section
from ferrybus.routines.schedules.closed_times import ClosedTimes


@dataclass(frozen=True, eq=False)
class EndpointConfig:
    """A connection, or its like given in place."""

    plugin: type[Endpoint]
    type: str
    name: str  # of the connection; empty for settings given in place
    settings: Settings
    base: str  # the connection's `path`, or empty
    section: Section
    data: ConnectionData | None = None
    data_file: Path | None = None
    closed_times: ClosedTimes | None = None
    # Bytes a second, and the file in which processes share them out.
    bandwidth: tuple[int, Path] | None = None

    @property
    def without_folders(self) -> str:
        """What it is, such as "a queue". Empty if it has folders."""
        return self.plugin.called if issubclass(self.plugin, SendingEndpoint) else ""

    def connect(self) -> Connection:
        """Nothing touches the network until the connection is used."""
        connection = self._unlimited()
        connection.closed_times = self.closed_times
        connection.bandwidth = Bandwidth(*self.bandwidth) if self.bandwidth else None
        return connection

    def _unlimited(self) -> Connection:
        endpoint = as_async(self.plugin(self.settings))
        if isinstance(endpoint, QueueEndpoint):
            return QueueConnection(endpoint, self.type, self.name)
        if isinstance(endpoint, SendingEndpoint):
            return SendingConnection(endpoint, self.type, self.name)
        if not isinstance(endpoint, FolderEndpoint):
            raise UsageError(
                f"{self.type} must derive from FolderEndpoint, BlockingFolderEndpoint or SendingEndpoint."
            )
        return Connection(endpoint, self.type, self.name)
