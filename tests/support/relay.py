"""Things that stand between a client and a server on loopback: a slow link, and proxies."""

import asyncio
import base64
import socket
from contextlib import suppress


class Relay:
    """`async with Relay(port) as link:` passes bytes on after `delay` seconds, at `rate` bytes a second."""

    server_speaks_first = True

    def __init__(self, target_port, *, delay=0, rate=None):
        self._target_port = target_port
        self._delay = delay
        self._rate = rate
        self._tasks = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *error):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _accept(self, reader, writer):
        self._tasks.add(asyncio.create_task(self._serve(reader, writer)))

    async def _greet(self, reader, writer):
        """What to send ahead of the server's first bytes, or None to hang up."""
        return b""

    async def _serve(self, reader, writer):
        try:
            if (reply := await self._greet(reader, writer)) is None:
                return
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self._target_port)
            try:
                # In one piece with the server's greeting, as a busy proxy may send it.
                writer.write(reply + (await from_server.readline() if self.server_speaks_first else b""))
                await asyncio.gather(self._pipe(reader, to_server), self._pipe(from_server, writer))
            finally:
                to_server.close()
        finally:
            writer.close()

    async def _pipe(self, reader, writer):
        loop = asyncio.get_running_loop()
        under_way = asyncio.Queue()

        async def deliver():
            while item := await under_way.get():
                due, data = item
                await asyncio.sleep(due - loop.time())
                writer.write(data)
            writer.close()

        self._tasks.add(delivering := asyncio.create_task(deliver()))
        with suppress(ConnectionError):
            while data := await reader.read(16384 if self._rate else 2**20):
                under_way.put_nowait((loop.time() + self._delay, data))
                if self._rate:
                    await asyncio.sleep(len(data) / self._rate)
        under_way.put_nowait(None)
        await delivering


class Proxy(Relay):
    """A SOCKS5 or HTTP proxy that notes where it is asked to go, but only ever goes to `target_port`."""

    def __init__(self, target_port, kind, login=None):
        super().__init__(target_port)
        self._greet = {"socks5": self._socks5, "http": self._http}[kind]
        self._login = login
        self.asked = []

    async def _http(self, reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        self.asked.append(head.split()[1])
        if self._login and base64.b64encode(":".join(self._login).encode()).decode() not in head:
            writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            return None
        return b"HTTP/1.1 200 Connection established\r\nVia: test\r\n\r\n"

    async def _socks5(self, reader, writer):
        async def counted():
            return await reader.readexactly((await reader.readexactly(1))[0])

        await reader.readexactly(1)
        await counted()
        writer.write(b"\5\2" if self._login else b"\5\0")
        if self._login:
            await reader.readexactly(1)
            welcome = ((await counted()).decode(), (await counted()).decode()) == self._login
            writer.write(b"\1\0" if welcome else b"\1\1")
            if not welcome:
                return None
        by_name = (await reader.readexactly(4))[3] == 3
        host = (await counted()).decode() if by_name else socket.inet_ntoa(await reader.readexactly(4))
        self.asked.append(f"{host}:{int.from_bytes(await reader.readexactly(2))}")
        return b"\5\0\0\1" + bytes(6)
