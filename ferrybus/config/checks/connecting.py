"""`check --connect`: every transfer's two sides, every connection that no transfer uses, and the mail server."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from ferrybus.config.checks.places import example_macros
from ferrybus.config.endpoint import EndpointConfig
from ferrybus.config.model import Config, SmtpConfig
from ferrybus.endpoints.closures import Closed, Closure
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.queue_connection import QueueConnection
from ferrybus.endpoints.sending_connection import SendingConnection
from ferrybus.foundation.errors import FerrybusError, SettingError
from ferrybus.foundation.macros import MacroValues
from ferrybus.transfer.definition import Destination, Source
from ferrybus.transfer.probing import probe_destination, probe_folder, probe_source

_SYSTEMS_AT_ONCE = 16
Probe = Callable[[Connection], Awaitable[str]]


@dataclass(frozen=True)
class Finding:
    subject: str
    ok: bool
    detail: str


async def try_connections(config: Config, paused: Mapping[str, Closure]) -> AsyncIterator[Finding]:
    """Logs in once for each connection, however many transfers use it, so that a wrong password locks nothing.

    What only disabled transfers use is left alone. In a test environment, that may be the live system.
    """
    probes: dict[EndpointConfig, list[tuple[str, Probe]]] = {}
    for name, each in config.transfers.items():
        if not each.settings.enabled:
            yield Finding(name, True, "not tried, as it is disabled")
            continue
        parts = config.parts(name)
        for part in parts:
            source = partial(_as_source, part.source, example_macros(part))
            subject = f"{name} source {part.member}".rstrip()
            probes.setdefault(each.sources[part.member][0], []).append((subject, source))
        for member, destination in parts[0].destinations.items():
            probe, subject = partial(_as_destination, destination), f"{name} destination {member}".rstrip()
            probes.setdefault(each.destinations[member][0], []).append((subject, probe))
    used = {endpoint.name for each in config.transfers.values() for endpoint in each.endpoints}
    for name, endpoint in config.connections.items():
        if name not in used:
            probes[endpoint] = [(f"connection {name}", partial(_alone, endpoint.base))]
    turns = asyncio.Semaphore(_SYSTEMS_AT_ONCE)

    async def visit(endpoint: EndpointConfig) -> list[Finding]:
        async with turns:
            connection = endpoint.connect()
            connection.pause = paused.get(endpoint.name)
            try:
                return [await _try(subject, probe, connection) for subject, probe in probes[endpoint]]
            finally:
                await connection.endpoint.close()

    for task in [asyncio.create_task(visit(endpoint)) for endpoint in probes]:
        for finding in await task:
            yield finding
    if config.smtp:
        yield await _try_mail_server(config.smtp)


async def _try_mail_server(smtp: SmtpConfig) -> Finding:
    from ferrybus.endpoints.mail.smtp import SmtpSession

    session = SmtpSession(smtp.settings)
    try:
        return Finding("smtp", True, await session.probe())
    except FerrybusError as error:
        return Finding("smtp", False, str(error).removeprefix("smtp: "))
    finally:
        await session.close()


async def _try(subject: str, probe: Probe, connection: Connection) -> Finding:
    try:
        connection.require_open()
        return Finding(subject, True, await probe(connection))
    except Closed as closed:
        return Finding(subject, True, f"not tried, as {closed}")
    except FerrybusError as error:
        return Finding(subject, False, str(error))


async def _as_source(source: Source, macros: MacroValues, connection: Connection) -> str:
    return await probe_source(replace(source, connection=connection), macros)


async def _as_destination(destination: Destination, connection: Connection) -> str:
    return await probe_destination(replace(destination, connection=connection))


async def _alone(base: str, connection: Connection) -> str:
    if not isinstance(connection, SendingConnection):
        return await probe_folder(connection, connection.endpoint.absolute(base or "."))
    if not isinstance(connection, QueueConnection):
        await connection.probe_sending()
        return f"{connection.address} answers"
    try:
        connection.queue.check_use("source")
    except SettingError:
        await connection.probe_sending()
    else:
        await connection.browse(1)
    return f"{connection.address} answers"
