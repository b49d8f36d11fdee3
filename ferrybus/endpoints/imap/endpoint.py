"""The endpoint `imap`: what it can say without the library, and the way to the mailbox for the rest."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal, Self

from ferrybus.endpoints.errors import Unsupported
from ferrybus.endpoints.imap.settings import ImapSettings, Selection
from ferrybus.endpoints.queue import Message, Outcome, QueueEndpoint
from ferrybus.foundation.errors import SettingError

if TYPE_CHECKING:
    from ferrybus.endpoints.imap.mailbox import Mailbox

_ONLY_A_SOURCE = "this is a mail folder, which can only be a source. To send mail, use 'type: mail'."


class ImapEndpoint(QueueEndpoint):
    """The attachments of the mail in an IMAP folder."""

    settings: ImapSettings
    records_settings = True
    called = "a mail folder"
    assumption = "no other program takes the same mail"
    if_absent = "its mail is no longer in the folder"
    counts_deliveries = False

    @property
    def address(self) -> str:
        settings = self.settings
        return f"imap://{settings.user}@{settings.host.lower()}:{settings.port_number}/{settings.folder}"

    @property
    def largest_body(self) -> int:
        return self.settings.max_message_size

    @property
    def files_in_flight(self) -> int:
        return 64

    @property
    def poll_every(self) -> float:
        return self.settings.poll_every

    @property
    def dead_letters(self) -> str:
        return f"the folder {self.settings.reject_to}"

    def check(self) -> None:
        for fault in self.settings.local_faults():
            raise fault

    def check_use(self, use: Literal["source", "destination"]) -> None:
        if use == "destination":
            raise SettingError("type", _ONLY_A_SOURCE)
        settings = self.settings
        if settings.after is None:
            raise SettingError("after", "say what becomes of a delivered mail: delete or {move_to: FOLDER}.")
        if settings.after == "delete" and (settings.exclude or "*" not in (settings.match or ["*"])):
            key = "exclude" if settings.exclude else "match"
            raise SettingError(
                "after", f"this would delete the attachments that '{key}' leaves. Write {{move_to: FOLDER}}."
            )

    def why_not_shared(self, other: Self) -> str | None:
        mail = Selection(self.settings).common_mail(Selection(other.settings))
        return mail and (
            f"a mail such as '{mail[1]}' from {mail[0]}, and the first would take it away from the other. "
            "Give them different 'from' or 'subject' patterns, or make them one transfer with routes"
        )

    def holds(self, message: Message) -> bool:
        return self._mailbox.holds(message)

    async def receive(self, limit: int) -> Sequence[Message]:
        self.check_use("source")  # without `after`, the mail would be deleted
        return await self._mailbox.receive(limit)

    async def settle(self, message: Message, outcome: Outcome, reason: str = "") -> None:
        await self._mailbox.settle(message, outcome)

    async def peek(self, limit: int) -> Sequence[Message]:
        return await self._mailbox.peek(limit)

    async def send(self, message: Message) -> None:
        raise Unsupported(_ONLY_A_SOURCE)

    async def probe_sending(self) -> None:
        """`check --connect` asks this of a connection that lacks `after` and that no transfer uses."""
        await self.peek(0)

    async def peer_certificate(self) -> bytes | None:
        return await self._mailbox.peer_certificate()

    async def close(self) -> None:
        if "_mailbox" in vars(self):
            self._mailbox.close()

    @cached_property
    def _mailbox(self) -> "Mailbox":
        from ferrybus.endpoints.imap.mailbox import Mailbox

        return Mailbox(self.settings)
