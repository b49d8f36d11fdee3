"""Removing a user, and settling what they own."""

from ferrybus.bus.store import LogStore
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.users import folded
from ferrybus.service.accounts import tokens
from ferrybus.service.accounts.records import USED, changing
from ferrybus.service.accounts.roles import scopes_of
from ferrybus.service.accounts.teams import common_teams
from ferrybus.service.accounts.users import USERS, refuse_if_last_admin, require_user


async def remove_user(log: LogStore, name: str, by: str, successor: str | None = None) -> str:
    """Their tokens pass to the successor, or else are revoked. Returns what was done, in words."""
    async with changing(log, by) as change:
        user = await require_user(log, name)
        await refuse_if_last_admin(log, user)
        heir = await require_user(log, successor) if successor else None
        if heir and heir.id == user.id:
            raise UsageError(f"{user.name} cannot be their own successor. Name someone else.")
        owned = [each for each in await tokens.all_tokens(log) if each.owner == user.name]
        for token in owned:
            # What a lowered role or a team took from a token must not come back with its new owner.
            scopes = [each for each in token.scopes if each in scopes_of(user.role)]
            teams = common_teams(token.teams, user.teams)
            if heir is None or not scopes or teams == []:
                tokens.drop(change, token)
            elif common_teams(teams, heir.teams) != teams:
                raise UsageError(
                    f"the token '{token.name}' sees more than the teams of {heir.name}. Name another successor."
                )
            elif set(scopes) <= scopes_of(heir.role):
                tokens.put(
                    change, token.model_copy(update={"owner": heir.name, "scopes": scopes, "teams": teams})
                )
            else:
                raise UsageError(
                    f"the token '{token.name}' needs more than the role of {heir.name}. Name another successor."
                )
        done = f"removed the user {user.name}"
        if owned:
            done += f", and handed their tokens to {heir.name}" if heir else ", and revoked their tokens"
        change.marks |= {USERS + folded(user.name): None, USED + user.id: None}
        data = {"user": user.name, "successor": heir and heir.name, "tokens": [each.id for each in owned]}
        change.record("user.removed", done, data)
        return done
