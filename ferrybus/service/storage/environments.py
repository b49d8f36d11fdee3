"""A log belongs to one environment. The mark is in the log, so it goes along with every copy, move and backup."""

import asyncio

from ferrybus.bus.store import LeaseHeld, LogStore, Mark
from ferrybus.bus.writer import exclusive_writer
from ferrybus.config.home import Home
from ferrybus.foundation.errors import UsageError

MARK = "environment"


class NoEnvironmentYet(UsageError):
    """A person must say whose it is."""


async def environment_of(log: LogStore) -> str | None:
    mark = await log.mark(MARK)
    return str(mark["name"]) if mark else None


def belonging_to(environment: str | None) -> dict[str, Mark | None]:
    return {MARK: {"name": environment} if environment else None}


async def require_own_environment(log: LogStore, home: Home, *, claim: bool) -> None:
    """With `claim`, a log in which nothing has happened yet becomes this environment's."""
    owner = await environment_of(log)
    if owner is None and home.environment:
        if not await log.read(limit=1):
            if not claim:
                return
            await _claim(log, home.environment)
        owner = await environment_of(log)  # another process may have been first
    if owner != home.environment:
        raise (UsageError if owner else NoEnvironmentYet)(_refusal(home, owner))


async def _claim(log: LogStore, environment: str) -> None:
    """Under a lease, since two environments may start together."""
    while await environment_of(log) is None:
        try:
            async with exclusive_writer(log, MARK) as writer:
                if await environment_of(log) is None:
                    await log.append([], lease=writer.lease, marks=belonging_to(environment))
        except LeaseHeld:
            await asyncio.sleep(0.05)


def _refusal(home: Home, owner: str | None) -> str:
    log, key = (f"the log in {home.places['log']}", "log") if home.log else (str(home.state), "state")
    if owner is None:
        return (
            f"{log} has been used without an environment. If it is that of '{home.environment}', run: ferrybus "
            f"adopt-state --env {home.environment}. If not, give '{home.environment}' its own '{key}'."
        )
    own = f"'{home.environment}'" if home.environment else "a configuration without environments"
    return f"{log} belongs to the environment '{owner}'. Nothing was touched. Give {own} its own '{key}'."
