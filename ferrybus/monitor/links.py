"""The console's page on which each kind of fault is settled."""

from urllib.parse import quote, urlencode

from ferrybus.bus.event_types import EXTERNAL_TYPE, FileEvent, ReplyEvent
from ferrybus.bus.events import Event
from ferrybus.bus.store import LogStore
from ferrybus.monitor.causes import file_of, part_of

SYSTEM_PAGE = "/system"
_ADDRESS = "console/address"  # a mark
_LISTED_AS = {
    ReplyEvent.REFUSED: "refused",
    ReplyEvent.OVERDUE: "overdue",
    ReplyEvent.UNCLEAR: "unclear",
    ReplyEvent.UNMATCHED: "unmatched",
    FileEvent.FAILED: "failed",
    "step.failed": "failed",
    FileEvent.HELD: "held",
    FileEvent.IN_DOUBT: "in_doubt",
}


async def announce_console(log: LogStore, url: str) -> None:
    """For mail, which other processes write too, where no `console.url` is set."""
    await log.append([], marks={_ADDRESS: {"url": url}})


async def announced_console(log: LogStore) -> str:
    mark = await log.mark(_ADDRESS)
    return str(mark["url"]) if mark else ""


def file_page(id: str) -> str:
    return f"/transfers/files/{id}"


def files_page(transfer: str, state: str | None) -> str:
    return "/transfers/files?" + urlencode({"transfer": transfer} | ({"state": state} if state else {}))


def routine_page(name: str, run_id: str | None = None) -> str:
    return f"/routines/{quote(name)}" + (f"/runs/{run_id}" if run_id else "")


def part_page(kind: str, name: str) -> str:
    """A member of a source group, `transfer@member`, is on its transfer's page."""
    return routine_page(name.partition("@")[0]) if kind in ("transfer", "routine") else SYSTEM_PAGE


def event_page(event: Event, *, many_files: bool) -> str:
    """Empty for an entry of another system's log. With `many_files`, the event stands for others like it."""
    if file_of(event) and "pickup" in event.headers:
        if many_files:
            return files_page(event.headers["transfer"], _LISTED_AS.get(event.type))
        return file_page(event.headers["pickup"])
    if part := part_of(event):
        return part_page(part.kind, part.name)
    return "" if event.type == EXTERNAL_TYPE else f"/events/{event.position}"
