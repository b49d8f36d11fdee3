"""The teams of a user or a token. None means no team, and so everything. An empty list means nothing."""

from collections.abc import Collection

from ferrybus.foundation.errors import UsageError, suggest
from ferrybus.service.accounts.roles import Scope, scopes_of

Teams = list[str] | None
# With either of the others, a member could move a transfer into their group, or make an account without a team.
MEMBERS_SCOPES = scopes_of("operator")


def chosen_teams(names: Collection[str], configured: Collection[str]) -> Teams:
    """From what someone typed. No name at all means no team."""
    for name in names:
        if name not in configured:
            advice = (
                suggest(name[:200], configured)
                if configured
                else "Add it under 'teams' in the configuration."
            )
            raise UsageError(f"there is no team '{name[:200]}'. {advice}")
    return sorted(set(names)) or None


def common_teams(one: Teams, other: Teams) -> Teams:
    """For what both limit, such as a token and its owner."""
    if one is None or other is None:
        return other if one is None else one
    return [each for each in one if each in other]


def refuse_if_beyond_teams(scopes: Collection[Scope], teams: Teams) -> None:
    if teams is not None and not MEMBERS_SCOPES.issuperset(scopes):
        raise UsageError(
            "a member of a team can be a viewer or an operator, but not an admin: "
            "the scopes 'configure' and 'administer' reach every transfer."
        )


def describe_teams(teams: Teams) -> str:
    if not teams:
        return "in no team" if teams is None else "shut out of every team"
    return f"in the team{'s' * (len(teams) > 1)} {', '.join(teams)}"
