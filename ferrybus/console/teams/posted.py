"""Events that a member sends. They become their team's, and cannot claim to be about another's transfer."""

from collections.abc import Sequence
from dataclasses import replace

from ferrybus.bus import wire
from ferrybus.bus.events import Event
from ferrybus.console.teams.visibility import TEAM_HEADER, Visibility


def as_members(events: Sequence[Event], visibility: Visibility) -> list[Event]:
    """Raises BadEvent."""
    taken = []
    for number, event in enumerate(events, 1):
        try:
            taken.append(_as_members(event, visibility))
        except wire.BadEvent as error:
            raise wire.BadEvent(f"event {number}: {error}") from None
    return taken


def _as_members(event: Event, visibility: Visibility) -> Event:
    teams = sorted(visibility.teams)
    if not teams:
        raise wire.BadEvent("none of your teams is configured. Ask an admin.")
    headers = ({TEAM_HEADER: teams[0]} if len(teams) == 1 else {}) | dict(event.headers)
    if headers.get(TEAM_HEADER) not in teams:
        raise wire.BadEvent(f"the header '{TEAM_HEADER}' must name a team of yours: {', '.join(teams)}.")
    for key in ("transfer", "routine"):
        if key in headers and headers[key] not in visibility.names:
            raise wire.BadEvent(f"the header '{key}' must name a {key} of your team, or be left out.")
    # With the header that it gained, it must still be within the limits.
    wire.client_event(event.message, source=event.source, headers=headers)
    return replace(event, headers=headers)
