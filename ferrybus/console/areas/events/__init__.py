"""The log: searching it, exporting it, and writing to it from other machines."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from ferrybus.bus import wire
from ferrybus.bus.event_types import EVENT_TYPES
from ferrybus.bus.events import Event, Level
from ferrybus.bus.filters import FilterError, event_fields
from ferrybus.bus.tail import last_position
from ferrybus.console.access.callers import MayRead, MaySendEvents
from ferrybus.console.areas.events import export
from ferrybus.console.areas.events.text_search import as_filter, search_for
from ferrybus.console.context import Console, NotFound, TeamConsole
from ferrybus.console.rendering import Json, page
from ferrybus.console.teams.posted import as_members
from ferrybus.foundation import clock
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.threads import in_thread

pages, api = APIRouter(), APIRouter()

_SEARCH_SECONDS = 0.15
_SHOWN = 100
_READY_FILTERS = {
    "Errors": 'EntryType = "Error"',
    "Warnings and errors": "ErrorLevel >= 1",
    "Deliveries": 'Type = "file.delivered"',
    "Routines": 'Type.StartsWith("routine.")',
    "From your programs": 'Type = "log.message"',
    "The last hour": "TimeGenerated >= DateTime.Now.AddHours(-1)",
}

FilterText = Annotated[str, Query(description="In the filter language. An empty one takes everything.")]
Position = Annotated[int | None, Query(ge=0, lt=2**62)]


@dataclass(frozen=True)
class LoggedEvent:
    position: int
    id: str
    time: str
    type: str
    level: Level
    source: str
    message: str
    headers: dict[str, str]
    data: dict[str, Any]
    stream: str | None


@dataclass(frozen=True)
class EventList:
    events: list[LoggedEvent]
    complete: Annotated[bool, Field(description="If false, more may match, even if `events` is empty.")]
    reached: Annotated[
        int, Field(description="To go on, give this as `before`, or as `after` if you gave that.")
    ]
    reached_time: str | None


class PostedEvent(BaseModel):
    """For the description only: `wire` does the checking."""

    message: str
    level: Level = "info"
    source: str = Field("", description="By default the token's name.")
    headers: dict[str, str | float] = {}
    event_id: int = Field(0, description="Your own number for this kind of event.")
    id: str = Field("", description="A UUID. An event whose id is in the log already is dropped.")
    time: str = Field("", description="ISO 8601 with an offset. By default now.")


class Accepted(BaseModel):
    accepted: int
    ids: list[str]


async def background(console: Console) -> None:
    await console.event_index.keep_up()


async def _search(
    console: Console, filter: str, before: int | None, after: int | None, limit: int
) -> EventList:
    found = await console.search(filter).some(
        limit, after=after or 0, before=before, backwards=after is None, seconds=_SEARCH_SECONDS
    )
    # For a member, the next event may be a long search away.
    near = found.reached + _SHOWN if console.visibility else None
    there = await console.log.read(after=found.reached - 1, before=near, limit=1)
    return EventList(
        [LoggedEvent(**each.as_json()) for each in found.events],
        found.is_last,
        found.reached,
        clock.timestamp(there[0].time) if there else None,
    )


async def _event(console: Console, position: int) -> Event:
    for event in await console.log.read(after=position - 1, before=position + 1):
        return event
    raise NotFound(f"The log has no event {position}. Old events are cleaned away.")


# These two answer with Json themselves, because pydantic cannot write every name that is not UTF-8.
@api.get("/events", response_model=EventList)
async def list_events(
    console: TeamConsole,
    caller: MayRead,
    filter: FilterText = "",
    before: Position = None,
    after: Position = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = _SHOWN,
) -> Response:
    """Newest first, or with `after` oldest first. One request searches only briefly: go on until `complete`."""
    found = await _search(console, filter, before, after, limit)
    return Json(vars(found) | {"events": list(map(vars, found.events))})


@api.get("/events/export", response_class=StreamingResponse)
async def export_events(
    console: TeamConsole, caller: MayRead, filter: FilterText = "", format: Literal["jsonl", "csv"] = "jsonl"
) -> Response:
    """All matching events, oldest first."""
    search, chosen = console.search(filter), export.FORMATS[format]

    async def chunks() -> AsyncIterator[bytes]:
        yield chosen.start
        async for step in search.steps():
            yield await in_thread(partial(chosen.encode, step.events))

    headers = {"Content-Disposition": f'attachment; filename="events-{clock.now():%Y%m%d-%H%M%S}.{format}"'}
    return StreamingResponse(chunks(), media_type=chosen.media_type, headers=headers)


@api.get("/events/{position}", response_model=LoggedEvent)
async def get_event(
    console: TeamConsole, caller: MayRead, position: Annotated[int, Path(ge=0, lt=2**62)]
) -> Response:
    return Json((await _event(console, position)).as_json())


_ONE = PostedEvent.model_json_schema()
_BODIES = {
    "application/json": {"schema": {"oneOf": [_ONE, {"type": "array", "items": _ONE}]}},
    "application/x-ndjson": {"schema": {"type": "string"}},
}


@api.post("/events", openapi_extra={"requestBody": {"required": True, "content": _BODIES}})
async def send_events(request: Request, console: TeamConsole, caller: MaySendEvents) -> Accepted:
    """Takes one event, a list or JSON Lines, and answers once all are durable. A bad one refuses them all."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > wire.MAX_MESSAGE_BYTES:
            raise HTTPException(413, f"The limit is {wire.MAX_MESSAGE_BYTES:,} bytes. Send fewer at a time.")
    try:
        events = await in_thread(partial(wire.decode_posted, bytes(body), caller.name))
        if console.visibility:
            events = await in_thread(partial(as_members, events, console.visibility))
    except wire.BadEvent as error:
        raise UsageError(f"Nothing was taken: {error}") from None
    await console.log.append(events)
    return Accepted(accepted=len(events), ids=[each.id for each in events])


@pages.get("/events")
async def events_page(
    request: Request,
    console: TeamConsole,
    caller: MayRead,
    filter: FilterText = "",
    before: Position = None,
    after: Position = None,
) -> Response:
    typed, filter = filter, as_filter(filter)
    head, found, mistake = await last_position(console.log), None, None
    try:
        found = await _search(console, filter, head + 1 if before is None else before, after, _SHOWN)
    except FilterError as error:
        mistake = error
    values = {
        "typed": typed,
        "filter": filter,
        "as_text": search_for(typed),
        "before": before,
        "after": after,
        "head": head,
        "ready": _READY_FILTERS,
        "most": _SHOWN,
    }
    return page(request, "events/list.html", 400 if mistake else 200, found=found, mistake=mistake, **values)


@pages.get("/events/syntax")
async def syntax_page(request: Request, console: TeamConsole, caller: MayRead) -> Response:
    return page(request, "events/syntax.html", types=EVENT_TYPES)


@pages.get("/events/{position}")
async def event_page(
    request: Request, console: TeamConsole, caller: MayRead, position: Annotated[int, Path(ge=0, lt=2**62)]
) -> Response:
    event = await _event(console, position)
    return page(
        request,
        "events/event.html",
        event=event,
        kind=EVENT_TYPES.get(event.type),
        number=event_fields(event)["event_id"],
        own_headers={} if event.type in wire.OUTSIDE_TYPES else event.headers,
        data=export.readable(event.data, indent=2),
    )
