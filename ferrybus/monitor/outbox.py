"""Mail that has yet to go. Each is a stream `mail/ID`, open until every recipient has it or someone drops it.

Its bytes lie in the content store, so that events stay small. To queue a mail, commit the event from `prepare`
together with whatever made it necessary.
"""

import asyncio
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import asdict, dataclass, field
from datetime import datetime

from ferrybus.bus.content import ContentStore
from ferrybus.bus.events import Event, Level, new_event_id
from ferrybus.bus.store import Lease, LeaseHeld, LogStore
from ferrybus.bus.writer import exclusive_writer
from ferrybus.foundation import clock
from ferrybus.foundation.mail_addresses import split_mailbox
from ferrybus.foundation.text import printable
from ferrybus.foundation.threads import in_thread
from ferrybus.monitor.message import Draft, compose

LEASE = "outbox"
OUTAGE = "outbox/health"  # open while the server cannot be used at all
SENT = "mail-sent/"  # marks, by owner: when the server last took a mail
_STREAMS = "mail/"


@dataclass
class Mail:
    id: str
    owner: str  # such as `monitor/errors`
    subject: str
    message_id: str
    sha256: str
    queued_at: float
    to: list[str]
    accepted: list[str] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)  # for good, each with the server's answer
    attempts: int = 0
    unanswered: int = 0  # those in which the server broke off or fell silent over the text
    error: str | None = None  # why the others must wait
    retry_at: float = 0

    @property
    def pending(self) -> list[str]:
        return [each for each in self.to if each not in self.accepted and each not in self.refused]

    @property
    def holder(self) -> str:
        return holder_of(self.owner, self.id)

    def event(self, type: str, message: str, level: Level = "info", *, closes: bool = False) -> Event:
        return Event(
            type=type,
            message=printable(f"mail {self.id} {message}"),
            level=level,
            headers={"mail": self.id},
            data=asdict(self),
            stream=_STREAMS + self.id,
            effect="close" if closes else "snapshot",
        )


@dataclass(frozen=True)
class Outage:
    error: str
    attempts: int
    retry_at: float


def holder_of(owner: str, id: str = "") -> str:
    return f"{_STREAMS}{owner}/{id}"


async def store(content: ContentStore, holder: str, data: bytes) -> str:
    async def chunks() -> AsyncIterator[bytes]:
        yield data

    return await content.put(holder, chunks())


async def fetch(content: ContentStore, holder: str, sha256: str) -> bytes:
    return b"".join([chunk async for chunk in content.read(holder, sha256)])


async def prepare(content: ContentStore, owner: str, draft: Draft, sender: str, to: Sequence[str]) -> Event:
    id, now = new_event_id(), clock.now()
    message_id = f"<{id}@{split_mailbox(sender)[1].rpartition('@')[2]}>"
    composed = await in_thread(lambda: compose(draft, message_id, now))
    id = id[-12:]  # for people to type
    sha256 = await store(content, holder_of(owner, id), composed)
    mail = Mail(id, owner, draft.subject, message_id, sha256, now.timestamp(), list(to))
    return mail.event("mail.queued", f"is queued: {draft.subject}")


async def sweep(
    log: LogStore, content: ContentStore, owner: str, lease: Lease, keep: Collection[str]
) -> None:
    """Remove what a kill has left of an owner's content. `lease` is the one under which it queues mail."""
    unused = set(await content.holders(holder_of(owner))) - set(keep)
    if unused and (unused := unused - {mail.id for mail in await waiting(log)}):
        await log.append([], lease=lease)  # to a superseded process, its successor's work would look unused
        for id in unused:
            await content.release(holder_of(owner, id))


async def waiting(log: LogStore) -> list[Mail]:
    """Oldest first."""
    mails = [Mail(**events[0].data) async for _, events in log.all_open_streams(_STREAMS)]
    return sorted(mails, key=lambda mail: mail.queued_at)


async def outage(log: LogStore) -> Outage | None:
    return next((Outage(**events[0].data) for events in (await log.open_streams(OUTAGE)).values()), None)


async def last_sent(log: LogStore, owner: str) -> datetime | None:
    if mark := await log.mark(SENT + owner):
        return datetime.fromisoformat(mark["time"])
    sent = await log.read(
        types=["mail.sent"], limit=100, from_end=True
    )  # a log of an earlier format has no mark
    return max((each.time for each in sent if each.data["owner"] == owner), default=None)


@asynccontextmanager
async def turn(log: LogStore, name: str, patience: float) -> AsyncIterator[Lease]:
    """Hold a lease that others take only briefly. Raises LeaseHeld after `patience` seconds."""
    deadline = asyncio.get_running_loop().time() + patience
    async with AsyncExitStack() as stack:
        while True:
            try:
                writer = await stack.enter_async_context(exclusive_writer(log, name))
                break
            except LeaseHeld:
                if asyncio.get_running_loop().time() >= deadline:
                    raise
                await asyncio.sleep(0.05)
        yield writer.lease
