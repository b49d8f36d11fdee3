"""Users and tokens, for admins."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import BaseModel, Field

from ferrybus.console.access.callers import Caller, MayAdminister
from ferrybus.console.areas.accounts.login import AccessOutcome, Credentials, Name, Password
from ferrybus.console.context import TheConsole
from ferrybus.console.rendering import page
from ferrybus.console.teams.visibility import routines_of
from ferrybus.service.accounts import confirming, removal, tokens, users
from ferrybus.service.accounts.listing import ListedToken, ListedUser, list_tokens, list_users
from ferrybus.service.accounts.passwords import hash_password
from ferrybus.service.accounts.roles import RANKS, Role, Scope, scopes_of
from ferrybus.service.accounts.teams import chosen_teams, describe_teams

pages, api = APIRouter(), APIRouter()

TeamNames = Annotated[list[str], Field(max_length=1000, description="Without any, every transfer is seen.")]


class NewUser(Credentials, extra="forbid"):
    role: Role
    teams: TeamNames = []  # noqa: RUF012


class NewTeams(BaseModel, extra="forbid"):
    teams: TeamNames = []


class NewRole(BaseModel, extra="forbid"):
    role: Role


class NewPassword(BaseModel, extra="forbid"):
    password: Password


class Succession(BaseModel, extra="forbid"):
    successor: Name | None = Field(None, description="Who gets their tokens. Default: they are revoked.")


class NewToken(BaseModel, extra="forbid"):
    name: Name
    role: Role | None = Field(None, description="Without `scopes`, it gets all of this role's.")
    scopes: list[Scope] = Field([], max_length=20, description="Default: read, metrics and events.")
    teams: TeamNames = []
    expires: str = Field(tokens.DEFAULT_LIFETIME, max_length=30, description="Such as 12h or 365d, or never.")


class NewGatewayToken(BaseModel, extra="forbid"):
    name: Name
    capabilities: str = Field(max_length=1000, description="With commas or spaces between them.")
    expires: str = Field(tokens.DEFAULT_LIFETIME, max_length=30, description="Such as 12h or 365d, or never.")


class IssuedToken(BaseModel):
    id: str
    token: str = Field(description="It is not shown again.", repr=False)
    scopes: list[Scope]
    expires: datetime | None


def _refuse_if_above(caller: Caller, role: Role) -> None:
    """Else a narrow token could log in as such a user, and so widen itself."""
    if not caller.scopes.issuperset(scopes_of(role)):
        raise HTTPException(403, f"This needs all the scopes of the role {role}.")


@pages.get("/access")
async def access_page(request: Request, console: TheConsole, caller: MayAdminister) -> Response:
    found = {"users": await get_users(console, caller), "tokens": await get_tokens(console, caller)}
    config = console.config
    teams = {name: (each.groups, routines_of(config, [name])) for name, each in config.teams.items()}
    return page(request, "accounts/access.html", roles=RANKS, teams=teams, **found)


@api.get("/users")
async def get_users(console: TheConsole, caller: MayAdminister) -> list[ListedUser]:
    return await list_users(console.log)


@api.post("/users")
async def add_user(console: TheConsole, caller: MayAdminister, given: NewUser) -> AccessOutcome:
    _refuse_if_above(caller, given.role)
    teams = chosen_teams(given.teams, console.config.teams)
    user = await users.add_user(
        console.log, given.name, given.role, await hash_password(given.password), caller.name, teams
    )
    return AccessOutcome(message=f"Added {user.name} as {user.role}.")


@api.put("/users/{name}/role")
async def set_role(console: TheConsole, caller: MayAdminister, name: str, given: NewRole) -> AccessOutcome:
    _refuse_if_above(caller, given.role)
    user = await users.set_role(console.log, name, given.role, caller.name)
    return AccessOutcome(message=f"{user.name} is now {user.role}.")


@api.put("/users/{name}/teams")
async def set_teams(console: TheConsole, caller: MayAdminister, name: str, given: NewTeams) -> AccessOutcome:
    _refuse_if_above(caller, (await users.require_user(console.log, name)).role)
    teams = chosen_teams(given.teams, console.config.teams)
    user = await users.set_teams(console.log, name, teams, caller.name)
    return AccessOutcome(message=f"{user.name} is now {describe_teams(teams)}.")


@api.put("/users/{name}/password")
async def set_password(
    console: TheConsole, caller: MayAdminister, name: str, given: NewPassword
) -> AccessOutcome:
    """Ends that user's sessions."""
    _refuse_if_above(caller, (await users.require_user(console.log, name)).role)
    user = await users.set_password(console.log, name, await hash_password(given.password), caller.name)
    return AccessOutcome(message=f"{user.name} has a new password.")


@api.post("/users/{name}/confirm")
async def confirm_user(console: TheConsole, caller: MayAdminister, name: str) -> AccessOutcome:
    """Lets them log in again after a restore."""
    user = await users.require_user(console.log, name)
    _refuse_if_above(caller, user.role)
    await confirming.confirm_users(console.log, user.name, caller.name)
    return AccessOutcome(message=f"{user.name} is confirmed as {user.role}.")


@api.delete("/users/{name}")
async def remove_user(
    console: TheConsole, caller: MayAdminister, name: str, given: Succession | None = None
) -> AccessOutcome:
    done = await removal.remove_user(console.log, name, caller.name, given.successor if given else None)
    return AccessOutcome(message=f"You {done}.")


@api.get("/tokens")
async def get_tokens(console: TheConsole, caller: MayAdminister) -> list[ListedToken]:
    return await list_tokens(console.log)


@api.post("/tokens")
async def create_token(console: TheConsole, caller: MayAdminister, given: NewToken) -> IssuedToken:
    """The caller owns it."""
    role, scopes = tokens.grant(given.role, given.scopes)
    if not caller.scopes.issuperset(scopes):
        raise HTTPException(403, "A token cannot get a scope that its maker lacks.")
    token, secret = await tokens.create_token(
        console.log,
        given.name,
        caller.name,
        role=role,
        scopes=scopes,
        lifetime=given.expires,
        owner=caller.user,
        teams=chosen_teams(given.teams, console.config.teams),
    )
    return IssuedToken(id=token.id, token=secret, scopes=token.scopes, expires=token.expires)


@api.post("/tokens/gateway")
async def create_gateway_token(
    console: TheConsole, caller: MayAdminister, given: NewGatewayToken
) -> IssuedToken:
    """It also takes the scope `configure`, because a gateway is given secrets."""
    if not caller.may("configure"):
        raise HTTPException(403, "A gateway is given secrets, so this needs the scope 'configure' too.")
    capabilities = given.capabilities.replace(",", " ").split()
    token, secret = await tokens.create_gateway_token(
        console.log, given.name, caller.name, capabilities, given.expires
    )
    return IssuedToken(id=token.id, token=secret, scopes=token.scopes, expires=token.expires)


@api.post("/tokens/{id}/confirm")
async def confirm_token(console: TheConsole, caller: MayAdminister, id: str) -> AccessOutcome:
    """Makes it work again after a restore. That takes the scopes that making it would."""
    token = await tokens.require_token(console.log, id)
    if not caller.scopes.issuperset(["configure"] if token.capabilities else token.scopes):
        raise HTTPException(403, "Only someone who could make this token can confirm it.")
    await confirming.confirm_tokens(console.log, token.id, caller.name)
    return AccessOutcome(message=f"The token {token.name} is confirmed.")


@api.delete("/tokens/{id}")
async def revoke_token(console: TheConsole, caller: MayAdminister, id: str) -> AccessOutcome:
    token = await tokens.revoke_token(console.log, id, caller.name)
    return AccessOutcome(message=f"Revoked the token {token.name}.")
