"""Connections: the endpoint systems, the transfers between them, and their health."""

from collections import Counter
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from ferrybus.console.access.callers import MayRead
from ferrybus.console.areas.pauses import list_groups
from ferrybus.console.areas.routines.routes import faults_by_route
from ferrybus.console.context import TeamConsole
from ferrybus.console.rendering import page
from ferrybus.console.system_map import HEALTHS, Arrow, Place, draw, worst
from ferrybus.console.systems import End, label_of, without_secrets
from ferrybus.console.view import Progress
from ferrybus.endpoints.closures import Closure
from ferrybus.foundation.text import count
from ferrybus.log_addins.transfer_view.reading import Row, Search, View
from ferrybus.routines.controls import pauses
from ferrybus.service.pausing import closures_in_force

pages, api = APIRouter(), APIRouter()
_ROWS = 50
Words = Annotated[
    str, Query(max_length=300, description="A system's, group's or transfer's name, or a part of one.")
]


class SystemHealth(BaseModel):
    name: str
    type: str
    address: str
    health: str
    transfers: int
    picked_up: int = 0
    delivered: int = 0
    failures: int = 0
    last_success: datetime | None = None
    last_failure: datetime | None = None
    last_error: str | None = None
    closure: str | None = None  # why nothing logs in to it now
    closed_until: datetime | None = None
    paused: bool | None = None  # None if it has no name, and so cannot be paused


class Route(BaseModel):
    """One for each transfer, or for each of its `routes`."""

    transfer: str
    route: str | None
    source: str
    destination: str
    health: str
    reply_from: str | None = None  # the transfer that fetches its replies


class Connections(BaseModel):
    systems: list[SystemHealth]
    groups: dict[str, list[str]]
    routes: list[Route]
    view: Progress


@api.get("/connections")
async def list_connections(console: TeamConsole, caller: MayRead, name: Words = "") -> Connections:
    """Worst first. A health is failing, paused, closed, working or unused. An open system's is its last contact's."""
    config, words = console.config, name.strip().casefold()
    landscape, paused = await console.landscapes.of(config), await pauses(console.log)

    closures, paused_systems = (
        await closures_in_force(config, console.log),
        await pauses(console.log, "connection"),
    )

    def read(view: View) -> tuple[list[Row], set[str]]:
        known_as = {
            name: {name, each.id} for name, each in config.transfers.items()
        }  # its id is its first name
        have_worked = {name for name, names in known_as.items() if any(map(view.has_delivered, names))}
        return view.connections(Search(limit=-1)), have_worked

    (rows, have_worked), progress = await console.view.ask(read, (list[Row](), set[str]()))
    used = {without_secrets(row["name"]): row for row in rows}
    faults = await faults_by_route(console)
    routes, groups = [], dict[str, list[str]]()
    uses, shown = Counter[str](), set[str]()
    named = (end.name for end in landscape.ends)
    is_whole_name = words in {
        label_of(each).casefold() for each in (*landscape.systems, *landscape.flows, *named)
    }

    def fits(name: str) -> bool:
        label = label_of(name).casefold()
        return words == label if is_whole_name else words in label

    def matching(transfer: str, end: End) -> list[str]:
        return [each for each in end.members if fits(transfer) or fits(end.name) or fits(each)]

    for transfer, flow in landscape.flows.items():
        source, at_fault = flow.source, faults.get(config.transfers[transfer].id, Counter())
        uses.update({each for end in (source, *flow.destinations.values()) for each in end.members})
        otherwise = "paused" if transfer in paused else "working" if transfer in have_worked else "unused"
        fetchers = {each.route.name: reply.fetcher for each, reply in config.transfers[transfer].replies}
        for route, destination in flow.destinations.items():
            is_failing = at_fault[""] or at_fault[route] if route else at_fault.total()
            if found := [*matching(transfer, source), *matching(transfer, destination)]:
                shown.update(found)
                shut = (
                    closures.get(name)
                    for end in (source, destination)
                    if not end.is_group
                    for name in end.members
                )
                closure = next(filter(None, shut), None)
                health = "failing" if is_failing else _health_of(closure) if closure else otherwise
                ends = {"source": source.name, "destination": destination.name}
                routes.append(
                    Route(
                        transfer=transfer,
                        route=route or None,
                        health=health,
                        reply_from=fetchers.get(route),
                        **ends,
                    )
                )
                groups |= {end.name: list(end.members) for end in (source, destination) if end.is_group}
    systems = []
    for each in landscape.systems.values():
        if each.name in shown or fits(each.name):
            row = used.get(each.name, {})
            health, closure = row.get("state", "unused"), closures.get(each.name)
            if closure:
                health, row = (
                    _health_of(closure),
                    row | {"closure": closure.why, "closed_until": closure.until},
                )
            if each.name in config.connections and config.connections[each.name] is not config.home.content:
                row = row | {"paused": each.name in paused_systems}
            systems.append(
                SystemHealth.model_validate(
                    row | vars(each) | {"health": health, "transfers": uses[each.name]}
                )
            )
    systems.sort(key=lambda each: (HEALTHS.index(each.health), each.name))
    routes.sort(key=lambda each: (HEALTHS.index(each.health), each.transfer))
    return Connections(systems=systems, groups=groups, routes=routes, view=progress)


@pages.get("/connections")
async def connections_page(
    request: Request,
    console: TeamConsole,
    caller: MayRead,
    name: Words = "",
    start: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    whole = await list_connections(console, caller)
    found = await list_connections(console, caller, name) if name.strip() else whole
    places = _places(whole)
    links = [
        Arrow(places[each.source], places[each.destination], each.transfer, each.health, each.route or "")
        for each in found.routes
    ]
    values: dict[str, object] = {"name": name, "start": start, "rows": _ROWS, "label_of": label_of}
    values["pausable"] = await list_groups(console, caller)
    return page(request, "connections.html", found=found, drawing=draw(links), **values)


def _health_of(closure: Closure) -> str:
    return "paused" if closure.is_pause else "closed"


def _places(whole: Connections) -> dict[str, Place]:
    places = {each.name: Place(each.name, each.type, each.health) for each in whole.systems}
    for group, members in whole.groups.items():
        healths = [places[each].health for each in members]
        failing = healths.count("failing")
        note = f"{failing:,} of {len(members):,} failing" if failing else count(len(members), "member")
        places[group] = Place(group, note, worst(healths))
    return places
