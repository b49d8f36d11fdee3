"""What can be said about an SFTP server."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from ferrybus.endpoints.proxy import HostName, Port, ProxySettings
from ferrybus.endpoints.sftp.fingerprints import parse_pin
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Duration, LocalPath, OneOrMany, Settings, as_list

STRIPE_SPAN = 8 * 2**20  # at most, from an upload's first unanswered byte to the last one sent
FEW_FILES = 64  # open at once, which any server is first given
MOST_FILES = 512  # in flight: on a long link, small files spend their time waiting for answers


def _name_encoding(name: str) -> str:
    try:
        keeps_ascii = "/a.".encode(name) == b"/a."
    except LookupError:
        raise ValueError(f"there is no encoding '{name}'. Write one such as utf-8 or windows-1252.") from None
    if not keeps_ascii:
        raise ValueError(f"SFTP paths cannot be in {name}. Write an encoding such as utf-8 or windows-1252.")
    return name


class SshLogin(Settings):
    host: HostName
    """The server's name or address."""
    port: Port = 22
    """The server's port."""
    user: Annotated[str, Field(min_length=1)]
    """The account to log in to."""
    password: Secret | None = None
    """The account's password. It also answers a keyboard-interactive prompt for one."""
    key_file: LocalPath | None = None
    """A private key in OpenSSH, PEM or PKCS#8 format."""
    key: Secret | None = None
    """The text of a private key, in place of `key_file`."""
    passphrase: Secret | None = None
    """Unlocks the private key."""
    host_key: OneOrMany[Annotated[str, AfterValidator(parse_pin)]] = Field(default_factory=list)
    """The server's identity: one or several SHA-256 or MD5 fingerprints, or public key lines."""
    known_hosts: LocalPath | None = None
    """Where to look the server up if there is no `host_key`. The default is `~/.ssh/known_hosts`."""


class SshHost(SshLogin):
    answers: dict[str, Secret] = Field(default_factory=dict)
    """For keyboard-interactive login: a part of each prompt, in any letter case, and its answer."""
    default_keys: bool | None = None
    """Whether to offer the SSH agent's keys and `~/.ssh/id_*`. By default, only if no other login is set."""
    legacy_algorithms: bool = False
    """Also allow SHA-1, CBC, DSA and other weak algorithms, for a server that has nothing better."""

    @property
    def known_hosts_file(self) -> Path:
        return self.known_hosts or Path("~/.ssh/known_hosts").expanduser()

    @property
    def uses_default_keys(self) -> bool:
        if self.default_keys is None:
            return not (self.password or self.key_file or self.key or self.answers)
        return self.default_keys


class SftpSettings(SshHost):
    timeout: Annotated[Duration, Field(gt=0)] = 60
    """How long to wait for a connection, and for any progress. It does not limit a transfer that moves."""
    keep_alive: Annotated[Duration, Field(ge=0)] = 30
    """How often to signal on an idle connection, so that firewalls keep it. 0 turns that off."""
    keep_open: Annotated[Duration, Field(ge=0, le=900)] = 120
    """Under `serve`, how long an idle login is kept for the next run, if runs come that often. 0 turns that off."""
    name_encoding: Annotated[str, AfterValidator(_name_encoding)] = "utf-8"
    """The encoding of file names on the server."""
    jump_hosts: Annotated[
        list[SshHost], BeforeValidator(as_list, json_schema_input_type=SshHost | list[SshHost])
    ] = Field(default_factory=list)
    """SSH servers to go through, nearest first. Each has its own login and host key."""
    proxy: ProxySettings | None = None
    """A SOCKS5 or HTTP proxy for reaching the server, or the first jump host."""
    max_requests: Annotated[int, Field(ge=1)] | None = None
    """How many requests may await an answer on a channel. The default is 2,048 on OpenSSH. Other servers get 32,
    and up to 512 while they answer promptly."""
    max_open_files: Annotated[int, Field(ge=1)] | None = None
    """How many files may be open for reading, and how many for writing. The default is 64, and up to 256 while
    the server answers promptly. A server that states its limit gets up to 512."""
    in_order: bool = False
    """Send a file's next read or write only when the last is answered, for a server that mixes them up."""
    channels: Annotated[int, Field(ge=1, le=16)] | None = None
    """How many SFTP channels share the files, within one login; any that the server refuses are skipped. The
    default is one, and up to three more for large or many uploads to a distant OpenSSH or Dropbear."""
    sync: bool = True
    """Ask the server to flush files and folders to its disk. Turn it off only if the server fails at that."""
    trust_append: bool = False
    """Append without trying it on a scratch file first, for a server that can append but takes no hidden file."""
