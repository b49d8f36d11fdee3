"""From settings to a logged-in SSH connection, through any proxy and jump hosts."""

import asyncio
import math
import os
import re
from contextlib import AsyncExitStack
from typing import Any

import asyncssh

from ferrybus.endpoints.errors import LoginFailed, Unreachable
from ferrybus.endpoints.proxy import connect_through, host_and_port
from ferrybus.endpoints.sftp.host_keys import HostTrust
from ferrybus.endpoints.sftp.login import Login, private_key
from ferrybus.endpoints.sftp.settings import SftpSettings, SshHost
from ferrybus.foundation.errors import UsageError, describe
from ferrybus.foundation.text import printable

# AES-GCM comes first because it is the fastest here.
_CIPHERS = (
    "aes128-gcm@openssh.com,aes256-gcm@openssh.com,aes128-ctr,aes192-ctr,aes256-ctr,"
    "chacha20-poly1305@openssh.com"
)
_MODERN: dict[str, Any] = {"encryption_algs": _CIPHERS, "kex_algs": "-*sha1", "mac_algs": "-*sha1*"}
_LEGACY: dict[str, Any] = {
    "encryption_algs": f"{_CIPHERS},*-cbc",
    "kex_algs": "+diffie-hellman-*",
    "mac_algs": "+hmac-*",
    "signature_algs": "+ssh-rsa,ssh-dss",
}
# Left to itself, asyncssh reads ~/.ssh/config, certificates in ~/.ssh and Kerberos tickets.
_NOTHING_AMBIENT: dict[str, Any] = {
    "config": None,
    "gss_host": None,
    "host_based_auth": False,
    "x509_trusted_certs": None,
    "x509_trusted_cert_paths": [],
}
_WINDOW = 64 * 2**20  # renewed when half is used; what is asked for limits the memory


async def connect(settings: SftpSettings) -> list[asyncssh.SSHClientConnection]:
    """The connections to the jump hosts and, last, to the server. Raises Unreachable or LoginFailed."""
    chain: list[asyncssh.SSHClientConnection] = []
    async with AsyncExitStack() as on_failure:
        for host in (*settings.jump_hosts, settings):
            where = ("" if host is settings else "the jump host ") + host_and_port(host.host, host.port)
            try:
                chain.append(await _log_in(host, settings, chain[-1] if chain else None))
            except (UsageError, ValueError) as error:
                raise LoginFailed(f"cannot log in to {where}: {error}") from None
            except TimeoutError:
                raise Unreachable(
                    f"{where} did not let us in within {settings.timeout:g} s. Check 'host' and 'port',"
                    " or raise 'timeout'."
                ) from None
            except (OSError, asyncssh.Error) as error:
                way = f" through the jump host {chain[-1].get_extra_info('host')}" if chain else ""
                raise Unreachable(
                    f"cannot connect to {where}{way}: {reason_of(error)}. Check 'host' and 'port'."
                ) from None
            on_failure.callback(chain[-1].abort)
        on_failure.pop_all()
    return chain


def reason_of(error: BaseException) -> str:
    if isinstance(error, asyncssh.Error):
        return printable(error.reason[:500]) or f"error {error.code}"
    if isinstance(error, TimeoutError):
        return "no answer came in time"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)  # asyncio's own text says only that the call failed
    return describe(error)


async def _log_in(
    host: SshHost, settings: SftpSettings, jump: asyncssh.SSHClientConnection | None
) -> asyncssh.SSHClientConnection:
    trust = await asyncio.to_thread(HostTrust, host)
    key = await asyncio.to_thread(private_key, host)
    keys = _key_options(host, key)
    # Without answers, both methods would carry the same password, and the plain one is the surer.
    methods = "keyboard-interactive,password" if host.answers else "password,keyboard-interactive"
    while True:
        login = Login(host, trust, key)
        refused_before = len(trust.refused)
        route: dict[str, Any] = {"tunnel": jump}
        if not jump and settings.proxy and settings.proxy.applies_to(host.host):
            route = {"sock": await connect_through(settings.proxy, host.host, host.port, settings.timeout)}
        try:
            async with asyncio.timeout(settings.timeout):
                return await asyncssh.connect(
                    host.host,
                    host.port,
                    username=host.user,
                    client_factory=lambda: login,  # noqa: B023 (it is called before the loop goes on)
                    preferred_auth=f"publickey,{methods}",
                    known_hosts=([], trust.authorities, trust.revoked),
                    server_host_key_algs=trust.algorithms(),
                    compression_algs=["none", "zlib@openssh.com", "zlib"],
                    login_timeout=0,
                    keepalive_interval=settings.keep_alive,
                    keepalive_count_max=max(3, math.ceil(settings.timeout / (settings.keep_alive or 1))),
                    utf8_decode_errors="replace",
                    window=_WINDOW,
                    **route | keys | _NOTHING_AMBIENT | (_LEGACY if host.legacy_algorithms else _MODERN),
                )
        except asyncssh.HostKeyNotVerifiable as error:
            if len(trust.refused) == refused_before:
                raise LoginFailed(f"the server's identity was refused: {reason_of(error)}.") from None
            if not trust.worth_another_try:
                raise LoginFailed(trust.refusal()) from None
        except (asyncssh.PermissionDenied, asyncssh.IllegalUserName):
            raise LoginFailed(login.refusal()) from None
        except (asyncssh.DisconnectError, ConnectionError) as error:
            if trust.refused and isinstance(error, asyncssh.KeyExchangeFailed):
                raise LoginFailed(trust.refusal()) from None
            if isinstance(error, asyncssh.KeyExchangeFailed):
                raise LoginFailed(_no_common_algorithm(host, error.reason)) from None
            # Some servers hang up instead of saying no.
            if login.secret_sent or "authentication fail" in str(error).lower():
                raise LoginFailed(f"{login.refusal()} It hung up: {reason_of(error)}") from None
            raise


def _key_options(host: SshHost, key: asyncssh.SSHKey | None) -> dict[str, Any]:
    keys: list[Any] = [key] if key else []
    if not host.uses_default_keys:
        return {"client_keys": keys or None, "agent_path": None}
    return {"client_keys": keys or (), "passphrase": host.passphrase.reveal() if host.passphrase else None}


def _no_common_algorithm(host: SshHost, reason: str) -> str:
    lists = re.fullmatch(r"No matching (.+) algorithm found, sent (\S+) and received (\S+)", reason)
    if not lists:
        return f"cannot agree on encryption with {host.host}: {printable(reason)}"
    kind, ours, theirs = (printable(part).replace(",", ", ") for part in lists.groups())
    advice = "" if host.legacy_algorithms else " If it cannot be updated, set 'legacy_algorithms: true'."
    return (
        f"{host.host} has no {kind} algorithm in common with us. It offers {theirs}. We offer {ours}.{advice}"
    )
