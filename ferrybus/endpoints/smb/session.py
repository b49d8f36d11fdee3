# mypy: disable-error-code="import-untyped"
"""One login to one share.

It uses smbprotocol's lower layer. The upper one, smbclient, shares connections across the process and follows
DFS referrals to any host with the same password.
"""

import logging
import socket
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from smbprotocol.connection import Connection
from smbprotocol.exceptions import SMBConnectionClosed, SMBException, SMBResponseException
from smbprotocol.session import Session as Login
from smbprotocol.tree import TreeConnect

from ferrybus.endpoints.errors import Denied, EndpointError, LoginFailed, Passing, Unreachable
from ferrybus.endpoints.proxy import host_and_port
from ferrybus.endpoints.smb.refusals import SESSION_ENDED, by_status
from ferrybus.endpoints.smb.settings import SmbSettings
from ferrybus.foundation.errors import describe
from ferrybus.foundation.references import UnresolvedReference

logging.getLogger("smbprotocol").addHandler(logging.NullHandler())  # its faults reach us as exceptions

CREDIT = 64 * 1024  # the bytes that one of the server's credits pays for
_MORE_CREDITS = 64
_ASK_AGAIN = 0.01  # seconds, when no more were granted
_PENDING = 0x103


class _Connection(Connection):  # type: ignore[misc]
    """Left alone, smbprotocol waits for ever, follows symbolic links, and believes an answer that is unsigned."""

    seconds: float

    def receive(self, request: Any, wait: bool = True, timeout: float | None = None, **_: Any) -> Any:
        """On a slow link, a request waits for as long as those before it are being answered."""
        own = request.message["message_id"].get_value()
        while True:
            before = self._count_before(own)
            try:
                return super().receive(request, wait, self.seconds, resolve_symlinks=False)
            except SMBException as error:
                if not _is_timeout(error) or self._count_before(own) >= before:
                    raise

    def _count_before(self, message_id: int) -> int:
        return sum(each < message_id for each in list(self.outstanding_requests))

    def verify_signature(self, header: Any, session_id: int, force: bool = False) -> None:
        must_be_signed = session_id in self.session_table and header["status"].get_value() != _PENDING
        super().verify_signature(header, session_id, force or must_be_signed)


def _is_timeout(error: BaseException) -> bool:
    if isinstance(error, SMBResponseException):
        return False
    return isinstance(error, TimeoutError) or "timeout" in str(error)


class Answer(NamedTuple):
    status: int
    body: bytes = b""

    def checked(self) -> bytes:
        if self.status:
            raise by_status(self.status)
        return self.body


class SmbSession:
    def __init__(self, settings: SmbSettings) -> None:
        self._settings = settings
        self.connection = _Connection(uuid.uuid4(), settings.host, settings.port, require_signing=True)
        self.connection.seconds = settings.timeout
        try:
            self._connect()
            self.tree = self._open_share(self._log_in())
        except BaseException:
            self.close()
            raise

    @property
    def credits(self) -> int:
        """What the server lets us send now. A request costs one for each 64 KiB that it moves."""
        window = self.connection.sequence_window
        return int(window["high"] - window["low"])

    @property
    def lost(self) -> bool:
        return not self.connection.transport.connected

    def close(self) -> None:
        """The server closes our files and ends the login when the connection goes."""
        with suppress(Exception):
            self.connection.disconnect(close=False)

    def send(self, requests: Sequence[Any], size: int, more_credits: int) -> list[Any]:
        """From one thread only. It waits until the credits suffice."""
        connection, ids = self.connection, (self.tree.session.session_id, self.tree.tree_connect_id)
        cost = len(requests) + max(0, size - 1) // CREDIT
        with self.asking():
            self._await_credits(cost)
            if len(requests) > 1:
                return list(connection.send_compound(requests, *ids, related=True))
            return [connection.send(requests[0], *ids, credit_request=cost + max(0, more_credits))]

    def answer_to(self, sent: Any) -> Answer:
        with self.asking():
            try:
                return Answer(0, self.connection.receive(sent)["data"].get_value())
            except SMBResponseException as error:
                if error.status in SESSION_ENDED:
                    raise
                return Answer(error.status)

    def _await_credits(self, cost: int) -> None:
        """The last credit is kept for asking for more. Answers bring them back too."""
        deadline = time.monotonic() + self._settings.timeout
        while self.credits <= cost and not self.lost:
            if time.monotonic() > deadline:
                raise TimeoutError
            if (
                self.credits
                and self.connection.echo(self.tree.session.session_id, credit_request=_MORE_CREDITS) > 1
            ):
                continue
            if self.credits == cost:  # a server may never grant more than one
                return
            time.sleep(_ASK_AGAIN)

    @contextmanager
    def asking(self) -> Iterator[None]:
        try:
            yield
        except SMBResponseException as error:
            if error.status not in SESSION_ENDED:
                raise by_status(error.status) from None
            self.close()
            raise Passing("the server ended the session") from None
        except (SMBException, OSError) as error:
            self.close()
            raise Passing(self._reason(error)) from None

    def _connect(self) -> None:
        try:
            self.connection.connect(timeout=self._settings.timeout)
            link = self.connection.transport._sock
            link.settimeout(self._settings.timeout)  # or a send could hang
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or one would wait for the one before
        except Exception as error:  # whatever else listens there can break the parser in any way
            where = host_and_port(self._settings.host, self._settings.port)
            raise Unreachable(
                f"cannot connect to {where} by SMB 2 or 3: {self._reason(error.__cause__ or error)}"
                " Check 'host' and 'port'."
            ) from None
        if self._settings.encrypt and not self.connection.supports_encryption:
            raise LoginFailed(
                f"{self._settings.host} cannot encrypt, so no login was tried. Turn on SMB 3 encryption there, or"
                " set 'encrypt: false' to let files travel signed but readable."
            )

    def _log_in(self) -> Any:
        settings = self._settings
        try:
            password = settings.password.reveal()
        except UnresolvedReference as error:
            raise LoginFailed(f"cannot log in: {error}") from None
        if not password:  # the library would look for one elsewhere
            raise LoginFailed("cannot log in: 'password' is empty.")
        login = Login(self.connection, settings.account, password, require_encryption=settings.encrypt)
        try:
            login.connect()
        except SMBResponseException as error:
            reason = str(by_status(error.status))
        except (SMBException, OSError) as error:
            if not login.session_id and "guest" not in str(error):  # the password has not been put to it
                raise Unreachable(f"cannot log in to {settings.host}: {self._reason(error)}") from None
            reason = "it offers only guest access" if "guest" in str(error) else self._reason(error)
        else:
            return login
        raise LoginFailed(
            f"{settings.host} refused the login of '{settings.account}': {reason.rstrip('.')}."
            " Check 'user', 'domain' and 'password'."
        )

    def _open_share(self, login: Any) -> Any:
        tree = TreeConnect(login, rf"\\{self._settings.host}\{self._settings.share}")
        try:
            with self.asking():
                tree.connect()
        except Passing as error:
            raise Unreachable(f"cannot open the share: {error}") from None
        except Denied:  # for the engine, a denial would concern only one path
            raise LoginFailed(f"'{self._settings.account}' may not use this share. Check 'share'.") from None
        except EndpointError as error:
            raise LoginFailed(str(error)) from None
        return tree

    def _reason(self, error: BaseException) -> str:
        if _is_timeout(error):
            return f"no answer came within {self._settings.timeout:g} s. If it is only slow, raise 'timeout'."
        if isinstance(error, SMBConnectionClosed):
            return "the connection was lost."
        return f"{describe(error)[:200].rstrip('.')}."
