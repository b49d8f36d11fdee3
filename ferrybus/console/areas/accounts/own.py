"""The caller's own account."""

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import BaseModel

from ferrybus.console.access.callers import Caller, MayBeAnyCaller
from ferrybus.console.access.identifying import cookie, set_cookie
from ferrybus.console.areas.accounts.login import AccessOutcome, Password, let_in, record_failure, throttle_of
from ferrybus.console.context import TheConsole
from ferrybus.console.rendering import page
from ferrybus.service.accounts import passwords, sessions, users
from ferrybus.service.accounts.roles import LEAST_ROLE, Role, Scope
from ferrybus.service.accounts.teams import Teams

pages, api = APIRouter(), APIRouter()


class Account(BaseModel):
    name: str
    role: Role
    scopes: list[Scope]
    teams: Teams
    has_password: bool


class PasswordChange(BaseModel):
    current: Password
    password: Password


def _require_session(caller: Caller) -> None:
    if not caller.csrf:
        raise HTTPException(403, "This is for someone who is logged in, not for a token.")


@api.get("/account")
async def account(console: TheConsole, caller: MayBeAnyCaller) -> Account:
    """Who the caller is, and what they may do."""
    user = await users.find_user(console.log, caller.name) if caller.csrf else None
    scopes = [each for each in LEAST_ROLE if caller.may(each)]
    return Account(
        name=caller.name,
        role=caller.role,
        scopes=scopes,
        teams=caller.teams,
        has_password=bool(user and user.password_hash),
    )


@pages.get("/account")
async def account_page(request: Request, console: TheConsole, caller: MayBeAnyCaller) -> Response:
    return page(request, "accounts/account.html", account=await account(console, caller))


@api.put("/account/password")
async def change_own_password(
    request: Request, response: Response, console: TheConsole, caller: MayBeAnyCaller, given: PasswordChange
) -> AccessOutcome:
    """Ends the user's other sessions."""
    _require_session(caller)
    user, throttle = await users.require_user(console.log, caller.name), throttle_of(request)
    with throttle.attempt(throttle.of_known_browser(user.stamp)):
        if not await passwords.is_password(given.current, user.password_hash):
            await record_failure(request, console, user.name, "wrong password when changing it")
            raise HTTPException(400, "The current password is wrong.")
    user = await users.set_password(
        console.log, user.name, await passwords.hash_password(given.password), caller.name
    )
    await let_in(request, response, console, user)
    return AccessOutcome(message="Your password is changed, and your other sessions have ended.")


@api.post("/logout")
async def log_out(
    request: Request, response: Response, console: TheConsole, caller: MayBeAnyCaller
) -> AccessOutcome:
    _require_session(caller)
    await sessions.end_session(console.log, cookie(request, "session"), caller.name)
    set_cookie(request, response, "session", "", 0)
    return AccessOutcome(message="You have logged out.")
