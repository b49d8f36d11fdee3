"""The configuration: its items as forms and as YAML, and its versions. `service/editing/` does the work."""

import asyncio
import json
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from ferrybus.console.access.callers import MayConfigure
from ferrybus.console.context import Console, NotFound, TheConsole
from ferrybus.console.rendering import Json, page
from ferrybus.console.times import in_zone
from ferrybus.foundation.errors import UsageError
from ferrybus.service.editing.drafts import Draft, Edit
from ferrybus.service.editing.due_times import DueTimes, due_times
from ferrybus.service.editing.editor import Editor, Review, Tried
from ferrybus.service.editing.items import Item, Listed, list_items, read_item
from ferrybus.service.editing.kinds import KINDS, Kind, noun
from ferrybus.service.editing.review import Difference
from ferrybus.service.serve.config_versions import list_versions, refused_config

pages, api = APIRouter(prefix="/configuration"), APIRouter(prefix="/configuration")
_MOST_CHARACTERS = 500_000
_PAGE = 100
_LOOK_SECONDS = 2.0


async def _editor_of(console: TheConsole) -> Editor:
    return console.editor


async def background(console: Console) -> None:
    """Has the editor ready for each new configuration, once there is someone to open it."""
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        await console.editor.get_ready()


def _at_most(characters: int) -> AfterValidator:
    def check(value: Any) -> Any:
        if len(json.dumps(value)) > characters:
            raise ValueError(f"this is over {characters:,} characters")
        return value

    return AfterValidator(check)


TheEditor = Annotated[Editor, Depends(_editor_of)]
Short = Annotated[str, Field(max_length=1000)]


class DraftRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)
    revision: Short = ""
    """The item's, as it was read. A new item needs none."""
    name: Short | None = None
    """The item to change or delete. Leave it out to create one."""
    file: Short | None = None
    """Where a new item goes. Default: the main file."""
    new_name: Short | None = None
    value: Annotated[dict[str, Any] | list[Any] | str | None, _at_most(_MOST_CHARACTERS)] = None
    """All its settings. A stand-in such as •••1••• keeps the hidden value."""
    based_on: str | None = Field(None, max_length=_MOST_CHARACTERS)
    """YAML for the item that `value` is written into, so that its comments stay."""
    yaml: str | None = Field(None, max_length=_MOST_CHARACTERS)
    """Its name and settings, in place of `new_name`, `value` and `based_on`."""


class EditRequest(DraftRequest):
    delete: bool = False
    save: bool = False
    """Otherwise it is only checked."""


class RestoreRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)
    present: Short
    """The version that the files held when they were compared."""
    save: bool = False
    """Otherwise it is only checked."""


class ScheduleRequest(BaseModel):
    schedule: Annotated[dict[str, Any] | list[Any], _at_most(5000)]
    timezone: Short | None = None


@dataclass(frozen=True)
class File:
    name: str
    revision: str
    readable: bool


@dataclass(frozen=True)
class State:
    in_force: str
    present: str  # the version that the files hold
    read_only: str | None  # the cause
    refused: bool  # the service has found mistakes in the files
    files: list[File]
    names: dict[str, list[str]]


@dataclass(frozen=True)
class Version:
    version: str
    time: datetime
    by: str
    summary: str
    in_force: bool


@dataclass(frozen=True)
class Comparison:
    version: str
    present: str
    differences: list[Difference]  # from the present files to that version


@api.get("")
async def state(_: MayConfigure, console: TheConsole, editor: TheEditor) -> State:
    """The files, the names in them, and whether they can be changed."""
    snapshot = await editor.snapshot()

    def files() -> list[File]:
        paths = snapshot.files.yaml_paths
        return [File(snapshot.name_of(x), snapshot.revision(x), snapshot.is_readable(x)) for x in paths]

    return State(
        console.config.version,
        await asyncio.to_thread(lambda: snapshot.version),
        await editor.why_read_only(),
        await refused_config(console.log) is not None,
        await asyncio.to_thread(files),
        {kind: list(snapshot.items(kind)) for kind in KINDS},
    )


@api.get("/forms")
async def forms(_: MayConfigure, editor: TheEditor) -> dict[str, Any]:
    """The fields of each kind of item and of each plug-in type."""
    return (await editor.knowledge(await editor.snapshot())).forms


@api.post("/due-times")
async def next_due_times(_: MayConfigure, console: TheConsole, body: ScheduleRequest) -> DueTimes:
    """What a schedule would mean. It changes nothing."""
    found = await asyncio.to_thread(due_times, console.config, body.schedule, body.timezone)
    return replace(found, times=list(map(in_zone, found.times)))


@api.get("/versions")
async def versions(_: MayConfigure, console: TheConsole) -> list[Version]:
    """The latest first. A version that the files have held several times is listed for each."""
    stored = [(each.version, came) for each in await list_versions(console.storage) for came in each.arrivals]
    stored.sort(key=lambda each: each[1].time, reverse=True)
    current = next((came for version, came in stored if version == console.config.version), None)
    return [Version(name, each.time, each.by, each.summary, each is current) for name, each in stored[:1000]]


@api.get("/versions/{version}")
async def compare(_: MayConfigure, console: TheConsole, editor: TheEditor, version: str) -> Comparison:
    if version not in [each.version for each in await list_versions(console.storage)]:
        raise NotFound(f"there is no stored version '{version}' of the configuration.")
    snapshot = await editor.snapshot()
    return Comparison(version, snapshot.version, await editor.compare(snapshot, version))


@api.post("/versions/{version}/restore")
async def restore(
    caller: MayConfigure, console: TheConsole, editor: TheEditor, version: str, body: RestoreRequest
) -> Review:
    """Checks going back to a version and, with `save`, does it unless there are mistakes."""
    review = await editor.go_back(version, body.present, save_as=caller.name if body.save else None)
    if review.saved:
        console.reload()
    return review


@api.get("/{kind}")
async def items(
    _: MayConfigure,
    console: TheConsole,
    editor: TheEditor,
    kind: Kind,
    search: Annotated[str, Query(max_length=100)] = "",
    skip: Annotated[int, Query(ge=0)] = 0,
) -> list[Listed]:
    """A hundred at a time, by name."""
    snapshot = await editor.snapshot()
    return await asyncio.to_thread(
        list_items, snapshot, console.config, kind, search, slice(skip, skip + _PAGE)
    )


@api.get("/{kind}/{name}")
async def item(_: MayConfigure, console: TheConsole, editor: TheEditor, kind: Kind, name: str) -> Item:
    """As it is written, with stand-ins for passwords. `in_force` adds what templates and the environment give it."""
    snapshot = await editor.snapshot()
    try:
        path = snapshot.path_of(kind, name)
    except UsageError as error:
        raise NotFound(str(error)) from None
    keys, read_only = (await editor.knowledge(snapshot)).keys, await editor.why_read_only(path)
    return await asyncio.to_thread(read_item, snapshot, console.config, keys, kind, name, read_only)


@api.post("/{kind}")
async def edit(
    caller: MayConfigure, console: TheConsole, editor: TheEditor, kind: Kind, body: EditRequest
) -> Review:
    """Checks creating, changing or deleting an item and, with `save`, does it unless there are mistakes."""
    wanted = Edit(kind, **body.model_dump(exclude={"save"}))
    review = await editor.edit(wanted, save_as=caller.name if body.save else None)
    if review.saved:
        console.reload()
    return review


@api.post("/{kind}/draft")
async def draft(_: MayConfigure, editor: TheEditor, kind: Kind, body: DraftRequest) -> Draft:
    """An unsaved item both as a value and as YAML. It checks and changes nothing."""
    return await editor.draft(Edit(kind, **body.model_dump()))


@api.post("/{kind}/trial", response_model=Tried)
async def try_out(
    caller: MayConfigure,
    editor: TheEditor,
    kind: Literal["connections", "transfers", "smtp"],
    body: DraftRequest,
) -> Response:
    """Logs in with unsaved settings, and makes a transfer's dry run. A `config.tried` event records it."""
    tried = await editor.try_out(Edit(kind, **body.model_dump()), caller.name)
    return Json(asdict(tried))  # pydantic cannot write every file name that is not UTF-8


@pages.get("/versions")
async def versions_page(
    request: Request, caller: MayConfigure, console: TheConsole, editor: TheEditor
) -> Response:
    shown = {"state": await state(caller, console, editor), "versions": await versions(caller, console)}
    return page(request, "configuration/versions.html", kind="versions", **shown)


@pages.get("/versions/{version}")
async def version_page(
    request: Request, caller: MayConfigure, console: TheConsole, editor: TheEditor, version: str
) -> Response:
    comparison = await compare(caller, console, editor, version)
    return page(
        request,
        "configuration/version.html",
        state=await state(caller, console, editor),
        comparison=comparison,
    )


@pages.get("")
@pages.get("/{kind}")
async def items_page(
    request: Request,
    caller: MayConfigure,
    console: TheConsole,
    editor: TheEditor,
    kind: Kind = "routines",
    search: Annotated[str, Query(max_length=100)] = "",
    skip: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    shown = {
        "state": await state(caller, console, editor),
        "items": await items(caller, console, editor, kind, search, skip),
    }
    values = {"kind": kind, "noun": noun(kind), "search": search, "skip": skip, "size": _PAGE}
    return page(request, "configuration/items.html", **values, **shown)


@pages.get("/{kind}/{name}")
async def item_page(
    request: Request,
    caller: MayConfigure,
    console: TheConsole,
    editor: TheEditor,
    kind: Kind,
    name: str,
    view: Literal["form", "yaml"] = "form",
    blank: bool = False,  # needed only beside an item that is called "new"
) -> Response:
    shown = await state(caller, console, editor)
    is_new = blank or (name == "new" and name not in shown.names[kind])
    found = None if is_new else await item(caller, console, editor, kind, name)
    as_json = json.dumps(found and asdict(found))  # the filter `tojson` would sort its keys
    values = {"kind": kind, "noun": noun(kind), "item": found, "as_json": as_json, "view": view}
    return page(request, "configuration/item.html", state=shown, **values)
