"""Requests that change a bucket. obstore can put no condition on a delete or on an upload in parts, and repeats
either every request or none, so these are sent from here."""

import asyncio
import base64
import hashlib
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from ferrybus.endpoints.errors import EndpointError, Passing, Unreachable
from ferrybus.endpoints.objects.refusals import SendAgain, unanswered_change
from ferrybus.foundation.waiting import back_off

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")

TRIES = 5
FIRST_PAUSE = 0.2
IDLE_SECONDS = (
    3  # A put on a connection that the server is just closing would end in doubt. Servers wait 5 s.
)
_SLICE = 2**18  # the timeout is for each, so that it measures progress


@dataclass(frozen=True)
class Change:
    method: str
    key: str
    query: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | bytearray = b""

    def all_headers(self) -> dict[str, str]:
        """The checksum guards the bytes on their way, and a bucket with Object Lock demands one."""
        if self.method == "DELETE":
            return dict(self.headers)
        md5 = base64.b64encode(hashlib.md5(self.body, usedforsecurity=False).digest()).decode()
        checksum = {"content-md5": md5} if self.body or self.method == "PUT" else {}
        return {"content-length": str(len(self.body)), **checksum, **self.headers}


class Sender:
    """httpx's transport without its client, which would write signed URLs to Python's log."""

    def __init__(self, service: str, trust: ssl.SSLContext | bool, proxy: str | None, timeout: float) -> None:
        import urllib.request

        import httpx

        url = httpx.URL(service)
        if not proxy and not urllib.request.proxy_bypass(url.netloc.decode()):
            proxies = urllib.request.getproxies()
            proxy = proxies.get(url.scheme) or proxies.get("all")
        self._timeout = httpx.Timeout(timeout).as_dict()
        try:
            self._transport = httpx.AsyncHTTPTransport(
                verify=trust,
                proxy=proxy and (proxy if "://" in proxy else f"http://{proxy}"),
                limits=httpx.Limits(keepalive_expiry=IDLE_SECONDS),
            )
        except (ValueError, ImportError, httpx.InvalidURL):  # which may quote the proxy's password
            raise Unreachable(
                "the environment's proxy cannot be used. Name one as http://HOST:PORT."
            ) from None

    async def send(self, change: Change, url: str, headers: Mapping[str, str]) -> "httpx.Response":
        import httpx

        async def slices() -> AsyncIterator[bytes]:
            for start in range(0, len(change.body), _SLICE):
                yield bytes(change.body[start : start + _SLICE])

        request = httpx.Request(
            change.method,
            url,
            headers=headers,
            content=slices() if change.body else None,
            extensions={"timeout": self._timeout},
        )
        try:
            async with aclosing(await self._transport.handle_async_request(request)) as reply:
                await reply.aread()
        except httpx.TransportError as error:
            raise unanswered_change(error) from None
        return reply

    async def peer_certificate(self, url: str) -> bytes | None:
        import httpx

        request = httpx.Request("HEAD", url, extensions={"timeout": self._timeout})
        try:
            async with aclosing(await self._transport.handle_async_request(request)) as reply:
                tls = reply.extensions["network_stream"].get_extra_info("ssl_object")
                certificate: bytes | None = tls and tls.getpeercert(True)
                return certificate
        except httpx.TransportError as error:
            raise unanswered_change(error) from None

    async def close(self) -> None:
        await self._transport.aclose()


async def with_tries(send: Callable[[], Awaitable[T]], *, repeatable: bool) -> T:
    """`repeatable` says that a second request does no harm, even if the first was carried out."""
    unclear: Passing | None = None
    tries = 0
    while True:
        try:
            return await send()
        except EndpointError as fault:
            if isinstance(fault, Passing) and not isinstance(fault, Unreachable):
                unclear = fault
            if (tries := tries + 1) == TRIES or not isinstance(fault, Passing if repeatable else SendAgain):
                # After an unclear answer, a refusal may only mean that the earlier request worked.
                raise unclear or fault from None
        await asyncio.sleep(back_off(tries - 1, FIRST_PAUSE, 10))
