"""One file: its verdict, its timeline and its stored content."""

import posixpath
import re
from dataclasses import replace
from functools import partial
from typing import NamedTuple
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from ferrybus.audit.receipts import NoRecords
from ferrybus.bus.event_types import FileEvent
from ferrybus.console.access.callers import Caller, MayFetchContent, MayRead
from ferrybus.console.areas.transfers.models import (
    AwaitedApproval,
    Copy,
    File,
    FileToApprove,
    ReplyTrouble,
    Step,
    Story,
)
from ferrybus.console.context import Console, NotFound, TeamConsole
from ferrybus.console.rendering import page
from ferrybus.console.systems import LOCAL_LABEL, label_of
from ferrybus.console.view import Progress
from ferrybus.foundation.text import printable
from ferrybus.log_addins.transfer_view.finding import (
    GIVEN_UP,
    FileSearch,
    find_file,
    find_files,
    find_successor,
    find_whole,
    steps_of,
)
from ferrybus.log_addins.transfer_view.reading import View
from ferrybus.log_addins.transfer_view.tables import OPEN_STATES
from ferrybus.routines.names import present_name
from ferrybus.routines.records import open_runs
from ferrybus.routines.tasks.transfer_replay import read_record
from ferrybus.service.approvals import why_not
from ferrybus.service.decisions import runs_by_itself
from ferrybus.transfer.actions.description import Description, describe, describe_open, describe_reply
from ferrybus.transfer.actions.replay import fetch_retained
from ferrybus.transfer.record.ledger import open_file
from ferrybus.transfer.replies import standing

pages, api = APIRouter(), APIRouter()
_RELATED = 20
_REPLY_TROUBLES = 100


async def locate(console: Console, id: str) -> tuple[File, str, Progress]:
    """With its stream in the log."""
    row, progress = await console.view.ask(lambda view: find_file(view, id), None)
    if row is None:
        building = "The list of files is still being built. Try again in a moment."
        raise NotFound(building if progress.building else "There is no file with that id.")
    return File(**row), row["stream"], progress


async def replay_is_queued(console: Console, file: File) -> bool:
    return any(run.replay and run.replay["id"] == file.id for run in await open_runs(console.log))


class _Related(NamedTuple):
    steps: list[Step] = []  # noqa: RUF012
    left_out: int = 0
    replays: list[File] = []  # noqa: RUF012
    parts: list[File] = []  # noqa: RUF012
    bundle: File | None = None
    successor: File | None = None
    whole: File | None = None


def _related(file: File, view: View) -> _Related:
    steps, left_out = steps_of(view, file.id)
    bundle = find_file(view, file.bundled_in) if file.bundled_in else None
    successor = find_successor(view, file.id) if file.state in GIVEN_UP else None
    return _Related(
        [Step(**each) for each in steps],
        left_out,
        [File(**row) for row in find_files(view, FileSearch(replay_of=file.id, limit=_RELATED))],
        [File(**row) for row in find_files(view, FileSearch(bundle=file.id, limit=_RELATED))],
        File(**bundle) if bundle else None,
        File(**successor) if successor else None,
        File(**whole) if (whole := find_whole(view, file.id)) else None,
    )


async def _described(console: Console, file: File, stream: str | None) -> Description:
    """An open file is described from the log, as in `status`. The view knows those whose stream has ended."""
    if stream and (known := await open_file(console.log, stream)) and (told := describe_open(known)):
        return replace(told, cause=file.error) if told.state == "declined" and file.error else told
    answers = (each.reply_reason for each in file.deliveries if each.reply == file.state)
    arrived = [each for each in file.deliveries if each.state == "delivered"]
    places = [label_of(each.connection or "").replace(LOCAL_LABEL, "") for each in arrived]
    told = describe(file.state, file.error or next(answers, None) or "", places, len(file.deliveries))
    if file.state == "delivered" and any(each.inferred for each in arrived):
        return replace(told, advice="ferrybus did not see it arrive: the timeline says how that is known.")
    return told


def awaited_approval(told: Description, caller: Caller) -> AwaitedApproval | None:
    if (request := told.request) is None:
        return None
    person = caller.person if caller.may("operate") else None
    return AwaitedApproval(
        sha256=request.sha256,
        why=request.why,
        files=[FileToApprove(**each._replace(name=printable(each.name))._asdict()) for each in request.files],
        approved_by=[each.by for each in told.approvals],
        missing=request.missing(told.approvals),
        may_approve=bool(person and not why_not(person, caller.name, request, told.approvals)),
        may_decline=bool(person) and any(rule.admits(caller.name) for rule in request.rules),
    )


async def _reply_troubles(console: Console, file: File, stream: str | None) -> dict[str, Description]:
    """By their tags."""
    prefix = f"{standing.STREAMS}{stream.split('/')[1]}/{file.id}/" if stream else ""
    found = await console.log.open_streams(prefix, limit=_REPLY_TROUBLES) if prefix else {}
    return {name.removeprefix(prefix): describe_reply(events[0]) for name, events in found.items()}


def _with_successor(told: Description, successor: File) -> Description:
    later = describe(successor.state).outcome
    if told.state == "requeued":
        return Description(told.state, f"was taken up again as a new file, which {later}")
    outcome = f"was followed by another file in its place, which {later}"
    return Description(told.state, outcome, told.verdict, told.cause)


@api.get("/transfers/files/{id}")
async def show_file(console: TeamConsole, caller: MayRead, id: str) -> Story:
    file, stream, progress = await locate(console, id)
    related, _ = await console.view.ask(partial(_related, file), _Related())
    told, copies = await _described(console, file, stream), await _copies(console, file, stream)
    troubles = await _reply_troubles(console, file, stream)
    if troubles and not (told.choices or told.member_choices):  # which a fault on this side would have
        worst = min(troubles.values(), key=lambda each: each.state != "refused")
        told = replace(worst, choices=(), awaits_run=told.awaits_run)
    if related.whole:
        outcome = f"{told.outcome}, but it was only a part of the file: its producer wrote more"
        told = replace(told, outcome=outcome, advice="The whole is a later file.")
    elif related.successor:
        told = _with_successor(told, related.successor)
    delivered = {each.sha256 for each in file.deliveries if each.state == "delivered"}
    return Story(
        file=file.model_copy(update={"state": told.state}),
        verdict=told.verdict,
        cause=printable(told.cause) or None,
        advice=told.advice or None,
        choices=dict(told.choices),
        member_choices={member: dict(each) for member, each in told.member_choices.items()},
        approval=awaited_approval(told, caller),
        reply_troubles=[
            ReplyTrouble(tag=tag, state=each.state, cause=printable(each.cause), choices=dict(each.choices))
            for tag, each in troubles.items()
        ],
        can_run=told.awaits_run,
        successor=related.whole or related.successor,
        steps=related.steps,
        steps_left_out=related.left_out,
        copies=copies,
        can_replay=bool(delivered) and not related.bundle and delivered <= {each.sha256 for each in copies},
        replay_is_queued=await replay_is_queued(console, file),
        unfinished_replay=next((each.id for each in related.replays if each.state in OPEN_STATES), None),
        replays=related.replays,
        bundle=related.bundle,
        parts=related.parts,
        view=progress,
    )


@pages.get("/transfers/files/{id}")
async def file_page(request: Request, console: TeamConsole, caller: MayRead, id: str) -> Response:
    story, config = await show_file(console, caller, id), console.config
    transfer = await present_name(console.log, story.file.transfer)
    starts_run = transfer in config.transfers and not runs_by_itself(config, transfer)
    routes = list(config.transfers[transfer].routes) if transfer in config.transfers else []
    values = {
        "story": story,
        "routes": routes,
        "transfer": transfer,
        "starts_run": starts_run,
        "label_of": label_of,
    }
    return page(request, "transfers/file.html", **values)


@api.get("/transfers/files/{id}/content", response_class=StreamingResponse)
async def download(console: TeamConsole, caller: MayFetchContent, id: str, sha256: str = "") -> Response:
    """A stored copy. By default the delivered bytes, or else what waits for approval or the only copy."""
    file, stream, _ = await locate(console, id)
    request = (await _described(console, file, stream)).request
    waiting = [
        Copy(sha256=each.sha256, name=printable(each.name), is_delivered=False)
        for each in (request.files if request else ())
    ]
    copies = [each for each in waiting + await _copies(console, file, stream) if sha256 in ("", each.sha256)]
    if not copies:
        raise NotFound("No such copy is stored. 'retain' on the transfer keeps what is delivered.")
    copy = max(copies, key=lambda each: each.is_delivered)
    record = await read_record(console.log, stream)
    chunks = await fetch_retained(console.storage, record, copy.sha256, caller.name)
    headers = {
        "Content-Disposition": _attachment(copy.name),
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    return StreamingResponse(chunks, media_type="application/octet-stream", headers=headers)


@api.get("/transfers/files/{id}/receipt", response_class=Response)
async def receipt(console: TeamConsole, caller: MayRead, id: str) -> Response:
    """A signed copy of the file's records in the audit trail, as a download."""
    file, _, _ = await locate(console, id)
    try:
        signed = await console.receipt(file.id)
    except NoRecords:
        raise NotFound("The audit trail has nothing on this file.") from None
    name = f"{posixpath.basename(file.name)}.receipt.txt"
    return Response(signed, media_type="text/plain", headers={"Content-Disposition": _attachment(name)})


def _attachment(name: str) -> str:
    safe = re.sub(r"[^\w. ()+-]", "_", name)[-200:].strip(". ") or "file"
    plain = safe.encode("ascii", "replace").decode().replace("?", "_")
    return f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(safe)}"


async def _copies(console: Console, file: File, stream: str) -> list[Copy]:
    names = {each.sha256: each.name for each in file.deliveries if each.name}
    delivered = {each.sha256 for each in file.deliveries if each.state == "delivered"}
    copies = {}
    for event in await console.log.read(stream=stream, types=[FileEvent.RETAINED]):
        if await console.storage.content.has(event.data["holder"]):
            for sha256 in event.data["hashes"]:
                name = names.get(sha256) or posixpath.basename(file.name)
                copies[sha256] = Copy(sha256=sha256, name=name, is_delivered=sha256 in delivered)
    return list(copies.values())
