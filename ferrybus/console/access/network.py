"""Where a request really comes from, and whether it was meant for this console."""

import re
import socket
from collections.abc import Sequence
from urllib.parse import urlsplit

from fastapi import HTTPException, Request

from ferrybus.config.sections.console import Address, ConsoleSettings
from ferrybus.foundation.addresses import as_ip, is_among


def address_of(request: Request) -> str:
    return request.client.host if request.client else "an unknown address"


def check_arrival(request: Request, settings: ConsoleSettings) -> None:
    """Also puts into the request what a trusted proxy says of its client and scheme."""
    peer, host = address_of(request), request.headers.get("host", "").lower()
    is_proxied = is_among(peer, settings.trusted_proxies)
    if request.scope["scheme"] != "https":  # with TLS, the certificate has settled both
        if not (is_proxied or is_among(peer, ("127.0.0.0/8", "::1"))):
            raise HTTPException(
                403, "Use the console through its proxy, or add this one to console.trusted_proxies."
            )
        if not _is_ours(host, settings):
            raise HTTPException(
                421, "The console is not known by this name. Set console.url to the address in use."
            )
    if is_proxied:
        _believe_proxy(request, settings.trusted_proxies)
    if settings.url == f"https://{host}":
        request.scope["scheme"] = "https"


def _is_ours(host: str, settings: ConsoleSettings) -> bool:
    """Against DNS rebinding, in which a stranger's name leads a browser to this address."""
    if not (found := re.fullmatch(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?", host)):
        return False
    name = found[1] or found[2]
    own = ("localhost", socket.gethostname().lower(), Address.parse(settings.listen).host)
    return as_ip(name) is not None or name in own or name == urlsplit(settings.url or "").hostname


def _believe_proxy(request: Request, proxies: Sequence[str]) -> None:
    # From the end: whatever stands before the nearest stranger, that stranger may have written.
    for hop in reversed(",".join(request.headers.getlist("x-forwarded-for")).split(",")):
        hop = re.sub(r"^(?:\[(.*)\]|([\d.]+))(?::\d+)?$", r"\1\2", hop.strip())  # some proxies add the port
        if (address := as_ip(hop)) is None:
            break
        request.scope["client"] = (str(address), 0)
        if not is_among(hop, proxies):
            break
    if request.headers.get("x-forwarded-proto", "").partition(",")[0].strip().lower() == "https":
        request.scope["scheme"] = "https"


def is_from_own_page(request: Request, settings: ConsoleSettings) -> bool:
    """A client that is no browser sends neither header."""
    own = (None, f"{request.scope['scheme']}://{request.headers.get('host', '').lower()}", settings.url)
    site = request.headers.get("sec-fetch-site", "same-origin")
    return request.headers.get("origin") in own and site == "same-origin"
