"""The SSH server: logins, and nothing but SFTP after them. asyncssh refuses all forwarding unless it is asked for."""

import asyncio
import socket
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any

import asyncssh
from asyncssh.constants import DISC_TOO_MANY_CONNECTIONS

from ferrybus.service.mailboxes.logins import Login, Logins, Proof, TooManySessions
from ferrybus.service.mailboxes.records import Visitor
from ferrybus.service.mailboxes.sftp_channel import SftpChannel

LOGIN_SECONDS = 30.0
_MOST_STRANGERS, _MOST_STRANGERS_OF_ONE_ADDRESS = 200, 40  # connections that have not logged in yet
_MOST_TRIES = 20  # on one connection. An agent offers all of its keys.
_MOST_CHANNELS = 8
_WINDOW, _LONGEST_SSH_PACKET = 4 * 2**20, 128 * 1024
# The client chooses, and OpenSSH would choose ChaCha20, which takes asyncssh several times as long.
_CIPHERS = "aes128-gcm@openssh.com,aes256-gcm@openssh.com,aes128-ctr,aes192-ctr,aes256-ctr"
_MACS = "hmac-sha2-256-etm@openssh.com,hmac-sha2-512-etm@openssh.com,hmac-sha2-256,hmac-sha2-512"


class _Server:
    def __init__(self, logins: Logins) -> None:
        self.logins = logins
        self.connections: set[_Connection] = set()
        self.tasks: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self.tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self.tasks.discard)
        return task

    def has_room_for(self, address: str) -> bool:
        strangers = [each.address for each in self.connections if not each.login]
        return len(strangers) < _MOST_STRANGERS and strangers.count(address) < _MOST_STRANGERS_OF_ONE_ADDRESS


class _Connection(asyncssh.SSHServer):
    ssh: asyncssh.SSHServerConnection

    def __init__(self, server: _Server) -> None:
        self._server, self._logins = server, server.logins
        self.address, self._name = "", ""
        self.login: Login | None = None
        self._shown: tuple[str, Proof] | None = None  # the last that was good. A key has yet to sign.
        self._tries = self._channels = 0
        self._is_charged = False

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self.ssh, self.address = conn, (conn.get_extra_info("peername") or [""])[0]
        if self._logins.throttle.is_spent(self.address) or not self._server.has_room_for(self.address):
            conn.abort()
        else:
            self._server.connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.connections.discard(self)
        if self.login:
            self._logins.leave(self.login)
        elif self._tries:
            if not self._is_charged:
                self._logins.throttle.charge(self.address)
            self._record_failure("wrong name, key or password")

    def public_key_auth_supported(self) -> bool:
        return True

    def password_auth_supported(self) -> bool:
        """For every name, so that the answer does not tell who has an account."""
        return any(each.credentials.password_hash for each in self._logins.accounts.values())

    def validate_public_key(self, username: str, key: asyncssh.SSHKey) -> bool:
        return self._note_try(username, key.public_data)

    async def validate_password(self, username: str, password: str) -> bool:
        self._is_charged = True
        return self._note_try(username, await self._logins.check_password(username, password, self.address))

    def auth_completed(self) -> None:
        name, proof = self._shown or ("", "")
        if name != self.ssh.get_extra_info("username") or not self._logins.admits(name, proof, self.address):
            self.ssh.abort()
            return
        try:
            self.login = self._logins.enter(Visitor(name, self.address, "SFTP"), proof, self.ssh.abort)
        except TooManySessions as error:
            self._tries = 0
            self._record_failure("it has too many sessions")
            self.ssh.disconnect(DISC_TOO_MANY_CONNECTIONS, str(error))

    def session_requested(self) -> tuple[asyncssh.SSHServerChannel[bytes], SftpChannel] | bool:
        if not self.login or self._channels >= _MOST_CHANNELS:
            return False
        self._channels += 1
        channel = self.ssh.create_server_channel(None, window=_WINDOW, max_pktsize=_LONGEST_SSH_PACKET)
        client_version = self.ssh.get_extra_info("client_version")
        return channel, SftpChannel(self.login, client_version, self._server.start, self._channel_ended)

    def _channel_ended(self) -> None:
        self._channels -= 1

    def _note_try(self, name: str, proof: Proof | None) -> bool:
        self._name, self._tries = name, self._tries + 1
        if self._tries > _MOST_TRIES:
            self.ssh.abort()
        elif proof and self._logins.admits(name, proof, self.address):
            self._shown = name, proof
            return True
        return False

    def _record_failure(self, why: str) -> None:
        self._server.start(self._logins.record_failure(self._name, self.address, "SFTP", why))


@asynccontextmanager
async def serve_sftp(
    listener: socket.socket, keys: list[asyncssh.SSHKey], logins: Logins
) -> AsyncIterator[None]:
    server = _Server(logins)
    # TCP finds dead connections. asyncssh's own keepalive sets a timer for each packet, which slows small files.
    for option, value in (("TCP_KEEPIDLE", 60), ("TCP_KEEPINTVL", 60), ("TCP_KEEPCNT", 3)):
        if hasattr(socket, option):
            listener.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    acceptor = await asyncssh.listen(
        sock=listener,
        server_factory=lambda: _Connection(server),
        server_host_keys=keys,
        server_version="ferrybus",
        config=None,
        gss_host=None,
        login_timeout=LOGIN_SECONDS,
        encryption_algs=_CIPHERS,
        mac_algs=_MACS,
        kex_algs="-*sha1",
        compression_algs=None,
        agent_forwarding=False,
        allow_pty=False,
        line_editor=False,
    )
    try:
        yield
    finally:
        acceptor.close()
        connections = [each.ssh for each in server.connections]
        if server.tasks:  # so that an upload which has just got its name is acknowledged
            await asyncio.wait(server.tasks, timeout=1)
        for each in connections:
            each.abort()
        await asyncio.gather(*(each.wait_closed() for each in connections))
        await asyncio.gather(*server.tasks, return_exceptions=True)
