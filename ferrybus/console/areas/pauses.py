"""Pausing and resuming connections and groups."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

from ferrybus.bus.events import Event
from ferrybus.console.access.callers import Caller, MayOperate, MayRead
from ferrybus.console.context import Console, NotFound, TeamConsole
from ferrybus.foundation.text import count
from ferrybus.routines import controls
from ferrybus.service import pausing
from ferrybus.transfer.pauses import as_closure

pages, api = APIRouter(), APIRouter()


class Outcome(BaseModel):
    message: str


class Pause(BaseModel):
    reason: str = Field("", max_length=500)
    until: str | None = Field(
        None,
        max_length=100,
        description="Such as 2h, 18:30 or 2027-03-28T06:30+02:00. Without an offset, it is in the server's zone.",
    )


class Group(BaseModel):
    name: str
    of: Literal["connections", "transfers"]
    members: list[str]
    paused: bool


@api.get("/groups")
async def list_groups(console: TeamConsole, caller: MayRead) -> list[Group]:
    """Those under `groups`, and those that transfers and routines name in `group`."""
    paused = {
        (kind, each.data.get("group"))
        for kind in controls.KINDS
        for each in await controls.open_pauses(console.log, kind=kind)
        if not as_closure(each).is_over
    }
    return [
        Group(
            name=each.group,
            of="connections" if each.kind == "connection" else "transfers",
            members=list(each.names),
            paused=(each.kind, each.group) in paused,
        )
        for each in pausing.Pausable.of(console.config).all_groups
    ]


@api.post("/connections/{name}/pause")
async def pause_connection(
    console: TeamConsole, caller: MayOperate, name: str, body: Pause | None = None
) -> Outcome:
    """Nothing logs in to it, and files wait. It may be a group of connections."""
    return await pause_named(console, caller, name, "connection", body)


@api.post("/connections/{name}/resume")
async def resume_connection(console: TeamConsole, caller: MayOperate, name: str) -> Outcome:
    return await _resume(console, caller, name, "connection")


@api.post("/groups/{name:path}/pause")
async def pause_group(
    console: TeamConsole, caller: MayOperate, name: str, body: Pause | None = None
) -> Outcome:
    """Each of its transfers and routines, or else each of its connections."""
    return await pause_named(console, caller, name, "group", body)


@api.post("/groups/{name:path}/resume")
async def resume_group(console: TeamConsole, caller: MayOperate, name: str) -> Outcome:
    """A member that is also paused by itself stays so."""
    return await _resume(console, caller, name, "group")


async def pause_named(
    console: Console, caller: Caller, name: str, sought: pausing.Sought, body: Pause | None
) -> Outcome:
    body, target = body or Pause(reason="", until=None), _find(console, name, sought)
    return _told(await pausing.pause(console.log, target, caller.name, body.reason, body.until or None))


async def _resume(console: Console, caller: Caller, name: str, sought: pausing.Sought) -> Outcome:
    events = await pausing.resume(console.log, _find(console, name, sought), caller.name)
    return _told(events) if events else Outcome(message=f"{name} was not paused.")


def _find(console: Console, name: str, sought: pausing.Sought) -> pausing.Target:
    try:
        return pausing.Pausable.of(console.config).find(name, sought)
    except pausing.UnknownName as error:
        raise NotFound(str(error)) from None


def _told(events: list[Event]) -> Outcome:
    first, *more = dict.fromkeys(each.message for each in events)
    return Outcome(message=f"{first}. The same goes for {count(len(more), 'other')}." if more else first)
