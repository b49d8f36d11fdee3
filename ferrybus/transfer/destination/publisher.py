"""What each way of publishing does with a staged delivery. It acts and reports; `protocol.py` decides."""

from abc import ABC, abstractmethod
from contextlib import suppress

from ferrybus.endpoints import Denied, EndpointError, Unsupported
from ferrybus.foundation.names import folder_of
from ferrybus.transfer.content.payload import Payload
from ferrybus.transfer.context import Run
from ferrybus.transfer.record.state import Delivery, Pickup
from ferrybus.transfer.recovery import Finding


class Publisher(ABC):
    def __init__(self, run: Run, pickup: Pickup, delivery: Delivery, payload: Payload | None = None) -> None:
        """Only the try that has staged the delivery has its `payload`."""
        assert delivery.staged
        self.payload = payload
        self.run, self.pickup, self.delivery, self.staged = run, pickup, delivery, delivery.staged
        self.connection = run.destination_at(self.staged.endpoint)
        self.where = self.connection.show(self.staged.path)

    @abstractmethod
    async def publish(self, found: Finding) -> Finding:
        """Step 4. A fault that may have published the file is raised, and the next try looks."""

    @abstractmethod
    async def look(self) -> Finding:
        """What has become of an earlier try."""

    async def finish(self, found: Finding) -> None:
        """Step 5: make the file's name durable. Its marker goes only after it."""
        await self.connection.sync_folder(folder_of(self.staged.path))

    async def take_back(self) -> Finding:
        """Remove what was staged."""
        staged = self.staged
        if staged.marker_temp:
            await self._remove(staged.marker_temp)
        path = staged.temp or staged.path
        if await self._remove(path) or self.delivery.never_published:
            await self.connection.sync_folder(folder_of(path))
            return Finding("unpublished")
        if staged.temp:
            return Finding(
                "unclear",
                f"someone took {self.connection.show(path)} before its rename. If the server takes each upload as"
                " soon as it is closed, set 'publish: direct' on the destination; if a job collects hidden files,"
                " 'temp_path'",
            )
        return Finding("unclear", f"{self.where} was to be withdrawn, but someone had taken it")

    async def _remove(self, path: str) -> bool:
        """False if it is not there, or was never published and has to stay behind."""
        try:
            return await self.connection.remove(path)
        except (Denied, Unsupported) as refusal:
            if not self.delivery.never_published:
                raise
            if any(each.is_direct for each in self.run.transfer.destinations.values()):
                return False
            with suppress(Denied):
                if await self.connection.find(path) is None:
                    return False
            # Another try now would leave one more such file at each run.
            raise EndpointError(
                f"{refusal}. Its rename was refused too. If this account may only upload, set 'publish: direct' on"
                " the destination; else have that file removed."
            ) from refusal
