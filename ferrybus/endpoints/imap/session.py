"""One connection to an IMAP server, with the folder selected. Its calls block, and come one at a time."""

import io
import logging
import re
import socket
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from imapclient import IMAPClient
from imapclient.exceptions import IMAPClientAbortError, IMAPClientError, LoginError

from ferrybus.endpoints.errors import EndpointError, LoginFailed, Missing, Passing, Unreachable
from ferrybus.endpoints.imap.attachments import HEADERS, Heading
from ferrybus.endpoints.imap.settings import ImapSettings
from ferrybus.foundation.redaction import explain
from ferrybus.foundation.text import printable
from ferrybus.foundation.tls import client_context

# How servers say that a refusal is no verdict on the password, and how imaplib says that none came.
_PASSING_LOGIN = re.compile(
    r"\[(UNAVAILABLE|INUSE|LIMIT|SERVERBUG)\]|socket error|too many simultaneous", re.I
)
PIECE = 6 * 2**20  # the library holds each answer four times over
logging.getLogger("imapclient").setLevel(logging.ERROR)  # it warns of each answer that is not ASCII


class Session:
    def __init__(self, settings: ImapSettings) -> None:
        self._settings = settings
        self._client: IMAPClient | None = None

    @property
    def is_open(self) -> bool:
        return self._client is not None

    def open(self, token: str | None) -> None:
        settings = self._settings
        secret = token or (settings.password.reveal() if settings.password else "")
        try:
            client = self._connect()
            if token:
                client.oauth2_login(settings.user, token)
            elif client.has_capability("AUTH=PLAIN"):  # unlike LOGIN, it carries any character
                client.plain_login(settings.user, secret)
            elif secret.isascii() and secret.isprintable():
                client.login(settings.user, secret)
            else:
                raise LoginFailed("this server takes only a password of plain ASCII characters.")
        except BaseException as error:
            self.abort()
            if not isinstance(error, OSError | IMAPClientError):
                raise
            raise self._why_no_login(error) from None

    def peer_certificate(self) -> bytes | None:
        try:
            certificate: bytes | None = self._connect().socket().getpeercert(binary_form=True)
            return certificate
        finally:
            self.abort()

    def select(self, *, read_only: bool = False) -> int:
        """Returns the folder's UIDVALIDITY. UIDs that were read under another mean other mail now."""
        with self._talking() as client:
            try:
                return int(client.select_folder(self._settings.folder, read_only)[b"UIDVALIDITY"])
            except IMAPClientAbortError as error:
                if isinstance(error, IMAPClient.ReadOnlyError):
                    raise EndpointError("the account may only read this folder.") from None
                raise
            except IMAPClientError as error:
                raise Missing(f"{self._words(error)}. Check 'folder'.") from None

    def uids(self, among: Sequence[int] = ()) -> list[int]:
        """Of the mail that nobody has marked as deleted."""
        with self._talking() as client:
            return sorted(
                client.search(["UNDELETED", *(["UID", ",".join(map(str, among))] if among else [])])
            )

    def headings(self, uids: Sequence[int]) -> list[Heading]:
        """Like `download`, it leaves out a mail that has gone, and marks none as read."""
        with self._talking() as client:
            answers = client.fetch(
                uids, ["RFC822.SIZE", "INTERNALDATE", f"BODY.PEEK[HEADER.FIELDS ({HEADERS})]"]
            )
        found = []
        for uid, answer in answers.items():
            if b"RFC822.SIZE" in answer:  # else it is only news of a flag
                arrived = int(time.timestamp()) if (time := answer.get(b"INTERNALDATE")) else 0
                raw = next((value for key, value in answer.items() if key.startswith(b"BODY[HEADER")), None)
                found.append(Heading.read(uid, answer[b"RFC822.SIZE"], arrived, raw or b""))
        return found

    def download(self, uids: Sequence[int], largest: int) -> dict[int, bytes]:
        """It stops soon after `largest` bytes of a mail. Some servers only estimate the size that they list."""
        mails, offset = {uid: io.BytesIO() for uid in uids}, 0
        while uids and offset <= largest:
            with self._talking() as client:
                answers = client.fetch(uids, [f"BODY.PEEK[]<{offset}.{PIECE}>"])
            for uid in uids:
                if (piece := answers.get(uid, {}).get(b"BODY[]<%d>" % offset)) is None:
                    del mails[uid]
                else:
                    mails[uid].write(piece)
            offset += PIECE
            uids = [uid for uid, mail in mails.items() if mail.tell() == offset]
        return {uid: mail.getvalue() for uid, mail in mails.items()}

    def remove(self, uids: Sequence[int], move_to: str | None) -> None:
        with self._talking() as client:
            can_move = client.has_capability("MOVE")
            if move_to:
                put = client.move if can_move else client.copy
                try:
                    put(uids, move_to)
                except IMAPClientError as error:
                    if isinstance(error, IMAPClientAbortError) or client.folder_exists(move_to):
                        raise
                    client.create_folder(move_to)
                    client.subscribe_folder(move_to)  # or some mail programs would not show it
                    put(uids, move_to)
            if not (move_to and can_move):
                client.delete_messages(uids, silent=True)
                # A plain EXPUNGE, like CLOSE, would also destroy what other people have marked as deleted.
                if client.has_capability("UIDPLUS"):
                    client.uid_expunge(uids)
        # A server may answer OK and do nothing, if the account lacks the right. The mail would then go again.
        if self.uids(uids):
            raise EndpointError(
                "the server has left the mail in the folder. Let the account delete mail there."
            )

    def abort(self) -> None:
        """Also from another thread, to end a call that waits."""
        client, self._client = self._client, None
        if client:
            with suppress(OSError):
                socket.socket.shutdown(client.socket(), socket.SHUT_RDWR)
            with suppress(OSError):
                client.shutdown()

    def _connect(self) -> IMAPClient:
        settings, trust = self._settings, client_context(self._settings.ca_file)
        is_implicit = settings.tls == "implicit"
        self._client = client = IMAPClient(
            settings.host, settings.port_number, ssl=is_implicit, ssl_context=trust, timeout=settings.timeout
        )
        client.normalise_times = False
        if not is_implicit:
            client.starttls(trust)
        return client

    @contextmanager
    def _talking(self) -> Iterator[IMAPClient]:
        if self._client is None:
            raise Passing("the connection was closed")
        try:
            yield self._client
        except (OSError, IMAPClientAbortError) as error:
            self.abort()
            raise Passing(f"the connection was lost: {self._words(error)}") from None
        except IMAPClientError as error:
            raise EndpointError(self._words(error)) from None

    def _why_no_login(self, error: Exception) -> EndpointError:
        if isinstance(error, ssl.SSLCertVerificationError):
            return LoginFailed(
                f"its certificate was refused: {error.verify_message}. Check 'host' and 'ca_file'."
            )
        if not isinstance(error, LoginError):
            return Unreachable(f"{self._words(error)}. Check 'host', 'port' and 'tls'.")
        # Not the server's words, which may quote the password or token, encoded.
        if _PASSING_LOGIN.search(str(error)):
            return Unreachable(
                "the server cannot log us in at present. It may limit an account's connections, "
                "and each continuous transfer keeps one."
            )
        if self._settings.password:
            return LoginFailed(
                "the server refused the login. Check 'user' and 'password'. Microsoft 365 needs 'credential'."
            )
        return LoginFailed(
            "the server refused the token. Check 'user', and that it may use this mailbox by IMAP."
        )

    def _words(self, error: Exception) -> str:
        return printable(explain(error, self._settings))[:200].rstrip(".")
