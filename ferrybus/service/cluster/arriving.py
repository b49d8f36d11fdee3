"""Starting a node while its database is away."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from ferrybus.bus.postgres.address import Address
from ferrybus.bus.store import LogError
from ferrybus.config.home import Home
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.threads import in_thread

T = TypeVar("T")

_PAUSE = 0.5


async def despite_outage(home: Home, notify: Callable[[str], None], attempt: Callable[[], Awaitable[T]]) -> T:
    """It gives up if the server is up both before and after an attempt: waiting would not mend a refusal."""
    was_up = False
    while True:
        try:
            return await attempt()
        except LogError as error:
            if home.log is None:
                raise
            # While a standby takes over, it answers, and there is no primary yet.
            is_up = "session is read-only" not in str(error) and await in_thread(partial(_is_up, home.log))
            if was_up and is_up:
                raise
            if not (was_up := is_up):
                notify(f"error: {error}. The node waits for it.")
                await asyncio.sleep(_PAUSE)


def _is_up(url: Secret) -> bool:
    """As `pg_isready` has it, whatever the password."""
    from psycopg import conninfo, pq

    parameters = {"connect_timeout": 3} | Address.parse(url.reveal()).parameters
    return pq.PGconn.ping(conninfo.make_conninfo("", **parameters).encode()) == pq.Ping.OK
