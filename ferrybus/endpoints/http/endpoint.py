"""An API that takes files, or a URL that gives one."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing, suppress
from typing import Literal

from ferrybus.endpoints.errors import EndpointError
from ferrybus.endpoints.http.answers import fault_in, hear
from ferrybus.endpoints.http.bodies import Upload
from ferrybus.endpoints.http.client import Client, trust_of
from ferrybus.endpoints.http.download import Download, folder_for
from ferrybus.endpoints.http.pace import MOST_REQUESTS, Pace
from ferrybus.endpoints.http.patterns import Filling, look_up, macros_of
from ferrybus.endpoints.http.settings import HttpSettings
from ferrybus.endpoints.http.wire import Sender
from ferrybus.endpoints.sending import Answer, Outgoing, SendingEndpoint
from ferrybus.foundation.errors import FerrybusError, SettingError
from ferrybus.foundation.macros import RUN_MACRO, MacroValues
from ferrybus.foundation.references import UnresolvedReference

_USUAL_MEMORY = 24 * 3600  # of an API for its idempotency keys
_FOR_SENDING = ("method", "file_field", "content_type", "statuses")


class HttpEndpoint(SendingEndpoint):
    """An HTTP API to send files to, or a URL to fetch when it changes."""

    settings: HttpSettings
    called = "a URL"
    repeat_setting = "idempotent"

    def __init__(self, settings: HttpSettings) -> None:
        super().__init__(settings)
        self._client = Client(settings)
        self._pace = Pace(settings.max_requests, self.wait_as_asked, is_repeatable=bool(settings.idempotent))
        self._macros = settings.macros

    @property
    def address(self) -> str:
        return self.settings.url.shown

    @property
    def repeat_window(self) -> float:
        return _USUAL_MEMORY if self.settings.idempotent is True else float(self.settings.idempotent)

    @property
    def files_in_flight(self) -> int:
        return 4 * (self.settings.max_requests or MOST_REQUESTS)

    def check(self) -> None:
        with suppress(UnresolvedReference):  # a secret need not have a value until it is used
            if self.settings.ca_file or self.settings.client_cert:
                trust_of(self.settings)
            self._client.own_headers(Filling(dict.fromkeys(self._macros, "")))

    def check_use(self, use: Literal["source", "destination"]) -> None:
        if use == "source":
            for macro in self.settings.macros_in_url:
                if not RUN_MACRO.fullmatch(macro):
                    raise SettingError("url", f"{macro} has no value in a source. Remove it.")
            for macro in macros_of(self.settings.headers.values()):
                raise SettingError("headers", f"in a source, {macro} works only in 'url' and 'query'.")
            for key in self.settings.model_fields_set.intersection(_FOR_SENDING):
                raise SettingError(key, "this is for a destination. A source is always fetched with GET.")

    def as_source(self) -> Download:
        return Download(self, self._client)

    @classmethod
    def source_path(cls, settings: HttpSettings) -> str:
        return folder_for(settings)

    def fill(self, macros: MacroValues) -> Mapping[str, str]:
        return look_up(self._macros, macros)

    @asynccontextmanager
    async def turn_to_send(self) -> AsyncIterator[None]:
        await self._client.log_in()
        async with self._pace.turn():
            yield

    async def submit(self, outgoing: Outgoing) -> Answer:
        filling = Filling(outgoing.fields, outgoing.name)
        try:
            url, upload = (
                filling.url(self.settings.url, self.settings.query),
                Upload(self.settings, outgoing, filling),
            )
            headers = upload.headers | self._client.own_headers(filling)
        except EndpointError:
            raise
        except FerrybusError as error:  # it must not pass for an unknown outcome
            raise EndpointError(str(error)) from None
        async with self._pace.request():
            reply = await self._client.ask(self.settings.method, url, headers, upload.chunks)
            with closing(reply):
                said = await hear(reply, self._client.without_secrets)
            if fault := fault_in(said, self.settings):
                raise fault
        return said.for_the_log()

    async def probe_sending(self) -> None:
        """No request is made, since some servers act on any."""
        await self._client.log_in()
        await self._sender().peer_certificate()

    async def peer_certificate(self) -> bytes | None:
        return await self._sender().peer_certificate() if self.settings.url.startswith("https:") else None

    async def close(self) -> None:
        self._client.close()

    def _sender(self) -> Sender:
        return self._client.sender(self.settings.url.origin)
