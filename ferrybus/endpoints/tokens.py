"""A login that expires, such as an OAuth2 token or the keys of a cloud role."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Generic, NamedTuple, TypeVar

from ferrybus.endpoints.errors import EndpointError, Passing

T = TypeVar("T")

_RENEW_BEFORE = 240  # seconds. Issuers hand out the old token until five minutes before its end.
_STILL_USABLE = 30


class Token(NamedTuple, Generic[T]):
    value: T
    expires: float  # seconds since 1970


class TokenCache(Generic[T]):
    """Callers that ask at the same time share one fetch, and its failure."""

    def __init__(self, fetch: Callable[[], Awaitable[Token[T]]]) -> None:
        self._fetch = fetch
        self._token: Token[T] | None = None
        self._failure: EndpointError | None = None
        self._turn = asyncio.Lock()

    async def get(self) -> T:
        known_failure = self._failure
        async with self._turn:
            if not self._lasts(_RENEW_BEFORE):
                try:
                    if self._failure and self._failure is not known_failure:
                        raise self._failure
                    self._token = await self._fetch()
                except EndpointError as error:
                    self._failure = error
                    if not (isinstance(error, Passing) and self._lasts(_STILL_USABLE)):
                        raise
            assert self._token
            return self._token.value

    def forget(self) -> None:
        """For a token that the service has refused before its time."""
        self._token = None

    def _lasts(self, seconds: float) -> bool:
        return self._token is not None and self._token.expires > time.time() + seconds
