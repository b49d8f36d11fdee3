"""Who is asking, and what a route demands of them."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from ferrybus.service.accounts.roles import LEAST_ROLE, Role, Scope
from ferrybus.service.accounts.teams import Teams


@dataclass(frozen=True)
class Caller:
    name: str  # for the record
    role: Role
    scopes: frozenset[Scope]
    csrf: str = ""  # of a browser's session
    user: str | None = None  # who is logged in, or owns the token
    teams: Teams = None
    # The id of the user who is logged in. A token has none: others can make it for its owner, or hand it on.
    person: str | None = None

    @property
    def is_member(self) -> bool:
        return self.teams is not None

    def may(self, scope: Scope) -> bool:
        return scope in self.scopes


@dataclass(frozen=True)
class Needs:
    scope: Scope | None  # None is for what concerns only the caller

    async def __call__(self, request: Request) -> Caller:
        caller: Caller | None = getattr(request.state, "caller", None)
        if caller is None:
            raise HTTPException(401, "Log in, or send a token.", {"WWW-Authenticate": "Bearer"})
        if self.scope and not caller.may(self.scope):
            raise HTTPException(
                403, f"This needs the role {LEAST_ROLE[self.scope]}, with the scope '{self.scope}'."
            )
        return caller


MayRead = Annotated[Caller, Depends(Needs("read"))]
MayOperate = Annotated[Caller, Depends(Needs("operate"))]
MayFetchContent = Annotated[Caller, Depends(Needs("content"))]
MaySendEvents = Annotated[Caller, Depends(Needs("events"))]
MayScrape = Annotated[Caller, Depends(Needs("metrics"))]
MayConfigure = Annotated[Caller, Depends(Needs("configure"))]
MayAdminister = Annotated[Caller, Depends(Needs("administer"))]
MayBeAnyCaller = Annotated[Caller, Depends(Needs(None))]
