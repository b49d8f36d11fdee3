"""Where a caller comes from, and where a server listens."""

import os
import socket
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from ferrybus.foundation.errors import UsageError, describe


class CannotListen(UsageError):
    pass


def as_ip(text: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_among(text: str, networks: Sequence[str]) -> bool:
    address = as_ip(text)
    return address is not None and any(address in ip_network(each) for each in networks)


def as_network(text: str) -> str:
    try:
        return str(ip_network(text.strip(), strict=False))
    except ValueError:
        raise ValueError("write an IP address or a network, such as 10.0.0.5 or 10.0.0.0/24.") from None


def listen_on(address: tuple[str, int]) -> socket.socket:
    """Raises CannotListen with the bare reason."""
    try:
        return socket.create_server(address, family=socket.AF_INET6 if ":" in address[0] else socket.AF_INET)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else describe(error)
        raise CannotListen(reason) from error
