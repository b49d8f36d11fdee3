"""The files that wait for approval, and a person's answer."""

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from ferrybus.console.access.callers import Caller, MayOperate, MayRead
from ferrybus.console.areas.transfers.file import awaited_approval, locate
from ferrybus.console.areas.transfers.models import Done, WaitingFile, WaitingFiles
from ferrybus.console.context import Console, TeamConsole, whole_console
from ferrybus.console.rendering import page
from ferrybus.foundation.text import printable
from ferrybus.service import approvals, decisions
from ferrybus.transfer.actions.description import describe_open
from ferrybus.transfer.definition import split_id
from ferrybus.transfer.record.ledger import open_file, stream_name

pages, api = APIRouter(), APIRouter()
_MOST_LISTED = 200


class Answer(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)
    sha256: str = Field(description="The `approval.sha256` that the person was shown.")
    reason: str = Field("", max_length=1000)


@api.get("/transfers/approvals")
async def list_waiting(console: TeamConsole, caller: MayRead) -> WaitingFiles:
    """The 200 files that have waited longest for approval. `approval.may_approve` marks those that wait for you."""
    concerns = [each for each in (await console.concerns.recent(wait=True)).found if each.missing_approvals]
    concerns.sort(key=lambda each: each.since.timestamp() if each.since else 0)
    names, files = {each.id: name for name, each in console.config.transfers.items()}, []
    for each in concerns[:_MOST_LISTED]:
        file = await open_file(console.log, stream_name(each.transfer, "file", str(each.id)))
        if file and (told := describe_open(file)) and (approval := awaited_approval(told, caller)):
            transfer = names.get(transfer_id := split_id(each.transfer)[0], transfer_id)
            files.append(
                WaitingFile(
                    id=file.id,
                    name=printable(file.name),
                    transfer=transfer,
                    since=each.since,
                    approval=approval,
                )
            )
    return WaitingFiles(files=files, total=len(concerns))


@pages.get("/transfers/approvals")
async def waiting_page(request: Request, console: TeamConsole, caller: MayRead) -> Response:
    return page(request, "transfers/approvals.html", found=await list_waiting(console, caller))


@api.post("/transfers/files/{id}/approve")
async def approve(request: Request, console: TeamConsole, caller: MayOperate, id: str, given: Answer) -> Done:
    """As `ferrybus approve`. It takes a person's session, and refuses every token."""
    return await _answer(request, console, caller, id, "approve", given)


@api.post("/transfers/files/{id}/decline")
async def decline(request: Request, console: TeamConsole, caller: MayOperate, id: str, given: Answer) -> Done:
    """As `ferrybus decline`. It takes a person's session, and refuses every token."""
    return await _answer(request, console, caller, id, "decline", given)


async def _answer(
    request: Request, console: Console, caller: Caller, id: str, verb: approvals.Answer, given: Answer
) -> Done:
    file, _, _ = await locate(console, id)  # which shows that the caller may see it
    if caller.person is None:
        raise HTTPException(403, "A token cannot approve or decline. Log in, or use `ferrybus approve`.")
    whole = await whole_console(request)  # a member's log has no users
    try:
        event = await approvals.answer(
            whole.log, whole.config, caller.person, file.id, given.sha256, verb, given.reason
        )
    except approvals.NotAnApprover as error:
        raise HTTPException(403, printable(str(error))) from None
    sequel = await decisions.follow_up(console.log, console.in_force, event)
    return Done(message=printable(f"{event.message}. {sequel.message}".strip()), run_id=sequel.run_id)
