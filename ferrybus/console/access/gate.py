"""What every request passes before its route: closed unless the caller is known, or the path is listed here.

It is also where teams are enforced. A route is closed to their members unless it takes a TeamConsole, and that is
narrowed here before the route runs.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import nullcontext
from urllib.parse import quote, urlencode

from fastapi import HTTPException, Request, Response
from fastapi.dependencies.models import Dependant
from fastapi.responses import RedirectResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ferrybus.bus.store import LogError
from ferrybus.console.access.callers import Caller, Needs
from ferrybus.console.access.identifying import cookie, derived, identify, same
from ferrybus.console.access.network import check_arrival, is_from_own_page
from ferrybus.console.context import Console, callers_console, whole_console
from ferrybus.console.faults import answer_fault, is_for_programs
from ferrybus.console.teams.log import NotForTeams
from ferrybus.console.teams.narrowed import TeamConsoles
from ferrybus.service.gateway.board import API as GATEWAY_API
from ferrybus.service.http_server import Withdrawn

HEALTH = frozenset({"/health", "/health/leader"})
WAYS_IN = frozenset({"/login", "/login/sso", "/login/callback", "/setup", "/api/login", "/api/setup"})
_LOGIN_FILES = frozenset(
    f"/static/{name}" for name in ("console.css", "console.js", "logo.svg", "accounts.css", "accounts.js")
)
_LARGE_BODIES = ("/api/events", "/api/configuration")
_SILENCE_SECONDS = 30  # within a request's body
RECHECK_SECONDS = 1.0  # within an answer that streams

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Gate:
    def __init__(self, app: ASGIApp, console: Console) -> None:
        self._app, self._console, self._team_consoles = app, console, TeamConsoles(console)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif scope["type"] == "http":
            with self._console.right_of_way.going_first() if scope["method"] == "GET" else nullcontext():
                await self._answer(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        request.state.caller = request.state.console = None
        try:
            refusal = await self._admit(request)
        except (HTTPException, LogError) as fault:
            refusal = await answer_fault(request, fault)
        await (refusal or self._app)(scope, _bounded(request, receive), self._guarded(request, send))

    async def _admit(self, request: Request) -> Response | None:
        path, settings = request.scope["path"], self._console.config.console
        if path in HEALTH:  # a balancer asks by any name, and from anywhere
            return None
        check_arrival(request, settings)
        if path in _LOGIN_FILES:
            return None
        caller = request.state.caller = await identify(request, self._console)
        if caller is None and path not in WAYS_IN:
            return _ask_for_login(request)
        if caller:
            request.state.console = await self._team_consoles.of(caller.teams)
        if int(request.headers.get("content-length", 0)) > _most_bytes(request):
            raise _too_large(request)
        # No other site can make a browser send a token.
        if request.method not in ("GET", "HEAD") and (path in WAYS_IN or (caller and caller.csrf)):
            secret = cookie(request, "login" if path in WAYS_IN else "session")
            if not is_from_own_page(request, settings):
                raise HTTPException(403, "This came from another site. Behind a proxy, set console.url.")
            if not (secret and same(request.headers.get("x-csrf-token", ""), derived(secret, "csrf"))):
                raise HTTPException(403, "This page is out of date, or cookies are off. Load it again.")
        return None

    def _guarded(self, request: Request, send: Send) -> Send:
        checked = time.monotonic()

        async def guarded(message: Message) -> None:
            nonlocal checked
            caller: Caller | None = request.state.caller
            if message["type"] == "http.response.start":
                _add_headers(request, MutableHeaders(scope=message))
            elif caller and message.get("more_body") and time.monotonic() - checked >= RECHECK_SECONDS:
                if not await self._is_still_allowed(request, caller):
                    raise Withdrawn
                checked = time.monotonic()
            await send(message)

        return guarded

    async def _is_still_allowed(self, request: Request, caller: Caller) -> bool:
        now = await identify(request, self._console)
        if now is None or not caller.scopes <= now.scopes:
            return False
        saw, sees = request.state.console.visibility, (await self._team_consoles.of(now.teams)).visibility
        return sees is None or (saw is not None and sees.covers(saw))


def _add_headers(request: Request, headers: MutableHeaders) -> None:
    for name, value in _HEADERS.items():
        headers.setdefault(name, value)
    headers["Cache-Control"] = "no-cache" if request.scope["path"].startswith("/static/") else "no-store"
    if request.scope["scheme"] == "https":
        headers["Strict-Transport-Security"] = "max-age=15552000"


def _ask_for_login(request: Request) -> Response:
    has_token = request.headers.get("authorization", "").lower().startswith("bearer")
    if has_token or request.method != "GET" or is_for_programs(request):
        advice = "The token is wrong, expired or revoked." if has_token else "Log in, or send a token."
        raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})
    query = request.scope["query_string"].decode("latin-1")
    path = quote(request.scope["path"])
    if path.startswith("/api/"):  # a download would leave the login page on the screen
        path, _, query = (
            request.headers.get("referer", "").removeprefix(str(request.base_url)[:-1]).partition("?")
        )
    target = path + (f"?{query}" if query else "")
    return RedirectResponse("/login" if target in ("", "/") else f"/login?{urlencode({'next': target})}", 303)


def _most_bytes(request: Request) -> int:
    if request.scope["path"] in WAYS_IN:
        return 16 * 2**10
    if request.scope["path"] == f"{GATEWAY_API}run/content":  # it is never held in memory
        return 2**38
    if request.scope["path"] == f"{GATEWAY_API}run/log/append":  # the plan of a large archive or batch
        return 32 * 2**20
    return 8 * 2**20 if request.scope["path"].startswith(_LARGE_BODIES) else 2**20


def _too_large(request: Request) -> HTTPException:
    return HTTPException(413, f"The request is over {_most_bytes(request):,} bytes. Send less at a time.")


def _bounded(request: Request, receive: Receive) -> Receive:
    room, is_whole = _most_bytes(request), False

    async def bounded() -> Message:
        nonlocal room, is_whole
        try:
            async with asyncio.timeout(None if is_whole else _SILENCE_SECONDS):
                message = await receive()
        except TimeoutError:
            raise HTTPException(408, "The rest of the request did not come.") from None
        room, is_whole = room - len(message.get("body", b"")), not message.get("more_body")
        if room < 0:
            raise _too_large(request)
        return message

    return bounded


def _calls_of(dependant: Dependant) -> Iterator[object]:
    yield dependant.call
    for each in dependant.dependencies:
        yield from _calls_of(each)


def needs_of(dependant: Dependant) -> list[Needs]:
    return [each for each in _calls_of(dependant) if isinstance(each, Needs)]


def is_open_to_members(dependant: Dependant) -> bool:
    """If it gets only what is narrowed, or concerns only the caller."""
    calls = list(_calls_of(dependant))
    is_narrowed = callers_console in calls and whole_console not in calls
    return is_narrowed or not any(each.scope for each in needs_of(dependant))


async def refuse_unguarded_route(request: Request) -> None:
    dependant, caller = request.scope["route"].dependant, request.state.caller
    if request.scope["path"] not in HEALTH | WAYS_IN and not needs_of(dependant):
        raise HTTPException(403, "This route does not say who may use it, so nobody may.")
    if caller and caller.is_member and not is_open_to_members(dependant):
        raise NotForTeams
