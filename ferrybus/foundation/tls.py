"""Whom a TLS client trusts, and how it proves who it is.

Every `ca_file` is read here, so that one file means the same everywhere.
"""

import os
import ssl
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from ferrybus.foundation.errors import SettingError, describe

CaFile = str | os.PathLike[str]


def read_authorities(path: CaFile) -> str:
    """The certificates of a PEM or DER file, as PEM text."""
    try:
        with open(path, "rb") as file:
            content = file.read()
    except OSError as error:
        raise SettingError("ca_file", f"cannot read {path}: {describe(error)}.") from None
    text = content.replace(b"\0", b"").decode("ascii", "ignore")  # PowerShell saves text as UTF-16
    if "-----BEGIN" in text:
        pem = "".join(f"{line.strip()}\n" for line in text.splitlines())
    else:
        pem = ssl.DER_cert_to_PEM_cert(content)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError):
        raise SettingError("ca_file", f"{path} holds no certificate in PEM or DER format.") from None
    return pem


def client_context(ca_file: CaFile | None, *, with_system: bool = False) -> ssl.SSLContext:
    """Trusts `ca_file`, or else the system's authorities.

    Not `ssl.create_default_context`, whose rules differ between versions of Python: since 3.13 it refuses many
    private authorities, for want of an extension.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Partners hand out their own certificate, or an intermediate one, as often as their root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if ca_file:
        context.load_verify_locations(cadata=read_authorities(ca_file))
    if with_system or not ca_file:
        context.load_default_certs()
    return context


def _read(key: str, path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise SettingError(key, f"cannot read it: {describe(error)}") from None


def present_certificate(
    context: ssl.SSLContext, certificate: Path, own_key: Path | None, passphrase: str
) -> None:
    """For the settings `client_cert`, `client_key` and `passphrase`."""
    if b"CERTIFICATE-----" not in _read("client_cert", certificate):
        raise SettingError(
            "client_cert",
            f"{certificate} holds no certificate in PEM format. Convert a .pfx or .p12 file with:"
            " openssl pkcs12 -in client.pfx -out client.pem",
        )
    key, key_file = ("client_key", own_key) if own_key else ("client_cert", certificate)
    content = _read(key, key_file)
    if b"PRIVATE KEY-----" not in content:
        raise SettingError(key, f"{key_file} holds no private key in PEM format. Name one in 'client_key'.")
    try:
        context.load_cert_chain(certificate, key_file, lambda: passphrase)  # never a prompt on the terminal
    except ssl.SSLError as error:
        if b"ENCRYPTED" in content and error.reason != "KEY_VALUES_MISMATCH":
            raise SettingError(key, f"cannot unlock the key in {key_file}. Check 'passphrase'.") from None
        raise SettingError(
            key, f"the key in {key_file} is damaged, too weak, or not the key of {certificate}."
        ) from None


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def protected_url(text: str) -> str:
    """For a setting that names where a secret goes."""
    parts = urlsplit(text)
    if not parts.hostname or not (
        parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname))
    ):
        raise ValueError("write an address that starts with https://. Only loopback may use http://.")
    try:
        is_whole = parts.port != 0 and text.isprintable()
    except ValueError:
        is_whole = False
    if not is_whole:
        raise ValueError("write the address on one line, with a port from 1 to 65535 or none.")
    return text
