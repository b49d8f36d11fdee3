"""Roles, and the scopes that each one has."""

from typing import Literal, get_args

Role = Literal["viewer", "operator", "admin"]
Scope = Literal["read", "operate", "content", "events", "metrics", "configure", "administer"]

RANKS: tuple[Role, ...] = get_args(Role)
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
    return frozenset(scope for scope, least in LEAST_ROLE.items() if RANKS.index(least) <= RANKS.index(role))
