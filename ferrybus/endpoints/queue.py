"""The contract of a queue endpoint. A message is a small file with headers."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

from ferrybus.endpoints.errors import EndpointError
from ferrybus.endpoints.sending import Outgoing, SendingEndpoint

Outcome = Literal["complete", "abandon", "dead_letter"]


class NotYet(EndpointError):
    """The message cannot leave the queue at present, and is still held."""


@dataclass(frozen=True)
class Message:
    """What a queue carries, in either direction."""

    id: str
    """When sending, the id by which the broker can drop a repeat.

    When received, what the broker calls this one enqueuing: the same on each redelivery, and never the same
    for another message, whatever id its sender gave it.
    """
    name: str
    """The file name. For a received message without one, the endpoint makes one up that never varies.

    A received name is the sender's text, and may be no safe name at all.
    """
    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)
    session: str | None = None
    """Messages of one session are received, and delivered, in order."""
    enqueued_ns: int | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """What else must go along if the message is relayed, as JSON. A sender ignores the keys that it does not know."""
    origin: str = ""
    """Where a received message came from, in words for the file's story. Default: its id."""
    refusal: str = ""
    """Why a received message cannot be delivered. It then fails, with these words."""
    sent_with: Sequence[str] = ()
    """The ids of all that came in one piece with it, as a mail's attachments do. They leave the queue together."""


class QueueEndpoint(SendingEndpoint):
    """One queue, topic or subscription, which `address` names.

    Methods are called concurrently, connect when needed, and raise the classes of `ferrybus.endpoints.errors`.
    """

    called = "a queue"
    unit = "message"
    repeat_setting = "duplicate_window"

    assumption: ClassVar[str] = "nobody else reads the queue"
    """Completes "provided that ...", in the guarantee that `check` states."""

    if_absent: ClassVar[str] = "the queue no longer offers it. Look in the dead-letter queue"
    """Completes "not sent: ...", for a failed message that has not come again."""

    counts_deliveries: ClassVar[bool] = True
    """False if abandoning a message costs nothing, and the messages behind it come before it comes again."""

    @property
    def dead_letters(self) -> str:
        """Where a dead-lettered message goes."""
        return "the dead-letter queue"

    @property
    def poll_every(self) -> float:
        """Seconds from one `receive` that finds nothing to the next, in a continuous transfer."""
        return 0.25

    def why_not_shared(self, other: Self) -> str | None:
        """Completes "they would both take ...", for two sources at one address. None if they would not."""
        return "the same messages. Make them one transfer with routes"

    def holds(self, message: Message) -> bool:
        """False once it is known to have lost a message that it received."""
        return True

    @property
    @abstractmethod
    def largest_body(self) -> int:
        """Bytes. A larger file is refused before it is read into memory."""

    def check_use(self, use: Literal["source", "destination"]) -> None:
        """Raise SettingError if it cannot be that, as a topic without a subscription cannot be a source."""

    def with_headers(self, message: Message, headers: Mapping[str, str]) -> Message:
        """The message to send. These replace its headers of the same names, and all that `metadata` says of those."""
        return replace(message, headers={**message.headers, **headers})

    async def submit(self, outgoing: Outgoing) -> None:
        body = b"".join([chunk async for chunk in outgoing.chunks()])
        message = Message(
            outgoing.id, outgoing.name, body, outgoing.headers, outgoing.session, metadata=outgoing.metadata
        )
        await self.send(self.with_headers(message, outgoing.fields))

    @abstractmethod
    async def receive(self, limit: int) -> Sequence[Message]:
        """Lock up to `limit` messages, and keep each locked, however long the work takes, until it is settled.

        Returns an empty list soon after the queue is found empty, and never waits without a bound. Fewer than
        `limit` does not mean that it is empty. It does not return a message that it still holds. While it holds
        one of a session, it returns no more of that session. `close` abandons what is held.
        """

    @abstractmethod
    async def settle(self, message: Message, outcome: Outcome, reason: str = "") -> None:
        """Whatever comes of it, the message is no longer held. An abandoned one may come again at once.

        Raises Missing if the lock has been lost. Then the broker hands the message out again, unless the lock
        went with this very settlement and its answer was lost. Raises NotYet, and goes on holding the message,
        while others that were `sent_with` it are unsettled. It is settled again once one of those has left.
        """

    @abstractmethod
    async def send(self, message: Message) -> None:
        """Return once the broker has stored it. Never sends twice: an unknown outcome raises Passing."""

    @abstractmethod
    async def peek(self, limit: int) -> Sequence[Message]:
        """Up to `limit` of the first messages, without locking them or counting a delivery."""
