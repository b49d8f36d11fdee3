"""From a request's token or cookie to its caller. Nothing is cached, so a revocation counts at once."""

import hmac

from fastapi import Request, Response

from ferrybus.console.access.callers import Caller
from ferrybus.console.context import Console
from ferrybus.service.accounts.records import last_use, note_use
from ferrybus.service.accounts.roles import scopes_of
from ferrybus.service.accounts.sessions import user_of_session
from ferrybus.service.accounts.teams import common_teams
from ferrybus.service.accounts.tokens import GATEWAY, find_token
from ferrybus.service.accounts.users import find_user
from ferrybus.service.gateway.admission import find_visitor, find_work
from ferrybus.service.gateway.board import API as GATEWAY_API


def _cookie_name(request: Request, kind: str) -> str:
    """Browsers share cookies among a host's ports, so the log's id keeps two consoles apart."""
    prefix = "__Host-" if request.scope["scheme"] == "https" else ""
    return f"{prefix}ferrybus_{kind}_{request.app.state.console.log.log_id}"


def cookie(request: Request, kind: str) -> str:
    return request.cookies.get(_cookie_name(request, kind), "")


def set_cookie(
    request: Request, response: Response, kind: str, value: str, seconds: int | None = None
) -> None:
    """Lax, so that a link in a mail finds its reader logged in."""
    secure = request.scope["scheme"] == "https"
    response.set_cookie(
        _cookie_name(request, kind), value, seconds, secure=secure, httponly=True, samesite="lax"
    )


def derived(secret: str, purpose: str) -> str:
    return hmac.new(secret.encode(), purpose.encode(), "sha256").hexdigest()


def same(one: str, other: str) -> bool:
    return hmac.compare_digest(one.encode(), other.encode())


async def identify(request: Request, console: Console) -> Caller | None:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if request.scope["path"].startswith(GATEWAY_API):
        return await _gateway(request, console, secret.strip())
    if scheme.lower() == "bearer":
        return await _bearer(console, secret.strip())
    secret = cookie(request, "session")
    user = await user_of_session(console.log, secret, console.config.console.sessions) if secret else None
    if user is None:
        return None
    return Caller(
        user.name, user.role, scopes_of(user.role), derived(secret, "csrf"), user.name, user.teams, user.id
    )


async def _gateway(request: Request, console: Console, secret: str) -> Caller | None:
    """Each of these paths takes one kind of credential, which no other path takes."""
    path = request.scope["path"].removeprefix(GATEWAY_API)
    if path == "login":
        request.state.credential = await find_token(console.log, secret, GATEWAY)
    else:
        request.state.credential = await (find_work if path.startswith("run/") else find_visitor)(
            console.log, secret
        )
    return Caller("a gateway", "viewer", frozenset()) if request.state.credential else None


async def _bearer(console: Console, secret: str) -> Caller | None:
    if not (token := await find_token(console.log, secret)):
        return None
    scopes, teams = frozenset(token.scopes), token.teams
    if token.owner:
        if not ((owner := await find_user(console.log, token.owner)) and owner.is_confirmed):
            return None
        scopes, teams = scopes & scopes_of(owner.role), common_teams(teams, owner.teams)
    await note_use(console.log, await last_use(console.log, token.id), token.id)
    return Caller(f"token {token.name}", token.role, scopes, user=token.owner, teams=teams)
