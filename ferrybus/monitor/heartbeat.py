"""Telling another system that a monitor is alive. No error shows any part of the URL."""

import asyncio
import re
import ssl

from ferrybus.endpoints.proxy import host_and_port
from ferrybus.foundation.errors import FerrybusError, SettingError
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.tls import client_context
from ferrybus.log_addins.http_post import Target

_SECONDS = 5.0


def target_of(url: Secret) -> Target:
    try:
        return Target.parse(url.reveal(), {"connection": "close"})
    except SettingError:
        raise SettingError("heartbeat", "write one line such as https://example.com/ping.") from None


async def beat(url: Secret) -> None:
    """One GET, straight to that address: it follows no redirect, and uses no proxy of the environment's."""
    target = target_of(url)
    host = host_and_port(target.host, target.port).removesuffix(":443" if target.secure else ":80")
    headers = "".join(f"{name}: {value}\r\n" for name, value in {"host": host, **target.headers}.items())
    try:
        async with asyncio.timeout(_SECONDS):
            tls = client_context(None) if target.secure else None
            reader, writer = await asyncio.open_connection(target.host, target.port, ssl=tls)
            try:
                writer.write(f"GET {target.path} HTTP/1.1\r\n{headers}\r\n".encode())
                status = re.match(rb"HTTP/\S+ (\d{3})", await reader.readline())
            finally:
                writer.transport.abort()
        if status and status[1].startswith(b"2"):
            return
        problem = f"it answered {status[1].decode()}" if status else "its answer is not HTTP"
        problem += ", and redirects are not followed" if status and status[1].startswith(b"3") else ""
    except TimeoutError:
        problem = f"no answer came in {_SECONDS:g} s"
    except ssl.SSLError:
        problem = "TLS failed, or its certificate is not trusted"
    except (OSError, ValueError):
        problem = "it cannot be reached"
    raise FerrybusError(f"the heartbeat failed: {problem}. Check 'heartbeat'.")
