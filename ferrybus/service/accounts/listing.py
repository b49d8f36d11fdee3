"""Users and tokens as people may see them: without hashes, and with their last use."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from ferrybus.bus.store import LogStore
from ferrybus.service.accounts.records import last_use
from ferrybus.service.accounts.roles import Role, Scope
from ferrybus.service.accounts.teams import Teams
from ferrybus.service.accounts.tokens import all_tokens
from ferrybus.service.accounts.users import all_users


class ListedUser(BaseModel):
    name: str
    role: Role
    teams: Teams
    login: Literal["password", "single sign-on"]
    created: datetime
    last_active: datetime | None
    is_confirmed: bool


class ListedToken(BaseModel):
    id: str
    name: str
    role: Role
    scopes: list[Scope]
    teams: Teams
    capabilities: list[str]  # only a gateway's token has any
    owner: str | None
    created: datetime
    expires: datetime | None
    expired: bool
    last_used: datetime | None
    is_confirmed: bool


async def list_users(log: LogStore) -> list[ListedUser]:
    return [
        ListedUser(
            **dict(each),
            login="single sign-on" if each.identity else "password",
            last_active=await last_use(log, each.id),
        )
        for each in await all_users(log)
    ]


async def list_tokens(log: LogStore) -> list[ListedToken]:
    return [
        ListedToken(**dict(each), expired=each.has_expired, last_used=await last_use(log, each.id))
        for each in await all_tokens(log)
    ]
