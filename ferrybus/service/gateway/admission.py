"""A gateway's three credentials: its token, access tokens made from that, and a key for each assignment.

Each is checked against the token on every request, so a revocation ends all of them at once.
"""

import hmac
import re
import secrets
from dataclasses import dataclass
from datetime import UTC, timedelta

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogStore, Mark
from ferrybus.foundation import clock
from ferrybus.foundation.errors import FerrybusError
from ferrybus.service.accounts.records import digest, used_now
from ferrybus.service.accounts.tokens import Token, live_token
from ferrybus.service.gateway import board
from ferrybus.service.gateway.board import SEEN, WORK, Work, is_fresh

ACCESS_SECONDS = 300
_ACCESS = "gateway/access/"  # then a token's id and an instance
_MOST_INSTANCES = 100
_ALARM_DAYS = (14, 7, 3, 1)


@dataclass(frozen=True)
class Visitor:
    token: Token
    instance: str  # one start of one process

    @property
    def place(self) -> str:
        return f"{self.token.name}/{self.instance}"


async def grant_access(log: LogStore, visitor: Visitor) -> str:
    token, granted = visitor.token, await log.marks(_ACCESS)
    marks: dict[str, Mark | None] = {
        name: None for name, each in granted.items() if each["until"] < board.now()
    }
    own = f"{_ACCESS}{token.id}/{visitor.instance}"
    others = [name for name in granted.keys() - {own, *marks} if name.startswith(_ACCESS + token.id)]
    if len(others) >= _MOST_INSTANCES:
        raise FerrybusError(f"{_MOST_INSTANCES} gateways use this token already. Give each its own.")
    secret = f"fba_{token.id}_{visitor.instance}_{secrets.token_hex(24)}"
    marks[own] = {"digest": digest(secret), "until": board.now() + ACCESS_SECONDS}
    await log.append(_alarms(token), marks=marks | used_now(token.id))
    return secret


async def end_access(log: LogStore, visitor: Visitor) -> None:
    await log.append([], marks={f"{_ACCESS}{visitor.token.id}/{visitor.instance}": None})


async def find_visitor(log: LogStore, secret: str) -> Visitor | None:
    form = re.fullmatch(r"fba_([0-9a-f]{12})_([0-9a-f]{16})_[0-9a-f]+", secret)
    mark = form and await log.mark(f"{_ACCESS}{form[1]}/{form[2]}")
    if not (
        form and mark and mark["until"] > board.now() and hmac.compare_digest(mark["digest"], digest(secret))
    ):
        return None
    token = await live_token(log, form[1])
    return Visitor(token, form[2]) if token else None


async def find_work(log: LogStore, key: str) -> Work | None:
    """Only while its node waits for it, and its gateway is heard from with a token that is good for it."""
    form = re.fullmatch(r"fbr_[0-9a-f]+_([\w.-]{1,100}/[0-9a-f]{16}/[0-9a-f]{32})", key)
    mark = form and await log.mark(WORK + form[1])
    if not (mark and is_fresh(mark["seen"]) and hmac.compare_digest(mark["key_digest"], digest(key))):
        return None
    work = Work.model_validate(mark)
    seen = await log.mark(SEEN + work.place)
    token = await live_token(log, seen["token"]) if seen and is_fresh(seen["seen"]) else None
    return work if token and set(work.needs) <= set(token.capabilities) else None


def expiry_warning(token: Token) -> str:
    if not token.expires or token.expires - clock.now() > timedelta(days=_ALARM_DAYS[0]):
        return ""
    options = "".join(f" --capability {each}" for each in token.capabilities)
    return (
        f"the token of the gateway {token.name} expires on {token.expires.astimezone(UTC):%Y-%m-%d %H:%M} UTC. "
        f"Give it a new one, from `ferrybus token create {token.name} --gateway{options}`."
    )


def _alarms(token: Token) -> list[Event]:
    """Errors, since by default only those are mailed. The log passes over an id that it has."""
    if not (token.expires and (message := expiry_warning(token))):
        return []
    days = min(each for each in _ALARM_DAYS if token.expires - clock.now() <= timedelta(days=each))
    event = Event(
        id=f"token:{token.id}:{days}",
        type="token.expiring",
        level="error",
        message=message,
        headers={"gateway": token.name},
        data={"id": token.id, "name": token.name, "expires": clock.timestamp(token.expires)},
    )
    return [event]
