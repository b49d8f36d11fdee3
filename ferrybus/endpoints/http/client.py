"""Requests with an endpoint's login, certificates and proxy."""

import base64
import re
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Literal
from urllib.parse import unquote, urlsplit

from ferrybus.endpoints.errors import LoginFailed
from ferrybus.endpoints.http.patterns import Filling
from ferrybus.endpoints.http.settings import HttpSettings
from ferrybus.endpoints.http.wire import Body, Reply, Sender
from ferrybus.endpoints.proxy import ProxySettings
from ferrybus.endpoints.tokens import Token, TokenCache
from ferrybus.foundation.errors import FerrybusError, SettingError, UsageError
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.tls import client_context, is_loopback, present_certificate
from ferrybus.foundation.validation import find_values
from ferrybus.foundation.version import __version__

_EARLIEST_RENEWAL = 240  # TokenCache renews this long before the end
_SHORTEST_SECRET, _SHORTEST_URL_PART = 4, 8


def trust_of(settings: HttpSettings) -> ssl.SSLContext:
    context = client_context(settings.ca_file)
    if settings.client_cert:
        passphrase = settings.passphrase.reveal() if settings.passphrase else ""
        present_certificate(context, settings.client_cert, settings.client_key, passphrase)
    return context


class Client:
    """A refused login is not tried again, as that locks accounts."""

    def __init__(self, settings: HttpSettings) -> None:
        self._settings = settings
        self._senders: dict[str, Sender] = {}
        self._tokens = TokenCache(self._fetch_token)
        self._authorization = ""
        self._refusal = ""

    async def log_in(self) -> dict[str, str]:
        """The header that does so. A token is fetched if need be."""
        if self._refusal:
            raise LoginFailed(self._refusal)
        try:
            self._authorization = await self._authorize()
            if self._settings.url.startswith("https:"):
                _ = self._own_trust
        except (LoginFailed, UsageError) as error:
            raise self._refuse(str(error)) from None
        return {"authorization": self._authorization} if self._authorization else {}

    def own_headers(self, filling: Filling) -> dict[str, str]:
        headers = {name.lower(): filling.header(each) for name, each in self._settings.headers.items()}
        for name, value in headers.items():
            if not re.fullmatch(r"[\t -~]*", value):
                raise SettingError("headers", f"{name} holds a line break, or a character that is not ASCII.")
        return headers

    async def ask(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: Callable[[], Body] = bytes,
    ) -> Reply:
        """Of the configured origin. A token that is refused is replaced once."""
        sender = self.sender(self._settings.url.origin)
        for is_last in (not self._settings.oauth2, True):
            login = await self.log_in()
            try:
                reply = await sender.send(method, url, _usual_headers() | login | {**headers}, body())
            except (LoginFailed, UsageError) as error:
                raise self._refuse(str(error)) from None
            if reply.status in (401, 403) and login.get("authorization") == self._authorization:
                self._tokens.forget()  # some gateways give an expired token 403
            if reply.status != 401:
                return reply
            reply.close()
            if is_last:
                break
        keys = (
            "'oauth2'" if self._settings.oauth2 else "'user' and 'password', 'token', or the key in 'headers'"
        )
        raise self._refuse(f"the server refused the login (401 Unauthorized). Check {keys}.")

    async def ask_elsewhere(self, origin: str, url: str) -> Reply:
        """With nothing that could identify us."""
        return await self.sender(origin).send("GET", url, _usual_headers())

    def sender(self, origin: str) -> Sender:
        if origin not in self._senders:
            settings, trust = self._settings, None
            if origin.startswith("https:"):
                is_own = origin == settings.url.origin
                trust = self._own_trust if is_own else client_context(settings.ca_file, with_system=True)
            proxy = self._proxy_for(urlsplit(origin).hostname or "")
            self._senders[origin] = Sender(
                origin, trust, proxy, settings.timeout, is_careful=not settings.idempotent
            )
        return self._senders[origin]

    def without_secrets(self, text: str) -> str:
        """For what a server has said, which may quote the request."""
        if not text:
            return text
        secrets = {self._authorization.partition(" ")[2]}
        for secret in self._secrets:
            with suppress(FerrybusError):
                secrets |= {value := secret.reveal().strip(), value.rpartition(" ")[2]}
        secrets |= {unquote(part) for part in self._settings.url.hidden if len(part) >= _SHORTEST_URL_PART}
        for value in sorted(secrets, key=len, reverse=True):
            text = _any_spelling(value).sub("********", text) if len(value) >= _SHORTEST_SECRET else text
        return text

    def close(self) -> None:
        for sender in self._senders.values():
            sender.close()

    @cached_property
    def _secrets(self) -> list[Secret]:
        return [secret for _, secret in find_values(Secret, self._settings)]

    @cached_property
    def _own_trust(self) -> ssl.SSLContext:
        return trust_of(self._settings)

    def _proxy_for(self, host: str) -> ProxySettings | Literal[False] | None:
        if proxy := self._settings.proxy:
            return proxy if proxy.applies_to(host) else False
        return False if is_loopback(host) else None

    def _refuse(self, why: str) -> LoginFailed:
        self._refusal = why
        return LoginFailed(why)

    async def _authorize(self) -> str:
        settings = self._settings
        if settings.user:
            login = f"{settings.user}:{settings.password.reveal() if settings.password else ''}"
            return f"Basic {base64.b64encode(login.encode()).decode()}"
        if settings.token:
            if not (token := re.fullmatch(r"(?i:bearer +)?([!-~]+)", settings.token.reveal().strip())):
                raise LoginFailed("'token' is empty, or holds a space or a character that no token has.")
            return f"Bearer {token[1]}"
        return f"Bearer {await self._tokens.get()}" if settings.oauth2 else ""

    async def _fetch_token(self) -> Token[str]:
        settings = self._settings
        assert settings.oauth2
        token = await settings.oauth2.fetch_expiring_token(settings.timeout, settings.proxy)
        # Or a token that lasts only minutes would be fetched anew for every file.
        halfway = (time.time() + token.expires) / 2
        return token._replace(expires=max(token.expires, halfway + _EARLIEST_RENEWAL))


@lru_cache(256)
def _any_spelling(secret: str) -> re.Pattern[str]:
    """JSON, URLs and HTML each escape its signs in their own way, and a server may do that twice."""

    def spellings(sign: re.Match[str]) -> str:
        itself = r"[ +]" if sign[0] in " +" else re.escape(sign[0])
        size = len(sign[0].encode(errors="replace"))
        escapes = rf"(?:%(?:25)?\w\w){{{size}}}|(?:\\{{1,2}}u\w{{4}}){{{1 + (size > 3)}}}|&#?\w{{1,8}};"
        return rf"(?:{escapes}|\\{{0,3}}{itself})"

    return re.compile(re.sub("[^A-Za-z0-9]", spellings, secret))


def _usual_headers() -> dict[str, str]:
    return {"user-agent": f"ferrybus/{__version__}", "accept": "*/*", "accept-encoding": "identity"}
