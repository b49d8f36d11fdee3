"""Searching batches and files, a page at a time."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import Annotated, Any, Literal, Self

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field, field_validator, model_validator

from ferrybus.console.access.callers import MayRead
from ferrybus.console.areas.transfers.models import Batch, Batches, File, Files
from ferrybus.console.context import Console, NotFound, TeamConsole
from ferrybus.console.rendering import page
from ferrybus.console.systems import label_of, name_behind
from ferrybus.console.times import in_zone
from ferrybus.foundation import clock
from ferrybus.foundation.errors import UsageError, suggest
from ferrybus.log_addins.transfer_view.finding import FileSearch, find_files
from ferrybus.log_addins.transfer_view.reading import Row, Search
from ferrybus.log_addins.transfer_view.tables import STATES, state_named
from ferrybus.routines.names import all_names, present_name
from ferrybus.service.editing.former_names import connection_names

pages, api = APIRouter(), APIRouter()
_HOURS = {"hour": 1, "day": 24, "week": 7 * 24, "month": 30 * 24}
Text = Annotated[str | None, Field(max_length=1000)]


class BatchQuery(BaseModel):
    transfer: Text = None
    state: Text = None
    within: Literal["hour", "day", "week", "month"] | None = None
    since: datetime | None = Field(None, description="UTC, unless it has an offset.")
    until: datetime | None = None
    before: Text = Field(None, description="The `next` of the page before.")
    limit: int = Field(50, ge=1, le=500)

    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A form sends its empty fields too, and a pasted name brings spaces or quotes."""
        trimmed = {
            key: each.strip().strip('"') if isinstance(each, str) else each for key, each in given.items()
        }
        return {key: each for key, each in trimmed.items() if each != ""}

    @field_validator("state")
    @classmethod
    def _as_stored(cls, state: str | None) -> str | None:
        return state and state_named(state)

    @field_validator("since", "until")
    @classmethod
    def _in_range(cls, time: datetime | None) -> datetime | None:
        if time and not 1970 <= time.year < 9999:
            raise ValueError("write a year from 1970 on, with four digits")
        return time

    def typed_on_page(self) -> Self:
        """There a time without an offset is in the zone that the page names."""
        times = {"since": self.since, "until": self.until}
        return self.model_copy(update={key: time and in_zone(time) for key, time in times.items()})

    async def terms(self, console: Console, table: str) -> dict[str, Any]:
        """With one row more than is shown, which tells whether there is another page."""
        if self.state and self.state not in STATES[table]:
            raise UsageError(f"{table} have no state '{self.state}'. {suggest(self.state, STATES[table])}")
        lately = self.within and clock.now() - timedelta(hours=_HOURS[self.within])
        since, until = (each and each.replace(tzinfo=each.tzinfo or UTC) for each in (self.since, self.until))
        since = max(filter(None, [since, lately]), default=None)
        terms = self.model_dump(exclude={"within"}) | {
            "since": since,
            "until": until,
            "limit": self.limit + 1,
        }
        if self.transfer:
            name = await present_name(console.log, _as_configured(self.transfer, console.config.transfers))
            terms["transfer_aliases"] = await all_names(console.log, name)
        return terms


class NameQuery(BatchQuery):
    name: Text = Field(
        None, description="A part of a name or a path, a glob, a SHA-256, an id, or a value such as order=17."
    )
    partner: Text = Field(
        None, description="The source or a receiver: a connection's name, or else its address."
    )

    async def terms(self, console: Console, table: str) -> dict[str, Any]:
        terms, known = await super().terms(console, table), console.config.connections
        if self.partner:
            ends = (await console.landscapes.of(console.config)).ends
            groups = {end.name: end.members for end in ends if end.is_group}
            name = terms["partner"] = _as_configured(name_behind(self.partner), [*known, *groups])
            systems = [await connection_names(console.log, each, known) for each in groups.get(name, [name])]
            terms["partner_aliases"] = list(chain(*systems))
        return terms


class FileQuery(NameQuery):
    batch: Text = None
    bundle: Text = Field(None, description="The id of the archive or set that the files went in.")


def _as_configured(typed: str, names: Collection[str]) -> str:
    alike = (each for each in names if each.casefold() == typed.casefold())
    return typed if typed in names else next(alike, typed)


@api.get("/transfers/batches")
async def list_batches(
    console: TeamConsole, caller: MayRead, query: Annotated[BatchQuery, Query()]
) -> Batches:
    search = Search(**await query.terms(console, "batches"))
    rows, progress = await console.view.ask(lambda view: view.batches(search), list[Row]())
    following = rows[-2]["id"] if len(rows) > query.limit else None
    return Batches(batches=[Batch(**row) for row in rows[: query.limit]], next=following, view=progress)


@api.get("/transfers/batches/{id}")
async def show_batch(console: TeamConsole, caller: MayRead, id: str) -> Batch:
    """Its files are at /api/transfers/files?batch=ID."""
    rows, progress = await console.view.ask(lambda view: view.batches(Search(batch=id)), list[Row]())
    if not rows:
        raise NotFound("The list is still being built." if progress.building else "There is no such batch.")
    return Batch(**rows[0])


@api.get("/transfers/files")
async def list_files(console: TeamConsole, caller: MayRead, query: Annotated[FileQuery, Query()]) -> Files:
    search = FileSearch(**await query.terms(console, "files"))
    rows, progress = await console.view.ask(lambda view: find_files(view, search), list[Row]())
    following = rows[-2]["id"] if len(rows) > query.limit else None
    return Files(files=[File(**row) for row in rows[: query.limit]], next=following, view=progress)


@pages.get("/transfers")
async def batches_page(
    request: Request, console: TeamConsole, caller: MayRead, query: Annotated[BatchQuery, Query()]
) -> Response:
    found = await list_batches(console, caller, query.typed_on_page())
    return page(request, "transfers/batches.html", found=found, query=query, states=STATES["batches"])


@pages.get("/transfers/batches/{id}")
async def batch_page(
    request: Request, console: TeamConsole, caller: MayRead, id: str, query: Annotated[FileQuery, Query()]
) -> Response:
    batch = await show_batch(console, caller, id)
    found = await list_files(console, caller, query.typed_on_page().model_copy(update={"batch": id}))
    return page(request, "transfers/batch.html", batch=batch, found=found, label_of=label_of)


@pages.get("/transfers/files")
async def files_page(
    request: Request, console: TeamConsole, caller: MayRead, query: Annotated[FileQuery, Query()]
) -> Response:
    found = await list_files(console, caller, query.typed_on_page())
    partners = map(label_of, (await console.landscapes.of(console.config)).systems)
    values = {"query": query, "states": STATES["files"], "partners": partners, "label_of": label_of}
    return page(request, "transfers/files.html", found=found, **values)
