"""Mail that has yet to go. Each is a stream `mail/ID`, open until every recipient has it or someone drops it.

Its bytes lie in the content store, so that events stay small. To queue a mail, commit the event from `prepare`
together with whatever made it necessary.

A notice for a chat is a mail with a `channel`, one for each. Each channel has its own lease and its own outage, like
the mail server, so that none waits for another.
"""

import asyncio
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import asdict, dataclass, field, replace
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
from ferrybus.monitor.notices import Notice

_OUTAGES = "outbox/health"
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
    channel: str = ""  # of a notice; empty for the mail server
    all_channels: list[str] = field(default_factory=list)  # that were given a copy of that notice
    is_for_transfer_owner: bool = False  # then it is not for its monitor's `to`
    stands_for: int = 1  # notices; if more, it is their summary
    lines: list[str] = field(default_factory=list)  # of a summary: the subjects, latest first

    @property
    def noun(self) -> str:
        return "notice" if self.channel else "mail"

    @property
    def pending(self) -> list[str]:
        return [each for each in self.to if each not in self.accepted and each not in self.refused]

    @property
    def holder(self) -> str:
        return holder_of(self.owner, self.id)

    def event(self, type: str, message: str, level: Level = "info", *, closes: bool = False) -> Event:
        return Event(
            type=type,
            message=printable(f"{self.noun} {self.id} {message}"),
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
    channel: str = ""


def lease_of(channel: str) -> str:
    return f"outbox/{channel}" if channel else "outbox"


def outage_stream(channel: str) -> str:
    """It is open while the mail server, or that channel, cannot be used at all."""
    return f"{_OUTAGES}/{channel}" if channel else _OUTAGES


def holder_of(owner: str, id: str = "") -> str:
    return f"{_STREAMS}{owner}/{id}"


async def store(content: ContentStore, holder: str, data: bytes) -> str:
    async def chunks() -> AsyncIterator[bytes]:
        yield data

    return await content.put(holder, chunks())


async def fetch(content: ContentStore, holder: str, sha256: str) -> bytes:
    return b"".join([chunk async for chunk in content.read(holder, sha256)])


async def prepare(
    content: ContentStore,
    owner: str,
    draft: Draft,
    sender: str,
    to: Sequence[str],
    *,
    is_for_transfer_owner: bool = False,
) -> Event:
    id, now = new_event_id(), clock.now()
    message_id = f"<{id}@{split_mailbox(sender)[1].rpartition('@')[2]}>"
    composed = await in_thread(lambda: compose(draft, message_id, now))
    mail = Mail(id, owner, draft.subject, message_id, "", now.timestamp(), list(to))
    return await _queued(content, replace(mail, is_for_transfer_owner=is_for_transfer_owner), composed)


async def prepare_notices(
    content: ContentStore, owner: str, notice: Notice, channels: list[str]
) -> list[Event]:
    mail = Mail("", owner, notice.subject, "", "", clock.now().timestamp(), [], all_channels=channels)
    copies = (replace(mail, id=new_event_id(), to=[each], channel=each) for each in channels)
    return [await _queued(content, each, notice.as_bytes()) for each in copies]


async def _queued(content: ContentStore, mail: Mail, data: bytes) -> Event:
    mail.id = mail.id[-12:]  # for people to type
    mail.sha256 = await store(content, mail.holder, data)
    return mail.event("mail.queued", f"is queued: {mail.subject}")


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


async def outages(log: LogStore) -> dict[str, Outage]:
    """By channel. That of the mail server is under the empty name."""
    found = [Outage(**events[0].data) async for _, events in log.all_open_streams(_OUTAGES)]
    return {each.channel: each for each in found}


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
