"""A command that has a data connection, from opening it to the final reply."""

import asyncio
import re
import socket
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING

from ferrybus.endpoints.errors import EndpointError, Passing, Unreachable, Unsupported
from ferrybus.endpoints.ftp.link import FtpLink, reason_of
from ferrybus.endpoints.ftp.replies import Reply, by_code
from ferrybus.foundation.grouping import in_background

if TYPE_CHECKING:
    from ferrybus.endpoints.ftp.session import FtpSession

_GRACE = 2  # seconds for the server to say how a broken transfer ended
_EAGER_BYTES = 16 * 1024  # they fit in the socket's buffers
_AHEAD = 3  # seconds for which a port that was asked for ahead is good, and within which it must answer


class Refused(Exception):
    """The command was refused before any byte moved. The caller knows how to find out why."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply


class CannotRestart(Unsupported):
    pass


class Unconfirmed(Passing):
    """The data ended in good order, but the control connection was gone."""


@asynccontextmanager
async def transfer(
    session: "FtpSession",
    verb: str,
    argument: str = "",
    offset: int = 0,
    *,
    more_follow: bool = False,
    eager: bool = False,
) -> AsyncIterator["Transfer"]:
    """Leaving it without `finish` breaks the transfer off.

    An `eager` upload sends its first bytes without waiting to be asked, so `write` and `finish` may raise Refused.
    """
    with ExitStack() as sockets:
        running = Transfer(session, sockets, argument)
        try:
            await running.start(verb, offset, more_follow=more_follow, eager=eager)
            yield running
        except (Exception, GeneratorExit):
            await running.break_off()
            raise
        finally:
            running.stop_signals()


class Transfer:
    _link: FtpLink

    def __init__(self, session: "FtpSession", sockets: ExitStack, argument: str) -> None:
        self._session = session
        self._sockets = sockets
        self._argument = argument
        self._final: Reply | None = None
        self._signals: asyncio.Task[None] | None = None
        self._empty = False
        self._asked_ahead = False
        self._sent_unasked: int | None = None  # while the first reply has not been read

    async def start(self, verb: str, offset: int, *, more_follow: bool, eager: bool) -> None:
        session = self._session
        listener = await self._listen() if session.settings.mode == "active" else None
        if not (listener or await self._dial_next_port()):
            await self._dial()
        if offset and (reply := await session.ask("REST", str(offset))).code != 350:
            raise CannotRestart(f"the server cannot start in the middle of a file: it said {reply}")
        await session.send(verb, self._argument)
        server = session.server
        if more_follow and server.is_vsftpd and server.gives_ports_ahead and not (listener or offset):
            # vsftpd reads it when this transfer is over, so the next file need not wait for a port.
            await session.send("PASV" if "EPSV" in server.unknown else "EPSV")
            self._asked_ahead = True
        if eager and server.is_vsftpd and not (listener or offset or session.link.tls):
            self._link.reset_on_close(True)
            self._sent_unasked = 0
        else:
            await self._hear_start(listener, offset, sending=verb in ("STOR", "APPE"))

    async def _hear_start(
        self, listener: socket.socket | None = None, offset: int = 0, *, sending: bool = True
    ) -> None:
        session, self._sent_unasked = self._session, None
        # At once, because some servers reply before the handshake, and others only after it.
        joining = in_background(self._join(listener, sending=sending))
        try:
            reply = await session.reply(self._argument)
            if reply.code >= 300:
                if offset:
                    await session.ask("REST", "0")  # or it might apply to the next file
                raise Refused(reply)
            self._final = reply if reply.ok else None
            try:
                await joining
            except Passing as error:
                raise await self._explain(error) from None
        finally:
            if joining.cancel():
                await asyncio.wait([joining])
        if session.settings.keep_alive:
            self._signals = asyncio.create_task(self._signal())

    async def read(self) -> bytes:
        await asyncio.sleep(0)  # a fast server would never make us wait, and so starve other tasks
        try:
            return b"" if self._empty else await self._link.read()
        except Passing as error:
            raise await self._explain(error) from None

    async def write(self, data: bytes) -> None:
        if self._sent_unasked is not None:
            self._sent_unasked += len(data)
            if self._sent_unasked <= _EAGER_BYTES:
                with suppress(Passing):
                    return await self._link.write(data)
                await self._hear_start()  # a refusal is the likely cause
                raise await self._explain(Passing("it was closed before the upload began"))
            await self._hear_start()
        try:
            await self._link.write(data)
        except Passing as error:
            raise await self._explain(error) from None

    async def finish(self) -> Reply:
        """The server's word that all went well."""
        with suppress(Passing):  # it may have closed its end already; the reply decides
            await self._link.end_writing()
        if self._sent_unasked is not None:
            await self._hear_start()
        try:
            reply = await self._hear_final()
        except Passing as error:
            raise Unconfirmed(
                f"the transfer got no final reply: {error}. If the server drops idle control connections, lower"
                " 'keep_alive'"
            ) from None
        if not reply.ok:
            raise by_code(reply)
        self._link.reset_on_close(False)
        self._sockets.close()
        if self._asked_ahead:
            with suppress(Passing):
                if port := self._port_in(await self._session.reply()):
                    self._session.next_port = port, time.monotonic()
        await self._catch_up()
        return reply

    async def break_off(self) -> None:
        """Keep the session if the server soon says that the transfer is over."""
        self._sockets.close()
        if self._session.owed and not self._session.lost:
            with suppress(Passing, TimeoutError):
                async with asyncio.timeout(_GRACE):
                    await self._hear_final()
                    self._session.owed += 1  # servers differ in how many replies a broken transfer gets
                    await self._catch_up()
                    return
            self._session.lost = True

    def stop_signals(self) -> None:
        if self._signals:
            self._signals.cancel()

    async def _explain(self, error: Passing) -> EndpointError:
        """A full disk shows as a broken data connection, and then as a reply."""
        await self.break_off()
        if self._final and self._final.code >= 400 and self._final.code != 426:
            return by_code(self._final)
        return Passing(f"the data connection failed: {error}")

    async def _signal(self) -> None:
        with suppress(Passing):
            while True:
                await asyncio.sleep(self._session.settings.keep_alive)
                await self._session.send("NOOP")

    async def _hear_final(self) -> Reply:
        """Answers to NOOP come before it, after it or never."""
        self.stop_signals()
        while self._final is None:
            signals = self._session.owed - 1 - self._asked_ahead
            reply = await self._session.reply(self._argument)
            if reply.code >= 200 and not (signals and reply.code in (200, 202, 500, 502, 503)):
                self._final = reply
        return self._final

    async def _catch_up(self) -> None:
        """Pass over replies that may still come, up to one that cannot be mistaken."""
        session = self._session
        if (stragglers := session.owed) and not session.lost:
            with suppress(Passing):
                await session.send("PWD")
                for _ in range(stragglers + 1):
                    if (await session.reply()).code == 257:
                        session.owed = 0
                        return
            session.lost = True

    async def _dial_next_port(self) -> bool:
        session = self._session
        offer, session.next_port = session.next_port, None
        if not offer or time.monotonic() - offer[1] > _AHEAD:
            return False
        try:
            async with asyncio.timeout(_AHEAD):
                await self._connect(offer[0])
        except (OSError, Unreachable):  # a firewall that reads the replies may have missed this one
            session.server.gives_ports_ahead = False
            return False
        return True

    async def _connect(self, port: int) -> None:
        """Always to the control connection's host: the address in a PASV reply is often wrong, or hostile."""
        session = self._session
        host = session.settings.host if session.settings.route else _peer(session)
        self._link = await FtpLink.connect(session.settings, host, port)
        self._sockets.callback(self._link.close)

    async def _dial(self) -> None:
        session, unknown = self._session, self._session.server.unknown
        problem = "the server offers no passive mode"
        for verb in ("EPSV", "PASV"):
            if verb in unknown:
                continue
            reply = await session.ask(verb)
            if port := self._port_in(reply):
                try:
                    await self._connect(port)
                except (OSError, Unreachable) as error:
                    reason = reason_of(error) if isinstance(error, OSError) else error
                    problem = f"cannot open a data connection to port {port}: {reason}"
                else:
                    if verb == "PASV":  # also where only a firewall on the way does not know EPSV
                        unknown.add("EPSV")
                    return
            elif verb == "EPSV" or "port" not in problem:
                problem = f"the server answered {verb} with {reply}"
        raise Unreachable(
            f"{problem}. Open the firewall for the server's passive ports, or set 'mode: active'"
        )

    def _port_in(self, reply: Reply) -> int | None:
        client, text = self._session.client, " ".join(reply.lines)
        port = 0
        with suppress(ValueError, IndexError):
            if reply.code == 229:
                port = client.parse_epsv_response(text)[1]
            elif reply.code == 227:  # not every server writes the brackets
                port = client.parse_pasv_response("(" + re.findall(r"\d+(?:, ?\d+){5}", text)[0])[1]
        return port if 0 < port < 65536 else None

    async def _listen(self) -> socket.socket:
        session, settings = self._session, self._session.settings
        listener = self._sockets.enter_context(_bind(session))
        listener.setblocking(False)
        host, port = listener.getsockname()[:2]
        host = settings.active_address or host
        if ":" in host:
            reply = await session.ask("EPRT", f"|2|{host}|{port}|")
        else:
            reply = await session.ask("PORT", f"{host.replace('.', ',')},{port >> 8},{port & 255}")
        if not reply.ok:
            raise Unreachable(
                f"the server will not connect to {host}: it said {reply}. Set 'mode: passive', or 'active_address'"
            )
        return listener

    async def _join(self, listener: socket.socket | None, *, sending: bool) -> None:
        session, control = self._session, self._session.link
        if listener:
            self._link = FtpLink(await _accept(session, listener), session.settings.timeout)
            self._sockets.callback(self._link.close)
        self._link.reset_on_close(True)
        if not control.tls:
            return
        # Other servers may send a new ticket for each data connection.
        resumed = control.tls_session if session.server.is_vsftpd else control.tls.session
        if await self._link.secure(control.tls.context, session.settings.host, resumed):
            if session.settings.fingerprint and self._link.certificate != control.certificate:
                raise Passing("it showed another certificate than the control connection")
        elif sending:
            raise Passing("the server closed it during the TLS handshake")
        else:
            self._empty = True  # some servers skip the handshake when they have nothing to send


def _peer(session: "FtpSession") -> str:
    return str(session.link.socket.getpeername()[0])


def _bind(session: "FtpSession") -> socket.socket:
    control, ports = session.link.socket, session.settings.active_ports
    first, last = map(int, (ports or "0-0").split("-"))
    # Taking turns, because the server cannot use the same pair of ports again at once.
    session.server.listens += 1
    for step in range(count := last - first + 1):
        port = first + (session.server.listens + step) % count
        with suppress(OSError):
            return socket.create_server((control.getsockname()[0], port), family=control.family)
    raise Unreachable("no port is free to listen on. Widen 'active_ports'")


async def _accept(session: "FtpSession", listener: socket.socket) -> socket.socket:
    """Only the server may take or give a file."""
    try:
        async with asyncio.timeout(session.settings.timeout):
            while True:
                accepted, address = await asyncio.get_running_loop().sock_accept(listener)
                if address[0] == _peer(session):
                    return accepted
                accepted.close()
    except OSError:
        raise Passing("the server did not connect to us. Set 'mode: passive', or 'active_address'") from None
