"""Whom we trust, and how we prove who we are."""

import hashlib
import ssl
from pathlib import Path

from ferrybus.endpoints.ftp.settings import FtpSettings
from ferrybus.foundation.errors import SettingError, describe
from ferrybus.foundation.tls import client_context

_LEGACY_SERVER_CONNECT = 4  # for servers from before RFC 5746; Python names it only from 3.12


def fingerprint_of(certificate: bytes) -> str:
    return hashlib.sha256(certificate).digest().hex(":").upper()


def unverified_context(settings: FtpSettings) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return _completed(context, settings)


def make_context(settings: FtpSettings) -> ssl.SSLContext:
    """With a pinned fingerprint it verifies nothing: the caller compares the certificate."""
    if settings.fingerprint:
        return unverified_context(settings)
    return _completed(client_context(settings.ca_file), settings)


def _completed(context: ssl.SSLContext, settings: FtpSettings) -> ssl.SSLContext:
    """With all that the server may demand before it finishes a handshake."""
    if settings.client_cert:
        _present(context, settings, settings.client_cert)
    if not settings.tls_1_3:
        context.maximum_version = ssl.TLSVersion.TLSv1_2
    if settings.legacy_algorithms:
        context.set_ciphers("DEFAULT:!aNULL:!eNULL:@SECLEVEL=0")
        context.minimum_version = ssl.TLSVersion.MINIMUM_SUPPORTED
        context.options |= _LEGACY_SERVER_CONNECT
    return context


def _read(key: str, path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise SettingError(key, f"cannot read it: {describe(error)}") from None


def _present(context: ssl.SSLContext, settings: FtpSettings, certificate: Path) -> None:
    if b"CERTIFICATE-----" not in _read("client_cert", certificate):
        raise SettingError(
            "client_cert",
            f"{certificate} holds no certificate in PEM format. Convert a .pfx or .p12 file with:"
            " openssl pkcs12 -in client.pfx -out client.pem",
        )
    key, key_file = (
        ("client_key", settings.client_key) if settings.client_key else ("client_cert", certificate)
    )
    content = _read(key, key_file)
    if b"PRIVATE KEY-----" not in content:
        raise SettingError(key, f"{key_file} holds no private key in PEM format. Name one in 'client_key'.")
    passphrase = settings.passphrase.reveal() if settings.passphrase else ""
    try:
        context.load_cert_chain(certificate, key_file, lambda: passphrase)  # never a prompt on the terminal
    except ssl.SSLError as error:
        if b"ENCRYPTED" in content and error.reason != "KEY_VALUES_MISMATCH":
            raise SettingError(key, f"cannot unlock the key in {key_file}. Check 'passphrase'.") from None
        raise SettingError(
            key, f"the key in {key_file} is damaged, too weak, or not the key of {certificate}."
        ) from None
