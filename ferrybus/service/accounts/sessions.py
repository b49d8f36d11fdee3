"""Browsers' sessions. The cookie holds a secret, and the log its hash."""

import secrets
from datetime import datetime

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogStore, Mark
from ferrybus.config.sections.console import SessionSettings
from ferrybus.foundation import clock
from ferrybus.service.accounts.records import USED, digest, last_use, note_use, used_now
from ferrybus.service.accounts.users import User, find_user

SESSIONS = "access/session/"
MOST_PER_USER = 20


def _gone(id: str) -> dict[str, Mark | None]:
    return {SESSIONS + id: None, USED + id: None}


async def start_session(log: LogStore, user: User, address: str) -> str:
    secret = secrets.token_urlsafe(32)
    own = [
        (mark["started"], name) async for name, mark in log.all_marks(SESSIONS) if mark["stamp"] == user.stamp
    ]
    marks = used_now(user.id, digest(secret))
    for _, name in sorted(own, reverse=True)[MOST_PER_USER - 1 :]:
        marks |= _gone(name.removeprefix(SESSIONS))
    marks[SESSIONS + digest(secret)] = {
        "user": user.name,
        "stamp": user.stamp,
        "started": clock.timestamp(clock.now()),
    }
    message = f"{user.name} logged in from {address}"
    event = Event(type="login.succeeded", message=message, data={"by": user.name, "address": address})
    await log.append([event], marks=marks)
    return secret


async def _holder(log: LogStore, id: str, settings: SessionSettings) -> tuple[User, datetime] | None:
    """With the last use, while the session is good."""
    mark = await log.mark(SESSIONS + id)
    user = await find_user(log, mark["user"]) if mark else None
    if not (mark and user) or user.stamp != mark["stamp"]:
        return None
    started, now = datetime.fromisoformat(mark["started"]), clock.now()
    last = await last_use(log, id) or started
    is_over = (now - started).total_seconds() >= settings.longest or (
        now - last
    ).total_seconds() >= settings.idle
    return None if is_over else (user, last)


async def user_of_session(log: LogStore, secret: str, settings: SessionSettings) -> User | None:
    if not (held := await _holder(log, digest(secret), settings)):
        return None
    user, last = held
    await note_use(log, last, user.id, digest(secret))
    return user


async def end_session(log: LogStore, secret: str, name: str) -> None:
    event = Event(type="login.ended", message=f"{name} logged out", data={"by": name})
    await log.append([event], marks=_gone(digest(secret)))


async def drop_ended_sessions(log: LogStore, settings: SessionSettings) -> int:
    ids = [name.removeprefix(SESSIONS) async for name, _ in log.all_marks(SESSIONS)]
    ended = [each for each in ids if not await _holder(log, each, settings)]
    if ended:
        await log.append([], marks={name: None for each in ended for name in _gone(each)})
    return len(ended)
