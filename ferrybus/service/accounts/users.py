"""Users: local ones with a password, and those that a single sign-on provider vouches for."""

import secrets
from datetime import datetime

from pydantic import BaseModel, Field

from ferrybus.bus.store import LogStore
from ferrybus.foundation import clock
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.users import folded, normalized
from ferrybus.service.accounts.records import Change, Unknown, changing, checked_name, fitted_name
from ferrybus.service.accounts.roles import Role, scopes_of
from ferrybus.service.accounts.teams import Teams, describe_teams, refuse_if_beyond_teams

USERS = "access/user/"


class LastAdmin(FerrybusError):
    pass


class User(BaseModel, frozen=True):
    name: str
    role: Role
    teams: Teams = None
    password_hash: str | None = Field(default=None, repr=False)
    identity: tuple[str, str] | None = None  # the provider's issuer and subject
    id: str = Field(default_factory=lambda: secrets.token_hex(8))
    # Sessions and known browsers are tied to this, so a new one ends them all.
    stamp: str = Field(default_factory=lambda: secrets.token_hex(16), repr=False)
    created: datetime = Field(default_factory=lambda: clock.now())
    is_confirmed: bool = True  # not after a restore


async def find_user(log: LogStore, name: str) -> User | None:
    mark = await log.mark(USERS + folded(name)) if name.isprintable() else None
    return User.model_validate(mark) if mark else None


async def require_user(log: LogStore, name: str) -> User:
    if user := await find_user(log, name):
        return user
    raise Unknown(f"there is no user '{name}'. `ferrybus user list` shows them.")


async def all_users(log: LogStore) -> list[User]:
    return [User.model_validate(mark) async for _, mark in log.all_marks(USERS)]


async def has_users(log: LogStore) -> bool:
    return bool(await log.marks(USERS, limit=1))


def put(change: Change, user: User) -> User:
    change.marks[USERS + folded(user.name)] = user.model_dump(mode="json")
    return user


def put_new(change: Change, user: User) -> User:
    refuse_if_beyond_teams(scopes_of(user.role), user.teams)
    message = f"added the user {user.name} as {user.role}" + f" {describe_teams(user.teams)}" * bool(
        user.teams
    )
    change.record("user.added", message, {"user": user.name, "role": user.role, "teams": user.teams})
    return put(change, user)


def put_role(change: Change, user: User, role: Role) -> User:
    refuse_if_beyond_teams(scopes_of(role), user.teams)
    if role != user.role:
        message = f"changed the role of {user.name} from {user.role} to {role}"
        change.record("user.changed", message, {"user": user.name, "role": role})
    return put(change, user.model_copy(update={"role": role}))


def with_teams(change: Change, user: User, teams: Teams) -> User:
    """The caller puts it."""
    if teams != user.teams:
        message = f"changed the teams of {user.name}, who is now {describe_teams(teams)}"
        change.record("user.changed", message, {"user": user.name, "teams": teams})
    return user.model_copy(update={"teams": teams})


def spelt(name: str) -> str:
    return checked_name(normalized(name))


async def add_user(
    log: LogStore, name: str, role: Role, password_hash: str, by: str, teams: Teams = None
) -> User:
    async with changing(log, by) as change:
        if other := await find_user(log, name):
            raise FerrybusError(f"there is already a user '{other.name}'. Choose another name.")
        return put_new(change, User(name=spelt(name), role=role, teams=teams, password_hash=password_hash))


async def set_password(log: LogStore, name: str, password_hash: str, by: str) -> User:
    """This ends the user's sessions."""
    async with changing(log, by) as change:
        user = await _require_local(log, name, "password")
        change.record("user.changed", f"set a new password for {user.name}", {"user": user.name})
        return put(
            change, user.model_copy(update={"password_hash": password_hash, "stamp": secrets.token_hex(16)})
        )


async def set_role(log: LogStore, name: str, role: Role, by: str) -> User:
    async with changing(log, by) as change:
        user = await _require_local(log, name, "role")
        if role != "admin":
            await refuse_if_last_admin(log, user)
        return put_role(change, user, role)


async def set_teams(log: LogStore, name: str, teams: Teams, by: str) -> User:
    async with changing(log, by) as change:
        user = await _require_local(log, name, "teams")
        refuse_if_beyond_teams(scopes_of(user.role), teams)
        return put(change, with_teams(change, user, teams))


async def refuse_if_last_admin(log: LogStore, user: User) -> None:
    if (
        user.role == "admin"
        and user.is_confirmed
        and not any(
            each.role == "admin" and each.is_confirmed and each.id != user.id for each in await all_users(log)
        )
    ):
        raise LastAdmin(f"{user.name} is the last admin. Make someone else an admin first.")


async def _require_local(log: LogStore, name: str, what: str) -> User:
    user = await require_user(log, name)
    if user.identity:
        raise FerrybusError(f"{user.name} logs in by single sign-on. Change the {what} at the provider.")
    return user


async def admit(
    log: LogStore,
    identity: tuple[str, str],
    name: str,
    role: Role,
    teams: Teams = None,
    *,
    maps_teams: bool = False,
) -> User:
    """The provider's subject decides who this is. A name is only a label, which people can often choose there.

    A member stays one if the configuration no longer maps teams, so that removing the mapping opens nothing.
    """
    name = fitted_name(normalized(name))
    async with changing(log, "single sign-on") as change:
        for user in await all_users(log):
            if user.identity == identity:
                user = with_teams(change, user, teams if maps_teams else user.teams)
                return put_role(change, user.model_copy(update={"is_confirmed": True}), role)
        if await find_user(log, name):
            raise FerrybusError(
                f"the name '{name}' belongs to another account. Ask an admin to remove that one."
            )
        return put_new(change, User(name=name, role=role, teams=teams, identity=identity))


async def shut_out(log: LogStore, identity: tuple[str, str], *, maps_teams: bool = False) -> None:
    """For someone whom the provider no longer lets in: their sessions end, and their tokens can only read.

    If it decides the teams, there is nothing left for them to read.
    """
    async with changing(log, "single sign-on") as change:
        for user in await all_users(log):
            if user.identity == identity:
                user = with_teams(change, user, [] if maps_teams else user.teams)
                put_role(change, user.model_copy(update={"stamp": secrets.token_hex(16)}), "viewer")
