"""The logins that a worker keeps from one run of a transfer to the next."""

import asyncio
import hashlib
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.resting import Resting
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.grouping import in_background
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.validation import find_values
from ferrybus.transfer.definition import Transfer


class _Idle(NamedTuple):
    connection: Connection
    until: float  # on the monotonic clock
    closing: asyncio.Task[None]


class KeptLogins:
    def __init__(self) -> None:
        self._idle: dict[str, _Idle] = {}  # by `_identity`
        self._lent: dict[str, tuple[Connection, float]] = {}

    async def lend_to(self, parts: Sequence[Transfer]) -> None:
        """Its connections take over the logins that fit them. All others are ended first."""
        await self.take_back()  # from a try that found the transfer busy
        for connection in dict.fromkeys(parts[0].connections):
            if (identity := _identity(connection)) and identity not in self._lent:
                until = 0.0
                if (idle := self._idle.get(identity)) and idle.until > time.monotonic():
                    self._idle.pop(identity).closing.cancel()
                    connection.endpoint, until = idle.connection.endpoint, idle.until
                connection.stays_open = True
                self._lent[identity] = connection, until
        await self._close_idle()

    async def take_back(self) -> dict[str, float]:
        """For how many more seconds the login to each address is kept. One that the run did not use gets no more."""
        while self._lent:
            identity, (connection, until) = self._lent.popitem()
            endpoint = connection.endpoint
            assert isinstance(endpoint, Resting)
            if not endpoint.is_resting:
                until = time.monotonic() + endpoint.keep_open
            is_usable = connection.refused_at is None and not connection.closure
            if is_usable and until > time.monotonic() and await endpoint.rest():
                self._idle[identity] = _Idle(connection, until, in_background(_close_at(until, connection)))
            else:
                await endpoint.close()
        now = time.monotonic()
        return {each.connection.address: each.until - now for each in self._idle.values() if each.until > now}

    async def close(self) -> None:
        await self.take_back()
        await self._close_idle()

    async def _close_idle(self) -> None:
        idle, self._idle = self._idle.values(), {}
        for each in idle:
            each.closing.cancel()
        await asyncio.gather(*(each.connection.endpoint.close() for each in idle))


async def _close_at(moment: float, connection: Connection) -> None:
    while (left := moment - time.monotonic()) > 0 and not connection.closure:
        await asyncio.sleep(min(left, 1) if connection.closed_times else left)
    await connection.endpoint.close()


def _identity(connection: Connection) -> str | None:
    """It changes with the settings, and with each secret and file that a login would read. None is not kept."""
    endpoint = connection.endpoint
    if not (isinstance(endpoint, Resting) and endpoint.keep_open):
        return None
    settings = connection.endpoint.settings
    found: list[object] = [connection.type, settings]
    try:
        found += [secret.reveal() for _, secret in find_values(Secret, settings)]
        for path in (*(path for _, path in find_values(Path, settings)), *endpoint.other_login_files):
            with suppress(FileNotFoundError):
                found.append((path, path.read_bytes()))
    except (FerrybusError, OSError):  # the login will say what is wrong
        return None
    return hashlib.sha256(ascii(found).encode()).hexdigest()
