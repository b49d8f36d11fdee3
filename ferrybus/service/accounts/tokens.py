"""Bearer tokens. Several may share a name, so that one can be replaced without a gap."""

import hmac
import re
import secrets
from collections.abc import Collection
from datetime import datetime, timedelta

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from ferrybus.bus.store import LogStore
from ferrybus.foundation import clock
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.settings import Duration
from ferrybus.routines.definition import capability
from ferrybus.service.accounts.records import USED, Change, Unknown, changing, checked_name, digest
from ferrybus.service.accounts.roles import LEAST_ROLE, RANKS, Role, Scope, scopes_of
from ferrybus.service.accounts.teams import Teams, common_teams, describe_teams, refuse_if_beyond_teams
from ferrybus.service.accounts.users import require_user

TOKENS = "access/token/"
GATEWAY = "gateway"
DEFAULT_SCOPES: tuple[Scope, ...] = ("read", "metrics", "events")
DEFAULT_LIFETIME = "90d"


class Token(BaseModel, frozen=True):
    id: str
    name: str
    kind: str = "api"  # or GATEWAY; each opens only its own routes
    capabilities: list[str] = []  # a gateway's
    digest: str = Field(repr=False)
    role: Role
    scopes: list[Scope]
    teams: Teams = None
    owner: str | None  # a user, whose role and teams limit it
    created: datetime
    expires: datetime | None
    is_confirmed: bool = True  # not after a restore

    @property
    def has_expired(self) -> bool:
        return self.expires is not None and self.expires <= clock.now()


def grant(role: Role | None, scopes: Collection[Scope]) -> tuple[Role, list[Scope]]:
    """Either follows from the other."""
    scopes = scopes or (scopes_of(role) if role else DEFAULT_SCOPES)
    least = max((LEAST_ROLE[each] for each in scopes), key=RANKS.index)
    if role and (beyond := sorted(set(scopes) - scopes_of(role))):
        raise UsageError(
            f"the role {role} lacks the scope '{beyond[0]}'. Give the role {least}, or leave it out."
        )
    return role or least, [each for each in LEAST_ROLE if each in scopes]


def _expiry(lifetime: str) -> datetime | None:
    if lifetime == "never":
        return None
    try:
        if seconds := TypeAdapter(Duration).validate_python(lifetime):
            return clock.now() + timedelta(seconds=seconds)
    except ValidationError:
        pass
    raise UsageError("expires: write a time such as 12h or 90d, or 'never'.")


def put(change: Change, token: Token) -> None:
    change.marks[TOKENS + token.id] = token.model_dump(mode="json")


def _new_secret() -> tuple[str, str]:
    id = secrets.token_hex(6)
    return id, f"fbt_{id}_{secrets.token_hex(24)}"


async def create_gateway_token(
    log: LogStore, name: str, by: str, capabilities: Collection[str], lifetime: str = DEFAULT_LIFETIME
) -> tuple[Token, str]:
    """Nobody owns it, so that a gateway does not stop when a person leaves."""
    if not capabilities:
        raise UsageError(
            "a gateway gets only the runs that need one of its capabilities. Give it one, such as dmz."
        )
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise UsageError("a gateway's name has up to 100 letters, digits and . - _")
    try:
        capabilities = list(map(capability, capabilities))
    except ValueError as error:
        raise UsageError(f"{str(error).partition(' Write')[0]} Give each by itself.") from None
    id, secret = _new_secret()
    token = Token(
        id=id,
        name=name,
        kind=GATEWAY,
        capabilities=sorted(set(capabilities)),
        digest=digest(secret),
        role="viewer",
        scopes=[],
        owner=None,
        created=clock.now(),
        expires=_expiry(lifetime),
    )
    async with changing(log, by) as change:
        put(change, token)
        data = token.model_dump(mode="json", include={"id", "name", "kind", "capabilities", "expires"})
        change.record(
            "token.created", f"created a token for the gateway {name} ({', '.join(token.capabilities)})", data
        )
    return token, secret


async def create_token(
    log: LogStore,
    name: str,
    by: str,
    *,
    role: Role | None = None,
    scopes: Collection[Scope] = (),
    lifetime: str = DEFAULT_LIFETIME,
    owner: str | None = None,
    teams: Teams = None,
) -> tuple[Token, str]:
    """With its secret, which nothing keeps."""
    role, scopes = grant(role, scopes)
    id, secret = _new_secret()
    async with changing(log, by) as change:
        user = await require_user(log, owner) if owner else None
        if user and not set(scopes) <= scopes_of(user.role):
            raise UsageError(f"{user.name} is only {user.role}, and a token cannot do more than its owner.")
        if user and teams and common_teams(teams, user.teams) != teams:
            raise UsageError(
                f"{user.name} is {describe_teams(user.teams)}, and a token cannot see more than its owner."
            )
        teams = common_teams(teams, user.teams if user else None)
        refuse_if_beyond_teams(scopes, teams)
        token = Token(
            id=id,
            name=checked_name(name),
            digest=digest(secret),
            role=role,
            scopes=scopes,
            teams=teams,
            owner=user.name if user else None,
            created=clock.now(),
            expires=_expiry(lifetime),
        )
        put(change, token)
        data = token.model_dump(
            mode="json", include={"id", "name", "role", "scopes", "teams", "owner", "expires"}
        )
        change.record("token.created", f"created the token {name} ({', '.join(scopes)})", data)
    return token, secret


async def find_token(log: LogStore, secret: str, kind: str = "api") -> Token | None:
    """Only one that is good now."""
    form = re.fullmatch(r"fbt_([0-9a-f]{12})_[0-9a-f]+", secret)
    token = await live_token(log, form[1]) if form else None
    return (
        token if token and token.kind == kind and hmac.compare_digest(token.digest, digest(secret)) else None
    )


async def live_token(log: LogStore, id: str) -> Token | None:
    token = Token.model_validate(mark) if (mark := await log.mark(TOKENS + id)) else None
    return None if token is None or token.has_expired or not token.is_confirmed else token


async def all_tokens(log: LogStore) -> list[Token]:
    tokens = [Token.model_validate(mark) async for _, mark in log.all_marks(TOKENS)]
    return sorted(tokens, key=lambda each: (each.name, each.created))


def drop(change: Change, token: Token) -> None:
    change.marks |= {TOKENS + token.id: None, USED + token.id: None}
    change.record("token.revoked", f"revoked the token {token.name}", {"id": token.id, "name": token.name})


async def require_token(log: LogStore, name_or_id: str) -> Token:
    tokens = await all_tokens(log)
    found = [each for each in tokens if each.id == name_or_id] or [
        each for each in tokens if each.name == name_or_id
    ]
    if not found:
        raise Unknown("there is no token of that name or id. `ferrybus token list` shows them.")
    if len(found) > 1:
        ids = ", ".join(each.id for each in found)
        raise UsageError(
            f"several tokens are called '{name_or_id}'. Give one of their ids, oldest first: {ids}."
        )
    return found[0]


async def revoke_token(log: LogStore, name_or_id: str, by: str) -> Token:
    async with changing(log, by) as change:
        drop(change, token := await require_token(log, name_or_id))
        return token
