"""The console's certificate, and those that it trusts."""

import asyncio
import ssl
from contextlib import suppress

from ferrybus.config.sections.console import ConsoleSettings, ConsoleTlsSettings
from ferrybus.foundation.errors import SettingError, describe
from ferrybus.foundation.tls import read_authorities


def check_certificates(settings: ConsoleSettings) -> None:
    if settings.tls:
        server_context(settings.tls)
    if settings.oidc and (path := settings.oidc.ca_file):
        try:
            read_authorities(path)
        except SettingError as error:
            raise SettingError("oidc", f"cannot use the ca_file: {error}") from error


class RenewedContext:
    """A server's TLS context, which takes up a renewed certificate. Making one reads the files."""

    def __init__(self, settings: ConsoleTlsSettings) -> None:
        self._stamp = _stamp(settings)
        self.context = server_context(settings)

    async def catch_up(self, settings: ConsoleTlsSettings) -> None:
        if (stamp := _stamp(settings)) != self._stamp:
            await asyncio.to_thread(server_context, settings)  # half a renewal must not spoil the one in use
            load_certificate(self.context, settings)
            self._stamp = stamp


def _stamp(settings: ConsoleTlsSettings) -> object:
    with suppress(OSError):
        return [(path, path.stat().st_mtime_ns) for path in (settings.certificate, settings.key)]
    return None


def server_context(settings: ConsoleTlsSettings) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    load_certificate(context, settings)
    return context


def load_certificate(context: ssl.SSLContext, settings: ConsoleTlsSettings) -> None:
    def password() -> str:
        if settings.key_password is None:
            raise SettingError("tls", f"{settings.key} is encrypted. Add 'key_password'.")
        return settings.key_password.reveal()

    try:
        for path in (settings.certificate, settings.key):
            path.open("rb").close()  # OpenSSL does not say which file it misses
        context.load_cert_chain(settings.certificate, settings.key, password)
    except ssl.SSLError as error:
        if error.reason == "KEY_VALUES_MISMATCH":
            raise SettingError(
                "tls", f"{settings.key} is not the key of the first certificate in {settings.certificate}."
            ) from error
        raise SettingError(
            "tls",
            f"cannot use {settings.certificate} with {settings.key}. Both must be PEM, in ASCII or UTF-8, and any "
            "'key_password' must be right. `openssl x509 -inform der` and `openssl pkcs12` convert other forms.",
        ) from error
    except OSError as error:
        raise SettingError("tls", f"{describe(error)}. Check the path and its permissions.") from error
