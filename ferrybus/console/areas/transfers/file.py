"""One file: its verdict, its timeline and its stored content."""

import posixpath
import re
from urllib.parse import quote

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from ferrybus.console.access.callers import MayFetchContent, MayRead
from ferrybus.console.areas.transfers.models import Copy, File, Step, Story
from ferrybus.console.areas.transfers.verdicts import verdict_on
from ferrybus.console.context import Console, NotFound, TheConsole
from ferrybus.console.rendering import page
from ferrybus.console.systems import label_of
from ferrybus.console.view import Progress, ask_view
from ferrybus.log_addins.transfer_view.finding import FileSearch, find_file, find_files, steps_of
from ferrybus.log_addins.transfer_view.reading import View
from ferrybus.routines.records import open_runs
from ferrybus.routines.tasks.transfer_replay import read_record
from ferrybus.transfer.replaying import read_retained

pages, api = APIRouter(), APIRouter()
_RELATED = 20


async def locate(console: Console, id: str) -> tuple[File, str, Progress]:
    """With its stream in the log."""
    row, progress = await ask_view(console, lambda view: find_file(view, id), None)
    if row is None:
        building = "The list of files is still being built. Try again in a moment."
        raise NotFound(building if progress.building else "There is no file with that id.")
    return File(**row), row["stream"], progress


async def replay_is_queued(console: Console, file: File) -> bool:
    return any(run.replay and run.replay["id"] == file.id for run in await open_runs(console.log))


@api.get("/transfers/files/{id}")
async def show_file(console: TheConsole, caller: MayRead, id: str) -> Story:
    file, stream, progress = await locate(console, id)

    def related(view: View) -> tuple[list[Step], int, list[File], list[File], File | None]:
        steps, left_out = steps_of(view, id)
        replays = [File(**row) for row in find_files(view, FileSearch(replay_of=id, limit=_RELATED))]
        parts = [File(**row) for row in find_files(view, FileSearch(bundle=id, limit=_RELATED))]
        bundle = find_file(view, file.bundled_in) if file.bundled_in else None
        return [Step(**each) for each in steps], left_out, replays, parts, File(**bundle) if bundle else None

    known, _ = await ask_view(console, related, None)
    steps, left_out, replays, parts, bundle = known or ([], 0, [], [], None)
    copies, (verdict, advice) = await _copies(console, file, stream), verdict_on(file)
    delivered = {each.sha256 for each in file.deliveries if each.state == "delivered"}
    return Story(
        file=file,
        verdict=verdict,
        cause=file.error,
        advice=advice,
        steps=steps,
        steps_left_out=left_out,
        copies=copies,
        can_replay=bool(delivered) and not bundle and delivered <= {each.sha256 for each in copies},
        replay_is_queued=await replay_is_queued(console, file),
        replays=replays,
        bundle=bundle,
        parts=parts,
        view=progress,
    )


@pages.get("/transfers/files/{id}")
async def file_page(request: Request, console: TheConsole, caller: MayRead, id: str) -> Response:
    return page(request, "transfers/file.html", story=await show_file(console, caller, id), label_of=label_of)


@api.get("/transfers/files/{id}/content", response_class=StreamingResponse)
async def download(console: TheConsole, caller: MayFetchContent, id: str, sha256: str = "") -> Response:
    """A stored copy, as a download. By default the delivered bytes, or else the only copy."""
    file, stream, _ = await locate(console, id)
    copies = [each for each in await _copies(console, file, stream) if sha256 in ("", each.sha256)]
    if not copies:
        raise NotFound("No such copy is stored. 'retain' on the transfer keeps what is delivered.")
    copy = max(copies, key=lambda each: each.is_delivered)
    chunks = await read_retained(console.storage, await read_record(console.log, stream), copy.sha256)
    facts = {"file": id, "transfer": file.transfer, "name": copy.name, "sha256": copy.sha256}
    await console.record(
        caller.name, "content.downloaded", f"{caller.name} downloads {copy.name} ({id})", facts
    )
    headers = {
        "Content-Disposition": _attachment(copy.name),
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    return StreamingResponse(chunks, media_type="application/octet-stream", headers=headers)


def _attachment(name: str) -> str:
    safe = re.sub(r"[^\w. ()+-]", "_", name)[-200:].strip(". ") or "file"
    plain = safe.encode("ascii", "replace").decode().replace("?", "_")
    return f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(safe)}"


async def _copies(console: Console, file: File, stream: str) -> list[Copy]:
    names = {each.sha256: each.name for each in file.deliveries if each.name}
    delivered = {each.sha256 for each in file.deliveries if each.state == "delivered"}
    copies = {}
    for event in await console.log.read(stream=stream, types=["file.retained"]):
        if await console.storage.content.has(event.data["holder"]):
            for sha256 in event.data["hashes"]:
                name = names.get(sha256) or posixpath.basename(file.name)
                copies[sha256] = Copy(sha256=sha256, name=name, is_delivered=sha256 in delivered)
    return list(copies.values())
