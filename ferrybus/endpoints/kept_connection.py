"""A connection that is used for as long as the service runs."""

from collections.abc import Callable
from typing import Generic, TypeVar

from ferrybus.endpoints.connection import Connection

Kind = TypeVar("Kind", bound=Connection)


class KeptConnection(Generic[Kind]):
    """An endpoint tries a refused login only once. This one starts over, after a pause that grows."""

    def __init__(self, connect: Callable[[], Kind]) -> None:
        self._connect = connect
        self._connection: Kind | None = None

    async def get(self) -> Kind:
        if self._connection is None:
            self._connection = self._connect()
        elif self._connection.may_log_in_again:
            await self._connection.start_over(self._connect())
        return self._connection

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.endpoint.close()
