"""Requests to an object store. They are sent from here, and not by a storage library, so that each has its own
condition and its own rule for repeats, and so that `ca_file` means what it does everywhere else."""

import asyncio
import base64
import hashlib
import ssl
import urllib.request
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from ferrybus.endpoints.errors import EndpointError, Passing, Unreachable
from ferrybus.endpoints.objects.refusals import SendAgain, unanswered
from ferrybus.foundation.waiting import back_off

if TYPE_CHECKING:
    import httpx

T = TypeVar("T")

TRIES = 5
FIRST_PAUSE = 0.2
# A put on a connection that the server is just closing would end in doubt. Servers wait 5 s.
_IDLE_SECONDS = 3
_SLICE = 2**18  # the timeout is for each, so that it measures progress


@dataclass(frozen=True)
class Request:
    method: str
    key: str
    query: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | bytearray = b""

    def all_headers(self) -> dict[str, str]:
        """The checksum guards the bytes on their way, and a bucket with Object Lock demands one."""
        if self.method not in ("PUT", "POST"):
            return dict(self.headers)
        md5 = base64.b64encode(hashlib.md5(self.body, usedforsecurity=False).digest()).decode()
        checksum = {"content-md5": md5} if self.body or self.method == "PUT" else {}
        return {"content-length": str(len(self.body)), **checksum, **self.headers}


class Sender:
    """httpx's transport without its client, which would write signed URLs to Python's log."""

    def __init__(self, service: str, trust: ssl.SSLContext | bool, proxy: str | None, timeout: float) -> None:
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
                limits=httpx.Limits(keepalive_expiry=_IDLE_SECONDS),
            )
        except (ValueError, ImportError, httpx.InvalidURL):  # which may quote the proxy's password
            raise Unreachable(
                "the environment's proxy cannot be used. Name one as http://HOST:PORT."
            ) from None

    @asynccontextmanager
    async def send(
        self, request: Request, url: str, headers: Mapping[str, str]
    ) -> AsyncIterator["httpx.Response"]:
        """The reply's body is yet to be read."""
        import httpx

        async def slices() -> AsyncIterator[bytes]:
            for start in range(0, len(request.body), _SLICE):
                yield bytes(request.body[start : start + _SLICE])

        message = httpx.Request(
            request.method,
            url,
            headers=headers,
            content=slices() if request.body else None,
            extensions={"timeout": self._timeout},
        )
        try:
            async with aclosing(await self._transport.handle_async_request(message)) as reply:
                yield reply
        except httpx.RequestError as error:
            raise unanswered(error) from None

    async def peer_certificate(self, url: str) -> bytes | None:
        async with self.send(Request("HEAD", ""), url, {}) as reply:
            tls = reply.extensions["network_stream"].get_extra_info("ssl_object")
            certificate: bytes | None = tls and tls.getpeercert(True)
            return certificate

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
