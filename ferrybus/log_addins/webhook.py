"""The `webhook` addin: CloudEvents 1.0 over HTTP."""

import asyncio
import re
import socket
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import quote

from pydantic import AfterValidator, Field

from ferrybus.bus.events import Event
from ferrybus.endpoints import Endpoint
from ferrybus.endpoints.errors import EndpointError, LoginFailed
from ferrybus.endpoints.proxy import ProxySettings, connect_through
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.http_link import HttpLink, NoAnswer, Target, connect_directly
from ferrybus.foundation.references import UnresolvedReference
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Duration, LocalPath, Settings
from ferrybus.foundation.text import printable
from ferrybus.foundation.tls import client_context, read_authorities
from ferrybus.foundation.version import __version__
from ferrybus.log_addins.base import Addin, CannotHandle, Unavailable
from ferrybus.log_addins.portable_json import portable_json

T = TypeVar("T")

_MEDIA_TYPES = {"structured": "application/cloudevents+json", "batch": "application/cloudevents-batch+json"}
_OWN_HEADERS = {"connection", "content-length", "content-type", "transfer-encoding"}
_EVENT_REFUSED = {400, 409, 413, 415, 422}
_ADVICE = {
    401: "Check 'headers' and 'url'.",
    403: "Check 'headers' and 'url'.",
    404: "Check 'url'.",
    405: "Check 'url'.",
    410: "Check 'url'.",
    415: "It may not take CloudEvents in this 'mode'.",
}
_IDS_REMEMBERED = 10_000  # several of the largest batches


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise ValueError("a header's name is one word without a colon, such as Authorization.")
    if name.lower() in _OWN_HEADERS:
        raise ValueError(f"ferrybus sets {name} itself. Leave it out.")
    return name


class WebhookSettings(Settings):
    url: Secret
    """Where to POST, starting with `https://` or `http://`. No part of it is shown in an error."""

    headers: dict[Annotated[str, AfterValidator(_header_name)], Secret] = {}  # noqa: RUF012
    """Sent with each request, such as `Authorization`. The values are secrets."""

    mode: Literal["structured", "batch"] = "structured"
    """`structured` sends one event in each request, and `batch` a JSON array of them."""

    batch_size: Annotated[int, Field(ge=1, le=1000)] = 100
    """The most events in one request of `mode: batch`. In either mode, the most that a kill can repeat."""

    timeout: Annotated[Duration, Field(gt=0)] = 30
    """The time allowed for connecting, and then for each request with its answer."""

    ca_file: LocalPath | None = None
    """Certificates to trust in place of the system's, in PEM or DER format."""

    proxy: ProxySettings | None = None
    """A proxy to go through. Variables such as `HTTPS_PROXY` are never used."""


class Webhook(Addin):
    """Posts events to a URL as CloudEvents."""

    settings: WebhookSettings

    def __init__(self, settings: Any) -> None:
        super().__init__(settings)
        self._link = self._new_link()
        self._proxy_refusal, self._refused_at = "", 0.0
        self._accepted: OrderedDict[str, None] = OrderedDict()

    @property
    def batch_size(self) -> int:
        return self.settings.batch_size

    def check(self) -> None:
        if self.settings.ca_file:
            read_authorities(self.settings.ca_file)
        with suppress(UnresolvedReference):  # a secret need only exist where it is used
            self._target()

    async def handle(self, events: Sequence[Event]) -> None:
        fresh = [event for event in events if event.id not in self._accepted]
        if not fresh:
            return
        try:
            target = self._target()
            if self.settings.mode == "batch":
                await self._send(target, fresh, [as_cloud_event(event) for event in fresh])
            else:
                for event in fresh:
                    await self._send(target, [event], as_cloud_event(event))
        except UsageError as mistake:  # of the settings, so it must not count against the events
            raise Unavailable(str(mistake)) from None

    async def peer_certificate(self) -> bytes | None:
        target = self._target()
        return await self._ask(partial(self._link.peer_certificate, target)) if target.secure else None

    def rewind(self, position: int) -> None:
        self._accepted.clear()

    def close(self) -> None:
        self._link.close()

    def _target(self) -> Target:
        headers = {name: value.reveal() for name, value in self.settings.headers.items()}
        headers["Content-Type"] = f"{_MEDIA_TYPES[self.settings.mode]}; charset=utf-8"
        return Target.parse(self.settings.url.reveal(), {"user-agent": f"ferrybus/{__version__}", **headers})

    async def _send(self, target: Target, events: Sequence[Event], content: object) -> None:
        status, _ = await self._ask(partial(self._link.request, "POST", target, portable_json(content)))
        if not 200 <= status < 300:
            raise (CannotHandle if status in _EVENT_REFUSED else Unavailable)(_explain(status))
        self._accepted.update(dict.fromkeys(event.id for event in events))
        while len(self._accepted) > _IDS_REMEMBERED:
            self._accepted.popitem(last=False)

    async def _ask(self, request: Callable[[], T]) -> T:
        try:
            return await asyncio.to_thread(request)
        except NoAnswer as error:
            settings = " and ".join(map(repr, error.settings))
            raise Unavailable(f"cannot post to the receiver: {error}. Check {settings}.") from None
        except asyncio.CancelledError:
            self._link.abort()
            self._link = self._new_link()
            raise

    def _new_link(self) -> HttpLink:
        return HttpLink(self.settings.timeout, partial(client_context, self.settings.ca_file), self._connect)

    def _connect(self, target: Target, timeout: float) -> socket.socket:
        if not ((proxy := self.settings.proxy) and proxy.applies_to(target.host)):
            return connect_directly(target, timeout)
        if self._proxy_refusal and time.monotonic() < self._refused_at + Endpoint.login_pause:
            raise Unavailable(self._proxy_refusal)
        try:
            return asyncio.run(connect_through(proxy, target.host, target.port, timeout))
        except EndpointError as error:
            problem = str(error).replace(target.authority, "the receiver", 1)
            if isinstance(error, LoginFailed):
                self._proxy_refusal, self._refused_at = problem, time.monotonic()
        raise Unavailable(problem)  # out here, so that it is chained to nothing


def as_cloud_event(event: Event) -> dict[str, Any]:
    """`source` and `id` depend on the event alone, because receivers drop repeats by that pair."""
    content = event.as_json()
    subject = {"subject": printable(name)} if (name := event.headers.get("file")) else {}
    return {
        "specversion": "1.0",
        "id": event.id,
        "source": f"/{quote(printable(event.source), safe='')}",
        "type": f"ferrybus.{event.type}",
        "time": content["time"],
        **subject,
        "level": event.level,
        "datacontenttype": "application/json",
        "data": content,
    }


def _explain(status: int) -> str:
    """In our words alone: the receiver's may quote the address or a header."""
    phrase = next((f" ({each.phrase})" for each in HTTPStatus if each == status), "")
    advice = "Redirects are not followed: put the final address in 'url'." if 300 <= status < 400 else ""
    return f"the receiver answered {status}{phrase}. {_ADVICE.get(status, advice)}".strip()
