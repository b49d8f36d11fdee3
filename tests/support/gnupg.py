"""A partner's own GnuPG, with keys made for the test."""

import re
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.servers import require_program

PASSPHRASE = "sälä sana 1"
LONG_AGO = "--faked-system-time=20200101T000000!"


class Gnupg:
    def __init__(self, home):
        self.home = Path(home)

    def __call__(self, *arguments, feed=b"", passphrase=""):
        command = ["gpg", "--homedir", self.home, "--batch", "--yes", "--trust-model=always"]
        command += ["--pinentry-mode=loopback", "--passphrase", passphrase, *arguments]
        done = subprocess.run(command, input=feed, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        self.good_signers = re.findall(r"GOODSIG (\w+)", done.stderr.decode(errors="replace"))
        return done.stdout

    def make(self, name, kinds=("ed25519", "cv25519"), expires=("never", "never"), passphrase=""):
        """Writes NAME.asc and NAME.key. The key is named `=NAME` to gpg."""
        self(LONG_AGO, "--quick-gen-key", name, kinds[0], "sign", expires[0], passphrase=passphrase)
        self.add_subkey(name, kinds[1], "encr", expires[1], passphrase)

    def add_subkey(self, name, kind, use, expires, passphrase=""):
        self(
            LONG_AGO, "--quick-add-key", self.fingerprints(name)[0], kind, use, expires, passphrase=passphrase
        )
        (self.home / f"{name}.asc").write_bytes(self("--armor", "--export", f"={name}"))
        private = self("--armor", "--export-secret-keys", f"={name}", passphrase=passphrase)
        (self.home / f"{name}.key").write_bytes(private)

    def fingerprints(self, name):
        rows = [line.split(":") for line in self("--with-colons", "-k", f"={name}").decode().splitlines()]
        return [row[9] for row in rows if row[0] == "fpr"]

    def ids(self, name):
        return [each[-16:] for each in self.fingerprints(name)]

    def revocation(self, name):
        text = (self.home / f"openpgp-revocs.d/{self.fingerprints(name)[0]}.rev").read_bytes()
        return text.replace(b":-----BEGIN", b"-----BEGIN")


@contextmanager
def gnupg():
    require_program("gpg", "gpg")
    require_program("gpg-agent", "gpg-agent")
    with tempfile.TemporaryDirectory(prefix="gpg") as home:  # short, for the agent's socket
        Path(home, "gpg-agent.conf").write_text("s2k-count 65536\n")
        try:
            yield Gnupg(home)
        finally:
            subprocess.run(["gpgconf", "--homedir", home, "--kill", "all"], check=True)
