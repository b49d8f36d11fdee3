"""Sending events to a service's /api/events. No redirect is followed, so the token goes nowhere else."""

import json
import os
import re
import ssl
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Self, cast
from urllib.parse import unquote, urlsplit

from ferrybus.bus import wire
from ferrybus.bus.events import Event
from ferrybus.bus.transports import Sender, TransportDown
from ferrybus.foundation.errors import SettingError, UsageError
from ferrybus.foundation.http_link import HttpLink, NoAnswer, Target
from ferrybus.foundation.text import printable
from ferrybus.foundation.tls import client_context, is_loopback

_ROUTE = "/api/events"
_TIMEOUT = 30
_WRONG = "the address is wrong. Write https://HOST:PORT, and if need be ?token=...&ca_file=... after it."


@dataclass(frozen=True)
class HttpAddress:
    """No error quotes the text: in a mistyped one, any part may be the token."""

    target: Target
    tls: ssl.SSLContext | None
    token: str = field(repr=False)

    @classmethod
    def parse(cls, text: str, token: str | None, ca_file: str | os.PathLike[str] | None) -> Self:
        try:
            parts = urlsplit(text)
            is_tls = parts.scheme == "https"
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port or (443 if is_tls else 80)
            options = dict(pair.split("=", 1) for pair in parts.query.split("&") if pair)
        except ValueError:
            raise UsageError(_WRONG) from None
        is_plain = re.fullmatch(r"[\w.:-]+", host) and re.fullmatch(r"[\w./~-]*", parts.path, re.ASCII)
        if not is_plain or parts.fragment or options.keys() - {"token", "ca_file"}:
            raise UsageError(_WRONG)
        if not (is_tls or is_loopback(host)):
            raise UsageError("http:// would show the token to the network. Use https://, except on loopback.")
        written = unquote(options.get("token") or parts.password or parts.username or "")
        token = (token or written or os.environ.get("FERRYBUS_TOKEN", "")).strip()
        if not re.fullmatch(r"[!-~]+", token):
            raise UsageError(
                f"the token {'has characters that no token has' if token else 'is missing'}. "
                "`ferrybus token create` makes one. Give it as token=, or in $FERRYBUS_TOKEN."
            )
        ca_file = ca_file or unquote(options.get("ca_file", "")) or os.environ.get("FERRYBUS_CA_FILE") or None
        path = parts.path.rstrip("/").removesuffix(_ROUTE).removesuffix("/api") + _ROUTE
        headers = {"authorization": f"Bearer {token}", "content-type": "application/x-ndjson"}
        return cls(Target(is_tls, host, port, path, headers), _context(ca_file) if is_tls else None, token)

    @property
    def url(self) -> str:
        return f"{self.target.scheme}://{self.target.authority}{self.target.path}"


def _context(ca_file: str | os.PathLike[str] | None) -> ssl.SSLContext:
    try:
        return client_context(ca_file and os.path.expanduser(ca_file))
    except SettingError as error:
        raise UsageError(f"cannot use 'ca_file': {error}") from None


class HttpSender(Sender):
    def __init__(self, address: HttpAddress) -> None:
        self._address = address

    def send(self, events: Sequence[Event]) -> None:
        try:
            with closing(HttpLink(_TIMEOUT, lambda: cast(ssl.SSLContext, self._address.tls))) as link:
                for body in wire.pack(events):
                    self._post(link, body)
        except NoAnswer as error:
            advice = " Check the host's name, or name its authority with 'ca_file'."
            raise self._down(f"{error}.{advice if 'ca_file' in error.settings else ''}") from None

    def close(self) -> None:
        """No connection outlasts a `send`, so a forked child inherits none."""

    def _post(self, link: HttpLink, body: bytes) -> None:
        (status, content), answer = link.request("POST", self._address.target, body), {}
        with suppress(ValueError, TypeError):
            answer = dict(json.loads(content))
        if status == 200 and answer.get("accepted") == body.count(b"\n"):  # a proxy's login page is a 200 too
            return
        if status == 413:
            raise wire.BadEvent(f"{self._address.url} takes no request of {len(body):,} bytes.")
        if status in (401, 403):
            raise self._down(
                f"the token was refused ({status}). It must be in force, and have the scope 'events'. "
                "`ferrybus token create` makes another."
            )
        if 300 <= status < 400:
            raise self._down(f"it answered with a redirect ({status}). Give the service's final address.")
        raise self._down(f"it answered {status}: {answer.get('error', 'that is no answer of ferrybus.')}")

    def _down(self, cause: str) -> TransportDown:
        cause = printable(cause.replace(self._address.token, "********")[:600])
        return TransportDown(f"cannot send to {self._address.url}: {cause}")
