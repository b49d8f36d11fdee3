"""One connection to the mail server. Importing this loads the library, so do it only when there is mail."""

import asyncio
import os
import re
import socket
import ssl
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field

import aiosmtplib as smtp

from ferrybus.endpoints.errors import LoginFailed
from ferrybus.endpoints.mail.settings import SmtpSettings
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.mail_addresses import split_mailbox
from ferrybus.foundation.redaction import explain
from ferrybus.foundation.text import printable
from ferrybus.foundation.threads import in_thread
from ferrybus.foundation.tls import client_context

_TAKEN, _GO_AHEAD, _CLOSING, _LOG_IN_FIRST = 250, 354, 421, 530
_MOST_UNSENT = 2**20
_LONGEST_FOR_TEXT = 600.0  # what RFC 5321 allows a server
_FAULTS = (smtp.SMTPException, OSError, ValueError, FerrybusError)
# Microsoft 365 refuses a right password with these, and Gmail with the last.
_PASSWORDS_ARE_OFF = ("5.7.30", "5.7.139", "5.7.9")


class Unusable(FerrybusError):
    """No mail can go at present."""

    def __init__(
        self, message: str, *, refused_login: bool = False, in_mail: bool = False, is_unanswered: bool = False
    ) -> None:
        super().__init__(message)
        self.refused_login = refused_login
        self.in_mail = in_mail  # it broke off while it was given the text, so this mail may be the cause
        self.is_unanswered = is_unanswered  # it had all of the text, so it may have taken this mail


@dataclass
class Result:
    accepted: list[str] = field(default_factory=list)
    deferred: dict[str, str] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)
    receipt: str = ""  # the server's words on taking it, which often hold its queue id
    saw_text: bool = False  # so a refusal is of the mail, and not of a recipient


class SmtpSession:
    def __init__(self, settings: SmtpSettings) -> None:
        self._settings = settings
        self._client: smtp.SMTP | None = None

    async def open(self) -> int | None:
        """Logs in, unless it has. Returns the bytes that the server takes in one mail, if it says."""
        try:
            client = self._client or await self._log_in()
        except _FAULTS as error:
            raise self._give_up(error, self._settings.timeout) from None
        size = client.esmtp_extensions.get("size", "")
        return (size.isdecimal() and int(size)) or None

    async def send(
        self,
        message: bytes | AsyncGenerator[bytes, None],
        recipients: Sequence[str],
        unanswered: int,
        *,
        to_all_or_none: bool = False,
    ) -> Result:
        """A server that left this mail `unanswered` before may be slow, and take it each time. It gets longer."""
        result, is_whole, timeout = Result(), False, self._settings.timeout
        for_text = max(min(timeout * 4 ** min(unanswered, 10), _LONGEST_FOR_TEXT), timeout)
        try:
            client = await self._begin()
            wanted = await self._name_recipients(client, recipients, result)
            if len(wanted) >= (len(recipients) if to_all_or_none else 1):
                result.saw_text = True
                try:
                    if isinstance(message, bytes):
                        is_whole = True
                        receipt = await client.data(message, timeout=for_text)
                    else:
                        await _stream(client, message, for_text)
                        is_whole = True
                        receipt = await _expect(client, b".", _TAKEN, for_text)
                    result.accepted, result.receipt = wanted, self._answer(receipt)
                except smtp.SMTPDataError as refusal:
                    self._note(result, wanted, refusal)
        except _FAULTS as error:
            seconds = for_text if result.saw_text else timeout
            raise self._give_up(error, seconds, in_mail=result.saw_text, is_whole=is_whole) from None
        except BaseException:
            self.abort()  # or the next mail would go on where this one broke off
            raise
        return result

    async def probe(self, recipients: Sequence[str] = ()) -> str:
        """Logs in and names the sender and these recipients, but sends no mail."""
        result = Result()
        try:
            await self._name_recipients(await self._begin(), recipients, result)
        except _FAULTS as error:
            raise self._give_up(error, self._settings.timeout) from None
        for recipient, answer in result.refused.items():
            raise FerrybusError(f"{self._server} refuses {recipient}: {answer}")
        return f"{self._server} takes mail from {split_mailbox(self._settings.sender)[1]}"

    async def peer_certificate(self) -> bytes | None:
        """Without logging in."""
        try:
            connection: ssl.SSLObject = (await self._connect()).get_transport_info("ssl_object")
            return connection.getpeercert(binary_form=True)
        finally:
            await self.close()

    async def close(self) -> None:
        try:
            if self._client and self._client.is_connected:
                with suppress(*_FAULTS):
                    await self._client.quit(timeout=min(self._settings.timeout, 1))
        finally:
            self.abort()

    def abort(self) -> None:
        if self._client:
            if isinstance(transport := self._client.transport, asyncio.WriteTransport):
                transport.abort()  # closing would wait for a stalled server to read
            self._client.close()
            self._client = None

    async def _name_recipients(
        self, client: smtp.SMTP, recipients: Sequence[str], result: Result
    ) -> list[str]:
        """Returns those that the server takes."""
        wanted = []
        for recipient in recipients:
            try:
                await client.rcpt(recipient)
                wanted.append(recipient)
            except smtp.SMTPRecipientRefused as refusal:
                self._note(result, [recipient], refusal)
        return wanted

    async def _begin(self) -> smtp.SMTP:
        sender = split_mailbox(self._settings.sender)[1]
        if self._client:
            with suppress(*_FAULTS):  # servers limit the mails of one connection
                await self._client.rset()
                await self._client.mail(sender)
                return self._client
            self.abort()
        client = await self._log_in()
        await client.mail(sender)
        return client

    async def _log_in(self) -> smtp.SMTP:
        settings = self._settings
        # Before connecting, so that the server is not kept waiting.
        password, token = settings.password and settings.password.reveal(), await settings.fetch_token()
        client = await self._connect()
        try:
            await client.ehlo()
        except smtp.SMTPHeloError:  # a server that has no extensions
            await client.helo()
        if token:
            if "xoauth2" not in client.server_auth_methods:
                raise FerrybusError(
                    f"{self._server} does not offer XOAUTH2. Check 'host', or use 'password'."
                )
            await client.auth_xoauth2(settings.user or split_mailbox(settings.sender)[1], token)
        elif settings.user and password:
            await client.login(settings.user, password)
        return client

    async def _connect(self) -> smtp.SMTP:
        settings = self._settings
        name = settings.helo_name or await _full_name()
        self._client = client = smtp.SMTP(
            hostname=settings.host,
            port=settings.port_number,
            local_hostname=name or "localhost",
            use_tls=settings.tls == "implicit",
            start_tls=False,
            tls_context=None if settings.tls == "none" else client_context(settings.ca_file),
            timeout=settings.timeout,
        )
        await client.connect()
        if not name:  # RFC 5321 wants a full name, or else the address
            address = client.get_transport_info("sockname")[0].partition("%")[0]
            client.local_hostname = f"[IPv6:{address}]" if ":" in address else f"[{address}]"
        if settings.tls == "starttls":
            await client.starttls()
        return client

    @property
    def _server(self) -> str:
        return f"the mail server {self._settings.host}:{self._settings.port_number}"

    def _give_up(
        self, error: BaseException, seconds: float, *, in_mail: bool = False, is_whole: bool = False
    ) -> Unusable:
        self.abort()
        is_refusal = isinstance(error, smtp.SMTPAuthenticationError) and error.code >= 500
        refused_login = is_refusal or isinstance(error, LoginFailed)
        was_refused = isinstance(error, smtp.SMTPDataError) and error.code >= 400
        why = self._explain(error, seconds)
        return Unusable(
            why, refused_login=refused_login, in_mail=in_mail, is_unanswered=is_whole and not was_refused
        )

    def _note(self, result: Result, recipients: list[str], refusal: smtp.SMTPResponseException) -> None:
        if refusal.code in (_CLOSING, _LOG_IN_FIRST) or refusal.code < 400:  # no verdict on this mail
            raise refusal
        (result.refused if refusal.code >= 500 else result.deferred).update(
            dict.fromkeys(recipients, self._answer(refusal))
        )

    def _answer(self, error: smtp.SMTPResponseException | smtp.SMTPResponse) -> str:
        said = explain(FerrybusError(f"{error.code} {error.message}"), self._settings)
        return printable(" ".join(said.split()))[:200]

    def _explain(self, error: BaseException, seconds: float) -> str:
        server = self._server
        cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
        if isinstance(error, FerrybusError):
            return f"smtp: {error}"
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"the certificate of {server} was refused: {cause.verify_message}. Check 'host' and 'ca_file'."
        if isinstance(cause, ssl.SSLError):
            return f"TLS with {server} failed ({cause.reason}). Check 'tls' and 'port'."
        if isinstance(error, TimeoutError):
            return f"{server} did not answer in {seconds:g} s. Check 'tls' and 'port', or raise 'timeout'."
        if isinstance(error, smtp.SMTPAuthenticationError):
            return self._refused_login(error)
        if isinstance(error, smtp.SMTPResponseException):
            is_ours = error.code == _LOG_IN_FIRST or (
                isinstance(error, smtp.SMTPSenderRefused) and error.code >= 500
            )
            return f"{server} answered {self._answer(error)}" + (
                ". Check 'from', 'tls' and 'user'." * is_ours
            )
        if isinstance(cause, OSError):
            reason = os.strerror(cause.errno) if (cause.errno or 0) > 0 and cause.errno else cause.strerror
            return f"cannot reach {server}: {reason or 'it closed the connection'}. Check 'host' and 'port'."
        for extension, key in (("STARTTLS", "tls"), ("AUTH", "user")):
            if f"{extension} extension" in str(error):
                return f"{server} does not offer {extension}. Check 'port' and '{key}'."
        if "No suitable authentication method" in str(error):
            return f"{server} takes no password. Use 'credential' or 'oauth2'."
        return printable(f"cannot use {server}: {explain(error, self._settings)}")

    def _refused_login(self, error: smtp.SMTPAuthenticationError) -> str:
        # Only the codes: the server's words may quote the password or token, encoded.
        status = "".join(re.findall(r"^[45]\.\d{1,3}\.\d{1,3}\b", error.message))
        if error.code < 500:
            advice = "That may pass."
        elif not self._settings.password:
            advice = "Check 'user', and that the application may send as that mailbox by SMTP."
        elif status in _PASSWORDS_ARE_OFF:
            advice = (
                "The provider may have switched passwords off. If 'user' and 'password' are right, use "
                "'credential' for Microsoft 365, or 'oauth2' for Gmail."
            )
        else:
            advice = "Check 'user' and 'password'."
        return f"{self._server} refused the login ({f'{error.code} {status}'.strip()}). {advice}"


async def _stream(client: smtp.SMTP, pieces: AsyncGenerator[bytes, None], timeout: float) -> None:
    """All but the final dot. The library's `data` takes a mail whole, and seven times its size in memory."""
    await _expect(client, b"DATA", _GO_AHEAD, timeout)
    async with aclosing(pieces):
        async for lines in pieces:
            if not (client.protocol and isinstance(transport := client.transport, asyncio.WriteTransport)):
                raise smtp.SMTPServerDisconnected("Connection lost")
            client.protocol.write((b"\n" + lines).replace(b"\n.", b"\n..")[1:])
            async with asyncio.timeout(timeout):
                while client.is_connected and transport.get_write_buffer_size() > _MOST_UNSENT:
                    await asyncio.sleep(0.005)  # the library has no public way to wait for room


async def _expect(client: smtp.SMTP, command: bytes, code: int, timeout: float) -> smtp.SMTPResponse:
    if (answer := await client.execute_command(command, timeout=timeout)).code != code:
        raise smtp.SMTPDataError(answer.code, answer.message)
    return answer


async def _full_name() -> str | None:
    name = await in_thread(socket.getfqdn)
    is_full = re.fullmatch(r"(?!localhost\.)([A-Za-z0-9-]+\.)+[A-Za-z][A-Za-z0-9-]*(?<!\.arpa)", name)
    return name if is_full else None
