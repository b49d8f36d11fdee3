"""The one-time link with which the first admin makes their account."""

import hmac
import secrets
from datetime import timedelta

from ferrybus.bus.store import LogStore
from ferrybus.foundation import clock
from ferrybus.foundation.errors import FerrybusError
from ferrybus.service.accounts.records import changing, digest
from ferrybus.service.accounts.users import User, has_users, put_new, spelt

MINUTES = 30
SETUP_CODE = "access/setup"
_ADDRESS = "access/address"  # where the console last came up, which `--listen` may have decided


async def note_address(log: LogStore, url: str) -> None:
    await log.append([], marks={_ADDRESS: {"url": url}})


async def new_link(log: LogStore) -> str:
    """It replaces any earlier one. The code is in the fragment, which no proxy's log gets to see."""
    if await has_users(log):
        raise FerrybusError(
            "there is an account already. Use `ferrybus user add` or `ferrybus user password`."
        )
    if not (address := await log.mark(_ADDRESS)):
        raise FerrybusError(
            "the console has not run yet. Start `ferrybus serve`, or use `ferrybus user add`."
        )
    code = secrets.token_urlsafe(24)
    expires = clock.timestamp(clock.now() + timedelta(minutes=MINUTES))
    await log.append([], marks={SETUP_CODE: {"digest": digest(code), "expires": expires}})
    return f"{address['url']}/setup#{code}"


async def require_code(log: LogStore, code: str) -> None:
    mark = await log.mark(SETUP_CODE)
    is_good = (
        mark
        and hmac.compare_digest(mark["digest"], digest(code))
        and clock.timestamp(clock.now()) < mark["expires"]
    )
    if not is_good or await has_users(log):
        raise FerrybusError("This link is used up or has expired. `ferrybus user setup` prints a new one.")


async def add_first_admin(log: LogStore, code: str, name: str, password_hash: str) -> User:
    async with changing(log, "the setup link") as change:
        await require_code(log, code)
        change.marks[SETUP_CODE] = None
        return put_new(change, User(name=spelt(name), role="admin", password_hash=password_hash))
