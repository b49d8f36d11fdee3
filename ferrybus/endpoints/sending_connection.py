"""A destination without folders in use."""

import posixpath
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import replace
from typing import Any, Self

from ferrybus.endpoints.base import Entry, FolderEndpoint
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.errors import EndpointError, Unsupported
from ferrybus.endpoints.sending import Answer, Outgoing, SendingEndpoint


class SendingConnection(Connection):
    def __init__(
        self, receiver: SendingEndpoint, type: str, name: str = "", folder: FolderEndpoint | None = None
    ) -> None:
        self.receiver = receiver
        super().__init__(folder or receiver.as_source() or AsFolder(receiver), type, name)
        self._lend_bandwidth()

    async def start_over(self, fresh: Self) -> None:
        self.receiver = fresh.receiver
        await super().start_over(fresh)
        self._lend_bandwidth()

    def _lend_bandwidth(self) -> None:
        if isinstance(self.endpoint, Fetching):
            self.endpoint.paced = super().paced

    def paced(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        return chunks if isinstance(self.endpoint, Fetching) else super().paced(chunks)

    def placed(self, error: Exception, verb: str, path: str) -> EndpointError:
        if isinstance(self.endpoint, Fetching) and verb != "send to":
            verb, path = "fetch", self.address
        fault = super().placed(error, verb, path)
        self.receiver.note_pause(fault.retry_after)
        return fault

    def show(self, path: str) -> str:
        return self.address if path == "." else f"{self.address} ({posixpath.basename(path)})"

    @asynccontextmanager
    async def turn_to_write(self, size: int) -> AsyncIterator[None]:
        async with AsyncExitStack() as turn:
            try:
                await turn.enter_async_context(self.receiver.turn_to_send())
            except Exception as error:
                raise self.placed(error, "send to", self.address) from error
            yield

    async def submit(self, outgoing: Outgoing) -> Answer | None:
        """A fault of our own copy is not the receiver's, and comes before the last piece has gone."""
        faults: list[Exception] = []
        paced = super().paced

        async def chunks() -> AsyncGenerator[bytes, None]:
            last = b""
            try:
                async with aclosing(outgoing.chunks()) as pieces:
                    async for piece in paced(pieces):
                        if last:
                            yield last
                        last = piece
            except Exception as fault:
                faults.append(fault)
                raise
            yield last

        try:
            with self._doing("send to", self.address):
                return await self.receiver.submit(replace(outgoing, chunks=chunks))
        finally:
            if faults:
                raise faults[0]

    async def probe_sending(self) -> None:
        with self._doing("send to", self.address):
            await self.receiver.probe_sending()


class AsFolder(FolderEndpoint):
    """What every connection asks of its endpoint. A subclass adds the files, if there are any to fetch."""

    atomic_write = True

    def __init__(self, receiver: SendingEndpoint) -> None:
        super().__init__(receiver.settings)
        self._receiver = receiver
        self.login_pause = receiver.login_pause

    @property
    def address(self) -> str:
        return self._receiver.address

    @property
    def files_in_flight(self) -> int:
        return self._receiver.files_in_flight

    def settings_for_recovery(self) -> dict[str, Any] | None:
        return self._receiver.settings_for_recovery()

    def check(self) -> None:
        self._receiver.check()

    async def close(self) -> None:
        await self._receiver.close()

    async def list(self, folder: str) -> Sequence[Entry]:
        raise self._no_folders()

    def read(self, path: str, *, offset: int = 0, size: int | None = None) -> AsyncGenerator[bytes, None]:
        raise self._no_folders()

    async def write(self, path: str, chunks: AsyncIterator[bytes], *, replace: bool) -> None:
        raise self._no_folders()

    def _no_folders(self) -> Unsupported:
        return Unsupported(f"this is {self._receiver.called}, which has no folders")


class Fetching(AsFolder):
    """It downloads a file before that is read, and so keeps to the connection's `bandwidth` itself."""

    paced: Callable[[AsyncIterator[bytes]], AsyncIterator[bytes]] = staticmethod(aiter)
