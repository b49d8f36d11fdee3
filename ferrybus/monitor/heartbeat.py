"""Telling another system that a monitor is alive. No error shows any part of the URL."""

import asyncio
from contextlib import closing

from ferrybus.foundation.errors import FerrybusError, SettingError
from ferrybus.foundation.http_link import HttpLink, NoAnswer, Target
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.tls import client_context
from ferrybus.foundation.version import __version__

_SECONDS = 5.0


def target_of(url: Secret) -> Target:
    try:
        return Target.parse(url.reveal(), {"user-agent": f"ferrybus/{__version__}", "connection": "close"})
    except SettingError:
        raise SettingError("heartbeat", "write one line such as https://example.com/ping.") from None


async def beat(url: Secret) -> None:
    try:
        async with asyncio.timeout(_SECONDS):  # a look-up of the name has no limit of its own
            status = await asyncio.to_thread(_get, target_of(url))
        if 200 <= status < 300:
            return
        problem = f"it answered {status}" + ", and redirects are not followed" * (300 <= status < 400)
    except (NoAnswer, TimeoutError) as error:
        problem = str(error) or f"it did not answer in {_SECONDS:g} s"
    raise FerrybusError(f"the heartbeat failed: {problem}. Check 'heartbeat'.")


def _get(target: Target) -> int:
    with closing(HttpLink(_SECONDS, lambda: client_context(None))) as link:
        return link.request("GET", target)[0]
