"""The ways in with a password: the login form, and the first admin's link."""

import re
import secrets
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field

from ferrybus.console import demo
from ferrybus.console.access.identifying import cookie, derived, same, set_cookie
from ferrybus.console.access.network import address_of
from ferrybus.console.context import Console, TheConsole
from ferrybus.console.rendering import page
from ferrybus.foundation.users import folded
from ferrybus.service.accounts import first_login, passwords
from ferrybus.service.accounts.sessions import start_session
from ferrybus.service.accounts.throttle import Throttle
from ferrybus.service.accounts.users import User, find_user, has_users

pages, api = APIRouter(), APIRouter()

Name = Annotated[str, Field(min_length=1, max_length=100)]
Password = Annotated[
    str, Field(max_length=passwords.LONGEST, repr=False, json_schema_extra={"format": "password"})
]
_KNOWN_FOR = 365 * 86400


class Credentials(BaseModel):
    name: Name
    password: Password


class FirstAdmin(Credentials):
    code: str = Field("", max_length=100, repr=False)


class AccessOutcome(BaseModel):
    message: str


def local_target(target: str) -> str:
    """Browsers take //host and /\\host for another site, and overlook tabs and line breaks."""
    return target if re.fullmatch(r"/(?!/)[!-\[\]-~]{0,2000}", target) else "/"


def throttle_of(request: Request) -> Throttle:
    throttle: Throttle = request.app.state.throttle
    return throttle


def form_page(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    """There is no session yet, so the form's CSRF token comes from a cookie of its own."""
    secret = cookie(request, "login")
    secret = secret if re.fullmatch("[0-9a-f]{32}", secret) else secrets.token_hex(16)
    response = page(request, template, status, caller=None, csrf=derived(secret, "csrf"), **values)
    set_cookie(request, response, "login", secret)
    return response


async def let_in(request: Request, response: Response, console: Console, user: User) -> None:
    set_cookie(request, response, "session", await start_session(console.log, user, address_of(request)))
    browser = secrets.token_hex(8)
    set_cookie(request, response, "browser", f"{browser}.{derived(user.stamp, browser)}", _KNOWN_FOR)


async def record_failure(request: Request, console: Console, name: str | None, reason: str) -> None:
    if failures := throttle_of(request).failures_to_record():
        address = address_of(request)
        message = f"a login{f' as {name}' if name else ''} from {address} failed: {reason}"
        message += f" ({failures - 1} more failed since the last such event)" if failures > 1 else ""
        data = {"user": name, "address": address, "failures": failures}
        await console.record(address, "login.failed", message, data, "warning")


@pages.get("/login")
async def login_page(request: Request, console: TheConsole, next: str = "/") -> Response:
    if request.state.caller:
        return RedirectResponse(local_target(next), 303)
    is_new = not (console.config.console.oidc or await has_users(console.log))
    shown = {"target": local_target(next), "is_new": is_new, "demo": await console.log.mark(demo.MARK)}
    return form_page(request, "accounts/login.html", 200, fault="", **shown)


@api.post("/login")
async def log_in(
    request: Request, response: Response, console: TheConsole, given: Credentials
) -> AccessOutcome:
    """For the login page, whose cookie and CSRF token it needs. Programs send a bearer token instead."""
    user, throttle = await find_user(console.log, given.name), throttle_of(request)
    browser, _, proof = cookie(request, "browser").partition(".")
    if user and same(proof, derived(user.stamp, browser)):
        charges = throttle.of_known_browser(browser)
    else:  # with the stamp, a new password lifts the account's throttle
        charges = throttle.of_stranger(user.stamp if user else folded(given.name), address_of(request))
    with throttle.attempt(charges):
        if not await passwords.is_password(given.password, user.password_hash if user else None) or not user:
            # An unknown name is not recorded: it is often a password in the wrong field.
            await record_failure(request, console, user.name if user else None, "wrong name or password")
            raise HTTPException(401, "The name or the password is wrong.")
    if not user.is_confirmed:
        await record_failure(request, console, user.name, "not confirmed since the restore")
        raise HTTPException(
            401,
            "The state was restored from a backup. An admin must confirm you: `ferrybus user confirm`.",
        )
    await let_in(request, response, console, user)
    return AccessOutcome(message="")


@pages.get("/setup")
async def setup_page(request: Request, console: TheConsole) -> Response:
    if await has_users(console.log):
        return RedirectResponse("/login", 303)
    return form_page(request, "accounts/setup.html")


@api.post("/setup")
async def set_up(
    request: Request, response: Response, console: TheConsole, given: FirstAdmin
) -> AccessOutcome:
    """Makes the first account, with the code from the setup link."""
    await first_login.require_code(console.log, given.code)  # before any hashing
    hashed = await passwords.hash_password(given.password)
    user = await first_login.add_first_admin(console.log, given.code, given.name, hashed)
    await let_in(request, response, console, user)
    return AccessOutcome(message=f"Welcome, {user.name}. Add your colleagues under Access.")
