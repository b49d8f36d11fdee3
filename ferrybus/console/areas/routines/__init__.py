"""Routines, among them each transfer and the housekeeping: how they stand, how they ran, and their controls."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import BaseModel, Field

from ferrybus.console.access.callers import MayOperate, MayRead
from ferrybus.console.areas.pauses import Outcome, Pause, pause_named
from ferrybus.console.areas.routines import standing
from ferrybus.console.areas.routines.drawing import draw
from ferrybus.console.context import Console, NotFound, TeamConsole
from ferrybus.console.rendering import page
from ferrybus.console.systems import label_of
from ferrybus.foundation.errors import FerrybusError, suggest
from ferrybus.routines import cancelling, controls, history, records
from ferrybus.routines.definition import Routine
from ferrybus.routines.names import present_name
from ferrybus.service import pausing
from ferrybus.service.cluster.node_reports import list_nodes

pages, api = APIRouter(), APIRouter()

_MOST_QUEUED = 20
_CANCEL_SECONDS = 3.0


class Queued(Outcome):
    run_id: str


class Cancelled(Outcome):
    ended: bool


class Cancel(BaseModel):
    run_id: str | None = Field(
        None, max_length=64, description="By default every run that is open or queued."
    )


def _routine(console: Console, name: str) -> Routine:
    routines = console.config.routines
    if name not in routines:
        raise NotFound(f"There is no routine or transfer '{name[:200]}'. {suggest(name[:200], routines)}")
    return routines[name]


@api.get("/routines")
async def list_routines(
    console: TeamConsole,
    caller: MayRead,
    name: Annotated[str, Query(max_length=200, description="A part of the name, description or owner.")] = "",
    start: Annotated[int, Query(ge=0)] = 0,
) -> standing.RoutineList:
    """A hundred at a time, with those that have failed, are paused or are at work first."""
    return await standing.listing(console, name, start)


@api.get("/routines/{name}")
async def get_routine(
    console: TeamConsole,
    caller: MayRead,
    name: str,
    before: Annotated[int | None, Query(ge=0, lt=2**63, description="For `older` runs.")] = None,
) -> standing.RoutineDetails:
    """A former name, as in an old mail's link, gives the routine that has been renamed."""
    if name not in console.config.routines:
        name = await present_name(console.log, name)
    return await standing.details(console, _routine(console, name), before)


@api.get("/routines/{name}/runs/{run_id}")
async def get_run(console: TeamConsole, caller: MayRead, name: str, run_id: str) -> history.RunStory:
    if story := await history.story_of(console.log, name, run_id):
        return story
    raise NotFound(
        "The log has no such run. Old ones are cleaned away, and a transfer's scheduled runs are kept as batches."
    )


@api.post("/routines/{name}/run")
async def run_now(console: TeamConsole, caller: MayOperate, name: str) -> Queued:
    """Queues a run, which starts once the one before it has ended."""
    _routine(console, name)
    console.config.require_enabled(name)
    if pause := await controls.paused(console.log, name):
        raise FerrybusError(f"{pause.message}. Resume it first.")
    if len(await records.open_runs(console.log, name)) >= _MOST_QUEUED:
        raise FerrybusError(
            f"{name} has {_MOST_QUEUED} runs waiting already. Let them finish, or cancel them."
        )
    run_id, message = await controls.queue(console.log, name, caller.name), f"A run of {name} is queued."
    if not any(node.is_alive and "scheduler" in node.roles for node in await list_nodes(console.log)):
        message += " It waits for a node with the role 'scheduler'."
    return Queued(message=message, run_id=run_id)


@api.post("/routines/{name}/cancel")
async def cancel(
    console: TeamConsole, caller: MayOperate, name: str, body: Cancel | None = None
) -> Cancelled:
    """The request stands even if the run has not `ended` when this answers."""
    log, run_id = console.log, body and body.run_id
    runs = [each for each in await cancelling.find_runs(log, name, name) if run_id in (None, each.id)]
    if not runs:
        _routine(console, name)
    if not run_id and name in console.config.continuous and not await controls.paused(log, name):
        raise FerrybusError(f"{name} is continuous, so the service would go on with it. Pause it instead.")
    if not runs:
        raise FerrybusError("That run is not under way." if run_id else f"{name} is not running.")
    ended = await cancelling.cancel(log, runs, caller.name, _CANCEL_SECONDS)
    return Cancelled(message="The run has ended." if ended else "It is asked to stop.", ended=ended)


@api.post("/routines/{name}/pause")
async def pause(console: TeamConsole, caller: MayOperate, name: str, body: Pause | None = None) -> Outcome:
    """No new run starts. One that is under way goes on."""
    _routine(console, name)
    return await pause_named(console, caller, name, "routine", body)


@api.post("/routines/{name}/resume")
async def resume(console: TeamConsole, caller: MayOperate, name: str) -> Outcome:
    if events := await pausing.resume(console.log, pausing.Target("routine", [name]), caller.name):
        return Outcome(message=events[0].message)
    return Outcome(message=f"{_routine(console, name).name} was not paused.")


@pages.get("/routines")
async def routines_page(
    request: Request, caller: MayRead, found: Annotated[standing.RoutineList, Depends(list_routines)]
) -> Response:
    return page(request, "routines/list.html", found=found)


@pages.get("/routines/{name}")
async def routine_page(
    request: Request, caller: MayRead, found: Annotated[standing.RoutineDetails, Depends(get_routine)]
) -> Response:
    return page(request, "routines/routine.html", found=found, graph=draw(found.tasks), label_of=label_of)


@pages.get("/routines/{name}/runs/{run_id}")
async def run_page(
    request: Request, caller: MayRead, run: Annotated[history.RunStory, Depends(get_run)]
) -> Response:
    return page(request, "routines/run.html", run=run, graph=draw(run.tasks), most=history.MOST_MESSAGES)
