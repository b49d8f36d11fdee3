"""Calls to a server's API that are safe to repeat: outward HTTPS, through the environment's proxy."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

import httpx

from ferrybus.bus.store import LogError
from ferrybus.foundation.errors import UsageError, describe
from ferrybus.foundation.text import printable
from ferrybus.foundation.tls import client_context, is_loopback
from ferrybus.foundation.waiting import back_off

# 401 too: between the revocation of a token and the login with its successor.
_PASSING = frozenset({401, 408, 429, 502, 503, 504})


class Refused(LogError):
    """The server has answered, and says no."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def open_client(url: str, ca_file: str | None, path: str) -> httpx.AsyncClient:
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host or address.userinfo or address.query:
        raise UsageError("write the server's address as https://HOST or https://HOST:PORT, with no password.")
    if address.scheme == "http" and not is_loopback(address.host):
        raise UsageError("plain http would show the token to the network. Use https://.")
    trust = address.scheme == "https" and client_context(ca_file)
    # A proxy would see plain http whole, so that goes direct.
    return httpx.AsyncClient(
        base_url=url.rstrip("/") + path,
        verify=trust,
        trust_env=bool(trust),
        timeout=httpx.Timeout(60, connect=5),
    )


class ApiLink:
    def __init__(self, client: httpx.AsyncClient, token: Callable[[], str], patience: float = 0) -> None:
        """A passing fault is tried again for `patience` seconds."""
        self._client, self._token, self._patience = client, token, patience

    async def call(self, path: str, /, **arguments: Any) -> Any:
        body = json.dumps(arguments).encode()  # as ASCII, which also carries names that are not UTF-8
        response = await self.send("POST", path, lambda: body)
        try:
            return response.json()
        except ValueError:
            raise LogError(f"{self._server} does not answer as ferrybus does. Check the address.") from None

    async def send(
        self,
        method: str,
        path: str,
        body: Callable[[], bytes | AsyncIterator[bytes]] = bytes,
        *,
        params: dict[str, str] | None = None,
        stream: bool = False,
    ) -> httpx.Response:
        first_fault, tries = None, 0
        while True:
            headers = {"Authorization": f"Bearer {self._token()}", "Content-Type": "application/json"}
            request = self._client.build_request(method, path, content=body(), params=params, headers=headers)
            try:
                response = await self._client.send(request, stream=stream)
                if response.is_success:
                    return response
                await response.aread()
                fault: LogError = self._refusal(response)
                if response.status_code not in _PASSING:
                    raise fault
            except httpx.HTTPError as error:
                fault = LogError(f"cannot reach {self._server}: {describe(error)}")
            first_fault = first_fault or time.monotonic()
            if time.monotonic() - first_fault >= self._patience:
                raise fault
            await asyncio.sleep(back_off(tries, 0.1, 1))
            tries += 1

    async def close(self) -> None:
        await self._client.aclose()

    @property
    def _server(self) -> str:
        return self._client.base_url.netloc.decode()

    def _refusal(self, response: httpx.Response) -> LogError:
        with suppress(ValueError, KeyError, TypeError):
            return Refused(response.status_code, printable(f"the server says: {response.json()['error']}"))
        return LogError(f"{self._server}, or a proxy before it, answers {response.status_code}.")
