"""Reaching a server through a SOCKS5 or HTTP proxy."""

import asyncio
import base64
import ipaddress
import re
import socket
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from ferrybus.endpoints.errors import LoginFailed, Unreachable
from ferrybus.foundation.errors import describe
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import OneOrMany, Settings
from ferrybus.foundation.text import printable

_LONGEST_REPLY = 16 * 1024


class _ProxyLoginRefused(Exception):
    pass


def _host_name(text: str) -> str:
    host = text.strip().lower()
    try:
        return str(ipaddress.ip_address(host.removeprefix("[").removesuffix("]")))
    except ValueError:
        if re.fullmatch(r"(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?", host):
            return host.encode("idna").decode()
    raise ValueError(
        "write only a name or an address, such as files.example.com. The user, the port and the path have"
        " keys of their own."
    )


HostName = Annotated[str, AfterValidator(_host_name)]
"""In lower-case ASCII, and an IPv6 address without brackets."""
Port = Annotated[int, Field(ge=1, le=65535)]


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class ProxySettings(Settings):
    type: Literal["socks5", "http"]
    """The proxy's protocol. An HTTP proxy must allow CONNECT to the server's port."""
    host: HostName
    """The proxy's name or address."""
    port: Port
    """The proxy's port."""
    user: str | None = None
    """The account at the proxy, if it wants one."""
    password: Secret | None = None
    """That account's password."""
    bypass: OneOrMany[str] = Field(default_factory=list)
    """Servers to reach directly: names, patterns such as `*.corp.example`, or networks such as `10.0.0.0/8`.
    They are compared with `host` as it is written, without a DNS look-up."""

    def applies_to(self, host: str) -> bool:
        return not any(_covers(rule.strip().lower(), host) for rule in self.bypass)


def _covers(rule: str, host: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(rule, strict=False)
    except ValueError:
        return fnmatchcase(host, f"*{rule}" if rule.startswith(".") else rule)


async def connect_through(proxy: ProxySettings, host: str, port: int, timeout: float) -> socket.socket:
    """A non-blocking socket to the server, whose name the proxy looks up."""
    where = f"the proxy {host_and_port(proxy.host, proxy.port)}"
    try:
        async with asyncio.timeout(timeout):
            return await (_socks5 if proxy.type == "socks5" else _http)(proxy, host, port, timeout)
    except _ProxyLoginRefused:
        raise LoginFailed(f"{where} refused the login. Check its 'user' and 'password'.") from None
    except TimeoutError:
        raise Unreachable(f"{where} did not answer in {timeout:g} s. Check its 'type' and 'port'.") from None
    except OSError as error:
        reason = printable(describe(error).removeprefix("OSError: "))
        raise Unreachable(f"cannot reach {host_and_port(host, port)} through {where}: {reason}") from None


async def _socks5(proxy: ProxySettings, host: str, port: int, timeout: float) -> socket.socket:
    from python_socks import ProxyError, ProxyType
    from python_socks.async_.asyncio import Proxy

    password = proxy.password.reveal() if proxy.password else None
    client = Proxy(ProxyType.SOCKS5, proxy.host, proxy.port, proxy.user, password, rdns=True)
    try:
        return await client.connect(host, port, timeout)
    except ProxyError as error:
        raise (_ProxyLoginRefused if "authentication" in str(error) else OSError)(str(error)) from None


async def _http(proxy: ProxySettings, host: str, port: int, timeout: float) -> socket.socket:
    """Not by python-socks, which swallows a server's greeting that arrives along with the proxy's reply."""
    target = host_and_port(host, port)
    request = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n"
    if proxy.user is not None:
        login = f"{proxy.user}:{proxy.password.reveal() if proxy.password else ''}"
        request += f"Proxy-Authorization: Basic {base64.b64encode(login.encode()).decode()}\r\n"
    loop = asyncio.get_running_loop()
    link = await asyncio.to_thread(socket.create_connection, (proxy.host, proxy.port), timeout)
    try:
        link.setblocking(False)
        await loop.sock_sendall(link, f"{request}\r\n".encode())
        reply = b""
        while not reply.endswith((b"\n\r\n", b"\n\n")):
            if len(reply) > _LONGEST_REPLY or not (byte := await loop.sock_recv(link, 1)):
                raise OSError("it gave no HTTP reply. Check the proxy's 'type'.")
            reply += byte
        status = reply.splitlines()[0].decode("latin-1")
        if re.match(r"HTTP/\S+ 407", status):
            raise _ProxyLoginRefused(status)
        if not re.match(r"HTTP/\S+ 2\d\d", status):
            raise OSError(f"it answered '{status[:200]}'")
    except BaseException:
        link.close()
        raise
    return link
