"""A restored log knows nothing of later removals and revocations, so its accounts wait for an admin's word."""

import secrets

from ferrybus.bus.store import LogStore
from ferrybus.foundation.text import count
from ferrybus.service.accounts import tokens, users
from ferrybus.service.accounts.first_login import SETUP_CODE
from ferrybus.service.accounts.records import changing


async def suspend_all(log: LogStore, by: str) -> int:
    """Returns the number of users and tokens. A new stamp ends a user's sessions."""
    async with changing(log, by) as change:
        for user in await users.all_users(log):
            users.put(change, user.model_copy(update={"is_confirmed": False, "stamp": secrets.token_hex(16)}))
        for token in await tokens.all_tokens(log):
            tokens.put(change, token.model_copy(update={"is_confirmed": False}))
        number, change.marks[SETUP_CODE] = len(change.marks), None
    return number


async def unconfirmed(log: LogStore) -> str:
    """Such as `2 users and 1 token`, or empty if none waits."""
    waiting = {
        "user": sum(not each.is_confirmed for each in await users.all_users(log)),
        "token": sum(not each.is_confirmed for each in await tokens.all_tokens(log)),
    }
    return " and ".join(count(number, noun) for noun, number in waiting.items() if number)


async def confirm_users(log: LogStore, name: str | None, by: str) -> list[str]:
    """That one, or all. Returns the names of those that waited."""
    async with changing(log, by) as change:
        chosen = [await users.require_user(log, name)] if name else await users.all_users(log)
        waiting = [each for each in chosen if not each.is_confirmed]
        for user in waiting:
            users.put(change, user.model_copy(update={"is_confirmed": True}))
            data = {"user": user.name, "role": user.role}
            change.record("user.confirmed", f"confirmed the user {user.name} as {user.role}", data)
    return [each.name for each in waiting]


async def confirm_tokens(log: LogStore, name_or_id: str | None, by: str) -> list[str]:
    """Likewise."""
    async with changing(log, by) as change:
        chosen = [await tokens.require_token(log, name_or_id)] if name_or_id else await tokens.all_tokens(log)
        waiting = [each for each in chosen if not each.is_confirmed]
        for token in waiting:
            tokens.put(change, token.model_copy(update={"is_confirmed": True}))
            change.record(
                "token.confirmed", f"confirmed the token {token.name}", {"id": token.id, "name": token.name}
            )
    return [each.name for each in waiting]
