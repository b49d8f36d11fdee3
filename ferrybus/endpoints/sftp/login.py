"""Proving who we are, without ever offering a secret twice."""

import asyncio
import os
import shlex
import socket
from collections.abc import Sequence
from contextlib import suppress

import asyncssh
from asyncssh.public_key import load_default_keypairs

from ferrybus.endpoints.sftp.host_keys import HostTrust
from ferrybus.endpoints.sftp.settings import SshHost
from ferrybus.foundation.errors import SettingError, describe
from ferrybus.foundation.text import printable

_LARGEST_KEY = 256 * 1024
_RSA = b"ssh-rsa"


def private_key(host: SshHost) -> asyncssh.SSHKey | None:
    """The configured key. One that cannot be used raises SettingError."""
    if host.key and host.key_file:
        raise SettingError("key", "'key' and 'key_file' are both set. Keep one.")
    if host.key:
        setting, name, data = "key", "the key", os.fsencode(host.key.reveal())
    elif host.key_file:
        setting, name = "key_file", str(host.key_file)
        try:
            with host.key_file.open("rb") as file:
                data = file.read(_LARGEST_KEY)
        except OSError as error:
            raise SettingError(setting, f"cannot read the key: {describe(error)}.") from None
    else:
        return None
    if b"-----BEGIN" in data:  # as pasted: indented, or saved on Windows
        data = b"\n".join(line.strip() for line in data.removeprefix(b"\xef\xbb\xbf").splitlines()) + b"\n"
    passphrase = host.passphrase.reveal() if host.passphrase else None
    try:
        return asyncssh.import_private_key(data, passphrase)
    except ValueError as error:
        if b"PuTTY-User-Key-File" in data:
            file_name = shlex.quote(str(host.key_file or "key.ppk"))
            raise SettingError(
                setting,
                f"{name} is in PuTTY's format. Convert it, and use the new file:"
                f" puttygen {file_name} -O private-openssh -o key.openssh",
            ) from None
        if (
            isinstance(error, asyncssh.KeyEncryptionError)
            or b"ENCRYPTED" in data
            or "assphrase" in str(error)
        ):
            if passphrase is None:
                raise SettingError(setting, f"{name} is encrypted. Set 'passphrase'.") from None
            raise SettingError("passphrase", f"the passphrase does not unlock {name}.") from None
        if b"PUBLIC KEY" in data or data.startswith((b"ssh-", b"ecdsa-")):
            raise SettingError(setting, f"{name} is a public key. Use its private half.") from None
        raise SettingError(
            setting,
            f"{name} is not a private key in OpenSSH, PEM or PKCS#8 format. It must be whole, with its line"
            " breaks, and in ASCII or UTF-8.",
        ) from None


def hasten_acknowledgements(connection: asyncssh.SSHClientConnection) -> None:
    """Until a session starts, OpenSSH sends a packet only once TCP has acknowledged the last, which Linux
    puts off for 40 ms."""
    if hasattr(socket, "TCP_QUICKACK") and (link := connection.get_extra_info("socket")):
        with suppress(OSError):
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


class Login(asyncssh.SSHClient):
    """Answers the server's questions during one attempt to connect."""

    def __init__(self, host: SshHost, trust: HostTrust, key: asyncssh.SSHKey | None) -> None:
        self._host = host
        self._trust = trust
        self._key = key
        self._agent: asyncssh.SSHAgentClient | None = None
        self._other_signatures = [b"rsa-sha2-512", *[b"ssh-rsa"] * host.legacy_algorithms]
        self._password = host.password.reveal() if host.password else None
        self._answers = {part.casefold(): answer.reveal() for part, answer in host.answers.items()}
        self._dialogues = 0
        self._hint = ""
        self.secret_sent = False

    def connection_made(self, conn: asyncssh.SSHClientConnection) -> None:
        self._connection = conn

    def connection_lost(self, exc: Exception | None) -> None:
        if self._agent:
            self._agent.close()

    def begin_auth(self, username: str) -> None:
        hasten_acknowledgements(self._connection)

    def validate_host_public_key(self, host: str, addr: str, port: int, key: asyncssh.SSHKey) -> bool:
        return self._trust.accepts(key)

    async def public_key_auth_requested(self) -> list[asyncssh.SSHKeyPair]:
        """Once every key was refused, the RSA keys again with the next kind of signature.

        Old servers do not say which they take, and OpenSSH before 9.6 names some that it does not.
        """
        if not self._other_signatures:
            return []
        signature = self._other_signatures.pop(0)
        pairs = [pair for pair in await self._key_pairs() if pair.algorithm == _RSA]
        for pair in pairs:
            pair.sig_algorithms = (signature,)
            pair.set_sig_algorithm(signature)
        return pairs

    async def _key_pairs(self) -> list[asyncssh.SSHKeyPair]:
        pairs = list(asyncssh.load_keypairs([self._key])) if self._key else []
        if self._host.uses_default_keys:
            with suppress(OSError, ValueError):
                self._agent = self._agent or await asyncssh.connect_agent()
                pairs += await self._agent.get_keys()
            if not self._key:
                passphrase = self._host.passphrase.reveal() if self._host.passphrase else None
                pairs += await asyncio.to_thread(load_default_keypairs, passphrase)
        return pairs

    def password_auth_requested(self) -> str | None:
        password, self._password = self._password, None
        self.secret_sent |= password is not None
        return password

    def password_change_requested(self, prompt: str, lang: str) -> tuple[str, str]:
        self._hint = "The password has expired. Change it with another client."
        return NotImplemented  # type: ignore[no-any-return]

    def kbdint_auth_requested(self) -> str | None:
        self._dialogues += 1
        unused = len(self._answers) + (self._password is not None)
        # A server may want one dialogue for each secret. More than that would be hammering.
        allowed = len(self._host.answers) + 1
        return "" if unused and not self._hint and self._dialogues <= allowed else None

    def kbdint_challenge_received(
        self, name: str, instructions: str, lang: str, prompts: Sequence[tuple[str, bool]]
    ) -> list[str] | None:
        chosen = [self._choose(prompt, echo, alone=len(prompts) == 1) for prompt, echo in prompts]
        if None in chosen or len(set(chosen)) < len(chosen):
            if not self.secret_sent or any(map(self._is_new, prompts)):
                asked = ", ".join(f"'{printable(prompt.strip())}'" for prompt, _ in prompts)
                self._hint = f"It asked {asked}. Each prompt needs an entry in 'answers'."
            return None
        self.secret_sent |= bool(chosen)
        return [self._answers.pop(part) if part else self.password_auth_requested() or "" for part in chosen]

    def refusal(self) -> str:
        given = [key for key in ("key_file", "key", "password", "answers") if getattr(self._host, key)]
        advice = (
            f"Check 'user' and {' and '.join(map(repr, given))}, and whether it wants both key and password."
            if given
            else "Set 'key_file' or 'password'."
        )
        if self._key and self._key.algorithm == _RSA and not self._host.legacy_algorithms:
            advice += " An old server may take an RSA key only with 'legacy_algorithms: true'."
        return f"{self._host.host} refused the login of '{self._host.user}'. {self._hint or advice}"

    def _choose(self, prompt: str, echo: bool, *, alone: bool) -> str | None:
        """The key of the answer, or an empty text for the password."""
        if part := self._part_of(prompt):
            return part if part in self._answers else None
        # A lone hidden prompt asks for the password, in whatever language.
        wants_password = "password" in prompt.casefold() or (alone and not echo)
        return "" if wants_password and self._password is not None else None

    def _part_of(self, prompt: str) -> str | None:
        parts = (part.casefold() for part in self._host.answers)
        return max((part for part in parts if part in prompt.casefold()), key=len, default=None)

    def _is_new(self, prompt: tuple[str, bool]) -> bool:
        """False if the server only asks again because it did not like our answer."""
        return not self._part_of(prompt[0]) and "password" not in prompt[0].casefold()
