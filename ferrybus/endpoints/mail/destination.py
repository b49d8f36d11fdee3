"""The endpoint `mail`: each file goes as the attachment of one mail."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, Field

from ferrybus.endpoints.errors import (
    EndpointError,
    LoginFailed,
    Passing,
    Rejected,
    TryLater,
    Unfinished,
    Unreachable,
)
from ferrybus.endpoints.mail.settings import SmtpSettings
from ferrybus.endpoints.sending import Answer, Outgoing, SendingEndpoint
from ferrybus.foundation.errors import FerrybusError, SettingError
from ferrybus.foundation.macros import ALL_MACROS, MacroValues, check_macros, expand
from ferrybus.foundation.mail_addresses import Recipients
from ferrybus.foundation.settings import Settings, Size

if TYPE_CHECKING:
    from ferrybus.endpoints.mail.smtp import Result, SmtpSession

_TOO_LARGE = re.compile(r"552(?! [45]\.2\.2)")  # 5.2.2 is a full mailbox, which is no fault of the file
# A server may scan a mail before it answers. Giving up on it leaves a doubt, so it gets all that RFC 5321 allows.
_PATIENCE = 3

Text = Annotated[str, AfterValidator(lambda text: check_macros(text, ALL_MACROS))]


class MailSettings(Settings):
    to: Recipients
    """The recipients: a list, or one text with `;` between them. If the server refuses one, none gets the mail."""
    subject: Text | None = None
    """It may hold macros. Default: the attachment's name."""
    body: Text | None = None
    """Plain text, which may hold macros. Default: the attachment's name, size and SHA-256."""
    max_size: Annotated[Size, Field(gt=0)] = Field(default="10MiB", validate_default=True)
    """A larger file fails. The mail is about 37% larger than the file."""
    smtp: SmtpSettings | None = None
    """A mail server or sender of its own. Default: the section `smtp`."""


class MailEndpoint(SendingEndpoint):
    """Mail addresses, which get each file as an attachment."""

    settings: MailSettings
    called = "a mail address"
    unit = "mail"

    def __init__(self, settings: MailSettings) -> None:
        super().__init__(settings)
        self._turn, self._talking = asyncio.Lock(), asyncio.Lock()
        self._refusal: LoginFailed | None = None

    @property
    def address(self) -> str:
        return f"mailto:{','.join(self.settings.to)}"

    @property
    def largest_body(self) -> int:
        return self.settings.max_size

    def check(self) -> None:
        for fault in self._server.local_faults():
            raise SettingError("smtp", f"{fault.key}: {fault}")

    def fill(self, macros: MacroValues) -> Mapping[str, str]:
        patterns = {"subject": self.settings.subject, "body": self.settings.body}
        return {key: expand(pattern, macros) for key, pattern in patterns.items() if pattern is not None}

    @asynccontextmanager
    async def turn_to_send(self) -> AsyncIterator[None]:
        async with self._turn:
            async with self._talking:
                with self._sorting_faults():
                    await self._session.open()
            yield

    async def submit(self, outgoing: Outgoing) -> Answer:
        from ferrybus.endpoints.mail.composing import compose, message_id

        sender, to = self._server.sender, self.settings.to
        async with self._talking:
            with self._sorting_faults():
                largest = await self._session.open()
            size, mail = compose(outgoing, sender, to)
            if largest and size > largest:
                raise Rejected(f"the mail would have {size:,} bytes, and the server takes {largest:,}.")
            with self._sorting_faults():
                result = await self._session.send(mail, to, _PATIENCE, to_all_or_none=True)
        if not result.accepted:
            raise _refusal_in(result)
        return Answer(result.receipt, {"message_id": message_id(outgoing, sender)})

    async def probe_sending(self) -> None:
        async with self._talking:
            with self._sorting_faults():
                await self._session.probe(self.settings.to)

    async def close(self) -> None:
        if "_session" in vars(self):
            await self._session.close()

    @property
    def _server(self) -> SmtpSettings:
        if self.settings.smtp is None:
            raise SettingError(
                "type",
                "this needs a mail server, and the section 'smtp' is missing or has a mistake. "
                "It is written 'smtp: {host: NAME, from: ADDRESS}'.",
            )
        return self.settings.smtp

    @cached_property
    def _session(self) -> "SmtpSession":
        from ferrybus.endpoints.mail.smtp import SmtpSession

        return SmtpSession(self._server)

    @contextmanager
    def _sorting_faults(self) -> Iterator[None]:
        from ferrybus.endpoints.mail.smtp import Unusable

        if self._refusal:
            raise self._refusal
        try:
            yield
        except Unusable as error:
            if error.refused_login:
                self._refusal = LoginFailed(str(error))
            kind = Passing if error.is_unanswered else Unfinished if error.in_mail else Unreachable
            raise self._refusal or kind(str(error)) from None
        except FerrybusError as error:
            raise EndpointError(str(error)) from None
        except asyncio.CancelledError:
            self._session.abort()  # or the next mail would take this one's answer for its own
            raise


def _refusal_in(result: "Result") -> EndpointError:
    answers = result.refused or result.deferred
    recipient, answer = next(iter(answers.items()))
    message = f"nobody got the mail, because the server answered for {recipient}: {answer}"
    if not result.refused:
        return TryLater(message)
    return Rejected(message) if result.saw_text and _TOO_LARGE.match(answer) else EndpointError(message)
