"""Deciding whether a server is the one that we mean."""

from collections.abc import Sequence

import asyncssh

from ferrybus.endpoints.sftp.fingerprints import fingerprints_of
from ferrybus.endpoints.sftp.settings import SshHost
from ferrybus.foundation.errors import SettingError, describe

_ALGORITHMS = (
    "ssh-ed25519",
    "ecdsa-sha2-nistp256",
    "ecdsa-sha2-nistp384",
    "ecdsa-sha2-nistp521",
    "rsa-sha2-512",
    "rsa-sha2-256",
    "ssh-ed448",
)
_LEGACY_ALGORITHMS = ("ssh-rsa", "ssh-dss")


class HostTrust:
    """A server shows one of its keys for each connection, so finding a pinned one may take a few."""

    def __init__(self, host: SshHost) -> None:
        self._host = host
        self._file = host.known_hosts_file
        known, self.authorities, self.revoked = ((), (), ()) if host.host_key else self._look_up()
        pins = host.host_key or [f"{key.get_algorithm()} {key.get_fingerprint()}" for key in known]
        self._expected = [pin.split()[-1] for pin in pins]
        self.refused: list[asyncssh.SSHKey] = []
        self._likely = {name for pin in pins for name in _algorithms_for(pin.split()[0])}

    def algorithms(self) -> list[str]:
        """Those still worth asking for, the most promising first."""
        names = _ALGORITHMS + (_LEGACY_ALGORITHMS if self._host.legacy_algorithms else ())
        seen = {name for key in self.refused for name in _algorithms_for(key.get_algorithm())}
        left = sorted((name for name in names if name not in seen), key=lambda name: name not in self._likely)
        certificates = [f"{name}-cert-v01@openssh.com" for name in names if self.authorities]
        return left if self.refused else certificates + left

    def accepts(self, key: asyncssh.SSHKey) -> bool:
        if fingerprints_of(key.public_data).isdisjoint(self._expected):
            self.refused.append(key)
            return False
        return True

    @property
    def worth_another_try(self) -> bool:
        return bool(self._expected and self.algorithms())

    def refusal(self) -> str:
        with_md5 = any(pin.startswith("MD5:") for pin in self._expected)
        shown = ", ".join(
            f"{key.get_fingerprint()} ({key.get_algorithm()}"
            + (f", {key.get_fingerprint('md5')})" if with_md5 else ")")
            for key in self.refused
        )
        line = f"host_key: {self.refused[0].get_fingerprint()}"
        if not self._expected:
            return (
                f"{self._host.host} is an unknown host, so no login was tried. Its key is {shown}."
                f" If its owner confirms that, add this line to its settings: {line}"
            )
        source = "'host_key'" if self._host.host_key else self._file
        return (
            f"the host key of {self._host.host} does not match, so no login was tried. {source} has"
            f" {', '.join(self._expected)}, but the server has {shown}. Someone may be posing as the server."
            f" Only if its owner confirms the new key, set {line}"
        )

    def _look_up(self) -> tuple[Sequence[asyncssh.SSHKey], ...]:
        if self._host.known_hosts is None and not self._file.exists():
            return (), (), ()
        try:
            entries = asyncssh.import_known_hosts(self._file.read_text("utf-8-sig", "replace"))
        except OSError as error:
            raise SettingError("known_hosts", f"cannot read the known hosts: {describe(error)}.") from None
        except ValueError:  # its text quotes the line, and the file may be a key, named by mistake
            raise SettingError(
                "known_hosts", f"{self._file} has a line that is no known host. Mend it, or set 'host_key'."
            ) from None
        return entries.match(self._host.host, "", None if self._host.port == 22 else self._host.port)[:3]


def _algorithms_for(key_type: str) -> list[str]:
    return ["rsa-sha2-512", "rsa-sha2-256", "ssh-rsa"] if key_type == "ssh-rsa" else [key_type]
