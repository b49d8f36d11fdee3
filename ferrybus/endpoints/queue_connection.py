"""A queue in use. The messages that it holds look like files, so that one protocol serves both shapes."""

from collections.abc import AsyncGenerator, Sequence
from typing import Any, Self
from urllib.parse import quote

from ferrybus.endpoints.base import Entry
from ferrybus.endpoints.errors import Missing
from ferrybus.endpoints.queue import Message, NotYet, Outcome, QueueEndpoint
from ferrybus.endpoints.sending_connection import AsFolder, SendingConnection


class QueueConnection(SendingConnection):
    """A path that is not found is not known to be gone: the broker may hand its message out again."""

    def __init__(self, queue: QueueEndpoint, type: str, name: str = "") -> None:
        self.queue = queue
        self.held: dict[str, Message] = {}  # by path
        self.given_back: set[str] = set()  # the paths of messages that were let go only to save memory
        self.overflowed = False  # some were, on the last way through the queue. They come again at once.
        super().__init__(queue, type, name, _HeldMessages(queue, self.held))

    async def start_over(self, fresh: Self) -> None:
        self.queue, self.held = fresh.queue, fresh.held
        await super().start_over(fresh)

    def record(self) -> dict[str, Any]:
        return super().record() | {"queue": True}

    def show(self, path: str) -> str:
        origin = path in self.held and self.held[path].origin
        return f"{self.address} ({origin})" if origin else super().show(path)

    async def receive(self, limit: int) -> dict[str, Message]:
        with self._doing("receive from", self.address):
            received = {path_of(message): message for message in await self.queue.receive(limit)}
        for path in [path for path, each in self.held.items() if not self.queue.holds(each)]:
            del self.held[path]
        self.held.update(received)
        return received

    async def settle(self, path: str, outcome: Outcome, reason: str = "") -> bool:
        """False if the message is not ours to settle just now."""
        if path not in self.held:
            return False
        try:
            with self._doing(outcome.replace("_", "-"), f"the message {self.held[path].name}"):
                await self.queue.settle(self.held[path], outcome, reason)
        except NotYet:
            return False
        except Missing:
            self.held.pop(path, None)
            return False
        self.held.pop(path, None)
        return True

    def left_over(self) -> dict[str, Message]:
        """The held messages that came in one piece with others which have left."""
        ids = {each.id for each in self.held.values()}
        return {path: each for path, each in self.held.items() if not ids.issuperset(each.sent_with)}

    async def give_back(self) -> None:
        for path in list(self.held):
            await self.settle(path, "abandon")
            self.given_back.add(path)

    async def send(self, message: Message) -> None:
        with self._doing("send to", self.address):
            await self.queue.send(message)

    async def browse(self, limit: int) -> Sequence[Message]:
        with self._doing("look into", self.address):
            return await self.queue.peek(limit)


def path_of(message: Message) -> str:
    return quote(message.id, safe="")


def entry_of(message: Message) -> Entry:
    return Entry(path_of(message), len(message.body), message.enqueued_ns, identity=message.id)


class _HeldMessages(AsFolder):
    def __init__(self, queue: QueueEndpoint, held: dict[str, Message]) -> None:
        super().__init__(queue)
        self._held = held

    async def close(self) -> None:
        self._held.clear()
        await super().close()

    async def list(self, folder: str) -> Sequence[Entry]:
        return [entry_of(message) for message in self._held.values()]

    async def stat(self, path: str) -> Entry:
        return entry_of(self._message(path))

    async def read(
        self, path: str, *, offset: int = 0, size: int | None = None
    ) -> AsyncGenerator[bytes, None]:
        yield self._message(path).body[offset:]

    def _message(self, path: str) -> Message:
        if path not in self._held:
            raise Missing("the message is not at hand")
        return self._held[path]
