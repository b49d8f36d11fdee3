"""When TLS certificates end: those in our files, and those that servers show."""

import asyncio
from collections.abc import Awaitable, Callable, Container, Iterator
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, cast, runtime_checkable

from ferrybus.config.checks.elsewhere import Elsewhere
from ferrybus.config.endpoint import EndpointConfig
from ferrybus.config.model import AddinConfig, Config
from ferrybus.endpoints.sending_connection import SendingConnection
from ferrybus.foundation import clock
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.settings import Settings
from ferrybus.foundation.tls import read_authorities
from ferrybus.foundation.validation import find_values
from ferrybus.log_addins.kafka import TopicSettings
from ferrybus.processing_steps.expiring import Expiry

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

_FILE_KEYS = ("ca_file", "cert_file", "certificate", "certificate_file", "client_cert")
_SERVERS_AT_ONCE = 16
_SECONDS = 15
_AUTOMATED_LIFETIME = timedelta(days=100)


class Owner(NamedTuple):
    kind: str  # transfer, connection, addin, input or section
    name: str


@runtime_checkable
class ShowsCertificate(Protocol):
    """An endpoint or addin that talks to one server."""

    async def peer_certificate(self) -> bytes | None:
        """The server's, in DER, without logging in. None if there is no TLS, or nothing to watch."""


def own_expiries(config: Config) -> Iterator[tuple[Owner, Expiry]]:
    """A file that cannot be read is passed over: the configuration's check reports it, or it is on a gateway."""
    parts = [(owner, each.settings) for owner, each in _endpoints(config)]
    parts += [(Owner("addin", name), each.settings) for name, each in config.addins.items()]
    parts += [(Owner("input", name), each.settings) for name, each in config.inputs.items()]
    sections = {"smtp": config.smtp, "console": config.written_console, "mailboxes": config.mailboxes}
    parts += [(Owner("section", name), each.settings) for name, each in sections.items() if each]
    for owner, settings in parts:
        for key, path in _files(settings):
            with suppress(OSError, ValueError, FerrybusError):
                end = max(each.not_valid_after_utc for each in _read(key, path, settings))
                yield owner, Expiry(f"the certificate in {path}", end)


async def server_expiries(config: Config, paused: Container[str]) -> list[tuple[Owner, Expiry]]:
    elsewhere, turns = Elsewhere(config, config.routines.values(), ()), asyncio.Semaphore(_SERVERS_AT_ONCE)

    async def visit(
        owner: Owner, settings: Settings, ask: Callable[[], Awaitable[bytes | None]]
    ) -> tuple[Owner, Expiry] | None:
        with suppress(Exception):  # the work that meets a fault reports it, and it must hide no other end
            async with turns, asyncio.timeout(_SECONDS):
                shown = await ask()
            return (owner, expiry) if shown and (expiry := _judge(owner, settings, shown)) else None
        return None

    idle = _only_of_disabled(config)
    visits = [
        visit(owner, each.settings, partial(_of_endpoint, each))
        for owner, each in _endpoints(config)
        if issubclass(each.plugin, ShowsCertificate)
        and each not in idle
        and each.name not in paused
        and not elsewhere.has(f"{owner.kind}s", owner.name)
    ]
    visits += [
        visit(Owner("addin", name), each.settings, partial(_of_addin, each))
        for name, each in config.addins.items()
        if issubclass(each.plugin, ShowsCertificate)
    ]
    if config.smtp and config.smtp.settings.tls != "none":
        from ferrybus.endpoints.mail.smtp import SmtpSession

        settings = config.smtp.settings
        visits.append(visit(Owner("section", "smtp"), settings, SmtpSession(settings).peer_certificate))
    return [found for found in await asyncio.gather(*visits) if found]


def _endpoints(config: Config) -> Iterator[tuple[Owner, EndpointConfig]]:
    for name, each in config.connections.items():
        yield Owner("connection", name), each
    for name, transfer in config.transfers.items():
        yield from ((Owner("transfer", name), each) for each in transfer.endpoints if not each.name)


def _only_of_disabled(config: Config) -> set[EndpointConfig]:
    """These are left alone. In a test environment, they may be the live system's."""
    used: dict[bool, set[EndpointConfig]] = {True: set(), False: set()}
    for transfer in config.transfers.values():
        used[transfer.settings.enabled] |= {config.connections.get(x.name, x) for x in transfer.endpoints}
    return used[False] - used[True]


async def _of_endpoint(config: EndpointConfig) -> bytes | None:
    if (connection := config.connect()).closure:
        return None
    endpoint = connection.receiver if isinstance(connection, SendingConnection) else connection.endpoint
    try:
        return await cast(ShowsCertificate, endpoint).peer_certificate()
    finally:
        await endpoint.close()


async def _of_addin(config: AddinConfig) -> bytes | None:
    return await cast(ShowsCertificate, config.plugin(config.settings)).peer_certificate()


def _judge(owner: Owner, settings: Settings, shown: bytes) -> Expiry | None:
    from cryptography import x509

    try:
        certificate = x509.load_der_x509_certificate(shown)
    except (ValueError, x509.InvalidVersion):  # OpenSSL is more lenient
        return None
    end = certificate.not_valid_after_utc
    lifetime, left = end - certificate.not_valid_before_utc, end - clock.now()
    is_public = not (getattr(settings, "ca_file", None) or getattr(settings, "fingerprint", None))
    will_be_renewed = is_public and lifetime <= _AUTOMATED_LIFETIME and left > lifetime / 4
    if will_be_renewed or left <= timedelta(0):
        return None
    return Expiry(f"the TLS certificate of the server for '{owner.name}'", end)


def _files(settings: Settings) -> Iterator[tuple[str, Path]]:
    files = [(str(location[-1]), path) for location, path in find_values(Path, settings)]
    if isinstance(settings, TopicSettings):
        with suppress(FerrybusError):
            files += [(key, Path(path)) for key, path in settings.address().files.items()]
    return ((key, path) for key, path in files if key in _FILE_KEYS)


def _read(key: str, path: Path, settings: Settings) -> list["Certificate"]:
    """Of our own chain, only the first: the server knows the authorities, which may be outdated here."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import pkcs12

    if key == "ca_file":
        return x509.load_pem_x509_certificates(read_authorities(path).encode())
    if b"-----BEGIN" in (content := path.read_bytes()):
        return x509.load_pem_x509_certificates(content)[:1]
    passphrase = getattr(getattr(settings, "credential", None), "passphrase", None)
    found = pkcs12.load_key_and_certificates(content, passphrase and passphrase.reveal().encode())[1]
    return [found] if found else []
