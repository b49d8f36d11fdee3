"""What differs for a worker on a gateway: its log and content are the server's."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import Any

from ferrybus.bus.remote.link import ApiLink, open_client
from ferrybus.bus.remote.store import HttpContentStore, HttpStore
from ferrybus.service.gateway.board import API, SILENT_AFTER
from ferrybus.service.workers.task_runner import Performer
from ferrybus.transfer.context import Storage
from ferrybus.transfer.definition import Transfer


@asynccontextmanager
async def open_remote(server: Mapping[str, Any], folder: Path) -> AsyncIterator[Storage]:
    async with aclosing(open_client(server["url"], server["ca_file"], f"{API}run/")) as client:
        link = ApiLink(client, lambda: server["key"], SILENT_AFTER)
        yield Storage(HttpStore(link, server["log_id"]), HttpContentStore(link, folder), folder)


class RemotePerformer(Performer):
    async def parts(self, transfer: str) -> Sequence[Transfer]:
        """The node has checked that it is not a renamed one."""
        return self.config.parts(transfer)
