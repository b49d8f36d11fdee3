"""The routes that gateways call. They are no public API: both sides have the same version of ferrybus."""

import json
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from ferrybus.bus.content import ContentStore
from ferrybus.bus.remote.calls import answer_call
from ferrybus.console.access.callers import MayBeAnyCaller
from ferrybus.console.access.gate import RECHECK_SECONDS
from ferrybus.console.access.identifying import identify
from ferrybus.console.context import TheConsole
from ferrybus.foundation.threads import in_thread
from ferrybus.service.accounts.tokens import Token
from ferrybus.service.gateway import admission, desk
from ferrybus.service.gateway.admission import Visitor
from ferrybus.service.gateway.board import Work
from ferrybus.service.gateway.confining import ConfinedLog
from ferrybus.service.gateway.vetting import OutOfReach, check_holder, check_sha256

pages, api = APIRouter(), APIRouter(prefix="/gateway", include_in_schema=False)

_PARSED_AT_ONCE = 2**16


async def _credential(request: Request, caller: MayBeAnyCaller) -> Any:
    """The gate has found it, and takes only one kind on each of these paths."""
    return request.state.credential


TheToken = Annotated[Token, Depends(_credential)]
TheVisitor = Annotated[Visitor, Depends(_credential)]
TheWork = Annotated[Work, Depends(_credential)]


class Login(BaseModel):
    version: desk.Version
    instance: str = Field(pattern="^[0-9a-f]{16}$")


class ContentCall(BaseModel):
    holder: str
    sha256: str = ""
    new_holder: str = ""


@api.post("/login")
async def log_in(console: TheConsole, token: TheToken, given: Login) -> dict[str, Any]:
    visitor = Visitor(token, given.instance)
    await desk.require_version(console.log, visitor, given.version)
    return {
        "access_token": await admission.grant_access(console.log, visitor),
        "expires_in": admission.ACCESS_SECONDS,
        "name": token.name,
        "capabilities": token.capabilities,
        "warning": admission.expiry_warning(token),
    }


@api.post("/poll")
async def poll(console: TheConsole, visitor: TheVisitor, given: desk.Poll) -> list[dict[str, str]]:
    return await desk.answer_poll(console.storage, visitor, given)


@api.get("/orders/{id}")
async def order(console: TheConsole, visitor: TheVisitor, id: desk.Id) -> Response:
    work = await desk.work_of(console.log, visitor, id)
    return await _stored(console.storage.content, work.name, work.order)


@api.post("/results/{id}")
async def result(console: TheConsole, visitor: TheVisitor, id: desk.Id, given: desk.Outcome) -> None:
    await desk.take_result(console.log, await desk.work_of(console.log, visitor, id), given)


@api.post("/run/log/{call}")
async def call_log(request: Request, console: TheConsole, work: TheWork, call: str) -> Response:
    body = await request.body()

    def parse() -> dict[str, Any]:
        try:
            return dict(json.loads(body, parse_constant=int))  # which refuses NaN
        except (ValueError, TypeError, RecursionError):
            raise HTTPException(400, "Send a JSON object.") from None

    arguments = parse() if len(body) < _PARSED_AT_ONCE else await in_thread(parse)
    with _forbidding():
        answer = await answer_call(ConfinedLog(console.log, work), call, arguments)
    return Response(json.dumps(answer), media_type="application/json")


@api.put("/run/content")
async def put_content(request: Request, console: TheConsole, work: TheWork, holder: str) -> str:
    async def chunks() -> AsyncIterator[bytes]:
        checked = time.monotonic()
        async for chunk in request.stream():
            if time.monotonic() - checked > RECHECK_SECONDS:
                if await identify(request, console) is None:
                    raise HTTPException(401, "The assignment has ended.")
                checked = time.monotonic()
            yield chunk

    with _forbidding():
        return await console.storage.content.put(check_holder(work.reach, holder), chunks())


@api.get("/run/content")
async def get_content(console: TheConsole, work: TheWork, holder: str, sha256: str) -> Response:
    with _forbidding():
        return await _stored(console.storage.content, check_holder(work.reach, holder), check_sha256(sha256))


@api.post("/run/content/{call}")
async def call_content(
    console: TheConsole,
    work: TheWork,
    call: Literal["share", "holders", "has", "release"],
    given: ContentCall,
) -> Any:
    content = console.storage.content
    with _forbidding():
        holder = check_holder(work.reach, given.holder)
        if call == "share":
            return await content.share(
                holder, check_sha256(given.sha256), check_holder(work.reach, given.new_holder)
            )
        return await getattr(content, call)(holder)


@contextmanager
def _forbidding() -> Iterator[None]:
    try:
        yield
    except OutOfReach as error:
        raise HTTPException(403, str(error)) from None


async def _stored(content: ContentStore, holder: str, sha256: str) -> Response:
    chunks = content.read(holder, sha256)
    first = await anext(chunks, b"")  # so that a missing copy is an error, and not an answer that breaks off

    async def body() -> AsyncIterator[bytes]:
        async with aclosing(chunks):
            yield first
            async for chunk in chunks:
                yield chunk

    return StreamingResponse(body(), media_type="application/octet-stream")
