"""Keeping the console on the address that is asked for. The web libraries are imported only once it has one."""

import asyncio
import gc
import socket
from contextlib import AsyncExitStack, suppress
from importlib import import_module

from ferrybus.bus.store import LogError
from ferrybus.config.console_tls import RenewedContext
from ferrybus.config.sections.console import Address
from ferrybus.foundation.addresses import CannotListen, listen_on
from ferrybus.foundation.errors import FerrybusError, describe
from ferrybus.monitor.links import announce_console
from ferrybus.service.serve.serving import Notify, Service
from ferrybus.service.storage.opening import open_storage

_LOOK_SECONDS = 1.0
_WARMING_SECONDS = 2.0  # the whole service waits, so a plug-in that hangs must not hold it


class ConsoleServer:
    def __init__(self, service: Service, node: str, listen: Address | None, notify: Notify) -> None:
        self._service, self._node, self._listen, self._notify = service, node, listen, notify
        self._open = AsyncExitStack()
        self._listener: socket.socket | None = None
        self._tls: RenewedContext | None = None
        self._following: asyncio.Task[None] | None = None
        self._bound_for: object = None
        self._trouble = ""
        self.url = self._url_for_others = ""

    async def bind(self) -> None:
        """Before the service does any work, so that a wrong address stops it."""
        try:
            await self._bind()
        except CannotListen as error:
            if self._listen or "listen" in self._service.config.console.model_fields_set:
                raise
            self._bound_for = self._wanted()  # nor will it snatch the address while its owner restarts
            self._notify(f"warning: {error} The service goes on without the console.")

    async def start(self) -> None:
        await self._serve()
        gc.freeze()  # a search of all that is loaded by now would stop the event loop for a tenth of a second
        self._following = asyncio.create_task(self._follow())

    async def close(self) -> None:
        if self._following:
            await _end(self._following)
        await self._open.aclose()

    def _wanted(self) -> tuple[Address, bool] | None:
        settings = self._service.config.console
        address = self._listen or Address.parse(settings.listen)
        return (address, settings.tls is not None) if "console" in self._service.roles else None

    async def _bind(self) -> None:
        self._listener, self._bound_for, self.url = None, None, ""
        if not (wanted := self._wanted()):
            return
        address, settings = wanted[0], self._service.config.console
        settings.refuse_if_exposed(address)
        self._tls = await asyncio.to_thread(RenewedContext, settings.tls) if settings.tls else None
        try:
            listener = await asyncio.to_thread(listen_on, address)
        except CannotListen as error:
            raise CannotListen(
                f"the console cannot listen on {address}: {error}. Choose another address with console.listen or "
                "--listen, or use --without console."
            ) from error
        self._listener, self._bound_for = self._open.enter_context(listener), wanted
        hosts = (
            ("localhost", socket.gethostname()) if address.host in ("0.0.0.0", "::") else [address.host] * 2
        )
        scheme, port = "https" if self._tls else "http", listener.getsockname()[1]
        self.url, self._url_for_others = (f"{scheme}://{Address(host, port)}" for host in hosts)

    async def _serve(self) -> None:
        if self._listener is None:
            return
        await asyncio.to_thread(import_module, "ferrybus.console.context")
        from ferrybus.console.context import Console

        service = self._service
        storage = await self._open.enter_async_context(open_storage(service.config.home, create=True))
        console = Console(storage, lambda: service.config, self._node, service.tail, service.reload)
        # The editor parses the files again, and asks a child process. Later, that would slow every page down.
        warming = asyncio.create_task(console.editor.get_ready())
        self._open.push_async_callback(_end, warming)
        await asyncio.to_thread(import_module, "ferrybus.console.app")
        await asyncio.to_thread(import_module, "ferrybus.service.http_server")
        from ferrybus.console.app import create_app
        from ferrybus.console.rendering import compile_templates
        from ferrybus.service.http_server import HttpServer

        server = HttpServer(create_app(console), self._tls.context if self._tls else None)
        await asyncio.to_thread(compile_templates)
        await asyncio.wait([warming], timeout=_WARMING_SECONDS)
        await server.start(self._listener)
        self._open.push_async_callback(server.stop)
        with suppress(LogError):  # then mail keeps the address that it had
            await announce_console(storage.log, self._url_for_others)

    async def _follow(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            try:
                await self._catch_up()
                self._trouble = ""
            except (FerrybusError, OSError) as error:
                if self._trouble != (trouble := describe(error)):
                    self._trouble = trouble
                    self._notify(f"error: {trouble}")

    async def _catch_up(self) -> None:
        tls = self._service.config.console.tls
        if self._wanted() != self._bound_for:
            await self._open.aclose()
            await self._bind()
            await self._serve()
            self._notify(f"the console is now {f'at {self.url}' if self.url else 'off'}")
        elif tls and self._tls:
            await self._tls.catch_up(tls)


async def _end(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
