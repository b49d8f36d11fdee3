"""Requests to an object store. They are sent from here, and not by a storage library, so that each has its own
condition and its own rule for repeats, and so that `ca_file` means what it does everywhere else."""

import asyncio
import base64
import hashlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from ferrybus.endpoints.errors import EndpointError, Passing, Unreachable
from ferrybus.endpoints.objects.refusals import SendAgain
from ferrybus.foundation.waiting import back_off

T = TypeVar("T")

TRIES = 5
FIRST_PAUSE = 0.2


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
