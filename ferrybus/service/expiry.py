"""Telling people of keys and the like that expire soon: in `check`, and by one event a day."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from ferrybus.bus.events import Event, Level
from ferrybus.bus.store import LogStore
from ferrybus.foundation import clock
from ferrybus.foundation.redaction import explain
from ferrybus.foundation.text import count
from ferrybus.foundation.threads import in_thread
from ferrybus.processing_steps.expiring import Expiring, Expiry
from ferrybus.service.config import Config

# By default only errors are mailed, so there is one as each of these times before the end is reached.
_ALARM_DAYS = (14, 7, 3, 1)


@dataclass(frozen=True)
class Notice:
    transfer: str
    level: Level
    what: str
    message: str
    expires: datetime | None = None  # None if the step could not tell


def find_expiring(config: Config, within: float) -> list[Notice]:
    """What has expired, or will within so many seconds."""
    return list(dict.fromkeys(_notices(config, clock.now() + timedelta(seconds=within))))


async def record_expiring(config: Config, log: LogStore, within: float) -> list[Notice]:
    """Safe to call at any time: each notice is logged once for each day in UTC, and each alarm once."""
    notices = await in_thread(lambda: find_expiring(config, within))
    if notices:
        await log.append([event for each in notices for event in _events(each)])
    return notices


def _notices(config: Config, horizon: datetime) -> Iterator[Notice]:
    for name, transfer in config.transfers.items():
        for each in transfer.steps:
            if not isinstance(each.step, Expiring):
                continue
            try:
                yield from [_notice(name, end) for end in each.step.expiries() if end.when <= horizon]
            except Exception as error:  # one step's trouble must not hide another's expiry
                why = explain(error, each.step.settings)
                yield Notice(
                    name, "error", each.type, f"cannot tell when the keys of {each.type} expire: {why}"
                )


def _notice(transfer: str, expiry: Expiry) -> Notice:
    when, left = f"{expiry.when.astimezone(UTC):%Y-%m-%d %H:%M} UTC", expiry.when - clock.now()
    if left <= timedelta(0):
        message = f"{expiry.what} expired on {when}. Renew or replace it."
        return Notice(transfer, "error", expiry.what, message, expiry.when)
    soon = f"in {count(left.days, 'day')}" if left.days else "within a day"
    message = f"{expiry.what} expires {soon}, on {when}. Renew or replace it."
    return Notice(transfer, "warning", expiry.what, message, expiry.when)


def _events(notice: Notice) -> Iterator[Event]:
    yield _event(notice, notice.level, str(clock.now().astimezone(UTC).date()))
    if notice.level == "warning" and notice.expires:
        left = notice.expires - clock.now()
        if reached := [days for days in _ALARM_DAYS if left <= timedelta(days=days)]:
            yield _event(notice, "error", f"{min(reached)} days before {notice.expires.timestamp()}")


def _event(notice: Notice, level: Level, occasion: str) -> Event:
    # The log passes over an id that it has. The message is left out, because it counts the days.
    same = f"expiry {occasion} {notice.transfer} {notice.what} {level}"
    return Event(
        id=hashlib.sha256(same.encode(errors="replace")).hexdigest()[:32],
        type="key.expiring" if notice.level == "warning" else "key.unusable",
        level=level,
        message=notice.message,
        headers={"transfer": notice.transfer},
        data={"expires": notice.expires and clock.timestamp(notice.expires)},
    )
