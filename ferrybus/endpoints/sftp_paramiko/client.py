# mypy: disable-error-code="import-untyped"
"""paramiko, made to verify, to time out and to report every error.

Keys and known hosts are read by the `sftp` endpoint's code, so that both types accept and refuse the same.
"""

import io
import logging
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import asyncssh
import paramiko
from paramiko import sftp

from ferrybus.endpoints import Denied, EndpointError, LoginFailed, Missing, Passing, Unreachable, Unsupported
from ferrybus.endpoints.proxy import host_and_port
from ferrybus.endpoints.sftp import SftpSettings
from ferrybus.endpoints.sftp.extensions import is_openssh
from ferrybus.endpoints.sftp.host_keys import HostTrust
from ferrybus.endpoints.sftp.login import private_key
from ferrybus.foundation.errors import describe
from ferrybus.foundation.text import printable

logging.getLogger("paramiko").addHandler(logging.NullHandler())  # its faults reach us as exceptions

_BLOCK = 32 * 1024  # every server takes this much
_REFUSALS: dict[int, type[EndpointError]] = {
    sftp.SFTP_NO_SUCH_FILE: Missing,
    sftp.SFTP_PERMISSION_DENIED: Denied,
    sftp.SFTP_OP_UNSUPPORTED: Unsupported,
}
_WEAK = {
    "ciphers": ["aes128-cbc", "aes192-cbc", "aes256-cbc", "3des-cbc"],
    "macs": ["hmac-sha1", "hmac-sha1-96", "hmac-md5", "hmac-md5-96"],
}


class _End(EOFError):
    """The server's word. paramiko raises a plain EOFError for a lost connection too."""


class _Transport(paramiko.Transport):  # type: ignore[misc]
    """paramiko asks for the login service before each login method, and strict servers hang up on a repeat."""

    _has_asked = False

    def _send_message(self, message: Any) -> None:
        if (data := message.asbytes())[:1] == paramiko.common.cMSG_SERVICE_REQUEST:
            if self._has_asked:
                self.auth_handler._parse_service_accept(paramiko.Message(data[1:]))
                return
            self._has_asked = True
        super()._send_message(message)


class Client(paramiko.SFTPClient):  # type: ignore[misc]
    """Its methods raise the classes of `ferrybus.endpoints`."""

    extensions: Sequence[bytes] = ()
    is_openssh = False

    def hang_up(self) -> None:
        self.sock.get_transport().close()

    def _request(self, kind: int, *arguments: object) -> Any:
        try:
            return super()._request(kind, *arguments)
        except _End:
            raise
        except (OSError, EOFError, paramiko.SSHException, paramiko.SFTPError) as error:
            self.hang_up()
            raise Passing(_reason(error)) from None

    def _read_packet(self) -> tuple[int, bytes]:
        """paramiko does not keep the extensions that the server names in its greeting."""
        kind, data = super()._read_packet()
        if kind == sftp.CMD_VERSION:
            fields, self.extensions = paramiko.Message(data[4:]), []
            while fields.get_remainder():
                self.extensions.append(fields.get_binary())
                fields.get_binary()  # its version
            self.is_openssh = is_openssh(self.extensions)
        return kind, data

    def _convert_status(self, reply: Any) -> None:
        code, text = reply.get_int(), printable(reply.get_string()[:500].decode(errors="replace"))
        if code == sftp.SFTP_EOF:
            raise _End
        if code != sftp.SFTP_OK:
            raise _REFUSALS.get(code, EndpointError)(f"the server refused, saying '{text}'")


class RemoteFile(AbstractContextManager["RemoteFile"]):
    """One request at a time. paramiko's own files drop errors on pipelined writes and on closing."""

    def __init__(self, client: Client, path: str, *flags: str, mode: int | None = None) -> None:
        how, attributes = sum(getattr(sftp, f"SFTP_FLAG_{flag}") for flag in flags), paramiko.SFTPAttributes()
        attributes.st_mode = mode
        self._client = client
        self._handle = client._request(sftp.CMD_OPEN, path, how, attributes)[1].get_binary()

    def __exit__(self, failure: object, *_: object) -> None:
        with suppress(EndpointError) if failure else _midway():
            self._client._request(sftp.CMD_CLOSE, self._handle)

    def read(self, offset: int) -> bytes:
        with suppress(_End), _midway():
            return bytes(
                self._client._request(sftp.CMD_READ, self._handle, sftp.int64(offset), _BLOCK)[1].get_string()
            )
        return b""

    def write(self, chunks: Iterator[bytes], offset: int) -> None:
        for chunk in chunks:
            for start in range(0, len(chunk), _BLOCK):
                with _midway():
                    block = chunk[start : start + _BLOCK]
                    self._client._request(sftp.CMD_WRITE, self._handle, sftp.int64(offset + start), block)
            offset += len(chunk)
        self.sync()

    def sync(self) -> bool:
        """Odd servers hang up on an extension that they do not offer."""
        if self._client.is_openssh and b"fsync@openssh.com" in self._client.extensions:
            with suppress(Unsupported, Denied):
                self._client._request(sftp.CMD_EXTENDED, "fsync@openssh.com", self._handle)
                return True
        return False


@contextmanager
def _midway() -> Iterator[None]:
    """Once a file is open, no code means that it is missing."""
    try:
        yield
    except Missing as error:
        raise EndpointError(str(error)) from None


def connect(settings: SftpSettings) -> Client:
    where, key = host_and_port(settings.host, settings.port), _key(settings)
    password = settings.password.reveal() if settings.password else None
    with ExitStack() as on_failure:
        try:
            transport = _verified(settings, on_failure)
            _log_in(transport, settings, key, password)
            channel = transport.open_session(timeout=settings.timeout)
            channel.settimeout(settings.timeout)
            watchdog = threading.Timer(settings.timeout, channel.close)  # this request has no time-out
            watchdog.start()
            try:
                channel.invoke_subsystem("sftp")
            finally:
                watchdog.cancel()
            client = Client(channel)
        except (OSError, EOFError, paramiko.SSHException, paramiko.SFTPError) as error:
            raise Unreachable(
                f"cannot connect to {where}: {_reason(error)} Check 'host' and 'port'."
            ) from None
        on_failure.pop_all()
    return client


def _verified(settings: SftpSettings, on_failure: ExitStack) -> Any:
    """A server shows one key for each connection, so finding a pinned one may take a few."""
    trust = HostTrust(settings)
    while True:
        link = on_failure.enter_context(
            socket.create_connection((settings.host, settings.port), settings.timeout)
        )
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        transport = on_failure.enter_context(_Transport(link, disabled_algorithms=_WEAK))
        transport.banner_timeout = transport.handshake_timeout = transport.auth_timeout = settings.timeout
        options = transport.get_security_options()
        options.key_types = [name for name in trust.algorithms() if name in options.key_types]
        try:
            transport.start_client(timeout=settings.timeout)
        except paramiko.ssh_exception.IncompatiblePeer as error:
            advice = "Type 'sftp' has more, and 'legacy_algorithms'."
            raise LoginFailed(
                trust.refusal() if trust.refused else f"no algorithm in common: {error}. {advice}"
            ) from None
        if not transport.initial_kex_done:
            raise TimeoutError
        shown = transport.get_remote_server_key()
        key = asyncssh.import_public_key(f"{shown.get_name()} {shown.get_base64()}")
        if key in trust.revoked:
            raise LoginFailed(f"the host key {key.get_fingerprint()} is revoked, so no login was tried.")
        refused_before = key in trust.refused
        if trust.accepts(key):
            transport.set_keepalive(30)
            return transport
        transport.close()
        if refused_before or not trust.worth_another_try:
            raise LoginFailed(trust.refusal())


def _key(settings: SftpSettings) -> Any:
    if (key := private_key(settings)) is None:
        return None
    kinds = (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey)
    if (kind := next((each for each in kinds if key.get_algorithm() in each.identifiers()), None)) is None:
        raise LoginFailed(f"paramiko cannot use a key of type {key.get_algorithm()}. Use type 'sftp'.")
    layout = "openssh" if kind is paramiko.Ed25519Key else "pkcs1-pem"
    return kind.from_private_key(io.StringIO(key.export_private_key(layout).decode()))


def _log_in(transport: Any, settings: SftpSettings, key: Any, password: str | None) -> None:
    """The key, then the password once. A server that hangs up or falls silent has refused."""
    prompts, is_accepted = [], False

    def answer(title: str, instructions: str, asked: list[tuple[str, bool]]) -> list[str | None]:
        prompts.extend(asked)
        if len(prompts) > 1 or any(echo for _, echo in asked):
            raise paramiko.AuthenticationException
        return [password] * len(asked)

    with suppress(paramiko.SSHException, EOFError, OSError):
        # OpenSSH before 9.6 announces RSA signatures that it does not accept.
        for skipped in ([], ["rsa-sha2-512"]) if isinstance(key, paramiko.RSAKey) else ([],):
            if key and not (transport.is_authenticated() or is_accepted):
                transport.disabled_algorithms = _WEAK | {"pubkeys": skipped}
                with suppress(paramiko.AuthenticationException):
                    is_accepted = bool(transport.auth_publickey(settings.user, key))  # it wants more
        if password is not None and not transport.is_authenticated():
            try:
                transport.auth_password(settings.user, password, fallback=False)
            except paramiko.BadAuthenticationType:
                transport.auth_interactive(settings.user, answer)
    if not transport.is_authenticated():
        given = " and ".join(
            f"'{name}'" for name in ("key_file", "key", "password") if getattr(settings, name)
        )
        raise LoginFailed(
            f"{settings.host} refused the login of '{settings.user}'. Check 'user' and {given}."
        )


def _reason(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "no answer came in time. If the server is only slow, raise 'timeout'."
    return f"{printable(describe(error)).rstrip('.: ')}."
