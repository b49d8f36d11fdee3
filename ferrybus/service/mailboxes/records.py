"""What mailboxes write to the log."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ferrybus.bus.events import Event, Level
from ferrybus.bus.store import LogStore
from ferrybus.foundation.names import name_of
from ferrybus.foundation.text import printable

_TROUBLES = "mailbox/trouble/"


class Visitor(NamedTuple):
    account: str
    address: str
    protocol: str  # SFTP or HTTPS

    def __str__(self) -> str:
        return f"{self.account} over {self.protocol} from {self.address}"


class Trouble(NamedTuple):
    subject: str  # an account, or `sftp` or `https`
    kind: str


def file_event(
    type: str, account: str, local: str, message: str, data: Mapping[str, Any], level: Level = "info"
) -> Event:
    name = name_of(local)
    return Event(
        type=type,
        level=level,
        message=printable(f"{name}: {message}"),
        headers={"mailbox": account, "file": name},
        data={"name": name, "source_name": name, "path": local, **data},
    )


def upload_stream(upload_id: str) -> str:
    """It holds the one event of that upload, by which the next start finds it."""
    return f"mailbox/upload/{upload_id}"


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
