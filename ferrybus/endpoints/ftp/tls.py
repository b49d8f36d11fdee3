"""Whom we trust, and how we prove who we are."""

import hashlib
import ssl

from ferrybus.endpoints.ftp.settings import FtpSettings
from ferrybus.foundation.tls import client_context, present_certificate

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
        passphrase = settings.passphrase.reveal() if settings.passphrase else ""
        present_certificate(context, settings.client_cert, settings.client_key, passphrase)
    if not settings.tls_1_3:
        context.maximum_version = ssl.TLSVersion.TLSv1_2
    if settings.legacy_algorithms:
        context.set_ciphers("DEFAULT:!aNULL:!eNULL:@SECLEVEL=0")
        context.minimum_version = ssl.TLSVersion.MINIMUM_SUPPORTED
        context.options |= _LEGACY_SERVER_CONNECT
    return context
