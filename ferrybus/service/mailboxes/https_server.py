"""Uploads over HTTPS: `PUT /in/NAME` with a bearer token, and the file as the body."""

import asyncio
import errno
import os
import socket
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import unquote_to_bytes

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from ferrybus.bus.store import LogError
from ferrybus.foundation.text import printable
from ferrybus.service.http_server import HttpServer
from ferrybus.service.mailboxes.folders import Refused
from ferrybus.service.mailboxes.logins import Login, Logins, TooManySessions, token_hash
from ferrybus.service.mailboxes.records import Visitor

_STATUSES = {
    errno.EINVAL: 400,
    errno.ENAMETOOLONG: 400,
    errno.EACCES: 403,
    errno.ENOENT: 404,
    errno.ENOTDIR: 404,
    errno.EEXIST: 409,
    errno.EBUSY: 409,
    errno.EDQUOT: 507,
    errno.ENOSPC: 507,
}
_LATER = {"Retry-After": "15"}


def _refusal(status: int, why: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": why}, status, headers)


async def _answer(logins: Logins, request: Request) -> Response:
    address = request.client.host if request.client else ""
    if logins.throttle.is_spent(address):
        return _refusal(429, "too many failed logins", _LATER)
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    proof = token_hash(token.strip())
    if scheme.lower() != "bearer" or not (name := logins.owner_of(proof, address)):
        logins.throttle.charge(address)
        await logins.record_failure("", address, "HTTPS", "wrong token or address")
        return _refusal(401, "send the header 'Authorization: Bearer TOKEN'", {"WWW-Authenticate": "Bearer"})
    if why := _why_not_a_file(request):
        return _refusal(415, why)
    ended = asyncio.timeout(None)
    try:
        login = logins.enter(Visitor(name, address, "HTTPS"), proof, lambda: ended.reschedule(0))
        return await _receive(logins, login, request, ended)
    except TooManySessions as error:
        return _refusal(429, str(error), _LATER)
    except (TimeoutError, ClientDisconnect):
        return _refusal(408, "the upload was broken off")
    except OSError as error:
        return _refusal(_STATUSES.get(error.errno or 0, 500), error.strerror or "failure")
    except LogError:
        return _refusal(503, "the upload cannot be recorded now", _LATER)


def _why_not_a_file(request: Request) -> str:
    headers = request.headers
    if headers.get("content-type", "").lower().startswith("multipart/"):
        return "send the file itself as the body, not a form"
    if "content-range" in headers or headers.get("content-encoding", "identity").lower() != "identity":
        return "send the whole file as it is, without Content-Range or Content-Encoding"
    if not ("content-length" in headers or "transfer-encoding" in headers):
        return "the request has no body"
    return ""


async def _receive(logins: Logins, login: Login, request: Request, ended: asyncio.Timeout) -> Response:
    mailbox, upload = login.mailbox, None
    try:
        place = mailbox.folders.locate(os.fsdecode(unquote_to_bytes(request.scope["raw_path"])))
        if place.is_temporary:
            raise Refused(errno.EINVAL, "this is a hidden or temporary name, which would never be taken")
        length = request.headers.get("content-length")
        upload = mailbox.begin(place, login.visitor, int(length) if length else None)
        async with ended:
            async for block in request.stream():
                login.last_active = time.monotonic()
                upload.write(upload.written.end, block)
    except BaseException:
        if upload:
            await mailbox.abandon(upload, "the request was broken off")
        raise
    finally:
        logins.leave(login)
    sha256 = await mailbox.finish(upload)
    return JSONResponse({"path": printable(place.path), "size": upload.written.end, "sha256": sha256}, 201)


@asynccontextmanager
async def serve_https(listener: socket.socket, tls: ssl.SSLContext, logins: Logins) -> AsyncIterator[None]:
    async def answer(request: Request) -> Response:
        response = await _answer(logins, request)
        if response.status_code in (401, 408, 429):  # or the rest of the body would be read
            response.headers["Connection"] = "close"
        return response

    server = HttpServer(Starlette(routes=[Route("/{path:path}", answer, methods=["PUT", "POST"])]), tls)
    await server.start(listener)
    try:
        yield
    finally:
        await server.stop()
