"""On a gateway: keeping a good access token, from whichever API token it has been given last."""

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx

from ferrybus.bus.remote.link import ApiLink, Refused
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.references import read_named_file
from ferrybus.foundation.version import __version__
from ferrybus.service.gateway.board import LOST_AFTER

VARIABLE = "FERRYBUS_TOKEN"
_WARN_EVERY = 86400


def token_source(file: Path | None) -> Callable[[], str]:
    given = os.environ.pop(VARIABLE, "")  # no task inherits it
    if not (file or given):
        raise UsageError(
            f"give the gateway's token in ${VARIABLE} or with --token-file. On the server, "
            "`ferrybus token create NAME --gateway --capability C` makes one."
        )

    def read() -> str:
        text = (read_named_file(file, "the token", UsageError) if file else given).strip()
        if not re.fullmatch(r"fbt_[0-9a-f]{12}_[0-9a-f]{48}", text):
            raise UsageError(
                f"{file or VARIABLE} must hold one whole token, which starts with fbt_, and no more."
            )
        return text

    return read


class GatewaySession:
    def __init__(
        self, client: httpx.AsyncClient, read_token: Callable[[], str], say: Callable[[str], None]
    ) -> None:
        self._access_token = ""
        self._link = ApiLink(client, lambda: self._access_token)
        self.patient_link = ApiLink(client, lambda: self._access_token, LOST_AFTER)
        self._client, self._read_token, self._say = client, read_token, say
        self._token = self._last_read = read_token()
        self._instance = os.urandom(8).hex()
        self._renew_at, self._warn_at, self._name = 0.0, 0.0, ""

    @property
    def has_new_token(self) -> bool:
        with suppress(UsageError):  # it may be half written
            return self._read_token() != self._last_read
        return False

    async def call(self, path: str, **arguments: Any) -> Any:
        """Raises Refused with the status 401 only if the API token itself is no good."""
        if self.has_new_token:
            await self._try_new_token()
        if time.monotonic() >= self._renew_at:
            await self._log_in(self._token)
        try:
            return await self._link.call(path, **arguments)
        except Refused as refusal:
            if refusal.status != 401:
                raise
        if self.has_new_token:
            await self._try_new_token()
        await self._log_in(self._token)
        return await self._link.call(path, **arguments)

    async def _try_new_token(self) -> None:
        token, self._warn_at = self._read_token(), 0
        try:
            await self._log_in(token)
            self._say("the new token is in use")
        except Refused as refusal:
            if refusal.status != 401:
                raise
            self._say("the new token is refused, so the old one stays in use")
        self._last_read = token

    async def _log_in(self, token: str) -> None:
        answer = await ApiLink(self._client, lambda: token).call(
            "login", version=__version__, instance=self._instance
        )
        self._token, self._access_token = token, answer["access_token"]
        self._renew_at = time.monotonic() + answer["expires_in"] / 2
        if (name := f"{answer['name']}, with {', '.join(answer['capabilities'])}") != self._name:
            self._say(f"serving as the gateway {name}")
            self._name = name
        if answer["warning"] and time.monotonic() >= self._warn_at:
            self._say(f"warning: {answer['warning']}")
            self._warn_at = time.monotonic() + _WARN_EVERY
