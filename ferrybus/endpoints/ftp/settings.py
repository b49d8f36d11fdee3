"""What can be said about an FTP server."""

import re
from ipaddress import ip_address
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from ferrybus.endpoints.proxy import HostName, Port, ProxySettings
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Duration, LocalPath, OneOrMany, Settings


def _one_line(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise ValueError("write one line of text, without control characters.")
    return text


def _site_command(text: str) -> str:
    return re.sub(r"(?i)^(quote\s+)?site\s+", "", _one_line(text.strip()))


def _fingerprint(text: str) -> str:
    """In openssl's notation, from its output or from what a browser shows."""
    digits = re.sub(r"(?i)^\s*sha-?256(\s+fingerprint)?|[\s:=-]", "", text)
    if not re.fullmatch(r"(?i)[0-9a-f]{64}", digits):
        raise ValueError(
            "write the certificate's SHA-256 fingerprint: 64 hex digits, with or without colons. Without this"
            " setting, `ferrybus check --connect` shows the server's."
        )
    return bytes.fromhex(digits).hex(":").upper()


def _command_encoding(name: str) -> str:
    try:
        if "CWD /.\r\n".encode(name) == b"CWD /.\r\n":
            return name
    except LookupError:
        pass
    raise ValueError(f"FTP commands cannot be in '{name}'. Write an encoding such as utf-8 or windows-1252.")


def _address(text: str) -> str:
    try:
        return str(ip_address(text.strip()))
    except ValueError:
        raise ValueError("write an IP address, such as 203.0.113.7.") from None


def _port_range(text: str) -> str:
    found = re.fullmatch(r"\s*(\d{1,5})\s*(?:-\s*(\d{1,5})\s*)?", text)
    if not (found and 1 <= int(found[1]) <= int(found[2] or found[1]) <= 65535):
        raise ValueError("write the first and the last port, such as 50000-50100.")
    return f"{found[1]}-{found[2] or found[1]}"


class FtpSettings(Settings):
    host: HostName
    """The server's name or address."""
    port: Port | None = None
    """The server's port. The default is 21, or 990 with `tls: implicit`."""
    user: Annotated[str, AfterValidator(_one_line)]
    """The account to log in to, or `anonymous`."""
    password: Secret | None = None
    """The account's password."""
    account: Secret | None = None
    """The answer for a server that asks for an account (ACCT) after the password."""
    tls: Literal["explicit", "implicit", "none"] = "explicit"
    """`explicit` asks for TLS after connecting, and `implicit` starts with it. With `none`, the password and
    the files travel in the clear."""
    ca_file: LocalPath | None = None
    """The certificates to trust in place of the system's, in PEM or DER format."""
    fingerprint: OneOrMany[Annotated[str, AfterValidator(_fingerprint)]] = Field(default_factory=list)
    """The SHA-256 fingerprint of the server's certificate, or several. It replaces the checks of issuer, name
    and dates."""
    client_cert: LocalPath | None = None
    """Our certificate in PEM format, for a server that asks for one. The file may hold the key too."""
    client_key: LocalPath | None = None
    """The private key of `client_cert`, if it is in a file of its own."""
    passphrase: Secret | None = None
    """Unlocks that private key."""
    tls_1_3: bool = True
    """Turn it off to stay with TLS 1.2, for a server that fails under 1.3."""
    legacy_algorithms: bool = False
    """Also allow RSA key exchange, SHA-1, short keys and TLS 1.0 and 1.1, for a server that has nothing better."""
    mode: Literal["passive", "active"] = "passive"
    """Who opens data connections: ferrybus (`passive`) or the server (`active`)."""
    active_address: Annotated[str, AfterValidator(_address)] | None = None
    """In active mode, the IP address by which the server reaches this machine, if NAT is in between."""
    active_ports: Annotated[str, AfterValidator(_port_range)] | None = None
    """In active mode, the ports to listen on, such as `50000-50100`. The default is any free port."""
    proxy: ProxySettings | None = None
    """A SOCKS5 or HTTP proxy for the control and data connections, in passive mode."""
    transfer_type: Literal["binary", "ascii"] = "binary"
    """`ascii` lets the server convert text. Lines travel with CRLF, and fetched ones end in LF."""
    name_encoding: Annotated[str, AfterValidator(_command_encoding)] = "utf-8"
    """The encoding of file names on the server."""
    site: OneOrMany[Annotated[str, AfterValidator(_site_command)]] = Field(default_factory=list)
    """SITE commands to send after each login, such as `RECFM=FB LRECL=80`."""
    data_sets: bool = False
    """Names are a mainframe's data sets or members: they are sent as written, and never renamed."""
    trust_sizes: bool = True
    """Turn it off for a server whose sizes differ from the bytes carried. A short download is then not seen."""
    trust_append: bool = False
    """Append without trying it on a scratch file first, for a server that can append but takes no hidden file."""
    sessions: Annotated[int, Field(ge=1, le=32)] = 4
    """The most logins at a time, each carrying one file. If the server refuses one, fewer are used."""
    timeout: Annotated[Duration, Field(gt=0)] = 60
    """How long to wait for a connection, and for any progress. It does not limit a transfer that moves."""
    keep_alive: Annotated[Duration, Field(ge=0)] = 30
    """How often to send NOOP on a control connection that is idle or waits for a transfer. 0 turns that off."""
    keep_open: Annotated[Duration, Field(ge=0, le=900)] = 120
    """Under `serve`, how long an idle login is kept for the next run, if runs come that often. 0 turns that off."""

    @property
    def control_port(self) -> int:
        return self.port or (990 if self.tls == "implicit" else 21)

    @property
    def route(self) -> ProxySettings | None:
        return self.proxy if self.proxy and self.proxy.applies_to(self.host) else None

    @property
    def exact_sizes(self) -> bool:
        return self.trust_sizes and self.transfer_type == "binary" and not self.data_sets
