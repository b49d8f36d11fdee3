"""The two steps of single sign-on."""

import secrets
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from ferrybus.console.access.identifying import cookie, same, set_cookie
from ferrybus.console.access.network import address_of
from ferrybus.console.areas.accounts.login import form_page, let_in, local_target, record_failure, throttle_of
from ferrybus.console.context import Console, NotFound, TheConsole
from ferrybus.foundation.errors import FerrybusError, describe
from ferrybus.service.accounts.users import User, admit, shut_out

if TYPE_CHECKING:
    from ferrybus.console.access.oidc import Flow

pages, api = APIRouter(), APIRouter()

_SECONDS_AT_THE_PROVIDER = 900


def _flow(console: Console, secret: str) -> "Flow":
    settings = console.config.console
    if settings.oidc is None:
        raise NotFound("Single sign-on is not set up.")
    from ferrybus.console.access.oidc import Flow

    return Flow(settings.oidc, f"{settings.url}/login/callback", secret)


async def _refuse(request: Request, console: Console, target: str, fault: Exception) -> Response:
    await record_failure(request, console, None, f"single sign-on: {describe(fault)}")
    message = f"Single sign-on failed: {describe(fault)}"
    return form_page(request, "accounts/login.html", 403, target=target, is_new=False, fault=message)


@pages.get("/login/sso")
async def go_to_provider(request: Request, console: TheConsole, next: str = "/") -> Response:
    flow, target, throttle = _flow(console, secrets.token_hex(32)), local_target(next), throttle_of(request)
    try:
        with throttle.attempt(throttle.of_sign_on(address_of(request)), kind="provider"):
            response = RedirectResponse(await flow.first_step(), 303)
    except (FerrybusError, OSError) as fault:
        return await _refuse(request, console, target, fault)
    set_cookie(request, response, "sso", f"{flow.secret}.{quote(target, safe='')}", _SECONDS_AT_THE_PROVIDER)
    return response


@pages.get("/login/callback")
async def return_from_provider(
    request: Request, console: TheConsole, state: str = "", code: str = "", error: str = ""
) -> Response:
    secret, _, target = cookie(request, "sso").partition(".")
    flow, target, throttle = _flow(console, secret), local_target(unquote(target)), throttle_of(request)
    try:
        if not (secret and same(state, flow.state)):
            raise FerrybusError("this login began in another browser or tab, or too long ago. Try again.")
        if not code:
            raise FerrybusError(f"the provider refused ({error[:60]}).")
        with throttle.attempt(throttle.of_sign_on(address_of(request)), kind="provider"):
            user = await _user_of(console, flow, code)
    except (FerrybusError, OSError) as fault:
        return await _refuse(request, console, target, fault)
    response = RedirectResponse(target, 303)
    set_cookie(request, response, "sso", "", 0)
    await let_in(request, response, console, user)
    return response


async def _user_of(console: Console, flow: "Flow", code: str) -> User:
    person = await flow.finish(code)
    maps_teams = bool(flow.settings.teams or flow.settings.no_team or person.role == "admin")
    if person.role is None or person.teams == []:
        await shut_out(console.log, person.identity, maps_teams=maps_teams)
        claim, lacking = flow.settings.roles_claim, "team" if person.role else "role"
        raise FerrybusError(
            f"nothing in the claim '{claim}' gives {person.name[:100]} a {lacking}. Ask an admin."
        )
    return await admit(
        console.log, person.identity, person.name, person.role, person.teams, maps_teams=maps_teams
    )
