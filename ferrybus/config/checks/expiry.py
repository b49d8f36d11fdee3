"""Telling people of keys and certificates that expire soon: in `check`, and by one event a day."""

import hashlib
from collections.abc import Container, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from ferrybus.bus.events import Event, Level
from ferrybus.bus.store import LogStore
from ferrybus.config.checks.certificates import Owner, own_expiries, server_expiries
from ferrybus.config.checks.excuses import is_excused
from ferrybus.config.model import Config
from ferrybus.foundation import clock
from ferrybus.foundation.redaction import explain
from ferrybus.foundation.text import count
from ferrybus.foundation.threads import in_thread
from ferrybus.processing_steps.expiring import Expiring, Expiry
from ferrybus.transfer.pauses import paused_connections

# By default only errors are mailed, so there is one as each of these times before the end is reached.
_ALARM_DAYS = (14, 7, 3, 1)


@dataclass(frozen=True)
class Notice:
    owner: Owner
    level: Level
    what: str
    message: str
    expires: datetime | None = None  # None if the step could not tell


def find_expiring(config: Config, within: float) -> list[Notice]:
    """What has expired in our files, or will within so many seconds."""
    horizon = clock.now() + timedelta(seconds=within)
    certificates = [_notice(owner, end) for owner, end in own_expiries(config) if end.when <= horizon]
    return list(dict.fromkeys([*_notices_of_steps(config, horizon), *certificates]))


async def find_expiring_servers(config: Config, within: float, paused: Container[str] = ()) -> list[Notice]:
    """Connects to each server that has a certificate."""
    horizon, found = clock.now() + timedelta(seconds=within), await server_expiries(config, paused)
    advice = "Ask its owner when it will be renewed, and whether 'ca_file' or 'fingerprint' must then change."
    return list(dict.fromkeys(_notice(owner, end, advice) for owner, end in found if end.when <= horizon))


async def record_expiring(config: Config, log: LogStore, within: float) -> list[Notice]:
    """Safe to call at any time: each notice is logged once for each day in UTC, and each alarm once."""
    notices = await in_thread(lambda: find_expiring(config, within))
    notices += await find_expiring_servers(config, within, await paused_connections(log))
    if notices:
        await log.append([event for each in notices for event in _events(each)])
    return notices


def _notices_of_steps(config: Config, horizon: datetime) -> Iterator[Notice]:
    for name, transfer in config.transfers.items():
        owner = Owner("transfer", name)
        for each in transfer.all_steps:
            if not isinstance(each.step, Expiring):
                continue
            try:
                yield from [_notice(owner, end) for end in each.step.expiries() if end.when <= horizon]
            except Exception as error:  # one step's trouble must not hide another's expiry
                if is_excused(error, each.step.settings, each.section):
                    continue
                why = explain(error, each.step.settings)
                yield Notice(
                    owner, "error", each.type, f"cannot tell when the keys of {each.type} expire: {why}"
                )


def _notice(owner: Owner, expiry: Expiry, advice: str = "Renew or replace it.") -> Notice:
    when, left = f"{expiry.when.astimezone(UTC):%Y-%m-%d %H:%M} UTC", expiry.when - clock.now()
    if left <= timedelta(0):
        message = f"{expiry.what} expired on {when}. {advice}"
        return Notice(owner, "error", expiry.what, message, expiry.when)
    soon = f"in {count(left.days, 'day')}" if left.days else "within a day"
    message = f"{expiry.what} expires {soon}, on {when}. {advice}"
    return Notice(owner, "warning", expiry.what, message, expiry.when)


def _events(notice: Notice) -> Iterator[Event]:
    yield _event(notice, notice.level, str(clock.now().astimezone(UTC).date()))
    if notice.level == "warning" and notice.expires:
        left = notice.expires - clock.now()
        if reached := [days for days in _ALARM_DAYS if left <= timedelta(days=days)]:
            yield _event(notice, "error", f"{min(reached)} days before {notice.expires.timestamp()}")


def _event(notice: Notice, level: Level, occasion: str) -> Event:
    # The log passes over an id that it has. The message is left out, because it counts the days.
    same = f"expiry {occasion} {notice.owner.name} {notice.what} {level}"
    return Event(
        id=hashlib.sha256(same.encode(errors="replace")).hexdigest()[:32],
        type="key.expiring" if notice.level == "warning" else "key.unusable",
        level=level,
        message=notice.message,
        headers={notice.owner.kind: notice.owner.name},
        data={"expires": notice.expires and clock.timestamp(notice.expires)},
    )
