"""Up to six round trips fewer from connecting to SFTP's first request. Only for OpenSSH.

This takes asyncssh's internals. Everything works without it, and does on a release that is not listed here.
"""

import asyncio
from typing import Any

import asyncssh
from asyncssh import ProtocolError, auth
from asyncssh.constants import MSG_CHANNEL_DATA, MSG_CHANNEL_REQUEST
from asyncssh.packet import Boolean, String, UInt32

# Before adding one, compare the private names used here with its source, and run the SFTP tests.
CHECKED_RELEASES = ("2.25.0", "2.26.0")
_FIRST_CHANNEL = 0


def are_possible() -> bool:
    return asyncssh.__version__ in CHECKED_RELEASES


class KeyFirst:
    """Sends the signed key right behind the request for the login service, as RFC 4252 allows.

    asyncssh would wait for the service, ask which methods there are, and ask whether the key would do.
    """

    def __init__(self, connection: Any, *, offers: int) -> None:
        """An RSA key is offered once for each kind of signature."""
        self.was_sent = False
        self._offers = offers
        self._connection = connection
        self._request_service = connection.send_service_request
        connection.send_service_request = self._keys_exchanged

    def _keys_exchanged(self, service: bytes) -> None:
        """The server has proved its identity by now."""
        connection = self._connection
        del connection.send_service_request
        self._request_service(service)
        if "OpenSSH" in connection.get_extra_info("server_version"):
            connection.try_next_auth = self._service_accepted
            asyncio.get_running_loop().call_soon(self._rest_of_flight_read)

    def _rest_of_flight_read(self) -> None:
        # An RSA key needs the server's list of signatures. If that is not here yet, it precedes the acceptance.
        if self._connection._server_sig_algs and self._connection._transport:
            self._send()

    def _service_accepted(self, *, next_method: bool = False) -> None:
        self._connection.try_next_auth = self._refused
        self._send()

    def _send(self) -> None:
        if not self.was_sent:
            self.was_sent = True
            self._connection._auth = _SignedAtOnce(self._connection, b"publickey")

    def _refused(self, *, next_method: bool = False) -> None:
        """Back to the usual first step, which lets in an account with an empty password.

        Coming second it counts as a failed login, so it is taken only where it can succeed.
        """
        self._offers -= 1
        if self._offers and b"publickey" in self._connection._auth_methods:
            self._connection._auth = _SignedAtOnce(self._connection, b"publickey")
            return
        del self._connection.try_next_auth
        takes_passwords = b"password" in self._connection._auth_methods
        self._connection._auth_methods = [b"none"] if takes_passwords else []
        self._connection.try_next_auth()


class _SignedAtOnce(auth._ClientPublicKeyAuth):
    async def _start(self) -> None:
        self._keypair = await self._conn.public_key_auth_requested()
        if self._keypair:
            await self._send_signed_request()
        else:  # it takes no signature that we can make
            await self._conn.send_userauth_request(b"none")


def has_foreseeable_channel(connection: Any) -> bool:
    """OpenSSH numbers the first one 0. Since 8.9 it has this extension, which a mere namesake is unlikely to."""
    return bool(connection._server_pubkey_hostbound and not connection._next_recv_chan)


def start_sftp_unconfirmed(connection: Any, greeting: bytes) -> None:
    """For right behind the request for the first channel, whose confirmation TCP holds up besides."""
    if not (channel := connection._channels.get(_FIRST_CHANNEL)):
        return
    channel._request_waiters.append(started := asyncio.get_running_loop().create_future())
    started.add_done_callback(lambda _: started.cancelled() or started.exception())
    number = UInt32(_FIRST_CHANNEL)
    connection.send_packet(MSG_CHANNEL_REQUEST, number, String("subsystem"), Boolean(True), String("sftp"))
    connection.send_packet(MSG_CHANNEL_DATA, number, String(greeting))

    async def already_requested(*_: bytes) -> Any:
        del channel._make_request
        if channel._send_chan != _FIRST_CHANNEL:
            raise ProtocolError("the channel did not open as foreseen")
        channel._send_window -= len(greeting)
        return await started

    channel._make_request = already_requested


def has_no_window(channel: Any) -> bool:
    """OpenSSH opens a session so. A server that only borrows its name is unlikely to."""
    return not channel._send_window


def send_ahead_of_window(channel: Any, data: bytes) -> None:
    """For right behind the request for a subsystem, which makes OpenSSH open the window before it reads on."""
    if not channel.is_closing():
        channel._send_window -= len(data)
        channel.send_packet(MSG_CHANNEL_DATA, String(data))
