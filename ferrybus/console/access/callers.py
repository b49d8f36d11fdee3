"""Who is asking, and what a route demands of them."""

from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from fastapi import Depends, HTTPException, Request

Role = Literal["viewer", "operator", "admin"]
Scope = Literal["read", "operate", "content", "events", "metrics", "configure", "administer"]

LEAST_ROLE: dict[Scope, Role] = {
    "read": "viewer",
    "metrics": "viewer",
    "operate": "operator",
    "content": "operator",  # the files themselves
    "events": "operator",  # to send them
    "configure": "admin",  # a configuration can run programs, and may hold passwords
    "administer": "admin",
}


def scopes_of(role: Role) -> frozenset[Scope]:
    ranks = get_args(Role)
    return frozenset(scope for scope, least in LEAST_ROLE.items() if ranks.index(least) <= ranks.index(role))


@dataclass(frozen=True)
class Caller:
    name: str  # for the record
    role: Role
    scopes: frozenset[Scope]
    csrf: str = ""  # of a browser's session

    def may(self, scope: Scope) -> bool:
        return scope in self.scopes


@dataclass(frozen=True)
class Needs:
    scope: Scope

    async def __call__(self, request: Request) -> Caller:
        caller: Caller | None = getattr(request.state, "caller", None)
        if caller is None:
            raise HTTPException(401, "Log in, or send a token.", {"WWW-Authenticate": "Bearer"})
        if not caller.may(self.scope):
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
