"""What mailboxes write to the log."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ferrybus.bus.event_types import MailboxEvent
from ferrybus.bus.events import Event
from ferrybus.bus.store import LogStore
from ferrybus.foundation.names import name_of
from ferrybus.foundation.text import byte_size, printable
from ferrybus.service.mailboxes.folders import Place

_TROUBLES, _UPLOADS = "mailbox/trouble/", "mailbox/upload/"

Record = Callable[[Event], Awaitable[None]]


class Visitor(NamedTuple):
    account: str
    address: str
    protocol: str  # SFTP or HTTPS

    def __str__(self) -> str:
        return f"{self.account} over {self.protocol} from {self.address}"


class Trouble(NamedTuple):
    subject: str  # an account, or `sftp` or `https`
    kind: str


def file_event(type: str, place: Place, visitor: Visitor, message: str, data: Mapping[str, Any]) -> Event:
    name, role = name_of(place.path), "sender" if place.side == "in" else "receiver"
    who = {role: visitor.account, "address": visitor.address, "protocol": visitor.protocol}
    return Event(
        type=type,
        level="warning" if type in (MailboxEvent.REMOVED, MailboxEvent.DISCARDED) else "info",
        message=printable(f"{name}: {message}"),
        headers={"mailbox": visitor.account, "file": name},
        data={"name": name, "source_name": name, "path": place.local, **who, **data},
    )


def uploaded(place: Place, visitor: Visitor, size: int, sha256: str) -> Event:
    message = f"{byte_size(size)} uploaded by {visitor}"
    return file_event(MailboxEvent.UPLOADED, place, visitor, message, {"size": size, "sha256": sha256})


def as_upload(event: Event, upload_id: str) -> Event:
    """In a stream of its own, by which the next start finds it from the draft's name."""
    return replace(event, stream=_UPLOADS + upload_id, effect="close")


async def retract(log: LogStore, upload_id: str) -> None:
    """If the log has this upload, though it never got its name."""
    for event in await log.read(stream=_UPLOADS + upload_id):
        message = printable(f"{event.data['name']}: not kept, as the upload could not be acknowledged")
        removed = Event(
            type=MailboxEvent.REMOVED,
            level="warning",
            message=message,
            headers=event.headers,
            data=event.data,
        )
        await log.append([replace(removed, id=f"{event.id}-removed")])


async def open_troubles(log: LogStore) -> list[Event]:
    return [events[0] async for _, events in log.all_open_streams(_TROUBLES)]


class TroubleReport:
    """Keeps the log's open troubles the same as those that there are, with an event only when one begins or ends."""

    def __init__(self, log: LogStore) -> None:
        self._log = log
        self._open: set[Trouble] | None = None

    async def update(self, troubles: Mapping[Trouble, str]) -> None:
        if self._open is None:
            found = await open_troubles(self._log)
            self._open = {Trouble(each.headers["mailbox"], each.data["kind"]) for each in found}
        before, self._open = self._open, None  # after a failed commit, only the log knows
        if changed := sorted(before ^ troubles.keys()):
            await self._log.append([_trouble_event(each, troubles.get(each)) for each in changed])
        self._open = set(troubles)


def _trouble_event(trouble: Trouble, error: str | None) -> Event:
    return Event(
        type="mailbox.failing" if error else "mailbox.recovered",
        level="error" if error else "info",
        message=printable(f"mailbox {trouble.subject}: {error or f'the trouble is over ({trouble.kind})'}"),
        headers={"mailbox": trouble.subject},
        data={"kind": trouble.kind} | ({"error": printable(error)} if error else {}),
        stream=f"{_TROUBLES}{trouble.subject}/{trouble.kind}",
        effect="snapshot" if error else "close",
    )
